"""The five premises of a certificate, and what is known of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from jaxcl.errors import InputError, require_choice, require_count

STATEMENTS = {
    1: "Given the past, each bound sample is i.i.d. from its task, or a uniform random subset.",
    2: "Each task's prior, sample size, distribution and loss depend on the past only.",
    3: "Everything in a predictor that depends on its bound sample is inside the KL.",
    4: "Each empirical risk is the certified loss of the predictor that is named.",
    5: "δ, the bound and its parameters were fixed in advance, or are paid for by a union.",
}

RESERVE = "reserve"
"""The protocol of a ledger that scores one final model on every task."""

HELD_OUT = "held out"
"""The protocol of a ledger that scores one model, trained elsewhere, on one sample."""

BLOCKS = "blocks"
"""The protocol in which a task's examples are scored in blocks, each before it is learned."""

ONLINE = "online"
"""The protocol in which each minibatch is scored, and then learned."""

SCOPES = CURRENT, SEEN, NEXT = "current", "seen", "next"

SUBSET, IID = "subset", "iid"
# What stands behind premise 1 where the tasks are windows of a table.
SAMPLINGS = {
    SUBSET: "Each sample was drawn at random from its window's rows. They need not be independent.",
    IID: "Each window's rows are assumed to be new and i.i.d., which a time series rarely is.",
}
DECLARED_SUBSET = "Each sample is assumed to be a random subset of its window's rows."

SAMPLE, UPDATE, SEEDED_UPDATE = "sample", "update", "update with a known seed"
ORIGINS = (SAMPLE, UPDATE, SEEDED_UPDATE)

Status = Literal["checked", "declared", "failed"]


@dataclass(frozen=True)
class Provenance:
    """What is known of how a ledger's rows came about."""

    protocol: str | None = None
    checked: bool = False
    """Whether jaxcl itself scored every row and kept track of the samples."""
    loss: str | None = None
    """The name of the certified loss."""
    failed_premises: Mapping[int, str] = field(default_factory=dict)
    """Why each failed premise fails, by its number."""
    sampling: str | None = None
    """For a table: a random `subset` of each window, or all its rows, taken to be `iid`."""
    origin: str | None = None
    """For a daily folder: `sample`, `update`, or `update with a known seed`."""
    pending: int = 0
    """How many batches after the last task wait for their labels."""
    order_doubt: str | None = None
    """Why the rows may not be in the order of time. No window of them is then certified."""
    scope: str | None = None
    """`seen` if each row scores all tasks so far, and `next` if it scores the model from before its
    task. `current` if neither, though tasks add classes."""
    caveat: str | None = None
    """A sentence on what else the samples are assumed to be."""
    pretrained_on: str | None = None
    """The data behind any pretrained weights or features. Premise 2 is then only declared."""

    def __post_init__(self) -> None:
        if self.sampling is not None:
            require_choice("sampling", self.sampling, SAMPLINGS)
        if self.origin is not None:
            require_choice("origin", self.origin, ORIGINS)
        if self.scope is not None:
            require_choice("scope", self.scope, SCOPES)
        require_count("pending", self.pending, minimum=0)
        if unknown := self.failed_premises.keys() - STATEMENTS.keys():
            raise InputError(f"premises are numbered 1 to 5, not {unknown.pop()!r}.")


class Premise(NamedTuple):
    number: int
    statement: str
    status: Status
    detail: str = ""


# What each maker of ledgers establishes, and what it must still take on trust.
Findings = dict[int, tuple[Status, str]]
OF_A_RUN: Findings = {
    1: (
        "declared",
        "The data set is assumed to be an i.i.d. sample. No bound example was used before.",
    ),
    2: (
        "checked",
        "Each prior came before its sample. Tuning and pretraining are assumed to avoid it.",
    ),
    3: (
        "checked",
        "The sample reached predictions only through weights whose KL the engine summed.",
    ),
    4: ("checked", "The engine measured each risk."),
}
OF_A_RESERVE: Findings = OF_A_RUN | {
    2: ("checked", "Its examples were set aside first. Tuning is assumed to avoid them."),
    3: ("checked", "The final model never trained on them, so there is no KL."),
}
OF_AN_ONLINE_RUN: Findings = OF_A_RUN | {
    2: (
        "checked",
        "Each model came before its minibatch. Tuning and pretraining are assumed to avoid it.",
    ),
    3: ("checked", "Each minibatch was scored before it was learned, so there is no KL."),
}
OF_BLOCKS: Findings = OF_A_RUN | {
    3: ("checked", "Each block was scored before it was learned, so there is no KL."),
}
OF_THE_ENGINE: dict[str | None, Findings] = {
    RESERVE: OF_A_RESERVE,
    ONLINE: OF_AN_ONLINE_RUN,
    BLOCKS: OF_BLOCKS,
}
EVERY_BATCH = "It is assumed that no batch or folder was dropped, or redone, for its result."
OF_AN_UPDATE: Findings = {
    2: ("checked", "Each predictor, and its sample's size, was fixed before it was scored."),
    3: ("checked", "No predictor had trained on its sample, so there is no KL."),
    4: ("checked", "jaxcl scored the predictions against the labels, assumed to be true."),
    5: ("declared", EVERY_BATCH),
}
OF_A_SAMPLE: Findings = {
    1: (
        "checked",
        "jaxcl drew each sample at random from its batch's rows, with the system's entropy. "
        "The rows need not be independent.",
    ),
    2: ("checked", "Each batch's rows, its sample's size and the loss were fixed before the draw."),
    3: ("checked", "The predictions were stored before the draw, so there is no KL."),
    4: (
        "declared",
        "jaxcl compared the stored predictions with the labels that it was given. It is assumed "
        "that the labels are true, and that the predictions are those that the model made.",
    ),
    5: ("declared", EVERY_BATCH),
}
KNOWN_SEED = (
    "Samples were drawn with a seed that could be known beforehand. It is assumed that no batch "
    "was arranged to suit it."
)


def assess(
    provenance: Provenance, failed: Mapping[int, str], notes: Mapping[int, str]
) -> list[Premise]:
    """Each premise with its status. `notes` adds detail to those that are only declared."""
    findings, premises = _findings(provenance), []
    for number, statement in STATEMENTS.items():
        status, detail = findings.get(number, ("declared", ""))
        if number in failed:
            status, detail = "failed", failed[number]
        elif status == "declared":
            detail = f"{detail} {notes.get(number, '')}".strip()
        premises.append(Premise(number, statement, status, detail))
    return premises


def _findings(provenance: Provenance) -> Findings:
    checked, origin = provenance.checked, provenance.origin
    if checked and origin == SAMPLE:
        return OF_A_SAMPLE
    of_engine = OF_THE_ENGINE.get(provenance.protocol, OF_A_RUN)
    findings = dict(OF_AN_UPDATE if origin else of_engine) if checked else {}
    if provenance.sampling == IID:
        findings[1] = "declared", SAMPLINGS[IID]
    elif provenance.sampling == SUBSET and not checked:
        findings[1] = "declared", DECLARED_SUBSET
    elif provenance.sampling == SUBSET:
        is_known = origin == SEEDED_UPDATE
        findings[1] = ("declared", KNOWN_SEED) if is_known else ("checked", SAMPLINGS[SUBSET])
    if unseen := assumed_unseen(provenance.pretrained_on):
        findings[2] = "declared", unseen + " Each prior came before its sample." * checked
    return findings


def assumed_unseen(pretrained_on: str | None) -> str | None:
    return pretrained_on and (
        "Pretrained weights and features are assumed not to have seen the bound examples: they "
        f"were trained on {pretrained_on}."
    )


def listed(premises: Sequence[Premise], status: Status) -> str:
    """Those with one status, such as `premises 1 to 4` or `premises 1 and 5`. Empty if none."""
    numbers = [premise.number for premise in premises if premise.status == status]
    if len(numbers) < 2:
        return "".join(f"premise {number}" for number in numbers)
    if len(numbers) == numbers[-1] - numbers[0] + 1 > 2:
        return f"premises {numbers[0]} to {numbers[-1]}"
    return f"premises {', '.join(map(str, numbers[:-1]))} and {numbers[-1]}"
