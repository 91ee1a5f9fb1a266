"""KL, log-density ratio and draws for factorised Gaussians over any tree of arrays."""

import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl.bounds.numerics import SERIES_BELOW, log1p_remainder, namespace
from jaxcl.errors import InputError
from jaxcl.types import Gaussian, Key, Numeric, Tree


def gaussian_kl(posterior: Gaussian, prior: Gaussian) -> Numeric:
    """KL(posterior ‖ prior) in nats, summed over every weight.

    Means are pytrees or dicts of arrays, such as a PyTorch `state_dict`. Concrete values are
    summed in float64.

    Args:
        posterior, prior: the distributions after and before the bound sample, with means of one
            structure.

    >>> gaussian_kl(Gaussian({"w": [1.0, 2.0]}, 0.5), Gaussian({"w": [1.0, 1.0]}, 0.5))
    2.0
    """
    total = 0.0
    for shift, stretch, log_stretch, _ in _compare(posterior.mean, posterior, prior):
        xp = namespace(stretch)
        # Every term is at least 0, so nothing cancels.
        small = abs(stretch) < SERIES_BELOW
        remainder = xp.where(small, log1p_remainder(stretch), stretch - log_stretch)
        total += (remainder + (stretch**2 + shift**2) / 2).sum()
    return _result(total)


def gaussian_log_ratio(weights: Tree, posterior: Gaussian, prior: Gaussian) -> Numeric:
    """ln (dQ/dP)(weights), summed over every weight. It can be negative.

    Args:
        weights: the one draw from the posterior that is scored and kept.
        posterior, prior: Q and P, as for `gaussian_kl`.
    """
    total = 0.0
    for shift, stretch, log_stretch, noise in _compare(weights, posterior, prior):
        # The prior's z-score less the posterior's, formed without subtracting the two.
        gap = shift + stretch * noise
        total += (gap * (gap / 2 + noise) - log_stretch).sum()
    return _result(total)


def gaussian_draw(key: Key, gaussian: Gaussian) -> Tree:
    """One draw, with the structure of the mean.

    Args:
        key: a JAX random key, of which the posterior knew nothing.
        gaussian: the distribution.
    """
    means, structure = jax.tree.flatten(gaussian.mean)
    scales = jax.tree.leaves(gaussian.scale)
    scales = scales * len(means) if _is_single(gaussian.scale) else scales
    keys = jax.random.split(key, len(means))
    return jax.tree.unflatten(
        structure,
        (
            mean + scale * jax.random.normal(leaf_key, jnp.shape(mean), _wide_type(mean))
            for leaf_key, mean, scale in zip(keys, means, scales, strict=True)
        ),
    )


def _wide_type(leaf: Numeric) -> np.dtype:
    """Noise in 16 bits takes so few values that it is not normal."""
    return jnp.promote_types(jnp.result_type(leaf), jnp.float32)


def _result(total: Numeric) -> Numeric:
    if namespace(total) is not np:
        return total
    if not math.isfinite(total):
        raise InputError("the divergence overflows: the prior's scale is far too small.")
    return float(total)


def _is_single(scale: Tree) -> bool:
    return jax.tree_util.treedef_is_leaf(jax.tree.structure(scale)) and np.ndim(scale) == 0


def _by_name(tree: Tree) -> dict[str, Numeric]:
    # By name, so that a dict and an OrderedDict with the same keys match.
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path): leaf for path, leaf in leaves}


def _as_float64(leaf: Numeric, name: str) -> np.ndarray:
    if hasattr(leaf, "detach"):  # a PyTorch tensor, which may need its gradient or be on a GPU
        leaf = leaf.detach().cpu().double()
    try:
        array = np.asarray(leaf, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} is not an array of numbers.") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} has a value that is not finite.")
    return array


def _refuse_shared_memory(posterior: Gaussian, prior: Gaussian) -> None:
    """Training in place moves an uncopied prior along with the posterior, and the KL reads 0."""
    priors = _by_name(prior)
    for name, ours in _by_name(posterior).items():
        theirs = priors.get(name)
        if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
            shared = np.shares_memory(ours, theirs)
        else:
            tensors = hasattr(ours, "data_ptr") and hasattr(theirs, "data_ptr")
            shared = tensors and ours.data_ptr() == priors[name].data_ptr()
        if shared and np.ndim(ours) > 0:
            raise InputError(
                f"the prior and the posterior share the memory of {name[1:]}, so training in "
                "place has moved both. Copy the prior before training, with copy.deepcopy."
            )


def _compare(weights: Tree, posterior: Gaussian, prior: Gaussian) -> Iterator[tuple[Numeric, ...]]:
    """Per array: (μ_Q − μ_P)/σ_P, σ_Q/σ_P − 1, ln(σ_Q/σ_P) and (weights − μ_Q)/σ_Q."""
    if not (isinstance(posterior, Gaussian) and isinstance(prior, Gaussian)):
        raise InputError("give the posterior and the prior as Gaussian(mean, scale).")
    xp = namespace(weights, posterior, prior)
    reference = _by_name(posterior.mean)
    if not reference:
        raise InputError("the posterior has no weights.")

    if xp is np:
        _refuse_shared_memory(posterior, prior)

    def aligned(tree: Tree, role: str, is_scale: bool = False) -> Iterator[Numeric]:
        leaves: dict[str, Numeric] = (
            dict.fromkeys(reference, tree) if is_scale and _is_single(tree) else _by_name(tree)
        )
        if unmatched := sorted(leaves.keys() ^ reference.keys()):
            raise InputError(
                f"{role} and the posterior's mean do not hold the same arrays: only one has "
                f"{unmatched[0] or 'a bare array'}. The KL must cover every weight."
            )
        for name, mean in reference.items():
            leaf, shape = leaves[name], tuple(np.shape(mean))
            if np.shape(leaf) != shape and not (is_scale and np.ndim(leaf) == 0):
                raise InputError(f"{role}{name} has shape {tuple(np.shape(leaf))}, not {shape}.")
            if xp is np:
                leaf = _as_float64(leaf, role + name)
                if is_scale and (leaf <= 0).any():
                    raise InputError(f"{role}{name} must be above 0: it is a standard deviation.")
            else:
                leaf = jnp.asarray(leaf, _wide_type(leaf))
            yield leaf

    for q_mean, q_scale, p_mean, p_scale, value in zip(
        aligned(posterior.mean, "the posterior's mean"),
        aligned(posterior.scale, "the posterior's scale", is_scale=True),
        aligned(prior.mean, "the prior's mean"),
        aligned(prior.scale, "the prior's scale", is_scale=True),
        aligned(weights, "the drawn weights"),
        strict=True,
    ):
        stretch = (q_scale - p_scale) / p_scale
        near = abs(stretch) < 0.5
        log_stretch = xp.where(
            near, xp.log1p(xp.where(near, stretch, 0)), xp.log(q_scale / p_scale)
        )
        yield (q_mean - p_mean) / p_scale, stretch, log_stretch, (value - q_mean) / q_scale
