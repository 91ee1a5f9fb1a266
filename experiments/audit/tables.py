"""The audit studies' results, in Markdown."""

import math

from experiments.audit.coverage import FAULT
from experiments.markdown import markdown

TOGETHER = "all together"
SCENARIOS = {
    "every question": (
        "Every question, with drift, unequal batches, heavy-tailed costs and a late segment"
    ),
    "regression": "A clipped squared loss with heavy tails, and a challenger",
    "three classes": "The gain, balanced accuracy and macro F1 of 3 classes that drift",
    "twelve classes": "The same with 12 classes",
    "lying judge": "Grades, with a judge that gives the worst texts its top score",
    "single look, lying judge": "That judge, in a single look",
    "single look, classes": "The 3 classes, in a single look",
    "single look, exact": "Grades of 0 or 1 and no judge, in a single look",
    "hidden errors": "Half of the most confident 30% are wrong",
    "missing errors": "The same, and four errors in five never get their label",
    "adversary": (
        "An adversary that errs on the least likely rows, and more while the estimate is too low"
    ),
}
FAULTS = {
    "no 1/q": "Not dividing by the chance $q_I$",
    "waiting labels as errors": "An alarm that counts waiting labels as errors",
    "an alarm without shares": "An alarm whose starts do not share δ",
}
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


def sound(results: list[dict]) -> str:
    rows = []
    for scenario, description in SCENARIOS.items():
        failures = {r["statement"]: r["failures"] for r in results if r["scenario"] == scenario}
        alone = max(n for name, n in failures.items() if name.endswith(("lower", "upper")))
        rows.append((description, failures[TOGETHER], alone))
    return markdown(["Scenario", "Failed together", "Failed alone"], rows)


def faults(results: list[dict]) -> str:
    rows = []
    for result in (result for result in results if result["statement"].startswith(FAULT)):
        name = result["statement"].removeprefix(FAULT)
        rows.append((FAULTS.get(name, name.capitalize()), f"{result['failures']:,}"))
    return markdown(["Fault", "Failed"], rows)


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
        (BANK_PERIODS.get(period, period), *(cell(found.get(name)) for name in BANK_QUESTIONS))
        for period, found in results.items()
    )
    return markdown(["Period", *BANK_QUESTIONS.values()], rows)
