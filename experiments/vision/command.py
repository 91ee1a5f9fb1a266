"""Runs the paper's vision experiments, and turns their result files into figures and docs."""

import argparse
import itertools
import math
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from experiments.vision import variations
from experiments.vision.cells import SCALES, SEEDS, Cell, cells
from experiments.vision.figures import draw_figures
from experiments.vision.result_file import RESULTS, ResultFile
from experiments.vision.running import Deadline, complete, load, require_data, unfinished
from experiments.vision.tables import PAGE, report, with_current_tables
from jaxcl import InputError, RunError
from jaxcl.errors import require_choice
from jaxcl.models.checkpoints import DEFAULT_WEIGHTS
from jaxcl.runtime.compilation_cache import use_compilation_cache

DATA_FLAGS = {"table1": ("mnist", "cifar10"), "table2": ("imagenet",)}
TABLES = {"table1": ["table1"], "table2": ["table2"], "tables": ["table1", "table2"]}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="python -m experiments.vision", description=__doc__)
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, scales: Sequence[str] = ()) -> argparse.ArgumentParser:
        options = commands.add_parser(name, help=purpose, description=purpose)
        options.add_argument("--results", type=Path, default=RESULTS, help="the results' folder")
        if scales:
            meanings = "; ".join(f"{scale}: {SCALES[scale]}" for scale in scales)
            options.add_argument("--scale", choices=scales, required=True, help=meanings)
        return options

    def training(name: str, purpose: str, scales: Sequence[str], data: Sequence[str]) -> Any:
        add = command(name, purpose, scales).add_argument
        for flag in data:
            add(f"--{flag}", metavar="PATH", help="a data set's path, or tfds:NAME")
        add("--only", nargs="+", metavar="CELL", help="run these cells alone, in this order")
        add("--work", type=Path, default=Path("runs/vision"), help="the checkpoints' folder")
        return add

    for name, tables in TABLES.items():
        which = " and ".join(f"Table {table[-1]}" for table in tables)
        data = [flag for table in tables for flag in DATA_FLAGS[table]]
        add = training(name, f"run the seeds missing from {which}", list(SEEDS[tables[-1]]), data)
        add("--seeds", type=int, metavar="N", help="stop at N seeds a cell; 0 only prints")
        timed = "save and exit with 143 once another task might pass this time; repeat to go on"
        add("--minutes", type=float, default=math.inf, help=timed)
        if "table2" in tables:
            add("--weights", metavar="PATH", help=f"a local copy of {DEFAULT_WEIGHTS}")
    purpose = "run a few tasks of Split-MNIST with EWC, with one thing changed at a time"
    add = training("variations", purpose, ["paper", "smoke"], ["mnist"])
    add("--tasks", type=int, default=variations.TASKS, help="a later command may add more")
    command("figures", "draw Figures 3, 6 and 7 from Table 1's seeds", ["paper", "small", "smoke"])
    page = command("docs", "rewrite the docs' tables from the result files")
    page.add_argument("--page", type=Path, default=PAGE)
    return top


def sources_in(arguments: argparse.Namespace) -> dict[str, str | None]:
    flags = [*itertools.chain(*DATA_FLAGS.values()), "weights"]
    paths = {flag: getattr(arguments, flag, None) for flag in flags}
    # Without a path, `jaxcl.data.load` gives the bundled digits, which only `smoke` may use.
    return {flag: path for flag, path in paths.items() if path or arguments.scale == "smoke"}


def chosen(by_name: Mapping[str, Cell], only: Sequence[str] | None) -> list[Cell]:
    for name in only or ():
        require_choice("cell", name, by_name)
    return [by_name[name] for name in only or by_name]


def run_tables(arguments: argparse.Namespace) -> None:
    tables, scale, deadline = (
        TABLES[arguments.command],
        arguments.scale,
        Deadline(arguments.minutes),
    )
    by_name = {cell.name: cell for table in tables for cell in cells(table, scale)}
    wanted, sources, plans = chosen(by_name, arguments.only), sources_in(arguments), []
    for table in tables:
        own = [cell for cell in wanted if cell in cells(table, scale)]
        seeds = SEEDS[table][scale] if arguments.seeds is None else arguments.seeds
        plans.append((ResultFile(arguments.results, table, scale), own, seeds))
    require_data([cell for plan in plans for cell in unfinished(*plan)], sources)
    use_compilation_cache()
    for plan in plans:
        complete(*plan, sources, arguments.work, deadline)
    print(*(report(arguments.results, table, scale) for table in tables), sep="\n\n")


def run_variations(arguments: argparse.Namespace) -> None:
    scale, sources = arguments.scale, sources_in(arguments)
    wanted = chosen(variations.variations(scale), arguments.only)
    require_data(wanted, sources)
    use_compilation_cache()
    file, dataset = variations.result_file(arguments.results, scale), load(sources["mnist"], None)
    for cell in wanted:
        variations.extend(file, cell, dataset, arguments.tasks, arguments.work)
    print(variations.report(arguments.results, scale))


def main(words: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(words)
    try:
        if arguments.command == "figures":
            print(*draw_figures(arguments.results, arguments.scale), sep="\n")
        elif arguments.command == "docs":
            text = with_current_tables(arguments.page.read_text("utf-8"), arguments.results)
            arguments.page.write_text(text, "utf-8")
        elif arguments.command == "variations":
            run_variations(arguments)
        else:
            run_tables(arguments)
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 3
    return 0
