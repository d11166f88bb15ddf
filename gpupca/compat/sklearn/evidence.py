"""The number of components for which the data are most probable.

T. P. Minka (2000), Automatic choice of dimensionality for PCA, NIPS 13: Laplace's approximation.
"""

import numpy as np
from scipy.special import gammaln


def likeliest_rank(variances: np.ndarray, samples: int) -> int:
    """`variances` are all the eigenvalues, largest first."""
    size, rank = len(variances), int(np.count_nonzero(variances))
    if rank < size or size == 1:
        return max(rank, 1)
    halves = (size - np.arange(size)) / 2
    priors = np.cumsum(gammaln(halves) - halves * np.log(np.pi) - np.log(2))
    evidence, pairs = np.empty(size - 1), 0.0
    for kept in range(1, size):
        last, leading = variances[kept - 1], variances[:kept]
        noise = variances[kept:].mean()
        free = size * kept - kept * (kept + 1) / 2
        # The Hessian has a factor for each kept component and each later one.
        pairs += _log(last - variances[kept:]).sum() + _log(1 / last - 1 / leading[:-1]).sum()
        hessian = pairs + (size - kept) * _log(1 / noise - 1 / leading).sum()
        evidence[kept - 1] = (
            priors[kept - 1]
            - samples / 2 * (np.log(leading).sum() + (size - kept) * np.log(noise))
            + (free + kept) / 2 * np.log(2 * np.pi / samples)
            - hessian / 2
        )
    return int(evidence.argmax()) + 1


def _log(differences: np.ndarray) -> np.ndarray:
    """Equal eigenvalues would otherwise make the evidence infinite."""
    return np.log(differences.clip(np.finfo(float).tiny))
