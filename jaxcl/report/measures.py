"""The figures that tables of runs show: their headings, their digits and their means over seeds."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from jaxcl.bounds.certificate import Certificate
from jaxcl.bounds.rounding import SHARE, format_lower, format_upper, with_unit
from jaxcl.report.document import Table

HEADINGS = {
    "empirical_risk": "empirical risk",
    "kl": "KL (nats)",
    "online_risk": "online risk",
    "test_risk": "test risk",
    "lower": "lower bound",
    "certificate": "certificate",
    "eq3": "paper's eq. 3",
    "final_accuracy": "final accuracy",
    "average_incremental_accuracy": "average incremental accuracy",
    "anytime_auc": "anytime accuracy (AUC)",
    "average_loss": "average loss",
    "final_certificate": "final risk at most",
    "forgetting_lower": "forgot at least",
    "forgetting_upper": "forgot at most",
    "gain_lower": "gained at least",
    "gain_upper": "gained at most",
    "forgetting": "forgetting",
    "backward_transfer": "backward transfer",
    "forward_transfer": "forward transfer",
}
OF_GAINS = ("gain_lower", "gain_upper")
OF_THE_FINAL_MODEL = ("final_certificate", "forgetting_lower", "forgetting_upper", *OF_GAINS)
BOUNDS = dict.fromkeys(("certificate", "eq3", *OF_THE_FINAL_MODEL), format_upper)
BOUNDS |= dict.fromkeys(("lower", "forgetting_lower", "gain_lower"), format_lower)
OF_ACCURACIES = (
    *("final_accuracy", "average_incremental_accuracy", "anytime_auc"),
    *("forgetting", "backward_transfer", "forward_transfer"),
)
"""Where there are classes, these are shares whatever the certified loss is."""
OF_A_SEED = ("empirical_risk", "kl", "test_risk", "lower", "certificate", "eq3")
NO_CERTIFICATE = "bound (not a certificate)"


def format_risk(value: float, unit: str) -> str:
    """A figure that was measured, and not proved."""
    return f"{value:,.2%}" if unit == SHARE else with_unit(f"{value:.4g}", unit)


def format_measure(name: str, value: float, unit: str, error: float | None = None) -> str:
    """One of `HEADINGS`, with any standard error or deviation."""
    if name == "kl":
        return f"{value:,.1f}" + ("" if error is None else f" ± {error:,.1f}")
    shown = BOUNDS.get(name, format_risk)(value, unit)
    if error is None or name in BOUNDS:
        return shown
    return f"{shown} ± {format_risk(error, unit).removesuffix(unit).rstrip()}"


def standard_error(values: Sequence[float]) -> float | None:
    """Of the mean. One value has none."""
    return statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else None


def over_seeds(
    seeds: Sequence[Mapping[str, Any]],
) -> tuple[dict[str, float], dict[str, float | None]]:
    """The mean and the standard error of each of `HEADINGS` that every seed has."""
    columns: dict[str, Any] = {name: [seed.get(name) for seed in seeds] for name in HEADINGS}
    known = {name: values for name, values in columns.items() if None not in values}
    means = {name: statistics.fmean(values) for name, values in known.items()}
    return means, {name: standard_error(values) for name, values in known.items()}


def seed_table(
    seeds: Sequence[Mapping[str, Any]], example: Certificate, figures: Sequence[str] = OF_A_SEED
) -> Table:
    """A row for each seed's JSON fields, and one for their mean."""
    means, errors = over_seeds(seeds)
    headings = {name: HEADINGS[name] for name in figures if name in means}
    if not headings:
        return Table([], [])
    if example.predictor == "drawn" and "kl" in headings:
        headings["kl"] = "log-ratio (nats)"
    if "certificate" in headings and not all(seed["certified"] for seed in seeds):
        headings["certificate"] = NO_CERTIFICATE

    def row(label: str, values: Mapping[str, Any], errors: Mapping[str, Any]) -> list[str]:
        return [
            label,
            *(format_measure(n, values[n], example.unit, errors.get(n)) for n in headings),
        ]

    # A table's test risk is exact.
    tested = [None if example.sampling else seed.get("test_risk_standard_error") for seed in seeds]
    rows = [row(str(s["seed"]), s, {"test_risk": e}) for s, e in zip(seeds, tested, strict=True)]
    if len(seeds) > 1:
        rows.append(row("mean", means, errors))
    return Table(["seed", *headings.values()], rows)
