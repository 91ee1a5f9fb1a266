"""Learning without forgetting (Li and Hoiem, 2016)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxcl.errors import require_positive
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.minibatches import masked_mean
from jaxcl.learners.part import Now, Part
from jaxcl.logits import by_position
from jaxcl.models.heads import count_heads, slot_of
from jaxcl.options import recorded
from jaxcl.outputs import allowed_classes, are_classes, has_label, labelled_mean, wide
from jaxcl.types import Model, PlainLearner, TaskInfo, Tree, Weights

UNTAUGHT, CURRENT = 0, 1
"""Groups of outputs. The earlier tasks' are numbered from 2, after their first classes."""


class Teacher(NamedTuple):
    """The memory during a task. Between tasks it is `groups` alone."""

    groups: jax.Array
    """For each head and class, the group of outputs with which it last shared a softmax."""
    weights: Weights


def _log_softmax_in_groups(logits: jax.Array, groups: jax.Array) -> jax.Array:
    """`logits` has a row for each class."""
    count = len(groups) + 2
    logits -= jax.ops.segment_max(jax.lax.stop_gradient(logits), groups, count)[groups]
    return logits - jnp.log(jax.ops.segment_sum(jnp.exp(logits), groups, count)[groups])


def _cross_entropy(
    old: jax.Array, new: jax.Array, groups: jax.Array, rivals: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """At each position, its sum over the `groups`, and their number. `rivals` group `new`."""
    shape = old.shape[:-1]
    old, new = (logits.reshape(-1, len(groups)).T for logits in (old, new))
    targets = jnp.where(
        groups[:, None] == UNTAUGHT, 0, jnp.exp(_log_softmax_in_groups(old, groups))
    )
    logs = jnp.where(targets > 0, _log_softmax_in_groups(new, rivals), 0)
    return -(targets * logs).sum(0).reshape(shape), targets.sum(0).round().reshape(shape)


def _distance(now: Now) -> jax.Array:
    """From the teacher's predictions to the model's, averaged over the heads and their groups."""
    (groups, teacher), temperature = now.memory, now.hyper["temperature"]
    x, y = now.training.augmented(now.key, now.batch.x), now.batch.y

    def of_head(head: jax.Array, groups: jax.Array) -> Tree:
        # As `TaskInfo.as_of` has it, old classes meet new ones only if their tasks share a head.
        is_shared = now.info.head == (head if len(now.memory.groups) > 1 else 0)
        rivals = jnp.where(now.info.classes & is_shared, CURRENT, groups)

        def softened(old: jax.Array, new: jax.Array) -> tuple[jax.Array, jax.Array]:
            return _cross_entropy(old / temperature, new / temperature, groups, rivals)

        def of_target(y: jax.Array, old: jax.Array, new: jax.Array) -> tuple[jax.Array, jax.Array]:
            if are_classes(y):
                total, count = by_position(softened, [old, new])
                return temperature**2 * total, count
            is_taught = jnp.full(y.shape, (groups != UNTAUGHT).any())
            return jnp.where(is_taught, (new - old).reshape(y.shape), 0) ** 2, is_taught

        info = TaskInfo(now.info.number, head, jnp.ones_like(now.info.classes))
        outputs = now.model.apply(teacher, info, x), now.predict(x, info)
        return jax.tree.map(of_target, y, *jax.tree.map(wide, outputs))

    def mean(_: jax.Array, sums: tuple[jax.Array, jax.Array]) -> jax.Array:
        return sums[0].sum(0) / jnp.maximum(sums[1].sum(0), 1)

    heads = jnp.arange(len(groups)) if len(groups) > 1 else now.info.head[None]
    distances = jax.tree.map(mean, y, jax.vmap(of_head)(heads, groups))
    return masked_mean(labelled_mean(distances, y), now.batch.mask & has_label(y))


@recorded()
def distil(strength: float = 1.0, *, temperature: float = 2.0, weigh_by_tasks: bool = True) -> Part:
    """The distillation of `lwf`.

    Args:
        strength, temperature, weigh_by_tasks: as for `lwf`.
    """
    require_positive("strength", strength, or_zero=True)
    require_positive("temperature", temperature)

    def init(now: Now) -> jax.Array:
        return jnp.full((count_heads(now.weights), len(now.info.classes)), UNTAUGHT, jnp.int32)

    def before_task(now: Now) -> Now:
        return now.replace(memory=Teacher(now.memory, now.weights._replace(frozen=now.frozen)))

    def loss(now: Now, new: jax.Array) -> jax.Array:
        old = now.hyper["strength"] * _distance(now)
        return (
            (new + now.info.number * old) / (1 + now.info.number) if weigh_by_tasks else new + old
        )

    def after_task(now: Now) -> Now:
        groups = now.memory.groups
        head, first = slot_of(groups, now.info), jax.tree.map(lambda leaf: leaf[:1], now.batch.x)
        taught = allowed_classes(now.predict(first), now.info)
        group = jnp.where(taught, 2 + taught.argmax().astype(groups.dtype), groups[head])
        return now.replace(memory=groups.at[head].set(group))

    hyper = {"strength": strength, "temperature": temperature}
    part = Part("lwf", hyper, init, before_task, loss=loss, after_task=after_task, every_head=True)
    return part._replace(counts_tasks=weigh_by_tasks)


@composed_learner
def lwf(
    model: Model,
    *,
    strength: float = 1.0,
    temperature: float = 2.0,
    weigh_by_tasks: bool = True,
    **training: Any,
) -> PlainLearner:
    """In task t, minimises (loss + (t − 1) · strength · T² · H) / t. It stores no example.

    H is the cross-entropy, at the `temperature` T, from what the model predicted before this task
    to what it predicts now, on this task's inputs. It is averaged over the earlier tasks' heads or
    groups of classes. Where classes accumulate they are one group, and a new one's target is 0.
    For numbers, the squared distance takes the place of T² · H.

    Those weights are van de Ven and Tolias's (2019). Without `weigh_by_tasks` it minimises loss +
    strength · T² · H.

    Args:
        model: the network to train.
        strength: the weight of the distillation.
        temperature: softens the targets.
        weigh_by_tasks: gives the loss on task t the weight 1/t.

    >>> from jaxcl.models import mlp
    >>> lwf(mlp([100], heads="task"), temperature=4.0).hyper["temperature"]
    4.0
    """
    part = distil(strength, temperature=temperature, weigh_by_tasks=weigh_by_tasks)
    return compose(model, part, **training)
