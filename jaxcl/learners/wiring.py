"""Which entries of the weights belong to a layer's units, and whether those can be replaced."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.tree_util import GetAttrKey

from jaxcl.errors import InputError
from jaxcl.models.pytrees import path_name, places_of
from jaxcl.types import Layer, Model, TaskInfo, Tree, Weights

KERNELS, BIASES = ("kernel", "weight", "w"), ("bias", "b")
PROBED_EXAMPLES, PROBES = 16, 4
ROUNDING = 1e-4
"""As a share of what the units add to the outputs."""


class Array(NamedTuple):
    place: int
    """Among the leaves of the trained weights."""
    shape: tuple[int, ...]
    outputs_first: bool
    """As in Equinox. Flax has a layer's outputs on the last axis."""

    def owners(self, units: int, reads: bool) -> np.ndarray | None:
        """The unit that each entry feeds or `reads`, in a shape that broadcasts, if it has them."""
        if len(self.shape) <= reads:
            return None
        axis = int(reads) if self.outputs_first else len(self.shape) - 1 - reads
        places, spare = divmod(self.shape[axis], units)
        if spare or (places > 1 and not reads):
            return None
        # A dense layer after a convolution reads each channel at every place.
        owners = (np.repeat if self.outputs_first else np.tile)(np.arange(units), places)
        return owners.reshape([-1 if each == axis else 1 for each in range(len(self.shape))])


class Wiring(NamedTuple):
    """`Array.owners`, by the array's place."""

    incoming: dict[int, np.ndarray]
    outgoing: dict[int, np.ndarray]


def named_arrays(model: Model, weights: Weights) -> dict[str, Array]:
    """By their paths in the user's own tree, such as `Dense_0/kernel` or `layers/0/weight`."""
    leaves, (shared, heads, _) = jax.tree.leaves(weights), places_of(weights)
    if model.own_trees is not None and jax.tree.leaves(shared):
        shared = model.own_trees(shared)[0]
    arrays, paths = {}, jax.tree.leaves_with_path
    for path, place in paths(shared) + paths({"heads": heads}):
        # An NNX variable holds its array as `value`.
        path = path[:-1] if path[-1:] == (GetAttrKey("value"),) else path
        is_equinox = path[-1:] in [(GetAttrKey("weight"),), (GetAttrKey("bias"),)]
        arrays[path_name(path)] = Array(place, leaves[place].shape, is_equinox)
    return arrays


def names_of(layer: Layer, arrays: dict[str, Array]) -> tuple[list[str], list[str]] | None:
    """Of the incoming and the outgoing arrays, if each of the layer's places has some."""
    incoming = [
        [name for name in arrays if f"{name}/".startswith(f"{place}/")]
        for place in _listed(layer.incoming)
    ]
    outgoing = [
        [name for name in (place, *(f"{place}/{last}" for last in KERNELS)) if name in arrays]
        for place in _listed(layer.outgoing)
    ]
    if not (incoming and outgoing and all(incoming + outgoing)):
        return None
    return [name for names in incoming for name in names], [names[0] for names in outgoing]


def wiring_of(layer: Layer, arrays: dict[str, Array], units: int) -> Wiring:
    def owners(name: str, reads: bool) -> np.ndarray:
        if (found := arrays[name].owners(units, reads)) is None:
            raise _refusal(
                layer,
                f"{name}, of shape {arrays[name].shape}, does not "
                f"{'read' if reads else 'have an entry for'} just its {units} units",
            )
        return found

    sides = zip(names_of(layer, arrays) or (), (False, True), strict=True)
    return Wiring(*({arrays[n].place: owners(n, reads) for n in names} for names, reads in sides))


def biases_of(layer: Layer, arrays: dict[str, Array]) -> Iterator[tuple[int, int, tuple[int, ...]]]:
    """For each of a layer's readers that has a bias: the two places, and the axes that it sums."""
    for name in (names_of(layer, arrays) or ((), ()))[1]:
        kernel, home = arrays[name], name.rpartition("/")[0]
        axes = range(len(kernel.shape))
        # A head's arrays have a first axis for the heads.
        summed = axes[1:] if kernel.outputs_first else axes[home.startswith("heads") : -1]
        outputs = math.prod(size for axis, size in enumerate(kernel.shape) if axis not in summed)
        for bias in filter(None, (arrays.get(f"{home}/{last}".lstrip("/")) for last in BIASES)):
            if math.prod(bias.shape) == outputs:
                yield kernel.place, bias.place, tuple(summed)


def require_replaceable(
    model: Model, layers: Sequence[Layer], weights: Weights, info: TaskInfo, x: Tree
) -> None:
    """Tries replacements on a network of these shapes, and refuses a layer if any moves an output.

    Its weights are random, so that no gate that starts at 0 hides a path.
    """
    leaves, structure = jax.tree.flatten((weights, info, x))
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    layers = [Layer(name, _listed(before), _listed(after)) for name, before, after in layers]
    # A learner starts inside a traced program, and this needs numbers.
    with jax.core.eval_context():
        _probe(model, tuple(layers), structure, shapes)


@functools.lru_cache(maxsize=8)
def _probe(model: Model, layers: Sequence[Layer], structure: Any, shapes: Sequence[Any]) -> None:
    (weights, info, x), random = structure.unflatten(shapes), np.random.default_rng(0)
    trained, activations = weights._replace(frozen=None), model.activations
    assert activations is not None

    def draw(like: Any) -> Any:
        if jnp.issubdtype(like.dtype, jax.dtypes.prng_key):
            return jnp.broadcast_to(jax.random.key(0), like.shape)
        if not jnp.issubdtype(like.dtype, jnp.floating):
            return np.full(like.shape, like.dtype == bool, like.dtype)
        if like.ndim < 2:
            # Positive, since it may be a variance.
            return np.asarray(random.uniform(0.25, 1, like.shape), like.dtype)
        fan = max(like.size / max(like.shape[0], like.shape[-1], 1), 1)
        return (random.normal(size=like.shape) / fan**0.5).astype(like.dtype)

    def draw_inputs(like: Any) -> jax.Array:
        top, shape = 256 if like.dtype == np.uint8 else 2, (PROBED_EXAMPLES, *like.shape[1:])
        return jnp.asarray(random.uniform(0, top, shape).astype(like.dtype))

    frozen, info = jax.tree.map(draw, (weights.frozen, info))
    x = jax.tree.map(draw_inputs, x)

    @jax.jit
    def measured(leaves: list[Any], frozen: Tree) -> Tree:
        whole = jax.tree.unflatten(jax.tree.structure(trained), leaves)._replace(frozen=frozen)
        own = activations(whole, info, x)
        return ravel_pytree(model.apply(whole, info, x))[0], {
            name: own[name] for name, _, _ in layers
        }

    def drawn() -> list[Any]:
        return list(map(draw, jax.tree.leaves(trained)))

    for layer in layers:

        def measure(leaves: list[Any], name: str = layer.activation) -> tuple[Any, Any]:
            outputs, own = measured(leaves, frozen)
            return np.asarray(outputs, float), np.asarray(own[name], float)

        units = measure(drawn())[1].shape[-1]
        wiring = wiring_of(layer, named_arrays(model, trained), units)
        halves = (random.permutation(units) % 2 == side for side in [0, 1] * PROBES)
        changes = [list(_changes(measure, wiring, half, drawn(), drawn())) for half in halves]
        added, activated, leaked, left = np.max(changes, axis=0)
        if not (added > 0 and activated > 0):
            raise _refusal(layer, "its incoming and outgoing weights are not those of its units")
        if not leaked <= ROUNDING * added:
            raise _refusal(
                layer,
                "a fresh unit would move the outputs other than through "
                f"{', '.join(layer.outgoing)}: by a skip connection, a second reader, or a "
                "normalisation across units. Name every reader in outgoing, and after such a "
                "normalisation only its own scale and bias in incoming",
            )
        if not left <= ROUNDING * added:
            raise _refusal(
                layer,
                f"even a silent unit reaches the outputs through {', '.join(layer.outgoing)}, as "
                "after a normalisation. Name the activation that it reads",
            )


def _changes(
    measure: Any, wiring: Wiring, chosen: np.ndarray, old: list[Any], fresh: list[Any]
) -> Iterator[float]:
    """What the chosen units add to the outputs; how fresh incoming weights move their activations,
    and the outputs once they are cut off; and what they add when they are silent."""

    def replaced(leaves: list[Any], side: dict[int, np.ndarray], by: list[Any]) -> list[Any]:
        return [
            np.where(chosen[side[at]], by[at], leaf).astype(leaf.dtype) if at in side else leaf
            for at, leaf in enumerate(leaves)
        ]

    def distance(one: np.ndarray, other: np.ndarray) -> float:
        return abs(one - other).max(initial=0)

    zeros = list(map(np.zeros_like, old))
    cut = replaced(old, wiring.outgoing, zeros)
    before, after = measure(cut), measure(replaced(cut, wiring.incoming, fresh))
    yield distance(measure(old)[0], before[0])
    yield distance(before[1][..., chosen], after[1][..., chosen])
    yield distance(before[0], after[0])
    # Either no weights at all or a low bias silences a unit, whatever norm comes before it.
    lowered = [leaf - 1000 * (leaf.squeeze().ndim < 2) for leaf in zeros]
    left = [0.0]
    for quiet in (zeros, lowered):
        outputs, activations = measure(replaced(old, wiring.incoming, quiet))
        if not activations[..., chosen].any():
            left.append(distance(outputs, measure(replaced(cut, wiring.incoming, quiet))[0]))
    yield np.max(left)


def _listed(places: str | Sequence[str]) -> tuple[str, ...]:
    return (places,) if isinstance(places, str) else tuple(places)


def _refusal(layer: Layer, reason: str) -> InputError:
    return InputError(
        f"the units of {layer.activation!r} cannot be replaced: {reason}. Or leave this layer out "
        "of layers, or use l2_init or shrink_perturb."
    )
