"""Optimisers that want more than a gradient, and weights narrower than float32."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxcl
from jaxcl import InputError, learners, models, streams
from tests.learners.scalar import QUADRATIC, SCALAR, learn, points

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
