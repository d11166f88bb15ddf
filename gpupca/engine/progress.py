"""Progress on standard error: a bar for each pass on a terminal, and a few lines in a batch log."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

from gpupca.settings import Settings

SHORTEST_SILENCE, LONGEST_SILENCE = 30.0, 600.0
"""Seconds between a log's lines: a short job gets only its first, and a long one looks alive."""
SILENT_SHARE = 0.25
"""Of the time so far. Lines thin out, so that a job's first hour gets about twenty."""


def say(enabled: bool, text: str) -> None:
    if enabled:
        print(f"gpupca: {text}", file=sys.stderr, flush=True)


class Log:
    """The lines of all the passes that run under one `options` block, as a command's do."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self._started, self._due = settings, monotonic(), SHORTEST_SILENCE

    def say_if_due(self, title: str, share: float) -> None:
        if (elapsed := monotonic() - self._started) < self._due:
            return
        self._due = elapsed + min(max(SILENT_SHARE * elapsed, SHORTEST_SILENCE), LONGEST_SILENCE)
        # A cluster's workers report only once they are done.
        state = f"{share:.0%} done" if share else "under way"
        say(True, f"{title} is {state} after {timedelta(seconds=round(elapsed))}")


_log: Log | None = None


@contextmanager
def reporting(
    settings: Settings, title: str, how: str, total: float
) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes amounts of one pass's work done, from any thread."""
    global _log
    if not settings.progress:
        yield lambda amount: None
        return
    if _log is None or _log.settings is not settings:
        _log = Log(settings)
        say(True, f"starting {title} ({how})")
    log, lock, done, bar = _log, threading.Lock(), 0.0, None
    if sys.stderr.isatty():
        from tqdm import tqdm

        shape = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
        bar = tqdm(total=total, desc=title, bar_format=shape, leave=False)

    def tick(amount: float) -> None:
        nonlocal done
        with lock:
            amount = min(amount, total - done)
            done += amount
            if bar is None:
                log.say_if_due(title, done / total)
            else:
                bar.update(amount)

    try:
        tick(0)
        yield tick
    finally:
        if bar is not None:
            bar.close()
