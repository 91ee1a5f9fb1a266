"""Saves runs in a folder as they go, and takes them up again."""

import copy
import dataclasses
import functools
import itertools
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcl.bounds.dependence import dependence_warnings
from jaxcl.bounds.settings import Settings
from jaxcl.engine import sigterm
from jaxcl.engine.driver import DivergenceError
from jaxcl.engine.evaluation import own_examples
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.identity import identity
from jaxcl.engine.memory import bytes_a_run
from jaxcl.engine.plan import later_share
from jaxcl.engine.processes import in_every_process
from jaxcl.engine.results import Run
from jaxcl.engine.run_state import results_of, resume, software_and_devices, stored_history
from jaxcl.engine.traced_identity import traced_identity
from jaxcl.errors import InputError, Terminated
from jaxcl.learners import LEARNERS
from jaxcl.limits import require_fits
from jaxcl.store.configurations import as_stored, first_difference
from jaxcl.store.folder import Event, Folder, OpenFolder
from jaxcl.store.migrations.runs import former_difference, with_added_options, with_todays_plan
from jaxcl.streams.units import OVER_GROUPS

WORK_PER_SAVE = 50
"""A checkpoint is due once the work since the last has taken this many times its writing."""
PROGRAM = "program"
"""The entry of a folder's `software` that has its `traced_identity`."""
LENGTHS = [
    ("stream", "tasks"),
    ("experiment", "tasks"),
    ("experiment", "settings", "planned_tasks"),
    ("experiment", "settings", "planned_samples"),
    ("experiment", "options", "stream", "tasks"),
    ("experiment", "options", "stream", "samples"),
]
"""Where a configuration has the number of tasks. `samples` is left out once it is the default."""


class Opened(NamedTuple):
    runs: list[Run]
    after_chunk: Callable[[list[Run]], None]
    """Saves the runs."""
    is_checked: bool
    """False if it could not be told whether any stored results come from today's code."""


@contextmanager
def saved_in(
    folder: str | os.PathLike[str], runs: list[Run], configuration: Mapping[str, Any]
) -> Iterator[Opened]:
    """Yields fresh `runs` as the folder has them, and saves them there as they go on."""
    described = as_stored({**configuration, "experiment": identity(runs)})
    # A checkpoint is built in memory, beside the runs, and the file is copied to be checksummed.
    needed = 3 * len(runs) * bytes_a_run(runs[0].carry)
    require_fits(needed, f"a checkpoint of {len(runs):,} runs", "Give each folder fewer seeds.")
    opened, program = OpenFolder(folder, "run"), traced_identity(runs[0])
    if opened.stored is None:
        experiment, outline = runs[0].experiment, runs[0].experiment.outline
        stored = Folder("run", described, warnings=outline.warnings, **outline.for_folder)
        known = {"history": stored_history(experiment.history)}
        stored = dataclasses.replace(stored, state={**stored.state, **known})
    else:
        stored = opened.stored
        if cause := _why_another_run(stored, described, program, runs[0]):
            raise InputError(
                f"{folder} holds another run ({cause}). Repeat that one's command to resume it, or "
                "choose a new folder."
            )
    if stored.results:
        found, loaded = {results.seed: results for results in stored.results}, dict[int, Any]()
        places, first = itertools.count(len(found) + 1), stored.results[0].ledger.settings
        runs = [
            resume(run, found[run.seed], loaded)
            if run.seed in found
            else _added(run, first, next(places))
            for run in runs
        ]
        grown = {name: described["experiment"][name] for name in ("seeds", "tasks")}
        if any(stored.configuration["experiment"][name] != grown[name] for name in grown):
            stored = dataclasses.replace(stored, configuration=described)
    else:
        software = software_and_devices() | {PROGRAM: program}
        stored = dataclasses.replace(stored, software=software)
    is_checked = stored.software.get(PROGRAM, {}).get("digest") == program["digest"]

    with sigterm.deferred(), ExitStack() as stack:
        if jax.process_index() == 0:
            stack.enter_context(opened.locked())
        _require_agreement(runs)
        saver = _Saver(opened, stored, runs)
        try:
            if saver.unfinished:
                saver.save("started" if opened.stored is None else "resumed")
            yield Opened(runs, saver.offer, is_checked)
        except (KeyboardInterrupt, Terminated, DivergenceError) as stop:
            saver.save("diverged" if isinstance(stop, DivergenceError) else "interrupted", True)
            # Every process comes here, so none leaves before the first has written.
            if not isinstance(stop, KeyboardInterrupt):
                sigterm.stop_if_asked(_how_far(folder, saver.runs))
            raise
        saver.save("finished", with_ledgers=True)
        sigterm.stop_if_asked(_how_far(folder, saver.runs))


def _how_far(folder: str | os.PathLike[str], runs: list[Run]) -> str:
    tasks = min((run.tasks for run in runs if not run.diverged), default=runs[0].tasks)
    return f"{folder} holds {tasks:,} of {runs[0].experiment.tasks:,} tasks: run again to resume."


def _added(fresh: Run, first: Settings, place: int) -> Run:
    """A later seed keeps the `first` one's plan, since a new one could follow from its results."""
    share = later_share(fresh.settings, fresh.experiment.seeds, place)
    # The plan may have been for more seeds than were run at first.
    share = first.share if first.share == fresh.settings.share else share
    settings = first.replace(share=share, configurations=fresh.settings.configurations)
    return dataclasses.replace(fresh, settings=settings)


def _why_another_run(
    stored: Folder, described: dict[str, Any], program: Mapping[str, str], fresh: Run
) -> str | None:
    experiment, traced = fresh.experiment, stored.software.get(PROGRAM, {})
    before, now = map(_without_data_name, (stored.configuration, described))
    has_options = "options" in before["experiment"]
    is_longer = now["experiment"]["tasks"] > before["experiment"]["tasks"]
    is_resized = is_longer and now["experiment"]["first_task"] != before["experiment"]["first_task"]
    before = with_todays_plan(before, now, experiment.has_reserve)
    before = with_added_options(before, now, now["experiment"]["learner"] in LEARNERS)
    if cause := first_difference(_grown(before, now, experiment), now):
        has_groups = OVER_GROUPS in (experiment.outline.caveat or "")
        cause = former_difference(before, now, cause, has_groups and not traced)
        return cause + ". A run takes more tasks only if it began with `samples` set" * is_resized
    if stored.results and traced.get("traced_with") == program["traced_with"] and traced != program:
        return (
            "its code computed something else: an example, model, part, optimizer, loss or stream "
            "differs, or a function or value that one of them uses"
        ) + ", or its shapes depend on the number of tasks" * is_longer
    # A folder without options still shows which classes its last task could predict.
    if not has_options and stored.results and (last := stored.results[0].state["last_task"]):
        info = own_examples(experiment, fresh.key, int(last["number"]), "sample").info
        if not np.array_equal(info.classes, last["classes"]):
            return (
                "its tasks predict other classes, as with another incremental form or class_order"
            )
    return None


def _grown(before: dict[str, Any], now: dict[str, Any], experiment: Experiment) -> dict[str, Any]:
    """The stored configuration, with as many of today's seeds and tasks as it may soundly take.

    A comparison's bounds are for the tasks that were planned.
    """
    was, is_now, paths = before["experiment"], now["experiment"], list[tuple[str, ...]]()
    if set(was["seeds"]) < set(is_now["seeds"]) or (
        experiment.is_compared and was["seeds"] == is_now["seeds"]
    ):
        paths += [("experiment", "seeds"), ("experiment", "settings", "share")]
    settings = experiment.settings
    horizon = settings.function.horizon
    holds_at_all_times = horizon == "all" or (horizon == "lam" and settings.lam is not None)
    # A matrix has a column for each task.
    is_open_ended = holds_at_all_times and not (experiment.matrix or experiment.is_compared)
    if is_now["tasks"] > was["tasks"] and is_open_ended:
        paths += LENGTHS
    grown = copy.deepcopy(before)
    for *sections, name in paths:
        old, new = (functools.reduce(_section, sections, each) for each in (grown, now))
        old.pop(name, None)
        old.update({name: new[name]} if name in new else {})
    return grown


def _section(entries: dict[str, Any], name: str) -> dict[str, Any]:
    return section if isinstance(section := entries.get(name), dict) else {}


def _without_data_name(configuration: dict[str, Any]) -> dict[str, Any]:
    """Data may have moved, or be named by another path. Its hash tells whether it is the same."""
    data = configuration.get("data")
    return configuration | ({"data": data | {"name": None}} if isinstance(data, dict) else {})


def _require_agreement(runs: list[Run]) -> None:
    if np.ptp(in_every_process(max(run.tasks for run in runs))) > 0:
        raise InputError("to resume on several machines, each must see the same folder.")


class _Saver:
    def __init__(self, opened: OpenFolder, stored: Folder, runs: list[Run]) -> None:
        self.opened, self.stored, self.runs, self.due = opened, stored, runs, 0.0

    @property
    def unfinished(self) -> bool:
        return any(not run.diverged and run.tasks < run.experiment.tasks for run in self.runs)

    def offer(self, runs: list[Run]) -> None:
        self.runs = runs
        if self.unfinished and time.monotonic() >= self.due:
            self.save(None)

    def save(self, event: str | None, with_ledgers: bool = False) -> None:
        if jax.process_index() != 0:
            return
        began, first, history = time.monotonic(), self.runs[0], list(self.stored.history)
        tasks = max(run.tasks for run in self.runs)
        if event and not (history and (history[-1].event, history[-1].tasks) == (event, tasks)):
            data_hash = self.stored.configuration["experiment"]["data_hash"]
            history.append(Event.now(event, tasks, data_hash=data_hash))
        on_host: dict[int, Any] = {}
        results = [results_of(run, on_host) for run in self.runs] if tasks or first.diverged else []
        found = [] if self.unfinished else dependence_warnings(first.metrics)
        warnings = list(dict.fromkeys([*self.stored.warnings, *found]))
        self.stored = dataclasses.replace(
            self.stored, results=results, history=history, warnings=warnings
        )
        self.opened.save(self.stored, ledgers=with_ledgers)
        self.due = time.monotonic() + WORK_PER_SAVE * (time.monotonic() - began)
