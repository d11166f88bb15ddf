"""A site's measured rings as flat arrays, so that no work is spent on years without a ring."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gpupca.errors import InputError

MOST_CELLS = 50_000_000
MOST_YEARS = 100_000
LARGEST_PITH_OFFSET = 10_000


def check_size(first: int, last: int, series: int) -> None:
    if last - first >= MOST_YEARS or (last - first + 1) * series > MOST_CELLS:
        raise InputError(
            f"{series} series over the years {first} to {last} are past the limit of "
            f"{MOST_YEARS:,} years and {MOST_CELLS:,} series-years; is a year mistyped?"
        )


def checked(frame: Any) -> tuple[pd.DataFrame, np.ndarray]:
    """A frame of floats in order of time, and its years as integers."""
    if isinstance(frame, pd.Series):
        frame = frame.to_frame()
    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"expected a pandas frame with years down and series across, not a "
            f"{type(frame).__name__}; gpupca.rings.read(path) makes one from a file"
        )
    for name in frame.columns:
        if str(name).strip().lower() in ("year", "years"):
            raise InputError(f"the years must be the index: use frame.set_index({name!r})")
    if frame.columns.has_duplicates:
        raise InputError(f"two series are named {frame.columns[frame.columns.duplicated()][0]!r}")
    if frame.empty:
        raise InputError("there are no rings")
    dated = isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex)
    try:
        years = np.asarray(frame.index.year if dated else frame.index, float)
        frame = frame.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"years and widths must be numbers: {error}") from error
    if not (np.abs(years) < 1e9).all() or (years % 1).any():
        raise InputError("the frame's index must hold whole years")
    if (np.diff(years) <= 0).any():
        order = np.argsort(years)
        frame, years = frame.iloc[order], years[order]
        if len(repeated := years[1:][np.diff(years) == 0]):
            raise InputError(f"the year {repeated[0]:.0f} is there twice")
    check_size(int(years[0]), int(years[-1]), frame.shape[1])
    return frame, years.astype(np.int64)


@dataclass(frozen=True, eq=False)
class Stand:
    """One entry for each ring, series after series. Series without a ring are left out."""

    template: pd.DataFrame
    years: np.ndarray
    """Of the template's rows."""
    columns: np.ndarray
    """Each series' position in the template."""
    counts: np.ndarray
    cells: np.ndarray
    """Each ring's position in the template, counted down its columns."""
    row: np.ndarray
    year: np.ndarray
    width: np.ndarray
    offsets: np.ndarray
    """The cambial age of each series' first ring."""

    @classmethod
    def of(cls, widths: Any, pith_offsets: Any = None) -> "Stand":
        frame, years = checked(widths)
        values = frame.to_numpy().T.ravel()
        cells = np.flatnonzero(values == values)
        if not len(cells):
            raise InputError("there are no rings")
        bounds = np.searchsorted(cells, np.arange(frame.shape[1] + 1) * len(years))
        columns = np.flatnonzero(np.diff(bounds))
        counts = np.diff(bounds)[columns]
        row, width = cells - np.repeat(columns * len(years), counts), values[cells]
        if width.min() < 0 or width.max() == np.inf:
            bad = np.argmax((width < 0) | np.isinf(width))
            raise InputError(
                f"series {frame.columns[cells[bad] // len(years)]!r} has the width {width[bad]:g} "
                f"in {years[row[bad]]}; use NaN for a missing value and 0 for an absent ring"
            )
        offsets = _offsets(pith_offsets, frame.columns, columns)
        return cls(frame, years, columns, counts, cells, row, years[row], width, offsets)

    @property
    def names(self) -> pd.Index:
        return self.template.columns[self.columns]

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def ends(self) -> np.ndarray:
        """The position of each series' last ring."""
        return np.cumsum(self.counts) - 1

    @cached_property
    def series(self) -> np.ndarray:
        return self.spread(np.arange(len(self.counts)))

    @property
    def births(self) -> np.ndarray:
        """The year in which each series had the cambial age 1."""
        return self.year[self.starts] - self.offsets + 1

    @cached_property
    def age(self) -> np.ndarray:
        return self.year - self.spread(self.births - 1)

    @cached_property
    def age_classes(self) -> tuple[np.ndarray, np.ndarray]:
        """The ages that occur, and each ring's position among them."""
        return classes(self.age)

    def spread(self, each: np.ndarray) -> np.ndarray:
        """From one value for each series to one for each ring."""
        return np.repeat(each, self.counts)

    def means(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts) / self.counts

    def frame(self, values: np.ndarray) -> pd.DataFrame:
        """Back in the shape of the input."""
        full = np.full(self.template.shape[::-1], np.nan)
        full.ravel()[self.cells] = values
        return pd.DataFrame(full.T, self.template.index, self.template.columns, copy=False)


def classes(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """np.unique with its inverse, without the sort, for integers in a narrow range."""
    lowest = numbers.min()
    present = np.bincount(numbers - lowest) > 0
    return np.flatnonzero(present) + lowest, (np.cumsum(present) - 1)[numbers - lowest]


def by_series(given: Any, names: pd.Index, what: str) -> pd.Series:
    """One value for each name, from a mapping, a Series, or a frame of names and values."""
    if isinstance(given, pd.DataFrame) and given.shape[1] in (1, 2):
        given = (given.set_index(given.columns[0]) if given.shape[1] == 2 else given).iloc[:, 0]
    if not isinstance(given, Mapping | pd.Series):
        raise InputError(f"give {what} by name: a dict, a Series or a frame of two columns")
    table = pd.Series(given).dropna().rename(_spelling)
    if table.index.has_duplicates:
        raise InputError(f"{what} name {table.index[table.index.duplicated()][0]!r} twice")
    if absent := [str(name) for name in names if _spelling(name) not in table.index]:
        more = f" and {len(absent) - 1} more" * (len(absent) > 1)
        raise InputError(f"{what} lack the series {absent[0]!r}{more}")
    return table[[_spelling(name) for name in names]]


def _spelling(name: Any) -> str:
    """An accent may be stored with its letter or after it."""
    return unicodedata.normalize("NFC", str(name))


def _offsets(given: Any, names: pd.Index, columns: np.ndarray) -> np.ndarray:
    if given is None:
        return np.ones(len(columns), np.int64)
    table = by_series(given, names[columns], "the pith offsets")
    offsets = pd.to_numeric(table, errors="coerce").to_numpy(float)
    valid = (offsets >= 1) & (offsets <= LARGEST_PITH_OFFSET) & (offsets == np.round(offsets))
    if not valid.all():
        raise InputError(
            f"the pith offset of {table.index[~valid][0]!r} is {table[~valid].iloc[0]}; it is the "
            f"age of the first measured ring, from 1 (pith present) to {LARGEST_PITH_OFFSET:,}"
        )
    return offsets.astype(np.int64)
