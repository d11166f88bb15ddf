"""Reading and comparing the values of coordinates."""

import numpy as np
import xarray as xr

from gpupca.sources.roles import marked_role

SINGLE_ROUND_OFF = 2e-7
THREE_DECIMALS, SHARE_OF_A_STEP = 1e-3, 0.01
"""Coordinates may have been rounded to three decimals, unless that is much of their step."""


def degrees(coordinate: xr.Variable, like: xr.Variable | None = None) -> xr.Variable:
    """In float64 degrees. Bounds take their units from the coordinate, `like`."""
    units = str((coordinate if like is None else like).attrs.get("units", ""))
    values = coordinate.values.astype(float)
    if "rad" in units.lower():
        values = np.degrees(values)
    return xr.Variable(coordinate.dims, values, fastpath=True)


def is_counter(coordinate: xr.Variable) -> bool:
    """Whether it only numbers the points of a dimension, from 0 or 1, whatever it is called."""
    if coordinate.ndim != 1 or coordinate.dtype.kind not in "iuf" or coordinate.size < 2:
        return False
    if marked_role(coordinate.attrs) in ("lat", "lon"):
        return False
    values = coordinate.values
    return bool(values[0] in (0, 1) and (np.diff(values) == 1).all())


def match(wanted: np.ndarray, available: np.ndarray, circular: bool = False) -> np.ndarray:
    """Where each wanted value is among those available, to rounding; -1 if it is not."""
    if wanted.shape == available.shape and np.array_equal(wanted, available):
        return np.arange(len(wanted))
    if wanted.dtype.kind not in "iuf" or available.dtype.kind not in "iuf":
        places = {str(value): place for place, value in enumerate(available)}
        return np.array([places.get(str(value), -1) for value in wanted])
    wanted, available = wanted.astype(float), available.astype(float)
    steps = np.diff(np.unique(available))
    rounding = min(THREE_DECIMALS, SHARE_OF_A_STEP * steps.min(initial=np.inf))
    tolerance = SINGLE_ROUND_OFF * abs(available).max() + rounding
    if circular:
        wanted, available = (wanted + 2 * tolerance) % 360, (available + 2 * tolerance) % 360
    order = np.argsort(available, kind="stable")
    found = order[np.searchsorted(available[order], wanted - tolerance).clip(max=len(order) - 1)]
    return np.where(abs(available[found] - wanted) <= tolerance, found, -1)
