"""Series along the samples: their memory, and pairing two records by date."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.field.labels import Samples
from gpupca.sources.clock import DAY, EPOCH, Clock
from gpupca.sources.dates.time_units import are_years

UNEVENNESS = 0.25
"""By how much a step may differ from the usual one, as months and pentads do."""
MONTHLY, YEARLY = 27 * DAY, 350 * DAY
"""Steps above these are whole months, and whole years, in every calendar."""
TABLE_TIMES = {"comment": "the time column of a table"}
"""Marks times that a person wrote down, for which positions never stand in."""
DAILY = 0.99 * DAY
"""The same for whole days, which times in single precision may fall short of."""
MEAN_MONTH = 30.4 * DAY
BREAK = 1.5
"""A step of more than this many usual ones has skipped a time."""
SAME_STEP = 1.2
"""Two records' steps may differ by this factor, as their calendars do."""
MOST_MEMORY = 0.999
"""Of an autocorrelation, so that 1 - r² can divide."""


class UnequalSteps(InputError):
    """Two dated records cannot be paired until the `finer` one, 0 or 1, is averaged."""

    def __init__(self, cause: str, finer: int, how: str = ".season") -> None:
        super().__init__(cause, finer, how)
        self.cause, self.finer, self.how = cause, finer, how

    def __str__(self) -> str:
        which = ("first", "second")[self.finer]
        return f"{self.cause}; average the {which} to the same step, as {self.how} does for years"


@contextmanager
def pairing(first: str, second: str) -> Iterator[None]:
    """Name the two records in any error."""
    try:
        yield
    except UnequalSteps as error:
        raise UnequalSteps(f"{first} and {second}: {error.cause}", error.finer) from None
    except InputError as error:
        raise InputError(f"{first} and {second}: {error}") from None


def clock_of(samples: Samples) -> Clock:
    """Positions stand in for a time axis that was never filled in."""
    clock = samples.clock
    return clock if len(clock) < 2 or np.ptp(clock.values) else Clock(np.arange(len(clock)) * 1.0)


def successive(samples: Samples) -> np.ndarray:
    """For each sample but the last time's, whether the next time follows it without a break."""
    steps = abs(np.diff(samples.clock.values))
    usual = np.median(steps) if len(steps) else 0
    return (steps <= BREAK * usual).repeat(samples.members)


def lag_one(samples: Samples, series: np.ndarray) -> np.ndarray:
    """The lag-1 autocorrelation of each column of samples x series, which may hold NaN."""
    series = series.astype(np.result_type(series.dtype, float))
    series = series - np.nanmean(series, axis=0)
    products = (series[: -samples.members] * series[samples.members :].conj()).real
    products = products[successive(samples)]
    scale = np.isfinite(products).sum(axis=0) * np.nanmean(abs(series) ** 2, axis=0)
    memory = np.nansum(products, axis=0) / np.where(scale > 0, scale, np.inf)
    return memory.clip(-MOST_MEMORY, MOST_MEMORY)


@dataclass(frozen=True)
class Shift:
    """A move along time: by calendar months, and by seconds or an undated axis' own units."""

    months: int = 0
    amount: float = 0.0

    def of_clock(self, clock: Clock) -> Clock:
        if not self.months or clock.calendar is None:
            return replace(clock, values=clock.values + self.amount)
        return clock.months_later(self.months)

    def of_samples(self, samples: Samples) -> Samples:
        if self == Shift() or not samples.dims:
            return samples
        return on_clock(samples, self.of_clock(samples.clock))


def on_clock(samples: Samples, clock: Clock) -> Samples:
    """At other times. Other coordinates along time are dropped, since they would not be true."""
    time = samples.dims[0]
    coords = {name: c for name, c in samples.coords.items() if time not in c.dims}
    if not clock.calendar:
        coords[time] = xr.Variable(time, clock.values)
    elif time in samples.coords and samples.coords[time].dtype.kind == "M":
        coords[time] = xr.Variable(time, clock.values.round().astype(int).astype("M8[s]"))
    else:
        import cftime

        coords[time] = xr.Variable(time, cftime.num2date(clock.values, EPOCH, clock.calendar))
    return replace(samples, shape=(len(clock), *samples.shape[1:]), coords=coords, clock=clock)


def paired_times(ours: Samples, theirs: Samples, lead: int) -> tuple[np.ndarray, np.ndarray, Shift]:
    """Positions along time in two records, theirs `lead` of our steps later, and that distance.

    Dates pair at the records' own resolution, so monthly means may be stamped on any day, and
    yearly ones pair by calendar year. Records without times pair by position.
    """
    first, second = _comparable(ours, theirs)
    _refuse_positions((ours, theirs), (first, second))
    return _paired_clocks(first, second, lead)


def _paired_clocks(first: Clock, second: Clock, lead: int) -> tuple[np.ndarray, np.ndarray, Shift]:
    same = first.calendar == second.calendar and np.array_equal(first.values, second.values)
    if same and not lead:
        return np.arange(len(first)), np.arange(len(first)), Shift()
    step = usual_step(first.values)
    monthly = bool(first.calendar) and step > MONTHLY
    shift = Shift(lead * round(step / MEAN_MONTH)) if monthly else Shift(0, lead * step)
    apart = InputError(f"the records ({_spans(first, second)}) share no time at a lead of {lead}")
    try:
        ahead, behind, slack = _keys(first, second, shift, lead)
    except OverflowError:
        raise apart from None
    if any(len(np.unique(own)) < len(own) for own in (ahead, behind)):
        raise InputError("a time occurs twice in one of the records, so they cannot be paired")
    left, order = np.argsort(ahead), np.argsort(behind)
    places = np.searchsorted(behind[order], ahead[left] - slack).clip(max=len(order) - 1)
    near = abs(behind[order[places]] - ahead[left]) <= slack
    left, right = left[near], order[places[near]]
    if not len(left):
        raise apart
    if monthly and second.calendar:
        shift = Shift(int(np.median(second.months[right] - first.months[left])))
    return left, right, shift


def paired_rows(
    ours: Samples, theirs: Samples, lead: int = 0
) -> tuple[np.ndarray, np.ndarray, Shift]:
    """`paired_times` for samples. If they have no members, each of ours pairs with their one."""
    if ours.clock.leads and ours.clock.leads.vary and theirs.members == 1:
        return *_verifying_rows(ours, theirs, lead), Shift()
    if theirs.members not in (1, ours.members):
        raise InputError(f"the first has {ours.members} members and the second {theirs.members}")
    left, right, shift = paired_times(ours, theirs, lead)
    members = np.arange(ours.members)
    left = left[:, None] * ours.members + members
    return left.ravel(), (right[:, None] * theirs.members + members % theirs.members).ravel(), shift


def _comparable(ours: Samples, theirs: Samples) -> tuple[Clock, Clock]:
    """Forecasts with the same leads pair by their starts, and others by the dates they are for."""
    first, second = clock_of(ours), clock_of(theirs)
    if first.leads and second.leads and first.leads.equals(second.leads):
        return replace(first, leads=None), replace(second, leads=None)
    return first.by_time("pairing by date"), second.by_time("pairing by date")


def _verifying_rows(
    forecasts: Samples, record: Samples, lead: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each forecast with the record's time that it is for. A start counts if all its leads do."""
    if lead:
        raise InputError("the forecasts have leads of their own: select one of them first")
    dates, times = forecasts.dates, clock_of(record).by_time("pairing by date")
    first_forecast = np.unique(dates.values[: forecasts.members])
    step = usual_step(first_forecast)
    if times.calendar:
        _check_steps([step / DAY, usual_step(times.values) / DAY], " days")
        wanted, offered = (stamps(clock) // _resolution(step) for clock in (dates, times))
    elif step > YEARLY and are_years(times.values):
        wanted, offered = dates.fields[0], times.values
    else:
        raise InputError("forecasts pair by their dates, and the second has none")
    complete = np.isin(wanted, offered).reshape(-1, forecasts.members).all(axis=1)
    if not complete.any():
        raise InputError(f"the records ({_spans(dates, times)}) share no whole forecast")
    rows, order = np.flatnonzero(complete.repeat(forecasts.members)), np.argsort(offered)
    return rows, order[np.searchsorted(offered, wanted[rows], sorter=order)]


def _refuse_positions(records: Sequence[Samples], clocks: Sequence[Clock]) -> None:
    """Years, and a table's times, must be matched with any times that the other record has."""
    if _how_to_pair(*clocks) != "position":
        return
    for record, own, other in zip(records, clocks, clocks[::-1], strict=True):
        written = any(TABLE_TIMES.items() <= c.attrs.items() for c in record.coords.values())
        in_years = other.calendar and are_years(own.values)
        if (written or in_years) and not _is_counter(other):
            raise InputError(
                f"the times ({_spans(*clocks)}) cannot be matched: give both dates, such as "
                "1990-06-15, at the same step. A spreadsheet's day numbers need the title 'date'"
            )


def _is_counter(clock: Clock) -> bool:
    counts = clock.values[0] in (0, 1) and (np.diff(clock.values) == 1).all()
    return clock.calendar is None and bool(counts)


def _spans(*clocks: Clock) -> str:
    return "; ".join(f"{clock.describe(0)} to {clock.describe(-1)}" for clock in clocks)


def usual_step(times: np.ndarray) -> float:
    """The mean of the steps near the median, in which the rounding of the times cancels."""
    steps = abs(np.diff(times))
    if not len(steps):
        return 0.0
    usual = np.quantile(steps, 0.5, method="lower")
    return float(steps[abs(steps - usual) <= UNEVENNESS * usual].mean())


def _how_to_pair(first: Clock, second: Clock) -> str:
    """By "date", by "number", which may be the year of a yearly date, or by "position"."""
    clocks = _with_decimal_years_dated(first, second)
    if all(clock.calendar for clock in clocks):
        return "date"
    for clock in clocks:
        if clock.calendar:
            numbered = usual_step(clock.values) > YEARLY
        else:
            numbered = bool((clock.values != np.arange(len(clock))).any())
        if not numbered:
            return "position"
    return "number"


def _with_decimal_years_dated(first: Clock, second: Clock) -> tuple[Clock, Clock]:
    calendar = first.calendar or second.calendar

    def dated(clock: Clock) -> Clock:
        if calendar and not clock.calendar and are_years(clock.values) and (clock.values % 1).any():
            return Clock.of_decimal_years(clock.values, calendar)
        return clock

    return dated(first), dated(second)


def _resolution(step: float) -> int:
    """What divides `stamps` so that they keep the year, the month, the day, or everything."""
    limits = {YEARLY: 10**10, MONTHLY: 10**8, DAILY: 10**6}
    return next((unit for shortest, unit in limits.items() if step > shortest), 1)


def _keys(
    first: Clock, second: Clock, shift: Shift, lead: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Numbers for the times of both records, and by how much those of a pair may differ."""
    how, moved = _how_to_pair(first, second), shift.of_clock(first)
    if how == "date":
        steps = [usual_step(clock.values) for clock in _with_decimal_years_dated(first, second)]
        _check_steps([step / DAY for step in steps], " days")
        ahead, behind = map(stamps, _with_decimal_years_dated(moved, second))
        return ahead // _resolution(steps[0]), behind // _resolution(steps[0]), 0
    if how == "number":
        # Such times are often rounded, as decimal years are.
        ahead, behind = (c.fields[0] if c.calendar else c.values for c in (moved, second))
        _check_steps([usual_step(ahead), usual_step(behind)], "")
        least = min(np.diff(np.sort(own * 1.0)).min(initial=np.inf) for own in (ahead, behind))
        return ahead, behind, UNEVENNESS * least if least < np.inf else 0
    if len(first) != len(second):
        raise InputError(
            f"the first has {len(first)} times and the second {len(second)}: give both dates, "
            "by which to pair them, or the same length"
        )
    return np.arange(len(first)) + lead, np.arange(len(first)), 0


def _check_steps(steps: Sequence[float], unit: str) -> None:
    if max(steps) > SAME_STEP * min(steps):
        cause = f"the first has a step of {steps[0]:.3g}{unit} and the second of {steps[1]:.3g}"
        if unit:
            raise UnequalSteps(cause, int(steps[1] < steps[0]))
        raise InputError(f"{cause}; average them to the same step")


def stamps(clock: Clock) -> np.ndarray:
    """A number for each date, which is the same in every calendar."""
    year, month, day, second = clock.fields
    return ((year * 100 + month) * 100 + day) * 10**6 + second
