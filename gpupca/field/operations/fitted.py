"""Operations that are fitted to each cell: means of groups, and the variance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpupca.backend import Array, Device
from gpupca.field.operations.base import (
    FittedOperation,
    GroupSums,
    Known,
    Moments,
    Progress,
    Regression,
)
from gpupca.field.working import WorkingPanel

VARIANCE = "cell_variance"
"""What is measured last: each cell's variance after the steps, before any scaling."""
STANDARDIZING = "standardizing_variance"


@dataclass(frozen=True, eq=False)
class GroupMeans(Regression):
    """Removes the mean of each group of rows: a climatology or, with one group, the mean."""

    labels: np.ndarray
    fitted_on: np.ndarray
    """`labels`, with -1 outside the base period."""
    groups: int

    @classmethod
    def of_all(cls, rows: int) -> "GroupMeans":
        zeros = np.zeros(rows, np.int8)
        return cls("mean", zeros, zeros, 1)

    @property
    def terms(self) -> int:
        return self.groups

    def measure(self, panel: WorkingPanel) -> Moments:
        if self._is_plain_mean:
            sums, counts = panel.column_sums()[None], panel.column_counts()[None]
            return Moments.of(panel, np.zeros(1, int), sums, counts)

        def make() -> GroupSums:
            return GroupSums(self.fitted_on[panel.rows], panel.constants)

        sums = self.shared(panel, len(self.labels), "sums", make)
        return Moments.of(panel, sums.groups, sums(panel.values), sums.counts(panel.observed))

    def solve(self, sums: Array, counts: Array) -> Array:
        """NaN for a group that has no observation."""
        return sums / counts

    def remove(self, panel: WorkingPanel, coefficients: Array) -> None:
        device, values = panel.device, panel.writable()

        def locate() -> tuple[Array, Array]:
            used, places = np.unique(self.labels[panel.rows], return_inverse=True)
            return device.put(used), device.put(places)

        used, places = slice(1), np.zeros(len(values), int)
        if self.groups > 1:
            used, places = self.shared(panel, len(self.labels), "places", locate)
        unknown = device.xp.empty((len(coefficients[used, :0]), len(panel.cells)), bool)
        for columns in device.spans(len(panel.cells), len(unknown) * coefficients.itemsize):
            means = coefficients[used, columns]
            if panel.offset is not None:
                means = means - panel.offset[columns]
            means = means.astype(values.dtype)
            device.xp.isnan(means, out=unknown[:, columns])
            means[unknown[:, columns]] = 0
            self._subtract(device, values[:, columns], means, places)
        if bool(unknown.any()):
            panel.restrict(~unknown[places])
        panel.offset = None
        panel.zero_missing()

    def basis(self, rows: np.ndarray, terms: slice) -> np.ndarray:
        return (self.labels[rows, None] == np.arange(self.groups)[terms]).astype(float)

    def level_and_swing(self, coefficients: Array) -> tuple[Array, Array]:
        level = coefficients[int(self.fitted_on.max())]
        swings = abs(coefficients - level)
        swings[swings != swings] = 0
        return abs(level), swings.max(axis=0)

    def _subtract(self, device: Device, values: Array, means: Array, places: Array) -> None:
        """From each row, the row of `means` at its place."""
        if self.groups == 1:
            device.by_column(device.xp.subtract, values, means)
            return
        for rows in device.spans(len(values), values[:1].nbytes):
            values[rows] -= means[places[rows]]

    @cached_property
    def _is_plain_mean(self) -> bool:
        return not self.fitted_on.any()


@dataclass(frozen=True, eq=False)
class Variance(FittedOperation):
    """Measures each cell's variance about zero. It changes nothing, so no panel waits for it."""

    terms = 1

    def run(self, panel: WorkingPanel, known: Known | None, progress: Progress) -> bool:
        if known is None:
            progress.fitted[self.name] = self.fit(panel)
        elif known(self.name) is None:
            progress.moments[self.name] = self.measure(panel)
        return True

    def measure(self, panel: WorkingPanel) -> Moments:
        squares, counts = panel.column_squares(), panel.column_counts()
        if panel.allowance is not None:
            squares = squares + counts * panel.allowance
        return Moments(np.zeros(1, int), squares[None], counts[None])

    def solve(self, sums: Array, counts: Array) -> Array:
        """NaN for a cell that has no observation."""
        return sums / (counts - (counts > 1))
