"""Turns any exception into one line and an exit status."""

import os
import sys
from contextlib import suppress

from jaxcl.errors import InputError, RunError

BAD_INPUT, RUN_FAILED, INTERRUPTED = 2, 3, 130


def explain(error: Exception) -> tuple[int, str]:
    from jaxcl.limits import is_out_of_memory, out_of_memory_message  # Slow to import.

    if is_out_of_memory(error):
        remedy = "Use a smaller model or --batch-size. With several seeds, lower --runs-at-once."
        return RUN_FAILED, out_of_memory_message(remedy)
    if isinstance(error, InputError | RunError):
        return BAD_INPUT if isinstance(error, InputError) else RUN_FAILED, str(error)
    if isinstance(error, BrokenPipeError):
        return RUN_FAILED, "the output was closed before all was written. What was saved stands."
    if isinstance(error, OSError) and error.filename is not None:
        return BAD_INPUT, f"cannot use {error.filename!s:.300}: {error.strerror}."
    if isinstance(error, OSError) and error.strerror:
        return RUN_FAILED, f"cannot read or write: {error.strerror}. What was saved stands."
    if isinstance(error, MemoryError):
        return RUN_FAILED, "there is not enough memory. Use a smaller input, or smaller sizes."
    cause = " ".join(str(error).split())[:300]
    return RUN_FAILED, (
        f"unexpected {type(error).__name__}: {cause} (python -X dev -m jaxcl shows where)."
    )


def leave(status: int, message: str) -> int:
    with suppress(OSError):
        if message:
            print(f"jaxcl: {message}", file=sys.stderr)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            # Python flushes again as it exits, and would then change the status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return status
