"""`jaxcl report`."""

import argparse
import hashlib
import re
from pathlib import Path

from jaxcl.cli.parser import Parser, given
from jaxcl.cli.values import FILE
from jaxcl.errors import InputError
from jaxcl.options import declared
from jaxcl.report.page import GENERATOR, html_report
from jaxcl.store.files import write_atomically

CHECKSUM = re.compile(rb'<meta name="sha256" content="(\w+)">')
"""A page may lie anywhere, so it carries the digest by which it is known to be unedited."""


def add_arguments(parser: Parser) -> None:
    text = "Made by run, update or sample."
    parser.add_argument("folders", type=Path, nargs="+", metavar="DIR", help=text)
    parser.flag("out", FILE, "By default report.html, in DIR or, if there are several, here.")
    parser.add_options(html_report)


def execute(arguments: argparse.Namespace) -> int:

    folders = arguments.folders
    out = arguments.out or (folders[0] if len(folders) == 1 else Path()) / "report.html"
    page = html_report(folders, **given(arguments, declared(html_report)))
    if out.is_file():
        with out.open("rb") as file:
            if GENERATOR.encode() not in file.read(1024):
                raise InputError(f"{out} exists, and is not a report: choose another --out.")
    content, generator = page.encode(errors="backslashreplace"), GENERATOR.encode()
    checksum = f'<meta name="sha256" content="{hashlib.sha256(content).hexdigest()}">'
    write_atomically(
        out, content.replace(generator, generator + checksum.encode(), 1), _is_unedited
    )
    print(out)
    return 0


def _is_unedited(report: Path) -> bool:
    found = CHECKSUM.search(content := report.read_bytes())
    digest = hashlib.sha256(CHECKSUM.sub(b"", content, 1)).hexdigest()
    return found is not None and found[1] == digest.encode()
