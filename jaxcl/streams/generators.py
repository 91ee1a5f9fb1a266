"""A stream whose examples are drawn by a function, and so never run out."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl import prng
from jaxcl.bounds.premises import SEEN
from jaxcl.errors import InputError, require_count
from jaxcl.options import checked
from jaxcl.streams.given_pools import POOL_OPTIONS
from jaxcl.streams.identity import changed_fields
from jaxcl.streams.roles import MAX_TASKS, Roles, Sizes
from jaxcl.types import PADDING, ROLES, Batch, Drawn, Key, Outline, Spec, Stream, TaskInfo, Tree

DEFAULT_SIZE = 1000
PROBED_EXAMPLES = 4096
# Folded into the run's key. Those of the roles come first, and then those of a tuning stream's.
DESCRIPTION = 2 * len(ROLES)

Draw = Callable[[Key, Any], tuple[Tree, Tree]]


@dataclasses.dataclass(eq=False)
class Generated(Stream):
    example: Draw
    describe: Callable[[Key, jax.Array], Tree] | None
    tasks: int
    roles: Roles
    sizes: Sizes
    spec: Spec
    is_tuning: bool = False
    needs_run_key = True

    def __post_init__(self) -> None:
        self.protocol, self.identity = self.roles.protocol, changed_fields(self.roles)
        self.outline = Outline(
            scope=None if self.roles.scope == Roles.scope else self.roles.scope,
            boundaries=self.roles.boundaries,
            tuning=self.is_tuning,
            develops_on_test=True,
            seals_samples=True,
            reserve_from="reserve" if self.sizes.reserve else "sample",
        )

    def draw(self, key: Key, task: jax.Array, role: str, arrays: Tree = None) -> Drawn | None:
        rows = self.sizes._replace(reserve=self.sizes.reserve or self.sizes.sample)
        if (size := getattr(rows, role)) == 0:
            return None
        # Every example has a key of its own, so the roles and the tasks cannot share one.
        own = prng.fold_in(prng.fold_in(key, ROLES.index(role) + len(ROLES) * self.is_tuning), task)
        example_key, mixing_key = prng.split(own)
        is_mixed, numbers = self.roles.scope == SEEN and role in ("sample", "test"), task
        if is_mixed:
            numbers = jax.random.randint(mixing_key, (size,), 0, task + 1, jnp.int32)

        def one(example_key: Key, number: jax.Array) -> Tree:
            example = _example(self.example, self.describe, key, example_key, number)
            head = number if self.roles.boundaries else jnp.zeros_like(number)
            return example, TaskInfo(number, head, jnp.ones(self.spec.classes, bool))

        axis = 0 if is_mixed else None
        (x, y), info = jax.vmap(one, (0, axis), (0, axis))(prng.split(example_key, size), numbers)
        return Drawn(Batch(x, y, jnp.ones(size, bool)), info)

    def unmixed(self) -> "Generated":
        if self.roles.scope != SEEN:
            return self
        return dataclasses.replace(self, roles=dataclasses.replace(self.roles, scope=Roles.scope))

    def for_tuning(self, tasks: int | None = None) -> "Generated":
        """The same tasks with other examples. It certifies nothing."""
        require_count("tasks", self.tasks if tasks is None else tasks, maximum=self.tasks)
        sizes = self.sizes._replace(test=0, reserve=0)
        return dataclasses.replace(self, tasks=tasks or self.tasks, sizes=sizes, is_tuning=True)


@checked(Roles, refused=(*POOL_OPTIONS.keys() - {"reserve_pool"}, "official_test"))
def generated(
    draw: Draw,
    tasks: int,
    *,
    classes: int | None = None,
    describe: Callable[[Key, jax.Array], Tree] | None = None,
    **roles: Any,
) -> Stream:
    """Each task's examples are drawn afresh by a function of a key.

    Args:
        draw: `draw(key, task) -> x, y` gives one example of the task, which counts from 0. It is
            traced, and all its randomness must come from `key`. Both may be pytrees. Whole-number
            targets are classes, and floats make a regression.
        tasks: how many tasks there are.
        classes: how many classes there are, by default as many as 4,096 draws show. For a
            regression, the length of the outputs' last axis.
        describe: `describe(key, task)` gives what `draw` gets in place of the task's number. Its
            key is the same in all the tasks of a run, so each seed can have a problem of its own.
        roles: those of `Roles` that need no pool. `samples` and `test` are by default 1,000, and
            so is `train` under `holdout`.

    >>> def draw(key, task):
    ...     x = jax.random.normal(key, (2,))
    ...     return x, x[task % 2] > 0
    >>> stream = generated(draw, tasks=4, samples=200)
    >>> stream.spec.input_shape, stream.spec.classes
    ((2,), 2)
    """
    require_count("tasks", tasks, maximum=MAX_TASKS)
    chosen = Roles(**roles)
    pooled = changed_fields(chosen).keys() & {*POOL_OPTIONS, "official_test"}
    if pooled := pooled - (set() if chosen.given_pools else {"reserve_pool"}):
        raise InputError(f"a generated stream has no pools to give {min(pooled)} for. Drop it.")
    if chosen.protocol == "paper":
        raise InputError("a generated stream never reuses examples, as paper does. Use self.")
    assert isinstance(chosen.reserve_pool, int)
    if 0 < chosen.reserve_pool < tasks:
        raise InputError("the reserve does not have an example for each task: raise reserve_pool.")
    train = DEFAULT_SIZE * chosen.holds_out if chosen.train is None else chosen.train
    samples, test = chosen.samples or DEFAULT_SIZE, chosen.test or DEFAULT_SIZE
    sizes = Sizes(train, samples, test, chosen.reserve_pool // tasks)

    def probe(keys: Key) -> Tree:
        numbers = np.linspace(0, tasks - 1, len(keys)).round().astype(np.int32)
        return jax.vmap(lambda key, task: _example(draw, describe, key, key, task))(keys, numbers)

    with jax.ensure_compile_time_eval():
        keys = prng.split(jax.random.key(0), PROBED_EXAMPLES)
    _require_random(draw, describe)
    x, y = jax.eval_shape(probe, keys)
    if classes is not None:
        require_count("classes", classes)
    if any(leaf.dtype.kind == "i" for leaf in jax.tree.leaves(y)):
        with jax.ensure_compile_time_eval():
            y = jax.jit(lambda keys: probe(keys)[1])(keys)
    classes = _outputs(jax.tree.leaves(y), classes)
    spec = Spec((), classes, tasks if chosen.boundaries else 1).like(Batch(x, y, x))
    is_whole = any(leaf.dtype.kind == "i" for leaf in jax.tree.leaves(x))
    spec = dataclasses.replace(spec, whole_inputs=is_whole)
    return Generated(draw, describe, tasks, chosen, sizes, spec)


def _example(draw: Draw, describe: Any, run_key: Key, key: Key, task: jax.Array) -> Tree:
    given = task if describe is None else describe(prng.fold_in(run_key, DESCRIPTION), task)
    if not (isinstance(example := draw(key, given), tuple) and len(example) == 2):
        raise InputError("draw(key, task) must return one example, as a pair x, y.")
    x, y = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), example)
    # A class of −1 marks padding, which an unsigned type could not hold.
    return x, jax.tree.map(lambda leaf: leaf.astype("i4") if leaf.dtype.kind in "bu" else leaf, y)


def _require_random(draw: Draw, describe: Any) -> None:
    """Any other generator is called once, while tracing, and all the examples share its draw."""
    key, task = jax.eval_shape(jax.random.key, 0), jax.ShapeDtypeStruct((), jnp.int32)
    try:
        first, again = (
            jax.make_jaxpr(lambda *given: _example(draw, describe, *given))(key, key, task)
            for _ in range(2)
        )
    except TypeError as error:
        raise InputError(
            f"draw(key, task) cannot be traced: {str(error).splitlines()[0]} The task's number is "
            "a JAX array, so index a jnp.array with it, and branch with jnp.where."
        ) from error
    numbers = [_numbers_in(each) for each in (first, again)]
    is_pure = len(numbers[0]) == len(numbers[1]) and all(map(_are_same, *numbers))
    own_key = first.jaxpr.invars[1]
    if not is_pure or not any(own_key is v for step in first.eqns for v in step.invars):
        raise InputError(
            "draw must take all its randomness from its key, with jax.random. It is traced once, "
            "so a draw of NumPy's or Python's would be the same in every example."
        )


def _numbers_in(closed: Any) -> list[Any]:
    literals = (getattr(each, "val", None) for step in closed.eqns for each in step.invars)
    outputs = (getattr(each, "val", None) for each in closed.jaxpr.outvars)
    return [value for value in (*closed.consts, *literals, *outputs) if value is not None]


def _are_same(one: Any, other: Any) -> bool:
    return one is other or np.array_equal(one, other, equal_nan=True)


def _outputs(targets: list[Any], given: int | None) -> int:
    """One for each class, and for each number to predict. Classes are checked on their draws."""
    numbers = sum((1, *leaf.shape[1:])[-1] for leaf in targets if leaf.dtype.kind != "i")
    labels = [leaf for leaf in targets if leaf.dtype.kind == "i"]
    if not labels or (given and isinstance(labels[0], jax.core.Tracer)):
        return given or numbers
    classes = given or max(2, *(int(np.asarray(leaf).max()) + 1 for leaf in labels))
    for leaf in map(np.asarray, labels):
        # Only a sequence has padding.
        if (wrong := (leaf < (PADDING if leaf.ndim > 1 else 0)) | (leaf >= classes)).any():
            raise InputError(
                f"draw gave the class {leaf[wrong][0]}. Number them from 0 to {classes - 1}, or "
                "give floats for a regression."
            )
    return given or classes + numbers
