"""The training loop that calls the parts: over a whole task, or a minibatch at a time."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxcl import prng
from jaxcl.errors import InputError
from jaxcl.learners.averaging import for_another_head
from jaxcl.learners.loops import repeat
from jaxcl.learners.part import Examples, Now, Part, changed_by, to_evaluate
from jaxcl.learners.training import Descent, Progress, Step, Training, key_for
from jaxcl.models.heads import first_task, in_training, task_part, with_task_part
from jaxcl.models.inputs import count_rows
from jaxcl.models.pytrees import map_nodes, typed_like
from jaxcl.outputs import rows_of
from jaxcl.types import Batch, Hyper, Key, Metrics, Model, Spec, TaskInfo, Tree, Weights


class Trained(NamedTuple):
    weights: Weights
    optimizer_state: optax.OptState
    memory: Tree = None
    """What a method keeps of earlier tasks."""


@dataclass(frozen=True, eq=False)
class Composed:
    """Called, it is a learner's `update`. `begin`, `step`, `predict` and `end` learn online."""

    model: Model
    part: Part
    training: Training

    @property
    def minds_boundaries(self) -> bool:
        hooks = self.part.before_task, self.part.after_task
        return any(hooks) or self.training.anneal or self.training.reset_optimizer

    def init(self, key: Key, hyper: Hyper, spec: Spec) -> Trained:
        weights = self.training.first_weights(self.model, key, hyper, spec)
        trainable, info = weights._replace(frozen=None), first_task(spec.classes)
        padding, key = spec.padding(), key_for("before_task", key)
        now = self._now(key, hyper, info, padding, trainable, weights.frozen, None)
        memory = self.part.init and self.part.init(now.replace(spec=spec))
        return Trained(weights, self.training.start(hyper, self._select(trainable, info)), memory)

    def __call__(
        self, key: Key, hyper: Hyper, state: Trained, info: TaskInfo, batch: Batch
    ) -> tuple[Trained, Metrics]:
        part, (train_key, last_key) = self.part, prng.split(key)
        now, start = self._before(key, hyper, state, info, batch)
        take, examples = functools.partial(_take_step, part, now), batch
        if part.examples is not None:
            # Row numbers stand in for the inputs, so that only a minibatch is ever copied.
            chosen, mask = part.examples(now)
            examples = Batch(jnp.arange(len(mask)), chosen.y, mask)
            take = functools.partial(_step_on_chosen, part, now, chosen)
        choices = bool(self.model.apply_training), bool(part.examples)
        descent = self.training.descend(train_key, hyper, start, examples, take, *choices)
        return self.end(last_key, hyper, state, descent, info, batch)

    def begin(
        self, key: Key, hyper: Hyper, state: Trained, info: TaskInfo, first: Batch
    ) -> Descent:
        return self.training.at_new_task(hyper, self._before(key, hyper, state, info, first)[1])

    def step(
        self, key: Key, hyper: Hyper, during: Descent, info: TaskInfo, some: Batch, at: Progress
    ) -> Descent:
        training, now = self.training, self._during(key, hyper, during, info, some)
        times, most = training.count_epochs(at.steps), max(training.epochs, training.min_steps)

        def once(number: Any, descent: Descent) -> Descent:
            progress = Progress(at.step * times + number, at.steps * times, at.rows * times)
            own = key if most == 1 else prng.fold_in(key, number)
            return _take_step(self.part, now, Step(training, hyper, progress, descent, own, some))

        return once(0, during) if most == 1 else repeat(times, most, once, during, skip=True)

    def predict(self, during: Descent, info: TaskInfo, x: Tree) -> Tree:
        return self.model.apply(self._to_evaluate(during), info, x)

    def predict_any(
        self, state: Trained, during: Descent, now: TaskInfo, info: TaskInfo, x: Tree
    ) -> Tree:
        weights = self._to_evaluate(during)
        if not self.part.every_head:
            before = to_evaluate(self.part, state.weights, state.memory)
            weights = with_task_part(before, weights, now)._replace(frozen=weights.frozen)
        return self.model.apply(weights, info, x)

    def _to_evaluate(self, during: Descent) -> Weights:
        frozen, memory = during.tracked
        return to_evaluate(self.part, during.parameters._replace(frozen=frozen), memory)

    def end(
        self, key: Key, hyper: Hyper, state: Trained, during: Descent, info: TaskInfo, batch: Batch
    ) -> tuple[Trained, Metrics]:
        def put_back(old: Weights, new: Weights) -> Weights:
            return with_task_part(old, new, info)._replace(frozen=new.frozen)

        now = changed_by(self.part, "after_task", self._during(key, hyper, during, info, batch))
        whole = state.weights._replace(frozen=None), state.memory
        before = self._select(whole, info)
        _require_same_shapes(self.part, "a task", now.memory, before[1])
        after = typed_like((now.weights, now.memory), before)
        if not self.part.every_head:
            after = map_nodes(Weights, put_back, whole, after)
        state = Trained(after[0]._replace(frozen=now.frozen), during.optimizer_state, after[1])
        return state, {"train_loss": during.loss}

    def _before(
        self, key: Key, hyper: Hyper, state: Trained, info: TaskInfo, batch: Batch
    ) -> tuple[Now, Descent]:
        weights, memory = self._select((state.weights._replace(frozen=None), state.memory), info)
        key = key_for("before_task", key)
        now = self._now(key, hyper, info, batch, weights, state.weights.frozen, memory)
        now = changed_by(self.part, "before_task", now)
        start = typed_like(now.weights, weights)
        held = state.optimizer_state
        held = held if self.part.every_head else for_another_head(held, state.weights)
        return now, Descent(start, held, 0, _tracked(now))

    def _during(self, key: Key, hyper: Hyper, at: Descent, info: TaskInfo, batch: Batch) -> Now:
        return self._now(key, hyper, info, batch, at.parameters, *at.tracked)

    def _now(self, key: Key, hyper: Hyper, info: TaskInfo, batch: Batch, *held: Tree) -> Now:
        if self.part.all_outputs:
            info = info._replace(classes=jnp.ones_like(info.classes))
        given = dict(zip(("weights", "frozen", "memory"), held, strict=True))
        moment = functools.partial(Now, model=self.model, training=self.training)
        return moment(key=key, hyper=hyper, info=info, batch=batch, **given)

    def _select(self, tree: Tree, info: TaskInfo) -> Tree:
        if self.part.every_head:
            return tree
        return map_nodes(Weights, lambda w: task_part(w, info)._replace(frozen=w.frozen), tree)


def _step_on_chosen(part: Part, task: Now, chosen: Examples, step: Step) -> Descent:
    x, origins = jax.tree.map(lambda leaf: leaf[step.minibatch.x], (chosen.x, chosen.info))
    task = task.replace(origins=origins.as_of(task.info))
    return _take_step(part, task, step._replace(minibatch=step.minibatch._replace(x=x)))


def _take_step(part: Part, task: Now, step: Step) -> Descent:
    (weights, _, _, (frozen, memory)), key, minibatch = step.descent, step.key, step.minibatch
    now = task.replace(key=key, batch=minibatch, weights=weights, frozen=frozen, memory=memory)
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

    def penalty(weights: Weights) -> jax.Array:
        assert part.penalty is not None
        return part.penalty(for_hook("penalty", now.replace(weights=weights)))

    def change(whole: Weights, weights: Weights, gradient: Weights, results: Tree) -> Weights:
        known = now.replace(weights=weights, gradient=gradient, **results)
        return part.gradients(for_hook("gradients", known), whole) if part.gradients else whole

    descent, gradient, update = step.down(loss, part.penalty and penalty, change)
    weights, state, total, results = descent
    after = now.replace(weights=weights, step_weights=now.weights, optimizer_state=state)
    after = after.replace(gradient=gradient, update=update, **results)
    if part.after_step is not None:
        after = changed_by(part, "after_step", for_hook("after_step", after))
        _require_same_shapes(part, "a step", after.memory, now.memory)
    weights, kept = typed_like((after.weights, _tracked(after)), (now.weights, _tracked(now)))
    return Descent(weights, after.optimizer_state, total, kept)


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
    new, *old = (rows_of(joined, slice(*span)) for span in itertools.pairwise(ends))
    replayed_outputs = jax.tree.unflatten(structure, old)
    own = {"step_inputs": inputs[0], "step_outputs": new}
    return own | {"replayed_outputs": replayed_outputs, "frozen": frozen}


def _for_each_row(examples: Examples) -> TaskInfo:
    rows, info = count_rows(examples.x), examples.info
    return TaskInfo(
        *map(jnp.broadcast_to, info, [(rows,), (rows,), (rows, info.classes.shape[-1])])
    )


def _joined(trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *trees)


def _tracked(now: Now) -> Tree:
    """What a `Descent` carries for the part."""
    return now.frozen, now.memory


def _require_same_shapes(part: Part, span: str, after: Tree, before: Tree) -> None:
    shapes = [jax.tree.map(jnp.shape, memory) for memory in (before, after)]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"the memory of {part.name!r} must keep its shapes over {span}, but went from "
            f"{shapes[0]!s:.200} to {shapes[1]!s:.200}. Let its init give the final shapes."
        )
