"""Find how many labels each task needs."""

import argparse
from pathlib import Path
from typing import Any

from jaxcl.cli.audit_flags import add_column_flags, add_horizon_flag, add_question_flags
from jaxcl.cli.daily_output import add_recent_flag
from jaxcl.cli.options import add_bound_flags, add_loss_flags, fraction, given
from jaxcl.cli.table_flags import add_missing_flag
from jaxcl.cli.terminal import print_json
from jaxcl.errors import InputError

OF_A_LEDGER = ("risk", "kl", "tuned", "bound", "two_sided", "lam", "delta2", "variance_proxy")
OF_BOTH = ("slack", "tasks", "delta", "configurations", "loss_range")
NOT_OPTIONS = ("predictions", "json", "execute")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("predictions", type=Path, nargs="?", help="a typical batch, to plan a stratified audit")
    add("--slack", type=fraction, required=True, help="the largest gap above the risk, such as 1%%")
    add("--risk", type=fraction, help="without a batch: the empirical risk that you expect")
    add("--tasks", type=int, required=True, metavar="T", help="the number of tasks")
    add("--kl", type=float, default=0.0, help="the total KL that you expect (default 0)")
    add("--tuned", action="store_true", help="tune the anytime bound to this plan")
    add_loss_flags(add_bound_flags(parser))
    group = parser.add_argument_group("a stratified audit")
    group.add_argument("--label", metavar="COLUMN", help="true labels (default: label, if any)")
    group.add_argument("--loss", metavar="NAME", help="0-1 (default), absolute or squared")
    add_missing_flag(group)
    add_column_flags(group)
    add_question_flags(group)
    add_horizon_flag(group)
    add_recent_flag(group)


def execute(arguments: argparse.Namespace) -> int:
    chosen = {n: v for n, v in vars(arguments).items() if v is not None and n not in NOT_OPTIONS}
    is_audit = arguments.predictions is not None
    for name, value in chosen.items():
        if value and name not in OF_BOTH and (name in OF_A_LEDGER) == is_audit:
            remedy = "is for a plan without" if is_audit else "needs"
            raise InputError(f"--{name.replace('_', '-')} {remedy} a table of predictions.")
    if is_audit:
        return _plan_audit(arguments, {n: chosen[n] for n in chosen.keys() - OF_A_LEDGER})
    if arguments.risk is None:
        raise InputError("give the --risk that you expect, or a table of predictions.")
    return _plan_ledger(arguments)


def _plan_audit(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    from jaxcl.daily import labels_needed
    from jaxcl.report.audit_text import describe_needs

    needs = labels_needed(arguments.predictions, **options)
    if arguments.json:
        print_json({"needs": [need._asdict() for need in needs]} | given(arguments, OF_BOTH[:2]))
    else:
        print(describe_needs(needs, arguments.tasks, is_regression="loss_range" in options))
    return 0


def _plan_ledger(arguments: argparse.Namespace) -> int:
    from jaxcl.bounds.planner import samples_needed
    from jaxcl.bounds.settings import SETTING_NAMES

    plan = given(arguments, ("slack", "risk", "tasks", "kl", "tuned"))
    each = samples_needed(**plan, **given(arguments, SETTING_NAMES))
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
            f"--planned-kl {arguments.kl}."
        )
    return 0
