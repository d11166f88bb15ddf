"""Series along the samples: their memory, and pairing two records by date."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.field.labels import Samples
from gpupca.field.steps import Anomalies, Detrend, Season, Step
from gpupca.sources.clock import DAY, EPOCH, Clock


def clock_of(samples: Samples) -> Clock:
    """Positions stand in for a time axis that was never filled in."""
    clock = samples.clock
    return clock if len(clock) < 2 or np.ptp(clock.values) else Clock(np.arange(len(clock)) * 1.0)


def successive(samples: Samples) -> np.ndarray:
    """For each sample but the last time's, whether the next time follows it without a break."""
    steps = abs(np.diff(samples.clock.values))
    return (steps <= 1.5 * np.median(steps) if len(steps) else steps > 0).repeat(samples.members)


def lag_one(samples: Samples, series: np.ndarray) -> np.ndarray:
    """The lag-1 autocorrelation of each column of samples x series, which may hold NaN."""
    series = series.astype(np.result_type(series.dtype, float))
    series = series - np.nanmean(series, axis=0)
    products = (series[: -samples.members] * series[samples.members :].conj()).real
    products = products[successive(samples)]
    scale = np.isfinite(products).sum(axis=0) * np.nanmean(abs(series) ** 2, axis=0)
    return (np.nansum(products, axis=0) / np.where(scale > 0, scale, np.inf)).clip(-0.999, 0.999)


def removed_terms(steps: Sequence[Step], samples: Samples) -> np.ndarray:
    """samples x terms: the functions of time that centring and the steps take from each cell."""
    clock, terms = samples.clock, np.ones((len(samples.clock), 1))
    if not any(isinstance(step, Season) for step in steps):
        for step in steps:
            if isinstance(step, Anomalies):
                labels = step.groups(clock, clock)[0]
                terms = np.column_stack([terms, labels[:, None] == np.unique(labels)[1:]])
    if any(isinstance(step, Detrend) for step in steps):
        centred = clock.values - clock.values.mean()
        terms = np.column_stack([terms, centred / (abs(centred).max() or 1)])
    return terms.repeat(samples.members, axis=0)


@dataclass(frozen=True)
class Shift:
    """A move along time: by calendar months, and by seconds or an undated axis' own units."""

    months: int = 0
    amount: float = 0.0

    def of_clock(self, clock: Clock) -> Clock:
        if not self.months or clock.calendar is None:
            return replace(clock, values=clock.values + self.amount)
        numbers = _months(clock)
        into = clock.values - clock.month_starts(numbers)
        start, end = (clock.month_starts(numbers + self.months + later) for later in (0, 1))
        return replace(clock, values=np.where(start + into < end, start + into, end - DAY))

    def of_samples(self, samples: Samples) -> Samples:
        """Other coordinates along time are dropped, since they would no longer be true."""
        if self == Shift() or not samples.dims:
            return samples
        time, clock = samples.dims[0], self.of_clock(samples.clock)
        coords = {name: c for name, c in samples.coords.items() if time not in c.dims}
        if clock.calendar:
            import cftime

            old = samples.coords.get(time)
            if old is not None and old.dtype.kind == "M":
                coords[time] = xr.Variable(time, clock.values.round().astype(int).astype("M8[s]"))
            else:
                coords[time] = xr.Variable(
                    time, cftime.num2date(clock.values, EPOCH, clock.calendar)
                )
        else:
            coords[time] = xr.Variable(time, clock.values)
        return replace(samples, coords=coords, clock=clock)


def paired_times(ours: Samples, theirs: Samples, lead: int) -> tuple[np.ndarray, np.ndarray, Shift]:
    """Positions along time in two records, theirs `lead` of our steps later, and that distance.

    Dates pair at the records' own resolution, so monthly means may be stamped on any day, and
    yearly ones pair by calendar year. Records without times pair by position.
    """
    clocks = first, second = clock_of(ours), clock_of(theirs)
    steps = [float(np.median(abs(np.diff(c.values)))) if len(c) > 1 else 0 for c in clocks]
    numbered = [c.calendar is None and (c.values != np.arange(len(c))).any() for c in clocks]
    yearly = [bool(c.calendar) and s > 350 * DAY for c, s in zip(clocks, steps, strict=True)]
    monthly = bool(first.calendar) and steps[0] > 27 * DAY
    shift = Shift(lead * round(steps[0] / DAY / 30.4)) if monthly else Shift(0, lead * steps[0])
    moved = (shift.of_clock(first), second)
    if first.calendar and second.calendar:
        if max(steps) > 1.2 * min(steps):
            raise InputError(
                f"one record has a step of {steps[0] / DAY:.3g} days and the other of "
                f"{steps[1] / DAY:.3g}: average them to the same step first, as .season does"
            )
        unit = 10**10 if yearly[0] else 10**8 if monthly else 10**6 if steps[0] >= DAY else 1
        keys = [_stamps(clock) // unit for clock in moved]
    elif all(n or y for n, y in zip(numbered, yearly, strict=True)):
        keys = [c.fields[0] if c.calendar else np.round(c.values, 6) for c in moved]
    elif len(first) == len(second):
        keys = [np.arange(len(first)) + lead, np.arange(len(first))]
    else:
        raise InputError(
            f"one record has {len(first)} times and the other {len(second)}: give both dates, "
            "by which to pair them, or the same length"
        )
    if any(len(np.unique(own)) < len(own) for own in keys):
        raise InputError("a time occurs twice in one of the records, so they cannot be paired")
    _, left, right = np.intersect1d(*keys, return_indices=True)
    if not len(left):
        spans = (f"{c.describe(0)} to {c.describe(-1)}" for c in clocks)
        raise InputError(f"the records ({'; '.join(spans)}) share no time at a lead of {lead}")
    if monthly and second.calendar:
        shift = Shift(int(np.median(_months(second)[right] - _months(first)[left])))
    return left, right, shift


def paired_rows(
    ours: Samples, theirs: Samples, lead: int = 0
) -> tuple[np.ndarray, np.ndarray, Shift]:
    """`paired_times` for samples. If they have no members, each of ours pairs with their one."""
    if theirs.members not in (1, ours.members):
        raise InputError(f"one record has {ours.members} members and the other {theirs.members}")
    left, right, shift = paired_times(ours, theirs, lead)
    members = np.arange(ours.members)
    left = left[:, None] * ours.members + members
    return left.ravel(), (right[:, None] * theirs.members + members % theirs.members).ravel(), shift


def _months(clock: Clock) -> np.ndarray:
    return 12 * clock.fields[0] + clock.fields[1] - 1


def _stamps(clock: Clock) -> np.ndarray:
    year, month, day, second = clock.fields
    return ((year * 100 + month) * 100 + day) * 10**6 + second
