import numpy as np
from scipy.stats import chisquare

from jaxcl.audit import draw, score


def test_a_draw_follows_the_ids_and_not_their_order():
    ids = np.arange(100, 150)
    assert set(ids[draw([1, 2], ids, 7)]) == set(ids[::-1][draw([1, 2], ids[::-1], 7)])
    assert draw([1, 2], ids, 99) == list(range(50))


def test_every_row_is_as_likely():
    drawn = [row for seed in range(500) for row in draw([seed], np.arange(10), 3)]
    assert chisquare(np.bincount(drawn, minlength=10)).pvalue > 0.01


def test_what_is_missing_is_a_full_loss():
    pairs = [("a", "a"), ("a", "b"), ("a", None), (None, "a"), (None, None)]
    assert score(pairs) == ([0, 1, 1, 1, 1], None, 2)


def test_only_errors_beyond_the_range_count_as_clipped():
    pairs = [(1.0, 2.5), (0.0, 2.0), (0.0, 1e300), (0.0, None)]
    assert score(pairs, "squared", 4.0) == ([2.25, 4, 4, 4], 1, 1)
