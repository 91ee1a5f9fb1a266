"""Plots of a folder's results: bounds and risks against tasks, and the accuracy matrix."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from jaxcl.bounds.certification import bound_curve, certify, task_weights
from jaxcl.bounds.ledger import Ledger
from jaxcl.bounds.rounding import SHARE, format_limit
from jaxcl.report import plots
from jaxcl.report.plots import BLUE, COLOURS, GREEN, GREY, MOST_LABEL_CHARACTERS, ORANGE, RED
from jaxcl.store.folder import Results

# A weighted bound takes a search at every point, so long runs and large sweeps are thinned.
MOST_POINTS = 120
MOST_SEEDS = 10


class Curve(NamedTuple):
    label: str
    tasks: np.ndarray
    per_seed: Sequence[np.ndarray]
    colour: str
    style: str = "-"


def risk_figure(
    results: Sequence[Results], title: str = "", recent: int | None = None, with_eq3: bool = False
) -> Figure:
    """Running means against tasks, averaged over seeds, with a band of one standard error."""
    shown, tasks = _shown(results)
    ledgers, first = [each.ledger for each in shown], certify(shown[0].ledger)
    settings = first.settings
    label = f"certificate ({settings.bound}, δ = {settings.delta:g})"
    if any(each.ledger.provenance.failed_premises for each in results):
        label = f"{settings.bound} bound: not a certificate"
    elif not first.holds_at_all_times:
        label += ", pointwise"
    curves = [Curve(label, tasks, [_bounds(ledger, tasks) for ledger in ledgers], BLUE)]
    if recent is not None:
        windows = [
            certify(ledgers[0], start=max(t - recent + 1, 1), stop=t) for t in tasks.tolist()
        ]
        values = [np.array([window.value for window in windows])]
        name = "certificate" if first.certified else "bound"
        curves.append(Curve(f"{name} over the last {recent}", tasks, values, RED))
    if all(each.test_risk is not None for each in shown):
        tested = [_running(each.ledger, each.metrics["test_risk"], tasks) for each in shown]
        curves.append(Curve("exact risk" if first.sampling else "test risk", tasks, tested, GREEN))
    empirical = [_running(ledger, ledger.empirical_risk, tasks) for ledger in ledgers]
    curves.append(Curve("empirical risk", tasks, empirical, ORANGE, ":"))
    if with_eq3 and settings.bound != "eq3":
        paper = [_bounds(ledger, tasks, bound="eq3", weighting="task") for ledger in ledgers]
        curves.append(Curve("paper's equation 3, pointwise", tasks, paper, GREY, "--"))
    if len(shown) < len(results):
        title += f" ({len(shown)} of {len(results)} seeds)"
    return _draw(curves, title, first.unit)


def bounds_figure(folders: Mapping[str, Sequence[Results]]) -> Figure:
    """Each folder's bound, and dotted in the same colour its empirical risk."""
    curves, all_shares = [], True
    for number, (name, results) in enumerate(folders.items()):
        (shown, tasks), colour = _shown(results), COLOURS[number % len(COLOURS)]
        ledgers = [each.ledger for each in shown]
        failed = any(each.ledger.provenance.failed_premises for each in results)
        label = name[-MOST_LABEL_CHARACTERS:] + ": not a certificate" * failed
        curves.append(Curve(label, tasks, [_bounds(ledger, tasks) for ledger in ledgers], colour))
        risks = [_running(ledger, ledger.empirical_risk, tasks) for ledger in ledgers]
        curves.append(Curve("", tasks, risks, colour, ":"))
        all_shares &= certify(ledgers[0]).is_share
    return _draw(curves, "bound (solid) and empirical risk (dotted)", SHARE if all_shares else "")


def matrix_figure(values: np.ndarray, label: str) -> Figure:
    figure = plots.new_figure(5.2, 4.2)
    axes, edge = figure.add_subplot(), len(values) + 0.5
    image = axes.imshow(values, extent=(0.5, edge, edge, 0.5), interpolation="nearest")
    axes.set(xlabel="tested on task", ylabel="after training on task")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    figure.colorbar(image, label=label)
    return figure


def _shown(results: Sequence[Results]) -> tuple[list[Results], np.ndarray]:
    longest = max(len(each.ledger) for each in results)
    shown = [each for each in results if len(each.ledger) == longest][:MOST_SEEDS]
    spaced = np.append(np.linspace(1, longest, MOST_POINTS), np.geomspace(1, longest, 20))
    return shown, np.unique(spaced.round().astype(int))


def _bounds(ledger: Ledger, tasks: np.ndarray, **changes: str) -> np.ndarray:
    return np.minimum(
        bound_curve(ledger, after=tasks.tolist(), **changes), ledger.settings.loss_range
    )


def _running(ledger: Ledger, values: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    weights = task_weights(ledger)
    return (np.cumsum(weights * values) / np.cumsum(weights))[tasks - 1]


def _draw(curves: list[Curve], title: str, unit: str) -> Figure:
    axes = (figure := plots.new_figure()).add_subplot()
    for each in curves:
        plots.curve(axes, each.tasks, each.per_seed, each.colour, each.style, each.label)
    plots.style(axes, "tasks", "mean over the tasks so far", title)
    plots.legend(figure, axes)

    # On a linear axis, the first few tasks would flatten the rest.
    means = np.concatenate([np.mean(each.per_seed, axis=0) for each in curves])
    low, high = min(means[means > 0].min() / 1.3, means.max() / 5), means.max() * 1.1
    axes.set_yscale("log", nonpositive="mask")
    axes.set_ylim(low, high)
    digits = (1, 1.5, 2, 3, 5, 7) if high < 30 * low else (1, 2, 5) if high < 2000 * low else (1,)
    axes.yaxis.set_major_locator(LogLocator(subs=digits))
    axes.yaxis.set_major_formatter(lambda risk, _: format_limit(risk, unit))
    axes.yaxis.set_minor_formatter(NullFormatter())
    return figure
