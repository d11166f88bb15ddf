"""A Field's steps as operations on blocks: fitted, applied and undone.

Every operation is linear in time except standardizing, and that only scales a cell, so it is
measured where the user put it and applied last, together with the weights.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend import CPU, Array
from gpupca.field.block import Block, Workbench
from gpupca.field.operations import (
    GroupMeans,
    Moments,
    Operation,
    Regression,
    Resample,
    Trend,
    Variance,
)
from gpupca.field.steps import Anomalies, Detrend, Keep, Season, Standardize, Step, surviving_times
from gpupca.sources.clock import Clock

Fitted = dict[str, Array]
"""For each operation, by name: terms x cells."""
VARIANCE = "cell_variance"
"""What is measured last: each cell's variance after the steps, before any scaling."""
STANDARDIZING = "standardizing_variance"


@dataclass(frozen=True, eq=False)
class Pipeline:
    operations: tuple[Operation, ...]
    input_rows: int
    rows: int

    @classmethod
    def of(
        cls,
        steps: Sequence[Step],
        clock: Clock,
        members: int,
        center: bool,
        training: Clock | None = None,
    ) -> "Pipeline":
        """`training` is the record that the steps were fitted on, if it is not this one."""
        fitting, training = training is None, clock if training is None else training
        input_rows = len(clock) * members
        operations: list[Operation] = []

        def unique(name: str) -> str:
            count = sum(getattr(op, "name", "").startswith(name) for op in operations)
            return f"{name}_{count + 1}" if count else name

        def centre() -> None:
            zeros = np.zeros(len(clock) * members, np.int8)
            operations.append(GroupMeans(unique("mean"), zeros, zeros, 1))

        def by_member(labels: np.ndarray) -> np.ndarray:
            rows = labels[:, None] * members + np.arange(members)
            return np.where(labels[:, None] < 0, -1, rows).reshape(-1)

        for position, step in enumerate(steps):
            if isinstance(step, Anomalies):
                dates = clock.by_row(members)
                labels, terms = step.groups(dates, training)
                base = np.where(step.in_base(dates), labels, -1) if fitting else labels
                operations.append(GroupMeans(unique("climatology"), labels, base, terms))
            elif isinstance(step, Detrend):
                times = step.times(clock.by_row(members), training.valid)
                operations.append(Trend(unique("trend"), times))
            elif isinstance(step, Standardize):
                centre()
                if step not in steps[position + 1 :]:
                    operations.append(Variance(STANDARDIZING))
            else:
                months = None
                if isinstance(step, Season):
                    labels, place, _ = step.groups(clock)
                    months = by_member(labels) * len(step.months) + place.repeat(members)
                    months[by_member(labels) < 0] = -1
                else:
                    labels = step.labels(clock)
                operations.append(Resample(by_member(labels), months))
                clock = clock[surviving_times(labels)]
        if center:
            centre()
        return cls((*operations, Variance(VARIANCE)), input_rows, len(clock) * members)

    @cached_property
    def regressions(self) -> list[Regression]:
        return [op for op in self.operations if isinstance(op, Regression)]

    @cached_property
    def fitted_operations(self) -> list[Regression | Variance]:
        return [op for op in self.operations if not isinstance(op, Resample)]

    @property
    def changes_nothing(self) -> bool:
        return len(self.operations) == 1

    @property
    def resamples(self) -> bool:
        return any(isinstance(op, Resample) for op in self.operations)

    @property
    def terms(self) -> int:
        """How many numbers are fitted for each cell."""
        return sum(op.terms for op in self.fitted_operations)

    def advance(
        self, block: Block, known: Callable[[str], Array | None], fit: bool
    ) -> tuple[Fitted, dict[str, Moments]]:
        """Apply the operations, and return what was fitted and what was only measured.

        With `fit`, the block holds whole time series, and what is not `known` is fitted on it.
        Otherwise the block waits at the first regression that is not known.
        """
        if not block.started and not block.shifted and self.regressions:
            block.shift()
        block.started = True
        fitted: Fitted = {}
        moments: dict[str, Moments] = {}
        for op in self.operations[block.stage :]:
            if not block.values.size:
                break
            if isinstance(op, Resample):
                op.apply(block)
            else:
                coefficients = known(op.name)
                if coefficients is None and fit:
                    coefficients = fitted[op.name] = self._fit(op, block)
                if isinstance(op, Variance):
                    moments |= {op.name: op.measure(block)} if coefficients is None else {}
                elif coefficients is None:
                    return fitted, moments | self._look_ahead(block, block.stage)
                else:
                    op.remove(block, coefficients)
            block.stage += 1
        block.stage = len(self.operations)
        return fitted, moments

    def _look_ahead(self, block: Block, start: int) -> dict[str, Moments]:
        """The moments of every regression still to come, as if none before it removed anything."""
        ahead, moments = replace(block), {}
        for op in self.operations[start:]:
            if isinstance(op, Resample) and len(ahead.rows):
                op.apply(ahead)
            elif isinstance(op, Regression) and len(ahead.rows):
                moments[op.name] = op.measure(ahead)
        return moments

    def solve(
        self, totals: Mapping[str, tuple[Any, Any]], known: Fitted, filled: np.ndarray | None
    ) -> Fitted:
        """Coefficients from (sums, counts) that `advance` measured, added over all rows.

        Without gaps, what one regression takes from a later one's sums depends on the times alone,
        so all follow from one pass. `filled` marks the rows with data; None means there are gaps.
        """
        solved: Fitted = {}
        totals = dict(totals)
        for position, op in enumerate(self.operations):
            if isinstance(op, Resample) or op.name in known or op.name not in totals:
                continue
            solved[op.name] = op.solve(*totals[op.name])
            if isinstance(op, Variance):
                continue
            if filled is None:
                break
            for terms, block in self._basis_blocks(position, np.arange(self.input_rows), filled):
                for name, (used, sums, _) in self._look_ahead(block, position + 1).items():
                    if name in totals:
                        totals[name][0][used] -= sums @ np.nan_to_num(solved[op.name][terms])
        return solved

    def scale(self, fitted: Fitted, dtype: np.dtype) -> Array | None:
        """What standardizing multiplies each cell by: 0 if all its variance is round-off."""
        if STANDARDIZING not in fitted:
            return None
        deviation = fitted[STANDARDIZING][0] ** 0.5
        varies = deviation > 0
        for op in self.regressions[: self._regressions_before_standardizing]:
            removed = fitted[op.name]
            if isinstance(op, Trend):
                size = abs(removed[1]) * float(abs(op.times).max())
            else:
                size = abs(removed - removed[int(op.fitted_on.max())])
                size[size != size] = 0
                size = size.max(axis=0)
            # Sums in double precision carry the mean, and those in the data's own only its swings.
            level = abs(removed[0 if isinstance(op, Trend) else int(op.fitted_on.max())])
            varies &= ~(deviation <= 16 * (np.finfo(dtype).eps * size + 2e-16 * level))
        deviation[~varies] = np.inf
        return 1 / deviation

    def removed(self, fitted: Fitted, rows: slice, dtype: DTypeLike) -> np.ndarray | float:
        """What the operations took from some output rows: a single row if all lost the same."""
        destination = np.arange(self.input_rows)
        for op in self.operations:
            if isinstance(op, Resample):
                destination = np.where(destination < 0, -1, op.labels[destination])
        start, stop, _ = rows.indices(self.rows)
        sources = np.flatnonzero((destination >= start) & (destination < stop))
        total: Any = None
        for position, op in enumerate(self.operations):
            if not isinstance(op, Regression):
                continue
            for terms, block in self._basis_blocks(position, sources, None):
                for later in self.operations[position + 1 :]:
                    if isinstance(later, Resample):
                        later.apply(block)
                used = np.flatnonzero(block.values.any(axis=0))
                basis = block.values[:, used]
                basis = basis[:1] if (basis == basis[:1]).all() else basis
                coefficients = fitted[op.name][terms][used].astype(dtype)
                unknown = np.isnan(coefficients)
                coefficients[unknown] = 0
                part = basis.astype(dtype) @ coefficients
                if unknown.any():
                    part[(basis != 0).astype(np.float32) @ unknown > 0] = np.nan
                total = part if total is None else total + part
        return 0.0 if total is None else total

    def allowed_cuts(self) -> np.ndarray:
        """For each input row, whether a block may start there without splitting a season."""
        rows = destination = np.arange(self.input_rows)
        straddling = np.zeros(self.input_rows + 1, int)
        for op in self.operations:
            if isinstance(op, Resample):
                destination = np.where(destination < 0, -1, op.labels[destination])
                used, groups = rows[destination >= 0], destination[destination >= 0]
                first = used[np.unique(groups, return_index=True)[1]]
                last = used[::-1][np.unique(groups[::-1], return_index=True)[1]]
                np.add.at(straddling, first + 1, 1)
                np.add.at(straddling, last + 1, -1)
        return np.cumsum(straddling)[:-1] == 0

    @cached_property
    def _regressions_before_standardizing(self) -> int:
        return [op.name for op in self.fitted_operations].index(STANDARDIZING)

    def _fit(self, op: GroupMeans | Trend | Variance, block: Block) -> Array:
        terms, sums, counts = op.measure(block)
        if len(terms) == op.terms:
            return op.solve(sums, counts)
        device = block.bench.device
        coefficients = device.xp.full((op.terms, len(block.cells)), np.nan, sums.dtype)
        coefficients[device.put(terms)] = op.solve(sums, counts)
        return coefficients

    def _basis_blocks(
        self, position: int, rows: np.ndarray, filled: np.ndarray | None
    ) -> Iterator[tuple[slice, Block]]:
        """A regression's basis functions, as blocks whose cells are its terms."""
        op = self.operations[position]
        assert isinstance(op, Regression)
        bench = Workbench(CPU, np.dtype(float))
        observed = None if filled is None or filled.all() else filled[:, None]
        carrier = Block(bench, np.zeros((len(rows), 1)), rows, np.arange(1), observed=observed)
        for earlier in self.operations[:position]:
            if isinstance(earlier, Resample):
                earlier.apply(carrier)
        for start in range(0, op.terms, 32):
            terms = slice(start, start + 32)
            basis = op.basis(carrier.rows, terms)
            block = replace(carrier, values=basis, cells=np.arange(basis.shape[1]))
            block.zero_missing()
            yield terms, block


def without_selections(steps: Sequence[Step]) -> tuple[Step, ...]:
    return tuple(step for step in steps if not isinstance(step, Keep))
