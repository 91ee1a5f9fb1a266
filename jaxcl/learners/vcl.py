"""Variational continual learning (Nguyen, Li, Bui and Turner, 2018), without a coreset."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxcl import prng
from jaxcl.bounds.gaussian import gaussian_draw
from jaxcl.errors import require_count, require_positive
from jaxcl.learners.averaging import for_another_head
from jaxcl.learners.composed import Trained
from jaxcl.learners.composition import learner
from jaxcl.learners.per_weight import shaped_like
from jaxcl.learners.training import Descent, Step, Training, key_for
from jaxcl.learners.vi import MAX_DRAWS, with_noise
from jaxcl.models.heads import count_heads, first_task, task_part, with_task_part
from jaxcl.models.pytrees import typed_like
from jaxcl.outputs import averaged, require_averageable, wide
from jaxcl.types import (
    Batch,
    Gaussian,
    Hyper,
    Key,
    Metrics,
    Model,
    PlainLearner,
    Spec,
    TaskInfo,
    Tree,
    Weights,
)

INITIAL_SCALE = math.exp(-3)
"""The authors' code starts each log variance at −6."""


class Beliefs(NamedTuple):
    scale: Weights
    has_learned: Weights
    """A flag for the shared weights and one for each head. The others have the first prior."""
    noise: jax.Array
    """The key of each draw that the latest model averages over."""


def _where(flags: Weights, chosen: Weights, other: Weights) -> Weights:
    def pick(flag: jax.Array, one: jax.Array, two: jax.Array) -> jax.Array:
        return jnp.where(flag.reshape(flag.shape + (1,) * (one.ndim - flag.ndim)), one, two)

    sides = zip(flags[:2], chosen[:2], other[:2], strict=True)
    return Weights(*(jax.tree.map(functools.partial(pick, flag), *two) for flag, *two in sides))


def _means(state: Trained) -> Weights:
    zeros = optax.tree.zeros_like(state.weights._replace(frozen=None))
    means = _where(state.memory.has_learned, state.weights, zeros)
    return means._replace(frozen=state.weights.frozen)


def _posterior(parameters: tuple[Weights, Weights]) -> Gaussian:
    mean, log_variance = parameters
    return Gaussian(mean, jax.tree.map(lambda leaf: jnp.exp(leaf / 2), log_variance))


def _kl(parameters: tuple[Weights, Weights], prior: Gaussian) -> jax.Array:
    """Up to a constant. `gaussian_kl` takes more care than a training step can afford."""

    def terms(*leaves: jax.Array) -> jax.Array:
        mean, log_variance, prior_mean, prior_scale = map(wide, leaves)
        return (jnp.exp(log_variance) + (mean - prior_mean) ** 2) / prior_scale**2 - log_variance

    return optax.tree.sum(jax.tree.map(terms, *parameters, *prior)) / 2


@learner
def vcl(
    model: Model,
    *,
    prior_scale: float = 1.0,
    initial_scale: float = INITIAL_SCALE,
    training_draws: int = 10,
    prediction_draws: int = 100,
    reset_optimizer: bool = True,
    **training: Any,
) -> PlainLearner:
    """Minimises the expected loss plus KL(posterior ‖ previous posterior) / n, on n examples.

    Posteriors are Gaussians with a mean and a variance for each weight. The first prior, and a new
    head's, is N(0, `prior_scale`²). The first posterior starts with deviation `initial_scale`,
    around a plain network that is trained on the first task. The latest model averages the
    probabilities of `prediction_draws` networks; a certified predictor is the mean or a draw, as
    for any learner. The defaults are the authors', who train for 100 epochs.

    Args:
        model: the network to train.
        prior_scale: the first prior's deviation.
        initial_scale: the first posterior's deviation.
        training_draws: draws of the weights in each step.
        prediction_draws: draws that the latest model averages.
        reset_optimizer: starts each task with a fresh optimiser state.

    >>> from jaxcl.models import mlp
    >>> vcl(mlp([100, 100]), epochs=100, batch_size=256).hyper["prior_scale"]
    1.0
    """
    options = Training(reset_optimizer=reset_optimizer, **training).for_model(model)
    require_positive("prior_scale", prior_scale)
    require_positive("initial_scale", initial_scale)
    require_count("training_draws", training_draws, maximum=MAX_DRAWS)
    require_count("prediction_draws", prediction_draws, maximum=MAX_DRAWS)
    has_modes = bool(model.apply_training)

    def init(key: Key, hyper: Hyper, spec: Spec) -> Trained:
        weights = options.first_weights(model, key, hyper, spec)
        info, (x, y, _) = first_task(spec.classes), spec.padding()
        require_averageable(jax.eval_shape(model.apply, weights, info, x), y, "vcl")
        beliefs = Beliefs(
            shaped_like(hyper["prior_scale"], weights._replace(frozen=None)),
            Weights(jnp.array(False), jnp.zeros(count_heads(weights), bool)),
            jax.random.bits(key_for("loss", key), (prediction_draws, 2), jnp.uint32),
        )
        part = task_part(weights, info)
        return Trained(weights, options.start(hyper, (part, part)), beliefs)

    def update(
        key: Key, hyper: Hyper, state: Trained, info: TaskInfo, batch: Batch
    ) -> tuple[Trained, Metrics]:
        scale, has_learned, _ = state.memory
        prior = Gaussian(task_part(_means(state), info), task_part(scale, info))
        flags, rows = task_part(has_learned, info), batch.mask.sum()

        def plain_step(step: Step) -> Descent:
            key, some = key_for("dropout", step.key), step.augmented()
            return step.down(lambda weights: step.network_loss(model, weights, info, key, some))[0]

        def variational_step(step: Step) -> Descent:
            some, frozen = step.augmented(), step.descent.tracked

            def loss(parameters: Tree) -> tuple[jax.Array, Tree]:
                posterior, noise_key = _posterior(parameters), key_for("loss", step.key)

                def of_draw(noise: Weights, number: jax.Array) -> Tree:
                    key = key_for("dropout", prng.fold_in(step.key, number))
                    return step.network_loss(model, with_noise(posterior, noise), info, key, some)

                noises = prng.normal_noise(noise_key, training_draws, posterior.mean)
                values, moved = jax.vmap(of_draw)(noises, jnp.arange(training_draws))
                first = jax.tree.map(lambda leaf: leaf[0], moved) if has_modes else frozen
                return values.mean(), first

            return step.down(loss, lambda at: _kl(at, prior) / jnp.maximum(rows, 1))[0]

        plain_key, key = prng.split(key)
        mean, only_first = task_part(state.weights, info), batch.mask & ~flags.shared
        start = Descent(mean, options.start(hyper, mean), tracked=state.weights.frozen)
        examples = batch._replace(mask=only_first)
        mean, _, _, frozen = options.descend(
            plain_key, hyper, start, examples, plain_step, has_modes, often_empty=True
        )

        first_scale = _where(flags, prior.scale, shaped_like(hyper["initial_scale"], mean))
        parameters = mean, jax.tree.map(lambda leaf: 2 * jnp.log(leaf), first_scale)
        held = for_another_head(state.optimizer_state, state.weights)
        start = Descent(parameters, held, tracked=frozen)
        descent = options.descend(key, hyper, start, batch, variational_step, has_modes)

        posterior = typed_like(_posterior(descent.parameters), prior)
        flags = jax.tree.map(lambda flag: flag | (rows > 0), flags)
        weights = with_task_part(state.weights._replace(frozen=descent.tracked), posterior[0], info)
        beliefs = state.memory._replace(
            scale=with_task_part(scale, _where(flags, posterior.scale, prior.scale), info),
            has_learned=with_task_part(has_learned, flags, info),
        )
        return Trained(weights, descent.optimizer_state, beliefs), {"train_loss": descent.loss}

    def predict_latest(state: Trained, info: TaskInfo, x: Tree) -> Tree:
        posterior = Gaussian(task_part(_means(state), info), task_part(state.memory.scale, info))

        def of_draw(words: jax.Array) -> Tree:
            drawn = typed_like(gaussian_draw(prng.fast_key(words), posterior), posterior.mean)
            return model.apply(drawn._replace(frozen=state.weights.frozen), info, x)

        return averaged(jax.lax.map(of_draw, state.memory.noise))

    return PlainLearner(
        options.declaring(model),
        {**options.hyper, "prior_scale": prior_scale, "initial_scale": initial_scale},
        init,
        update,
        weights=_means,
        scale=lambda hyper, state: state.memory.scale,
        name="vcl",
        predict_latest=predict_latest,
        batch_size=options.batch_size,
    )
