"""`jaxcl run`."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxcl.cli.backtest import AUDIT, asks_for_audit, backtest
from jaxcl.cli.cluster import set_up_jax, warn_if_resuming_is_inexact
from jaxcl.cli.experiment_flags import add_experiment_flags, experiment_flags
from jaxcl.cli.job import Job, prepare_job
from jaxcl.cli.parser import Parser
from jaxcl.cli.terminal import progress_bar, show
from jaxcl.engine import Run
from jaxcl.engine.experiment import Callback
from jaxcl.engine.running import announce_loaded, carry_out, plan_sweep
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


def execute(arguments: argparse.Namespace) -> int:
    flags, out = experiment_flags(arguments), arguments.out
    if asks_for_audit(flags):
        return backtest(flags)
    if out is not None:
        Checkpoints(out).load_or_claim()
    writes = set_up_jax(flags)
    job = prepare_job(flags)
    runs = _learn(job, out, quiet=not writes)
    if not writes:
        return 0

    summary = describe_sweep(runs)
    if out is not None:
        save_summary(out, summary, job.title)
    print(file=sys.stderr)
    show(summary, arguments.json)
    if out is not None:
        print(f"\nLedgers, metrics, models, configuration and plot are in {out}", file=sys.stderr)
    return 0


def _learn(job: Job, out: Path | None, quiet: bool) -> list[Run]:
    experiment, starts = plan_sweep(job.stream, job.learner, job.seeds, **job.options)

    def watcher(stored: list[Run], is_checked: bool) -> Any:
        # The progress line tells of stored tasks anyway.
        if not (is_checked or quiet):
            announce_loaded(out, "the finished tasks", is_checked)
        return _progress(job, experiment.tasks, stored, quiet)

    kept: dict[str, Any] = {"folder": out, "configuration": job.configuration}
    return carry_out(experiment, starts, **kept, keep_models=False, watcher=watcher)


@contextmanager
def _progress(job: Job, tasks: int, resumed: list[Run], quiet: bool) -> Iterator[Callback | None]:
    if quiet:
        yield None
        return
    done = sum(run.tasks for run in resumed)
    before = f" {max(run.tasks for run in resumed):,} were finished before." if done else ""
    print(job.description + before, file=sys.stderr)
    if 0 < done < tasks * len(job.seeds):
        warn_if_resuming_is_inexact()
    with progress_bar(tasks * len(job.seeds), done) as advance:

        def on_chunk(_: Run, rows: list[Any]) -> None:
            nonlocal done
            done += len(rows)
            advance(done)

        yield on_chunk
