"""RanPAC (McDonnell et al., 2023): ridge regression on random features, from sums alone."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap

from jaxcl import prng
from jaxcl.errors import require_count, require_positive
from jaxcl.learners.class_means import require_a_head
from jaxcl.learners.composed import Trained
from jaxcl.learners.composition import LEARNERS, PAPER_SCALE
from jaxcl.learners.minibatches import fold_minibatches
from jaxcl.models.heads import first_task, slot_of
from jaxcl.options import recorded
from jaxcl.outputs import has_label, mask_classes
from jaxcl.types import (
    Batch,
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

MAX_WIDTH = 46_340
"""LAPACK numbers a matrix's entries in 32 bits."""
ROUNDINGS = 8
"""λ is at least this many times the spectral norm of one rounding of the Gram matrix."""
MOST_RAISED = 8**4


class Sums(NamedTuple):
    """Over the examples of one head."""

    gram: jax.Array
    """Σ h hᵀ"""
    cross: jax.Array
    """Σ h yᵀ"""
    examples: jax.Array


# Under a user's vmap, one matrix at a time: a batch of them can deadlock XLA's CPU threads.
@sequential_vmap
def _factorise(gram: jax.Array, lam: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The Cholesky factor of gram + kλI, and k. It is 1 unless rounding has outweighed λ."""

    def attempt(last: Tree) -> Tree:
        matrix = gram + 8 * last[1] * lam * jnp.eye(len(gram), dtype=gram.dtype)
        return lax.linalg.cholesky(matrix, symmetrize_input=False), 8 * last[1]

    def failed(last: Tree) -> jax.Array:
        return jnp.isnan(last[0][-1, -1]) & (last[1] < MOST_RAISED)

    return lax.while_loop(failed, attempt, (gram * jnp.nan, 0 * lam + 1 / 8))


_solve = sequential_vmap(lambda factor, right: jax.scipy.linalg.cho_solve((factor, True), right))


def ridge_regression(sums: Sums, ridge: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The solution, and its mean squared error on targets of length 1."""
    gram, cross, examples = sums.gram, sums.cross, jnp.maximum(sums.examples, 1)
    least = ROUNDINGS * jnp.finfo(gram.dtype).eps / math.sqrt(len(gram))
    trace = jnp.trace(gram)
    lam = jnp.where(trace > 0, trace, 1) * jnp.maximum(ridge / examples, least)
    factor, raised = _factorise(*lax.stop_gradient((gram, lam)))
    lam *= raised
    solution = lax.custom_linear_solve(
        lambda z: gram @ z + lam * z, cross, lambda _, right: _solve(factor, right), symmetric=True
    )
    return solution, 1 - (solution * (cross + lam * solution)).sum() / examples


@LEARNERS.add
@recorded()
def ranpac(
    model: Model,
    *,
    width: int = 2000,
    ridge: float = 0.05,
    batch_size: int = 1024,
    posterior_scale: float = PAPER_SCALE,
) -> PlainLearner:
    """Predicts hᵀ(Σ h hᵀ + λI)⁻¹ Σ h yᵀ, for one-hot y and h = ReLU(f W) with a fixed Gaussian W.

    It keeps only the two sums, so its fit after the last task is the fit to all tasks at once.
    f is what `model` gives its head, and is never trained: for `linear()` it is the input. With a
    head for each task, the sums start afresh whenever the head changes.

    An example costs about 2 · width² operations, and a task's solve width³ / 3. The outputs are not
    log-probabilities.

    Args:
        width: the size of h. The paper has 10,000, whose sums take 400 MB.
        ridge: λ, in units of the mean of ‖h‖², so that it suits features of any size. The paper
            picks λ on each task's own examples, which makes the fit depend on their order.
            A λ that is lost in the rounding of the sums is raised.
        batch_size: how many examples are summed at once. It changes only the rounding,
            except under `online`.
        posterior_scale: the noise that a `drawn` or `gibbs` predictor adds to each weight.

    >>> from jaxcl.models import linear
    >>> ranpac(linear(), width=10_000, ridge=0.01).hyper
    {'ridge': 0.01, 'posterior_scale': 0.01}
    """
    require_count("width", width, maximum=MAX_WIDTH)
    require_count("batch_size", batch_size)
    require_positive("ridge", ridge)
    require_positive("posterior_scale", posterior_scale)

    def features(frozen: Tree, x: Tree) -> jax.Array:
        return jax.nn.relu(model.apply(Weights(**frozen), first_task(width), x))

    def slot(weights: Weights, info: TaskInfo) -> jax.Array:
        return jnp.asarray(slot_of(weights.heads["kernel"], info), jnp.int32)

    def apply(weights: Weights, info: TaskInfo, x: Tree) -> jax.Array:
        kernel = weights.heads["kernel"][slot(weights, info)]
        return mask_classes(features(weights.frozen, x) @ kernel, info)

    def init(key: Key, hyper: Hyper, spec: Spec) -> Trained:
        model_key, projection_key = prng.split(key)
        require_a_head("ranpac", spec, own := model.init(model_key, spec))
        heads, inputs, _ = own.heads["kernel"].shape
        dtype = jnp.promote_types(own.heads["kernel"].dtype, jnp.float32)
        # W takes the place of the model's head.
        kernel = jax.random.normal(projection_key, (1, inputs, width), dtype) / math.sqrt(width)
        frozen = own._replace(heads={"kernel": kernel, "bias": jnp.zeros((1, width), dtype)})
        fitted = {"kernel": jnp.zeros((heads, width, spec.classes), dtype)}
        shapes = (width, width), (width, spec.classes), ()
        sums = Sums(*(jnp.zeros(shape, dtype) for shape in shapes))
        return Trained(Weights(None, fitted, frozen._asdict()), None, (sums, jnp.int32(0)))

    def update(
        key: Key, hyper: Hyper, state: Trained, info: TaskInfo, batch: Batch
    ) -> tuple[Trained, Metrics]:
        weights, (sums, last_head), head = state.weights, state.memory, slot(state.weights, info)
        if len(weights.heads["kernel"]) > 1:
            sums = jax.tree.map(lambda sum_: jnp.where(head == last_head, sum_, 0), sums)

        def add(_: jax.Array, sums: Sums, some: Batch) -> Sums:
            h = jnp.where(some.mask[:, None], features(weights.frozen, some.x), 0)
            h = h.astype(sums.gram.dtype)
            y = jax.nn.one_hot(some.y, sums.cross.shape[1], dtype=h.dtype)
            return Sums(sums.gram + h.T @ h, sums.cross + h.T @ y, sums.examples + some.mask.sum())

        batch = batch._replace(mask=batch.mask & has_label(batch.y))
        order, size = jnp.argsort(~batch.mask), min(batch_size, len(batch.mask))
        # A GPU would otherwise round the products to TF32, and the ridge would drown in that.
        with jax.default_matmul_precision("highest"):
            sums = fold_minibatches(add, sums, batch, order, batch.mask.sum(), size)
            solution, error = ridge_regression(sums, jnp.asarray(hyper["ridge"], sums.gram.dtype))
        fitted = {"kernel": weights.heads["kernel"].at[head].set(solution)}
        return Trained(weights._replace(heads=fitted), None, (sums, head)), {"train_loss": error}

    optional = dict.fromkeys(["apply_squaring", "apply_training", "activations", "layers"])
    return PlainLearner(
        model._replace(apply=apply, **optional),  # type: ignore[arg-type]
        {"ridge": ridge, "posterior_scale": posterior_scale},
        init,
        update,
        weights=lambda state: state.weights,
        scale=lambda hyper, state: hyper["posterior_scale"],
        name="ranpac",
        batch_size=batch_size,
    )
