"""What a run fixes before it sees an example: its bounds, and each statement's share of δ.

The seeds of one call share 95% of δ, and the rest waits for seeds that a folder takes later. A
seed gives 40% of its part to the cumulative risk, as much to the final model, and 20% to
forgetting. Where it states a gain, that takes a quarter first. Each of those keeps a tenth for
readings at another number of tasks than was planned.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcl.bounds.budget import kth_share
from jaxcl.bounds.sealed import exact, variance_adaptive
from jaxcl.bounds.settings import Settings, weigh_tasks
from jaxcl.errors import InputError
from jaxcl.losses import ZERO_ONE
from jaxcl.types import Loss, Spec

LATER_SEEDS, USUAL_SEEDS = 0.05, 8
CUMULATIVE, FINAL, FORGETTING = 0.4, 0.4, 0.2
GAIN = 1 / 3
"""Beside those three, and so a quarter of all."""
OFF_PLAN = 0.1


class Design(NamedTuple):
    """All that the choice of bounds rests on."""

    loss: Loss
    spec: Spec
    sizes: np.ndarray
    """How many examples each task will score."""
    weights: np.ndarray | None
    is_fixed: bool
    """Whether each predictor is settled before its examples, and so costs no KL."""
    is_sealed: bool
    has_final: bool
    has_gain: bool
    seeds: int


def sealed_bound(loss: Loss, spec: Spec) -> str:
    """With several labels, an example's 0-1 loss is a mean, and no coin."""
    labels = jax.tree.leaves(jax.eval_shape(spec.padding).y)
    is_coin = loss == ZERO_ONE and sum(leaf.size for leaf in labels) == 1
    return exact.name if is_coin else variance_adaptive.name


def cumulative_settings(given: Mapping[str, Any], design: Design) -> Settings:
    """The user's settings, and where they are silent, the tightest that are valid."""
    sizes, loss = design.sizes, design.loss
    weighting = Settings(weighting=given.get("weighting"))
    each = weigh_tasks(weighting, sizes, design.weights)[1] / sizes
    ratios = each / each[0]
    can_seal = design.is_sealed and design.is_fixed and bool((abs(ratios - 1) < 1e-15).all())
    tightest = sealed_bound(loss, design.spec) if can_seal else Settings.bound
    bound = given.get("bound", tightest)
    defaults: dict[str, Any] = {"bound": bound, "planned_tasks": len(sizes)}
    if bound in (exact.name, variance_adaptive.name):
        if not can_seal or (bound == exact.name and bound != tightest):
            raise InputError(
                f"the bound {bound} is not valid for this run. Drop `bound`: a run takes the "
                f"tightest that is, which here is {tightest}."
            )
        defaults |= {"planned_samples": int(sizes.sum()), "off_plan": OFF_PLAN}
    elif given.get("planned_risk") is not None or (bound == Settings.bound and design.is_fixed):
        # Unequal weights leave the variance of so many equal examples.
        defaults["planned_samples"] = max(round(float(sizes @ ratios**2)), 1)
    settings = Settings().replace(**defaults | dict(given) | {"loss_range": loss.range})
    if {settings.largest_loss, given.get("loss_range", loss.range)} != {loss.range}:
        raise InputError(
            f"a run's loss lies in [0, {loss.range:g}]: give the range in the Loss, and use a "
            "bound for bounded losses."
        )
    share = (1 - LATER_SEEDS) / design.seeds * (CUMULATIVE if design.has_final else 1)
    return settings.replace(share=settings.share * share / (1 + GAIN * design.has_gain))


def later_share(planned: Settings, seeds: int, place: int) -> float:
    """For a folder's `place`-th seed, added later. All its `seeds` would have had `planned`."""
    whole = planned.share * seeds / (1 - LATER_SEEDS)
    return whole * LATER_SEEDS * kth_share(place, USUAL_SEEDS)


def reading_share(cumulative: Settings, statement: float, tasks: int) -> float:
    """The share of δ for a statement that scores old examples again, after so many `tasks`."""
    planned = cumulative.planned_tasks or 1
    reading = 1 - OFF_PLAN if tasks == planned else OFF_PLAN * kth_share(tasks, planned)
    return cumulative.share * statement / CUMULATIVE * reading


def final_settings(cumulative: Settings, bound: str, sizes: np.ndarray) -> Settings:
    """For the final model, on so many sealed examples of each task. `bound` is for equal sizes."""
    kept = {
        n: getattr(cumulative, n) for n in ("delta", "loss_range", "configurations", "two_sided")
    }
    return Settings(
        bound=bound if np.ptp(sizes) == 0 else Settings.bound,
        weighting="task",
        share=reading_share(cumulative, FINAL, len(sizes)),
        planned_tasks=len(sizes),
        planned_samples=int(sizes.sum()),
        **kept,
    )


def paired_delta(cumulative: Settings, statement: float, tasks: int) -> float:
    """For both ends of `FORGETTING` or `GAIN` together."""
    share = reading_share(cumulative, statement, tasks)
    return cumulative.replace(share=share, two_sided=False).budget().delta
