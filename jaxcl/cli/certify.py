"""Certify a ledger from any training loop."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcl.cli.daily_output import gate_line
from jaxcl.cli.options import (
    add_bound_flags,
    add_gate_flags,
    add_loss_flags,
    evidence_limits,
    fraction,
    given,
)
from jaxcl.cli.terminal import NOT_MET, print_json, warn
from jaxcl.errors import InputError

if TYPE_CHECKING:
    from jaxcl.bounds.ledger import Ledger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("ledger", type=Path, help="a CSV file with the columns task, samples, empirical_risk, kl")
    add_gate_flags(parser)

    group = add_bound_flags(parser)
    add_loss_flags(group)
    add = group.add_argument
    add("--weighting", metavar="NAME", help="weight tasks by sample, task or weight")
    text = "for --two-sided: no label was missing, and no prediction failed"
    add("--all-scored", action="store_true", help=text)
    add("--planned-tasks", type=int, metavar="T", help="the number of tasks fixed in advance")
    add("--planned-samples", type=int, metavar="N", help="tune anytime to N examples in all")
    add("--planned-risk", type=fraction, metavar="R", help="and to this empirical risk")
    add("--planned-kl", type=float, metavar="KL", help="and to this total KL (default 0)")

    add = parser.add_argument_group("a window of tasks").add_argument
    add("--last", type=int, metavar="N", help="only the last N tasks")
    add("--start", type=int, metavar="S", help="from the S-th task, counting from 1")
    add("--stop", type=int, metavar="S", help="up to and including the S-th task")
    add("--start-fixed", action="store_true", help="--start was fixed in advance, so costs nothing")


def execute(arguments: argparse.Namespace) -> int:
    from jaxcl.bounds.certification import certify
    from jaxcl.bounds.settings import SETTING_NAMES
    from jaxcl.report.text import describe_certificate
    from jaxcl.store.ledger_file import read_ledger_file

    settings, limit = given(arguments, SETTING_NAMES), arguments.max_risk
    waiting = evidence_limits(arguments)
    ledger, _, warnings = read_ledger_file(arguments.ledger, settings)
    window = given(arguments, ("last", "start", "stop", "start_fixed", "all_scored"))
    certificate = certify(ledger, **window, **settings)
    max_age = waiting.pop("max_age", None)
    stale = None if limit is None else _why_stale(arguments.ledger, ledger, max_age)
    passed = None if limit is None else certificate.meets(limit, **waiting) and not stale

    warn(warnings)
    if arguments.json:
        print_json(
            certificate.as_dict()
            | {"max_risk": limit, "passed": passed, "stale": stale, "warnings": warnings}
        )
    else:
        print(describe_certificate(certificate))
        if limit is not None:
            print(f"\n{gate_line(certificate, limit, '', waiting, stale)}")
    return 0 if certificate.certified and passed is not False else NOT_MET


def _why_stale(path: Path, ledger: "Ledger", max_age: float | None) -> str | None:
    """A ledger has no dates, but the daily folder in which it lies has."""
    from jaxcl.store.checkpoints import Checkpoints
    from jaxcl.store.contents import Folder
    from jaxcl.store.timeline import Timeline

    content = Checkpoints(path.parent).load() if ledger.provenance.origin else None
    if content is not None and content["kind"] != "run":
        timeline = Timeline.of(Folder.unpack(content))
        return timeline.recency(min(len(ledger), len(timeline.given))).why_stale(max_age)
    if max_age is not None:
        raise InputError("--max-age needs dates: give the ledger in a folder of update or sample.")
    return None
