"""Estimates for a field's gaps, put in before its steps.

A climatology, trend or season taken from the observed values alone would absorb part of the signal.
"""

from dataclasses import dataclass

import numpy as np

from gpupca.backend import Array
from gpupca.field.block import Block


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

    def apply(self, block: Block) -> None:
        bench, put = block.bench, block.bench.device.put
        if self.allowance is not None:
            block.allowance = put(self.allowance[block.cells])
        if block.observed is None:
            return

        def of_cells() -> tuple[Array, Array, Array]:
            mean = self.mean[block.cells]
            loadings = put(self.by_cell[:, block.cells], bench.dtype)
            return loadings, put(np.nan_to_num(mean)), put(~np.isnan(mean))

        same_cells = len(block.rows) < len(self.rows)
        loadings, mean, cells = bench.shared(
            ("infill", len(block.cells)) if same_cells else None, of_cells
        )
        gaps = put(self.rows[block.rows, None]) & cells & ~block.observed
        estimates = put(self.by_sample[block.rows], bench.dtype) @ loadings
        estimates += (mean if block.offset is None else mean - block.offset).astype(bench.dtype)
        estimates *= gaps
        values = block.writable()
        values += estimates
        block.observed = block.observed | gaps
        block.simplify_observed()
