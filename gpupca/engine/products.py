"""Products with a matrix X of samples x cells, in true units. They arrive on its device."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpupca.backend import Array
from gpupca.contracts.operator import Normal
from gpupca.contracts.panel import ByCell, BySample, Panel, Product
from gpupca.engine.matrix import Matrix
from gpupca.engine.operators.panels import PanelOperator
from gpupca.engine.planning.pricing import thin_products as thin_products


def times(matrix: Matrix, by_cell: Array) -> Array:
    """X @ by_cell, in one pass. Masked cells' rows are not used, and may be NaN."""
    by_cell = matrix.device.put(by_cell)
    return matrix.sweep(_times, ByCell(matrix.device.xp.nan_to_num(by_cell)))[0]


def transposed_times(matrix: Matrix, by_sample: Array) -> Array:
    """Xᵀ @ by_sample, without conjugation, in one pass. Masked cells get zeros."""
    return matrix.sweep(_transposed_times, BySample(by_sample))[0]


def sample_normal(matrix: Matrix, block: Array, keep: bool = False) -> Normal:
    """X Xᵀ block for a real X, and Xᵀ block with `keep`. One pass if panels hold whole series."""
    if matrix.passes.plan.cells_are_split:
        return PanelOperator(matrix).normal(matrix.device.put(block), keep)
    halfway = transposed_times(matrix, block)
    return Normal(times(matrix, halfway), halfway if keep else None)


def sample_gram(matrix: Matrix, dtype: np.dtype) -> Array:
    """X Xᴴ in double precision, in one pass. Adopt `pricing.sample_gram` first."""
    if not matrix.passes.plan.cells_are_split:
        raise ValueError("the samples' Gram matrix needs a plan with whole series")
    return PanelOperator(matrix).gram(dtype)


def series_of(matrix: Matrix, width: int) -> Iterator[Array]:
    """The series of the cells that hold data: `width` of them in each pass."""
    cells = matrix.surveyed().cells
    present = np.flatnonzero(cells)
    for start in range(0, len(present), width):
        chosen = present[start : start + width]
        if matrix.passes.plan.cells_are_split:
            yield times(matrix, next(identity_columns(len(cells), chosen, width)))
        else:
            order = matrix.passes.panel_cells()
            ranks = np.argsort(order)
            yield matrix.sweep(_columns, ranks[np.searchsorted(order, chosen, sorter=ranks)])[0]


def identity_columns(length: int, chosen: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """Some columns of an identity matrix, `width` at a time."""
    for start in range(0, len(chosen), width):
        yield (np.arange(length)[:, None] == chosen[start : start + width]).astype(np.float32)


def _columns(panel: Panel, places: Array) -> tuple[Any, ...]:
    return (BySample(panel.values.take(places, axis=1)),)


def _times(panel: Panel, by_cell: Array) -> tuple[Any, ...]:
    return (BySample(panel.times(by_cell)),)


def _transposed_times(panel: Panel, by_sample: Array) -> tuple[Any, ...]:
    return (ByCell(Product(panel.values.T, by_sample)),)
