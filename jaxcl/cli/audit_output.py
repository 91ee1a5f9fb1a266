"""Prints a stratified audit's status, and turns its verdict into an exit status."""

import argparse
from typing import TYPE_CHECKING, Any

from jaxcl.cli.daily_output import OTHER_AGE, print_status
from jaxcl.cli.gate import evidence_limits
from jaxcl.cli.terminal import NOT_MET, print_json, warn
from jaxcl.errors import InputError

if TYPE_CHECKING:
    from jaxcl.daily import AuditStatus, Status

UNDECIDED = 4


def check_verdict_flag(arguments: argparse.Namespace, makes_one: bool = False) -> None:
    """Before anything is saved. `makes_one` is whether a new folder would be stratified."""
    from jaxcl.audit.folder import is_stratified
    from jaxcl.store.folder import find_folder

    if not arguments.three_way:
        return
    if arguments.max_risk is None:
        raise InputError("--three-way is part of a gate: give --max-risk too.")
    stored = find_folder(arguments.folder)
    if not (makes_one if stored is None else is_stratified(stored)):
        raise InputError("--three-way needs a lower bound: use a folder made with --stratified.")


def print_any_status(status: "Status", arguments: argparse.Namespace, learns: bool = False) -> int:
    """Returns the exit status. Without a gate it is 0, whatever the verdict and the alarm."""
    from jaxcl.daily import AuditStatus

    if not isinstance(status, AuditStatus):
        return print_status(status, arguments, learns)
    limits = evidence_limits(arguments)
    outcome = print_audit(status, arguments.max_risk, limits, arguments.json, learns)
    undecided = UNDECIDED if arguments.three_way else NOT_MET
    return {None: 0, "good": 0, "bad": NOT_MET, "undecided": undecided}[outcome]


def print_audit(
    status: "AuditStatus", limit: float | None, limits: dict[str, Any], as_json: bool, learns: bool
) -> str | None:
    """Returns the gate's outcome, if there is one."""
    from jaxcl.report.audit_text import describe_audit, verdict_of

    verdict = verdict_of(status, limit, **limits)
    outcome = None if limit is None or verdict is None else verdict.outcome
    stale = status.recency.why_stale(limits.get("max_age"))
    warn(status.warnings)
    if as_json:
        gate = {"max_risk": limit, "passed": outcome and outcome == "good", "stale": stale}
        print_json(
            status.as_dict() | gate | {"verdict": None if verdict is None else verdict._asdict()}
        )
    else:
        print(describe_audit(status, verdict, learns, limits.get("max_age")))
        if outcome == "undecided" and stale:
            print(f"\n{OTHER_AGE}")
    return outcome
