"""Records whose time is missing, as an interrupted run leaves them at the end of its file."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from gpupca.backend import CPU, Array
from gpupca.backend.cpu import Scratch
from gpupca.errors import InputError
from gpupca.sources.joining.merging import read_unpacked
from gpupca.sources.reader import Box, Reader, whole_box
from gpupca.sources.source import Part

NO_TIME = (-(2**31) + 1, -(2**63) + 2, -(2**63))
"""What netCDF leaves in integers of 32 and 64 bits that were never written, and xarray's NaT."""


class Shortened(Reader):
    """The first `length` positions along an axis."""

    def __init__(self, inner: Reader, axis: int, length: int) -> None:
        shape, chunks = list(inner.shape), list(inner.chunks)
        shape[axis] = length
        if isinstance(chunks[axis], tuple):
            chunks[axis] = tuple(np.bincount(inner.chunk_numbers(axis, np.arange(length))).tolist())
        self.inner, self.shape, self.chunks = inner, tuple(shape), tuple(chunks)
        self.dtype, self.in_memory, self.gpu = inner.dtype, inner.in_memory, inner.gpu
        self.store_like(inner)

    def read(self, box: Box, scratch: Scratch) -> Array:
        return self.inner.read(box, scratch)

    def prefetch(self, box: Box) -> None:
        self.inner.prefetch(box)

    def identity(self) -> object:
        return self.inner.identity()


def dated_part(label: str, part: Part, axis: int, name: str, times: xr.Variable) -> Part:
    """Without its undated end. An undated record elsewhere is refused, since it has no place.

    A run stops within one record, so any further ones without a date must be empty.
    """
    undated = _undated(times.values)
    if undated.all() or not undated.any():
        return part
    first = int(undated.argmax())
    if not undated[first:].all() or _holds_data(part, axis, first + 1):
        raise InputError(
            f"{label}: its time axis {name} has no value at index {first} ({undated.sum()} of "
            f"{len(undated)} are missing); give those records their dates, or remove them"
        )
    return replace(part, reader=Shortened(part.reader, axis, first))


def _undated(times: np.ndarray) -> np.ndarray:
    if times.dtype.kind == "i":
        return np.isin(times, NO_TIME)
    if times.dtype.kind in "SUT":
        return np.strings.str_len(times) == 0
    return pd.isna(times)


def _holds_data(part: Part, axis: int, position: int) -> bool:
    if position == part.reader.shape[axis]:
        return False
    box = list(whole_box(part.reader.shape))
    box[axis] = slice(position, position + 1)
    return not np.isnan(read_unpacked(part, tuple(box), CPU.scratch())).all()
