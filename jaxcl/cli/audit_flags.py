"""The flags of a stratified audit. Each is named after an argument of `sample`."""

import argparse

from jaxcl.cli.options import fraction, given


def _cost(text: str) -> str | dict[str, float | str]:
    """A column's name, or KIND=COST pairs in which a cost is a number or a column's name."""
    if "=" not in text:
        return text
    pairs = (entry.partition("=")[::2] for entry in text.split(","))
    return {kind.strip().replace("-", "_"): _number_or_name(cost.strip()) for kind, cost in pairs}


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def add_column_flags(parser: "argparse._ActionsContainer") -> None:
    add = parser.add_argument
    add("--id", metavar="COLUMN", help="default: id or row, or else the rows' numbers")
    add("--prediction", metavar="COLUMN", help="default: prediction, or the only other column")
    add("--as-written", action="store_true", help="predictions such as 0.5 or NA are classes")


def add_question_flags(group: "argparse._ArgumentGroup") -> None:
    add = group.add_argument
    add(
        "--confidence",
        metavar="COLUMN",
        help="the model's probability for its prediction, or for one of two classes",
    )
    add("--challenger", metavar="COLUMN", help="a second model's predictions: is it better?")
    add("--positive", metavar="CLASS", help="ask for the precision and recall of this class")
    add("--segment", action="append", metavar="COLUMN", help="ask for the error of each value")
    text = "a column with each mistake's cost, or false_positive=1,false_negative=COLUMN"
    add("--cost", type=_cost, metavar="COST", help=text)
    text = "give most labels to this question (default: the challenger, if any)"
    add("--focus", metavar="QUESTION", help=text)
    add("--match-spellings", action="store_true", help="classes such as Spam and spam are one")


def add_horizon_flag(group: "argparse._ArgumentGroup") -> None:
    text = "how many batches are planned (default 1,000)"
    group.add_argument("--horizon", type=int, metavar="T", help=text)


def add_audit_flags(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    about = "Any of these flags starts one. It needs fewer labels than a uniform audit,\n"
    about += "and gives an interval and a verdict."
    group = parser.add_argument_group("a stratified audit", about)
    add = group.add_argument
    add("--stratified", action="store_true", help="start one that needs no other flag")
    text = "raise an alarm once the error is proved to be above R"
    add("--alarm-above", type=fraction, metavar="R", help=text)
    add_horizon_flag(group)
    return group


def asks_for_audit(arguments: argparse.Namespace) -> bool:
    return arguments.stratified or bool(given(arguments, ("alarm_above", "horizon")))
