"""Find how many labelled examples a task are needed."""

import argparse

from jaxcl.cli.options import add_bound_flags, add_loss_flags, fraction, given
from jaxcl.cli.terminal import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--slack", type=fraction, required=True, help="the largest gap above the risk, such as 1%%")
    add("--risk", type=fraction, required=True, help="the empirical risk that you expect")
    add("--tasks", type=int, required=True, metavar="T", help="the number of tasks")
    add("--kl", type=float, default=0.0, help="the total KL that you expect (default 0)")
    add("--tuned", action="store_true", help="tune the anytime bound to this plan")
    add_loss_flags(add_bound_flags(parser))


def execute(arguments: argparse.Namespace) -> int:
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
