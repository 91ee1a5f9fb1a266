import itertools
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chisquare

from jaxcl.streams.shuffles import earlier_alike, shuffled, uniform_order

KEYS = jax.random.split(jax.random.key(0), 12_000)


def test_a_shuffle_is_a_permutation_for_every_count_and_salt():
    shuffle = jax.jit(lambda count, salt: shuffled(KEYS[0], jnp.arange(1000) % count, count, salt))
    for count in (1, 2, 3, 64, 97, 1000):
        first, second = (np.asarray(shuffle(count, salt))[:count] for salt in (0, 1))
        assert sorted(first) == sorted(second) == list(range(count))
        assert count < 64 or (first == second).mean() < 0.1


def test_a_shuffle_of_the_longest_list_stays_inside_it():
    count = 2**31 - 1
    places = np.asarray(shuffled(KEYS[0], count - 1 - jnp.arange(4000), count, 0))
    assert len(set(places)) == 4000 and places.min() >= 0
    assert chisquare(np.bincount(places // 2**27)).pvalue > 0.001


@pytest.mark.parametrize(
    "order", [lambda key: shuffled(key, jnp.arange(5), 5), lambda key: uniform_order(key, 5, 8)[:5]]
)
def test_all_orders_of_five_are_equally_likely(order):
    counts = Counter(map(tuple, np.asarray(jax.jit(jax.vmap(order))(KEYS)).tolist()))
    assert counts.keys() == set(itertools.permutations(range(5)))
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_a_uniform_order_does_not_depend_on_its_padding():
    narrow, wide = (uniform_order(KEYS[0], 20, width)[:20] for width in (20, 64))
    np.testing.assert_array_equal(narrow, wide)


def test_earlier_alike_by_hand():
    assert earlier_alike(jnp.array([4, 1, 4, 4, 1, 0])).tolist() == [0, 0, 1, 2, 1, 0]
    assert earlier_alike(jnp.array([2, 2, 2])).tolist() == [0, 1, 2]
