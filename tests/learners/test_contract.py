"""What every learner must do."""

import functools
import gc

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxcl import engine, learners, models
from jaxcl.learners import parts
from jaxcl.models.wrapping import wrapped
from jaxcl.types import Batch, Layer, Learner, Spec, Task, TaskInfo
from tests.encoders import ON_A_BACKBONE, learner_named

SPEC = Spec((5,), classes=3, heads=2)
MODEL = models.mlp([4], heads="task")
OPTIONS = {
    "ewc": {"fisher_labels": "sampled"},
    "vi": {"learn_scale": True, "training_draws": 1},
    "replay": {"buffer_size": 6},
    "bayes_head": {"buffer_size": 16, "replay_examples": 8, "head_width": 2, "head_steps": 2},
    "ranpac": {"width": 6},
    "vcl": {"training_draws": 2, "prediction_draws": 2},
    "gdumb": {"buffer_size": 12, "epochs": 1},
    "icarl": {"buffer_size": 6},
    "joint": {"buffer_size": 64},
    "der": {"buffer_size": 6},
    "er_ace": {"buffer_size": 6},
    "agem": {"buffer_size": 6},
    "shrink_perturb": {"interval": 2},
    "redo": {"interval": 2, "threshold": 0.6, "scored_examples": 6},
    "continual_backprop": {"replacement_rate": 0.11, "maturity": 1},
}
KEY = jax.random.key(0)


def mixture(model, **training):
    """Every kind of hook at once."""
    logits = parts.rehearse(
        6,
        every_step=True,
        keep=lambda now: now.outputs,
        loss=lambda new, old: ((new - old.extra) ** 2).mean(-1),
    )
    halve = parts.Part(gradients=lambda now, gradients: optax.tree.scale(0.5, gradients))
    penalties = parts.elastic_penalty(), parts.synaptic_penalty()
    return learners.compose(model, logits, *penalties, halve, parts.moving_average(0.5), **training)


FACTORIES = {name: functools.partial(learner_named, name) for name in learners.LEARNERS}
FACTORIES["mixture"] = mixture
BY_GRADIENTS = [name for name in FACTORIES if name not in ("ranpac", "ncm")]
QUICK = ("vi", "align", "bayes_head", "mixture")
EAGER = ("mixture", "align", "joint", "vi", "vcl", "bayes_head", "ranpac")
"""Eager runs compile each operation apart. These cover every training loop and every hook."""
every_learner = pytest.mark.parametrize("name", FACTORIES)
every_descent = pytest.mark.parametrize("name", [n for n in BY_GRADIENTS if n not in ON_A_BACKBONE])
"""Those that train the model that they are given."""


def make(name, model=MODEL, **options):
    return FACTORIES[name](model, batch_size=4, **OPTIONS.get(name, {}), **options)


def batch(rows, padding=0):
    x = np.random.default_rng(rows).normal(size=(rows, 5)).astype(np.float32)
    padded = np.concatenate([x, np.full((padding, 5), np.nan, np.float32)])
    y = np.pad(x[:, :3].argmax(1), (0, padding)).astype(np.int32)
    return jax.tree.map(jnp.asarray, Batch(padded, y, np.arange(rows + padding) < rows))


def task(number, padding=0):
    info = TaskInfo(jnp.int32(number), jnp.int32(number), jnp.ones(3, bool))
    return Task(info, batch(0), batch(10, padding), batch(3))


def certified(learner):
    return learner if isinstance(learner, Learner) else learners.self_certified(learner)


def with_a_frozen_gain(model):
    """It doubles the inputs."""

    def init(key, spec):
        return model.init(key, spec)._replace(frozen={"gain": jnp.float32(2)})

    def enter(weights, info, x):
        return weights._replace(frozen=None), x * weights.frozen["gain"]

    return wrapped(model, init, enter, None)


@functools.cache
def two_tasks(name):
    """The learner, its step, and what that gave in each task. Several tests share one program."""
    decaying = optax.adamw(optax.linear_schedule(0.01, 0, 99), weight_decay=1)
    options = {"optimizer": optax.chain(optax.clip(1.0), decaying)} if name in BY_GRADIENTS else {}
    learner = certified(make(name, with_a_frozen_gain(MODEL), **options))

    def step(key, carry, task):
        return engine.step(key, learner, learner.hyper, engine.Scoring("drawn"), carry, task)

    start = jax.jit(lambda: engine.init(KEY, learner, learner.hyper, SPEC))()
    chex.clear_trace_counter()
    once = jax.jit(chex.assert_max_traces(step, 1))
    # The check collects garbage after every trace, and would walk the whole heap each time.
    gc.freeze()
    with jax.checking_leaks():
        first = once(KEY, start := jax.tree.map(np.asarray, start), task(0))
        second = once(KEY, first[0], task(1))
    gc.unfreeze()
    return learner, step, start, first, second


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.slow) for n in FACTORIES]
)
def test_one_trace_serves_every_task_with_any_optimiser_and_frozen_weights_stay(name):
    learner, _, start, (first, *_), (second, record, _) = two_tasks(name)
    chex.assert_trees_all_equal_shapes_and_dtypes(start, second)
    assert record.finite
    frozen = jax.tree.leaves_with_path(second.state.weights.frozen)
    assert [leaf for path, leaf in frozen if "gain" in str(path)] == [2]
    latest = jax.jit(lambda state: learner.predict_latest(state, task(1).info, batch(3).x))
    heads_only = second.state._replace(
        weights=second.state.weights._replace(shared=first.state.weights.shared)
    )
    assert not np.allclose(latest(first.state), latest(heads_only))


@pytest.mark.slow
@every_learner
def test_vmap_and_padding_change_nothing_and_nor_does_jit(name):
    _, step, start, first, second = two_tasks(name)
    keys, mapped = jnp.stack([jax.random.key(1), KEY]), jax.jit(jax.vmap(step, (0, 0, None)))
    carries = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), start)
    for number, expected in enumerate((first, second)):
        carries, *_ = found = mapped(keys, carries, task(number, padding=7))
        carry, record, predictor = jax.tree.map(lambda leaf: np.asarray(leaf)[1], found)
        score = record.score._replace(sample_losses=record.score.sample_losses[:10])
        unpadded = carry, record._replace(score=score), predictor
        chex.assert_trees_all_close(unpadded, tuple(expected), rtol=1e-3, atol=1e-5)
    if name in EAGER:
        eager = step(KEY, jax.device_put(start), task(0))
        chex.assert_trees_all_close(eager, first, rtol=1e-3, atol=1e-5)


def shapes_around_a_task(learner):
    def one_task():
        first = engine.init(KEY, learner, learner.hyper, SPEC)
        hyper = jax.tree.map(jnp.float32, learner.hyper)
        carry, *_ = engine.step(KEY, learner, hyper, engine.Scoring("drawn"), first, task(0))
        return first.state, carry.state

    return jax.eval_shape(one_task)


@pytest.mark.slow
@every_descent
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_narrow_weights_keep_their_type(name, dtype):
    layer = nn.Dense(4, dtype=dtype, param_dtype=dtype)
    model = models.from_linen(layer, heads="task")._replace(
        activations=lambda weights, info, x: {"h": layer.apply({"params": weights.shared}, x)},
        layers=lambda weights: [Layer("h", ("kernel", "bias"), "heads")],
    )
    before, after = shapes_around_a_task(certified(make(name, model, weight_decay=0.1)))
    chex.assert_trees_all_equal_shapes_and_dtypes(before, after)
    assert after.weights.shared["kernel"].dtype == dtype


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dropout(0.2, deterministic=not train)(nn.BatchNorm(not train)(nn.Dense(4)(x)))


@pytest.mark.slow
@every_descent
def test_statistics_move_on_augmented_examples_and_never_reach_the_scored_predictor(name):
    model = models.from_linen(Normalised(), training_mode=True, heads="task")
    model = model._replace(layers=lambda weights: [Layer("BatchNorm_0", ("Dense_0",), "heads")])
    learner = certified(make(name, model, augment=lambda key, x: 0 * x))

    @jax.jit
    def one_task(task):
        carry = engine.init(KEY, learner, learner.hyper, SPEC)
        after, record, predictor = engine.step(
            KEY, learner, learner.hyper, engine.Scoring("drawn"), carry, task
        )
        return after.state.weights.frozen, predictor.context, record.score.sample_losses

    with jax.numpy_rank_promotion("allow"):
        both = task(0)._replace(train=batch(10))
        frozen, context, _ = one_task(both)
        _, other_context, _ = one_task(both._replace(sample=batch(10)._replace(x=9 + batch(10).x)))
    chex.assert_trees_all_equal(context, other_context)
    # Every step saw inputs that were all alike, so each moved the variance from 1 towards 0.
    variance = next(leaf for path, leaf in jax.tree.leaves_with_path(frozen) if "var" in str(path))
    steps = {"bayes_head": 2, "vcl": 9, "joint": 8, "icarl": 7}.get(name, 6)
    np.testing.assert_allclose(variance, 0.99**steps, rtol=1e-4)
