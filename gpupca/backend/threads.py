"""BLAS threads, which are a setting of the whole process, shared among concurrent jobs."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

from gpupca.errors import in_use

_lock = threading.Lock()
_requests: list[tuple[int, int]] = []
"""The thread and the count of each open `blas_threads` block."""
_original: dict[str, tuple[Any, int]] = {}
"""Each library, and its count before the first block."""


@lru_cache(maxsize=1)
def _libraries(scipy_loaded: bool) -> list[Any]:
    """Searching takes milliseconds, so it is repeated only once SciPy has brought its own BLAS."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def has_small_products() -> bool:
    """Whether BLAS has kernels that multiply small matrices without copying them."""
    libraries = _libraries(bool(in_use("scipy.linalg")))
    kinds = {getattr(library, "architecture", None) for library in libraries}
    return bool(kinds & {"SkylakeX", "Cooperlake", "SapphireRapids"})


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Use at most `count` BLAS threads. The last block to end restores the caller's setting."""
    libraries = _libraries(bool(in_use("scipy.linalg")))
    request = threading.get_ident(), count
    with _lock:
        for library in libraries:
            _original.setdefault(library.filepath, (library, library.num_threads))
        _requests.append(request)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _requests.remove(request)
            _apply()
            if not _requests:
                _original.clear()


def _apply() -> None:
    counts = [count for _, count in _requests]
    for library, original in _original.values():
        library.set_num_threads(min([original, *counts]))


def _forget_other_threads() -> None:
    """A forked child has only the thread that forked: no other will end its block, or unlock."""
    global _lock
    _lock = threading.Lock()
    _requests[:] = [request for request in _requests if request[0] == threading.get_ident()]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
