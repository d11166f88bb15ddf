"""The dates on one axis, however a file gives them."""

import re
from contextlib import suppress
from datetime import date

import numpy as np
import pandas as pd
import xarray as xr

from gpupca.sources.clock import DAY, GREGORIAN, Clock, decode_time, holds_dates
from gpupca.sources.dates.time_units import MONTHS, are_years, calendar_of, split_units
from gpupca.sources.dates.written import read_dates
from gpupca.sources.roles import role_of
from gpupca.sources.sample_roles import is_start

DIGITS = {
    4: r"year as %y\.%f",
    6: r"month as %y%m\.%f|(date as )?yyyy-?mm",
    8: r"day as %y%m%d\.%f|(date as )?yyyy-?mm-?dd(\.\w+)?",
    10: r"yyyymmddhh|yyyymmddhh\.\w+",
    12: r"yyyymmddhhmm",
    14: r"yyyymmddhhmmss",
}
"""The units of dates that are written as numbers, by how many digits those have."""
YEAR_UNITS = re.compile(r"((decimal|fractional)[ _])?(years?|yrs?)([ _](a\.?d\.?|ce))?")


def time_coordinate(coords: dict[str, xr.Variable], dim: str) -> str | None:
    """Of the decoded coordinates along `dim`, the one that says when the samples are."""
    along = {
        name: coordinate
        for name, coordinate in coords.items()
        if coordinate.dims == (dim,) and (name == dim or is_time(name, coordinate))
    }

    def doubts(name: str) -> tuple[bool, ...]:
        coordinate = along[name]
        dated = is_dated(name, coordinate)
        stuck = coordinate.size > 1 and bool(coordinate[0].values == coordinate[-1].values)
        # NEMO's counter may have the units of a date, and still be 0 in every file.
        stands_in = is_start(name, coordinate.attrs) or name == "time_counter"
        return stuck, not dated, not is_time(name, coordinate), stands_in, name != dim

    if len(along) < 2:
        return next(iter(along), None)
    return min(along, key=doubts)


def is_time(name: str, coordinate: xr.Variable) -> bool:
    return role_of(name, coordinate.attrs, coordinate.dtype) == "time" or holds_dates(coordinate)


def is_dated(name: str, coordinate: xr.Variable) -> bool:
    return holds_dates(coordinate) or _written_as_numbers(name, coordinate) is not None


def decoded(name: str, coordinate: xr.Variable) -> xr.Variable:
    """As dates, if it is a time that counts from an origin or is text or Python's dates."""
    if coordinate.dtype.kind not in "OSUT":
        return decode_time(coordinate)
    if coordinate.ndim == 1 and _holds_python_dates(coordinate):
        return xr.Variable(coordinate.dims, _numpy_dates(coordinate.values), coordinate.attrs)
    if role_of(name, coordinate.attrs) != "time" or not coordinate.size:
        return coordinate
    texts = coordinate.values.reshape(-1).tolist()
    texts = [text.decode(errors="replace") if isinstance(text, bytes) else text for text in texts]
    if not all(isinstance(text, str) for text in texts):
        return coordinate
    with suppress(ValueError):
        clock = on_calendar(read_dates(texts), calendar_of(coordinate.attrs))
        return clock.coordinate(tuple(map(str, coordinate.dims)), coordinate.shape)
    return coordinate


def clock_of(name: str, times: xr.Variable, stored: xr.Variable) -> Clock:
    """`times` is `stored`, decoded."""
    written = _written_as_numbers(name, stored)
    if written is not None:
        return written
    return Clock.of_decoded(times, stored)


def how_read(name: str, stored: xr.Variable, clock: Clock) -> str:
    """For summaries, as in "from time, in days since 1950-01-01, on the noleap calendar"."""
    units = str(stored.attrs.get("units") or "").strip()
    if clock.calendar is None:
        return f"none; {name} is taken for plain numbers" + (f" in {units}" if units else "")
    # The clock counts all of NumPy's dates in the proleptic calendar, whatever the file says.
    calendar = clock.calendar
    if calendar in GREGORIAN and calendar_of(stored.encoding | stored.attrs) == "standard":
        calendar = "standard"
    if not units and stored.dtype.kind in "iuf":
        units = "digits such as YYYYMMDD"
    units = re.sub(r"[ T]0?0:0?0(:0?0(\.0*)?)?$", "", units)
    if (split_units(units) or ("",))[0] in MONTHS:
        units = f"calendar {units}"
    return f"from {name}{f', in {units}' if units else ''}, on the {calendar} calendar"


def centred(stored: xr.Variable, bounds: xr.Variable) -> xr.Variable:
    """Some models stamp a mean with the end of its period: January's says February 1."""
    if bounds.ndim == 2:
        # The times have lost any undated end.
        bounds = bounds[: stored.size]
    if holds_dates(stored) and bounds.dtype.kind in "iuf":
        # xarray decodes only the bounds that the time names.
        units = {key: stored.encoding.get(key) for key in ("units", "calendar")}
        bounds = decode_time(xr.Variable(bounds.dims, bounds.values, units))
    kinds = {stored.dtype.kind, bounds.dtype.kind}
    if bounds.shape != (stored.size, 2) or not (len(kinds) == 1 or kinds <= set("iuf")):
        return stored
    start, end = bounds.values.T
    if not ((stored.values == end.astype(stored.dtype)).all() and (start < end).all()):
        return stored
    return xr.Variable(stored.dims, start + (end - start) / 2, stored.attrs, stored.encoding)


def fields_of_digits(numbers: np.ndarray, digits: int) -> np.ndarray:
    """As `Clock.fields`, from numbers such as 199006 or 19900615.5 that have so many digits."""
    whole = np.floor(numbers).astype(np.int64)
    stamps = whole * 10 ** (14 - digits) + {4: 101_000_000, 6: 1_000_000}.get(digits, 0)
    month, day, hour, minute, second = (stamps // 10**power % 100 for power in (8, 6, 4, 2, 0))
    seconds = 3600 * hour + 60 * minute + second
    seconds = seconds + (numbers - whole) * {8: DAY, 10: 3600}.get(digits, 0)
    return np.array([stamps // 10**10, month, day, seconds])


def on_calendar(fields: np.ndarray, calendar: str) -> Clock:
    """Written dates often come without their calendar, and February 30 gives one away."""
    month, day = fields[1:3]
    if ((month == 2) & (day == 30)).any() and day.max() == 30:
        calendar = "360_day"
    return Clock.of_fields(fields, calendar)


def _holds_python_dates(coordinate: xr.Variable) -> bool:
    """As pandas gives for periods, and for times with a zone."""
    return coordinate.size > 0 and all(isinstance(v, date | pd.Period) for v in coordinate.values)


def _numpy_dates(values: np.ndarray) -> np.ndarray:
    """By the local clock, unless the end of summer time makes it repeat an hour."""
    if isinstance(values[0], pd.Period):
        return pd.PeriodIndex(values).to_timestamp().to_numpy()
    local = pd.DatetimeIndex([pd.Timestamp(value).tz_localize(None) for value in values])
    if local.is_unique:
        return local.to_numpy()
    return pd.to_datetime(values, utc=True).tz_localize(None).to_numpy()


def _written_as_numbers(name: str, axis: xr.Variable) -> Clock | None:
    """For numbers such as 19900615.5 or 1990.458, written in place of elapsed time."""
    if axis.dtype.kind not in "iuf" or not np.isfinite(axis.values).all():
        return None
    numbers = axis.values.reshape(-1)
    units = str(axis.attrs.get("units", "")).strip().lower()
    digits = next((count for count, names in DIGITS.items() if re.fullmatch(names, units)), None)
    if not units and name.lower() in ("date", "time"):
        digits = _digits_without_units(name.lower(), numbers)
    with suppress(ValueError):
        if digits:
            return on_calendar(fields_of_digits(numbers, digits), calendar_of(axis.attrs))
        if YEAR_UNITS.fullmatch(units) and are_years(numbers) and (numbers % 1).any():
            return Clock.of_decimal_years(numbers, calendar_of(axis.attrs))
    return None


def _digits_without_units(name: str, numbers: np.ndarray) -> int | None:
    """Ten digits under the name `time` are likelier to be the seconds of a computer's clock."""
    digits = len(str(int(numbers.min())))
    if name == "date" and digits in (8, 10):
        return digits
    return digits if digits in (6, 8) and are_years(numbers // 10 ** (digits - 4)) else None
