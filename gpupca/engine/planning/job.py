"""What a process needs in order to run its share of a sweep. All of it can be sent to a worker."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gpupca.contracts.panel import PanelFunction
from gpupca.engine.planning import layout
from gpupca.engine.planning.layout import CellBox, TimeBox
from gpupca.engine.planning.plan import Plan
from gpupca.field.infill import Infill
from gpupca.field.operations.base import Fitted
from gpupca.field.pipeline import Pipeline
from gpupca.sources.source import Source


@dataclass(frozen=True, eq=False)
class Batch:
    boxes: list[CellBox]
    times: slice


@dataclass(frozen=True, eq=False)
class Job:
    """The data and how it is cut."""

    sources: tuple[Source, ...]
    pipeline: Pipeline
    dtype: np.dtype
    plan: Plan
    box_cells: int
    """How many a box has where the samples are split. The order of a panel's cells follows it."""
    wanted_cells: np.ndarray | None
    """Given with coefficients from an earlier fit, which no sweep then changes."""
    infill: Infill | None = None
    scratch: Path | None = None
    precise: bool = False
    """Whether the steps run on a copy of each panel in double precision."""
    breaks: np.ndarray | None = None
    """For each time, whether a batch of samples should start there."""

    @property
    def panels_fit_themselves(self) -> bool:
        """Panels of whole series fit the steps on first sight, and again whenever they are read."""
        return self.plan.cells_are_split and self.wanted_cells is None

    @cached_property
    def cell_count(self) -> int:
        return sum(source.cell_count for source in self.sources)

    @property
    def members(self) -> int:
        return self.pipeline.input_rows // len(self._edges[0])

    @cached_property
    def batches(self) -> list[Batch]:
        plan, times = self.plan, len(self._edges[0])
        if plan.cells_are_split:
            boxes = self._cell_boxes(plan.batch_length, plan.cut_chunks)
            return [Batch([box], slice(0, times)) for box in boxes]
        target = max(1, plan.batch_length // self.members)
        may_start = self.pipeline.allowed_cuts[:: self.members]
        aligned = may_start & np.logical_and.reduce([edges > 0 for edges in self._edges])
        breaks = None if self.breaks is None else self.breaks & may_start
        runs = layout.runs(aligned, target, breaks)
        if max(run.stop - run.start for run in runs) > target:
            runs = layout.runs(may_start, target, breaks)
        boxes = self._cell_boxes(self.box_cells, cut_chunks=False)
        return [Batch(boxes, run) for run in runs]

    @cached_property
    def row_cells(self) -> np.ndarray:
        """The cells of a panel of samples, in its order, before any empty ones are dropped."""
        return np.concatenate([box.cells for box in self.batches[0].boxes])

    def time_boxes(self, box: CellBox, times: slice, at_once: bool = False) -> list[TimeBox]:
        """Of the plan's size or, `at_once`, as few as the files and the selection allow."""
        source, rows = self.sources[box.variable], self.plan.box_values // len(box.cells)
        rows = self.pipeline.input_rows if at_once or self.plan.borrow else rows
        seekable = source.parts[0].reader.seekable
        deep = layout.chunk_lengths(source)[source.time_dim]
        edges = self._edges[box.variable]
        return layout.time_boxes(source, edges, times, rows, seekable and deep > 2 * rows)

    @cached_property
    def _edges(self) -> list[np.ndarray]:
        return [layout.time_edges(source) for source in self.sources]

    def _cell_boxes(self, target: int, cut_chunks: bool) -> list[CellBox]:
        return layout.cell_boxes(self.sources, target, cut_chunks, self.wanted_cells)


@dataclass(frozen=True, eq=False)
class CellStatistics:
    """What earlier passes have found, for each cell of the field."""

    fitted: Fitted = field(default_factory=dict)
    present: np.ndarray | None = None
    """Cells that hold data; None while that is unknown."""
    guessed: bool = False
    """Whether `present` comes from a few maps only, and must be checked."""
    scale: np.ndarray | None = None
    """What panels are multiplied by. In the survey, panels that fit themselves add to it."""
    typical: np.ndarray | None = None
    """A guess at the means, which panels of samples lose first in every read.

    They can then be copied before the true ones are known, and round alike whenever they are read.
    """


@dataclass(frozen=True, eq=False)
class Task:
    """One pass."""

    number: int
    function: PanelFunction | None
    arguments: tuple[Any, ...]
    surveying: bool
    """Whether the pass reports what it fits and measures."""
    lanes: int
    cache_bytes: int
    coarse: bool = False
    """Whether a batch's coarse copy may stand for it."""
    measures_norm: bool = False


class GuessFailed(Exception):
    """A cell that was empty in the first maps holds data in a later one."""
