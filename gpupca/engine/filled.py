"""A matrix whose gaps are filled from a low-rank model, panel by panel."""

from dataclasses import replace

import numpy as np

from gpupca.backend import Array
from gpupca.contracts.costs import Demand, Shape
from gpupca.contracts.panel import ByCell, BySample, Panel
from gpupca.engine.matrix import Edit, Matrix

CHOOSING_FLOPS = 40
"""What choosing between a value and its estimate costs, in operations of a matrix product."""
FEW_GAPS = 0.003
"""Below this share, estimating the gaps one by one is faster than a product for all values."""
PANEL_COPIES = 1.5
FACTOR_COPIES = 14
"""For the panels, in the model that is still held, and in double precision for the errors."""


def filled(
    matrix: Matrix,
    by_sample: np.ndarray,
    by_cell: np.ndarray,
    means: np.ndarray | None = None,
    squared_norm: float = np.nan,
) -> Matrix:
    """Observed values less `means`, and by_sample @ by_cellᵀ in the gaps.

    Only a solver needs the result's `squared_norm`.
    """
    terms = by_cell.shape[1]

    def cost(demand: Demand, shape: Shape) -> Demand:
        factor_bytes = (terms + 1) * (shape.whole + shape.split) * shape.itemsize
        return replace(
            demand,
            flops=demand.flops + demand.passes * (2 * terms + CHOOSING_FLOPS),
            shared_bytes=demand.shared_bytes + FACTOR_COPIES * factor_bytes,
            panel_copies=demand.panel_copies + PANEL_COPIES,
        )

    arguments = BySample(by_sample), ByCell(by_cell), None if means is None else ByCell(means)
    return matrix.edited(Edit(_fill, arguments, squared_norm, True, cost))


def _has_few_gaps(panel: Panel) -> bool:
    """A mask of a single column stands for whole samples, and so counts as many gaps."""
    observed = int(panel.device.xp.count_nonzero(panel.observed))
    return observed > (1 - FEW_GAPS) * panel.values.size


def _fill(panel: Panel, by_sample: Array, by_cell: Array, means: Array | None) -> Panel:
    if panel.observed is None:
        return panel if means is None else replace(panel, values=panel.values - means)
    xp = panel.device.xp
    if _has_few_gaps(panel):
        values = panel.values.copy() if means is None else panel.values - means
        rows, columns = xp.divmod(xp.flatnonzero(~panel.observed), values.shape[1])
        values[rows, columns] = (by_sample[rows] * by_cell[columns]).sum(axis=1)
        return replace(panel, values=values)
    if means is not None:
        # The estimates get the means first, so that all is done in one array.
        by_sample = xp.concatenate([by_sample, xp.ones_like(by_sample[:, :1])], axis=1)
        by_cell = xp.concatenate([by_cell, means[:, None]], axis=1)
    values = by_sample @ by_cell.T
    xp.copyto(values, panel.values, where=panel.observed)
    if means is not None:
        values -= means
    return replace(panel, values=values)
