"""`jaxcl certify`."""

import argparse
from pathlib import Path

from jaxcl.audit.state import Audit
from jaxcl.bounds.certification import certify
from jaxcl.bounds.ledger import Ledger
from jaxcl.bounds.settings import Settings
from jaxcl.cli.daily_output import gate_line
from jaxcl.cli.gate import add_gate_flags, evidence_limits
from jaxcl.cli.parser import JSON, Parser, given
from jaxcl.cli.terminal import NOT_MET, print_json, warn
from jaxcl.errors import InputError
from jaxcl.options import declared, merged
from jaxcl.report.text import describe_certificate
from jaxcl.store.folder import find_folder
from jaxcl.store.ledger_file import read_ledger_file


def add_arguments(parser: Parser) -> None:
    text = "A CSV file with the columns task, samples, empirical_risk, kl."
    parser.add_argument("ledger", type=Path, help=text)
    add_gate_flags(parser, of_a_folder=False)
    parser.add_options(certify, Settings, JSON)


def execute(arguments: argparse.Namespace) -> int:
    settings, limit = given(arguments, declared(Settings)), arguments.max_risk
    waiting = evidence_limits(arguments)
    ledger, _, warnings = read_ledger_file(arguments.ledger, settings)
    certificate = certify(ledger, **given(arguments, merged(certify, Settings)))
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


def _why_stale(path: Path, ledger: Ledger, max_age: float | None) -> str | None:
    """A ledger has no dates, but the daily folder in which it lies has."""

    stored = find_folder(path.parent) if ledger.provenance.origin else None
    if stored is not None and stored.kind != "run":
        timeline = Audit.of(stored).timeline
        return timeline.recency(min(len(ledger), len(timeline.given))).why_stale(max_age)
    if max_age is not None:
        raise InputError("--max-age needs dates: give the ledger in a folder of update or sample.")
    return None
