"""The five premises of a certificate, and what is known of each."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

STATEMENTS = {
    1: "Given the past, each bound sample is i.i.d. from its task, or a uniform random subset.",
    2: "Each task's prior, sample size, distribution and loss depend on the past only.",
    3: "Everything in a predictor that depends on its bound sample is inside the KL.",
    4: "Each empirical risk is the certified loss of the predictor that is named.",
    5: "δ, the bound and its parameters were fixed in advance, or are paid for by a union.",
}

# What the engine establishes, and what it must still take on trust.
ENGINE_CHECKS = {
    1: "No bound example was used before. The data set is assumed to be an i.i.d. sample.",
    2: "Each prior came before its sample. Tuning and pretraining are assumed to avoid it.",
    3: "The sample reached predictions only through weights whose KL the engine summed.",
    4: "The engine measured each risk.",
}

SUBSET, IID = "subset", "iid"
# What stands behind premise 1 where the tasks are windows of a table.
SAMPLINGS = {
    SUBSET: "Each sample was drawn at random from its window's rows. They need not be independent.",
    IID: "Each window's rows are assumed to be new and i.i.d., which a time series rarely is.",
}


class Premise(NamedTuple):
    number: int
    statement: str
    status: Literal["checked", "declared", "failed"]
    detail: str = ""


def assess(
    checked: bool, failed: Mapping[int, str], notes: Mapping[int, str], sampling: str | None
) -> list[Premise]:
    """Each premise with its status. `notes` adds detail to those that are only declared."""
    checks = dict(ENGINE_CHECKS) if checked else {}
    if sampling == SUBSET and checked:
        checks[1] = SAMPLINGS[SUBSET]
    elif sampling is not None:
        checks.pop(1, None)
        notes = {1: SAMPLINGS[sampling], **notes}
    premises = []
    for number, statement in STATEMENTS.items():
        if number in failed:
            premises.append(Premise(number, statement, "failed", failed[number]))
        elif number in checks:
            premises.append(Premise(number, statement, "checked", checks[number]))
        else:
            premises.append(Premise(number, statement, "declared", notes.get(number, "")))
    return premises
