"""The lagged matrix of extended EOFs and SSA, as an operator."""

from functools import cached_property
from typing import Any

import numpy as np

from gpupca.analysis.relatives.checks import require_even_steps
from gpupca.backend import CPU, Array
from gpupca.contracts.panel import BySample, Panel
from gpupca.engine import products
from gpupca.engine.derived.filtered import Filter
from gpupca.engine.matrix import Matrix
from gpupca.errors import InputError
from gpupca.field.field import Field


def check_record(field: Field, span: int, method: str) -> None:
    """`span` is how many times one window covers."""
    if span >= (times := len(field.samples.clock)):
        raise InputError(
            f"{field.label} has {times} times, and needs more than the {span} of one window"
        )
    if any("lag" in (*axes.dims, *axes.coords) for axes in (field.samples, *field.space.grids)):
        raise InputError(f"{field.label} has its own 'lag', a name that {method} needs; rename it")
    require_even_steps(field, method)


class Delays(Filter):
    """Operator number l picks the window of samples that starts l steps late."""

    def __init__(self, matrix: Matrix, lags: int, step: int, centred: bool) -> None:
        self.matrix, self.count, self.centred = matrix, lags, centred
        self.samples = matrix.field.samples.size
        self.shift = step * matrix.field.samples.members
        self.rows = self.samples - (lags - 1) * self.shift
        self.serial_flops = 100.0 * lags * self.rows**2

    def spread(self, block: Array, group: range) -> Array:
        return self._placed(self._centre(block), group)

    def gather(self, values: Array, group: range) -> Array:
        values = values.reshape(self.samples, len(group), -1)
        total = self.matrix.device.xp.zeros((self.rows, values.shape[2]))
        for place, lag in enumerate(group):
            total += values[self._window(lag), place]
        return self._centre(total)

    def sandwich(self, gram: Array) -> Array:
        total = gram[self._window(0), self._window(0)].copy()
        for lag in range(1, self.count):
            total += gram[self._window(lag), self._window(lag)]
        if self.centred:
            total -= total.mean(axis=0)
            total -= total.mean(axis=1)[:, None]
        return total

    def squared_norm(self, matrix: Matrix) -> float:
        (squares,) = matrix.sweep(_sample_squares)
        sums = np.concatenate([[0], np.cumsum(matrix.device.get(squares))])
        starts = np.arange(self.count) * self.shift
        total = float((sums[starts + self.rows] - sums[starts]).sum())
        if self.centred:
            total -= self.rows * CPU.column_squares(self.window_means).sum()
        return total

    def most_modes(self, matrix: Matrix) -> int:
        return min(self.rows - self.centred, self.count * matrix.shape[1])

    @cached_property
    def window_means(self) -> np.ndarray:
        """lags x cells, in the weighted space."""
        matrix = self.matrix
        share = matrix.device.put(np.full((self.rows, 1), 1 / self.rows))
        parts = [
            matrix.device.get(products.transposed_times(matrix, self._placed(share, group))).T
            for group in self.groups(matrix, sum(matrix.field.shape) * matrix.dtype.itemsize)
        ]
        return np.concatenate(parts)

    def _placed(self, block: Array, group: range) -> Array:
        shape = (self.samples, len(group), block.shape[1])
        placed = self.matrix.device.xp.zeros(shape, self.matrix.dtype)
        for place, lag in enumerate(group):
            placed[self._window(lag), place] = block
        return placed.reshape(self.samples, -1)

    def _centre(self, block: Array) -> Array:
        return block - block.mean(axis=0) if self.centred else block

    def _window(self, lag: int) -> slice:
        return slice(lag * self.shift, lag * self.shift + self.rows)


def _sample_squares(panel: Panel) -> tuple[Any, ...]:
    return (BySample(panel.device.column_squares(panel.values.T)),)
