"""The modes of a plain matrix, and the conventions that every route to them ends with."""

from dataclasses import dataclass, replace

import numpy as np

from gpupca.analysis.decompose import completed_rows, orient
from gpupca.backend import CPU, Array, Device
from gpupca.results.projection import GapModel
from gpupca.solvers.linalg import without_round_off


@dataclass(frozen=True)
class Modes:
    """matrix - mean ≈ by_sample.T @ diag(singular) @ by_cell, with orthonormal rows.

    The factors are on the GPU if the matrix was, and hold zeros where the matrix has no values.
    """

    by_sample: Array | None
    """None if it was not asked for and would have taken another pass."""
    singular: np.ndarray
    by_cell: Array
    mean: np.ndarray
    """Zeros if nothing was centred; NaN for a cell without values."""
    squares: float
    """The sum of squares about the mean."""
    rows: np.ndarray | None = None
    cells: np.ndarray | None = None
    """Which samples and which cells hold values; None for all."""
    gap_model: GapModel | None = None


def conventional(modes: Modes, count: int, dtype: np.dtype, device: Device = CPU) -> Modes:
    """`count` modes of that type, with largest loadings positive and null modes orthonormal."""
    found = min(count, len(modes.singular))
    singular = np.zeros(count)
    singular[:found] = without_round_off(modes.singular[:found], dtype)

    def filled(rows: Array, present: np.ndarray | None) -> Array:
        rows = rows[:count].astype(dtype, copy=False)
        if singular[-1]:
            return rows
        spare = device.xp.zeros((count - found, rows.shape[1]), dtype)
        present = np.ones(rows.shape[1], bool) if present is None else present
        return completed_rows(device, device.xp.concatenate([rows, spare]), singular, present)

    by_cell = filled(modes.by_cell, modes.cells)
    by_sample = None if modes.by_sample is None else filled(modes.by_sample, modes.rows)
    orient(device, by_sample, by_cell)
    return replace(modes, by_sample=by_sample, singular=singular, by_cell=by_cell)
