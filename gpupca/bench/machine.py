"""What a figure was measured on."""

import platform
import re
from contextlib import suppress
from pathlib import Path

from gpupca.backend import resources, select_device
from gpupca.bench.timing import Row, Work

VECTORS = {"avx512f": "AVX-512", "avx2": "AVX2"}
"""The widest first. A virtual machine may give one name to processors of very different speeds."""


def processor() -> str:
    model, flags = platform.machine(), []
    with suppress(OSError, IndexError):
        facts = Path("/proc/cpuinfo").read_text()
        model, flags = re.findall(r"model name\s*: (.*)", facts)[0], facts.split()
    vectors = next((f" with {name}" for flag, name in VECTORS.items() if flag in flags), "")
    return f"{resources.thread_count()} cores of {model}{vectors}"


def chosen_device(name: str) -> Work:
    """A contender, since asking leaves a context on the GPU for as long as the process lives."""

    def work() -> Row:
        device = select_device(name)
        return {"is_gpu": device.is_gpu, "description": device.description}

    return work
