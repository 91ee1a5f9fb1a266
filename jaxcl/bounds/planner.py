"""How many labels a task it takes to reach a given slack."""

import bisect
from math import nan
from typing import Any

import numpy as np

from jaxcl.bounds.definition import SEALED_BOUNDS, Evidence
from jaxcl.bounds.ledger import MAX_COUNT, MAX_TASKS
from jaxcl.bounds.sealed import of_sealed_rows
from jaxcl.bounds.settings import Settings
from jaxcl.errors import InputError, require_count, require_positive


def samples_needed(
    slack: float, risk: float, tasks: int, kl: float = 0.0, *, tuned: bool = False, **settings: Any
) -> int:
    """The fewest examples a task for which the certificate is at most `risk + slack`.

    Args:
        slack: the largest gap between the certificate and the empirical risk, such as 0.01.
        risk: the empirical risk that you expect.
        tasks: the number of tasks.
        kl: the total KL that you expect, over all tasks.
        tuned: tunes the anytime bound to this plan.

            Give `certify` the same `planned_samples`, `planned_risk` and `planned_kl`.
        settings: those of `Settings`.

    >>> samples_needed(slack=0.01, risk=0.05, tasks=365)
    18
    """
    # A sealed bound needs a size, which is what is sought here.
    size = {"planned_samples": 1} if settings.get("bound") in SEALED_BOUNDS else {}
    chosen = Settings().replace(**size | settings)
    if chosen.is_sealed and kl:
        raise InputError(f"{chosen.bound} is for sealed examples, which cost no KL.")
    require_positive("slack", slack)
    require_positive("risk", risk, or_zero=True)
    require_positive("kl", kl, or_zero=True)
    require_count("tasks", tasks, maximum=MAX_TASKS)
    if risk + slack >= chosen.largest_loss:
        raise InputError(
            f"risk + slack is {risk + slack:g}, and no loss is above {chosen.loss_range:g}. "
            "Write 5% as 0.05."
        )
    if tuned and chosen.function.evidence is not Evidence.ROWS:
        raise InputError(f"only anytime can be tuned, not {chosen.bound}.")

    def bound_at(size: int) -> float:
        plan = {"planned_samples": size * tasks, "planned_risk": risk, "planned_kl": kl}
        planned = chosen.replace(**plan) if tuned else chosen
        if planned.is_sealed:
            delta, row = planned.budget().delta * (1 - planned.off_plan), [size * tasks, risk, nan]
            return of_sealed_rows(planned.bound, np.array(row)[:, None], delta, planned.loss_range)
        parameters = planned.parameters(planned.budget().delta)
        return planned.function(risk, kl, size * tasks, tasks, **parameters)

    if (floor := bound_at(MAX_COUNT)) > risk + slack:
        raise InputError(
            f"no sample size gives {chosen.bound} a slack of {slack:g} over {tasks} tasks: it "
            f"stays above {floor - risk:.3g}. Allow more slack or more tasks, or use anytime."
        )
    sizes = range(8 if chosen.bound == "single_kl" else 1, MAX_COUNT + 1)
    return sizes[bisect.bisect_left(sizes, True, key=lambda size: bound_at(size) <= risk + slack)]
