"""A Field's steps as operations on panels: fitted, applied and undone.

Every operation is linear in time except standardizing, and that only scales a cell, so it is
measured where the user put it and applied last, together with the weights.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend import CPU, Array
from gpupca.backend.cpu import widened
from gpupca.field.operations.base import (
    Fitted,
    Known,
    Moments,
    Operation,
    Progress,
    Regression,
    TimeMap,
)
from gpupca.field.operations.fitted import STANDARDIZING, VARIANCE, GroupMeans, Variance
from gpupca.field.steps import Record, Step
from gpupca.field.working import DeviceConstants, WorkingPanel

ROUND_OFF_MARGIN = 16
"""A cell whose deviation is within this many rounding errors of what was removed is constant."""
DWARFING = 100
"""Rounding what is this many times larger changes the rest by about 1e-5 of its own size."""
BASIS_VALUES = 1 << 19
"""How much of a regression's basis, which has a row for each sample, is made at once."""


@dataclass(frozen=True, eq=False)
class Pipeline:
    operations: tuple[Operation, ...]
    input_rows: int
    rows: int

    @classmethod
    def of(cls, steps: Sequence[Step], record: Record, center: bool) -> "Pipeline":
        input_rows, operations = record.rows, []
        for step in steps:
            operations += step.operations(record)
            record = step.record_after(record)
        if center:
            operations.append(GroupMeans.of_all(record.rows))
        operations.append(Variance(VARIANCE))
        return cls(tuple(_with_distinct_names(operations)), input_rows, record.rows)

    @cached_property
    def regressions(self) -> list[Regression]:
        return [op.regression for op in self.operations if op.regression]

    @cached_property
    def time_maps(self) -> list[TimeMap]:
        return [op.time_map for op in self.operations if op.time_map]

    @cached_property
    def terms_of(self) -> dict[str, int]:
        """For each fitted operation, how many sums a cell has."""
        return {op.fitted.name: op.fitted.terms for op in self.operations if op.fitted}

    @property
    def terms(self) -> int:
        return sum(self.terms_of.values())

    @property
    def changes_nothing(self) -> bool:
        return len(self.operations) == 1

    @property
    def resamples(self) -> bool:
        return bool(self.time_maps)

    @property
    def standardizes(self) -> bool:
        return STANDARDIZING in self.terms_of

    @property
    def needs_whole_series(self) -> bool:
        return any(op.destinations is None for op in self.time_maps)

    @cached_property
    def allowed_cuts(self) -> np.ndarray:
        """For each input row, whether a panel may start there without splitting a group of rows."""
        rows = destination = np.arange(self.input_rows)
        straddling = np.zeros(self.input_rows + 1, int)
        for op in self.time_maps:
            if op.destinations is None or op.together is None:
                return rows == 0
            groups = np.where(destination < 0, -1, op.together[destination])
            destination = np.where(destination < 0, -1, op.destinations[destination])
            used, groups = rows[groups >= 0], groups[groups >= 0]
            first = used[np.unique(groups, return_index=True)[1]]
            last = used[::-1][np.unique(groups[::-1], return_index=True)[1]]
            np.add.at(straddling, first + 1, 1)
            np.add.at(straddling, last + 1, -1)
        return np.cumsum(straddling)[:-1] == 0

    @property
    def longest_uncut_run(self) -> int:
        if not self.resamples:
            return 1
        return int(np.diff(np.flatnonzero(self.allowed_cuts), append=self.input_rows).max())

    def sources(self, rows: np.ndarray) -> np.ndarray:
        """The input rows that some output rows are made from."""
        for op in reversed(self.time_maps):
            rows = op.sources(rows)
        return rows

    def advance(self, panel: WorkingPanel, known: Known | None) -> Progress:
        """Apply the operations, up to the first regression that is not `known`.

        With no `known`, the panel holds whole series, and everything is fitted on it.
        """
        progress = Progress()
        while panel.stage < len(self.operations) and panel.values.size:
            if not self.operations[panel.stage].run(panel, known, progress):
                progress.moments |= self._look_ahead(panel, panel.stage)
                progress.finished = False
                break
            panel.stage += 1
        return progress

    def on_series(
        self, series: np.ndarray, known: Fitted | None = None, stage: int = 0
    ) -> tuple[np.ndarray, Fitted]:
        """A few whole series through the operations from `stage` on, and what those fitted.

        They are the columns, and NaN marks what is missing.
        """
        values = series.astype(widened(series.dtype))
        rows, columns = map(np.arange, values.shape)
        panel = WorkingPanel(DeviceConstants(CPU, values.dtype), values, rows, columns, stage=stage)
        with CPU.active():
            panel.mark_missing()
            panel.simplify_observed()
            fitted = self.advance(panel, None if known is None else known.get).fitted
        if panel.observed is None:
            return panel.values, fitted
        return np.where(panel.observed, panel.values, np.nan), fitted

    def solve(self, sums: Fitted, counts: Fitted, known: Fitted, filled: Array | None) -> Fitted:
        """Coefficients from the moments that `advance` measured, added over all rows.

        Without gaps, what one regression takes from a later one's sums depends on the times alone,
        so all follow from one pass. `filled` marks the rows with data; None means there are gaps.
        """
        solved: Fitted = {}
        for position, op in enumerate(operation.fitted for operation in self.operations):
            if op is None or op.name in known or op.name not in sums:
                continue
            solved[op.name] = op.solve(sums[op.name], counts[op.name])
            if op.regression is None:
                continue
            if filled is None:
                break
            if any(later.regression for later in self.operations[position + 1 :]):
                self._take_from_later(position, np.nan_to_num(solved[op.name]), sums, filled)
        return solved

    def scale(self, fitted: Fitted, dtype: np.dtype) -> Array | None:
        """What standardizing multiplies each cell by: 0 if all its variance is round-off."""
        if STANDARDIZING not in fitted:
            return None
        deviation = fitted[STANDARDIZING][0] ** 0.5
        varies = deviation > 0
        for op in self.regressions[: list(self.terms_of).index(STANDARDIZING)]:
            level, swing = op.level_and_swing(fitted[op.name])
            # Sums in double precision carry the level, and those in the data's own only its swing.
            round_off = np.finfo(dtype).eps * swing + np.finfo(float).eps * level
            varies &= ~(deviation <= ROUND_OFF_MARGIN * round_off)
        deviation[~varies] = np.inf
        return 1 / deviation

    def dwarfs_the_rest(self, fitted: Fitted, scale: np.ndarray, input_variance: float = 0) -> bool:
        """Whether the steps remove so much that single precision loses the fifth digit of the rest.

        `input_variance` is the total before the steps, if that is known.
        """
        variances = fitted[VARIANCE][0]
        if input_variance > DWARFING**2 * np.nansum(variances):
            return True
        swings = sum(op.level_and_swing(fitted[op.name])[1] for op in self.regressions)
        return bool(
            np.nansum((swings * scale) ** 2) > DWARFING**2 * np.nansum(variances * scale**2)
        )

    def removed(self, fitted: Fitted, rows: slice, dtype: DTypeLike) -> np.ndarray | float:
        """What the regressions took from some output rows: a single row if all lost the same."""
        wanted = np.arange(*rows.indices(self.rows))
        sources, parts = self.sources(wanted), []
        for position, op in enumerate(operation.regression for operation in self.operations):
            if op is None:
                continue
            times = self._times_at(position, sources, None)
            for terms in _runs(len(fitted[op.name]), len(sources)):
                basis = op.basis(times.rows, terms)
                panel = replace(times, values=basis, cells=np.arange(basis.shape[1]))
                _apply_time_maps(self.operations[position:], panel)
                basis = panel.values[np.searchsorted(panel.rows, wanted)]
                parts.append(_evaluated(basis, fitted[op.name][terms], dtype))
                if len(parts) > 1:
                    parts = [parts[0] + parts[1]]
        return parts[0] if parts else 0.0

    def _look_ahead(self, panel: WorkingPanel, start: int) -> dict[str, Moments]:
        """The moments of every regression still to come, as if none before it removed anything."""
        ahead, moments = replace(panel), dict[str, Moments]()
        for op in self.operations[start:]:
            if len(ahead.rows):
                op.look_ahead(ahead, moments)
        return moments

    def _take_from_later(
        self, position: int, coefficients: np.ndarray, sums: Fitted, filled: np.ndarray
    ) -> None:
        """Correct the sums of later regressions for what this one removes.

        It evaluates each of its terms or each cell's fit, whichever are fewer, so this never costs
        more than a pass.
        """
        op, (terms, cells) = self.operations[position].regression, coefficients.shape
        assert op is not None
        by_term = terms < cells
        columns = np.eye(terms) if by_term else coefficients
        for rows in self._uncut_runs(BASIS_VALUES // columns.shape[1]):
            times = self._times_at(position, rows, filled[rows])
            for run in _runs(columns.shape[1], len(rows)) if len(times.rows) else ():
                own = columns[:, run]
                zeros = np.zeros((len(times.rows), own.shape[1]), own.dtype)
                fit = replace(times, values=zeros, cells=np.arange(own.shape[1]))
                op.remove(fit, -own)
                for name, moments in self._look_ahead(fit, position + 1).items():
                    if by_term:
                        sums[name][moments.terms] -= moments.sums @ coefficients[run]
                    else:
                        sums[name][moments.terms, run] -= moments.sums

    def _uncut_runs(self, length: int) -> list[np.ndarray]:
        """The input rows, in runs of about that length that could each be a panel."""
        starts = np.flatnonzero(self.allowed_cuts)
        is_first = np.diff(starts // max(1, length), prepend=0) > 0
        return np.split(np.arange(self.input_rows), starts[is_first])

    def _times_at(self, position: int, rows: np.ndarray, filled: np.ndarray | None) -> WorkingPanel:
        """An empty panel of some input rows, as it reaches an operation."""
        observed = None if filled is None or filled.all() else filled[:, None]
        constants, zeros = DeviceConstants(CPU, np.dtype(float)), np.zeros((len(rows), 1))
        times = WorkingPanel(constants, zeros, rows, np.arange(1), None, observed)
        _apply_time_maps(self.operations[:position], times)
        return times


def _runs(columns: int, rows: int) -> Iterator[slice]:
    step = max(1, BASIS_VALUES // rows)
    return (slice(start, start + step) for start in range(0, columns, step))


def _with_distinct_names(operations: list[Operation]) -> Iterator[Operation]:
    """Standardizing again undoes the scale of the last time, so only the last is measured."""
    names = [op.fitted.name if op.fitted else "" for op in operations]
    seen = Counter[str]()
    for position, (op, name) in enumerate(zip(operations, names, strict=True)):
        if name == STANDARDIZING and name in names[position + 1 :]:
            continue
        seen[name] += 1
        yield (
            replace(op.fitted, name=f"{name}_{seen[name]}") if op.fitted and seen[name] > 1 else op
        )


def _apply_time_maps(operations: Sequence[Operation], panel: WorkingPanel) -> None:
    for op in operations:
        if op.time_map:
            op.time_map.apply(panel)


def _evaluated(basis: np.ndarray, coefficients: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """basis @ coefficients, with NaN only where an unknown coefficient is needed."""
    used = np.flatnonzero(basis.any(axis=0))
    basis = basis[:, used]
    # Functions that are nearly alike have large coefficients, which cancel.
    exact = dtype if np.isin(basis, (0, 1)).all() else widened(dtype)
    coefficients = coefficients[used].astype(exact)
    if (basis == basis[:1]).all():
        basis = basis[:1]
    unknown = np.isnan(coefficients)
    coefficients[unknown] = 0
    values = (basis.astype(exact) @ coefficients).astype(dtype, copy=False)
    if unknown.any():
        values[(basis != 0).astype(np.float32) @ unknown > 0] = np.nan
    return values
