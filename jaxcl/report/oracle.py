"""The table, the plots and the files that describe oracle experiments."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jaxcl.oracle import OracleResult, OracleSettings
from jaxcl.oracle.settings import SAMPLERS
from jaxcl.report import plots
from jaxcl.report.document import Block, Document, Note, Table, to_json
from jaxcl.report.tables import as_csv

NOT_A_CERTIFICATE = (
    "Oracle bounds need the true task distributions and hold in a limit or in expectation. "
    "They are not certificates."
)
MEASURED = {
    "cumulative_loss": "cumulative loss",
    "previous_iterate": "previous iterate's loss",
    "average_error": "average model error",
    "kl": "total KL (nats)",
}
BOUNDS = {
    "eq4": "equation 4",
    "first_task_term": "first-task term that it omits",
    "eq5": "equation 5",
    "scenario_bound": "scenario bound",
    "corollary_a7": "Corollary A.7",
    "lemma_a4": "Lemma A.4",
}
# Line styles differ as well as colours, so that the curves can be told apart in print.
CURVES = {
    "cumulative_loss": (plots.BLUE, "solid"),
    "previous_iterate": (plots.COLOURS[5], "dashed"),
    "eq4": (plots.RED, "dashdot"),
    "eq5": (plots.COLOURS[4], (0, (5, 3))),
    "average_error": (plots.GREEN, "dotted"),
}


def mean_and_error(values: ArrayLike) -> tuple[Any, Any]:
    """The mean over seeds, which are the first axis, and its standard error: None for one seed."""
    values = np.asarray(values)
    error = values.std(axis=0, ddof=1) / np.sqrt(len(values)) if len(values) > 1 else None
    return values.mean(axis=0), error


def format_estimate(values: ArrayLike) -> str:
    mean, error = mean_and_error(values)
    return f"{mean:.4g}" if error is None else f"{mean:.4g} ± {float(f'{error:.2g}'):.4g}"


def _notes(settings: OracleSettings, results: Sequence[OracleResult]) -> list[str]:
    """What a reader has to know before comparing the measured losses with the bounds."""
    notes = [NOT_A_CERTIFICATE]
    if settings.sampler == "warm-start":
        notes.append(
            "This sampler forgets earlier tasks, so it is not the Gibbs posterior that the bounds "
            "are stated for."
        )
    else:
        notes.append(
            "Equation 5 and the swap and gradual scenario bounds can fail for this posterior, "
            "which keeps every task."
        )
    if settings.model != "linear":
        gap = max(result.constants["minimiser_gap"] for result in results)
        notes.append(
            "The minimisers in equations 4 and 5 come from optimisation; their risks are within "
            f"{gap:.2g} of the least. A network's risk is partly estimated from test inputs."
        )
    return notes


def oracle_document(settings: OracleSettings, results: Sequence[OracleResult]) -> Document:
    """The measured losses above the bounds, as means over seeds with their standard errors."""
    summaries, notes = [result.summary() for result in results], _notes(settings, results)
    headings = (
        f"{settings.scenario}, {settings.model}, T = {settings.tasks}",
        f"mean squared error, {len(results)} seed{'s' * (len(results) > 1)}",
    )
    rows = [
        (label, format_estimate([summary[name] for summary in summaries]))
        for name, label in (MEASURED | BOUNDS).items()
        if name in summaries[0]
    ]
    sizes = {"features": settings.input_size, "active": settings.support_size}
    fields = {
        "settings": dataclasses.asdict(settings) | sizes,
        "certified": False,
        "minimisers": "exact" if settings.model == "linear" else "optimised",
        "notes": notes,
        "seeds": [{"seed": result.seed} | result.summary() for result in results],
    }
    blocks: list[Block] = [Table(headings, rows), *(Note(note) for note in notes)]
    return Document(f"Posterior: {SAMPLERS[settings.sampler]}", blocks, fields=fields)


def oracle_figure(panels: Mapping[str, Sequence[OracleResult]]) -> Figure:
    """One panel for each title: losses and bounds after each task, with standard-error bands."""
    figure = plots.new_figure(max(7, 5 * len(panels)), 4.2)
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, results) in zip(row, panels.items(), strict=True):
        optimised = any(result.constants["minimiser_gap"] > 0 for result in results)
        kind = " (oracle, optimised minimisers)" if optimised else " (oracle)"
        for name, style in CURVES.items():
            first = int(name == "eq4")  # Its sum starts at the second task.
            values = np.array([result.curves[name][first:] for result in results])
            label = MEASURED.get(name) or BOUNDS[name] + kind
            plots.curve(axes, first + 1 + np.arange(values.shape[1]), values, *style, label)
        ylabel = "squared error, mean over tasks" if axes is row[0] else ""
        plots.style(axes, "tasks so far", ylabel, title)
    plots.legend(figure, row[0], 3 if len(panels) > 1 else 2)
    return figure


def oracle_files(settings: OracleSettings, results: Sequence[OracleResult]) -> dict[str, bytes]:
    """What `jaxcl oracle --out` writes, by name."""
    rows = [
        [result.seed, task, *map(float, values)]
        for result in results
        for task, values in enumerate(zip(*result.curves.values(), strict=True), start=1)
    ]
    title = f"{settings.scenario}, {settings.model} model, {settings.sampler}"
    return {
        "oracle.json": to_json(oracle_document(settings, results)).encode(),
        "curves.csv": as_csv(Table(["seed", "task", *results[0].curves], rows)).encode(),
        "curves.png": plots.png(oracle_figure({title: results})),
    }
