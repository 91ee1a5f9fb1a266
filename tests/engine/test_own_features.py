"""A user's function as features, and the cache that all features share."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxcl
from jaxcl import InputError, with_features
from jaxcl.features.functions import BATCH_SIZE, TRIED
from jaxcl.features.networks import image_extractor, of_images, of_tokens
from jaxcl.models.encoders.reading import read_encoder
from tests.encoders import write_encoder

RANDOM = np.random.default_rng(0)
CHECKS = 3 * TRIED
"""Examples that are computed to check a cached function."""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXCL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class RowSums:
    def __init__(self, stop_after=np.inf):
        self.examples, self.stop_after = 0, stop_after

    def __call__(self, images):
        if self.examples >= self.stop_after:
            raise KeyboardInterrupt
        self.examples += len(images)
        return images.sum(2)


def test_a_function_gets_arrays_or_lists_of_texts(digits):
    features = with_features(digits, RowSums())
    np.testing.assert_array_equal(features.x, digits.x.sum(2))
    assert (features.x.dtype, features.name) == (np.float32, "RowSums features of arrays")
    texts = jaxcl.data.from_texts(["ab", "c", "ab d"], [0, 1, 0])
    lengths = with_features(texts, lambda batch: type(batch) is list and list(map(len, batch)))
    assert lengths.x.tolist() == [[2], [1], [4]]


def test_without_a_name_a_function_is_not_cached(digits, cache):
    with_features(digits, RowSums())
    assert not cache.exists()


def test_an_interrupted_computation_resumes_and_shows_the_time_left(digits, capsys):
    with pytest.raises(KeyboardInterrupt):
        with_features(digits, RowSums(2 * TRIED + 10 * BATCH_SIZE), cache_as="sums")
    features = with_features(digits, second := RowSums(), cache_as="sums")
    assert second.examples == CHECKS + len(digits) - 10 * BATCH_SIZE
    np.testing.assert_array_equal(features.x, digits.x.sum(2))
    assert "left" in capsys.readouterr().err


def test_only_new_examples_are_computed(digits):
    with_features(digits.subset(500), RowSums(), cache_as="sums")
    larger = with_features(digits.subset(600), function := RowSums(), cache_as="sums")
    assert function.examples == CHECKS + 100
    np.testing.assert_array_equal(larger.x, digits.subset(600).x.sum(2))


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[: len(b) // 2] + b"x" + b[len(b) // 2 + 1 :]]
)
def test_a_damaged_file_is_computed_again(digits, cache, damage):
    with_features(digits, RowSums(), cache_as="sums")
    path = max(cache.rglob("*.safetensors"), key=lambda path: path.stat().st_size)
    path.write_bytes(damage(path.read_bytes()))
    features = with_features(digits, function := RowSums(), cache_as="sums")
    assert CHECKS < function.examples < len(digits)
    np.testing.assert_array_equal(features.x, digits.x.sum(2))


def test_a_cache_that_cannot_be_written_is_named(digits, cache):
    cache.write_text("")
    with pytest.raises(InputError, match="Set JAXCL_CACHE"):
        with_features(digits, RowSums(), cache_as="sums")


def test_another_function_under_the_same_name_is_refused(digits):
    with_features(digits, RowSums(), cache_as="sums")
    with pytest.raises(InputError, match="came from another function"):
        with_features(digits, lambda images: images.sum(1), cache_as="sums")


def test_all_that_changes_a_transformers_features_is_in_their_key(encoders, tmp_path):
    images = np.zeros((2, 8, 8, 3), np.uint8)

    def identity(folder=encoders["vit"], resolution=None, images=images):
        return of_images("x", image_extractor(read_encoder(folder, resolution)), images).identity

    same, other = (write_encoder(tmp_path / str(seed), "vit", seed) for seed in (0, 1))
    assert identity(same) == identity(images=images[:1]) == identity()
    (same / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.5}')
    with jax.enable_x64(True):
        doubled = identity()
    reshaped = identity(images=images.reshape(2, 4, 16, 3))
    found = identity(), identity(other), identity(same), identity(resolution=12), doubled, reshaped
    assert len(set(found)) == len(found)
    tokens = np.array([[2, 5, 3, -1], [2, 5, 6, 3]], np.int32)
    padded, cut = (of_tokens("x", read_encoder(encoders["bert"]), tokens[:, :n]) for n in (4, 3))
    assert (padded.keys == cut.keys).tolist() == [True, False]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x - x.mean(0), "other features alone than in a batch"),
        (lambda x: x / x.sum(), "other features alone than in a batch"),
        (
            lambda x: x * (RANDOM.random(x.shape) < 0.9),
            "evaluation mode",
        ),
        (lambda x: x.reshape(len(x), -1)[:, : len(x)], "the same number for every example"),
        (lambda x: x[:1], "one row of features for each"),
        (lambda x: {"features": x}, "array of numbers, not dict"),
        (lambda x: np.where(x > 220, np.nan, x), "not numbers, as in example"),
    ],
)
def test_functions_that_leak_or_misbehave_are_refused(digits, function, message):
    with pytest.raises(InputError, match=message):
        with_features(digits, function)


def test_half_precision_passes_and_labels_and_the_test_split_carry_over(digits):
    def rounded_by_size(images):
        return (images / 7).astype(np.float16 if len(images) > 1 else np.float32)

    source = dataclasses.replace(digits, test_ids=np.arange(5))
    features = with_features(source, rounded_by_size)
    assert features.test_ids.tolist() == [0, 1, 2, 3, 4] and features.y is digits.y
