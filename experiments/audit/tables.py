"""The audit studies' results, in Markdown."""

import math

from experiments.markdown import markdown

MODELS = {
    "MNIST": "An MLP on MNIST",
    "Fashion-MNIST": "An MLP on Fashion-MNIST",
    "Elec2": "Weekly boosted trees on Elec2",
    "half-normal errors": "Half-normal absolute errors, in a range of 10 deviations",
}
SPOILED = {
    "shuffled": "With confidences shuffled",
    "reversed": "in reverse order",
    "1 − own": "as 1 − confidence",
}
BANK_QUESTIONS = {
    "error": "Error",
    "precision": "Precision",
    "recall": "Recall",
    "contact=cellular": "Error on `contact=cellular`",
}
BANK_PERIODS = {"so far": "All 25 months", "recent": "The last 6"}


def savings(results: list[dict]) -> str:
    rows = []
    for data, model in MODELS.items():
        own, *others = (result for result in results if result.get("data") == data)
        spoiled = {other["confidences"]: f"{other['labels_saved']:.2f}" for other in others}
        slacks = (f"{100 * own[name]:.2f}" for name in ("slack_of_anytime", "slack"))
        cells = [model, f"{own['labels']:,}", f"{100 * own['truth']:.1f}", *slacks]
        rows.append(
            [*cells, f"**{own['labels_saved']:.2f}**", *(spoiled.get(s, "") for s in SPOILED)]
        )
    headings = "Model", "Labels", "Truth", "Slack of `anytime`", "Slack", "Saved"
    return markdown([*headings, *SPOILED.values()], rows)


def bank(results: dict) -> str:
    """For the `exact.json` that examples/bank_audit.py writes."""

    def cell(figures: dict | None) -> str:
        if figures is None:
            return ""
        exact = f"**{100 * figures['exact']:.1f}**"
        if math.isclose(figures["lower"], figures["upper"], abs_tol=1e-4):
            return f"{exact}, exact"
        lower, upper = math.floor(1000 * figures["lower"]), math.ceil(1000 * figures["upper"])
        return f"{exact} in {lower / 10}–{upper / 10}"

    rows = (
        (heading, *(cell(results[period].get(name)) for name in BANK_QUESTIONS))
        for period, heading in BANK_PERIODS.items()
    )
    return markdown(["Period", *BANK_QUESTIONS.values()], rows)
