"""Certify a model on a new batch of rows, then train it on them."""

import argparse
from pathlib import Path

from jaxcl.cli.audit_flags import add_audit_flags, asks_for_audit
from jaxcl.cli.audit_output import add_verdict_flag, check_verdict_flag, print_any_status
from jaxcl.cli.daily_output import (
    RECENT,
    add_recent_flag,
    add_spelling_flags,
    check_gate,
)
from jaxcl.cli.first_screen import lead_with
from jaxcl.cli.learner_flags import add_learner_flags
from jaxcl.cli.options import add_delta_flags, add_gate_flags, given
from jaxcl.cli.table_flags import add_table_flags
from jaxcl.runtime.compilation_cache import use_compilation_cache

NOT_OPTIONS = {
    "folder",
    "batch",
    "max_risk",
    "max_pending",
    "max_age",
    "three_way",
    "json",
    "execute",
}
MAIN_FLAGS = "--label --id --labelled --time --every --ignore --loss --max-risk --json"
EXAMPLES = (
    "live a.csv --label y --id id --time day --every 1d --labelled 36",
    "live today.csv --max-risk 0.3",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="made by the first call, which fixes the options")
    text = "a table of new rows; without one, nothing changes"
    add("batch", type=Path, nargs="?", metavar="BATCH", help=text)
    add_gate_flags(parser, RECENT)
    add_verdict_flag(parser)
    add("--model-id", metavar="NAME", help="for the history (default: a hash of the weights)")
    add("--allow-repeats", action="store_true", default=None, help="rows equal to old ones are new")
    add_spelling_flags(parser)
    text = "default: the system's entropy draws the labelled rows"
    add("--seed", type=int, metavar="S", help=text)
    group = add_delta_flags(parser)
    add_recent_flag(group)
    group.add_argument("--bound", metavar="NAME", help="anytime (default), eq1 or hoeffding")
    group.add_argument("--lam", type=float, help="for those two: the paper's lambda")
    add_table_flags(parser)
    add_audit_flags(parser)
    add_learner_flags(parser, images=False)
    lead_with(parser, "DIR [BATCH]", MAIN_FLAGS, EXAMPLES)


def execute(arguments: argparse.Namespace) -> int:
    from jaxcl.daily import update

    check_gate(arguments)
    check_verdict_flag(arguments, makes_one=asks_for_audit(arguments))
    use_compilation_cache()
    options = given(arguments, vars(arguments).keys() - NOT_OPTIONS)
    status = update(arguments.folder, arguments.batch, **options)
    return print_any_status(status, arguments, learns=True)
