"""How soon a better challenger is proved, and a rise in the error caught."""

import numpy as np

from experiments.audit.models import Scored
from experiments.audit.simulation import Batch, alarmed, audited, cut, so_far
from jaxcl.audit.guesses import DEFAULT_DOUBT
from jaxcl.audit.quantities import Quantity
from jaxcl.audit.questions import Questions
from jaxcl.audit.readings import Readings

CHALLENGE_BATCHES, CHALLENGE_LABELS = 10, 300
QUIET_DAYS, LOUD_DAYS, ROWS_A_DAY, LABELS_A_DAY = 365, 30, 400, 36
BEFORE, AFTER, THRESHOLD = 0.10, 0.25, 0.125


def challenge(champion: Scored, challenger: Scored, runs: int) -> dict:
    """With every default: the error is certified too, and δ = 0.05 covers all statements."""
    questions = Questions(challenger="challenger")
    rows = {
        "prediction": champion.prediction,
        "challenger": challenger.prediction,
        "doubt": 1 - champion.confidence,
    }
    size, labelled = len(champion.label) // CHALLENGE_BATCHES, CHALLENGE_LABELS // CHALLENGE_BATCHES
    evidence = audited(questions, cut(rows, champion.label, size, labelled), runs)
    interval = Readings.of(evidence, questions).interval(Quantity("challenger"), *so_far(evidence))
    return {
        "runs": runs,
        "labels": int(evidence.edges[-1]),
        "champion_error": champion.error,
        "challenger_error": challenger.error,
        "disagreement": float(np.mean(champion.prediction != challenger.prediction)),
        "proved": int((interval.upper < 0).sum()),
    }


def jump(runs: int) -> dict:
    """With every default, and no confidence."""
    questions = Questions(alarm_above=THRESHOLD)
    rows = {"prediction": np.zeros(ROWS_A_DAY), "doubt": np.full(ROWS_A_DAY, DEFAULT_DOUBT)}
    random = np.random.default_rng(0)
    days = (
        Batch(rows, 1.0 * (random.permutation(ROWS_A_DAY) < error * ROWS_A_DAY), LABELS_A_DAY)
        for error in [BEFORE] * QUIET_DAYS + [AFTER] * LOUD_DAYS
    )
    raised = alarmed(Readings.of(audited(questions, days, runs), questions), THRESHOLD)
    after = raised[:, QUIET_DAYS:]
    delays = np.where(after.any(1), after.argmax(1) + 1, LOUD_DAYS + 1)
    return {
        "runs": runs,
        "false_alarms": int(raised[:, :QUIET_DAYS].any(1).sum()),
        "missed": int((~after.any(1)).sum()),
        "median_days": float(np.median(delays)),
        "ninth_decile_days": float(np.quantile(delays, 0.9)),
    }
