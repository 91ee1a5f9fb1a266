"""Premise 2 for pretrained weights and features: failed if an overlap is known, else declared."""

from collections.abc import Iterable

from jaxcl.data.dataset import Dataset
from jaxcl.data.origins import is_named_in
from jaxcl.models.pretraining import may_have_seen
from jaxcl.types import UNKNOWN_DATA, Learner, Stream


def failed_by_overlap(
    derived_from: str | None, pretrained_on: Iterable[str | None], what: str
) -> dict[int, str]:
    reasons = (
        f"the data comes from {derived_from}, and the {what} were trained on {seen}"
        for seen in pretrained_on
        if may_have_seen(seen, derived_from) or _names(seen or "", derived_from)
    )
    return {2: reason} if (reason := next(reasons, None)) else {}


def failed_by_pretraining(stream: Stream, learner: Learner) -> dict[int, str]:
    of_features = failed_by_overlap(stream.derived_from, _of_features(stream), "features")
    return of_features | failed_by_overlap(stream.derived_from, [learner.pretrained_on], "weights")


def pretraining_of(stream: Stream, learner: Learner) -> str | None:
    """As in `Provenance`."""
    seen = dict.fromkeys(filter(None, [*_of_features(stream), learner.pretrained_on]))
    return " and on ".join(seen) or None


def _names(seen: str, derived_from: str | None) -> bool:
    """In any spelling. Weights of unknown data may give it away by their own name."""
    data = seen.partition(" (")[0]
    return is_named_in(derived_from, seen if data == UNKNOWN_DATA else data)


def _of_features(stream: Stream) -> tuple[str, ...]:
    dataset = getattr(stream, "dataset", None)
    return dataset.pretrained_on if isinstance(dataset, Dataset) else ()
