import jax
import numpy as np
import pytest
from scipy.special import erfinv
from scipy.stats import kstest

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


def test_philox_gives_the_published_answer():
    """Random123's kat_vectors: philox4x32 with 10 rounds gives these first two words."""
    folded = jax.random.fold_in(prng.fast_key(WORDS[0]), 0)
    assert jax.random.key_data(folded).tolist() == [0x6627E8D5, 0xE169C58D]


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
    jax.tree.map(np.testing.assert_array_equal, draws_from(prng.fast_key), theirs)


def test_the_inverse_of_erf_in_the_centre_and_the_tails():
    x = np.append(np.linspace(-0.999, 0.999, 2001), 1 - 2.0 ** -np.arange(10, 24)).astype("f4")
    np.testing.assert_allclose(
        jax.jit(prng._as_normal)(x), 2**0.5 * erfinv(x.astype(float)), rtol=3e-5
    )


def test_the_noise_is_normal_and_independent_after_an_export():
    like = {"a": np.zeros((50, 40), "f4"), "b": np.zeros(2000, "f2")}
    draw = jax.jit(lambda seed: prng.normal_noise(jax.random.key(seed), 2, like))
    noise = jax.export.deserialize(jax.export.export(draw)(3).serialize()).call(3)
    rows = np.concatenate([np.reshape(each, (2, -1)) for each in noise.values()])
    assert kstest(rows.ravel(), "norm").pvalue > 0.001
    np.testing.assert_allclose(np.corrcoef(rows), np.eye(4), atol=0.1)
