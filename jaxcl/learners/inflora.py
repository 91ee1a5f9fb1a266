"""InfLoRA (Liang and Li, 2024): adapters in directions that earlier tasks' inputs do not use."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap

from jaxcl.errors import require_count, require_positive
from jaxcl.learners.backbones import Shapes, encoder_of, extension, refuse_earlier_runs
from jaxcl.learners.composition import compose, composed_learner
from jaxcl.learners.minibatches import fold_minibatches
from jaxcl.learners.own_classes import own_classes
from jaxcl.learners.part import Now, Part
from jaxcl.options import recorded
from jaxcl.outputs import wide
from jaxcl.types import Additions, Batch, Key, Model, PlainLearner, Tree, Weights

ADAPTED = ("key", "value")
ROUNDINGS = 32
"""An eigenvalue below this many roundings of the inputs' energy counts as 0."""


def _additions(weights: Weights) -> Additions:
    down, earlier = weights.frozen["down"], weights.frozen["earlier"]
    return Additions(change={name: earlier[name] + weights.shared[name] @ down for name in ADAPTED})


@jax.custom_jvp
def _spectra(matrices: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Eigenvalues from the largest down, and their vectors as rows, with signs that are settled."""
    # One at a time: a batch of them can deadlock XLA's CPU threads.
    values, vectors = lax.map(sequential_vmap(lambda one: tuple(jnp.linalg.eigh(one))), matrices)
    rows = vectors.mT[:, ::-1]
    signs = jnp.sign(jnp.take_along_axis(rows, abs(rows).argmax(-1, keepdims=True), -1))
    return values[:, ::-1], rows * signs


@_spectra.defjvp
def _spectra_slopes(primals: Tree, tangents: Tree) -> Tree:
    """JAX's own rule divides by the gaps between the eigenvalues that a projection has made 0."""
    values, rows = _spectra(*primals)
    turned, gaps = rows @ tangents[0] @ rows.mT, values[..., None] - values[:, None]
    is_apart = abs(gaps) > jnp.finfo(gaps.dtype).eps * values[:, :1, None]
    mixing = jnp.where(is_apart, turned / jnp.where(is_apart, gaps, 1), 0)
    return (values, rows), (turned.diagonal(0, 1, 2), mixing @ rows)


def _new_directions(now: Now) -> tuple[jax.Array, jax.Array]:
    """For each layer, the principal directions of the task's inputs outside those in memory.

    Each comes with its share of all the inputs' energy. Those that have none are zeros.
    """
    additions, used = _additions(now.weights._replace(frozen=now.frozen)), now.memory

    def add(_: jax.Array, moments: jax.Array, some: Batch) -> jax.Array:
        attended = wide(encoder_of(now.model, now.frozen, some.x)(additions).attended)
        attended = jnp.where(some.mask[None, :, None, None], attended, 0)
        return moments + jnp.einsum("lbti,lbtj->lij", attended, attended)

    mask = now.batch.mask
    order, size = jnp.argsort(~mask), min(now.training.batch_size, len(mask))
    with jax.default_matmul_precision("highest"):
        moments = fold_minibatches(add, jnp.zeros_like(used), now.batch, order, mask.sum(), size)
        energy = jnp.trace(moments, axis1=1, axis2=2)[:, None, None]
        free = jnp.eye(used.shape[-1], dtype=used.dtype)[None] - used
        shares, rows = _spectra(free @ (moments / jnp.where(energy > 0, energy, 1)) @ free)
    has_energy = shares > ROUNDINGS * jnp.finfo(used.dtype).eps
    return shares, jnp.where(has_energy[..., None], rows, 0)


@recorded()
def subspace_adapters(rank: int = 10, *, energy: float = 0.95) -> Part:
    """The adapters of `inflora`. Its memory projects each layer's inputs on the directions used.

    Args:
        rank, energy: as for `inflora`.
    """
    require_count("rank", rank)
    require_positive("energy", energy, maximum=1)

    def init(key: Key, of: Shapes) -> Weights:
        require_count("rank", rank, maximum=of.width)
        up, down, whole = (
            jnp.zeros((of.depth, *shape), of.dtype)
            for shape in [(of.width, rank), (rank, of.width), (of.width, of.width)]
        )
        frozen = {"down": down, "earlier": dict.fromkeys(ADAPTED, whole)}
        return Weights(dict.fromkeys(ADAPTED, up), frozen=frozen)

    def before_task(now: Now) -> Now:
        down = _new_directions(now)[1][:, :rank].astype(now.frozen["down"].dtype)
        return now.replace(frozen=now.frozen | {"down": down})

    def after_task(now: Now) -> Now:
        shares, rows = _new_directions(now)
        still_outside = shares[:, ::-1].cumsum(1)[:, ::-1]
        added = jnp.where((still_outside > 1 - energy)[..., None], rows, 0)
        earlier = _additions(now.weights._replace(frozen=now.frozen)).change
        return now.replace(
            weights=now.weights._replace(shared=jax.tree.map(jnp.zeros_like, now.weights.shared)),
            frozen=now.frozen | {"earlier": earlier},
            memory=now.memory + jnp.matmul(added.mT, added, precision="highest"),
        )

    return Part(
        "inflora",
        init=lambda now: jnp.zeros_like(wide(now.frozen["earlier"]["key"])),
        before_task=before_task,
        after_task=after_task,
        whole_task=True,
        extend=extension("inflora", init, lambda encode, own: encode(_additions(own)).features),
    )


@composed_learner
def inflora(
    model: Model,
    *,
    rank: int = 10,
    energy: float = 0.95,
    reset_optimizer: bool = True,
    **training: Any,
) -> PlainLearner:
    """Each task adds BA to a frozen transformer's key and value matrices, and trains B alone.

    The rows of A are the principal directions of the task's inputs to that layer, outside those
    that earlier tasks use. So it hardly moves what the layer does to those tasks. The loss is among
    the task's own classes.

    `energy` is constant, where the authors raise it to 1 over a known number of tasks. Each task
    takes two more passes, to measure the inputs, and BA is merged at its end.

    Args:
        model: a `transformer`, which is frozen whatever its own `lora` or `frozen`.
        rank: the rows of A.
        energy: after a task, directions are set aside until they hold this share of its inputs.
        reset_optimizer: starts each task with a fresh optimiser state, as its B is new.
    """
    refuse_earlier_runs("inflora", training)
    parts = own_classes(), subspace_adapters(rank, energy=energy)
    return compose(model, *parts, name="inflora", reset_optimizer=reset_optimizer, **training)
