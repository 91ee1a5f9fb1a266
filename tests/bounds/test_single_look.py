"""A single look's bounds, against SciPy and against every possible draw."""

import itertools

import numpy as np
import pytest
from scipy.stats import hypergeom, norm

from jaxcl.audit.strata import Succession
from jaxcl.bounds.single_look import Estimates, by_betting, learning_estimates, most_ones


@pytest.mark.parametrize(
    ("ones", "drawn", "rows"),
    [(0, 50, 20_000), (300, 1000, 20_000), (7, 7, 90), (3, 9, 9), (4, 80, 10**6)],
)
def test_the_count_is_the_last_that_the_hypergeometric_law_allows(ones, drawn, rows):
    most = most_ones(ones, drawn, rows, 0.025)
    assert hypergeom.cdf(ones, rows, most, drawn) >= 0.025 * (1 - 1e-6)
    assert most == rows - drawn + ones or hypergeom.cdf(ones, rows, most + 1, drawn) < 0.025


def test_each_estimate_is_unbiased_and_in_its_range_whatever_came_before():
    places, hints, widths, chances = np.random.default_rng(0).random((4, 5))
    widths[2], chances = 0, chances / chances.sum()
    for before in itertools.chain(*(itertools.permutations(range(5), n) for n in (0, 1, 3))):
        left = [row for row in range(5) if row not in before]
        drawn = np.array([[*before, row] for row in left])
        columns = (each[drawn] for each in (places, hints, widths, chances))
        found = learning_estimates(
            *columns, (widths.sum(), widths @ hints), (widths / chances).max()
        )
        values, bottom, top = (each[:, -1] for each in found)
        np.testing.assert_allclose(np.average(values, weights=chances[left]), widths @ places)
        assert np.ptp(top) == np.ptp(bottom) == 0
        assert (bottom <= values).all() and (values <= top).all()


def test_rows_are_drawn_by_their_share_of_those_left():
    chances = np.array([0.6, 0.3, 0.1])
    drawn = Succession.of(chances, 2).draw(np.random.default_rng(0), (40_000,))
    wanted = np.outer(chances / (1 - chances), chances) * (1 - np.eye(3))
    np.testing.assert_allclose(
        np.bincount(drawn @ [3, 1], minlength=9) / 40_000, wanted.ravel(), atol=0.01
    )


@pytest.mark.parametrize("count", [400, 1200])
def test_bets_hold_and_are_nearly_as_narrow_as_a_normal_interval(count):
    values, one = np.random.default_rng(0).beta(2, 3, (300, count)), np.ones((300, 1))
    within = 0.3 * one, 0.5 * one
    lower, upper = by_betting(Estimates(values, 0 * values, 0 * values + 1), one, within, 0.1)
    assert max((lower > 0.4).mean(), (upper < 0.4).mean()) < 0.14
    assert 1 < (upper - lower).mean() / (2 * norm.isf(0.1) * 0.2 / count**0.5) < 1.2
