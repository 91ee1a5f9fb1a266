"""Replacing silent units changes no output, or the layer is refused by its name."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from jaxcl import InputError, learners, models
from jaxcl.types import Batch, Layer, Spec, TaskInfo

KEY, SPEC = jax.random.key(0), Spec((4,), classes=3)
INFO = TaskInfo(jnp.int32(0), jnp.int32(0), jnp.ones(3, bool))
X = jnp.asarray(np.random.default_rng(0).normal(size=(64, 4)), jnp.float32)
BATCH = Batch(X, X[:, :3].argmax(1), jnp.ones(64, bool))
HALF_DEAD = np.tile(np.float32([2, -50]), 3)
LAYER = Layer("hidden", ("first",), "second")
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def default_rank_promotion():
    with jax.numpy_rank_promotion("allow"):
        yield


class Linen(nn.Module):
    form: str = "plain"

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(6, name="first", bias_init=nn.initializers.constant(HALF_DEAD))(x)
        hidden = nn.relu(nn.LayerNorm(name="norm")(x) if self.form == "norm before" else x)
        self.sow("intermediates", "hidden", hidden)
        if self.form == "norm after":
            hidden = nn.BatchNorm(use_running_average=True)(hidden)
        if self.form == "joined":
            hidden = jnp.hstack([hidden, jnp.ones((len(x), 6))])
        outputs = nn.Dense(3, name="second")(hidden)
        if self.form == "gated skip":
            outputs += self.param("gate", nn.initializers.zeros, ()) * hidden[:, 3:]
        return outputs + (nn.Dense(3, name="third")(hidden) if self.form == "two readers" else 0)


class Nnx(nnx.Module):
    def __init__(self, rngs, skip):
        self.first = nnx.Linear(4, 6, bias_init=nn.initializers.constant(HALF_DEAD), rngs=rngs)
        self.second, self.skip = nnx.Linear(6, 3, rngs=rngs), skip

    def __call__(self, x):
        hidden = jax.nn.relu(self.first(x))
        return self.second(hidden) + self.skip * hidden[..., :3]


class Equinox(eqx.Module):
    first: eqx.nn.Linear
    second: eqx.nn.Linear
    skip: int

    def __init__(self, key, skip):
        first = eqx.nn.Linear(4, 6, key=key)
        self.first = eqx.tree_at(lambda layer: layer.bias, first, jnp.asarray(HALF_DEAD))
        self.second, self.skip = eqx.nn.Linear(6, 3, key=key), skip

    __call__ = Nnx.__call__


def hidden_of(network, x):
    return {"hidden": jax.nn.relu(network.first(x))}


def linen(form):
    return models.from_linen(Linen(form), training_mode=False)


def of_nnx(skip):
    return models.from_nnx(lambda rngs: Nnx(rngs, skip), activations=hidden_of)


def equinox(skip):
    return models.from_equinox(lambda key: Equinox(key, skip), activations=hidden_of)


def recycled(model, layers, change=lambda shared: None, optimizer=None, epochs=1):
    options = {"optimizer": optimizer or optax.set_to_zero(), "epochs": epochs}
    learner = learners.redo(model, threshold=0.0, interval=epochs, layers=layers, **options)
    before = jax.jit(lambda: learner.init(KEY, learner.hyper, SPEC))()
    change(before.weights.shared)
    return before, jax.jit(learner.update)(KEY, learner.hyper, before, INFO, BATCH)[0]


def assert_renewed_unseen(model, before, after):
    outputs = [model.apply(state.weights, INFO, X) for state in (before, after)]
    np.testing.assert_allclose(*outputs, atol=1e-6)
    old, new = (jax.tree.leaves(state.weights.shared) for state in (before, after))
    assert any(
        (one < -40).any() and (other != one).any() for one, other in zip(old, new, strict=True)
    )


@pytest.mark.parametrize(
    ("model", "layer"),
    [
        (lambda: linen("plain"), LAYER),
        (lambda: linen("two readers"), LAYER._replace(outgoing=("second", "third"))),
        (lambda: of_nnx(0), LAYER),
        (lambda: equinox(0), LAYER),
    ],
)
def test_dead_units_are_replaced_and_no_output_changes(model, layer):
    assert_renewed_unseen(model := model(), *recycled(model, [layer]))


def test_nor_does_one_through_the_built_in_layer_norm():
    def kill(shared):
        shared["LayerNorm_0"]["bias"] = jnp.asarray(HALF_DEAD)

    model = models.mlp([6], layer_norm=True)
    assert_renewed_unseen(model, *recycled(model, None, kill))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda: linen("gated skip"), "skip"),
        (lambda: linen("two readers"), "second reader"),
        (lambda: linen("norm before"), "normalisation across units"),
        (lambda: linen("norm after"), "even a silent unit"),
        (lambda: linen("joined"), "even a silent unit"),
        (lambda: of_nnx(1), "skip"),
        (lambda: equinox(1), "skip"),
    ],
)
def test_any_other_path_to_the_outputs_is_refused(model, reason):
    with pytest.raises(InputError, match=f"'hidden' cannot be replaced.*{reason}"):
        recycled(model(), [LAYER])


def test_a_table_that_has_seen_no_row_hides_no_path():
    def start(form):
        learner = learners.tabular(learners.continual_backprop, linen(form), layers=[LAYER])
        return jax.eval_shape(lambda: learner.init(KEY, learner.hyper, SPEC))

    assert start("plain").memory[1]["hidden"].age.shape == (6,)
    with pytest.raises(InputError, match="skip"):
        start("gated skip")


def test_a_replaced_weight_starts_as_the_optimiser_starts_any():
    labels = {"first": "plain", "second": "train"}
    moved = optax.chain(optax.scale_by_rss(0.25), optax.contrib.schedule_free_adamw(0.01))
    optimizer = optax.multi_transform({"train": moved, "plain": optax.sgd(1e-3)}, labels)
    optimizer = optax.chain(optax.add_decayed_weights(1.0), optimizer)
    after = recycled(linen("plain"), [LAYER], optimizer=optimizer, epochs=3)[1]
    sums, average = after.optimizer_state[1].inner_states["train"].inner_state
    for tree, first in [(sums.sum_of_squares, 0.25), (average.lead, 0), (after.weights, 0)]:
        kernel = tree.shared["second"]["kernel"]
        assert (kernel[1::2] == first).all() and (kernel[::2] != first).all()
