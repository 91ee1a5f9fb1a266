"""RanPAC against one ridge regression over all the tasks, in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.learners.recipes import describe_learner
from jaxcl.tabular.recipe import describe_table_learner
from jaxcl.types import Batch, Spec, TaskInfo
from tests.learners.scalar import KEY, SCALAR

WIDTH, RIDGE = 150, 0.01


def fitted(digits, groups, heads="shared", ridge=RIDGE):
    learner = learners.ranpac(models.linear(heads=heads), width=WIDTH, ridge=ridge, batch_size=500)
    state = learner.init(KEY, learner.hyper, Spec((8, 8), 10, 2, "uint8"))
    update = jax.jit(learner.update)
    for number, group in enumerate(groups):
        info = TaskInfo(jnp.int32(number), jnp.int32(number), jnp.ones(10, bool))
        batch = Batch(digits.x, digits.y, np.isin(digits.y, group))
        state, metrics = update(KEY, learner.hyper, state, info, batch)
    return state.weights, metrics["train_loss"]


def solved(digits, weights, group):
    rows = np.isin(digits.y, group)
    projection = np.asarray(weights.frozen["heads"]["kernel"][0], float)
    h, y = np.maximum(digits.x[rows].reshape(-1, 64) / 255 @ projection, 0), digits.y[rows]
    lam = RIDGE * (h**2).sum(1).mean()
    solution = np.linalg.solve(h.T @ h + lam * np.eye(WIDTH), h.T @ np.eye(10)[y])
    return solution, ((h @ solution - np.eye(10)[y]) ** 2).sum(1).mean()


def test_the_continual_fit_is_the_joint_fit_and_numpys(digits):
    (continual, error), (joint, _) = (
        fitted(digits, groups) for groups in (np.arange(10).reshape(5, 2), [range(10)])
    )
    truth, true_error = solved(digits, joint, range(10))
    for weights in (continual, joint):
        assert np.linalg.norm(weights.heads["kernel"][0] - truth) < 5e-3 * np.linalg.norm(truth)
    assert error == pytest.approx(true_error, rel=1e-3)


def test_each_head_has_its_own_regression(digits):
    groups = [0, 1, 2], [2, 3]
    weights, _ = fitted(digits, groups, "task")
    for kernel, group in zip(weights.heads["kernel"], groups, strict=True):
        truth, _ = solved(digits, weights, group)
        assert np.linalg.norm(kernel - truth) < 5e-3 * np.linalg.norm(truth)


def test_a_ridge_below_the_rounding_and_a_task_with_no_examples_stay_finite(digits):
    few = jaxcl.data.from_arrays(np.tile(digits.x[:10], (100, 1, 1)), np.tile(digits.y[:10], 100))
    weights, error = fitted(few, [[], range(10)], "task", ridge=1e-12)
    assert np.isfinite(weights.heads["kernel"]).all()
    assert error < 0.01


@pytest.mark.slow
def test_it_forgets_no_class(digits):
    stream = streams.classes(digits, incremental="class")
    assert jaxcl.run(stream, learners.ranpac(models.linear(), width=500)).average_loss < 0.03


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: learners.ranpac(SCALAR).init(KEY, {}, Spec((1,), 3)), "linear head"),
        (lambda: learners.ranpac(SCALAR, width=10**6), "limit of 46,340"),
        (lambda: describe_learner({"learner": "ranpac", "epochs": 2}), "`epochs` is not for"),
        (lambda: describe_table_learner({"learner": "ranpac"}), "not for tables"),
        (lambda: learners.tabular(learners.ranpac), "not for tables"),
    ],
)
def test_what_it_cannot_do_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
