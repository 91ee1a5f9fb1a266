"""A learner from a model and parts: the one training loop that calls them."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxcl.errors import InputError
from jaxcl.learners.minibatches import masked_mean
from jaxcl.learners.optimizers import typed_like
from jaxcl.learners.part import Examples, Now, Part, chain, changed_by
from jaxcl.learners.per_weight import require_positive_weights, shaped_like
from jaxcl.learners.training import Descent, Optimise, Training, key_for
from jaxcl.models.heads import in_training, task_part, with_task_part
from jaxcl.options import recorded
from jaxcl.types import (
    Batch,
    Hyper,
    Key,
    Model,
    Numeric,
    PlainLearner,
    Spec,
    TaskInfo,
    Tree,
    Weights,
)

PAPER_SCALE = 0.01
"""The posterior's standard deviation in the paper's experiments: σ² = 1e-4."""


class Trained(NamedTuple):
    weights: Weights
    optimizer_state: optax.OptState
    memory: Tree = None
    """What a method keeps of earlier tasks."""


def first_task(spec: Spec) -> TaskInfo:
    return TaskInfo(jnp.int32(0), jnp.int32(0), jnp.ones(spec.classes, bool))


@recorded(Training)
def compose(
    model: Model,
    *parts: Part,
    name: str | None = None,
    posterior_scale: Numeric | Weights = PAPER_SCALE,
    **training: Any,
) -> PlainLearner:
    """A learner that trains `model` by gradients, and calls `parts` in order as it goes.

    With no part it is `sgd`. `posterior_scale` is the noise that a `drawn` or `gibbs` predictor
    adds to the weights, as in the paper's Algorithm 2. Other keyword arguments are those of
    `Training`.

    >>> from jaxcl.learners import parts
    >>> from jaxcl.models import mlp
    >>> learner = compose(mlp([100]), parts.rehearse(500), parts.elastic_penalty(10.0), epochs=2)
    >>> learner.name, learner.hyper["strength"]
    ('replay+ewc', 10.0)
    """
    part, options = chain(*parts), Training(**training)
    require_positive_weights("posterior_scale", posterior_scale)
    own = {**options.hyper, "posterior_scale": posterior_scale}
    if taken := own.keys() & part.hyper.keys():
        raise InputError(f"a part cannot have the hyperparameter {min(taken)!r}: rename it.")
    moment = functools.partial(Now, model=model, training=options)

    def select(tree: Tree, info: TaskInfo) -> Tree:
        return tree if part.every_head else _on_weights(lambda own: _with_one_head(own, info), tree)

    def init(key: Key, hyper: Hyper, spec: Spec) -> Trained:
        weights, info = options.first_weights(hyper, model.init(key, spec)), first_task(spec)
        trainable = weights._replace(frozen=None)
        x, y = jnp.zeros((1, *spec.input_shape), spec.input_dtype), jnp.zeros(1, spec.label_dtype)
        now = moment(
            key=key_for("before_task", key),
            hyper=hyper,
            info=info,
            batch=Batch(x, y, jnp.zeros(1, bool)),
            weights=trainable,
            frozen=weights.frozen,
            spec=spec,
        )
        memory = part.init and part.init(now)
        return Trained(weights, options.start(hyper, select(trainable, info)), memory)

    def update(key: Key, hyper: Hyper, state: Trained, info: TaskInfo, batch: Batch) -> Tree:
        # Stored runs rest on these two ways of dividing a task's key.
        last_key = jax.random.fold_in(key, options.epochs + options.min_steps)
        train_key, last_key = (key, last_key) if part.replay is None else jax.random.split(key)
        whole = state.weights._replace(frozen=None), state.memory
        weights, memory = select(whole, info)
        if part.every_class:
            info = info._replace(classes=jnp.ones_like(info.classes))
        now = moment(
            key=key_for("before_task", key),
            hyper=hyper,
            info=info,
            batch=batch,
            weights=weights,
            frozen=state.weights.frozen,
            memory=memory,
        )
        now = changed_by(part, "before_task", now)
        start = Descent(typed_like(now.weights, weights), state.optimizer_state, 0, _kept(now))
        step = functools.partial(_step, part, now)
        if part.examples is not None:
            # Row numbers stand in for the inputs, so that only a minibatch is ever copied.
            chosen, mask = part.examples(now)
            batch = Batch(jnp.arange(len(mask)), chosen.y, mask)
            step = functools.partial(_step_on_chosen, part, now, chosen)
        descent = options.descend(
            train_key, hyper, start, batch, step, bool(model.apply_training), bool(part.examples)
        )
        now = changed_by(part, "after_task", _at(now, descent).replace(key=last_key))

        _require_same_shapes(part, "a task", now.memory, memory)
        after = typed_like((now.weights, now.memory), (weights, memory))
        if not part.every_head:
            after = _on_weights(lambda old, new: _with_head_back(old, new, info), whole, after)
        state = Trained(after[0]._replace(frozen=now.frozen), descent.optimizer_state, after[1])
        return state, {"train_loss": descent.loss}

    def scale(hyper: Hyper, state: Trained) -> Numeric | Weights:
        given, trainable = hyper["posterior_scale"], state.weights._replace(frozen=None)
        return shaped_like(given, trainable) if isinstance(given, Weights) else given

    return PlainLearner(
        options.declaring(model),
        {**options.hyper, **part.hyper, **own},
        init,
        update,
        weights=lambda state: state.weights,
        scale=scale,
        name=name or part.name,
    )


def _step_on_chosen(
    part: Part, task: Now, chosen: Examples, descent: Descent, key: Key, rows: Batch, optimise: Any
) -> Descent:
    x, origins = jax.tree.map(lambda leaf: leaf[rows.x], (chosen.x, chosen.info))
    task = task.replace(origins=origins.as_of(task.info))
    return _step(part, task, descent, key, rows._replace(x=x), optimise)


def _step(
    part: Part, task: Now, descent: Descent, key: Key, minibatch: Batch, optimise: Optimise
) -> Descent:
    now = _at(task, descent).replace(key=key, batch=minibatch)
    if part.replay is not None:
        now = now.replace(replayed=part.replay(now))

    def for_hook(hook: str, now: Now) -> Now:
        return now.replace(key=key_for(hook, key))

    def loss(weights: Weights) -> tuple[jax.Array, Tree]:
        # One pass is faster, but the stored runs of plain `replay` rest on two.
        results = _forward(now.replace(weights=weights), in_one_pass=part.after_step is not None)
        value = masked_mean(
            now.training.surrogate(results["step_outputs"], minibatch.y), minibatch.mask
        )
        if part.loss is not None:
            value = part.loss(for_hook("loss", now.replace(weights=weights, **results)), value)
        return value, results

    def penalty(weights: Weights) -> Any:
        return (
            part.penalty(for_hook("penalty", now.replace(weights=weights))) if part.penalty else 0
        )

    (value, results), gradient = jax.value_and_grad(loss, has_aux=True)(now.weights)
    after, whole = now.replace(gradient=gradient, **results), gradient
    if part.penalty is not None:
        whole = optax.tree.add(gradient, jax.grad(penalty)(now.weights))
    if part.gradients is not None:
        whole = part.gradients(for_hook("gradients", after), whole)
    descent, update = optimise(descent, whole, value, lambda at: loss(at)[0] + penalty(at))
    after = after.replace(weights=descent.parameters, update=update)
    if part.after_step is not None:
        after = changed_by(part, "after_step", for_hook("after_step", after))
        _require_same_shapes(part, "a step", after.memory, now.memory)
    weights, kept = typed_like((after.weights, _kept(after)), (now.weights, _kept(now)))
    return descent._replace(parameters=weights, tracked=kept)


def _forward(now: Now, in_one_pass: bool) -> dict[str, Tree]:
    """The fields of `Now` that passing the minibatch and the replayed examples sets."""
    replayed, structure = jax.tree.flatten(now.replayed, lambda node: isinstance(node, Examples))
    inputs = [now.batch.x, *(e.x for e in replayed)]
    infos = [now.batch_info, *(e.info for e in replayed)]
    inputs = [
        now.training.augmented(jax.random.fold_in(now.key, place), x)
        for place, x in enumerate(inputs)
    ]
    if now.model.apply_training is None and not (replayed and in_one_pass):
        outputs, frozen = list(map(now.predict, inputs, infos)), now.frozen
    else:
        # In one pass: apart, batch statistics would tell old examples from new ones.
        info = _for_each_row(infos, inputs) if replayed else infos[0]
        weights, key = now.weights._replace(frozen=now.frozen), key_for("dropout", now.key)
        joined, frozen = in_training(now.model, weights, info, jnp.concatenate(inputs), key)
        outputs = jnp.split(joined, list(itertools.accumulate(map(len, inputs[:-1]))))
    return {
        "step_outputs": outputs[0],
        "replayed_outputs": jax.tree.unflatten(structure, outputs[1:]),
        "frozen": frozen,
    }


def _for_each_row(infos: list[TaskInfo], inputs: list[jax.Array]) -> TaskInfo:
    def rows(info: TaskInfo, x: jax.Array) -> TaskInfo:
        shapes = (len(x),), (len(x),), (len(x), info.classes.shape[-1])
        return TaskInfo(*map(jnp.broadcast_to, info, shapes))

    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *map(rows, infos, inputs))


def _kept(now: Now) -> Tree:
    return now.frozen, now.memory


def _at(now: Now, descent: Descent) -> Now:
    frozen, memory = descent.tracked
    return now.replace(weights=descent.parameters, frozen=frozen, memory=memory)


def _with_one_head(weights: Weights, info: TaskInfo) -> Weights:
    return task_part(weights, info)._replace(frozen=weights.frozen)


def _with_head_back(whole: Weights, part: Weights, info: TaskInfo) -> Weights:
    return with_task_part(whole, part, info)._replace(frozen=part.frozen)


def _on_weights(function: Callable[..., Weights], tree: Tree, *others: Tree) -> Tree:
    """Applies `function` to each `Weights`. Other leaves come from the last tree."""
    return jax.tree.map(
        lambda *nodes: function(*nodes) if isinstance(nodes[0], Weights) else nodes[-1],
        tree,
        *others,
        is_leaf=lambda node: isinstance(node, Weights),
    )


def _require_same_shapes(part: Part, span: str, after: Tree, before: Tree) -> None:
    shapes = [jax.tree.map(jnp.shape, memory) for memory in (before, after)]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"the memory of {part.name!r} must keep its shapes over {span}, but went from "
            f"{shapes[0]!s:.200} to {shapes[1]!s:.200}. Let its init give the final shapes."
        )
