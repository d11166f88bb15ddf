"""The modes of a plain matrix."""

from dataclasses import dataclass

import numpy as np

from gpupca.results.gap_model import GapModel
from gpupca.solvers.problem import Factors


@dataclass(frozen=True)
class Modes(Factors):
    """The factors of matrix - mean, on the GPU if the matrix was.

    `by_sample` is None if it was not asked for and would have taken another pass.
    """

    mean: np.ndarray
    """Zeros if nothing was centred; NaN for a cell without values."""
    squares: float
    """The sum of squares about the mean."""
    rows: np.ndarray | None = None
    cells: np.ndarray | None = None
    """Which samples and which cells hold values; None for all."""
    gap_model: GapModel | None = None
