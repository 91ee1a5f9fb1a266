"""The runs whose ledgers commit ef8594c wrote into `ledgers.json`. Neither ever changes.

Each compiles once, so each joins as many options as it can.
"""

from pathlib import Path

import jax.numpy as jnp
import optax

import jaxcl
from jaxcl import learners, models, streams
from jaxcl.cli import main
from tests.released import networks

TABLE = Path(__file__).parents[1] / "store" / "samples" / "ef8594c" / "days.csv"
FAST = {"learning_rate": 0.01}
ABSOLUTE = jaxcl.Loss(lambda outputs, y: jnp.abs(outputs[:, 1] - outputs[:, 0] - y), 2.0, "margin")


def small(**options):
    return models.mlp((8,), **options)


def sgd_holdout(digits):
    learner = learners.sgd(models.linear(), epochs=2, anneal=True, weight_decay=0.5, **FAST)
    return jaxcl.sweep(streams.permuted(digits, 3), learner, [0, 7], chunk=2)


def sgd_self(digits):
    learner = learners.sgd(small(heads="task"), min_steps=7, reset_optimizer=True, **FAST)
    return jaxcl.sweep(streams.split(digits, 3, protocol="self", train=150), learner, 1)


def sgd_paper(digits):
    learner = learners.sgd(networks.pretrained_linen(2), optimizer=optax.sgd(0.1, momentum=0.9))
    stream = streams.split(digits, 3, protocol="paper", samples=200)
    return jaxcl.sweep(stream, learner, 1, predictor="gibbs", draws=5, loss=ABSOLUTE)


def ewc_holdout(digits):
    learner = learners.ewc(small(), strength=20.0, batch_size=50, **FAST)
    return jaxcl.sweep(streams.classes(digits, 3, incremental="class"), learner, 1)


def ewc_self(digits):
    learner = learners.ewc(
        small(heads="task"), fisher_labels="sampled", fisher_examples=100, **FAST
    )
    return jaxcl.sweep(streams.permuted(digits, 3, protocol="self"), learner, 1)


def ewc_on_the_cnn(digits):
    options = {"fisher_labels": "predicted", "fisher_examples": 16, "strength": 10.0}
    learner = learners.ewc(models.cnn(4), optimizer=optax.sgd(0.05), batch_size=40, **options)
    enlarged = jaxcl.data.from_arrays(digits.x.repeat(2, 1).repeat(2, 2), digits.y)
    return jaxcl.sweep(streams.split(enlarged, 2, train=160, samples=40, test=40), learner, 1)


def si_holdout(digits):
    learner = learners.si(small(), strength=0.5, epochs=2, anneal=True, weight_decay=0.5, **FAST)
    return jaxcl.sweep(streams.classes(digits, 3, incremental="domain"), learner, 1)


def si_self(digits):
    model = models.from_nnx(networks.nnx_features, heads="task")
    learner = learners.si(model, damping=0.01, posterior_scale=0.05, **FAST)
    return jaxcl.sweep(streams.split(digits, 3, protocol="self", train=100), learner, 1)


def replay_holdout(digits):
    learner = learners.replay(small(heads="task"), buffer_size=100, replay_weight=0.5, **FAST)
    stream = streams.classes(digits, 4, classes_per_task=5, class_order=range(9, -1, -1))
    return jaxcl.sweep(stream, learner, 1, predictor="drawn")


def replay_self(digits):
    learner = learners.replay(models.from_equinox(networks.equinox_logits), min_steps=6, **FAST)
    return jaxcl.sweep(streams.permuted(digits, 3, protocol="self"), learner, 1)


def vi_holdout(digits):
    learner = learners.vi(small(heads="task"), kl_weight=1e-3, posterior_scale=0.1, **FAST)
    return jaxcl.sweep(streams.split(digits, 3, train=300), learner, 1, predictor="gibbs", draws=4)


def vi_self(digits):
    options = {"learn_scale": True, "training_draws": 2, "posterior_scale": 0.1, "epochs": 2}
    learner = learners.vi(models.linear(), **options, **FAST)
    return jaxcl.sweep(streams.permuted(digits, 3, protocol="self"), learner, 1)


def align_self(digits):
    learner = learners.align(small(), **FAST)
    return jaxcl.sweep(streams.permuted(digits, 3, protocol="self", train=300), learner, 1)


def bayes_head_self(digits):
    sizes = {"head_width": 4, "buffer_size": 400, "replay_examples": 256, "head_steps": 5}
    learner = learners.bayes_head(small(), shift=1, **sizes)
    return jaxcl.sweep(streams.classes(digits, 3, protocol="self", train=80), learner, 1)


def table_holdout(digits):
    stream = streams.table(TABLE, label="kind", time="day", every="1d", id="id", labelled=25)
    return jaxcl.sweep(stream, learners.tabular(), 1)


def table_self(digits):
    loss = {"loss": "squared", "loss_range": 4.0}
    stream = streams.table(
        TABLE, label="size", rows_per_task=70, ignore=["id", "day"], **loss, protocol="self"
    )
    return jaxcl.sweep(stream, learners.tabular(learners.si, models.linear()), 1)


IN_PYTHON = {
    run.__name__: run
    for run in (
        *(sgd_holdout, sgd_self, sgd_paper, ewc_holdout, ewc_self, ewc_on_the_cnn),
        *(si_holdout, si_self, replay_holdout, replay_self, vi_holdout, vi_self),
        *(align_self, bayes_head_self, table_holdout, table_self),
    )
}

# These are also `align` and `bayes_head` under holdout.
PRESETS = {
    "permuted-mnist": "",
    "split-mnist": "--replay-examples 512",
    "split-mnist-self": "--replay-examples 512",
    "split-cifar10": "--replay-examples 512 --features none",
}


def run_preset(name, data, out):
    words = f"run --preset {name} --tasks 3 --seeds 1 {PRESETS[name]}".split()
    assert main([*words, "--data", str(data), "--out", str(out)]) == 0
    return jaxcl.read_folder(out).results
