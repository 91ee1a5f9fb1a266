"""The page about a folder of runs or of daily batches, or about several side by side."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxcl.audit.folder import is_stratified, status_of
from jaxcl.bounds.certificate import Certificate
from jaxcl.bounds.certification import certify
from jaxcl.bounds.plasticity import plasticity
from jaxcl.errors import InputError
from jaxcl.report.audit_report import describe_audit
from jaxcl.report.certificates import (
    ONLY_THE_PAST,
    Gate,
    named_seed,
    premise_blocks,
    run_findings,
    terms_table,
)
from jaxcl.report.document import Block, Document, Finding, Note, Plot, Table
from jaxcl.report.html import to_html
from jaxcl.report.measures import (
    HEADINGS,
    OF_THE_FINAL_MODEL,
    format_measure,
    over_seeds,
    seed_table,
)
from jaxcl.report.plasticity import diagnostics_table, plasticity_finding
from jaxcl.report.plasticity_plot import plasticity_figure
from jaxcl.report.records import flattened, history_section
from jaxcl.report.risk_plots import matrix_figure, risk_figure
from jaxcl.report.statements import final_figures, lead
from jaxcl.store.folder import Folder, Results, read_folder
from jaxcl.store.migrations.runs import former_final

MOST_FOLDERS = 12
MOST_TABULATED_TASKS = 12
FINAL_FIELDS = ("final_model", "certified_forgetting", "certified_gain", "why_no_final")


def html_report(
    folders: Sequence[str | os.PathLike[str]] | os.PathLike[str],
    *,
    max_risk: float | None = None,
    max_age: float | None = None,
    require: str | Sequence[str] = (),
    period: str | None = None,
) -> str:
    """The page for folders that `jaxcl run`, `update` or `sample` made, side by side.

    Args:
        folders: one, or up to 12. A stratified audit has a page of its own, so give it alone.
        max_risk: for a stratified audit, the limit of its verdict. By default its alarm's.
        max_age: and how many days old its evidence may be. By default, its pace decides.
        require: and any requirements beside its own.
        period: `week` or `month`, for its charts. By default, a number of batches.
    """
    folders = [folders] if isinstance(folders, str | os.PathLike) else folders
    if not 0 < len(folders) <= MOST_FOLDERS:
        raise InputError(f"a report compares from 1 to {MOST_FOLDERS} folders.")
    names = [Path(os.path.realpath(folder)).name for folder in folders]
    names = names if len(set(names)) == len(names) else list(map(str, folders))
    stored = {name: read_folder(folder) for name, folder in zip(names, folders, strict=True)}
    audits = sum(map(is_stratified, stored.values()))
    if audits == len(stored) == 1:
        gate = Gate(max_risk, max_age=max_age, require=require)
        return to_html(describe_audit(*stored.popitem(), gate, period))
    if audits or require or (max_risk, max_age, period) != (None, None, None):
        raise InputError(
            "a stratified audit has a report of its own, and only that takes `max_risk`, "
            "`max_age`, `require` and `period`. Give such a folder alone."
        )
    sections = [describe_folder(name, folder) for name, folder in stored.items()]
    return to_html(sections[0] if len(sections) == 1 else _side_by_side(stored, sections))


def describe_folder(name: str, folder: Folder) -> Document:
    warnings, tasks = list(folder.warnings), _tasks(folder)
    if tasks < (planned := folder.configuration.get("experiment", {}).get("tasks", 0)):
        warnings.append(f"only {tasks:,} of {planned:,} tasks are finished.")
    if missing := int(sum(np.sum(r.metrics.get("missing_labels", 0)) for r in folder.results)):
        warnings.append(f"rows with no label, a full loss in a sample: {missing:,}.")
    if pending := sum(results.ledger.provenance.pending for results in folder.results):
        warnings.append(f"samples that wait for their labels: {pending}.")
    nothing = [Finding("No task is finished, so nothing is certified.", "bad")]
    blocks = [
        Note(f"Made by jaxcl {folder.kind}."),
        *(_findings(folder) if tasks else nothing),
        history_section(folder.history),
        Document("Configuration", [Table([], [*_configuration(folder).items()], "records")]),
    ]
    return Document(name, blocks, warnings)


def _tasks(folder: Folder) -> int:
    return max((len(results.ledger) for results in folder.results), default=0)


def _configuration(folder: Folder) -> dict[str, str]:
    return dict(flattened({**folder.configuration, **folder.software}))


def _seeds(folder: Folder) -> tuple[list[Results], list[Certificate], list[dict[str, Any]]]:
    """Those that have finished a task, with their certificates and their figures."""
    results = [each for each in folder.results if len(each.ledger)]
    certificates = [certify(each.ledger) for each in results]
    figures = [
        certificate.as_dict()
        | {"seed": each.seed, "test_risk": each.test_risk}
        | {name: each.state[name] for name in FINAL_FIELDS if name in each.state}
        | final_figures(each.state)
        for each, certificate in zip(results, certificates, strict=True)
    ]
    return results, certificates, figures


def _findings(folder: Folder) -> list[Block]:
    results, certificates, seeds = _seeds(folder)
    named, certificate = results[at := named_seed(certificates)], certificates[at]
    final = certify(named.final) if named.final else former_final(named.state, certificate)
    recent = _recent(folder) if certificate.certified else None
    over = "the tasks so far" + " and over the seeds" * (len(seeds) > 1)
    plot = Plot(lambda: risk_figure(folder), f"The bound and the risk, as means over {over}")
    tables = [seed_table(seeds, certificate, OF_THE_FINAL_MODEL), seed_table(seeds, certificate)]
    *stated, baseline = run_findings(named, certificate, final, len(results))
    return [
        *(lead(seeds, at, certificate) if folder.kind == "run" else []),
        *stated,
        Finding.of(recent, "Recently, and sharing that δ: ") if recent else None,
        Note(ONLY_THE_PAST * (certificate.certified and not final_figures(seeds[at]))),
        baseline,
        Document("Risk and bound over time", [plot]),
        Document("What the bound is made of", [terms_table(certificate)]),
        Document("Seeds", tables) if len(seeds) > 1 else None,
        Document("Premises", premise_blocks(certificate)),
        _plasticity(results),
        _matrix([each for each in results if len(each.ledger) == _tasks(folder)]),
    ]


def _recent(folder: Folder) -> Certificate | None:
    return None if folder.kind == "run" else status_of(folder).recent


def _plasticity(results: Sequence[Results]) -> Document | None:
    """For a run that was asked for diagnostics."""
    if min(len(each.ledger) for each in results) < 2 or not (table := diagnostics_table(results)):
        return None
    plot = Plot(lambda: plasticity_figure(results), "The risk and the diagnostics against tasks")
    return Document("Plasticity", [plasticity_finding(plasticity(results)), plot, table])


def _matrix(results: Sequence[Results]) -> Document | None:
    """The mean accuracies over the seeds or, where those are not known, the mean losses."""
    if not len(results[0].state.get("risk_rows", ())):
        return None
    accuracies = [each.accuracy_matrix for each in results]
    if all(each is not None and np.isfinite(each).all() for each in accuracies):
        name, unit, style = "accuracy", " (%)", ".1f"
        values = 100 * np.mean(np.array(accuracies), axis=0)
    else:
        name, unit, style, tasks = "loss", "", ".4g", len(results[0].ledger)
        values = np.mean([each.state["risk_rows"][1:, :tasks] for each in results], axis=0)
    shown = values if len(values) <= MOST_TABULATED_TASKS else []
    rows = [[str(at), *(format(value, style) for value in row)] for at, row in enumerate(shown, 1)]
    plot = Plot(lambda: matrix_figure(values, name + unit), f"The {name} on each task, after each")
    table = Table(["after \\ on", *(row[0] for row in rows)], rows)
    return Document(f"{name.capitalize()} matrix", [plot, table])


def _side_by_side(folders: Mapping[str, Folder], sections: Sequence[Document]) -> Document:
    def rows(columns: Sequence[Mapping[str, str]]) -> list[list[str]]:
        names = dict.fromkeys(name for column in columns for name in column)
        return [[name, *(column.get(name, "") for column in columns)] for name in names]

    headings, settings = ["", *folders], rows([*map(_configuration, folders.values())])
    differences = Table(headings, [row for row in settings if len(set(row[1:])) > 1], "records")
    note = Note(
        "Each folder's statements hold on their own. Picking the best folder afterwards needs δ "
        "shared among them, with the option configurations."
    )
    blocks: list[Block] = [
        note,
        Table(headings, rows([*map(_headline_figures, folders.values())])),
        Document("Where their configurations differ", [differences], is_folded=True),
    ]
    return Document(f"{len(folders)} folders side by side", [*blocks, *sections])


def _headline_figures(folder: Folder) -> dict[str, str]:
    figures = {"made by": f"jaxcl {folder.kind}", "tasks": f"{_tasks(folder):,}"}
    if not _tasks(folder):
        return figures
    _, certificates, seeds = _seeds(folder)
    named, means = certificates[named_seed(certificates)], over_seeds(seeds)[0]
    figures |= {"seeds": str(len(seeds)), "labels": f"{named.samples:,}"}
    figures |= {"loss": named.loss_phrase or str(named.loss), "δ": f"{named.delta:g}"}
    figures |= {HEADINGS[n]: format_measure(n, mean, named.unit) for n, mean in means.items()}
    if not named.certified:
        figures["certificate"] = f"none (the formula gives {figures['certificate']})"
        figures.pop(HEADINGS["lower"], None)
    if recent := _recent(folder):
        figures["recent certificate"] = recent.rounded()[2] if recent.certified else "none"
    if named.pending:
        figures["batches that wait for labels"] = f"{named.pending:,}"
    return figures
