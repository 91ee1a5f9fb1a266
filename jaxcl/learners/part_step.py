"""One step of training, with the hooks of a part."""

import itertools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxcl import prng
from jaxcl.errors import InputError
from jaxcl.learners.optimizers import typed_like
from jaxcl.learners.part import Examples, Now, Part, changed_by
from jaxcl.learners.training import Descent, Optimise, key_for
from jaxcl.models.heads import in_training
from jaxcl.models.inputs import count_rows
from jaxcl.types import Batch, Key, TaskInfo, Tree, Weights


def step_on_chosen(
    part: Part, task: Now, chosen: Examples, descent: Descent, key: Key, rows: Batch, optimise: Any
) -> Descent:
    x, origins = jax.tree.map(lambda leaf: leaf[rows.x], (chosen.x, chosen.info))
    task = task.replace(origins=origins.as_of(task.info))
    return take_step(part, task, descent, key, rows._replace(x=x), optimise)


def take_step(
    part: Part, task: Now, descent: Descent, key: Key, minibatch: Batch, optimise: Optimise
) -> Descent:
    now = moved_to(task, descent).replace(key=key, batch=minibatch)
    if part.replay is not None:
        now = now.replace(replayed=part.replay(now))

    def for_hook(hook: str, now: Now) -> Now:
        return now.replace(key=key_for(hook, key))

    def loss(weights: Weights) -> tuple[jax.Array, Tree]:
        results = _forward(now.replace(weights=weights))
        value = now.training.mean_loss(results["step_outputs"], minibatch.y, minibatch.mask)
        if part.loss is not None:
            value = part.loss(for_hook("loss", now.replace(weights=weights, **results)), value)
        return value, results

    def penalty(weights: Weights) -> Any:
        return (
            part.penalty(for_hook("penalty", now.replace(weights=weights))) if part.penalty else 0
        )

    point = optimise.training_point(descent)
    (value, results), gradient = jax.value_and_grad(loss, has_aux=True)(point)
    after, whole = now.replace(weights=point, gradient=gradient, **results), gradient
    if part.penalty is not None:
        whole = optax.tree.add(gradient, jax.grad(penalty)(point))
    if part.gradients is not None:
        whole = part.gradients(for_hook("gradients", after), whole)
    descent, update = optimise(descent, whole, value, lambda at: loss(at)[0] + penalty(at))
    after = after.replace(
        weights=descent.parameters,
        update=update,
        step_weights=now.weights,
        optimizer_state=descent.optimizer_state,
    )
    if part.after_step is not None:
        after = changed_by(part, "after_step", for_hook("after_step", after))
        require_same_shapes(part, "a step", after.memory, now.memory)
    weights, kept = typed_like((after.weights, tracked(after)), (now.weights, tracked(now)))
    return Descent(weights, after.optimizer_state, descent.loss, kept)


def _forward(now: Now) -> dict[str, Tree]:
    """The fields of `Now` that passing the minibatch and the replayed examples sets.

    They pass together: apart, batch statistics would tell old examples from new ones.
    """
    replayed, structure = jax.tree.flatten(now.replayed, lambda node: isinstance(node, Examples))
    groups = [Examples(now.batch.x, now.batch.y, now.batch_info), *replayed]
    inputs = [
        now.training.augmented(prng.fold_in(now.key, place), group.x)
        for place, group in enumerate(groups)
    ]
    info = _joined(list(map(_for_each_row, groups))) if replayed else now.batch_info
    weights, key = now.weights._replace(frozen=now.frozen), key_for("dropout", now.key)
    joined, frozen = in_training(now.model, weights, info, _joined(inputs), key)
    ends = itertools.accumulate(map(count_rows, inputs), initial=0)
    new, *old = (
        jax.tree.map(operator.itemgetter(slice(*span)), joined) for span in itertools.pairwise(ends)
    )
    replayed_outputs = jax.tree.unflatten(structure, old)
    return {"step_outputs": new, "replayed_outputs": replayed_outputs, "frozen": frozen}


def _for_each_row(examples: Examples) -> TaskInfo:
    rows, info = count_rows(examples.x), examples.info
    return TaskInfo(
        *map(jnp.broadcast_to, info, [(rows,), (rows,), (rows, info.classes.shape[-1])])
    )


def _joined(trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *trees)


def tracked(now: Now) -> Tree:
    """What a `Descent` carries for the part."""
    return now.frozen, now.memory


def moved_to(now: Now, descent: Descent) -> Now:
    frozen, memory = descent.tracked
    return now.replace(weights=descent.parameters, frozen=frozen, memory=memory)


def require_same_shapes(part: Part, span: str, after: Tree, before: Tree) -> None:
    shapes = [jax.tree.map(jnp.shape, memory) for memory in (before, after)]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"the memory of {part.name!r} must keep its shapes over {span}, but went from "
            f"{shapes[0]!s:.200} to {shapes[1]!s:.200}. Let its init give the final shapes."
        )
