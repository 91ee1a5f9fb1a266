"""Real learners driven through the engine, on a population small enough to score exactly.

Inputs are one-hot points, each with its own chance of the label 1. Examples are drawn afresh
from that population, so a linear model can memorise a sample, and its true error is a finite sum.
"""

import functools
from collections.abc import Callable, Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.stats import norm

import jaxcl
from experiments.coverage.trials import DELTA, Trial
from jaxcl import Ledger, learners
from jaxcl.types import Batch, Learner, Model, Plan, Spec, Task, TaskInfo, Weights

TASKS, SIZE, POINTS = 10, 30, 40
FRESH_HEAD_SCALE = 0.5


def chances(number: jax.Array) -> jax.Array:
    """P(label 1) at each point. It drifts from task to task."""
    return 0.5 + 0.25 * jnp.sin(jnp.arange(POINTS) + 0.7 * number)


class Population:
    spec = Spec((POINTS,), classes=2, heads=TASKS)
    tasks, examples = TASKS, 3 * SIZE * TASKS
    failed_premises: ClassVar = {}
    derived_from = None

    def __init__(self, protocol: str, unequal: bool) -> None:
        self.protocol, self.unequal = protocol, unequal

    def plan(self, key: jax.Array, start: int, stop: int) -> Plan:
        train, sample, test = np.arange(self.examples).reshape(3, TASKS, SIZE)[:, start:stop]
        if self.unequal:
            sizes = SIZE - 7 * (np.arange(start, stop) % 4)
            sample = np.where(np.arange(SIZE) < sizes[:, None], sample, -1)
        return Plan(train if self.protocol == "holdout" else train[:, :0], sample, test[:, :1])

    def load(self, plan: Plan) -> tuple[None, Plan]:
        return None, plan

    def task(self, key: jax.Array, number: jax.Array, arrays: None, plan: Plan) -> Task:
        def batch(role: int, ids: jax.Array) -> Batch:
            point_key, label_key = jax.random.split(jax.random.fold_in(key, role))
            points = jax.random.randint(point_key, ids.shape, 0, POINTS)
            labels = jax.random.bernoulli(label_key, chances(number)[points])
            return Batch(jax.nn.one_hot(points, POINTS), labels.astype(int), ids >= 0)

        info = TaskInfo(number, number, jnp.ones(2, bool))
        return Task(info, *(batch(role, ids) for role, ids in enumerate(plan[:3])))


def _margins(weights: Weights) -> jax.Array:
    return weights.shared + weights.heads[0]


def _apply(weights: Weights, info: TaskInfo, x: jax.Array) -> jax.Array:
    # The head's number is one for the batch, or one per example in replay.
    head = weights.heads[info.head % len(weights.heads)]
    margin = x @ weights.shared + (x * head.reshape(-1, POINTS)).sum(-1)
    return jnp.stack([-margin, margin], axis=-1) / 2


MODEL = Model(lambda key, spec: Weights(jnp.zeros(POINTS), jnp.zeros((TASKS, POINTS))), _apply)


def _error(says_one: jax.Array, number: jax.Array) -> jax.Array:
    return (says_one * (1 - chances(number)) + (1 - says_one) * chances(number)).mean()


def _with_true_risk(learner: Learner, predictor: str) -> Learner:
    """Records the exact risk of a fixed or gibbs predictor among the learner's metrics."""

    def fit(key, hyper, state, info, prior, sample, totals):
        state, posterior, metrics = learner.fit(key, hyper, state, info, prior, sample, totals)
        if predictor == "fixed":
            says_one = _margins(prior.context) > 0
        else:
            scale = posterior.scale
            scale = scale if isinstance(scale, Weights) else Weights(scale, [scale])
            says_one = norm.cdf(_margins(posterior.mean) / jnp.hypot(scale.shared, scale.heads[0]))
        return state, posterior, {**metrics, "true_risk": _error(says_one, info.number)}

    return learner._replace(fit=fit)


class DrawScorer(Population):
    """Tests on the whole population, so the engine's test losses give a draw's exact risk."""

    examples = Population.examples + POINTS

    def plan(self, key: jax.Array, start: int, stop: int) -> Plan:
        everyone = np.arange(Population.examples, self.examples)
        plan = Population(self.protocol, self.unequal).plan(key, start, stop)
        return plan._replace(test=np.tile(everyone, (stop - start, 1)))

    def task(self, key: jax.Array, number: jax.Array, arrays: None, plan: Plan) -> Task:
        whole = Batch(jnp.eye(POINTS), chances(number), jnp.ones(POINTS, bool))
        return super().task(key, number, arrays, plan)._replace(test=whole)


# With a 0 or 1 for y this is the 0-1 loss, and with a chance it is that loss's exact mean.
EXPECTED_ERROR = jaxcl.Loss(
    lambda logits, y: jnp.where(logits.argmax(-1) == 1, 1 - y, y), name="0-1"
)


@functools.cache
def _runs(name: str, predictor: str, protocol: str, unequal: bool, runs: int) -> list[jaxcl.Run]:
    extra = {
        "ewc": {"strength": 1.0},
        "replay": {"buffer_size": 20},
        "vi": {"kl_weight": 0.03, "prior_scale": FRESH_HEAD_SCALE, "learn_scale": True},
    }
    plain = learners.LEARNERS[name](
        MODEL,
        posterior_scale=FRESH_HEAD_SCALE,
        optimizer=optax.sgd,
        learning_rate=3.0,
        epochs=8,
        batch_size=SIZE,
        **extra.get(name, {}),
    )
    learner = (
        learners.held_out(plain, absorb=True)
        if protocol == "holdout"
        else learners.self_certified(plain)
    )
    options = {"predictor": predictor, "delta": DELTA, "runs_at_once": 20}
    if predictor == "drawn":
        return jaxcl.sweep(
            DrawScorer(protocol, unequal), learner, runs, loss=EXPECTED_ERROR, **options
        )
    return jaxcl.sweep(
        Population(protocol, unequal), _with_true_risk(learner, predictor), runs, **options
    )


def engine_trials(
    name: str, predictor: str, unequal: bool = False, kl_averaged: bool = False
) -> Callable[[int], Iterator[Trial]]:
    def trials(runs: int) -> Iterator[Trial]:
        protocol = "holdout" if predictor == "fixed" else "self"
        for run in _runs(name, predictor, protocol, unequal, runs):
            ledger = run.ledger
            if kl_averaged:
                mean = run.metrics["log_ratio"] / (2 * POINTS)
                ledger = Ledger(ledger.samples, ledger.empirical_risk, log_ratio=mean, delta=DELTA)
            yield Trial(ledger, run.metrics["test_risk" if predictor == "drawn" else "true_risk"])

    return trials
