"""The array of a NumPy .npy file, read in boxes and never mapped."""

import math
from pathlib import Path

from numpy.lib import format as npy

from gpupca.backend.cpu import Array, Scratch
from gpupca.errors import InputError
from gpupca.sources.formats.direct import StridedReader, c_strides, check_size
from gpupca.sources.reader import Box, Catalog, FileStamp, Reader, bare_catalog, reading


def npy_catalog(path: str) -> Catalog:
    with reading(path), Path(path).open("rb") as stream:
        file, version = FileStamp.of(path), npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, by_columns, dtype = read_header(stream)
        offset = stream.tell()
    if dtype.kind not in "biufc":
        raise InputError(f"{path}: it holds {dtype}, and an array of numbers is needed")
    check_size(file, offset + math.prod(shape) * dtype.itemsize)
    if by_columns:
        inner = StridedReader(file, offset, shape[::-1], c_strides(shape[::-1], dtype), dtype)
        return bare_catalog(path, _Transposed(inner))
    return bare_catalog(path, StridedReader(file, offset, shape, c_strides(shape, dtype), dtype))


class _Transposed(Reader):
    """An array in Fortran's order is stored as its transpose."""

    storage = "contiguous"
    portable = True

    def __init__(self, inner: Reader) -> None:
        self.inner, self.dtype = inner, inner.dtype
        self.shape, self.chunks = inner.shape[::-1], inner.chunks[::-1]

    def read(self, box: Box, scratch: Scratch) -> Array:
        return self.inner.read(box[::-1], scratch).T

    def identity(self) -> object:
        return self.inner.identity()
