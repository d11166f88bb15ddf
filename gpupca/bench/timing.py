"""A contender's own process. It reads an order from standard input, and reports after each call.

A contender is a module-level function. It does its imports and any untimed set-up, and returns a
function without arguments, which is timed. That returns a dict of JSON values for the report.
"""

import json
import os
import re
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Work = Callable[[], Row]
OK, MISSING, STOPPED, OUT_OF_MEMORY, FAILED = (
    "ok",
    "not installed",
    "stopped",
    "out of memory",
    "failed",
)
SECONDS_FOR_TWO_CALLS, SECONDS_FOR_MORE = 60, 20
"""A contender that has already taken this long is not called again: warming up no longer shows."""
LONGEST_NOTE = 200
"""Characters of a library's message, which has to fit in a table."""


def peak_bytes() -> int:
    """Of this process alone. On Linux, getrusage would report a larger parent's peak."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def timed_calls(order: dict[str, Any]) -> Iterator[Row]:
    """The figures so far, after each call."""
    try:
        contender = getattr(import_module(order["module"]), order["function"])
        work = contender(*order["arguments"])
    except ModuleNotFoundError as error:
        yield {"status": MISSING, "note": f"needs {str(error.name).partition('.')[0]}"}
        return
    times: list[float] = []
    first: Row = {}
    while _worth_another(times, order["calls"]):
        start = time.perf_counter()
        outcome = work() or {}
        times.append(time.perf_counter() - start)
        # The first call also loads lazy modules and kernels, and faults in fresh memory.
        first = first or {
            "first_run": times[0],
            "whole_process": time.monotonic() - order["started"],
            "peak_MB": round(peak_bytes() / 1e6),
        }
        if times[-1] == min(times):
            yield {"status": OK, "seconds": times[-1], **first, **outcome}


def _worth_another(times: list[float], calls: int) -> bool:
    allowed = SECONDS_FOR_TWO_CALLS if len(times) < 2 else SECONDS_FOR_MORE
    return len(times) < calls and sum(times) < allowed


def _failure(error: Exception) -> Row:
    message = " ".join(str(error).split())[:LONGEST_NOTE] or type(error).__name__
    # torch has no class of its own for the host's memory.
    lacks_memory = re.search("out of memory|allocate memory", message, re.IGNORECASE)
    status = OUT_OF_MEMORY if isinstance(error, MemoryError) or lacks_memory else FAILED
    return {"status": status, "note": message}


def _end_with_parent() -> None:
    """The parent holds standard input open, so this also works if it is killed outright."""
    os.read(0, 1)
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Should the machine run out of memory, Linux ends this process and not another of the user's.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    with os.fdopen(order["reports"], "w") as reports:
        try:
            for row in timed_calls(order):
                print(json.dumps(row), file=reports, flush=True)
        except Exception as error:
            print(json.dumps(_failure(error)), file=reports, flush=True)


if __name__ == "__main__":
    main()
