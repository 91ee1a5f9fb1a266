"""`compare`: runs each learner in turn, and keeps them in one folder."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from jaxcl.bounds.settings import Settings
from jaxcl.comparing.differences import (
    CUMULATIVE,
    FINAL,
    KINDS_OF_STATEMENT,
    Question,
    all_differences,
)
from jaxcl.comparing.results import Comparison
from jaxcl.engine.driver import DivergenceError, Start
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.results import Run
from jaxcl.engine.run_options import Callback
from jaxcl.engine.running import (
    announce_loaded,
    carry_out,
    combinations,
    list_seeds,
    plan_sweep,
    sweep,
)
from jaxcl.errors import InputError, require_choice, require_count
from jaxcl.options import checked
from jaxcl.store.files import local_path
from jaxcl.store.folder import claim_for_comparison, stored_question, stored_run
from jaxcl.types import Learner, PlainLearner, Stream

MAX_ENTRIES = 200
AUTO, MAX_SEEDS = "auto", 30
LONGEST_FOLDER_NAME = 60
AnyLearner = Learner | PlainLearner


class Entry(NamedTuple):
    """One row of a comparison."""

    learner: AnyLearner
    family: str
    """The learner's name, without the grid's values."""
    values: Mapping[str, Any]
    configuration: Mapping[str, Any] | None = None

    @property
    def name(self) -> str:
        shown = ", ".join(f"{name}={value}" for name, value in self.values.items())
        return f"{self.family} ({shown})" if shown else self.family


@checked(sweep, refused=("hyper",))
def compare(
    stream: Stream,
    learners: Mapping[str, AnyLearner] | Iterable[AnyLearner],
    seeds: int | str | Iterable[int] = 3,
    *,
    max_seeds: int = MAX_SEEDS,
    on: str | None = None,
    grid: Mapping[str, Any] | None = None,
    folder: str | os.PathLike[str] | None = None,
    last: int | None = None,
    configuration: Mapping[str, Any] | None = None,
    **options: Any,
) -> Comparison:
    """Runs each learner on the same tasks and bound samples, and bounds their differences.

    All the differences hold together with probability 1 − δ, and with them every run's
    statements, so the best row may be picked afterwards. A learner that diverges is marked so.

    Args:
        stream: the tasks that all learners meet.
        learners: a list, or a dictionary that names them.
        seeds: the seeds, or how many. `auto` adds seeds until, for each pair with the first
            learner, one of the two is proved to win on most seeds.
        max_seeds: where `auto` stops in any case. So many seeds share δ.
        on: the risk that is compared: the `final` model's, or the `cumulative` one. By default it
            is the first, if all learners have the same sealed examples and there is no `last`.
        grid: values to try for entries of `hyper`, in every learner that has the entry. Under a
            learner's name, it may hold a grid for that one alone.
        folder: where to keep the runs, tables, plot and report. Calling it again resumes, and
            may add seeds.
        last: bounds the differences on so many of the last tasks only. Fix it in advance.
        configuration: any JSON for what JAX cannot trace of your code. A folder refuses another.
        options: those of `sweep`, such as `delta`, `matrix` and `tensorboard`.
    """
    if "hyper" in options:
        raise InputError("compare tries several values with grid, not hyper.")
    entries = _entries(_named(learners), grid or {})
    entries = [entry._replace(configuration=configuration) for entry in entries]
    return compare_entries(stream, entries, seeds, folder, last, max_seeds, on, **options)


def _named(learners: Any) -> dict[str, AnyLearner]:
    if isinstance(learners, AnyLearner) or not isinstance(learners, Iterable):
        learners = [learners]
    listed = list(learners.values() if isinstance(learners, Mapping) else learners)
    if not all(isinstance(learner, AnyLearner) for learner in listed):
        raise InputError("each learner must come from a factory, such as learners.sgd(model).")
    names = list(map(str, learners)) if isinstance(learners, Mapping) else [e.name for e in listed]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two learners are called {twice[0]!r}. Name them, in a dictionary.")
    return dict(zip(names, listed, strict=True))


def _entries(learners: Mapping[str, AnyLearner], grid: Mapping[str, Any]) -> list[Entry]:
    shared = {name: values for name, values in grid.items() if not isinstance(values, Mapping)}
    known = {name: None for learner in learners.values() for name in learner.hyper}
    for name in grid:
        require_choice(
            *(("hyperparameter", name, known) if name in shared else ("learner", name, learners))
        )
    entries = []
    for family, learner in learners.items():
        own = {name: values for name, values in shared.items() if name in learner.hyper}
        own |= {} if family in shared else grid.get(family, {})
        for hyper in combinations(learner.hyper, own):
            values = {name: hyper[name] for name in own}
            entries.append(Entry(learner._replace(hyper=hyper), family, values))
    return entries


def compare_entries(
    stream: Stream,
    entries: Sequence[Entry],
    seeds: int | str | Iterable[int],
    folder: str | os.PathLike[str] | None = None,
    last: int | None = None,
    max_seeds: int = MAX_SEEDS,
    on: str | None = None,
    *,
    configurations: int = 1,
    callback: Callback | None = None,
    tensorboard: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Comparison:
    names = [entry.name for entry in entries]
    if not 2 <= len(set(names)) == len(names) <= MAX_ENTRIES:
        raise InputError(
            f"a comparison takes from 2 to {MAX_ENTRIES} learners or points of a grid, all "
            f"different, and this has {len(names):,}."
        )
    require_count("configurations", configurations)
    if is_auto := isinstance(seeds, str):
        require_choice("seeds", seeds, [AUTO])
        require_count("max_seeds", max_seeds)
    seeds = list_seeds(max_seeds if isinstance(seeds, str) else seeds)
    tried = configurations * len(entries)
    options |= {"configurations": KINDS_OF_STATEMENT * tried, "is_compared": True}
    # All are planned first, so that a slip in the last does not wait for the others to train.
    places = [_folder_name(number, name) for number, name in enumerate(names, 1)]
    planned = [
        plan_sweep(
            stream,
            entry.learner,
            seeds,
            folder=_within(folder, place),
            tensorboard=_within(tensorboard, place),
            **options,
        )
        for entry, place in zip(entries, places, strict=True)
    ]
    place = None if folder is None else local_path(folder)
    on = on or (None if last else stored_question(place).get("on"))
    on = _compared_risk(on, last, [plan[0] for plan in planned])
    question = Question(options.get("delta", Settings.delta), tried, on, last)
    if place is not None:
        claim_for_comparison(place, {"learners": names, "last": last, "on": on})

    runs: dict[str, list[Run]] = {name: [] for name in names}
    loaded: dict[str, bool] = {}

    def bring_to(count: int, entry: Entry, name: str, plan: tuple[Experiment, list[Start]]) -> None:
        own = runs[entry.name]

        def watcher(stored: list[Run], is_checked: bool) -> AbstractContextManager[Callback | None]:
            if not own and any(run.tasks or run.diverged for run in stored):
                loaded[entry.name] = is_checked
            return nullcontext(callback)

        # A folder is given all of its seeds each time.
        first = len(own) * (folder is None)
        kept: dict[str, Any] = {
            "folder": _within(folder, name),
            "configuration": entry.configuration,
        }
        try:
            own[first:] = carry_out(plan[0], plan[1][first:count], **kept, watcher=watcher)
        except DivergenceError as error:
            own[first:] = error.runs

    begun = stored_run(place) if place and is_auto else None
    count = len(begun.configuration["experiment"]["seeds"]) if begun else 0
    count = min(count or _wins_needed(question, 0, 0), len(seeds)) if is_auto else len(seeds)
    while True:
        for row in zip(entries, places, planned, strict=True):
            bring_to(count, *row)
        tallies = [question.tally(runs[names[0]], runs[other]) for other in names[1:]]
        # None can be decided before its leader has won so many more.
        more = max(_wins_needed(question, max(each), min(each)) for each in tallies)
        if count == len(seeds) or not more:
            break
        count = min(count + more, len(seeds))

    points = {entry.name: {"learner": entry.family, **entry.values} for entry in entries}
    comparison = Comparison(runs, all_differences(runs, question), points, question.delta, on, last)
    if folder is not None:
        comparison.save(folder)
        if loaded:
            what = f"the finished tasks of {len(loaded):,} of {len(entries):,} rows"
            announce_loaded(folder, what, all(loaded.values()))
    return comparison


def _compared_risk(on: str | None, last: int | None, experiments: Sequence[Experiment]) -> str:
    if last is not None:
        require_count("last", last, maximum=experiments[0].tasks)
    roles = {experiment.scoring.sealed for experiment in experiments}
    has_final = last is None and len(roles) == 1 and None not in roles
    require_choice("risk to compare", on or CUMULATIVE, [FINAL, CUMULATIVE])
    if on == FINAL and not has_final:
        raise InputError(
            "final models are compared on sealed examples that all the learners share, and with no "
            "`last`. Set `on` to cumulative, or give the stream a `reserve_pool`."
        )
    return on or (FINAL if has_final else CUMULATIVE)


def _wins_needed(question: Question, won: int, lost: int) -> int:
    return next(more for more in itertools.count() if question.proves_most(won + more, lost))


def _within(folder: str | os.PathLike[str] | None, name: str) -> Path | None:
    return None if folder is None else Path(folder, name)


def _folder_name(number: int, name: str) -> str:
    plain = re.sub(r"[^\w.=+]+", "-", name, flags=re.ASCII)[:LONGEST_FOLDER_NAME].strip("-.")
    return f"{number:02}-{plain}".rstrip("-")
