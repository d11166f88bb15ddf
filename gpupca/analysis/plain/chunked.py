"""The Gram matrix of a tall Dask array on a cluster, from one look at each chunk where it lies.

Nothing with an entry for each sample reaches the client.
"""

from functools import reduce
from typing import Any

import numpy as np

from gpupca import settings
from gpupca.analysis.plain.blocks import Summed, gram_of_columns
from gpupca.analysis.plain.inputs import may_skip_engine
from gpupca.backend import CPU
from gpupca.backend.threads import blas_threads
from gpupca.errors import in_use

MERGED_AT_ONCE = 8

Counted = tuple[int, Summed]
"""A count of rows, and their sums."""


def is_on_cluster(matrix: Any) -> bool:
    """Whether this is a Dask matrix of NumPy chunks for a cluster, and no option objects."""
    arrays = in_use("dask.array")
    if not (arrays and isinstance(matrix, arrays.Array) and in_use("distributed")):
        return False
    from gpupca.engine.executors.clients import active_client, can_be_sent

    is_plain = type(matrix._meta) is np.ndarray and matrix.dtype.kind in "biufc"
    is_matrix = matrix.ndim == 2 and np.isfinite(matrix.shape).all()
    return bool(
        is_plain and is_matrix and may_skip_engine() and active_client() and can_be_sent(matrix)
    )


def gram_of_chunks(values: Any, center: bool, dtype: np.dtype) -> Summed:
    """As `gram_of_columns`."""
    from dask import delayed

    from gpupca.engine.executors.clients import active_client
    from gpupca.engine.executors.watch import computed

    chunks = zip(values.to_delayed()[:, 0], values.chunks[0], strict=True)
    sums = [delayed(_of_chunk)(chunk, center, dtype) for chunk, rows in chunks if rows]
    while len(sums) > 1:
        firsts = range(0, len(sums), MERGED_AT_ONCE)
        sums = [delayed(reduce)(_joined, sums[i : i + MERGED_AT_ONCE]) for i in firsts]
    return computed(active_client(), sums[0])[1]


def _of_chunk(chunk: np.ndarray, center: bool, dtype: np.dtype) -> Counted:
    if np.ma.is_masked(chunk):
        chunk = np.ma.filled(chunk.astype(dtype), np.nan)
    # The worker's other threads have chunks of their own.
    with settings.options(threads=1), blas_threads(1), CPU.active():
        return len(chunk), gram_of_columns(np.asarray(chunk), center, dtype)


def _joined(first: Counted, second: Counted) -> Counted:
    """Chan, Golub and LeVeque, The American Statistician 37, 1983: no digits are lost."""
    (n, one), (m, other) = first, second
    with CPU.active():
        step = other.mean - one.mean
        gram = one.gram + other.gram + np.outer(step * (n * m / (n + m)), step.conj())
        mean = one.mean + step * (m / (n + m))
    return n + m, Summed(gram, mean, max(one.strongest, other.strongest))
