"""The share of δ for each window of an audit, by the batch with which it starts."""

from jaxcl.bounds.budget import kth_share

FIRST, VERSIONS, ANY = 0.5, 0.1, 0.4
"""For the window of all batches, for those that start with a new model, and for every start."""
WITHIN_HORIZON = 0.9
USUAL_VERSIONS = 4


def window_share(start: int, horizon: int, change: int | None = None) -> float:
    """For windows that start with batch `start`, from 1, which brings the `change`-th new model.

    It is known before that batch is drawn, and is as large at the horizon as on the second day.
    """
    spread = WITHIN_HORIZON / horizon
    if start > horizon:
        spread = (1 - WITHIN_HORIZON) * kth_share(start - horizon, horizon)
    new_model = 0 if change is None else kth_share(change, USUAL_VERSIONS)
    return FIRST * (start == 1) + VERSIONS * new_model + ANY * spread
