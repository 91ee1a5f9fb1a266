"""A linear head with Gaussian weights: its risk in closed form, and a prior from earlier heads.

A head has a row for each feature and a column for each of the C − 1 contrasts between C classes.
A shift of all the logits changes no prediction, so a C-th column would only cost KL.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from jaxcl.learners.minibatches import masked_mean
from jaxcl.outputs import mask_classes
from jaxcl.types import Batch, Gaussian, Numeric, TaskInfo, Tree

LOGIT_DEVIATION = 8.0
"""The size of the logits under the prior before any head is known: that of a confident model."""
RIDGE = 1e-3
SHARPNESSES = np.geomspace(1 / 64, 1, 19, dtype=np.float32)

# Under a user's vmap, one matrix at a time: a batch of them can deadlock XLA's CPU threads.
_eigh_in_turn = jax.custom_batching.sequential_vmap(lambda matrix: jnp.linalg.eigh(matrix))
_solve_in_turn = jax.custom_batching.sequential_vmap(lambda a, b: jnp.linalg.solve(a, b))


class HeadBasis(NamedTuple):
    """Heads as `origin + axes @ z`, so that z ∼ N(0, I) gives a prior with a full covariance."""

    origin: jax.Array
    axes: jax.Array

    def head(self, z: jax.Array) -> jax.Array:
        return self.origin + self.axes @ z

    @property
    def standard_normal(self) -> Gaussian:
        return Gaussian(jnp.zeros_like(self.origin), jnp.ones_like(self.origin))


def contrasts(classes: int) -> np.ndarray:
    """Helmert's orthonormal rows, each of which sums to zero."""
    order = np.arange(1, classes)[:, None]
    rows = (np.arange(classes) < order) - order * (np.arange(classes) == order)
    return (rows / np.sqrt(order * (order + 1))).astype(np.float32)


def head_logits(scores: jax.Array, info: TaskInfo) -> jax.Array:
    """From `features @ head` to one logit a class."""
    return mask_classes(scores @ contrasts(scores.shape[-1] + 1), info)


@jax.jit
def probit_risk(basis: HeadBasis, posterior: Gaussian, info: TaskInfo, batch: Batch) -> jax.Array:
    """The mean 0-1 loss of a head drawn from `posterior`, on a batch of features.

    The label's margin over each other class is normal. With two classes the result is exact; with
    more, the margins are taken as independent.
    """
    coordinates = batch.x @ basis.axes
    means = batch.x @ basis.origin + coordinates @ posterior.mean
    variances = coordinates**2 @ posterior.scale**2
    classes = len(info.classes)
    rivals = (batch.y[:, None] + jnp.arange(1, classes)[None]) % classes
    columns = jnp.asarray(contrasts(classes).T)
    gaps = columns[batch.y][:, None] - columns[rivals]
    margins = (gaps * means[:, None]).sum(-1)
    deviations = jnp.sqrt((gaps**2 * variances[:, None]).sum(-1) + np.finfo(np.float32).eps)
    wins = jnp.where(info.classes[rivals], ndtr(margins / deviations), 1)
    return masked_mean(1 - wins.prod(-1), batch.mask)


@jax.jit
def least_squares(basis: HeadBasis, batch: Batch) -> jax.Array:
    """The z whose scores on a batch of features best match the labels', with a ridge.

    The 0-1 risk has no slope at examples that are badly wrong, so a descent from the prior can
    give up on a whole cluster of them. This convex fit is a start that does not.
    """
    coordinates, scores = batch.x @ basis.axes, batch.x @ basis.origin
    columns = scores.shape[1]
    # Labels are scored as confidently as the prior expects, and with noise of the same size.
    power = masked_mean((coordinates**2).sum(1) + (scores**2).mean(1), batch.mask)
    targets = jnp.asarray(contrasts(columns + 1).T)[batch.y] * jnp.sqrt(power * (columns + 1))
    coordinates = jnp.where(batch.mask[:, None], coordinates, 0)
    gram = coordinates.T @ coordinates + power * jnp.eye(len(basis.axes))
    return jax.lax.custom_linear_solve(
        lambda z: gram @ z,
        coordinates.T @ (targets - scores),
        lambda _, right: _solve_in_turn(gram, right),
        symmetric=True,
    )


def calibrate(
    basis: HeadBasis,
    z: jax.Array,
    info: TaskInfo,
    batch: Batch,
    surrogate: Callable[[jax.Array, jax.Array], jax.Array],
) -> HeadBasis:
    """The basis, shrunk so that the head `z` has the least surrogate loss on a batch of features.

    No prediction changes. The 0-1 risk ignores a head's size, but the replay's loss does not.
    """
    scores = batch.x @ basis.head(z)

    def loss(sharpness: jax.Array) -> jax.Array:
        return masked_mean(surrogate(head_logits(sharpness * scores, info), batch.y), batch.mask)

    sharpnesses = jnp.asarray(SHARPNESSES)
    best = sharpnesses[jax.vmap(loss)(sharpnesses).argmin()]
    return HeadBasis(best * basis.origin, best * basis.axes)


@jax.jit
def learn_basis(
    heads: jax.Array, counts: jax.Array, moments: jax.Array, prior_tasks: Numeric
) -> HeadBasis:
    """The Gaussian that fits earlier heads, mixed with a vague one worth `prior_tasks` of them.

    Args:
        heads: of shape (heads, features, contrasts).
        counts: how many tasks each head has served.
        moments: the features' second moments, E φφᵀ.
    """
    width, columns = heads.shape[1:]
    moments += RIDGE * jnp.trace(moments) / width * jnp.eye(width)
    strengths, directions = _eigh(moments)
    # Halfway to whitening: faint directions of the features get a say, but not an equal one.
    vague = (directions / jnp.sqrt(strengths)[None]) @ directions.T
    vague *= LOGIT_DEVIATION**2 / jnp.sqrt(strengths).sum()

    total = counts.sum() + prior_tasks
    origin = jnp.einsum("h,hfc->fc", counts, heads) / total
    offsets = heads - origin[None]
    scatter = jnp.einsum("h,hfc,hgc->fg", counts, offsets, offsets) / columns
    variances, directions = _eigh((scatter + prior_tasks * vague) / total)
    root = directions * jnp.sqrt(jnp.maximum(variances, 0))[None]
    # Any rotation of z leaves the prior as it is. This one decorrelates the features, which is
    # where a posterior with independent coordinates loses least.
    _, rotation = _eigh(root.T @ moments @ root)
    return HeadBasis(origin, root @ rotation)


@jax.custom_jvp
def _eigh(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    values, vectors = _eigh_in_turn(matrix)
    return values, vectors


@_eigh.defjvp
def _eigh_slopes(primals: Tree, tangents: Tree) -> Tree:
    """As JAX's, but equal eigenvalues, which the first prior has, do not turn their vectors."""
    values, vectors = _eigh(*primals)
    change = vectors.T @ (tangents[0] + tangents[0].T) @ vectors / 2
    gaps = values[None] - values[:, None]
    apart = abs(gaps) > 8 * jnp.finfo(values.dtype).eps * abs(values).max()
    turns = jnp.where(apart, 1 / jnp.where(apart, gaps, 1), 0) * change
    return (values, vectors), (jnp.diagonal(change), vectors @ turns)
