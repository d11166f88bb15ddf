"""Threads for products with an array that is in memory already."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from gpupca import settings
from gpupca.backend.resources import thread_count
from gpupca.backend.threads import blas_threads

BYTES_FOR_A_THREAD = 4 << 20


def shares(length: int, size: int) -> list[slice]:
    """Cut `length` lines that hold `size` bytes into a run for each thread that is worth having."""
    count = max(1, min(length, size // BYTES_FOR_A_THREAD))
    if count > 1:
        count = min(count, settings.current().threads or thread_count())
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def side_by_side(function: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
    def run(part: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(part)

    if len(parts) == 1:
        return [run(parts[0])]
    with blas_threads(1), ThreadPoolExecutor(len(parts)) as pool:
        return list(pool.map(run, parts))
