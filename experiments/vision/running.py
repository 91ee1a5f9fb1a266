"""Fills in the entries that a table's result file lacks."""

import functools
import shutil
import sys
from collections.abc import Mapping, Sequence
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


def complete(
    results: ResultFile,
    cells: Sequence[Cell],
    seeds: int,
    sources: Mapping[str, str | None],
    work: Path,
) -> None:
    """Runs a whole cell at a time, and saves each seed as it finishes."""
    unfinished = [cell for cell in cells if set(range(seeds)) - results.entries(cell).keys()]
    if missing := sorted({f"--{cell.data}" for cell in unfinished if cell.data not in sources}):
        raise jaxcl.InputError(
            f"give the data with {' and '.join(missing)}, or choose other cells with --only."
        )
    for cell in unfinished:
        dataset = load(sources[cell.data], cell.image_size)
        # Made once, so that the seeds share one compiled program.
        stream, learner = cell.make_stream(dataset), cell.make_learner()
        for seed in range(seeds):
            if seed in results.entries(cell, dataset):
                continue
            print(f"{cell.name}, seed {seed}", file=sys.stderr)
            folder = work / results.path.stem / cell.name / f"seed{seed}"
            with progress_bar(stream.tasks) as progress:
                entry = measure(cell, stream, learner, seed, folder, progress)
            results.add(cell, dataset, seed, entry, lock=work / "results.lock")
            # A checkpoint of ResNet-18 takes hundreds of megabytes.
            shutil.rmtree(folder)
