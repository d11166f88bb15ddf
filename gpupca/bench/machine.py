"""What a figure was measured on."""

import platform
import re
from contextlib import suppress
from pathlib import Path

from gpupca.backend import resources, select_device
from gpupca.bench.timing import Row, Work


def processor() -> str:
    model = platform.machine()
    with suppress(OSError, IndexError):
        model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return f"{resources.thread_count()} cores of {model}"


def chosen_device(name: str) -> Work:
    """A contender, since asking leaves a context on the GPU for as long as the process lives."""

    def work() -> Row:
        device = select_device(name)
        return {"is_gpu": device.is_gpu, "description": device.description}

    return work
