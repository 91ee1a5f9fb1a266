"""Each method against its definition."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcl
from jaxcl import learners, models, streams
from jaxcl.learners.importance import diagonal_fisher
from jaxcl.learners.parts import Now, Reservoir
from jaxcl.types import Batch, Model, Spec, Weights
from tests.learners.scalar import INFO, KEY, QUADRATIC, SCALAR, learn, points


def fisher_of(model, weights, batch, labels="true", **training):
    given = {"training": learners.Training(**training), "key": KEY, "hyper": {}, "info": INFO}
    now = Now(model=model, batch=batch, weights=weights, frozen=None, **given)
    return jax.jit(lambda weights: diagonal_fisher(now.replace(weights=weights), labels))(weights)


def test_an_epoch_visits_every_example_once():
    linear = QUADRATIC | {"surrogate": lambda outputs, y: outputs[:, 0] * y}
    batch = points(*range(10))._replace(y=10 ** jnp.arange(10) % 7919)
    state = learn(learners.sgd(SCALAR, learning_rate=1.0, batch_size=1, **linear), batch)
    assert state.weights.shared == -batch.y.sum()


def test_the_short_last_minibatch_is_not_dropped():
    learner = learners.sgd(SCALAR, learning_rate=0.5, batch_size=4, **QUADRATIC)
    assert learn(learner, points(*[1.0] * 9)).weights.shared == pytest.approx(1 - 0.5**3)


def test_weight_decay_is_adamws():
    options = {"surrogate": QUADRATIC["surrogate"], "learning_rate": 0.1, "epochs": 9}
    ours = learners.sgd(SCALAR, weight_decay=0.5, **options)
    theirs = learners.sgd(SCALAR, optimizer=optax.adamw(0.1, weight_decay=0.5), **options)
    chex.assert_trees_all_close(
        *(learn(one, points(3.0)).weights for one in (ours, theirs)), rtol=1e-5
    )


def test_annealing_shrinks_the_steps_linearly():
    learner = learners.sgd(SCALAR, learning_rate=0.5, epochs=2, anneal=True, **QUADRATIC)
    assert learn(learner, points(1.0)).weights.shared == pytest.approx(1 - 0.5 * 0.75)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "shape"), [(models.mlp([6]), (7,)), (models.cnn(5), (17, 16))])
@pytest.mark.parametrize(("squaring", "batch_size"), [(True, 2), (True, 5), (False, 2)])
def test_the_fisher_is_the_mean_of_each_examples_squared_gradient(
    model, shape, squaring, batch_size
):
    x, y = jax.random.normal(KEY, (5, *shape)), jnp.array([0, 1, 2, 1, 0])
    weights = jax.jit(model.init, static_argnums=1)(KEY, Spec(shape, 3))
    gradient = jax.jit(
        jax.grad(lambda w, x, y: -jax.nn.log_softmax(model.apply(w, INFO, x[None]))[0, y])
    )
    each = [gradient(weights, *example) for example in zip(x, y, strict=True)]
    truth = jax.tree.map(lambda *g: np.mean(np.square(g), axis=0), *each)

    chosen = model if squaring else model._replace(apply_squaring=None)
    fisher = fisher_of(chosen, weights, Batch(x, y, y >= 0), batch_size=batch_size)
    chex.assert_trees_all_close(fisher, truth, rtol=2e-3, atol=1e-8)


@pytest.mark.parametrize(
    ("labels", "truth"), [("predicted", [0.16, 0.09, 0.01]), ("sampled", [0.24, 0.21, 0.09])]
)
def test_the_fisher_at_the_models_own_labels(labels, truth):
    model = Model(None, lambda weights, info, x: x + weights.shared[None])
    weights, batch = Weights(jnp.log(jnp.array([0.6, 0.3, 0.1]))), points(*[0.0] * 4000)
    batch = batch._replace(y=batch.y + 2)
    fisher = fisher_of(model, weights, batch, labels)
    np.testing.assert_allclose(fisher.shared, truth, atol=0.015)


def test_ewc_equals_one_penalty_for_each_earlier_task():
    tasks, strength = [np.array([0.0, 2.0]), np.array([3.0, 7.0]), np.array([-4.0, -2.0])], 0.3
    fishers, anchors = [], []
    for values in tasks:
        w = (values.mean() + strength * np.dot(fishers, anchors)) / (1 + strength * sum(fishers))
        fishers.append(((w - values) ** 2).mean())
        anchors.append(w)
    learner = learners.ewc(SCALAR, strength=strength, learning_rate=0.2, epochs=200, **QUADRATIC)
    state = learn(learner, *(points(*values) for values in tasks))
    assert state.weights.shared == pytest.approx(anchors[-1], rel=1e-4)


def test_si_integrates_the_unpenalised_gradient():
    w, omega, rate, strength = 0.0, 0.0, 0.1, 0.5
    for target in (2.0, -1.0, 3.0):
        anchor, earned = w, 0.0
        for _ in range(20):
            move = -rate * (w - target + 2 * strength * omega * (w - anchor))
            earned, w = earned - (w - target) * move, w + move
        omega += earned / ((w - anchor) ** 2 + 0.1)
    learner = learners.si(SCALAR, strength=strength, learning_rate=rate, epochs=20, **QUADRATIC)
    state = learn(learner, points(2.0), points(-1.0), points(3.0))
    assert (state.weights.shared, state.memory.shared) == pytest.approx((w, omega), rel=1e-4)


def test_vi_finds_the_exact_gaussian_posterior():
    """With a KL weight of 1/n, its objective is the ELBO of n observations with unit noise."""
    options = {"prior_scale": 0.5, "posterior_scale": 0.2, "learn_scale": True, "anneal": True}
    learner = learners.vi(
        SCALAR, kl_weight=1 / 4, learning_rate=0.02, epochs=6000, **options, **QUADRATIC
    )
    state = learn(learner, points(1, 2, 3, 2), points(0, -1, 0, -1))
    assert state.weights.shared == pytest.approx(6 / 12, abs=0.02)
    assert state.memory.shared == pytest.approx(12**-0.5, rel=0.05)


@pytest.mark.parametrize("offer", [Reservoir.offer, Reservoir.offer_in_place])
def test_the_reservoir_is_uniform_over_tasks_of_any_size(offer):
    def fill(key):
        buffer = Reservoir.empty(5, INFO, points(0))
        small = offer(buffer, key, INFO, points(0, 1))
        return small, offer(small, jax.random.fold_in(key, 99), INFO, points(*range(2, 20)))

    small, full = jax.jit(jax.vmap(fill))(jax.random.split(KEY, 4000))
    assert ((small.priority >= 0).sum(1) == 2).all()
    kept = np.asarray(full.x[..., 0], int)
    assert all(len(set(row)) == 5 for row in kept)
    np.testing.assert_allclose(np.bincount(kept.ravel()) / 4000, 0.25, atol=0.025)


def test_replay_draws_from_its_buffer_alone():
    learner = learners.replay(SCALAR, buffer_size=1, learning_rate=0.5, epochs=60, **QUADRATIC)
    kept = learn(learner, points(0.0, 8.0)).memory.x[0, 0]
    assert learn(learner, points(0.0, 8.0), points(20.0, 20.0)).weights.shared == pytest.approx(
        (kept + 20) / 2
    )


@pytest.mark.slow
def test_replay_remembers_classes_that_plain_training_forgets(digits):
    stream = streams.classes(digits, incremental="class")
    options = {"epochs": 15, "batch_size": 32, "learning_rate": 0.01}
    plain, rehearsed = (
        jaxcl.run(stream, make(models.mlp([32]), **options))
        for make in (learners.sgd, learners.replay)
    )
    assert plain.average_loss > 0.6
    assert rehearsed.average_loss < 0.15
