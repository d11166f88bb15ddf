"""Which of a variable's dimensions hold the samples, and when each was taken."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.sources.clock import Clock, holds_dates
from gpupca.sources.coordinates import read_coordinate
from gpupca.sources.dates import forecasts, time_axis
from gpupca.sources.dates.coverage import coverage_date
from gpupca.sources.dates.time_axis import time_coordinate
from gpupca.sources.dates.undated import dated_part
from gpupca.sources.joining.merging import Overlaid
from gpupca.sources.joining.repeats import without_repeats
from gpupca.sources.reader import Catalog, Stored, WithLeadingAxis
from gpupca.sources.roles import named_role, role_of
from gpupca.sources.source import Part, Source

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
    named = None if given is None else list(np.atleast_1d(given).tolist())
    if VERSIONS in dims and dims[1:] and VERSIONS not in (named or ()):
        part, dims, coords = _versions_merged(part, dims, coords)
    axes = _Axes.of(coords)
    roles = {dim: _dimension_role(dim, axes.coords) for dim in dims}
    label = f"{catalog.origin}: {variable.name}"
    sample_dims = _sample_dimensions(label, roles, axes.coords, named)
    hidden: tuple[str, ...] = ()
    if not sample_dims:
        part = replace(part, reader=WithLeadingAxis(part.reader))
        sample_dims = hidden = (axes.promote_scalar_times(),)
        dims = [*hidden, *dims]
    time, leads = sample_dims[0], [dim for dim in sample_dims[1:] if roles[dim] == "lead"]
    records = part.reader.shape[dims.index(time)]
    part = axes.without_undated_end(label, part, dims, time)
    sizes = dict(zip(dims, part.reader.shape, strict=True))
    axes = axes.up_to(time, sizes[time])
    clock, dating = axes.date(catalog, extras, time, sizes[time], leads)
    source = Source(
        name=variable.short_name,
        origin=catalog.origin,
        parts=(part,),
        dims=tuple(dims),
        sample_dims=sample_dims,
        space_dims=tuple(dim for dim in dims if dim not in sample_dims),
        index={dim: np.arange(size) for dim, size in sizes.items()},
        attrs={},
        stored_coords=axes.with_durations(sample_dims),
        stored_extras=_without_dimensions(extras, sample_dims),
        stored_clock=clock,
        dating=dating,
        undated=records - sizes[time],
        dropped_dims=frozenset(hidden),
    )
    if hidden and "time" in axes.coords:
        source = source.with_dimension_renamed(time, "time")
    return without_repeats(source)


@dataclass(frozen=True)
class _Axes:
    """A variable's coordinates, to which its methods add."""

    coords: Coords
    stored: Coords
    """The same, before their times were decoded."""

    @classmethod
    def of(cls, coords: Coords) -> "_Axes":
        stored = {name: _unmarked(coordinate) for name, coordinate in coords.items()}
        return cls({name: time_axis.decoded(name, c) for name, c in stored.items()}, stored)

    def without_undated_end(self, label: str, part: Part, dims: list[str], dim: str) -> Part:
        name = time_coordinate(self.coords, dim)
        if name is None or not time_axis.is_time(name, self.coords[name]):
            return part
        return dated_part(label, part, dims.index(dim), name, self.stored[name])

    def up_to(self, dim: str, length: int) -> "_Axes":
        """Without what lies beyond that length, which may have kept the times from decoding."""
        longer = {n: c for n, c in self.stored.items() if c.sizes.get(dim, 0) > length}
        cut = _Axes.of({name: own.isel({dim: slice(length)}) for name, own in longer.items()})
        return _Axes(self.coords | cut.coords, self.stored | cut.stored)

    def promote_scalar_times(self) -> str:
        """Make the date of a single map an axis, so that files of one map each can be joined."""
        scalars = [n for n, c in self.coords.items() if not c.dims and time_axis.is_time(n, c)]
        dim = min(scalars, key=lambda name: name != "time", default="sample")
        for own in (self.coords, self.stored):
            for name in scalars:
                scalar = own[name]
                own[name] = xr.Variable(dim, scalar.values[None], scalar.attrs, scalar.encoding)
        return dim

    def date(
        self, catalog: Catalog, extras: Coords, dim: str, length: int, leads: list[str]
    ) -> tuple[Clock, str]:
        """The times along `dim`, to which the dimensions `leads` add, and how they were read."""
        if not leads:
            forecasts.add_valid_time(self.coords, dim)
        name = time_coordinate(self.coords, dim)
        if name is None or not time_axis.is_dated(name, self.coords[name]):
            name = self._add_unlisted_dates(catalog, dim, length) or name
        clock, dating = Clock(np.arange(length, dtype=float)), f"none; {dim} is taken in its order"
        if name is not None:
            clock, dating = self._clock(catalog, extras, name)
        if leads:
            clock = forecasts.date_by_lead(self.coords, clock, dim, leads[0])
        return clock, dating

    def with_durations(self, sample_dims: tuple[str, ...]) -> Coords:
        """Undo xarray's way to store durations, so that cells match those of the data it opens.

        Leads stay numbers in the file's unit, which is how they are selected.
        """
        coords = dict(self.coords)
        for name, own in self.coords.items():
            if not str(own.attrs.get("dtype")).startswith("timedelta64"):
                continue
            if own.dims and not set(own.dims) & set(sample_dims):
                coords[name] = xr.coders.CFTimedeltaCoder().decode(own).load()
            else:
                attrs = {key: value for key, value in own.attrs.items() if key != "dtype"}
                coords[name] = xr.Variable(own.dims, own.values, attrs)
        return coords

    def _add_unlisted_dates(self, catalog: Catalog, dim: str, length: int) -> str | None:
        """Where no coordinate dates the samples, another variable or an attribute may."""
        for other in catalog.variables.values():
            name = other.short_name
            dims = other.dims[:-1] if other.dtype == "S1" else other.dims
            along = dims == (dim,) and other.shape[0] >= length
            if along and role_of(name, other.attrs, other.dtype) == "time":
                raw = read_coordinate(other, [dim])[:length]
                if time_axis.is_dated(name, dates := time_axis.decoded(name, raw)):
                    self.coords[name], self.stored[name] = dates, raw
                    return name
        if length == 1 and (covered := coverage_date(catalog)) is not None:
            self.coords["time"] = self.stored["time"] = covered.coordinate((dim,))
            return "time"
        return None

    def _clock(self, catalog: Catalog, extras: Coords, name: str) -> tuple[Clock, str]:
        raw = stamped = self.stored.get(name, self.coords[name])
        bounds = extras.get(raw.attrs.get("bounds", ""))
        if bounds is None:
            bounds = _unnamed_bounds(catalog, str(raw.dims[0]))
        if bounds is not None and (moved := time_axis.centred(raw, bounds)) is not raw:
            raw, self.coords[name] = moved, time_axis.decoded(name, moved)
        self.coords[name].attrs.pop("bounds", None)
        clock = time_axis.clock_of(name, self.coords[name], raw)
        dating = time_axis.how_read(name, raw, clock)
        if raw is not stamped:
            dating += "; each is moved from the end of its period to the middle"
        return clock, dating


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
    others = _without_dimensions(coords, (VERSIONS,))
    return merged, [dim for dim in dims if dim != VERSIONS], others


def _unmarked(coordinate: xr.Variable) -> xr.Variable:
    """Results mark their leads, and may have been rearranged since."""
    if forecasts.AFTER in coordinate.attrs:
        coordinate = coordinate.copy(deep=False)
        del coordinate.attrs[forecasts.AFTER]
    return coordinate


def _without_dimensions(variables: Coords, dims: tuple[str, ...]) -> Coords:
    return {name: v for name, v in variables.items() if not set(v.dims) & set(dims)}


def _unnamed_bounds(catalog: Catalog, dim: str) -> xr.Variable | None:
    """Tools rename the bounds, or drop the attribute that points to them, and keep the variable."""
    for other in catalog.variables.values():
        named = re.fullmatch(r"(\w*time\w*|t)_?(bnds?|bounds?)", other.short_name.lower())
        if named and other.dims[:1] == (dim,) and other.shape[1:] == (2,):
            return read_coordinate(other, [dim, "bounds"])
    return None
