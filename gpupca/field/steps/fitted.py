"""Steps that are fitted to each cell, and leave the times as they are."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpupca.errors import InputError
from gpupca.field.labels import Samples
from gpupca.field.operations.base import Fitted, Operation
from gpupca.field.operations.fitted import STANDARDIZING, GroupMeans, Variance
from gpupca.field.operations.least_squares import Functions, LeastSquares, Powers, Waves
from gpupca.field.steps.base import Record, Step
from gpupca.sources.clock import DAY, MONTH_DAYS, Clock, year_of

MONTH_LENGTHS = np.array(MONTH_DAYS["noleap"])
DATES_AT_A_TIME = 1 << 15
ONCE_A_YEAR, ONCE_A_DAY = 300 * DAY, 0.99 * DAY


@dataclass(frozen=True, kw_only=True)
class FittedApart(Step):
    """It may be fitted separately for each label of a sample dimension."""

    per: str | None = None
    labels: tuple[str, ...] = ()
    """Those that it was asked for on, in the order of their coefficients."""

    only_subtracts = True

    @property
    def apart(self) -> str:
        return f" per {self.per}" if self.per else ""

    def sets(self, record: Record) -> tuple[np.ndarray, int]:
        """Which set of coefficients each row has, and how many there are."""
        dim = record.dimension(self.per) if self.per else None
        if self.per is None or (dim is None and record.fitting):
            return np.zeros(record.rows, np.int32), 1
        own, known = record.labels[dim] if dim else (), self.labels
        if record.fitting and not set(own) <= set(known):
            known = own
        if dim is None or not set(own) <= set(known):
            has = f"{self.per} {min(set(own) - set(known))}" if dim else f"no {self.per}"
            raise InputError(
                f"the step '{self}' was fitted for {', '.join(known)}, and this data has {has}"
            )
        numbers = {label: number for number, label in enumerate(known)}
        sets = np.array([numbers[label] for label in own])[record.places_along(dim)]
        return np.tile(sets, len(record.clock)), len(known)

    def least_squares(
        self, name: str, functions: Functions, record: Record, in_base: np.ndarray | bool = True
    ) -> LeastSquares:
        sets, count = self.sets(record)
        fitted_on = _only(sets, in_base)
        samples = np.bincount(fitted_on[fitted_on >= 0], minlength=1).max()
        if record.fitting and samples <= functions.shape[1] + 1:
            call = type(self).__name__.lower()
            raise InputError(f"{call} leaves nothing of a record of {samples} samples")
        return LeastSquares(name, functions, sets, fitted_on, count)

    def with_terms(
        self, earlier: np.ndarray, functions: np.ndarray, samples: Samples
    ) -> np.ndarray:
        """`earlier`, and a constant and the `functions` for each set."""
        sets = self.sets(Record.of(samples))[0]
        in_set = sets[:, None] == np.unique(sets)
        return np.column_stack(
            [earlier, in_set[:, 1:], *(functions * own[:, None] for own in in_set.T)]
        )


@dataclass(frozen=True)
class Anomalies(FittedApart):
    by: str
    base: tuple[str | None, str | None] | None
    harmonics: int | None = None
    """Of the year, or by hour of the day. With None, each group has its own mean."""

    def __str__(self) -> str:
        base = f", base {self.base[0] or ''} to {self.base[1] or ''}" if self.base else ""
        return f"{self._title}{base}"

    @property
    def _title(self) -> str:
        harmonics = "" if self.harmonics is None else f" with {self.harmonics} harmonics"
        return f"anomalies by {self.by}{harmonics}{self.apart}"

    def operations(self, record: Record) -> list[Operation]:
        dates = record.dates
        in_base = self.in_base(dates) if record.fitting else True
        if self.harmonics is not None:
            return [self.least_squares("harmonics", self.waves(dates), record, in_base)]
        (labels, groups), (sets, count) = self.groups(dates, record.training), self.sets(record)
        labels = labels + groups * sets
        if record.fitting and np.bincount(labels).max() == 1:
            raise InputError(
                f"{self} leave nothing, since the record has each {self.by} only once: use a "
                "longer record, or no anomalies"
            )
        return [GroupMeans("climatology", labels, _only(labels, in_base), groups * count)]

    def check(self, clock: Clock) -> None:
        self.in_base(clock)

    def check_other_data(self, samples: Samples, training: Clock, fitted: Fitted) -> None:
        dates, places = samples.dates, self._coarse_groups(samples.dates, training)
        if self.harmonics is None and self.per is None and "climatology_2" not in fitted:
            known = ~np.isnan(fitted["climatology"]).all(axis=1)[places]
        else:
            known = np.isin(places, self._coarse_groups(training.valid, training))
        if not known.all():
            raise InputError(
                f"the climatology was fitted on no date like {dates.describe(int(known.argmin()))}"
            )

    def for_part_of_record(self) -> Self:
        """The base period may be among the times that are held out."""
        return replace(self, base=None)

    def removed_terms(self, earlier: np.ndarray, samples: Samples) -> np.ndarray:
        dates = samples.dates
        once_a_cycle = ONCE_A_DAY if self.by == "hour" else ONCE_A_YEAR
        if np.diff(np.unique(dates.values)).min(initial=np.inf) > once_a_cycle:
            # A season's mean of the climatology is the same in every year.
            return self.with_terms(earlier, np.empty((samples.size, 0)), samples)
        if self.harmonics is not None:
            return self.with_terms(earlier, self.waves(dates)[:], samples)
        labels, groups = self.groups(dates, dates)
        labels = labels + groups * self.sets(Record.of(samples))[0]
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
        text = f"{self._title}, base {ends[0]} to {ends[1]}"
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
        lengths = np.full(12, 30) if training.calendar == "360_day" else MONTH_LENGTHS
        starts = np.cumsum(lengths) - lengths

        def places(part: Clock) -> np.ndarray:
            _, month, day, second = part.fields
            if self.by == "hour":
                return second // 3600
            if self.by == "month":
                return month - 1
            # By date, so that March 1 is one day in all years. February 29 goes with the 28th.
            return starts[month - 1] + np.minimum(day, lengths[month - 1]) - 1

        count = {"hour": 24, "month": 12, "day": int(lengths.sum())}[self.by]
        return _in_parts(places, clock, np.int32), count

    def waves(self, clock: Clock) -> Waves:
        """A year is the calendar's mean one."""
        clock.require_dates("anomalies")
        cycles = clock.values / DAY if self.by == "hour" else clock.years_since(2000)
        return Waves(cycles, self.harmonics or 0)

    def _coarse_groups(self, clock: Clock, training: Clock) -> np.ndarray:
        """What a fit must have seen of a time. Annual harmonics bridge the days of a month."""
        if self.harmonics is not None and self.by != "hour":
            return replace(self, by="month").groups(clock, training)[0]
        return self.groups(clock, training)[0]

    def in_base(self, clock: Clock) -> np.ndarray:
        """Which of `clock.valid` lie in the base period."""
        clock = clock.valid
        clock.require_dates("anomalies")
        _require_advance(clock, "anomalies")
        if (base := self.base) is None:
            return np.ones(len(clock), bool)
        labels = self._coarse_groups(clock, clock)
        inside = _in_parts(lambda part: part.between(*base), clock, bool)
        uncovered = np.flatnonzero(~np.isin(labels, labels[inside]))
        if uncovered.size:
            raise InputError(
                f"{self}: the base period has no {self.by} like that of "
                f"{clock.describe(uncovered[0])}; the record runs from {clock.describe(0)} to "
                f"{clock.describe(-1)}"
            )
        return inside


@dataclass(frozen=True)
class Detrend(FittedApart):
    order: int = 1

    removes_trend = True

    def __str__(self) -> str:
        order = f" to order {self.order}" if self.order != 1 else ""
        return f"detrended{order}{self.apart}"

    def operations(self, record: Record) -> list[Operation]:
        times = self.times(record.dates, record.training.valid)
        return [self.least_squares("trend", Powers(times, self.order), record)]

    def removed_terms(self, earlier: np.ndarray, samples: Samples) -> np.ndarray:
        centred = samples.dates.values - samples.dates.values.mean()
        return self.with_terms(
            earlier, Powers(centred / (abs(centred).max() or 1), self.order)[:], samples
        )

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


def _only(labels: np.ndarray, in_base: np.ndarray | bool) -> np.ndarray:
    return labels if np.all(in_base) else np.where(in_base, labels, -1)


def _in_parts(function: Callable[[Clock], np.ndarray], clock: Clock, dtype: type) -> np.ndarray:
    """A clock keeps its dates' fields, which take 32 bytes for each time."""
    parts = (
        clock[start : start + DATES_AT_A_TIME] for start in range(0, len(clock), DATES_AT_A_TIME)
    )
    return np.concatenate([function(part).astype(dtype) for part in parts])


def _require_advance(clock: Clock, step: str) -> None:
    if not clock.advances:
        raise InputError(
            f"{step} needs a time axis that advances, and every sample is at {clock.describe(0)}: "
            "give the samples their dates"
        )
