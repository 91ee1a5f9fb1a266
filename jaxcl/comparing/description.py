"""A comparison described: its tables, and what is proved."""

from jaxcl.bounds.paired import Difference
from jaxcl.bounds.premises import SAMPLINGS
from jaxcl.bounds.rounding import format_confidence
from jaxcl.bounds.statement import span_of
from jaxcl.comparing.differences import FINAL
from jaxcl.comparing.means import MARK, means_table
from jaxcl.comparing.plot import comparison_figure
from jaxcl.comparing.standings import (
    Standings,
    any_run,
    oriented,
    provenance_of,
)
from jaxcl.engine.losses import UNSCORED
from jaxcl.engine.results import Run
from jaxcl.report.certificates import IID_DATA
from jaxcl.report.document import Block, Document, Finding, Items, Plot, Table

MOST_PAIRS_PRINTED = 28


def describe_comparison(standings: Standings, title: str = "") -> Document:
    """What `jaxcl compare` prints, and its page shows."""
    statement, notes = _statement(standings), _notes(standings)
    fields = {
        "delta": standings.delta,
        "on": standings.on,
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
    final += [run.certified_gain] if final and run.experiment.has_gain else []
    return " ".join(map(str, [*final, run.certificate]))


def _differences_table(standings: Standings) -> Table:
    rows = []
    for each in oriented(standings):
        (lower, estimate, upper), seeds = each.rounded(), f"{each.seeds_won} to {each.seeds_lost}"
        pair = f"{each.first} − {each.second}"
        rows.append([pair, estimate, lower, upper, seeds, _verdict(each)])
    heading = f"difference in {'final ' * (standings.on == FINAL)}risk"
    return Table([heading, "estimate", "from", "to", "seeds won", "verdict"], rows)


def _verdict(of: Difference) -> str:
    if of.better_over_seeds:
        return "better"
    most = of.wins_most and f"{'wins' if of.wins_most == of.first else 'loses'} on most seeds"
    return ", but ".join(filter(None, ["lower on these seeds" * of.proved, most])) or "not proved"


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
    is_final, finished = standings.on == FINAL, (run for run in runs if not run.diverged)
    compared = (run.final_certificate if is_final else run.certificate for run in finished)
    unscored = any(sum(run.metrics.get(UNSCORED, ())) > 0 for run in runs)
    over_seeds = (
        "Figures are means over the seeds, ± their standard deviation. A mean of bounds is a "
        "bound on these seeds' mean."
    )
    found = [
        *(f"Some differences have no bound: {obstacle}." for obstacle in obstacles),
        f"A learner is better, and marked {MARK}, if it has less risk on these seeds, and is also "
        "proved to win on most of all possible seeds, which takes ten seeds or more.",
        "A difference that is not proved may still be real: more bound examples narrow its bounds."
        * any(each.certified for each in standings.differences),
        "A missing label counts as a full loss, and against both ends of a difference." * unscored,
        "The window of last tasks is assumed to have been fixed in advance." * bool(standings.last),
        over_seeds * (len(runs) > len(standings.runs)),
        "The learners and the seeds share δ, so the best may be picked afterwards.",
        SAMPLINGS.get(str(provenance_of(standings).sampling), IID_DATA),
        *dict.fromkeys(caveat for each in compared for caveat in each.caveats),
        *any_run(standings).experiment.outline.notes,
    ]
    return list(filter(None, found))
