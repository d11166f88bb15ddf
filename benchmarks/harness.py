"""A suite's run: its data, the contenders that are asked for, and their rows.

The processes, the peers and the reference are those of `gpupca bench`, in `gpupca.bench`.
"""

import json
import mmap
import os
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from gpupca.bench import processes, timing
from gpupca.bench.timing import Row

READ_AHEAD = 64e6
"""Bytes that a file system would have fetched while the reader was busy."""
REFERENCE_SECONDS = 3600
WARMED_BYTES = 3 << 30
"""More than a job on one of the large files takes."""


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
    tasks: dict[Path, Path] = field(default_factory=dict)
    has_large_files: bool = False

    def wants(self, case: str, name: str | None = None) -> bool:
        """Whether it is worth making the data for a case, or for one contender in it."""
        cases, _, names = self.only.partition(" ")
        return bool(re.search(cases, case) and (name is None or re.search(names, name)))

    def cache_only(self, path: Path) -> None:
        """Put a file or folder in the page cache, alone: a full cache makes new memory slow."""
        self.has_large_files = True
        for file in filter(Path.is_file, self.folder.rglob("*")):
            with file.open("rb", buffering=0) as stream:
                if not file.is_relative_to(path):
                    os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    continue
                while stream.read(1 << 22):
                    pass

    def task(self, path: Path) -> Path:
        """What the contenders of `gpupca.bench` take in place of a field's own path."""
        # A contender's process imports this module, and must not pay for these.
        from gpupca.backend import resources
        from gpupca.bench.survey import task_of
        from gpupca.bench.task import Opening

        if path not in self.tasks:
            self.tasks[path] = self.folder / f"{path.name}.task"
            task_of(Opening(str(path), {}, []), resources.thread_count()).save(self.tasks[path])
        return self.tasks[path]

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
        if not self.wants(case, name):
            return None
        if self.has_large_files:
            _warm_memory()
        limits = processes.Limits(self.timeout, self.device, psutil.virtual_memory().total)
        watch = [SlowStorage(*storage)] if storage else []
        row = processes.measure(contender, arguments, runs or self.repeats, limits, *watch)
        status = row.pop("status")
        if status != timing.OK:
            row["note"] = f"{status}: {row['note']}"
        print(f"{case}: {name}: {row.get('seconds', row.get('note'))}", file=sys.stderr, flush=True)
        return None if status == timing.MISSING else self.add(case, name, **row)

    def score(self, case: str, path: Path, modes: int) -> None:
        """Add each contender's largest relative error against float64."""
        from gpupca.bench.reference import largest_error

        for row in self.rows:
            if row["case"] == case and "_eigenvalues" in row:
                row["error"] = largest_error(row["_eigenvalues"], self.reference(path, modes))

    def reference(self, path: Path, modes: int) -> list[float]:
        """The eigenvalues in float64, which are kept beside the data."""
        from gpupca.bench.reference import reference

        cached = self.folder / f"{path.name}.{modes}.json"
        if not (cached.exists() and cached.stat().st_mtime > path.stat().st_mtime):
            limits = processes.Limits(REFERENCE_SECONDS)
            exact = processes.measure(reference, [self.task(path), modes, limits.memory], 1, limits)
            if exact["status"] != timing.OK:
                raise RuntimeError(f"{path}: the reference: {exact['status']}: {exact['note']}")
            cached.write_text(json.dumps(exact["_eigenvalues"]))
        return json.loads(cached.read_text())

    def add(self, case: str, name: str, **values: Any) -> Row:
        self.rows.append({"case": case, "contender": name, **values})
        return self.rows[-1]

    def report(self, earlier: list[Row] | None = None) -> list[Row]:
        """The rows, each with its time as a multiple of the first one's in its case.

        They take the places of the `earlier` rows of the same case and contender.
        """
        cases: dict[str, dict[str, Row]] = {}
        for row in (*(earlier or ()), *self.rows):
            own = {key: value for key, value in row.items() if not key.startswith("_")}
            cases.setdefault(row["case"], {})[row["contender"]] = own
        for contenders in cases.values():
            timed = [row for row in contenders.values() if "seconds" in row]
            for row in timed:
                row["ratio"] = row["seconds"] / timed[0]["seconds"]
        return [row for contenders in cases.values() for row in contenders.values()]


def _warm_memory() -> None:
    """A virtual machine's host takes back idle pages, and getting them again takes seconds.

    A contender would otherwise pay for that or not, by what happened to run before it.
    """
    with mmap.mmap(-1, WARMED_BYTES, mmap.MAP_PRIVATE) as pages:
        pages.madvise(mmap.MADV_HUGEPAGE)
        pages[:: mmap.PAGESIZE] = bytes(WARMED_BYTES // mmap.PAGESIZE)


class SlowStorage:
    """Pauses a process whenever it has read further ahead of a rate than a file system would."""

    def __init__(self, path: Path, bytes_a_second: float) -> None:
        self.path, self.rate = path, bytes_a_second
        self.credit, self.read, self.then = 0.0, 0, time.perf_counter()

    def __call__(self, process: psutil.Process) -> None:
        total, now = process.io_counters().read_chars, time.perf_counter()
        earned = min(self.credit + self.rate * (now - self.then), READ_AHEAD)
        self.credit = earned - (total - self.read)
        size = self.path.stat().st_size
        if total // size != self.read // size or not self.read:
            with self.path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self.read, self.then = total, now
        if self.credit < 0:
            process.suspend()
            time.sleep(-self.credit / self.rate)
            process.resume()
