"""Whether late tasks' risk is provably above early tasks', and above a fresh learner's."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcl.bounds.certificate import Certificate
from jaxcl.bounds.certification import certify
from jaxcl.bounds.ledger import ALL_COLUMNS, COUNTS, Ledger
from jaxcl.bounds.premises import SEEN
from jaxcl.bounds.statement import Statement, in_words
from jaxcl.errors import InputError, require_count

WINDOWS = 4
"""By default, the first quarter of the tasks is set against the last."""
NO_FRESH_LEARNER = (
    "Later tasks may be harder: to test the learner, run it with `fresh_gap`, on "
    "tasks whose classes do not compete with earlier ones."
)
FRESH_ROUNDING = 1e-5
"""A fresh learner's risks were averaged in float32. They are raised by this share."""
FIXED_IN_ADVANCE = ("samples", "draws", "weight")


@dataclass(frozen=True)
class Plasticity:
    """Bounds on the risk of early tasks, of late ones, and of a fresh learner, which hold together.

    `statements` has them, and `str` gives the verdict in words.
    """

    early: Certificate
    """Only its upper end, `value`, is part of the statement."""
    late: Certificate
    """Only its `lower` end is."""
    runs: int = 1
    """The risks are means over so many runs."""
    obstacle: str | None = None
    """Why nothing can be proved, whatever the figures are."""
    fresh: Certificate | None = None
    """With `fresh_gap`: an upper bound on the late tasks, each learned from the initial weights."""
    delta: float = 0.05
    """The chance that any of the bounds is wrong."""

    @property
    def statements(self) -> list[Statement]:
        """The one end that is claimed of `early`, of `late`, and of any `fresh` learner."""
        mean = f"each figure is a mean over these {self.runs:,} runs, and " * (self.runs > 1)
        ends = [(self.early, "upper", ""), (self.late, "lower", "")]
        ends += [(self.fresh, "upper", " of a fresh learner")] if self.fresh else []
        kept = "estimate", "first_task", "last_task", "unit", "over", "caveats"
        return [
            Statement(
                quantity=certificate.quantity + whose,
                where=mean + certificate.where,
                delta=self.delta,
                share=1 / (len(ends) * certificate.settings.configurations),
                obstacle=self.obstacle,
                **{name: getattr(certificate, name) for name in (side, "premises", *kept)},
            )
            for certificate, side, whose in ends
        ]

    @property
    def rise(self) -> float | None:
        """The least by which the risk is proved to have risen, or `None` if no rise is proved."""
        return self._excess_over(self.early)

    @property
    def gap(self) -> float | None:
        """The least by which the late risk is proved to exceed a fresh learner's, or `None`."""
        return None if self.fresh is None else self._excess_over(self.fresh)

    @property
    def rose(self) -> bool:
        """Whether the risk is proved to have risen, which harder tasks would explain too."""
        return self.rise is not None

    @property
    def proved(self) -> bool:
        """Whether loss of plasticity is: on the late tasks, a fresh learner does better."""
        return self.gap is not None

    @property
    def headline(self) -> str:
        if self.rose and not self.proved:
            risk = "error" if self.late.loss == "0-1" else "risk"
            return f"the {risk} rose, but loss of plasticity is not proved"
        return f"loss of plasticity is {'proved' if self.proved else 'not proved'}"

    def _excess_over(self, other: Certificate) -> float | None:
        excess = (self.late.lower or 0.0) - other.value
        return excess if excess > 0 and self.obstacle is None else None

    def __str__(self) -> str:
        if self.obstacle is not None:
            return f"Loss of plasticity is not proved, since {self.obstacle}."
        sentences = [
            f"{self.headline.capitalize()}.",
            in_words(self.statements),
            None if self.rose else "That leaves open whether it rose.",
            NO_FRESH_LEARNER if self.fresh is None else None,
            f"The two windows must have been fixed in advance ({self.late.premise_summary}).",
        ]
        return " ".join(filter(None, sentences))

    def as_dict(self) -> dict[str, Any]:
        """The fields of `jaxcl plasticity --json`."""

        def end(of: Certificate, side: str, bound: float | None) -> dict[str, Any]:
            about = "first_task", "last_task", "samples", "empirical_risk"
            bound = bound if self.obstacle is None else None
            return {name: getattr(of, name) for name in about} | {side: bound}

        return {
            "proved": self.proved,
            "gap": self.gap,
            "rose": self.rose,
            "rise": self.rise,
            "early": end(self.early, "upper", self.early.value),
            "late": end(self.late, "lower", self.late.lower),
            "fresh": self.fresh and end(self.fresh, "upper", self.fresh.value),
            "runs": self.runs,
            "delta": self.delta,
            "obstacle": self.obstacle,
            "statement": str(self),
        }


def plasticity(
    runs: Any, window: int | None = None, *, all_scored: bool = False, **settings: Any
) -> Plasticity:
    """Tries to prove that the risk on the last `window` tasks is above that on the first.

    That is a rise. Loss of plasticity is a risk above a fresh learner's on those last tasks, and
    needs runs that were made with `fresh_gap=True`.

    The number of tasks must have been fixed in advance. The verdict has δ to itself: to assert
    other statements with it, raise `configurations`.

    Args:
        runs: a run or a ledger. Or several of one shape, such as a sweep's, to bound their mean.
        window: the tasks at each end, fixed in advance. By default a quarter of them.
        all_scored: declares that no label was missing, and that no prediction failed.
        settings: those of `Settings`.

    >>> falling_behind = Ledger(samples=500, empirical_risk=np.linspace(0.05, 0.15, 40), unscored=0)
    >>> round(plasticity(falling_behind).rise, 4)
    0.0466
    """
    runs = listed_runs(runs)
    ledgers = [getattr(run, "ledger", run) for run in runs]
    if (tasks := min(map(len, ledgers))) < 2:
        raise InputError("loss of plasticity needs at least two tasks.")
    ledger = _mean(ledgers)
    window = max(tasks // WINDOWS, 1) if window is None else window
    require_count("window", window, maximum=tasks // 2)
    # The paper's bounds are made for all the tasks, not for a window.
    bound = {"bound": "anytime"} if np.isfinite(ledger.settings.largest_loss) else {}
    options: dict[str, Any] = {**bound, "share": 1.0, **settings}
    options |= {"two_sided": True, "start_fixed": True, "all_scored": all_scored}
    has_fresh = all("fresh_risk" in getattr(run, "metrics", ()) for run in runs)
    # The ends share δ equally. A two-sided certificate gives half of its own to each.
    delta = ledger.settings.replace(**settings).delta
    options["delta"] = 2 * delta / (3 if has_fresh else 2)
    early = certify(ledger, start=1, stop=window, **options)
    late, fresh = certify(ledger, start=tasks - window + 1, **options), None
    if has_fresh:
        options |= {"two_sided": False, "delta": delta / 3}
        fresh = certify(_mean(list(map(_of_fresh, runs))), start=tasks - window + 1, **options)
    obstacles = [*early.reasons, *late.reasons]
    if (planned := late.settings.planned_tasks) not in (None, tasks):
        obstacles.append(f"{planned:,} tasks were planned, and there are {tasks:,}")
    if late.scope == SEEN:
        obstacles.append("the scope seen scores earlier tasks too, so a rise may be forgetting")
    return Plasticity(early, late, len(ledgers), next(iter(obstacles), None), fresh, delta)


def listed_runs(runs: Any) -> list[Any]:
    """One run or ledger, or a sequence of them, as a list."""
    listed = list(runs) if isinstance(runs, Sequence) else [runs]
    if not listed or not all(isinstance(getattr(r, "ledger", r), Ledger) for r in listed):
        raise InputError("give a run, a ledger, or a list of them. For a file, use read_ledger.")
    return listed


def _of_fresh(run: Any) -> Ledger:
    """The ledger of the fresh learners, who were scored on the run's own bound samples."""
    own = run.ledger
    columns: dict[str, Any] = {name: own.column(name) for name in FIXED_IN_ADVANCE}
    divergence = "log_ratio" if own.predictor == "drawn" else "kl"
    risks, nats = (np.asarray(run.metrics[f"fresh_{n}"], float) for n in ("risk", divergence))
    # A task on which it diverged, or was not measured, counts as a full loss.
    is_known, largest = np.isfinite(risks + nats), own.settings.loss_range
    risks = np.minimum(np.where(is_known, risks * (1 + FRESH_ROUNDING), largest), largest)
    columns[divergence] = np.where(is_known, nats, 0)
    settings = dataclasses.asdict(own.settings)
    return Ledger(
        **columns, empirical_risk=risks, task=own.task, provenance=own.provenance, **settings
    )


def _mean(ledgers: Sequence[Ledger]) -> Ledger:
    """By Jensen's inequality, a bound on the mean ledger holds for the mean of the true risks."""
    first = ledgers[0]
    if len(ledgers) == 1:
        return first
    tasks = min(map(len, ledgers))
    failed = {n: why for each in ledgers for n, why in each.provenance.failed_premises.items()}
    columns: dict[str, Any] = {}
    for name in ALL_COLUMNS:
        own: list[Any] = [ledger.column(name) for ledger in ledgers]
        if any(column is None for column in own):
            continue
        stacked = np.array([column[:tasks] for column in own])
        columns[name] = stacked[0] if name in FIXED_IN_ADVANCE else stacked.mean(0)

    def shape(ledger: Ledger) -> Any:
        fixed = (ledger.column(name) for name in FIXED_IN_ADVANCE)
        sizes = [None if column is None else column[:tasks].tolist() for column in fixed]
        counts = (ledger.column(name) for name in COUNTS)
        sizes += [
            None if column is None else np.isnan(column[:tasks]).tolist() for column in counts
        ]
        known = dataclasses.replace(ledger.provenance, failed_premises={})
        # A run that diverged is shorter, and has failed a premise.
        settings = ledger.settings.replace(share=1.0)
        return sizes, ledger.predictor, settings, known, bool(failed) or len(ledger)

    if any(shape(ledger) != shape(first) for ledger in ledgers):
        raise InputError(
            "these runs differ in their tasks, columns or settings. Give one at a time."
        )
    provenance = dataclasses.replace(first.provenance, failed_premises=failed)
    columns["empirical_risk"] = np.minimum(columns["empirical_risk"], first.settings.largest_loss)
    settings = dataclasses.asdict(first.settings)
    return Ledger(**columns, task=first.task[:tasks], provenance=provenance, **settings)
