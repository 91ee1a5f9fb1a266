"""The flags that turn a certificate into an exit status."""

import argparse
from typing import Any

from jaxcl.cli.parser import Parser, given
from jaxcl.cli.values import COUNT
from jaxcl.errors import InputError

GATE = ("max_risk", "max_pending", "max_age", "three_way")


def add_gate_flags(parser: Parser, of_a_folder: bool = True) -> None:
    scope = " over the recent tasks" * of_a_folder
    parser.flag("max_risk", float, f"Exits with 1 unless at most this risk is certified{scope}.")
    parser.flag("max_pending", COUNT, "And unless at most N batches wait for labels. Default: 7.")
    text = "And unless the evidence is at most so old. By default, the batches' pace decides."
    parser.flag("max_age", float, text)
    if of_a_folder:
        text = "For a stratified audit: exits with 1 only if proved bad, and with 4 if undecided."
        parser.flag("three_way", bool, text, default=False)


def evidence_limits(arguments: argparse.Namespace) -> dict[str, Any]:
    """`--max-pending` and `--max-age` as keywords, if they were given."""
    limits = given(arguments, ["max_pending", "max_age"])
    if limits and arguments.max_risk is None:
        raise InputError(f"`{min(limits)}` is part of a gate: give --max-risk too.")
    return limits
