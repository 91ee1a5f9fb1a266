"""`jaxcl compare`."""

import argparse
import sys

from jaxcl.cli.cluster import set_up_jax
from jaxcl.cli.entries import list_entries
from jaxcl.cli.experiment_flags import add_experiment_flags, experiment_flags
from jaxcl.cli.job import load_source, progress, seeds_and_options
from jaxcl.cli.parser import Parser
from jaxcl.cli.terminal import show, warn
from jaxcl.cli.values import Form
from jaxcl.comparing.description import describe_comparison
from jaxcl.comparing.running import compare, compare_entries
from jaxcl.errors import require_choice
from jaxcl.options import declared

FORMATS = ("text", "csv", "latex")
EXAMPLES = (
    "split --learners sgd,ewc,replay --out runs/three",
    "classes --incremental class --scope seen --learners sgd,der",
    "--learners sgd --grid learning-rate=0.001,0.01 --format latex",
)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _axis(text: str) -> tuple[str, list[str]]:
    name, _, values = text.partition("=")
    if not values:
        raise argparse.ArgumentTypeError(f"{text!r} is not like learning-rate=0.001,0.01")
    return name.strip().lstrip("-"), [value.strip() for value in values.split(",")]


def add_arguments(parser: Parser) -> None:
    text = "Such as sgd,ewc,der. A flag of a model or a learner goes to each that takes it."
    parser.flag("learners", Form(_names, "A,B"), text)
    parser.flag("grid", Form(_axis, "FLAG=V,V", "append"), "Values to try. Repeat it for several.")
    parser.add_options(declared(compare, "last"))
    parser.flag("format", str, f"Prints the table alone, as one of {', '.join(FORMATS)}.")
    add_experiment_flags(parser, EXAMPLES)
    parser.set_defaults(tables={})


def execute(arguments: argparse.Namespace) -> int:
    flags = experiment_flags(arguments)
    require_choice("format", flags.get("format", "text"), FORMATS)
    writes = set_up_jax(flags)
    seeds, options = seeds_and_options(flags)
    entries = list_entries(flags, arguments.tables)
    source = load_source(flags)
    entries = [
        entry._replace(configuration={**source.configuration, **(entry.configuration or {})})
        for entry in entries
    ]
    about = f"{len(entries)} learners on the {flags['stream']} stream, {source.stream.protocol}"
    print(f"{source.name}: {about}.\n{source.shape}", file=sys.stderr)
    tasks = options.get("tasks", source.stream.tasks)
    with progress(tasks * len(seeds) * len(entries)) as callback:
        options["callback"] = callback
        comparison = compare_entries(
            source.stream, entries, seeds, arguments.out, arguments.last, **options
        )
    if not writes:
        return 0

    print(file=sys.stderr)
    document = describe_comparison(comparison)
    if arguments.format and not arguments.json:
        warn(document.warnings)
        print(comparison.table(arguments.format).rstrip())
    else:
        show(document, arguments.json)
    if arguments.out is not None:
        print(f"\nThe runs, tables, plot and report.html are in {arguments.out}", file=sys.stderr)
    return 0
