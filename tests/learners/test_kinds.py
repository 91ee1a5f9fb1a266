"""The methods on classes, on numbers, and on a target at each position of a padded sequence."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxcl import InputError, learners, models
from jaxcl.learners.importance import diagonal_fisher
from jaxcl.learners.parts import Now
from jaxcl.types import Batch, Spec, TaskInfo
from tests.learners.test_contract import FACTORIES, make

KEY, ROWS, LENGTH = jax.random.key(0), 12, 3
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, ROWS, 4)).astype(np.float32)
"""Two tasks."""
CLASSES = (X[..., 0] > 0).astype(np.int32) + np.array([[0], [1]], np.int32)
NUMBERS = X[..., 0] - np.array([[2], [-1]], np.float32) * X[..., 1]
ALLOWED = np.array([[True, True, False], [False, True, True]])
GENERAL = ("sgd", "ewc", "si", "mas", "replay", "der", "agem", "lwf", "vi")


def tasks_of(x, y, classes):
    batches = Batch(x, y, np.ones(jax.tree.leaves(y)[0].shape[:2], bool))
    numbers = np.arange(len(batches.mask), dtype=np.int32)
    allowed = ALLOWED if classes == 3 else np.ones((len(numbers), classes), bool)
    spec = Spec((), classes, heads=2).like(jax.tree.map(lambda leaf: leaf[0], batches))
    return spec, TaskInfo(numbers, numbers, allowed[: len(numbers)]), batches


def learned(learner, x, y, classes):
    """The state after each task, and the training loss in it, from one compiled program."""
    spec, *tasks = tasks_of(x, y, classes)

    def one(state, task):
        state, metrics = learner.update(KEY, learner.hyper, state, *task)
        return state, (state, metrics["train_loss"])

    return jax.jit(lambda: jax.lax.scan(one, learner.init(KEY, learner.hyper, spec), tasks)[1])()


def scattered(y, missing):
    """Each example at one position of a sequence of junk, with its inputs in a dictionary."""
    is_real = np.arange(ROWS)[:, None] % LENGTH == np.arange(LENGTH)
    x = np.where(is_real[..., None], X[:, :, None], RANDOM.normal(size=(LENGTH, 4)).astype("f4"))
    return {"a": x[..., :1], "b": x[..., 1:]}, np.where(is_real, y[..., None], missing)


def flat(weights):
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(weights[:2])])


@pytest.mark.parametrize("kind", ["classes", "numbers"])
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n == "der" else pytest.mark.slow) for n in GENERAL]
)
def test_a_sequence_with_one_labelled_position_is_a_plain_example(name, kind):
    options = {"optimizer": optax.sgd, "learning_rate": 0.05, "epochs": 2, "batch_size": 4}
    options |= {"strength": 0.5} if name == "ewc" else {}
    learner = FACTORIES[name](models.mlp([5], heads="task"), **options)
    if kind == "classes":
        plain, sequences = (X, CLASSES, 3), (*scattered(CLASSES, -1), 3)
    else:
        x, y = scattered(NUMBERS, np.nan)
        plain, sequences = (X, NUMBERS, 1), (x, {"value": y[..., None]}, 1)
    (expected, losses), (found, own_losses) = (learned(learner, *t) for t in (plain, sequences))
    assert np.isfinite(flat(expected.weights)).all() and (losses > 0).all()
    np.testing.assert_allclose(flat(found.weights), flat(expected.weights), atol=2e-5)
    np.testing.assert_allclose(own_losses, losses, rtol=1e-4)


def with_ones(x):
    return np.concatenate([x, np.ones((*x.shape[:-1], 1))], axis=-1)


def coefficients(heads):
    """Of a linear model with one head, after each task."""
    return np.concatenate([heads["kernel"][:, 0], heads["bias"].reshape(2, 1, -1)], axis=1)


def least_squares(x, y):
    return np.linalg.lstsq(with_ones(x), y)[0]


CONVERGED = {"optimizer": optax.sgd, "learning_rate": 0.1, "epochs": 600}


def test_sgd_on_a_vector_with_gaps_is_weighted_least_squares():
    y = np.random.default_rng(1).normal(size=(2, ROWS, 2)).astype(np.float32)
    y[:, :3, 0], y[:, 3] = np.nan, np.nan
    state, _ = learned(learners.sgd(models.linear(), **CONVERGED | {"epochs": 3000}), X, y, 2)
    for column, found in enumerate(coefficients(state.weights.heads)[1].T):
        rows = ~np.isnan(y[1, :, column])
        root = (~np.isnan(y[1, rows])).sum(1) ** -0.5
        truth = np.linalg.lstsq(root[:, None] * with_ones(X[1, rows]), root * y[1, rows, column])
        np.testing.assert_allclose(found, truth[0], atol=2e-3)


def test_lwf_on_numbers_settles_between_the_targets_and_its_old_predictions():
    state, _ = learned(learners.lwf(models.linear(), strength=3.0, **CONVERGED), X, NUMBERS, 1)
    first, second = map(least_squares, X, NUMBERS)
    found = coefficients(state.weights.heads)[..., 0]
    np.testing.assert_allclose(found, [first, (second + 3 * first) / 4], atol=1e-3)


def fisher_of(model, x, y, classes, labels):
    spec, *tasks = tasks_of(x[None], y[None], classes)
    info, batch = jax.tree.map(lambda leaf: jnp.asarray(leaf[0]), tasks)

    def fisher():
        weights = model.init(KEY, spec)
        given = {"training": learners.Training(), "key": KEY, "hyper": {}, "info": info}
        trained = weights._replace(frozen=None)
        now = Now(model=model, batch=batch, weights=trained, frozen=weights.frozen, **given)
        return weights.heads, diagonal_fisher(now, labels).heads

    return jax.jit(fisher)()


@pytest.mark.parametrize("labels", ["true", "sampled"])
def test_the_fisher_of_a_linear_regression(labels):
    x, y = np.tile(X[0], (500, 1)), np.tile(NUMBERS[0], 500)
    head, fisher = fisher_of(models.linear(), x, y, 1, labels)
    # The squared error is the log-loss of a normal of variance ½.
    squares = (x @ np.asarray(head["kernel"])[0, :, 0] - y) ** 2 if labels == "true" else 0.5
    truth = (4 * squares * x.T**2).mean(1)
    np.testing.assert_allclose(fisher["kernel"][0, :, 0], truth, 1e-4 if labels == "true" else 0.15)


def test_the_fisher_squares_a_whole_sequence_s_gradient():
    x, y = X.reshape(8, 3, 4), (X[..., 0] > 0).reshape(8, 3).astype(np.int32)
    y[:4, 2] = -1
    head, fisher = fisher_of(models.linear(), x, y, 2, "true")
    odds = np.exp(x @ np.asarray(head["kernel"][0]))
    share = (y >= 0) / (y >= 0).sum(1, keepdims=True)
    gradients = np.einsum("bp,bpf,bpc->bfc", share, x, odds / odds.sum(2)[..., None] - np.eye(2)[y])
    np.testing.assert_allclose(fisher["kernel"][0], (gradients**2).mean(0), rtol=1e-4)


def test_a_surrogate_may_give_a_value_for_each_position():
    y = np.array([[1, 3, np.nan], [np.nan] * 3, [2, np.nan, np.nan]], np.float32)
    training = learners.Training(surrogate=optax.l2_loss)
    value, slopes = jax.value_and_grad(training.mean_loss)(jnp.zeros((3, 3)), y)
    assert value == pytest.approx(((0.5 + 4.5) / 2 + 2) / 2)
    np.testing.assert_allclose(slopes, -np.nan_to_num(y) / np.array([[4], [1], [2]]))


TAGS = scattered(CLASSES, -1)
KINDS = {
    "tags": (*TAGS, 3),
    "vector": (X, X[..., :2], 2),
    "tree": (TAGS[0], {"tags": TAGS[1], "value": NUMBERS}, 3),
}
REFUSED = {"align": KINDS, "bayes_head": KINDS, "ranpac": KINDS, "er_ace": ["vector", "tree"]}
REFUSED |= {"vcl": ["vector"], "icarl": KINDS, "ncm": KINDS}


def traced(learner, kind):
    spec, *tasks = tasks_of(*KINDS[kind])
    info, batch = jax.tree.map(lambda leaf: leaf[0], tasks)
    learner = learner if hasattr(learner, "prepare") else learners.held_out(learner)

    def one_task(info, batch):
        before = learner.init(KEY, learner.hyper, spec)
        after, *_ = learner.prepare(KEY, learner.hyper, before, info, batch)
        return before, after, learner.predict_latest(after, info, batch.x)

    return jax.eval_shape(one_task, info, batch)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(learners.LEARNERS))
def test_each_learner_takes_every_kind_or_refuses_it_by_name(name):
    for kind in REFUSED.get(name, ()):
        with pytest.raises(InputError, match=name):
            traced(make(name), kind)
    shapes = {"tree": {"tags": (ROWS, LENGTH, 3), "value": (ROWS, 1)}, "tags": (ROWS, LENGTH, 3)}
    for kind in [each for each in shapes if each not in REFUSED.get(name, ())][:1]:
        before, after, outputs = traced(make(name), kind)
        chex.assert_trees_all_equal_shapes_and_dtypes(before, after)
        assert jax.tree.map(jnp.shape, outputs) == shapes[kind]


@pytest.mark.parametrize(
    ("learner", "kind", "message"),
    [
        (learners.ewc(models.linear(), fisher_labels="predicted"), "vector", "sampled"),
        (learners.sgd(models.linear(), flip=True), "tags", "`flip` needs inputs that are one"),
        (learners.sgd(models.cnn()), "tags", "cnn needs inputs that are one array"),
        (learners.sgd(models.linear(), surrogate=lambda z, y: z), "tags", "`surrogate` must give"),
    ],
)
def test_what_has_no_meaning_for_a_kind_is_refused(learner, kind, message):
    with pytest.raises(InputError, match=message):
        traced(learner, kind)


def test_pixels_are_not_moved_away_from_their_labels():
    learner = learners.sgd(models.linear(), crop=1)
    with pytest.raises(InputError, match="not their positions' labels"):
        learner.init(KEY, learner.hyper, Spec((6, 6, 3), 2, label_shape=(6, 6)))
