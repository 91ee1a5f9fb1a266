"""What a stream states about itself, beyond how to build its tasks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcl.bounds.premises import IID, SUBSET
from jaxcl.types import Key, Learner, Loss, PlainLearner, Stream


class Outline:
    """By default, tasks are of one size and count as the certificate's settings say.

    A stream that has more to state gives a subclass as its `outline`.
    """

    samples: np.ndarray | None = None
    """The size of each task's bound sample."""
    weights: np.ndarray | None = None
    """How much each task counts in the certified mean."""
    sampling: str | None = None
    """As in `Provenance`. Where it is set, a task's test examples are all that the task has."""
    loss: Loss | None = None
    """The loss that the labels call for, if not 0-1."""
    largest_task: int = 0
    """The examples in the largest task, if the first does not show it."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    @property
    def builder(self) -> Any:
        """Has the stream's `task`. Streams with equal builders share their compiled programs."""
        return self.stream

    @property
    def scope(self) -> str | None:
        """As in `Provenance`."""
        return None

    @property
    def caveat(self) -> str | None:
        """As in `Provenance`."""
        return None

    @property
    def boundaries(self) -> bool:
        """Whether an online learner is told where tasks change."""
        return True

    @property
    def old_classes_compete(self) -> bool:
        """Whether a prediction must tell a task's classes from those that only others have."""
        return False

    @property
    def unmixed(self) -> Any:
        """The stream with each task's test examples all its own."""
        return self.stream

    @property
    def notes(self) -> Sequence[str]:
        """What a reader of its figures should know."""
        return ()

    @property
    def fingerprint(self) -> str | None:
        return getattr(self.stream, "fingerprint", None)

    @property
    def contents(self) -> str | None:
        """A hash of every example, where the fingerprint has only some."""
        return self.fingerprint

    @property
    def options(self) -> Mapping[str, Any]:
        """Those that differ from their defaults."""
        return {}

    @property
    def warnings(self) -> Sequence[str]:
        return ()

    @property
    def for_folder(self) -> Mapping[str, Any]:
        """Any `task_names` and `state` that a run's folder should keep."""
        return {}

    def metrics(self, key: Key, start: int, stop: int) -> Mapping[str, np.ndarray]:
        """Figures of its own, for each of the tasks that its `plan` gives for these arguments."""
        return {}

    def originals(self, ids: np.ndarray) -> np.ndarray:
        """For each id, the first of those that stand for the same example."""
        return ids

    def certifies_any(self, tuned_on: Any) -> bool:
        """Whether it may certify or test on examples that `tune` used, as far as can be told."""
        return False

    def check(self, learner: Learner | PlainLearner, predictor: str) -> None:
        """Refuses a learner or predictor that cannot be certified on this stream."""


class WindowsOutline(Outline):
    """For a stream whose tasks are finite sets of rows, as its `windows` describe them."""

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        sizes, labelled, self.loss = stream.windows
        self.samples, self.largest_task = stream.windows.samples, int(sizes.max())
        # A random subset stands for all the rows of its window.
        self.sampling, self.weights = (IID, None) if labelled is None else (SUBSET, sizes)


def outline_of(stream: Stream) -> Outline:
    """The one place that asks for what the `Stream` protocol leaves optional."""
    if isinstance(outline := getattr(stream, "outline", None), Outline):
        return outline
    return Outline(stream) if getattr(stream, "windows", None) is None else WindowsOutline(stream)
