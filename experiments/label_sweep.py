"""`online` beside `holdout` and `self`, on fresh MNIST examples and with the same labels a task.

    python -m experiments.label_sweep --data MNIST --out FILE.json

Finished runs in `--out` are kept, and the plot is written beside it.
"""

import argparse
import itertools
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from experiments.markdown import markdown
from experiments.preset_runs import Figures, Results, mean_of, percent
from jaxcl.cli.presets import PRESETS, TASKS

PRESET = "split-mnist-self"
REPLAYS_A_LABEL = 200
LABELS = (30, 100, 500)
TESTS = 500
HELD_OUT_SHARE = 5
"""`holdout` keeps one label in so many for the bound."""
DEGREES_A_TASK = 0.5
SPLIT, DRIFT = "a new labelling in each task", "a slow rotation"
# For each stream, the protocols and their learners.
ENTRIES = {
    SPLIT: ("online, replay", "holdout, replay", "holdout, bayes_head", "self, bayes_head"),
    DRIFT: ("online, sgd", "holdout, sgd", "self, sgd"),
}
COLOURS = {"online": "#009e73", "holdout": "#0072b2", "self": "#d55e00"}


def flags(stream: str, entry: str, labels: int) -> list[object]:
    (protocol, learner), held = entry.split(", "), labels // HELD_OUT_SHARE
    roles = ["--protocol", protocol, "--samples", labels]
    if protocol == "holdout":
        # A holdout's own training examples are reused. This way each is fresh, as the others' are.
        roles = ["--protocol", "self", "--predictor", "fixed"]
        roles += ["--samples", held, "--train", labels - held]
    elif protocol == "self":
        roles += ["--predictor", "drawn"]
    if learner == "bayes_head":
        # Few labels need neither the preset's whole buffer nor all of its replay.
        replayed = min(REPLAYS_A_LABEL * labels, PRESETS[PRESET].learner["replay_examples"])
        memory = ["--buffer-size", labels * TASKS, "--replay-examples", replayed]
        return ["--preset", PRESET, *roles[:2], *memory, "--features", "edges", *roles[2:]]
    common = ["--learner", learner, "--hidden", 100, "--tasks", TASKS, "--test", TESTS, *roles]
    if stream == DRIFT:
        angles = ",".join(f"{DEGREES_A_TASK * task:g}" for task in range(TASKS))
        return ["rotated", *common, "--batch-size", 5, "--angles", angles]
    replay = ["--buffer-size", 5000, "--replay-batch-size", 32, "--learning-rate", 0.003]
    steps = ["--batch-size", 2, "--min-steps", 60]
    return ["split", *common, "--features", "edges", "--heads", "task", *replay, *steps]


def row_name(entry: str, labels: int) -> str:
    return f"{entry}, {labels} labels"


def by_labels(results: dict, entry: str) -> list[list[Figures]]:
    return [results[row_name(entry, labels)]["seeds"] for labels in LABELS]


def table(results: dict) -> str:
    rows = []
    for stream, entries in ENTRIES.items():
        for entry in entries:
            found = by_labels(results, entry)
            cells = (f"{percent(runs)} ({mean_of(runs, 'test_risk'):.1%})" for runs in found)
            rows.append((stream, *(f"`{name}`" for name in entry.split(", ")), *cells))
    return markdown(["Stream", "Protocol", "Learner", *(f"{n} labels" for n in LABELS)], rows)


def plot(results: dict) -> Figure:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    for axes, (stream, entries) in zip(figure.subplots(1, 2), ENTRIES.items(), strict=True):
        for entry in entries:
            means = [mean_of(runs, "certificate") for runs in by_labels(results, entry)]
            style = "o--" if entry.endswith("bayes_head") else "o-"
            axes.loglog(LABELS, means, style, color=COLOURS[entry.split(",")[0]], label=entry)
        axes.set(xlabel="labels a task", ylabel=f"certified error over {TASKS} tasks", title=stream)
        axes.set_xticks(LABELS, map(str, LABELS))
        axes.set_yticks([0.02, 0.05, 0.1, 0.2, 0.5, 1])
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", required=True, metavar="PATH")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    results = Results(arguments.out)
    for stream, entries in ENTRIES.items():
        for entry, labels in itertools.product(entries, LABELS):
            words = flags(stream, entry, labels)
            results.runs(row_name(entry, labels), arguments.data, words, arguments.seeds)
    print(table(results.rows))
    plot(results.rows).savefig(arguments.out.with_suffix(".png"), dpi=120)


if __name__ == "__main__":
    main()
