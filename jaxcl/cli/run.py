"""`jaxcl run`."""

import argparse
import sys
from contextlib import nullcontext
from typing import Any

from jaxcl.bounds.premises import BLOCKS
from jaxcl.cli.backtest import AUDIT, asks_for_audit, backtest
from jaxcl.cli.cluster import set_up_jax, warn_if_resuming_is_inexact
from jaxcl.cli.experiment_flags import add_experiment_flags, experiment_flags
from jaxcl.cli.job import load_source, make_learner, progress, seeds_and_options
from jaxcl.cli.parser import Parser
from jaxcl.cli.terminal import show
from jaxcl.engine import Run
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.running import announce_loaded, carry_out, plan_sweep
from jaxcl.engine.sigterm import stops_the_command
from jaxcl.report.sweeps import describe_sweep, save_summary
from jaxcl.store.checkpoints import Checkpoints

EXAMPLES = (
    "split --learner ewc --tasks 5 --out runs/ewc",
    "classes --incremental class --scope seen --learner der",
    "--preset split-mnist --data tfds:mnist",
    "table --data a.csv --label y --rows-per-task 500 --labelled 36",
)


def add_arguments(parser: Parser) -> None:
    add_experiment_flags(parser, EXAMPLES)
    title = "A table's stratified audit needs fewer labels. Any of these flags starts one."
    parser.add_topic("audit", "topics", title, AUDIT)


def _in_blocks(experiment: Experiment) -> str:
    each = experiment.rows["train"] + experiment.rows["sample"]
    size = "" if experiment.outline.sampling else f" of {each:,} examples"
    return f"{experiment.tasks:,} tasks{size}. All train, and the later ones are scored first."


@stops_the_command()
def execute(arguments: argparse.Namespace) -> int:
    flags, out = experiment_flags(arguments), arguments.out
    if asks_for_audit(flags):
        return backtest(flags)
    if out is not None:
        Checkpoints(out).load_or_claim()
    writes = set_up_jax(flags)
    # Cheap checks first, so that a slip does not wait for the data to load.
    seeds, options = seeds_and_options(flags)
    learner, described = make_learner(flags["stream"], flags)
    source = load_source(flags)
    experiment, starts = plan_sweep(source.stream, learner, seeds, folder=out, **options)
    names = described["learner"]["name"], described["model"]["name"]
    title = "{} stream, {} on {}, {}".format(flags["stream"], *names, source.stream.protocol)

    def watcher(stored: list[Run], is_checked: bool) -> Any:
        if not writes:
            return nullcontext()
        if not is_checked:
            announce_loaded(out, "the finished tasks", is_checked)
        done = [run.tasks for run in stored]
        before = f" {max(done):,} were finished before." if any(done) else ""
        shape = _in_blocks(experiment) if experiment.protocol == BLOCKS else source.shape
        print(f"{source.name}: {title}.\n{shape}{before}", file=sys.stderr)
        if any(done) and min(done) < experiment.tasks:
            warn_if_resuming_is_inexact()
        return progress(experiment.tasks * len(seeds), stored)

    kept: dict[str, Any] = {"folder": out, "configuration": source.configuration | described}
    runs = carry_out(experiment, starts, **kept, keep_models=False, watcher=watcher)
    if not writes:
        return 0
    summary = describe_sweep(runs)
    if out is not None:
        save_summary(out, summary, title)
    print(file=sys.stderr)
    show(summary, arguments.json)
    if out is not None:
        print(f"\nLedgers, metrics, models, configuration and plot are in {out}", file=sys.stderr)
    return 0
