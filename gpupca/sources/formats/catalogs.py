"""From one input, wherever and in whatever format it is, to the catalog of its variables."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import xarray as xr

from gpupca.errors import InputError, in_use, require
from gpupca.sources.arrays import Files, object_catalog, xarray_catalog
from gpupca.sources.dates.lost_bounds import with_lost_bounds
from gpupca.sources.formats.direct import check_size
from gpupca.sources.formats.keys import (
    MappingKeys,
    ReferenceKeys,
    are_references,
    keys_at,
)
from gpupca.sources.formats.netcdf3 import netcdf3_catalog
from gpupca.sources.formats.npy import npy_catalog
from gpupca.sources.formats.remote import Remote
from gpupca.sources.formats.signatures import (
    ADVICE,
    Format,
    format_of_bytes,
    format_of_file,
    not_data,
)
from gpupca.sources.reader import Catalog, FileStamp, reading

Opened = AbstractContextManager[Catalog]
PARQUET_SUFFIXES = (".parq", ".parquet")


@dataclass(frozen=True)
class Access:
    """How to open the inputs."""

    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    backend_kwargs: Mapping[str, Any] = field(default_factory=dict, repr=False)
    variables: Sequence[str] = ()
    """Those that were asked for by name."""
    sample_dims: Sequence[str] = ()
    files: Sequence[str] = ()
    """All that are opened together, whose names may hold their dates."""

    @cached_property
    def dates_in_names(self) -> dict[str, Any]:
        from gpupca.sources.formats.geotiff import dates_in_names

        tiffs = [path for path in self.files if format_of_file(path) is Format.TIFF]
        return dates_in_names(tiffs)


def catalog_of(item: Any, access: Access) -> Opened:
    """`item` is a file's path, a Remote, a store or an array."""
    if isinstance(item, str):
        return _file_catalog(item, access)
    if isinstance(item, Remote):
        return _remote_catalog(item, access)
    if (fsspec := in_use("fsspec")) and isinstance(item, fsspec.core.OpenFile):
        return _remote_catalog(Remote.on(item.fs, item.path), access)
    if (zarr := in_use("zarr")) and isinstance(item, zarr.Group):
        in_group = replace(access, backend_kwargs={**access.backend_kwargs, "group": item.path})
        return _store_catalog(item.store, in_group)
    if zarr and isinstance(item, zarr.Array):
        from gpupca.sources.formats.zarr_stores import zarr_array_catalog

        return nullcontext(zarr_array_catalog(item, "the Zarr array"))
    if is_store(item):
        return _store_catalog(_as_store(item, access), access)
    if (h5py := in_use("h5py")) and isinstance(item, h5py.Dataset):
        from gpupca.sources.formats.hdf5 import dataset_catalog

        return nullcontext(dataset_catalog(item))
    catalog = object_catalog(item)
    return nullcontext(with_lost_bounds(catalog, lambda path: _file_catalog(path, Access())))


def is_store(item: Any) -> bool:
    """A Zarr store, a mapper, or a dict of kerchunk references."""
    if (zarr := in_use("zarr")) and isinstance(item, zarr.abc.store.Store):
        return True
    return isinstance(item, Mapping) and not isinstance(item, xr.Dataset) and not _is_hdf5(item)


def _is_hdf5(item: Any) -> bool:
    return bool((h5py := in_use("h5py")) and isinstance(item, h5py.Group))


def _file_catalog(path: str, access: Access) -> Opened:
    kind = format_of_file(path)
    if kind is Format.ZARR:
        return _folder_catalog(path, access)
    if kind is Format.JSON:
        with reading(path):
            text = Path(path).read_bytes()
        return _store_catalog(ReferenceKeys.of_json(path, text, access.storage_options), access)
    if kind is Format.GRIB:
        from gpupca.sources.formats.grib import grib_catalog

        return nullcontext(grib_catalog(path, access.backend_kwargs, access.variables))
    if kind is Format.NPY:
        return nullcontext(npy_catalog(path))
    if kind is Format.TIFF:
        return nullcontext(_tiff_catalog(path, access))
    if kind in (Format.NETCDF3, Format.CDF5) and not access.backend_kwargs:
        return nullcontext(netcdf3_catalog(path))
    if kind is Format.HDF5 and not access.backend_kwargs:
        from gpupca.sources.formats.hdf5 import hdf5_catalog

        return hdf5_catalog(path)
    return _xarray_catalog(path, kind, access)


def _folder_catalog(path: str, access: Access) -> Opened:
    if Path(path).suffix.lower() in PARQUET_SUFFIXES:
        keys = ReferenceKeys.of(path, str(Path(path).absolute()), access.storage_options)
        return _store_catalog(keys, access)
    require("zarr", f"{path}: a Zarr store")
    from gpupca.sources.formats.zarr_stores import folder_catalog

    return folder_catalog(path, access.backend_kwargs)


def _tiff_catalog(path: str, access: Access) -> Catalog:
    from gpupca.sources.formats.geotiff import VARIABLE, check_bands_are_samples, geotiff_catalog

    date = access.dates_in_names.get(path)
    catalog = geotiff_catalog(path, access.backend_kwargs, date, "time" in access.sample_dims)
    undated = catalog.variables[VARIABLE].dims[0] == "band"
    if undated and date is not None and len(access.files) > 1 and not access.sample_dims:
        check_bands_are_samples(path, date)
    return catalog


@contextmanager
def _xarray_catalog(path: str, kind: Format, access: Access) -> Iterator[Catalog]:
    netcdf = kind in (Format.NETCDF3, Format.CDF5, Format.HDF5)
    options = {"engine": "netcdf4" if netcdf else _engine_for(path, kind), **access.backend_kwargs}
    with reading(path):
        try:
            dataset = xr.open_dataset(
                Path(path).absolute(), decode_cf=False, cache=False, **options
            )
        except TypeError as error:
            raise InputError(f"{path}: backend_kwargs: {error}") from error
        with dataset:
            file = FileStamp.of(path)
            if kind in (Format.NETCDF3, Format.CDF5):
                check_size(file, dataset.nbytes)
            opened: Files = (file, dict(access.backend_kwargs))
            if kind is Format.HDF5:
                from gpupca.sources.formats.hdf5 import files_of_variables

                opened += tuple(files_of_variables(path))
            yield replace(xarray_catalog(dataset, path, opened), netcdf=netcdf)


def _engine_for(path: str, kind: Format) -> str:
    """Another backend of xarray's. Most go by the suffix, so a failed download is not offered."""
    if kind is not Format.EMPTY and (kind not in ADVICE or kind is Format.HDF4):
        for name, backend in xr.backends.list_engines().items():
            if name not in ("netcdf4", "h5netcdf", "scipy") and backend.guess_can_open(path):
                return name
    raise not_data(path, kind)


def _remote_catalog(remote: Remote, access: Access) -> Opened:
    if remote.suffix in PARQUET_SUFFIXES:
        url = remote.filesystem.unstrip_protocol(remote.path)
        return _store_catalog(ReferenceKeys.of(remote.name, url, access.storage_options), access)
    if remote.is_store:
        return _store_catalog(keys_at(remote), access)
    kind = format_of_bytes(remote.head)
    if kind is Format.JSON:
        keys = ReferenceKeys.of_json(remote.name, remote.content(), access.storage_options)
        return _store_catalog(keys, access)
    if kind is Format.HDF5:
        from gpupca.sources.formats.remote_hdf5 import remote_hdf5_catalog

        if access.backend_kwargs:
            raise InputError(
                f"{remote}: NetCDF-4 at a URL takes no backend_kwargs; "
                "name a variable in a group as group/variable"
            )
        return remote_hdf5_catalog(remote)
    if kind in (Format.NETCDF3, Format.CDF5, Format.GRIB, Format.TIFF, Format.NPY):
        raise InputError(
            f"{remote}: this is {kind.value}, and only NetCDF-4, Zarr and kerchunk references "
            "are read from a URL; download it"
        )
    raise not_data(remote.name, kind)


def _as_store(item: Any, access: Access) -> Any:
    if (fsspec := in_use("fsspec")) and isinstance(item, fsspec.FSMap):
        return keys_at(Remote.on(item.fs, item.root))
    if are_references(item):
        return ReferenceKeys.of("the kerchunk references", item, access.storage_options)
    return MappingKeys(item) if isinstance(item, Mapping) else item


def _store_catalog(store: Any, access: Access) -> Opened:
    require("zarr", "a Zarr store, or kerchunk references,", "'gpupca[remote]'")
    from gpupca.sources.formats.zarr_stores import store_catalog

    return store_catalog(store, access.backend_kwargs)
