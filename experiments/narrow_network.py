"""The narrow network of Dohare et al. (2024): Permuted-MNIST, one example at a time.

    python -m experiments.narrow_network --data MNIST --folder runs/narrow --out FILE.json

The folder keeps the runs, so the command resumes. The plot is written beside `--out`.
"""

import argparse
import json
from pathlib import Path

import jax
import numpy as np
import optax
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import jaxcl
from experiments.markdown import markdown
from jaxcl import learners, models, streams
from jaxcl.bounds.rounding import format_lower, format_upper

HIDDEN = (100, 100, 100)
PUBLISHED = {"peak": 0.933, "task 120": 0.88}
"""Online accuracies, as read from their plot."""


def with_their_start(model):
    """They draw hidden weights with twice our variance, as He et al. do."""

    def init(key, spec):
        weights = model.init(key, spec)
        return weights._replace(shared=jax.tree.map(lambda leaf: 2**0.5 * leaf, weights.shared))

    return model._replace(init=init)


def table(results):
    rows = []
    for rate, result in sorted(results.items(), key=lambda item: float(item[0])):
        accuracies, verdict = result["online_accuracy"], result["plasticity"]
        early, late = (
            format_upper(verdict["early"]["upper"]),
            format_lower(verdict["late"]["lower"]),
        )
        measured = max(accuracies), accuracies[-1]
        cells = [rate, *(f"{a:.1%}" for a in measured), f"{result['dead_units_at_the_end']:.0%}"]
        proved = "proved" if verdict["rose"] else "not proved"
        rows.append([*cells, f"at most {early}, at least {late}", proved])
    printed = (f"{100 * accuracy:.3g}%" for accuracy in PUBLISHED.values())
    rows.append(["published, as read from a plot", *printed, "", "", ""])
    headings = "SGD's rate", "Peak online accuracy", "At task 120", "Dead units at the end"
    return markdown([*headings, "True error, first and last 30 tasks", "A rise"], rows)


def plot(results):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="task", ylabel="online accuracy")
    for rate, result in results.items():
        accuracies = result["online_accuracy"]
        axes.plot(np.arange(len(accuracies)) + 1, accuracies, label=f"jaxcl, SGD at {rate}")
    peak = np.argmax(next(iter(results.values()))["online_accuracy"]) + 1
    label = "published: the peak, and task 120"
    axes.plot([peak, 120], list(PUBLISHED.values()), "D", color="black", label=label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", required=True, metavar="PATH")
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", type=int, default=120)
    parser.add_argument("--rates", type=float, nargs="+", default=[0.01])
    arguments = parser.parse_args()
    dataset = jaxcl.data.load(arguments.data)
    # Of MNIST's 70,000 images, each task trains on the same 60,000.
    pools = {"test_pool": len(dataset) // 70, "bound_pool": len(dataset) * 9 // 70}
    stream = streams.permuted(dataset, arguments.tasks, protocol="online", **pools)

    results = {}
    for rate in arguments.rates:
        model = with_their_start(models.mlp(HIDDEN))
        learner = learners.sgd(model, optimizer=optax.sgd, learning_rate=rate, batch_size=1)
        folder = arguments.folder / f"rate-{rate}"
        (run,) = jaxcl.resumable_sweep(folder, stream, learner, 1, diagnostics=True)
        accuracies = 1 - run.metrics["online_risk"].astype(float)
        dead = np.mean([v for name, v in run.metrics.items() if name.startswith("dead")], axis=0)
        results[rate] = {
            "online_accuracy": accuracies.round(4).tolist(),
            "dead_units_at_the_end": float(dead[-1]),
            "plasticity": jaxcl.plasticity(run).as_dict(),
        }
        print(f"SGD at {rate}: peak {accuracies.max():.2%}, and {accuracies[-1]:.2%} at the end.")
        print(jaxcl.plasticity(run), flush=True)
    arguments.out.write_text(json.dumps(results) + "\n")
    plot(results).savefig(arguments.out.with_suffix(".png"), dpi=120)


if __name__ == "__main__":
    main()
