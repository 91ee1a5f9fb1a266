"""A model whose batch statistics memorise a sample, while its weights and KL hardly move.

Each input is its point's one-hot row, signed by its label. The model reads the point alone, and
adds the mean of its last training batch, as batch norm would subtract it.
"""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp

import jaxcl
from experiments.coverage.through_engine import EXPECTED_ERROR, POINTS, SIZE, DrawScorer, chances
from experiments.coverage.trials import DELTA, Trial
from jaxcl import Ledger, learners, models


class Signed(DrawScorer):
    def task(self, *arguments):
        task = super().task(*arguments)
        x, y, mask = task.sample
        return task._replace(sample=type(task.sample)(x * (2 * y - 1)[:, None], y, mask))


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
def _runs(runs: int) -> list[jaxcl.Run]:
    sound = learners.self_certified(learners.sgd(MODEL, batch_size=SIZE))

    def fit(key, hyper, state, info, prior, sample, totals):
        state, posterior, _ = sound.fit(key, hyper, state, info, prior, sample, totals)
        moved = functools.partial(sound.predict, state.weights.frozen, posterior.mean, info)
        on_sample = EXPECTED_ERROR.function(moved(sample.x), sample.y)
        on_all = EXPECTED_ERROR.function(moved(jnp.eye(POINTS)), chances(info.number))
        return state, posterior, {"leaked_risk": on_sample.mean(), "leaked_truth": on_all.mean()}

    options = {"loss": EXPECTED_ERROR, "delta": DELTA, "runs_at_once": 20}
    return jaxcl.sweep(Signed("self", unequal=False), sound._replace(fit=fit), runs, **options)


def statistics_trials(leaked: bool) -> Callable[[int], Iterator[Trial]]:
    """As the engine scores the model or, if `leaked`, with the statistics that its sample moved."""

    def trials(runs: int) -> Iterator[Trial]:
        for run in _runs(runs):
            ledger, metrics = run.ledger, run.metrics
            leaky = Ledger(ledger.samples, metrics["leaked_risk"], ledger.kl, delta=DELTA)
            sound = Trial(ledger, metrics["test_risk"])
            yield Trial(leaky, metrics["leaked_truth"]) if leaked else sound

    return trials
