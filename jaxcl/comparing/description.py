"""A comparison described: its tables, and what is proved."""

from jaxcl.bounds.premises import SAMPLINGS, SEEN
from jaxcl.bounds.rounding import SHARE, format_confidence
from jaxcl.bounds.statement import span_of
from jaxcl.comparing.plot import comparison_figure
from jaxcl.comparing.standings import (
    Standings,
    Summary,
    any_run,
    oriented,
    provenance_of,
    summaries,
    unit_of_risks,
)
from jaxcl.engine.losses import UNSCORED
from jaxcl.engine.results import Run
from jaxcl.report.certificates import IID_DATA
from jaxcl.report.document import Block, Document, Finding, Items, Plot, Table
from jaxcl.report.measures import HEADINGS, OF_ACCURACIES, format_measure

MOST_PAIRS_PRINTED = 28


def describe_comparison(standings: Standings, title: str = "") -> Document:
    """What `jaxcl compare` prints, and its page shows."""
    statement, notes = _statement(standings), _notes(standings)
    fields = {
        "delta": standings.delta,
        "last": standings.last,
        "rows": standings.rows(),
        "differences": [each.as_dict() for each in standings.differences],
        "statement": statement,
        "notes": notes,
    }
    certificates = [
        [f"{name}, seed {run.seed}", _in_words(run)]
        for name, runs in standings.runs.items()
        for run in runs
    ]
    pairs, are_many = _differences_table(standings), len(standings.differences) > MOST_PAIRS_PRINTED
    about = "Each learner's risk from task to task, and the differences with their bounds"
    blocks: list[Block] = [
        means_table(standings),
        "Any pair that the last column lacks is not proved. The report has all the bounds."
        * are_many,
        Document("Differences", [pairs], is_folded=True) if are_many else pairs,
        Finding(statement),
        Plot(lambda: comparison_figure(standings), about),
        Items(notes),
        Document("Each run's certificate", [Table([], certificates, "records")], is_folded=True),
    ]
    return Document(title, blocks, any_run(standings).experiment.outline.warnings, fields)


def _in_words(run: Run) -> str:
    if not run.tasks:
        return "Training diverged."
    final = [] if run.why_no_final else [run.final_certificate, run.certified_forgetting]
    return " ".join(map(str, [*final, run.certificate]))


def means_table(standings: Standings) -> Table:
    """A row for each learner. In the last column, learners are referred to by their numbers."""
    rows, of_risks = summaries(standings), unit_of_risks(standings)
    numbers, figures = {row.name: row.number for row in rows}, _shown_figures(rows)

    def cell(row: Summary, figure: str) -> str:
        if figure not in row.means:
            return "none" if row.means else "diverged"
        is_accuracy = figure in OF_ACCURACIES and standings.runs[row.name][0].has_accuracy
        unit = SHARE if is_accuracy else of_risks
        return format_measure(figure, row.means[figure], unit, row.errors[figure])

    def cells(row: Summary) -> list[str]:
        beaten = ", ".join(map(str, sorted(numbers[name] for name in row.beats))) or "none"
        return [f"{row.number}. {row.name}", *(cell(row, figure) for figure in figures), beaten]

    headings = ["learner", *(HEADINGS[figure] for figure in figures), _verdicts_heading(standings)]
    return Table(headings, list(map(cells, rows)))


def raw_table(standings: Standings) -> Table:
    """`means_table` for a program: with every digit, and risks as fractions."""
    rows = summaries(standings)
    figures = _shown_figures(rows)

    def cells(row: Summary) -> list[str | float | None]:
        values = (side.get(name) for name in figures for side in (row.means, row.errors))
        return [row.name, *values, "; ".join(row.beats)]

    headings = (heading for name in figures for heading in (name, f"{name}_standard_error"))
    return Table(["name", *headings, _verdicts_heading(standings)], list(map(cells, rows)))


def _shown_figures(rows: list[Summary]) -> list[str]:
    known = {figure for row in rows for figure in row.means} | {"certificate"}
    shown = known - ({"empirical_risk"} if "test_risk" in known else set())
    return [figure for figure in HEADINGS if figure in shown]


def _verdicts_heading(standings: Standings) -> str:
    """It says better at what, since a table travels without its notes."""
    scope = "on all tasks so far" if provenance_of(standings).scope == SEEN else "on new tasks"
    window = f" (last {standings.last:,})" if standings.last else ""
    return f"proved better {scope}{window} than"


def _differences_table(standings: Standings) -> Table:
    rows = []
    for each in oriented(standings):
        (lower, estimate, upper), verdict = each.rounded(), "not " * (not each.proved) + "proved"
        rows.append([f"{each.first} − {each.second}", estimate, lower, upper, verdict])
    return Table(["difference in risk", "estimate", "from", "to", "verdict"], rows)


def _statement(standings: Standings) -> str:
    differences = standings.differences
    if (bounded := next((each for each in differences if each.certified), None)) is None:
        return "No difference is proved, since none has a bound."
    return (
        f"Proved: {sum(each.proved for each in differences):,} of {len(differences):,} "
        f"differences. With probability at least {format_confidence(standings.delta)}, every "
        f"difference lies within its bounds. Each is one of the true {bounded.risk} "
        f"{span_of(bounded)}."
    )


def _notes(standings: Standings) -> list[str]:
    runs = [run for own in standings.runs.values() for run in own]
    obstacles = dict.fromkeys(each.obstacle for each in standings.differences if each.obstacle)
    unscored = any(sum(run.metrics.get(UNSCORED, ())) > 0 for run in runs)
    over_seeds = (
        "Figures are means over the seeds, ± their standard error. A mean of bounds is a "
        "bound on these seeds' mean, and nothing is proved of other seeds."
    )
    found = [
        *(f"No bound where {obstacle}." for obstacle in obstacles),
        "A difference that is not proved may still be real: more bound examples narrow its bounds.",
        "A missing label counts as a full loss, and against both ends of a difference." * unscored,
        "The window of last tasks is assumed to have been fixed in advance." * bool(standings.last),
        over_seeds * (len(runs) > len(standings.runs)),
        "The learners and the seeds share δ, so the best may be picked afterwards.",
        SAMPLINGS.get(str(provenance_of(standings).sampling), IID_DATA),
        *dict.fromkeys(c for run in runs if run.tasks for c in run.certificate.caveats),
        *any_run(standings).experiment.outline.notes,
    ]
    return list(filter(None, found))
