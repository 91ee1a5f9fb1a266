"""Write one self-contained HTML page about a folder, or compare several."""

import argparse
import hashlib
import re
from pathlib import Path

from jaxcl.cli.options import days, fraction
from jaxcl.errors import InputError

CHECKSUM = re.compile(rb'<meta name="sha256" content="(\w+)">')
"""A page may lie anywhere, so it carries the digest by which it is known to be unedited."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="DIR", help="made by run, update or sample")
    add("--out", type=Path, metavar="FILE", help="default: report.html in DIR, or here if several")
    text = "for a stratified audit: the limit of its verdict (default: its --alarm-above)"
    add("--max-risk", type=fraction, metavar="R", help=text)
    text = "and how old its evidence may be (default: by the pace of the batches)"
    add("--max-age", type=days, metavar="DAYS", help=text)


def execute(arguments: argparse.Namespace) -> int:
    from jaxcl.report.page import GENERATOR, html_report
    from jaxcl.store.files import write_atomically

    folders = arguments.folders
    out = arguments.out or (folders[0] if len(folders) == 1 else Path()) / "report.html"
    page = html_report(folders, max_risk=arguments.max_risk, max_age=arguments.max_age)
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
