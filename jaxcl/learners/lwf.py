"""Learning without forgetting (Li and Hoiem, 2016)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxcl.errors import require_positive
from jaxcl.learners.composition import PAPER_SCALE, compose
from jaxcl.learners.masks import is_masked, require_classes, wide
from jaxcl.learners.minibatches import masked_mean
from jaxcl.learners.part import Now, Part
from jaxcl.learners.registry import learner
from jaxcl.options import recorded
from jaxcl.types import Model, PlainLearner, TaskInfo, Weights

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


def _cross_entropy(now: Now) -> jax.Array:
    """From the teacher's softened predictions to the model's, averaged over the groups."""
    (groups, teacher), temperature = now.memory, now.hyper["temperature"]
    x = now.training.augmented(now.key, now.batch.x)

    def of_head(head: jax.Array, groups: jax.Array) -> tuple[jax.Array, jax.Array]:
        info = TaskInfo(now.info.number, head, jnp.ones_like(now.info.classes))
        old, new = wide(now.model.apply(teacher, info, x)), wide(now.predict(x, info))
        targets = jnp.exp(_log_softmax_in_groups(old.T / temperature, groups))
        targets = jnp.where(groups[:, None] == UNTAUGHT, 0, targets)
        # As `TaskInfo.as_of` has it, old classes meet new ones only if their tasks share a head.
        is_shared = now.info.head == (head if len(now.memory.groups) > 1 else 0)
        rivals = jnp.where(now.info.classes & is_shared, CURRENT, groups)
        logs = jnp.where(targets > 0, _log_softmax_in_groups(new.T / temperature, rivals), 0)
        return -(targets * logs).sum(0), targets.sum(0)

    heads = jnp.arange(len(groups)) if len(groups) > 1 else now.info.head[None]
    totals, counts = jax.vmap(of_head)(heads, groups)
    return masked_mean(totals.sum(0) / jnp.maximum(counts.sum(0).round(), 1), now.batch.mask)


@recorded()
def distil(strength: float = 1.0, *, temperature: float = 2.0, weigh_by_tasks: bool = True) -> Part:
    """The distillation of `lwf`."""
    require_positive("strength", strength, or_zero=True)
    require_positive("temperature", temperature)

    def init(now: Now) -> jax.Array:
        require_classes(now, "lwf")
        heads = max(map(len, jax.tree.leaves(now.weights.heads)), default=1)
        return jnp.full((heads, len(now.info.classes)), UNTAUGHT, jnp.int32)

    def before_task(now: Now) -> Now:
        return now.replace(memory=Teacher(now.memory, now.weights._replace(frozen=now.frozen)))

    def loss(now: Now, new: jax.Array) -> jax.Array:
        old = now.hyper["strength"] * now.hyper["temperature"] ** 2 * _cross_entropy(now)
        return (
            (new + now.info.number * old) / (1 + now.info.number) if weigh_by_tasks else new + old
        )

    def after_task(now: Now) -> Now:
        groups = now.memory.groups
        head = jnp.minimum(now.info.head, len(groups) - 1)
        # A table's model masks the classes that it has not met.
        taught = now.info.classes & ~is_masked(now.predict(now.batch.x[:1])[0])
        group = jnp.where(taught, 2 + taught.argmax().astype(groups.dtype), groups[head])
        return now.replace(memory=groups.at[head].set(group))

    hyper = {"strength": strength, "temperature": temperature}
    part = Part("lwf", hyper, init, before_task, loss=loss, after_task=after_task, every_head=True)
    return part._replace(counts_tasks=weigh_by_tasks)


@learner
def lwf(
    model: Model,
    *,
    strength: float = 1.0,
    temperature: float = 2.0,
    weigh_by_tasks: bool = True,
    posterior_scale: float = PAPER_SCALE,
    **training: Any,
) -> PlainLearner:
    """In task t, minimises (loss + (t − 1) · strength · T² · H) / t. It stores no example.

    H is the cross-entropy, at the `temperature` T, from what the model predicted before this task
    to what it predicts now, on this task's inputs. It is averaged over the earlier tasks' heads or
    groups of classes. Where classes accumulate they are one group, and a new one's target is 0.

    Those weights are van de Ven and Tolias's (2019). Without `weigh_by_tasks` it minimises loss +
    strength · T² · H.

    Args:
        strength: the weight of the distillation.
        temperature: softens the targets.
        weigh_by_tasks: gives the loss on task t the weight 1/t.
        posterior_scale: the noise that a `drawn` or `gibbs` predictor adds to each weight.

    >>> from jaxcl.models import mlp
    >>> lwf(mlp([100], heads="task"), temperature=4.0).hyper["temperature"]
    4.0
    """
    part = distil(strength, temperature=temperature, weigh_by_tasks=weigh_by_tasks)
    return compose(model, part, posterior_scale=posterior_scale, **training)
