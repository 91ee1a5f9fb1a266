import numpy as np
from scipy.stats import chisquare

from jaxcl.audit.questions import Questions
from jaxcl.audit.uniform import draw, score


def test_a_draw_follows_the_ids_and_not_their_order():
    ids = np.arange(100, 150)
    assert set(ids[draw([1, 2], ids, 7)]) == set(ids[::-1][draw([1, 2], ids[::-1], 7)])
    assert draw([1, 2], ids, 99).tolist() == list(range(50))


def test_every_row_is_as_likely():
    drawn = [row for seed in range(500) for row in draw([seed], np.arange(10), 3)]
    assert chisquare(np.bincount(drawn, minlength=10)).pvalue > 0.01


def scored(pairs, **questions):
    return score(Questions(**questions), *np.array(pairs, float).T)


def test_what_is_missing_is_a_full_loss():
    row = scored([(0, 0), (0, 1), (0, None), (None, 0), (None, None)])
    assert row == {"samples": 5, "empirical_risk": 4 / 5, "kl": 0, "unscored": 3}


def test_only_errors_beyond_the_range_count_as_clipped():
    row = scored([(1, 2.5), (0, 2), (0, 1e300), (0, None)], loss="squared", loss_range=4)
    assert (row["empirical_risk"], row["clipped"], row["unscored"]) == ((2.25 + 12) / 4, 1, 1)
