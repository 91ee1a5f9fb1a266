"""A certificate described: its terms, its premises, its gate, and what is said beside it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from jaxcl.audit.baseline import Baseline
from jaxcl.bounds.certificate import MAX_PENDING, Certificate
from jaxcl.bounds.rounding import format_limit
from jaxcl.report.document import Block, Cell, Document, Finding, Items, Note, Table, sentences
from jaxcl.report.measures import NO_CERTIFICATE, format_risk

FIRST_WINDOW = "The first window comes before any label, and counts as a full loss."
IID_DATA = "The data set is assumed to be an i.i.d. sample that took no part in tuning."
OTHER_AGE = "Give the folder new batches. `max_age=DAYS` sets another limit, and inf none."
ONLY_THE_PAST = "This covers past predictions, and neither the latest model nor future tasks."


class Gate(NamedTuple):
    """What a release must meet, as in `Status.meets`. Without `max_risk` there is no gate."""

    max_risk: float | None = None
    max_pending: int = MAX_PENDING
    max_age: float | None = None
    require: Sequence[str] = ()
    """For a stratified audit, beside the folder's own. Either makes a gate too."""


NO_GATE = Gate()


def describe_certificate(
    certificate: Certificate,
    warnings: Sequence[str] = (),
    gate: Gate = NO_GATE,
    stale: str | None = None,
) -> Document:
    """What `jaxcl certify` prints. `stale` says why the evidence is too old for the gate."""
    settings, finding = certificate.settings, gate_finding(certificate, gate, stale)
    passed = finding and finding.tone == "good"
    when = "at every number of tasks" if certificate.holds_at_all_times else "at this number only"
    if certificate.bound != settings.function.name:
        when = "at this size, which was planned"
    shared = f" over {settings.configurations} configurations" * (settings.configurations > 1)
    shared += f", of which {settings.share:.3g} is for this statement" * (settings.share < 1)
    facts = (
        f"Tasks: {certificate.tasks:,}. Bound examples: {certificate.samples:,}. "
        f"Bound: {certificate.bound}, δ = {settings.delta:g}{shared}, valid {when}."
    )
    blocks = [certificate, terms_table(certificate), facts, *premise_blocks(certificate), finding]
    fields = {"max_risk": gate.max_risk, "passed": passed, "stale": stale, "warnings": warnings}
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
    rows = [[label, format_risk(term, certificate.unit)] for label, term in labelled.items()]
    rows.append(["certificate" if certificate.certified else NO_CERTIFICATE, upper])
    return Table([], [*rows, ["lower bound", lower]] if lower else rows)


def premise_blocks(certificate: Certificate) -> list[Block]:
    entries = [Cell(f"[{p.status}] {p.statement}", p.detail) for p in certificate.premises]
    return [Note(f"Status: {certificate.premise_summary}."), Items(entries, numbered=True)]


def gate_finding(
    certificate: Certificate | None, gate: Gate, stale: str | None = None, scope: str = ""
) -> Finding | None:
    """`good` if it passes. `stale` is by the gate's `max_age`, and overrules the usual age."""
    if gate.max_risk is None:
        return None
    if certificate is None:
        return Finding("Gate FAILED: nothing is certified.", "bad")
    passed = replace(certificate, stale=bool(stale)).meets(gate.max_risk, gate.max_pending)
    shown = certificate.rounded()[2] if certificate.certified else "nothing"
    allowed, is_late = (
        format_limit(gate.max_risk, certificate.unit),
        certificate.pending > gate.max_pending,
    )
    said = sentences(
        f"Gate {'passed' if passed else 'FAILED'}: {shown} certified{scope}, {allowed} allowed.",
        f"The risk is that of {certificate.loss_phrase}." * (certificate.clipped_at is not None),
        stale and f"{stale} {OTHER_AGE}",
        certificate.end_of_evidence,
        f"That is too old: `max_pending` allows {gate.max_pending:,}." * is_late,
    )
    return Finding(said, "good" if passed else "bad")


def named_seed(certificates: Sequence[Certificate]) -> int:
    """Whose statements are spelled out: the first seed's, unless another has a failed premise."""
    return next((at for at, each in enumerate(certificates) if not each.certified), 0)


def run_findings(
    run: Any, certificate: Certificate, final: Certificate | None, seeds: int
) -> list[Block]:
    """In full, for the `named_seed` among so many. `run` is a `Run`, or its stored `Results`."""
    whose = f"Seed {run.seed}: " * (seeds > 1)
    return [
        Finding.of(final, whose) if final and final.certified else None,
        Finding.of(certificate, whose),
        baseline_note(Baseline.of(run.ledger, run.metrics), certificate.unit, whose),
    ]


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
