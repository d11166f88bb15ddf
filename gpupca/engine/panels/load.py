"""From boxes of stored numbers to panels of floats on the device, without the empty cells."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpupca.backend import Array
from gpupca.engine.panels.lanes import Lane
from gpupca.engine.planning import layout
from gpupca.engine.planning.job import Batch, CellStatistics, GuessFailed, Job
from gpupca.engine.planning.layout import CellBox, TimeBox
from gpupca.engine.rows import as_matrix
from gpupca.field.working import DeviceConstants, WorkingPanel

Each = Callable[[Sequence[Any], Callable[[Any, Lane], None]], None]
"""Runs work on items: in one lane, or spread over all."""
Allocate = Callable[[int], Array]


@dataclass(frozen=True)
class Selection:
    """The cells of a box that are kept, and those that are taken to be empty."""

    cells: np.ndarray
    picks: Array | None
    doubtful: Array | None


class RowLayout(NamedTuple):
    """What all panels of samples share, and the empty cells that it was made for."""

    selections: list[Selection]
    cells: np.ndarray
    offset: Array | None
    present: np.ndarray | None
    guessed: bool


class Loader:
    def __init__(self, job: Job, constants: DeviceConstants, tick: Callable[[float], None]) -> None:
        self.job, self.constants, self.device, self.tick = job, constants, constants.device, tick
        self.rows = np.arange(job.pipeline.input_rows)
        # Where a mean is removed anyway, a packing's offset never enters a float32 number.
        centred = bool(job.pipeline.regressions)
        self.bases = [source.parts[0].packing.offset * centred for source in job.sources]
        self._row_layout: RowLayout | None = None

    def load(
        self, batch: Batch, known: CellStatistics, allocate: Allocate, each: Each
    ) -> list[WorkingPanel]:
        if self.job.plan.borrow:
            return self._borrow(batch, each)
        if not self.job.plan.cells_are_split:
            return self._load_rows(batch, known, allocate, each)
        with suppress(GuessFailed):
            return self._load_columns(batch, known.present, allocate, each)
        return self._load_columns(batch, np.ones(self.job.cell_count, bool), allocate, each)

    def prefetch(self, batch: Batch) -> None:
        for box in batch.boxes:
            source = self.job.sources[box.variable]
            if not source.parts[0].reader.in_memory:
                for times in self.job.time_boxes(box, batch.times, at_once=True):
                    source.parts[times.part].reader.prefetch(layout.box_of(source, times, box))

    def _borrow(self, batch: Batch, each: Each) -> list[WorkingPanel]:
        (box,) = batch.boxes
        (times,) = self.job.time_boxes(box, batch.times)
        read: list[Array] = []
        each([times], lambda times, lane: read.append(self._read(box, times, lane, send=False)))
        values, rows, step = read[0], self.rows[times.rows], self.job.plan.panel_length
        if values.itemsize not in values.strides or min(values.strides) < 0:
            values = values.copy()
        self.tick(len(rows) * len(box.cells))
        if self.job.plan.cells_are_split:
            cuts = [slice(start, start + step) for start in range(0, len(box.cells), step)]
            return [
                WorkingPanel(self.constants, values[:, c], rows, box.cells[c], borrowed=True)
                for c in cuts
            ]
        cuts = [slice(start, start + step) for start in range(0, len(rows), step)]
        return [
            WorkingPanel(self.constants, values[c], rows[c], box.cells, borrowed=True) for c in cuts
        ]

    def _load_columns(
        self, batch: Batch, present: np.ndarray | None, allocate: Allocate, each: Each
    ) -> list[WorkingPanel]:
        (box,) = batch.boxes
        first, *others = self.job.time_boxes(box, batch.times)
        if present is not None and not present[box.cells].any():
            return []
        first_raw: Array
        selection: Selection
        panels: Array
        remainder: Array
        checks: list[Array] = []

        def begin(times: TimeBox, lane: Lane) -> None:
            nonlocal first_raw, selection, panels, remainder
            first_raw = raw = self._read(box, times, lane)
            kept = self._present(box, times, raw) if present is None else present[box.cells]
            selection = self._select(box, kept, present is None and bool(others))
            count, rows = len(selection.cells), len(self.rows)
            width = max(1, min(count, self.job.plan.panel_length))
            # One allocation, so that a box is dealt out to all panels with one copy.
            storage, even = allocate(rows * count), count // width * width
            panels = storage[: rows * even].reshape(even // width, rows, width)
            remainder = storage[rows * even :].reshape(rows, count - even)

        def deal(times: TimeBox, lane: Lane) -> None:
            raw = first_raw if times is first else self._read(box, times, lane)
            values = self._decode(box, times, selection, raw, lane, checks)
            count, _, width = panels.shape
            dealt = values[:, : count * width].reshape(len(values), count, width)
            panels[:, times.rows] = dealt.transpose(1, 0, 2)
            remainder[times.rows] = values[:, count * width :]

        each([first], begin)
        # The first item goes to the first lane again, whose buffer still holds it.
        each([first, *others], deal)
        self._confirm(checks)
        loaded, start = [], 0
        for values in (*panels, remainder):
            cells = selection.cells[start : start + values.shape[1]]
            start += len(cells)
            if len(cells):
                base = self.bases[box.variable]
                offset = self.device.put(np.full(len(cells), base)) if base else None
                loaded.append(WorkingPanel(self.constants, values, self.rows, cells, offset))
        return loaded

    def row_layout(self, known: CellStatistics) -> RowLayout:
        last = self._row_layout
        if last and last.present is known.present and last.guessed == known.guessed:
            return last
        boxes, selections = self.job.batches[0].boxes, []
        for box in boxes:
            kept = None if known.present is None else known.present[box.cells]
            selections.append(self._select(box, kept, known.guessed))
        cells = np.concatenate([selection.cells for selection in selections])
        counts = [len(selection.cells) for selection in selections]
        bases = np.repeat([self.bases[box.variable] for box in boxes], counts)
        offset = self.device.put(bases) if any(self.bases) else None
        self._row_layout = RowLayout(selections, cells, offset, known.present, known.guessed)
        return self._row_layout

    def _load_rows(
        self, batch: Batch, known: CellStatistics, allocate: Allocate, each: Each
    ) -> list[WorkingPanel]:
        selections, cells, offset, *_ = self.row_layout(known)
        first, last = batch.times.start * self.job.members, batch.times.stop * self.job.members
        storage = allocate((last - first) * len(cells)).reshape(last - first, len(cells))
        pieces, start = [], 0
        checks: list[Array] = []
        for box, selection in zip(batch.boxes, selections, strict=True):
            columns = slice(start, start + len(selection.cells))
            start = columns.stop
            if len(selection.cells) or selection.doubtful is not None:
                boxes = self.job.time_boxes(box, batch.times)
                pieces += [(box, times, selection, columns) for times in boxes]

        def fill(piece: tuple[CellBox, TimeBox, Selection, slice], lane: Lane) -> None:
            box, times, selection, columns = piece
            place = storage[times.rows.start - first : times.rows.stop - first, columns]
            raw = self._read(box, times, lane)
            values = self._decode(box, times, selection, raw, lane, checks, place)
            if values is not place:
                place[...] = values

        each(pieces, fill)
        self._confirm(checks)
        may_start = self.job.pipeline.allowed_cuts[first:last]
        # Equal panels: each costs a whole pass over the other factor, however few rows it has.
        count = max(1, round((last - first) / self.job.plan.panel_length))
        runs = layout.runs(may_start, -(-(last - first) // count))
        rows = self.rows[first:last]
        return [
            WorkingPanel(self.constants, storage[run], rows[run], cells, offset) for run in runs
        ]

    def _read(self, box: CellBox, times: TimeBox, lane: Lane, send: bool = True) -> Array:
        """The box's stored numbers as rows x cells of the box, on the device."""
        lane.check()
        source = self.job.sources[box.variable]
        part = source.parts[times.part]
        if self.device.is_gpu:
            # The last box is still being copied from the other buffer.
            lane.staging, lane.other_staging = lane.other_staging, lane.staging
        raw = part.reader.read(layout.box_of(source, times, box), lane.staging)
        self.device.wait()
        raw = self.device.send(raw, lane.staging, lane.scratch) if send else raw
        raw = as_matrix(source, times, box, raw)
        return raw if times.picks is None else raw[self.device.put(times.picks)]

    def _confirm(self, checks: list[Array]) -> None:
        if checks and not bool(self.device.xp.stack(checks).all()):
            raise GuessFailed

    def _missing(self, box: CellBox, times: TimeBox, raw: Array) -> Array:
        marked = self.job.sources[box.variable].parts[times.part].packing.missing(raw)
        return raw != raw if marked is None else marked | (raw != raw)

    def _present(self, box: CellBox, times: TimeBox, raw: Array) -> np.ndarray:
        """Guess from one box which cells hold data: all of them, if its gaps move."""
        missing = self._missing(box, times, raw)
        always = missing.all(axis=0)
        partial = times.rows.stop < len(self.rows)
        if partial and (bool(always.all()) or not bool((missing.any(axis=0) == always).all())):
            return np.ones(len(box.cells), bool)
        present = ~self.device.get(always)
        return present if box.picks is None else present[box.picks]

    def _select(self, box: CellBox, kept: np.ndarray | None, verify: bool) -> Selection:
        put = self.device.put
        if kept is None or kept.all():
            return Selection(box.cells, None if box.picks is None else put(box.picks), None)
        picks = np.arange(len(box.cells)) if box.picks is None else box.picks
        return Selection(box.cells[kept], put(picks[kept]), put(picks[~kept]) if verify else None)

    def _decode(
        self,
        box: CellBox,
        times: TimeBox,
        selection: Selection,
        raw: Array,
        lane: Lane,
        checks: list[Array],
        place: Array | None = None,
    ) -> Array:
        """The selected cells' values, in `place` if that saves a copy.

        Adds to `checks` whether the cells that were taken to be empty are.
        """
        device, dtype = self.device, self.constants.dtype
        packing = self.job.sources[box.variable].parts[times.part].packing
        self.tick(len(raw) * len(box.cells))

        def take(columns: Array, out: Array | None = None) -> Array:
            out = lane.scratch("taken", (len(raw), len(columns)), raw.dtype) if out is None else out
            return device.take_columns(raw, columns, out) if len(columns) else out

        if selection.doubtful is not None:
            checks.append(self._missing(box, times, take(selection.doubtful)).all())
            # Asking a GPU now would make this lane wait for the copy.
            if not device.is_gpu and not checks[-1]:
                raise GuessFailed
        in_place = selection.picks is not None and raw.dtype == dtype
        if selection.picks is not None:
            fits = in_place and place is not None and place.flags.c_contiguous
            raw = take(selection.picks, place if fits else None)
        base = self.bases[box.variable]
        if packing.changes_nothing and not base:
            return raw
        if place is None and not in_place:
            place = lane.scratch("decoded", raw.shape, dtype)
        return packing.unpack(device, raw, raw if in_place else place, base)
