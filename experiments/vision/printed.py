"""The figures that the paper prints, in percent. None of these was measured here."""

from typing import NamedTuple


class Table1Row(NamedTuple):
    cumulative_loss: float
    bound: float
    last_error: float
    last_bound: float


class Table2Row(NamedTuple):
    cumulative_loss: float
    bound: float
    forgetting: float


TABLE1 = {
    "permuted-mnist/ewc": Table1Row(1.0, 10.6, 1.0, 5.1),
    "permuted-mnist/vi": Table1Row(15.5, 17.9, 4.7, 6.8),
    "split-mnist/ewc": Table1Row(0.9, 4.2, 0.9, 2.5),
    "split-mnist/vi": Table1Row(17.6, 19.4, 5.1, 7.5),
    "split-cifar10/ewc": Table1Row(34.4, 47.9, 34.7, 39.7),
    "split-cifar10/vi": Table1Row(49.8, 52.2, 49.5, 52.5),
}
TABLE1_TASKS = 120
TABLE2 = {
    "split-imagenet/ewc": Table2Row(33.5, 40.1, 5.7),
    "split-imagenet/sgd": Table2Row(34.8, 41.4, 7.8),
    "split-imagenet/replay": Table2Row(55.7, 62.5, 2.8),
}
