"""The one place where a loaded panel becomes a part of the matrix.

    LOADED ──mark gaps, fill──▶ IN_STEPS ──the steps──▶ UNSCALED ──weights, scales──▶ READY

A panel of whole series goes all the way at once. A panel of samples stays IN_STEPS, and reports its
moments, until a later pass brings the coefficients that all panels together determine.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from gpupca.backend import Array
from gpupca.backend.cpu import Scratch, widened
from gpupca.contracts.panel import ByCell, Into
from gpupca.engine.merge import Place, compact
from gpupca.engine.panels.cache import CachedPanel, CoarsePanel, State
from gpupca.engine.panels.report import Report
from gpupca.engine.planning.job import CellStatistics, Job, Task
from gpupca.errors import InputError
from gpupca.field.operations.base import Progress
from gpupca.field.operations.fitted import VARIANCE
from gpupca.field.working import DeviceConstants, WorkingPanel

ROWS_FOR_A_SPREAD = 11
"""Enough to tell its order of magnitude."""


class Preparer:
    """Prepares panels for one pass."""

    def __init__(
        self, job: Job, constants: DeviceConstants, task: Task, known: CellStatistics
    ) -> None:
        self.job, self.pipeline, self.task, self.known = job, job.pipeline, task, known
        self.constants, self.device = constants, constants.device

    def prepare(self, cached: CachedPanel) -> Report:
        """Take a panel as far as what is known allows, and return what the survey wants of it."""
        if not self.job.precise or cached.state > State.IN_STEPS:
            return self._prepare(cached)
        # Until it can go through all the steps at once, the panel stays as it was loaded.
        wide = CachedPanel(cached.panel.widened())
        self._drop_empty_cells(wide.panel)
        report = Preparer(self.job, self.constants.wide, self.task, self.known)._prepare(wide)
        if wide.state > State.IN_STEPS or not wide.panel.values.size:
            cached.panel.take_over(wide.panel, in_place=not self.pipeline.resamples)
        cached.state, cached.place = wide.state, wide.place
        return report

    def _prepare(self, cached: CachedPanel) -> Report:
        panel, report, own_scale = cached.panel, Report(), None
        if cached.state == State.LOADED:
            self._mark_gaps(panel)
            if self.task.surveying and not self.pipeline.changes_nothing and not self.known.fitted:
                self._count_input(panel, report)
            cached.state = State.IN_STEPS
        elif cached.state == State.IN_STEPS:
            self._drop_empty_cells(panel)
        if cached.state == State.IN_STEPS:
            cached.packed_mask = None
            progress = self._run_steps(panel)
            if self.task.surveying:
                self._report_steps(panel, progress, report)
            if progress.finished and panel.values.size:
                cached.state, cached.place = State.UNSCALED, self._place(panel)
            if self.task.surveying and self.job.panels_fit_themselves and self.task.function:
                own_scale = self.pipeline.scale(progress.fitted, self.job.dtype)
        if cached.state == State.IN_STEPS and self.task.function and self._fits_a_guessed_mean:
            # For a preview.
            cached.place = self._place(panel)
        # Only now, since the factors that balance several variables come from a pass of their own.
        if cached.state == State.UNSCALED and self.task.function:
            self._scale(panel, own_scale)
            cached.state = State.READY
        return report

    def can_copy(self, cached: CachedPanel) -> bool:
        """Whether a coarse copy could be finished later, and would spend its bits on the signal."""
        return cached.state == State.READY or self._fits_a_guessed_mean

    def weights_for_copy(self, cached: CachedPanel) -> Array | None:
        """The known scale of a panel that waits for its mean, so that no visit has to apply it."""
        if cached.state == State.READY or self.pipeline.standardizes:
            return None
        scale = self._of_cells(cached.panel, "scale", self.known.scale)
        return None if scale is None else scale.astype(self.constants.real)

    def from_copy(self, copy: CoarsePanel, scratch: Scratch) -> CachedPanel:
        """A READY panel, for one visit."""
        assert copy.values is not None
        rest = copy.rest
        rest.place = rest.place or self._place(rest.panel)
        panel = replace(rest.panel, values=copy.values.decoded(scratch, *self.left_to_do(rest)))
        panel.zero_missing()
        return CachedPanel(panel, State.READY, rest.place)

    def left_to_do(self, copied: CachedPanel) -> tuple[Array | None, Array | None]:
        """What each cell of a copy must still have added, and then be multiplied by."""
        if copied.state == State.READY:
            return None, None

        def make() -> tuple[Array, Array | None]:
            means: Array = sum(self.known.fitted[op.name][0] for op in self.pipeline.regressions)
            mean: Array = self._of_cells(copied.panel, "all means", means)
            scale: Array = self._of_cells(copied.panel, "scale", self.known.scale)
            shift, dtype = copied.panel.offset - mean, self.job.dtype
            if self.pipeline.standardizes:
                return shift.astype(dtype), scale.astype(self.constants.real)
            # The values were weighted before they were copied.
            return (shift if scale is None else shift * scale).astype(dtype), None

        return self.constants.shared("after the copy", make)

    @property
    def _fits_a_guessed_mean(self) -> bool:
        """Whether this pass fits the mean, on panels that have already lost a guess at it."""
        return self.known.typical is not None and not self.known.fitted

    def _mark_gaps(self, panel: WorkingPanel) -> None:
        """Replace NaN by zero and note where it was, then put in any estimates."""
        centred = bool(self.pipeline.regressions)
        if self.known.typical is not None:
            self._shift_by_typical(panel)
        elif centred:
            panel.shift()
        # Any sum shows NaN, so this takes the one that the steps need next.
        sums = panel.column_sums() if centred else panel.column_squares()
        complete = bool(self.device.xp.isfinite(sums).all())
        if not complete:
            self._refuse_infinity(panel)
            panel.mark_missing()
        if self.job.panels_fit_themselves:
            panel.drop_unobserved_cells()
        panel.simplify_observed()
        if self.job.infill:
            self.job.infill.apply(panel)
        if centred and not complete and self.known.typical is None and panel.values.size:
            # A cell whose first value is missing has not lost its mean yet.
            panel.shift()

    def _shift_by_typical(self, panel: WorkingPanel) -> None:
        """As `panel.shift`, but alike in all panels, which then share their offset."""

        def make() -> tuple[Array, Array]:
            assert self.known.typical is not None
            base = 0 if panel.offset is None else panel.offset
            shift = (self.device.put(self.known.typical[panel.cells]) - base).astype(self.job.dtype)
            return shift, shift.astype(widened(shift.dtype)) + base

        shift, panel.offset = self.constants.shared("typical", make)
        self.device.by_column(self.device.xp.subtract, panel.writable(), shift)

    def _drop_empty_cells(self, panel: WorkingPanel) -> None:
        """Those that a pass has found since the panel was loaded."""
        if self.known.present is not None and not (kept := self.known.present[panel.cells]).all():
            panel.keep_columns(np.flatnonzero(kept))

    def _run_steps(self, panel: WorkingPanel) -> Progress:
        if self.job.panels_fit_themselves:
            return self.pipeline.advance(panel, None)
        return self.pipeline.advance(panel, partial(self._coefficients, panel))

    def _coefficients(self, panel: WorkingPanel, name: str) -> Array | None:
        return self._of_cells(panel, name, self.known.fitted.get(name))

    def _scale(self, panel: WorkingPanel, own: Array | None) -> None:
        scale = self._of_cells(panel, "scale", self.known.scale)
        if own is not None:
            scale = own if scale is None else own * scale
        if scale is not None:
            scale = scale.astype(self.constants.real)
            self.device.by_column(self.device.xp.multiply, panel.writable(), scale)

    def _of_cells(self, panel: WorkingPanel, name: str, values: np.ndarray | None) -> Array | None:
        """The panel's part of something that is known for all cells, on the device."""
        if values is None:
            return None
        key = None if self.job.plan.cells_are_split else ("known", name)
        # Indexing would lay the terms of each cell together, and they are used term by term.
        return self.constants.shared(key, lambda: self.device.put(values.take(panel.cells, -1)))

    def _place(self, panel: WorkingPanel) -> Place:
        if self.job.plan.cells_are_split:
            return Place(True, self.job.cell_count, compact(self.device, panel.cells))
        return Place(False, self.pipeline.rows, compact(self.device, panel.rows))

    def _count_input(self, panel: WorkingPanel, report: Report) -> None:
        report.input_sample_counts = Into(self.pipeline.input_rows, panel.rows, panel.row_counts())
        if self.pipeline.resamples and panel.values.size:
            some = panel.values[:: -(-len(panel.rows) // ROWS_FOR_A_SPREAD)]
            report.input_squares = (
                self.device.column_squares(some).sum() * len(panel.rows) / len(some)
            )
        if self.job.plan.cells_are_split:
            report.input_cells = len(panel.cells)
        else:
            report.input_cell_counts = panel.column_counts()

    def _report_steps(self, panel: WorkingPanel, progress: Progress, report: Report) -> None:
        for name, moments in progress.moments.items():
            terms = self.pipeline.terms_of[name]
            report.sums[name] = Into(terms, moments.terms, moments.sums)
            report.counts[name] = Into(terms, moments.terms, moments.counts)
        for name, coefficients in progress.fitted.items():
            report.fitted[name] = ByCell(coefficients.T)
        if VARIANCE in progress.fitted:
            counts = self.device.xp.broadcast_to(panel.column_counts(), panel.cells.shape)
            report.cell_counts = ByCell(counts)
        if VARIANCE in progress.fitted or VARIANCE in progress.moments:
            report.sample_counts = Into(self.pipeline.rows, panel.rows, panel.row_counts())
            report.lost = panel.lost

    def _refuse_infinity(self, panel: WorkingPanel) -> None:
        infinite = self.device.xp.isinf(panel.values)
        if not bool(infinite.any()):
            return
        row, column = divmod(int(infinite.argmax()), len(panel.cells))
        cell = int(panel.cells[column])
        for source in self.job.sources:
            if cell < source.cell_count:
                break
            cell -= source.cell_count
        dims = (*source.sample_dims, *source.space_dims)
        flat = int(panel.rows[row]) * source.cell_count + cell
        selected = np.unravel_index(flat, source.shape(dims))
        index = [source.index[dim][i] for dim, i in zip(dims, selected, strict=True)]
        part = int(np.searchsorted(source.part_starts, index[0], side="right") - 1)
        index[0] -= source.part_starts[part]
        place = ", ".join(f"{dim}={i}" for dim, i in zip(dims, index, strict=True))
        raise InputError(
            f"{source.parts[part].origin}: the value of {source.name} at index {place} is "
            "infinite, or far too large"
        )
