"""Fills in the entries that a table's result file lacks."""

import functools
import shutil
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import jaxcl
from experiments.vision.cells import Cell
from experiments.vision.measuring import measure
from experiments.vision.result_file import ResultFile
from jaxcl.cli.terminal import progress_bar
from jaxcl.data import Dataset


@functools.lru_cache(maxsize=1)
def load(source: str | None, image_size: int | None) -> Dataset:
    return jaxcl.data.load(source, image_size=image_size)


class Deadline:
    """Stops a run as a scheduler would, once another task might not end in time."""

    def __init__(self, minutes: float) -> None:
        self.end = time.monotonic() + 60 * minutes

    def watching(self, progress: Callable[[int], None]) -> Callable[[int], None]:
        began = time.monotonic()

        def after_task(tasks: int) -> None:
            nonlocal began
            progress(tasks)
            now = time.monotonic()
            if now + (now - began) >= self.end:
                signal.raise_signal(signal.SIGTERM)
            began = now

        return after_task


def unfinished(results: ResultFile, cells: Sequence[Cell], seeds: int) -> list[Cell]:
    return [cell for cell in cells if set(range(seeds)) - results.entries(cell).keys()]


def require_data(cells: Sequence[Cell], sources: Mapping[str, str | None]) -> None:
    if missing := sorted({f"--{cell.data}" for cell in cells if cell.data not in sources}):
        raise jaxcl.InputError(
            f"give the data with {' and '.join(missing)}, or choose other cells with --only."
        )


def complete(
    results: ResultFile,
    cells: Sequence[Cell],
    seeds: int,
    sources: Mapping[str, str | None],
    work: Path,
    deadline: Deadline,
) -> None:
    """Runs a whole cell at a time, and saves each seed as it finishes."""
    for cell in unfinished(results, cells, seeds):
        dataset = load(sources[cell.data], cell.image_size)
        # Made once, so that the seeds share one compiled program.
        stream, learner = cell.make_stream(dataset), cell.make_learner(sources.get("weights"))
        for seed in range(seeds):
            if seed in results.entries(cell, dataset):
                continue
            print(f"{cell.name}, seed {seed}", file=sys.stderr)
            folder = work / results.path.stem / cell.name / f"seed{seed}"
            with progress_bar(stream.tasks) as progress:
                entry = measure(cell, stream, learner, seed, folder, deadline.watching(progress))
            results.add(cell, dataset, seed, entry, lock=work / "results.lock")
            # A checkpoint of ResNet-18 takes hundreds of megabytes.
            shutil.rmtree(folder)
