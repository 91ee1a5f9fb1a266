"""A model whose batch statistics memorise a sample, while its weights and KL hardly move.

Each input is its point's one-hot row, signed by its label. The model reads the point alone, and
adds the mean of its last training batch, as batch norm would subtract it.
"""

import functools

import jax
import jax.numpy as jnp

from experiments.coverage.populations import (
    EXPECTED_ERROR,
    POINTS,
    SIZE,
    Population,
    chances,
    one_hot_point,
)
from experiments.coverage.through_engine import runs_of
from experiments.coverage.trials import DELTA, Trial
from jaxcl import Ledger, Run, learners, models


def _signed_point(key: jax.Array, number: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, label = one_hot_point(key, number)
    return jnp.where(label, x, -x), label


def _apply(weights: jax.Array, mean: jax.Array, x: jax.Array) -> jax.Array:
    margin = abs(x) @ (weights + SIZE * mean)
    return jnp.stack([-margin, margin], axis=-1)


MODEL = models.from_functions(
    lambda key, x: (jnp.zeros(POINTS), jnp.zeros(POINTS)),
    _apply,
    has_state=True,
    apply_training=lambda weights, _, x, key: (_apply(weights, x.mean(0), x), x.mean(0)),
)


@functools.cache
def statistics_trials(runs: int) -> list[Trial]:
    """The mistake is to score the model with the statistics that its sample moved."""
    sound = learners.self_certified(learners.sgd(MODEL, batch_size=SIZE))

    def fit(key, hyper, state, info, prior, sample, totals):
        state, posterior, _ = sound.fit(key, hyper, state, info, prior, sample, totals)
        moved = functools.partial(sound.predict, state.weights.frozen, posterior.mean, info)
        on_sample = EXPECTED_ERROR.function(moved(sample.x), sample.y)
        on_all = EXPECTED_ERROR.function(moved(jnp.eye(POINTS)), chances(info.number))
        return state, posterior, {"leaked_risk": on_sample.mean(), "leaked_truth": on_all.mean()}

    def trial(run: Run) -> Trial:
        ledger, metrics = run.ledger, run.metrics
        leaky = Ledger(ledger.samples, metrics["leaked_risk"], ledger.kl, delta=DELTA)
        return Trial(ledger, metrics["test_risk"], Trial(leaky, metrics["leaked_truth"]))

    stream = Population("self", unequal=False, draw=_signed_point)
    return list(map(trial, runs_of(stream, sound._replace(fit=fit), runs, loss=EXPECTED_ERROR)))
