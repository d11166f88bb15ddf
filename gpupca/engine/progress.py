"""Progress on standard error: a bar on a terminal, plain lines in a batch log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LINE_INTERVAL = 30.0
"""Seconds between the lines of one long pass."""


def say(enabled: bool, text: str) -> None:
    if enabled:
        print(f"gpupca: {text}", file=sys.stderr, flush=True)


@contextmanager
def reporting(enabled: bool, title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes amounts of work done, from any thread."""
    if not enabled:
        yield lambda amount: None
        return
    lock, start = threading.Lock(), time.monotonic()
    done, last_line, bar = 0.0, start, None
    if sys.stderr.isatty():
        from tqdm import tqdm

        shape = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
        bar = tqdm(total=total, desc=title, bar_format=shape, leave=False)

    def tick(amount: float) -> None:
        nonlocal done, last_line
        with lock:
            amount = min(amount, total - done)
            done += amount
            if bar is not None:
                bar.update(amount)
            elif time.monotonic() - last_line > LINE_INTERVAL:
                last_line = time.monotonic()
                say(True, f"{title}: {done / total:.0%} after {last_line - start:.0f} s")

    try:
        yield tick
    finally:
        if bar is not None:
            bar.close()
    say(bar is None, f"{title} took {time.monotonic() - start:.2f} s")
