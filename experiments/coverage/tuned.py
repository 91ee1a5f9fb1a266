"""Initial weights chosen by gradient, on the very seed that is then certified.

There are more of them than examples, so they fit whichever examples the gradient passes through.
"""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import optax

import jaxcl
from experiments.coverage.populations import lookup, numbered_point, true_error
from experiments.coverage.through_engine import each_seed, with_true_risk
from experiments.coverage.trials import ANYTIME, DELTA, Scenario, Trial
from jaxcl import Ledger, learners, losses, streams
from jaxcl.types import Weights

TASKS, SIZE, POINTS = 4, 30, 200
STEPS, STEP_SIZE = 4, 1.0


def _soft_error(predict: Callable, number: jax.Array) -> jax.Array:
    return true_error(jax.nn.softmax(predict(jnp.arange(POINTS)))[:, 1], number)


def descended(runs: int, on_bound_samples: bool = False) -> Iterator[Trial]:
    """The fault certifies a stream for tuning, whose `objective` is on its bound samples."""
    draw = functools.partial(numbered_point, points=POINTS)
    stream = streams.generated(draw, TASKS, classes=2, train=SIZE, samples=SIZE, test=SIZE)
    plain = learners.sgd(
        lookup(POINTS),
        initial_weights=Weights(jnp.zeros(POINTS)),
        trained_on="nothing",
        optimizer=optax.sgd,
        learning_rate=3.0,
        batch_size=SIZE,
    )
    program = jaxcl.program(
        stream.for_tuning() if on_bound_samples else stream,
        with_true_risk(learners.held_out(plain), _soft_error),
        loss=losses.soft_error(),
        delta=DELTA,
    )

    def tuned(seed: jax.Array):
        def trace(weights: jax.Array):
            return program(program.hyper | {"initial_weights": Weights(weights)}, seed)

        def step(_: int, weights: jax.Array) -> jax.Array:
            return weights - STEP_SIZE * jnp.sign(jax.grad(lambda w: trace(w).objective)(weights))

        return trace(jax.lax.fori_loop(0, STEPS, step, jnp.zeros(POINTS)))

    # One at a time, since hyperparameters that run or finish side by side share δ.
    for traces in each_seed(tuned, runs, batched=False):
        for place in range(len(traces.seed)):
            run = program.finish(jax.tree.map(lambda leaf, place=place: leaf[place], traces))
            ledger = run.ledger
            if on_bound_samples:
                ledger = Ledger(ledger.samples, ledger.empirical_risk, delta=DELTA)
            yield Trial(ledger, run.metrics["true_risk"])


SCENARIOS = {
    "engine: initial weights that descend the objective": Scenario(descended, ANYTIME),
    "fault: initial weights that descend the bound samples' risk": Scenario(
        functools.partial(descended, on_bound_samples=True), ANYTIME, sound=False
    ),
}
