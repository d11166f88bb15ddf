"""Steps that are fitted to each cell, and leave the times as they are."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpupca.errors import InputError
from gpupca.field.labels import Samples
from gpupca.field.operations.base import Fitted, Operation
from gpupca.field.operations.fitted import STANDARDIZING, GroupMeans, Trend, Variance
from gpupca.field.steps.base import Record, Step
from gpupca.sources.clock import DAY, MONTH_DAYS, Clock, year_of

MONTH_LENGTHS = np.array(MONTH_DAYS["noleap"])
ONCE_A_YEAR = 300 * DAY


@dataclass(frozen=True)
class Anomalies(Step):
    by: str
    base: tuple[str | None, str | None] | None

    only_subtracts = True

    def __str__(self) -> str:
        base = f", base {self.base[0] or ''} to {self.base[1] or ''}" if self.base else ""
        return f"anomalies by {self.by}{base}"

    def operations(self, record: Record) -> list[Operation]:
        labels, groups = self.groups(record.dates, record.training)
        if not record.fitting:
            return [GroupMeans("climatology", labels, labels, groups)]
        if np.bincount(labels).max() == 1:
            raise InputError(
                f"{self} leave nothing, since the record has each {self.by} only once: use a "
                "longer record, or no anomalies"
            )
        in_base = np.where(self.in_base(record.dates), labels, -1)
        return [GroupMeans("climatology", labels, in_base, groups)]

    def check(self, clock: Clock) -> None:
        self.in_base(clock)

    def check_other_data(self, samples: Samples, training: Clock, fitted: Fitted) -> None:
        dates, known = samples.dates, ~np.isnan(fitted["climatology"]).all(axis=1)
        unknown = np.flatnonzero(~known[self.groups(dates, training)[0]])
        if unknown.size:
            raise InputError(
                f"the climatology was fitted on no date like {dates.describe(unknown[0])}"
            )

    def for_part_of_record(self) -> Self:
        """The base period may be among the times that are held out."""
        return replace(self, base=None)

    def removed_terms(self, earlier: np.ndarray, samples: Samples) -> np.ndarray:
        dates = samples.dates
        if np.diff(np.unique(dates.values)).min(initial=np.inf) > ONCE_A_YEAR:
            # A season's mean of the climatology is the same in every year.
            return earlier
        labels = self.groups(dates, dates)[0]
        return np.column_stack([earlier, labels[:, None] == np.unique(labels)[1:]])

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
class Detrend(Step):
    only_subtracts = removes_trend = True

    def __str__(self) -> str:
        return "detrended"

    def operations(self, record: Record) -> list[Operation]:
        times = self.times(record.dates, record.training.valid)
        if record.fitting and record.rows < 3:
            raise InputError("detrend leaves nothing of a record of two samples")
        return [Trend("trend", times)]

    def removed_terms(self, earlier: np.ndarray, samples: Samples) -> np.ndarray:
        centred = samples.dates.values - samples.dates.values.mean()
        return np.column_stack([earlier, centred / (abs(centred).max() or 1)])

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
class Standardize(Step):
    mixes_times = False
    scales_cells = True

    def __str__(self) -> str:
        return "standardized"

    def operations(self, record: Record) -> list[Operation]:
        return [GroupMeans.of_all(record.rows), Variance(STANDARDIZING)]

    def before_cell_map(self) -> Step:
        return StandardizeOldCells()

    def removed_terms(self, earlier: np.ndarray, samples: Samples) -> np.ndarray:
        return earlier


@dataclass(frozen=True)
class StandardizeOldCells(Standardize):
    """Before a map of the cells, which scales them as they are read. Only the mean is left."""

    scales_cells = False

    def operations(self, record: Record) -> list[Operation]:
        return [GroupMeans.of_all(record.rows)]


def _require_advance(clock: Clock, step: str) -> None:
    if not clock.advances:
        raise InputError(
            f"{step} needs a time axis that advances, and every sample is at {clock.describe(0)}: "
            "give the samples their dates"
        )
