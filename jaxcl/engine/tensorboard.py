"""Each task's metrics, as TensorBoard's event files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
import numpy as np

from jaxcl.bounds.certification import bound_curve
from jaxcl.engine.driver import Start
from jaxcl.engine.results import Run
from jaxcl.engine.run_options import Callback
from jaxcl.store.files import local_path

MOST_RUNS = 100
"""Each run that is logged holds a thread and a file open."""


@contextmanager
def logging_to(
    folder: str | os.PathLike[str] | None, starts: Sequence[Start], callback: Callback | None
) -> Iterator[Callback | None]:
    """Yields `callback`, which now also logs the first of these runs, each in a subfolder."""
    if folder is None or jax.process_index() != 0:
        yield callback
        return
    from tensorboardX import SummaryWriter

    numbers = [name for name, value in starts[0][1].items() if isinstance(value, int | float)]
    varied = [name for name in numbers if len({hyper[name] for _, hyper in starts}) > 1]

    def name_of(seed: int, hyper: Mapping[str, float]) -> str:
        return ",".join([*(f"{name}={hyper[name]!r}" for name in varied), f"seed{seed}"])

    with ExitStack() as stack:
        # As a full path, so that the library never takes it for a cloud address.
        root, names = (
            local_path(folder).absolute(),
            {name_of(*start) for start in starts[:MOST_RUNS]},
        )
        writers = {name: stack.enter_context(SummaryWriter(str(root / name))) for name in names}

        def log(run: Run, rows: list[dict[str, Any]]) -> None:
            if rows and (writer := writers.get(name_of(run.seed, run.hyper))):
                for row, bound in zip(rows, _bounds(run, rows), strict=True):
                    for name, value in (row | bound).items():
                        if name not in ("seed", "task") and np.ndim(value) == 0:
                            writer.add_scalar(name, value, row["task"])
                writer.flush()
            if callback is not None:
                callback(run, rows)

        yield log


def _bounds(run: Run, rows: list[dict[str, Any]]) -> list[dict[str, float]]:
    """A figure is called a certificate only if it holds at that task."""
    values = bound_curve(run.ledger, after=[row["task"] for row in rows])
    holds = run.certificate.certified and run.certificate.holds_at_all_times
    name, largest = "certificate" if holds else "uncertified_bound", run.ledger.settings.loss_range
    return [{name: min(value, largest)} for value in values.tolist()]
