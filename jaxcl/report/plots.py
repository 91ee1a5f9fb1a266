"""Risk and certificate against tasks."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxcl.bounds.certification import bound_curve
from jaxcl.engine.results import Run


def risk_plot(runs: Sequence[Run], title: str) -> bytes:
    """A PNG of the running means, averaged over seeds, with a band of one standard error."""
    settings, ledgers = runs[0].experiment.settings, [run.ledger for run in runs]
    tasks = np.arange(1, runs[0].tasks + 1)
    label = f"certificate ({settings.bound}, δ = {settings.delta:g})"
    if not all(run.certificate.certified for run in runs):
        label = f"{settings.bound} bound: not a certificate"
    elif not runs[0].certificate.holds_at_all_times:
        label += ", pointwise"

    def running(name: str) -> list[np.ndarray]:
        return [np.cumsum(run.metrics[name]) / tasks for run in runs]

    def capped(**changes: str) -> list[np.ndarray]:
        return [np.minimum(bound_curve(one, **changes), settings.loss_range) for one in ledgers]

    curves = [
        (label, capped(), "#0072b2", "-"),
        ("test risk", running("test_risk"), "#009e73", "-"),
        ("empirical risk", running("empirical_risk"), "#e69f00", ":"),
    ]
    if settings.bound != "eq3":
        paper = capped(bound="eq3", weighting="task")
        curves.insert(0, ("paper's equation 3, pointwise", paper, "#777777", "--"))

    figure = Figure(figsize=(7, 4.4), layout="constrained")
    axes = figure.add_subplot()
    for name, per_seed, colour, style in curves:
        mean = np.mean(per_seed, axis=0)
        axes.plot(tasks, mean, style, color=colour, label=name, marker="o" * (len(tasks) == 1))
        if len(runs) > 1:
            error = np.std(per_seed, axis=0, ddof=1) / np.sqrt(len(runs))
            axes.fill_between(tasks, mean - error, mean + error, color=colour, alpha=0.2, lw=0)
    axes.set(xlabel="tasks", ylabel="mean over the tasks so far")
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    # On a linear axis, equation 3 would flatten the curves that matter.
    axes.set_yscale("log", nonpositive="mask")
    if settings.loss_range == 1:
        low = min(np.mean(running("test_risk"), axis=0).min(), 0.4)
        ticks = [
            t for t in (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1) if t >= low / 2
        ]
        axes.set_yticks(ticks)
        axes.set_yticks([], minor=True)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0 if ticks[0] >= 0.01 else 1))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return image.getvalue()
