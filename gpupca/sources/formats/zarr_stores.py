"""The variables of a Zarr store, on disk or anywhere else."""

import asyncio
import itertools
import os
import posixpath
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.storage import FsspecStore, LocalStore, MemoryStore

from gpupca.errors import InputError
from gpupca.sources.arrays import xarray_catalog
from gpupca.sources.formats.fetching import FetchingReader, submit
from gpupca.sources.formats.keys import Keys, MappingKeys, keys_at
from gpupca.sources.formats.remote import Remote
from gpupca.sources.reader import Box, Catalog, FileStamp, Stored, bare_catalog, readable, reading


class KeysStore(Store):
    """`Keys`, as Zarr wants them."""

    supports_writes = supports_deletes = supports_partial_writes = False
    supports_listing = True

    def __init__(self, keys: Keys) -> None:
        super().__init__(read_only=True)
        self.keys = keys

    def __eq__(self, other: object) -> bool:
        return isinstance(other, KeysStore) and other.keys is self.keys

    def __repr__(self) -> str:
        return self.keys.name

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        # Zarr's own pool has a thread for each core, and waiting needs no core.
        request = submit(self.keys.get, key, _span(byte_range), pool="requests")
        data = await asyncio.wrap_future(request)
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[Any]) -> Any:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self.keys.get, key, slice(None)) is not None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(self.keys.names, prefix.strip("/")):
            yield name

    def _unused(self, *arguments: Any) -> Any:
        raise NotImplementedError("reading needs neither writes nor recursive listings")

    set = delete = list = list_prefix = set_partial_values = _unused  # type: ignore[assignment]


def _span(request: Any) -> slice:
    match request:
        case RangeByteRequest():
            return slice(request.start, request.end)
        case OffsetByteRequest():
            return slice(request.offset, None)
        case SuffixByteRequest():
            return slice(-request.suffix, None)
    return slice(None)


class StoreReader(FetchingReader):
    storage = "Zarr, fetched in parts"

    def __init__(self, array: Any, origin: str, keys: Keys | None) -> None:
        """`keys` is None for a store of which nothing is known but how to read it."""
        super().__init__(array.shape, readable(array.dtype), array.chunks)
        self.array, self.origin, self.keys = array, origin, keys
        self.portable = keys is not None and keys.portable

    def fetch(self, piece: Box) -> np.ndarray:
        with reading(self.origin):
            return self.array[piece]

    def identity(self) -> object:
        if self.keys is None:
            return None
        array = self.array
        stored = array.shards or array.chunks
        grid = (range(-(-size // n)) for size, n in zip(array.shape, stored, strict=True))
        names = map(array.metadata.encode_chunk_key, itertools.product(*grid))
        version = self.keys.version(
            array.path, (posixpath.join(array.path, name) for name in names)
        )
        return version and (version, array.shape, stored, str(array.dtype), str(array.fill_value))


@contextmanager
def folder_catalog(path: str, backend_kwargs: Mapping[str, Any]) -> Iterator[Catalog]:
    """A store on disk, where listing is cheap and consolidated metadata may be out of date."""
    folder = Path(path).absolute()
    with reading(path):
        if (array := _bare_array(folder)) is not None:
            yield zarr_array_catalog(array, path)
            return
        dataset, _ = _open(folder, path, {"consolidated": False, **backend_kwargs})
        # A store's arrays may be links to those of another.
        walk = os.walk(folder, followlinks=True)
        paths = (Path(parent, name) for parent, _, names in walk for name in names)
        files = sorted(filter(Path.is_file, paths))
        yield xarray_catalog(dataset, path, tuple(map(FileStamp.of, files)))


@contextmanager
def store_catalog(store: Any, backend_kwargs: Mapping[str, Any]) -> Iterator[Catalog]:
    """`store` is `Keys` or one of Zarr's stores."""
    keys = store if isinstance(store, Keys) else _keys_of(store)
    origin = keys.name if keys else f"the {type(store).__name__}"
    with reading(origin):
        dataset, group = _open(KeysStore(keys) if keys else store, origin, backend_kwargs)
        catalog = xarray_catalog(dataset, origin)

        def fetched(stored: Stored) -> Stored:
            return replace(stored, open=lambda: StoreReader(group[stored.name], origin, keys))

        yield replace(catalog, variables={n: fetched(v) for n, v in catalog.variables.items()})


def zarr_array_catalog(array: Any, origin: str) -> Catalog:
    """An array that is in no group. Its fill value is a value, as it is to Zarr."""
    refuse_pickled(array, origin)
    return bare_catalog(origin, StoreReader(array, origin, _keys_of(array.store)))


def refuse_pickled(array: Any, name: str) -> None:
    if "pickle" in str((array.filters, array.compressors)).lower():
        raise InputError(f"{name} is pickled, and reading it could run any code")


def _bare_array(folder: Path) -> Any:
    try:
        return zarr.open_array(folder, mode="r")
    except (ValueError, FileNotFoundError):
        return None


def _keys_of(store: Any) -> Keys | None:
    if isinstance(store, FsspecStore):
        return keys_at(Remote.on(store.fs, store.path))
    if isinstance(store, LocalStore):
        return keys_at(Remote.of_url(str(store.root), {}))
    if isinstance(store, MemoryStore):
        return MappingKeys(store._store_dict)
    return None


def _open(store: Any, origin: str, backend_kwargs: Mapping[str, Any]) -> tuple[xr.Dataset, Any]:
    options = dict(backend_kwargs)
    # With None, Zarr uses consolidated metadata where it is, and xarray does not warn.
    consolidated = options.pop("consolidated", None)
    try:
        root = zarr.open_group(store, mode="r", use_consolidated=consolidated)
    except (zarr.errors.GroupNotFoundError, zarr.errors.ContainsArrayError):
        raise InputError(f"{origin}: no Zarr group is stored there") from None
    group = root[name] if (name := options.pop("group", "").strip("/")) else root
    opened = xr.backends.ZarrStore(group, mode="r", use_zarr_fill_value_as_mask=_masks(group))
    for name, array in opened.arrays():
        refuse_pickled(array, f"{origin}: {name}")
    return xr.open_dataset(opened, decode_cf=False, cache=False, **options), group


def _masks(group: Any) -> bool:
    """As xarray decides: only in version 2 does an array's fill value mean "missing"."""
    return group.metadata.zarr_format == 2
