"""Plots of a folder's results: bounds and risks against tasks, and the accuracy matrix."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from jaxcl.audit.state import Audit
from jaxcl.bounds.certification import bound_curve, certify, task_weights
from jaxcl.bounds.rounding import format_limit
from jaxcl.report import plots
from jaxcl.store.folder import Folder

# A weighted bound takes a search at every point, so long runs and large sweeps are thinned.
MOST_POINTS = 120
MOST_SEEDS = 10


def risk_figure(folder: Folder, title: str = "") -> Figure:
    """Running means against tasks, averaged over seeds, with a band of one standard error."""
    longest = max(len(each.ledger) for each in folder.results)
    shown = [each for each in folder.results if len(each.ledger) == longest][:MOST_SEEDS]
    spaced = np.append(np.linspace(1, longest, MOST_POINTS), np.geomspace(1, longest, 20))
    tasks, ledgers = np.unique(spaced.round().astype(int)), [each.ledger for each in shown]
    after, first = tasks.tolist(), certify(ledgers[0])
    settings, axes = first.settings, (figure := plots.new_figure()).add_subplot()

    def bounds(**changes: Any) -> np.ndarray:
        curves = [bound_curve(ledger, after=after, **changes) for ledger in ledgers]
        return np.minimum(curves, settings.loss_range)

    def running(risks: list[np.ndarray]) -> np.ndarray:
        weights = np.array([task_weights(ledger) for ledger in ledgers])
        return ((weights * risks).cumsum(1) / weights.cumsum(1))[:, tasks - 1]

    # A sealed bound holds at the planned size alone, and another stands in before it.
    named = " and then ".join(dict.fromkeys([settings.function.name, first.bound]))
    label = f"certificate ({named}, δ = {settings.delta:g})"
    label += ", pointwise" * (not first.holds_at_all_times)
    if any(each.ledger.provenance.failed_premises for each in folder.results):
        label = f"{named} bound: not a certificate"
    plots.curve(axes, tasks, bounds(), plots.BLUE, label=label)
    if all(each.test_risk is not None for each in shown):
        tested = running([each.metrics["test_risk"] for each in shown])
        plots.curve(
            axes, tasks, tested, plots.GREEN, label="exact risk" if first.sampling else "test risk"
        )
    empirical = running([ledger.empirical_risk for ledger in ledgers])
    plots.curve(axes, tasks, empirical, plots.ORANGE, ":", "empirical risk")
    if folder.kind != "run":
        recent = Audit.of(folder).questions.recent
        values = [certify(ledgers[0], start=max(t - recent + 1, 1), stop=t).value for t in after]
        plots.curve(axes, tasks, [values], plots.RED, label=f"bound over the last {recent}")
    elif settings.bound != "eq3":
        paper = bounds(bound="eq3", weighting="task", share=1)
        plots.curve(axes, tasks, paper, plots.GREY, "--", "paper's equation 3, pointwise")
    title += f" ({len(shown)} of {len(folder.results)} seeds)" * (len(shown) < len(folder.results))
    plots.style(axes, "tasks", "mean over the tasks so far", title)
    plots.legend(figure, axes)

    # On a linear axis, the first few tasks would flatten the rest.
    means = np.concatenate([line.get_ydata() for line in axes.lines])
    low, high = min(means[means > 0].min() / 1.3, means.max() / 5), means.max() * 1.1
    axes.set_yscale("log", nonpositive="mask")
    axes.set_ylim(low, high)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5) if high < 300 * low else (1,)))
    axes.yaxis.set_major_formatter(lambda risk, _: format_limit(risk, first.unit))
    axes.yaxis.set_minor_formatter(NullFormatter())
    return figure


def matrix_figure(values: np.ndarray, label: str) -> Figure:
    figure = plots.new_figure(5.2, 4.2)
    axes, edge = figure.add_subplot(), len(values) + 0.5
    image = axes.imshow(values, extent=(0.5, edge, edge, 0.5), interpolation="nearest")
    axes.set(xlabel="tested on task", ylabel="after training on task")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    figure.colorbar(image, label=label)
    return figure
