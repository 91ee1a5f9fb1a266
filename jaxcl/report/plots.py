"""Figures of a folder's results."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from jaxcl.bounds.certification import bound_curve, certify, task_weights
from jaxcl.bounds.ledger import Ledger
from jaxcl.store.folder import Results

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#009e73", "#e69f00", "#d55e00", "#cc79a7", "#56b4e9")
BLUE, GREEN, ORANGE, RED = COLOURS[:4]
GREY = "#777777"
# A weighted bound takes a search at every point, so long runs and large sweeps are thinned.
MOST_POINTS = 120
MOST_SEEDS = 10
MOST_LABEL_CHARACTERS = 40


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
    return _draw(curves, title, first.is_share)


def comparison_figure(folders: Mapping[str, Sequence[Results]]) -> Figure:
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
    return _draw(curves, "bound (solid) and empirical risk (dotted)", all_shares)


def matrix_figure(values: np.ndarray, label: str) -> Figure:
    figure = Figure(figsize=(5.2, 4.2), layout="constrained")
    axes, edge = figure.add_subplot(), len(values) + 0.5
    image = axes.imshow(values, extent=(0.5, edge, edge, 0.5), interpolation="nearest")
    axes.set(xlabel="tested on task", ylabel="after training on task")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    figure.colorbar(image, label=label)
    return figure


def png(figure: Figure) -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings():
        # A name in another script is drawn as boxes, which is no reason to alarm anyone.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format="png", dpi=150, metadata={"Software": None})
    return image.getvalue()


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


def _draw(curves: list[Curve], title: str, percent: bool) -> Figure:
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    axes, lines = figure.add_subplot(), []
    for label, tasks, per_seed, colour, style in curves:
        mean = np.mean(per_seed, axis=0)
        (line,) = axes.plot(tasks, mean, style, color=colour, marker="o" * (len(tasks) == 1))
        lines += [(line, label)] if label else []
        if len(per_seed) > 1:
            error = np.std(per_seed, axis=0, ddof=1) / np.sqrt(len(per_seed))
            axes.fill_between(tasks, mean - error, mean + error, color=colour, alpha=0.2, lw=0)
    axes.set(xlabel="tasks", ylabel="mean over the tasks so far")
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    means = np.concatenate([np.mean(curve.per_seed, axis=0) for curve in curves])
    _risk_axis(axes, means[means > 0], percent)
    axes.grid(alpha=0.3)
    legend = figure.legend(*zip(*lines, strict=True), loc="outside lower center", ncols=2)
    legend.set_frame_on(False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _risk_axis(axes: Axes, values: np.ndarray, percent: bool) -> None:
    # On a linear axis, the first few tasks would flatten the rest.
    axes.set_yscale("log", nonpositive="mask")
    low, high = min(values.min() / 1.3, values.max() / 5), values.max() * 1.1
    axes.set_ylim(low, high)
    digits = (1, 1.5, 2, 3, 5, 7) if high < 30 * low else (1, 2, 5) if high < 2000 * low else (1,)
    axes.yaxis.set_major_locator(LogLocator(subs=digits))
    axes.yaxis.set_major_formatter(lambda y, _: f"{100 * y:g}%" if percent else f"{y:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
