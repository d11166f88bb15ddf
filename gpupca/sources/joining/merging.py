"""Readers that make one array of what is stored in several pieces."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from gpupca.backend import CPU, Array
from gpupca.backend.cpu import Scratch
from gpupca.sources.packing import Packing
from gpupca.sources.reader import Box, Reader, box_shape, whole_box
from gpupca.sources.source import Part, Source

Item = TypeVar("Item")


class Overlaid(Reader):
    """The slices along one axis, laid over each other: each fills the gaps of those before it."""

    def __init__(self, inner: Reader, packing: Packing, axis: int, order: Sequence[int]) -> None:
        self.inner, self.packing, self.axis, self.order = inner, packing, axis, order
        self.shape, self.chunks = _without(inner.shape, axis), _without(inner.chunks, axis)
        self.dtype, self.gpu = inner.dtype, inner.gpu
        self.store_like(inner)

    def read(self, box: Box, scratch: Scratch) -> Array:
        merged = self._slice(self.order[0], box, scratch).copy()
        for position in self.order[1:]:
            missing = merged != merged
            if (marked := self.packing.missing(merged.view(self.packing.dtype))) is not None:
                missing |= marked
            if not missing.any():
                break
            merged[missing] = self._slice(position, box, scratch)[missing]
        return merged

    def beneath(self, box: Box) -> Iterator[tuple[Reader, Box]]:
        layers = slice(0, self.inner.shape[self.axis])
        return self.inner.beneath((*box[: self.axis], layers, *box[self.axis :]))

    def identity(self) -> object:
        return self.inner.identity()

    def _slice(self, position: int, box: Box, scratch: Scratch) -> Array:
        box = (*box[: self.axis], slice(position, position + 1), *box[self.axis :])
        return self.inner.read(box, scratch).squeeze(self.axis)


class Tabled(Reader):
    """Maps from several files, unpacked, on two leading axes: a forecast's starts and leads."""

    def __init__(
        self, parts: Sequence[Part], axis: int, table: np.ndarray, dtype: np.dtype
    ) -> None:
        """`table` is starts x leads x 2: a part, and a position along its `axis`; or -1 twice."""
        self.parts, self.axis, self.table, self.dtype = parts, axis, table, dtype
        first = parts[0].reader
        self.shape = (*table.shape[:2], *_without(first.shape, axis))
        self.chunks = (1, 1, *_without(first.chunks, axis))
        self.store_like(first)

    def read(self, box: Box, scratch: Scratch) -> np.ndarray:
        values, table = np.full(box_shape(box), np.nan, self.dtype), self.table[box[:2]]
        before, after = box[2 : 2 + self.axis], box[2 + self.axis :]
        for place in itertools.product(*map(range, table.shape[:2])):
            number, position = table[place].tolist()
            if number >= 0:
                own = (*before, slice(position, position + 1), *after)
                values[place] = read_unpacked(self.parts[number], own, scratch).squeeze(self.axis)
        return values

    def beneath(self, box: Box) -> Iterator[tuple[Reader, Box]]:
        for number in set(self.table[box[:2]][..., 0].flat) - {-1}:
            reader = self.parts[number].reader
            yield from reader.beneath(whole_box(reader.shape))

    def identity(self) -> object:
        identities = [part.reader.identity() for part in self.parts]
        return None if None in identities else (identities, self.table.tolist())


def read_unpacked(part: Part, box: Box, scratch: Scratch) -> np.ndarray:
    """On the host, in double precision, with NaN where a value is missing."""
    raw = CPU.get(part.reader.read(box, scratch)).view(part.packing.dtype)
    return part.packing.unpack(CPU, raw, np.empty(raw.shape, np.result_type(raw.dtype, float)))


def read_picked(source: Source, index: dict[str, np.ndarray]) -> np.ndarray:
    """As `read_unpacked`, at stored positions along each dimension. The times are of one part."""
    times = index[source.time_dim]
    number = source.part_numbers(times)[0]
    index = index | {source.time_dim: times - source.part_starts[number]}
    positions = [index[dim] for dim in source.dims]
    box = tuple(slice(int(own.min()), int(own.max()) + 1) for own in positions)
    values = read_unpacked(source.parts[number], box, CPU.scratch())
    return values[np.ix_(*(own - own.min() for own in positions))]


def _without(lengths: tuple[Item, ...], axis: int) -> tuple[Item, ...]:
    return (*lengths[:axis], *lengths[axis + 1 :])
