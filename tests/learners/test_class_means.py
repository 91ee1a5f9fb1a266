"""`ncm`, `icarl` and evaluation weights, against their equations in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit

import jaxcl
from jaxcl import learners, models, streams
from jaxcl.learners import parts
from jaxcl.learners.icarl import herding_ranks
from jaxcl.types import Batch, Spec, TaskInfo

KEY, SPEC = jax.random.key(0), Spec((5,), classes=4)
RANDOM = np.random.default_rng(0)
Y = np.repeat(np.arange(4, dtype=np.int32), 12)
X = (RANDOM.normal(size=(48, 5)) + RANDOM.normal(size=(4, 5))[Y]).astype(np.float32)
UNIT = X / np.linalg.norm(X, axis=1, keepdims=True)


def herded(rows, count):
    """Algorithm 4 of Rebuffi et al., with no row taken twice."""
    taken = []
    for k in range(1, count + 1):
        gaps = np.linalg.norm(rows.mean(0) - (rows + rows[taken].sum(0)) / k, axis=1)
        gaps[taken] = np.inf
        taken.append(gaps.argmin())
    return taken


def states(learner):
    state, update = learner.init(KEY, learner.hyper, SPEC), jax.jit(learner.update)
    for task in range(2):
        own, info = task == Y // 2, TaskInfo(task, 0, np.arange(4) < 2 * task + 2)
        batch = Batch(X[own], Y[own], np.ones(24, bool))
        state, metrics = update(KEY, learner.hyper, state, info, batch)
        yield state, metrics


def nearest(learner, state, rows):
    means = np.array([UNIT[own].mean(0) for own in rows])
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    expected = np.linalg.norm(UNIT[:, None] - means[None], axis=2).argmin(1)
    outputs = learner.model.apply(learner.weights(state), TaskInfo(1, 0, np.ones(4, bool)), X)
    np.testing.assert_array_equal(outputs.argmax(1), expected)
    np.testing.assert_allclose(outputs, X @ means.T, atol=1e-5)


def test_ncm_predicts_the_nearest_mean_of_all_tasks():
    learner = learners.ncm(models.linear(), batch_size=7)
    nearest(learner, list(states(learner))[-1][0], [label == Y for label in range(4)])


def test_herding_takes_each_classs_rows_in_the_papers_order():
    ranks = np.asarray(herding_ranks(jnp.asarray(UNIT), np.where(Y == 3, -1, Y), 4, 5)).reshape(
        4, 12
    )
    for label in range(3):
        assert ranks[label][herded(UNIT[label == Y], 5)].tolist() == list(range(5))
    assert (ranks >= 0).sum(1).tolist() == [5, 5, 5, 0]


@pytest.mark.slow
def test_icarl_keeps_the_first_exemplars_distils_old_classes_and_predicts_by_their_means():
    learner = learners.icarl(
        models.linear(), buffer_size=8, temperature=2.0, optimizer=optax.sgd, learning_rate=0.5
    )
    (first, _), (second, metrics) = states(learner)
    order = [12 * label + np.array(herded(UNIT[label == Y], 4)) for label in range(4)]
    nearest(learner, second, [own[:2] for own in order])
    # The second task is one step, at whose start the model is its own teacher.
    rows, head = np.r_[order[0], order[1], 24:48], first.weights.heads
    said = expit(logits := X[rows] @ np.asarray(head["kernel"][0]) + np.asarray(head["bias"]))
    targets = np.hstack([expit(logits[:, :2] / 2), np.eye(4)[Y[rows], 2:]])
    losses = -(targets * np.log(said) + (1 - targets) * np.log(1 - said)).sum(1)
    assert metrics["train_loss"] == pytest.approx(losses.mean(), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["holdout", "online"])
def test_the_evaluation_weights_are_what_is_scored_and_predicts(digits, protocol):
    stream, steps = streams.permuted(digits, 1, protocol=protocol), {"learning_rate": 0.05}
    plain, following, still = (
        jaxcl.run(stream, learners.compose(models.linear(), *each, **steps))
        for each in ([], [parts.moving_average(0)], [parts.moving_average(0.999999)])
    )
    assert following.certificate == plain.certificate
    assert plain.final_certificate.value < 0.4 < 0.7 < still.final_certificate.empirical_risk
    assert still.certificate.empirical_risk > 0.7
    jax.tree.map(np.testing.assert_array_equal, still.state.weights, plain.state.weights)
