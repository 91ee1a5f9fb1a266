from fractions import Fraction

import jax
import numpy as np
import pytest

from jaxcl import InputError
from jaxcl.bounds import Budget, Settings
from jaxcl.bounds.budget import kth_share
from jaxcl.bounds.settings import weigh_tasks


def test_shares_multiply_and_keep_their_names():
    budget = Settings(delta=0.1, configurations=3).budget(kth_share(4)).split("ends", 2)
    assert budget.delta == pytest.approx(float(Fraction(1, 10 * 3 * 20 * 2)), rel=1e-15)
    assert [share.name for share in budget.shares] == ["configurations", "share", "start", "ends"]


def test_the_starts_together_spend_less_than_all():
    assert sum(map(kth_share, range(1, 1000))) == pytest.approx(0.999)


def test_certificates_asserted_together_are_stored_as_configurations():
    assert Settings(configurations=3).asserting(2).configurations == 6


@pytest.mark.parametrize(
    ("spend", "message"),
    [
        (lambda budget: budget.split("ends", 0), "ends"),
        (lambda budget: budget.take("alarm", 1.5), "alarm"),
        (lambda budget: budget.split("ends", 2).take("ends", 0.5), "already"),
        (lambda budget: budget.take("start", 1e-305).require_enough(), "limit"),
    ],
)
def test_impossible_shares_are_refused(spend, message):
    with pytest.raises(InputError, match=message):
        spend(Budget(0.05))


@pytest.mark.parametrize(
    ("settings", "given", "expected"),
    [
        ({}, None, [2, 3]),
        ({}, np.array([5.0, 7.0]), [5, 7]),
        ({"weighting": "sample"}, np.array([5.0, 7.0]), [2, 3]),
        ({"bound": "eq1"}, None, [1, 1]),
    ],
)
def test_tasks_are_weighed_under_jit(settings, given, expected):
    weigh = jax.jit(lambda samples: weigh_tasks(Settings(**settings), samples, given)[1])
    assert weigh(np.array([2.0, 3.0])).tolist() == expected
