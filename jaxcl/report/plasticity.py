"""Plasticity described: the verdict, and each layer's diagnostics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcl.bounds.certification import certify
from jaxcl.bounds.plasticity import WINDOWS, Plasticity
from jaxcl.bounds.rounding import SHARE
from jaxcl.report.document import Document, Finding, Table

DIAGNOSTICS = {
    "dead_units": "dead units",
    "effective_rank": "effective rank",
    "weight_norm": "weight norm",
    "gradient_norm": "gradient norm",
    "fresh_gap": "gap to a fresh network",
}


def describe_plasticity(verdict: Plasticity, warnings: Sequence[str] = ()) -> Document:
    """What `jaxcl plasticity` prints."""
    fields = verdict.as_dict() | {"warnings": list(warnings)}
    return Document("", [Finding(str(verdict))], warnings, fields)


def plasticity_finding(verdict: Plasticity) -> Finding:
    """For a place beside a certificate."""
    return Finding(f"With a δ of its own: {verdict}")


def diagnostics_table(runs: Sequence[Any]) -> Table | None:
    """A row for each diagnostic, on the first and the last quarter of the tasks."""
    means, rows = mean_metrics(runs), []
    of_risk = certify(runs[0].ledger).unit if "fresh_gap" in means else ""
    for kind, heading in DIAGNOSTICS.items():
        form = ".1%" if unit_of_curve(kind, of_risk) == SHARE else ".3g"
        for layer, values in layers_of(kind, means).items():
            count = max(len(values) // WINDOWS, 1)
            cells = (format(part.mean(), form) for part in (values[:count], values[-count:]))
            rows.append([f"{heading}, {layer}" if layer else heading, *cells])
    return Table(["", "early tasks", "late tasks"], rows) if rows else None


def unit_of_curve(kind: str, of_risk: str) -> str:
    return {"risk": of_risk, "fresh_gap": of_risk, "dead_units": SHARE}.get(kind, "")


def layers_of(kind: str, metrics: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The metrics that are named `kind/layer`, by layer."""
    named = ((name.partition("/"), values) for name, values in metrics.items())
    return {layer: values for (own, _, layer), values in named if own == kind}


def mean_metrics(runs: Sequence[Any]) -> dict[str, np.ndarray]:
    """Over the tasks that all the runs have finished. A bare ledger has only its risks."""
    each = [
        getattr(run, "metrics", None)
        or {"empirical_risk": getattr(run, "ledger", run).empirical_risk}
        for run in runs
    ]
    tasks = min(len(metrics["empirical_risk"]) for metrics in each)
    shared = (name for name in each[0] if all(name in metrics for metrics in each))
    return {name: np.mean([metrics[name][:tasks] for metrics in each], axis=0) for name in shared}
