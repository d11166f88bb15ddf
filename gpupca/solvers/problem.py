"""What a solver is asked, and what it answers."""

import math
from dataclasses import dataclass, field

import numpy as np

from gpupca.backend import Array

DEFAULT_TOLERANCE = 1e-5
FRACTION_SLACK = 1e-9
"""Round-off by which the modes may fall short of a variance fraction."""
SPARE_VECTORS = 3
VECTOR_MULTIPLE = 8
"""BLAS is fastest on blocks whose width fills its registers."""


@dataclass(frozen=True)
class Problem:
    modes: int
    """How many are wanted; with `fraction`, a first guess."""
    fraction: float | None = None
    """The share of the total variance that the modes must reach."""
    tolerance: float = DEFAULT_TOLERANCE
    """The relative error allowed in an eigenvalue."""
    seed: int = 0

    @property
    def target(self) -> float:
        """What an error estimate must reach. It leaves half of the tolerance to round-off."""
        return self.tolerance / 2

    @property
    def unchecked(self) -> int:
        """How many further modes to return as they are, of those that the last pass has anyway."""
        return 0

    def count(self, eigenvalues: np.ndarray, total: float, limit: int) -> int:
        """How many modes are wanted, given the leading eigenvalues. May exceed their number."""
        wanted = self.modes
        if self.fraction is not None:
            needed = self.fraction * total * (1 - FRACTION_SLACK)
            wanted = int(np.searchsorted(np.cumsum(eigenvalues), needed)) + 1
        return max(1, min(wanted, limit))

    def most_modes(self, limit: int) -> int:
        """However flat the spectrum: the first k of `limit` modes hold at least k / `limit`."""
        return min(limit, math.ceil(self.fraction * limit) if self.fraction else self.modes)


@dataclass(frozen=True)
class Factors:
    """The matrix ≈ by_sample.T @ diag(singular) @ by_cell, in true units.

    Both factors have orthonormal rows and lie on the device. Masked cells and empty samples hold
    zeros. Where a singular value is round-off it is 0.
    """

    by_sample: Array
    singular: np.ndarray
    by_cell: Array
    solver: str = field(default="exact", kw_only=True)


class Gaps:
    """The outcome where a solver needs a complete matrix, and its first pass met gaps."""


@dataclass(frozen=True)
class Unfinished:
    """The outcome where a solver stops without an answer."""

    modes: int
    """How many modes it now seems to need."""
    error: float


def rounded_up(width: float) -> int:
    return int(-(-width // VECTOR_MULTIPLE)) * VECTOR_MULTIPLE


def padded(modes: int) -> int:
    """A few more vectors than modes, and a twentieth, to tell the last mode from its neighbours."""
    return rounded_up(modes + SPARE_VECTORS + modes // 20)
