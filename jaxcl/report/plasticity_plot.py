"""Plasticity as a figure: the risk with its bounds, and the diagnostics beside it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxcl.bounds.plasticity import Plasticity, listed_runs, plasticity
from jaxcl.bounds.statement import ends_of
from jaxcl.errors import InputError
from jaxcl.report import plots
from jaxcl.report.plasticity import DIAGNOSTICS, layers_of, mean_metrics, unit_of_curve
from jaxcl.report.plots import COLOURS, INK, MOST_LABEL_CHARACTERS

SMOOTHING = 20
"""A curve is a moving mean over one in so many of the tasks."""


def plasticity_figure(runs: Any, window: int | None = None, **options: Any) -> Figure:
    """The risk from task to task with the bounds of `plasticity`, and any diagnostics beside it.

    Args:
        runs: what `plasticity` takes, or a dictionary of those by name, such as a comparison's
            `runs`. Curves are means over the runs, and the bounds are those of the first name.
        window, options: as for `plasticity`.
    """
    named = runs if isinstance(runs, Mapping) else {"": runs}
    if not named:
        raise InputError("the dictionary of runs is empty.")
    groups = [(str(name)[:MOST_LABEL_CHARACTERS], listed_runs(g)) for name, g in named.items()]
    verdict, curves = plasticity(groups[0][1], window, **options), [_curves(g) for _, g in groups]
    panels = [kind for kind in DIAGNOSTICS if any(kind in each for each in curves)]
    # Beside the risk there is room for four, and the gradient's norm says the least.
    panels = [kind for kind in panels if len(panels) <= 4 or kind != "gradient_norm"]

    figure = plots.new_figure(11 if panels else 7.5, 5)
    grid = figure.add_gridspec(2, 3 if panels else 1, width_ratios=[3, 1, 1] if panels else None)
    places = {"risk": grid[:, 0]} | {n: grid[at // 2, 1 + at % 2] for at, n in enumerate(panels)}
    for kind, place in places.items():
        axes = figure.add_subplot(place)
        for number, ((name, _), each) in enumerate(zip(groups, curves, strict=True)):
            if kind in each:
                tasks, values = _smoothed(each[kind])
                plots.curve(axes, tasks, [values], COLOURS[number % len(COLOURS)], label=name)
        unit = unit_of_curve(kind, verdict.early.unit)
        plots.style(axes, "task", "risk" * (kind == "risk"), DIAGNOSTICS.get(kind, ""), unit)
    _mark(figure.axes[0], verdict, len(curves[0]["risk"]), groups[0][0])
    plots.legend(figure, figure.axes[0], columns=4 if panels else 3)
    return figure


def _curves(runs: Sequence[Any]) -> dict[str, np.ndarray]:
    """The risk, and each kind of diagnostic over all the layers."""
    means = mean_metrics(runs)
    curves = {"risk": means.get("test_risk", means["empirical_risk"])}
    for kind in DIAGNOSTICS:
        if layers := list(layers_of(kind, means).values()):
            is_norm = kind.endswith("_norm")
            curves[kind] = np.linalg.norm(layers, axis=0) if is_norm else np.mean(layers, axis=0)
    return curves


def _smoothed(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    places, reach = np.arange(len(values)), len(values) // (2 * SMOOTHING)
    # Narrower near the first task, where a network still gains quickly.
    starts = np.maximum(places - reach, 0)
    stops = np.minimum(2 * places - starts + 1, len(values))
    sums = np.append(0, np.cumsum(values))
    return places + 1, (sums[stops] - sums[starts]) / (stops - starts)


def _mark(axes: Axes, verdict: Plasticity, tasks: int, name: str) -> None:
    title = f"{name}: {verdict.headline}" if name else verdict.headline.capitalize()
    axes.set_title(
        f"{title} (δ = {verdict.delta:g})", loc="left", fontsize="medium", parse_math=False
    )
    window, windows = verdict.early.tasks, ("early", "late", "late, a fresh learner")
    for each, which, style in zip(verdict.statements, windows, ("--", "-", ":"), strict=False):
        if each.certified:
            start = 0.5 if which == "early" else tasks - window + 0.5
            level = each.lower if each.upper is None else each.upper
            label = f"{which}: {ends_of(each)}"
            axes.plot(
                [start, start + window], np.full(2, level), style, color=INK, lw=2, label=label
            )
