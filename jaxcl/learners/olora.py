"""Orthogonal low-rank adaptation (Wang et al., 2023): an adapter for each task, and all apply."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcl import prng
from jaxcl.errors import InputError, require_count, require_positive
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.part import Now, Part
from jaxcl.models.low_rank import DOWN, RANK_AXES, UP, adapters_in, new_adapter, with_adapters
from jaxcl.options import recorded
from jaxcl.types import Key, Model, PlainLearner, Spec, Tree, Weights


def _with_room(adapters: int, model: Model) -> Model:
    """Frozen adapters of zeros, which the model adds to those that train."""

    def room(name: str, matrix: jax.Array) -> jax.Array:
        return jnp.zeros_like(matrix.repeat(adapters - 1, RANK_AXES[name]))

    def init(key: Key, spec: Spec) -> Weights:
        weights = model.init(key, spec)
        if not (found := adapters_in(weights.shared)):
            raise InputError(
                f"olora trains LoRA adapters, and the model {model.name} has none. Give `lora` to "
                "language_model or transformer."
            )
        zeros = {at: {n: room(n, each[n]) for n in RANK_AXES} for at, each in found.items()}
        return weights._replace(frozen=with_adapters(weights.frozen, zeros))

    return model._replace(init=init)


@recorded()
def orthogonal_adapters(strength: float = 0.5, *, adapters: int = 16) -> Part:
    """The adapters of `olora`, and its penalty.

    Args:
        strength, adapters: as for `olora`.
    """
    require_positive("strength", strength, or_zero=True)
    require_count("adapters", adapters, minimum=2)

    def before_task(now: Now) -> Now:
        number, earlier = now.info.number, adapters_in(now.frozen)
        frozen, fresh = dict[Any, Tree](), dict[Any, Tree]()
        for place, (at, own) in enumerate(adapters_in(now.weights.shared).items()):
            rank, has_room = own[DOWN].shape[-2], (number > 0) & (number < adapters)
            kept = {
                n: lax.dynamic_update_slice_in_dim(
                    earlier[at][n], own[n], (number - 1) * rank, axis
                )
                for n, axis in RANK_AXES.items()
            }
            drawn = new_adapter(prng.fold_in(now.key, place), earlier[at]["weight"], rank)
            frozen[at] = {n: jnp.where(has_room, kept[n], earlier[at][n]) for n in (DOWN, UP)}
            fresh[at] = {n: jnp.where(has_room, drawn[n], own[n]) for n in (DOWN, UP)}
        weights = now.weights._replace(shared=with_adapters(now.weights.shared, fresh))
        return now.replace(weights=weights, frozen=with_adapters(now.frozen, frozen))

    def penalty(now: Now) -> jax.Array:
        earlier, trained = adapters_in(now.frozen), adapters_in(now.weights.shared)
        overlaps = (earlier[at][DOWN] @ own[DOWN].mT for at, own in trained.items())
        return now.hyper["strength"] * sum((each**2).sum() for each in overlaps)

    return Part(
        "olora",
        {"strength": strength},
        before_task=before_task,
        penalty=penalty,
        counts_tasks=True,
        extend=functools.partial(_with_room, adapters),
    )


@composed_learner
def olora(
    model: Model,
    *,
    strength: float = 0.5,
    adapters: int = 16,
    reset_optimizer: bool = True,
    **training: Any,
) -> PlainLearner:
    """Each task trains a new adapter BA, whose rows of A keep away from those of earlier tasks.

    The earlier adapters stay in the model, frozen. It minimises the loss + strength · Σ ‖A_s Aᵀ‖²,
    over the earlier tasks s and the adapted matrices. It stores no example.

    Args:
        model: a model with `lora`.
        strength: the weight of the penalty.
        adapters: how many there is room for. The last one goes on training.
        reset_optimizer: starts each task with a fresh optimiser state, as its adapter is new.
    """
    part = orthogonal_adapters(strength, adapters=adapters)
    return compose(model, part, reset_optimizer=reset_optimizer, **training)
