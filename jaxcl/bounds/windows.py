"""Which of a ledger's tasks are certified, and what that choice costs."""

from jaxcl.bounds.ledger import Ledger
from jaxcl.errors import InputError, require_count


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
    stop = len(ledger) if stop is None else stop
    first = max(stop - last + 1, 1) if last is not None else start or 1
    if not first <= stop <= len(ledger):
        raise InputError(f"rows {first} to {stop} are not within the ledger's 1 to {len(ledger)}.")
    if start_fixed or (last is None and start is None):
        return slice(first - 1, stop), 1.0
    # A ledger that begins at task 300 has lost its early rows, and still pays for them.
    opening = ledger.task[0]
    position = first + (max(int(opening) - 1, 0) if opening.isdecimal() else 0)
    return slice(first - 1, stop), 1 / (position * (position + 1))
