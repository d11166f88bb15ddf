"""What every kind of storage offers: variables, and boxes of their raw values."""

import errno
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from gpupca.backend import CPU, Array
from gpupca.backend.budget import require_room_to_load
from gpupca.backend.cpu import Scratch
from gpupca.errors import GpupcaError, InputError

Box = tuple[slice, ...]
NETCDF_LOCK = threading.RLock()
"""The netCDF library is not safe in threads."""
BAD_ADDRESS = (errno.EINVAL, errno.EOVERFLOW)
"""How the system answers a library that follows a damaged offset."""
IN_DASK = "Dask array"
"""The `storage` of its reader, and of those that wrap it."""
CHUNKS_AT_ONCE = 256
"""HDF5 and Zarr take some kilobytes of memory for each chunk of a read, however small it is."""
BYTES_FOR_A_LABEL = 48
"""A coordinate's value, with the dates, weights or areas that are made of it before any plan."""
AMPLE_BYTES_FOR_A_LINE = 4000
"""For each sample and cell, enough for any analysis with its usual number of modes."""


class Reader:
    """Reads boxes of one stored array. Safe to call from several threads."""

    shape: tuple[int, ...]
    dtype: np.dtype
    """Of what `read` returns: see `readable`."""
    chunks: tuple[int | tuple[int, ...], ...]
    """For each axis, the chunk length, or all the lengths if they differ."""
    storage = "in memory"
    seekable = True
    """Whether part of a chunk costs less to read than all of it."""
    bytes_per_second = 5e9
    """One thread's rough rate, for the planner."""
    working_bytes = 0
    """Of what a read works on besides its own chunks, if it computes its values from others."""
    in_memory = False
    gpu: int | None = None
    portable = False
    """Whether another process can be sent the reader and not the data."""

    def read(self, box: Box, scratch: Scratch) -> Array:
        """The values in `box`: in `scratch`'s buffer "box", or in an array not to be modified."""
        raise NotImplementedError

    def identity(self) -> object:
        """Something that changes whenever the values do."""
        raise NotImplementedError

    def prefetch(self, box: Box) -> None:
        """Hint that `box` will be read soon."""

    def beneath(self, box: Box) -> Iterator[tuple["Reader", Box]]:
        """The readers of storage that a read of `box` comes down to, each with its own box."""
        yield self, box

    def store_like(self, inner: "Reader") -> None:
        """For a wrapper. It leaves out `in_memory`, which promises that a read costs no memory."""
        self.storage, self.seekable = inner.storage, inner.seekable
        self.bytes_per_second, self.portable = inner.bytes_per_second, inner.portable
        self.working_bytes = inner.working_bytes

    def chunk_numbers(self, axis: int, indices: np.ndarray) -> np.ndarray:
        lengths = self.chunks[axis]
        if isinstance(lengths, tuple):
            return np.searchsorted(np.cumsum(lengths), indices, side="right")
        return indices // lengths

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        longest = (max(c) if isinstance(c, tuple) else c for c in self.chunks)
        return tuple(max(1, min(c, size)) for c, size in zip(longest, self.shape, strict=True))


class WithLeadingAxis(Reader):
    """A single map, as a record of one sample."""

    def __init__(self, inner: Reader) -> None:
        self.inner = inner
        self.shape, self.chunks = (1, *inner.shape), (1, *inner.chunks)
        self.dtype, self.in_memory, self.gpu = inner.dtype, inner.in_memory, inner.gpu
        self.store_like(inner)

    def read(self, box: Box, scratch: Scratch) -> Array:
        return self.inner.read(box[1:], scratch)[None]

    def beneath(self, box: Box) -> Iterator[tuple[Reader, Box]]:
        return self.inner.beneath(box[1:])

    def identity(self) -> object:
        return self.inner.identity()


@dataclass
class Stored:
    """A variable in a file or a dataset, of which nothing has been read but its description."""

    name: str
    dims: tuple[str | None, ...]
    """None where the storage gives an axis no name."""
    shape: tuple[int, ...]
    dtype: np.dtype
    attrs: dict[str, Any]
    open: Callable[[], Reader]
    load: Callable[[], np.ndarray]
    """All its raw values: for coordinates."""
    encoding: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def short_name(self) -> str:
        return self.name.rpartition("/")[2]

    def text(self, attribute: str) -> str:
        return str(self.attrs.get(attribute, "")).strip()


@dataclass
class Catalog:
    origin: str
    """How messages name it."""
    variables: dict[str, Stored]
    netcdf: bool = False
    """Whether netCDF's default fill values mean "missing" for integers too."""
    coordinates: frozenset[str] = frozenset()
    """Names that the container itself marks as coordinates."""
    main: str | None = None
    """The variable meant, if the container was made from one."""
    attrs: Mapping[Any, Any] = field(default_factory=dict)
    """The global attributes. They may be read only when they are asked for."""

    def text(self, attribute: str) -> str:
        if attribute not in self.attrs:
            return ""
        return str(plain_attrs([(attribute, self.attrs[attribute])]).get(attribute, "")).strip()


def bare_catalog(origin: str, reader: Reader) -> Catalog:
    """Of one array, with neither names nor attributes."""
    dims, load = (None,) * len(reader.shape), partial(read_all, reader)
    stored = Stored("data", dims, reader.shape, reader.dtype, {}, lambda: reader, load)
    return Catalog(origin, {"data": stored}, main="data")


@dataclass(frozen=True)
class FileStamp:
    """A file as it was when it was opened."""

    path: str
    size: int
    modified: int

    @classmethod
    def of(cls, path: str | Path) -> "FileStamp":
        status = Path(path).stat()
        return cls(str(Path(path).absolute()), status.st_size, status.st_mtime_ns)

    @contextmanager
    def opened(self) -> Iterator[int]:
        """A descriptor for one read, after which the file must still be the same."""
        # Not `reading`: that a fast reader fails is no proof of damage.
        with _system_errors(self.path):
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                yield descriptor
            finally:
                status = os.fstat(descriptor)
                os.close(descriptor)
                if self.differs_from(status):
                    raise InputError(
                        f"{self.path}: the file changed after it was opened; "
                        "run again once nothing is writing to it"
                    )

    def check(self) -> None:
        """Refuse a file that has changed."""
        with self.opened():
            pass

    def differs_from(self, status: os.stat_result) -> bool:
        return (status.st_size, status.st_mtime_ns) != (self.size, self.modified)


class GrowingFileStamp(FileStamp):
    """A file to which a writer may append while it is read."""

    def differs_from(self, status: os.stat_result) -> bool:
        return status.st_size < self.size


@contextmanager
def reading(origin: str, detail: str = "") -> Iterator[None]:
    """Report a storage library's failure as bad input. Wrap only that library's calls."""
    try:
        with _system_errors(origin):
            yield
    except GpupcaError:
        raise
    except (OSError, RuntimeError, ValueError, KeyError, IndexError) as error:
        raise InputError(f"{origin}: the file is truncated or corrupt{detail} ({error})") from error


@contextmanager
def _system_errors(origin: str) -> Iterator[None]:
    """Report failures that say nothing of the content, such as a lost disk or too many files."""
    try:
        yield
    except GpupcaError:
        raise
    except EOFError as error:
        raise InputError(f"{origin}: the file is truncated ({error})") from error
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{origin}: {error.strerror or error}") from error
    except OSError as error:
        if error.errno not in errno.errorcode or error.errno in BAD_ADDRESS:
            raise
        raise InputError(f"{origin}: {error.strerror}") from error


def require_room_for_labels(count: int, what: str) -> None:
    """Refuse the coordinates of that many samples or cells before they break the budget."""
    require_room_to_load(BYTES_FOR_A_LABEL * count, what, AMPLE_BYTES_FOR_A_LINE * count)


def is_lazy(data: Any) -> bool:
    """Whether this is a Dask array, or an xarray object that holds one."""
    return hasattr(data, "chunks") and getattr(data, "__dask_graph__", lambda: None)() is not None


def readable(dtype: np.dtype) -> np.dtype:
    """In native byte order, and no wider than a GPU can hold."""
    too_wide = dtype.kind in "fc" and np.finfo(dtype).bits > 64
    return (
        np.dtype(complex if dtype.kind == "c" else float) if too_wide else dtype.newbyteorder("=")
    )


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def whole_box(shape: tuple[int, ...]) -> Box:
    return tuple(slice(0, size) for size in shape)


def pieces(box: Box, chunks: tuple[int, ...], most: int = 1) -> Iterator[Box]:
    """Cut a box along the edges of chunks, so that no piece touches more than `most` of them."""
    touched = [-(-side.stop // n) - side.start // n for side, n in zip(box, chunks, strict=True)]

    def cut(side: slice, chunk: int, count: int) -> list[slice]:
        starts = range(side.start // chunk * chunk, side.stop, count * chunk)
        return [slice(max(at, side.start), min(at + count * chunk, side.stop)) for at in starts]

    return itertools.product(*map(cut, box, chunks, contiguous_chunks(tuple(touched), most)))


def relative(piece: Box, box: Box) -> Box:
    """Where `piece` lies within `box`."""
    return tuple(
        slice(inner.start - outer.start, inner.stop - outer.start)
        for inner, outer in zip(piece, box, strict=True)
    )


def read_all(reader: Reader) -> np.ndarray:
    return CPU.get(reader.read(whole_box(reader.shape), CPU.scratch()))


def contiguous_chunks(shape: tuple[int, ...], values: int) -> tuple[int, ...]:
    """Chunks of about `values` values that are unbroken runs of a C-ordered array."""
    return tuple(
        max(1, min(size, values // max(1, math.prod(shape[axis + 1 :]))))
        for axis, size in enumerate(shape)
    )


def plain_attrs(attrs: Any) -> dict[str, Any]:
    """Attributes as text, NumPy scalars and 1-D numeric arrays, which any NetCDF file can hold."""
    plain: dict[str, Any] = {}
    for name, value in attrs:
        if isinstance(value, np.ndarray | list | tuple) and len(np.shape(value)) <= 1:
            value = np.asarray(value)
            value = value.reshape(-1)[0] if value.size == 1 else value
        if isinstance(value, bytes):
            plain[str(name)] = value.decode(errors="replace")
        elif isinstance(value, str):
            plain[str(name)] = str(value)
        elif isinstance(value, int | float | np.generic | np.ndarray) and np.ndim(value) <= 1:
            number = np.asarray(value)
            if number.dtype.kind in "iuf" and number.size:
                plain[str(name)] = number.astype(number.dtype.newbyteorder("="))[()]
    return plain
