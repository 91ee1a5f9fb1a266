"""The flags that turn a certificate into an exit status."""

import argparse

from jaxcl.audit.folder import is_stratified
from jaxcl.audit.status import Status
from jaxcl.cli.parser import Parser, given
from jaxcl.cli.terminal import show
from jaxcl.cli.values import COUNT
from jaxcl.errors import InputError
from jaxcl.report.certificates import Gate
from jaxcl.report.status import describe_status
from jaxcl.store.folder import find_folder

NOT_MET, UNDECIDED = 1, 4
GATE = (*Gate._fields, "three_way")


def add_gate_flags(parser: Parser, of_a_folder: bool = True) -> None:
    scope = " over the recent tasks" * of_a_folder
    parser.flag("max_risk", float, f"Exits with 1 unless at most this risk is certified{scope}.")
    parser.flag("max_pending", COUNT, "And unless at most N batches wait for labels. Default: 7.")
    text = "And unless the evidence is at most so old. By default, the batches' pace decides."
    parser.flag("max_age", float, text)
    if of_a_folder:
        text = "For a stratified audit: exits with 1 only if proved bad, and with 4 if undecided."
        parser.flag("three_way", bool, text, default=False)


def gate_of(arguments: argparse.Namespace) -> Gate:
    flags = given(arguments, GATE)
    if "max_risk" not in flags and (parts := [n for n in flags if flags[n] is not False]):
        raise InputError(f"`{min(parts)}` is part of a gate: give --max-risk too.")
    return Gate(**given(arguments, Gate._fields))


def check_gate(arguments: argparse.Namespace, stratifies: bool = False) -> None:
    """Before anything is saved, so that a bad limit changes nothing.

    `stratifies` is whether a new folder would be a stratified audit.
    """
    if (limit := gate_of(arguments).max_risk) is None:
        return
    largest = getattr(arguments, "loss_range", None) or 1.0
    if (stored := find_folder(arguments.folder)) is not None:
        largest = max((each.ledger.settings.loss_range for each in stored.results), default=1)
    if not 0 <= limit <= largest:
        raise InputError(f"--max-risk {limit:g} is outside [0, {largest:g}]. Write 5% as 0.05.")
    if arguments.three_way and not (stratifies if stored is None else is_stratified(stored)):
        raise InputError("--three-way needs a lower bound: use a folder made with --stratified.")


def show_status(status: Status, arguments: argparse.Namespace, learns: bool = False) -> int:
    """Returns the exit status. Without a gate it is 0, whatever the verdict and the alarm."""
    show(document := describe_status(status, gate_of(arguments), learns), arguments.json)
    if document.fields["passed"] is not False:
        return 0
    is_open = arguments.three_way and document.fields["verdict"]["outcome"] == "undecided"
    return UNDECIDED if is_open else NOT_MET
