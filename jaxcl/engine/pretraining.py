"""Premise 2 for pretrained weights and features: failed if an overlap is known, else declared."""

from jaxcl.data.dataset import Dataset
from jaxcl.features.overlap import failed_by_overlap
from jaxcl.types import Learner, Stream


def failed_by_pretraining(stream: Stream, learner: Learner) -> dict[int, str]:
    of_features = failed_by_overlap(stream.derived_from, _of_features(stream), "features")
    return of_features | failed_by_overlap(stream.derived_from, [learner.pretrained_on], "weights")


def pretraining_of(stream: Stream, learner: Learner) -> str | None:
    """As in `Provenance`."""
    seen = dict.fromkeys(filter(None, [*_of_features(stream), learner.pretrained_on]))
    return " and on ".join(seen) or None


def _of_features(stream: Stream) -> tuple[str, ...]:
    dataset = getattr(stream, "dataset", None)
    return dataset.pretrained_on if isinstance(dataset, Dataset) else ()
