"""Arrays in memory, and xarray's lazy ones."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from gpupca.backend import CPU, Array, gpu_holding
from gpupca.backend.cpu import Scratch
from gpupca.errors import InputError
from gpupca.sources.packing import float_type
from gpupca.sources.reader import (
    CHUNKS_AT_ONCE,
    Box,
    Catalog,
    Reader,
    Stored,
    box_shape,
    contiguous_chunks,
    pieces,
    plain_attrs,
    read_all,
    readable,
    reading,
    relative,
)

Files = tuple[object, ...]
"""What tells whether the values have changed: the files' stamps, and how they were opened."""


class ArrayReader(Reader):
    """A NumPy, masked or CuPy array."""

    in_memory = True
    bytes_per_second = 1e10

    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.gpu = array, array.shape, gpu_holding(array)
        self.masked = np.ma.getmask(array) is not np.ma.nomask
        self.dtype = float_type(array.dtype) if self.masked else readable(array.dtype)
        order = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
        runs = contiguous_chunks(tuple(self.shape[axis] for axis in order), 256)
        self.chunks = tuple(runs[place] for place in np.argsort(order))

    def read(self, box: Box, scratch: Scratch) -> Array:
        values = self.array[box]
        return values if self.gpu is not None else _unmasked(values, self.dtype, scratch)

    def identity(self) -> object:
        digest = hashlib.sha256()
        for rows in CPU.spans(len(self.array), self.array[:1].nbytes):
            values = self.array[rows]
            digest.update(np.ma.getmask(values).tobytes() + CPU.get(values).tobytes())
        return digest.hexdigest(), self.shape, str(self.dtype)


class XarrayReader(Reader):
    """A variable that one of xarray's backends reads on demand."""

    storage = "read through xarray"

    def __init__(self, name: str, variable: xr.Variable, origin: str, files: Files) -> None:
        self.name, self.variable, self.origin, self.files = name, variable, origin, files
        self.shape, self.dtype = variable.shape, readable(variable.dtype)
        preferred = variable.encoding.get("preferred_chunks") or {}
        self.seekable = not preferred
        self.bytes_per_second = 1e9 if self.seekable else 4e8
        self.portable = bool(files)
        runs = contiguous_chunks(self.shape, 1 << 18)
        self.chunks = tuple(map(preferred.get, variable.dims, runs))

    def read(self, box: Box, scratch: Scratch) -> np.ndarray:
        few = list(pieces(box, self.chunk_shape, CHUNKS_AT_ONCE))
        with reading(self.origin):
            if len(few) == 1:
                return _unmasked(self.variable[box].values, self.dtype, scratch)
            out = np.empty(box_shape(box), self.dtype)
            for piece in few:
                values = self.variable[piece].values
                out[relative(piece, box)] = _unmasked(values, self.dtype, scratch)
        return out

    def identity(self) -> object:
        return (self.files, self.name) if self.files else None


def array_catalog(array: Any) -> Catalog:
    if not (hasattr(array, "dask") or isinstance(array, np.ndarray)) and gpu_holding(array) is None:
        try:
            array = np.asarray(array)
        except (TypeError, ValueError) as error:
            raise InputError(f"a {type(array).__name__} cannot be read as an array") from error
    dims = (None,) * array.ndim
    reader, load = partial(_reader, array), partial(CPU.get, array)
    stored = Stored("data", dims, array.shape, array.dtype, {}, reader, load)
    return Catalog("the array", {"data": stored}, main="data")


def xarray_catalog(
    data: xr.DataArray | xr.Dataset, origin: str | None = None, files: Files = ()
) -> Catalog:
    """`origin` and `files` are given where the dataset is one that gpupca opened undecoded."""
    variables = {str(name): variable for name, variable in data.coords.variables.items()}
    main = None
    if isinstance(data, xr.DataArray):
        main = "data" if data.name is None or data.name in variables else str(data.name)
        variables[main] = data.variable
    else:
        variables = {str(name): variable for name, variable in data.variables.items()}
    label = origin or f"the {type(data).__name__}"
    stored = {}
    for name, variable in variables.items():
        attrs = plain_attrs(variable.attrs.items())
        if origin is None and not attrs.keys() & {"_FillValue", "scale_factor", "add_offset"}:
            # xarray carries attributes through arithmetic, so a range may be out of date.
            attrs = {key: value for key, value in attrs.items() if not key.startswith("valid_")}
        for key in ("bounds", "cell_measures", "grid_mapping"):
            if key in variable.encoding:
                attrs[key] = variable.encoding[key]
        stored[name] = Stored(
            name,
            tuple(map(str, variable.dims)),
            variable.shape,
            variable.dtype if isinstance(variable.dtype, np.dtype) else np.dtype(object),
            attrs,
            partial(_variable_reader, name, variable, label, files),
            partial(_values, variable),
            variable.encoding,
        )
    coordinates = frozenset(map(str, data.coords))
    return Catalog(label, stored, coordinates=coordinates, main=main, attrs=data.attrs)


def stand_in(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that takes no memory, to be labelled in place of values that stay on disk."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def with_readers(catalog: Catalog, readers: Mapping[str, Callable[[], Reader]]) -> Catalog:
    """Give the variables that were labelled around a `stand_in` their values."""
    variables = dict(catalog.variables)
    for name, open_reader in readers.items():
        load = partial(lambda opened: read_all(opened()), open_reader)
        variables[name] = replace(variables[name], open=open_reader, load=load)
    return replace(catalog, variables=variables)


def object_catalog(data: Any) -> Catalog:
    """Of anything that holds its values or knows how to read them."""
    if isinstance(data, pd.DataFrame | pd.Series):
        dims = [data.index.name or "sample", *(a.name or "column" for a in data.axes[1:])]
        labelled = xarray_catalog(xr.DataArray(data, dims=dims))
        return replace(labelled, origin=f"the {type(data).__name__}")
    if isinstance(data, xr.DataArray | xr.Dataset):
        return xarray_catalog(data)
    return array_catalog(data)


def _values(variable: xr.Variable) -> np.ndarray:
    """An index is on the host, which spares it the search for every kind of lazy array."""
    if not isinstance(variable, xr.IndexVariable):
        return variable.to_numpy()
    if isinstance(variable.dtype, pd.DatetimeTZDtype):
        return variable.to_index().to_numpy()  # xarray would drop the zone.
    return variable.values


def _variable_reader(name: str, variable: xr.Variable, origin: str, files: Files) -> Reader:
    data = variable._data
    if variable._in_memory or hasattr(data, "dask") or gpu_holding(data) is not None:
        return _reader(variable.data)
    return XarrayReader(name, variable, origin, files)


def _reader(array: Any) -> Reader:
    if not hasattr(array, "dask"):
        return ArrayReader(array)
    from gpupca.sources.dask_arrays import DaskReader

    return DaskReader(array)


def _unmasked(values: np.ndarray, dtype: np.dtype, scratch: Scratch) -> np.ndarray:
    mask = np.ma.getmask(values)
    if mask is np.ma.nomask and values.dtype == dtype:
        return np.asarray(values)
    out = scratch("box", values.shape, dtype)
    out[...] = np.asarray(values)
    if mask is not np.ma.nomask:
        CPU.mark_missing(out, mask)
    return out
