"""The penalties of ALS where the user gives none, and the noise that they follow from.

Each mode is damped by what noise could have put there, and no more. For a mode of amplitude a and
a residual variance σ², a row or column with n observations gets σ²/a + n σ²/(n̄ a + σ²/a), where n̄
is the mean count on the other side. The first term is a Gaussian prior of the mode's own size,
which holds rows with few observations. The second is the uncertainty of the other side's factors.
"""

from dataclasses import dataclass

import numpy as np

from gpupca.solvers.normal import Ridge

LEAST_FREEDOM = 0.2
"""The share of the observed values that is always left to measure the noise."""


@dataclass(frozen=True)
class Coverage:
    """How much of A is observed. Rows and columns without any value do not count."""

    values: float
    whole: int
    split: int

    @property
    def missing(self) -> float:
        return 1 - self.values / (self.whole * self.split)

    def noise_amplitude(self, noise: float) -> float:
        """Of the largest mode of pure noise, by the Marchenko-Pastur law."""
        return (noise / self.values) ** 0.5 * (self.whole**0.5 + self.split**0.5)


def ridges(coverage: Coverage, amplitudes: np.ndarray, noise: float) -> tuple[Ridge, Ridge]:
    """For the whole side and for the split side."""
    size = np.maximum(amplitudes, coverage.noise_amplitude(noise))
    prior = noise / size
    whole = Ridge(prior, noise / (coverage.values / coverage.split * size + prior))
    split = Ridge(prior, noise / (coverage.values / coverage.whole * size + prior))
    return whole, split


def freedom(coverage: Coverage, amplitudes: np.ndarray, noise: float, means: int) -> float:
    """The observed values less the fitted ones, of which a mode within the noise has few."""
    strength = (amplitudes / coverage.noise_amplitude(noise)) ** 2
    fitted = (strength / (1 + strength)).sum() * (coverage.whole + coverage.split) + means
    return max(coverage.values - fitted, LEAST_FREEDOM * coverage.values)
