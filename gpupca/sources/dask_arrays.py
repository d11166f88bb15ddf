"""Reads boxes of a Dask array from its chunks, in whichever process it is asked."""

import itertools
import math
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from dask.local import get_sync

from gpupca import settings
from gpupca.backend import CPU, Array, gpu_holding, resources
from gpupca.backend.cpu import Scratch
from gpupca.backend.parallel import run_graph
from gpupca.errors import InputError, in_use
from gpupca.sources import dask_graphs
from gpupca.sources.dask_graphs import Graph, Position, Window
from gpupca.sources.packing import float_type
from gpupca.sources.reader import (
    IN_DASK,
    Box,
    Reader,
    box_shape,
    contiguous_chunks,
    reading,
    relative,
)

RUN_VALUES = 1 << 18
"""A chunk whose parts can be read alone is offered to the planner in runs of this length."""
ENTANGLED_BYTES, ENTANGLED_PARTS = 256 << 20, 16
"""Where chunks share work, a read takes up to that much, or one such part of the free memory."""


class ChunkGrid:
    """Where a Dask array's chunks lie in it."""

    def __init__(self, chunks: tuple[tuple[int, ...], ...]) -> None:
        self.edges = [np.cumsum((0, *lengths)) for lengths in chunks]

    def pieces(self, box: Box) -> Iterator[tuple[Position, Box, Box]]:
        """Each chunk that `box` touches, the part of it that does, and that part's place in it."""
        for along in itertools.product(*map(_overlaps, self.edges, box)):
            position, chunk, piece = zip(*along, strict=True)
            yield position, relative(piece, chunk), relative(piece, box)


class ChunkReader(Reader):
    """Puts a box together from pieces of chunks, which may be masked, sparse or on a GPU."""

    storage = IN_DASK
    portable = True
    grid: ChunkGrid

    def piece(self, position: Position, inside: Box) -> Any:
        raise NotImplementedError

    def read(self, box: Box, scratch: Scratch) -> Array:
        out = None
        for position, inside, place in self.grid.pieces(box):
            values = dense(self.piece(position, inside), self.dtype)
            if values.shape == box_shape(box):
                return values
            if out is None and gpu_holding(values) is None:
                out = scratch("box", box_shape(box), self.dtype)
            elif out is None:
                out = sys.modules["cupy"].empty(box_shape(box), self.dtype)
            out[place] = _beside(out, values)
        return np.empty(box_shape(box), self.dtype) if out is None else out

    def identity(self) -> object:
        return None


class DaskReader(ChunkReader):
    bytes_per_second = 1e9

    def __init__(self, array: Any) -> None:
        if any(map(math.isnan, array.shape)):
            raise InputError("the Dask array's shape is unknown: call compute_chunk_sizes() first")
        self.array, self.shape, self.grid = array, array.shape, ChunkGrid(array.chunks)
        self.dtype, self.gpu = float_type(array.dtype), gpu_holding(array._meta)
        cluster = in_use("distributed")
        self.futures = cluster.futures_of(array) if cluster else []
        """Of the persisted chunks that it is made from."""
        stored = self._storage_chunks()
        self.is_sliced = stored is not None
        """Whether its chunks are only slices of files or of arrays in memory."""
        self.is_entangled = not self.is_sliced and dask_graphs.is_entangled(array, self.tasks)
        self.seekable = stored == ()
        self.chunks = self._chunks_to_read(stored)

    def __getstate__(self) -> dict[str, Any]:
        return {name: own for name, own in vars(self).items() if name not in ("windows", "tasks")}

    @cached_property
    def windows(self) -> dict[Position, Window]:
        return dask_graphs.windows_of(self.array) or {}

    @cached_property
    def tasks(self) -> Graph:
        """Optimized once: slicing the array for each read would go through the whole graph."""
        return dask_graphs.tasks_of(self.array)

    def read(self, box: Box, scratch: Scratch) -> Array:
        if self.futures:
            return dense(self.array[box].compute(scheduler=self.futures[0].client), self.dtype)
        if self.is_entangled:
            return dense(self.array[box].compute(scheduler=run_graph), self.dtype)
        return super().read(box, scratch)

    def piece(self, position: Position, inside: Box) -> Any:
        if self.is_sliced:
            window = self.windows[position]
            with reading("the Dask array"):
                values = window.read(inside)
                dask_graphs.empty_chunk_cache(window.store)
            return values
        key = (self.array.name, *position)
        tasks = dask_graphs.needed_for(self.tasks, [key])
        chunk = get_sync(tasks, key, callbacks=())
        for store in dask_graphs.stores_of(tasks):
            dask_graphs.empty_chunk_cache(store)
        return part_of(chunk, inside)

    def _storage_chunks(self) -> tuple[int, ...] | None:
        """Those of the first file stand for all; () if there are none, and None if unknown."""
        windows = list(self.windows.values())
        if len({type(window.store) for window in windows}) != 1:
            return None
        return dask_graphs.storage_chunks(windows[0])

    def _chunks_to_read(self, stored: tuple[int, ...] | None) -> tuple[Any, ...]:
        largest = self.array.chunksize
        if self.is_entangled and not self.futures:
            # Each read repeats the work that the chunks share, so reads must be few.
            room = resources.free_bytes(settings.current().memory) // ENTANGLED_PARTS
            values = min(ENTANGLED_BYTES, room) // self.dtype.itemsize
            return contiguous_chunks(self.shape, max(values, math.prod(largest)))
        steps = largest if stored is None else stored or contiguous_chunks(largest, RUN_VALUES)
        return tuple(map(_cut, self.array.chunks, steps))


def part_of(chunk: Any, index: tuple[Any, ...]) -> Any:
    """Not all of SciPy's sparse formats can be sliced."""
    if hasattr(chunk, "toarray") and chunk.format != "csc":
        chunk = chunk.tocsr()
    return chunk[index]


def dense(values: Any, dtype: np.dtype) -> Array:
    """As a NumPy or CuPy array of floats, with NaN for what is masked."""
    if hasattr(values, "toarray"):
        values = values.toarray()
    elif hasattr(values, "todense"):
        values = values.todense()
    if gpu_holding(values) is not None:
        return values.astype(dtype, copy=False)
    return np.asarray(np.ma.filled(np.asanyarray(values, dtype), np.nan))


def _beside(out: Array, values: Array) -> Array:
    if gpu_holding(out) is None:
        return CPU.get(values)
    return sys.modules["cupy"].asarray(values)


def _overlaps(edges: np.ndarray, side: slice) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis: each chunk's number, its extent, and the part of it within `side`."""
    first, last = edges.searchsorted(side.start, "right") - 1, edges.searchsorted(side.stop)
    for number in range(first, last):
        start, stop = edges[number : number + 2].tolist()
        if start < stop:
            yield number, slice(start, stop), slice(max(start, side.start), min(stop, side.stop))


def _cut(lengths: tuple[int, ...], step: int) -> tuple[int, ...]:
    runs = (min(step, length - at) for length in lengths for at in range(0, length, max(1, step)))
    return tuple(runs) or (0,)
