"""Products with the prepared field X (samples x cells), whichever side the plan has split."""

from typing import Any

import numpy as np

from gpupca.backend import Array
from gpupca.engine.matrix import Matrix
from gpupca.seam import Demand, Panel, Pricing, Product, Rows, Shape


def thin_products(columns: int, passes: int) -> Pricing:
    """For `Matrix.adopt`: a job of products with that many columns."""

    def price(shape: Shape) -> list[Demand]:
        vector = columns * shape.itemsize
        shared = 3 * (shape.whole + shape.split) * vector
        flops = 4 * columns * passes
        return [Demand("products", passes, flops, shared, shape.whole * vector, block=columns)]

    return price


def times(matrix: Matrix, by_cell: Array) -> Array:
    """X @ by_cell, in one pass. Masked cells' rows are not used, and may be NaN."""
    return _product(matrix, *matrix.to_whole(None, by_cell))[0]


def transposed_times(matrix: Matrix, by_sample: Array) -> Array:
    """Xᵀ @ by_sample, without conjugation, in one pass. Masked cells get zeros."""
    return _product(matrix, *matrix.to_whole(by_sample, None))[1]


def _product(matrix: Matrix, whole: Array | None, split: Array | None) -> tuple[Array, Array]:
    factor = matrix.device.put(whole if split is None else split, matrix.dtype)
    (result,) = matrix.sweep(_with_whole if split is None else _with_split, factor)
    result /= matrix.gain
    return matrix.from_whole(*((None, result) if split is None else (result, None)))


def _with_whole(panel: Panel, factor: Array) -> tuple[Any, ...]:
    return (Rows((factor.T @ panel.values).T),)


def _with_split(panel: Panel, factor: Array) -> tuple[Any, ...]:
    return (Product(panel.values, panel.device.xp.nan_to_num(factor[panel.index])),)


def summed_by_cell(
    panel: Panel, values: Array, cells_are_split: bool, squared: bool = False
) -> Any:
    """The output that sums `values`, shaped like the panel, over each cell's samples."""
    values = values if cells_are_split else values.T
    ones = panel.device.xp.ones(len(values), values.dtype)
    sums = panel.device.column_squares(values) if squared else ones @ values
    return Rows(sums) if cells_are_split else sums


def for_all_cells(matrix: Matrix, sums: Array) -> np.ndarray:
    """What a sweep made of `summed_by_cell`, for all cells and on the host."""
    return matrix.device.get(sums if matrix.cells_are_split else matrix.from_whole(sums, None)[1])
