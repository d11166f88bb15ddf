"""Readers of HDF5 datasets: plain and deflated chunks in parallel, anything else through h5py."""

import itertools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import deflate
import h5py
import numpy as np

from gpupca.backend.cpu import Scratch
from gpupca.errors import InputError, require
from gpupca.sources.formats.direct import StridedReader, advise, c_strides, read_into, read_strided
from gpupca.sources.formats.hdf5_chunks import (
    SHUFFLE,
    chunk_index,
    filters_of,
    holds_plain_numbers,
    inflate,
    inflate_stack,
)
from gpupca.sources.formats.hdf5_parts import files_behind
from gpupca.sources.reader import (
    CHUNKS_AT_ONCE,
    Box,
    FileStamp,
    GrowingFileStamp,
    Reader,
    box_shape,
    contiguous_chunks,
    pieces,
    readable,
    reading,
    relative,
)

STACK_BYTES = 1 << 20
"""Small chunks are decoded together up to this size, which stays in cache."""


def open_hdf5(path: str) -> h5py.File:
    try:
        # Without a lock, so that file systems that have none work.
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        # HDF5 tells these causes apart only in words.
        if "locking" in str(error):
            # The caller holds the file open, and HDF5 wants the same flags from everyone.
            return h5py.File(path, "r")
        if "already open for write" in str(error):
            return _open_beside_writer(path)
        raise


def _open_beside_writer(path: str) -> h5py.File:
    try:
        return h5py.File(path, "r", swmr=True, locking=False)
    except OSError as error:
        raise InputError(
            f"{path}: another program has the file open for writing; wait for it, "
            "or run h5clear -s on the file if that program has crashed"
        ) from error


def dataset_reader(
    dataset: h5py.Dataset, shape: tuple[int, ...], blank: Any, origin: str, ours: bool
) -> Reader:
    """The fastest reader that is sure to agree with h5py.

    `shape` exceeds the dataset's own where netCDF records were never written.
    `blank` stands wherever HDF5 gives no value. `ours` is false for a file that the caller opened.
    """
    handle = dataset.file
    in_flux = handle.swmr_mode or handle.mode != "r"
    if not ours and (in_flux or not dataset.name or not _is_at_its_path(handle)):
        return LibraryReader(dataset, shape, blank, origin, None)
    file = (GrowingFileStamp if handle.swmr_mode else FileStamp).of(handle.filename)
    if not in_flux and holds_plain_numbers(dataset):
        if (index := chunk_index(dataset)) is not None:
            return ChunkReader(dataset, shape, blank, origin, file, index)
        if shape == dataset.shape and (offset := dataset.id.get_offset()):
            strides = c_strides(shape, dataset.dtype)
            return StridedReader(file, offset, shape, strides, dataset.dtype)
    return LibraryReader(dataset, shape, blank, origin, file)


def read_through_h5py(
    dataset: h5py.Dataset, box: Box, blank: Any, origin: str, out: np.ndarray
) -> np.ndarray:
    require_filters(dataset, origin)
    # HDF5 leaves `out` as it is at unwritten chunks whose fill time is "never".
    out[...] = blank
    stored = tuple(
        slice(min(side.start, size), min(side.stop, size))
        for side, size in zip(box, dataset.shape, strict=True)
    )
    if all(box_shape(stored)):
        detail = f": a chunk of {dataset.name} cannot be decoded or fails its checksum"
        with reading(origin, detail if dataset.chunks else ""):
            if dataset.chunks is None and out.shape == box_shape(stored) == dataset.shape:
                # For a coordinate, making the selections would take longer than the read.
                dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, out)
                return out
            for piece in pieces(stored, dataset.chunks or dataset.shape, CHUNKS_AT_ONCE):
                dataset.read_direct(out, piece, relative(piece, stored))
    return out


def require_filters(dataset: h5py.Dataset, origin: str) -> None:
    filters = filters_of(dataset)
    if not all(map(h5py.h5z.filter_avail, filters)):
        require("hdf5plugin", f"{origin}: its compression filter")
        if unknown := [code for code in filters if not h5py.h5z.filter_avail(code)]:
            raise InputError(f"{origin}: HDF5 filter {unknown[0]} is not installed")


class LibraryReader(Reader):
    """Any filter, layout and number type, one read at a time.

    It opens `file` for each read. Without one, it reads through the caller's open dataset.
    """

    def __init__(
        self,
        dataset: h5py.Dataset,
        shape: tuple[int, ...],
        blank: Any,
        origin: str,
        file: FileStamp | None,
    ) -> None:
        self.file, self.name, self.origin = file, dataset.name, origin
        self.shape, self.dtype, self.blank = shape, readable(dataset.dtype), blank
        self.chunks = dataset.chunks or contiguous_chunks(shape, 1 << 18)
        self.filters = filters_of(dataset)
        self.storage = f"read through h5py, filters {self.filters}"
        self.seekable = not self.filters
        self.bytes_per_second = 3e8 if self.filters else 2e9
        self.portable = file is not None
        self._dataset = None if file else dataset
        self.other_files: tuple[FileStamp, ...] = ()
        if dataset.is_virtual or dataset.external:
            self.other_files = files_behind(dataset, open_hdf5)[1:]

    def read(self, box: Box, scratch: Scratch) -> np.ndarray:
        out = scratch("box", box_shape(box), self.dtype)
        with self._opened() as dataset:
            read_through_h5py(dataset, box, self.blank, self.origin, out)
        for other in self.other_files if self.file else ():
            other.check()
        return out

    def identity(self) -> object:
        return (self.file, self.other_files, self.name) if self.file else None

    @contextmanager
    def _opened(self) -> Iterator[h5py.Dataset]:
        if self.file:
            with self.file.opened(), reading(self.origin), open_hdf5(self.file.path) as handle:
                yield handle[self.name]
        elif self._dataset:
            yield self._dataset
        else:
            raise InputError(f"{self.origin}: the h5py file was closed before {self.name} was read")


class ChunkReader(LibraryReader):
    """Reads and inflates chunks outside HDF5's lock. A box with any odd chunk goes to h5py."""

    file: FileStamp
    chunks: tuple[int, ...]

    def __init__(
        self,
        dataset: h5py.Dataset,
        shape: tuple[int, ...],
        blank: Any,
        origin: str,
        file: FileStamp,
        index: np.ndarray,
    ) -> None:
        super().__init__(dataset, shape, blank, origin, file)
        self.stored, self.extent, self.index = dataset.dtype, dataset.shape, index
        self.storage = ("chunked", "deflate", "shuffle and deflate")[len(self.filters)]
        self.bytes_per_second = 8e8 if self.filters else 5e9

    @cached_property
    def _chunk_strides(self) -> tuple[int, ...]:
        return c_strides(self.chunks, self.stored)

    def read(self, box: Box, scratch: Scratch) -> np.ndarray:
        entries = self._entries(box).tolist()
        beyond = any(side.stop > size for side, size in zip(box, self.extent, strict=True))
        if not beyond and all(size for _, size in entries):
            # Edge chunks may be stored unfiltered, and only h5py can tell that from damage.
            with suppress(deflate.DeflateError):
                return self._read_chunks(box, entries, scratch)
        return super().read(box, scratch)

    def _read_chunks(self, box: Box, entries: list[list[int]], scratch: Scratch) -> np.ndarray:
        out = scratch("box", box_shape(box), self.dtype)
        whole_chunks = len(entries) * math.prod(self.chunks) == out.size
        is_stack = whole_chunks and out.shape[1:] == self.chunks[1:] and self.stored.isnative
        together = STACK_BYTES * len(entries) // out.nbytes
        with self.file.opened() as descriptor:
            if is_stack and not self.filters:
                _read_in_order(descriptor, entries, out.reshape(-1).view(np.uint8))
                return out
            if is_stack and together > 1:
                rows = out.reshape(len(entries), -1)
                for first in range(0, len(entries), together):
                    run = slice(first, first + together)
                    self._inflate_stack(descriptor, entries[run], rows[run], scratch)
                return out
            cuts = itertools.product(*map(_cuts, box, self.chunks))
            for (offset, size), cut in zip(entries, cuts, strict=True):
                inside, outside = zip(*cut, strict=True)
                if self.filters:
                    self._inflate(descriptor, offset, size, inside, out[outside], scratch)
                else:
                    self._copy(descriptor, offset, inside, out[outside], scratch)
        return out

    def _copy(self, descriptor: int, offset: int, inside: Box, out: Any, scratch: Scratch) -> None:
        strides = self._chunk_strides
        start = offset + sum(s.start * n for s, n in zip(inside, strides, strict=True))
        read_strided(descriptor, start, strides, self.stored, out, scratch)

    def prefetch(self, box: Box) -> None:
        entries = self._entries(box)
        if (
            self.filters
            or entries[:, 1].sum() <= 2 * math.prod(box_shape(box)) * self.dtype.itemsize
        ):
            advise(self.file, [(offset, size) for offset, size in entries.tolist() if size])

    def _entries(self, box: Box) -> np.ndarray:
        touched = tuple(
            slice(side.start // chunk, -(-side.stop // chunk))
            for side, chunk in zip(box, self.chunks, strict=True)
        )
        return self.index[touched].reshape(-1, 2)

    def _inflate(
        self, descriptor: int, offset: int, size: int, inside: Box, out: Any, scratch: Scratch
    ) -> None:
        packed = scratch("span", (size,), np.uint8)
        read_into(descriptor, packed, offset)
        inflate(
            packed.data, self.stored, self.chunks, SHUFFLE in self.filters, inside, out, scratch
        )

    def _inflate_stack(
        self, descriptor: int, entries: list[list[int]], out: np.ndarray, scratch: Scratch
    ) -> None:
        ends = list(itertools.accumulate(size for _, size in entries))
        packed = scratch("span", (ends[-1],), np.uint8)
        _read_in_order(descriptor, entries, packed)
        chunks = [packed.data[start:end] for start, end in itertools.pairwise([0, *ends])]
        inflate_stack(chunks, SHUFFLE in self.filters, out, scratch)


def _is_at_its_path(handle: h5py.File) -> bool:
    """False for a file that is remote, replaced, or named from another working directory."""
    if handle.driver != "sec2":
        return False
    try:
        return os.path.samestat(os.fstat(handle.id.get_vfd_handle()), Path(handle.filename).stat())
    except OSError:
        return False


def _read_in_order(descriptor: int, entries: list[list[int]], out: np.ndarray) -> None:
    """Chunks that follow one another in the file take one read."""
    start = stop = 0
    for (offset, size), following in itertools.zip_longest(entries, entries[1:]):
        stop += size
        if not following or following[0] != offset + size:
            read_into(descriptor, out[start:stop], offset + size - (stop - start))
            start = stop


def _cuts(side: slice, chunk: int) -> list[tuple[slice, slice]]:
    """For each chunk that `side` touches: the overlap, within the chunk and within `side`."""
    cuts = []
    for first in range(side.start // chunk * chunk, side.stop, chunk):
        low, high = max(first, side.start), min(first + chunk, side.stop)
        cuts.append((slice(low - first, high - first), slice(low - side.start, high - side.start)))
    return cuts
