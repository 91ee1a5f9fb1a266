"""Puts fresh weights into a trained network: everywhere, or in place of some of its units."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxcl import prng
from jaxcl.errors import InputError
from jaxcl.learners.loops import repeat
from jaxcl.learners.optimizers import held_still
from jaxcl.learners.part import Now
from jaxcl.learners.wiring import (
    Wiring,
    biases_of,
    named_arrays,
    names_of,
    require_replaceable,
    wiring_of,
)
from jaxcl.models.pytrees import map_nodes, typed_like
from jaxcl.outputs import wide
from jaxcl.types import Key, Layer, Tree, Weights


class Origins(NamedTuple):
    """The mean and the deviation that each array of weights started with, in the leaves' order."""

    means: jax.Array
    deviations: jax.Array

    @classmethod
    def of(cls, weights: Weights) -> "Origins":
        # Of the first head alone, so that the room for later ones changes nothing.
        leaves = jax.tree.leaves((weights.shared, jax.tree.map(lambda h: h[0], weights.heads)))
        means = jnp.stack([leaf.mean() for leaf in leaves])
        variances = jnp.stack([leaf.var() for leaf in leaves])
        # An array of zeros has a deviation of 0, where the root has no slope.
        varies = variances > 0
        return cls(means, jnp.where(varies, jnp.sqrt(jnp.where(varies, variances, 1)), 0))

    def centres(self, weights: Weights) -> Weights:
        return jax.tree.unflatten(jax.tree.structure(weights), list(self.means))

    def noise(self, key: Key, turn: jax.Array, weights: Weights) -> Weights:
        """With `centres`, a fresh draw of the weights. All heads get the same."""
        one_head = weights._replace(heads=jax.tree.map(lambda h: h[:1], weights.heads))
        leaves, structure = jax.tree.flatten(one_head)
        keys = jax.random.split(prng.fold_in(prng.unrolled(key), turn), len(leaves))
        each = zip(keys, leaves, self.deviations, strict=True)
        noises = [deviation * jax.random.normal(own, leaf.shape) for own, leaf, deviation in each]
        return jax.tree.unflatten(structure, noises)


def when(is_due: jax.Array, change: Callable[[jax.Array, Tree], Tree], arrays: Tree) -> Tree:
    """`change(0, arrays)`, if it is due.

    A loop of one turn or none works in place, where `lax.cond` would copy at every step. Costly
    work must use the 0, or XLA moves it out of the loop and does it every time. A GPU does so
    anyway, which spares it asking its host.
    """
    return repeat(is_due.astype(jnp.int32), 1, change, arrays, skip=True, never_ask=True)


def layers_of(now: Now, given: Sequence[Layer] | None) -> Sequence[Layer]:
    """The `given` layers, or the model's own whose weights are all trained."""
    if given is not None:
        return given
    if now.model.layers is None:
        raise InputError(
            f"the model {now.model.name!r} does not say where its units' weights are. Give "
            "layers=, with a jaxcl.types.Layer for each, or use l2_init or shrink_perturb."
        )
    arrays = named_arrays(now.model, now.weights)
    return [layer for layer in now.model.layers(now.weights) if names_of(layer, arrays)]


def checked_layers(now: Now, given: Sequence[Layer] | None) -> Sequence[Layer]:
    """`layers_of`, for a part's `init`. Replacing a silent unit of these changes no output."""
    if not given:
        return layers_of(now, given)
    arrays, activations = (
        named_arrays(now.model, now.weights),
        jax.eval_shape(lambda: now.activations),
    )
    for layer in given:
        if not (
            isinstance(layer, Layer) and layer.activation in activations and names_of(layer, arrays)
        ):
            raise InputError(
                f"{layer!r:.200} does not fit the model, whose activations are "
                f"{', '.join(activations):.300}, and whose weights are {', '.join(arrays):.500}."
            )
    weights = now.weights._replace(frozen=now.frozen)
    require_replaceable(now.model, given, weights, now.info, now.batch.x)
    return given


def activity(now: Now, layers: Sequence[Layer]) -> dict[str, jax.Array]:
    # Units are chosen by comparisons, which have no slope.
    return jax.lax.stop_gradient(mean_outputs(now, layers, abs))


def mean_outputs(
    now: Now, layers: Sequence[Layer], size: Callable = jnp.positive
) -> dict[str, Any]:
    """The mean `size` of each unit's activation on the minibatch, and over an image's places."""
    activations, mask = now.activations, now.batch.mask

    def mean(values: jax.Array) -> jax.Array:
        each = size(wide(values)).reshape(len(values), -1, values.shape[-1]).mean(1)
        return jnp.where(mask[:, None], each, 0).sum(0) / jnp.maximum(mask.sum(), 1)

    return {each.activation: mean(activations[each.activation]) for each in layers}


def outgoing_size(now: Now, layer: Layer, units: int) -> jax.Array:
    """Each unit's Σ |outgoing weights|."""
    leaves, total = jax.lax.stop_gradient(jax.tree.leaves(now.weights)), jnp.zeros(units)
    for place, owners in _wiring(now, layer, units).outgoing.items():
        others = tuple(axis for axis, size in enumerate(owners.shape) if size == 1)
        sizes = abs(wide(leaves[place])).sum(others).ravel()
        total += sizes[owners.ravel().argsort(kind="stable")].reshape(units, -1).sum(1)
    return total


def with_units_replaced(
    now: Now,
    origins: Origins,
    layers: Sequence[Layer],
    chosen: Mapping[str, jax.Array],
    means: Mapping[str, jax.Array] | None = None,
) -> Now:
    """The chosen units get fresh incoming weights, no outgoing ones, and a fresh optimiser.

    With their `means`, what they gave on average goes into their readers' biases. A layer is left
    alone if the optimiser holds any of its weights still.
    """
    paths, leaves = zip(*jax.tree.leaves_with_path(now.weights), strict=True)
    wirings = [(chosen[e.activation], _wiring(now, e, len(chosen[e.activation]))) for e in layers]
    held = held_still(now.training.transformation(now.hyper), now.weights)
    is_free = [held.isdisjoint(wiring.incoming | wiring.outgoing) for _, wiring in wirings]
    layers = list(itertools.compress(layers, is_free))
    wirings = list(itertools.compress(wirings, is_free))
    named = named_arrays(now.model, now.weights)

    def with_means_in_biases(weights: Weights, turn: jax.Array) -> Weights:
        arrays, structure = jax.tree.flatten(weights)
        for layer, (units, wiring) in zip(layers if means else (), wirings, strict=False):
            lost = jnp.where(units, (means or {})[layer.activation] + turn, 0)
            for kernel, bias, axes in biases_of(layer, named):
                if bias not in held:
                    given = (arrays[kernel] * lost[wiring.outgoing[kernel]]).sum(axes)
                    arrays[bias] = arrays[bias] + given.reshape(arrays[bias].shape)
        return jax.tree.unflatten(structure, arrays)

    def renewed(path: Any, leaf: jax.Array, incoming: Any, outgoing: Any) -> jax.Array:
        # An optimiser may keep arrays of other shapes, such as a sum for each row.
        if path not in paths or leaf.shape != leaves[place := paths.index(path)].shape:
            return leaf
        for side, new in enumerate((incoming, outgoing)):
            for units, wiring in wirings:
                if place in wiring[side]:
                    leaf = jnp.where(
                        jnp.broadcast_to(units[wiring[side][place]], leaf.shape), new, leaf
                    )
        return leaf

    def restarted(first: Weights, old: Weights) -> Weights:
        return jax.tree.map_with_path(renewed, old, first, first)

    def replace(turn: jax.Array, arrays: Tree) -> Tree:
        weights, state = with_means_in_biases(arrays[0], turn), arrays[1]
        fresh = optax.tree.add(origins.centres(weights), origins.noise(now.key, turn, weights))
        weights = jax.tree.map_with_path(renewed, weights, fresh, optax.tree.zeros_like(weights))
        first = now.training.start(now.hyper, typed_like(weights, arrays[0]))
        return typed_like((weights, map_nodes(Weights, restarted, first, state)), arrays)

    if not wirings:
        return now
    is_due = jnp.concatenate(list(chosen.values())).any()
    weights, state = when(is_due, replace, (now.weights, now.optimizer_state))
    return now.replace(weights=weights, optimizer_state=state)


def _wiring(now: Now, layer: Layer, units: int) -> Wiring:
    return wiring_of(layer, named_arrays(now.model, now.weights), units)
