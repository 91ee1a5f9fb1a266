"""The one training loop that calls the parts: over a whole task, or a minibatch at a time."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxcl import prng
from jaxcl.learners.averaging import for_another_head
from jaxcl.learners.loops import repeat
from jaxcl.learners.optimizers import typed_like
from jaxcl.learners.part import Now, Part, changed_by
from jaxcl.learners.part_step import (
    moved_to,
    require_same_shapes,
    step_on_chosen,
    take_step,
    tracked,
)
from jaxcl.learners.training import Descent, Optimise, Progress, Training, key_for
from jaxcl.models.heads import first_task, task_part, with_task_part
from jaxcl.types import Batch, Hyper, Key, Metrics, Model, Spec, TaskInfo, Tree, Weights


class Trained(NamedTuple):
    weights: Weights
    optimizer_state: optax.OptState
    memory: Tree = None
    """What a method keeps of earlier tasks."""


@dataclass(frozen=True, eq=False)
class Composed:
    """Called, it is a learner's `update`. Its other methods are those of `Steps`."""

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
        now = self._now(key, hyper, info, padding, trainable, weights.frozen, None, spec=spec)
        memory = self.part.init and self.part.init(now)
        return Trained(weights, self.training.start(hyper, self._select(trainable, info)), memory)

    def __call__(
        self, key: Key, hyper: Hyper, state: Trained, info: TaskInfo, batch: Batch
    ) -> tuple[Trained, Metrics]:
        part, training = self.part, self.training
        train_key, last_key = prng.split(key)
        now, start = self._before(key, hyper, state, info, batch)
        step, examples = functools.partial(take_step, part, now), batch
        if part.examples is not None:
            # Row numbers stand in for the inputs, so that only a minibatch is ever copied.
            chosen, mask = part.examples(now)
            examples = Batch(jnp.arange(len(mask)), chosen.y, mask)
            step = functools.partial(step_on_chosen, part, now, chosen)
        has_modes = bool(self.model.apply_training)
        descent = training.descend(
            train_key, hyper, start, examples, step, has_modes, bool(part.examples)
        )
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
            return take_step(
                self.part, now, descent, own, some, Optimise(training, hyper, progress, some)
            )

        return once(0, during) if most == 1 else repeat(times, most, once, during, skip=True)

    def predict(self, during: Descent, info: TaskInfo, x: Tree) -> Tree:
        return self.model.apply(during.parameters._replace(frozen=during.tracked[0]), info, x)

    def end(
        self, key: Key, hyper: Hyper, state: Trained, during: Descent, info: TaskInfo, batch: Batch
    ) -> tuple[Trained, Metrics]:
        now = changed_by(self.part, "after_task", self._during(key, hyper, during, info, batch))
        whole = state.weights._replace(frozen=None), state.memory
        before = self._select(whole, info)
        require_same_shapes(self.part, "a task", now.memory, before[1])
        after = typed_like((now.weights, now.memory), before)
        if not self.part.every_head:
            after = _on_weights(lambda old, new: _with_head_back(old, new, info), whole, after)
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
        return now, Descent(start, held, 0, tracked(now))

    def _during(
        self, key: Key, hyper: Hyper, descent: Descent, info: TaskInfo, batch: Batch
    ) -> Now:
        return moved_to(self._now(key, hyper, info, batch, None, None, None), descent)

    def _now(
        self, key: Key, hyper: Hyper, info: TaskInfo, batch: Batch, *held: Tree, **more: Any
    ) -> Now:
        if self.part.all_outputs:
            info = info._replace(classes=jnp.ones_like(info.classes))
        given = dict(zip(("weights", "frozen", "memory"), held, strict=True)) | more
        moment = functools.partial(Now, model=self.model, training=self.training)
        return moment(key=key, hyper=hyper, info=info, batch=batch, **given)

    def _select(self, tree: Tree, info: TaskInfo) -> Tree:
        if self.part.every_head:
            return tree
        return _on_weights(lambda own: task_part(own, info)._replace(frozen=own.frozen), tree)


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
