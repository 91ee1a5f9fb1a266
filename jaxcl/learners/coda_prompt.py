"""CODA-Prompt (Smith et al., 2023): each example's prefix is a weighted sum of components."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxcl.errors import require_count, require_positive
from jaxcl.learners.backbones import Encode, Shapes, extension, refuse_earlier_runs
from jaxcl.learners.class_means import unit
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.own_classes import own_classes
from jaxcl.learners.part import Now, Part
from jaxcl.options import recorded
from jaxcl.types import Additions, Key, Model, PlainLearner, Tree, Weights


@recorded()
def prompt_components(
    pool_size: int = 100,
    *,
    per_task: int = 10,
    prompt_length: int = 4,
    prompted_layers: int = 5,
    strength: float = 0.1,
) -> Part:
    """The components of `coda_prompt`, and the penalty that keeps them orthogonal.

    Args:
        pool_size, per_task, prompt_length, prompted_layers, strength: as for `coda_prompt`.
    """
    require_count("pool_size", pool_size)
    require_count("per_task", per_task, maximum=pool_size)
    require_count("prompt_length", prompt_length)
    require_count("prompted_layers", prompted_layers)
    require_positive("strength", strength, or_zero=True)

    def init(key: Key, of: Shapes) -> Weights:
        def draw(key: Key, width: int) -> jax.Array:
            # Nearly orthonormal, in so many dimensions.
            shape = min(prompted_layers, of.depth), pool_size, width
            return jax.random.normal(key, shape, of.dtype) / math.sqrt(width)

        widths = dict.fromkeys(["attention", "keys"], of.features)
        widths["prefixes"] = 2 * prompt_length * of.width
        shared = jax.tree.map(draw, optax.tree.split_key_like(key, widths), widths)
        return Weights(shared, frozen={"in_use": jnp.int32(per_task)})

    def is_among_last(count: Any, frozen: Tree) -> jax.Array:
        """Of the components in use, as a mask on their axis."""
        places = jnp.arange(pool_size)[None, :, None]
        return (places < frozen["in_use"]) & (places >= frozen["in_use"] - count)

    def features(encode: Encode, weights: Weights) -> jax.Array:
        query, own = encode(Additions()).features, weights.shared
        attended = unit(query[None, None] * own["attention"][:, :, None])
        shares = jnp.einsum("lmbd,lmd->lmb", attended, unit(own["keys"]))
        prefix = jnp.where(is_among_last(pool_size, weights.frozen), shares, 0).mT @ own["prefixes"]
        return encode(
            Additions(prefix=prefix.reshape(*prefix.shape[:2], 2, prompt_length, -1))
        ).features

    def before_task(now: Now) -> Now:
        in_use = jnp.minimum((now.info.number + 1) * per_task, pool_size).astype(jnp.int32)
        return now.replace(frozen=now.frozen | {"in_use": in_use})

    def penalty(now: Now) -> jax.Array:
        is_used = is_among_last(pool_size, now.frozen)

        def overlap(rows: jax.Array) -> jax.Array:
            gaps = rows @ rows.mT - jnp.eye(pool_size, dtype=rows.dtype)[None]
            return (jnp.where(is_used & is_used.mT, gaps, 0) ** 2).sum() / is_used.sum() ** 2

        return now.hyper["strength"] * sum(map(overlap, now.weights.shared.values()))

    def if_the_tasks_own(now: Now, own: Weights, otherwise: Weights) -> Weights:
        is_own = is_among_last(per_task, now.frozen)
        shared = jax.tree.map(lambda *pair: jnp.where(is_own, *pair), own.shared, otherwise.shared)
        return own._replace(shared=shared)

    def after_step(now: Now) -> Now:
        """Momentum and weight decay would move the others even without a gradient."""
        assert now.step_weights is not None
        return now.replace(weights=if_the_tasks_own(now, now.weights, now.step_weights))

    return Part(
        "coda_prompt",
        {"strength": strength},
        before_task=before_task,
        penalty=penalty,
        gradients=lambda now, whole: if_the_tasks_own(now, whole, optax.tree.zeros_like(whole)),
        after_step=after_step,
        counts_tasks=True,
        extend=extension("coda_prompt", init, features),
    )


@composed_learner
def coda_prompt(
    model: Model,
    *,
    pool_size: int = 100,
    per_task: int = 10,
    prompt_length: int = 4,
    prompted_layers: int = 5,
    strength: float = 0.1,
    reset_optimizer: bool = True,
    **training: Any,
) -> PlainLearner:
    """Gives a frozen transformer's first layers the prefix Σ cos(features ⊙ A, K) P.

    The sum is over components (A, K, P). Each task opens and trains some more, and once the pool is
    used up, the last go on training. It minimises the loss among the task's own classes + strength
    · Σ mean (BBᵀ − I)², where the rows of B are a layer's A, K or P.

    The prefix joins the keys and values after their projections, and the penalty is a mean of
    squares, both as in the authors' code.

    Args:
        model: a `transformer`, which is frozen whatever its own `lora` or `frozen`.
        pool_size: how many components there are.
        per_task: how many each task trains.
        prompt_length: the keys in a prefix. It has as many values.
        prompted_layers: how many layers get one, at most.
        strength: the weight of the penalty.
        reset_optimizer: starts each task with a fresh optimiser state, as its components are new.
    """
    refuse_earlier_runs("coda_prompt", training)
    shape = {"prompt_length": prompt_length, "prompted_layers": prompted_layers}
    components = prompt_components(pool_size, per_task=per_task, strength=strength, **shape)
    parts = own_classes(), components
    return compose(model, *parts, name="coda_prompt", reset_optimizer=reset_optimizer, **training)
