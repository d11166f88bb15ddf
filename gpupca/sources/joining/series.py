"""One variable over many files."""

import re
from collections.abc import Container
from dataclasses import replace

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.sources.clock import EPOCH, GREGORIAN_REFORM, Clock, decode_time, holds_dates
from gpupca.sources.dates.time_axis import time_coordinate
from gpupca.sources.joining.common_times import periods
from gpupca.sources.joining.forecast_files import as_forecasts, is_start_or_lead
from gpupca.sources.joining.repeats import check_repeats, without_repeats
from gpupca.sources.roles import role_of
from gpupca.sources.source import Source
from gpupca.sources.units import same_units

SAME_TIME = 0.01
"""The share of a step by which two files may differ on a time, as other units round it."""
PLACING = re.compile("latitude|longitude|parallel|false_")
"""In the names of a grid mapping's parameters that say where the grid lies."""


def without_grid(source: Source, first: Source) -> Source:
    """Check a further file against the first, then drop its copy of the grid."""
    source, dim = _named_like(source, first), first.time_dim
    moved = _positions_elsewhere(first, source)
    difference = (
        _difference_in_layout(first, source)
        or _difference_in_coords(first, source, moved)
        or _difference_in_mapping(first, source)
    )
    if difference:
        what, ours, theirs = difference
        raise InputError(
            f"{first.origin} and {source.origin} cannot be joined: {what} ({ours} and {theirs})"
        )
    timed = {
        name: coordinate
        for name, coordinate in source.stored_coords.items()
        if dim in coordinate.dims or (not coordinate.dims and is_start_or_lead(name, coordinate))
    }
    index = {dim: source.index[dim]}
    return replace(source, stored_coords=timed | moved, stored_extras={}, index=index)


def join(sources: list[Source]) -> Source:
    """Join in order of time. Only the first source needs to have its grid."""
    first = sources[0]
    if len(sources) == 1:
        return first
    timed = time_coordinate(first.stored_coords, first.time_dim) is not None
    if timed:
        sources = sorted(sources, key=lambda source: source.stored_clock.values.min())
    values = np.concatenate([source.stored_clock.values for source in sources])
    if not timed:
        values = np.arange(len(values), dtype=float)
    coords = _joined_coords(first, sources)
    joined = replace(
        first,
        origin=f"{sources[0].origin} and {len(sources) - 1} more",
        parts=tuple(part for source in sources for part in source.parts),
        index=first.index | {first.time_dim: np.arange(len(values))},
        stored_coords=coords,
        stored_clock=Clock(values, sources[0].stored_clock.calendar),
        undated=sum(source.undated for source in sources),
        dropped_dims=frozenset(),
        repeats=None,
    )
    if first.lat and first.time_dim in coords[first.lat].dims:
        # The cells of a moving nest have no one place.
        joined = replace(joined, lat=None, lon=None)
    if not timed:
        return joined
    if forecasts := as_forecasts(joined):
        return forecasts
    step = _shortest_step(sources)
    joined = without_repeats(joined, SAME_TIME * step)
    _check_order(joined, step)
    if len(joined.clock) == 1:
        check_repeats(joined)  # Or the error would only be that there is one sample.
    return joined


def same_values(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Equal, to the precision with which coordinates are written."""
    if ours.shape != theirs.shape:
        return np.zeros(1, bool)
    same = np.asarray(ours == theirs)
    if same.all() or ours.dtype.kind not in "iuf" or theirs.dtype.kind not in "iuf":
        return same
    same = np.isclose(ours, theirs, rtol=1e-6, atol=1e-5, equal_nan=True)
    if ours.ndim == 1 and len(ours) > 1 and (step := np.diff(ours.astype(float))).all():
        # On an axis of a few metres' spacing, that precision would let a whole cell pass.
        same &= ~(abs(ours - theirs.astype(float)) > np.median(abs(step)) / 4)
    return same


Difference = tuple[str, object, object] | None
"""What differs between two files, and how each has it."""


def _named_like(source: Source, first: Source) -> Source:
    """Archives rename their time axis, as ERA5's `time` became `valid_time`."""
    dated = bool(source.stored_clock.calendar and first.stored_clock.calendar)
    theirs, ours = (time_coordinate(s.stored_coords, s.time_dim) for s in (source, first))
    if source.time_dim != first.time_dim and first.time_dim in source.dims:
        return source
    if dated and ours and theirs and ours != theirs:
        coords = dict(source.stored_coords)
        coords[ours] = coords.pop(theirs)
        source = replace(source, stored_coords=coords)
    return source.with_dimension_renamed(source.time_dim, first.time_dim)


def _nest_positions(source: Source) -> list[str]:
    if source.nest is None:
        return []
    coords = source.stored_coords.items()
    return [name for name, c in coords if c.ndim > 1 and role_of(name, c.attrs) in ("lat", "lon")]


def _positions_elsewhere(first: Source, source: Source) -> dict[str, xr.Variable]:
    """The latitudes and longitudes of `source`, if it is the same nest in another place."""
    if source.nest != first.nest:
        return {}
    ours, theirs = first.stored_coords, source.stored_coords
    names = [name for name in _nest_positions(first) if name in theirs]
    if all(same_values(ours[name].values, theirs[name].values).all() for name in names):
        return {}
    return {name: theirs[name] for name in names}


def _difference_in_layout(first: Source, source: Source) -> Difference:
    dim = first.time_dim
    sizes = [{d: n for d, n in s.stored_sizes.items() if d != dim} for s in (first, source)]
    if source.dims != first.dims or source.sample_dims != first.sample_dims or sizes[0] != sizes[1]:
        return "their grids differ", first.stored_sizes, source.stored_sizes
    ours, theirs = (str(s.attrs.get("units", "")) for s in (first, source))
    if not same_units(ours, theirs):
        return f"the units of {first.name} differ", ours, theirs
    ours, theirs = (_calendar(s.stored_clock) for s in (first, source))
    if ours != theirs:
        return "their calendars differ", ours, theirs
    return None


def _difference_in_coords(first: Source, source: Source, moved: Container[str]) -> Difference:
    time = time_coordinate(first.stored_coords, first.time_dim)
    for name, ours in first.stored_coords.items():
        theirs = source.stored_coords.get(name)
        role = role_of(name, ours.attrs)
        counts_time = name == time or (role == "lead" and theirs is not None)
        if counts_time and _units(ours) != _units(theirs):
            return f"the units of {name} differ", _units(ours), _units(theirs)
        fixed = first.time_dim not in ours.dims and (ours.dims or role == "level")
        if theirs is not None and fixed and ours.dtype.kind != "M" and name not in moved:
            for place in np.flatnonzero(~same_values(ours.values, theirs.values))[:1]:
                one, other = ours.values.flat[place], theirs.values.flat[place]
                return f"their grids differ in {name}", one, other
    return None


def _difference_in_mapping(first: Source, source: Source) -> Difference:
    """The same y and x are other places in another UTM zone, or about another pole."""
    mappings = [s.stored_extras.get(s.attrs.get("grid_mapping", "")) for s in (first, source)]
    if mappings[0] is None or mappings[1] is None:
        return None
    for name, ours in mappings[0].attrs.items():
        theirs = mappings[1].attrs.get(name, ours)
        numbers = not isinstance(ours, str) and not isinstance(theirs, str)
        if numbers and PLACING.search(name) and not same_values(*np.atleast_1d(ours, theirs)).all():
            return f"their grid mappings differ in {name}", ours, theirs
    return None


def _units(coordinate: xr.Variable | None) -> str:
    return "none" if coordinate is None else str(coordinate.attrs.get("units", "none"))


def _calendar(clock: Clock) -> str:
    modern = clock.calendar == "proleptic_gregorian" and clock.values.min() >= GREGORIAN_REFORM
    return "standard" if modern else clock.calendar or "no dates"


def _joined_coords(first: Source, sources: list[Source]) -> dict[str, xr.Variable]:
    """Those along time that every file has; and a start or lead that each file has its own of."""
    dim, coords = first.time_dim, {}
    for name, ours in first.stored_coords.items():
        pieces = [s.stored_coords[name] for s in sources if name in s.stored_coords]
        in_all = len(pieces) == len(sources)
        if dim not in ours.dims and not (in_all and _changes(name, pieces)):
            coords[name] = ours
        elif in_all:
            lengths = [len(source.stored_clock) for source in sources]
            coords[name] = _concatenate(pieces, lengths, dim)
    return coords | _track(first, sources)


def _track(first: Source, sources: list[Source]) -> dict[str, xr.Variable]:
    """A nest's positions at each time, if it moves. A file without any has those of the first."""
    dim, track = first.time_dim, {}
    for name in _nest_positions(first):
        ours = first.stored_coords[name]
        pieces = [source.stored_coords.get(name, ours) for source in sources]
        if any(piece is not ours for piece in pieces):
            lengths = [len(source.stored_clock) for source in sources]
            track[name] = _concatenate(pieces, lengths, dim)
    return track


def _changes(name: str, pieces: list[xr.Variable]) -> bool:
    return is_start_or_lead(name, pieces[0]) and not all(map(pieces[0].equals, pieces))


def _along(piece: xr.Variable, dim: str, length: int) -> xr.Variable:
    if dim in piece.dims:
        return piece
    values = np.broadcast_to(piece.values, (length, *piece.shape))
    return xr.Variable((dim, *piece.dims), values, piece.attrs, piece.encoding)


def _concatenate(pieces: list[xr.Variable], lengths: list[int], dim: str) -> xr.Variable:
    """A piece that does not lie along `dim` holds for the whole of its length."""
    pieces = [_along(piece, dim, length) for piece, length in zip(pieces, lengths, strict=True)]
    first = pieces[0]
    axis = first.dims.index(dim)
    if len({piece.dtype for piece in pieces}) > 1 and all(map(holds_dates, pieces)):
        # Dates outside NumPy's range come as cftime objects, so all must.
        clocks = [Clock.of(piece.values.reshape(-1)) for piece in pieces]
        calendars = [c.calendar for c, p in zip(clocks, pieces, strict=True) if p.dtype == object]
        if calendars:
            seconds = [c.values.reshape(p.shape) for c, p in zip(clocks, pieces, strict=True)]
            attrs = {**first.attrs, "units": EPOCH, "calendar": calendars[0]}
            numbers = xr.Variable(first.dims, np.concatenate(seconds, axis), attrs)
            return decode_time(numbers, use_cftime=True)
    values = np.concatenate([piece.values for piece in pieces], axis)
    return xr.Variable(first.dims, values, first.attrs, first.encoding)


def _shortest_step(sources: list[Source]) -> float:
    """Within a file; 0 if none has two times."""
    steps = np.concatenate([abs(np.diff(source.stored_clock.values)) for source in sources])
    return float(steps[steps > 0].min()) if steps.any() else 0.0


def _check_order(joined: Source, step: float) -> None:
    """Where files overlap, they must have the same times: others would count a period twice."""
    kept = joined.index[joined.time_dim]
    times = joined.stored_clock.values[kept]
    parts = joined.part_numbers(kept)
    starts = np.flatnonzero(np.diff(parts, prepend=-1))
    earliest, latest = np.minimum.reduceat(times, starts), np.maximum.reduceat(times, starts)
    calendar = joined.stored_clock.calendar
    ends, begins = Clock(latest[:-1], calendar), Clock(earliest[1:], calendar)
    overlaps = begins.values <= ends.values
    if calendar and len(ends):
        # One month or day, which two files stamp differently.
        too_soon = begins.values - ends.values < (1 - SAME_TIME) * step
        overlaps |= too_soon & (periods(begins, step) == periods(ends, step))
    for early in np.flatnonzero(overlaps).tolist():
        files = [joined.parts[parts[start]].origin for start in starts[early : early + 2]]
        since = begins.describe(early)
        raise InputError(
            f"{files[0]} and {files[1]} overlap in time, from {since}, but do not have the same "
            "times there"
        )
