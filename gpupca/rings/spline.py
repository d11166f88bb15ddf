"""Cubic smoothing splines, for any number of series in one banded solve."""

import numpy as np
from scipy.linalg import solveh_banded


def stiffness_at(wavelength: np.ndarray | float) -> np.ndarray:
    """The penalty that halves a wave of this length in yearly values (Cook and Peters, 1981)."""
    half_angle = np.pi / np.maximum(wavelength, 2)
    return (np.cos(2 * half_angle) + 2) / (48 * np.sin(half_angle) ** 4)


def smooth(
    x: np.ndarray,
    y: np.ndarray,
    looseness: np.ndarray | float,
    ends: np.ndarray | None = None,
) -> np.ndarray:
    """The values at x of the f that minimises sum((y - f)² / looseness) + ∫ f''².

    `looseness` is the penalty over each point's weight. With `ends`, the positions of their last
    points, x and y hold several series that are smoothed separately.
    """
    if len(x) < 3:
        return y.astype(float)
    step = np.diff(x).astype(float)
    inner = np.ones(len(x) - 2, bool)
    if ends is not None:
        step[ends[:-1]] = 1
        joints = np.concatenate([ends[:-1] - 1, ends[:-1]])
        inner[joints[(joints >= 0) & (joints < len(inner))]] = False
    # Reinsch's equations for f'' at the inner points. It is 0 where two series meet.
    before, after = inner / step[:-1], inner / step[1:]
    middle = -before - after
    loose = np.broadcast_to(looseness, y.shape)
    left, centre, right = before * loose[:-2], middle * loose[1:-1], after * loose[2:]
    bands = np.zeros((3, len(inner)), order="F")
    bands[0] = (step[:-1] + step[1:]) / 3 + left * before + centre * middle + right * after
    bands[1, :-1] = (inner[:-1] & inner[1:]) * step[1:-1] / 6
    bands[1, :-1] += centre[:-1] * before[1:] + right[:-1] * middle[1:]
    bands[2, :-2] = right[:-2] * before[2:]
    bends = before * y[:-2] + middle * y[1:-1] + after * y[2:]
    curvature = solveh_banded(bands, bends, True, True, lower=True, check_finite=False)
    fitted = y.astype(float)
    fitted[:-2] -= left * curvature
    fitted[1:-1] -= centre * curvature
    fitted[2:] -= right * curvature
    return fitted
