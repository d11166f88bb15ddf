"""One input array: how it becomes columns of the matrix, and how results get its form back."""

import warnings
from typing import Any
from uuid import uuid4

import numpy as np
import xarray as xr

from gpupca.analysis.plain.blocks import centred
from gpupca.analysis.plain.inputs import is_on_disk
from gpupca.backend import CPU, Array, gpu_holding
from gpupca.backend.cpu import adjoint, widened
from gpupca.errors import InputError
from gpupca.sources.packing import float_type
from gpupca.sources.roles import named_role

LAZY_CHUNK_BYTES = 4 << 20
"""Of stored numbers, which grow up to eight times as floats."""


class NotAnArrayError(InputError, TypeError):
    """Callers of eofs expect a TypeError."""


class Variable:
    """A NumPy, masked, Dask or xarray array with time first."""

    def __init__(self, dataset: Any, weights: Any, center: bool) -> None:
        self.masked, self._center = isinstance(dataset, np.ma.MaskedArray), center
        self.labels = _labels_of(dataset) if isinstance(dataset, xr.DataArray) else None
        values = _values_of(dataset)
        if values.ndim < 2 or not values.size:
            raise InputError(f"the data needs time and another dimension, not {values.shape}")
        self.samples, self.shape = len(values), values.shape[1:]
        self.weights = None if weights is None else self._on_grid(weights)
        values = values.reshape(self.samples, -1)
        with CPU.active():
            self.cells = _complete_cells(values, center)
            factors = None if self.weights is None else self.weights.reshape(-1)
            if factors is not None:
                self.cells &= ~np.isnan(factors)
            if not self.cells.any():
                raise InputError("the data has no cell with a value at every time")
            self.factors = None if factors is None else factors[self.cells]
            self.matrix = _prepared(values, self.cells, center, self.factors)
            """Samples x complete cells, centred and weighted. In memory it is a copy."""

    def columns_of(self, field: Any, weighted: bool) -> Array:
        """Another field on the same cells, which is not centred. One map gives one vector."""
        if self.labels is not None and isinstance(field, xr.DataArray):
            field = _aligned(field, self.labels)
        values = _values_of(field)
        leading = values.shape[: max(0, values.ndim - len(self.shape))]
        if len(leading) > 1 or values.shape[len(leading) :] != self.shape:
            raise InputError(
                f"a field of shape {values.shape} cannot be projected on EOFs of shape {self.shape}"
            )
        columns = _taken(values.reshape(*leading, len(self.cells)), self.cells)
        if weighted and self.factors is not None:
            return columns * self.factors.astype(columns.real.dtype)
        return columns

    def covariances(self, series: np.ndarray) -> np.ndarray:
        """The sums of products of centred series (time x mode) with the unweighted cells."""
        return self.unweighted(np.asarray(adjoint(series) @ self._anomalies()))

    def correlations(self, series: np.ndarray) -> np.ndarray:
        """The same for series of unit length, over the length of each cell's anomalies."""
        anomalies = self._anomalies()
        if hasattr(anomalies, "dask"):
            squares = (abs(anomalies).astype(float) ** 2).sum(axis=0).compute()
        else:
            squares = CPU.column_squares(anomalies)
        lengths = np.sqrt(squares) * (1 if self.factors is None else np.sign(self.factors))
        return np.asarray(adjoint(series) @ anomalies) / lengths.astype(series.real.dtype)

    def unweighted(self, columns: np.ndarray) -> np.ndarray:
        """Nothing is known of a cell whose weight is 0, so it is NaN."""
        if self.factors is not None:
            columns /= np.where(self.factors == 0, np.nan, self.factors).astype(columns.real.dtype)
        return columns

    def maps(self, columns: np.ndarray) -> np.ndarray:
        """Rows of complete cells, in the input's shape and with its kind of missing value."""
        maps = columns
        if not self.cells.all():
            maps = np.full((len(columns), len(self.cells)), np.nan, columns.dtype)
            maps[:, self.cells] = columns
        maps = maps.reshape(len(columns), *self.shape)
        return np.ma.masked_array(maps, np.isnan(maps)) if self.masked else maps

    def _anomalies(self) -> Array:
        every = np.ones(self.matrix.shape[1], bool)
        return self.matrix if self._center else _prepared(self.matrix, every, True, None)

    def _on_grid(self, weights: Any) -> np.ndarray:
        if isinstance(weights, xr.DataArray) and self.labels is not None:
            named = dict(self.labels.sizes)
            if set(weights.dims) <= set(named):
                weights = _aligned(weights, self.labels)
                weights = weights.variable.set_dims(list(named)).values
        values = np.asarray(_values_of(weights, "the weights"))
        if values.dtype.kind == "c" or np.isinf(values).any():
            raise InputError("the weights must be real and finite")
        try:
            spread = np.broadcast_to(values, (self.samples, *self.shape))
        except ValueError:
            raise InputError(
                f"weights of shape {values.shape} do not fit data of shape "
                f"{(self.samples, *self.shape)}"
            ) from None
        timed = values.ndim == spread.ndim and len(values) > 1
        if timed and not all(np.array_equal(row, values[0], equal_nan=True) for row in values):
            raise InputError("the weights change with time; multiply the data by them instead")
        return spread[0].copy()


def _values_of(dataset: Any, what: str = "the data") -> Array:
    """Floats, in memory or in Dask, with NaN for missing values."""
    values = dataset.data if isinstance(dataset, xr.DataArray) else dataset
    if is_on_disk(values):
        values = _lazily(values)
    if not hasattr(values, "dask"):
        values = np.asanyarray(values) if gpu_holding(values) is None else CPU.get(values)
    if values.dtype.kind not in "biufc":
        raise NotAnArrayError(f"{what} must be an array of numbers, not {type(dataset).__name__}")
    values = values.astype(
        float_type(values.dtype) if values.dtype.kind in "fc" else float, copy=False
    )
    if hasattr(values, "dask"):
        return values.map_blocks(np.ma.filled, np.nan, meta=np.empty(0, values.dtype))
    return np.asarray(np.ma.filled(values, np.nan))


def _lazily(stored: Any) -> Array:
    """As a Dask array. `from_array` would copy a memory map whole."""
    import dask.array as da

    def read(block_info: Any) -> np.ndarray:
        return np.array(stored[tuple(slice(*side) for side in block_info[None]["array-location"])])

    chunks = da.core.normalize_chunks(
        "auto", stored.shape, LAZY_CHUNK_BYTES, stored.dtype, getattr(stored, "chunks", None)
    )
    meta = np.empty(0, stored.dtype)
    return da.map_blocks(read, name=f"stored-{uuid4().hex}", chunks=chunks, meta=meta)


def _complete_cells(values: Array, center: bool) -> np.ndarray:
    if hasattr(values, "dask"):
        missing, infinite = np.stack([np.isnan(values), np.isinf(values)]).sum(axis=1).compute()
    else:
        # Only cells whose sum is not finite need a closer look.
        missing, infinite = np.zeros((2, values.shape[1]), int)
        suspect = np.flatnonzero(~np.isfinite(values.sum(axis=0)))
        spans = CPU.spans(len(values), suspect.size * values.itemsize) if suspect.size else ()
        for rows in spans:
            block = values[rows].take(suspect, axis=1)
            missing[suspect] += np.isnan(block).sum(axis=0)
            infinite[0] += np.isinf(block).any()
    if infinite.any():
        raise InputError("the data holds infinite values; set them to NaN if they are missing")
    if gappy := np.count_nonzero((missing > 0) & (missing < len(values))):
        problem = f"{gappy} cells are missing at some times only"
        if not center:
            raise InputError(f"{problem}, which needs center=True, or gpupca.eof")
        if not missing.all():
            warnings.warn(f"{problem} and are left out; gpupca.eof would use them", stacklevel=4)
    return missing == 0


def _taken(values: Array, cells: np.ndarray) -> Array:
    if cells.all():
        return values
    return values[..., cells] if hasattr(values, "dask") else values.compress(cells, axis=-1)


def _prepared(values: Array, cells: np.ndarray, center: bool, factors: np.ndarray | None) -> Array:
    dtype = values.dtype
    scale = None if factors is None else factors.astype(values.real.dtype)
    if hasattr(values, "dask"):
        values = _taken(values, cells)
        if center:
            values = (values - values.mean(axis=0, dtype=widened(dtype)).compute()).astype(dtype)
        return values if scale is None else values * scale
    own = values.compress(cells, axis=1) if not cells.all() else None
    if center:
        own = centred(values if own is None else own, dtype, out=own)[0]
    own = values.copy() if own is None else own
    if scale is not None:
        own *= scale
    return own


def _labels_of(array: xr.DataArray) -> xr.DataArray:
    """The array's labels, without its values."""
    times = [dim for dim in array.dims if _is_time(array, dim)]
    if len(times) > 1:
        raise InputError(f"the data has several time dimensions, {times}: stack them into one")
    if times and times[0] != array.dims[0]:
        raise InputError(f"time must be the first dimension: use .transpose({times[0]!r}, ...)")
    if not times and array.dims and named_role(str(array.dims[0])) in ("lat", "lon"):
        raise InputError(f"the first dimension must hold the times, and is {array.dims[0]!r}")
    return array.copy(deep=False, data=np.broadcast_to(np.int8(0), array.shape))


def _is_time(array: xr.DataArray, dim: Any) -> bool:
    coordinate = array[dim]
    marked = coordinate.attrs.get("axis") == "T" or coordinate.dtype.kind == "M"
    return marked or named_role(str(dim)) == "time"


def _aligned(array: xr.DataArray, labels: xr.DataArray) -> xr.DataArray:
    """With the fitted order of dimensions, and of coordinates that are the same but for order."""
    shared = [dim for dim in labels.dims[1:] if dim in array.dims]
    for dim in shared:
        ours, theirs = labels.indexes.get(dim), array.indexes.get(dim)
        if ours is None or theirs is None or ours.equals(theirs) or not theirs.is_unique:
            continue
        if len(ours) == len(theirs) and ((order := theirs.get_indexer(ours)) >= 0).all():
            array = array.isel({dim: order})
    return array.transpose(..., *shared) if len(shared) == labels.ndim - 1 else array
