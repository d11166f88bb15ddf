"""Runs each contender in a process of its own, and collects time and peak memory.

A contender is a module-level function. It does its imports and any untimed set-up, and returns a
function without arguments, which is timed. That returns a dict of JSON values for the report.
"""

import importlib
import json
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

Row = dict[str, Any]
READ_AHEAD = 64e6
SLOW_BLAS_SETTINGS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


@dataclass
class Bench:
    folder: Path
    """Where generated data is kept between runs."""
    device: str = "cpu"
    repeats: int = 3
    timeout: float = 600
    only: str = ""
    """A pattern for the cases and, after a space, one for the contenders."""
    rows: list[Row] = field(default_factory=list)

    def wants(self, case: str) -> bool:
        """Whether it is worth making the data for a case."""
        return bool(re.search(self.only.partition(" ")[0], case))

    def cache_only(self, path: Path) -> None:
        """Put a file or folder in the page cache, alone: a full cache makes new memory slow."""
        for file in filter(Path.is_file, self.folder.rglob("*")):
            with file.open("rb", buffering=0) as stream:
                if not file.is_relative_to(path):
                    os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    continue
                while stream.read(1 << 22):
                    pass

    def measure(
        self,
        case: str,
        name: str,
        contender: Callable[..., Any],
        *arguments: Any,
        runs: int = 0,
        storage: tuple[Path, float] | None = None,
    ) -> Row | None:
        """The fastest of some runs, added to the report. None if the contender is not installed.

        Keys of the row that start with "_" are for the suite, and are not reported. `storage` is
        a file to keep out of the page cache, and the bytes a second that reading is held to.
        """
        if not self.wants(case) or not re.search(self.only.partition(" ")[2], name):
            return None
        order = [contender.__module__, contender.__name__, arguments, runs or self.repeats]
        command = [sys.executable, "-m", "benchmarks.harness", json.dumps(order, default=str)]
        environment = {k: v for k, v in os.environ.items() if k not in SLOW_BLAS_SETTINGS}
        environment["GPUPCA_DEVICE"] = self.device
        try:
            done = _run(command, environment, self.timeout, storage)
        except subprocess.TimeoutExpired:
            outcome: Row | None = {"note": f"stopped after {self.timeout:g} s"}
        else:
            failure = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
            outcome = {"note": f"failed: {failure[:200]}"}
            if done.returncode == 0:
                outcome = json.loads(done.stdout.splitlines()[-1])
        shown = "not installed" if outcome is None else outcome.get("seconds", outcome.get("note"))
        print(f"{case}: {name}: {shown}", file=sys.stderr, flush=True)
        return None if outcome is None else self.add(case, name, **outcome)

    def add(self, case: str, name: str, **values: Any) -> Row:
        self.rows.append({"case": case, "contender": name, **values})
        return self.rows[-1]

    def report(self) -> list[Row]:
        """The rows, each with its time as a multiple of the first one's in its case."""
        firsts: dict[str, float] = {}
        rows = [{k: v for k, v in row.items() if not k.startswith("_")} for row in self.rows]
        for row in rows:
            if "seconds" in row:
                row["ratio"] = row["seconds"] / firsts.setdefault(row["case"], row["seconds"])
        return rows


def _run(
    command: list[str], environment: dict[str, str], timeout: float, storage: Any
) -> subprocess.CompletedProcess[str]:
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        if storage:
            threading.Thread(target=_hold_reading, args=(process, *storage), daemon=True).start()
        try:
            outputs = process.communicate(timeout=timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, *outputs)


def _hold_reading(process: subprocess.Popen[str], path: Path, rate: float) -> None:
    """Pause a process whenever it has read further ahead of `rate` than a file system would."""
    watched, credit, read, then = psutil.Process(process.pid), 0.0, 0, time.perf_counter()
    with path.open("rb") as file, suppress(psutil.Error):
        while process.poll() is None:
            total, now = watched.io_counters().read_chars, time.perf_counter()
            credit = min(credit + rate * (now - then), READ_AHEAD) - (total - read)
            if total // path.stat().st_size != read // path.stat().st_size or not read:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            read, then = total, now
            if credit < 0:
                watched.suspend()
                time.sleep(-credit / rate)
                watched.resume()
            time.sleep(0.01)


def table(rows: list[Row]) -> str:
    """Markdown."""
    present = dict.fromkeys(key for row in rows for key in row)
    columns = list(
        dict.fromkeys(
            k for k in ("case", "contender", "seconds", "ratio", *present) if k in present
        )
    )

    def shown(value: Any) -> str:
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    cells = [[c.replace("_", " ") for c in columns], ["---"] * len(columns)]
    cells += [[shown(row.get(column, "")) for column in columns] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells)


def peak_bytes() -> int:
    """Of this process alone: getrusage would report a larger parent's peak."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def _time(module: str, function: str, arguments: list[Any], runs: int) -> Row | None:
    try:
        work = getattr(importlib.import_module(module), function)(*arguments)
    except ModuleNotFoundError:
        return None
    times, peak = [], 0
    # The first run also loads lazy modules and kernels, and faults in fresh memory.
    while len(times) < runs and (len(times) < 2 or sum(times) < 20) and sum(times) < 60:
        start = time.perf_counter()
        outcome = work() or {}
        times.append(time.perf_counter() - start)
        peak = peak or peak_bytes()
    return {"seconds": min(times), "first_run": times[0], "peak_MB": round(peak / 1e6), **outcome}


if __name__ == "__main__":
    print("\n" + json.dumps(_time(*json.loads(sys.argv[1]))))
