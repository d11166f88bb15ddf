"""How jobs scale with a node's cores, and the share of their time that holds the GIL."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.fields import Spec
from benchmarks.harness import Bench
from benchmarks.machine import THREADS
from gpupca.bench.timing import Row, Work
from gpupca.engine.planning.capacity import MOST_GROWTH, adjusting

SAMPLES_A_SECOND = 400
JOBS = {
    "plain": Spec(1000, 360, 720),
    "steps": Spec(1000, 360, 720),
    "compressed": Spec(1000, 360, 720, compressed=True),
    "tall": Spec(8000, 180, 360, daily=True),
    "gaps": Spec(600, 180, 360, texture="cloudy"),
}


def run(bench: Bench) -> None:
    for case, spec in JOBS.items():
        if not bench.wants(case):
            continue
        path = spec.path(bench.folder)
        for threads in (1 << power for power in range(THREADS.bit_length())):
            row = bench.measure(case, f"{threads} threads", job, case, path, threads, runs=2)
            if row and threads == 1 and shutil.which("py-spy"):
                row["serial_share"] = serial_share(case, path, growth=1)
                row["on_a_large_node"] = serial_share(case, path, MOST_GROWTH)


def job(case: str, path: Any, threads: int) -> Work:
    import gpupca

    field = gpupca.open_field(path)
    if case == "steps":
        field = field.anomalies().detrend().standardize()

    def work() -> Row:
        with gpupca.options(threads=threads, device="cpu"):
            return {"passes": gpupca.eof(field, 10 if case == "gaps" else 20).run.passes}

    return work


def serial_share(case: str, path: Path, growth: int) -> float:
    """Of py-spy's samples of a job with one thread, those in which it holds the GIL.

    Its panels and boxes are `growth` times their usual size, as a node of many cores has them.
    """
    with tempfile.NamedTemporaryFile("r") as stacks:
        spy = ["py-spy", "record", "--gil", "--nonblocking", "-f", "raw", "-o", stacks.name]
        child = [sys.executable, "-m", __name__, case, str(path), str(growth)]
        words = [*spy, "-r", str(SAMPLES_A_SECOND), "--", *child]
        output = subprocess.run(words, capture_output=True, text=True).stdout
        samples = sum(int(line.split()[-1]) for line in stacks if "sampled (" in line)
    seconds = float(output.partition("seconds:")[2].split()[0])
    return samples / SAMPLES_A_SECOND / seconds


def sampled(work: Work) -> None:
    start = time.perf_counter()
    while time.perf_counter() < start + 4:
        work()
    print("seconds:", time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    with adjusting(lambda capacity: capacity.with_pieces_times(int(sys.argv[3]))):
        (warm := job(sys.argv[1], sys.argv[2], 1))()
        sampled(warm)
