"""The remedies for loss of plasticity, step by step against their papers' rules."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxcl import InputError, learners, models
from jaxcl.learners import parts
from jaxcl.types import Batch, Layer, Spec, TaskInfo

KEY, SPEC = jax.random.key(0), Spec((6,), classes=3)
INFO = TaskInfo(jnp.int32(0), jnp.int32(0), jnp.ones(3, bool))
X = np.random.default_rng(0).normal(size=(64, 6)).astype(np.float32)
BATCH = Batch(X, X[:, :3].argmax(1), np.ones(64, bool))
STILL = {"optimizer": optax.set_to_zero(), "batch_size": 64}


def stepped(learner, change=lambda shared: None, spec=SPEC, batch=BATCH):
    """The state before and after one call of `update`."""
    before = jax.jit(lambda: learner.init(KEY, learner.hyper, spec))()
    change(before.weights.shared)
    after, _ = jax.jit(learner.update)(KEY, learner.hyper, before, INFO, batch)
    return jax.tree.map(np.asarray, (before, after))


def kill(*units, layer="Dense_0"):
    def change(shared):
        shared[layer]["bias"] = shared[layer]["bias"].at[np.array(units)].set(-99)

    return change


def replaced(before, after, layer="Dense_0"):
    kernels = (state.weights.shared[layer]["kernel"] for state in (before, after))
    changed = np.not_equal(*kernels)
    return np.flatnonzero(changed.reshape(-1, changed.shape[-1]).all(0)).tolist()


def test_l2_init_pulls_a_dead_unit_towards_its_start():
    steps = {"optimizer": optax.sgd, "learning_rate": 0.1, "batch_size": 64, "epochs": 3}
    _, after = stepped(learners.l2_init(models.mlp([4]), strength=2.0, **steps), kill(1))
    assert after.weights.shared["Dense_0"]["bias"][1] == pytest.approx(-99 * (1 - 0.1 * 2) ** 3)


@pytest.mark.slow
def test_shrink_perturb_renews_once_an_interval_and_keeps_a_norms_scale():
    model = models.mlp([2000], layer_norm=True)
    learner = learners.shrink_perturb(model, shrink=0.5, noise=0.2, interval=3, epochs=7, **STILL)
    before, after = (state.weights.shared for state in stepped(learner))
    old, new = before["Dense_0"]["kernel"], after["Dense_0"]["kernel"]
    assert (new * old).sum() / (old**2).sum() == pytest.approx(0.5**2, abs=0.01)
    assert (new - old / 4).std() / old.std() == pytest.approx(0.2 * (1 + 0.5**2) ** 0.5, rel=0.03)
    np.testing.assert_array_equal(after["LayerNorm_0"]["scale"], 1)


@pytest.mark.slow
def test_redo_replaces_dormant_units_and_their_moments_and_no_output_changes():
    # Moments build up, and no weight moves.
    optimizer = optax.chain(optax.scale_by_adam(), optax.scale(0.0))
    options = {"threshold": 0.0, "epochs": 2, "batch_size": 64, "optimizer": optimizer}
    model = models.mlp([8, 5])
    before, after = stepped(learners.redo(model, interval=2, **options), kill(1, 4))
    assert replaced(before, after) == [1, 4]
    shared, moments = after.weights.shared, after.optimizer_state[0].nu.shared
    np.testing.assert_array_equal(shared["Dense_0"]["bias"], 0)
    np.testing.assert_array_equal(shared["Dense_1"]["kernel"][[1, 4]], 0)
    assert moments["Dense_0"]["kernel"][:, 0].all()
    outputs = (model.apply(jax.tree.map(jnp.asarray, s.weights), INFO, X) for s in (before, after))
    np.testing.assert_allclose(*outputs, atol=1e-6)
    assert replaced(*stepped(learners.redo(model, interval=3, **options), kill(1, 4))) == []

    before, after = stepped(learners.redo(model, interval=2, **options | {"threshold": 1.0}))
    activity = np.maximum(X @ before.weights.shared["Dense_0"]["kernel"], 0).mean(0)
    assert replaced(before, after) == (weak := np.flatnonzero(activity <= activity.mean()).tolist())
    moments = after.optimizer_state[0].nu.shared
    assert not moments["Dense_0"]["kernel"][:, weak].any()
    assert not moments["Dense_1"]["kernel"][weak].any()


@pytest.mark.slow
@pytest.mark.parametrize(("batch_size", "interval"), [(1, 64), (63, 2)])
def test_redo_never_judges_units_on_one_example(batch_size, interval):
    learner = learners.redo(
        models.mlp([8]), interval=interval, **STILL | {"batch_size": batch_size}
    )
    assert replaced(*stepped(learner, kill(2))) == [2]


@pytest.mark.slow
def test_a_channel_is_replaced_wherever_the_dense_layer_reads_it():
    model, x = models.cnn(3), np.random.default_rng(0).random((4, 20, 20), np.float32)

    def silence(shared):
        block = shared["PooledConvolution_1"]
        block["kernel"] = block["kernel"].at[..., 5].set(0)

    learner = learners.redo(model, threshold=0.0, interval=1, scored_examples=4, **STILL)
    batch = Batch(x, np.zeros(4, int), np.ones(4, bool))
    before, after = stepped(learner, silence, Spec((20, 20), 3), batch)
    assert replaced(before, after, "PooledConvolution_1") == [5]
    zeroed = ~after.weights.shared["Dense_0"]["kernel"].any(1)
    assert np.flatnonzero(zeroed).tolist() == [5, 69, 133, 197]


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "count"), [(5, 0), (6, 1), (9, 2)])
def test_continual_backprop_replaces_the_least_useful_mature_units_at_its_rate(steps, count):
    # From step 3, 8 × 0.04 of a unit is owed a step, and 7 × 0.04 while one is young again.
    options = {"replacement_rate": 0.04, "maturity": 2, "epochs": steps}
    before, after = stepped(learners.continual_backprop(models.mlp([8]), **options, **STILL))
    activity = np.maximum(X @ before.weights.shared["Dense_0"]["kernel"], 0).mean(0)
    utility = activity * abs(before.weights.heads["kernel"][0]).sum(1)
    assert replaced(before, after) == [utility.argmin()] * (count > 0)
    # A unit that has learned nothing is the least useful again, once it is mature.
    units = after.memory[1]["hidden1"]
    assert units.age[utility.argmin()] == {5: 5, 6: 0, 9: 0}[steps]
    assert (units.age < steps).sum() == (count > 0)


@pytest.mark.slow
@pytest.mark.parametrize("hidden", [[8], [8, 5]])
def test_continual_backprop_leaves_a_replaced_units_mean_in_the_next_bias(hidden):
    options = {"replacement_rate": 0.126, "maturity": 2, "epochs": 3}
    before, after = stepped(learners.continual_backprop(models.mlp(hidden), **options, **STILL))

    def next_inputs(weights):
        first = weights.shared["Dense_0"]
        reader = weights.shared.get("Dense_1") or jax.tree.map(lambda h: h[0], weights.heads)
        active = np.maximum(X @ np.asarray(first["kernel"]) + np.asarray(first["bias"]), 0)
        return active @ np.asarray(reader["kernel"]) + np.asarray(reader["bias"])

    old, new = next_inputs(before.weights), next_inputs(after.weights)
    assert abs(old - new).max() > 1e-3
    np.testing.assert_allclose(new.mean(0), old.mean(0), atol=1e-5)


@pytest.mark.slow
def test_they_combine_with_a_method_and_with_a_model_of_ones_own():
    def layer(params, x):
        return jax.nn.relu(x @ params["Dense_0"]["kernel"] + params["Dense_0"]["bias"][None])

    model = models.from_functions(
        lambda key, x: {
            "Dense_0": {"kernel": jax.random.normal(key, (6, 4)), "bias": jnp.zeros(4)}
        },
        layer,
        heads="shared",
        activations=lambda params, x: {"h": layer(params, x)},
    )

    def make(layers):
        recycle = parts.recycle_dormant(0.0, interval=1, layers=layers)
        return learners.compose(model, parts.rehearse(8), recycle, parts.initial_penalty(), **STILL)

    assert replaced(*stepped(make([Layer("h", ("Dense_0",), "heads")]), kill(3))) == [3]
    for layers, message in [
        (None, "Give layers="),
        ([Layer("h", ("D",), "heads")], "Dense_0/bias"),
    ]:
        with pytest.raises(InputError, match=message):
            stepped(make(layers))


@pytest.mark.slow
def test_layer_norm_normalises_and_squares_each_examples_gradient():
    model = models.mlp([7], layer_norm=True)
    weights = model.init(KEY, SPEC)
    before = X @ np.asarray(weights.shared["Dense_0"]["kernel"], float)
    normalised = (before - before.mean(1)[:, None]) / np.sqrt(before.var(1)[:, None] + 1e-5)
    hidden = model.activations(weights, INFO, X)["hidden1"]
    np.testing.assert_allclose(hidden, np.maximum(normalised, 0), atol=1e-5)

    def gradient(apply):
        return jax.grad(lambda weights, x: jnp.sin(apply(weights, INFO, x)).sum())

    each = jax.jit(jax.vmap(gradient(model.apply), (None, 0)))(weights, X[:, None])
    squares = jax.jit(gradient(model.apply_squaring))(weights, X)
    for ours, own in zip(*map(jax.tree.leaves, (squares, each)), strict=True):
        np.testing.assert_allclose(ours, (own**2).sum(0), rtol=1e-3)
