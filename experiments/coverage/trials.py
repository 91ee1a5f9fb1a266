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
    mistaken: "Trial | None" = None
    """The same run, as a planted fault would have recorded it."""


class Outcome(NamedTuple):
    failed: bool
    slack: float
    """The last certificate less the truth. It shows that passing is not vacuous."""


class Scenario(NamedTuple):
    trials: Callable[[int], Iterable[Trial]]
    """Gives so many independent runs, the same ones each time. Scenarios may share it."""
    judge: Callable[[Trial], Outcome]
    sound: bool = True
    """False for a deliberate fault, which the study must catch."""


def whole_ledger(**settings: object) -> Callable[[Trial], Outcome]:
    """Fails at any t if the certificate claims all times, and otherwise at the last."""
    claims = {}

    def judge(trial: Trial) -> Outcome:
        ledger, curve = trial.ledger, bound_curve(trial.ledger, **settings)
        # The curve ends in the certificate. What that claims is the same for all ledgers of a kind.
        kind = ledger.settings, repr(ledger.provenance), ledger.column("weight") is None
        if kind not in claims:
            claims[kind] = certify(ledger, **settings)
            assert claims[kind].certified and np.isclose(claims[kind].uncapped, curve[-1])
        claim = claims[kind]
        choices = {"sample": ledger.samples, "task": np.ones(len(ledger))}
        weights = choices.get(claim.weighting, ledger.column("weight"))
        truth = np.cumsum(weights * trial.true_risks) / np.cumsum(weights)
        slacks = np.minimum(curve, claim.settings.largest_loss) - truth
        return Outcome((slacks.min() if claim.holds_at_all_times else slacks[-1]) < 0, slacks[-1])

    return judge


ANYTIME = whole_ledger()


def mistaken(trial: Trial) -> Outcome:
    return ANYTIME(trial.mistaken)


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
