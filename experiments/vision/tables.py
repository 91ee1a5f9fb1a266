"""Markdown from the result files, for the terminal and for the docs."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from experiments.markdown import markdown, refilled
from experiments.vision import printed, quantities, variations
from experiments.vision.cells import SEEDS, Cell, cells
from experiments.vision.figures import FIGURES, figure_path, seeds_by_method
from experiments.vision.measuring import Entry
from experiments.vision.result_file import ResultFile
from jaxcl.bounds import Certificate
from jaxcl.bounds.rounding import format_upper
from jaxcl.report.oracle import mean_and_error

PAGE = Path(__file__).parents[2] / "docs" / "paper.md"
NOT_RUN = "not run"

Column = Callable[[Cell, Sequence[Entry]], str]


def _mean(value: Callable[[Entry], float], unit: float = 100) -> Column:
    """The mean over seeds and its standard error, by default in percent."""

    def column(_: Cell, entries: Sequence[Entry]) -> str:
        if not entries:
            return NOT_RUN
        mean, error = mean_and_error([unit * value(entry) for entry in entries])
        digits = 0 if abs(mean) >= 1000 else 1
        return f"{mean:,.{digits}f}" + ("" if error is None else f" ± {error:,.{digits}f}")

    return column


def _final(curve: Callable[[Entry], np.ndarray]) -> Column:
    return _mean(lambda entry: curve(entry)[-1])


def _beside(column: Column, field: str) -> Column:
    rows = printed.TABLE1 | printed.TABLE2
    return lambda cell, entries: f"{column(cell, entries)} ({getattr(rows[cell.name], field)})"


def _each_seed(text: Callable[[Entry], str]) -> Column:
    return lambda _, entries: ", ".join(map(text, entries)) or NOT_RUN


def _stated(certificate: Certificate) -> str:
    value = format_upper(certificate.value).removesuffix("%")
    return value if certificate.certified else "not certified"


def _failed_premises(_: Cell, entries: Sequence[Entry]) -> str:
    numbers = sorted({number for entry in entries for number in entry["failed_premises"]})
    return ", ".join(numbers) if entries else NOT_RUN


def _room(cell: Cell, _: Sequence[Entry]) -> str:
    bound, samples = printed.TABLE1[cell.name].bound / 100, cell.stream_options["samples"]
    return f"{quantities.room_for_kl(bound, samples, printed.TABLE1_TASKS):.0f}"


PAPER_PROTOCOL: dict[str, Column] = {
    "Test error (printed CuL)": _beside(_final(quantities.test_error_curve), "cumulative_loss"),
    "Training error": _final(quantities.training_error_curve),
    "Total KL, nats": _mean(lambda entry: sum(entry["kl"]), unit=1),
    "Equation 3 (printed)": _beside(_final(quantities.equation_3_curve), "bound"),
}
LAST_TASK: dict[str, Column] = {
    "Last task's error (printed)": _beside(_mean(quantities.last_error), "last_error"),
    "Last task's bound (printed)": _beside(_mean(quantities.last_bound), "last_bound"),
}
HOLDOUT: dict[str, Column] = {
    "Test error ± the test set's standard error": _each_seed(
        lambda entry: (
            f"{100 * quantities.test_error_curve(entry)[-1]:.1f} "
            f"± {100 * entry['test_standard_error']:.1f}"
        )
    ),
    "`holdout` certificate": _each_seed(lambda entry: _stated(quantities.certificate(entry))),
    "Last task's certificate": _each_seed(
        lambda entry: _stated(quantities.last_certificate(entry))
    ),
}
FORGETTING: dict[str, Column] = {
    "Test error without the noise": _mean(quantities.error_without_noise),
    "Forgetting (printed)": _beside(_mean(lambda entry: entry["forgetting"]), "forgetting"),
    "Premises that fail": _failed_premises,
}
FIRST_TASK: dict[str, Column] = {
    "Test error": _mean(quantities.last_error),
    "The first task's KL, nats": _mean(lambda entry: entry["kl"][0], unit=1),
    "What it adds to equation 3 at T = 120": _mean(
        lambda entry: entry["kl"][0] / printed.TABLE1_TASKS**1.5
    ),
    "Room in the printed bound for all 120 tasks, nats": _room,
}
COST: dict[str, Column] = {
    "Core-minutes a seed": _each_seed(lambda entry: f"{entry['cpu_seconds'] / 60:.1f}")
}


def report(results: Path, table: str, scale: str) -> str:
    file = ResultFile(results, table, scale)
    rows = [(cell, list(file.entries(cell).values())) for cell in cells(table, scale)]
    # A cell takes hours at the paper's scale, so there most are missing.
    if scale == "paper" and not (rows := [row for row in rows if row[1]]):
        return f"No cell of Table {table[-1]} has been run at the `{scale}` scale."
    parts = [PAPER_PROTOCOL | LAST_TASK, HOLDOUT | COST]
    if table == "table2":
        parts = [PAPER_PROTOCOL | FORGETTING | COST]
    elif scale == "first-task":
        parts = [FIRST_TASK | COST]
    return "\n\n".join(_markdown(rows, columns, SEEDS[table][scale]) for columns in parts)


def _markdown(
    rows: Sequence[tuple[Cell, Sequence[Entry]]], columns: dict[str, Column], seeds: int
) -> str:
    lines = []
    for cell, entries in rows:
        values = [column(cell, entries) for column in columns.values()]
        lines.append([cell.domain, cell.method, f"{len(entries)} of {seeds}", *values])
    return markdown(["Domain", "Method", "Seeds", *columns], lines)


def _figure_links(results: Path, scale: str) -> str:
    return "\n\n".join(
        f"![Figure {number}, {domain}]"
        f"(../experiments/results/{figure_path(results, number, scale).name})"
        for number, domain in FIGURES.items()
        if any(seeds_by_method(results, domain, scale).values())
    )


def block_text(name: str, results: Path) -> str | None:
    """The text of a generated block such as `table1 small`, or None if it is another study's."""
    kind, _, scale = name.partition(" ")
    if kind == "figures":
        return _figure_links(results, scale)
    if kind == "variations":
        return variations.report(results, scale)
    return report(results, kind, scale) if kind in SEEDS else None


def with_current_tables(page: str, results: Path) -> str:
    return refilled(page, lambda name: block_text(name, results))
