"""The stream over a table's windows."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.bounds.named_losses import POWERS, loss_name
from jaxcl.errors import InputError
from jaxcl.streams.identity import changed_fields
from jaxcl.streams.outline import Outline, WindowsOutline
from jaxcl.streams.planning import seed_words, takes_traced_keys
from jaxcl.streams.units import OVER_GROUPS
from jaxcl.tables.digests import data_hash
from jaxcl.tables.table_file import TableSource
from jaxcl.tabular.baseline import Guesses, guess_each_task
from jaxcl.tabular.grouping import one_row_a_group
from jaxcl.tabular.options import TableOptions, table_options
from jaxcl.tabular.rows import Rows, open_table, read_rows
from jaxcl.tabular.schema import Schema
from jaxcl.tabular.suspicions import failed_by_table, table_warnings
from jaxcl.types import (
    PADDING,
    Batch,
    Key,
    Learner,
    Loss,
    PlainLearner,
    Plan,
    Spec,
    Task,
    TaskInfo,
    Tree,
    Windows,
)

# Shapes go up by factors of four from here, so that few programs are compiled.
SMALLEST_SHAPE = 64
PADDED_BELOW_ROWS = 2**16
FLOAT32_ROUNDING = 2.0**-24


class TableStream:
    """Task t's distribution is uniform on window t's rows."""

    derived_from: str | None = None

    def __init__(
        self, rows: Rows, options: TableOptions, allow_repeats: bool = False, grouped: bool = False
    ) -> None:
        self.rows, self.options, self.protocol = rows, options, options.protocol
        self.allow_repeats, self._grouped = allow_repeats, grouped
        loss = options.loss_range and regression_loss(options.loss, options.loss_range)
        self.windows = Windows(np.diff(rows.cut.edges), options.labelled, loss or None)
        self.tasks, self.examples = len(self.windows.sizes), len(rows.y)
        self.spec = table_spec(rows.schema, options)
        self.knows_exact_risk = options.labelled is not None and not rows.unlabelled.any()
        self.earlier_labels: np.ndarray | None = rows.y[:0]
        """Those that the model had before these rows, or `None` if they are unknown."""
        self._guesses: dict[tuple[int, ...], Guesses] = {}

    @property
    def outline(self) -> Outline:
        return _TableOutline(self)

    @functools.cached_property
    def fingerprint(self) -> str:
        positions = np.argsort(self.rows.canonical).astype(np.uint64)
        return data_hash(self.rows.digests + positions)

    @property
    def identity(self) -> dict[str, Any]:
        """The options that are not at their defaults, as plain JSON."""
        # The fingerprint has the labels as they were read.
        chosen = changed_fields(dataclasses.replace(self.options, missing=(), as_written=False))
        chosen |= {name: sorted({*chosen[name]}) for name in {"ignore", "categorical"} & {*chosen}}
        return chosen | ({"allow_repeats": True} if self.allow_repeats else {})

    @functools.cached_property
    def failed_premises(self) -> Mapping[int, str]:
        return failed_by_table(self.rows, self.options, self.allow_repeats)

    @property
    def warnings(self) -> list[str]:
        return table_warnings(self.rows, self.options, self.failed_premises)

    def stored(self) -> dict[str, Any]:
        """What it takes to read a later file in the same way."""
        return {
            "table": dataclasses.asdict(self.options),
            "schema": dataclasses.asdict(self.rows.schema),
        }

    def baseline(self, key: Key) -> Guesses:
        """A constant guess at each task, scored on the samples that `plan` draws with `key`."""
        if (seed := tuple(seed_words(key))) not in self._guesses:
            samples = self._windows_and_samples(key, 0, self.tasks)[1]
            labels = self.earlier_labels
            self._guesses[seed] = guess_each_task(self.rows, self.options, samples, labels)
        return self._guesses[seed]

    def _windows_and_samples(
        self, key: Key, start: int, stop: int
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        seed, edges = seed_words(key), self.rows.cut.edges
        windows = [self.rows.canonical[edges[t] : edges[t + 1]] for t in range(start, stop)]
        samples = windows
        if (labelled := self.options.labelled) is not None:
            samples = [
                np.random.RandomState([*seed, number]).permutation(window)[:labelled]
                for number, window in enumerate(windows, start)
            ]
        return windows, samples

    @takes_traced_keys
    def plan(self, key: Key, start: int, stop: int) -> Plan:
        windows, samples = self._windows_and_samples(key, start, stop)
        nothing = np.zeros((stop - start, 0), np.int32)
        test = _padded(windows, self.windows.sizes.max()) if self.knows_exact_risk else nothing
        return Plan(nothing, _padded(samples, self.windows.samples.max()), test)

    @functools.cached_property
    def _on_device(self) -> tuple[jax.Array, jax.Array]:
        x, y = self.rows.x, self.rows.y
        if len(y) < PADDED_BELOW_ROWS:
            # Tomorrow's batch, a little longer or shorter, finds today's compiled program.
            spare = _shape_for(len(y)) - len(y)
            x, y = np.pad(x, [(0, spare), (0, 0)]), np.pad(y, (0, spare))
        # Under a caller's jit, a tracer would be cached.
        with jax.ensure_compile_time_eval():
            return jax.device_put((x, y))

    def load(self, plan: Plan) -> tuple[Tree, Plan]:
        return self._on_device, plan

    def task(self, key: Key, number: jax.Array, arrays: Tree, plan: Plan) -> Task:
        return _RowsToTask(self.spec.classes).task(key, number, arrays, plan)


@dataclasses.dataclass(frozen=True)
class _RowsToTask:
    """All that a compiled program knows of a table, so that tomorrow's batch finds today's."""

    classes: int

    def task(self, key: Key, number: jax.Array, arrays: Tree, plan: Plan) -> Task:
        x, y = arrays
        batches = (Batch(x[ids], y[ids], ids != PADDING) for ids in plan[:3])
        # Which classes exist is for the learner to find out, from the labels that it is given.
        return Task(
            TaskInfo(number, jnp.zeros_like(number), jnp.ones(self.classes, bool)), *batches
        )


class _TableOutline(WindowsOutline):
    @property
    def builder(self) -> _RowsToTask:
        return _RowsToTask(self.stream.spec.classes)

    @property
    def options(self) -> Mapping[str, Any]:
        return self.stream.identity

    @property
    def warnings(self) -> list[str]:
        return self.stream.warnings

    @property
    def caveat(self) -> str | None:
        return OVER_GROUPS if self.stream._grouped else None

    @property
    def for_folder(self) -> Mapping[str, Any]:
        return {"task_names": self.stream.rows.cut.names, "state": self.stream.stored()}

    def metrics(self, key: Key, start: int, stop: int) -> Mapping[str, np.ndarray]:
        return {name: each[start:stop] for name, each in self.stream.baseline(key).metrics.items()}

    def check(self, learner: Learner | PlainLearner, predictor: str) -> None:
        # Any other learner could tell from a class's number that its label came first.
        if not (isinstance(learner, PlainLearner) and learner.model.reads_tables):
            raise InputError("a table needs a learner that reads its rows: use learners.tabular.")
        if predictor == "gibbs":
            raise InputError("a table is predicted by the fixed or the drawn predictor, not gibbs.")


@functools.lru_cache(maxsize=8)
def regression_loss(name: str, largest: float) -> Loss:
    def function(outputs: jax.Array, y: jax.Array) -> jax.Array:
        # The label was rounded to float32, which must not be able to lower its loss.
        return (jnp.abs(outputs[:, 0] - y) + FLOAT32_ROUNDING * jnp.abs(y)) ** POWERS[name]

    return Loss(function, largest, loss_name(name, largest))


def table_spec(schema: Schema, options: TableOptions) -> Spec:
    kinds = [feature.first_kind for feature in schema.features]
    numeric = sum(kind != "text" for kind in kinds) * (1 if options.labelled is None else 2)
    categories = tuple(options.max_categories for kind in kinds if kind != "number")
    classes, dtype = (1, "float32") if options.is_regression else (options.max_classes, "int32")
    return Spec((numeric + len(categories),), classes, label_dtype=dtype, categories=categories)


def _shape_for(rows: int, factor: int = 4) -> int:
    shape = SMALLEST_SHAPE
    while shape < rows:
        shape *= factor
    return shape


def _padded(ids: list[np.ndarray], widest: int) -> np.ndarray:
    width = min(_shape_for(max(map(len, ids))), _shape_for(widest, factor=2))
    padded = np.full((len(ids), width), PADDING, np.int32)
    for row, own in zip(padded, ids, strict=True):
        row[: len(own)] = own
    return padded


def table(
    path: TableSource, *, allow_repeats: bool = False, group: str | None = None, **options: Any
) -> TableStream:
    """Each task is a window of the rows of a table: a file, or a data frame.

    Keyword arguments are those of `TableOptions`: the `label`, and either `rows_per_task`, or
    `time` and `every`. It needs a `jaxcl.learners.tabular` learner. `allow_repeats` declares that
    equal rows are new observations, and not copies. `group` names a column that related rows
    share, such as a patient's number: one random row of each group is then used, and no other.
    """
    chosen = table_options(options)
    if chosen.every is None and chosen.rows_per_task is None:
        raise InputError("cut the table with --rows-per-task N, or --time COLUMN --every 1d.")
    cells = open_table(path, chosen)
    if group is not None:
        cells, chosen = one_row_a_group(cells, chosen, group)
    return TableStream(read_rows(cells, chosen), chosen, allow_repeats, group is not None)
