"""Computes features batch by batch, shows the time left, and saves as it goes."""

import logging
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcl.errors import InputError
from jaxcl.features.cache import FeatureCache
from jaxcl.progress import progress_bar
from jaxcl.threads import count_cores, side_by_side

SAVE_EVERY_SECONDS = 10.0
MOST_THREADS = 16

_log = logging.getLogger(__name__)


class Extraction(NamedTuple):
    """One kind of features, of given examples."""

    name: str
    batches: Callable[[np.ndarray], Iterable[Any]]
    """Shares out the examples with these ids."""
    compute: Callable[[Any], tuple[np.ndarray, np.ndarray]]
    """Gives the ids of one batch's examples, and their features."""
    keys: np.ndarray
    """A hash of each example."""
    identity: str | None
    """All else that changes the features. Without it they are not cached."""
    pretrained_on: str | None
    in_threads: bool = True


def batches_of(size: int) -> Callable[[np.ndarray], list[np.ndarray]]:
    return lambda ids: np.split(ids, range(size, len(ids), size))


def extract(extraction: Extraction, title: str) -> np.ndarray:
    """Every example's features. Equal examples are computed once, and cached ones not at all."""
    keys, firsts, place_of = np.unique(extraction.keys, return_index=True, return_inverse=True)
    cache = None if extraction.identity is None else FeatureCache(extraction.identity)
    features, known = np.empty((len(keys), 0), np.float32), np.zeros(len(keys), bool)

    def keep(places: np.ndarray, rows: np.ndarray) -> None:
        nonlocal features
        if not known.any():
            features = np.empty((len(keys), rows.shape[1]), np.float32)
        features[places], known[places] = rows, True

    for places, rows in cache.read(keys) if cache else ():
        keep(places, rows)
    if known.all():
        return features[place_of]

    saved, saved_at = known.copy(), -SAVE_EVERY_SECONDS

    def save() -> None:
        if cache and (new := known & ~saved).any():
            saved[new] = True
            cache.write(keys[new], features[new])

    cached = ", which are then cached" if cache else ""
    _log.warning("%s: computing %s features%s", title, extraction.name, cached)
    batches, done = extraction.batches(np.sort(firsts[~known])), int(known.sum())
    # A batch for each core uses them better than sharing out each of its operations.
    pays = extraction.in_threads and jax.default_backend() == "cpu"
    threads = min(count_cores(), MOST_THREADS) if pays else 1
    with progress_bar(len(keys), done, "features") as show, side_by_side(threads) as in_turn:
        try:
            for ids, rows in in_turn(extraction.compute, batches):
                if not (finite := np.isfinite(rows).all(1)).all():
                    raise InputError(
                        f"some {extraction.name} features of {title} overflow or are not numbers, "
                        f"as in example {ids[finite.argmin()]}: use other weights."
                    )
                keep(place_of[ids], rows)
                show(done := done + len(ids))
                if time.monotonic() - saved_at >= SAVE_EVERY_SECONDS:
                    save()
                    saved_at = time.monotonic()
        finally:
            save()
    return features[place_of]


def extract_quietly(extraction: Extraction) -> np.ndarray:
    """`extract` for a few examples, with no cache and no progress bar."""
    batches = extraction.batches(np.arange(len(extraction.keys)))
    ids, rows = map(np.concatenate, zip(*map(extraction.compute, batches), strict=True))
    return rows[np.argsort(ids)]
