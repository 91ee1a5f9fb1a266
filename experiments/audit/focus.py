"""Each question's width on Bank Marketing, with each question in focus."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from examples import bank_audit
from experiments.audit.simulation import Batch, audited, so_far
from jaxcl.audit.questions import Questions
from jaxcl.audit.readings import Readings

ASKED = {
    "positive": "yes",
    "segment": "contact",
    "cost": {"false_positive": 1, "false_negative": 4},
}
FOCUSES = ("none", "error", "gain", "precision", "recall", "f1", "cost", "segment")


def study(path: Path, runs: int) -> Iterator[dict]:
    """The model and the labels a month are those of the example."""
    batches = []
    for month, _, _ in bank_audit.predictions(pd.read_csv(path)):
        flagged = (month.prediction == "yes").to_numpy()
        rows = {"prediction": 1.0 - flagged, "doubt": 1 - month.confidence.to_numpy()}
        rows |= {"cost": 1.0 * flagged, "missed_cost": 4.0 * ~flagged}
        rows["segment 0"] = 1.0 * (month.contact == "cellular").to_numpy()
        labels = 1.0 * (month.label != "yes").to_numpy()
        batches.append(Batch(rows, labels, bank_audit.labels_for(month)))
    for focus in FOCUSES:
        questions = Questions(**ASKED, focus=focus)
        readings = Readings.of(evidence := audited(questions, batches, runs), questions)
        widths = dict[str, list[float]]()
        for quantity in readings.asked:
            lower, _, upper, _ = readings.interval(quantity, *so_far(evidence))
            widths.setdefault(quantity.question, []).append((upper - lower).mean())
        yield {"focus": focus} | {
            name: round(100 * np.mean(each), 2) for name, each in widths.items()
        }
