"""The certified losses on each kind of target, against sums written out in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcl import losses
from jaxcl.engine.losses import measure
from jaxcl.errors import InputError
from jaxcl.outputs import is_masked, mask_classes
from jaxcl.types import Loss, Spec, TaskInfo

LOGITS = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)
TAGS = np.array([[0, 4, 2, 1], [3, 3, -1, -1], [-1, -1, -1, -1]], np.int32)


def measured(loss, outputs, y):
    return jax.jit(lambda outputs, y: measure(loss, lambda _, x: x, None, outputs, y))(outputs, y)


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        (losses.zero_one(), lambda p, y: p.argmax() != y),
        (losses.soft_error(), lambda p, y: 1 - p[y]),
        (losses.brier(), lambda p, y: ((p - np.eye(5)[y]) ** 2).sum() / 2),
        (losses.bounded_cross_entropy(0.1), lambda p, y: np.log10(0.1 + 0.9 * p[y]) / -1),
    ],
)
def test_a_sequence_s_loss_is_the_mean_over_its_labelled_positions(loss, formula):
    chances = np.exp(LOGITS) / np.exp(LOGITS).sum(-1, keepdims=True)
    expected = [
        np.mean([formula(p, y) for p, y in zip(chances[row], TAGS[row], strict=True) if y >= 0])
        for row in (0, 1)
    ]
    result = measured(loss, np.where(TAGS[..., None] < 0, np.nan, LOGITS), TAGS)
    np.testing.assert_allclose(result.losses, [*expected, 1], rtol=1e-5)
    assert result.unscored.tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (losses.squared_error(6), [(1 + 4 + 0) / 3, 6, 6, 6]),
        (losses.absolute_error(6), [(1 + 2 + 0) / 3, 3, 6, 6]),
    ],
)
def test_errors_are_averaged_over_a_tree_of_targets_and_then_clipped(loss, expected):
    nan = np.nan
    y = {"a": jnp.array([1, nan, nan, 0]), "b": jnp.array([[2, 0], [3, nan], [nan, nan], [0, 0]])}
    outputs = {"a": jnp.zeros((4, 1)).at[3].set(nan), "b": jnp.zeros((4, 2))}
    result = measured(loss, outputs, y)
    np.testing.assert_allclose(result.losses, expected, rtol=1e-6)
    assert result.unscored.tolist() == [False, False, True, True]
    assert result.clipped.tolist() == [False, "squared" in loss.name, False, False]


def test_a_missing_number_has_no_slope_even_under_a_user_s_loss():
    loss = Loss(lambda z, y: jnp.nansum((z - y) ** 2, 1), 100.0)
    y = jnp.array([[1, jnp.nan], [jnp.nan, jnp.nan]])
    slopes = jax.grad(lambda z: measured(loss, z, y).losses.sum())(jnp.zeros((2, 2)))
    assert slopes.tolist() == [[-2, 0], [0, 0]]


def test_the_slope_of_the_soft_error_stands_in_at_every_position():
    def slopes(loss):
        return jax.grad(lambda z: measured(loss, z, TAGS).losses.sum())(LOGITS)

    with pytest.warns(UserWarning, match="soft_error"):
        np.testing.assert_allclose(slopes(losses.zero_one()), slopes(losses.soft_error()), 1e-5)


def test_each_row_s_own_mask_covers_all_of_its_positions():
    # As many rows as positions, so that a mask along the wrong axis would broadcast too.
    allowed = jnp.array([[True, False], [False, True]])
    logits = mask_classes(jnp.zeros((2, 2, 2)), TaskInfo(jnp.arange(2), jnp.arange(2), allowed))
    assert (is_masked(logits) == ~allowed[:, None]).all()


def test_a_loss_refuses_targets_of_the_other_kind():
    assert losses.default_for(Spec((3,), 5, label_shape=(4,))) is losses.zero_one()
    with pytest.raises(InputError, match=r"squared_error.*absolute_error"):
        losses.default_for(Spec((3,), 1, label_dtype="float32"))
    with pytest.raises(InputError, match="is for classes"):
        measured(losses.zero_one(), LOGITS, LOGITS)
    with pytest.raises(InputError, match="is for float targets"):
        measured(losses.squared_error(1), LOGITS, TAGS)
    with pytest.raises(InputError, match="do not fit targets"):
        measured(losses.zero_one(), LOGITS[:, 0], TAGS)


@pytest.mark.parametrize(
    ("loss", "outputs", "y", "expected"),
    [
        # In bfloat16, the label's probability rounds to 1.
        (losses.soft_error(), jnp.bfloat16([[7, 0]]), np.int32([0]), 1 / (1 + np.exp(7))),
        # In float16, so many positions are counted as infinitely many.
        (losses.squared_error(1), np.full((1, 2**16), 0.5, "f2"), np.zeros((1, 2**16), "f2"), 0.25),
        # In uint8, the classes 1 and 257 are the same.
        (losses.soft_error(), np.zeros((1, 300), "f4"), np.uint8([1]), 299 / 300),
    ],
)
def test_narrow_types_do_not_lower_a_loss(loss, outputs, y, expected):
    np.testing.assert_allclose(measured(loss, outputs, y).losses, [expected], rtol=1e-3)
