"""A comparison's plot, and its HTML report."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxcl.bounds.premises import SEEN
from jaxcl.comparing import tables
from jaxcl.report.page import embedded, render
from jaxcl.report.plots import BLUE, COLOURS, GREY, MOST_LABEL_CHARACTERS

if TYPE_CHECKING:
    from jaxcl.comparing.results import Comparison

MOST_LEARNERS_DRAWN = 12
MOST_PAIRS_DRAWN = 15


def figure(comparison: "Comparison") -> Figure:
    """Of many learners the best are drawn, and of many pairs those with the best of all."""
    finished = [row for row in tables.summaries(comparison) if row.means]
    ranked = [row.name for row in sorted(finished, key=lambda row: row.means["empirical_risk"])]
    drawn = [name for name in comparison.runs if name in ranked[:MOST_LEARNERS_DRAWN]]
    whole = Figure(figsize=(10, 4.2 + 0.12 * len(drawn)), layout="constrained")
    left, right = whole.subplots(1, 2, width_ratios=(3, 2))
    _draw_risks(left, comparison, drawn)
    _draw_differences(right, comparison, drawn, ranked[:1])
    if tables.of_shares(comparison):
        left.yaxis.set_major_formatter(PercentFormatter(1))
        right.xaxis.set_major_formatter(PercentFormatter(1))
    if drawn:
        legend = whole.legend(loc="outside lower center", ncols=3, frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return whole


def _number(comparison: "Comparison", name: str) -> int:
    return list(comparison.runs).index(name) + 1


def _draw_risks(axes: Axes, comparison: "Comparison", names: list[str]) -> None:
    measured = "test_risk"
    for place, name in enumerate(names):
        runs = comparison.runs[name]
        measured = measured if measured in runs[0].metrics else "empirical_risk"
        risks = np.array([run.metrics[measured] for run in runs])
        tasks, (turn, colour) = np.arange(1, risks.shape[1] + 1), divmod(place, len(COLOURS))
        label = f"{_number(comparison, name)}. {name[:MOST_LABEL_CHARACTERS]}"
        style = ("-", "--")[turn] + "o" * (len(tasks) <= 20)
        axes.plot(tasks, risks.mean(0), style, color=COLOURS[colour], label=label, markersize=4)
        axes.fill_between(tasks, risks.min(0), risks.max(0), color=COLOURS[colour], alpha=0.2, lw=0)
    is_seen = tables.experiment_of(comparison).outline.scope == SEEN
    on = "all tasks so far" if is_seen else "the task just learned"
    axes.set(xlabel="task", ylabel=f"{measured.replace('_', ' ')} on {on}")
    axes.set(title="Mean and range over seeds", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(alpha=0.3)


def _draw_differences(
    axes: Axes, comparison: "Comparison", names: list[str], best: list[str]
) -> None:
    pairs = [d for d in tables.oriented(comparison) if not d.obstacle and set(d[:2]) <= set(names)]
    if len(pairs) > MOST_PAIRS_DRAWN:
        pairs = [each for each in pairs if set(best) <= set(each[:2])]
    for row, each in enumerate(pairs):
        colour, (estimate, *ends) = BLUE if each.proved else GREY, np.array(each[2:5], float)
        axes.plot(ends, [row, row], color=colour, linewidth=2)
        axes.plot(estimate, row, "o", color=colour, mfc=colour if each.proved else "white")
    labels = [" − ".join(str(_number(comparison, name)) for name in each[:2]) for each in pairs]
    axes.set_yticks(range(len(pairs)), labels)
    axes.axvline(0, color="black", linewidth=1)
    axes.set(xlabel="difference in true risk", ylim=(max(len(pairs), 1) - 0.5, -0.5))
    axes.set_title(f"Filled where proved, at δ = {comparison.delta:g}" if pairs else "No bounds")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.grid(axis="x", alpha=0.3)


def html(comparison: "Comparison") -> str:
    return render(
        "comparison.html",
        learners=tables.cells(comparison),
        differences=tables.difference_cells(comparison),
        statement=tables.statement(comparison),
        notes=tables.notes(comparison),
        plot=embedded(figure(comparison)),
        certificates=[
            (f"{name}, seed {run.seed}", run.certificate if run.tasks else "Training diverged.")
            for name, runs in comparison.runs.items()
            for run in runs
        ],
    )
