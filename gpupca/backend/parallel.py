"""The package's threads. They all run as Dask tasks, through `run_graph`."""

import contextvars
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from gpupca import settings
from gpupca.backend.resources import thread_count
from gpupca.backend.threads import blas_threads

BYTES_FOR_A_THREAD = 4 << 20
"""For less data than this, starting a thread's task costs more than it saves."""

_own = threading.local()
"""Each calling thread has its own pool, so a task that starts tasks never waits for itself."""


def shares(length: int, size: int) -> list[slice]:
    """Cut `length` lines that hold `size` bytes into a run for each thread that is worth having."""
    count = max(1, min(length, size // BYTES_FOR_A_THREAD))
    if count > 1:
        count = min(count, _allowed_threads())
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def side_by_side(function: Callable[[Any], Any], parts: Sequence[Any], blas: int = 1) -> list[Any]:
    """What `function` returns for each part, with a thread and `blas` BLAS threads for each.

    One part alone runs in the calling thread. A failure is raised once every part has ended.
    """
    failures: list[BaseException] = []

    def run(part: Any) -> Any:
        try:
            with np.errstate(all="ignore"):
                return function(part)
        except BaseException as failure:
            failures.append(failure)

    if len(parts) <= 1:
        results = [run(part) for part in parts]
    else:
        graph = {f"part-{number}": (partial(run, part),) for number, part in enumerate(parts)}
        with blas_threads(blas):
            results = list(run_graph(graph, list(graph), len(parts)))
    if failures:
        raise failures[0]
    return results


def run_graph(graph: Any, keys: Any, threads: int | None = None) -> Any:
    """A Dask scheduler, for `compute(scheduler=run_graph)`.

    Dask's own threaded one hangs in a forked child, whose pools have lost their threads.
    """
    from dask.local import get_async

    threads = threads or _allowed_threads()
    # Threads are kept between passes: on a GPU, each has made its own cuBLAS handle.
    if getattr(_own, "process", None) != os.getpid() or _own.threads < threads:
        _own.pool = ThreadPoolExecutor(threads, "gpupca")
        _own.process, _own.threads = os.getpid(), threads

    def submit(*call: Any) -> Future[Any]:
        # The task sees the caller's options.
        return _own.pool.submit(contextvars.copy_context().run, *call)

    # The caller's progress bars and batches are meant for the caller's own graphs.
    return get_async(submit, threads, graph, keys, callbacks=(), chunksize=1)


def _allowed_threads() -> int:
    return settings.current().threads or thread_count()
