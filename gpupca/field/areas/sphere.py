"""Areas on the unit sphere. Working with points in space avoids trouble at date line and poles."""

from collections.abc import Callable

import numpy as np

BLOCK_CELLS = 1 << 16
"""Cells that are worked on at once, so that temporaries stay small on any grid."""
JUMP_RATIO = 4
"""A neighbour this much further away than the opposite one lies across a seam between tiles."""
POLE = 89.999
"""Beyond this latitude, cells may rightly share one position."""


def unit_vectors(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """From degrees, along a new last axis."""
    phi, lam = np.radians(lat), np.radians(lon)
    radius = np.cos(phi)
    return np.stack([radius * np.cos(lam), radius * np.sin(lam), np.sin(phi)], axis=-1)


def by_rows(compute: Callable[[slice], np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """An array of that shape, computed a few rows at a time."""
    result = np.empty(shape)
    step = max(1, BLOCK_CELLS // result[0].size)
    for first in range(0, shape[0], step):
        rows = slice(first, min(first + step, shape[0]))
        result[rows] = compute(rows)
    return result


def solid_angles(corners: np.ndarray) -> np.ndarray:
    """Of the triangles that fan out from each polygon's first corner: ... x corners x 3.

    The formula is Van Oosterom and Strackee's.
    """
    a, b, c = corners[..., :1, :], corners[..., 1:-1, :], corners[..., 2:, :]
    volume = np.vecdot(a, np.cross(b - a, c - a))
    return abs(2 * np.arctan2(volume, 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a)))


def polygon_areas(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """From the corners along the last axis. Polygons with fewer corners may end in NaN."""

    def compute(rows: slice) -> np.ndarray:
        return np.nansum(solid_angles(unit_vectors(lat[rows], lon[rows])), axis=-1)

    return by_rows(compute, lat.shape[:-1])


def areas_around_centres(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """On a 2-D grid: the parallelogram of the steps along its two axes."""
    if min(lat.shape) < 2:
        return np.cos(np.radians(lat))

    def compute(rows: slice) -> np.ndarray:
        first = max(rows.start - 2, 0)
        with_neighbours = slice(first, rows.stop + 2)
        points = unit_vectors(lat[with_neighbours], lon[with_neighbours])
        normals = np.cross(_steps(points, 0), _steps(points, 1))
        return np.sqrt(np.vecdot(normals, normals))[rows.start - first : rows.stop - first]

    return by_rows(compute, lat.shape)


def lost_positions(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Where a grid holds a filler for a position, as NEMO's -1 or 0 in blocks of land."""
    lost = ~(abs(lat) <= 90.01) | ~(abs(lon) <= 720)
    filler = (lat == lon) & (abs(lat) < POLE)
    if not filler.any():
        return lost
    for axis in range(lat.ndim):
        own, values, marked = (np.moveaxis(array, axis, 0) for array in (filler, lat, lost))
        twins = own[1:] & own[:-1] & (values[1:] == values[:-1])
        marked[1:] |= twins
        marked[:-1] |= twins
    return lost


def _steps(points: np.ndarray, axis: int) -> np.ndarray:
    """The mean of the steps from one neighbour and to the next, of those that can be trusted."""
    points = np.moveaxis(points, axis, 0)
    between = np.full((len(points) + 1, *points.shape[1:]), np.nan)
    np.subtract(points[1:], points[:-1], out=between[1:-1])
    if len(points) > 2:
        # Steps beyond the ends, which make the differences there of second order too.
        between[0] = 2 * between[1] - between[2]
        between[-1] = 2 * between[-2] - between[-3]
    squares = np.nan_to_num(np.vecdot(between, between), nan=np.inf)
    before, after = between[:-1], between[1:]
    steps = (before + after) / 2
    only_before = squares[1:] > JUMP_RATIO**2 * squares[:-1]
    only_after = squares[:-1] > JUMP_RATIO**2 * squares[1:]
    steps[only_before] = before[only_before]
    steps[only_after] = after[only_after]
    return np.moveaxis(steps, 0, axis)
