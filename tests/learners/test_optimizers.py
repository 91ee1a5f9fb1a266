"""Optimisers that want more than a gradient, and weights narrower than float32."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.engine.stored_arrays import flatten, unflatten
from jaxcl.learners.composed import Trained
from jaxcl.models.pytrees import nodes_of
from jaxcl.types import Batch, Spec, Weights
from tests.learners.scalar import INFO, KEY, QUADRATIC, SCALAR, learn, points

SURROGATE = {"surrogate": QUADRATIC["surrogate"]}


@pytest.fixture(autouse=True)
def default_rank_promotion():
    with jax.numpy_rank_promotion("allow"):
        yield


@pytest.mark.slow
def test_a_line_search_minimises_the_loss_with_its_penalty():
    options = {"optimizer": optax.lbfgs(), "epochs": 4, "reset_optimizer": True, **SURROGATE}
    # The first task ends at 3 with a Fisher of 4, so the second has two springs of equal strength.
    state = learn(learners.ewc(SCALAR, strength=0.25, **options), points(1, 5), points(9, 9))
    assert state.weights.shared == pytest.approx(6, rel=1e-4)


def test_lookahead_takes_optaxs_own_steps():
    optimizer = optax.lookahead(optax.sgd(0.1), sync_period=3, slow_step_size=0.5)
    pair = optax.LookaheadParams.init_synced(jnp.zeros(()))
    state = optimizer.init(pair)
    for _ in range(7):
        update, state = optimizer.update(pair.fast - 4, state, pair)
        pair = optax.apply_updates(pair, update)
    learner = learners.sgd(SCALAR, optimizer=optimizer, epochs=7, **SURROGATE)
    assert learn(learner, points(4)).weights.shared == pytest.approx(pair.fast)


@pytest.mark.slow
def test_an_infinite_best_loss_is_not_divergence(digits):
    plateau = optax.contrib.reduce_on_plateau(accumulation_size=1000)
    learner = learners.sgd(models.linear(), optimizer=optax.chain(optax.adam(0.05), plateau))
    run = jaxcl.run(streams.permuted(digits, 1), learner)
    assert run.state.optimizer_state[1].best_value == np.inf and run.test_risk < 0.4


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ("adam", "must be an optax optimiser"),
        (optax.lookahead, "ready-made"),
        (optax.chain(optax.clip(1), optax.lookahead(optax.sgd(1), 2, 0.5)), "outermost"),
    ],
)
def test_an_optimiser_that_cannot_work_is_named(optimizer, message):
    with pytest.raises(InputError, match=message):
        learn(learners.sgd(SCALAR, optimizer=optimizer, **SURROGATE), points(1))


@pytest.mark.parametrize(("name", "dtype"), [("si", jnp.bfloat16), ("ewc", jnp.float16)])
def test_narrow_weights_learn(name, dtype):
    y = np.arange(420) % 4
    x = 2 * np.eye(4, 8)[y] + 0.3 * np.random.default_rng(0).normal(size=(420, 8))
    model = models.from_linen(nn.Dense(4, dtype=dtype, param_dtype=dtype))
    learner = learners.LEARNERS[name](model, learning_rate=0.03, epochs=8, batch_size=32)
    assert jaxcl.run(streams.classes(jaxcl.data.from_arrays(x, y)), learner).test_risk < 0.05


def schedule_free(rate=0.1):
    return optax.contrib.schedule_free_adamw(rate, b1=0.5)


def averaged_by_optax(optimizer, targets):
    weight = jnp.zeros(())
    state, step = optimizer.init(weight), jax.jit(optimizer.update)
    for target in targets:
        update, state = step(weight - target, state, weight)
        weight += update
    (own,) = nodes_of(optax.contrib.ScheduleFreeState, state)
    evaluated = optax.contrib.schedule_free_eval_params(own, weight)
    assert abs(evaluated - weight) > 0.02
    return float(evaluated)


@pytest.mark.parametrize(
    "optimizer",
    [
        schedule_free(),
        optax.chain(optax.clip(3.5), schedule_free()),
        optax.MultiSteps(schedule_free(), 2),
        optax.multi_transform({"all": optax.apply_if_finite(schedule_free(), 1)}, "all"),
    ],
)
def test_a_schedule_free_learner_holds_the_evaluation_weights_from_task_to_task(optimizer):
    learner = learners.sgd(SCALAR, optimizer=optimizer, epochs=6, **SURROGATE)
    expected = averaged_by_optax(optimizer, [4] * 6 + [1] * 6)
    assert learn(learner, points(4), points(1)).weights.shared == pytest.approx(expected, rel=1e-4)


def test_it_does_so_with_a_rate_for_each_layer():
    optimizer = optax.contrib.schedule_free_sgd
    options = {"optimizer": optimizer, "learning_rate": Weights(0.1), "epochs": 6}
    weight = learn(learners.sgd(SCALAR, **options, **SURROGATE), points(4)).weights.shared
    assert weight == pytest.approx(averaged_by_optax(optimizer(0.1), [4] * 6), rel=1e-4)


def test_a_state_stored_with_its_training_weights_goes_on_from_them():
    weights = Weights(jnp.array(3.0))
    stored = flatten(Trained(weights, schedule_free().init(Weights(jnp.array(5.0)))))
    state = unflatten(learn(learners.sgd(SCALAR, optimizer=schedule_free())), stored)
    assert (state.weights.shared, state.optimizer_state.lead.shared) == (3, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [
        lambda rate: optax.adafactor(rate, min_dim_size_to_factor=2),
        optax.lamb,
        optax.novograd,
        optax.radam,
        optax.contrib.schedule_free_adamw,
        lambda rate: optax.MultiSteps(optax.adan(rate), 2),
    ],
)
def test_slopes_pass_weights_that_have_no_gradient(optimizer):
    x = jnp.asarray(np.random.default_rng(0).normal(size=(16, 4)) * [1, 1, 1, 0], jnp.float32)
    batch = Batch(x, x[:, :3].argmax(1), jnp.ones(16, bool))
    model = models.from_functions(
        lambda key, x: {"kernel": jax.random.normal(key, (4, 3)), "unused": jnp.zeros(2)},
        lambda params, x: x @ params["kernel"],
    )
    learner = learners.l2_init(model, strength=0.1, optimizer=optimizer, epochs=6)

    @jax.jit
    @jax.value_and_grad
    def loss(rate):
        hyper = learner.hyper | {"learning_rate": rate}
        state, _ = learner.update(KEY, hyper, learner.init(KEY, hyper, Spec((4,), 3)), INFO, batch)
        logits = model.apply(state.weights, INFO, x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch.y).mean()

    np.testing.assert_allclose(loss(0.05)[1], (loss(0.051)[0] - loss(0.049)[0]) / 0.002, rtol=0.01)
