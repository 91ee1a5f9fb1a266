"""Figures 3, 6 and 7: Table 1's means after each task."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from experiments.vision import quantities
from experiments.vision.cells import cells
from experiments.vision.measuring import Entry
from experiments.vision.result_file import ResultFile
from jaxcl import InputError
from jaxcl.report.oracle import mean_and_error
from jaxcl.report.plots import BLUE, GREEN, GREY, ORANGE, RED

FIGURES = {3: "Split-MNIST", 6: "Permuted-MNIST", 7: "Split-CIFAR10"}


def figure_path(results: Path, number: int, scale: str) -> Path:
    return results / f"vision_figure{number}_{scale}.png"


def seeds_by_method(results: Path, domain: str, scale: str) -> dict[str, list[Entry]]:
    file = ResultFile(results, "table1", scale)
    chosen = (cell for cell in cells("table1", scale) if cell.domain == domain)
    return {cell.method: list(file.entries(cell).values()) for cell in chosen}


def digest(methods: dict[str, list[Entry]]) -> str:
    """Stored in a figure, so that a test can tell when it is behind the results."""
    return hashlib.sha256(json.dumps(methods, sort_keys=True).encode()).hexdigest()[:16]


def draw_figures(results: Path, scale: str) -> list[Path]:
    """Saves each figure that has a finished seed."""
    paths = []
    for number, domain in FIGURES.items():
        methods = seeds_by_method(results, domain, scale)
        if any(methods.values()):
            paths.append(figure_path(results, number, scale))
            figure = _figure(f"{domain} at the {scale} scale", methods)
            figure.savefig(
                paths[-1], dpi=90, metadata={"Software": None, "Source": digest(methods)}
            )
    if not paths:
        raise InputError(f"{results} has no seed of Table 1: run table1 --scale {scale} first.")
    return paths


def _figure(title: str, methods: dict[str, list[Entry]]) -> Figure:
    methods = {method: entries for method, entries in methods.items() if entries}
    figure = Figure(figsize=(9, 6), layout="constrained")
    # Equation 3 lies orders of magnitude above the rest, so it has a row to itself.
    grid = figure.subplots(
        2, len(methods), sharex=True, sharey="row", height_ratios=(2, 3), squeeze=False
    )
    for (above, below), (method, entries) in zip(grid.T, methods.items(), strict=True):
        above.set_title(f"{method}, {len(entries)} seed{'s' * (len(entries) != 1)}")
        below.set_xlabel("tasks")
        _draw_method(above, below, entries)
    for axes, steps in zip(grid[:, 0], [(1,), (1, 1.5, 2, 3, 4, 5, 6, 7)], strict=True):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=steps))
        axes.yaxis.set_major_formatter(lambda y, _: f"{y:,.10g}%")
        axes.yaxis.set_minor_formatter(NullFormatter())
    grid[1, 0].set_ylabel("mean over the tasks so far")
    lines = {line.get_label(): line for axes in grid.flat for line in axes.get_lines()}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(title)
    return figure


def _draw_method(above: Axes, below: Axes, entries: Sequence[Entry]) -> None:
    def plot(axes: Axes, curve: Callable[[Entry], np.ndarray], label: str, colour: str) -> None:
        mean, error = mean_and_error([100 * curve(entry) for entry in entries])
        tasks = np.arange(1, len(mean) + 1)
        axes.plot(tasks, mean, color=colour, label=label)
        if error is not None:
            axes.fill_between(tasks, mean - error, mean + error, color=colour, alpha=0.2, lw=0)
        axes.grid(True, alpha=0.3)

    plot(above, quantities.equation_3_curve, "equation 3, pointwise; not a certificate", RED)
    above.axhline(100, color=GREY, linestyle="--", label="100%: vacuous above")
    if all(quantities.certificate(entry).certified for entry in entries):
        plot(below, quantities.certificate_curve, "holdout certificate", BLUE)
    plot(below, quantities.test_error_curve, "test error (CuL / t)", GREEN)
    plot(below, quantities.training_error_curve, "training error", ORANGE)
