"""Learn a stream of tasks, and certify the result."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxcl.cli.audit_flags import add_audit_flags, asks_for_audit
from jaxcl.cli.backtest import backtest
from jaxcl.cli.first_screen import lead_with
from jaxcl.cli.images import add_image_flags
from jaxcl.cli.learner_flags import add_learner_flags
from jaxcl.cli.options import add_bound_flags, fraction
from jaxcl.cli.presets import add_preset_flag, apply_preset
from jaxcl.cli.runtime import add_cluster_flags, set_up_jax, warn_if_resuming_is_inexact
from jaxcl.cli.stream_flags import add_stream_flags
from jaxcl.cli.table_flags import add_table_flags
from jaxcl.cli.terminal import print_json, progress_bar, warn

if TYPE_CHECKING:
    from jaxcl.cli.job import Job
    from jaxcl.engine import Run
    from jaxcl.engine.driver import Callback

MAIN_FLAGS = (
    "--data --learner --model --tasks --seeds --protocol --epochs --learning-rate --preset --out"
)
EXAMPLES = (
    "split --learner ewc --tasks 5 --out runs/ewc",
    "classes --incremental class --scope seen --learner der",
    "--preset split-mnist --data tfds:mnist",
    "table --data a.csv --label y --rows-per-task 500 --labelled 36",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_experiment_flags(parser)
    add_audit_flags(parser)
    lead_with(parser, "[STREAM | FILE.toml]", MAIN_FLAGS, EXAMPLES)


def add_experiment_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = "permuted (default), rotated, split, classes or table"
    add("stream", nargs="?", metavar="STREAM", help=text)
    add("--data", metavar="PATH", help="a file, folder or tfds:NAME (default: 5,000 digits)")
    add_image_flags(parser)
    add_preset_flag(parser)
    add("--protocol", metavar="NAME", help="holdout (default), online, self or paper")
    text = "online: tell the learner where tasks change (default)"
    add("--boundaries", action=argparse.BooleanOptionalAction, help=text)
    add("--scope", metavar="NAME", help="current (default), or seen: score all tasks so far")
    add("--tasks", type=int, metavar="T", help="how many (default 10, or one per group of classes)")
    add("--seeds", type=int, metavar="N", help="how many runs (default 3, or 1 for a table)")
    text = "the seeds count up from this (default 0)"
    add("--first-seed", type=int, default=0, metavar="S", help=text)
    add("--matrix", action="store_true", help="measure forgetting and transfer, at a cost of T²")
    text = "measure each layer after each task, and test whether the error rose"
    add("--diagnostics", action="store_true", help=text)
    text = "learn each task from scratch too, to test for loss of plasticity"
    add("--fresh-gap", action="store_true", help=text)
    add("--out", type=Path, metavar="DIR", help="a folder to save to; repeat the command to resume")
    add("--tensorboard", type=Path, metavar="DIR", help="a folder to log each task's metrics to")

    add = add_bound_flags(parser).add_argument
    text = "fixed (default), drawn (default under self and paper) or gibbs"
    add("--predictor", metavar="NAME", help=text)
    add("--draws", type=int, metavar="N", help="Monte Carlo draws a task for gibbs (default 64)")
    add("--planned-risk", type=fraction, metavar="R", help="tune anytime to this empirical risk")

    add_stream_flags(parser)
    add_table_flags(parser)
    add_learner_flags(parser)
    add_cluster_flags(parser)
    parser.set_defaults(parser=parser)  # to parse an experiment's file with


def execute(arguments: argparse.Namespace) -> int:
    from jaxcl.cli.job import prepare_job
    from jaxcl.report.runs import describe_runs, summarise
    from jaxcl.store.checkpoints import Checkpoints

    if asks_for_audit(arguments):
        return backtest(arguments)
    apply_preset(arguments)
    if (out := arguments.out) is not None:
        Checkpoints(out).load_or_claim()
    writes = set_up_jax(arguments)
    job = prepare_job(arguments)
    runs = _learn(job, arguments, quiet=not writes)
    if not writes:
        return 0

    summary = summarise(runs)
    if out is not None:
        _write_summary(out, summary, job.title)
    warn(summary["warnings"])
    if arguments.json:
        print_json(summary)
    else:
        print(f"\n{describe_runs(runs, summary)}")
    if out is not None:
        print(f"\nLedgers, metrics, models, configuration and plot are in {out}", file=sys.stderr)
    return 0


def _learn(job: "Job", arguments: argparse.Namespace, quiet: bool) -> list["Run"]:
    from jaxcl.engine.driver import advance, begin_all
    from jaxcl.engine.resumable import announce_loaded, saved_in
    from jaxcl.engine.running import plan_sweep
    from jaxcl.engine.tensorboard import logging_to
    from jaxcl.engine.waves import sweep_in_waves

    experiment, starts = plan_sweep(job.stream, job.learner, job.seeds, **job.options)
    out, runs_at_once = arguments.out, arguments.runs_at_once
    if out is None:
        with (
            _progress(job, experiment.tasks, [], quiet) as shown,
            logging_to(arguments.tensorboard, starts, shown) as callback,
        ):
            return sweep_in_waves(experiment, starts, runs_at_once, callback)
    with (
        saved_in(out, begin_all(experiment, starts), job.configuration) as (
            runs,
            after_chunk,
            same,
        ),
        _progress(job, experiment.tasks, runs, quiet) as shown,
        logging_to(arguments.tensorboard, starts, shown) as callback,
    ):
        # The progress line has told of stored tasks already.
        if not (same or quiet):
            announce_loaded(out, "the finished tasks", same)
        return advance(runs, experiment.tasks, runs_at_once, callback, after_chunk)


@contextmanager
def _progress(
    job: "Job", tasks: int, resumed: list["Run"], quiet: bool
) -> Iterator["Callback | None"]:
    if quiet:
        yield None
        return
    done = sum(run.tasks for run in resumed)
    before = f" {max(run.tasks for run in resumed):,} were finished before." if done else ""
    print(job.description + before, file=sys.stderr)
    if 0 < done < tasks * len(job.seeds):
        warn_if_resuming_is_inexact()
    with progress_bar(tasks * len(job.seeds), done) as show:

        def on_chunk(_: "Run", rows: list[Any]) -> None:
            nonlocal done
            done += len(rows)
            show(done)

        yield on_chunk


def _write_summary(out: Path, summary: dict[str, Any], title: str) -> None:
    from jaxcl.report.plasticity import plasticity_figure
    from jaxcl.report.plots import png, risk_figure
    from jaxcl.store.checkpoint_file import FORMAT_VERSION
    from jaxcl.store.contents import read_folder
    from jaxcl.store.files import json_bytes, write_together

    results = read_folder(out).results
    files = {
        out / "summary.json": json_bytes({"format": FORMAT_VERSION} | summary),
        out / "risk.png": png(risk_figure(results, title, with_eq3=True)),
    }
    if "plasticity" in summary:
        files[out / "plasticity.png"] = png(plasticity_figure(results))
    write_together(files)
