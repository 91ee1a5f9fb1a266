"""Dark experience replay, as DER++ (Buzzega et al., 2020)."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxcl.errors import require_positive
from jaxcl.learners.buffers import buffered
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.part import Now, Part
from jaxcl.logits import require_whole
from jaxcl.options import recorded
from jaxcl.outputs import squared_distance
from jaxcl.types import Model, PlainLearner


@recorded()
def dark_replay(
    size: int = 1000,
    *,
    alpha: float = 0.5,
    beta: float = 0.5,
    batch_size: int | None = None,
    all_outputs: bool = True,
) -> Part:
    """The buffer of `der`, and its two terms.

    Args:
        size: the `buffer_size` of `der`.
        alpha, beta, all_outputs: as for `der`.
        batch_size: old examples in each step. By default, as many as new ones.
    """
    require_positive("alpha", alpha, or_zero=True)
    require_positive("beta", beta, or_zero=True)

    def loss(now: Now, new: jax.Array) -> jax.Array:
        both = now.replayed_outputs, now.replayed
        outputs, old = jax.tree.map(lambda leaf: leaf[: len(leaf) // 2], both)
        squares, terms = squared_distance(outputs, old.extra, old.y)
        distance = squares.sum() / jnp.maximum(terms.sum(), 1)
        outputs, old = jax.tree.map(lambda leaf: leaf[len(leaf) // 2 :], both)
        labelled = now.training.mean_loss(outputs, old.y)
        replayed = now.hyper["alpha"] * distance + now.hyper["beta"] * labelled
        return new + jnp.where(now.memory.filled > 0, replayed, 0)

    part = buffered(
        "der",
        size,
        batch_size,
        every_step=True,
        batches=2,
        keep=lambda now: require_whole(now.outputs),
    )
    return part._replace(hyper={"alpha": alpha, "beta": beta}, loss=loss, all_outputs=all_outputs)


@composed_learner
def der(
    model: Model,
    *,
    buffer_size: int = 1000,
    alpha: float = 0.5,
    beta: float = 0.5,
    replay_batch_size: int | None = None,
    all_outputs: bool = True,
    **training: Any,
) -> PlainLearner:
    """Adds alpha · mean (f(x′) − z′)² + beta · loss(f(x″), y″), on two batches from a reservoir.

    Every step offers its examples to the reservoir, with their logits z. The square is averaged
    over logits too, and leaves out any that is masked now or was then. `beta=0` is plain DER.

    As in the paper it trains over `all_outputs`, so that an old example's stored logits hold down
    the classes that came after it.

    Args:
        model: the network to train.
        buffer_size: how many old examples are kept.
        alpha: the weight of the stored logits.
        beta: the weight of the stored labels.
        replay_batch_size: old examples in each step. By default, as many as new ones.
        all_outputs: trains the outputs of masked classes too.

    >>> from jaxcl.models import mlp
    >>> der(mlp([100, 100]), buffer_size=500, alpha=1.0, beta=0.5).hyper["alpha"]
    1.0
    """
    part = dark_replay(
        buffer_size, alpha=alpha, beta=beta, batch_size=replay_batch_size, all_outputs=all_outputs
    )
    return compose(model, part, **training)
