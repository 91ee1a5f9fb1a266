"""Where runs go: how many through `vmap` together, and on which devices and machines."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcl.engine.blocking import blocks, blocks_if_batched
from jaxcl.engine.frozen import completed, computed_part, passed_through
from jaxcl.engine.memory import device_limit, program_bytes, require_room_for_program
from jaxcl.lazy import without_collections
from jaxcl.runtime.kept_traces import Name, kept, remembered
from jaxcl.threads import count_cores
from jaxcl.types import Tree

# On a CPU, `vmap` over runs pays only for states so small that overheads dominate their steps.
BATCHED_STATE_BYTES_ON_CPU = 2**18
# Larger batches gain nothing there, take long to compile, and report their progress late.
MOST_BATCHED_ON_CPU = 32
# A first guess at a run's memory, as a multiple of its state and task. The compiler corrects it.
WORKING_MEMORY_ON_CPU, WORKING_MEMORY_ELSEWHERE = 16, 40
# A batch leaves the rest for the runs that wait, and for the copies that stacking makes.
SHARE_FOR_A_BATCH = 1 / 2
FALLBACK_DEVICE_BYTES = 4 * 2**30
# XLA stops at 256 bits, even on a processor that has wider vectors.
CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}

BY_RUN, EVERYWHERE = PartitionSpec("runs"), PartitionSpec()


class Layout(NamedTuple):
    """The runs that one call of the compiled program takes."""

    per_device: int = 1
    devices: int = 1
    may_split: bool = False
    """Whether to take them in smaller batches, if the compiler finds that they do not fit."""

    @property
    def runs(self) -> int:
        return self.per_device * self.devices


class _TooManyRuns(Exception):
    def __init__(self, excess: float) -> None:
        self.excess = excess


def choose_layout(
    runs: int, state_bytes: int, task_bytes: int, runs_at_once: int | None
) -> tuple[Layout, int]:
    """The layout of a call, and how many calls to make side by side in threads.

    Runs are spread over every device, and batched on each as far as that pays and fits.
    """
    # Every process must take part in a program, so across machines no device is left out.
    devices = jax.device_count() if jax.process_count() > 1 else min(jax.device_count(), runs)
    each, on_cpu = -(-runs // devices), jax.default_backend() == "cpu"
    memory, is_chosen = device_limit(FALLBACK_DEVICE_BYTES), runs_at_once is not None
    factor = WORKING_MEMORY_ON_CPU if on_cpu else WORKING_MEMORY_ELSEWHERE
    fitting = max(memory // (factor * (state_bytes + task_bytes)), 1)
    # Cores are better used by a run each than by sharing out one run's small operations.
    threads = min(count_cores(), each, fitting) if on_cpu and devices == 1 else 1
    if runs_at_once is None:
        runs_at_once = min(fitting // threads, -(-each // threads))
        if on_cpu:
            runs_at_once = min(
                runs_at_once, BATCHED_STATE_BYTES_ON_CPU // max(state_bytes, 1), MOST_BATCHED_ON_CPU
            )
    calls = -(-each // max(runs_at_once, 1))
    # Even batches waste the least on padding.
    per_device = -(-each // calls)
    return Layout(per_device, devices, per_device > 1 and not is_chosen), min(threads, calls)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Outline:
    """What the host must know of one run's program before it places it."""

    name: str | None
    results: Any
    """Their tree structure."""
    sources: tuple[int | None, ...]
    """As from `passed_through`."""
    blocks: bool


class Placed:
    """Compiles `function(own, shared)` as a function of a list of up to `layout.runs` `own`s.

    Every process gets every run's result, so all of them take the same decisions. What
    `function` returns untouched is not copied, nor stacked if all runs hold the very same array.
    With a `name` for the function, its trace is kept for later processes.
    """

    def __init__(
        self, function: Callable[[Tree, Tree], Tree], layout: Layout, name: Name = lambda *_: None
    ) -> None:
        alone = jax.jit(function)

        def outline(own: Tree, shared: Tree) -> _Outline:
            def from_trace() -> _Outline:
                traced = alone.trace(own, shared)
                sources = passed_through(traced, (own, shared), len(jax.tree.leaves(own)))
                results = jax.tree.structure(traced.out_info)
                return _Outline(known, results, sources, blocks(traced.jaxpr.jaxpr))

            return remembered(known := name(own, shared), from_trace)

        # Under jit, so that it is found anew when the arguments' types or JAX's settings change.
        self._outline = jax.jit(outline).eval_shape
        self._alone, self._layout, self.has_run = alone, layout, False
        self._name, self._programs, self._turn = name, dict[Any, Any](), threading.Lock()

    def __call__(self, owns: Sequence[Tree], shared: Tree) -> list[Tree]:
        leaves, self.has_run = [jax.tree.leaves(own) for own in owns], True
        with self._turn:  # so that threads share one trace
            outline = self._outline(owns[0], shared)
            passed = {at for at in outline.sources if at is not None}
            common = {at for at in passed if all(own[at] is leaves[0][at] for own in leaves)}
            kind = jax.tree.structure(owns[0]), outline, frozenset(common)
            if kind not in self._programs:
                # A notebook may have changed the stream since the outline was named.
                name = self._name(owns[0], shared) if self._programs else outline.name
                self._programs[kind] = self._program(*kind, name)
            program = self._programs[kind]
        varying = [
            [None if at in common else leaf for at, leaf in enumerate(own)] for own in leaves
        ]
        results = program(*_committed((varying, ({at: leaves[0][at] for at in common}, shared))))
        return [
            outline.results.unflatten(completed(result, outline.sources, own))
            for result, own in zip(results, leaves, strict=True)
        ]

    def _program(
        self, structure: Any, outline: _Outline, common: frozenset[int], name: str | None
    ) -> Any:
        def scan(varying: list[Any], others: Tree) -> Tree:
            held, shared = others
            own = structure.unflatten(held.get(place, leaf) for place, leaf in enumerate(varying))
            return computed_part(self._alone(own, shared), outline.sources)

        name = f"{name} {sorted(common)}" if name and name == outline.name else None
        for_layout = functools.partial(_for_layout, scan, name, outline.blocks)
        return _in_batches_that_fit(for_layout, self._layout)


def _committed(tree: Tree) -> Tree:
    """A kept trace's results are tied to their device, and jit compiles anew for such arguments."""
    return jax.device_put(tree, jax.device_put(0).device) if jax.device_count() == 1 else tree


def _in_batches_that_fit(
    for_layout: Callable[[Layout], Any], whole: Layout
) -> Callable[..., list[Tree]]:
    program_for, fitting = functools.cache(for_layout), whole
    turn = threading.Lock()

    def call(owns: Sequence[Tree], shared: Tree) -> list[Tree]:
        nonlocal fitting
        with turn:  # so that threads share one program
            layout = fitting
            program = program_for(layout)
        batches = (owns[first : first + layout.runs] for first in range(0, len(owns), layout.runs))
        try:
            return [result for batch in batches for result in program(batch, shared)]
        except _TooManyRuns as refusal:
            # By half at least, since each try is a compilation.
            factor = max(refusal.excess, 2) if math.isfinite(refusal.excess) else 2
            calls = -(-whole.per_device // max(int(layout.per_device / factor), 1))
            per_device = -(-whole.per_device // calls)
            fitting = Layout(per_device, whole.devices, per_device > 1)
        return call(owns, shared)

    return call


def _for_layout(
    function: Callable[[Tree, Tree], Tree], name: str | None, can_block: bool, layout: Layout
) -> Callable[..., list[Tree]]:
    alone, on_cpu = jax.jit(function), jax.default_backend() == "cpu"

    def on_one_device(own: Tree, shared: Tree) -> Tree:
        if layout.per_device == 1:
            return jax.tree.map(lambda leaf: leaf[None], alone(take(own, 0), shared))
        if on_cpu and blocks_if_batched(alone.trace(take(own, 0), shared).jaxpr.jaxpr):
            return jax.lax.map(lambda one: alone(one, shared), own)
        return jax.vmap(alone, (0, None))(own, shared)

    if layout.devices > 1:
        program = _sharded(on_one_device, layout)
    else:
        whole = function if layout.runs == 1 else on_one_device
        options = CPU_OPTIONS if on_cpu else None
        program = kept(whole, lambda *_: name and f"{name} {layout.runs}", compiler_options=options)
        program = _guarded(program, layout, in_turn=on_cpu and can_block)
    if layout.runs == 1:
        return lambda owns, shared: [program(*owns, shared)]

    def together(owns: Sequence[Tree], shared: Tree) -> list[Tree]:
        stacked = _stack([*owns, *[owns[-1]] * (layout.runs - len(owns))])
        results = program(stacked, shared)
        return [_take(results, np.int32(index)) for index in range(len(owns))]

    return together


def _guarded(program: Any, layout: Layout, in_turn: bool) -> Callable[..., Tree]:
    """Refuses a program too large for memory. One that could deadlock threads runs `in_turn`."""
    turn, fits = threading.Lock(), False

    def call(*arguments: Tree) -> Tree:
        nonlocal fits
        with turn:
            if not fits:
                with without_collections():
                    needed, limit = program_bytes(program.trace(*arguments)), device_limit()
                if layout.may_split and needed > SHARE_FOR_A_BATCH * limit:
                    raise _TooManyRuns(needed / (SHARE_FOR_A_BATCH * limit))
                require_room_for_program(needed, limit)
                fits = True
            if in_turn:
                return jax.block_until_ready(program(*arguments))
        return program(*arguments)

    return call


def _sharded(function: Callable[[Tree, Tree], Tree], layout: Layout) -> Callable[..., Tree]:
    mesh = Mesh(np.array(jax.devices()[: layout.devices]), ("runs",))
    mapped = jax.shard_map(
        function, mesh=mesh, in_specs=(BY_RUN, EVERYWHERE), out_specs=BY_RUN, check_vma=False
    )
    program = _guarded(jax.jit(mapped), layout, in_turn=False)
    # A leaf at a time: within one program, CPU processes may order the transfers differently.
    gather = jax.jit(lambda leaf: leaf, out_shardings=NamedSharding(mesh, EVERYWHERE))

    def collect(leaf: jax.Array) -> jax.Array:
        if jax.default_backend() != "cpu":
            return gather(leaf).addressable_data(0)
        # On a CPU a gather waits in one of XLA's few threads, so several at once can deadlock.
        if jax.process_count() == 1:
            return jax.device_put(leaf, jax.local_devices()[0])
        return gather(leaf.block_until_ready()).block_until_ready().addressable_data(0)

    def spread(spec: PartitionSpec, leaf: Any) -> jax.Array:
        leaf = jnp.asarray(leaf)
        return jax.make_array_from_callback(leaf.shape, NamedSharding(mesh, spec), leaf.__getitem__)

    def call(own: Tree, shared: Tree) -> Tree:
        own = jax.tree.map(functools.partial(spread, BY_RUN), own)
        shared = jax.tree.map(functools.partial(spread, EVERYWHERE), shared)
        return jax.tree.map(collect, program(own, shared))

    return call


def take(tree: Tree, index: int) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


@jax.jit
def _stack(trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


# With a traced index, since a kernel for each run and array would take seconds to compile.
_take = jax.jit(take)
