"""Learning to prompt (Wang et al., 2022): each example picks its prompts from a pool."""

from typing import Any

import jax
from jax import lax

from jaxcl import prng
from jaxcl.errors import require_count, require_positive
from jaxcl.learners.backbones import Encode, Shapes, encoder_of, extension
from jaxcl.learners.class_means import unit
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.minibatches import masked_mean
from jaxcl.learners.own_classes import own_classes
from jaxcl.learners.part import Now, Part
from jaxcl.options import recorded
from jaxcl.types import Additions, Key, Model, PlainLearner, Weights

INITIAL_SCALE = 0.01


@recorded()
def prompt_pool(
    pool_size: int = 10,
    *,
    prompt_length: int = 5,
    top_k: int = 5,
    strength: float = 0.5,
    read_prompts: bool = False,
) -> Part:
    """The prompts of `l2p`, and the loss that pulls their keys to the examples that pick them.

    Args:
        pool_size, prompt_length, top_k, strength, read_prompts: as for `l2p`.
    """
    require_count("pool_size", pool_size)
    require_count("prompt_length", prompt_length)
    require_count("top_k", top_k, maximum=pool_size)
    require_positive("strength", strength, or_zero=True)

    def init(key: Key, of: Shapes) -> Weights:
        shapes = (pool_size, of.features), (pool_size, prompt_length, of.width)
        keys, noise = (
            INITIAL_SCALE * jax.random.normal(own, shape, of.dtype)
            for shape, own in zip(shapes, prng.split(key), strict=True)
        )
        # Tokens unlike any that the transformer has met can wipe out its features.
        return Weights({"keys": keys, "prompts": of.blank[None, None] + noise})

    def nearest(encode: Encode, weights: Weights) -> tuple[jax.Array, jax.Array]:
        """For each example, the cosines of the keys that it picks, and their places."""
        return lax.top_k(unit(encode(Additions()).features) @ unit(weights.shared["keys"]).T, top_k)

    def features(encode: Encode, weights: Weights) -> jax.Array:
        picked = weights.shared["prompts"][nearest(encode, weights)[1]]
        encoded = encode(Additions(prompt=picked.reshape(len(picked), -1, picked.shape[-1])))
        return encoded.of_prompt.mean(1) if read_prompts else encoded.features

    def loss(now: Now, given: jax.Array) -> jax.Array:
        cosines, _ = nearest(encoder_of(now.model, now.frozen, now.step_inputs), now.weights)
        return given + now.hyper["strength"] * masked_mean((1 - cosines).sum(1), now.batch.mask)

    return Part("l2p", {"strength": strength}, loss=loss, extend=extension("l2p", init, features))


@composed_learner
def l2p(
    model: Model,
    *,
    pool_size: int = 10,
    prompt_length: int = 5,
    top_k: int = 5,
    strength: float = 0.5,
    read_prompts: bool = False,
    **training: Any,
) -> PlainLearner:
    """Puts before each input the prompts whose keys are nearest to its pretrained features.

    The transformer stays frozen. It minimises the loss among the task's own classes + strength ·
    Σ (1 − cos(features, picked key)). It needs no task boundaries.

    Prompts start near a blank token, since random ones wipe out DINOv2's features. Where there are
    boundaries, give it `reset_optimizer=True`.

    Args:
        model: a `transformer`, which is frozen whatever its own `lora` or `frozen`.
        pool_size: how many prompts there are.
        prompt_length: the tokens in each.
        top_k: how many an example picks.
        strength: the pull on the keys.
        read_prompts: the heads read the mean of the prompts' outputs, as in the paper, and not the
            transformer's usual features. That takes far more steps to learn.
    """
    shape = {"prompt_length": prompt_length, "top_k": top_k}
    pool = prompt_pool(pool_size, strength=strength, read_prompts=read_prompts, **shape)
    return compose(model, own_classes(), pool, name="l2p", **training)
