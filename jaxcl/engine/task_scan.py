"""The `lax.scan` of one task's step over many tasks."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl import prng
from jaxcl.engine.frozen import completed, computed_part, passed_through
from jaxcl.engine.losses import Measured, measure
from jaxcl.engine.reuse import Usage, after_use
from jaxcl.engine.scoring import Predictor, Scoring
from jaxcl.engine.task_step import Carry, Keys, Record, step
from jaxcl.errors import InputError
from jaxcl.learners.loops import settled
from jaxcl.types import (
    PADDING,
    ROLES,
    Drawn,
    Hyper,
    Key,
    Learner,
    Loss,
    Stream,
    Task,
    TaskInfo,
    Tree,
)

Draw = Callable[[Key, jax.Array, str, Tree], Drawn | None]
"""A stream's `draw`, as a function of the run's key."""


class Scanned(NamedTuple):
    carry: Carry
    seen: jax.Array
    predictor: Predictor
    """The last task's."""
    records: Record
    """With a row for each task, as has the next."""
    usage: Usage


@dataclass(frozen=True)
class _WithOwnKeys:
    draw: Draw

    def __call__(self, key: Key, number: jax.Array, role: str, arrays: Tree) -> Drawn | None:
        own = prng.fold_in(prng.fold_in(key, ROLES.index(role)), number)
        return self.draw(own, number, role, arrays)


def draw_of(stream: Stream) -> Draw:
    """A stream that forgot to tell tasks and roles apart would train on its bound sample."""
    return stream.draw if stream.needs_run_key else _WithOwnKeys(stream.draw)


def draw_role(draw: Draw, key: Key, number: jax.Array, role: str, arrays: Tree) -> Drawn | None:
    """A role's examples in the run with this key. Padding has no id, and any other row has one."""
    if (drawn := draw(Keys.of(key).stream, number, role, arrays)) is None:
        return None
    if not isinstance(drawn, Drawn):
        raise InputError("a stream's draw must return a jaxcl.types.Drawn, or None.")
    batch, info = jax.tree.map(jnp.asarray, drawn[:2])
    ids = jnp.zeros(len(batch.mask), jnp.int32) if drawn.ids is None else jnp.asarray(drawn.ids)
    ids = jnp.where(ids == PADDING, PADDING - 1, ids.astype(jnp.int32))
    return Drawn(batch, info, jnp.where(batch.mask, ids, PADDING))


def draw_task(draw: Draw, key: Key, number: jax.Array, arrays: Tree) -> tuple[Task, Tree]:
    """A task, and its examples' ids by role."""
    found = {role: draw_role(draw, key, number, role, arrays) for role in ROLES[:3]}
    if (sample := found["sample"]) is None or len(sample.batch.mask) == 0:
        raise InputError("the stream draws no bound sample, so there is nothing to certify.")
    batch, ids = jax.tree.map(lambda leaf: leaf[:0], (sample.batch, sample.ids))
    info = (found["train"] or sample).info
    if info.number.ndim:
        raise InputError("a stream whose samples mix tasks needs training examples of one task.")
    train, sample, test = (drawn or Drawn(batch, info, ids) for drawn in found.values())
    infos = (each.info if each.info.number.ndim else None for each in (sample, test))
    # Every key is folded with the number, so it is the engine's and not the stream's.
    task = Task(
        info._replace(number=jnp.asarray(number)), train.batch, sample.batch, test.batch, *infos
    )
    return task, {"train": train.ids, "sample": sample.ids, "test": test.ids}


def measure_latest(
    learner: Learner, loss: Loss, state: Tree, drawn: Drawn, now: TaskInfo
) -> Measured:
    """The latest model on a task's examples, as that task is met during the task `now`."""
    predict, (x, y, mask) = functools.partial(learner.predict_latest, state), drawn.batch
    measured = measure(loss, predict, drawn.info.as_of(now), x, y)
    return Measured(*(jnp.where(mask, each, jnp.zeros_like(each)) for each in measured))


def scan_tasks(
    key: Key,
    draw: Draw,
    learner: Learner,
    hyper: Hyper,
    scoring: Scoring,
    carry: Carry,
    seen: jax.Array,
    arrays: Tree,
    numbers: jax.Array,
    stop: jax.Array | None = None,
    observe: Callable[[Tree, TaskInfo], Tree] | None = None,
) -> Scanned:
    """Draws, learns and scores tasks in turn.

    Args:
        key: the run's.
        draw, arrays: from `draw_of(stream)` and `stream.arrays()`.
        learner, hyper, scoring, carry: as for `step`.
        seen: for each base example, whether the learner has had it. Empty if there are no ids.
        numbers: the tasks'.
        stop: tasks from here on are skipped, so that a short last chunk is not compiled again.
        observe: `observe(state, info)` after each task, for its record.
    """

    # Under jit, so that finding the record's shape and running the task share one trace.
    @jax.jit
    def one_task(before: tuple[Carry, jax.Array], number: jax.Array) -> Tree:
        task, ids = draw_task(draw, key, number, arrays)
        watch = scoring.watch and functools.partial(scoring.watch, key, arrays, task.info)
        carry, record, predictor = step(key, learner, hyper, scoring, before[0], task, watch)
        seen, usage = after_use(before[1], ids)
        if (is_scored := record.score.is_scored) is not None:
            usage = usage._replace(sample=jnp.where(is_scored, usage.sample, PADDING))
        if scoring.scores_latest:
            record = record._replace(sealed_losses=lax.stop_gradient(record.score.sample_losses))
        elif scoring.sealed and (drawn := draw_role(draw, key, number, scoring.sealed, arrays)):
            state = lax.stop_gradient(carry.state)
            measured = measure_latest(learner, scoring.loss, state, drawn, task.info)
            record = record._replace(sealed_losses=measured.losses)
        record = record._replace(observed=observe and observe(carry.state, task.info))
        return ((carry, seen), predictor), (record, usage)

    first = settled((carry, seen), lambda before: one_task.eval_shape(before, numbers[0])[0][0])
    traced, given = one_task.trace(first, numbers[0]), jax.tree.leaves(first)
    structure: Any = jax.tree.structure(traced.out_info[0])
    # Frozen weights stay outside the loop, which would copy them into the carry and the predictor.
    sources = passed_through(traced, (first, numbers[0]), len(given))[: structure.num_leaves]
    constant = {place for place, source in enumerate(sources) if source == place}
    sources = tuple(source if source in constant else None for source in sources)
    shapes = one_task.eval_shape(first, numbers[0])[0][1], traced.out_info[1]
    zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    no_predictor, no_record = settled(zeros, lambda _: shapes)

    def whole(changing: list[Tree]) -> Tree:
        return structure.unflatten(completed(changing, sources, given))

    # A gradient keeps each task's carry, and works the task out again from it.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def body(changing: list[Tree], number: jax.Array) -> Tree:
        def learn() -> Tree:
            kept, record = one_task(whole(changing)[0], number)
            return computed_part(kept, sources), record

        return (
            learn()
            if stop is None
            else lax.cond(number < stop, learn, lambda: (changing, no_record))
        )

    changing, (records, usage) = lax.scan(
        body, computed_part((first, no_predictor), sources), numbers
    )
    (carry, seen), predictor = whole(changing)
    return Scanned(carry, seen, predictor, records, usage)
