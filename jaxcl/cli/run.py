"""Learn a stream of tasks, and certify the result."""

import argparse
import sys
from pathlib import Path

from jaxcl.cli.images import add_image_flags
from jaxcl.cli.learner_flags import add_learner_flags
from jaxcl.cli.options import add_bound_flags, fill_unset, fraction
from jaxcl.cli.presets import add_preset_flag, apply_preset
from jaxcl.cli.runtime import add_cluster_flags, join_cluster, use_compilation_cache
from jaxcl.cli.terminal import print_json, progress_bar

DEFAULTS = {
    "stream": "permuted",
    "learner": "sgd",
    "model": "mlp",
    "protocol": "holdout",
    "seeds": 3,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("stream", nargs="?", help="permuted (default), split or classes")
    add(
        "--data",
        metavar="PATH",
        help="a folder, an archive or tfds:NAME (default: 5,000 MNIST digits)",
    )
    add_image_flags(parser)
    add_preset_flag(parser)
    add("--protocol", metavar="NAME", help="holdout (default), self or paper")
    add("--tasks", type=int, metavar="T", help="default 10, or one per group of classes")
    add("--seeds", type=int, metavar="N", help="default 3")
    add("--first-seed", type=int, default=0, metavar="S", help="default 0")
    add("--matrix", action="store_true", help="measure forgetting and transfer, at a cost of T²")
    add("--out", type=Path, metavar="DIR", help="a new folder for ledgers, metrics and the plot")

    add = add_bound_flags(parser).add_argument
    add(
        "--predictor",
        metavar="NAME",
        help="fixed (default under holdout), drawn (otherwise) or gibbs",
    )
    add("--draws", type=int, metavar="N", help="Monte Carlo draws a task for gibbs (default 64)")
    add("--planned-risk", type=fraction, metavar="R", help="tune anytime to this empirical risk")

    add = parser.add_argument_group("examples a task").add_argument
    add("--samples", type=int, metavar="M", help="in the bound sample (default: all there are)")
    add(
        "--train",
        type=int,
        metavar="N",
        help="for the prior (default: holdout's whole pool, else 0)",
    )
    add("--test", type=int, metavar="N", help="for the test risk (default: at most 2,000)")
    add("--bound-pool", type=int, metavar="N", help="kept for holdout, in all (default: a seventh)")
    add("--test-pool", type=int, metavar="N", help="kept for testing, in all (default: a seventh)")
    add("--reserve-pool", type=int, metavar="N", help="kept to certify the final model, in all")

    add = parser.add_argument_group("the classes stream").add_argument
    add("--classes-per-task", type=int, metavar="N", help="default 2")
    add("--incremental", metavar="FORM", help="task (default), domain or class")

    add_learner_flags(parser)
    add_cluster_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    from jaxcl.cli.job import prepare_job
    from jaxcl.engine import Run, sweep
    from jaxcl.report.text import describe_runs, summarise
    from jaxcl.store import run_folder
    from jaxcl.store.files import require_unused_folder, write_atomically

    apply_preset(arguments)
    fill_unset(arguments, DEFAULTS)
    out = arguments.out
    if out is not None:
        require_unused_folder(out)
    use_compilation_cache()
    writes = join_cluster(arguments)
    job = prepare_job(arguments)
    if not writes:
        sweep(job.stream, job.learner, job.seeds, **job.options)
        return 0
    if out is not None:
        run_folder.start_folder(out, job.configuration)
    print(job.description, file=sys.stderr)

    latest: dict[int, Run] = {}
    try:
        with progress_bar(job.stream.tasks * len(job.seeds)) as show:

            def on_chunk(run: Run, _: object) -> None:
                latest[run.seed] = run
                show(sum(run.tasks for run in latest.values()))

            runs = sweep(job.stream, job.learner, job.seeds, callback=on_chunk, **job.options)
    finally:
        # Divergence and Ctrl-C keep the finished tasks too.
        if out is not None:
            run_folder.write_runs(out, list(latest.values()))

    summary = summarise(runs)
    if arguments.json:
        print_json(summary)
    else:
        print(f"\n{describe_runs(runs, summary)}")
    if out is not None:
        from jaxcl.report.plots import risk_plot

        run_folder.write_json(out / "summary.json", summary)
        write_atomically(out / "risk.png", risk_plot(runs, job.title))
        print(f"\nLedgers, metrics, configuration and plot are in {out}", file=sys.stderr)
    return 0
