"""A sweep described: what `jaxcl run` prints, and what it saves beside its ledgers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxcl.audit.baseline import Baseline
from jaxcl.bounds.certification import certify
from jaxcl.bounds.dependence import dependence_warnings
from jaxcl.bounds.plasticity import plasticity
from jaxcl.bounds.premises import BLOCKS, ONLINE, SAMPLINGS
from jaxcl.bounds.rounding import SHARE
from jaxcl.engine.results import Run
from jaxcl.report.certificates import FIRST_WINDOW, IID_DATA, named_seed, run_findings
from jaxcl.report.document import Block, Document, Note, Table, sentences
from jaxcl.report.measures import (
    HEADINGS,
    OF_ACCURACIES,
    OF_THE_FINAL_MODEL,
    format_measure,
    over_seeds,
    seed_table,
)
from jaxcl.report.plasticity import diagnostics_table, plasticity_finding
from jaxcl.report.statements import final_figures, lead
from jaxcl.store.checkpoints import FORMAT_VERSION
from jaxcl.store.files import json_bytes, write_together
from jaxcl.store.folder import read_folder

LATEST_MODEL = ("average_loss", *OF_ACCURACIES)
AS_IN_THE_PAPER: dict[str, Any] = {
    "bound": "eq3",
    "weighting": "task",
    "two_sided": False,
    "share": 1,
}


def describe_sweep(runs: Sequence[Run]) -> Document:
    """A table with a row for each seed, and the sentences that say what is certified."""
    seeds, first = list(map(_fields_of, runs)), runs[0]
    means, errors = over_seeds(seeds)
    scoring = first.experiment.scoring
    warnings = [*first.experiment.outline.warnings, *dependence_warnings(first.metrics)]
    fields = {"seeds": seeds, "mean": means, "standard_error": errors, "warnings": warnings}
    named = runs[at := named_seed([run.certificate for run in runs])]
    final = None if named.why_no_final else named.final_certificate

    def latest(name: str) -> list[str]:
        own = SHARE if name in OF_ACCURACIES and first.has_accuracy else named.certificate.unit
        return [HEADINGS[name], format_measure(name, means[name], own, errors[name])]

    blocks: list[Block] = [
        *lead(seeds, at, named.certificate),
        seed_table(seeds, named.certificate, OF_THE_FINAL_MODEL) if len(runs) > 1 else None,
        seed_table(seeds, named.certificate),
        Table([], [latest(name) for name in LATEST_MODEL if name in means]),
        diagnostics_table(runs),
        *run_findings(named, named.certificate, final, len(runs)),
        Note(_online_sentence(runs, means)),
    ]
    if first.tasks > 1 and (scoring.diagnostics or scoring.fresh is not None):
        verdict = plasticity(runs)
        fields["plasticity"] = verdict.as_dict()
        blocks.append(plasticity_finding(verdict))
    return Document("", [*blocks, _notes(named, len(runs))], warnings, fields)


def save_summary(folder: Path, summary: Document, title: str) -> None:
    """Writes `describe_sweep`'s fields, and the plots, into the runs' folder."""
    # matplotlib takes half a second to import, which a run without a folder is spared.
    from jaxcl.report.plasticity_plot import plasticity_figure
    from jaxcl.report.plots import png
    from jaxcl.report.risk_plots import risk_figure

    stored = read_folder(folder)
    files = {
        "summary.json": json_bytes({"format": FORMAT_VERSION, **summary.fields}),
        "risk.png": png(risk_figure(stored, title)),
    }
    if "plasticity" in summary.fields:
        files["plasticity.png"] = png(plasticity_figure(stored.results))
    write_together({folder / name: content for name, content in files.items()})


def _fields_of(run: Run) -> dict[str, Any]:
    """A seed's part of the JSON. A figure that needs an option is left out without it."""
    fields = {
        "seed": run.seed,
        **run.certificate.as_dict(),
        "test_risk": run.test_risk,
        "test_risk_standard_error": run.test_risk_standard_error,
        # The paper's bound on the same ledger is for comparison, and is not asserted.
        "eq3": certify(run.ledger, **AS_IN_THE_PAPER).uncapped,
    }
    if run.online_risk is not None:
        fields["online_risk"] = run.online_risk
    if run.experiment.options.anytime:
        curve = {name: values.tolist() for name, values in run.anytime_accuracy._asdict().items()}
        fields |= {"anytime_accuracy": curve, "anytime_auc": run.anytime_auc}
    if run.experiment.matrix:
        fields["risk_matrix"] = run.risk_matrix.tolist()
        # A stored run may lack the accuracies after its earlier tasks.
        if run.has_accuracy and np.isfinite(run.accuracy_matrix).all():
            fields["accuracy_matrix"] = run.accuracy_matrix.tolist()
            fields["average_incremental_accuracy"] = run.average_incremental_accuracy
        if run.tasks > 1:
            fields |= {
                n: value for n, value in run.transfer._asdict().items() if np.isfinite(value)
            }
    fields |= run.final_fields()
    fields |= final_figures(fields)
    if run.experiment.matrix or run.has_reserve:
        fields["average_loss"] = run.average_loss
    if baseline := Baseline.of(run.ledger, run.metrics):
        fields["baseline"] = baseline.as_dict()
    return fields


def _online_sentence(runs: Sequence[Run], means: Mapping[str, float]) -> str:
    if (risk := means.get("online_risk")) is None:
        return ""
    certificate, mean = runs[0].certificate, ", as a mean over the seeds" * (len(runs) > 1)
    figure = f"Online risk: {format_measure('online_risk', risk, certificate.unit)}{mean}."
    if certificate.loss == "0-1":
        figure = f"Online accuracy: {1 - risk:.2%}{mean}."
    if certificate.protocol != ONLINE:
        return f"{figure} It is on training examples, which are reused, so it is no certificate."
    if all(run.audit.first_reuse is None for run in runs):
        return figure
    return (
        f"{figure} Examples were reused, so it is no certificate. To have a holdout certify the "
        "run, give `train` in place of `samples`."
    )


def _notes(named: Run, seeds: int) -> Note:
    certificate, is_table = named.certificate, named.certificate.sampling is not None
    tested = "In a seed's row, ± is the standard error of the test set."
    tested = "The test risk is exact, over all rows." if is_table else tested
    said = [
        tested * (named.test_risk is not None),
        "A mean has its standard error over seeds." * (seeds > 1),
    ]
    if certificate.certified:
        starts_blind = is_table and certificate.protocol != BLOCKS
        said += [SAMPLINGS.get(str(certificate.sampling), IID_DATA), FIRST_WINDOW * starts_blind]
    return Note(sentences(*said, *named.experiment.outline.notes))
