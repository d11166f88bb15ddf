"""Cuts a field into batches and boxes that follow its chunks.

A *box* is one read: some times of some cells. A *batch* is the boxes that make some whole panels:
some cells at all times if the cells are split, or a run of times in all cells otherwise.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.engine.merge import as_slice
from gpupca.sources.reader import Box
from gpupca.sources.source import Source


@dataclass(frozen=True, eq=False)
class CellBox:
    variable: int
    sides: dict[str, slice]
    picks: np.ndarray | None
    """Which of the box's cells are wanted, in the order of storage; None for all."""
    cells: np.ndarray
    """Their numbers in the field."""


@dataclass(frozen=True, eq=False)
class TimeBox:
    part: int
    sides: dict[str, slice]
    picks: np.ndarray | None
    rows: slice


def box_of(source: Source, times: TimeBox, cells: CellBox) -> Box:
    sides = times.sides | cells.sides
    return tuple(sides[dim] for dim in source.dims)


def chunk_lengths(source: Source) -> dict[str, int]:
    """How many selected positions a chunk holds along each dimension, at most."""
    shape = source.parts[0].reader.chunk_shape
    return {dim: min(n, len(source.index[dim])) for dim, n in zip(source.dims, shape, strict=True)}


def cell_boxes(
    sources: Sequence[Source], target: int, cut_chunks: bool, keep: np.ndarray | None
) -> list[CellBox]:
    """Boxes of about `target` cells that cover the cells to `keep` and touch no needless chunk."""
    boxes, first = [], 0
    for variable, source in enumerate(sources):
        dims = [dim for dim in source.dims if dim in source.space_dims]
        groups = _groups(source, dims, target, cut_chunks)
        shape = source.shape(source.space_dims)
        steps = [math.prod(shape[source.space_dims.index(dim) + 1 :]) for dim in dims]
        kept = source.mask
        if keep is not None:
            own = keep[first : first + source.cell_count]
            kept = own if kept is None else own & kept
        for positions in itertools.product(*groups):
            stored = [source.index[dim][own] for dim, own in zip(dims, positions, strict=True)]
            sides, picks = _bounding_box(dims, stored)
            cells = _flat(positions, steps) + first if first else _flat(positions, steps)
            if kept is not None and not (wanted := kept[cells - first]).all():
                cells = cells[wanted]
                picks = np.flatnonzero(wanted) if picks is None else picks[wanted]
            if len(cells):
                boxes.append(CellBox(variable, sides, picks, cells))
        first += source.cell_count
    return boxes


def time_edges(source: Source) -> np.ndarray:
    """For each selected time: 0 in the chunk of the one before, 1 in the next, 2 after a jump."""
    stored, axis = source.index[source.time_dim], source.dims.index(source.time_dim)
    if len(source.parts) == 1 and source.time_dim not in source.narrowed:
        edges, lengths = np.zeros(len(stored), np.int8), source.parts[0].reader.chunks[axis]
        if isinstance(lengths, tuple):
            edges[np.cumsum(lengths[:-1], dtype=int)] = 1
        else:
            edges[::lengths] = 1
        return edges
    parts = np.searchsorted(source.part_starts, stored, side="right") - 1
    chunks = np.empty(len(stored), int)
    new_part = np.flatnonzero(np.diff(parts, prepend=-1))
    for start, stop in itertools.pairwise([*new_part, len(stored)]):
        inside = stored[start:stop] - source.part_starts[parts[start]]
        chunks[start:stop] = source.parts[parts[start]].reader.chunk_numbers(axis, inside)
    edges = abs(np.diff(chunks, prepend=0)).clip(max=2).astype(np.int8)
    edges[new_part] = 2
    return edges


def runs(may_start: np.ndarray, target: int, must_start: np.ndarray | None = None) -> list[slice]:
    """Cut positions into runs that start where allowed and are no longer than they must be."""
    starts = np.append(np.flatnonzero(may_start), len(may_start))
    forced = (
        starts[-1:] if must_start is None else np.append(np.flatnonzero(must_start), starts[-1])
    )
    result, start = [], 0
    while start < len(may_start):
        following, beyond = starts.searchsorted((start, start + target), "right").tolist()
        stop = min(starts[max(following, beyond - 1)], forced[forced.searchsorted(start, "right")])
        result.append(slice(start, int(stop)))
        start = int(stop)
    return result


def time_boxes(
    source: Source, edges: np.ndarray, times: slice, target_rows: int, cut_chunks: bool
) -> list[TimeBox]:
    """Boxes of about `target_rows` rows that cover `times`, each within one file."""
    members = math.prod(source.shape(source.sample_dims[1:]))
    own = edges[times]
    may_start = np.ones(len(own), bool) if cut_chunks else own > 0
    others = [source.index[dim] for dim in source.sample_dims[1:]]
    boxes = []
    for run in runs(may_start, max(1, target_rows // members), own > 1):
        first, last = times.start + run.start, times.start + run.stop
        stored = source.index[source.time_dim][first:last]
        part = int(source.part_starts.searchsorted(stored[0], "right") - 1)
        sides, picks = _bounding_box(
            source.sample_dims, [stored - source.part_starts[part], *others]
        )
        boxes.append(TimeBox(part, sides, picks, slice(first * members, last * members)))
    return boxes


def _groups(
    source: Source, dims: list[str], target: int, cut_chunks: bool
) -> list[list[np.ndarray]]:
    """For each dimension, the selected positions of each box, in the order of storage."""
    reader, lengths = source.parts[0].reader, chunk_lengths(source)
    extent = {dim: lengths[dim] for dim in dims}
    for dim in dims if cut_chunks else ():
        extent[dim] = max(1, min(extent[dim], target * extent[dim] // math.prod(extent.values())))
    groups = []
    for dim in reversed(dims):
        if dim not in source.narrowed and target >= source.cell_count:
            groups.append([source.index[dim]])
            continue
        order = np.argsort(source.index[dim], kind="stable")
        chunks = reader.chunk_numbers(source.dims.index(dim), source.index[dim][order])
        step = np.diff(chunks, prepend=-2)
        room = max(extent[dim], target * extent[dim] // math.prod(extent.values()))
        inside_chunks = extent[dim] < lengths[dim]
        pieces = runs((step > 0) | inside_chunks, room, step > (0 if inside_chunks else 1))
        extent[dim] = max(piece.stop - piece.start for piece in pieces)
        groups.append([order[piece] for piece in pieces])
    return groups[::-1]


def _bounding_box(
    dims: Sequence[str], stored: Sequence[np.ndarray]
) -> tuple[dict[str, slice], np.ndarray | None]:
    sides: list[Any] = [as_slice(index) for index in stored]
    if all(isinstance(side, slice) for side in sides):
        return dict(zip(dims, sides, strict=True)), None
    sides = [slice(int(index.min()), int(index.max()) + 1) for index in stored]
    shape = [side.stop - side.start for side in sides]
    inside = [index - side.start for index, side in zip(stored, sides, strict=True)]
    picks = _flat(inside, [math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
    return dict(zip(dims, sides, strict=True)), picks


def _flat(positions: Sequence[np.ndarray], steps: Sequence[int]) -> np.ndarray:
    if len(positions) == 1 and steps[0] == 1:
        return positions[0]
    flat = np.zeros(1, np.intp)
    for own, step in zip(positions, steps, strict=True):
        flat = (flat[:, None] + own * step).reshape(-1)
    return flat
