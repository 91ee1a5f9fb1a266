"""The table, the plots and the files that describe oracle experiments."""

import csv
import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from rich import box
from rich.table import Table

from jaxcl.oracle import OracleResult, OracleSettings
from jaxcl.oracle.settings import SAMPLERS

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
    "first_task_term": "  first-task term it omits",
    "eq5": "equation 5",
    "scenario_bound": "scenario bound",
    "corollary_a7": "Corollary A.7",
    "lemma_a4": "Lemma A.4",
}
# Line styles differ as well as colours, so that the curves can be told apart in print.
CURVES = {
    "cumulative_loss": ("#0072B2", "solid"),
    "previous_iterate": ("#56B4E9", "dashed"),
    "eq4": ("#D55E00", "dashdot"),
    "eq5": ("#CC79A7", (0, (5, 3))),
    "average_error": ("#009E73", "dotted"),
}


def mean_and_error(values: ArrayLike) -> tuple[Any, Any]:
    """The mean over seeds, which are the first axis, and its standard error: None for one seed."""
    values = np.asarray(values)
    error = values.std(axis=0, ddof=1) / np.sqrt(len(values)) if len(values) > 1 else None
    return values.mean(axis=0), error


def format_estimate(values: ArrayLike) -> str:
    mean, error = mean_and_error(values)
    return f"{mean:.4g}" if error is None else f"{mean:.4g} ± {float(f'{error:.2g}'):.4g}"


def oracle_notes(settings: OracleSettings, results: Sequence[OracleResult]) -> list[str]:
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


def oracle_table(settings: OracleSettings, results: Sequence[OracleResult]) -> Table:
    """The measured losses above the bounds, as means over seeds with their standard errors."""
    seeds = "1 seed" if len(results) == 1 else f"{len(results)} seeds"
    table = Table(
        f"{settings.scenario}, {settings.model}, T = {settings.tasks}",
        f"mean squared error, {seeds}",
        title=f"Posterior: {SAMPLERS[settings.sampler]}",
        title_justify="left",
        box=box.SIMPLE_HEAD,
        min_width=79,
    )
    summaries = [result.summary() for result in results]
    for section in (MEASURED, BOUNDS):
        for name, label in section.items():
            if name in summaries[0]:
                table.add_row(label, format_estimate([summary[name] for summary in summaries]))
        table.add_section()
    return table


def oracle_document(settings: OracleSettings, results: Sequence[OracleResult]) -> dict[str, Any]:
    """The object that `jaxcl oracle --json` prints."""
    sizes = {"features": settings.input_size, "active": settings.support_size}
    return {
        "settings": dataclasses.asdict(settings) | sizes,
        "certified": False,
        "minimisers": "exact" if settings.model == "linear" else "optimised",
        "notes": oracle_notes(settings, results),
        "seeds": [{"seed": result.seed} | result.summary() for result in results],
    }


def oracle_figure(panels: Mapping[str, Sequence[OracleResult]]) -> Figure:
    """One panel for each title: losses and bounds after each task, with standard-error bands."""
    figure = Figure(figsize=(max(7.0, 5.0 * len(panels)), 4.2), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, results) in zip(row, panels.items(), strict=True):
        optimised = any(result.constants["minimiser_gap"] > 0 for result in results)
        for name, (colour, style) in CURVES.items():
            mean, error = mean_and_error([result.curves[name] for result in results])
            # Equation 4's sum starts at the second task.
            shown = slice(1 if name == "eq4" else 0, None)
            tasks, mean = np.arange(1, len(mean) + 1)[shown], mean[shown]
            label = (MEASURED | BOUNDS)[name]
            if name in BOUNDS:
                label += " (oracle, optimised minimisers)" if optimised else " (oracle)"
            axes.plot(tasks, mean, color=colour, linestyle=style, label=label)
            if error is not None:
                low, high = mean - error[shown], mean + error[shown]
                axes.fill_between(tasks, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.set(title=title, xlabel="tasks so far")
        axes.locator_params(axis="x", integer=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    row[0].set_ylabel("squared error, mean over tasks")
    figure.legend(
        *row[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3 if len(panels) > 1 else 2,
        frameon=False,
    )
    return figure


def write_oracle_run(
    folder: Path, settings: OracleSettings, results: Sequence[OracleResult]
) -> None:
    """Writes oracle.json, curves.csv and curves.png into `folder`, replacing no file."""
    with (folder / "oracle.json").open("x", encoding="utf-8") as file:
        json.dump(oracle_document(settings, results), file, indent=2, allow_nan=False)
    with (folder / "curves.csv").open("x", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["seed", "task", *results[0].curves])
        for result in results:
            for task, values in enumerate(zip(*result.curves.values(), strict=True), start=1):
                writer.writerow([result.seed, task, *map(float, values)])
    title = f"{settings.scenario}, {settings.model} model, {settings.sampler}"
    with (folder / "curves.png").open("xb") as image:
        oracle_figure({title: results}).savefig(image, format="png", dpi=120)
