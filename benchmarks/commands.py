"""A whole gpupca command as a contender. It imports little, since a child inherits its peak."""

import resource
import subprocess
import sys

from gpupca.bench.timing import Row, Work


def command(words: list[str]) -> Work:
    def work() -> Row:
        done = subprocess.run([sys.executable, "-m", "gpupca", *words], capture_output=True)
        if done.returncode:
            raise RuntimeError(done.stderr.decode().strip().rpartition("\n")[2])
        kibibytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        return {"peak_MB": round(kibibytes * 1024 / 1e6)}

    return work
