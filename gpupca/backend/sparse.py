"""Blocks of a sparse matrix on either device, through SciPy or cuSPARSE."""

from typing import Any, NamedTuple

import numpy as np

from gpupca.backend.cpu import Device


class Block(NamedTuple):
    """A CSR matrix, and its transpose as CSC on the same memory."""

    rows: Any
    transposed: Any


def put(device: Device, rows: Any, dtype: np.dtype) -> Block:
    """A SciPy CSR matrix on the device, in `dtype`. Nothing is copied that need not be."""
    if not device.is_gpu:
        data, (height, width) = rows.data.astype(dtype, copy=False), rows.shape
        return Block(
            _view("csr", (height, width), data, rows.indices, rows.indptr),
            _view("csc", (width, height), data, rows.indices, rows.indptr),
        )
    from cupyx.scipy.sparse import csr_matrix

    rows = canonical(rows)
    indices, starts = device.put(rows.indices, np.int32), device.put(rows.indptr, np.int32)
    sent = csr_matrix((device.put(rows.data, dtype), indices, starts), shape=rows.shape)
    # CuPy would otherwise look for duplicates with a kernel of its own.
    sent.has_canonical_format = True
    return Block(sent, sent.T)


def rows_of(rows: Any, run: slice) -> Any:
    """Some rows of a SciPy CSR matrix, on its own memory."""
    starts = rows.indptr[run.start : run.stop + 1]
    stored = slice(starts[0], starts[-1])
    shape = len(starts) - 1, rows.shape[1]
    return _view("csr", shape, rows.data[stored], rows.indices[stored], starts - starts[0])


def canonical(rows: Any) -> Any:
    """A SciPy CSR matrix with its entries in order, and each stored once."""
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _view(form: str, shape: tuple[int, int], *arrays: np.ndarray) -> Any:
    """SciPy's constructors would copy arrays that are small parts of larger ones."""
    import scipy.sparse

    matrix = getattr(scipy.sparse, f"{form}_array")(shape)
    matrix.data, matrix.indices, matrix.indptr = arrays
    return matrix
