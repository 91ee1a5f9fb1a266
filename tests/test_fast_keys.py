import jax
import numpy as np
import pytest

from jaxcl.prng import JAXS_OWN_SHARDS, fast_key

WORDS = np.array([[0, 0], [2**32 - 1, 2**32 - 1], [0xA4093822, 0x299F31D0]], np.uint32)


@pytest.fixture(autouse=True)
def several_devices(monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 2)


def test_the_published_answer_for_a_key_and_counter_of_zero():
    """Random123's kat_vectors: philox4x32 with 10 rounds gives these first two words."""
    folded = jax.random.fold_in(fast_key(WORDS[0]), 0)
    assert jax.random.key_data(folded).tolist() == [0x6627E8D5, 0xE169C58D]


@pytest.mark.skipif(JAXS_OWN_SHARDS, reason="this JAX's own Philox is used")
@pytest.mark.parametrize("x64", [False, True])
def test_every_draw_is_that_of_jaxs_own_philox(x64):
    def draws(key):
        first, second = jax.random.split(jax.random.fold_in(key, np.uint32(2**32 - 1)))
        bits = jax.random.bits(first, (2, 3), np.uint64 if x64 else np.uint8)
        return bits, jax.random.bits(second, (), np.uint32), jax.random.normal(key, (2, 5))

    def draws_from(wrap):
        with jax.enable_x64(x64):
            return jax.jit(lambda words: jax.vmap(draws)(wrap(words)))(WORDS)

    theirs = draws_from(lambda words: jax.random.wrap_key_data(words, impl="philox4x32"))
    jax.tree.map(np.testing.assert_array_equal, draws_from(fast_key), theirs)
