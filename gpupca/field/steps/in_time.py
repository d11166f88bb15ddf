"""Steps that make new times from the old."""

import calendar
import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpupca.errors import InputError
from gpupca.field.labels import Samples
from gpupca.field.operations.base import Operation
from gpupca.field.operations.time_maps import AverageRows, KeepRows
from gpupca.field.steps.base import Record, Step
from gpupca.sources.clock import DAY, Clock

INITIALS = "JFMAMJJASOND"
MONTH_NAMES = [name.lower() for name in calendar.month_name[1:]]
MONTH_COVERAGE = 0.8
"""The share of its samples that a month of daily data needs to count towards a season."""
SHORTER_THAN_A_MONTH = 25 * DAY


class Period(NamedTuple):
    adjective: str
    shortest: float
    longest: float
    """The time steps of a record that has one sample in each."""


PERIODS = {
    "day": Period("daily", 0.99 * DAY, 1.01 * DAY),
    "month": Period("monthly", SHORTER_THAN_A_MONTH, 32 * DAY),
    "year": Period("annual", 300 * DAY, 367 * DAY),
}


class Periods(NamedTuple):
    labels: np.ndarray
    """Each time's complete period, or -1."""
    parts: np.ndarray
    """Its month in that. A cell needs an observation in each."""
    incomplete: int


@dataclass(frozen=True)
class PeriodMeans(Step):
    """Means of the complete periods, each dated by its middle sample."""

    averages_times = True

    @abstractmethod
    def groups(self, clock: Clock) -> Periods: ...

    def operations(self, record: Record) -> list[Operation]:
        periods = self.groups(record.clock)
        rows, parts = record.by_member(periods.labels), periods.parts.repeat(record.members)
        parts = rows * (parts[rows >= 0].max() + 1) + parts
        return [AverageRows(rows, np.where(rows < 0, -1, parts))]

    def kept_times(self, clock: Clock) -> np.ndarray:
        return middle_times(self.groups(clock).labels)

    def describe(self, clock: Clock) -> str:
        incomplete = self.groups(clock).incomplete
        return f"{self} ({incomplete} incomplete left out)" if incomplete else str(self)

    def left_out(self, clock: Clock) -> dict[str, int]:
        return {"incomplete_periods": self.groups(clock).incomplete}

    def removed_terms(self, earlier: np.ndarray, samples: Samples) -> np.ndarray:
        """The means of a climatology or a trend are again one, and so among the terms already."""
        return earlier

    def _runs_of_months(self, clock: Clock, place: np.ndarray, length: int, name: str) -> Periods:
        """`place` counts each time's month from the first of its run."""
        inside, step = place < length, usual_step(clock)
        firsts, run = np.unique((clock.months - place)[inside], return_inverse=True)
        counts = np.zeros((len(firsts), length))
        np.add.at(counts, (run, place[inside]), 1)
        complete = counts.min(axis=1) > 0
        if step < SHORTER_THAN_A_MONTH and len(firsts):
            edges = clock.month_starts(firsts[:, None] + np.arange(length + 1))
            complete &= (counts >= np.floor(MONTH_COVERAGE * np.diff(edges) / step)).all(axis=1)
            complete &= clock.values.min() - edges[:, 0] < step
            complete &= edges[:, -1] - clock.values.max() <= step * 1.001
        labels = np.full(len(clock), -1)
        labels[inside] = self._numbered(complete, clock, name)[run]
        return Periods(labels, place, int((~complete).sum()))

    def _numbered(self, complete: np.ndarray, clock: Clock, name: str) -> np.ndarray:
        if not complete.any():
            raise InputError(
                f"{self}: the record from {clock.describe(0)} to {clock.describe(-1)} holds no "
                f"{name}"
            )
        return np.where(complete, np.cumsum(complete) - 1, -1)


@dataclass(frozen=True)
class Season(PeriodMeans):
    months: tuple[int, ...]

    @classmethod
    def parse(cls, months: str | int | Sequence[int]) -> "Season":
        numbers = month_numbers(months)
        run = [(numbers[0] - 1 + i) % 12 + 1 for i in range(len(numbers))] if numbers else None
        if numbers != run or len(numbers) > 12:
            raise InputError(
                f"a season is a run of months, like 'DJF', 'March' or [11, 12, 1], not {months!r}"
            )
        return cls(tuple(numbers))

    def __str__(self) -> str:
        initials = "".join(INITIALS[month - 1] for month in self.months)
        return f"{initials if len(initials) > 1 else MONTH_NAMES[self.months[0] - 1].title()} means"

    def would_average(self, clock: Clock) -> bool:
        return bool(clock.calendar) and len(clock) > np.ptp(clock.fields[0]) + 1

    def groups(self, clock: Clock) -> Periods:
        clock = _dated(clock, "a season")
        place = (clock.fields[1] - self.months[0]) % 12
        return self._runs_of_months(clock, place, len(self.months), "season with all of its months")


@dataclass(frozen=True)
class Resample(PeriodMeans):
    to: str

    def __post_init__(self) -> None:
        if not isinstance(self.to, str) or self.to not in PERIODS:
            raise InputError(f"resample takes 'day', 'month' or 'year', not {self.to!r}")

    def __str__(self) -> str:
        return f"{PERIODS[self.to].adjective} means"

    def would_average(self, clock: Clock) -> bool:
        return bool(clock.calendar) and usual_step(clock) < PERIODS[self.to].shortest

    def groups(self, clock: Clock) -> Periods:
        clock, name = _dated(clock, "resampling"), f"complete {self.to}"
        step, whole = usual_step(clock), np.zeros(len(clock), int)
        if len(clock) > 1 and step > PERIODS[self.to].longest:
            raise InputError(f"{self} need at least a sample a {self.to}, and these are fewer")
        if self.to == "month" or (self.to == "year" and step >= PERIODS["year"].shortest):
            return self._runs_of_months(clock, whole, 1, name)
        if self.to == "year":
            return self._runs_of_months(clock, clock.fields[1] - 1, 12, name)
        # Any missing hour would leave a part of the daily cycle in the mean.
        days = 32 * clock.months + clock.fields[2]
        _, day, counts = np.unique(days, return_inverse=True, return_counts=True)
        complete = counts >= np.floor(DAY / step + 0.01)
        return Periods(self._numbered(complete, clock, name)[day], whole, int((~complete).sum()))


@dataclass(frozen=True)
class KeepTimes(Step):
    mixes_times = False

    def operations(self, record: Record) -> list[Operation]:
        kept, labels = self.kept_times(record.clock), np.full(len(record.clock), -1)
        assert kept is not None
        labels[kept] = np.arange(len(kept))
        if np.array_equal(kept, np.arange(len(labels))):
            return []
        return [KeepRows(record.by_member(labels))]

    def removed_terms(self, earlier: np.ndarray, samples: Samples) -> np.ndarray:
        return earlier


@dataclass(frozen=True)
class Months(KeepTimes):
    """Unlike a selection of dates, it holds for other data too."""

    months: tuple[int, ...]

    @classmethod
    def parse(cls, months: Any) -> "Months":
        if isinstance(months, tuple) and len(months) == 2:
            ends = [month_numbers(end) for end in months]
            numbers = ends[0] + ends[1] if len(ends[0]) == len(ends[1]) == 1 else []
            if numbers and max(numbers) <= 12:
                count = (numbers[1] - numbers[0]) % 12 + 1
                numbers = [(numbers[0] - 1 + i) % 12 + 1 for i in range(count)]
        else:
            each = [month_numbers(own) for own in np.atleast_1d(months).tolist()]
            numbers = [number for own in each for number in own] if all(each) else []
        if not numbers or not set(numbers) <= set(range(1, 13)):
            raise InputError(f"months are like 'DJF', 'March', [1, 7] or (11, 3), not {months!r}")
        return cls(tuple(dict.fromkeys(numbers)))

    def __str__(self) -> str:
        return f"{', '.join(MONTH_NAMES[month - 1][:3].title() for month in self.months)} kept"

    def kept_times(self, clock: Clock) -> np.ndarray:
        clock = _dated(clock, "selecting months")
        kept = np.flatnonzero(np.isin(clock.fields[1], self.months))
        if not kept.size:
            raise InputError(
                f"{self}: the record from {clock.describe(0)} to {clock.describe(-1)} has no such "
                "month"
            )
        return kept


@dataclass(frozen=True)
class Keep(KeepTimes):
    """A selection in time that follows other steps, which therefore see the whole record."""

    runs: tuple[tuple[int, int], ...]

    is_selection = True

    @classmethod
    def of(cls, positions: np.ndarray) -> "Keep":
        runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
        return cls(tuple((int(run[0]), int(run[-1]) + 1) for run in runs))

    def __str__(self) -> str:
        return f"{sum(stop - start for start, stop in self.runs)} times selected"

    def kept_times(self, clock: Clock) -> np.ndarray:
        return np.concatenate([np.arange(*run) for run in self.runs])


def month_numbers(months: str | int | Sequence[int]) -> list[int]:
    """From initials, a name or numbers. Empty if it is none of those."""
    text = months if isinstance(months, str) else ",".join(map(str, np.atleast_1d(months)))
    text = text.strip()
    if re.fullmatch(r"\d+(\s*,\s*\d+)*", text):
        return [int(part) for part in text.split(",")]
    starts = [i for i in range(12) if (INITIALS * 2).startswith(text.upper(), i)]
    if len(starts) == 1:
        return [(starts[0] + i) % 12 + 1 for i in range(len(text))]
    named = [i + 1 for i, name in enumerate(MONTH_NAMES) if name.startswith(text.lower())]
    return named if len(text) >= 3 else []


def usual_step(clock: Clock) -> float:
    """A single time is taken for a month's."""
    steps = np.diff(np.unique(clock.values))
    return float(np.median(steps)) if steps.size else 31 * DAY


def _dated(clock: Clock, purpose: str) -> Clock:
    clock = clock.by_time(purpose)
    clock.require_dates(purpose)
    return clock


def middle_times(labels: np.ndarray) -> np.ndarray:
    """For each new time, the old one that gives it its date: the middle one of its group."""
    members = np.flatnonzero(labels >= 0)
    sizes = np.bincount(labels[members])
    return members[np.argsort(labels[members], kind="stable")][np.cumsum(sizes) - (sizes + 1) // 2]
