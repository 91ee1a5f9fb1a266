"""`jaxcl plan`."""

import argparse
from pathlib import Path

from jaxcl.bounds.planner import samples_needed
from jaxcl.bounds.settings import Settings
from jaxcl.cli.parser import JSON, Parser, given
from jaxcl.cli.terminal import show
from jaxcl.daily import labels_needed
from jaxcl.errors import InputError
from jaxcl.options import declared, merged, picked
from jaxcl.report.plans import describe_needs, describe_plan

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
        needs, plan = labels_needed(arguments.predictions, **options), picked(options, PLAN)
        document = describe_needs(needs, **plan, is_regression="loss_range" in options)
    elif "risk" in options:
        plan = {name: options.get(name, option.default) for name, option in PLAN.items()}
        document = describe_plan(samples_needed(**options), **plan)
    else:
        raise InputError("give the --risk that you expect, or a table of predictions.")
    show(document, arguments.json)
    return 0
