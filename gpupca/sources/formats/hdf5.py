"""The variables of an HDF5 or NetCDF-4 file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import h5py
import numpy as np

from gpupca.errors import InputError
from gpupca.sources.arrays import array_catalog
from gpupca.sources.formats.hdf5_parts import files_behind
from gpupca.sources.formats.hdf5_readers import (
    dataset_reader,
    open_hdf5,
    read_through_h5py,
    require_filters,
)
from gpupca.sources.packing import NETCDF_FILLS, fill_marker
from gpupca.sources.reader import (
    Catalog,
    FileStamp,
    Reader,
    Stored,
    plain_attrs,
    readable,
    reading,
    whole_box,
)

BOOKKEEPING = frozenset(
    {"CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"}
    | {"_Netcdf4Dimid", "_Netcdf4Coordinates", "_nc3_strict"}
)
BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"


class Axis(NamedTuple):
    name: str | None = None
    unlimited_scale: str | None = None
    """The path of its dimension scale, if the dataset can grow along it."""


@contextmanager
def hdf5_catalog(path: str) -> Iterator[Catalog]:
    with reading(path):
        handle = open_hdf5(path)
    with handle:
        yield _Inventory(handle, path, ours=True).catalog()


def files_of_variables(path: str) -> list[tuple[FileStamp, ...]]:
    """For a file that another library reads: all that its datasets' values come from."""
    with open_hdf5(path) as handle:
        return [files_behind(data, open_hdf5) for _, data in _datasets(handle, "", (handle,))]


def dataset_catalog(dataset: h5py.Dataset) -> Catalog:
    """The file around a dataset that the caller opened, since its coordinates are there."""
    if not dataset:
        raise InputError("the h5py dataset's file is closed")
    inventory = _Inventory(dataset.file, dataset.file.filename, ours=False)
    catalog = inventory.catalog()
    catalog.main = _name(dataset.name or "data")
    if catalog.main not in catalog.variables:
        catalog.variables[catalog.main] = inventory.stored(catalog.main, dataset)
    return catalog


class _Inventory:
    """A file's datasets and the dimensions that they share. `ours`: whether gpupca opened it."""

    def __init__(self, handle: h5py.File, origin: str, ours: bool) -> None:
        self.origin, self.ours = origin, ours
        with reading(origin):
            self.attrs = handle.attrs
            self.datasets = dict(_datasets(handle, "", (handle,)))
            # Asking HDF5 for the name of an attached scale searches the whole file.
            self.scales = {
                data.id: name for name, data in self.datasets.items() if h5py.h5ds.is_scale(data.id)
            }
            self.netcdf = "_NCProperties" in self.attrs or any(
                "_Netcdf4Dimid" in self.datasets[name].attrs for name in self.scales.values()
            )
            self.axes = {name: self._axes(data) for name, data in self.datasets.items()}
            self.lengths = self._unlimited_lengths()

    def catalog(self) -> Catalog:
        with reading(self.origin):
            variables = {
                _name(name): self.stored(name, dataset)
                for name, dataset in self.datasets.items()
                if not (dataset.id in self.scales and BARE_DIMENSION in _scale_name(dataset))
            }
        return Catalog(self.origin, variables, self.netcdf, attrs=self.attrs)

    def stored(self, path: str, dataset: h5py.Dataset) -> Stored:
        axes = self.axes.get(path) or [Axis()] * dataset.ndim
        shape = tuple(
            self.lengths.get(axis.unlimited_scale, size)
            for axis, size in zip(axes, dataset.shape, strict=True)
        )
        attrs = plain_attrs(_attributes(dataset))
        blank = self._blank(dataset, attrs, padded=shape != dataset.shape)
        if shape != dataset.shape and dataset.dtype.kind in "iuf":
            attrs.setdefault("_FillValue", blank)

        def open_reader() -> Reader:
            with reading(self.origin):
                return dataset_reader(dataset, shape, blank, self.origin, self.ours)

        load = partial(_load, dataset, shape, blank, self.origin)
        if "MATLAB_class" in attrs and len(shape) == 2 and min(shape) == 1:
            # MATLAB has no vectors, only matrices of one row or column.
            return replace(array_catalog(load().reshape(-1)).variables["data"], name=_name(path))
        dims = tuple(axis.name for axis in axes)
        return Stored(_name(path), dims, shape, dataset.dtype, attrs, open_reader, load)

    def _axes(self, dataset: h5py.Dataset) -> list[Axis]:
        scales: list[str | None] = [None] * dataset.ndim
        labels: list[str | None] = [None] * dataset.ndim
        attrs = dataset.attrs
        if "DIMENSION_LIST" in attrs:
            # Through `dataset.dims`, HDF5 would read this list twice for each axis.
            for axis, attached in enumerate(attrs["DIMENSION_LIST"][: dataset.ndim]):
                if len(attached):
                    scales[axis] = self.scales.get(h5py.h5r.dereference(attached[0], dataset.id))
        if "DIMENSION_LABELS" in attrs:
            labels = [dim.label or None for dim in dataset.dims]
        if dataset.id in self.scales and scales:
            scales[0] = self.scales[dataset.id]
        axes = []
        for scale, label, limit in zip(scales, labels, dataset.maxshape, strict=True):
            name = scale.rpartition("/")[2] if scale else label
            axes.append(Axis(name, scale if limit is None else None))
        return axes

    def _unlimited_lengths(self) -> dict[str | None, int]:
        """As in netCDF, an unlimited dimension is as long as its longest variable."""
        lengths: dict[str | None, int] = {}
        for name, dataset in self.datasets.items():
            for axis, size in zip(self.axes[name], dataset.shape, strict=True):
                if scale := axis.unlimited_scale:
                    declared = self.datasets[scale].shape[:1]
                    lengths[scale] = max(size, lengths.get(scale, 0), *declared)
        return lengths

    def _blank(self, dataset: h5py.Dataset, attrs: dict[str, Any], padded: bool) -> Any:
        """What stands for no value: the file's mark for missing ones, or else h5py's 0."""
        dtype = readable(dataset.dtype)
        if dtype.kind not in "iuf":
            return np.zeros((), dtype)[()]
        if (marker := fill_marker(dtype, attrs)) is not None:
            return marker
        if self.netcdf or padded:
            return dtype.type(NETCDF_FILLS.get(dtype.str[1:], np.nan))
        return dtype.type(0)


def _datasets(
    group: h5py.Group, prefix: str, above: tuple[h5py.Group, ...]
) -> Iterator[tuple[str, h5py.Dataset]]:
    for name in group:
        member = group.get(name)
        if isinstance(member, h5py.Dataset) and _is_array(member):
            yield prefix + name, member
        elif isinstance(member, h5py.Group) and member not in above:
            yield from _datasets(member, f"{prefix}{name}/", (*above, member))


def _is_array(dataset: h5py.Dataset) -> bool:
    """Some of HDF5's types, such as its times and 24-bit integers, have no match in NumPy."""
    try:
        return dataset.shape is not None and dataset.dtype is not None
    except TypeError:
        return False


def _attributes(dataset: h5py.Dataset) -> Iterator[tuple[str, Any]]:
    attrs = dataset.attrs
    for name in sorted(set(attrs) - BOOKKEEPING):
        with suppress(TypeError):  # See `_is_array`.
            yield name, attrs[name]


def _load(dataset: h5py.Dataset, shape: tuple[int, ...], blank: Any, origin: str) -> np.ndarray:
    if dataset.dtype.kind in "iuf" and shape:
        out = np.empty(shape, readable(dataset.dtype))
        return read_through_h5py(dataset, whole_box(shape), blank, origin, out)
    require_filters(dataset, origin)
    text = h5py.check_string_dtype(dataset.dtype) and dataset.dtype != "S1"
    with reading(origin):
        stored = np.asarray((dataset.asstr("utf-8", "replace") if text else dataset)[()])
    values = np.full(shape, "" if text else blank, stored.dtype)
    values[whole_box(stored.shape)] = stored
    return values


def _name(path: str) -> str:
    return path.lstrip("/").replace("_nc4_non_coord_", "")


def _scale_name(dataset: h5py.Dataset) -> bytes:
    return h5py.h5ds.get_scale_name(dataset.id) or b""
