"""The time bounds that a DataArray has left behind in its file.

Without them, a mean that is stamped with the end of its period would count for the next period.
xarray keeps the file's path with a time coordinate for as long as its stamps are the file's.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.sources.arrays import xarray_catalog
from gpupca.sources.clock import Clock, decode_time, holds_dates
from gpupca.sources.reader import Catalog, Stored
from gpupca.sources.roles import role_of

Opener = Callable[[str], AbstractContextManager[Catalog]]


def with_lost_bounds(catalog: Catalog, open_file: Opener) -> Catalog:
    """With the bounds of any time whose file shows that its stamps end their periods."""
    variables = dict(catalog.variables)
    for time in catalog.variables.values():
        if not _has_lost_bounds(catalog, time):
            continue
        # The values are at hand, so a file that can no longer be read does not stop the job.
        with suppress(InputError), open_file(time.encoding["source"]) as file:
            variables |= _bounds(time, file)
    return replace(catalog, variables=variables)


def _has_lost_bounds(catalog: Catalog, time: Stored) -> bool:
    bounds, path = time.text("bounds"), time.encoding.get("source")
    if not bounds or bounds in catalog.variables or len(time.shape) != 1:
        return False
    is_time = role_of(time.name, time.attrs, time.dtype) == "time"
    return is_time and isinstance(path, str) and Path(path).exists()


def _bounds(time: Stored, file: Catalog) -> dict[str, Stored]:
    name, ends = time.text("bounds"), xr.Variable(time.dims, time.load())
    periods = _periods_that_end_at_their_stamps(file, name)
    if periods is None or not ends.size or not holds_dates(ends):
        return {}
    seconds = _lengths(Clock.of(ends.values), *periods)
    if seconds is None:
        return {}
    if ends.dtype.kind == "M":
        starts = ends.values - seconds.astype("m8[s]")
    else:
        starts = ends.values - np.array([timedelta(seconds=own) for own in seconds.tolist()])
    bounds = xr.Dataset({name: ((*time.dims, "bounds"), np.stack([starts, ends.values], axis=1))})
    return xarray_catalog(bounds).variables


def _periods_that_end_at_their_stamps(file: Catalog, name: str) -> tuple[Clock, Clock] | None:
    """Their starts and their ends."""
    time = next((own for own in file.variables.values() if own.text("bounds") == name), None)
    bounds = file.variables.get(name)
    if time is None or bounds is None or bounds.shape != (*time.shape, 2):
        return None
    stamps = time.load()
    starts, ends = bounds.load().T
    if not ((stamps == ends.astype(stamps.dtype)).all() and (starts < ends).all()):
        return None
    units = {key: time.attrs[key] for key in ("units", "calendar") if key in time.attrs}

    def clock(numbers: np.ndarray) -> Clock:
        stored = xr.Variable("time", numbers, units)
        return Clock.of_decoded(decode_time(stored), stored)

    return clock(starts), clock(ends)


def _lengths(stamps: Clock, starts: Clock, ends: Clock) -> np.ndarray | None:
    """The whole seconds of each stamp's period, if the stamps go on like the file's.

    They may reach beyond it, since xarray names only the first of the files that it joins.
    """
    if not stamps.calendar or not ends.calendar:
        return None
    since_first = np.round(stamps.values - ends.values.min())
    if since_first.min() < 0:
        return None
    months = np.unique(ends.months - starts.months)
    if len(months) == 1 and all(map(_begin_months, (starts, ends, stamps))):
        return np.round(stamps.values - stamps.month_starts(stamps.months - months)).astype(int)
    lengths = np.unique(np.round(ends.values - starts.values))
    if len(lengths) == 1 and lengths[0] and not (since_first % lengths).any():
        return np.full(len(stamps), int(lengths[0]))
    return None


def _begin_months(clock: Clock) -> bool:
    _, _, day, second = clock.fields
    return bool((day == 1).all() and not second.any())
