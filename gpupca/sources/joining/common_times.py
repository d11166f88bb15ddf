"""One time axis for records that differ in their length, their dates or their time stamps."""

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.sources.clock import DAY, EPOCH, GREGORIAN, Clock, decode_time
from gpupca.sources.dates.time_axis import time_coordinate
from gpupca.sources.source import Source

SHORTEST_MONTH = 27 * DAY
SHORTEST_DAY = 0.95 * DAY
"""Both with room for stamps that are rounded, or that lie at the middles of months."""
LIKE_STEPS = 1.2
"""Time steps within this ratio are the same step. Months differ by 31 to 28."""


def common_times(records: list[Source]) -> tuple[Clock, dict[str, xr.Variable], list[np.ndarray]]:
    """The times that any record has, their coordinates, and where each record's times lie."""
    clocks = [record.clock for record in records]
    keys = _keys(records, clocks)
    every, firsts = np.unique(np.concatenate(keys), return_index=True)
    places = [every.searchsorted(own) for own in keys]
    dim = records[0].time_dim
    for record, clock, own in zip(records, clocks, places, strict=True):
        if record.time_dim == dim and np.array_equal(own, np.arange(len(every))):
            return clock, {n: c for n, c in record.coords.items() if dim in c.dims}, places
    clock = Clock(np.concatenate([own.values for own in clocks])[firsts], clocks[0].calendar)
    if not _one_calendar(clocks):
        clock = Clock(clock.month_starts(every) + 14 * DAY, clock.calendar)
        return clock, _coordinate(records[0], clock), places
    return clock, _coordinate(records[0], clock) | _own_coordinates(records, firsts), places


def periods(clock: Clock, step: float) -> np.ndarray:
    """A number for the month, the day or the moment that each date stands for, at this time step.

    Models stamp the mean of a month or a day at its beginning, its middle or near its end.
    """
    if SHORTEST_MONTH < step < np.inf:
        return clock.months
    if SHORTEST_DAY < step < np.inf:
        return np.round((clock.values - clock.fields[3]) / DAY)
    return np.round(clock.values, 3)


def _keys(records: list[Source], clocks: list[Clock]) -> list[np.ndarray]:
    """For each time, a number that is equal for the same time in another record."""
    dated = [clock.calendar is not None for clock in clocks]
    if not any(dated):
        return _undated_keys(clocks)
    if not all(dated):
        with_dates, without = (records[dated.index(kind)].origin for kind in (True, False))
        raise InputError(f"{with_dates} has dates and {without} has none, so they are not members")
    step = _shortest_step(records, clocks)
    if not SHORTEST_MONTH < step < np.inf and not _one_calendar(clocks):
        other = next(i for i, clock in enumerate(clocks) if not _one_calendar([clocks[0], clock]))
        raise InputError(
            f"{records[0].origin} and {records[other].origin} have different calendars "
            f"({clocks[0].calendar} and {clocks[other].calendar}), which only months can share"
        )
    return [periods(clock, step) for clock in clocks]


def _undated_keys(clocks: list[Clock]) -> list[np.ndarray]:
    """The axes' own numbers, or else positions."""
    if all(len(np.unique(clock.values)) == len(clock) for clock in clocks):
        return [clock.values for clock in clocks]
    return [np.arange(len(clock)) for clock in clocks]


def _shortest_step(records: list[Source], clocks: list[Clock]) -> float:
    """In seconds; infinite if no record has two times."""
    shortest, usual = np.inf, {}
    for record, clock in zip(records, clocks, strict=True):
        steps = np.diff(np.sort(clock.values))
        if (steps == 0).any():
            repeated = clock.describe(int(np.argsort(clock.values)[steps.argmin()]))
            raise InputError(f"{record.origin}: this member has two maps for {repeated}")
        if len(steps):
            shortest = min(shortest, steps.min())
        # One or two steps may be gaps.
        if len(steps) > 2 and steps.min() * LIKE_STEPS > np.median(steps):
            usual[float(np.median(steps))] = record.origin
    if usual and max(usual) > LIKE_STEPS * min(usual):
        fine, coarse = min(usual), max(usual)
        raise InputError(
            f"{usual[fine]} and {usual[coarse]} are not members of one ensemble: "
            f"their time steps differ ({fine / DAY:g} and {coarse / DAY:g} days)"
        )
    return shortest


def _one_calendar(clocks: list[Clock]) -> bool:
    calendars = {clock.calendar for clock in clocks}
    return len(calendars) == 1 or calendars <= GREGORIAN


def _own_coordinates(records: list[Source], picks: np.ndarray) -> dict[str, xr.Variable]:
    """Those along time that all records hold alike, such as forecasts' starts and valid times."""
    dim, coords = records[0].time_dim, {}
    for name, ours in records[0].coords.items():
        pieces = [record.coords[name] for record in records if name in record.coords]
        alike = all((own.dims, own.dtype) == (ours.dims, ours.dtype) for own in pieces)
        if dim in ours.dims and len(pieces) == len(records) and alike:
            joined = xr.Variable.concat([own.to_base_variable() for own in pieces], dim)
            coords[name] = joined.isel({dim: picks})
    return coords


def _coordinate(first: Source, clock: Clock) -> dict[str, xr.Variable]:
    dim = first.time_dim
    name = time_coordinate(first.stored_coords, dim)
    if name is None:
        return {}
    attrs = first.stored_coords[name].attrs
    if clock.calendar:
        attrs = {**attrs, "units": EPOCH, "calendar": clock.calendar}
    return {name: decode_time(xr.Variable(dim, clock.values, attrs))}
