import dataclasses

import jax
import numpy as np
import pytest

import jaxcl
from jaxcl import InputError
from jaxcl.models import extractors
from jaxcl.types import UNKNOWN_DATA


def test_an_edge_lands_in_its_own_direction_and_zone():
    images = np.zeros((2, 28, 28, 1), np.uint8)
    images[0, :, 6:], images[1, :22] = 255, 255
    edges = extractors.edges().apply(None, images).reshape(2, 9, 7, 7)[:, :8]
    brighter_rightwards, brighter_upwards = np.asarray(edges)
    assert brighter_rightwards[1:].max() < 1e-3 < brighter_rightwards[0].max()
    assert (brighter_rightwards[0].argmax(1) == 1).all()
    assert np.delete(brighter_upwards, 6, 0).max() < 1e-3 < brighter_upwards[6].max()
    assert (brighter_upwards[6].argmax(0) == 5).all()


def ring(down=0, across=0, size=1.0, slant=0.0, tall=1.0):
    rows, columns = np.indices((48, 40)) - np.reshape([24 + down, 20 + across], (2, 1, 1))
    radius = np.hypot(rows / (8 * tall), (columns - slant * rows) / 5) / size
    return np.exp(-8 * (radius - 1) ** 2, dtype=np.float32)[..., None]


@pytest.mark.parametrize("change", [{"down": 4, "across": -5}, {"size": 1.4}, {"slant": 0.5}])
def test_strokes_ignore_place_size_and_slant_but_not_shape(change):
    images = np.stack([ring(), ring(**change), ring(tall=0.4)])
    first, *others = extractors.strokes().apply(None, images)
    moved, reshaped = (np.linalg.norm(other - first) / np.linalg.norm(first) for other in others)
    assert moved < 0.05 and reshaped > 0.2


@pytest.mark.parametrize(("channels", "values"), [(1, 441), (3, 539)])
def test_a_blank_a_dot_and_a_line_have_finite_strokes(channels, values):
    images = np.zeros((3, 8, 8, channels), np.uint8)
    images[1, 0, 0], images[2, 3] = 255, 255
    features = np.asarray(extractors.strokes().apply(None, images))
    assert features.shape == (3, values) and np.isfinite(features).all()
    assert features.any(1).tolist() == [False, True, True]


@pytest.mark.parametrize("kind", ["edges", "strokes"])
def test_an_image_has_the_same_features_in_any_company(digits, monkeypatch, kind):
    monkeypatch.setattr("jaxcl.features.networks.PIXELS_AT_ONCE", 64 * 500)
    whole = jaxcl.with_features(digits, kind)
    last = jaxcl.with_features(jaxcl.data.from_arrays(digits.x[-9:], digits.y[-9:]), kind)
    np.testing.assert_allclose(whole.x[-9:], last.x, atol=1e-4)
    np.testing.assert_array_equal(whole.y, digits.y)


@pytest.fixture
def scaled(monkeypatch):
    """Registers an extractor with weights, and gives the list of its traces."""
    traces = []

    def apply(weight, images):
        traces.append(weight)
        return weight * images.reshape(len(images), -1)

    def factory(weight):
        return extractors.Extractor(apply, np.float32(weight))

    monkeypatch.setitem(extractors.EXTRACTORS, "scaled", factory)
    return traces


def test_features_are_cached_until_the_images_or_the_weights_change(digits, scaled):
    first = jaxcl.with_features(digits, "scaled", weights=2)
    scaled.clear()
    np.testing.assert_array_equal(jaxcl.with_features(digits, "scaled", weights=2).x, first.x)
    assert not scaled
    np.testing.assert_array_equal(jaxcl.with_features(digits, "scaled", weights=4).x, 2 * first.x)
    backwards = dataclasses.replace(digits, x=digits.x[::-1])
    np.testing.assert_array_equal(
        jaxcl.with_features(backwards, "scaled", weights=2).x, first.x[::-1]
    )


@pytest.mark.parametrize(
    ("pretrained_on", "failed"), [("ImageNet", {1, 2}), (UNKNOWN_DATA, {1, 2}), (None, {1})]
)
def test_premises_carry_over_and_weights_that_saw_the_data_fail(
    digits, scaled, monkeypatch, pretrained_on, failed
):
    extractor = extractors.EXTRACTORS["scaled"](1)._replace(pretrained_on=pretrained_on)
    monkeypatch.setitem(extractors.EXTRACTORS, "scaled", lambda _: extractor)
    source = dataclasses.replace(digits, derived_from="ImageNet", failed_premises={1: "copies"})
    features = jaxcl.with_features(source, "scaled", "edges")
    assert set(features.failed_premises) == failed
    assert features.derived_from == "ImageNet"


def test_two_kinds_stand_side_by_side_with_equal_weight(digits, scaled):
    both = jaxcl.with_features(digits, "scaled", "edges", weights=1000).x
    for part in np.split(both, [64], axis=1):
        np.testing.assert_allclose(np.linalg.norm(part, axis=1), 1, rtol=1e-5)


def test_resnet_features_come_from_enlarged_images():
    trunk = jax.eval_shape(lambda: extractors.resnet18_features(None).weights)
    traced = jax.make_jaxpr(extractors._resnet_features)(trunk, np.zeros((3, 8, 16, 1), np.uint8))
    assert traced.out_avals[0].shape == (3, 512)
    assert "f32[3,64,128,1]" in str(traced)


def test_bad_input_is_refused(digits, scaled):
    rows = jaxcl.data.from_arrays(digits.x.reshape(len(digits), -1), digits.y)
    with pytest.raises(InputError, match="need grey or RGB images"):
        jaxcl.with_features(rows, "edges")
    with pytest.raises(InputError, match="Did you mean 'edges'"):
        jaxcl.with_features(digits, "edge")
    with pytest.raises(InputError, match="overflow"):
        jaxcl.with_features(digits, "scaled", weights=1e38)
