"""How a process ends when a user or a batch scheduler tells it to.

It tidies up and exits from within the signal's handler. An exception could not be trusted with
that: raised at an arbitrary line, it leaves a library's lock held, or a finalizer swallows it.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

WARNINGS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
"""What schedulers send shortly before a job's time is up."""
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, *WARNINGS)
PATIENCE_SECONDS = 5
"""For tidying up, which may wait for a cluster. SLURM sends SIGKILL after 30."""

_chores: list[Callable[[], object]] = []
# What a parent is writing is not its child's to remove.
os.register_at_fork(after_in_child=_chores.clear)


def take_signals() -> list[signal.Signals]:
    """Handle those that would kill the process outright, and return them.

    Signals that the program ignores, as under nohup, or that it handles itself stay as they are.
    """
    fatal = [number for number, handler in _handlers().items() if handler is signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, _stop)
    return fatal


@contextmanager
def tidying(chore: Callable[[], object]) -> Iterator[None]:
    """Do `chore` when the block ends, even if a signal ends the process within it."""
    _chores.append(chore)
    taken = take_signals()
    try:
        yield
    finally:
        try:
            chore()
        finally:
            with suppress(ValueError):  # In a forked child.
                _chores.remove(chore)
            for number in taken:
                signal.signal(number, signal.SIG_DFL)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off the program's own handlers, such as Ctrl-C's exception, until the block ends.

    This is for calls to xarray, whose file locks stay held if one of those raises.
    """
    own = {n: handler for n, handler in _handlers().items() if callable(handler)}
    own = {n: handler for n, handler in own.items() if handler is not _stop}
    arrived = []
    for number in own:
        signal.signal(number, lambda number, frame: arrived.append(number))
    try:
        yield
    finally:
        for number, handler in own.items():
            signal.signal(number, handler)
        for late in arrived:
            signal.raise_signal(late)


def _handlers() -> dict[signal.Signals, Any]:
    """Empty outside the main thread, which alone runs handlers and may set them."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    return {number: signal.getsignal(number) for number in STOP_SIGNALS}


def _stop(number: int, frame: Any) -> NoReturn:
    status = 128 + number
    threading.Timer(PATIENCE_SECONDS, os._exit, [status]).start()
    for chore in _chores[::-1]:
        with suppress(Exception):
            chore()
    reason = "interrupted" if number == signal.SIGINT else "terminated"
    # The signal may have come in the middle of a print, and the terminal may be gone.
    with suppress(OSError):
        os.write(2, f"gpupca: {reason}\n".encode())
    os._exit(status)
