"""What a stream over a data set states about itself."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxcl.bounds.premises import SEEN
from jaxcl.data.row_parts import row_keys
from jaxcl.streams.outline import Outline
from jaxcl.streams.tuning import TunedOn

TESTED_ON_SPLIT = "The test risk is on the data's own test split, whose population may differ."
UNTESTED_TASKS = " A task with no example there is tested on some of its own."
POOLED = "The data's own test split is pooled with the rest. --official-test keeps it apart."


class DatasetOutline(Outline):
    @property
    def options(self) -> Mapping[str, Any]:
        return self.stream.identity

    @property
    def scope(self) -> str | None:
        stream = self.stream
        return stream.roles.scope if stream.adds_classes or stream.roles.scope == SEEN else None

    @property
    def boundaries(self) -> bool:
        return self.stream.roles.boundaries

    @property
    def old_classes_compete(self) -> bool:
        return self.stream._old_classes_compete

    @functools.cached_property
    def contents(self) -> str:
        keys = row_keys(self.stream.dataset.x, np.arange(self.stream.examples))
        return hashlib.sha256(keys.tobytes()).hexdigest()

    @property
    def unmixed(self) -> Any:
        return self.stream._unmixed

    @property
    def caveat(self) -> str | None:
        return " ".join(self.stream.caveats) or None

    @property
    def notes(self) -> Sequence[str]:
        stream, split = self.stream, self.stream.dataset.test_ids
        notes = [stream._scenario] * bool(stream._scenario)
        if stream._tests_on_split:
            is_whole = np.isin(stream.pools.test, split).all()
            return [*notes, TESTED_ON_SPLIT + UNTESTED_TASKS * (not is_whole)]
        is_used = split is not None and np.isin(split, np.concatenate(stream.pools[:2])).any()
        return notes + [POOLED] * bool(is_used and not stream.roles.official_test)

    def originals(self, ids: np.ndarray) -> np.ndarray:
        return self.stream._units.originals(ids)

    def certifies_any(self, tuned_on: TunedOn) -> bool:
        ids = self.stream._units.with_relatives(np.concatenate(self.stream.pools[1:]))
        return tuned_on.overlap(self.stream.dataset, ids) > 0
