"""A sweep's results as plain text and as JSON."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcl.audit.baseline import Baseline
from jaxcl.bounds.certificate import format_lower, format_upper
from jaxcl.bounds.certification import certify
from jaxcl.bounds.dependence import dependence_warnings
from jaxcl.bounds.plasticity import plasticity
from jaxcl.bounds.premises import ONLINE, SAMPLINGS
from jaxcl.engine.results import Run
from jaxcl.engine.transfer import Transfer
from jaxcl.report.baseline import baseline_sentence
from jaxcl.report.plasticity import diagnostics_rows
from jaxcl.report.text import FIRST_WINDOW, aligned, format_risk, wrapped

IID_DATA = "The data set is assumed to be an i.i.d. sample that took no part in tuning."
LATEST_MODEL = ("average_loss", "forgetting", "backward_transfer", "forward_transfer")


def equation_3(run: Run) -> float:
    """The paper's bound on the same ledger, uncapped. It is for comparison, not asserted."""
    return certify(run.ledger, bound="eq3", weighting="task", two_sided=False).uncapped


def standard_error(values: Sequence[float]) -> float | None:
    return statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else None


def summarise(runs: Sequence[Run]) -> dict[str, Any]:
    """The object that `jaxcl run --json` prints."""
    seeds: list[dict[str, Any]] = [
        {"seed": run.seed}
        | run.certificate.as_dict()
        | {"test_risk": run.test_risk, "test_risk_standard_error": run.test_risk_standard_error}
        | {"eq3": equation_3(run)}
        | ({} if run.online_risk is None else {"online_risk": run.online_risk})
        | _latest_model(run)
        | _baseline(run)
        for run in runs
    ]
    figures = "empirical_risk", "kl", "test_risk", "lower", "certificate", "eq3", *LATEST_MODEL
    known = [name for name in (*figures, "online_risk") if seeds[0].get(name) is not None]
    columns = {name: [seed[name] for seed in seeds] for name in known}
    return {
        "seeds": seeds,
        "mean": {name: statistics.fmean(values) for name, values in columns.items()},
        "warnings": [
            *getattr(runs[0].experiment.stream, "warnings", ()),
            *dependence_warnings(runs[0].metrics),
        ],
        "standard_error": {name: standard_error(values) for name, values in columns.items()},
        **({"plasticity": plasticity(runs).as_dict()} if _studies_plasticity(runs[0]) else {}),
    }


def _studies_plasticity(run: Run) -> bool:
    scoring = run.experiment.scoring
    return run.tasks > 1 and (scoring.diagnostics or scoring.fresh is not None)


def _online_sentence(runs: Sequence[Run], risk: float) -> str:
    certificate, mean = runs[0].certificate, ", as a mean over the seeds" * (len(runs) > 1)
    figure = f"Online risk: {format_risk(risk, certificate.is_share)}{mean}."
    if certificate.loss == "0-1":
        figure = f"Online accuracy: {1 - risk:.2%}{mean}."
    if certificate.protocol != ONLINE:
        return f"{figure} It is on training examples, which are reused, so it is no certificate."
    if all(run.audit.first_reuse is None for run in runs):
        return figure
    return (
        f"{figure} Examples were reused, so it is no certificate. To have a holdout certify the "
        "run, give --train in place of --samples."
    )


def _baseline(run: Run) -> dict[str, Any]:
    baseline = Baseline.of(run.ledger, run.metrics)
    return {"baseline": baseline.as_dict()} if baseline else {}


def _latest_model(run: Run) -> dict[str, Any]:
    """The optional figures, which need the latest model tested on earlier tasks."""
    figures: dict[str, Any] = {}
    if run.experiment.matrix:
        figures["risk_matrix"] = run.risk_matrix.tolist()
        # A stored run may lack the accuracies after its earlier tasks.
        if run.has_accuracy and np.isfinite(run.accuracy_matrix).all():
            figures["accuracy_matrix"] = run.accuracy_matrix.tolist()
        if run.tasks > 1:
            transfer = run.transfer._asdict()
            figures |= {name: value for name, value in transfer.items() if np.isfinite(value)}
    if run.has_reserve:
        figures["final_model"] = run.final_certificate.as_dict()
    return figures | {"average_loss": run.average_loss} if figures else {}


def describe_runs(runs: Sequence[Run], summary: dict[str, Any]) -> str:
    """A table with a row per seed, and a sentence that says what is certified."""
    certificates = [run.certificate for run in runs]
    first, certified = certificates[0], all(c.certified for c in certificates)

    def cell(name: str, value: float, error: float | None = None) -> str:
        if name == "kl":
            return f"{value:,.1f}" + ("" if error is None else f" ± {error:,.1f}")
        rounded = {"certificate": format_upper, "eq3": format_upper, "lower": format_lower}
        is_share = first.is_share or (name in Transfer._fields and runs[0].has_accuracy)
        shown = rounded.get(name, format_risk)(value, is_share)
        return shown + (
            "" if error is None else f" ± {format_risk(error, is_share).removesuffix('%')}"
        )

    headings = {
        "empirical_risk": "empirical risk",
        "kl": "log-ratio (nats)" if first.predictor == "drawn" else "KL (nats)",
        "test_risk": "test risk",
        **({} if first.lower is None else {"lower": "lower bound"}),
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
    whose = f"Seed {named.seed}: " * (len(runs) > 1)
    sentence = f"{whose}{named.certificate}"
    if certified:
        notes += " " + SAMPLINGS.get(str(first.sampling), IID_DATA)
        if first.sampling is not None:
            notes += f" {FIRST_WINDOW}"
        if named.certificate.value >= first.settings.loss_range and first.predictor != "fixed":
            notes += " This bound is vacuous; under the holdout protocol the KL is 0."
    notes = " ".join([notes, *named.experiment.outline.notes])
    sentences = [wrapped(sentence)]
    if named.has_reserve:
        sentences.append(
            wrapped(f"From its reserve, and sharing that δ: {named.final_certificate}")
        )
    if baseline := baseline_sentence(Baseline.of(named.ledger, named.metrics), first.is_share):
        sentences.append(wrapped(whose + baseline))
    latest = [
        [name.replace("_", " "), cell(name, summary["mean"][name], summary["standard_error"][name])]
        for name in LATEST_MODEL
        if name in summary["mean"]
    ]
    if "online_risk" in summary["mean"]:
        sentences.append(wrapped(_online_sentence(runs, summary["mean"]["online_risk"])))
    if "plasticity" in summary:
        sentences.append(wrapped(f"With a δ of its own: {summary['plasticity']['statement']}"))
    tables = [aligned(table) for table in (rows, latest, diagnostics_rows(runs)) if table]
    return "\n\n".join([*tables, *sentences, wrapped(notes.strip())])
