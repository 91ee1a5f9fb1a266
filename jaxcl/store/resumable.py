"""A sweep that checkpoints as it goes, and resumes."""

import dataclasses
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxcl.engine.dependence import dependence_warnings
from jaxcl.engine.driver import Callback, DivergenceError, advance
from jaxcl.engine.results import Run
from jaxcl.engine.running import begin_sweep
from jaxcl.errors import InputError
from jaxcl.store.checkpoints import Checkpoints
from jaxcl.store.contents import Event, Folder, as_stored, first_difference
from jaxcl.store.run_state import results_of, resume
from jaxcl.streams.tables.stream import TableStream
from jaxcl.types import Learner, PlainLearner, Stream

WORK_PER_SAVE = 50
"""A checkpoint is due once the work since the last has taken this many times its writing."""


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

    A folder that holds another run is refused. Runs are told apart by their data, seeds, settings
    and `learner.hyper`, and by `configuration`, any JSON that describes the rest.
    """
    if options.get("hyper"):
        raise InputError("a folder holds one ledger a seed: give each combination its own folder.")
    runs = begin_sweep(stream, learner, seeds, **options)
    with saved_in(folder, runs, configuration or {}) as (runs, after_chunk):
        return advance(runs, runs[0].experiment.tasks, runs_at_once, callback, after_chunk)


@contextmanager
def saved_in(
    folder: str | os.PathLike[str], runs: list[Run], configuration: Mapping[str, Any]
) -> Iterator[tuple[list[Run], Callable[[list[Run]], None]]]:
    """Yields fresh `runs` as the folder has them, and the `after_chunk` that saves them there."""
    stream = runs[0].experiment.stream
    described = as_stored({**configuration, "experiment": _identity(runs)})
    checkpoints = Checkpoints(folder)
    content = checkpoints.load_or_claim()
    stored = _new_folder(stream, described) if content is None else Folder.unpack(content)
    before, now = _without_data_name(stored.configuration), _without_data_name(described)
    difference = first_difference(before, now)
    if stored.kind != "run" or difference:
        cause = difference if stored.kind == "run" else f"jaxcl {stored.kind} made it"
        raise InputError(
            f"{folder} holds another run ({cause}). Repeat that one's command to resume it, or "
            "choose a new folder."
        )
    if stored.results:
        runs = list(map(resume, runs, stored.results))

    with ExitStack() as stack:
        if jax.process_index() == 0:
            stack.enter_context(checkpoints.locked())
        _require_agreement(runs)
        saver = _Saver(checkpoints, stored, runs)
        try:
            if saver.unfinished:
                saver.save("started" if content is None else "resumed")
            yield runs, saver.offer
        except (KeyboardInterrupt, DivergenceError) as stop:
            saver.save("diverged" if isinstance(stop, DivergenceError) else "interrupted", True)
            raise
        saver.save("finished", with_ledgers=True)


def _identity(runs: list[Run]) -> dict[str, Any]:
    experiment = runs[0].experiment
    stream, scoring = experiment.stream, experiment.scoring
    return {
        "seeds": [run.seed for run in runs],
        "tasks": experiment.tasks,
        "stream": type(stream).__name__,
        "protocol": stream.protocol,
        "data_hash": getattr(stream, "fingerprint", None),
        "first_task": [ids.shape[1] for ids in stream.plan(runs[0].key, 0, 1)[:3]],
        "windows": experiment.windows and _window_summary(experiment.windows.samples),
        "learner": experiment.learner.name,
        "hyper": runs[0].hyper,
        "predictor": scoring.predictor,
        "draws": scoring.draws if scoring.predictor == "gibbs" else None,
        "loss": scoring.loss.name,
        "matrix": experiment.matrix,
        "settings": dataclasses.asdict(experiment.settings),
    }


def _without_data_name(configuration: dict[str, Any]) -> dict[str, Any]:
    """Data may have moved, or be named by another path. Its hash tells whether it is the same."""
    data = configuration.get("data")
    return configuration | ({"data": data | {"name": None}} if isinstance(data, dict) else {})


def _window_summary(samples: np.ndarray) -> dict[str, int]:
    return {"smallest_sample": samples.min(), "largest_sample": samples.max(), "all": samples.sum()}


def _new_folder(stream: Stream, configuration: dict[str, Any]) -> Folder:
    if not isinstance(stream, TableStream):
        return Folder("run", configuration)
    rows = stream.rows
    return Folder("run", configuration, (), (), stream.warnings, rows.cut.names, stream.stored())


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
        results = [results_of(run) for run in self.runs] if tasks or first.diverged else []
        found = [] if self.unfinished else dependence_warnings(first.metrics)
        warnings = list(dict.fromkeys([*self.stored.warnings, *found]))
        self.stored = dataclasses.replace(
            self.stored, results=results, history=history, warnings=warnings
        )
        self.stored.save(self.checkpoints, ledgers=with_ledgers)
        self.due = time.monotonic() + WORK_PER_SAVE * (time.monotonic() - began)
