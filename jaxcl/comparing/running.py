"""`compare`: runs each learner in turn, and keeps them in one folder."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from jaxcl.bounds.settings import Settings
from jaxcl.comparing.differences import KINDS_OF_STATEMENT, all_differences
from jaxcl.comparing.results import Comparison
from jaxcl.engine.driver import DivergenceError
from jaxcl.engine.experiment import Callback
from jaxcl.engine.results import Run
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
from jaxcl.store.folder import claim_for_comparison
from jaxcl.types import Learner, PlainLearner, Stream

MAX_ENTRIES = 200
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
    seeds: int | Iterable[int] = 3,
    *,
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
        learners: a list, or a dictionary that names them.
        grid: values to try for entries of `hyper`, in every learner that has the entry. Under a
            learner's name, it may hold a grid for that one alone.
        folder: where to keep the runs, tables, plot and report. Calling it again resumes.
        last: bounds the differences on so many of the last tasks only. Fix it in advance.
        configuration: any JSON for what JAX cannot trace of your code. A folder refuses another.
        options: those of `sweep`, such as `delta`, `matrix` and `tensorboard`.
    """
    if "hyper" in options:
        raise InputError("compare tries several values with grid, not hyper.")
    entries = _entries(_named(learners), grid or {})
    entries = [entry._replace(configuration=configuration) for entry in entries]
    return compare_entries(stream, entries, seeds, folder, last, **options)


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
    seeds: int | Iterable[int],
    folder: str | os.PathLike[str] | None = None,
    last: int | None = None,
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
    seeds, tried = list_seeds(seeds), configurations * len(entries)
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
    if last is not None:
        require_count("last", last, maximum=planned[0][0].tasks)
    if folder is not None:
        claim_for_comparison(local_path(folder), {"learners": names, "last": last})

    runs: dict[str, list[Run]] = {}
    loaded: list[bool] = []

    def watcher(stored: list[Run], is_checked: bool) -> AbstractContextManager[Callback | None]:
        if any(run.tasks or run.diverged for run in stored):
            loaded.append(is_checked)
        return nullcontext(callback)

    for entry, place, plan in zip(entries, places, planned, strict=True):
        kept: dict[str, Any] = {
            "folder": _within(folder, place),
            "configuration": entry.configuration,
        }
        try:
            runs[entry.name] = carry_out(*plan, **kept, watcher=watcher)
        except DivergenceError as error:
            runs[entry.name] = error.runs

    delta = options.get("delta", Settings.delta)
    points = {entry.name: {"learner": entry.family, **entry.values} for entry in entries}
    comparison = Comparison(runs, all_differences(runs, delta, tried, last), points, delta, last)
    if folder is not None:
        comparison.save(folder)
        if loaded:
            what = f"the finished tasks of {len(loaded):,} of {len(entries):,} rows"
            announce_loaded(folder, what, all(loaded))
    return comparison


def _within(folder: str | os.PathLike[str] | None, name: str) -> Path | None:
    return None if folder is None else Path(folder, name)


def _folder_name(number: int, name: str) -> str:
    plain = re.sub(r"[^\w.=+]+", "-", name, flags=re.ASCII)[:LONGEST_FOLDER_NAME].strip("-.")
    return f"{number:02}-{plain}".rstrip("-")
