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
from jaxcl.comparing.means import PROVED
from jaxcl.comparing.results import FORMATS, Comparison
from jaxcl.comparing.running import AUTO, MAX_SEEDS, compare, compare_entries
from jaxcl.engine.sigterm import stops_the_command
from jaxcl.errors import InputError, require_choice
from jaxcl.options import declared, picked
from jaxcl.report.measures import HEADINGS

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
    parser.add_options(declared(compare, "on", "last", "max_seeds"))
    parser.add_options(declared(Comparison.table, "columns", "accuracies"))
    parser.flag("format", str, f"Prints the table alone, as one of {', '.join(FORMATS)}.")
    add_experiment_flags(parser, EXAMPLES)
    parser.set_defaults(tables={})


@stops_the_command()
def execute(arguments: argparse.Namespace) -> int:
    flags = experiment_flags(arguments)
    require_choice("format", flags.get("format", "text"), FORMATS)
    writes = set_up_jax(flags)
    is_auto, most = flags.get("seeds") == AUTO, flags.get("max_seeds", MAX_SEEDS)
    if is_auto and flags["first_seed"]:
        raise InputError("`seeds` auto counts from 0: drop `first_seed`.")
    seeds, options = seeds_and_options(flags | {"seeds": most} if is_auto else flags)
    shown = picked(flags, ["columns", "accuracies"])
    for column in shown.get("columns", ()):
        require_choice("column", column, [*HEADINGS, PROVED])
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
        asked = AUTO if is_auto else seeds, arguments.out, arguments.last, most, arguments.on
        comparison = compare_entries(source.stream, entries, *asked, **options)
    if not writes:
        return 0

    print(file=sys.stderr)
    document = describe_comparison(comparison)
    if (arguments.format or shown) and not arguments.json:
        warn(document.warnings)
        print(comparison.table(arguments.format or "text", **shown).rstrip())
    else:
        show(document, arguments.json)
    if arguments.out is not None:
        print(f"\nThe runs, tables, plot and report.html are in {arguments.out}", file=sys.stderr)
    return 0
