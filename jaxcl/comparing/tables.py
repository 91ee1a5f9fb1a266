"""A comparison in words and tables."""

import statistics
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxcl.bounds.certificate import (
    BLIND_TO_FORGETTING,
    describe_clipping,
    format_confidence,
    format_lower,
    format_upper,
)
from jaxcl.bounds.named_losses import is_share
from jaxcl.bounds.premises import CURRENT, SAMPLINGS, SEEN, SUBSET, assumed_unseen
from jaxcl.comparing.differences import Difference, first_task
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.losses import UNSCORED
from jaxcl.report.runs import IID_DATA, standard_error
from jaxcl.report.text import aligned, format_risk, printable, wrapped
from jaxcl.store.files import csv_bytes

if TYPE_CHECKING:
    from jaxcl.comparing.results import Comparison

HEADINGS = {
    "empirical_risk": "empirical risk",
    "online_risk": "online risk",
    "test_risk": "test risk",
    "lower": "lower bound",
    "certificate": "certificate",
    "final_accuracy": "final accuracy",
    "average_loss": "average loss",
    "final_certificate": "final risk at most",
    "forgetting": "forgetting",
}
ROUNDED = {"lower": format_lower, "certificate": format_upper, "final_certificate": format_upper}
WEIGHTED = {"sample": "by sample size", "task": "equally", "weight": "with the given weights"}
OF_ACCURACIES = ("final_accuracy", "forgetting")
MOST_PAIRS_PRINTED = 28
LATEX_NOTE = (
    "% Means over seeds, with their standard errors. A certificate bounds a risk from above."
)
LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
)


class Summary(NamedTuple):
    """One learner's row."""

    name: str
    means: dict[str, float]
    """Of the figures that every seed has."""
    errors: dict[str, float | None]
    beats: list[str]


def experiment_of(comparison: "Comparison") -> Experiment:
    """What all the runs share."""
    return next(iter(comparison.runs.values()))[0].experiment


def of_shares(comparison: "Comparison") -> bool:
    loss = experiment_of(comparison).scoring.loss
    return is_share(loss.name, loss.range)


def summaries(comparison: "Comparison") -> list[Summary]:
    def summary(name: str, seeds: list[dict[str, Any]]) -> Summary:
        columns = {figure: [seed.get(figure) for seed in seeds] for figure in HEADINGS}
        known: dict[str, Any] = {n: values for n, values in columns.items() if None not in values}
        won = [each[:2] for each in comparison.differences if each.better == name]
        return Summary(
            name,
            {figure: statistics.fmean(values) for figure, values in known.items()},
            {figure: standard_error(values) for figure, values in known.items()},
            [other for pair in won for other in pair if other != name],
        )

    return [summary(*entry) for entry in comparison._figures.items()]


def _known(rows: list[Summary]) -> list[str]:
    known = {figure for row in rows for figure in row.means} | {"certificate"}
    shown = known - ({"empirical_risk"} if "test_risk" in known else set())
    return [figure for figure in HEADINGS if figure in shown]


def _verdicts_heading(comparison: "Comparison") -> str:
    """It says better at what, since a table travels without its notes."""
    experiment = experiment_of(comparison)
    scope = "on all tasks so far" if experiment.outline.scope == SEEN else "on new tasks"
    window = f" (last {comparison.last:,})" if comparison.last else ""
    return f"proved better {scope}{window} than"


def cells(comparison: "Comparison") -> list[list[str]]:
    """The headings, and a row for each learner. Learners are referred to by their numbers."""
    rows, percent = summaries(comparison), of_shares(comparison)
    numbers, figures = {row.name: str(at) for at, row in enumerate(rows, 1)}, _known(rows)

    def cell(row: Summary, figure: str) -> str:
        if figure not in row.means:
            return "none" if row.means else "diverged"
        is_accuracy = figure in OF_ACCURACIES and comparison.runs[row.name][0].has_accuracy
        unit, error = percent or is_accuracy, row.errors[figure]
        shown = ROUNDED.get(figure, format_risk)(row.means[figure], unit)
        if error is None or figure in ROUNDED:
            return shown
        return f"{shown} ± {format_risk(error, unit).removesuffix('%')}"

    return [["learner", *map(HEADINGS.__getitem__, figures), _verdicts_heading(comparison)]] + [
        [
            f"{numbers[row.name]}. {printable(row.name)}",
            *(cell(row, figure) for figure in figures),
            ", ".join(sorted(map(numbers.__getitem__, row.beats), key=int)) or "none",
        ]
        for row in rows
    ]


def as_text(comparison: "Comparison") -> str:
    return aligned(cells(comparison))


def as_csv(comparison: "Comparison") -> str:
    """With every digit, and risks as fractions."""
    rows = summaries(comparison)
    figures = _known(rows)
    headings = (heading for name in figures for heading in (name, f"{name}_standard_error"))
    lines = [
        [
            row.name,
            *(side.get(name) for name in figures for side in (row.means, row.errors)),
            "; ".join(row.beats),
        ]
        for row in rows
    ]
    return csv_bytes([["name", *headings, _verdicts_heading(comparison)], *lines]).decode()


def as_latex(comparison: "Comparison") -> str:
    """A `tabular`, which needs the package booktabs."""
    table = cells(comparison)
    head, *body = (" & ".join(cell.translate(LATEX) for cell in row) + r" \\" for row in table)
    begin = rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}"
    return "\n".join(
        [
            LATEX_NOTE,
            begin,
            r"\toprule",
            head,
            r"\midrule",
            *body,
            r"\bottomrule",
            "\\end{tabular}\n",
        ]
    )


def oriented(comparison: "Comparison") -> list[Difference]:
    """The differences, each with the learner that did better first."""
    return [
        each.reversed() if (each.estimate or 0) > 0 else each for each in comparison.differences
    ]


def difference_cells(comparison: "Comparison") -> list[list[str]]:
    percent = of_shares(comparison)
    rows = [["difference in risk", "estimate", "from", "to", "verdict"]]
    for each in oriented(comparison):
        figures = ["", "", ""]
        if not (each.estimate is None or each.lower is None or each.upper is None):
            ends = format_lower(each.lower, percent), format_upper(each.upper, percent)
            figures = [format_risk(each.estimate, percent), *ends]
        pair = printable(f"{each.first} − {each.second}")
        rows.append([pair, *figures, "proved" if each.proved else "not proved"])
    return rows


def statement(comparison: "Comparison") -> str:
    experiment, differences = experiment_of(comparison), comparison.differences
    if all(each.obstacle for each in differences):
        return "No difference is proved, since none has a bound."
    loss, seeds = experiment.scoring.loss, len(next(iter(comparison.runs.values())))
    bounded = next(each.first for each in differences if not each.obstacle)
    first = first_task(experiment, comparison.last) + 1
    certificate = comparison.runs[bounded][0].certificate
    by_rows = certificate.weighting == "weight" and certificate.sampling == SUBSET
    weighted = "by their rows" if by_rows else WEIGHTED[certificate.weighting]
    risk = "error" if loss.name == "0-1" else f"risk ({_clipped_loss(comparison)})"
    risk += " on all tasks so far" * (experiment.outline.scope == SEEN)
    proved = sum(each.proved for each in differences)
    return (
        f"Proved: {proved:,} of {len(differences):,} differences. "
        f"With probability at least {format_confidence(comparison.delta)}, every difference lies "
        f"within its bounds. Each is one of the true {risk}, averaged over tasks {first:,} to "
        f"{experiment.tasks:,} {weighted}{f' and over these {seeds} seeds' * (seeds > 1)}."
    )


def _clipped_loss(comparison: "Comparison") -> str:
    loss, finished = experiment_of(comparison).scoring.loss, comparison.runs.values()
    shares = [run.certificate.clipped_share or 0 for runs in finished for run in runs if run.tasks]
    return describe_clipping(loss.name, loss.range, statistics.fmean(shares))


def notes(comparison: "Comparison") -> list[str]:
    outline, runs = experiment_of(comparison).outline, list(comparison.runs.values())
    obstacles = dict.fromkeys(each.obstacle for each in comparison.differences if each.obstacle)
    unscored = any(sum(run.metrics.get(UNSCORED, ())) > 0 for own in runs for run in own)
    over_seeds = (
        "Figures are means over the seeds, ± their standard error. A mean of certificates is a "
        "summary, and nothing is proved of other seeds."
    )
    found = [
        *(f"No bound where {obstacle}." for obstacle in obstacles),
        "A difference that is not proved may still be real: more bound examples narrow its bounds.",
        BLIND_TO_FORGETTING * (outline.scope == CURRENT),
        "A missing label counts as a full loss, and against both ends of a difference." * unscored,
        "The window of last tasks is assumed to have been fixed in advance."
        * bool(comparison.last),
        over_seeds * (len(runs[0]) > 1),
        "The learners share δ, so the best may be picked afterwards. The best seed may not.",
        SAMPLINGS.get(str(outline.sampling), IID_DATA),
        outline.caveat,
        *dict.fromkeys(assumed_unseen(own[0].ledger.provenance.pretrained_on) for own in runs),
        *outline.notes,
    ]
    return list(filter(None, found))


def in_full(comparison: "Comparison") -> str:
    pairs = aligned(difference_cells(comparison))
    if len(comparison.differences) > MOST_PAIRS_PRINTED:
        pairs = "Any pair that the last column lacks is not proved. The report has all the bounds."
    words = statement(comparison), " ".join(notes(comparison))
    return "\n\n".join([as_text(comparison), pairs, *map(wrapped, words)])
