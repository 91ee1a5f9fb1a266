"""`self` beside `holdout` on Split-MNIST, with the same learner and the same labels a task.

    python -m experiments.label_sweep --data MNIST --out FILE.json

Finished runs in `--out` are kept, and the plot is written beside it.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from experiments.preset_runs import Figures, Results, mean_of, percent
from jaxcl.cli.presets import PRESETS, TASKS

PRESET = "split-mnist-self"
REPLAYS_A_LABEL = 200
LABELS = (10, 30, 100, 500)
HELD_OUT_SHARE = 5
"""`holdout` keeps one label in so many for the bound."""
COLOURS = {"self": "#d55e00", "holdout": "#0072b2"}


def flags(protocol: str, labels: int) -> list[object]:
    # Few labels need neither the preset's whole buffer nor all of its replay.
    replayed = min(REPLAYS_A_LABEL * labels, PRESETS[PRESET].learner["replay_examples"])
    common = ["--preset", PRESET, "--protocol", protocol]
    common += ["--buffer-size", labels * TASKS, "--replay-examples", replayed]
    if protocol == "self":
        return [*common, "--samples", labels]
    held = labels // HELD_OUT_SHARE
    return [*common, "--samples", held, "--train", labels - held, "--bound-pool", held * TASKS]


def plot(runs: dict[tuple[str, int], list[Figures]]) -> Figure:
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log")
    for protocol, colour in COLOURS.items():
        for name, style in (("certificate", "o-"), ("test_risk", ":")):
            means = [mean_of(runs[protocol, labels], name) for labels in LABELS]
            label = f"{protocol}: {name.replace('_', ' ')}"
            axes.plot(LABELS, means, style, color=colour, label=label)
    axes.set(xlabel="labels a task", ylabel=f"mean error over {TASKS} tasks", title="Split-MNIST")
    axes.set_xticks(LABELS, map(str, LABELS))
    axes.set_yticks([0.02, 0.05, 0.1, 0.2, 0.5])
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
    results, runs = Results(arguments.out), {}

    headings = ["Labels a task"]
    headings += [f"`{protocol}`{what}" for protocol in COLOURS for what in ("", " test risk")]
    print(f"| {' | '.join(headings)} | `self` nats a task |\n" + "| --- " * 6 + "|")
    for labels in LABELS:
        cells = [str(labels)]
        for protocol in COLOURS:
            row, words = f"{protocol}, {labels} labels", flags(protocol, labels)
            runs[protocol, labels] = own = results.runs(row, arguments.data, words, arguments.seeds)
            cells += [percent(own), f"{mean_of(own, 'test_risk'):.2%}"]
        nats = mean_of(runs["self", labels], "nats_a_task")
        print(f"| {' | '.join(cells)} | {nats:.1f} |", flush=True)
    plot(runs).savefig(arguments.out.with_suffix(".png"), dpi=120)


if __name__ == "__main__":
    main()
