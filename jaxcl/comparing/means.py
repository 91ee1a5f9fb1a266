"""A comparison's table of means, with a row for each learner."""

from collections.abc import Sequence

from jaxcl.bounds.premises import SEEN
from jaxcl.bounds.rounding import SHARE
from jaxcl.comparing.differences import FINAL
from jaxcl.comparing.standings import (
    Standings,
    Summary,
    any_run,
    provenance_of,
    summaries,
    unit_of_risks,
)
from jaxcl.errors import InputError, require_choice
from jaxcl.losses import ZERO_ONE
from jaxcl.report.document import Cell, Table
from jaxcl.report.measures import HEADINGS, OF_ACCURACIES, OF_GAINS, format_measure

PROVED, MARK = "proved", "†"
AS_ERRORS = {
    "final_accuracy": "final error",
    "average_incremental_accuracy": "average incremental error",
    "anytime_auc": "anytime error (AUC)",
}
AS_ACCURACIES = {
    "empirical_risk": "empirical accuracy",
    "online_risk": "online accuracy",
    "test_risk": "test accuracy",
    "lower": "accuracy at most",
    "certificate": "accuracy at least",
    "final_certificate": "final accuracy at least",
}
MIRRORED = {"lower": "certificate", "certificate": "lower", "final_certificate": "lower"}
"""How a bound is rounded once it has been taken from 1."""


def means_table(
    standings: Standings, columns: Sequence[str] | None = None, accuracies: bool | None = None
) -> Table:
    """In the column `proved`, learners are referred to by their numbers."""
    rows, of_risks = summaries(standings), unit_of_risks(standings)
    numbers, flipped = {row.name: row.number for row in rows}, _flipped(standings, accuracies)

    def cell(row: Summary, column: str) -> str | Cell:
        if column == PROVED:
            beaten = sorted(row.beats, key=numbers.__getitem__)
            return ", ".join(f"{numbers[n]}{MARK * row.beats[n]}" for n in beaten) or "none"
        if column not in row.means:
            return "none" if row.means else "diverged"
        mean, name = row.means[column], column
        known = [each.means[column] for each in rows if column in each.means]
        is_best = (
            mean == (max if column in (*AS_ERRORS, *OF_GAINS) else min)(known)
            and len(set(known)) > 1
        )
        is_accuracy = column in OF_ACCURACIES and any_run(standings).has_accuracy
        if column in flipped:
            mean, name = 1 - mean, MIRRORED.get(column, column)
        shown = format_measure(name, mean, SHARE if is_accuracy else of_risks, row.spread(column))
        return Cell(shown, is_strong=is_best)

    chosen, headings = _chosen(rows, columns), _headings(standings) | flipped
    cells = [[f"{row.number}. {row.name}", *(cell(row, each) for each in chosen)] for row in rows]
    return Table(["learner", *(headings[column] for column in chosen)], cells)


def raw_table(standings: Standings, columns: Sequence[str] | None = None) -> Table:
    """`means_table` for a program: with every digit, and risks as fractions."""
    rows = summaries(standings)
    figures = [column for column in _chosen(rows, columns) if column != PROVED]

    def cells(row: Summary) -> list[str | float | None]:
        values = (side.get(name) for name in figures for side in (row.means, row.errors))
        better = "; ".join(name for name in row.beats if row.beats[name])
        return [row.name, *values, "; ".join(row.beats), better, *map(row.spread, figures)]

    headings = [heading for name in figures for heading in (name, f"{name}_standard_error")]
    headings += [_headings(standings)[PROVED], "better over seeds than"]
    headings += [f"{name}_standard_deviation" for name in figures]
    return Table(["name", *headings], list(map(cells, rows)))


def _chosen(rows: Sequence[Summary], columns: Sequence[str] | None) -> list[str]:
    measured = {figure for row in rows for figure in row.means} | {"certificate"}
    known = [*(figure for figure in HEADINGS if figure in measured), PROVED]
    if columns is None:
        return [each for each in known if each != "empirical_risk" or "test_risk" not in known]
    for column in columns:
        if column in HEADINGS and column not in known:
            raise InputError(
                f"these runs have no {column}. Some figures need `matrix` or `anytime`."
            )
        require_choice("column", column, known)
    return list(columns)


def _flipped(standings: Standings, accuracies: bool | None) -> dict[str, str]:
    """The columns that are to be taken from 1, with their new headings."""
    if accuracies and any_run(standings).experiment.scoring.loss != ZERO_ONE:
        raise InputError("only the 0-1 loss can be shown as `accuracies`.")
    return {} if accuracies is None else AS_ACCURACIES if accuracies else AS_ERRORS


def _headings(standings: Standings) -> dict[str, str]:
    """The last says on what, since a table travels without its notes."""
    scope = "on all tasks so far" if provenance_of(standings).scope == SEEN else "on new tasks"
    window = f" (last {standings.last:,})" if standings.last else ""
    whose = "at the end" if standings.on == FINAL else scope + window
    return HEADINGS | {PROVED: f"less risk {whose} than"}
