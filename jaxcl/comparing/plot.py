"""A comparison's plot: each learner's risk from task to task, and the differences."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxcl.bounds.premises import NEXT, SEEN
from jaxcl.bounds.rounding import SHARE
from jaxcl.comparing.standings import (
    Standings,
    any_run,
    oriented,
    provenance_of,
    summaries,
    unit_of_risks,
)
from jaxcl.engine.results import Run
from jaxcl.report import plots
from jaxcl.report.plots import BLUE, COLOURS, GREY, INK, MOST_LABEL_CHARACTERS

MOST_LEARNERS_DRAWN = 12
MOST_PAIRS_DRAWN = 15


def comparison_figure(standings: Standings) -> Figure:
    """Of many learners the best are drawn, and of many pairs those with the best of all."""
    finished = [row for row in summaries(standings) if row.means]
    ranked = [row.name for row in sorted(finished, key=lambda row: row.means["empirical_risk"])]
    numbers = {row.name: row.number for row in finished if row.name in ranked[:MOST_LEARNERS_DRAWN]}
    figure = plots.new_figure(10, 4.2 + 0.12 * len(numbers))
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    _draw_risks(left, standings, numbers)
    _draw_differences(right, standings, numbers, ranked[:1])
    plots.legend(figure, left, columns=3)
    return figure


def _draw_risks(axes: Axes, standings: Standings, numbers: dict[str, int]) -> None:
    is_tested = all("test_risk" in standings.runs[name][0].metrics for name in numbers)
    measured = "test_risk" if is_tested else "empirical_risk"
    is_anytime = bool(any_run(standings).experiment.options.anytime)

    def curve(run: Run) -> tuple[np.ndarray, np.ndarray]:
        return (
            run.anytime_accuracy
            if is_anytime
            else (np.arange(run.tasks) + 1, run.metrics[measured])
        )

    for place, (name, number) in enumerate(numbers.items()):
        times, values = map(np.array, zip(*map(curve, standings.runs[name]), strict=True))
        (turn, colour), label = (
            divmod(place, len(COLOURS)),
            f"{number}. {name[:MOST_LABEL_CHARACTERS]}",
        )
        plots.curve(axes, times.mean(0), values, COLOURS[colour], ("-", "--")[turn], label)
    scopes = {SEEN: "all tasks so far", NEXT: "the task about to be learned"}
    on = scopes.get(str(provenance_of(standings).scope), "the task just learned")
    ylabel, title = f"{measured.replace('_', ' ')} on {on}", "Mean and standard error over seeds"
    if is_anytime:
        plots.style(axes, "examples learned", "test accuracy on all that was met", title, SHARE)
    else:
        plots.style(axes, "task", ylabel, title, unit_of_risks(standings))
    axes.set_ylim(0, None)


def _draw_differences(
    axes: Axes, standings: Standings, numbers: dict[str, int], best: list[str]
) -> None:
    pairs = [d for d in oriented(standings) if d.certified and {d.first, d.second} <= set(numbers)]
    if len(pairs) > MOST_PAIRS_DRAWN:
        pairs = [each for each in pairs if set(best) <= {each.first, each.second}]
    for row, each in enumerate(pairs):
        colour = BLUE if each.proved else GREY
        estimate, *ends = np.array([each.estimate, each.lower, each.upper], float)
        axes.plot(ends, [row, row], color=colour, linewidth=2)
        axes.plot(estimate, row, "o", color=colour, mfc=colour if each.proved else "white")
    title = f"Filled where proved, at δ = {standings.delta:g}" if pairs else "No bounds"
    plots.style(axes, f"difference in true {standings.on} risk", title=title)
    axes.set_yticks(range(len(pairs)), [f"{numbers[d.first]} − {numbers[d.second]}" for d in pairs])
    axes.set_ylim(max(len(pairs), 1) - 0.5, -0.5)
    axes.axvline(0, color=INK, linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    if unit_of_risks(standings) == SHARE:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
