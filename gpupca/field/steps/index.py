"""Removing each cell's regression on an index."""

from dataclasses import dataclass

import numpy as np

from gpupca.errors import InputError
from gpupca.field.labels import Samples
from gpupca.field.operations.base import Operation
from gpupca.field.operations.least_squares import LeastSquares
from gpupca.field.steps.base import Record, Step
from gpupca.sources.clock import DAY, Clock

SHORTEST_STEPS = {"year": 300 * DAY, "month": 27 * DAY, "day": 0.99 * DAY, "minute": 0}
"""Times that are at least so far apart stand for a whole year, month or day."""


@dataclass(frozen=True)
class RegressOut(Step):
    """It keeps the whole series, so that data of other dates can be projected."""

    name: str
    times: tuple[float, ...]
    calendar: str | None
    series: tuple[tuple[float | None, ...], ...]
    """One or several indices, with None where a value is missing."""

    only_subtracts = True
    commutes_with_means = False

    def __str__(self) -> str:
        return f"{self.name} regressed out"

    def __repr__(self) -> str:
        return f"<{self}>"

    def operations(self, record: Record) -> list[Operation]:
        values = self.at(record.dates)
        if record.fitting and not np.ptp(values, axis=0).all():
            raise InputError(f"{self.name} is constant at these times, so it explains nothing")
        if record.fitting and record.rows < len(self.series) + 2:
            raise InputError(f"regress_out leaves nothing of a record of {record.rows} samples")
        one_group = np.zeros(record.rows, np.int8)
        return [LeastSquares("regression", values, one_group, one_group, 1)]

    def check(self, clock: Clock) -> None:
        self.at(clock.valid)

    def removed_terms(self, earlier: np.ndarray, samples: Samples) -> np.ndarray:
        values = self.at(samples.dates)
        values -= values.mean(axis=0)
        return np.column_stack([earlier, values / abs(values).max(axis=0).clip(1e-300)])

    def at(self, dates: Clock) -> np.ndarray:
        """dates x indices. Two monthly records may be stamped on different days of the month."""
        own = Clock(np.array(self.times), self.calendar)
        values = np.array(self.series, float).T
        wanted, offered = self._keys(dates, own)
        order = np.argsort(offered)
        found = order[np.searchsorted(offered[order], wanted).clip(max=len(order) - 1)]
        lacking = (offered[found] != wanted) | np.isnan(values[found]).any(axis=1)
        if lacking.any():
            raise InputError(
                f"{self.name} has no value for {dates.describe(int(lacking.argmax()))}: it runs "
                f"from {own.describe(0)} to {own.describe(-1)}; select times that it has first"
            )
        return values[found]

    def _keys(self, dates: Clock, own: Clock) -> list[np.ndarray]:
        """Numbers that are equal for times that belong together."""
        if dates.calendar is None and own.calendar is None:
            return [dates.values, own.values]
        dates.require_dates(f"regressing out {self.name}")
        ours = _resolution(dates)
        if own.calendar is None and ours in ("year", None):
            return [dates.fields[0], own.values]
        theirs = _resolution(own) if own.calendar else "year"
        if ours not in (theirs, None):
            raise InputError(
                f"the field has a value each {ours}, and {self.name} each {theirs}; resample the "
                "finer one first"
            )
        parts = list(SHORTEST_STEPS).index(theirs or "minute") + 1
        places = np.array([13 * 32 * 86400, 32 * 86400, 86400, 1])[:parts]
        return [places @ clock.fields[:parts] for clock in (dates, own)]


def _resolution(clock: Clock) -> str | None:
    steps = np.diff(np.unique(clock.values))
    if not steps.size:
        return None
    return next(name for name, least in SHORTEST_STEPS.items() if steps.min() >= least)
