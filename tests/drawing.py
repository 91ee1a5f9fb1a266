"""What a stream over a data set draws, on the host."""

from typing import NamedTuple

import jax
import numpy as np

from jaxcl.engine.task_step import Keys
from jaxcl.types import ROLES, Needs, Task

KEY = jax.random.key(0)


class Planned(NamedTuple):
    """Ids, with a row for each task."""

    train: np.ndarray
    sample: np.ndarray
    test: np.ndarray
    reserve: np.ndarray


def key_of(run):
    return Keys.of(run.key).stream


def planned(stream, key=KEY, tasks=None):
    tasks = range(stream.tasks) if tasks is None else tasks
    return Planned(*(stream.ids(key, tasks, role) for role in ROLES))


def built(stream, number, key=KEY):
    def task(key, number, arrays):
        drawn = [stream.draw(key, number, role, arrays) for role in ROLES[:3]]
        return Task((drawn[0] or drawn[1]).info, *(each and each.batch for each in drawn))

    arrays = stream.arrays(Needs([key], [number]))
    return jax.device_get(jax.jit(task)(key, np.int32(number), arrays))


def description(stream, number, key=KEY):
    return jax.device_get(stream.description(key, number))


def are_fresh(train, sample):
    """Whether no bound example repeats, or has been trained on by then."""
    seen = set()
    for trained, scored in zip(train, sample, strict=True):
        seen |= set(trained.tolist())
        if len(set(scored.tolist()) - seen) < len(scored):
            return False
        seen |= set(scored.tolist())
    return True
