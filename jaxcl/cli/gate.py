"""The flags that turn a certificate into an exit status."""

import argparse

from jaxcl.audit.folder import is_stratified
from jaxcl.audit.questions import Questions
from jaxcl.audit.state import Audit
from jaxcl.audit.status import AuditStatus, Status
from jaxcl.cli.parser import Parser, given
from jaxcl.cli.terminal import show
from jaxcl.cli.values import COUNT, SPECIAL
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
        text = "For a stratified audit: exits with 1 unless this is proved too. Repeat it for more."
        parser.flag("require", SPECIAL["require"], text)
        text = "For a stratified audit: exits with 1 only if proved bad, and with 4 if undecided."
        parser.flag("three_way", bool, text, default=False)


def gate_of(arguments: argparse.Namespace, has_requirements: bool = False) -> Gate:
    flags = given(arguments, GATE)
    if not (has_requirements or flags.keys() & {"max_risk", "require"}) and (
        parts := [n for n in flags if flags[n] is not False]
    ):
        raise InputError(f"`{min(parts)}` is part of a gate: give --max-risk too.")
    return Gate(**given(arguments, Gate._fields))


def check_gate(arguments: argparse.Namespace, stratifies: bool = False) -> None:
    """Before anything is saved, so that a bad limit changes nothing.

    `stratifies` is whether a new folder would be a stratified audit.
    """
    if all(value is False for value in given(arguments, GATE).values()):
        return
    stored, largest = find_folder(arguments.folder), getattr(arguments, "loss_range", None) or 1.0
    questions = Questions()
    if stored is None and not hasattr(arguments, "batch"):
        return  # The command says that there is no such folder.
    if stored is not None:
        largest = max((each.ledger.settings.loss_range for each in stored.results), default=1)
        stratifies = is_stratified(stored)
        questions = Audit.of(stored).questions if stratifies else questions
    elif getattr(arguments, "loss_range", None):
        questions = Questions(loss="absolute", loss_range=largest)
    gate = gate_of(arguments, bool(questions.require))
    if gate.max_risk is not None and not 0 <= gate.max_risk <= largest:
        raise InputError(
            f"--max-risk {gate.max_risk:g} is outside [0, {largest:g}]. Write 5% as 0.05."
        )
    if gate.max_risk is not None and questions.graded:
        questions.require_risk("--max-risk", gate.max_risk)
    for name in (
        name for name in ("three_way", "require") if getattr(arguments, name) and not stratifies
    ):
        raise InputError(f"`{name}` needs a lower bound: use a folder made with --stratified.")
    questions.requirements(gate.require)


def show_status(status: Status, arguments: argparse.Namespace, learns: bool = False) -> int:
    """Returns the exit status. Without a gate it is 0, whatever the verdict and the alarm."""
    has_own = isinstance(status, AuditStatus) and bool(status.audit.questions.require)
    show(document := describe_status(status, gate_of(arguments, has_own), learns), arguments.json)
    if document.fields["passed"] is not False:
        return 0
    is_open = arguments.three_way and document.fields["verdict"]["outcome"] == "undecided"
    return UNDECIDED if is_open else NOT_MET
