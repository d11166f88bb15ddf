"""How far approximate eigenpairs of A Aᴴ are from the true ones.

A Ritz pair (θ, q) with the residual r = A Aᴴ q - θ q lies within |r|² / gap of an eigenvalue, and
within the angle |r| / gap of its eigenvector, where the gap is the distance to the eigenvalues that
r belongs to (Parlett, The Symmetric Eigenvalue Problem, 1998, section 11.7).
"""

import numpy as np

NEGLIGIBLE = 0.5e-6
"""Eigenvalues under this share of the first are held to the absolute error of one that size."""
SEPARATION = 0.01
"""The documented accuracy covers the patterns of eigenvalues that are this far apart."""
PATTERN_ALLOWANCE = 10
"""It allows a pattern's correlation this many times the eigenvalue's error."""
BEST_HALF_STEP = 0.25
"""One product with A is never counted on to shrink an error further than this."""
TINY = np.finfo(float).tiny


def estimated_errors(
    values: np.ndarray, residuals: np.ndarray, beyond: float | np.ndarray, count: int
) -> np.ndarray:
    """The error of the first `count` Ritz pairs, on the scale of an eigenvalue's relative error.

    `beyond` is the largest eigenvalue that the residuals can belong to.
    """
    size = sizes(values)
    gap = np.maximum(values - beyond, residuals) + TINY
    rise = residuals / gap * residuals
    angle = residuals / np.maximum(gap, SEPARATION * size)
    pattern_error = np.where(values < size, 0, angle**2 / 2 / PATTERN_ALLOWANCE)
    errors = np.maximum(rise / size, pattern_error)[:count]
    if count < len(values):
        errors[-1] += _share_in_neighbours(values / size[count - 1], rise / size[count - 1], count)
    return errors


def sizes(values: np.ndarray) -> np.ndarray:
    """What each eigenvalue's error is measured against."""
    return np.maximum(values, max(NEGLIGIBLE * values[0], TINY))


def _share_in_neighbours(values: np.ndarray, rises: np.ndarray, count: int) -> float:
    """A close neighbour that is further from converged may hold part of the last wanted pair.

    This is how far the larger eigenvalue of each such 2 x 2 problem lies above that pair's.
    """
    own, others = rises[count - 1], rises[count:]
    apart = values[count - 1] - values[count:] + own - others
    return (np.sqrt(apart**2 + 4 * own * others) - apart).max() / 2


def effective_tail_eigenvalue(
    values: np.ndarray, squares: np.ndarray, parts: np.ndarray, known: np.ndarray, beyond: float
) -> np.ndarray:
    """For each residual, the one eigenvalue at which it would do as much harm as it does.

    `squares` are the residuals' squared lengths, of which `parts` belong to `known` eigenvalues,
    and the rest to ones below `beyond`. The harm of each part is its size over its gap.
    """
    least_gap = 1e-12 * values[0] + 1e-200
    shares = np.divide(parts, squares, np.zeros(parts.shape), where=squares > parts / 2)
    near = shares / (values - known.clip(beyond)[:, None]).clip(least_gap)
    far = (1 - shares.sum(axis=0)).clip(0) / (values - beyond).clip(least_gap)
    return values - 1 / (near.sum(axis=0) + far)


def half_step_factor(values: np.ndarray, beyond: float | np.ndarray) -> np.ndarray:
    """The share of each eigenvalue's error that one more product with A leaves, at most."""
    ratios = np.divide(beyond, values, np.ones(len(values)), where=values > beyond)
    return ratios.clip(BEST_HALF_STEP)
