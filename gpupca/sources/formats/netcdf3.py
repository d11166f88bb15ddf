"""The variables of a NetCDF-3 file: classic, 64-bit-offset or 64-bit-data.

The netCDF library reads on one thread, reads zeros past the end of a truncated file, and does not
tell where a variable lies. So the header is read here, after the NetCDF Classic Format
Specification. A header that departs from it goes to the library.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.sources.arrays import xarray_catalog
from gpupca.sources.formats.direct import StridedReader, c_strides, check_size, span_of
from gpupca.sources.reader import Catalog, FileStamp, Stored, plain_attrs, read_all, reading

WIDTHS = {b"CDF\x01": (4, 4), b"CDF\x02": (4, 8), b"CDF\x05": (8, 8)}
"""For each signature, the bytes in a count and in an offset."""
DIMENSIONS, VARIABLES, ATTRIBUTES = 10, 11, 12
"""The tags of the header's lists."""
TYPES = dict(
    enumerate(
        map(np.dtype, ["i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"]), 1
    )
)
UNLIMITED = 0
"""The length that the header gives the record dimension."""


class UnknownHeaderError(Exception):
    """The header departs from the specification."""


@dataclass(frozen=True)
class Entry:
    """What the header says of a variable."""

    name: str
    dims: tuple[str, ...]
    lengths: tuple[int, ...]
    attrs: dict[str, Any]
    dtype: np.dtype
    offset: int

    @property
    def has_records(self) -> bool:
        return self.lengths[:1] == (UNLIMITED,)

    @property
    def record_bytes(self) -> int:
        return math.prod(self.lengths[1:]) * self.dtype.itemsize


class Header:
    """Parses a header from its first byte to its last."""

    def __init__(self, stream: BinaryIO, file: FileStamp) -> None:
        self._stream, self._file = stream, file
        self._count_bytes, self._offset_bytes = _look_up(WIDTHS, self._take(4))
        records = self._count()
        # A file that was written to a pipe has all bits set in place of its number of records.
        self.records = None if records == 256**self._count_bytes - 1 else records
        self._dimensions = {i: (self._name(), self._count()) for i in self._list(DIMENSIONS)}
        self.attrs = self._attributes()
        self.entries = [self._entry() for _ in self._list(VARIABLES)]
        if any(entry.offset < stream.tell() for entry in self.entries):
            raise UnknownHeaderError

    def _entry(self) -> Entry:
        name = self._name()
        axes = [_look_up(self._dimensions, self._count()) for _ in range(self._count())]
        dims, lengths = tuple(dim for dim, _ in axes), tuple(length for _, length in axes)
        if UNLIMITED in lengths[1:]:
            raise UnknownHeaderError
        attrs, dtype = self._attributes(), _look_up(TYPES, self._integer(4))
        self._count()  # The variable's size, which overflows for large ones.
        return Entry(name, dims, lengths, attrs, dtype, self._integer(self._offset_bytes))

    def _attributes(self) -> dict[str, Any]:
        return plain_attrs((self._name(), self._values()) for _ in self._list(ATTRIBUTES))

    def _values(self) -> bytes | np.ndarray:
        dtype = _look_up(TYPES, self._integer(4))
        raw = self._take(self._count() * dtype.itemsize)
        return raw.rstrip(b"\0") if dtype.kind == "S" else np.frombuffer(raw, dtype)

    def _list(self, expected_tag: int) -> range:
        tag, length = self._integer(4), self._count()
        if tag != expected_tag and (tag or length):
            raise UnknownHeaderError
        return range(length)

    def _name(self) -> str:
        name = self._take(self._count()).rstrip(b"\0").decode(errors="replace")
        if not name:
            raise UnknownHeaderError
        return name

    def _count(self) -> int:
        return self._integer(self._count_bytes)

    def _integer(self, size: int) -> int:
        return int.from_bytes(self._take(size), "big")

    def _take(self, size: int) -> bytes:
        if self._stream.tell() + size > self._file.size:
            raise InputError(f"{self._file.path}: the file is truncated or its header damaged")
        return self._stream.read(_padded(size))[:size]


def netcdf3_catalog(path: str) -> Catalog:
    try:
        with reading(path), Path(path).open("rb") as stream:
            file = FileStamp.of(path)
            header = Header(stream, file)
    except UnknownHeaderError:
        return _library_catalog(file, path)
    in_records = [entry for entry in header.entries if entry.has_records]
    record_bytes = sum(_padded(entry.record_bytes) for entry in in_records)
    if len(in_records) == 1:
        # The specification's one exception: a lone record variable has no padding.
        record_bytes = in_records[0].record_bytes
    records = header.records or 0
    if header.records is None and in_records:
        records = max(0, file.size - min(entry.offset for entry in in_records)) // record_bytes
    variables = {e.name: _stored(e, file, records, record_bytes) for e in header.entries}
    return Catalog(path, variables, netcdf=True, attrs=header.attrs)


def _stored(entry: Entry, file: FileStamp, records: int, record_bytes: int) -> Stored:
    shape, strides = entry.lengths, c_strides(entry.lengths, entry.dtype)
    if entry.has_records:
        shape, strides = (records, *shape[1:]), (record_bytes, *strides[1:])
    reader = StridedReader(file, entry.offset, shape, strides, entry.dtype)
    load = partial(np.empty, shape, reader.dtype)
    if all(shape):
        check_size(file, entry.offset + span_of(shape, strides, entry.dtype.itemsize))
        load = partial(read_all, reader)
    return Stored(entry.name, entry.dims, shape, reader.dtype, entry.attrs, lambda: reader, load)


def _library_catalog(file: FileStamp, origin: str) -> Catalog:
    with (
        reading(origin),
        xr.open_dataset(file.path, engine="netcdf4", decode_cf=False, cache=False) as dataset,
    ):
        check_size(file, dataset.nbytes)
        return replace(xarray_catalog(dataset, origin, (file,)), netcdf=True)


def _look_up(table: dict[Any, Any], key: Any) -> Any:
    if key not in table:
        raise UnknownHeaderError
    return table[key]


def _padded(size: int) -> int:
    """Everything starts at a multiple of four bytes."""
    return size + -size % 4
