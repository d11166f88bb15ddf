"""The estimators' answers for Dask input, a chunk of rows at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpupca.backend import Array, gpu_holding

CHUNK_VALUES = 1 << 24
"""Rows are cut shorter where joining or expanding them would make larger chunks."""


def by_rows(function: Callable[[Any], Array], X: Any, width: int, dtype: np.dtype) -> Any:
    """`function` takes whole rows, and gives `width` columns for them."""
    import dask.array

    array = X if isinstance(X, dask.array.Array) else X.data
    grows = array.numblocks[1] > 1 or width > array.shape[1]
    most_rows = max(1, CHUNK_VALUES // max(width, array.shape[1]))
    if grows and array.chunksize[0] > most_rows:
        array = array.rechunk({0: most_rows})
    array, meta = array.rechunk({1: -1}), np.empty((0, 0), dtype)
    if gpu_holding(array._meta) is not None:
        meta = array._meta.astype(dtype)
    own = partial(_of_chunk, function, width, dtype)
    return array.map_blocks(own, chunks=(array.chunks[0], (width,)), meta=meta, token="gpupca")


def _of_chunk(function: Callable[[Any], Array], width: int, dtype: np.dtype, chunk: Any) -> Array:
    if np.ma.isMaskedArray(chunk):
        chunk = np.ma.filled(chunk.astype(dtype), np.nan)
    # A whole matrix without a value is refused, but a chunk may well be empty.
    is_dense = isinstance(chunk, np.ndarray) or gpu_holding(chunk) is not None
    if not chunk.shape[0] or (is_dense and _is_empty(chunk[:1]) and _is_empty(chunk)):
        like = chunk if is_dense else np.empty(0)
        return np.full_like(like, np.nan, dtype, shape=(chunk.shape[0], width))
    return function(chunk).astype(dtype, copy=False)


def _is_empty(values: Array) -> bool:
    return bool(values.size and (values != values).all())
