"""Results as plain text and as JSON."""

import statistics
import textwrap
from collections.abc import Sequence
from typing import Any

from jaxcl.bounds.certificate import MAX_PENDING, Certificate, format_upper
from jaxcl.bounds.certification import certify
from jaxcl.bounds.dependence import dependence_warnings
from jaxcl.bounds.premises import SAMPLINGS
from jaxcl.engine.results import Run

WIDTH = 100
FIRST_WINDOW = "The first window comes before any label, and counts as a full loss."
LATEST_MODEL = ("average_loss", "forgetting", "backward_transfer", "forward_transfer")


def equation_3(run: Run) -> float:
    """The paper's bound on the same ledger, uncapped. It is for comparison, not asserted."""
    return certify(run.ledger, bound="eq3", weighting="task").uncapped


def standard_error(values: Sequence[float]) -> float | None:
    return statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else None


def summarise(runs: Sequence[Run]) -> dict[str, Any]:
    """The object that `jaxcl run --json` prints."""
    seeds: list[dict[str, Any]] = [
        {"seed": run.seed}
        | run.certificate.as_dict()
        | {"test_risk": run.test_risk, "test_risk_standard_error": run.test_risk_standard_error}
        | {"eq3": equation_3(run)}
        | _latest_model(run)
        for run in runs
    ]
    figures = "empirical_risk", "kl", "test_risk", "certificate", "eq3", *LATEST_MODEL
    known = [name for name in figures if seeds[0].get(name) is not None]
    columns = {name: [seed[name] for seed in seeds] for name in known}
    return {
        "seeds": seeds,
        "mean": {name: statistics.fmean(values) for name, values in columns.items()},
        "warnings": [
            *getattr(runs[0].experiment.stream, "warnings", ()),
            *dependence_warnings(runs[0].metrics),
        ],
        "standard_error": {name: standard_error(values) for name, values in columns.items()},
    }


def _latest_model(run: Run) -> dict[str, Any]:
    """The optional figures, which need the latest model tested on earlier tasks."""
    figures: dict[str, Any] = {}
    if run.experiment.matrix:
        figures["accuracy_matrix"] = run.accuracy_matrix.tolist()
        figures |= run.transfer._asdict() if run.tasks > 1 else {}
    if run.has_reserve:
        figures["final_model"] = run.final_certificate.as_dict()
    return figures | {"average_loss": run.average_loss} if figures else {}


def describe_runs(runs: Sequence[Run], summary: dict[str, Any]) -> str:
    """A table with a row per seed, and a sentence that says what is certified."""
    certificates = [run.certificate for run in runs]
    first, certified = certificates[0], all(c.certified for c in certificates)
    scale = first.settings.loss_range

    def cell(name: str, value: float, error: float | None = None) -> str:
        if name == "kl":
            return f"{value:,.1f}" + ("" if error is None else f" ± {error:,.1f}")
        shown = (
            format_upper(value, scale)
            if name in ("certificate", "eq3")
            else format_risk(value, scale)
        )
        return shown + (
            "" if error is None else f" ± {format_risk(error, scale).removesuffix('%')}"
        )

    headings = {
        "empirical_risk": "empirical risk",
        "kl": "log-ratio (nats)" if first.predictor == "drawn" else "KL (nats)",
        "test_risk": "test risk",
        "certificate": "certificate" if certified else "bound (not a certificate)",
        "eq3": "paper's eq. 3",
    }
    if runs[0].test_risk is None:
        del headings["test_risk"]
    rows = [["seed", *headings.values()]]
    for seed in summary["seeds"]:
        errors = {n: None if first.sampling else seed.get(f"{n}_standard_error") for n in headings}
        rows.append([str(seed["seed"]), *(cell(n, seed[n], errors[n]) for n in headings)])
    notes = "In a seed's row, ± is the standard error of the test set."
    if first.sampling is not None:
        notes = "The test risk is exact, over all rows." * ("test_risk" in headings)
    if len(runs) > 1:
        means, errors = summary["mean"], summary["standard_error"]
        rows.append(["mean", *(cell(n, means[n], errors[n]) for n in headings)])
        notes += " In the last row, ± is the standard error over seeds."
        notes += " The mean is a summary; each seed's certificate holds on its own." * certified

    # Never the best seed, which would be a choice made afterwards.
    named = next((run for run in runs if not run.certificate.certified), runs[0])
    sentence = f"{f'Seed {named.seed}: ' if len(runs) > 1 else ''}{named.certificate}"
    if certified:
        notes += " " + SAMPLINGS.get(
            str(first.sampling),
            "The data set is assumed to be an i.i.d. sample that took no part in tuning.",
        )
        if first.sampling is not None:
            notes += f" {FIRST_WINDOW}"
        if named.certificate.value >= scale and first.predictor != "fixed":
            notes += " This bound is vacuous; under the holdout protocol the KL is 0."
    sentences = [wrapped(sentence)]
    if named.has_reserve:
        sentences.append(
            wrapped(f"From its reserve, and sharing that δ: {named.final_certificate}")
        )
    latest = [
        [name.replace("_", " "), cell(name, summary["mean"][name], summary["standard_error"][name])]
        for name in LATEST_MODEL
        if name in summary["mean"]
    ]
    tables = [aligned(table) for table in (rows, latest) if table]
    return "\n\n".join([*tables, *sentences, wrapped(notes.strip())])


def describe_certificate(certificate: Certificate) -> str:
    """The sentence, the terms and the premises."""
    settings, rows = certificate.settings, list(term_rows(certificate).values())
    when = "at every number of tasks" if certificate.holds_at_all_times else "at this number only"
    shared = f" over {settings.configurations} configurations" * (settings.configurations > 1)
    facts = (
        f"Tasks: {certificate.tasks:,}. Bound examples: {certificate.samples:,}. "
        f"Bound: {settings.bound}, δ = {settings.delta:g}{shared}, valid {when}."
    )
    sections = wrapped(str(certificate)), aligned(rows), wrapped(facts)
    return "\n\n".join([*sections, describe_premises(certificate)])


def describe_premises(certificate: Certificate) -> str:
    line = "{number}. [{status}] {statement} {detail}"
    premises = [
        textwrap.fill(
            _printable(line.format(**premise._asdict())),
            WIDTH,
            subsequent_indent="   ",
        )
        for premise in certificate.premises
    ]
    return "\n".join([f"Status: {certificate.premise_summary}.", *premises])


def term_rows(certificate: Certificate) -> dict[str, list[str]]:
    """A label and a figure for each of `Terms` that applies, and for their sum."""
    scale, terms = certificate.settings.largest_loss, certificate.terms
    divergence = "log-ratio" if certificate.predictor == "drawn" else "KL"
    labels = {
        "empirical_risk": "empirical risk",
        **({"monte_carlo": "+ Monte Carlo"} if terms.monte_carlo else {}),
        "confidence": "+ confidence",
        "kl": f"+ {divergence} of {certificate.kl:,.1f} nats",
    }
    rows = {name: [text, format_risk(getattr(terms, name), scale)] for name, text in labels.items()}
    total = "certificate" if certificate.certified else "bound (not a certificate)"
    return rows | {"sum": [total, format_upper(certificate.value, scale)]}


def describe_gate(
    certificate: Certificate | None, limit: float, scope: str = "", max_pending: int = MAX_PENDING
) -> str:
    largest = 1.0 if certificate is None else certificate.settings.largest_loss
    valid = certificate is not None and certificate.certified
    shown = format_upper(certificate.value, largest) if certificate and valid else "nothing"
    wanted = f"{100 * limit:.10g}%" if largest == 1 else f"{limit:.10g}"
    verdict = "passed" if certificate and certificate.meets(limit, max_pending) else "FAILED"
    line = f"Gate {verdict}: {shown} certified{scope}, {wanted} allowed."
    if certificate is not None and certificate.clipped_at is not None:
        line += f" The risk is that of {certificate.loss_phrase}."
    if certificate is not None and certificate.pending:
        line += f" {certificate.end_of_evidence}"
        if certificate.pending > max_pending:
            line += f" That is too old: --max-pending allows {max_pending:,}."
    return _printable(line)


def format_risk(value: float, loss_range: float) -> str:
    return f"{value:,.2%}" if loss_range == 1 else f"{value:.4g}"


def wrapped(text: str) -> str:
    return textwrap.fill(_printable(text), WIDTH)


def _printable(text: str) -> str:
    # Labels come from users' files, and must not drive the terminal.
    return "".join(c if c.isprintable() else "?" for c in text)


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
