"""`jaxcl certify`."""

import argparse
from pathlib import Path

from jaxcl.audit.state import Audit
from jaxcl.bounds.certification import certify
from jaxcl.bounds.ledger import Ledger
from jaxcl.bounds.settings import Settings
from jaxcl.cli.gate import NOT_MET, add_gate_flags, gate_of
from jaxcl.cli.parser import JSON, Parser, given
from jaxcl.cli.terminal import show
from jaxcl.errors import InputError
from jaxcl.options import declared, merged
from jaxcl.report.certificates import describe_certificate
from jaxcl.store.folder import find_folder
from jaxcl.store.ledger_file import read_ledger_file


def add_arguments(parser: Parser) -> None:
    text = "A CSV file with the columns task, samples, empirical_risk, kl."
    parser.add_argument("ledger", type=Path, help=text)
    add_gate_flags(parser, of_a_folder=False)
    parser.add_options(certify, Settings, JSON)


def execute(arguments: argparse.Namespace) -> int:
    gate, settings = gate_of(arguments), given(arguments, declared(Settings))
    ledger, _, warnings = read_ledger_file(arguments.ledger, settings)
    certificate = certify(ledger, **given(arguments, merged(certify, Settings)))
    stale = None if gate.max_risk is None else _why_stale(arguments.ledger, ledger, gate.max_age)
    show(document := describe_certificate(certificate, warnings, gate, stale), arguments.json)
    return 0 if certificate.certified and document.fields["passed"] is not False else NOT_MET


def _why_stale(path: Path, ledger: Ledger, max_age: float | None) -> str | None:
    """A ledger has no dates, but the daily folder in which it lies has."""
    stored = find_folder(path.parent) if ledger.provenance.origin else None
    if stored is not None and stored.kind != "run":
        timeline = Audit.of(stored).timeline
        return timeline.recency(min(len(ledger), len(timeline.given))).why_stale(max_age)
    if max_age is not None:
        raise InputError("--max-age needs dates: give the ledger in a folder of update or sample.")
    return None
