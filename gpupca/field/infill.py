"""Estimates for a field's gaps, put in before its steps.

A climatology, trend or season taken from the observed values alone would absorb part of the signal.
"""

from dataclasses import dataclass

import numpy as np

from gpupca.backend import Array
from gpupca.field.working import WorkingPanel


@dataclass(frozen=True, eq=False)
class Infill:
    """A gap holds mean + by_sample @ by_cell, in the data's units."""

    by_sample: np.ndarray
    by_cell: np.ndarray
    mean: np.ndarray
    """NaN for cells that stay masked."""
    rows: np.ndarray
    """Which samples hold any data. The others stay empty."""
    allowance: np.ndarray | None = None
    """For each cell, the variance that the estimates lack, averaged over the record."""

    def at(self, rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """The estimates in a box. Both arguments have an axis for each of its dimensions."""
        own = cells.reshape(-1)
        table = self.by_sample[rows.reshape(-1)] @ self.by_cell[:, own] + self.mean[own]
        return table[tuple(np.arange(side.size).reshape(side.shape) for side in (rows, cells))]

    def apply(self, panel: WorkingPanel) -> None:
        constants, put = panel.constants, panel.device.put
        if self.allowance is not None:
            panel.allowance = put(self.allowance[panel.cells])
        if panel.observed is None:
            return

        def of_cells() -> tuple[Array, Array, Array]:
            mean = self.mean[panel.cells]
            loadings = put(self.by_cell[:, panel.cells], constants.dtype)
            return loadings, put(np.nan_to_num(mean)), put(~np.isnan(mean))

        same_cells = len(panel.rows) < len(self.rows)
        loadings, mean, cells = constants.shared(
            ("infill", len(panel.cells)) if same_cells else None, of_cells
        )
        gaps = put(self.rows[panel.rows, None]) & cells & ~panel.observed
        estimates = put(self.by_sample[panel.rows], constants.dtype) @ loadings
        estimates += (mean if panel.offset is None else mean - panel.offset).astype(constants.dtype)
        estimates *= gaps
        values = panel.writable()
        values += estimates
        panel.observed = panel.observed | gaps
        panel.simplify_observed()
