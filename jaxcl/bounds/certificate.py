"""The certificate: a bound with its terms, its premises and a sentence that states it."""

import dataclasses
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any, NamedTuple

from jaxcl.bounds.named_losses import is_share
from jaxcl.bounds.premises import (
    CURRENT,
    IID,
    ONLINE,
    SAMPLE,
    SEEN,
    SUBSET,
    Premise,
    assumed_unseen,
    listed,
)
from jaxcl.bounds.premises import RESERVE as RESERVE
from jaxcl.bounds.settings import Settings
from jaxcl.errors import InputError, require_count

PREDICTORS = {
    "fixed": "the model as it stood before it saw that task's bound sample",
    "drawn": "the one set of weights drawn from that task's posterior",
    "gibbs": "weights drawn afresh from that task's posterior",
}
WEIGHTINGS = {"sample": " weighted by sample size", "task": "", "weight": " with the given weights"}
BLIND_TO_FORGETTING = (
    "Each task is scored on its own classes' examples only, so this does not see forgetting; the "
    "scope seen does."
)
SIGNIFICANT_DIGITS = 3
MAX_PENDING = 7
"""A gate fails, by default, if more batches than this wait for their labels."""


class Terms(NamedTuple):
    """The parts of a bound, in the units of the loss. They sum to its formula's value."""

    empirical_risk: float
    monte_carlo: float
    """The allowance for estimating a gibbs predictor's empirical risk from draws."""
    confidence: float
    """The slack that would remain at KL = 0."""
    kl: float
    """What the KL adds to that."""


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """With probability 1 − δ, the mean true risk over some tasks is at most `value`.

    That is so only if `certified` is true. `str` gives the statement in one sentence.
    """

    value: float
    """The bound, rounded up, and at most the loss range."""
    uncapped: float
    """The value of the bound's formula, which for the paper's bounds can pass the loss range."""
    terms: Terms
    kl: float
    """The total KL in nats; for a drawn predictor, the total log-ratio."""
    samples: int
    """The number of bound examples in all."""
    tasks: int
    first_task: str
    last_task: str
    predictor: str
    protocol: str | None
    loss: str | None
    sampling: str | None
    weighting: str
    holds_at_all_times: bool
    """True if it may be checked after every task; false if at one T, fixed in advance."""
    premises: tuple[Premise, ...]
    settings: Settings
    clipped_at: float | None = None
    """K, if the risk is that of a loss clipped to [0, K]. The unclipped risk may be far higher."""
    clipped_share: float | None = None
    """The share of these tasks' measured losses that clipping changed, where it is known."""
    origin: str | None = None
    """For a daily folder's ledger, the command that made it."""
    pending: int = field(default=0, compare=False)
    """How many later batches wait for their labels. They change the gate, but not the bound."""
    stale: bool = field(default=False, compare=False)
    """Whether a daily folder's evidence was too old by its dates when read. It fails the gate."""
    lower: float | None = None
    """With `two_sided`: a lower bound, rounded down, that holds together with `value`."""
    scope: str | None = None
    """`seen` if each task's risk is over all tasks so far; `current` if it misses forgetting."""
    caveat: str | None = None
    """What else the samples are assumed to be."""
    pretrained_on: str | None = None
    """The data behind any pretrained weights or features."""

    @property
    def empirical_risk(self) -> float:
        return self.terms.empirical_risk

    @property
    def is_share(self) -> bool:
        """Whether the risk is a share of examples or a chance, and so is shown as a percentage."""
        is_clipped_unnamed = self.loss is None and self.clipped_at is not None
        return is_share(self.loss, self.settings.largest_loss) and not is_clipped_unnamed

    @property
    def reasons(self) -> list[str]:
        """Why this is not a certificate. Empty if it is one."""
        failed = (premise for premise in self.premises if premise.status == "failed")
        return [f"premise {premise.number} fails: {premise.detail}" for premise in failed]

    @property
    def certified(self) -> bool:
        return not self.reasons

    @property
    def premise_summary(self) -> str:
        if not self.certified:
            return "a premise fails"
        if checked := listed(self.premises, "checked"):
            given = "" if self.sampling == SUBSET else ", given i.i.d. data"
            checker = "jaxcl" if self.origin else "the run"
            declared = listed(self.premises, "declared")
            return f"{checked} checked by {checker}{given}; {declared} declared"
        return "premises declared, not checked"

    @property
    def loss_phrase(self) -> str:
        """The loss in words, with its clipping. Empty if there is nothing to say of it."""
        if self.clipped_at is not None:
            return describe_clipping(self.loss, self.clipped_at, self.clipped_share)
        return "" if self.loss in (None, "0-1") else str(self.loss)

    @property
    def end_of_evidence(self) -> str:
        """A sentence if batches wait for their labels, and otherwise empty."""
        waiting = f"{self.pending:,} later batches wait for their labels"
        waiting = "1 later batch waits for its labels" if self.pending == 1 else waiting
        return f"The evidence ends with task {self.last_task}, and {waiting}." * (self.pending > 0)

    def meets(self, max_risk: float, max_pending: int = MAX_PENDING) -> bool:
        """A release gate: true if this is a certificate and at most `max_risk`.

        It fails on old evidence, when more than `max_pending` batches wait for their labels.
        """
        require_count("max_pending", max_pending, minimum=0)
        if not 0 <= max_risk <= (largest := self.settings.largest_loss):
            # A gate above the loss range would pass every model.
            raise InputError(
                f"max_risk {max_risk:g} is outside [0, {largest:g}]. Write 5% as 0.05."
            )
        is_recent = self.pending <= max_pending and not self.stale
        return self.certified and self.value <= max_risk and is_recent

    def __str__(self) -> str:
        limits = [BLIND_TO_FORGETTING * (self.scope == CURRENT), self.caveat] * self.certified
        limits += [assumed_unseen(self.pretrained_on)] * self.certified
        return " ".join(filter(None, [self._claim(), *limits, self.end_of_evidence]))

    def _claim(self) -> str:
        if not self.certified:
            return "Not a certificate: " + "; ".join(self.reasons) + "."
        upper = format_upper(self.value, self.is_share)
        bound = f"at most {upper}"
        if self.lower is not None:
            bound = f"between {format_lower(self.lower, self.is_share)} and {upper}"
        risk, tasks, where = phrases(self)
        return (
            f"With probability at least {format_confidence(self.settings.delta)}, the true {risk} "
            f"{tasks} is {bound}, where {where}."
        )

    def as_dict(self) -> dict[str, Any]:
        """The fields of `jaxcl certify --json`."""
        plain = "uncapped", "empirical_risk", "kl", "samples", "tasks", "first_task", "last_task"
        about = "predictor", "protocol", "loss", "sampling", "weighting", "holds_at_all_times"
        return {
            "certificate": self.value,
            "lower": self.lower,
            **{name: getattr(self, name) for name in plain},
            "delta": self.settings.delta,
            "bound": self.settings.bound,
            **{name: getattr(self, name) for name in about},
            "scope": self.scope,
            "clipped_at": self.clipped_at,
            "clipped_share": self.clipped_share,
            "pending": self.pending,
            "certified": self.certified,
            "reasons": self.reasons,
            "statement": str(self),
            "terms": self.terms._asdict(),
            "premise_summary": self.premise_summary,
            "premises": [premise._asdict() for premise in self.premises],
            "settings": dataclasses.asdict(self.settings),
        }


def phrases(of: Certificate) -> tuple[str, str, str]:
    """For a sentence: which risk is bounded, over which tasks, and of which predictor."""
    span = f"task {of.first_task}" if of.tasks == 1 else f"tasks {of.first_task} to {of.last_task}"
    if of.sampling == SUBSET and (of.weighting == "weight" or of.tasks == 1):
        tasks = f"over all rows of {span}"
    elif of.tasks == 1:
        tasks = f"{'at' if of.scope == SEEN else 'on'} {span}"
    else:
        tasks = f"averaged over {span}{WEIGHTINGS[of.weighting]}"
    predictor = "the final model" if of.protocol == RESERVE else PREDICTORS[of.predictor]
    if of.origin == SAMPLE:
        predictor = "the predictions stored before its sample was drawn"
    risk = "error" if of.loss == "0-1" else "risk"
    risk += f" ({of.loss_phrase})" if of.loss_phrase else ""
    where = f"each task is predicted by {predictor}"
    if of.protocol == ONLINE:
        where = "each example is predicted by the model as it stood when that example came"
    if of.scope == SEEN:
        tasks = f"on all tasks so far, {tasks},"
        where = "the tasks so far count equally, and are predicted by the model of that time"
    return risk, tasks, where + ", provided that each task's rows are i.i.d" * (of.sampling == IID)


def describe_clipping(loss: str | None, largest: float, share: float | None) -> str:
    """A clipped loss in words.

    >>> describe_clipping("hinge", 2, 0.125)
    'hinge, clipped to [0, 2], which changed 12.5% of the measured losses'
    """
    name = loss or "the loss"
    name += "" if "clipped at" in name else f", clipped to [0, {largest:g}]"
    changed = "an unknown share" if share is None else f"{100 * share:.3g}%"
    return f"{name}, which changed {changed} of the measured losses"


def format_upper(value: float, is_share: bool = True) -> str:
    """A bound for print, rounded up: as a percentage if it is of a share.

    >>> format_upper(0.05671), format_upper(12.341, is_share=False)
    ('5.68%', '12.4')
    """
    return _rounded(value, is_share, ROUND_CEILING)


def format_lower(value: float, is_share: bool = True) -> str:
    """`format_upper` for a lower bound, which is rounded down.

    >>> format_lower(0.05679), format_lower(0.0), format_lower(-0.01234)
    ('5.67%', '0%', '-1.24%')
    """
    return _rounded(value, is_share, ROUND_FLOOR)


def _rounded(value: float, is_share: bool, direction: str) -> str:
    rounded = Context(SIGNIFICANT_DIGITS, direction).create_decimal(Decimal(value))
    shown, unit = (rounded.scaleb(2), "%") if is_share else (rounded, "")
    return f"{shown:,f}{unit}" if 1e-6 < abs(shown) < 1e7 or not shown else f"{shown:e}{unit}"


def format_confidence(delta: float) -> str:
    """1 − δ as an exact percentage, so that a small δ never prints as 100%."""
    exact = Context(prec=400)
    return f"{exact.subtract(100, Decimal(repr(float(delta))).scaleb(2)).normalize(exact):f}%"
