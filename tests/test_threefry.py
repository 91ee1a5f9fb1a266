import jax
import numpy as np
import pytest

from jaxcl import prng

WORDS = np.array([[0, 0], [2**32 - 1, 2**32 - 1], [0x13198A2E, 0x03707344]], np.uint32)


def test_the_published_answer_for_a_key_and_counter_of_zero():
    """Random123's kat_vectors: threefry2x32 with 20 rounds."""
    folded = prng.fold_in(jax.random.key(0), 0)
    assert jax.random.key_data(folded).tolist() == [0x6B200159, 0x99BA4EFE]


@pytest.mark.parametrize(("x64", "partitionable"), [(False, True), (True, True), (False, False)])
def test_every_draw_is_that_of_jaxs_own_key(x64, partitionable):
    def draws(module, changed):
        def of(key):
            first, second, _ = module.split(module.fold_in(key, np.uint32(2**32 - 1)), 3)
            assert first.dtype == key.dtype
            bits = jax.random.bits(changed(first), (2, 3), np.uint64 if x64 else np.uint8)
            return bits, jax.random.bits(changed(second)), jax.random.normal(changed(key), (2, 5))

        with jax.enable_x64(x64), jax.threefry_partitionable(partitionable):
            return jax.jit(jax.vmap(of))(jax.random.wrap_key_data(WORDS))

    ours, theirs = draws(prng, prng.unrolled), draws(jax.random, lambda key: key)
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


@pytest.mark.parametrize(
    "make", [jax.random.PRNGKey, lambda seed: jax.random.key(seed, impl="rbg")]
)
def test_other_kinds_of_key_stay_as_they_are(make):
    assert (prng.fold_in(make(3), 5) == jax.random.fold_in(make(3), 5)).all()
