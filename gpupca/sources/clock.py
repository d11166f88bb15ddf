"""Time axes in any calendar."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.sources.dates.time_units import DAY, MONTHS, SECONDS, calendar_of, split_units

EPOCH = "seconds since 1970-01-01"
MONTH_DAYS = {
    "360_day": (30,) * 12,
    "noleap": (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31),
    "all_leap": (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31),
}
"""In the models' calendars, whose years are all alike."""
YEAR_DAYS = {name: sum(days) for name, days in MONTH_DAYS.items()} | {"julian": 365.25}
GREGORIAN_REFORM = -12219292800.0
GREGORIAN = {"standard", "proleptic_gregorian"}
NANOSECOND_REACH = 9e9
"""The seconds on either side of 1970 that NumPy's dates in nanoseconds can hold."""
WITH_YEAR_ZERO = "proleptic_gregorian"
"""The standard calendar has no year 0, from which climatologies often count."""
ROUNDED_MONTHS = 0.1
"""How early a month's start may be in a decimal year: two decimals lose up to 0.06 of a month,
and counting the days of a short February 0.06."""


@dataclass(frozen=True, eq=False)
class Leads:
    """How long after its start each sample of one forecast is valid."""

    amounts: np.ndarray
    """Seconds, or calendar months. NaN if the lead has no known unit."""
    in_months: bool = False

    def equals(self, other: "Leads") -> bool:
        same_amounts = np.array_equal(self.amounts, other.amounts, equal_nan=True)
        return self.in_months == other.in_months and same_amounts

    @property
    def known(self) -> bool:
        return not np.isnan(self.amounts).any()

    @property
    def vary(self) -> bool:
        return bool((self.amounts[1:] != self.amounts[0]).any())


@dataclass(frozen=True, eq=False)
class Clock:
    """When each sample was taken."""

    values: np.ndarray
    """Seconds since 1970 in `calendar`; or, with no calendar, the axis' own numbers."""
    calendar: str | None = None
    leads: Leads | None = None
    """Given for forecasts, whose `values` are their starts."""

    @classmethod
    def of_decoded(cls, times: xr.Variable, numbers: xr.Variable) -> "Clock":
        """From the `numbers` that `times` were decoded from, which leaves most dates unmade."""
        unit, _ = split_units(str(numbers.attrs.get("units"))) or ("", "")
        if times.dtype != object or numbers.dtype.kind not in "iuf" or unit not in SECONDS:
            return cls.of(times.values)
        first = cls.of(times[:1].values)
        elapsed = (numbers.values - numbers.values[0].astype(float)) * SECONDS[unit]
        return cls(first.values + elapsed, first.calendar)

    @classmethod
    def of(cls, times: np.ndarray) -> "Clock":
        if times.dtype.kind == "M" and not np.isnat(times).any():
            seconds = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
            return cls(seconds, "proleptic_gregorian")
        if times.size and hasattr(times[0], "calendar"):
            import cftime

            calendar = times[0].calendar
            return cls(np.asarray(cftime.date2num(times, EPOCH, calendar), float), calendar)
        if times.dtype.kind in "iufm" and np.isfinite(times).all():
            return cls(times.astype(float))
        return cls(np.arange(len(times), dtype=float))

    @classmethod
    def of_fields(cls, fields: np.ndarray, calendar: str) -> "Clock":
        """The inverse of `fields`. A day that its month does not have is a ValueError."""
        year, month, day = fields[:3].astype(np.int64)
        if not ((month >= 1) & (month <= 12) & (day >= 1) & (abs(year) < 10_000)).all():
            raise ValueError("these are not dates")
        if calendar == "standard" and not year.all():
            calendar = WITH_YEAR_ZERO
        starts, ends = (_month_starts(12 * year + month + later, calendar) for later in (-1, 0))
        days = starts + (day - 1) * DAY
        if (days >= ends).any():
            wrong = int((days >= ends).argmax())
            raise ValueError(f"{year[wrong]:04}-{month[wrong]:02} has no day {day[wrong]}")
        return cls(days + fields[3], calendar)

    @classmethod
    def of_decimal_years(cls, years: np.ndarray, calendar: str) -> "Clock":
        """Years such as 1990.083, whose fractions count twelfths if they are a month apart."""
        steps = np.diff(np.unique(years)) * 12
        twelfths = abs(steps - steps.round()) < 1.8 * ROUNDED_MONTHS
        if steps.size and twelfths.all() and steps.min() > 0.5:
            months = np.floor(12 * years.astype(float) + ROUNDED_MONTHS).astype(int)
            return cls(_month_starts(months, calendar), calendar)
        whole = np.floor(years).astype(int)
        start, end = (_month_starts(12 * (whole + later), calendar) for later in (0, 1))
        seconds = start + (years - whole) * (end - start)
        # A daily record's rounded fractions fall a little to either side of midnight.
        if steps.size and np.median(steps) > 0.9 * 12 / 366:
            seconds = np.round(seconds / (DAY / 2)) * (DAY / 2)
        return cls(seconds, calendar)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> "Clock":
        return Clock(self.values[index], self.calendar, self.leads)

    @property
    def advances(self) -> bool:
        return bool(np.ptp(self.values))

    @cached_property
    def valid(self) -> "Clock":
        """The dates that the data are for: of forecasts, each start plus each of its leads."""
        if self.leads is None:
            return self
        amounts = self.leads.amounts
        if self.calendar is None or not self.leads.known:
            raise InputError(
                "a forecast is dated by start plus lead, so its starts need dates, and its leads "
                "units such as 'hours', 'days' or 'months'"
            )
        starts = Clock(self.values.repeat(len(amounts)), self.calendar)
        return starts.after(replace(self.leads, amounts=np.tile(amounts, len(self))))

    def after(self, leads: Leads) -> "Clock":
        """Each time, moved on by its own lead."""
        if leads.in_months:
            return self.months_later(leads.amounts)
        return Clock(self.values + leads.amounts, self.calendar)

    def by_row(self, members: int) -> "Clock":
        """A date for each sample, where each time has that many."""
        if self.leads is None and members > 1:
            return Clock(self.values.repeat(members), self.calendar)
        return self.valid

    def by_time(self, purpose: str) -> "Clock":
        """The date that all of a time's samples are for."""
        if self.leads is None:
            return self
        if self.leads.vary:
            raise InputError(
                f"{purpose} needs one date for each time, and these forecasts have several "
                "leads: select one lead first"
            )
        return self.valid[:: len(self.leads.amounts)]

    def months_later(self, months: np.ndarray | int) -> "Clock":
        """On the same day of the month, or on its last. A fraction is of the month reached."""
        if np.max(np.abs(np.asarray(months, float))) > 2**31:
            raise OverflowError("no calendar reaches that far")
        now = self.months
        into = self.values - self.month_starts(now)
        whole = np.floor(np.asarray(months, float)).astype(int)
        start, end = self.month_starts(now + whole), self.month_starts(now + whole + 1)
        same_day = np.where(start + into < end, start + into, end - DAY + into % DAY)
        return replace(self, values=same_day + (months - whole) * (end - start))

    def require_dates(self, purpose: str) -> None:
        if self.calendar is None:
            raise InputError(
                f"{purpose} needs dates, and the sample axis has none that can be decoded: "
                "give it units such as 'days since 1950-01-01'"
            )

    @cached_property
    def fields(self) -> np.ndarray:
        """Year, month, day and second of the day: 4 x samples."""
        # To the minute, so that a float32 axis just short of midnight is not the day before.
        seconds = (np.round(self.values / 60) * 60).astype(np.int64)
        modern = self.calendar == "standard" and (seconds >= GREGORIAN_REFORM).all()
        if modern or self.calendar == "proleptic_gregorian":
            days = seconds.astype("M8[s]").astype("M8[D]")
            months = days.astype("M8[M]")
            count = months.astype(int)
            parts = [count // 12 + 1970, count % 12 + 1, (days - months).astype(int) + 1]
            return np.array([*parts, seconds % 86400])
        if self.calendar in MONTH_DAYS:
            starts = np.cumsum((0, *MONTH_DAYS[self.calendar]))
            year, day = np.divmod(seconds // 86400, starts[-1])
            month = starts.searchsorted(day, "right")
            return np.array([year + 1970, month, day - starts[month - 1] + 1, seconds % 86400])
        import cftime

        dates: Any = cftime.num2date(seconds, EPOCH, str(self.calendar))
        return np.vstack([np.array([(d.year, d.month, d.day) for d in dates]).T, seconds % 86400])

    @property
    def months(self) -> np.ndarray:
        """As 12 x year + (month - 1)."""
        return 12 * self.fields[0] + self.fields[1] - 1

    def coordinate(self, dims: tuple[str, ...], shape: tuple[int, ...] = (-1,)) -> xr.Variable:
        """The dates, as xarray holds them."""
        attrs = {"units": EPOCH, "calendar": self.calendar}
        return decode_time(xr.Variable(dims, self.values.reshape(shape), attrs))

    def month_starts(self, months: np.ndarray) -> np.ndarray:
        """When months begin, each given as 12 x year + (month - 1)."""
        return _month_starts(months, str(self.calendar))

    def years_since(self, year: int) -> np.ndarray:
        """Elapsed time in the calendar's mean years, which is comparable between calendars."""
        elapsed = self.values - self.month_starts(np.array([12 * year]))[0]
        return elapsed / (DAY * YEAR_DAYS.get(str(self.calendar), 365.2425))

    def between(self, first: Any, last: Any) -> np.ndarray:
        """Which samples lie in a closed range. "1990" or "1990-06" stands for all of it."""
        if self.calendar is None:
            try:
                low, high = (np.nan if end is None else float(end) for end in (first, last))
            except (TypeError, ValueError):
                self.require_dates(f"the period {first} to {last}")
            return ~(self.values < low) & ~(self.values > high)
        year, month, day, second = self.fields
        stamps = ((year * 100 + month) * 100 + day) * 10**6
        stamps += second // 3600 * 10**4 + second // 60 % 60 * 100
        inside = np.ones(len(self), bool)
        if first is not None:
            inside &= stamps >= _stamp(first, 0)
        if last is not None:
            inside &= stamps <= _stamp(last, 99)
        return inside

    def describe(self, index: int) -> str:
        if self.calendar is None:
            return f"{self.values[index]:.10g}"
        year, month, day, second = self[[index]].fields[:, 0]
        hour = f" {second // 3600:02}:{second // 60 % 60:02}" if second else ""
        return f"{year:04}-{month:02}-{day:02}{hour}"


def decode_time(variable: xr.Variable, use_cftime: bool | None = None) -> xr.Variable:
    """The variable as dates, or as it is if its units cannot be decoded."""
    units = split_units(str(variable.attrs.get("units", "")))
    if not units or variable.dtype.kind not in "iuf" or not np.isfinite(variable.values).all():
        return variable
    calendar = calendar_of(variable.attrs)
    if calendar == "standard" and re.match("0+-", units[1]):
        calendar = WITH_YEAR_ZERO
    attrs = {k: v for k, v in variable.attrs.items() if k not in ("actual_range", "calendar")}
    if (dates := _usual_dates(variable.values, *units, calendar)) is not None:
        del attrs["units"]
        encoding = {"units": " since ".join(units), "calendar": calendar, "dtype": np.dtype(float)}
        return xr.Variable(variable.dims, dates, attrs, encoding, fastpath=True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            numbers, attrs["units"] = _in_cf_units(variable.values, *units, calendar)
            raw = xr.Variable(variable.dims, numbers, attrs | {"calendar": calendar})
            modelled = calendar in MONTH_DAYS
            decoded = xr.coders.CFDatetimeCoder(modelled or use_cftime).decode(raw)
            # Such dates are Python objects, so they wait until they are used. The ends are checked.
            if not modelled or numbers.ndim != 1 or (numbers[1:] < numbers[:-1]).any():
                decoded.load()
    except (ValueError, OverflowError, TypeError):
        return variable
    decoded.encoding["dtype"] = np.dtype(float)
    return decoded


def holds_dates(variable: xr.Variable) -> bool:
    if variable.dtype != object or not variable.size:
        return variable.dtype.kind == "M"
    if "calendar" in variable.encoding:
        return True
    return hasattr(variable[(0,) * variable.ndim].values[()], "calendar")


def _usual_dates(numbers: np.ndarray, unit: str, origin: str, calendar: str) -> np.ndarray | None:
    """Whole seconds in recent centuries. xarray would take a tenth of a small file's analysis."""
    recent = re.fullmatch(r"(1[89]|2[01])\d\d-\d\d-\d\d( 00:00(:00)?)?", origin)
    if not recent or calendar not in GREGORIAN or not 1 <= SECONDS.get(unit, 0) <= DAY:
        return None
    with suppress(ValueError):
        seconds = np.datetime64(origin, "s").astype(int) + numbers.astype(float) * SECONDS[unit]
        if not (seconds % 1).any() and (abs(seconds) < NANOSECOND_REACH).all():
            return np.asarray(seconds.astype("M8[s]").astype("M8[ns]"))
    return None


def _in_cf_units(
    numbers: np.ndarray, unit: str, origin: str, calendar: str
) -> tuple[np.ndarray, str]:
    """The same times, in a unit that xarray decodes."""
    if unit in MONTHS:
        months = numbers.astype(float) * MONTHS[unit]
        # A float32 year cannot hold a twelfth, and must not slip into the month before.
        slack = 2 * MONTHS[unit] * np.spacing(abs(numbers))
        months = np.where(abs(months - months.round()) <= slack, months.round(), months)
        return _calendar_months(months, origin, calendar), EPOCH
    if SECONDS.get(unit, 0) > DAY:
        return numbers.astype(float) * (SECONDS[unit] / DAY), f"days since {origin}"
    # A copy, since the dates may be made later, and the caller's array may change by then.
    wide = float if numbers.dtype.kind == "f" else numbers.dtype
    return numbers.astype(wide), f"{unit} since {origin}"


def year_of(moment: Any) -> int:
    """Of a date as `Clock.between` takes it."""
    return _stamp(moment, 0) // 10**10


def _calendar_months(months: np.ndarray, origin: str, calendar: str) -> np.ndarray:
    """Count real months, as those who write "months since" mean, and not twelfths of a year."""
    import cftime

    start = cftime.num2date(0, f"days since {origin}", calendar)
    whole = np.floor(months + 1e-6).astype(int)
    number = 12 * start.year + start.month - 1 + whole
    begin, end = _month_starts(number, calendar), _month_starts(number + 1, calendar)
    time_of_day = start.hour * 3600 + start.minute * 60 + start.second
    day = np.minimum((start.day - 1) * DAY, end - begin - DAY)
    return np.round(begin + day + time_of_day + np.maximum(months - whole, 0) * (end - begin))


def _month_starts(months: np.ndarray, calendar: str) -> np.ndarray:
    import cftime

    distinct, places = np.unique(months, return_inverse=True)
    dates = [cftime.datetime(m // 12, m % 12 + 1, 1, calendar=calendar) for m in distinct.tolist()]
    return np.asarray(cftime.date2num(dates, EPOCH, calendar), float)[places].reshape(months.shape)


def _with_hyphens(moment: str) -> str:
    """Axes of numbers such as 199006 or 1990.458 are selected by such numbers too."""
    if digits := re.fullmatch(r"([12]\d{3})(0[1-9]|1[0-2])(\d\d)?", moment):
        return "-".join(filter(None, digits.groups()))
    if re.fullmatch(r"\d{4}\.\d+", moment):
        year, month = divmod(int(12 * float(moment) + ROUNDED_MONTHS), 12)
        return f"{year}-{month + 1}"
    return moment


def _stamp(moment: Any, padding: int) -> int:
    """A date as the number YYYYMMDDhhmmss, with `padding` for each part that it leaves out."""
    pattern = r"(-?\d{1,6})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d)\.?\d*)?)?)?)?)?"
    moment = moment.values[()] if isinstance(moment, xr.DataArray) else moment
    match = re.fullmatch(pattern, _with_hyphens(str(moment).strip().removesuffix(".0")))
    if not match or not 1 <= int(match[2] or 1) <= 12 or not 1 <= int(match[3] or 1) <= 31:
        raise InputError(f"{moment!r} is not a date: write 1990, 1990-06 or 1990-06-15")
    stamp = int(match[1])
    for part in match.groups()[1:]:
        stamp = stamp * 100 + (padding if part is None else int(part))
    return stamp
