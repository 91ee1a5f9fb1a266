"""What older ledgers leave out, in a file of their own or in a folder."""

import dataclasses
import math
from typing import Any

from jaxcl.bounds.dependence import failed_by_dependence
from jaxcl.bounds.ledger import Ledger
from jaxcl.bounds.premises import IID, SAMPLE, SEEDED_UPDATE, SUBSET, UPDATE, Provenance

FORMER_SCORED = "premises checked"
"""The status, in a ledger file of format 1, of rows that jaxcl scored."""


def as_format_1(cells: dict[str, Any]) -> dict[str, Any]:
    """A ledger's settings as they were written, by which an unedited copy is known."""
    status = cells["jaxcl_status"].replace("scored by jaxcl", FORMER_SCORED)
    kept = {name: cells[name] for name in cells if name not in ("jaxcl_digest", "jaxcl_columns")}
    return kept | {"jaxcl_format": 1, "jaxcl_status": status}


def unlisted_columns(provenance: Provenance) -> list[str]:
    """Format 1 lists no columns, but jaxcl has always weighted a subset by its window's rows."""
    return ["weight"] * (provenance.checked and provenance.sampling == SUBSET)


def with_inferred_origin(ledger: Ledger) -> Provenance:
    """The provenance of a file that names no origin, with the one that its rows show."""
    provenance, settings = ledger.provenance, ledger.settings
    # A run plans its number of tasks, and a daily folder cannot.
    if not (provenance.checked and provenance.sampling) or settings.planned_tasks is not None:
        return provenance
    # The first task of `update` is a full loss. What is claimed of it is true of `sample` too.
    is_full = math.isclose(ledger.empirical_risk[0], settings.loss_range, rel_tol=1e-6)
    origin = _origin(UPDATE if is_full else SAMPLE, provenance.sampling)
    return dataclasses.replace(provenance, origin=origin)


def with_completed_results(content: dict[str, Any]) -> dict[str, Any]:
    return content | {"results": [_completed(each, content) for each in content["results"]]}


def _completed(results: dict[str, Any], folder: dict[str, Any]) -> dict[str, Any]:
    known = dict(results["ledger"]["provenance"])
    if "origin" not in known:
        failed = {str(n): why for n, why in failed_by_dependence(results["metrics"]).items()}
        known["failed_premises"] = failed | known["failed_premises"]
        known["pending"] = len(folder["state"].get("pending", ()))
        if folder["kind"] != "run" and known["checked"] and known.get("sampling"):
            known["origin"] = _origin(folder["kind"], known["sampling"])
    # Without `error_rows`, the stored matrix is 1 less the certified loss, whichever it was.
    is_accuracy = "error_rows" in results["state"] or known["loss"] == "0-1"
    return results | {
        "ledger": results["ledger"] | {"provenance": known},
        "accuracy_matrix": results["accuracy_matrix"] if is_accuracy else None,
    }


def _origin(kind: str, sampling: str) -> str:
    """Until ledgers named their origin, `update` always drew with a seed."""
    return UPDATE if sampling == IID else SAMPLE if kind == SAMPLE else SEEDED_UPDATE
