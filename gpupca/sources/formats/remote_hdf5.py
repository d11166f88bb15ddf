"""NetCDF-4 and HDF5 at a URL.

HDF5 holds one lock for the whole process, also while it waits for bytes. So chunks are fetched
outside it, several at once. Plain and deflated ones are decoded here. For any other, HDF5 is shown
a file in which the chunk's bytes are at hand.
"""

import bisect
import gc
import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import deflate
import h5py
import numpy as np

from gpupca.backend import CPU
from gpupca.errors import InputError
from gpupca.sources.formats.direct import c_strides
from gpupca.sources.formats.fetching import FetchingReader, each_at_once
from gpupca.sources.formats.hdf5 import dataset_catalog
from gpupca.sources.formats.hdf5_chunks import chunk_index, holds_plain_numbers, inflate
from gpupca.sources.formats.hdf5_readers import read_through_h5py
from gpupca.sources.formats.remote import Remote
from gpupca.sources.reader import (
    Box,
    Catalog,
    Reader,
    Stored,
    box_shape,
    contiguous_chunks,
    read_all,
    readable,
    reading,
)

BLOCK_BYTES = 4 << 10
"""The least that is fetched for HDF5's own small reads. It holds one node of a chunk index."""
INDEX_NODE = b"TREE\x01"
RUN_BYTES = 1 << 20
"""The most that one request takes of a contiguous dataset."""
SMALL_MAP_BYTES = 16 << 10
"""Contiguous maps below this size are fetched several in one request."""


class Stretches:
    """The parts of a file that are at hand."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._data: dict[int, bytes] = {}

    def add(self, start: int, data: bytes) -> None:
        if start not in self._data:
            bisect.insort(self._starts, start)
        self._data[start] = max(data, self._data.get(start, b""), key=len)

    def find(self, start: int, count: int) -> memoryview | None:
        after = bisect.bisect(self._starts, start)
        # A long stretch may begin before a short one.
        for first in self._starts[max(0, after - 2) : after]:
            if start + count <= first + len(self._data[first]):
                return memoryview(self._data[first])[start - first : start - first + count]
        return None


class RemoteFile(io.RawIOBase):
    """What h5py reads. It fetches only what none of the `known` stretches has."""

    def __init__(self, remote: Remote, size: int, *known: Stretches) -> None:
        self.remote, self.size, self.position = remote, size, 0
        self.fetched = Stretches()
        self.known = (*known, self.fetched)
        self.used: Stretches | None = None
        """If set, it gets a copy of all that is read."""
        self.index_rank = 0
        """Set to a dataset's rank while its whole chunk index is read."""

    def __repr__(self) -> str:
        return self.remote.name

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = (0, self.position, self.size)[whence] + offset
        return self.position

    def readinto(self, buffer: Any) -> int:
        start = self.position
        count = max(0, min(len(buffer), self.size - start))
        found = (stretches.find(start, count) for stretches in self.known)
        data = next(filter(None, found), None) or self._fetch(start, count)
        memoryview(buffer).cast("B")[:count] = data
        if self.used is not None:
            self.used.add(start, bytes(data))
        if self.index_rank and data[: len(INDEX_NODE)] == INDEX_NODE:
            self._fetch_children(data)
        self.position += count
        return count

    def _fetch(self, start: int, count: int) -> memoryview:
        with _without_collection():
            self.fetched.add(start, data := self._block(start, count))
        return memoryview(data)[:count]

    def _fetch_children(self, node: memoryview) -> None:
        """HDF5 is about to ask for them one by one. A wrong guess only wastes some requests."""
        children = [at for at in _children(node, self.index_rank) if at < self.size]
        with _without_collection():
            for child, block in zip(children, each_at_once(self._block, children), strict=True):
                self.fetched.add(child, block)

    def _block(self, start: int, count: int = 0) -> bytes:
        return self.remote.read(start, max(start + count, min(start + BLOCK_BYTES, self.size)))


def _children(node: memoryview, rank: int) -> list[int]:
    """The addresses in an inner node of a version 1 B-tree, which indexes netCDF's chunks.

    After a header of 24 bytes come pairs of a key (size, filters and position) and an address.
    """
    level, count = struct.unpack_from("<BH", node, len(INDEX_NODE))
    entry = np.dtype([("key", f"V{8 * (rank + 2)}"), ("child", "<u8")])
    if level == 0 or 24 + count * entry.itemsize > len(node):
        return []
    return np.frombuffer(node, entry, count, 24)["child"].tolist()


@contextmanager
def _without_collection() -> Iterator[None]:
    """For waits under HDF5's lock.

    If the thread that does the networking collected an h5py object, it would wait for that lock.
    """
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def remote_hdf5_catalog(remote: Remote) -> Iterator[Catalog]:
    size = remote.info.get("size")
    if size is None:
        raise InputError(f"{remote}: the server does not tell the file's size; download the file")
    stream = RemoteFile(remote, size)
    stream.fetched.add(0, remote.head)
    with reading(remote.name), h5py.File(stream, "r") as handle:
        first = handle.visititems(lambda _, item: item if isinstance(item, h5py.Dataset) else None)
        if first is None:
            raise InputError(f"{remote}: the file holds no variables")
        catalog = dataset_catalog(first)
        variables = {name: _fetched(v, handle, stream) for name, v in catalog.variables.items()}
        yield replace(catalog, origin=remote.name, variables=variables, main=None)


def _fetched(stored: Stored, handle: h5py.File, stream: RemoteFile) -> Stored:
    """The variable, read by fetching. That serves coordinates too: times may lie in many chunks."""
    group = stored.name.removesuffix(stored.short_name)
    # NetCDF renames a variable that shares its name with a dimension and is not its coordinate.
    path = f"{group}_nc4_non_coord_{stored.short_name}"
    path = path if path in handle else stored.name
    dataset = handle[path]
    if stored.dtype.kind not in "biufc" or not dataset.ndim or dataset.ndim != len(stored.shape):
        return stored

    def open_reader() -> Reader:
        if dataset.is_virtual or dataset.external:
            raise InputError(f"{stream.remote}: the values of {stored.name} lie in other files")
        through_h5py: Any = stored.open()
        return RemoteHdf5Reader(stream, path, stored.shape, through_h5py.blank)

    def load() -> np.ndarray:
        return read_all(open_reader()) if dataset.chunks and dataset.size else stored.load()

    return replace(stored, open=open_reader, load=load)


class RemoteHdf5Reader(FetchingReader):
    storage = "HDF5, fetched in parts"

    def __init__(self, opened: RemoteFile, name: str, shape: tuple[int, ...], blank: Any) -> None:
        """`blank` stands for values that were never written, as beyond the dataset's own shape."""
        self.remote = opened.remote.unvisited()
        self.size, self.name, self.version = opened.size, name, opened.remote.version()
        stream = RemoteFile(self.remote, self.size, opened.fetched)
        stream.used = self.description = Stretches()
        with h5py.File(stream, "r") as handle:
            dataset = handle[name]
            self.stored, self.blank = dataset.dtype, blank
            stream.index_rank = dataset.ndim
            self.deflated, self.shuffled = bool(dataset.compression), dataset.shuffle
            plain = holds_plain_numbers(dataset) and shape == dataset.shape
            self.offset = dataset.id.get_offset() if plain else None
            usual_chunks = chunk_index(dataset) if plain else None
            self.decodes = usual_chunks is not None
            self.index = usual_chunks if self.decodes else _any_chunks(dataset, shape)
            chunks = dataset.chunks or _runs(shape, dataset.dtype.itemsize)
        super().__init__(shape, readable(self.stored), chunks)

    def identity(self) -> object:
        return self.version and (self.version, self.name)

    def fetch(self, piece: Box) -> np.ndarray:
        if self.offset is not None:
            return self._from_run(piece, self.offset)
        packed = Stretches()
        if self.index is not None:
            numbers = tuple(side.start // n for side, n in zip(piece, self.chunks, strict=True))
            offset, size = self.index[numbers].tolist()
            data = self.remote.read(offset, offset + size)
            if data and self.decodes:
                # Edge chunks may be stored unfiltered, and only h5py can tell that from damage.
                with suppress(deflate.DeflateError, ValueError):
                    return self._from_chunk(piece, data)
            packed.add(offset, data)
        return self._through_h5py(piece, packed)

    def _from_chunk(self, piece: Box, data: bytes | bytearray) -> np.ndarray:
        inside = tuple(
            slice(side.start % n, (side.stop - 1) % n + 1)
            for side, n in zip(piece, self.chunks, strict=True)
        )
        if not self.deflated:
            return np.frombuffer(data, self.stored).reshape(self.chunks)[inside]
        out = np.empty(box_shape(piece), self.dtype)
        inflate(data, self.stored, self.chunks, self.shuffled, inside, out, CPU.scratch())
        return out

    def _through_h5py(self, piece: Box, packed: Stretches) -> np.ndarray:
        stream = RemoteFile(self.remote, self.size, packed, self.description)
        out = np.empty(box_shape(piece), self.dtype)
        # Without room for the chunk, HDF5 would ask for each row of it by itself.
        room = 2 * math.prod(self.chunks) * self.stored.itemsize
        with reading(self.remote.name), h5py.File(stream, "r", rdcc_nbytes=room) as handle:
            return read_through_h5py(handle[self.name], piece, self.blank, self.remote.name, out)

    def _from_run(self, piece: Box, offset: int) -> np.ndarray:
        """One request, from the piece's first value to its last."""
        strides = c_strides(self.shape, self.stored)
        first = sum(side.start * step for side, step in zip(piece, strides, strict=True))
        last = sum((side.stop - 1) * step for side, step in zip(piece, strides, strict=True))
        data = self.remote.read(offset + first, offset + last + self.stored.itemsize)
        return np.ndarray(box_shape(piece), self.stored, data, strides=strides)


def _any_chunks(dataset: h5py.Dataset, shape: tuple[int, ...]) -> np.ndarray | None:
    """The offset and size of each chunk; size 0 if it was never written.

    It only tells what to fetch. HDF5 finds each chunk for itself, so an error here costs only time.
    """
    chunks = dataset.chunks
    if not chunks:
        return None
    grid = [-(-size // chunk) for size, chunk in zip(shape, chunks, strict=True)]
    index = np.zeros((*grid, 2), np.int64)

    def note(chunk: Any) -> None:
        numbers = tuple(at // n for at, n in zip(chunk.chunk_offset, chunks, strict=True))
        with suppress(IndexError, OverflowError):
            index[numbers] = chunk.byte_offset, chunk.size

    dataset.id.chunk_iter(note)
    return index


def _runs(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Requests for a contiguous dataset: at most one map each, so that a region skips the rest."""
    map_bytes = math.prod(shape[-2:]) * itemsize
    if len(shape) < 3 or map_bytes < SMALL_MAP_BYTES:
        return contiguous_chunks(shape, RUN_BYTES // itemsize)
    return contiguous_chunks(shape, min(RUN_BYTES, map_bytes) // itemsize)
