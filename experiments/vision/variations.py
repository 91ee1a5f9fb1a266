"""Split-MNIST with EWC at the paper's size, for a few tasks, with one thing changed at a time.

A variation of the training is a run of its own, on the same tasks. The noise and the examples that
are scored do not change the training, so each task's model is scored in every way.
"""

import dataclasses
import sys
import time
from pathlib import Path

import numpy as np

import jaxcl
from experiments.markdown import markdown
from experiments.vision import holdout, printed
from experiments.vision.cells import Cell, cells
from experiments.vision.result_file import ResultFile
from jaxcl.data import Dataset
from jaxcl.engine import Run

CELL, SEED, TASKS = "split-mnist/ewc", 0, 10
FISHER_EXAMPLES = 6000
"""A tenth of the cell's, whose Fisher costs as much as its training."""
CHANGES = {
    "unchanged": ("ewc", {}),
    "strength-1": ("ewc", {"strength": 1}),
    "minibatch-fisher": ("minibatch ewc", {}),
    "epochs-3": ("ewc", {"epochs": 3}),
}
SCORINGS = {
    "test_errors": "Test error",
    "noiseless_test_errors": "Without the noise",
    "training_errors": "On training images",
}


def variations(scale: str) -> dict[str, Cell]:
    (cell,) = (cell for cell in cells("table1", scale) if cell.name == CELL)
    cheaper = {"fisher_examples": FISHER_EXAMPLES}
    return {
        name: dataclasses.replace(cell.changed({}, cheaper | change), method=name, learner=learner)
        for name, (learner, change) in CHANGES.items()
    }


def result_file(results: Path, scale: str) -> ResultFile:
    return ResultFile(results, "variations", scale)


def extend(file: ResultFile, cell: Cell, dataset: Dataset, tasks: int, work: Path) -> None:
    """Brings a variation up to so many tasks, and saves each one's errors as it finishes."""
    entry = file.entries(cell, dataset).get(SEED, {})
    if len(entry.get("test_errors", ())) >= tasks:
        return
    clock = time.process_time()

    def after_task(run: Run, _: object) -> None:
        nonlocal clock
        found = _scores(run) | {"cpu_seconds": round(time.process_time() - clock)}
        clock = time.process_time()
        for name, value in found.items():
            # Tasks after the last checkpoint are run again, and replace their figures.
            entry[name] = [*entry.get(name, [])[: run.tasks - 1], value]
        file.add(cell, dataset, SEED, entry, lock=work / "results.lock")
        print(f"{cell.method}, task {run.tasks} of {tasks}", file=sys.stderr)

    jaxcl.resumable_sweep(
        work / file.path.stem / cell.method,
        cell.make_stream(dataset),
        cell.make_learner(),
        [SEED],
        tasks=tasks,
        callback=after_task,
        predictor="gibbs",
        draws=1,
        chunk=1,
        bound="anytime",  # which lets a later call add tasks
    )


def _scores(run: Run) -> dict[str, int]:
    """One draw's errors on all the images that never train, and on as many that do."""
    pools, posterior = run.experiment.stream.pools, run.predictor.posterior
    unseen = np.concatenate([pools.test, pools.reserve])
    seen = np.flatnonzero(run.audit.seen)
    trained = np.random.default_rng(run.tasks).choice(seen, len(unseen), len(seen) < len(unseen))
    mean = run.predictor._replace(posterior=posterior._replace(scale=0 * posterior.scale))
    return {
        "images": len(unseen),
        "test_errors": holdout.count_errors(run, unseen),
        "noiseless_test_errors": holdout.count_errors(
            dataclasses.replace(run, predictor=mean), unseen
        ),
        "training_errors": holdout.count_errors(run, trained),
    }


def report(results: Path, scale: str) -> str:
    """Errors in percent, over the later half of each run, since the first tasks are still alike."""
    file, rows = result_file(results, scale), []
    for name, cell in variations(scale).items():
        if entry := file.entries(cell).get(SEED):
            tasks = len(entry["images"])
            later = slice(tasks // 2, None)
            errors = [sum(entry[key][later]) / sum(entry["images"][later]) for key in SCORINGS]
            shown = [f"{100 * error:.2f}" for error in errors]
            minutes = f"{sum(entry['cpu_seconds']) / 60:.1f}"
            rows.append([f"`{name}`", f"{later.start + 1} to {tasks}", *shown, minutes])
    test, *others = SCORINGS.values()
    test += f" (printed: {printed.TABLE1[CELL].cumulative_loss})"
    return markdown(["Variation", "Tasks", test, *others, "Core-minutes"], rows)
