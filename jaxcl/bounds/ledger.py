"""The ledger: one row per task, and all that a certificate needs to know of a learner."""

from array import array
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcl.bounds.premises import Provenance as Provenance
from jaxcl.bounds.settings import Settings
from jaxcl.errors import InputError
from jaxcl.types import Numeric

COLUMNS = ("samples", "empirical_risk", "kl", "log_ratio", "draws", "weight")
COUNTS = ("clipped", "unscored")
"""They change no upper bound."""
OPTIONAL = (*COUNTS, "variance")
"""The columns that may be unknown for some tasks."""
ALL_COLUMNS = (*COLUMNS, *OPTIONAL)
MAX_TASKS = 5_000_000
MAX_COUNT = 10**12
"""The most examples or draws in one task."""
MAX_MAGNITUDE = 1e100
"""Sums and products of values up to this cannot overflow."""
MAX_WEIGHT_SPREAD = 1e15


class RowError(InputError):
    """An impossible value. A reader can turn `row`, counted from 0, into a place in its file."""

    def __init__(self, row: int, column: str, problem: str) -> None:
        super().__init__(f"ledger row {row + 1}, column {column}: {problem}")
        self.row, self.column, self.problem = row, column, problem


class Ledger:
    """Sample size, empirical risk and KL for each task, with the settings that certify them.

    Give whole columns, or start empty and `add` a task at a time. Other keyword arguments are
    `Settings`. The columns name the predictor:

    - `kl` absent or 0: `fixed`, chosen before its sample was seen.
    - `log_ratio`: `drawn`, one kept draw from the posterior. It takes the place of `kl`.
    - `kl` above 0: `gibbs`. With `draws`, the risk is a mean of that many Monte Carlo draws.
      Without, it is taken as exact.

    `clipped` says that the loss is clipped to its range, and counts the losses of each task that
    this changed. `unscored` counts those that stand as a full loss because a label was missing or
    a value not finite. A lower bound needs it, and takes them as 0. NaN is an unknown count.
    `variance` is the mean squared deviation of a task's losses, for `variance_adaptive`.

    Args:
        samples: the size of each task's bound sample.
        empirical_risk: each task's mean loss on it.
        weight: how much each task counts in the certified mean.
        task: a number, a date or a name for each task.
        provenance: what is known of how the rows came about, such as the name of the loss.

    >>> ledger = Ledger(delta=0.01)
    >>> ledger.add(samples=100, empirical_risk=0.04)
    >>> ledger.add(losses=[0, 0, 1, 0])
    >>> ledger.samples
    array([100.,   4.])
    """

    def __init__(
        self,
        samples: Numeric = (),
        empirical_risk: Numeric = (),
        kl: Numeric | None = None,
        *,
        log_ratio: Numeric | None = None,
        draws: Numeric | None = None,
        weight: Numeric | None = None,
        task: Iterable[object] | None = None,
        provenance: Provenance | None = None,
        clipped: Numeric | None = None,
        unscored: Numeric | None = None,
        variance: Numeric | None = None,
        **settings: Any,
    ) -> None:
        self.settings = Settings().replace(**settings)
        self.provenance = provenance or Provenance()
        self._columns: dict[str, array[float]] = {}
        self._tasks: dict[str, None] = {}
        self._has_kl = False
        values = samples, empirical_risk, kl, log_ratio, draws, weight, clipped, unscored, variance
        self._extend(values, task)

    def add(
        self,
        samples: Numeric | None = None,
        empirical_risk: Numeric | None = None,
        kl: Numeric | None = None,
        *,
        losses: Numeric | None = None,
        log_ratio: Numeric | None = None,
        draws: Numeric | None = None,
        weight: Numeric | None = None,
        task: object = None,
        clipped: Numeric | None = None,
        unscored: Numeric | None = None,
        variance: Numeric | None = None,
    ) -> None:
        """Appends one task, from `samples` and `empirical_risk` or from per-example `losses`.

        A loss that is not finite counts as a full one, and is added to `unscored`. If anything is
        wrong, nothing is added.

        Args:
            kl, log_ratio, draws, weight, task, clipped, variance: this task's entry in that column
                of the `Ledger`.
        """
        if losses is not None and samples is None and empirical_risk is None:
            samples, empirical_risk, not_finite, spread = self._summarise(losses)
            variance = spread if self.settings.bound == "variance_adaptive" else None
            unscored = not_finite + flat_numbers("unscored", 0 if unscored is None else unscored)
        elif losses is not None or samples is None or empirical_risk is None:
            raise InputError("give either losses, or both samples and empirical_risk.")
        values = samples, empirical_risk, kl, log_ratio, draws, weight, clipped, unscored, variance
        for name, value in zip(ALL_COLUMNS, values, strict=True):
            if value is not None and flat_numbers(name, value).size != 1:
                raise InputError(f"{name} must be one number: add takes one task at a time.")
        self._extend(values, None if task is None else [task])
        self.provenance = replace(self.provenance, checked=False)

    def __len__(self) -> int:
        return len(self._tasks)

    def __repr__(self) -> str:
        return f"<Ledger of {len(self)} tasks, {self.predictor} predictor>"

    def column(self, name: str) -> np.ndarray | None:
        """A copy of the column `name` in float64, or `None` if the ledger lacks it."""
        return np.array(self._columns[name]) if name in self._columns else None

    @property
    def task(self) -> list[str]:
        """The tasks' labels: 1, 2, 3 and so on unless others were given."""
        return list(self._tasks)

    @property
    def samples(self) -> np.ndarray:
        return np.array(self._columns.get("samples", ()))

    @property
    def empirical_risk(self) -> np.ndarray:
        return np.array(self._columns.get("empirical_risk", ()))

    @property
    def kl(self) -> np.ndarray:
        return np.array(self._columns.get("kl", ()))

    @property
    def predictor(self) -> str:
        if "log_ratio" in self._columns:
            return "drawn"
        return "gibbs" if "draws" in self._columns or self._has_kl else "fixed"

    @property
    def is_clipped(self) -> bool:
        """Whether the risks are those of a clipped loss, counted or not."""
        protocol, loss = self.provenance.protocol, self.provenance.loss
        # The engine clips every loss but 0-1. Extended by hand, its ledger still has its plan.
        is_ours = self.provenance.checked or bool(protocol and self.settings.planned_tasks)
        return "clipped" in self._columns or (
            loss not in (None, "0-1") and (is_ours or "clipped" in str(loss))
        )

    def _summarise(self, losses: Numeric) -> tuple[int, float, int, float]:
        values, largest = flat_numbers("losses", losses), self.settings.largest_loss
        if values.size == 0:
            raise InputError("losses is empty: a task needs at least one example.")
        is_finite = np.isfinite(values)
        values = np.where(is_finite, values, largest)
        if (outside := (values < 0) | (values > largest)).any():
            raise InputError(
                f"losses[{outside.argmax()}] is {values[outside][0]:g}, outside [0, {largest:g}]. "
                "Clip the loss, or make the ledger with a larger loss_range."
            )
        risk = min(float(values.mean()), largest)
        return values.size, risk, int((~is_finite).sum()), float(values.var())

    def _extend(self, values: Iterable[Numeric | None], labels: Iterable[object] | None) -> None:
        given = zip(ALL_COLUMNS, values, strict=True)
        columns = {name: flat_numbers(name, value) for name, value in given if value is not None}
        if not {"samples", "empirical_risk"} <= columns.keys():
            raise InputError("a ledger needs both samples and empirical_risk.")
        if "kl" not in columns and self._has_kl and "log_ratio" not in columns:
            raise RowError(
                len(self), "kl", "earlier tasks have a KL, so give this one's, even if 0."
            )
        start, count = len(self), len(columns["empirical_risk"])
        if start + count > MAX_TASKS:
            raise InputError(f"a ledger holds at most {MAX_TASKS:,} tasks: merge short tasks.")
        for name in columns.keys() & {"samples", "unscored"}:
            if len(columns[name]) == 1 and (count > 1 or name == "unscored"):
                columns[name] = columns[name].repeat(count)
        columns.setdefault("kl", np.zeros(count))
        names = [*map(str, range(start + 1, start + count + 1) if labels is None else labels)]
        for name, length in {"task": len(names), **{k: len(v) for k, v in columns.items()}}.items():
            if length != count:
                raise InputError(f"{name} has {length} values, but empirical_risk has {count}.")
        if count == 0:
            return
        if "log_ratio" in columns and "draws" in columns:
            raise InputError(
                "a ledger has log_ratio (one kept draw) or draws (the gibbs predictor), not both."
            )
        odd = sorted((columns.keys() ^ self._columns.keys()) - set(OPTIONAL))
        if self._columns and odd:
            raise RowError(start, odd[0], "give it for every task or for none.")
        check_values(columns, self.settings.largest_loss, start)
        self._check_new(names)

        for name in OPTIONAL:
            if name in columns or name in self._columns or (name == "clipped" and self.is_clipped):
                self._columns.setdefault(name, array("d", [np.nan]) * start)
                columns.setdefault(name, np.full(count, np.nan))
        self._has_kl |= bool(columns["kl"].any())
        self._tasks.update(dict.fromkeys(names))
        for name, column in columns.items():
            self._columns.setdefault(name, array("d")).frombytes(column.tobytes())

    def _check_new(self, names: list[str]) -> None:
        seen = set()
        for row, name in enumerate(names, len(self)):
            if name in seen or name in self._tasks:
                raise RowError(row, "task", f"task {name!r} is listed twice. Keep one row a task.")
            seen.add(name)


def flat_numbers(name: str, values: Numeric) -> np.ndarray:
    if hasattr(values, "detach"):  # a PyTorch tensor
        values = values.detach().cpu().double()
    try:
        numbers = np.asarray(values, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must hold numbers: {error}.") from None
    # Flattening a table of losses would count each example several times.
    if numbers.size not in (1, *numbers.shape):
        raise InputError(f"{name} must be a flat list, not an array of shape {numbers.shape}.")
    return numbers.ravel()


def check_values(columns: Mapping[str, np.ndarray], largest_loss: float, start: int = 0) -> None:
    """Raises `RowError` for an impossible value. `start` is the row of the first one."""
    for name, values in columns.items():
        if name in OPTIONAL:
            values = np.where(np.isnan(values), 0, values)
        faults = [
            (~np.isfinite(values), "is not a finite number."),
            (abs(values) > MAX_MAGNITUDE, f"is beyond the limit of {MAX_MAGNITUDE:g}."),
        ]
        if name in ("samples", "draws"):
            uncountable = (values < 1) | (values > MAX_COUNT) | (values != np.floor(values))
            faults.append((uncountable, f"is not a whole number from 1 to {MAX_COUNT:.0e}."))
        elif name == "empirical_risk":
            above = (
                f"is above the loss range of {largest_loss:g}. Write a percentage as a fraction "
                "or with its % sign, or give a larger loss range."
            )
            faults += [
                (values < 0, "is negative; a risk cannot be."),
                (values > largest_loss, above),
            ]
        elif name == "kl":
            faults.append((values < 0, "is negative; a KL cannot be. A draw's goes in log_ratio."))
        elif name in COUNTS:
            outside = (values < 0) | (values > columns["samples"])
            faults.append((outside, "is not a count from 0 to the task's samples."))
        elif name == "variance":
            faults.append((values < 0, "is negative; a variance cannot be."))
        elif name == "weight":
            outside = (values < 1 / MAX_WEIGHT_SPREAD) | (values > MAX_WEIGHT_SPREAD)
            limits = f"{1 / MAX_WEIGHT_SPREAD:g} and {MAX_WEIGHT_SPREAD:g}"
            faults.append((outside, f"is not a positive weight between {limits}."))
        for bad, problem in faults:
            if bad.any():
                row = int(bad.argmax())
                raise RowError(start + row, name, f"{values[row]:.15g} {problem}")
