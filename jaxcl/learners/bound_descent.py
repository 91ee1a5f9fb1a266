"""The learner that descends its own certificate, over a Gaussian head on a consolidated trunk."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxcl.bounds.settings import Settings
from jaxcl.errors import InputError, require_count, require_positive
from jaxcl.learners.consolidation import Consolidation, Past
from jaxcl.learners.gaussian_head import HeadBasis, head_logits, learn_basis, probit_risk
from jaxcl.learners.objective import DEFAULT_SETTINGS, minimise_certificate
from jaxcl.learners.training import Training
from jaxcl.types import (
    Batch,
    Gaussian,
    Hyper,
    Key,
    Learner,
    Metrics,
    Model,
    Prior,
    TaskInfo,
    Totals,
    Tree,
    Weights,
)


def bayes_head(
    model: Model,
    *,
    head_width: int = 32,
    buffer_size: int = 10_000,
    replay_examples: int = 10_000,
    shift: int = 0,
    input_dropout: float = 0.0,
    prior_tasks: float = 1.0,
    head_steps: int = 100,
    head_learning_rate: float = 0.1,
    bound: str = "anytime",
    delta: float = 0.05,
    lam: float | None = None,
    delta2: float | None = None,
    **training: Any,
) -> Learner:
    """Learns all it can from the past, at no cost in KL, and moves only a head on the sample.

    Before each task, `model` and the heads so far train on replayed examples, and a Gaussian
    fitted to those heads becomes the new head's prior. The posterior's means and variances then
    descend the certificate. Where a task has examples for its prior, they join the replay, and
    the posterior that they give is the prior.

    Args:
        model: the trunk. It is made with `head_width` outputs, which are the head's features.
        buffer_size: how many past examples are kept.
        replay_examples: how many are drawn from those before each task.
        shift: replayed images move by up to this many pixels.
        input_dropout: the chance that a replayed input value is zeroed.
        prior_tasks: how many earlier heads a vague prior counts for.
        head_steps, head_learning_rate: for `minimise_certificate`.
        bound, delta, lam, delta2: the objective. Give the run's own; others are valid but looser.
        training: the options of `Training`, for the replay.
    """
    options = Training(**training)
    objective = Settings(bound=bound, delta=delta, lam=lam, delta2=delta2)
    require_positive("input_dropout", input_dropout, or_zero=True)
    if input_dropout >= 1:
        raise InputError(f"input_dropout must be below 1, not {input_dropout}: write 20% as 0.2.")
    require_positive("prior_tasks", prior_tasks)
    require_count("head_steps", head_steps)
    require_positive("head_learning_rate", head_learning_rate)
    trunk = Consolidation(
        model, options, head_width, buffer_size, replay_examples, shift, input_dropout > 0
    )

    def vague_prior(key: Key, hyper: Hyper, past: Past) -> Prior:
        basis = learn_basis(past.heads, past.counts, trunk.moments(key, past), hyper["prior_tasks"])
        return Prior((past.weights, basis), basis.standard_normal)

    def descend(
        key: Key,
        hyper: Hyper,
        info: TaskInfo,
        prior: Prior,
        batch: Batch,
        totals: Totals,
        settings: Settings = DEFAULT_SETTINGS,
    ) -> Gaussian:
        weights, basis = prior.context
        assert prior.gaussian is not None
        # Padding may hold anything, even NaN.
        features = jnp.where(batch.mask[:, None], trunk.features(weights, batch.x), 0)
        batch = Batch(features, jnp.where(batch.mask, batch.y, 0), batch.mask)
        return minimise_certificate(
            key,
            lambda _, posterior: probit_risk(basis, posterior, info, batch),
            prior.gaussian,
            batch.mask.sum(),
            totals,
            settings,
            steps=head_steps,
            learning_rate=hyper["head_learning_rate"],
        )

    def with_head(past: Past, info: TaskInfo, prior: Prior, posterior: Gaussian) -> Past:
        head = prior.context[1].head(posterior.mean)
        return past._replace(heads=past.heads.at[info.head].set(head))

    def prepare(
        key: Key, hyper: Hyper, past: Past, info: TaskInfo, train: Batch
    ) -> tuple[Past, Prior, Metrics]:
        head_key, offer_key, replay_key, prior_key = jax.random.split(key, 4)
        has_data = len(train.mask) > 0
        if has_data:
            # The new head is fitted first, so that its errors do not tear at the trunk.
            prior = vague_prior(head_key, hyper, past)
            first_fit = descend(head_key, hyper, info, prior, train, Totals())
            past = with_head(past, info, prior, first_fit)._replace(
                counts=past.counts.at[info.head].add(1),
                buffer=past.buffer.offer(offer_key, info, train),
            )
        past, loss = trunk.replay(replay_key, hyper, past, info)
        prior = vague_prior(prior_key, hyper, past)
        if has_data:
            prior = prior._replace(gaussian=descend(prior_key, hyper, info, prior, train, Totals()))
        else:
            past = past._replace(counts=past.counts.at[info.head].add(1))
        return past, prior, {"train_loss": loss}

    def fit(
        key: Key,
        hyper: Hyper,
        past: Past,
        info: TaskInfo,
        prior: Prior,
        sample: Batch,
        totals: Totals,
    ) -> tuple[Past, Gaussian, Metrics]:
        head_key, offer_key = jax.random.split(key)
        posterior = descend(head_key, hyper, info, prior, sample, totals, objective)
        past = with_head(past, info, prior, posterior)
        return past._replace(buffer=past.buffer.offer(offer_key, info, sample)), posterior, {}

    def predict(context: tuple[Weights, HeadBasis], z: Tree, info: TaskInfo, x: jax.Array) -> Any:
        weights, basis = context
        return head_logits(trunk.features(weights, x) @ basis.head(z), info)

    def predict_latest(past: Past, info: TaskInfo, x: jax.Array) -> jax.Array:
        return head_logits(trunk.features(past.weights, x) @ past.heads[info.head], info)

    hyper = {**options.hyper, "prior_tasks": prior_tasks, "head_learning_rate": head_learning_rate}
    hyper |= {"input_dropout": input_dropout} if input_dropout else {}
    functions = trunk.start, prepare, fit, predict, predict_latest
    return Learner(hyper, *functions, "bayes_head", model.pretrained_on)
