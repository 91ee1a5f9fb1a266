"""Minibatch gradient descent, as every gradient-based learner uses it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxcl.errors import InputError, require_count, require_positive
from jaxcl.learners.minibatches import (
    count_minibatches,
    fold_minibatches,
    masked_mean,
    shuffled_rows,
)
from jaxcl.types import Batch, Hyper, Key, Model, Numeric, TaskInfo, Tree, Weights


class Descent(NamedTuple):
    parameters: Tree
    optimizer_state: optax.OptState
    loss: Numeric = 0.0
    """The mean training loss over the last epoch, without any penalty."""
    tracked: Tree = None


@dataclass(frozen=True, kw_only=True)
class Training:
    """The options that every gradient-based learner takes."""

    learning_rate: float = 1e-3
    epochs: int = 1
    min_steps: int = 0
    """A task too small for this many steps gets more epochs."""
    batch_size: int = 128
    optimizer: optax.GradientTransformation | Callable[..., optax.GradientTransformation] = (
        optax.adam
    )
    """Any optax optimiser, or a function from the learning rate to one, which can be swept."""
    weight_decay: float = 0.0
    """Each step also shrinks the weights by this times the learning rate, as in AdamW."""
    anneal: bool = False
    """Shrinks the steps linearly to zero over each task."""
    reset_optimizer: bool = False
    """Starts each task with a fresh optimiser state."""
    surrogate: Callable[[jax.Array, jax.Array], jax.Array] = (
        optax.softmax_cross_entropy_with_integer_labels
    )
    """The training loss of each example, from outputs and labels."""

    def __post_init__(self) -> None:
        require_positive("learning_rate", self.learning_rate)
        require_positive("weight_decay", self.weight_decay, or_zero=True)
        if self.weight_decay and not callable(self.optimizer):
            raise InputError("a ready-made optimizer must bring its own weight decay.")
        require_count("epochs", self.epochs)
        require_count("min_steps", self.min_steps, minimum=0)
        require_count("batch_size", self.batch_size)

    @property
    def hyper(self) -> Hyper:
        return {"learning_rate": self.learning_rate} if callable(self.optimizer) else {}

    def transformation(self, hyper: Hyper) -> optax.GradientTransformation:
        return (
            self.optimizer(hyper["learning_rate"]) if callable(self.optimizer) else self.optimizer
        )

    def task_loss(
        self, model: Model, frozen: Tree, info: TaskInfo
    ) -> Callable[[Weights, Key, Batch], jax.Array]:
        """The mean surrogate loss, as a function of the trainable weights."""

        def loss(weights: Weights, key: Key, minibatch: Batch) -> jax.Array:
            outputs = model.apply(weights._replace(frozen=frozen), info, minibatch.x)
            return masked_mean(self.surrogate(outputs, minibatch.y), minibatch.mask)

        return loss

    def minimise(
        self,
        key: Key,
        hyper: Hyper,
        start: Descent,
        batch: Batch,
        loss: Callable[[Tree, Key, Batch], jax.Array],
        penalty: Callable[[Tree], jax.Array] | None = None,
        track: Callable[[Tree, Tree, Tree], Tree] | None = None,
    ) -> Descent:
        """Descends `loss(parameters, key, minibatch) + penalty(parameters)`.

        `track(tracked, gradient, update)` sees each step, with the gradient of the loss alone.
        """
        optimizer = optax.with_extra_args_support(self.transformation(hyper))
        if self.reset_optimizer:
            start = start._replace(optimizer_state=optimizer.init(start.parameters))
        rows = batch.mask.sum()
        steps = count_minibatches(rows, self.batch_size)
        epochs: Numeric = self.epochs
        if self.min_steps:
            epochs = jnp.maximum(epochs, -(-self.min_steps // jnp.maximum(steps, 1)))

        def epoch(number: jax.Array, descent: Descent) -> Descent:
            order_key, step_key = jax.random.split(jax.random.fold_in(key, number))

            def step(index: jax.Array, descent: Descent, minibatch: Batch) -> Descent:
                parameters, state, total, tracked = descent
                noise_key = jax.random.fold_in(step_key, index)
                value, gradient = jax.value_and_grad(loss)(parameters, noise_key, minibatch)
                penalised = gradient
                if penalty is not None:
                    penalised = optax.tree.add(gradient, jax.grad(penalty)(parameters))
                update, state = optimizer.update(penalised, state, parameters, value=value)
                if self.weight_decay:
                    shrinkage = -self.weight_decay * hyper["learning_rate"]
                    update = optax.tree.add_scale(update, shrinkage, parameters)
                if self.anneal:
                    done = (number * steps + index) / (epochs * steps)
                    update = optax.tree.scale(1 - done, update)
                if track is not None:
                    tracked = track(tracked, gradient, update)
                total += (value * minibatch.mask.sum() / rows).astype(total.dtype)
                return Descent(optax.apply_updates(parameters, update), state, total, tracked)

            order = shuffled_rows(order_key, batch.mask)
            descent = descent._replace(loss=jnp.float32(0))
            return fold_minibatches(step, descent, batch, order, rows, self.batch_size)

        return lax.fori_loop(0, epochs, epoch, start._replace(loss=jnp.float32(0)))
