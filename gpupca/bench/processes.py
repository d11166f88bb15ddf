"""Runs a contender in a process of its own, under limits on its time and memory."""

import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any

import psutil

from gpupca.backend import resources
from gpupca.bench import timing
from gpupca.bench.timing import FAILED, LONGEST_NOTE, OK, OUT_OF_MEMORY, STOPPED, Row
from gpupca.stopping import tidying

WATCH_SECONDS = 0.02
"""Between looks at a process's memory. A look takes some 50 µs from the contender."""
SECONDS_TO_DIE = 1
"""A killed process is gone by then, unless it waits for a stalled file system."""
THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
"""Peers follow these and gpupca does not, so a site's value of 1 would hold back the peers only."""
SLOW_BLAS_SETTINGS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
"""They keep OpenBLAS from its best kernels."""


@dataclass(frozen=True)
class Limits:
    """What each contender may use."""

    seconds: float
    device: str = "cpu"
    memory: int = field(default_factory=resources.default_budget)
    """Resident bytes. A limit on the address space would break torch and CUDA."""
    threads: int = field(default_factory=resources.thread_count)


def measure(
    contender: Callable[..., Any],
    arguments: Sequence[Any],
    calls: int,
    limits: Limits,
    on_watch: Callable[[psutil.Process], None] = lambda process: None,
) -> Row:
    """The contender's `status`, with its figures if it finished a call and otherwise a `note`.

    Only JSON passes between the processes, and an open file arrives as a path to it. `on_watch`
    is called at each look at the process.
    """
    files = [argument.fileno() for argument in arguments if isinstance(argument, io.IOBase)]
    arguments = list(map(sendable, arguments))
    order = {"module": contender.__module__, "function": contender.__name__, "calls": calls}
    with tempfile.TemporaryFile() as reports, tempfile.TemporaryFile() as errors:
        order |= {"arguments": arguments, "reports": reports.fileno(), "started": time.monotonic()}
        # In a session of its own, one signal reaches all that the contender has started.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", timing.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            bufsize=0,
            pass_fds=[reports.fileno(), *files],
            env=_environment(limits),
            start_new_session=True,
        )
        with process, tidying(lambda: _end_session(process)):
            assert process.stdin is not None
            # Not on the command line, where other users could read a URL's credentials.
            with suppress(BrokenPipeError):
                process.stdin.write(json.dumps(order, default=str).encode() + b"\n")
            breach = _watch(process, limits, on_watch)
        rows = [json.loads(line) for line in _whole_lines(reports)]
        finished = [row for row in rows if row["status"] == OK]
        if finished and (finished[-1]["peak_MB"] or 0) > round(limits.memory / 1e6):
            return _over_memory(limits)
        if finished and rows[-1]["status"] != FAILED:
            # A limit that only a repeated call met takes nothing from the calls before it.
            return finished[-1]
        return rows[-1] if rows else breach or _death(process.returncode, errors)


def sendable(argument: Any) -> Any:
    return f"/dev/fd/{argument.fileno()}" if isinstance(argument, io.IOBase) else argument


def _environment(limits: Limits) -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if name not in SLOW_BLAS_SETTINGS}
    own |= dict.fromkeys(THREAD_SETTINGS, str(limits.threads))
    own |= {"PYTHONPATH": os.pathsep.join(sys.path), "GPUPCA_DEVICE": limits.device}
    if (number := limits.device.partition(":")[2]).isdigit():
        # Peers take the first GPU that they see.
        visible = own.get("CUDA_VISIBLE_DEVICES")
        own["CUDA_VISIBLE_DEVICES"] = visible.split(",")[int(number)] if visible else number
        own["GPUPCA_DEVICE"] = "cuda"
    return own


def _watch(
    process: subprocess.Popen[bytes], limits: Limits, on_watch: Callable[[psutil.Process], None]
) -> Row | None:
    """Wait until the process ends, or return the limit that it has broken."""
    deadline, watched = time.monotonic() + limits.seconds, psutil.Process(process.pid)
    while process.poll() is None:
        if time.monotonic() > deadline:
            return {"status": STOPPED, "note": f"no result after {limits.seconds:g} s"}
        with suppress(psutil.NoSuchProcess):
            if watched.memory_info().rss > limits.memory:
                return _over_memory(limits)
            on_watch(watched)
        time.sleep(WATCH_SECONDS)
    return None


def _end_session(process: subprocess.Popen[bytes]) -> None:
    # macOS refuses to signal a group whose members have all ended.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    # A container may have nothing else that would collect it.
    with suppress(subprocess.TimeoutExpired):
        process.wait(SECONDS_TO_DIE)


def _over_memory(limits: Limits) -> Row:
    return {"status": OUT_OF_MEMORY, "note": f"needs over {limits.memory / 1e6:,.0f} MB"}


def _death(code: int, errors: IO[bytes]) -> Row:
    """For a process that ended without a report."""
    if code == -signal.SIGKILL:
        return {"status": OUT_OF_MEMORY, "note": "killed from outside, as when memory runs out"}
    cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
    last_words = "; ".join([str(cause), *_whole_lines(errors)[-1:]])
    return {"status": FAILED, "note": last_words[:LONGEST_NOTE]}


def _whole_lines(file: IO[bytes]) -> list[str]:
    """A process that is killed may leave half a line."""
    file.seek(0)
    return file.read().decode(errors="replace").split("\n")[:-1]
