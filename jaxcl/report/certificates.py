"""A certificate described: its terms, its premises, its gate, and what is said beside it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from jaxcl.audit.baseline import Baseline
from jaxcl.bounds.certificate import MAX_PENDING, Certificate
from jaxcl.bounds.rounding import SHARE, format_limit
from jaxcl.report.document import (
    Block,
    Cell,
    Document,
    Finding,
    Items,
    Note,
    Table,
    Tone,
    sentences,
)
from jaxcl.report.measures import NO_CERTIFICATE, format_risk

FIRST_WINDOW = "The first window comes before any label, and counts as a full loss."
IID_DATA = "The data set is assumed to be an i.i.d. sample that took no part in tuning."
OTHER_AGE = "Give the folder new batches. `max_age=DAYS` sets another limit, and inf none."
TONES: dict[str, Tone] = {"checked": "good", "declared": "undecided", "failed": "bad"}


class Gate(NamedTuple):
    """What a release must meet, as in `Status.meets`. Without `max_risk` there is no gate."""

    max_risk: float | None = None
    max_pending: int = MAX_PENDING
    max_age: float | None = None


NO_GATE = Gate()


def describe_certificate(
    certificate: Certificate,
    warnings: Sequence[str] = (),
    gate: Gate = NO_GATE,
    stale: str | None = None,
) -> Document:
    """What `jaxcl certify` prints. `stale` says why the evidence is too old for the gate."""
    settings, passed = certificate.settings, passes(certificate, gate, stale)
    when = "at every number of tasks" if certificate.holds_at_all_times else "at this number only"
    shared = f" over {settings.configurations} configurations" * (settings.configurations > 1)
    facts = (
        f"Tasks: {certificate.tasks:,}. Bound examples: {certificate.samples:,}. "
        f"Bound: {settings.bound}, δ = {settings.delta:g}{shared}, valid {when}."
    )
    blocks = [certificate, terms_table(certificate), facts, *premise_blocks(certificate)]
    fields = {"max_risk": gate.max_risk, "passed": passed, "stale": stale, "warnings": warnings}
    blocks.append(gate_finding(certificate, gate, stale))
    return Document("", blocks, warnings, certificate.as_dict() | fields)


def terms_table(certificate: Certificate) -> Table:
    terms, (lower, _, upper) = certificate.terms, certificate.rounded()
    divergence = "log-ratio" if certificate.predictor == "drawn" else "KL"
    labelled = {
        "empirical risk": terms.empirical_risk,
        **({"+ Monte Carlo": terms.monte_carlo} if terms.monte_carlo else {}),
        "+ confidence": terms.confidence,
        f"+ {divergence} of {certificate.kl:,.1f} nats": terms.kl,
    }
    rows: list[list[str | Cell]] = [
        [Cell(label, bar=term / (sum(terms) or 1)), format_risk(term, certificate.unit)]
        for label, term in labelled.items()
    ]
    rows.append(["certificate" if certificate.certified else NO_CERTIFICATE, upper])
    return Table([], [*rows, ["lower bound", lower]] if lower else rows)


def premise_blocks(certificate: Certificate) -> list[Block]:
    entries = [
        Cell(f"[{premise.status}] {premise.statement}", premise.detail, tone=TONES[premise.status])
        for premise in certificate.premises
    ]
    return [Note(f"Status: {certificate.premise_summary}."), Items(entries, numbered=True)]


def passes(certificate: Certificate | None, gate: Gate, stale: str | None) -> bool | None:
    """`None` without a gate. `stale` is by the gate's `max_age`, and overrules the usual age."""
    if gate.max_risk is None:
        return None
    if certificate is None:
        return False
    return dataclasses.replace(certificate, stale=bool(stale)).meets(
        gate.max_risk, gate.max_pending
    )


def gate_finding(
    certificate: Certificate | None, gate: Gate, stale: str | None = None, scope: str = ""
) -> Finding | None:
    if gate.max_risk is None:
        return None
    if stale:
        return Finding(f"Gate FAILED: {stale} {OTHER_AGE}", "bad")
    passed = passes(certificate, gate, stale)
    shown = certificate.rounded()[2] if certificate and certificate.certified else "nothing"
    allowed = format_limit(gate.max_risk, certificate.unit if certificate else SHARE)
    said = [
        f"Gate {'passed' if passed else 'FAILED'}: {shown} certified{scope}, {allowed} allowed."
    ]
    if certificate is not None:
        if certificate.clipped_at is not None:
            said.append(f"The risk is that of {certificate.loss_phrase}.")
        said.append(certificate.end_of_evidence)
        if certificate.pending > gate.max_pending:
            said.append(f"That is too old: `max_pending` allows {gate.max_pending:,}.")
    return Finding(sentences(*said), "good" if passed else "bad")


def named_seed(certificates: Sequence[Certificate]) -> int:
    """Whose certificate is stated: never the best, which would be a choice made afterwards."""
    return next((at for at, each in enumerate(certificates) if not each.certified), 0)


def final_model_finding(final: Certificate | None) -> Finding | None:
    return Finding.of(final, "From its reserve, and sharing that δ: ") if final else None


def baseline_note(baseline: Baseline | None, unit: str, lead: str = "") -> Note | None:
    if baseline is None:
        return None

    def against(own: float, model: float) -> str:
        return f"{format_risk(own, unit)} against the model's {format_risk(model, unit)}"

    since = f"from task {baseline.first_task:,} on, " * (baseline.first_task > 1)
    sampled = against(baseline.empirical_risk, baseline.model_empirical_risk)
    exact = ""
    if baseline.test_risk is not None and baseline.model_test_risk is not None:
        exact = f", and {against(baseline.test_risk, baseline.model_test_risk)} on all rows"
    return Note(
        f"{lead}Baseline (not a certificate): {since}always predicting {baseline.guess} has a "
        f"risk of {sampled} on the same labelled rows{exact}."
    )
