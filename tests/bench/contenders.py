"""Contenders that misbehave. They import little, so that their processes start quickly."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path


def counting(label):
    calls = []

    def work():
        print("a library's chatter")
        calls.append(label)
        # The second call is the fastest.
        time.sleep(0.2 * (len(calls) != 2))
        return {"calls": list(calls), "threads": os.environ["OPENBLAS_NUM_THREADS"]}

    return work


def missing():
    import no_such_peer  # noqa: F401


def failing(kind):
    def work():
        if kind == "crash":
            os.kill(os.getpid(), signal.SIGABRT)
        raise {"memory": MemoryError, "value": ValueError}[kind]("too\nmuch")

    return work


def growing():
    def work():
        held = b"x" * 300_000_000
        time.sleep(60)
        return {"held": len(held)}

    return work


def slow_the_second_time():
    waits = [60, 0]
    return lambda: time.sleep(waits.pop())


def hanging_with_a_child(report):
    """Writes its own and its child's process ids to the file `report`."""
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    Path(f"{report}.part").write_text(f"{os.getpid()} {child.pid}")
    Path(f"{report}.part").rename(report)
    return child.wait
