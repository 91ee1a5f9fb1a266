"""What the tables and figures show of one entry. Risks are fractions, and δ is 0.05."""

import numpy as np

from experiments.vision.measuring import Entry
from jaxcl.bounds import Certificate, Ledger, Provenance, bound_curve, certify, eq3


def _running_mean(errors: list[int], examples: int) -> np.ndarray:
    return np.cumsum(errors) / (examples * np.arange(1, len(errors) + 1))


def training_error_curve(entry: Entry) -> np.ndarray:
    return _running_mean(entry["sample_errors"], entry["scored_samples"])


def test_error_curve(entry: Entry) -> np.ndarray:
    """The paper's CuL / t, after each task t."""
    return _running_mean(entry["test_errors"], entry["tests"])


def equation_3_curve(entry: Entry) -> np.ndarray:
    """Uncapped, and as in the paper with no allowance for the draws."""
    tasks = np.arange(1.0, len(entry["kl"]) + 1)
    kl = np.cumsum(entry["kl"], dtype=float)
    return eq3(training_error_curve(entry), kl, entry["samples"] * tasks, tasks)


def error_without_noise(entry: Entry) -> float:
    """CuL / T for the posteriors' means, from the diagonal of the matrix of errors."""
    return float(np.mean([row[-1] for row in entry["earlier_test_errors"]])) / entry["tests"]


def last_error(entry: Entry) -> float:
    return entry["last_test_pool_errors"] / entry["test_pool"]


def last_bound(entry: Entry) -> float:
    """Equation 3 is a mean of one term for each task. This is the last task's."""
    tasks, risk = len(entry["kl"]), entry["sample_errors"][-1] / entry["scored_samples"]
    return float(eq3(risk, float(entry["kl"][-1] * tasks), entry["samples"] * tasks, tasks))


def room_for_kl(bound: float, samples: int, tasks: int) -> float:
    """The total KL at which equation 3 reaches `bound`, even with no training error."""
    return float(bound - eq3(0.0, 0.0, samples * tasks, tasks)) * tasks**1.5


def _holdout_ledger(entry: Entry, errors: list[int], examples: int) -> Ledger:
    failed = {int(number): why for number, why in entry["holdout_failed_premises"].items()}
    provenance = Provenance("holdout", loss="0-1", failed_premises=failed)
    # The run's certificate and the last task's are asserted together, so they share δ.
    return Ledger(examples, np.array(errors) / examples, provenance=provenance, configurations=2)


def holdout_ledger(entry: Entry) -> Ledger:
    return _holdout_ledger(entry, entry["holdout_errors"], entry["holdouts"])


def certificate(entry: Entry) -> Certificate:
    return certify(holdout_ledger(entry))


def certificate_curve(entry: Entry) -> np.ndarray:
    return bound_curve(holdout_ledger(entry))


def last_certificate(entry: Entry) -> Certificate:
    errors = [entry["last_holdout_pool_errors"]]
    return certify(_holdout_ledger(entry, errors, entry["holdout_pool"]))
