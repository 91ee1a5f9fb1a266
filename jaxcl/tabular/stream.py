"""The stream over a table's windows."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl import prng
from jaxcl.bounds.named_losses import POWERS, loss_name
from jaxcl.bounds.premises import IID, SUBSET
from jaxcl.data.groups import one_of_each
from jaxcl.errors import InputError
from jaxcl.options import checked
from jaxcl.streams.identity import changed_fields
from jaxcl.streams.shuffles import uniform_order
from jaxcl.streams.units import OVER_GROUPS
from jaxcl.tables.digests import data_hash
from jaxcl.tables.ids import read_groups
from jaxcl.tables.table_file import TableSource
from jaxcl.tabular.baseline import Guesses, guess_each_task
from jaxcl.tabular.independence import failed_by_table
from jaxcl.tabular.options import TableOptions, table_options
from jaxcl.tabular.rows import Rows, open_table, read_rows, table_warnings
from jaxcl.types import (
    PADDING,
    Batch,
    Drawn,
    Key,
    Learner,
    Loss,
    Needs,
    Outline,
    PlainLearner,
    Spec,
    Stream,
    TaskInfo,
    Tree,
)

# Shapes go up by factors of four from here, so that few programs are compiled.
SMALLEST_SHAPE = 64
PADDED_BELOW_ROWS = 2**16
FLOAT32_ROUNDING = 2.0**-24


class Windows(NamedTuple):
    """A table's tasks."""

    sizes: np.ndarray
    """The rows in each."""
    labelled: int | None
    """How many random rows of each form its sample. `None`: all do, and must be i.i.d."""

    @property
    def samples(self) -> np.ndarray:
        return self.sizes if self.labelled is None else np.minimum(self.sizes, self.labelled)


class Arrays(NamedTuple):
    x: Tree
    y: Tree
    rows: Tree
    """Those of all the windows, end to end."""
    edges: Tree
    labelled: Tree
    """`None` if every row is."""
    in_window: Tree
    """A range as long as the longest window that is asked for, as the next is for the samples."""
    in_sample: Tree


@dataclasses.dataclass(frozen=True)
class DrawFromWindows:
    """All that a compiled program knows of a table, so that tomorrow's batch finds today's."""

    classes: int
    is_tested: bool

    def __call__(self, key: Key, task: jax.Array, role: str, arrays: Arrays) -> Drawn | None:
        if role != "sample" and not (role == "test" and self.is_tested):
            return None
        ids = _ids(key, task, role, arrays)
        # Which classes exist is for the learner to find out, from the labels that it is given.
        info = TaskInfo(task, jnp.zeros_like(task), jnp.ones(self.classes, bool))
        rows = jnp.where(ids == PADDING, ids[0], ids)
        return Drawn(Batch(arrays.x[rows], arrays.y[rows], ids != PADDING), info, ids)


@functools.partial(jax.jit, static_argnums=2)
def _ids(key: Key, task: jax.Array, role: str, arrays: Arrays) -> jax.Array:
    first, size = arrays.edges[task], arrays.edges[task + 1] - arrays.edges[task]
    slots = places = arrays.in_sample if role == "sample" else arrays.in_window
    if role == "sample" and arrays.labelled is not None:
        places = uniform_order(prng.fold_in(key, task), size, len(arrays.in_window))[: len(slots)]
        size = jnp.minimum(size, arrays.labelled)
    return jnp.where(slots < size, arrays.rows[first + places], PADDING)


class TableStream(Stream):
    """Task t's distribution is uniform on window t's rows."""

    needs_run_key = True

    def __init__(
        self,
        rows: Rows,
        options: TableOptions,
        allow_repeats: bool = False,
        grouped: bool = False,
        tuning: bool = False,
    ) -> None:
        self.rows, self.options, self.protocol = rows, options, options.protocol
        self.allow_repeats, self._grouped, self._is_tuning = allow_repeats, grouped, tuning
        self.windows = Windows(np.diff(rows.cut.edges), options.labelled)
        self.tasks, self.examples = len(self.windows.sizes), len(rows.y)
        numeric, coded = rows.schema.widths(options)
        classes = 1 if options.is_regression else options.max_classes
        dtype, categories = rows.y.dtype.name, (options.max_categories,) * coded
        self.spec = Spec((numeric + coded,), classes, label_dtype=dtype, categories=categories)
        self.knows_exact_risk = options.labelled is not None and not rows.unlabelled.any()
        self.earlier_labels: np.ndarray | None = rows.y[:0]
        """Those that the model had before these rows, or `None` if they are unknown."""
        self._guesses: dict[bytes, Guesses] = {}

    @property
    def outline(self) -> Outline:  # type: ignore[override]
        options, is_subset = self.options, self.options.labelled is not None
        return Outline(
            tuning=self._is_tuning,
            samples=self.windows.samples,
            # A random subset stands for all the rows of its window.
            weights=self.windows.sizes if is_subset else None,
            sampling=SUBSET if is_subset else IID,
            loss=regression_loss(options.loss, options.loss_range) if options.loss_range else None,
            largest_task=int(self.windows.sizes.max()),
            caveat=OVER_GROUPS if self._grouped else None,
            warnings=self.warnings,
            for_folder={"task_names": self.rows.cut.names, "state": self.stored()},
            contents=lambda: self.fingerprint,
            metrics=lambda key: self.baseline(key).metrics,
            check=_require_table_learner,
        )

    @functools.cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        positions = np.argsort(self.rows.canonical).astype(np.uint64)
        return data_hash(self.rows.digests + positions)

    @property
    def identity(self) -> dict[str, Any]:  # type: ignore[override]
        # The fingerprint has the labels as they were read.
        chosen = changed_fields(dataclasses.replace(self.options, missing=(), as_written=False))
        chosen |= {name: sorted({*chosen[name]}) for name in {"ignore", "categorical"} & {*chosen}}
        return chosen | ({"allow_repeats": True} if self.allow_repeats else {})

    @functools.cached_property
    def failed_premises(self) -> Mapping[int, str]:  # type: ignore[override]
        return failed_by_table(self.rows, self.options, self.allow_repeats)

    @functools.cached_property
    def warnings(self) -> list[str]:
        failures = (f"{why}." for why in self.failed_premises.values())
        return [*table_warnings(self.rows, self.options), *failures]

    def stored(self) -> dict[str, Any]:
        """What it takes to read a later file in the same way."""
        return {
            "table": dataclasses.asdict(self.options),
            "schema": dataclasses.asdict(self.rows.schema),
        }

    def baseline(self, key: Key) -> Guesses:
        """A constant guess at each task, scored on the samples that are drawn with `key`."""
        if (seed := np.asarray(jax.random.key_data(key)).tobytes()) not in self._guesses:
            samples, labels = self.samples_of(key), self.earlier_labels
            self._guesses[seed] = guess_each_task(self.rows, self.options, samples, labels)
        return self._guesses[seed]

    def samples_of(self, key: Key) -> Sequence[np.ndarray]:
        """On the host: the rows of each task's sample, in the run with this `key`."""
        if self.options.labelled is None:
            return np.split(self.rows.canonical, self.rows.cut.edges[1:-1])
        return [
            np.asarray(_ids(key, np.int32(task), "sample", self.arrays(Needs([key], [task]))))[
                :size
            ]
            for task, size in enumerate(self.windows.samples)
        ]

    @functools.cached_property
    def _on_device(self) -> Tree:
        rows = self.rows.x, self.rows.y, self.rows.canonical, self.rows.cut.edges
        # Under a caller's jit, a tracer would be cached.
        with jax.ensure_compile_time_eval():
            return jax.device_put(list(map(padded, rows)))

    def arrays(self, needs: Needs | None = None) -> Arrays:
        def places(sizes: np.ndarray) -> np.ndarray:
            longest = sizes.max() if needs is None else sizes[np.asarray(needs.tasks)].max()
            return np.arange(min(_shape_for(longest), _shape_for(sizes.max(), 2)), dtype=np.int32)

        sizes, labelled = self.windows
        labelled = labelled and np.int32(min(labelled, sizes.max()))  # type: ignore[assignment]
        return Arrays(*self._on_device, labelled, places(sizes), places(self.windows.samples))  # type: ignore[call-arg]

    @property
    def draw(self) -> DrawFromWindows:  # type: ignore[override]
        return DrawFromWindows(self.spec.classes, self.knows_exact_risk)


def _require_table_learner(learner: Learner | PlainLearner, predictor: str) -> None:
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


def _shape_for(rows: int, factor: int = 4) -> int:
    shape = SMALLEST_SHAPE
    while shape < rows:
        shape *= factor
    return shape


def padded(rows: np.ndarray) -> np.ndarray:
    """Tomorrow's batch, a little longer or shorter, finds today's compiled program."""
    spare = _shape_for(len(rows)) - len(rows) if len(rows) < PADDED_BELOW_ROWS else 0
    return np.pad(rows, [(0, spare)] + [(0, 0)] * (rows.ndim - 1))


@checked(TableOptions)
def table(
    path: TableSource,
    *,
    allow_repeats: bool = False,
    group: str | None = None,
    tuning: bool = False,
    **options: Any,
) -> TableStream:
    """Each task is a window of the rows of a table: a file, or a data frame.

    It needs the `label`, and either `rows_per_task`, or `time` and `every`. Its learner comes from
    `jaxcl.learners.tabular`.

    Every column is a feature, except the label, the time, the id and those to `ignore`. A feature
    may be missing, and classes and categories may first appear at any time. A column is numbers or
    text according to the first window that has a value for it. An empty window is no task, and
    weeks start on Monday.

    Scaling comes from the rows that the model has trained on. Under `labelled` it also gets each
    number in deviations from its own window's mean, which is sound because the sample is drawn
    after the features. `time_features` follow the time's own clock, so give every batch in one
    zone.

    Args:
        path: the table.
        allow_repeats: declares that equal rows are new observations, and not copies.
        group: a column that related rows share, such as a patient's number. One random row of each
            group is then used, and no other.
        tuning: declares that these rows will never be certified, so that gradients may use them.
    """
    chosen = table_options(options)
    if chosen.every is None and chosen.rows_per_task is None:
        raise InputError("cut the table with `rows_per_task`, or with `time` and `every`.")
    cells = open_table(path, chosen)
    if group is not None:
        if chosen.labelled is not None:
            raise InputError(
                "a random subset of each window needs no independence, so with `labelled` there is "
                "no need for `group`. Put that column in `ignore`."
            )
        # Every row of a window is scored, so a second one of its group would not be fresh.
        groups = read_groups(cells, cells.require(group))
        cells = cells.take(one_of_each(groups, np.arange(len(cells))))
        chosen = dataclasses.replace(chosen, ignore=(*chosen.ignore, group))
    return TableStream(read_rows(cells, chosen), chosen, allow_repeats, group is not None, tuning)
