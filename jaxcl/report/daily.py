"""A daily folder's status as plain text."""

from jaxcl.audit.status import Status
from jaxcl.bounds.certificate import format_confidence, format_upper
from jaxcl.report.baseline import baseline_sentence
from jaxcl.report.text import FIRST_WINDOW, aligned, describe_premises, format_risk, wrapped


def describe_status(status: Status, learns: bool) -> str:
    """`learns` is whether the folder trains its own model, which starts with no labels."""
    if status.overall is None or status.recent is None:
        waiting = [f"Samples that wait for their labels: {status.pending}."] * (status.pending > 0)
        return "\n\n".join(["No task has been recorded yet.", *waiting])
    is_share, certified = status.overall.is_share, status.overall.certified
    bound = "certificate" if certified else "bound (not a certificate)"
    rows = [["", "tasks", "labels", "empirical risk", bound]]
    for name, each in {"so far": status.overall, "recent": status.recent}.items():
        figures = format_risk(each.empirical_risk, is_share), format_upper(each.value, is_share)
        rows.append([name, f"{each.first_task} to {each.last_task}", f"{each.samples:,}", *figures])
    notes = [recent_sentence(status)]
    if learns:
        notes.append(FIRST_WINDOW)
    if status.test_risk is not None:
        notes.append(f"The exact risk over all rows is {format_risk(status.test_risk, is_share)}.")
    if certified:
        notes.append(
            "Both certificates cover past predictions, not the latest model or future rows."
        )
    baseline = baseline_sentence(status.baseline, is_share)
    sentences = map(wrapped, [str(status.overall), " ".join(notes).strip(), baseline])
    return "\n\n".join(filter(None, [aligned(rows), *sentences, describe_premises(status.overall)]))


def recent_sentence(status: Status) -> str:
    recent = status.recent
    if recent is None or not recent.certified:
        return ""
    tasks = "task" if recent.tasks == 1 else f"{recent.tasks:,} tasks"
    tasks += f" recorded, up to task {recent.last_task}," * (recent.pending > 0)
    loss = f" ({recent.loss_phrase})" * (recent.clipped_at is not None)
    return (
        f"Within the same {format_confidence(recent.settings.delta)}, over the last {tasks} it is "
        f"at most {format_upper(recent.value, recent.is_share)}{loss}."
    )
