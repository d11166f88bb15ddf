"""Which of a variable's dimensions hold the samples, and when each was taken."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.sources import forecasts, time_axis
from gpupca.sources.clock import Clock, holds_dates
from gpupca.sources.coordinates import read_coordinate
from gpupca.sources.coverage import coverage_date
from gpupca.sources.merging import Overlaid
from gpupca.sources.reader import Catalog, Stored, WithLeadingAxis
from gpupca.sources.repeats import without_repeats
from gpupca.sources.roles import named_role, role_of
from gpupca.sources.source import Part, Source
from gpupca.sources.time_axis import time_coordinate

Coords = dict[str, xr.Variable]
VERSIONS = "expver"
"""ERA5 has its final values in one slice of this dimension, and its latest in another."""


def with_samples(
    catalog: Catalog,
    variable: Stored,
    part: Part,
    dims: list[str],
    coords: Coords,
    extras: Coords,
    given: str | Sequence[str] | None,
) -> Source:
    """The variable as dated samples, with nothing yet known of its cells but their dimensions."""
    label = f"{catalog.origin}: {variable.name}"
    named = None if given is None else list(np.atleast_1d(given).tolist())
    if VERSIONS in dims and dims[1:] and VERSIONS not in (named or ()):
        part, dims, coords = _versions_merged(part, dims, coords)
    stored = {name: _unmarked(coordinate) for name, coordinate in coords.items()}
    coords = {name: time_axis.decoded(name, coordinate) for name, coordinate in stored.items()}
    roles = {dim: _dimension_role(dim, coords) for dim in dims}
    sample_dims = _sample_dimensions(label, roles, coords, named)
    one_map = not sample_dims
    if one_map:
        part = replace(part, reader=WithLeadingAxis(part.reader))
        sample_dims = (_promote_scalar_times(coords, stored),)
        dims = [*sample_dims, *dims]
    sizes = dict(zip(dims, part.reader.shape, strict=True))
    time = sample_dims[0]
    lead = next((dim for dim in sample_dims[1:] if roles[dim] == "lead"), None)
    if lead is None:
        forecasts.add_valid_time(coords, time)
    _add_unlisted_dates(catalog, variable, coords, stored, time, sizes[time])
    clock = _clock(catalog, coords, stored, extras, time, sizes[time])
    if lead is not None:
        clock = forecasts.date_by_lead(coords, clock, time, lead)
    source = Source(
        name=variable.short_name,
        origin=catalog.origin,
        parts=(part,),
        dims=tuple(dims),
        sample_dims=sample_dims,
        space_dims=tuple(dim for dim in dims if dim not in sample_dims),
        index={dim: np.arange(size) for dim, size in sizes.items()},
        attrs={},
        stored_coords={name: _with_durations(c, sample_dims) for name, c in coords.items()},
        stored_extras={n: v for n, v in extras.items() if not set(v.dims) & set(sample_dims)},
        stored_clock=clock,
        dropped_dims=frozenset(sample_dims if one_map else ()),
    )
    if one_map and "time" in coords:
        source = source.with_dimension_renamed(time, "time")
    return without_repeats(source)


def _sample_dimensions(
    label: str, roles: dict[str, str | None], coords: Coords, named: list[str] | None
) -> tuple[str, ...]:
    """Time first, then leads and ensemble members. Empty if the variable is one map."""
    advice = f"name the sample dimension with --sample-dim or sample_dim=: {', '.join(roles)}"
    if named is not None:
        if not named or len(set(named)) < len(named) or not set(named) <= set(roles):
            shown = named[0] if len(named) == 1 else named
            raise InputError(f"{label} has no dimension {shown!r}; {advice}")
        return tuple(sorted(named, key=lambda dim: (roles[dim] != "time", roles[dim] != "lead")))
    times, leads, members = (_with_role(roles, role) for role in ("time", "lead", "member"))
    long = [dim for dim in times if dim not in coords or coords[dim].size > 1]
    if len(long) > 1:
        raise InputError(f"{label} has several time axes ({', '.join(long)}); {advice}")
    if chosen := (long or times)[:1] + leads + members:
        return tuple(chosen)
    free = _free_dimensions(roles, coords)
    if len(free) > 1 and free[0] != next(iter(roles)):
        raise InputError(f"{label} has no axis that is marked as time; {advice}")
    return tuple(free[:1])


def _with_role(roles: dict[str, str | None], role: str | None) -> list[str]:
    return [dim for dim, own in roles.items() if own == role]


def _free_dimensions(roles: dict[str, str | None], coords: Coords) -> list[str]:
    placed = {d for n, c in coords.items() if role_of(n, c.attrs) in ("lat", "lon") for d in c.dims}
    return [dim for dim in _with_role(roles, None) if dim not in placed]


def _dimension_role(dim: str, coords: Coords) -> str | None:
    if dim in coords:
        own = coords[dim]
        role = "time" if holds_dates(own) else role_of(dim, own.attrs, own.dtype)
        if role == "time" and own.dtype.kind == "m":
            return "lead"
        if role:
            return role
    along = {
        "time" if holds_dates(coordinate) else role_of(name, coordinate.attrs)
        for name, coordinate in coords.items()
        if coordinate.dims == (dim,)
    }
    return named_role(dim) or next((r for r in ("time", "lead", "member") if r in along), None)


def _versions_merged(part: Part, dims: list[str], coords: Coords) -> tuple[Part, list[str], Coords]:
    axis = dims.index(VERSIONS)
    # The final values have the lowest number.
    order = np.arange(part.reader.shape[axis])
    if VERSIONS in coords:
        order = np.argsort(coords[VERSIONS].values)
    merged = replace(part, reader=Overlaid(part.reader, part.packing, axis, order.tolist()))
    others = {name: c for name, c in coords.items() if VERSIONS not in c.dims}
    return merged, [dim for dim in dims if dim != VERSIONS], others


def _unmarked(coordinate: xr.Variable) -> xr.Variable:
    """Results mark their leads, and may have been rearranged since."""
    if forecasts.AFTER in coordinate.attrs:
        coordinate = coordinate.copy(deep=False)
        del coordinate.attrs[forecasts.AFTER]
    return coordinate


def _with_durations(coordinate: xr.Variable, sample_dims: tuple[str, ...]) -> xr.Variable:
    """Undo xarray's way to store durations, so that cells match those of the data it opens.

    Leads stay numbers in the file's unit, which is how they are selected.
    """
    if not str(coordinate.attrs.get("dtype")).startswith("timedelta64"):
        return coordinate
    if coordinate.dims and not set(coordinate.dims) & set(sample_dims):
        return xr.coders.CFTimedeltaCoder().decode(coordinate).load()
    attrs = {key: value for key, value in coordinate.attrs.items() if key != "dtype"}
    return xr.Variable(coordinate.dims, coordinate.values, attrs)


def _promote_scalar_times(coords: Coords, stored: Coords) -> str:
    """Make the date of a single map an axis, so that files of one map each can be joined."""
    scalars = [name for name, c in coords.items() if not c.dims and time_axis.is_time(name, c)]
    dim = min(scalars, key=lambda name: name != "time", default="sample")
    for own in (coords, stored):
        for name in scalars:
            scalar = own[name]
            own[name] = xr.Variable(dim, scalar.values[None], scalar.attrs, scalar.encoding)
    return dim


def _add_unlisted_dates(
    catalog: Catalog, variable: Stored, coords: Coords, stored: Coords, dim: str, length: int
) -> None:
    """Where no coordinate dates the samples, look among the other variables and the attributes."""
    name = time_coordinate(coords, dim)
    if name and time_axis.is_dated(name, coords[name]):
        return
    for other in catalog.variables.values():
        name, characters = other.short_name, other.dtype == "S1"
        along = other.dims[: -1 if characters else None] == (dim,) and other.shape[0] == length
        if along and other is not variable and role_of(name, other.attrs, other.dtype) == "time":
            raw = read_coordinate(other, [dim])
            if time_axis.is_dated(name, dates := time_axis.decoded(name, raw)):
                coords[name], stored[name] = dates, raw
                return
    if length == 1 and (covered := coverage_date(catalog)) is not None:
        coords["time"] = stored["time"] = covered.coordinate((dim,))


def _clock(
    catalog: Catalog, coords: Coords, stored: Coords, extras: Coords, dim: str, length: int
) -> Clock:
    name = time_coordinate(coords, dim)
    if name is None:
        return Clock(np.arange(length, dtype=float))
    raw = stored.get(name, coords[name])
    bounds = extras.get(raw.attrs.get("bounds", ""))
    if bounds is None:
        bounds = _unnamed_bounds(catalog, dim, length)
    if bounds is not None and (moved := time_axis.centred(raw, bounds)) is not raw:
        raw, coords[name] = moved, time_axis.decoded(name, moved)
    coords[name].attrs.pop("bounds", None)
    return time_axis.clock_of(name, coords[name], raw)


def _unnamed_bounds(catalog: Catalog, dim: str, length: int) -> xr.Variable | None:
    """Tools rename the bounds, or drop the attribute that points to them, and keep the variable."""
    for other in catalog.variables.values():
        named = re.fullmatch(r"(\w*time\w*|t)_?(bnds?|bounds?)", other.short_name.lower())
        if named and other.dims[:1] == (dim,) and other.shape == (length, 2):
            return read_coordinate(other, [dim, "bounds"])
    return None
