"""Operations that make new rows from the old: selections, means of groups, and sliding windows."""

from dataclasses import dataclass

import numpy as np

from gpupca.backend import Array
from gpupca.field.operations.base import GroupSums, TimeMap
from gpupca.field.working import WorkingPanel

BAND_ROWS = 48
"""A sliding window is a product with a band matrix, this many rows at a time. More add zeros."""


@dataclass(frozen=True, eq=False)
class KeepRows(TimeMap):
    labels: np.ndarray
    """The new row that each row goes to, or -1."""

    @property
    def destinations(self) -> np.ndarray:
        return self.labels

    def sources(self, new_rows: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.labels, new_rows))

    def apply(self, panel: WorkingPanel) -> None:
        labels = self.labels[panel.rows]
        kept = np.flatnonzero(labels >= 0)
        kept = kept[np.argsort(labels[kept])]
        index = panel.device.put(kept)
        observed = None if panel.observed is None else panel.observed[index]
        panel.replace_rows(panel.values[index], labels[kept], observed)


@dataclass(frozen=True, eq=False)
class AverageRows(KeepRows):
    """Each new row is the mean of the rows that go to it."""

    parts: np.ndarray
    """Finer labels, such as a season's months: equally many for each new row, or -1. A cell needs
    an observation in each of them."""

    def apply(self, panel: WorkingPanel) -> None:
        def make() -> GroupSums:
            return GroupSums(self.labels[panel.rows], panel.constants)

        sums = self.shared(panel, len(self.labels), "sums", make)
        counts, whole = sums.counts(panel.observed), None
        means = sums(panel.values) / counts.clip(1, None).astype(panel.constants.real)
        if panel.observed is not None and len(means):
            in_parts = GroupSums(self.parts[panel.rows], panel.constants).counts(panel.observed)
            whole = (in_parts > 0).reshape(len(means), -1, counts.shape[1]).all(axis=1)
            panel.lost += int((counts * ~whole).sum()) * (means.shape[1] // counts.shape[1])
            means *= whole
        if panel.allowance is not None and len(means):
            panel.allowance = panel.allowance / sums.sizes.mean()
        panel.replace_rows(means, sums.groups, whole)


@dataclass(frozen=True, eq=False)
class SubtractMeans(TimeMap):
    """Each row loses the mean of those that have its label."""

    labels: np.ndarray

    @property
    def destinations(self) -> np.ndarray:
        return np.arange(len(self.labels))

    @property
    def together(self) -> np.ndarray:
        return self.labels

    def sources(self, new_rows: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.labels, self.labels[new_rows]))

    def apply(self, panel: WorkingPanel) -> None:
        def make() -> tuple[GroupSums, Array]:
            labels = self.labels[panel.rows]
            places = np.unique(labels, return_inverse=True)[1]
            return GroupSums(labels, panel.constants), panel.device.put(places)

        sums, places = self.shared(panel, len(self.labels), "sums", make)
        counts = sums.counts(panel.observed).clip(1, None).astype(panel.constants.real)
        values = (sums(panel.values) / counts)[places]
        panel.device.xp.subtract(panel.values, values, out=values)
        panel.offset = None
        panel.replace_rows(values, panel.rows, panel.observed)
        panel.zero_missing()


@dataclass(frozen=True, eq=False)
class SlidingWindow(TimeMap):
    """new[t] = Σ weights[j] old[t + j] in each member, wherever the window is full of values."""

    weights: np.ndarray
    members: int

    def sources(self, new_rows: np.ndarray) -> np.ndarray:
        first, last = new_rows.min() // self.members, new_rows.max() // self.members
        return np.arange(first * self.members, (last + len(self.weights)) * self.members)

    def apply(self, panel: WorkingPanel) -> None:
        values, observed = self._slid(panel, self.weights, panel.values), None
        if panel.observed is not None:
            missing = (~panel.observed).astype(panel.constants.real)
            observed = self._slid(panel, np.ones(len(self.weights)), missing) == 0
            values *= observed
        if panel.offset is not None:
            panel.offset = panel.offset * float(self.weights.sum())
        if panel.allowance is not None:
            panel.allowance = panel.allowance * float(self.weights @ self.weights)
        panel.replace_rows(values, panel.rows[: len(values)], observed)

    def _slid(self, panel: WorkingPanel, weights: np.ndarray, values: Array) -> Array:
        xp, extra = panel.device.xp, len(weights) - 1
        series = values.reshape(len(values) // self.members, -1)
        slid = xp.empty((len(series) - extra, series.shape[1]), values.dtype)
        step = min(BAND_ROWS, len(slid))

        def make() -> Array:
            band = [np.pad(weights, (row, step - 1 - row)) for row in range(step)]
            return panel.device.put(np.array(band), values.dtype)

        band = panel.constants.shared(("band", weights.tobytes(), step, values.dtype), make)
        for start in range(0, len(slid), step):
            old = series[start : start + step + extra]
            xp.matmul(band[: len(old) - extra, : len(old)], old, out=slid[start : start + step])
        return slid.reshape(-1, values.shape[1])
