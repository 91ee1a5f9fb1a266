"""Experience replay from a reservoir."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl.errors import require_count, require_positive
from jaxcl.learners.fine_tuning import PAPER_SCALE, Trained, deterministic
from jaxcl.learners.minibatches import masked_mean, row_keys
from jaxcl.learners.registry import LEARNERS
from jaxcl.learners.training import Descent, Training
from jaxcl.types import Batch, Hyper, Key, Metrics, Model, PlainLearner, Spec, TaskInfo, Weights

EMPTY = -1.0


class Reservoir(NamedTuple):
    """Every example gets a random priority and the highest stay, so all are equally likely to."""

    x: jax.Array
    y: jax.Array
    info: TaskInfo
    """Each example's task."""
    priority: jax.Array
    """In falling order, so that the empty slots come last."""

    @classmethod
    def empty(cls, size: int, spec: Spec) -> "Reservoir":
        zeros = jnp.zeros(size, jnp.int32)
        info = TaskInfo(zeros, zeros, jnp.ones((size, spec.classes), bool))
        x = jnp.zeros((size, *spec.input_shape), spec.input_dtype)
        return cls(x, jnp.zeros(size, spec.label_dtype), info, jnp.full(size, EMPTY, jnp.float32))

    def offer(self, key: Key, info: TaskInfo, batch: Batch) -> "Reservoir":
        rows, size = len(batch.mask), len(self.priority)
        drawn = jax.vmap(lambda k: jax.random.uniform(k, dtype=jnp.float32))(row_keys(key, rows))
        drawn = jnp.where(batch.mask, drawn, EMPTY)
        infos = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (rows, *leaf.shape)), info)
        # Ties go to the earlier entry, so an empty slot is never filled with padding.
        _, kept = lax.top_k(jnp.concatenate([self.priority, drawn]), size)
        return jax.tree.map(
            lambda old, new: jnp.concatenate([old, new.astype(old.dtype)])[kept],
            self,
            Reservoir(batch.x, batch.y, infos, drawn),
        )


@LEARNERS.add
def replay(
    model: Model,
    *,
    buffer_size: int = 1000,
    replay_weight: float = 1.0,
    posterior_scale: float = PAPER_SCALE,
    **training: Any,
) -> PlainLearner:
    """Joins each minibatch with as many examples from a buffer of earlier tasks.

    The buffer is a uniform sample of all examples seen, refreshed after each task. The loss is
    the mean of the new examples' and, with `replay_weight`, the old ones'. Replayed examples
    train their own heads. Other keyword arguments are those of `Training`.
    """
    options = Training(**training)
    require_count("buffer_size", buffer_size)
    require_positive("replay_weight", replay_weight, or_zero=True)

    def init(key: Key, hyper: Hyper, spec: Spec) -> Trained:
        weights = model.init(key, spec)
        optimizer_state = options.transformation(hyper).init(weights._replace(frozen=None))
        return Trained(weights, optimizer_state, Reservoir.empty(buffer_size, spec))

    def update(
        key: Key, hyper: Hyper, state: Trained, info: TaskInfo, batch: Batch
    ) -> tuple[Trained, Metrics]:
        train_key, offer_key = jax.random.split(key)
        buffer, frozen = state.memory, state.weights.frozen
        filled = (buffer.priority > EMPTY).sum()
        weight = jnp.where(filled > 0, hyper["replay_weight"], 0)

        def loss(weights: Weights, key: Key, minibatch: Batch) -> jax.Array:
            weights = weights._replace(frozen=frozen)
            slots = jax.random.randint(key, (options.batch_size,), 0, jnp.maximum(filled, 1))
            old_x, old_y, old_info, _ = jax.tree.map(lambda leaf: leaf[slots], buffer)
            old = options.surrogate(model.apply(weights, old_info.as_of(info), old_x), old_y)
            new = options.surrogate(model.apply(weights, info, minibatch.x), minibatch.y)
            return (masked_mean(new, minibatch.mask) + weight * old.mean()) / (1 + weight)

        start = Descent(state.weights._replace(frozen=None), state.optimizer_state)
        descent = options.minimise(train_key, hyper, start, batch, loss)
        weights = descent.parameters._replace(frozen=frozen)
        state = Trained(weights, descent.optimizer_state, buffer.offer(offer_key, info, batch))
        return state, {"train_loss": descent.loss}

    hyper = {**options.hyper, "replay_weight": replay_weight}
    return deterministic("replay", model, hyper, posterior_scale, init, update)
