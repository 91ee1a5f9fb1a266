"""Fills in what folders and ledgers from earlier versions leave out."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcl.bounds.dependence import failed_by_dependence
from jaxcl.bounds.ledger import Ledger
from jaxcl.bounds.premises import IID, SAMPLE, SEEDED_UPDATE, UPDATE, Provenance

FORMER_WORDS = (
    *("na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "(null)", "none", "nil", "missing"),
    *("?", "-", "--", "–", "—", ".", "#n/a", "#na", "<na>", "\\n"),
)
FORMER_MARKS = sorted(
    {spelled(word) for word in FORMER_WORDS for spelled in (str.lower, str.upper, str.title)}
    | {"NaN", "-NaN", "NaT"}
)
"""What stood for no label, in a folder that names no marks of its own."""


def with_former_marks(kind: str, state: Mapping[str, Any]) -> Mapping[str, Any]:
    """A daily folder's labels keep the meaning that they had."""
    if kind == "sample":
        return {"missing": FORMER_MARKS, **state}
    if kind == "update" and "table" in state:
        return {**state, "table": {"missing": FORMER_MARKS, **state["table"]}}
    return state


def true_accuracies(
    matrix: np.ndarray | None, ledger: Ledger, state: Mapping[str, Any]
) -> np.ndarray | None:
    """Without `error_rows`, the stored matrix is 1 less the certified loss, whichever it was."""
    return matrix if "error_rows" in state or ledger.provenance.loss == "0-1" else None


def with_inferred_origin(ledger: Ledger, kind: str | None = None) -> Provenance:
    """The ledger's provenance, with the origin that its folder's `kind`, or its rows, show."""
    provenance, settings = ledger.provenance, ledger.settings
    # A run plans its number of tasks, and a daily folder cannot.
    if not (provenance.checked and provenance.sampling) or settings.planned_tasks is not None:
        return provenance
    if provenance.sampling == IID:
        origin = UPDATE
    elif kind is not None:
        origin = SAMPLE if kind == "sample" else SEEDED_UPDATE
    else:
        # The first task of `update` is a full loss. What is claimed of it is true of `sample` too.
        is_full = math.isclose(ledger.empirical_risk[0], settings.loss_range, rel_tol=1e-6)
        origin = SEEDED_UPDATE if is_full else SAMPLE
    return dataclasses.replace(provenance, origin=origin)


def completed_provenance(
    ledger: Ledger, metrics: Mapping[str, np.ndarray], folder: Mapping[str, Any]
) -> Provenance:
    """Adds what a folder's content shows of its ledger."""
    kind = folder["kind"]
    known = ledger.provenance if kind == "run" else with_inferred_origin(ledger, kind)
    failed = failed_by_dependence(metrics) | dict(known.failed_premises)
    pending = len(folder["state"].get("pending", ()))
    return dataclasses.replace(known, failed_premises=failed, pending=pending)


def seed_was_given(configuration: Mapping[str, Any]) -> bool:
    """A folder of `update` that does not say may hold 0 as a mere default."""
    return configuration.get("seed_given", bool(configuration["seed"]))
