"""A table's baseline, in a sentence."""

from jaxcl.audit.baseline import Baseline
from jaxcl.report.text import format_risk


def baseline_sentence(baseline: Baseline | None, is_share: bool) -> str:
    if baseline is None:
        return ""

    def against(own: float, model: float) -> str:
        return f"{format_risk(own, is_share)} against the model's {format_risk(model, is_share)}"

    since = f"from task {baseline.first_task:,} on, " * (baseline.first_task > 1)
    sampled = against(baseline.empirical_risk, baseline.model_empirical_risk)
    sentence = (
        f"Baseline (not a certificate): {since}always predicting {baseline.guess} has a risk of "
        f"{sampled} on the same labelled rows"
    )
    if baseline.test_risk is None or baseline.model_test_risk is None:
        return f"{sentence}."
    return f"{sentence}, and {against(baseline.test_risk, baseline.model_test_risk)} on all rows."
