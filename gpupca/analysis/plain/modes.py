"""The modes of a plain matrix."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from gpupca.backend import CPU
from gpupca.solvers.exact import WithScatter
from gpupca.solvers.problem import Factors

if TYPE_CHECKING:
    from gpupca.results.gap_model import GapModel

TALL = 10
"""An array is tall if it has this many times more samples than cells."""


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
    gap_model: "GapModel | None" = None
    scatter: np.ndarray | None = None
    """The cells' Gram matrix, if it is small and the route formed it."""

    @classmethod
    def on_host(cls, found: Factors, mean: np.ndarray, squares: float) -> Self:
        by_sample, by_cell = CPU.get(found.by_sample), CPU.get(found.by_cell)
        return cls(by_sample, found.singular, by_cell, mean, squares, scatter=scatter_of(found))

    @classmethod
    def of_zeros(cls, shape: tuple[int, int], mean: np.ndarray) -> Self:
        samples, cells = shape
        return cls(np.zeros((1, samples)), np.zeros(1), np.zeros((1, cells)), mean, 0.0)


def scatter_of(found: Factors) -> np.ndarray | None:
    return CPU.get(found.scatter) if isinstance(found, WithScatter) else None
