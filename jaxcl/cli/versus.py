"""`jaxcl versus`."""

import argparse
from pathlib import Path

from jaxcl.cli.parser import JSON, Parser, given
from jaxcl.cli.terminal import show
from jaxcl.language.versus import versus
from jaxcl.options import merged
from jaxcl.report.versus import describe_versus
from jaxcl.runtime.compilation_cache import use_compilation_cache

OPTIONS = merged(versus, without=["first", "second", "path"])


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("first", help="A language model or a PEFT adapter: a hub id, or a folder.")
    add("second", help="Another.")
    add("data", type=Path, help="A table or a JSON Lines file of texts that neither has seen.")
    parser.add_options(OPTIONS, JSON)
    parser.examples = ["distilgpt2 adapter/ held-out.jsonl --by domain"]


def execute(arguments: argparse.Namespace) -> int:
    use_compilation_cache()
    result = versus(arguments.first, arguments.second, arguments.data, **given(arguments, OPTIONS))
    show(describe_versus(result), arguments.json)
    return 0
