"""The variables of an HDF5 or NetCDF-4 file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from gpupca.errors import InputError
from gpupca.sources.arrays import array_catalog
from gpupca.sources.hdf5_readers import dataset_reader, open_hdf5
from gpupca.sources.reader import Catalog, Reader, Stored, plain_attrs, reading

BOOKKEEPING = frozenset(
    {"CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"}
    | {"_Netcdf4Dimid", "_Netcdf4Coordinates", "_nc3_strict"}
)
BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"


@contextmanager
def hdf5_catalog(path: str) -> Iterator[Catalog]:
    with reading(path), open_hdf5(path) as handle:
        yield _catalog(handle, path, ours=True)


def dataset_catalog(dataset: h5py.Dataset) -> Catalog:
    """The file around a dataset that the caller opened, since its coordinates are there."""
    if not dataset:
        raise InputError("the h5py dataset's file is closed")
    catalog = _catalog(dataset.file, dataset.file.filename, ours=False)
    catalog.main = _name(dataset.name or "data")
    if catalog.main not in catalog.variables:
        catalog.variables[catalog.main] = _stored(catalog.main, dataset, {}, ours=False)
    return catalog


def _catalog(handle: h5py.File, origin: str, ours: bool) -> Catalog:
    datasets: dict[str, h5py.Dataset] = {}

    def collect(group: h5py.Group, prefix: str, above: tuple[h5py.Group, ...]) -> None:
        for name in group:
            member = group.get(name)
            if isinstance(member, h5py.Dataset) and member.shape is not None:
                datasets[prefix + name] = member
            elif isinstance(member, h5py.Group) and member not in above:
                collect(member, f"{prefix}{name}/", (*above, member))

    collect(handle, "", (handle,))
    # Asking HDF5 for the name of an attached scale searches the whole file.
    scales = {data.id: name for name, data in datasets.items() if h5py.h5ds.is_scale(data.id)}
    variables = {
        _name(name): _stored(_name(name), dataset, scales, ours)
        for name, dataset in datasets.items()
        if not (dataset.id in scales and BARE_DIMENSION in _scale_name(dataset))
    }
    netcdf = "_NCProperties" in handle.attrs or any(
        "_Netcdf4Dimid" in datasets[name].attrs for name in scales.values()
    )
    return Catalog(origin, variables, netcdf)


def _stored(name: str, dataset: h5py.Dataset, scales: dict[object, str], ours: bool) -> Stored:
    dims: list[str | None] = [None] * dataset.ndim
    shape = list(dataset.shape)
    names = set(dataset.attrs)
    if dataset.id in scales and dims:
        dims[0] = name.rpartition("/")[2]
    if names & {"DIMENSION_LIST", "DIMENSION_LABELS"}:
        for axis, dimension in enumerate(dataset.dims):
            scale = dimension[0] if len(dimension) else None
            if scale is not None and scale.id in scales:
                dims[axis] = scales[scale.id].rpartition("/")[2]
                if dataset.maxshape[axis] is None and scale.ndim:
                    shape[axis] = max(shape[axis], len(scale))
            else:
                dims[axis] = dimension.label or None

    def open_reader() -> Reader:
        _check_virtual_sources(dataset)
        return dataset_reader(dataset, tuple(shape), ours)

    def load() -> np.ndarray:
        text = h5py.check_string_dtype(dataset.dtype) and dataset.dtype != "S1"
        return np.asarray((dataset.asstr("utf-8", "replace") if text else dataset)[()])

    if "MATLAB_class" in names and len(shape) == 2 and min(shape) == 1:
        # MATLAB has no vectors, only matrices of one row or column.
        values = load().reshape(-1)
        return replace(array_catalog(values).variables["data"], name=name)
    attrs = plain_attrs((key, dataset.attrs[key]) for key in sorted(names - BOOKKEEPING))
    return Stored(name, tuple(dims), tuple(shape), dataset.dtype, attrs, open_reader, load)


def _name(path: str) -> str:
    return path.lstrip("/").replace("_nc4_non_coord_", "")


def _scale_name(dataset: h5py.Dataset) -> bytes:
    return h5py.h5ds.get_scale_name(dataset.id) or b""


def _check_virtual_sources(dataset: h5py.Dataset) -> None:
    """HDF5 reads a lost source of a virtual dataset as fill values, without a word."""
    folder = Path(dataset.file.filename).parent
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        name = source.file_name
        places = (Path(name), folder / name, folder / Path(name).name)
        if name != "." and "%" not in name and not any(place.exists() for place in places):
            raise InputError(f"{dataset.file.filename}: {dataset.name} needs the lost file {name}")
