"""Flags that several commands share."""

import argparse
import math
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from jaxcl.errors import InputError


def fraction(text: str) -> float:
    """A number, which may be written as a percentage."""
    try:
        number = Decimal(text.strip().removesuffix("%"))
        value = float(number.scaleb(-2) if text.strip().endswith("%") else number)
    except (InvalidOperation, ArithmeticError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 0.05 or 5%")
    return value


def count(text: str) -> int:
    if not (text.strip().isdecimal() and len(text) < 19):
        raise argparse.ArgumentTypeError(f"{text[:40]!r} is not a whole number from 0 to 1e18")
    return int(text)


def listing(kind: Callable[[str], Any], example: str) -> Callable[[str], tuple[Any, ...]]:
    """The type of a flag that lists values, with commas between."""

    def parse(text: str) -> tuple[Any, ...]:
        try:
            return tuple(kind(entry.strip()) for entry in text.split(","))
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not a list such as {example}") from None

    return parse


def add_gate_flags(parser: argparse.ArgumentParser, scope: str = "") -> None:
    add = parser.add_argument
    text = f"exit with 1 unless at most R is certified{scope}"
    add("--max-risk", type=fraction, metavar="R", help=text)
    text = "and unless at most N batches wait for their labels (default 7)"
    add("--max-pending", type=count, metavar="N", help=text)
    text = "and unless the evidence is at most so old (default: by the pace of the batches)"
    add("--max-age", type=days, metavar="DAYS", help=text)


def days(text: str) -> float:
    return math.inf if text == "inf" else count(text)


def evidence_limits(arguments: argparse.Namespace) -> dict[str, Any]:
    """`--max-pending` and `--max-age` as keywords, if they were given."""
    limits = given(arguments, ["max_pending", "max_age"])
    if limits and arguments.max_risk is None:
        raise InputError(
            f"--{min(limits).replace('_', '-')} is part of a gate: give --max-risk too."
        )
    return limits


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_delta_flags(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    add_json_flag(parser)
    group = parser.add_argument_group("the certificate")
    add = group.add_argument
    add("--delta", type=fraction, metavar="D", help="the chance that it is wrong (default 0.05)")
    add("--configurations", type=int, metavar="K", help="how many were tried; they share delta")
    return group


def add_bound_flags(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    group = add_delta_flags(parser)
    add = group.add_argument
    add(
        "--bound",
        metavar="NAME",
        help="anytime (default), eq1, eq2, eq3, hoeffding, subgaussian or single_kl",
    )
    add("--two-sided", action="store_true", default=None, help="give a lower bound too")
    add("--lam", type=float, help="the paper's lambda, fixed in advance")
    add("--delta2", type=float, metavar="D", help="equation 2's second delta")
    return group


def add_loss_flags(group: "argparse._ArgumentGroup") -> None:
    add = group.add_argument
    add("--loss-range", type=float, metavar="K", help="losses lie in [0, K] (default 1)")
    add("--variance-proxy", type=float, metavar="S2", help="for the subgaussian bound")


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` that the user set."""
    return {n: value for n in names if (value := getattr(arguments, n, None)) is not None}


def fill_unset(arguments: argparse.Namespace, values: Mapping[str, Any]) -> None:
    vars(arguments).update(dict(values) | given(arguments, values))
