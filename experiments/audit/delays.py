"""The planner's delay to an alarm, beside that of whole audits with a quiet past."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from experiments.audit.simulation import Batch, alarmed, audited
from jaxcl import daily
from jaxcl.audit.questions import Questions
from jaxcl.audit.readings import Readings

ROWS_A_DAY, QUIET_DAYS, LONGEST_WAIT = 600, 100, 70
RISES = (
    {"before": 0.017, "after": 0.103, "alarm_above": 0.05, "labelled": 30, "place": "anywhere"},
    {"before": 0.017, "after": 0.103, "alarm_above": 0.05, "labelled": 30, "place": "confident"},
    {"before": 0.1, "after": 0.2, "alarm_above": 0.125, "labelled": 60, "place": "doubtful"},
)


def day(random: np.random.Generator, rows: int, rise: dict, has_risen: bool) -> tuple:
    """The doubts of a calibrated model, and which rows are wrong."""
    doubt = random.beta(0.3, 0.3 * (0.5 / rise["before"] - 1), rows) / 2
    is_wrong, is_sure = random.random(rows) < doubt, doubt < np.median(doubt)
    is_open = (
        ~is_wrong & {"anywhere": True, "confident": is_sure, "doubtful": ~is_sure}[rise["place"]]
    )
    chance = has_risen * (rise["after"] - rise["before"]) / is_open.mean()
    return doubt, is_wrong | (is_open & (random.random(rows) < chance))


def study(runs: int) -> Iterator[dict]:
    for rise in RISES:
        random, questions = np.random.default_rng(0), Questions(alarm_above=rise["alarm_above"])
        doubt, is_wrong = day(random, 10 * ROWS_A_DAY, rise, False)
        typical = pd.DataFrame({"prediction": 0, "confidence": 1 - doubt, "label": 1 * is_wrong})
        options = {name: rise[name] for name in ("alarm_above", "labelled")}
        plan = daily.time_to_alarm(typical, rise["after"], confidence="confidence", **options)
        days = (
            day(random, ROWS_A_DAY, rise, n >= QUIET_DAYS) for n in range(QUIET_DAYS + LONGEST_WAIT)
        )
        batches = (
            Batch({"prediction": 0 * doubt, "doubt": doubt}, 1.0 * is_wrong, rise["labelled"])
            for doubt, is_wrong in days
        )
        readings = Readings.of(audited(questions, batches, runs), questions)
        raised = alarmed(readings, rise["alarm_above"])[:, QUIET_DAYS:]
        delays = np.where(raised.any(1), raised.argmax(1) + 1, LONGEST_WAIT + 1)
        (planned,) = (each.delay for each in plan if each.new_errors == rise["place"])
        yield rise | {"runs": runs, "planned": planned, "simulated": float(np.median(delays))}
