"""Weighted means of a source's cells, taken box by box in bounded memory."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpupca.backend import CPU
from gpupca.backend.cpu import Scratch, widened
from gpupca.field.cells.overlaps import Sparse
from gpupca.field.infill import Infill
from gpupca.field.operations.base import Fitted
from gpupca.field.pipeline import Pipeline
from gpupca.sources.joining.members import MemberScratch
from gpupca.sources.reader import Box, Reader
from gpupca.sources.source import Source

TILE_VALUES = 1 << 18
"""How many values are averaged at once. In double precision they stay in cache."""
SAME_COVERAGE = 1e-9
"""Sums of weights that differ by less than this share are of the same cells."""
SEEDED_CHUNKS = 8
"""In a record of so many chunks, reading the first map once more costs little."""

Sides = dict[str, slice]
"""A box, by the names of its dimensions."""


class Shares(NamedTuple):
    """What the cells of a tile add to some new cells."""

    matrix: Sparse | np.ndarray
    """touched x the tile's cells along `over`. A single row is dense."""
    touched: np.ndarray
    totals: np.ndarray
    key: object
    """Tells it from the shares of other tiles and other new cells."""
    by_line: np.ndarray | None
    """A single row's entry for each line along the last stored axis, if it is even along those."""


class Tile(NamedTuple):
    """Some old values: in double precision, or plain float32 as stored, which must not change."""

    sides: Sides
    values: np.ndarray
    """Arbitrary where they are `missing`: writing NaN there would cost as much as the mean."""
    missing: np.ndarray


class GapsMove(Exception):
    """A mean lacks other cells at one time than at another, so it needs a baseline."""


@dataclass(frozen=True, eq=False)
class Baseline:
    """Each cell's fitted mean, climatology and trend.

    A mean over the observed cells would jump whenever a warm cell is missing. So only the
    departures from the baseline are averaged over those, and the baseline itself over all.
    """

    pipeline: Pipeline
    fitted: Fitted

    @property
    def mean(self) -> np.ndarray:
        """NaN for cells that never hold data."""
        return self.fitted["mean"][0]

    def at(self, rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Both have an axis for each of a box's dimensions."""
        own = {name: values[:, cells.reshape(-1)] for name, values in self.fitted.items()}
        first, last = int(rows.min()), int(rows.max())
        removed = self.pipeline.removed(own, slice(first, last + 1), own["mean"].dtype)
        removed = np.broadcast_to(removed, (last + 1 - first, cells.size))
        return removed[rows - first, np.arange(cells.size).reshape(cells.shape)]


@dataclass(frozen=True, eq=False)
class Averaging:
    """new = Σ shares · weights · old / Σ shares · weights, over the old cells that hold data."""

    source: Source
    over: tuple[str, ...]
    shares: Sparse
    """new cells x the selected cells along `over`."""
    weights: np.ndarray
    """With an axis for each of `space_dims`, which is 1 long or as selected."""
    standardizing: np.ndarray | None = None
    baseline: Baseline | Infill | None = None
    """A gap model is the better one, since it knows the weather too."""
    refuses_moving_gaps: bool = False
    _kept: dict[object, Any] = field(default_factory=dict, init=False)

    @cached_property
    def others(self) -> list[str]:
        """The dimensions that it leaves alone, in the order of storage."""
        return [dim for dim in self.source.dims if dim not in self.over]

    def means(
        self,
        part: int,
        sides: Sides,
        new_cells: np.ndarray,
        scratch: Scratch,
        visit: Callable[[Tile], None] | None = None,
    ) -> np.ndarray:
        """`new_cells` x the box `sides` along the other dimensions. `visit` sees each tile."""
        if self.refuses_moving_gaps:
            self._seed_coverage(scratch)
        means, coverage = self._means(part, sides, new_cells, scratch, visit)
        if self.refuses_moving_gaps:
            self._check_coverage(sides, new_cells, coverage)
        return means

    def values(self, part: int, sides: Sides, scratch: Scratch) -> Iterator[Tile]:
        """The old values in a box."""
        wanted = {dim: np.arange(side.start, side.stop) for dim, side in sides.items()}
        return self._values(part, wanted, scratch)

    def _means(
        self,
        part: int,
        sides: Sides,
        new_cells: np.ndarray,
        scratch: Scratch,
        visit: Callable[[Tile], None] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """And the sum of weights behind each."""
        terms = 2 if self.baseline else 1
        lengths = [sides[dim].stop - sides[dim].start for dim in self.others]
        # Each map lies in one piece, since a tile holds few maps and the reader wants whole ones.
        stored = (terms, *lengths, len(new_cells))
        sums = np.moveaxis(np.zeros(stored, widened(self.source.dtype)), -1, 1)
        coverage = np.moveaxis(np.zeros(stored), -1, 1)
        wanted = {dim: np.arange(sides[dim].start, sides[dim].stop) for dim in self.others}
        for tile in self._values(part, wanted | self._needed(new_cells), scratch):
            if visit:
                visit(tile)
            shares = self._shares_in(tile.sides, new_cells)
            if not len(shares.touched):
                continue
            place = (
                _as_run(shares.touched),
                *(within(tile.sides[d], sides[d]) for d in self.others),
            )
            for term, own in enumerate(self._terms(part, tile)):
                added, covered = self._sums(shares, own, scratch)
                sums[term][place] += added
                coverage[term][place] += covered
        with np.errstate(invalid="ignore"):
            sums /= coverage
        return sums.sum(axis=0) if self.baseline else sums[0], coverage[0]

    def _values(self, part: int, wanted: dict[str, np.ndarray], scratch: Scratch) -> Iterator[Tile]:
        """Each chunk is read once, and a large one is unpacked in pieces."""
        dims, stored = self.source.dims, self.source.parts[part]
        dtype = widened(self.source.dtype)
        unmarked = replace(stored.packing, markers=(), low=None, high=None)
        untouched = self.standardizing is None and self.baseline is None
        as_stored = untouched and unmarked.changes_nothing and unmarked.dtype == np.float32
        for box in _tiles([wanted[dim] for dim in dims], stored.reader):
            raw = CPU.get(stored.reader.read(box, MemberScratch(scratch)))
            raw = raw.view(stored.packing.dtype)
            pieces: Iterable[Box] = [box]
            if raw.size > TILE_VALUES:
                pieces = _tiles([np.arange(side.start, side.stop) for side in box], None)
            for piece in pieces:
                own = raw[tuple(map(within, piece, box))]
                missing = np.isnan(own)
                if (marked := stored.packing.missing(own)) is not None:
                    missing |= marked
                if not as_stored:
                    own = unmarked.unpack(CPU, own, scratch("old", own.shape, dtype))
                yield self._standardized(Tile(dict(zip(dims, piece, strict=True)), own, missing))

    def _terms(self, part: int, tile: Tile) -> list[Tile]:
        """What adds up to the values, each to be averaged over the cells where it is known."""
        if self.baseline is None:
            return [tile]
        source, time, sides = self.source, self.source.time_dim, tile.sides
        start = int(source.part_starts[part])
        in_record = sides | {time: slice(sides[time].start + start, sides[time].stop + start)}
        rows = self._numbers(in_record, source.sample_dims)
        values = self.baseline.at(rows, self._numbers(sides, source.space_dims))
        fit = self._standardized(Tile(sides, values, np.isnan(values)))
        return [Tile(sides, tile.values - fit.values, tile.missing | fit.missing), fit]

    def _standardized(self, tile: Tile) -> Tile:
        if self.standardizing is None:
            return tile
        sides, values, missing = tile
        level, factor = self.standardizing[:, self._numbers(sides, self.source.space_dims)]
        CPU.mark_missing(values, missing)
        values -= level
        values *= factor
        return Tile(sides, values, np.isnan(values))

    def _sums(self, shares: Shares, tile: Tile, scratch: Scratch) -> list[np.ndarray]:
        """Of the weighted values and of their weights. It overwrites values in double precision."""
        weights, has_gaps = self._weights_in(tile.sides, along_others=True), tile.missing.any()
        values = _zeroed(tile, scratch) if has_gaps else tile.values
        if has_gaps or weights is not None:
            covered = self._covered(shares, tile, weights)
        else:
            covered = shares.totals.reshape(-1, *[1] * len(self.others))
        if values.dtype == np.float32 and weights is None and shares.by_line is not None:
            # Along a circle of latitude, which needs no copy in double precision.
            lines = np.einsum("...i->...", values, dtype=np.float64)[..., None]
            return [self._added(shares._replace(matrix=shares.by_line), lines), covered]
        if values.dtype == np.float32:
            single, values = values, scratch("old", values.shape, np.float64)
            values[...] = single
        if weights is not None:
            values *= weights
        return [self._added(shares, values), covered]

    def _covered(self, shares: Shares, tile: Tile, weights: np.ndarray | None) -> np.ndarray:
        """The sums of the observed cells' weights."""

        def without(missing: np.ndarray) -> np.ndarray:
            return self._added(shares, ~missing * (1.0 if weights is None else weights))

        samples = self.source.sample_dims
        first = tile.missing[tuple(slice(1 if dim in samples else None) for dim in tile.sides)]
        if not (tile.missing == first).all():
            return without(tile.missing)
        # Land is the same in all samples, so one sample's sums serve for later tiles too.
        key = (shares.key, str([side for dim, side in tile.sides.items() if dim not in samples]))
        land, sums = self._kept.get(key, (None, None))
        if land != (now := np.packbits(first).tobytes()):
            sums = without(first)
            self._kept[key] = now, sums
        return sums

    def _added(self, shares: Shares, values: np.ndarray) -> np.ndarray:
        """From a tile to its new cells x the other dimensions."""
        axes = [self.source.dims.index(dim) for dim in self.over]
        others = [size for axis, size in enumerate(values.shape) if axis not in axes]
        old = shares.matrix.shape[1]
        if isinstance(shares.matrix, np.ndarray) and (np.diff(axes) == 1).all():
            # A plain mean, which needs no transposed copy.
            stack = values.reshape(math.prod(values.shape[: axes[0]]), old, -1)
            if stack.shape[2] == 1:
                return (stack[..., 0] @ shares.matrix[0]).reshape(1, *others)
            return (shares.matrix @ stack).reshape(1, *others)
        columns = np.moveaxis(values, axes, range(len(axes))).reshape(old, -1)
        return (shares.matrix @ columns).reshape(-1, *others)

    def _weights_in(self, tile: Sides, along_others: bool) -> np.ndarray | None:
        """Weights that vary only along `over` go into the shares, and others into the values."""
        dims = self.source.space_dims
        varying = [dim for dim, size in zip(dims, self.weights.shape, strict=True) if size > 1]
        if not varying or along_others == (set(varying) <= set(self.over)):
            return None
        return self.weights.reshape(-1)[self._numbers(tile, varying)]

    def _shares_in(self, tile: Sides, new_cells: np.ndarray) -> Shares:
        """Later times use them again."""
        own = {dim: tile[dim] for dim in self.over}
        key = (str(own), int(new_cells[0]), int(new_cells[-1]), len(new_cells))
        if key not in self._kept:
            places = np.ix_(*(self._places[dim][side] for dim, side in own.items()))
            numbers = np.ravel_multi_index(places, self.source.shape(self.over), "clip")
            factors: Any = math.prod(place >= 0 for place in places)
            if (weights := self._weights_in(own, along_others=False)) is not None:
                factors = factors * weights
            matrix = (
                self.shares[new_cells][:, numbers.reshape(-1)].multiply(factors.reshape(-1)).tocsr()
            )
            touched = np.flatnonzero(matrix.sum(axis=1))
            matrix = matrix[touched].toarray() if len(touched) == 1 else matrix[touched]
            by_line = self._by_line(matrix, tile) if len(touched) == 1 else None
            self._kept[key] = Shares(matrix, touched, matrix.sum(axis=1), key, by_line)
        return self._kept[key]

    def _by_line(self, row: np.ndarray, tile: Sides) -> np.ndarray | None:
        if (last := self.source.dims[-1]) != self.over[-1]:
            return None
        lines = row.reshape(-1, tile[last].stop - tile[last].start)
        return lines[:, :1].T.copy() if (lines == lines[:, :1]).all() else None

    def _needed(self, new_cells: np.ndarray) -> dict[str, np.ndarray]:
        """The stored positions along `over` that some new cells are made from."""
        key = ("needed", int(new_cells[0]), int(new_cells[-1]), len(new_cells))
        if (found := self._kept.get(key)) is None:
            old = np.unravel_index(self.shares[new_cells].indices, self.source.shape(self.over))
            index = self.source.index
            found = {d: np.unique(index[d][own]) for d, own in zip(self.over, old, strict=True)}
            self._kept[key] = found
        return found

    @cached_property
    def _places(self) -> dict[str, np.ndarray]:
        """For each stored position, its place among those selected, or -1."""
        places = {dim: np.full(size, -1) for dim, size in self.source.stored_sizes.items()}
        for dim, index in self.source.index.items():
            places[dim][index] = np.arange(len(index))
        return places

    def _numbers(self, tile: Sides, dims: Sequence[str]) -> np.ndarray:
        """The tile's flat numbers along some selected dimensions, with an axis for each of its own.

        What is not selected is read only because it lies between, and takes a neighbour's number.
        """
        numbers = np.zeros([1] * len(tile), int)
        for dim in dims:
            places = self._places[dim][tile[dim]]
            places = np.where(places < 0, places.max().clip(0), places)
            shape = [-1 if own == dim else 1 for own in tile]
            numbers = numbers * len(self.source.index[dim]) + places.reshape(shape)
        return numbers

    @cached_property
    def _coverage(self) -> np.ndarray:
        """For each new cell, the sum of weights in the first map that had any."""
        sizes, samples = self.source.stored_sizes, self.source.sample_dims
        return np.zeros(
            (self.shares.shape[0], *(sizes[d] for d in self.others if d not in samples))
        )

    def _seed_coverage(self, scratch: Scratch) -> None:
        """Workers see different times, so they all start from the first map."""
        source, time = self.source, self.source.time_dim
        deep = source.parts[0].reader.chunk_shape[source.dims.index(time)]
        if "_coverage" in vars(self) or SEEDED_CHUNKS * deep > len(source.index[time]):
            return
        everything = np.arange(len(self._coverage))
        sides = {dim: span(source.index[dim]) for dim in self.others}
        sides |= {dim: span(source.index[dim][:1]) for dim in source.sample_dims}
        part = int(source.part_numbers(sides[time].start))
        sides[time] = span(source.index[time][:1] - source.part_starts[part])
        self._check_coverage(sides, everything, self._means(part, sides, everything, scratch)[1])

    def _check_coverage(self, sides: Sides, new_cells: np.ndarray, coverage: np.ndarray) -> None:
        samples = self.source.sample_dims
        axes = tuple(1 + self.others.index(dim) for dim in samples)
        place: Any = (new_cells, *(sides[dim] for dim in self.others if dim not in samples))
        fullest, before = coverage.max(axis=axes), self._coverage[place]
        self._coverage[place] = expected = np.where(before > 0, before, fullest)
        expected = np.expand_dims(expected, axes)
        if (abs(coverage - expected) > SAME_COVERAGE * expected).any(where=coverage > 0):
            raise GapsMove


def _zeroed(tile: Tile, scratch: Scratch) -> np.ndarray:
    """Its values, with 0 for those that are missing."""
    _, values, missing = tile
    if values.dtype != np.float32:
        np.copyto(values, 0, where=missing)
        return values
    # As integers NaN times 0 is 0, and a product has none of a masked copy's branches.
    bits = scratch("zeroed", values.shape, np.int32)
    return np.multiply(values.view(np.int32), ~missing, out=bits).view(np.float32)


def _as_run(positions: np.ndarray) -> slice | np.ndarray:
    """Ascending positions as a slice, if they have no holes: that indexes without a copy."""
    first, last = int(positions[0]), int(positions[-1])
    return slice(first, last + 1) if last - first + 1 == len(positions) else positions


def within(inner: slice, outer: slice) -> slice:
    return slice(inner.start - outer.start, inner.stop - outer.start)


def span(positions: np.ndarray) -> slice:
    return slice(int(positions.min()), int(positions.max()) + 1)


def _tiles(wanted: list[np.ndarray], reader: Reader | None) -> Iterator[Box]:
    """Boxes of about TILE_VALUES that cover some ascending positions, and cut no chunk."""
    if not all(map(len, wanted)):
        return iter(())
    chunks = [1] * len(wanted) if reader is None or reader.seekable else list(reader.chunk_shape)
    extents = [min(chunk, len(own)) for chunk, own in zip(chunks, wanted, strict=True)]
    sides = []
    for axis, positions in reversed(list(enumerate(wanted))):
        together = max(1, TILE_VALUES // math.prod(extents))
        numbers = (
            reader.chunk_numbers(axis, positions) if reader and chunks[axis] > 1 else positions
        )
        far_apart = np.diff(numbers) > 1
        full = np.diff((numbers - numbers[0]) // together) > 0
        starts = [0, *(np.flatnonzero(far_apart | full) + 1).tolist(), len(positions)]
        runs = [span(positions[first:end]) for first, end in itertools.pairwise(starts)]
        extents[axis] = max(run.stop - run.start for run in runs)
        sides.append(runs)
    return itertools.product(*reversed(sides))
