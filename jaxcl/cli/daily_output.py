"""What `update`, `sample` and `record` share: their flags, and how they print a status."""

import argparse
import dataclasses
from typing import TYPE_CHECKING, Any

from jaxcl.cli.gate import evidence_limits
from jaxcl.cli.terminal import NOT_MET, print_json, warn
from jaxcl.errors import InputError

if TYPE_CHECKING:
    from jaxcl.bounds.certificate import Certificate
    from jaxcl.daily import Status

RECENT = " over the recent tasks"
OTHER_AGE = "Give the folder new batches. --max-age DAYS sets another limit, and inf none."


def check_gate(arguments: argparse.Namespace) -> None:
    """Before anything is saved, so that a bad limit changes nothing."""
    from jaxcl.store.folder import find_folder

    evidence_limits(arguments)
    if (limit := arguments.max_risk) is None:
        return
    largest = getattr(arguments, "loss_range", None) or 1.0
    if (stored := find_folder(arguments.folder)) is not None:
        largest = max((r.ledger.settings.loss_range for r in stored.results), default=1)
    if not 0 <= limit <= largest:
        raise InputError(f"--max-risk {limit:g} is outside [0, {largest:g}]. Write 5% as 0.05.")


def gate_line(
    certificate: "Certificate | None",
    limit: float,
    scope: str,
    waiting: dict[str, Any],
    stale: str | None,
) -> str:
    from jaxcl.report.text import describe_gate

    if stale:
        return f"Gate FAILED: {stale} {OTHER_AGE}"
    certificate = certificate and dataclasses.replace(certificate, stale=False)  # By --max-age.
    return describe_gate(certificate, limit, scope, **waiting)


def print_status(status: "Status", arguments: argparse.Namespace, learns: bool = False) -> int:
    """Returns the exit status."""
    from jaxcl.report.daily import describe_status

    limit, waiting = arguments.max_risk, evidence_limits(arguments)
    passed = None if limit is None else status.meets(limit, **waiting)
    stale = status.recency.why_stale(waiting.pop("max_age", None))
    warn(status.warnings)
    if arguments.json:
        print_json(status.as_dict() | {"max_risk": limit, "passed": passed, "stale": stale})
    else:
        print(describe_status(status, learns))
        if limit is not None:
            print(f"\n{gate_line(status.recent, limit, RECENT, waiting, stale)}")
    return NOT_MET if passed is False else 0
