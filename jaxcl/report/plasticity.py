"""Plasticity as a figure, and each layer's diagnostics as a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxcl.bounds.certificate import format_lower, format_upper
from jaxcl.bounds.certification import certify
from jaxcl.bounds.plasticity import WINDOWS, Plasticity, listed_runs, plasticity
from jaxcl.errors import InputError
from jaxcl.report.plots import COLOURS, MOST_LABEL_CHARACTERS, RED

DIAGNOSTICS = {
    "dead_units": "dead units",
    "effective_rank": "effective rank",
    "weight_norm": "weight norm",
    "gradient_norm": "gradient norm",
    "fresh_gap": "gap to a fresh network",
}
SHARES = ("dead_units", "fresh_gap")
PALETTE = (RED, *(colour for colour in COLOURS if colour != RED))
SMOOTHING = 20
"""A curve is a moving mean over one in so many of the tasks."""
INK = "#222222"


def plasticity_figure(runs: Any, window: int | None = None, **options: Any) -> Figure:
    """The risk from task to task with the bounds of `plasticity`, and any diagnostics beside it.

    `runs` is what `plasticity` takes, or a dictionary of those by name, such as a comparison's
    `runs`. Curves are means over the runs, and the bounds are those of the first name.
    """
    named = runs if isinstance(runs, Mapping) else {"": runs}
    if not named:
        raise InputError("the dictionary of runs is empty.")
    groups = {name: listed_runs(group) for name, group in named.items()}
    first_name, first = next(iter(groups.items()))
    verdict, curves = plasticity(first, window, **options), list(map(_curves, groups.values()))
    panels = [name for name in DIAGNOSTICS if any(name in each for each in curves)]
    # Beside the risk there is room for four, and the gradient's norm says the least.
    panels = [name for name in panels if len(panels) <= 4 or name != "gradient_norm"]

    figure = Figure(figsize=(11 if panels else 7.5, 5), layout="constrained")
    grid = figure.add_gridspec(2, 3 if panels else 1, width_ratios=[3, 1, 1] if panels else None)
    places = {"risk": grid[:, 0]} | {n: grid[at // 2, 1 + at % 2] for at, n in enumerate(panels)}
    axes = {name: figure.add_subplot(place) for name, place in places.items()}
    is_share = verdict.early.is_share
    for name, own in axes.items():
        for number, each in enumerate(curves):
            if name in each:
                colour, width = PALETTE[number % len(PALETTE)], 2 if name == "risk" else 1.4
                own.plot(*_smoothed(each[name]), color=colour, linewidth=width)
        _tidy(own, name, name == "dead_units" or (is_share and name in ("risk", *SHARES)))
    _mark(axes["risk"], verdict, len(curves[0]["risk"]), str(first_name))
    if len(groups) > 1:
        handles = axes["risk"].get_lines()[: len(groups)]
        labels = [str(name)[:MOST_LABEL_CHARACTERS] for name in groups]
        legend = figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def diagnostics_rows(runs: Sequence[Any]) -> list[list[str]]:
    """Headings, and a row for each diagnostic, on the first and the last quarter of the tasks."""
    means, rows = _mean_metrics(runs), []
    is_share = "fresh_gap" in means and certify(runs[0].ledger).is_share
    shares = SHARES if is_share else ("dead_units",)
    for kind, heading in DIAGNOSTICS.items():
        for name in (name for name in means if name.partition("/")[0] == kind):
            values, layer = means[name], name.partition("/")[2]
            count, form = max(len(values) // WINDOWS, 1), ".1%" if kind in shares else ".3g"
            cells = (format(part.mean(), form) for part in (values[:count], values[-count:]))
            rows.append([f"{heading}, {layer}" if layer else heading, *cells])
    return rows and [["", "early tasks", "late tasks"], *rows]


def _mean_metrics(runs: Sequence[Any]) -> dict[str, np.ndarray]:
    """Over the tasks that all the runs have finished. A bare ledger has only its risks."""
    each = [getattr(run, "metrics", None) or _of_ledger(run) for run in runs]
    tasks = min(len(metrics["empirical_risk"]) for metrics in each)
    shared = (name for name in each[0] if all(name in metrics for metrics in each))
    return {name: np.mean([metrics[name][:tasks] for metrics in each], axis=0) for name in shared}


def _of_ledger(run: Any) -> dict[str, np.ndarray]:
    return {"empirical_risk": getattr(run, "ledger", run).empirical_risk}


def _curves(runs: Sequence[Any]) -> dict[str, np.ndarray]:
    """The risk, and each kind of diagnostic over all the layers."""
    means = _mean_metrics(runs)
    curves = {"risk": means.get("test_risk", means["empirical_risk"])}
    for kind in DIAGNOSTICS:
        if layers := [values for name, values in means.items() if name.partition("/")[0] == kind]:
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


def _tidy(axes: Axes, name: str, is_percent: bool) -> None:
    axes.set_xlabel("task")
    axes.xaxis.set_major_locator(MaxNLocator("auto" if name == "risk" else 3, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    if is_percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if name != "risk":
        axes.set_title(DIAGNOSTICS[name], loc="left", fontsize="medium")


def _mark(axes: Axes, verdict: Plasticity, tasks: int, name: str) -> None:
    early, late = verdict.early, verdict.late
    is_share, window, title = early.is_share, early.tasks, verdict.headline
    title = f"{name[:MOST_LABEL_CHARACTERS]}: {title}" if name else title.capitalize()
    title += f" (δ = {verdict.delta:g})"
    axes.set_title(title, loc="left", fontweight="bold", fontsize="medium", parse_math=False)
    axes.set(xlim=(0.5, tasks + 0.5), ylabel="error" if early.loss == "0-1" else "risk")
    if verdict.obstacle is not None:
        return
    lower = late.lower or 0.0
    ends = [
        (0.5, early.value, f"at most {format_upper(early.value, is_share)}", 1),
        (tasks - window + 0.5, lower, f"at least {format_lower(lower, is_share)}", -1),
    ]
    for start, *_ in ends:
        axes.axvspan(start, start + window, color=INK, alpha=0.05, lw=0)
    if (fresh := verdict.fresh) is not None:
        text = f"fresh: at most {format_upper(fresh.value, is_share)}"
        ends.append((ends[1][0], fresh.value, text, 1 if fresh.value > lower else -1))
        ends[1] = (*ends[1][:3], -ends[2][3])
    for start, level, text, side in ends:
        axes.hlines(level, start, start + window, color=INK, lw=2)
        place: dict[str, Any] = {
            "ha": "center",
            "va": "center",
            "textcoords": "offset points",
            "color": INK,
        }
        place["bbox"] = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
        axes.annotate(text, (start + window / 2, level), (0, 10 * side), **place)
    axes.margins(y=0.1)
