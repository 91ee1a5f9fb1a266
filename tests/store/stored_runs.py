"""How commit ef8594c made the folders in tests/store/samples/ef8594c. None of this ever changes.

Runs were interrupted after two of their four tasks, but for `finished` and `diverged`. Folders of
`update` had the first two batches. To save space, each keeps only its newest checkpoint, and no
plot. Paths are relative to the samples.
"""

import optax

from jaxcl import learners, models, streams
from tests.store import networks

TINY_HEAD = "--hidden 4 --head-width 4 --replay-examples 128 --head-steps 5"
COMMANDS = {
    "run-sgd": "permuted --model linear --seeds 2 --first-seed 5 --matrix --reserve-pool 100",
    "run-si": "classes --incremental class --learner si --hidden 4 --protocol self --anneal",
    "run-vi": "split --learner vi --learn-scale --heads task --hidden 4 --protocol self "
    "--predictor gibbs --draws 4",
    "run-align": "--preset permuted-mnist --hidden 4",
    # On pixels: the stored hash of computed features depends on the processor's rounding.
    "run-bayes-head": f"--preset split-mnist {TINY_HEAD} --buffer-size 16 --features none "
    "--weight-decay 0.2 --input-dropout 0.1",
    "run-table": "table --data days.csv --label kind --time day --every 1d --id id --labelled 25 "
    "--hidden 4 --buffer-size 32 --max-classes 4 --max-categories 4",
    "run-finished": "split --learner ewc --model linear --protocol paper --bound eq1",
}


def command(name, digits_folder):
    """A later flag wins over an earlier one."""
    shared = ["--tasks", "4", "--seeds", "1", "--data", str(digits_folder), "--out", name]
    return ["run", *shared, *COMMANDS[name].split()]


def _ewc(digits):
    learner = learners.ewc(models.mlp((4,), heads="task"), learning_rate=0.01)
    return streams.split(digits, 4, protocol="self"), learner, 1, {"configuration": {"by": "me"}}


def _si(digits):
    learner = learners.si(networks.pretrained_linen(10), optimizer=optax.sgd(0.1, momentum=0.9))
    return streams.permuted(digits, 4, train=300), learner, 1, {"delta": 0.1}


def _replay(digits):
    learner = learners.replay(models.linear(heads="task"), buffer_size=48, epochs=2)
    return streams.classes(digits, 4), learner, 1, {"predictor": "drawn"}


def _vi(digits):
    learner = learners.vi(models.linear(), training_draws=1, learning_rate=0.01)
    return streams.split(digits, 4, protocol="paper", samples=200), learner, 1, {}


def _align(digits):
    learner = learners.align(models.linear(), learning_rate=0.01)
    return streams.permuted(digits, 4, protocol="self"), learner, 1, {"predictor": "fixed"}


def _bayes_head(digits):
    sizes = {"head_width": 4, "buffer_size": 48, "replay_examples": 128, "head_steps": 5}
    learner = learners.bayes_head(models.mlp((4,)), **sizes)
    return streams.split(digits, 4, protocol="self"), learner, 1, {"predictor": "gibbs", "draws": 4}


def _frozen(digits):
    """Each seed has frozen weights of its own."""
    model = models.from_linen(networks.Normalised(5), heads="task", frozen=True)
    return streams.split(digits, 4, protocol="self"), learners.sgd(model, learning_rate=0.05), 2, {}


def _table(digits):
    sizes = {"max_classes": 4, "max_categories": 4}
    stream = streams.table("days.csv", label="kind", time="day", every="1d", id="id", **sizes)
    return stream, learners.tabular(learners.sgd, models.linear()), 1, {}


def _diverged(digits):
    """One step a task, and weight decay makes each larger than the last."""
    options = {"optimizer": optax.sgd, "learning_rate": 1e15, "weight_decay": 1.0}
    return streams.split(digits, 4, train=100), learners.sgd(models.linear(), **options), 1, {}


# Each gives the stream, the learner, the seeds and the options of `resumable_sweep`.
SWEEPS = {
    "sweep" + make.__name__.replace("_", "-"): make
    for make in (_ewc, _si, _replay, _vi, _align, _bayes_head, _frozen, _table, _diverged)
}

_COLUMNS = "--time day --id id --max-classes 4 --max-categories 4"
UPDATES = {
    "update-sgd": f"{_COLUMNS} --label size --loss absolute --loss-range 2 --learner sgd "
    "--hidden 4",
    "update-ewc": f"{_COLUMNS} --label kind --learner ewc --hidden 4 --seed 3 --recent 2",
    "update-si": f"{_COLUMNS} --label kind --learner si --model linear --bound eq1 --lam 2",
    "update-replay": f"{_COLUMNS} --label size --loss squared --loss-range 4 --hidden 4 "
    "--buffer-size 48",
    "update-vi": f"{_COLUMNS} --label kind --learner vi --learn-scale --model linear",
    "update-labelled": f"{_COLUMNS} --label kind --labelled 20 --hidden 4 --buffer-size 32",
}
