import mpmath
import numpy as np
import pytest
from scipy.stats import multinomial

from jaxcl import InputError
from jaxcl.bounds import paired_difference


def losses(wins, defeats, examples):
    first, second = np.zeros((2, examples))
    second[:wins], first[wins : wins + defeats] = 1, 1
    return first, second


@pytest.mark.parametrize(("wins", "defeats"), [(0, 0), (30, 4), (100, 300)])
def test_the_upper_end_solves_its_inequality_in_high_precision(wins, defeats):
    def mixture(difference):
        rates = map(mpmath.mpf, np.geomspace(0.05, 0.95, 24))
        terms = (
            mpmath.exp(r * 400 * difference) * (1 + r) ** wins * (1 - r) ** defeats for r in rates
        )
        return sum(terms) / 24

    upper = paired_difference(*losses(wins, defeats, 400)).upper
    with mpmath.workdps(40):
        assert mixture(mpmath.mpf(upper) - 1e-11) < 40 <= mixture(mpmath.mpf(upper))


def test_its_exact_chance_of_missing_is_below_delta():
    counts = [
        (wins, defeats, 20 - wins - defeats) for wins in range(21) for defeats in range(21 - wins)
    ]
    ends = np.array([paired_difference(*losses(*count[:2], 20), delta=0.2) for count in counts])
    for win, defeat in [(0.5, 0.5), (0.1, 0.1), (0.0, 0.2), (0.7, 0.1)]:
        missed = (defeat - win < ends[:, 0]) | (defeat - win > ends[:, 2])
        chances = multinomial.pmf(counts, 20, [win, defeat, max(1 - win - defeat, 0)])
        assert 0 < chances[missed].sum() <= 0.2


def test_copies_of_a_seed_add_nothing_and_the_range_scales_it():
    first, second = losses(30, 4, 400)
    alone = np.array(paired_difference(first, second))
    np.testing.assert_allclose(paired_difference([first] * 5, [second] * 5), alone)
    np.testing.assert_allclose(
        paired_difference(3 * second, 3 * first, loss_range=3), -3 * alone[::-1]
    )


def test_an_example_with_no_label_counts_against_each_end():
    first, second = losses(30, 4, 400)
    first[-50:] = np.nan
    found = paired_difference(first, second)
    assert found.upper == paired_difference(*losses(30, 54, 400)).upper
    assert found.lower == paired_difference(*losses(80, 4, 400)).lower


@pytest.mark.parametrize("second", [[0, 1], [0, 1, 2], [0, 1, np.inf]])
def test_losses_must_be_paired_and_bounded(second):
    with pytest.raises(InputError, match=r"same examples|must lie in"):
        paired_difference([0, 1, 1], second)
