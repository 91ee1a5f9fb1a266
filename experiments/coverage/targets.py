"""Generated streams whose targets are numbers, or a label at each position of a sequence."""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import optax
from jax.scipy.stats import norm

from experiments.coverage.populations import SIZE, TASKS, lookup, uniforms
from experiments.coverage.through_engine import runs_of, with_true_risk
from experiments.coverage.trials import ANYTIME, DELTA, Scenario, Trial, mistaken
from jaxcl import Ledger, Run, learners, losses, models, prng, streams

FEATURES, NOISE, LARGEST_LOSS = 20, 0.8, 2.0
TOKENS, LONGEST, FLIPPED = 16, 32, 0.3
# With no training examples, the learner trains on each sample once that has scored it.
SIZES = {"train": 0, "samples": SIZE, "test": 1}
STEPS = {"optimizer": optax.sgd, "epochs": 4, "batch_size": SIZE}


def _slopes(number: jax.Array) -> jax.Array:
    return 0.3 * jnp.sin(jnp.arange(FEATURES) + 0.3 * number)


def _noisy_line(key: jax.Array, number: jax.Array) -> tuple[jax.Array, jax.Array]:
    normals = jax.random.normal(prng.unrolled(key), (FEATURES + 1,))
    return normals[1:], normals[1:] @ _slopes(number) + NOISE * normals[0]


def _clipped_squared_error(predict: Callable, number: jax.Array) -> jax.Array:
    """E min(r², `LARGEST_LOSS`) for a linear predictor, whose residual r is normal."""
    mean = predict(jnp.zeros((1, FEATURES)))[0, 0]
    slopes = predict(jnp.eye(FEATURES))[:, 0] - mean
    scale = jnp.hypot(jnp.linalg.norm(slopes - _slopes(number)), NOISE)
    ends = jnp.array([-1, 1]) * LARGEST_LOSS**0.5
    standard = (ends - mean) / scale
    (inside,), (edges,) = jnp.diff(norm.cdf(standard)), jnp.diff((ends + mean) * norm.pdf(standard))
    return (mean**2 + scale**2) * inside - scale * edges + LARGEST_LOSS * (1 - inside)


def regression(runs: int) -> Iterator[Trial]:
    plain = learners.sgd(models.linear(heads="shared"), learning_rate=0.1, **STEPS)
    learner = with_true_risk(learners.held_out(plain, absorb=True), _clipped_squared_error)
    stream = streams.generated(_noisy_line, TASKS, **SIZES)
    for run in runs_of(stream, learner, runs, loss=losses.squared_error(LARGEST_LOSS)):
        yield Trial(run.ledger, run.metrics["true_risk"])


def _tags(number: jax.Array) -> jax.Array:
    """Each token's usual label. One more changes in each task."""
    return (jnp.arange(TOKENS) + (jnp.arange(TOKENS) < number)) % 2


def _tagged_sequence(key: jax.Array, number: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Its labels are all as usual or all flipped, so its positions are far from independent."""
    draws = uniforms(key, LONGEST + 2)
    tokens, is_real = (draws[2:] * TOKENS).astype(int), jnp.arange(LONGEST) <= draws[0] * LONGEST
    labels = _tags(number)[tokens] ^ (draws[1] < FLIPPED)
    return tokens * is_real, jnp.where(is_real, labels, -1)


def _tagging_error(predict: Callable, number: jax.Array) -> jax.Array:
    """It is the same for a sequence and for a position, since length tells nothing."""
    is_usual = predict(jnp.arange(TOKENS)[None])[0].argmax(-1) == _tags(number)
    return jnp.where(is_usual, FLIPPED, 1 - FLIPPED).mean()


@functools.cache
def sequences(runs: int) -> list[Trial]:
    """The mistake is to count each labelled position as an example."""
    plain = learners.sgd(lookup(TOKENS), learning_rate=30.0, **STEPS)
    sound = with_true_risk(learners.held_out(plain, absorb=True), _tagging_error)

    def fit(key, hyper, state, info, prior, sample, totals):
        guesses = sound.predict(prior.context, None, info, sample.x).argmax(-1)
        counts = {"positions": (sample.y >= 0).sum(), "errors": (guesses == 1 - sample.y).sum()}
        return *sound.fit(key, hyper, state, info, prior, sample, totals)[:2], counts

    def trial(run: Run) -> Trial:
        positions, errors, truth = map(run.metrics.get, ("positions", "errors", "true_risk"))
        by_position = Ledger(positions, errors / positions, delta=DELTA)
        return Trial(run.ledger, truth, Trial(by_position, truth))

    stream = streams.generated(_tagged_sequence, TASKS, classes=2, **SIZES)
    return list(map(trial, runs_of(stream, sound._replace(fit=fit), runs)))


SCENARIOS = {
    "engine: regression": Scenario(regression, ANYTIME),
    "engine: a label at each position": Scenario(sequences, ANYTIME),
    "fault: positions counted as examples": Scenario(sequences, mistaken, sound=False),
}
