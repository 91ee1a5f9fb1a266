"""Tasks that are described in NumPy. A program cannot call the host, so it picks from a stock."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxcl import prng
from jaxcl.limits import require_fits
from jaxcl.types import Key, Tree

MOST_VARIANTS, FEWEST_VARIANTS = 64, 4
STOCK_BYTES = 2**20
"""For each task. Large descriptions get fewer variants."""


def in_advance(describe: Callable[..., Tree], tasks: int, most: int) -> Tree:
    """For each task, several results of `describe(number, random)`, or `None` if it gives none."""

    def variant(number: int, seed: int) -> Tree:
        return describe(number, np.random.RandomState([seed, number]))

    if (first := variant(0, 0)) is NotImplemented:
        return None
    size = max(sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(first)), 1)
    count = min(max(STOCK_BYTES // size, FEWEST_VARIANTS), most)
    require_fits(2 * tasks * count * size, "the tasks' descriptions", "Write draw_description.")
    return (
        _stack([_stack([variant(task, seed) for seed in range(count)]) for task in range(tasks)]),
    )


def of_one_run(describe: Callable[[int], Tree], tasks: int) -> Tree:
    return in_advance(lambda number, _: describe(number), tasks, 1)


def pick(key: Key, number: jax.Array, stock: Tree) -> Tree:
    count = max((leaf.shape[1] for leaf in jax.tree.leaves(stock)), default=1)
    chosen = jax.random.randint(prng.unrolled(key), (), 0, count) if count > 1 else 0
    # The stock is wrapped in a tuple, since a description may itself be `None`.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[number, chosen], stock[0])


def _stack(trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
