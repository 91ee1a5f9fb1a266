"""Masks and labels mirror the user's own parameters, in every framework and under every learner."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from jaxcl import InputError, learners, models
from jaxcl.engine.stored_arrays import flatten
from jaxcl.learners.optimizers import held_still
from jaxcl.types import Batch, Spec, TaskInfo, Weights

KEY, SPEC = jax.random.key(0), Spec((4,), classes=3, heads=2)
INFO = TaskInfo(jnp.int32(0), jnp.int32(0), jnp.ones(3, bool))
X = jnp.asarray(np.random.default_rng(0).normal(size=(16, 4)), jnp.float32)
BATCH = Batch(X, X[:, :3].argmax(1), jnp.ones(16, bool))
LABELS = {"kernel": "train", "bias": "hold"}


@pytest.fixture(autouse=True)
def default_rank_promotion():
    with jax.numpy_rank_promotion("allow"):
        yield


def holding(labels, rate=0.1):
    return optax.multi_transform({"train": optax.adam(rate), "hold": optax.set_to_zero()}, labels)


def by_rank(tree):
    return jax.tree.map(lambda leaf: "train" if leaf.ndim > 1 else "hold", tree)


def affine(**options):
    return models.from_functions(
        lambda key, x: {"kernel": jax.random.normal(key, (x.shape[1], 3)), "bias": jnp.ones(3)},
        lambda params, x: x @ params["kernel"] + params["bias"],
        **options,
    )


def linen(**options):
    return models.from_linen(nn.Dense(3), **options)


def of_nnx(**options):
    return models.from_nnx(lambda rngs: nnx.Linear(4, 3, rngs=rngs), **options)


def equinox(**options):
    return models.from_equinox(lambda key: eqx.nn.MLP(4, 3, 0, 0, key=key), **options)


def nnx_labels():
    return by_rank(nnx.state(nnx.Linear(4, 3, rngs=nnx.Rngs(0)), nnx.Param))


def equinox_labels():
    return by_rank(eqx.filter(eqx.nn.MLP(4, 3, 0, 0, key=KEY), eqx.is_inexact_array))


def stepped(learner):
    before = learner.init(KEY, learner.hyper, SPEC)
    return before, jax.jit(learner.update)(KEY, learner.hyper, before, INFO, BATCH)[0]


def ranks_that_moved(before, after):
    pairs = zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True)
    return sorted(old.ndim for old, new in pairs if (old != new).any())


@pytest.mark.parametrize("heads", [None, pytest.param("task", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (affine, lambda: LABELS),
        (linen, lambda: lambda params: {name: LABELS.get(name, "train") for name in params}),
        (linen, lambda: {"params": LABELS}),
        (of_nnx, nnx_labels),
        (of_nnx, lambda: LABELS),
        (equinox, lambda: [equinox_labels()]),
        (equinox, lambda: lambda m: eqx.tree_at(lambda m: m.layers[0].bias, by_rank(m), "hold")),
    ],
)
def test_labels_hold_the_bias_and_heads_still_train(model, labels, heads):
    learner = learners.sgd(model(heads=heads), optimizer=holding(labels()))
    before, after = (state.weights for state in stepped(learner))
    assert ranks_that_moved(before.shared, after.shared) == [2]
    assert ranks_that_moved(before.heads, after.heads) == ([2, 3] if heads else [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        learners.vi,
        lambda model, **options: learners.vi(model, learn_scale=True, **options),
        lambda model, **options: learners.vcl(model, training_draws=1, **options),
        lambda model, **options: learners.tabular(learners.sgd, model, **options),
        lambda model, **options: learners.ewc(models.train_only(model, "kernel"), **options),
    ],
)
def test_they_hold_under_learners_that_train_more_or_less_and_that_decay(make):
    learner = make(affine(), optimizer=lambda rate: holding(LABELS, rate), weight_decay=0.5)
    before, after = stepped(learner)
    assert ranks_that_moved(before.weights.shared, after.weights.shared) == [2]


@pytest.mark.slow
def test_a_held_weights_scale_is_held_too():
    options = {"learn_scale": True, "posterior_scale": 0.1, "optimizer": holding(LABELS)}
    scale = stepped(learners.vi(affine(), **options))[1].memory.shared
    np.testing.assert_allclose(scale["bias"], 0.1, rtol=1e-6)
    assert (abs(scale["kernel"] - 0.1) > 0.005).all()


def test_the_steps_are_those_of_optax_alone():
    decayed = optax.adamw(0.1, weight_decay=0.5, mask={"kernel": True, "bias": False})
    optimizer = optax.chain(optax.clip_by_global_norm(0.1), decayed)
    before, after = stepped(learners.sgd(affine(), optimizer=optimizer, epochs=3))
    params = before.weights.shared
    state = optimizer.init(params)

    def loss(params):
        logits = X @ params["kernel"] + params["bias"]
        return optax.softmax_cross_entropy_with_integer_labels(logits, BATCH.y).mean()

    for _ in range(3):
        update, state = jax.jit(optimizer.update)(jax.jit(jax.grad(loss))(params), state, params)
        params = optax.apply_updates(params, update)
    for name in params:
        np.testing.assert_allclose(after.weights.shared[name], params[name], atol=1e-5)


@pytest.mark.parametrize("model", [linen, of_nnx, equinox])
def test_the_stored_state_is_named_as_if_the_optimiser_saw_the_learners_weights(model):
    optimizer = optax.chain(holding(by_rank), optax.trace(0.9))
    learner = learners.vi(model(heads="shared"), optimizer=optimizer, learn_scale=True)
    state = learner.init(KEY, learner.hyper, SPEC)
    trained = state.weights._replace(frozen=None)
    assert [*flatten(state.optimizer_state)] == [*flatten(optimizer.init((trained, trained)))]


def test_labels_may_be_weights_and_those_that_fit_nothing_are_refused():
    optimizer = holding(Weights("hold", "train"))
    before, after = stepped(learners.sgd(models.mlp([5]), optimizer=optimizer))
    assert ranks_that_moved(before.weights, after.weights) == [2, 3]
    with pytest.raises(InputError, match=r"mirror them: \['bias'\], \['kernel'\]"):
        stepped(learners.sgd(affine(), optimizer=holding({"w": "train"})))


@pytest.mark.parametrize(
    "make",
    [
        lambda model, **options: learners.shrink_perturb(model, interval=1, **options),
        lambda model, **options: learners.continual_backprop(
            model, replacement_rate=0.5, maturity=0, **options
        ),
    ],
)
def test_methods_that_renew_weights_spare_the_held_ones_and_only_those(make):
    labels = {"Dense_0": "hold", "Dense_1": "train", "heads": "train"}
    before, after = stepped(make(models.mlp([6, 6]), optimizer=holding(labels, rate=0.0)))
    before, after = before.weights.shared, after.weights.shared
    assert not ranks_that_moved(before["Dense_0"], after["Dense_0"])
    assert 2 in ranks_that_moved(before["Dense_1"], after["Dense_1"])


def test_held_arrays_are_known_inside_wrappers_and_during_a_warm_up():
    parameters = {"bias": jnp.ones(2), "kernel": jnp.ones((2, 2))}
    inner = holding(LABELS, optax.linear_schedule(0.0, 0.1, 100))
    for optimizer in inner, optax.MultiSteps(inner, 4), optax.apply_if_finite(inner, 2):
        assert held_still(optimizer, parameters) == {0}
    assert not held_still(optax.adamw(0.0, mask={"bias": False, "kernel": True}), parameters)
