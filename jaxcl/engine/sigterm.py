"""SIGTERM, by which a scheduler asks a job to stop. All its processes stop at the same task.

The handler only notes the signal. The processes compare notes between chunks, where their runs are
whole and can be saved.
"""

import ctypes
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax

from jaxcl.engine.processes import in_every_process
from jaxcl.errors import Terminated

STOPPED = "stopped by SIGTERM."

_log = logging.getLogger(__name__)
_received = False


def stop_if_asked(note: str = "") -> None:
    """Raises `Terminated` in every process if any has had a SIGTERM. All of them must call it."""
    if in_every_process(_received).any():
        raise Terminated(f"{STOPPED} {note}".rstrip() if jax.process_index() == 0 else "")


@contextmanager
def deferred() -> Iterator[None]:
    """Leaves a SIGTERM to `stop_if_asked`. A handler of the caller's is called on the way out."""
    is_outermost = signal.getsignal(signal.SIGTERM) not in (_note, _note_or_stop)
    with _handled_by(_note):
        try:
            yield
        except Terminated as stop:
            # Python prints nothing for a SystemExit.
            if is_outermost and str(stop):
                _log.warning("%s", stop)
            raise


@contextmanager
def stops_the_command() -> Iterator[None]:
    """Stops at once, unless there is something to save or there are other processes."""
    with _handled_by(_note_or_stop):
        yield


def _note(*_: object) -> None:
    global _received
    _received = True


def _note_or_stop(*_: object) -> None:
    # Some schedulers send it twice, and the second must not break into the way out.
    is_first = not _received
    _note()
    if is_first and not jax.distributed.is_initialized():
        raise Terminated(STOPPED, is_abrupt=True)


@contextmanager
def _handled_by(handler: Callable[..., None]) -> Iterator[None]:
    global _received
    before = signal.getsignal(signal.SIGTERM)
    # Python lets only the main thread set a handler.
    if threading.current_thread() is not threading.main_thread() or before == signal.SIG_IGN:
        yield
        return
    is_answered = callable(before)
    try:
        with _restoring_the_handler():
            signal.signal(signal.SIGTERM, handler)
            yield
    except Terminated:
        is_answered = True
        raise
    finally:
        # A signal that nothing has answered stays noted, and stops the next run.
        if _received and is_answered and before not in (_note, _note_or_stop):
            _received = False
            if callable(before):
                before(signal.SIGTERM, None)


@contextmanager
def _restoring_the_handler() -> Iterator[None]:
    """Even one from C, such as `jax.distributed`'s, in whose place Python reports the default."""
    address = ctypes.c_void_p
    get = ctypes.PYFUNCTYPE(address, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    put = ctypes.PYFUNCTYPE(address, ctypes.c_int, address)(("PyOS_setsig", ctypes.pythonapi))
    in_python, in_c = signal.getsignal(signal.SIGTERM), get(signal.SIGTERM)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, in_python or signal.SIG_DFL)
        put(signal.SIGTERM, in_c)
