"""The certificate: a statement of a ledger's risk, with its terms and its settings."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxcl.bounds.named_losses import describe_clipping, unit_of
from jaxcl.bounds.premises import (
    BLOCKS,
    CURRENT,
    HELD_OUT,
    IID,
    NEXT,
    ONLINE,
    RESERVE,
    SAMPLE,
    SEEN,
    SUBSET,
    assumed_unseen,
    listed,
)
from jaxcl.bounds.rounding import SHARE
from jaxcl.bounds.settings import Settings
from jaxcl.bounds.statement import Statement
from jaxcl.errors import InputError, require_count

PREDICTORS = {
    "fixed": "the model as it stood before it saw that task's bound sample",
    "drawn": "the one set of weights drawn from that task's posterior",
    "gibbs": "weights drawn afresh from that task's posterior",
}
WEIGHTINGS = {"sample": " weighted by sample size", "task": "", "weight": " with the given weights"}
BLIND_TO_FORGETTING = (
    "Along the way each task is scored on its own classes only, which does not see forgetting."
)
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
class Certificate(Statement):
    """With probability 1 − δ, the mean true risk over some tasks is at most `value`.

    That is so only if `certified` is true. `str` gives the statement in one sentence. With
    `two_sided` there is a `lower` bound too, which holds together with `value`.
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
    scope: str | None = None
    """`seen` if each task's risk is over all tasks so far; `current` if it misses forgetting."""
    caveat: str | None = None
    """What else the samples are assumed to be."""
    pretrained_on: str | None = None
    """The data behind any pretrained weights or features."""
    quantity: str = field(init=False)
    caveats: tuple[str, ...] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        """A statement's figures and words follow from the fields above."""
        is_clipped_unnamed = self.loss is None and self.clipped_at is not None
        risk = "error" if self.loss == "0-1" else "risk"
        caveats = BLIND_TO_FORGETTING * (self.scope == CURRENT), self.caveat
        vars(self).update(
            quantity=f"{risk} ({self.loss_phrase})" if self.loss_phrase else risk,
            estimate=self.empirical_risk,
            upper=self.value,
            unit="" if is_clipped_unnamed else unit_of(self.loss, self.settings.largest_loss),
            delta=self.settings.delta,
            over=_averaging(self),
            where=_predictors(self),
            caveats=tuple(
                filter(None, [*caveats, assumed_unseen(self.pretrained_on), self.end_of_evidence])
            ),
        )

    @property
    def empirical_risk(self) -> float:
        return self.terms.empirical_risk

    @property
    def is_share(self) -> bool:
        """Whether the risk is a share of examples or a chance, and so is shown as a percentage."""
        return self.unit == SHARE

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
        return self.proves_at_most(max_risk) and is_recent

    def as_dict(self) -> dict[str, Any]:
        """The fields of `jaxcl certify --json`."""
        figures = "uncapped", "empirical_risk", "kl", "samples", "tasks", "pending"
        about = "predictor", "protocol", "loss", "sampling", "weighting", "scope"
        limits = "holds_at_all_times", "clipped_at", "clipped_share", "premise_summary"
        return {
            "certificate": self.value,
            **super().as_dict(),
            **{name: getattr(self, name) for name in (*figures, *about, *limits)},
            "terms": self.terms._asdict(),
            "premises": [premise._asdict() for premise in self.premises],
            "settings": dataclasses.asdict(self.settings),
        }


def _averaging(of: Certificate) -> str:
    if of.protocol == HELD_OUT:
        return ""
    if of.sampling == SUBSET and of.protocol == BLOCKS:
        over = "on the rows not yet trained on, averaged over {span}" + WEIGHTINGS[of.weighting]
    elif of.sampling == SUBSET and (of.weighting == "weight" or of.tasks == 1):
        over = "over all rows of {span}"
    elif of.tasks == 1:
        over = "at {span}" if of.scope == SEEN else "on {span}"
    else:
        over = "averaged over {span}" + WEIGHTINGS[of.weighting]
    return f"on all tasks so far, {over}," if of.scope == SEEN else over


def _predictors(of: Certificate) -> str:
    if of.protocol == HELD_OUT:
        return ""
    if of.scope == SEEN:
        where = "the tasks so far count equally, and are predicted by the model of that time"
    elif of.scope == NEXT:
        where = "each task is predicted by the model as it stood before that task"
    elif of.protocol == ONLINE:
        where = "each example is predicted by the model as it stood when that example came"
    elif of.protocol == BLOCKS:
        where = "each block of a task's examples is predicted by the model trained on those before"
    elif of.origin == SAMPLE:
        where = "each task is predicted by the predictions stored before its sample was drawn"
    else:
        model = "the final model" if of.protocol == RESERVE else PREDICTORS[of.predictor]
        where = f"each task is predicted by {model}"
    return where + ", provided that each task's rows are i.i.d" * (of.sampling == IID)
