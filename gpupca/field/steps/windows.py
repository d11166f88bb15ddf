"""Steps that slide a window along time."""

from abc import abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from gpupca.errors import InputError
from gpupca.field.operations.base import Operation
from gpupca.field.operations.time_maps import KeepRows, SlidingWindow
from gpupca.field.steps.base import Record, Step
from gpupca.settings import whole_number
from gpupca.sources.clock import Clock

LONGEST_STEP = 1.5
"""In usual time steps. A longer one is a break in the record, which no window may span."""
NYQUIST_PERIOD = 2


@dataclass(frozen=True)
class Windowed(Step):
    @property
    @abstractmethod
    def length(self) -> int: ...

    @property
    @abstractmethod
    def dated_by(self) -> int:
        """The place in the window of the sample that gives the new one its date."""

    @abstractmethod
    def weights(self) -> np.ndarray: ...

    def operations(self, record: Record) -> list[Operation]:
        unbroken, slide = (
            self._unbroken(record.clock),
            SlidingWindow(self.weights(), record.members),
        )
        if unbroken.all():
            return [slide]
        return [slide, KeepRows(record.by_member(np.where(unbroken, np.cumsum(unbroken) - 1, -1)))]

    def kept_times(self, clock: Clock) -> np.ndarray:
        return np.flatnonzero(self._unbroken(clock)) + self.dated_by

    def left_out(self, clock: Clock) -> dict[str, int]:
        return {"uncovered_times": len(clock) - len(self.kept_times(clock))}

    def _unbroken(self, clock: Clock) -> np.ndarray:
        """For each place where a window could start, whether its times follow each other."""
        steps, unbroken = np.diff(clock.values), np.zeros(0, bool)
        if len(clock) >= self.length:
            is_break = (steps < 0) | (steps > LONGEST_STEP * np.median(steps))
            breaks = np.append(0, np.cumsum(is_break))
            unbroken = breaks[self.length - 1 :] == breaks[: len(clock) - self.length + 1]
        if not unbroken.any():
            raise InputError(
                f"the step '{self}' needs {self.length} times in a row, and the record of "
                f"{len(clock)} has no such run"
            )
        return unbroken


@dataclass(frozen=True)
class Filter(Windowed):
    """Lanczos' filter (Duchon, 1979): the difference of two low-pass filters, each of gain 1."""

    shortest: float | None
    longest: float | None
    window: int

    @classmethod
    def of(cls, periods: Any, window: int | None) -> "Filter":
        ends = list(periods) if isinstance(periods, tuple | list) else []
        given = [end for end in ends if end is not None]
        valid = all(
            isinstance(end, Real) and NYQUIST_PERIOD <= float(end) < np.inf for end in given
        )
        if len(ends) != 2 or not given or not valid or sorted(set(given)) != given:
            raise InputError(
                f"periods are the shortest and the longest to keep, of at least {NYQUIST_PERIOD} "
                f"samples, as in (20, 100) or (120, None), not {periods!r}"
            )
        window = whole_number("window", 2 * round(given[-1]) + 1 if window is None else window, 3)
        if window % 2 == 0:
            raise InputError(f"window must be odd, so that it has a middle, not {window}")
        shortest, longest = (None if end is None else float(end) for end in ends)
        return cls(shortest, longest, window)

    def __str__(self) -> str:
        ends = zip(("from", "up to"), (self.shortest, self.longest), strict=True)
        periods = " ".join(f"{word} {end:g}" for word, end in ends if end)
        return f"filtered to periods {periods} with {self.window} weights"

    @property
    def length(self) -> int:
        return self.window

    @property
    def dated_by(self) -> int:
        return self.window // 2

    def weights(self) -> np.ndarray:
        passed = self._low_pass(self.shortest or NYQUIST_PERIOD)
        return passed - self._low_pass(self.longest) if self.longest else passed

    def _low_pass(self, period: float) -> np.ndarray:
        lags = np.arange(self.window) - self.dated_by
        weights = np.sinc(2 * lags / period) * np.sinc(lags / (self.dated_by + 1))
        return weights / weights.sum()


@dataclass(frozen=True)
class RemoveRecentMean(Windowed):
    last: int

    def __str__(self) -> str:
        return f"mean of the last {self.last} removed"

    @property
    def length(self) -> int:
        return self.last + 1

    @property
    def dated_by(self) -> int:
        return self.last

    def weights(self) -> np.ndarray:
        return np.append(np.full(self.last, -1 / self.last), 1)
