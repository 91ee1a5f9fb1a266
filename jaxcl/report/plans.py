"""What `jaxcl plan` prints: how many labels a ledger, or an audit, needs."""

from collections.abc import Sequence

from jaxcl.audit.planner import Need
from jaxcl.audit.rises import Rise
from jaxcl.bounds.rounding import format_estimate
from jaxcl.report.document import Document, Table


def describe_plan(
    each: int, slack: float, risk: float, tasks: int, kl: float, tuned: bool
) -> Document:
    """`each` is what `samples_needed` gave for the other arguments."""
    total = each * tasks
    blocks = [
        f"Label {each:,} examples a task, {total:,} in all. An empirical risk of {risk:g} then "
        f"certifies at most {risk + slack:g}.",
        f"Certify with --planned-samples {total} --planned-risk {risk} --planned-kl {kl}." * tuned,
    ]
    asked = {"slack": slack, "risk": risk, "tasks": tasks, "kl": kl, "tuned": tuned}
    return Document("", blocks, fields={"samples_per_task": each, "samples": total, **asked})


def describe_needs(needs: Sequence[Need], slack: float, tasks: int) -> Document:
    """`needs` is what `labels_needed` gave."""
    headings = ["labels a batch", "expected", f"over {tasks:,} batches", "over a recent window"]
    rows = [
        [
            need.question,
            format_estimate(need.expected, need.unit),
            f"{need.labelled:,}",
            f"{need.labelled_for_recent:,}",
        ]
        for need in needs
    ]
    advice = (
        "One draw serves all the questions, so take the largest figure of those that matter. With "
        "so many labels, each end should lie within the slack of its estimate, if all of them come."
    )
    fields = {"needs": [need._asdict() for need in needs], "slack": slack, "tasks": tasks}
    return Document("", [Table(headings, rows), advice], fields=fields)


def describe_rises(rises: Sequence[Rise]) -> Document:
    """`rises` is what `time_to_alarm` gave."""
    places = {"anywhere": "on any rows"}
    rows = [
        [
            places.get(rise.new_errors, f"on the more {rise.new_errors} half"),
            "more than all" if rise.labelled is None else f"{rise.labelled:,}",
            "too many" if rise.delay is None else f"{rise.delay:,}",
        ]
        for rise in rises
    ]
    table = Table(["new errors", "labels a batch", "batches to the alarm"], rows)
    advice = (
        "Half of such rises take longer than this. Plan for the slowest kind that could happen."
    )
    return Document("", [table, advice], fields={"rises": [rise._asdict() for rise in rises]})
