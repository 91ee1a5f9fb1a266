"""An experiment's jitted programs, and what their traces are known by between processes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.engine import task_step
from jaxcl.engine.placement import Layout, Placed
from jaxcl.engine.scoring import Scoring
from jaxcl.engine.task_scan import Draw, draw_task, scan_tasks
from jaxcl.runtime.jaxpr_digests import jaxpr_digest
from jaxcl.runtime.kept_traces import keeps_traces, kept, kinds_of, name_for
from jaxcl.types import ROLES, Hyper, Key, Learner, Spec, Tree

_just_made: dict[Draw, Any] = {}
"""Only a new trace can name a stream: a notebook may change what its `draw` reads."""


def every_role(draw: Draw) -> Any:
    """Jitted `(key, number, arrays) -> task, draws by role`, for a new experiment."""
    _just_made.clear()
    return _every_role_once(draw)


@functools.lru_cache(maxsize=8)
def _every_role_once(draw: Draw) -> Any:
    made = _just_made[draw] = _every_role_anew(draw)
    return made


def _every_role_anew(draw: Draw) -> Any:
    @jax.jit
    def drawn(key: Key, number: jax.Array, arrays: Tree) -> Tree:
        given = {role: draw(key, number, role, arrays) for role in ROLES}
        return draw_task(lambda _, __, role, ___: given[role], key, number, None)[0], given

    return drawn


def trace_name(
    function: Any, arguments: Tree, learner: Learner, draw: Draw | None = None, arrays: Tree = None
) -> str | None:
    """As `name_for`. A stream is anyone's code, so the trace of its `draw` stands in for it."""
    # A pretrained model may read its files as it is traced.
    if learner.pretrained is not None or not keeps_traces():
        return None
    if draw is None:
        return name_for(function, arguments)
    key = jax.eval_shape(jax.random.key, 0)
    roles = _just_made.pop(draw, None) or _every_role_anew(draw)
    try:
        drawn = roles.trace(key, np.int32(0), arrays)
        digest, results = jaxpr_digest(drawn.jaxpr), drawn.out_info
    except Exception:  # `arrays` need not serve every role. The program's own trace will tell.
        return None
    stand_in = digest, jax.tree.structure(results), kinds_of(results)
    return None if drawn.jaxpr.effects else name_for(function, arguments, {id(draw): stand_in})


@functools.lru_cache(maxsize=8)
def init_program(
    learner: Learner, spec: Spec, truth: Callable[[Key], Tree] | None
) -> Callable[..., task_step.Carry]:
    @jax.jit
    def init(key: Key, hyper: Hyper, pretrained: Tree) -> task_step.Carry:
        known = truth(task_step.Keys.of(key).stream) if truth else None
        given = dataclasses.replace(spec, pretrained=pretrained, truth=known)
        carry = task_step.init(key, learner, hyper, given)
        # A weakly typed leaf would change type in the first chunk, and compile the scan twice.
        return jax.tree.map(_strongly_typed, carry)

    return init


@functools.lru_cache(maxsize=8)
def kept_init(init: Callable[..., task_step.Carry], learner: Learner) -> Any:
    return kept(init, lambda *arguments: trace_name(init, arguments, learner))


@functools.lru_cache(maxsize=8)
def scan_program(draw: Draw, learner: Learner, scoring: Scoring, layout: Layout) -> Placed:
    def scan(own: Tree, shared: Tree) -> Tree:
        key, hyper, *so_far = own
        return scan_tasks(key, draw, learner, hyper, scoring, *so_far, *shared)

    def name(own: Tree, shared: Tree) -> str | None:
        return trace_name(scan, (own, shared), learner, draw, shared[0])

    return Placed(scan, layout, name)


def _strongly_typed(leaf: Tree) -> jax.Array:
    array = jnp.asarray(leaf)
    return array.astype(array.dtype) if getattr(array, "weak_type", False) else array
