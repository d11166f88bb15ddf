"""Reads of uncompressed values at known offsets, outside any library's lock."""

import itertools
import math
import os
from typing import Any

import numpy as np

from gpupca.backend.cpu import Scratch
from gpupca.errors import InputError
from gpupca.sources.reader import Box, FileStamp, Reader, box_shape, contiguous_chunks

SKIPPABLE_BYTES = 32 << 10
"""Reading through a hole this small is cheaper than one more system call."""
SPAN_BYTES = 1 << 20
"""So much may be read at once, however little of it is wanted."""
ADVISED_BYTES = 1 << 20
"""Of one piece of advice, Linux fetches no more than the disk's largest request."""


class StridedReader(Reader):
    """A contiguous HDF5 dataset or a NetCDF-3 variable."""

    storage = "contiguous"
    portable = True

    def __init__(
        self,
        file: FileStamp,
        offset: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        stored: np.dtype,
    ) -> None:
        self.file, self.offset, self.shape, self.strides = file, offset, shape, strides
        self.stored, self.dtype = stored, stored.newbyteorder("=")
        self.chunks = contiguous_chunks(shape, (1 << 20) // stored.itemsize)

    def read(self, box: Box, scratch: Scratch) -> np.ndarray:
        out = scratch("box", box_shape(box), self.dtype)
        with self.file.opened() as descriptor:
            read_strided(descriptor, self._start(box), self.strides, self.stored, out, scratch)
        return out

    def identity(self) -> object:
        return self.file, self.offset

    def prefetch(self, box: Box) -> None:
        shape = box_shape(box)
        span = span_of(shape, self.strides, self.stored.itemsize)
        if span <= 2 * np.prod(shape) * self.stored.itemsize:
            advise(self.file, [(self._start(box), span)])

    def _start(self, box: Box) -> int:
        return self.offset + sum(s.start * step for s, step in zip(box, self.strides, strict=True))


def read_strided(
    descriptor: int,
    offset: int,
    strides: tuple[int, ...],
    stored: np.dtype,
    out: np.ndarray,
    scratch: Scratch,
) -> None:
    """Fill `out` from the array that starts at `offset`, in as few reads as is worthwhile."""
    outer = out.ndim
    while outer:
        inner = span_of(out.shape[outer:], strides[outer:], out.itemsize)
        length, stride = out.shape[outer - 1], strides[outer - 1]
        wasteful = length * stride > max(2 * out.nbytes, SPAN_BYTES)
        if wasteful and stride <= SKIPPABLE_BYTES:
            # A few cells of a long record: a read for each time would be far slower.
            step = SPAN_BYTES // stride
            for row in range(0, length, step):
                part = out[(*[slice(None)] * (outer - 1), slice(row, row + step))]
                read_strided(descriptor, offset + row * stride, strides, stored, part, scratch)
            return
        if length > 1 and (stride - inner > SKIPPABLE_BYTES or wasteful):
            break
        outer -= 1
    span = span_of(out.shape[outer:], strides[outer:], out.itemsize)
    first: Any = (*(0,) * outer, ...)
    sample = out[first]
    straight = stored.isnative and span == sample.nbytes and sample.flags.c_contiguous
    if not straight:
        raw = scratch("span", (span,), np.uint8)
        values = np.ndarray(sample.shape, stored, raw, strides=strides[outer:])
    for position in itertools.product(*map(range, out.shape[:outer])):
        start = offset + sum(i * step for i, step in zip(position, strides, strict=False))
        if straight:
            place: Any = (*position, ...)
            read_into(descriptor, out[place], start)
        else:
            read_into(descriptor, raw, start)
            out[position] = values


def read_into(descriptor: int, buffer: np.ndarray, offset: int) -> None:
    done = os.preadv(descriptor, [buffer.data], offset)
    while done < buffer.nbytes:
        count = os.preadv(
            descriptor, [buffer.reshape(-1).view(np.uint8)[done:].data], offset + done
        )
        if not count:
            raise EOFError(f"it ends at byte {offset + done}")
        done += count


def advise(file: FileStamp, ranges: list[tuple[int, int]]) -> None:
    """Have the kernel fetch (offset, length) ranges while this thread computes."""
    if hasattr(os, "posix_fadvise"):
        with file.opened() as descriptor:
            for offset, length in ranges:
                for start in range(offset, offset + length, ADVISED_BYTES):
                    size = min(ADVISED_BYTES, offset + length - start)
                    os.posix_fadvise(descriptor, start, size, os.POSIX_FADV_WILLNEED)


def check_size(file: FileStamp, needed: int) -> None:
    if file.size < needed:
        raise InputError(
            f"{file.path}: the file is truncated: it has {file.size} of at least {needed} bytes"
        )


def c_strides(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))


def span_of(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> int:
    """The bytes from an array's first value to the end of its last."""
    return itemsize + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
