"""An audit's readings as statements, over any windows of its batches."""

import math
from collections.abc import Sequence

import numpy as np

from jaxcl.audit.quantities import Quantity
from jaxcl.audit.readings import Readings
from jaxcl.audit.state import Audit
from jaxcl.audit.statements import Answer
from jaxcl.audit.verdicts import name_of
from jaxcl.bounds.premises import Premise
from jaxcl.errors import InputError, require_choice, require_count

Windows = Sequence[tuple[int, int]]
"""First and last batches, from 0."""
BY_ITSELF = "It holds by itself, and not together with other periods."
FIRST_MONDAY = 4
"""In days from the start of 1970."""


def periods_of(audit: Audit, length: int | str, end: int) -> dict[str, tuple[int, int]]:
    """The first `end` batches, in runs of a length or by the calendar, each under its name."""
    if not isinstance(length, str):
        require_count("tasks", length)
        return {
            str(at // length + 1): (at, min(at + length, end) - 1) for at in range(0, end, length)
        }
    require_choice("period", length, ("week", "month"))
    if not audit.is_calendar:
        raise InputError("this table's times are plain numbers, so give periods a number of tasks.")
    # A late batch stays in its place, and so in the period of the one before it.
    days = np.maximum.accumulate(np.floor(audit.timeline.starts[:end]).astype(int))
    starts = (days - (days - FIRST_MONDAY) % 7 * (length == "week")).astype("datetime64[D]")
    names, firsts = np.unique(
        starts.astype(f"datetime64[{'D' if length == 'week' else 'M'}]"), True
    )
    spans = zip(firsts.tolist(), [*(firsts[1:] - 1).tolist(), end - 1], strict=False)
    return dict(zip(map(str, names), spans, strict=True))


def answers_over(
    audit: Audit,
    readings: Readings,
    premises: tuple[Premise, ...],
    windows: Windows,
    only: Sequence[Quantity] = (),
    alone: bool = False,
) -> list[dict[str, Answer]]:
    """For each window. A question that counts none of its rows is left out."""
    questions, received = audit.questions, audit.received
    answers: list[dict[str, Answer]] = [{} for _ in windows]
    for quantity in (only or readings.asked) if windows else ():
        name, (firsts, lasts) = name_of(quantity, audit), np.array(windows).T
        figures = np.transpose(readings.interval(quantity, firsts, lasts, alone)).tolist()
        for found, (first, last), figure in zip(answers, windows, figures, strict=True):
            lower, estimate, upper, size = figure
            models = {batch.model_id for batch in audit.batches[first : last + 1]}
            # With no label, the estimate would be the model's own confidence.
            is_guess = lower < upper and not received[first : last + 1].any()
            answer = Answer(
                question=name,
                quantity=questions.in_words(name),
                unit=questions.unit_of(name),
                lower=lower,
                estimate=None if is_guess or math.isnan(estimate) else estimate,
                upper=upper,
                first_task=first + 1,
                last_task=last + 1,
                rows=int(size),
                model_id=models.pop() if len(models) == 1 else None,
                delta=questions.delta,
                share=readings.share(quantity, first, alone),
                premises=premises,
                caveats=(BY_ITSELF,) * alone,
            )
            found |= {name: answer} if size else {}
    return answers
