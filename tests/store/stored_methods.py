"""The samples in tests/store/samples/methods-1: a run of each method that ef8594c lacks.

`python -m tests.store.stored_methods` makes any that is missing, and changes no other. Each is
interrupted after two of its three tasks, and keeps only its newest checkpoint.
"""

import contextlib
import json
from pathlib import Path

import numpy as np

import jaxcl
from jaxcl import models, streams
from jaxcl.engine import checkpointing
from tests.encoders import ON_A_BACKBONE, learner_named
from tests.store.records import record_of

SAMPLES = Path(__file__).parent / "samples" / "methods-1"
BUFFER = {"buffer_size": 16}
OPTIONS = {
    **dict.fromkeys(["agem", "der", "er_ace", "icarl"], BUFFER),
    **{name: {} for name in ["continual_backprop", "joint", "l2_init", "lwf", "mas", "ncm"]},
    **{name: {"interval": 4} for name in ["redo", "shrink_perturb"]},
    **{name: {} for name in ON_A_BACKBONE},
    "gdumb": BUFFER | {"epochs": 4},
    "ranpac": {"width": 8},
    "vcl": {"training_draws": 1, "prediction_draws": 2},
    "ewc": {"decay": 0.5},
    "replay": BUFFER | {"every_step": True},
}
ROLES = {"replay": {"protocol": "online"}, "der": {"scope": "seen"}}
X = np.random.RandomState(0).normal(size=(280, 3)).astype(np.float32)


def learner_of(name):
    steps = {} if name in ("ranpac", "ncm") else {"learning_rate": 0.03}
    return learner_named(name, models.mlp([4]), batch_size=16, **steps, **OPTIONS[name])


def carry_on(folder, name, callback):
    data = jaxcl.data.from_arrays(X, (X[:, 0] > 0) + 2 * (X[:, 1] > 0))
    stream = streams.split(data, 3, **ROLES.get(name, {}))
    (run,) = jaxcl.resumable_sweep(folder, stream, learner_of(name), 1, chunk=1, callback=callback)
    return run


def outputs(folder, name):
    return jaxcl.load_model(folder, learner=learner_of(name)).outputs(X[:2])


def _interrupt(run, rows):
    if run.tasks == 3:
        raise KeyboardInterrupt


def _make(name):
    folder = SAMPLES / name
    with contextlib.suppress(KeyboardInterrupt):
        carry_on(folder, name, _interrupt)
    newest = max(folder.glob("checkpoint-*"))
    content, stored = newest.read_bytes(), outputs(folder, name).tolist()
    expected = {"outputs": stored, "carried_on": record_of(carry_on(folder, name, None))}
    for path in folder.iterdir():
        path.unlink()
    newest.write_bytes(content)
    folder.with_suffix(".json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    checkpointing.WORK_PER_SAVE = 0
    for name in OPTIONS:
        if not (SAMPLES / name).exists():
            _make(name)
