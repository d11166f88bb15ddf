"""Readers that give one file's values on new cells, or less their mean."""

import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpupca.backend import CPU
from gpupca.backend.cpu import Scratch, widened
from gpupca.field.cells.averaging import TILE_VALUES, Averaging, Sides, Tile, span, within
from gpupca.sources.reader import Box, Reader, box_shape, whole_box

BYTES_FOR_A_TILED_VALUE = 16
"""With the copies that the planner counts of a chunk, enough for a tile's temporaries."""


class AveragingReader(Reader):
    def __init__(self, averaging: Averaging, part: int, dims: tuple[str, ...]) -> None:
        self.averaging, self.part, self.dims = averaging, part, dims
        self.inner = inner = averaging.source.parts[part].reader
        self.storage, self.seekable, self.portable = inner.storage, inner.seekable, inner.portable
        self.shape, self.chunks = inner.shape, inner.chunks
        self.dtype, self.bytes_per_second = averaging.source.dtype, inner.bytes_per_second
        tile = min(TILE_VALUES, math.prod(inner.shape))
        self.working_bytes = inner.working_bytes + BYTES_FOR_A_TILED_VALUE * tile
        if not inner.seekable:
            self.working_bytes += math.prod(inner.chunk_shape) * inner.dtype.itemsize

    def identity(self) -> object:
        own, source = self.averaging, self.averaging.source
        if (stored := self.inner.identity()) is None:
            return None
        shares = own.shares.data, own.shares.indices, own.shares.indptr
        how = type(self).__name__, own.over, shares, own.weights, own.standardizing, own.baseline
        return stored, source.parts[self.part].packing, source.index, how

    def beneath(self, box: Box) -> Iterator[tuple[Reader, Box]]:
        sides, others = self._sides(box), self.averaging.others
        whole = zip(self.averaging.source.dims, whole_box(self.inner.shape), strict=True)
        return self.inner.beneath(tuple(sides[dim] if dim in others else own for dim, own in whole))

    def _sides(self, box: Box) -> Sides:
        return dict(zip(self.dims, box, strict=True))


class OnNewCells(AveragingReader):
    """Its dimensions are those that the averaging leaves alone, and then the `new` ones."""

    def __init__(self, averaging: Averaging, part: int, new: dict[str, int]) -> None:
        super().__init__(averaging, part, (*averaging.others, *new))
        source, self.new = averaging.source, new
        kept = [source.dims.index(dim) for dim in averaging.others]
        self.shape = (*(self.inner.shape[axis] for axis in kept), *new.values())
        self.chunks = (*(self.inner.chunks[axis] for axis in kept), *self._new_chunks())
        shrinkage = averaging.shares.shape[0] / averaging.shares.shape[1]
        self.bytes_per_second *= shrinkage
        if shrinkage <= 0.5:
            # A mean has more digits than its terms, and here they take no further memory.
            self.dtype = widened(self.dtype)

    def read(self, box: Box, scratch: Scratch) -> np.ndarray:
        sides, cells = self._sides(box), np.zeros(1, int)
        for dim, size in self.new.items():
            cells = (cells[:, None] * size + np.arange(size)[sides[dim]]).reshape(-1)
        means = self.averaging.means(self.part, sides, cells, scratch)
        out = scratch("box", box_shape(box), self.dtype)
        out.reshape(-1, len(cells))[...] = means.reshape(len(cells), -1).T
        return out

    def _new_chunks(self) -> list[int]:
        """Twice as wide as an old chunk, since those at the edges are read for both neighbours."""
        source, over = self.averaging.source, self.averaging.over
        old = dict(zip(source.dims, self.inner.chunk_shape, strict=True))
        shares = [min(1, old[dim] / len(source.index[dim])) for dim in over]
        if len(over) != len(self.new):
            shares = [math.sqrt(math.prod(shares))] * len(self.new)
        sizes = zip(shares, self.new.values(), strict=True)
        return [min(size, math.ceil(2 * share * size)) for share, size in sizes]


class LessTheMean(AveragingReader):
    """A mean is found by the first read that needs it, and kept for those of other cells."""

    def __init__(self, averaging: Averaging, part: int) -> None:
        super().__init__(averaging, part, averaging.source.dims)
        self.axes = tuple(self.dims.index(dim) for dim in averaging.over)
        self._found: dict[Any, Any] = {}
        """The means, which of them are known, and a lock for each run of times."""
        self.stand_in: LessTheMean | None = None
        """The copy that a job reads in its place, and that therefore finds the means."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_found": {}, "stand_in": None}

    def means_at(self, positions: list[np.ndarray], may_read: bool) -> np.ndarray | None:
        """At some stored positions along each dimension; None if no read here has found them."""
        means, known = (self.stand_in or self)._means()
        positions = [own[:1] * 0 if n in self.axes else own for n, own in enumerate(positions)]
        if not known[np.ix_(*positions)].all():
            if not may_read:
                return None
            box = tuple(map(span, positions))
            found = self.averaging.means(
                self.part, self._sides(box), np.zeros(1, int), CPU.scratch()
            )
            means[box] = np.expand_dims(found[0], self.axes)
        return means[np.ix_(*positions)]

    def read(self, box: Box, scratch: Scratch) -> np.ndarray:
        sides, (means, known) = self._sides(box), self._means()
        place = tuple(slice(None) if axis in self.axes else side for axis, side in enumerate(box))
        values = scratch("less the mean", box_shape(box), means.dtype)

        def keep(tile: Tile) -> None:
            shared = list(map(_shared, tile.sides.values(), box))
            if all(side.start < side.stop for side in shared):
                old = tuple(map(within, shared, tile.sides.values()))
                new = values[tuple(map(within, shared, box))]
                new[...] = tile.values[old]
                CPU.mark_missing(new, tile.missing[old])

        times = sides[self.averaging.source.time_dim]
        with self._found.setdefault(times.start, threading.Lock()):
            is_first = not known[place].all()
            if is_first:
                values[...] = np.nan
                found = self.averaging.means(self.part, sides, np.zeros(1, int), scratch, keep)
                means[place], known[place] = np.expand_dims(found[0], self.axes), True
        if not is_first:
            for tile in self.averaging.values(self.part, sides, scratch):
                keep(tile)
        out = scratch("box", values.shape, self.dtype)
        return np.subtract(values, means[place], out=out, casting="same_kind")

    def prefetch(self, box: Box) -> None:
        self.inner.prefetch(box)

    def _means(self) -> tuple[np.ndarray, np.ndarray]:
        if "means" not in self._found:
            shape = [1 if axis in self.axes else size for axis, size in enumerate(self.shape)]
            empty = np.zeros(shape, widened(self.dtype)), np.zeros(shape, bool)
            self._found.setdefault("means", empty)
        return self._found["means"]


def _shared(first: slice, second: slice) -> slice:
    return slice(max(first.start, second.start), min(first.stop, second.stop))
