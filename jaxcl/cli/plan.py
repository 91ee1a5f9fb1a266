"""`jaxcl plan`."""

import argparse
from pathlib import Path
from typing import Any

from jaxcl.bounds.planner import samples_needed
from jaxcl.bounds.settings import Settings
from jaxcl.cli.parser import JSON, Parser, given
from jaxcl.cli.terminal import print_json
from jaxcl.daily import labels_needed
from jaxcl.errors import InputError
from jaxcl.options import declared, merged, picked
from jaxcl.report.audit_text import describe_needs

PLAN = declared(samples_needed, "slack", "risk", "tasks", "kl", "tuned")
UNPLANNED = [name for name in declared(Settings) if name.startswith(("planned_", "weighting"))]
OF_A_LEDGER = merged(PLAN, Settings, without=UNPLANNED)
OF_AN_AUDIT = merged(
    picked(PLAN, ("slack", "tasks")), labels_needed, without=["alarm_above", "bound", "lam"]
)


def add_arguments(parser: Parser) -> None:
    text = "A typical batch, to plan a stratified audit."
    parser.add_argument("predictions", type=Path, nargs="?", help=text)
    parser.add_options(OF_A_LEDGER, JSON)
    parser.add_topic("audit", "topics", "With a table of predictions.", OF_AN_AUDIT)


def execute(arguments: argparse.Namespace) -> int:
    is_audit = arguments.predictions is not None
    options = given(arguments, OF_AN_AUDIT if is_audit else OF_A_LEDGER)
    for name, value in given(arguments, [*OF_A_LEDGER, *OF_AN_AUDIT]).items():
        if value and name not in options:
            remedy = "is for a plan without" if is_audit else "needs"
            raise InputError(f"`{name}` {remedy} a table of predictions.")
    if not options.keys() >= {"slack", "tasks"}:
        raise InputError("give the --slack that you can bear, and the number of --tasks.")
    if is_audit:
        return _plan_audit(arguments, options)
    if "risk" not in options:
        raise InputError("give the --risk that you expect, or a table of predictions.")
    return _plan_ledger(arguments, options)


def _plan_audit(arguments: argparse.Namespace, options: dict[str, Any]) -> int:

    needs = labels_needed(arguments.predictions, **options)
    if arguments.json:
        print_json({"needs": [need._asdict() for need in needs]} | picked(options, PLAN))
    else:
        print(describe_needs(needs, arguments.tasks, is_regression="loss_range" in options))
    return 0


def _plan_ledger(arguments: argparse.Namespace, options: dict[str, Any]) -> int:

    plan = {name: options.get(name, option.default) for name, option in PLAN.items()}
    each = samples_needed(**options)
    total = each * arguments.tasks
    if arguments.json:
        print_json({"samples_per_task": each, "samples": total} | plan)
        return 0
    print(
        f"Label {each:,} examples a task, {total:,} in all. An empirical risk of "
        f"{arguments.risk:g} then certifies at most {arguments.risk + arguments.slack:g}."
    )
    if arguments.tuned:
        print(
            f"Certify with --planned-samples {total} --planned-risk {arguments.risk} "
            f"--planned-kl {plan['kl']}."
        )
    return 0
