"""Sparse matrices in memory, in AnnData's files and in Dask arrays, as blocks of rows."""

import itertools
import math
from typing import Any

import numpy as np

from gpupca.backend.parallel import run_graph, shares
from gpupca.backend.sparse import rows_of
from gpupca.errors import InputError, in_use
from gpupca.sources.reader import reading

BLOCK_VALUES = 1 << 20
"""Stored values in a block: few enough for its temporaries to stay small."""
BLOCK_ROWS = 1 << 16
"""A block's products are summed in the data's precision, so they must not be longer."""
ASSUMED_DENSITY = 0.05
"""For pricing a Dask array, whose count of stored values would take a pass."""


class SparseRows:
    """A matrix of samples x cells, read as CSR blocks. Those of CSC hold its transpose's rows."""

    ndim = 2
    in_memory = in_dask = False
    shape: tuple[int, int]
    dtype: np.dtype
    transposed = False
    """Whether the stored rows are the cells."""
    stored_values: float
    runs: list[slice]
    """The stored rows of each block."""

    def read(self, number: int) -> Any:
        """One block as a SciPy CSR matrix, which is not to be changed."""
        raise NotImplementedError

    def tasks(self) -> list[Any]:
        """For a Dask array, each block as a delayed value."""
        raise NotImplementedError


class _InMemory(SparseRows):
    in_memory = True

    def __init__(self, matrix: Any) -> None:
        self.shape, self.dtype, self.transposed = matrix.shape, matrix.dtype, matrix.format == "csc"
        rows = matrix.T if self.transposed else matrix.tocsr()
        threads = len(shares(rows.shape[0], 10 * rows.data.nbytes))
        self.stored_values, self.runs = rows.nnz, runs_of(rows.indptr, BLOCK_VALUES, threads)
        self._blocks = [rows_of(rows, run) for run in self.runs]

    def read(self, number: int) -> Any:
        return self._blocks[number]


class _InGroup(SparseRows):
    """AnnData's layout, in HDF5 or Zarr: the arrays data, indices and indptr."""

    def __init__(self, group: Any, form: str, origin: str) -> None:
        self._origin, self.transposed = origin, form == "csc_matrix"
        with reading(origin):
            samples, cells = map(int, group.attrs["shape"])
            self._data, self._indices = group["data"], group["indices"]
            self._starts = np.asarray(group["indptr"][...], np.int64)
        self.shape, self.dtype = (samples, cells), self._data.dtype.newbyteorder("=")
        height, self._width = (cells, samples) if self.transposed else (samples, cells)
        if len(self._starts) != height + 1 or (np.diff(self._starts) < 0).any():
            raise InputError(f"{origin}: the sparse matrix's indptr does not fit its shape")
        self.stored_values = int(self._starts[-1])
        self.runs = runs_of(self._starts, BLOCK_VALUES)

    def read(self, number: int) -> Any:
        from scipy.sparse import csr_array

        run = self.runs[number]
        starts = self._starts[run.start : run.stop + 1]
        stored = slice(int(starts[0]), int(starts[-1]))
        with reading(self._origin):
            data, indices = self._data[stored].astype(self.dtype, copy=False), self._indices[stored]
            # 64-bit starts would widen the indices too.
            own = (starts - starts[0]).astype(np.int32)
            block = csr_array((data, indices, own), (len(starts) - 1, self._width))
            # SciPy's products follow an index wherever it points.
            block.check_format(full_check=True)
        return block


class _InDask(SparseRows):
    in_dask = True

    def __init__(self, array: Any) -> None:
        if any(map(math.isnan, array.shape)):
            raise InputError("the Dask array's shape is unknown: call compute_chunk_sizes() first")
        self.shape, self.dtype = array.shape, array.dtype
        self.transposed = array.numblocks[0] == 1 and array.numblocks[1] > 1
        self._chunks = array.to_delayed().T if self.transposed else array.to_delayed()
        edges = np.cumsum([0, *array.chunks[self.transposed]]).tolist()
        self.runs = [slice(*pair) for pair in itertools.pairwise(edges)]
        self.stored_values = ASSUMED_DENSITY * array.size

    def read(self, number: int) -> Any:
        return self._task(number).compute(scheduler=run_graph, threads=1)

    def tasks(self) -> list[Any]:
        return [self._task(number) for number in range(len(self.runs))]

    def _task(self, number: int) -> Any:
        from dask import delayed

        return delayed(_joined)(list(self._chunks[number]), self.transposed)


def sparse_rows(matrix: Any) -> SparseRows | None:
    """None for what is not a sparse matrix."""
    if isinstance(matrix, SparseRows):
        return matrix
    if hasattr(matrix, "dask") and _is_sparse(getattr(matrix, "_meta", None)):
        return _InDask(_checked(matrix))
    if _is_sparse(matrix):
        return _InMemory(_on_host(_checked(matrix)))
    # A matrix that AnnData has left on disk has its group as an attribute.
    backed = type(matrix).__module__.startswith("anndata.")
    group: Any = getattr(matrix, "group", None) if backed else matrix
    if type(group).__name__ != "Group":
        return None
    if (form := group.attrs.get("encoding-type")) not in ("csr_matrix", "csc_matrix"):
        return None
    if hasattr(group, "file"):
        return _InGroup(group, form, group.file.filename)
    from gpupca.sources.formats.zarr_stores import refuse_pickled

    for name, array in group.arrays():
        refuse_pickled(array, f"{group.store_path}: {name}")
    return _InGroup(group, form, str(group.store_path))


def runs_of(starts: np.ndarray, values: int, multiple: int = 1) -> list[slice]:
    """Cut the rows that begin at `starts` into even runs of up to about `values` stored values."""
    count = multiple * max(1, math.ceil(int(starts[-1]) / (values * multiple)))
    height = len(starts) - 1
    even = np.searchsorted(starts, np.arange(1, count) * (int(starts[-1]) // count))
    edges = sorted({*range(0, height, BLOCK_ROWS), *even.tolist(), height})
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def _is_sparse(matrix: Any) -> bool:
    scipy, cupy, pydata = map(in_use, ("scipy.sparse", "cupyx.scipy.sparse", "sparse"))
    if any(library and library.issparse(matrix) for library in (scipy, cupy)):
        return True
    return isinstance(matrix, getattr(pydata, "SparseArray", ()))


def _checked(matrix: Any) -> Any:
    if matrix.ndim != 2:
        raise InputError(f"one 2-D matrix is needed, not an array of shape {matrix.shape}")
    return matrix


def _on_host(matrix: Any) -> Any:
    """As SciPy's, from that library, CuPy or PyData's `sparse`."""
    if hasattr(matrix, "to_scipy_sparse"):
        return matrix.to_scipy_sparse()
    return matrix.get() if type(matrix).__module__.startswith("cupyx.") else matrix


def _joined(chunks: list[Any], transposed: bool) -> Any:
    import scipy.sparse

    parts = [scipy.sparse.csr_array(_on_host(c).T if transposed else _on_host(c)) for c in chunks]
    return parts[0] if len(parts) == 1 else scipy.sparse.hstack(parts, "csr")
