"""What a model remembers of its samples, so that `partial_fit` can add more.

The scatter matrix XᵀX of all centred samples is that of each part plus that of the parts' means
(Chan, Golub and LeVeque, The American Statistician 37, 1983). Any rows R with RᵀR = XᵀX can stand
for a part, and its components times their singular values are the fewest that do.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpupca.analysis.plain.blocks import centred
from gpupca.backend import CPU
from gpupca.errors import InputError
from gpupca.solvers.problem import Problem

WHOLE_SKETCH = 256
"""With no more features than this, every direction is remembered."""
SPARE_DIRECTIONS = 20


@dataclass(frozen=True)
class Seen:
    samples: int
    mean: np.ndarray
    squares: np.ndarray
    """Each feature's sum of squares about its mean."""
    rows: np.ndarray
    """They stand for the centred samples."""

    @classmethod
    def of(cls, batch: np.ndarray) -> Self:
        if not np.isfinite(batch).all():
            raise InputError("a batch must not hold NaN or infinity; PCA.fit handles NaN")
        rows, mean = centred(batch, np.dtype(float))
        return cls(len(batch), mean, CPU.column_squares(rows), rows)

    def without_rows(self) -> Self:
        return replace(self, rows=self.rows[:0].copy())

    def joined(self, other: "Seen") -> "Seen":
        samples, step = self.samples + other.samples, other.mean - self.mean
        between = step * np.sqrt(self.samples * other.samples / samples)
        return Seen(
            samples,
            self.mean + step * other.samples / samples,
            self.squares + other.squares + between**2,
            np.vstack([self.rows, other.rows, between]),
        )


def directions_to_keep(problem: Problem, shape: tuple[int, int], rows_at_hand: int) -> int:
    """All, unless they would take more memory than rows that are held anyway."""
    samples, features = shape
    if features <= max(WHOLE_SKETCH, rows_at_hand) or problem.fraction:
        return min(samples, features)
    return min(samples, features, 2 * problem.modes + SPARE_DIRECTIONS)


def rows_with(scatter: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(scatter)
    return np.sqrt(values.clip(0))[:, None] * vectors.T
