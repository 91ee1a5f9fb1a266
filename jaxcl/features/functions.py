"""Features from a user's function, which is checked for letting examples affect one another."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcl.data.examples import Examples, are_texts
from jaxcl.errors import InputError
from jaxcl.features.cache import keys_of
from jaxcl.features.extraction import Extraction, batches_of

BATCH_SIZE = 64
TRIED = 8
ROUNDING = 0.02
"""A share of the distance between different examples' features. It allows for half precision."""


def of_function(
    function: Callable[[Any], Any], x: Examples, pretrained_on: str | None, cache_as: str | None
) -> Extraction:
    name = cache_as or getattr(function, "__name__", type(function).__name__)
    width = None

    def compute(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nonlocal width
        rows = _as_rows(function(x[ids].tolist() if are_texts(x) else x[ids]), len(ids), name)
        if (width := width or rows.shape[1]) != rows.shape[1]:
            raise InputError(
                f"{name} gives {width:,} features for one batch and {rows.shape[1]:,} for "
                "another. Make it give the same number for every example."
            )
        return ids, rows

    keys = keys_of(x)
    different = np.sort(np.unique(keys, return_index=True)[1])
    tried = different[np.unique(np.linspace(0, len(different) - 1, TRIED).astype(int))]
    together, alone = compute(tried)[1], np.vstack([compute(one)[1] for one in tried[:, None]])
    if _differ(together, alone):
        raise InputError(
            f"{name} gives an example other features alone than in a batch, so bound examples "
            "could leak into training. Make it use no statistic of the batch, no padding and no "
            "randomness: put a network in its evaluation mode."
        )
    identity = cache_as and ascii(("a function", cache_as, width, x.shape[1:], x.dtype.name))
    seen = f"{pretrained_on or 'no data'} (the function {name})"
    return Extraction(name, batches_of(BATCH_SIZE), compute, keys, identity, seen, in_threads=False)


def require_same(extraction: Extraction, features: np.ndarray) -> None:
    """Refuses cached features that the function would not give now."""
    tried = np.unique(np.linspace(0, len(features) - 1, TRIED).astype(int))
    if _differ(extraction.compute(tried)[1], features[tried]):
        raise InputError(
            f"the features that are cached as {extraction.name!r} came from another function. "
            "Give cache_as a new name whenever the function changes."
        )


def _as_rows(output: Any, examples: int, name: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            rows = np.asarray(output, np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} must give a dense array of numbers, not {type(output).__name__} "
            f"({error!s:.200})."
        ) from None
    if rows.shape[:1] != (examples,) or rows.size == 0:
        raise InputError(
            f"{name} gives the shape {rows.shape} for a batch of {examples}. Make it give one row "
            "of features for each example."
        )
    return rows.reshape(examples, -1)


# Values that are not finite are for `extract` to refuse.
@np.errstate(invalid="ignore")
def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = first.astype(float), second.astype(float)
    spread, size = np.linalg.norm(first - first.mean(0)), np.linalg.norm(first)
    return bool(np.linalg.norm(first - second) > ROUNDING * spread + 1e-5 * size)
