"""One self-contained HTML page about folders."""

import base64
import os
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from jaxcl.audit.baseline import Baseline
from jaxcl.audit.folder import is_stratified, status_of
from jaxcl.bounds.certificate import Certificate, describe_clipping, format_lower, format_upper
from jaxcl.bounds.certification import certify
from jaxcl.bounds.plasticity import plasticity
from jaxcl.errors import InputError
from jaxcl.report import plots
from jaxcl.report.audit_page import audit_page
from jaxcl.report.baseline import baseline_sentence
from jaxcl.report.daily import recent_sentence
from jaxcl.report.plasticity import diagnostics_rows, plasticity_figure
from jaxcl.report.text import format_risk, term_rows
from jaxcl.store.folder import Event, Folder, Results, read_folder

GENERATOR = '<meta name="generator" content="jaxcl report">'
MOST_FOLDERS = 12
HASH_DIGITS = 16
MOST_TABULATED_TASKS = 12


def html_report(
    folders: Sequence[str | os.PathLike[str]],
    *,
    max_risk: float | None = None,
    max_age: float | None = None,
) -> str:
    """The page for folders that `jaxcl run`, `update` or `sample` made, side by side.

    A stratified audit has a page of its own, whose verdict is against `max_risk`, on evidence of
    at most `max_age` days.
    """
    if not 0 < len(folders) <= MOST_FOLDERS:
        raise InputError(f"a report compares from 1 to {MOST_FOLDERS} folders.")
    names = [Path(os.path.realpath(folder)).name for folder in folders]
    names = names if len(set(names)) == len(names) else list(map(str, folders))
    stored = {name: read_folder(folder) for name, folder in zip(names, folders, strict=True)}
    if (max_risk, max_age) != (None, None) or any(is_stratified(each) for each in stored.values()):
        return render("audit.html", **audit_page(stored, max_risk, max_age))
    sections = [_section(name, folder) for name, folder in stored.items()]
    comparison = None
    if len(sections) > 1:
        scored = {name: f.results for name, f in stored.items() if _tasks(f)}
        comparison = {
            "rows": _side_by_side([section["figures"] for section in sections]),
            "differences": [
                row
                for row in _side_by_side([section["configuration"] for section in sections])
                if len(set(row[1:])) > 1
            ],
            "plot": embedded(plots.comparison_figure(scored)) if scored else None,
        }
    return render("page.html", sections=sections, comparison=comparison)


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxcl.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template(template).render(values)


def _tasks(folder: Folder) -> int:
    return max((len(results.ledger) for results in folder.results), default=0)


def _section(name: str, folder: Folder) -> dict[str, Any]:
    section: dict[str, Any] = {
        "name": name,
        "kind": folder.kind,
        "warnings": list(folder.warnings),
        "history_columns": [column.replace("_", " ") for column in Event._fields],
        "history": [
            event._replace(data_hash=event.data_hash and event.data_hash[:HASH_DIGITS])
            for event in reversed(folder.history)
        ],
        "configuration": dict(_flat({**folder.configuration, **folder.software})),
        "certificate": None,
        "figures": {"made by": f"jaxcl {folder.kind}", "tasks": f"{_tasks(folder):,}"},
    }
    planned = folder.configuration.get("experiment", {}).get("tasks", 0)
    if _tasks(folder) < planned:
        section["warnings"].append(f"only {_tasks(folder):,} of {planned:,} tasks are finished.")
    if missing := int(sum(np.sum(r.metrics.get("missing_labels", 0)) for r in folder.results)):
        section["warnings"].append(f"rows with no label, a full loss in a sample: {missing:,}.")
    if pending := sum(results.ledger.provenance.pending for results in folder.results):
        section["warnings"].append(f"samples that wait for their labels: {pending}.")
    return section | (_certified(folder, section["figures"]) if _tasks(folder) else {})


def _certified(folder: Folder, figures: dict[str, str]) -> dict[str, Any]:
    results = [each for each in folder.results if len(each.ledger)]
    certificates = [certify(each.ledger) for each in results]
    # Never the best seed, which would be a choice made afterwards.
    named = next((i for i, each in enumerate(certificates) if not each.certified), 0)
    certificate, is_share = certificates[named], certificates[named].is_share
    status = None if folder.kind == "run" else status_of(folder)

    def row(chosen: Sequence[int]) -> dict[str, str]:
        def mean(values: Sequence[Any]) -> float:
            return statistics.fmean(values[i] for i in chosen)

        tested = [each.test_risk for each in results]
        bound = format_upper(mean([each.value for each in certificates]), is_share)
        valid = all(certificates[i].certified for i in chosen)
        return {
            "empirical risk": format_risk(mean([c.empirical_risk for c in certificates]), is_share),
            "test risk": "unknown" if None in tested else format_risk(mean(tested), is_share),
            "KL (nats)": f"{mean([each.kl for each in certificates]):,.1f}",
            "certificate": bound if valid else f"none (the formula gives {bound})",
        }

    figures = figures | {"seeds": str(len(results)), "labels": f"{certificate.samples:,}"}
    figures |= {
        "loss": certificate.loss_phrase or str(certificate.loss),
        "δ": f"{certificate.settings.delta:g}",
    }
    figures |= row(range(len(results)))
    if status is not None and status.recent is not None:
        bound = format_upper(status.recent.value, is_share)
        figures["recent certificate"] = bound if status.recent.certified else "none"
    if certificate.pending:
        figures["batches that wait for labels"] = f"{certificate.pending:,}"
    total = max(sum(certificate.terms), np.finfo(float).tiny)
    recent = folder.configuration.get("recent") if status else None
    return {
        "certificate": certificate,
        "seed": results[named].seed if len(results) > 1 else None,
        "seeds": [{"seed": str(r.seed)} | row([i]) for i, r in enumerate(results)],
        "recent": recent_sentence(status) if status else "",
        "baseline": baseline_sentence(
            Baseline.of(results[named].ledger, results[named].metrics), is_share
        ),
        "final_model": _final_model(results[named].state.get("final_model"), certificate),
        "figures": figures,
        "terms": term_rows(certificate),
        "shares": {name: 100 * term / total for name, term in certificate.terms._asdict().items()},
        "plot": embedded(plots.risk_figure(results, recent=recent)),
        "matrix": _matrix([each for each in results if len(each.ledger) == _tasks(folder)]),
        "plasticity": _plasticity(results),
    }


def _plasticity(results: Sequence[Results]) -> dict[str, Any] | None:
    """For a run that was asked for diagnostics."""
    if min(len(each.ledger) for each in results) < 2 or not (rows := diagnostics_rows(results)):
        return None
    plot = embedded(plasticity_figure(results))
    return {"statement": str(plasticity(results)), "plot": plot, "rows": rows}


def _final_model(stored: dict[str, Any] | None, beside: Certificate) -> dict[str, Any] | None:
    """A stored sentence may leave out that its loss is clipped, or give any loss in percent."""
    if stored is None:
        return None
    statement = stored["statement"]
    if beside.clipped_at is not None and "clipped_at" not in stored:
        phrase = describe_clipping(stored["loss"], beside.clipped_at, None)
        statement = statement.replace(f"({stored['loss']})", f"({phrase})", 1)

    def claim(is_share: bool) -> str:
        upper = format_upper(stored["certificate"], is_share)
        if stored.get("lower") is None:
            return f"is at most {upper},"
        return f"is between {format_lower(stored['lower'], is_share)} and {upper},"

    return stored | {"statement": statement.replace(claim(True), claim(beside.is_share), 1)}


def _matrix(results: Sequence[Results]) -> dict[str, Any] | None:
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
    small = len(values) <= MOST_TABULATED_TASKS
    cells = [[format(value, style) for value in row] for row in values] if small else []
    plot = embedded(plots.matrix_figure(values, name + unit))
    return {"name": name, "plot": plot, "cells": cells}


def embedded(figure: Figure) -> str:
    return "data:image/png;base64," + base64.b64encode(plots.png(figure)).decode()


def _flat(entries: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in entries.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        elif value not in (None, []):
            yield prefix + name, _text(value)


def _text(value: Any) -> str:
    if not isinstance(value, list):
        return str(value)
    return ", ".join(f"({_text(v)})" if isinstance(v, list) else str(v) for v in value)


def _side_by_side(columns: Sequence[Mapping[str, str]]) -> list[list[str]]:
    names = dict.fromkeys(name for column in columns for name in column)
    return [[name, *(column.get(name, "") for column in columns)] for name in names]
