"""Measures a task's risk and KL. The engine does this, never the learner."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl import prng
from jaxcl.bounds.gaussian import gaussian_draw, gaussian_kl, gaussian_log_ratio
from jaxcl.bounds.premises import BLOCKS
from jaxcl.engine.losses import measure
from jaxcl.errors import InputError, require_choice, require_count, require_positive
from jaxcl.learners.minibatches import shuffled_rows
from jaxcl.logits import whole
from jaxcl.losses import ZERO_ONE
from jaxcl.precision import in_full_precision
from jaxcl.types import (
    Batch,
    Gaussian,
    Key,
    Learner,
    Loss,
    Prior,
    Spec,
    Task,
    TaskInfo,
    Tree,
)

PREDICTORS = ("fixed", BLOCKS, "drawn", "gibbs")
DEFAULT_DRAWS, MAX_DRAWS = 64, 10**8

EXAMPLES_PER_DRAW = 256
"""The allowance depends on the number of draws only, so each sees at most this many examples."""


@dataclass(frozen=True)
class Scoring:
    """What is certified: which predictor, under which loss. And what else is measured."""

    predictor: str = "fixed"
    loss: Loss = ZERO_ONE
    draws: int = DEFAULT_DRAWS
    """Monte Carlo draws a task, for `gibbs`."""
    online: bool = False
    """Scores each minibatch before it is learned: of the training examples, or else the sample."""
    boundaries: bool = True
    """Whether an online learner is told where tasks change."""
    keeps_order: bool = False
    """Whether an online learner gets its training examples as the stream gives them."""
    watch: Any = None
    """The `Watch` that measures the accuracy at any time."""
    diagnostics: bool = False
    fresh: Spec | None = None
    """To learn each task from the initial weights too: the shapes to make those for."""
    fresh_is_rival: bool = True
    """Whether that learner faces the same problem, so that its ledger can prove anything."""
    sealed: str | None = None
    """The role whose examples score the final model, and each task's own model too."""
    scores_latest: bool = False
    """Whether a task's row already has those very losses of its own model."""

    @property
    def is_fixed(self) -> bool:
        """Whether each predictor is settled before its examples, and so costs no KL."""
        return self.predictor in ("fixed", BLOCKS)

    def __post_init__(self) -> None:
        require_choice("predictor", self.predictor, PREDICTORS)
        require_count("draws", self.draws, maximum=MAX_DRAWS)
        if not isinstance(self.loss, Loss):
            raise InputError(
                "loss must be a jaxcl.Loss(function, range), so that it is bounded. Calling one "
                "of jaxcl.losses gives one, as in soft_error()."
            )
        require_positive("the loss's range", self.loss.range)


class Predictor(NamedTuple):
    """What a task's row certifies: `learner.predict(context, z, info, x)`."""

    context: Tree
    z: Tree = None
    posterior: Gaussian | None = None
    """For `gibbs`, where `z` is drawn from this for each prediction."""

    @in_full_precision
    def outputs(
        self, predict: Callable[..., jax.Array], info: TaskInfo, x: jax.Array, key: Key | None
    ) -> jax.Array:
        if self.posterior is not None and key is None:
            raise InputError("the gibbs predictor draws its weights: give a fresh key.")
        z = self.z if self.posterior is None or key is None else gaussian_draw(key, self.posterior)
        return whole(predict(self.context, z, info, x))


class Score(NamedTuple):
    samples: jax.Array
    loss_sums: jax.Array
    """The sum of the losses on the sample: one entry, or one per draw. The host divides."""
    examples_per_sum: jax.Array
    kl: jax.Array
    log_ratio: jax.Array
    sample_losses: jax.Array
    """Each bound example's loss. Empty for `gibbs`."""
    test_losses: jax.Array
    is_scored: jax.Array | None = None
    """Which bound examples were, if not all."""

    @property
    def empirical_risk(self) -> jax.Array:
        return self.loss_sums.mean(-1) / self.examples_per_sum


def score(
    key: Key,
    scoring: Scoring,
    learner: Learner,
    task: Task,
    prior: Prior,
    posterior: Gaussian | None,
) -> tuple[Score, Predictor, jax.Array]:
    """Scores the predictor, and counts its clipped and its unscored losses.

    The learner must never see `key`.
    """
    infos = task.sample_info or task.info, task.test_info or task.info

    def losses(z: Tree, batch: Batch, info: Tree = task.info) -> tuple[jax.Array, jax.Array]:
        predict = functools.partial(learner.predict, prior.context, z)
        each, *marks = measure(scoring.loss, predict, info, batch.x, batch.y)
        return jnp.where(batch.mask, each, 0), jnp.stack([(batch.mask & m).sum() for m in marks])

    samples, zero = task.sample.mask.sum(), jnp.zeros(())

    def exact(z: Tree, kl: jax.Array, log_ratio: jax.Array) -> Tree:
        (each, counts), (tested, _) = map(losses, (z, z), (task.sample, task.test), infos)
        scored = Score(samples, each.sum(keepdims=True), samples, kl, log_ratio, each, tested)
        return scored, Predictor(prior.context, z), counts

    if scoring.predictor == "fixed":
        # The posterior has seen the sample, so a fixed predictor can only be the prior's mean.
        return exact(None if prior.gaussian is None else prior.gaussian.mean, zero, zero)
    if prior.gaussian is None or posterior is None:
        raise InputError(
            f"the {scoring.predictor} predictor needs a Gaussian prior and posterior, which the "
            f"learner {learner.name!r} does not give. Use the fixed predictor."
        )
    kl = gaussian_kl(posterior, prior.gaussian)
    if scoring.predictor == "drawn":
        z = gaussian_draw(key, posterior)
        return exact(z, kl, gaussian_log_ratio(z, posterior, prior.gaussian))

    tested = len(task.test.mask)
    # Test example i goes to draw i mod draws.
    shares = jnp.arange(-(-tested // scoring.draws) * scoring.draws).reshape(-1, scoring.draws).T

    def one_draw(inputs: tuple[Key, jax.Array]) -> tuple[jax.Array, ...]:
        weight_key, part_key = prng.split(inputs[0])
        z, part = gaussian_draw(weight_key, posterior), task.sample
        if len(part.mask) > EXAMPLES_PER_DRAW:
            # Each draw needs its own part: one shared part would not average out.
            part = _rows(part, shuffled_rows(part_key, part.mask)[:EXAMPLES_PER_DRAW])
        test = _rows(task.test, jnp.minimum(inputs[1], tested - 1))
        each, counts = losses(z, part)
        return each.sum(), counts, losses(z, test)[0]

    sums, counts, test_losses = lax.map(one_draw, (prng.split(key, scoring.draws), shares))
    per_draw = jnp.minimum(samples, EXAMPLES_PER_DRAW)
    scored = Score(samples, sums, per_draw, kl, zero, jnp.zeros(0), test_losses.T.ravel()[:tested])
    return (
        scored,
        Predictor(prior.context, posterior=posterior),
        counts.mean(0) / per_draw * samples,
    )


def _rows(batch: Batch, rows: jax.Array) -> Batch:
    return jax.tree.map(lambda leaf: leaf[rows], batch)
