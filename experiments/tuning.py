"""Gradient tuning against a random search that is given the same time.

    python -m experiments.tuning --data MNIST --out experiments/results/tuning.json

Both see only the stream's tuning examples. What each finds is then certified on the stream itself.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import jaxcl
from experiments.markdown import markdown
from jaxcl import learners, models, streams
from jaxcl.bounds.rounding import format_upper

CONFIGURATIONS = 128
"""The networks, sizes and ranges were chosen from fewer trial runs than this, on the same pools."""
METHODS = {"random search": "#999999", "gradient": "#0072b2"}


class TanhMlp(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(32)(nn.tanh(nn.Dense(64)(x.reshape(len(x), -1)))))


class Setting(NamedTuple):
    stream: Callable
    learner: Callable
    ranges: dict
    """For the random search: each scalar's least and largest value."""
    start: dict
    """For the gradient: the first value, which each unit of each layer gets."""
    tuning: dict


SETTINGS = {
    "Split-MNIST, self": Setting(
        lambda data: streams.split(
            data, 10, protocol="self", samples=len(data) // 140, tuning_pool=len(data) * 2 // 7
        ),
        lambda **hyper: learners.bayes_head(
            models.mlp([64]),
            head_width=16,
            buffer_size=5000,
            replay_examples=1000,
            head_steps=20,
            anneal=True,
            **hyper,
        ),
        {
            "learning_rate": (1e-3, 0.1),
            "weight_decay": (0.01, 10),
            "prior_tasks": (0.3, 30),
            "head_learning_rate": (0.05, 2),
        },
        {"learning_rate": 1e-3, "weight_decay": 0.1},
        {"steps": 300, "tasks": 4},
    ),
    "Permuted-MNIST, holdout": Setting(
        lambda data: streams.permuted(data, 10, train=500),
        lambda **hyper: learners.sgd(
            models.from_linen(TanhMlp(), heads="shared"),
            optimizer=optax.sgd,
            batch_size=50,
            anneal=True,
            **hyper,
        ),
        {"learning_rate": (0.03, 3), "weight_decay": (1e-4, 0.3)},
        {"learning_rate": 0.1, "weight_decay": 0.03},
        {"steps": 300},
    ),
}


def by_gradient(setting, stream, seed, steps):
    weights = jaxcl.program(stream, setting.learner()).initial_weights(seed)
    hyper = {
        name: jax.tree.map(lambda leaf, value=value: jnp.full(leaf.shape[-1:], value), weights)
        for name, value in setting.start.items()
    }
    learner = setting.learner(initial_weights=weights, trained_on="nothing", **hyper)
    names = [*setting.ranges, "initial_weights"]
    options = setting.tuning | ({"steps": steps} if steps else {})
    tuned = jaxcl.tune(stream, learner, names=names, seed=seed, progress=False, **options)
    return tuned, sum(map(np.size, jax.tree.leaves([tuned.hyper[name] for name in names])))


def by_random_search(setting, stream, seed, deadline):
    """Log-uniform draws, each scored by its 0-1 certificate on the same tasks."""
    program = jaxcl.program(stream.for_tuning(), setting.learner())
    random, trials = np.random.default_rng(seed), []
    while not trials or time.perf_counter() < deadline:
        hyper = {n: float(np.exp(random.uniform(*np.log(r)))) for n, r in setting.ranges.items()}
        trials.append((float(program(program.hyper | hyper, 2**31 + seed).certificate), hyper))
    return setting.learner(**min(trials, key=lambda trial: trial[0])[1]), len(trials)


def compare(setting, stream, seed, steps):
    start = time.perf_counter()
    tuned, numbers = by_gradient(setting, stream, seed, steps)
    seconds = time.perf_counter() - start
    searched, trials = by_random_search(setting, stream, seed, time.perf_counter() + seconds)
    result = {"seconds": round(seconds), "numbers": numbers, "trials": trials}
    for method, learner in zip(METHODS, (searched, tuned), strict=True):
        run = jaxcl.run(stream, learner, seed, configurations=CONFIGURATIONS)
        assert run.certificate.certified, run.certificate
        result[method] = {"certificate": run.certificate.value, "test_risk": run.test_risk}
    return result


def figures(seeds, method, name="certificate"):
    return [seed[method][name] for seed in seeds]


def table(results):
    rows = []
    for name, seeds in results.items():
        searched, tuned = (figures(seeds, method) for method in METHODS)
        shown = (", ".join(map(format_upper, each)) for each in (searched, tuned))
        seconds, gain = np.mean([s["seconds"] for s in seeds]), 1 - sum(tuned) / sum(searched)
        rows.append((name, f"{seconds:.0f}", *shown, f"{gain:.0%}"))
    headings = "Stream", "Seconds", "Random search, by seed", "Gradient, by seed", "Lower by"
    return markdown(headings, rows)


def plot(results):
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for axes, (name, seeds) in zip(panels, results.items(), strict=True):
        for place, (method, colour) in enumerate(METHODS.items()):
            values = figures(seeds, method)
            bar = axes.bar(place, np.mean(values), 0.6, color=colour)
            axes.bar_label(bar, [format_upper(np.mean(values))], label_type="center", color="white")
            axes.plot(place + np.linspace(-0.1, 0.1, len(values)), values, "k.")
        trials = np.mean([seed["trials"] for seed in seeds])
        labels = (
            f"random search\n{trials:,.0f} trials",
            f"gradient\n{seeds[0]['numbers']:,} numbers",
        )
        axes.set_xticks([0, 1], labels)
        axes.set_title(name)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panels[0].set_ylabel("certificate: the mean, and each seed")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", required=True, metavar="PATH")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--only", default="", metavar="TEXT", help="redo these, and keep the rest")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    data, out = jaxcl.data.load(arguments.data), arguments.out

    for name, setting in SETTINGS.items():
        if arguments.only not in name:
            continue
        stream = setting.stream(data)
        seeds = [compare(setting, stream, seed, arguments.steps) for seed in range(arguments.seeds)]
        results = (json.loads(out.read_text()) if out.exists() else {}) | {name: seeds}
        out.write_text(json.dumps(results, indent=1) + "\n")
        plot(results).savefig(out.with_suffix(".png"), dpi=110)
        print(table({name: seeds}), flush=True)


if __name__ == "__main__":
    main()
