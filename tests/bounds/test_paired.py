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


def test_weighted_bounds_cover_the_weighted_difference():
    random, sizes = np.random.default_rng(0), np.array([300, 40, 2])
    of_tasks, risks = np.array([1.0, 6.0, 1.0]), np.array([[0.1, 0.6, 0.5], [0.5, 0.1, 0.2]])
    truth = np.average(risks[0] - risks[1], weights=of_tasks)
    found = np.array(
        [
            paired_difference(
                *(random.random((2, sizes.sum())) < risks.repeat(sizes, 1)),
                weights=(of_tasks / sizes).repeat(sizes),
                delta=0.2,
            )
            for _ in range(200)
        ]
    )
    assert ((found[:, 0] > truth) | (found[:, 2] < truth)).mean() <= 0.2
    assert found[:, 1].mean() == pytest.approx(truth, abs=0.02)
    assert np.median(found[:, 0]) > -0.15


def test_the_scale_of_the_weights_and_examples_without_weight_change_nothing():
    first, second = np.random.default_rng(0).random((2, 200)) < 0.3
    plain = paired_difference(first, second)
    assert paired_difference(first, second, weights=np.full(200, 7.0)) == pytest.approx(plain)
    padded = np.append(first, [1.0, np.nan]), np.append(second, [0.0, 0.0])
    weights = np.append(np.ones(200), [0, 0])
    assert paired_difference(*padded, weights=weights) == pytest.approx(plain, abs=1e-3)


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, np.nan]])
def test_impossible_weights_are_refused(weights):
    with pytest.raises(InputError, match="weights"):
        paired_difference([0, 1], [1, 0], weights=weights)
