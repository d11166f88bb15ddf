"""One variable over many files."""

import itertools
from dataclasses import replace

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.sources.clock import EPOCH, GREGORIAN_REFORM, Clock, decode_time
from gpupca.sources.roles import role_of
from gpupca.sources.samples import time_coordinate
from gpupca.sources.source import Source
from gpupca.sources.units import same_units


def without_grid(source: Source, first: Source) -> Source:
    """Check a further file against the first, then drop its copy of the grid."""
    dim = first.time_dim

    def refuse(what: str, ours: object, theirs: object) -> InputError:
        return InputError(
            f"{first.origin} and {source.origin} cannot be joined: {what} ({ours} and {theirs})"
        )

    sizes = [{d: n for d, n in s.stored_sizes.items() if d != dim} for s in (first, source)]
    if source.dims != first.dims or source.sample_dims != first.sample_dims or sizes[0] != sizes[1]:
        raise refuse("their grids differ", first.stored_sizes, source.stored_sizes)
    units = [str(s.attrs.get("units", "")) for s in (first, source)]
    if not same_units(*units):
        raise refuse(f"the units of {first.name} differ", *units)
    calendars = [_calendar(s.stored_clock) for s in (first, source)]
    if calendars[0] != calendars[1]:
        raise refuse("their calendars differ", *(name or "no dates" for name in calendars))
    for name, ours in first.stored_coords.items():
        theirs = source.stored_coords.get(name)
        if name == time_coordinate(first.stored_coords, dim):
            units = [str(c.attrs.get("units")) if c is not None else "none" for c in (ours, theirs)]
            if units[0] != units[1]:
                raise refuse(f"the units of {name} differ", *units)
        elif theirs is not None and dim not in ours.dims and ours.dtype.kind not in "Mm":
            differing = np.flatnonzero(~same_values(ours.values, theirs.values))
            if differing.size and (ours.dims or role_of(name, ours.attrs) == "level"):
                pair = (c.values.flat[differing[0]] for c in (ours, theirs))
                raise refuse(f"their grids differ in {name}", *pair)
    timed = {name: c for name, c in source.stored_coords.items() if dim in c.dims}
    index = {dim: source.index[dim]}
    return replace(source, stored_coords=timed, stored_extras={}, index=index)


def join(sources: list[Source]) -> Source:
    """Join in order of time. Only the first source needs to have its grid."""
    first = sources[0]
    if len(sources) == 1:
        return first
    dim = first.time_dim
    if time_coordinate(first.stored_coords, dim):
        sources = sorted(sources, key=lambda source: source.stored_clock.values.min())
        for early, late in itertools.pairwise(sources):
            clock = late.stored_clock
            if clock.values.min() <= early.stored_clock.values.max():
                raise InputError(
                    f"{early.origin} and {late.origin} overlap in time, "
                    f"from {clock.describe(int(clock.values.argmin()))}"
                )
        values = np.concatenate([source.stored_clock.values for source in sources])
    else:
        values = np.arange(sum(len(source.stored_clock) for source in sources), dtype=float)
    clock = Clock(values, sources[0].stored_clock.calendar)
    coords = {name: c for name, c in first.stored_coords.items() if dim not in c.dims}
    for name in first.stored_coords.keys() - coords.keys():
        if all(name in source.stored_coords for source in sources):
            coords[name] = _concatenate([source.stored_coords[name] for source in sources], dim)
    return replace(
        first,
        origin=f"{sources[0].origin} and {len(sources) - 1} more",
        parts=tuple(part for source in sources for part in source.parts),
        index=first.index | {dim: np.arange(len(values))},
        stored_coords=coords,
        stored_clock=clock,
        dropped_dims=frozenset(),
    )


def same_values(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Equal, to the precision with which coordinates are written."""
    if ours.shape != theirs.shape:
        return np.zeros(1, bool)
    if ours.dtype.kind in "iuf" and theirs.dtype.kind in "iuf":
        return np.isclose(ours, theirs, rtol=1e-6, atol=1e-5, equal_nan=True)
    return np.asarray(ours == theirs)


def _calendar(clock: Clock) -> str | None:
    modern = clock.calendar == "proleptic_gregorian" and clock.values.min() >= GREGORIAN_REFORM
    return "standard" if modern else clock.calendar


def _concatenate(pieces: list[xr.Variable], dim: str) -> xr.Variable:
    if len({piece.dtype.kind for piece in pieces} & set("MO")) == 2:
        # Dates outside NumPy's range come as cftime objects, so all must.
        clocks = [Clock.of(piece.values) for piece in pieces]
        calendar = next(
            c.calendar for c, p in zip(clocks, pieces, strict=True) if p.dtype == object
        )
        attrs = {**pieces[0].attrs, "units": EPOCH, "calendar": calendar}
        seconds = np.concatenate([clock.values for clock in clocks])
        return decode_time(xr.Variable(dim, seconds, attrs), use_cftime=True)
    values = np.concatenate([piece.values for piece in pieces], axis=pieces[0].dims.index(dim))
    return xr.Variable(pieces[0].dims, values, pieces[0].attrs, pieces[0].encoding)
