"""What every scenario returns, and how a failure is counted."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from jaxcl import Ledger, certify
from jaxcl.bounds import bound_curve

DELTA = 0.05


class Trial(NamedTuple):
    """One simulated run."""

    ledger: Ledger
    true_risks: np.ndarray


class Outcome(NamedTuple):
    failed: bool
    slack: float
    """The last certificate less the truth. It shows that passing is not vacuous."""


class Scenario(NamedTuple):
    trials: Callable[[int], Iterable[Trial]]
    """Gives so many independent runs, the same ones each time."""
    judge: Callable[[Trial], Outcome]
    sound: bool = True
    """False for a deliberate fault, which the study must catch."""


def whole_ledger(**settings: object) -> Callable[[Trial], Outcome]:
    """Fails at any t if the certificate claims all times, and otherwise at the last."""

    def judge(trial: Trial) -> Outcome:
        ledger, certificate = trial.ledger, certify(trial.ledger, **settings)
        choices = {"sample": ledger.samples, "task": np.ones(len(ledger))}
        weights = choices.get(certificate.weighting, ledger.column("weight"))
        truth = np.cumsum(weights * trial.true_risks) / np.cumsum(weights)
        failed = truth[-1] > certificate.value
        if certificate.holds_at_all_times:
            failed = (truth > bound_curve(ledger, **settings)).any()
        return Outcome(bool(failed), certificate.value - truth[-1])

    return judge


def moving_window(last: int, **settings: object) -> Callable[[Trial], Outcome]:
    """Fails if the certificate of the last tasks fails after any task."""

    def judge(trial: Trial) -> Outcome:
        slacks = []
        for stop in range(last, len(trial.ledger) + 1):
            rows = slice(stop - last, stop)
            truth = np.average(trial.true_risks[rows], weights=trial.ledger.samples[rows])
            slacks.append(
                certify(trial.ledger, start=rows.start + 1, stop=stop, **settings).value - truth
            )
        return Outcome(min(slacks) < 0, slacks[-1])

    return judge
