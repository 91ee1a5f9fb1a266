"""`jaxcl report`."""

import argparse
from pathlib import Path

from jaxcl.cli.parser import Parser, given
from jaxcl.cli.values import FILE
from jaxcl.options import declared
from jaxcl.report.folders import html_report
from jaxcl.report.html import write_page


def add_arguments(parser: Parser) -> None:
    text = "Made by run, update or sample."
    parser.add_argument("folders", type=Path, nargs="+", metavar="DIR", help=text)
    parser.flag("out", FILE, "By default report.html, in DIR or, if there are several, here.")
    parser.add_options(html_report)


def execute(arguments: argparse.Namespace) -> int:
    folders = arguments.folders
    out = arguments.out or (folders[0] if len(folders) == 1 else Path()) / "report.html"
    write_page(out, html_report(folders, **given(arguments, declared(html_report))))
    print(out)
    return 0
