"""Variational inference with factorised Gaussians: the paper's Algorithm 1."""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxcl import prng
from jaxcl.bounds.gaussian import gaussian_kl
from jaxcl.errors import require_count, require_positive
from jaxcl.learners.averaging import for_another_head
from jaxcl.learners.composed import Trained
from jaxcl.learners.composition import PAPER_SCALE, learner
from jaxcl.learners.per_weight import require_positive_weights, shaped_like
from jaxcl.learners.training import Descent, Step, Training, key_for
from jaxcl.models.heads import first_task, task_part, with_task_part
from jaxcl.models.pytrees import typed_like
from jaxcl.types import (
    Batch,
    Gaussian,
    Hyper,
    Key,
    Metrics,
    Model,
    Numeric,
    PlainLearner,
    Spec,
    TaskInfo,
    Tree,
    Weights,
)

PAPER_PRIOR_SCALE = math.sqrt(5e-2)
MAX_DRAWS = 1000
"""Each draw of a step is compiled on its own."""


def with_noise(gaussian: Gaussian, noise: Tree) -> Tree:
    drawn = optax.tree.add(gaussian.mean, optax.tree.mul(gaussian.scale, noise))
    return typed_like(drawn, gaussian.mean)


@learner
def vi(
    model: Model,
    *,
    kl_weight: float = 1e-5,
    prior_scale: Numeric | Weights = PAPER_PRIOR_SCALE,
    posterior_scale: Numeric | Weights = PAPER_SCALE,
    learn_scale: bool = False,
    training_draws: int = 3,
    **training: Any,
) -> PlainLearner:
    """Minimises the expected loss plus `kl_weight` × KL(posterior ‖ previous posterior).

    The first prior is centred on the initial weights, with deviation `prior_scale`. Posteriors have
    deviation `posterior_scale`; with `learn_scale` they start at most there and are trained.
    `kl_weight` steers training only: the certificate always pays the whole KL. The defaults are the
    paper's.

    Args:
        kl_weight: the KL's weight in training.
        prior_scale: the first prior's deviation.
        posterior_scale: the posteriors' deviation.
        learn_scale: trains the deviations too.
        training_draws: draws of the weights in each step.
    """
    options = Training(**training).for_model(model)
    require_positive("kl_weight", kl_weight, or_zero=True)
    require_positive_weights("prior_scale", prior_scale)
    require_positive_weights("posterior_scale", posterior_scale)
    require_count("training_draws", training_draws, maximum=MAX_DRAWS)

    def to_parameters(hyper: Hyper, prior: Gaussian) -> tuple[Weights, Tree]:
        if not learn_scale:
            return prior.mean, None
        ceiling = shaped_like(hyper["posterior_scale"], prior.scale)
        return prior.mean, jax.tree.map(jnp.log, jax.tree.map(jnp.minimum, prior.scale, ceiling))

    def to_posterior(hyper: Hyper, parameters: tuple[Weights, Tree]) -> Gaussian:
        mean, log_scale = parameters
        if learn_scale:
            return Gaussian(mean, jax.tree.map(jnp.exp, log_scale))
        return Gaussian(mean, shaped_like(hyper["posterior_scale"], mean))

    def init(key: Key, hyper: Hyper, spec: Spec) -> Trained:
        weights = options.first_weights(model, key, hyper, spec)
        scale = shaped_like(hyper["prior_scale"], weights._replace(frozen=None))
        prior = Gaussian(*(task_part(tree, first_task(spec.classes)) for tree in (weights, scale)))
        return Trained(weights, options.start(hyper, to_parameters(hyper, prior)), memory=scale)

    def update(
        key: Key, hyper: Hyper, state: Trained, info: TaskInfo, batch: Batch
    ) -> tuple[Trained, Metrics]:
        prior = Gaussian(task_part(state.weights, info), task_part(state.memory, info))

        def take(step: Step) -> Descent:
            some, dropout_key = step.augmented(), key_for("dropout", step.key)

            def loss(parameters: Tree) -> tuple[jax.Array, Tree]:
                posterior, losses = to_posterior(hyper, parameters), []
                noises = prng.normal_noise(step.key, training_draws, posterior.mean)
                for number in range(training_draws):
                    drawn = with_noise(posterior, jax.tree.map(operator.itemgetter(number), noises))
                    own_key = prng.fold_in(dropout_key, number)
                    value, frozen = step.network_loss(model, drawn, info, own_key, some)
                    losses.append(value)
                return jnp.stack(losses).mean(), frozen

            return step.down(loss, penalty)[0]

        def penalty(parameters: Tree) -> jax.Array:
            return hyper["kl_weight"] * gaussian_kl(to_posterior(hyper, parameters), prior)

        held = for_another_head(state.optimizer_state, state.weights)
        start = Descent(to_parameters(hyper, prior), held, tracked=state.weights.frozen)
        descent = options.descend(key, hyper, start, batch, take, bool(model.apply_training))
        posterior = typed_like(to_posterior(hyper, descent.parameters), prior)
        weights = with_task_part(state.weights._replace(frozen=descent.tracked), posterior[0], info)
        scale = with_task_part(state.memory, posterior.scale, info)
        return Trained(weights, descent.optimizer_state, scale), {"train_loss": descent.loss}

    scales = {"prior_scale": prior_scale, "posterior_scale": posterior_scale}
    return PlainLearner(
        options.declaring(model),
        {**options.hyper, "kl_weight": kl_weight, **scales},
        init,
        update,
        weights=lambda state: state.weights,
        scale=lambda hyper, state: state.memory,
        name="vi",
        batch_size=options.batch_size,
    )
