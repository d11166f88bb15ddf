"""Selection by coordinate values."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from gpupca.errors import InputError, naming
from gpupca.sources.clock import Clock
from gpupca.sources.dates.time_units import SECONDS, unit_name
from gpupca.sources.positions import degrees, is_counter
from gpupca.sources.roles import named_role, role_of
from gpupca.sources.source import Source

SLACK = 1e-4
"""Degrees by which a float32 coordinate may miss the end of a range."""


def select_times(clock: Clock, wanted: Any) -> np.ndarray:
    ends = _ends(wanted)
    ranges = [ends] if ends else [(moment, moment) for moment in _values(wanted)]
    inside = np.zeros(len(clock), bool)
    for first, last in ranges:
        found = clock.between(first, last)
        if not found.any():
            raise InputError(
                f"no time lies in {first} to {last}: the record runs from {clock.describe(0)} to "
                f"{clock.describe(-1)}"
            )
        inside |= found
    return np.flatnonzero(inside)


def coordinate_for(source: Source, key: str) -> str | None:
    """The coordinate or dimension that a keyword of `select` means."""
    role = named_role(key)
    own = source.stored_coords.get(key)
    position = {"lat": source.lat, "lon": source.lon}.get(role or "")
    # A dimension that is called lat may only number the rows of a curvilinear grid.
    if position and (own is None or is_counter(own)):
        return position
    if own is not None or key in source.dims:
        return key
    if role in ("lat", "lon"):
        return None
    fitting = (
        n for n, c in source.stored_coords.items() if c.ndim == 1 and role_of(n, c.attrs) == role
    )
    named = (dim for dim in source.dims if named_role(dim) == role)
    return next(fitting, None) or next(named, None) if role else None


def select_cells(source: Source, name: str, wanted: Any) -> Source:
    """Select along any dimension but time. A single value drops the dimension, as in xarray."""
    source = source if name in source.stored_coords else numbered(source, name)
    coordinate = source.coords[name]
    if coordinate.ndim > 1 and set(coordinate.dims) & set(source.sample_dims):
        raise InputError(
            f"{source.label}: {name} changes from sample to sample, so it cannot select"
        )
    inside = _cells_inside(source, name, wanted)
    dims = [str(dim) for dim in coordinate.dims]
    if len(dims) > 1:
        return _crop(source.masked(xr.Variable(dims, inside)), dims)
    if not dims:
        return source
    return _along_axis(source, name, np.flatnonzero(inside), wanted)


def dims_of(source: Source, name: str) -> tuple[str, ...]:
    """Of a coordinate, or of a dimension that has none."""
    if name in source.stored_coords:
        return tuple(map(str, source.stored_coords[name].dims))
    return (name,)


def counter(dim: str, length: int) -> xr.Variable:
    return xr.Variable(dim, np.arange(length, dtype=np.int32))


def numbered(source: Source, dim: str) -> Source:
    """Give a dimension its positions as a coordinate."""
    positions = counter(dim, source.stored_sizes[dim])
    return replace(source, stored_coords=source.stored_coords | {dim: positions})


def is_single(wanted: Any) -> bool:
    return not _ends(wanted) and np.ndim(wanted) == 0


def inside(
    name: str, coordinate: xr.Variable, wanted: Any, circular: bool = False, slack: float = 0.0
) -> np.ndarray:
    """Which values of a coordinate are wanted. It is an error if none is."""
    try:
        found = _inside(*_in_one_unit(name, coordinate, wanted), circular, slack)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} is selected by a range (low, high), a value or a list, not {wanted!r}"
        ) from None
    if not found.any():
        raise _nothing_selected(name, coordinate, wanted)
    return found


def _cells_inside(source: Source, name: str, wanted: Any) -> np.ndarray:
    coordinate, slack = source.coords[name], 0.0
    if name in (source.lat, source.lon):
        coordinate, slack = degrees(coordinate), SLACK
    with naming(source.label):
        found = inside(name, coordinate, wanted, name == source.lon, slack)
        masks = source.mask is not None and coordinate.ndim > 1
        if masks and not (source.flat(xr.Variable(coordinate.dims, found)) & source.mask).any():
            raise _nothing_selected(name, coordinate, wanted)
    return found


def _nothing_selected(name: str, coordinate: xr.Variable, wanted: Any) -> InputError:
    return InputError(
        f"nothing is selected by {name}={wanted!r}; it holds {_extent(coordinate.values)}"
    )


def _in_one_unit(name: str, coordinate: xr.Variable, wanted: Any) -> tuple[np.ndarray, Any]:
    """Durations as numbers. A bare number counts the file's own unit, or else hours."""
    values = coordinate.values
    is_duration = values.dtype.kind == "m"
    if not is_duration and role_of(name, coordinate.attrs) != "lead":
        return values, wanted
    stated = coordinate.attrs.get("units") or coordinate.encoding.get("units") or "hours"
    if (seconds := SECONDS.get(unit_name(str(stated)))) is None:
        return values, wanted
    unit = pd.Timedelta(seconds=seconds)

    def number(value: Any) -> Any:
        if isinstance(value, str) and value[-1:].isalpha():
            # pandas 2 takes no NumPy string.
            return pd.Timedelta(str(value)) / unit
        if isinstance(value, timedelta | np.timedelta64):
            return pd.Timedelta(value) / unit
        return value

    values = values / unit.to_timedelta64() if is_duration else values
    if ends := _ends(wanted):
        return values, tuple(map(number, ends))
    return values, [number(value) for value in _values(wanted)]


def _extent(values: np.ndarray, most: int = 20) -> str:
    if values.size > most and values.dtype.kind in "iuf":
        return f"{np.nanmin(values):g} to {np.nanmax(values):g}"
    return str(values.reshape(-1)[:most].tolist())


def _along_axis(source: Source, name: str, positions: np.ndarray, wanted: Any) -> Source:
    dim, ends = str(source.coords[name].dims[0]), _ends(wanted)
    if name == source.lon == dim and ends and ends[0] is not None:
        return _eastward_from(source.take(name, positions), float(ends[0]))
    if is_single(wanted) and len(positions) == 1:
        source = replace(source, dropped_dims=source.dropped_dims | {dim})
    return _identified(source, dim).take(dim, positions)


def _identified(source: Source, dim: str) -> Source:
    """Make sure that what is selected along `dim` can be found again in other data."""
    return source if dim in source.stored_coords else numbered(source, dim)


def _ends(wanted: Any) -> tuple[Any, Any] | None:
    if isinstance(wanted, slice):
        return wanted.start, wanted.stop
    if isinstance(wanted, tuple) and len(wanted) != 2:
        raise InputError(f"a range has two ends, not {wanted!r}; give separate values as a list")
    return wanted if isinstance(wanted, tuple) else None


def _values(wanted: Any) -> list[Any]:
    return list(np.atleast_1d(wanted))


def _inside(values: np.ndarray, wanted: Any, circular: bool, slack: float) -> np.ndarray:
    """Nothing is inside if one of a list of values is not there."""
    ends, numeric = _ends(wanted), values.dtype.kind in "iuf"
    if not numeric and values.ndim == 1 and (clock := Clock.of(values)).calendar:
        return np.isin(np.arange(len(values)), select_times(clock, wanted))
    if ends and not numeric:
        raise TypeError
    if ends:
        return _in_range(values, ends, circular, slack)
    matches = [_equal_to(values, value, circular, slack) for value in _values(wanted)]
    if not all(match.any() for match in matches):
        return np.zeros(values.shape, bool)
    return np.any(matches, axis=0)


def _equal_to(values: np.ndarray, value: Any, circular: bool, slack: float) -> np.ndarray:
    if values.dtype.kind not in "iuf":
        return np.array([str(own) == str(value) for own in values.flat]).reshape(values.shape)
    gap = values - float(value)
    if circular:
        gap = (gap + 180) % 360 - 180
    return abs(gap) <= slack + 1e-6 * abs(values)


def _in_range(
    values: np.ndarray, ends: tuple[Any, Any], circular: bool, slack: float
) -> np.ndarray:
    if circular and None not in ends:
        west, east = map(float, ends)
        width = 360 if abs(east - west) >= 360 else (east - west) % 360
        return (values - west + slack) % 360 <= width + 2 * slack
    low = -np.inf if ends[0] is None else float(ends[0])
    high = np.inf if ends[1] is None else float(ends[1])
    margin = slack + 1e-6 * abs(values)
    return (values >= min(low, high) - margin) & (values <= max(low, high) + margin)


def _crop(source: Source, dims: list[str]) -> Source:
    """Drop the rows and columns of a curvilinear grid that hold no selected cell."""
    assert source.stored_mask is not None
    mask = source.selected(source.stored_mask)
    for dim in dims:
        used = np.flatnonzero(mask.any([other for other in mask.dims if other != dim]).values)
        source = _identified(source, dim).take(dim, np.arange(used[0], used[-1] + 1))
    return source


def _eastward_from(source: Source, west: float) -> Source:
    """Order and label longitudes as the user wrote them, so that the region is in one piece."""
    name = str(source.lon)
    stored = source.stored_coords[name]
    turns = np.floor((stored.values.astype(float) - west + SLACK) / 360)
    shift = xr.Variable(name, (360 * turns).astype(np.result_type(stored.dtype, np.int16)))
    attrs = {key: value for key, value in stored.attrs.items() if key != "actual_range"}
    coords = source.stored_coords | {name: xr.Variable(name, (stored - shift).values, attrs)}
    extras = dict(source.stored_extras)
    if (bounds := attrs.get("bounds")) in extras:
        extras[bounds] = extras[bounds] - shift
    source = replace(source, stored_coords=coords, stored_extras=extras)
    # A grid that repeats its first meridian at the end would count it twice.
    return source.take(name, np.unique(source.coords[name].values, return_index=True)[1])
