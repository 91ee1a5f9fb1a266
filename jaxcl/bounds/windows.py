"""Which of a ledger's tasks are certified, and what that choice costs."""

import re

from jaxcl.bounds.budget import kth_share
from jaxcl.bounds.ledger import Ledger
from jaxcl.errors import InputError, require_count

ISO_DAY = re.compile(r"\d{4}-\d\d(-\d\d)?(?!\d)")
MOST_DIGITS = 100
"""In the first task's number. A share of δ for more would be too small to compute with."""


def window(
    ledger: Ledger, last: int | None, start: int | None, stop: int | None, start_fixed: bool
) -> tuple[slice, float]:
    """The rows to certify, and their share of δ."""
    for name, value in {"last": last, "start": start, "stop": stop}.items():
        if value is not None:
            require_count(name, value)
    if last is not None and (start is not None or stop is not None):
        raise InputError("give either last, or start and stop.")
    if start_fixed and start is None:
        raise InputError("start_fixed needs a start: a window of the last tasks is never fixed.")
    stop = len(ledger) if stop is None else int(stop)
    first = max(stop - int(last) + 1, 1) if last is not None else int(start or 1)
    if not first <= stop <= len(ledger):
        raise InputError(f"rows {first} to {stop} are not within the ledger's 1 to {len(ledger)}.")
    if (first, stop) != (1, len(ledger)):
        require_known_order(ledger)
    if start_fixed or (last is None and start is None):
        return slice(first - 1, stop), 1.0
    # A ledger that begins at task 300 has lost its early rows, and still pays for them.
    opening = ledger.task[0]
    if opening.isdecimal() and len(opening) > MOST_DIGITS:
        raise InputError(
            f"the first task's number has more than {MOST_DIGITS} digits, and a window pays for "
            "every task before it. Number the tasks from 1."
        )
    position = first + (max(int(opening) - 1, 0) if opening.isdecimal() else 0)
    return slice(first - 1, stop), kth_share(position)


def require_known_order(ledger: Ledger) -> None:
    labels, doubt = ledger.task, ledger.provenance.order_doubt
    first, last = ISO_DAY.match(labels[0]), ISO_DAY.match(labels[-1])
    if doubt or (first and last and first[0] > last[0]):
        doubt = doubt or f"the first is {labels[0]}, and the last {labels[-1]}"
        raise InputError(
            f"the order of the tasks is in doubt, so a window could take the wrong ones: {doubt}. "
            "Give the ledger one column that orders them, with task numbers or dates like "
            "2026-03-05, and remove or mend any that disagrees. Or certify the whole ledger."
        )
