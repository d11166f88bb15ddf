"""Means of many series in each year, and how well they stand for the population."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.rings.stand import by_series, checked

MEANS = ("biweight", "arithmetic")
BIWEIGHT_REACH = 9
"""Values this many median absolute deviations from the median get no weight."""
LEAST_OVERLAP = 30


def check_mean(mean: str) -> None:
    if mean not in MEANS:
        raise InputError(f"mean is {' or '.join(map(repr, MEANS))}, not {mean!r}")


def group_means(values: np.ndarray, groups: np.ndarray, size: int, mean: str) -> np.ndarray:
    """The mean of each of the groups 0 to size - 1, or NaN for an empty one."""
    depth = np.bincount(groups, minlength=size)
    if mean == "arithmetic":
        return np.bincount(groups, values, size) / np.where(depth, depth, np.nan)
    # Narrow integers are sorted in linear time.
    order = np.argsort(groups.astype(np.min_scalar_type(size)), kind="stable")
    table, rows = np.full((size, depth.max()), np.inf), np.arange(size)
    skipped = rows * table.shape[1] - (np.cumsum(depth) - depth)
    cells = np.arange(len(values)) + np.repeat(skipped, depth)

    def medians(numbers: np.ndarray) -> np.ndarray:
        table.ravel()[cells] = numbers
        table.sort(axis=1)
        return (table[rows, (depth - 1) // 2] + table[rows, depth // 2]) / 2

    values = values[order]
    weights = np.abs(values - np.repeat(medians(values), depth))
    weights /= np.repeat(BIWEIGHT_REACH * medians(weights) + 1e-6 * (values.mean() or 1), depth)
    weights = np.maximum(1 - weights**2, 0) ** 2
    means, starts = np.full(size, np.nan), (np.cumsum(depth) - depth)[depth > 0]
    means[depth > 0] = np.add.reduceat(weights * values, starts) / np.add.reduceat(weights, starts)
    return means


def yearly(values: np.ndarray, rows: np.ndarray, years: pd.Index, mean: str) -> pd.DataFrame:
    index = group_means(values, rows, len(years), mean)
    return pd.DataFrame({"index": index, "depth": np.bincount(rows, minlength=len(years))}, years)


def chronology(indices: pd.DataFrame, mean: str = "biweight") -> pd.DataFrame:
    """Each year's mean `index`, and the number of series behind it, `depth`."""
    check_mean(mean)
    frame, _ = checked(indices)
    values = frame.to_numpy()
    rows, columns = np.nonzero(np.isfinite(values))
    if not len(rows):
        raise InputError("there are no rings")
    return yearly(values[rows, columns], rows, frame.index, mean)


def signal_strength(
    indices: pd.DataFrame, window: int | None = None, trees: Any = None
) -> pd.DataFrame:
    """rbar and EPS: one row for the whole period, or one for each half-overlapping `window`.

    `trees` maps each series' name to its tree, or is a function that does. Cores of one tree
    are then averaged first, since they are not independent samples.
    """
    frame, years = checked(indices)
    if window is not None and not (isinstance(window, Integral) and window >= 10):
        raise InputError(f"the window is a whole number of years, at least 10, not {window!r}")
    if trees is not None:
        frame = _tree_means(frame, trees)
    first, last = int(years[0]), int(years[-1])
    length = min(window or np.inf, last - first + 1)
    starts = sorted({*range(last - int(length) + 1, first, -max(1, int(length) // 2)), first})
    values, rows = frame.to_numpy(), []
    overlap = max(3, min(LEAST_OVERLAP, round(0.6 * length)))
    for start in starts:
        part = values[slice(*np.searchsorted(years, [start, start + length]))]
        rows.append((start, int(start + length - 1), *_strength(part, overlap)))
    return pd.DataFrame(rows, columns=["first", "last", "depth", "pairs", "rbar", "eps"])


def _tree_means(frame: pd.DataFrame, trees: Callable[[Any], Any] | Any) -> pd.DataFrame:
    named = {name: trees(name) for name in frame.columns} if callable(trees) else trees
    return frame.T.groupby(by_series(named, frame.columns, "the trees").to_numpy()).mean().T


def _strength(values: np.ndarray, overlap: int) -> tuple[float, int, float, float]:
    seen = np.isfinite(values)
    depth = float(seen.sum() / max(1, seen.any(axis=1).sum()))
    long_enough = seen.sum(axis=0) >= overlap
    seen, values = seen[:, long_enough], values[:, long_enough]
    values = np.where(seen, values, 0)
    values = (values - values.sum(axis=0) / seen.sum(axis=0)) * seen
    mask, total, pairs = seen.astype(float), 0.0, 0
    # In blocks, each over its own years only, so that memory does not grow with series².
    for start in range(0, values.shape[1], 64):
        years = seen[:, start : start + 64].any(axis=1)
        b, in_b = values[years, start:], mask[years, start:]
        a, in_a = b[:, :64].T, in_b[:, :64].T
        count = np.maximum(in_a @ in_b, 1)
        sum_a, sum_b = a @ in_b, in_a @ b
        spread_a, spread_b = a**2 @ in_b - sum_a**2 / count, in_a @ b**2 - sum_b**2 / count
        usable = np.triu((count >= overlap) & (spread_a > 1e-12) & (spread_b > 1e-12), 1)
        together = (a @ b - sum_a * sum_b / count)[usable]
        total += (together / np.sqrt(spread_a[usable] * spread_b[usable])).sum()
        pairs += int(usable.sum())
    if not pairs:
        return depth, 0, np.nan, np.nan
    rbar = total / pairs
    return depth, pairs, rbar, depth * rbar / (1 + (depth - 1) * rbar) if rbar > 0 else 0.0
