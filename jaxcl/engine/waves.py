"""A sweep whose models are not wanted, and so need not all be in memory at once."""

import dataclasses
from collections.abc import Sequence

import jax

from jaxcl.engine.driver import Callback, DivergenceError, Start, advance, begin_all, carry_shapes
from jaxcl.engine.experiment import Experiment
from jaxcl.engine.results import Run
from jaxcl.engine.room import bytes_a_run, device_limit
from jaxcl.threads import count_cores

SHARE_OF_MEMORY = 1 / 8
MAX_RUNS_IN_WAVES = 10_000
"""More than these are run only if all their models fit."""


def sweep_in_waves(
    experiment: Experiment,
    starts: Sequence[Start],
    runs_at_once: int | None,
    callback: Callback | None,
) -> list[Run]:
    """The finished runs, with their ledgers and metrics but no weights."""
    fitting = int(
        SHARE_OF_MEMORY * device_limit() / bytes_a_run(carry_shapes(experiment, starts[0][1]))
    )
    size = max(fitting, count_cores(), jax.device_count() * (runs_at_once or 1))
    # Machines may differ in memory, and must all take the same steps.
    if len(starts) > MAX_RUNS_IN_WAVES or jax.process_count() > 1:
        size = len(starts)

    def wave(first: int) -> list[Run]:
        try:
            chosen = starts[first : first + size]
            return advance(begin_all(experiment, chosen), experiment.tasks, runs_at_once, callback)
        except DivergenceError as error:
            return error.runs

    runs = [run for first in range(0, len(starts), size) for run in list(map(_light, wave(first)))]
    if any(run.diverged for run in runs):
        raise DivergenceError(runs)
    return runs


def _light(run: Run) -> Run:
    if run.carry is None:
        return run
    light = dataclasses.replace(run, carry=run.carry._replace(state=None), predictor=None)
    if run.has_reserve:  # These are cached properties, which need the model.
        vars(light).update(final_certificate=run.final_certificate, average_loss=run.average_loss)
    return light
