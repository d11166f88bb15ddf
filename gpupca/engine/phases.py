"""Where a job's wall time goes: to reading, preparing, solving or finishing.

Between passes one phase is under way, and takes the time. In a pass, threads and workers are in
several at once, so its wall time is shared in proportion to the seconds that they spent in each.
Only the host's clock is asked. A GPU's work therefore counts where the host next waits for it.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import Any

import numpy as np

NAMES = ("reading", "preparing", "solving", "finishing")
READING, PREPARING, SOLVING, FINISHING = range(len(NAMES))


class ThreadSeconds:
    """What the threads of one pass have spent in each phase, added up."""

    def __init__(self) -> None:
        self.totals, self._lock = np.zeros(len(NAMES)), threading.Lock()

    def add(self, phase: int, since: float) -> float:
        """Count this thread's time since an earlier `now()`, and return the present one."""
        until = now()
        with self._lock:
            self.totals[phase] += until - since
        return until

    def call(self, phase: int, work: Callable[..., Any], *arguments: Any) -> None:
        since = now()
        work(*arguments)
        self.add(phase, since)


class Stopwatch:
    """Gives each second of a job to one phase, so that they add up to its wall time."""

    def __init__(self) -> None:
        self.phase, self._since, self._seconds = READING, now(), np.zeros(len(NAMES))

    def lap(self, thread_seconds: np.ndarray | None = None) -> np.ndarray:
        """Count the time since the last lap, and return each phase's total."""
        since, self._since = self._since, now()
        if thread_seconds is not None and thread_seconds.any():
            self._seconds += (self._since - since) * thread_seconds / thread_seconds.sum()
        else:
            self._seconds[self.phase] += self._since - since
        return self._seconds.copy()


_running: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


def now() -> float:
    return perf_counter()


@contextmanager
def stopwatch() -> Iterator[Stopwatch]:
    """A new one, or that of the analysis which this one is a part of."""
    watch = _running.get() or Stopwatch()
    token = _running.set(watch)
    try:
        yield watch
    finally:
        _running.reset(token)


def so_far() -> dict[str, float]:
    """The seconds of the analysis that is running; none if there is no such."""
    watch = _running.get()
    return dict(zip(NAMES, watch.lap().tolist(), strict=True)) if watch else {}


def begin(phase: int, thread_seconds: np.ndarray | None = None) -> None:
    """End the phase that is under way, or the pass whose `thread_seconds` are given."""
    if watch := _running.get():
        watch.lap(thread_seconds)
        watch.phase = phase
