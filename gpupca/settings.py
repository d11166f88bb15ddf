"""Where and how jobs run."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from gpupca.errors import InputError


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    memory: int | None = None
    threads: int | None = None
    progress: bool = False
    checkpoint: Path | None = None
    scratch: Path | None = None


_ACTIVE: ContextVar[Settings | None] = ContextVar("gpupca_settings", default=None)


def current() -> Settings:
    return _ACTIVE.get() or Settings(_device(os.environ.get("GPUPCA_DEVICE") or "auto"))


@contextmanager
def options(
    device: str | None = None,
    memory: str | float | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> Iterator[None]:
    """Set where the jobs inside the block run. What is left out keeps its outer value.

    Args:
        device: "auto" (the default: a GPU if one works), "cpu", "cuda", "cuda:N" or "cuda:all".
        memory: bound on the process's peak resident memory, in bytes or as text such as "8GB".
        threads: CPU threads to use; by default, as many as the job was given.
        progress: report on standard error, with a bar on a terminal and a few lines in a log.
        checkpoint: a folder in which each pass is saved, so that a killed job resumes.
        scratch: a folder on a local disk for what fits in no memory, so the input is read once.
    """
    changes: dict[str, Any] = {}
    if device is not None:
        changes["device"] = _device(device)
    if memory is not None:
        changes["memory"] = _byte_count(memory)
    if threads is not None:
        changes["threads"] = whole_number("threads", threads)
    if progress is not None:
        changes["progress"] = bool(progress)
    for name, folder in (("checkpoint", checkpoint), ("scratch", scratch)):
        if folder is not None:
            changes[name] = Path(folder).expanduser().absolute()
    token = _ACTIVE.set(replace(current(), **changes))
    try:
        yield
    finally:
        _ACTIVE.reset(token)


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """Check an argument that counts something."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def real_number(name: str, value: Any, above: float, most: float = math.inf) -> float:
    """Check an argument that measures something."""
    if isinstance(value, bool) or not isinstance(value, Real) or not above < float(value) <= most:
        upper = f" and at most {most:g}" if most < math.inf else ""
        raise InputError(f"{name} must be a number above {above:g}{upper}, not {value!r}")
    return float(value)


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:(\d+|all))?", str(name)):
        raise InputError(f"device must be auto, cpu, cuda, cuda:N or cuda:all, not {name!r}")
    return name


def _byte_count(memory: str | float) -> int:
    from dask.utils import parse_bytes

    problem = InputError(f"memory must be a size such as '8GB' or '600MiB', not {memory!r}")
    try:
        count = parse_bytes(memory)
    except (ValueError, AttributeError, OverflowError):
        raise problem from None
    if count <= 0:
        raise problem
    return count
