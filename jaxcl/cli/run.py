"""Learn a stream of tasks, and certify the result."""

import argparse
import sys
from pathlib import Path

from jaxcl.cli.options import add_bound_flags, fraction
from jaxcl.cli.runtime import add_cluster_flags, join_cluster, use_compilation_cache
from jaxcl.cli.terminal import print_json, progress_bar


def _widths(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 400,400") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("stream", nargs="?", default="permuted", help="permuted (default), split or classes")
    add(
        "--data",
        metavar="PATH",
        help="a folder, an archive or tfds:NAME (default: 5,000 MNIST digits)",
    )
    add("--image-size", type=int, metavar="PIXELS", help="resize images to this square")
    add("--learner", default="sgd", metavar="NAME", help="sgd (default), ewc, si, replay or vi")
    add("--model", default="mlp", metavar="NAME", help="mlp (default), linear, cnn or resnet18")
    add("--protocol", default="holdout", metavar="NAME", help="holdout (default), self or paper")
    add("--tasks", type=int, metavar="T", help="default 10, or one per group of classes")
    add("--seeds", type=int, default=3, metavar="N", help="default 3")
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

    add = parser.add_argument_group("the model").add_argument
    add("--weights", metavar="ID|FILE", help="resnet18: pretrained weights, or `random`")
    add("--frozen", action="store_true", default=None, help="resnet18: train the head only")
    add("--heads", metavar="KIND", help="shared (default), or task for a head per task")
    add("--hidden", type=_widths, metavar="W,W", help="hidden widths (mlp: 400,400)")

    add = parser.add_argument_group("training").add_argument
    add("--learning-rate", type=float, metavar="LR", help="default 0.001")
    add("--epochs", type=int, metavar="N", help="a task (default 1)")
    add("--batch-size", type=int, metavar="N", help="default 128")
    add("--optimizer", metavar="NAME", help="one of optax's, such as sgd (default adam)")
    add("--weight-decay", type=float, metavar="W", help="decoupled, as in AdamW (default 0)")
    add("--anneal", action="store_true", default=None, help="shrink the steps to 0 over each task")
    add("--posterior-scale", type=float, metavar="S", help="the weights' deviation (default 0.01)")
    add("--strength", type=float, help="the penalty's weight (ewc: 100, si: 1)")
    add("--buffer-size", type=int, metavar="N", help="replay: examples kept (default 1,000)")
    add("--fisher-examples", type=int, metavar="N", help="ewc: for the Fisher (default: all)")
    add("--kl-weight", type=float, metavar="W", help="vi: the KL's training weight (default 1e-5)")
    add("--prior-scale", type=float, metavar="S", help="vi: the first prior's deviation (0.22)")
    add("--learn-scale", action="store_true", default=None, help="vi: train the deviations too")
    add_cluster_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    from jaxcl.cli.job import prepare_job
    from jaxcl.engine import Run, sweep
    from jaxcl.report.text import describe_runs, summarise
    from jaxcl.store import run_folder
    from jaxcl.store.files import require_unused_folder, write_atomically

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
