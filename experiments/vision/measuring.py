"""Runs one seed of one cell, and reduces it to an entry of a result file."""

import dataclasses
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxcl
from experiments.vision import holdout
from experiments.vision.cells import Cell
from jaxcl.engine import Run
from jaxcl.engine.evaluation import latest_scores
from jaxcl.engine.scoring import EXAMPLES_PER_DRAW
from jaxcl.engine.transfer import transfer
from jaxcl.models.heads import task_part
from jaxcl.store.files import write_atomically
from jaxcl.streams import DatasetStream
from jaxcl.types import PlainLearner

Entry = dict[str, Any]
"""Errors are counts, which are exact and short. A list has one value for each task."""


def measure(
    cell: Cell,
    stream: DatasetStream,
    learner: PlainLearner,
    seed: int,
    folder: Path,
    progress: Callable[[int], None],
) -> Entry:
    """Trains under the `paper` protocol, from `folder`'s checkpoint if it has one."""
    # Only the last predictor is checkpointed, so what each one scored is kept beside the folder.
    notes_path = folder.with_name(f"{folder.name}.json")
    notes = json.loads(notes_path.read_text()) if notes_path.exists() else []
    clock = time.process_time()

    def after_task(run: Run, _: object) -> None:
        nonlocal clock
        note = {"holdout_errors": holdout.holdout_errors(run)} if stream.sizes.reserve else {}
        if cell.forgetting:
            note["earlier_test_errors"] = _errors_on_tasks_so_far(run)
        note["cpu_seconds"], clock = time.process_time() - clock, time.process_time()
        # Tasks after the last checkpoint are run again, and replace their notes.
        notes[run.tasks - 1 :] = [note]
        write_atomically(notes_path, json.dumps(notes).encode())
        progress(run.tasks)

    folder.parent.mkdir(parents=True, exist_ok=True)
    (run,) = jaxcl.resumable_sweep(
        folder,
        stream,
        learner,
        [seed],
        configuration={"cell": dataclasses.asdict(cell)},
        callback=after_task,
        predictor="gibbs",
        draws=cell.scoring_draws,
        chunk=1,
    )
    if len(notes) != run.tasks:
        raise jaxcl.InputError(f"{notes_path} lacks some tasks: delete {folder}, and start again.")
    entry = _paper_figures(run)
    if stream.sizes.reserve:
        entry |= _holdout_figures(run, [note["holdout_errors"] for note in notes])
    if cell.forgetting:
        rows = entry["earlier_test_errors"] = [note["earlier_test_errors"] for note in notes]
        entry["forgetting"] = round(forgetting(rows, stream.sizes.test), 5)
    seconds = sum(note["cpu_seconds"] for note in notes) + time.process_time() - clock
    return entry | {"cpu_seconds": round(seconds), "jax": jax.__version__}


def _counts(risks: np.ndarray, examples: int) -> list[int]:
    return np.rint(np.asarray(risks) * examples).astype(int).tolist()


def _paper_figures(run: Run) -> Entry:
    sizes = run.experiment.stream.sizes
    scored = run.experiment.scoring.draws * min(sizes.sample, EXAMPLES_PER_DRAW)
    weights = jax.tree.leaves(task_part(run.state.weights, run.last_task))
    return {
        "weights": sum(leaf.size for leaf in weights),
        "samples": sizes.sample,
        "scored_samples": scored,
        "sample_errors": _counts(run.metrics["empirical_risk"], scored),
        "kl": [math.ceil(nats) for nats in run.metrics["kl"]],
        "tests": sizes.test,
        "test_errors": _counts(run.metrics["test_risk"], sizes.test),
        "test_standard_error": round(run.test_risk_standard_error, 5),
        "failed_premises": dict(run.ledger.provenance.failed_premises),
    }


def _holdout_figures(run: Run, errors: list[int]) -> Entry:
    stream = run.experiment.stream
    return {
        "holdouts": stream.sizes.reserve,
        "holdout_errors": errors,
        "holdout_failed_premises": holdout.failed_premises(run),
        # No image of either pool shaped the last predictor, so all of them can score it.
        "test_pool": len(stream.pools.test),
        "last_test_pool_errors": holdout.count_errors(run, stream.pools.test),
        "holdout_pool": len(stream.pools.reserve),
        "last_holdout_pool_errors": holdout.count_errors(run, stream.pools.reserve),
    }


def _errors_on_tasks_so_far(run: Run) -> list[int]:
    """One row of the accuracy matrix. Leaving out the tasks to come halves the cost."""
    model = run.experiment, run.key, run.state, run.last_task
    scores = latest_scores(*model, run.tasks, "test", run.experiment.scoring.loss)
    return [round(each.losses.sum()) for each in scores]


def forgetting(rows: list[list[int]], tests: int) -> float:
    """The paper's measure, from the errors on tasks 1 to i after each task i."""
    accuracy = np.zeros((len(rows), len(rows)))
    accuracy[np.tril_indices(len(rows))] = 1 - np.concatenate(rows) / tests
    return transfer(accuracy, untrained=np.zeros(len(rows))).forgetting
