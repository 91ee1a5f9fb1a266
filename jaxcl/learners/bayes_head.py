"""The learner that descends its own certificate, over a Gaussian head on a consolidated trunk."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxcl import prng
from jaxcl.bounds.settings import Settings
from jaxcl.errors import require_count, require_positive
from jaxcl.learners.composition import learner
from jaxcl.learners.gaussian_head import (
    HeadBasis,
    calibrate,
    head_logits,
    learn_basis,
    least_squares,
    probit_risk,
)
from jaxcl.learners.objective import minimise_certificate
from jaxcl.learners.per_weight import is_zero, require_share
from jaxcl.learners.replayed_trunk import Past, ReplayedTrunk, Scaling
from jaxcl.learners.training import MAX_STEPS, Training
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


class Context(NamedTuple):
    """All of a predictor but its head's coordinates."""

    weights: Weights
    scaling: Scaling
    basis: HeadBasis


@learner
def bayes_head(
    model: Model,
    *,
    head_width: int = 32,
    buffer_size: int = 10_000,
    replay_examples: int = 10_000,
    shift: int = 0,
    input_dropout: float = 0.0,
    prior_tasks: float = 2.0,
    head_steps: int = 60,
    head_learning_rate: float = 0.4,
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

    That prior has a full covariance, so directions that no task has needed add little noise and
    need no KL. The posterior is factorised in coordinates that whiten it, and starts from a
    least-squares fit. Its risk is the expected 0-1 loss in closed form, which is exact for two
    classes. The `fixed` predictor is the prior's mean.

    Inputs are scaled by the past's statistics, unless the model is pretrained or has
    `initial_weights`. The trunk is not told the task, so it suits streams whose labels change, and
    not `permuted`.

    Args:
        model: the trunk.
        head_width: how many outputs the trunk is made with. They are the head's features.
        buffer_size: how many of the latest examples are kept.
        replay_examples: how many old examples it trains on before each task.
        shift: replayed images move by up to this many pixels.
        input_dropout: the chance that a replayed input value is zeroed.
        prior_tasks: how many earlier heads a vague prior counts for.
        head_steps: steps that lower the certificate in each task.
        head_learning_rate: for those steps.
        bound, delta, lam, delta2: the objective. Give the run's own; others are valid but looser.
        training: the options of `Training`, for the replay.
    """
    options = Training(**training).for_model(model)
    objective = Settings(bound=bound, delta=delta, lam=lam, delta2=delta2)
    require_share("input_dropout", input_dropout, or_one=False)
    require_positive("prior_tasks", prior_tasks)
    require_count("head_steps", head_steps, maximum=MAX_STEPS)
    require_positive("head_learning_rate", head_learning_rate)
    model, drops = options.declaring(model), not is_zero(input_dropout)
    trunk = ReplayedTrunk(model, options, head_width, buffer_size, replay_examples, shift, drops)

    def prior_from_heads(key: Key, hyper: Hyper, past: Past) -> Prior:
        basis = learn_basis(past.heads, past.counts, trunk.moments(key, past), hyper["prior_tasks"])
        return Prior(Context(past.weights, past.scaling, basis), basis.standard_normal)

    def featured(context: Context, batch: Batch) -> Batch:
        # Padding may hold anything, even NaN.
        features = trunk.features(context.weights, context.scaling(batch.x))
        features = jnp.where(batch.mask[:, None], features, 0)
        return Batch(features, jnp.where(batch.mask, batch.y, 0), batch.mask)

    def descend(
        key: Key, hyper: Hyper, info: TaskInfo, prior: Prior, batch: Batch, *ledger: Any
    ) -> Gaussian:
        basis = prior.context.basis
        assert prior.gaussian is not None
        return minimise_certificate(
            key,
            lambda _, posterior: probit_risk(basis, posterior, info, batch),
            prior.gaussian,
            batch.mask.sum(),
            *ledger,
            start=least_squares(basis, batch),
            steps=head_steps,
            learning_rate=hyper["head_learning_rate"],
        )

    def prior_from_examples(
        key: Key, hyper: Hyper, past: Past, info: TaskInfo, train: Batch
    ) -> Prior:
        prior = prior_from_heads(key, hyper, past)
        context, batch = prior.context, featured(prior.context, train)
        # The objective is the certificate that these examples would earn alone.
        posterior = descend(key, hyper, info, prior, batch, Totals())
        basis = calibrate(context.basis, posterior.mean, info, batch, options.surrogate)
        return Prior(context._replace(basis=basis), posterior)

    def with_head(past: Past, info: TaskInfo, context: Context, fitted: Any) -> Past:
        return past._replace(heads=past.heads.at[info.head].set(context.basis.head(fitted.mean)))

    def prepare(
        key: Key, hyper: Hyper, past: Past, info: TaskInfo, train: Batch
    ) -> tuple[Past, Prior, Metrics]:
        head_key, replay_key, prior_key = prng.split(key, 3)
        counts = past.counts.at[info.head].add(1)
        if len(train.mask) == 0:
            past, loss = trunk.replay(replay_key, hyper, past, info)
            prior = prior_from_heads(prior_key, hyper, past)
            return past._replace(counts=counts), prior, {"train_loss": loss}
        # The new head is fitted before the replay too, so that its errors do not tear at the trunk.
        past = with_head(past, info, *prior_from_examples(head_key, hyper, past, info, train))
        past = past._replace(counts=counts, buffer=past.buffer.add(info, train))
        past, loss = trunk.replay(replay_key, hyper, past, info)
        return past, prior_from_examples(prior_key, hyper, past, info, train), {"train_loss": loss}

    def fit(
        key: Key,
        hyper: Hyper,
        past: Past,
        info: TaskInfo,
        prior: Prior,
        sample: Batch,
        totals: Totals,
    ) -> tuple[Past, Gaussian, Metrics]:
        batch = featured(prior.context, sample)
        posterior = descend(key, hyper, info, prior, batch, totals, objective)
        past = with_head(past, info, prior.context, posterior)
        return past._replace(buffer=past.buffer.add(info, sample)), posterior, {}

    def predict(context: Context, z: Tree, info: TaskInfo, x: jax.Array) -> jax.Array:
        features = trunk.features(context.weights, context.scaling(x))
        return head_logits(features @ context.basis.head(z), info)

    def predict_latest(past: Past, info: TaskInfo, x: jax.Array) -> jax.Array:
        features = trunk.features(past.weights, past.scaling(x))
        return head_logits(features @ past.heads[info.head], info)

    hyper = {**options.hyper, "prior_tasks": prior_tasks, "head_learning_rate": head_learning_rate}
    hyper |= {"input_dropout": input_dropout} if drops else {}
    functions = trunk.start, prepare, fit, predict, predict_latest
    made = Learner(hyper, *functions, "bayes_head", tuned_on=model.history, absorbs=False)
    return made._replace(pretrained_on=model.pretrained_on, pretrained=model.pretrained)
