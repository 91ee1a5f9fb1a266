"""A trunk and a head for each task, trained together on a buffer of the past."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxcl import prng
from jaxcl.errors import InputError, require_count
from jaxcl.learners.augmentation import drop_inputs, shift_images
from jaxcl.learners.buffers import Recent
from jaxcl.learners.gaussian_head import head_logits
from jaxcl.learners.training import MAX_STEPS, Descent, Step, Training, key_for
from jaxcl.models.heads import first_task, in_training
from jaxcl.models.inputs import as_float, require_one_array
from jaxcl.models.pytrees import typed_like
from jaxcl.outputs import require_classes, wide
from jaxcl.types import Batch, Hyper, Key, Model, Spec, TaskInfo, Tree, Weights

EXAMPLES_FOR_MOMENTS = 1024
LEAST_DEVIATION = 1e-4


class Scaling(NamedTuple):
    """Gives past inputs mean 0 and variance 1. Uncentred ones let ReLUs die early in a run."""

    mean: jax.Array
    gain: jax.Array

    @classmethod
    def of(cls, x: jax.Array) -> "Scaling":
        # One gain for all inputs, since a rarely lit pixel would get a huge one of its own.
        deviation = jnp.sqrt(x.var(0).mean())
        return cls(x.mean(0), 1 / jnp.where(deviation > LEAST_DEVIATION, deviation, 1))

    def __call__(self, x: jax.Array) -> jax.Array:
        return (as_float(x) - self.mean[None]) * self.gain


class Past(NamedTuple):
    """All that was learned so far. None of it costs KL."""

    weights: Weights
    """The trunk."""
    scaling: Scaling
    heads: jax.Array
    counts: jax.Array
    """How many tasks each head has served."""
    buffer: Recent
    optimizer_state: optax.OptState

    def random_inputs(self, key: Key) -> jax.Array:
        return as_float(self.buffer.x[self.buffer.random_slots(key, EXAMPLES_FOR_MOMENTS)])


@dataclass(frozen=True)
class ReplayedTrunk:
    """How the trunk learns between tasks. `model` is the trunk: its outputs are the features."""

    model: Model
    training: Training
    width: int
    buffer_size: int
    replay_examples: int
    shift: int
    drops_inputs: bool

    def __post_init__(self) -> None:
        require_count("head_width", self.width, maximum=MAX_STEPS)
        require_count("buffer_size", self.buffer_size, maximum=MAX_STEPS)
        require_count("replay_examples", self.replay_examples, maximum=MAX_STEPS)
        require_count("shift", self.shift, minimum=0, maximum=MAX_STEPS)

    def start(self, key: Key, hyper: Hyper, spec: Spec) -> Past:
        x, y, _ = jax.eval_shape(spec.padding)
        require_one_array(x, "bayes_head")
        require_classes(y, "bayes_head")
        if spec.classes < 2:
            raise InputError("a Gaussian head needs at least two classes: use another learner.")
        # Only pretrained weights get their inputs unscaled, and so can take them as ids.
        dtype = spec.input_dtype if self.model.pretrained_on else "float32"
        inner = Spec(spec.input_shape, self.width, 1, dtype, pretrained=spec.pretrained)
        trunk = self.training.first_weights(self.model, key, hyper, inner)
        heads = jnp.zeros((spec.heads, self.width + 1, spec.classes - 1))
        optimizer_state = self.training.start(hyper, _trainable(trunk, heads))
        buffer = Recent.empty(self.buffer_size, spec)
        scaling = Scaling.of(as_float(buffer.x[:1]))
        return Past(trunk, scaling, heads, jnp.zeros(spec.heads), buffer, optimizer_state)

    def features(self, trunk: Weights, x: jax.Array) -> jax.Array:
        """The trunk's outputs on scaled inputs, and a 1 for the bias."""
        return _with_bias(self.model.apply(trunk, first_task(self.width), x))

    def moments(self, key: Key, past: Past) -> jax.Array:
        """E φφᵀ over the buffer, or the identity while it is empty."""
        features = self.features(past.weights, past.scaling(past.random_inputs(key)))
        moments = features.T @ features / len(features)
        return jnp.where(past.buffer.filled > 0, moments, jnp.eye(len(moments)))

    def replay(self, key: Key, hyper: Hyper, past: Past, now: TaskInfo) -> tuple[Past, jax.Array]:
        """Trains on `replay_examples` draws from the buffer, and gives their mean loss too."""
        scaling_key, slot_key, train_key = prng.split(key, 3)
        # Pretrained weights expect the inputs as they are.
        if self.model.pretrained_on is None:
            past = past._replace(scaling=Scaling.of(past.random_inputs(scaling_key)))
        buffer = past.buffer

        def take(step: Step) -> Descent:
            (slots, y, mask), frozen = step.minibatch, step.descent.tracked
            info = jax.tree.map(lambda leaf: leaf[slots], buffer.info).as_of(now)
            x = self._augment(step.key, hyper, past.scaling, buffer.x[slots])

            def loss(parameters: Tree) -> tuple[jax.Array, Tree]:
                trunk, key = parameters[0]._replace(frozen=frozen), key_for("dropout", step.key)
                outputs, moved = in_training(self.model, trunk, first_task(self.width), x, key)
                scores = (_with_bias(outputs)[..., None] * parameters[1][info.head]).sum(1)
                value = self.training.mean_loss(head_logits(scores, info), y, mask)
                return value, typed_like(moved, frozen)

            return step.down(loss)[0]

        # Slots stand in for the inputs, so that only a minibatch is ever copied.
        slots = buffer.random_slots(slot_key, self.replay_examples)
        draws = Batch(slots, buffer.y[slots], jnp.full(len(slots), buffer.filled > 0))
        trainable, frozen = _trainable(past.weights, past.heads), past.weights.frozen
        start = Descent(trainable, past.optimizer_state, tracked=frozen)
        descent = self.training.descend(train_key, hyper, start, draws, take)
        (trunk, heads), optimizer_state, mean_loss, frozen = descent
        past = past._replace(weights=trunk._replace(frozen=frozen), heads=heads)
        return past._replace(optimizer_state=optimizer_state), mean_loss

    def _augment(self, key: Key, hyper: Hyper, scaling: Scaling, x: jax.Array) -> jax.Array:
        shift_key, drop_key = prng.split(key)
        x = self.training.augmented(key, x)
        x = scaling(shift_images(shift_key, x, self.shift) if self.shift else x)
        return drop_inputs(drop_key, x, hyper["input_dropout"]) if self.drops_inputs else x


def _with_bias(features: jax.Array) -> jax.Array:
    # The head's decompositions have no form for types narrower than float32.
    return jnp.pad(wide(features), [(0, 0), (0, 1)], constant_values=1)


def _trainable(trunk: Weights, heads: jax.Array) -> tuple[Weights, jax.Array]:
    return trunk._replace(frozen=None), heads
