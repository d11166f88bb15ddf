"""The steps that a user can ask for, and what each means on a given calendar."""

import calendar
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gpupca.errors import InputError
from gpupca.sources.clock import DAY, MONTH_DAYS, Clock, year_of

INITIALS = "JFMAMJJASOND"
MONTH_NAMES = [name.lower() for name in calendar.month_name[1:]]
MONTH_LENGTHS = np.array(MONTH_DAYS["noleap"])
MONTH_COVERAGE = 0.8
"""The share of its samples that a month of daily data needs to count towards a season."""


@dataclass(frozen=True)
class Anomalies:
    by: str
    base: tuple[str | None, str | None] | None

    def __str__(self) -> str:
        base = f", base {self.base[0] or ''} to {self.base[1] or ''}" if self.base else ""
        return f"anomalies by {self.by}{base}"

    def describe(self, clock: Clock) -> str:
        """With the part of the base period that the record has."""
        clock = clock.valid
        if not self.base or not (inside := clock.between(*self.base)).any():
            return str(self)
        used = Clock(np.unique(clock.values[inside]), clock.calendar)
        ends = [used.describe(i).split()[0] for i in (0, -1)]
        if np.diff(used.values).min(initial=np.inf) > 27 * DAY:
            ends = [end.rpartition("-")[0] for end in ends]
        text = f"anomalies by {self.by}, base {ends[0]} to {ends[1]}"
        years = np.unique(used.fields[0])
        first, last = (
            year_of(asked) if asked else year
            for asked, year in zip(self.base, years[[0, -1]], strict=True)
        )
        if len(years) <= last - first:
            text += f" ({len(years)} of the {last - first + 1} years asked for)"
        return text

    def groups(self, clock: Clock, training: Clock) -> tuple[np.ndarray, int]:
        """Each time's place in the climatology, and the climatology's length."""
        clock.require_dates("anomalies")
        _, month, day, _ = clock.fields
        if self.by == "month":
            return month - 1, 12
        # By date, so that March 1 is the same day in every year. February 29 goes with the 28th.
        lengths = np.full(12, 30) if training.calendar == "360_day" else MONTH_LENGTHS
        starts = np.cumsum(lengths) - lengths
        return starts[month - 1] + np.minimum(day, lengths[month - 1]) - 1, int(lengths.sum())

    def in_base(self, clock: Clock) -> np.ndarray:
        """Which of `clock.valid` lie in the base period."""
        clock = clock.valid
        clock.require_dates("anomalies")
        _require_advance(clock, "anomalies")
        labels, _ = self.groups(clock, clock)
        inside = clock.between(*(self.base or (None, None)))
        uncovered = np.flatnonzero(~np.isin(labels, labels[inside]))
        if uncovered.size:
            raise InputError(
                f"{self}: the base period has no {self.by} like that of "
                f"{clock.describe(uncovered[0])}; the record runs from {clock.describe(0)} to "
                f"{clock.describe(-1)}"
            )
        return inside


@dataclass(frozen=True)
class Detrend:
    def __str__(self) -> str:
        return "detrended"

    def times(self, clock: Clock, training: Clock) -> np.ndarray:
        """Years, or the axis' own units, from the middle of the training record."""
        _require_advance(training, "detrend")
        if training.calendar is None and clock.calendar is not None:
            raise InputError("the trend was fitted without dates, so it cannot be put on dates")
        if training.calendar is None:
            return clock.values - training.values.mean()
        clock.require_dates("removing the fitted trend")
        year = int(training[[len(training) // 2]].fields[0, 0])
        return clock.years_since(year) - training.years_since(year).mean()


@dataclass(frozen=True)
class Standardize:
    def __str__(self) -> str:
        return "standardized"


@dataclass(frozen=True)
class Season:
    months: tuple[int, ...]

    @classmethod
    def parse(cls, months: str | int | Sequence[int]) -> "Season":
        text = months if isinstance(months, str) else ",".join(map(str, np.atleast_1d(months)))
        text = text.strip()
        starts = [i for i in range(12) if (INITIALS * 2).startswith(text.upper(), i)]
        named = [i + 1 for i, name in enumerate(MONTH_NAMES) if name.startswith(text.lower())]
        if re.fullmatch(r"\d+(\s*,\s*\d+)*", text):
            numbers = [int(part) for part in text.split(",")]
        elif len(starts) == 1:
            numbers = [(starts[0] + i) % 12 + 1 for i in range(len(text))]
        else:
            numbers = named if len(text) >= 3 else []
        run = [(numbers[0] - 1 + i) % 12 + 1 for i in range(len(numbers))] if numbers else None
        if numbers != run or len(numbers) > 12:
            raise InputError(
                f"a season is a run of months, like 'DJF', 'March' or [11, 12, 1], not {months!r}"
            )
        return cls(tuple(numbers))

    def __str__(self) -> str:
        initials = "".join(INITIALS[month - 1] for month in self.months)
        return f"{initials if len(initials) > 1 else MONTH_NAMES[self.months[0] - 1].title()} means"

    def groups(self, clock: Clock) -> tuple[np.ndarray, np.ndarray, int]:
        """Each time's complete season or -1, its month in that, and how many are incomplete."""
        clock = clock.by_time("a season")
        clock.require_dates("a season")
        year, month, _, _ = clock.fields
        length = len(self.months)
        place = (month - self.months[0]) % 12
        inside = place < length
        firsts, season = np.unique((12 * year + month - 1 - place)[inside], return_inverse=True)
        counts = np.zeros((len(firsts), length))
        np.add.at(counts, (season, place[inside]), 1)
        complete = counts.all(axis=1)
        gaps = np.diff(np.unique(clock.values))
        step = np.median(gaps) if gaps.size else 31 * DAY
        if step < 25 * DAY and len(firsts):
            edges = clock.month_starts(firsts[:, None] + np.arange(length + 1))
            complete &= (counts >= np.floor(MONTH_COVERAGE * np.diff(edges) / step)).all(axis=1)
            complete &= clock.values.min() - edges[:, 0] < step
            complete &= edges[:, -1] - clock.values.max() <= step * 1.001
        if not complete.any():
            raise InputError(
                f"{self}: the record from {clock.describe(0)} to {clock.describe(-1)} holds no "
                "season with all of its months"
            )
        labels = np.full(len(clock), -1)
        labels[inside] = np.where(complete, np.cumsum(complete) - 1, -1)[season]
        return labels, place, int((~complete).sum())


@dataclass(frozen=True)
class Keep:
    """A selection in time that follows other steps, which therefore see the whole record."""

    runs: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, positions: np.ndarray) -> "Keep":
        runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
        return cls(tuple((int(run[0]), int(run[-1]) + 1) for run in runs))

    def __str__(self) -> str:
        return f"{sum(stop - start for start, stop in self.runs)} times selected"

    def labels(self, clock: Clock) -> np.ndarray:
        positions = np.concatenate([np.arange(*run) for run in self.runs])
        labels = np.full(len(clock), -1)
        labels[positions] = np.arange(len(positions))
        return labels


Step = Anomalies | Detrend | Standardize | Season | Keep
KINDS = {kind.__name__.lower(): kind for kind in (Anomalies, Detrend, Standardize, Season, Keep)}


def _require_advance(clock: Clock, step: str) -> None:
    if not clock.advances:
        raise InputError(
            f"{step} needs a time axis that advances, and every sample is at {clock.describe(0)}: "
            "give the samples their dates"
        )


def surviving_times(labels: np.ndarray) -> np.ndarray:
    """For each new time, the old one that gives it its date: the middle one of its group."""
    members = np.flatnonzero(labels >= 0)
    sizes = np.bincount(labels[members])
    return members[np.argsort(labels[members], kind="stable")][np.cumsum(sizes) - (sizes + 1) // 2]


def step_to_json(step: Step) -> dict[str, Any]:
    return {"step": type(step).__name__.lower(), **asdict(step)}


def step_from_json(stored: dict[str, Any]) -> Step:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return KINDS[stored["step"]](**{k: frozen(v) for k, v in stored.items() if k != "step"})
