"""Premise 2 fails where pretrained weights are known to have seen the data."""

from collections.abc import Iterable

from jaxcl.data.origins import is_named_in
from jaxcl.models.pretraining import may_have_seen
from jaxcl.types import UNKNOWN_DATA


def failed_by_overlap(
    derived_from: str | None, pretrained_on: Iterable[str | None], what: str
) -> dict[int, str]:
    reasons = (
        f"the data comes from {derived_from}, and the {what} were trained on {seen}"
        for seen in pretrained_on
        if may_have_seen(seen, derived_from) or _names(seen or "", derived_from)
    )
    return {2: reason} if (reason := next(reasons, None)) else {}


def _names(seen: str, derived_from: str | None) -> bool:
    """In any spelling. Weights of unknown data may give it away by their own name."""
    data = seen.partition(" (")[0]
    return is_named_in(derived_from, seen if data == UNKNOWN_DATA else data)
