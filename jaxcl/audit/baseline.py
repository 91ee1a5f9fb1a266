"""How a table's model compares with a constant guess. It is a measurement, not a certificate."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcl.bounds.certification import task_weights
from jaxcl.bounds.ledger import Ledger
from jaxcl.bounds.named_losses import POWERS, loss_name
from jaxcl.bounds.premises import BLOCKS

SAMPLE_RISK, EXACT_RISK = "baseline_empirical_risk", "baseline_test_risk"
GUESSES = {
    "0-1": "the commonest earlier label",
    "absolute": "the median of earlier labels",
    "squared": "the mean of earlier labels",
}


class Baseline(NamedTuple):
    """Each risk is over the same tasks and rows as the model's, and has the same weights."""

    guess: str
    first_task: int
    """Above 1 in a folder whose earlier tasks were not guessed."""
    empirical_risk: float
    model_empirical_risk: float
    test_risk: float | None
    model_test_risk: float | None

    @classmethod
    def of(cls, ledger: Ledger, metrics: Mapping[str, np.ndarray]) -> "Baseline | None":
        """`None` if no task was guessed, or if the model was scored by a loss of the user's."""
        largest = ledger.settings.loss_range
        guesses = {loss_name(n, largest if n in POWERS else None): g for n, g in GUESSES.items()}
        guess = guesses.get(str(ledger.provenance.loss))
        # In blocks, the model is scored on only some of the rows that were guessed.
        guess = None if ledger.provenance.protocol == BLOCKS else guess
        if guess is None or np.isnan(metrics.get(SAMPLE_RISK, np.zeros(0))).all():
            return None
        return cls.over(guess, metrics, task_weights(ledger))

    @classmethod
    def over(cls, guess: str, metrics: Mapping[str, np.ndarray], weights: np.ndarray) -> "Baseline":
        known = ~np.isnan(metrics[SAMPLE_RISK])
        weights, unknown = weights[known], np.full(len(known), np.nan)
        own, model, exact, model_exact = (
            float(np.average(metrics.get(name, unknown)[known], weights=weights))
            for name in (SAMPLE_RISK, "empirical_risk", EXACT_RISK, "test_risk")
        )
        tested = (None, None) if np.isnan(exact + model_exact) else (exact, model_exact)
        return cls(guess, int(known.argmax()) + 1, own, model, *tested)

    def as_dict(self) -> dict[str, Any]:
        return self._asdict() | {"certified": False}
