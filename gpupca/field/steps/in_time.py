"""Steps that make new times from the old."""

import calendar
import re
from collections.abc import Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Season(Step):
    months: tuple[int, ...]

    averages_times = True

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

    def operations(self, record: Record) -> list[Operation]:
        seasons, months, _ = self.groups(record.clock)
        rows = record.by_member(seasons)
        parts = rows * len(self.months) + months.repeat(record.members)
        return [AverageRows(rows, np.where(rows < 0, -1, parts))]

    def kept_times(self, clock: Clock) -> np.ndarray:
        return middle_times(self.groups(clock)[0])

    def would_average(self, clock: Clock) -> bool:
        return bool(clock.calendar) and len(clock) > np.ptp(clock.fields[0]) + 1

    def describe(self, clock: Clock) -> str:
        incomplete = self.groups(clock)[2]
        return f"{self} ({incomplete} incomplete left out)" if incomplete else str(self)

    def removed_terms(self, earlier: np.ndarray, samples: Samples) -> np.ndarray:
        """A climatology has become a constant, which is among the terms already."""
        return earlier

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
class Keep(Step):
    """A selection in time that follows other steps, which therefore see the whole record."""

    runs: tuple[tuple[int, int], ...]

    mixes_times = False
    is_selection = True

    @classmethod
    def of(cls, positions: np.ndarray) -> "Keep":
        runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
        return cls(tuple((int(run[0]), int(run[-1]) + 1) for run in runs))

    def __str__(self) -> str:
        return f"{sum(stop - start for start, stop in self.runs)} times selected"

    def operations(self, record: Record) -> list[Operation]:
        kept, labels = self.kept_times(record.clock), np.full(len(record.clock), -1)
        labels[kept] = np.arange(len(kept))
        return [KeepRows(record.by_member(labels))]

    def kept_times(self, clock: Clock) -> np.ndarray:
        return np.concatenate([np.arange(*run) for run in self.runs])

    def removed_terms(self, earlier: np.ndarray, samples: Samples) -> np.ndarray:
        return earlier


def middle_times(labels: np.ndarray) -> np.ndarray:
    """For each new time, the old one that gives it its date: the middle one of its group."""
    members = np.flatnonzero(labels >= 0)
    sizes = np.bincount(labels[members])
    return members[np.argsort(labels[members], kind="stable")][np.cumsum(sizes) - (sizes + 1) // 2]
