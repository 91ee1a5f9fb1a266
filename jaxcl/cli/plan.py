"""`jaxcl plan`."""

import argparse
from pathlib import Path

from jaxcl.bounds.planner import samples_needed
from jaxcl.bounds.settings import Settings
from jaxcl.cli.parser import JSON, Parser, given
from jaxcl.cli.terminal import show
from jaxcl.daily import labels_needed, time_to_alarm
from jaxcl.errors import InputError
from jaxcl.options import declared, merged, picked
from jaxcl.report.plans import describe_needs, describe_plan, describe_rises

PLAN = declared(samples_needed, "slack", "risk", "tasks", "kl", "tuned")
UNPLANNED = [name for name in declared(Settings) if name.startswith(("planned_", "weighting"))]
OF_A_LEDGER = merged(PLAN, Settings, without=UNPLANNED)
OF_AN_AUDIT = merged(picked(PLAN, ("slack", "tasks")), labels_needed, without=["bound", "lam"])
OF_AN_ALARM = declared(time_to_alarm, "rise_to", "within", "labelled")


def add_arguments(parser: Parser) -> None:
    text = "A typical batch, to plan a stratified audit."
    parser.add_argument("predictions", type=Path, nargs="?", help=text)
    parser.add_options(OF_A_LEDGER, JSON)
    parser.add_topic("audit", "topics", "With a table of predictions.", OF_AN_AUDIT)
    title = "With such a table and `alarm_above`: how soon a rise in the error is caught."
    parser.add_topic("alarm", "topics", title, OF_AN_ALARM, also=["audit"])


def execute(arguments: argparse.Namespace) -> int:
    is_audit = arguments.predictions is not None
    options = given(arguments, [*OF_AN_AUDIT, *OF_AN_ALARM] if is_audit else OF_A_LEDGER)
    for name, value in given(arguments, [*OF_A_LEDGER, *OF_AN_AUDIT, *OF_AN_ALARM]).items():
        if value and name not in options:
            remedy = "is for a plan without" if is_audit else "needs"
            raise InputError(f"`{name}` {remedy} a table of predictions.")
    if options.keys() & OF_AN_ALARM:
        if "rise_to" not in options or options.keys() & {"slack", "tasks"}:
            raise InputError("to plan an alarm, give `rise_to`, and neither `slack` nor `tasks`.")
        show(describe_rises(time_to_alarm(arguments.predictions, **options)), arguments.json)
        return 0
    if options.get("single_look"):
        options.setdefault("tasks", 1)
    if not options.keys() >= {"slack", "tasks"}:
        raise InputError("give the --slack that you can bear, and the number of --tasks.")
    if is_audit:
        needs, plan = labels_needed(arguments.predictions, **options), picked(options, PLAN)
        document = describe_needs(needs, **plan)
    elif "risk" in options:
        plan = {name: options.get(name, option.default) for name, option in PLAN.items()}
        document = describe_plan(samples_needed(**options), **plan)
    else:
        raise InputError("give the --risk that you expect, or a table of predictions.")
    show(document, arguments.json)
    return 0
