"""A sweep that checkpoints as it goes, and resumes."""

import dataclasses
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxcl.bounds.dependence import dependence_warnings
from jaxcl.engine.driver import Callback, DivergenceError, advance
from jaxcl.engine.evaluation import load_for_testing
from jaxcl.engine.identity import identity
from jaxcl.engine.results import Run
from jaxcl.engine.room import bytes_a_run
from jaxcl.engine.run_state import results_of, resume, software_and_devices
from jaxcl.engine.running import begin_sweep, sweep
from jaxcl.engine.tensorboard import logging_to
from jaxcl.engine.traced_identity import traced_identity
from jaxcl.errors import InputError
from jaxcl.learners import LEARNERS
from jaxcl.limits import require_fits
from jaxcl.options import checked
from jaxcl.store.checkpoints import Checkpoints
from jaxcl.store.configurations import first_difference
from jaxcl.store.contents import Event, Folder, as_stored
from jaxcl.store.migrations import with_added_options
from jaxcl.streams.units import OVER_GROUPS
from jaxcl.types import Learner, PlainLearner, Stream

WORK_PER_SAVE = 50
"""A checkpoint is due once the work since the last has taken this many times its writing."""
PROGRAM = "program"
"""The entry of a folder's `software` that has its `traced_identity`."""

_log = logging.getLogger(__name__)


class Opened(NamedTuple):
    runs: list[Run]
    after_chunk: Callable[[list[Run]], None]
    """Saves the runs."""
    same_program: bool
    """False if it could not be told whether any stored results come from today's code."""


@checked(sweep)
def resumable_sweep(
    folder: str | os.PathLike[str],
    stream: Stream,
    learner: Learner | PlainLearner,
    seeds: int | Iterable[int],
    *,
    configuration: Mapping[str, Any] | None = None,
    runs_at_once: int | None = None,
    callback: Callback | None = None,
    **options: Any,
) -> list[Run]:
    """`sweep`, with checkpoints, ledgers and metrics in `folder`. Calling it again resumes.

    A folder that holds another run is refused. Runs are told apart by their data, seeds, settings,
    every option of jaxcl's streams, models and learners, and the program that JAX traces from your
    own code. `configuration` is any JSON that describes the rest, such as a host callback.

    On a GPU, resuming gives the very same ledger only after `use_deterministic_gpu`.
    """
    if options.get("hyper"):
        raise InputError("a folder holds one ledger a seed: give each combination its own folder.")
    logs = options.pop("tensorboard", None)
    runs = begin_sweep(stream, learner, seeds, **options)
    with (
        saved_in(folder, runs, configuration or {}) as (runs, after_chunk, same_program),
        logging_to(logs, [(run.seed, run.hyper) for run in runs], callback) as callback,
    ):
        if loaded := max(run.tasks for run in runs):
            what = f"{loaded:,} of {runs[0].experiment.tasks:,} tasks"
            announce_loaded(folder, what, same_program)
        return advance(runs, runs[0].experiment.tasks, runs_at_once, callback, after_chunk)


def announce_loaded(folder: str | os.PathLike[str], what: str, same_program: bool) -> None:
    unchecked = (
        " Another version of jaxcl or of a library stored them, or another kind of device, so an "
        "edit to the code since then would not be noticed. After one, choose a new folder."
    )
    _log.warning(
        "%s: %s were loaded, and not run again.%s", folder, what, unchecked * (not same_program)
    )


@contextmanager
def saved_in(
    folder: str | os.PathLike[str], runs: list[Run], configuration: Mapping[str, Any]
) -> Iterator[Opened]:
    """Yields fresh `runs` as the folder has them, and saves them there as they go on."""
    described = as_stored({**configuration, "experiment": identity(runs)})
    # A checkpoint is built in memory, beside the runs, and the file is copied to be checksummed.
    needed = 3 * len(runs) * bytes_a_run(runs[0].carry)
    require_fits(needed, f"a checkpoint of {len(runs):,} runs", "Give each folder fewer seeds.")
    checkpoints, program = Checkpoints(folder), traced_identity(runs[0])
    if (content := checkpoints.load_or_claim()) is None:
        outline = runs[0].experiment.outline
        stored = Folder("run", described, warnings=outline.warnings, **outline.for_folder)
    else:
        stored = Folder.unpack(content)
        if cause := _why_another_run(stored, described, runs[0]) or _why_other_code(
            stored, program
        ):
            raise InputError(
                f"{folder} holds another run ({cause}). Repeat that one's command to resume it, or "
                "choose a new folder."
            )
    if stored.results:
        loaded: dict[int, Any] = {}
        runs = [
            resume(run, results, loaded) for run, results in zip(runs, stored.results, strict=True)
        ]
    else:
        software = software_and_devices() | {PROGRAM: program}
        stored = dataclasses.replace(stored, software=software)
    same_program = stored.software.get(PROGRAM, {}).get("digest") == program["digest"]

    with ExitStack() as stack:
        if jax.process_index() == 0:
            stack.enter_context(checkpoints.locked())
        _require_agreement(runs)
        saver = _Saver(checkpoints, stored, runs)
        try:
            if saver.unfinished:
                saver.save("started" if content is None else "resumed")
            yield Opened(runs, saver.offer, same_program)
        except (KeyboardInterrupt, DivergenceError) as stop:
            saver.save("diverged" if isinstance(stop, DivergenceError) else "interrupted", True)
            raise
        saver.save("finished", with_ledgers=True)


def _why_another_run(stored: Folder, described: dict[str, Any], fresh: Run) -> str | None:
    if stored.kind != "run":
        return f"jaxcl {stored.kind} made it"
    before, now = map(_without_data_name, (stored.configuration, described))
    has_options = "options" in before["experiment"]
    before = with_added_options(before, now, now["experiment"]["learner"] in LEARNERS)
    cause = first_difference(before, now)
    was, is_now = (
        each["experiment"].get("options", {}).get("stream", {}) for each in (before, now)
    )
    if cause and is_now.get("official_test") and not was.get("official_test"):
        return "it pooled the data's own test split with the rest, as official_test=False does"
    if (
        cause
        and PROGRAM not in stored.software
        and OVER_GROUPS in (fresh.experiment.outline.caveat or "")
    ):
        return f"{cause}. It was made without groups: in an .npz file, rename the array `groups`"
    if cause or has_options or not stored.results or not stored.results[0].state["last_task"]:
        return cause
    # A folder without options still shows which classes its last task could predict.
    last = stored.results[0].state["last_task"]
    task = load_for_testing(fresh.experiment.stream, fresh.key, int(last["number"]))[1]
    if not np.array_equal(task.info.classes, last["classes"]):
        return "its tasks predict other classes, as with another incremental form or class_order"
    return None


def _why_other_code(stored: Folder, now: Mapping[str, str]) -> str | None:
    before = stored.software.get(PROGRAM, {})
    if stored.results and before.get("traced_with") == now["traced_with"] and before != now:
        return (
            "its code computed something else: an example, model, part, optimizer, loss or stream "
            "differs, or a function or value that one of them uses"
        )
    return None


def _without_data_name(configuration: dict[str, Any]) -> dict[str, Any]:
    """Data may have moved, or be named by another path. Its hash tells whether it is the same."""
    data = configuration.get("data")
    return configuration | ({"data": data | {"name": None}} if isinstance(data, dict) else {})


def _require_agreement(runs: list[Run]) -> None:
    if jax.process_count() > 1:
        finished = multihost_utils.process_allgather(np.int32(max(run.tasks for run in runs)))
        if np.ptp(finished) > 0:
            raise InputError("to resume on several machines, each must see the same folder.")


class _Saver:
    def __init__(self, checkpoints: Checkpoints, stored: Folder, runs: list[Run]) -> None:
        self.checkpoints, self.stored, self.runs, self.due = checkpoints, stored, runs, 0.0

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
        self.stored.save(self.checkpoints, ledgers=with_ledgers)
        self.due = time.monotonic() + WORK_PER_SAVE * (time.monotonic() - began)
