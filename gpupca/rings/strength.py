"""How well a site's series stand for the population: rbar, EPS and SSS, as dplR defines them."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from gpupca.errors import InputError
from gpupca.rings.cores import found_trees
from gpupca.rings.correlation import levels, pearson, spearman
from gpupca.rings.stand import by_series, checked

CORRELATIONS = ("spearman", "pearson")
LEAST_OVERLAP = 30
BATCH_VALUES = 30_000
"""Pairs of series are correlated in batches of this many values, which stay in the cache."""


def signal_strength(
    indices: pd.DataFrame,
    window: int | None = None,
    trees: Any = None,
    correlation: str = "spearman",
) -> pd.DataFrame:
    """rbar and EPS: one row for the whole period, or one for each half-overlapping `window`.

    `trees` maps each series' name to its tree, or is a function that does, or is "auto" to find
    them from the names and the rings. Cores of one tree are not independent samples, so `rbar` is
    then the effective one of Cook and Kairiukstis (1990). Without it each series is a tree.
    """
    frame, years = checked(indices)
    if window is not None and not (isinstance(window, Integral) and window >= 10):
        raise InputError(f"the window is a whole number of years, at least 10, not {window!r}")
    if correlation not in CORRELATIONS:
        raise InputError(f"the correlation is 'spearman' or 'pearson', not {correlation!r}")
    tree, values = tree_numbers(trees, frame), frame.to_numpy()
    depth = tree_depth(values, tree)
    # dplR takes an index of 0, which is an absent ring, as missing.
    values = np.where(values == 0, np.nan, values)
    first, last = int(years[0]), int(years[-1])
    length = int(min(window or np.inf, last - first + 1))
    overlap = max(3, min(LEAST_OVERLAP, round(0.6 * length)))
    rows = []
    for start in sorted({*range(last - length + 1, first, -max(1, length // 2)), first}):
        own = slice(*np.searchsorted(years, [start, start + length]))
        mean_depth = depth[own].sum() / max(1, np.count_nonzero(depth[own]))
        row = {"first": start, "last": start + length - 1, "depth": mean_depth}
        row |= statistics(values[own], tree, overlap, correlation)
        rows.append(row | {"eps_at_depth": _eps(mean_depth, row["rbar"])})
    return pd.DataFrame(rows)


def subsample_signal_strength(indices: pd.DataFrame, trees: Any = None) -> pd.Series:
    """In each year, how well its trees stand for all the site's (Wigley and others, 1984)."""
    frame, _ = checked(indices)
    tree, values = tree_numbers(trees, frame), frame.to_numpy()
    rbar = positive_rbar(signal_strength(frame, trees=trees)["rbar"][0], "SSS")
    total = len(set(tree[np.isfinite(values).any(axis=0)]))
    depth = tree_depth(values, tree)
    sss = effective_depth(depth, rbar) / effective_depth(total, rbar)
    return pd.Series(sss, frame.index, name="sss")


def positive_rbar(rbar: float, purpose: str) -> float:
    if np.isnan(rbar):
        raise InputError(f"{purpose} needs rbar, but no two trees share enough years to give one")
    if rbar <= 0:
        raise InputError(f"{purpose} needs a common signal, but rbar is {rbar:.2f}")
    return min(rbar, 1 - 1e-12)


def effective_depth(depth: Any, rbar: float) -> Any:
    """How many independent series would have a mean as steady as that of these correlated ones."""
    return depth / (1 + (depth - 1) * rbar)


def tree_numbers(trees: Any, indices: pd.DataFrame) -> np.ndarray:
    """For each series, the number of its tree. Without `trees`, each series is one."""
    names = indices.columns
    if trees is None:
        return np.arange(len(names))
    if isinstance(trees, str) and trees == "auto":
        return found_trees(indices)
    if callable(trees):
        trees = {name: trees(name) for name in names}
    return pd.factorize(by_series(trees, names, "the trees"))[0]


def tree_depth(values: np.ndarray, tree: np.ndarray) -> np.ndarray:
    """The number of trees in each year."""
    present = np.zeros((tree.max() + 1, len(values)), bool)
    for number, seen in zip(tree, np.isfinite(values).T, strict=True):
        present[number] |= seen
    return present.sum(axis=0)


def statistics(
    values: np.ndarray, tree: np.ndarray, overlap: int, correlation: str
) -> dict[str, Any]:
    """Over all pairs of columns that share `overlap` years."""
    one, other, r = _correlated_pairs(values, overlap, correlation)
    within = tree[one] == tree[other]
    counted = np.union1d(tree[one[~within]], tree[other[~within]])
    rbar_within, rbar_between = _mean(r[within]), _mean(r[~within])
    rbar = rbar_between
    if within.any():
        cores = np.bincount(tree[np.union1d(one[within], other[within])], minlength=len(tree))
        noise_left = _mean(1 / np.maximum(cores[counted], 1))
        rbar = rbar_between / (rbar_within + (1 - rbar_within) * noise_left)
    return {
        "pairs": len(r),
        "rbar": rbar,
        "eps": _eps(len(counted), rbar),
        "trees": len(counted),
        "rbar_total": _mean(r),
        "rbar_within": rbar_within,
        "rbar_between": rbar_between,
    }


def _correlated_pairs(values: np.ndarray, overlap: int, correlation: str) -> list[np.ndarray]:
    """The two columns of each pair, and their correlation."""
    seen = np.isfinite(values)
    columns = np.flatnonzero(seen.sum(axis=0) >= overlap)
    series, correlate = np.ascontiguousarray(values.T[columns]), pearson
    if correlation == "spearman":
        series, correlate = levels(series), spearman
    found = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for one, other, starts, length in _overlapping_pairs(seen[:, columns], overlap):
        stretches = sliding_window_view(series, length, axis=1)
        starts = np.minimum(starts, len(values) - length)
        r, years = correlate(stretches[one, starts], stretches[other, starts])
        usable = np.isfinite(r) & (years >= overlap)
        found.append((columns[one[usable]], columns[other[usable]], r[usable]))
    return [np.concatenate(part) for part in zip(*found, strict=True)]


def _overlapping_pairs(
    seen: np.ndarray, overlap: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, int]]:
    """Batches of pairs of columns, with the row where each pair meets and the longest meeting.

    In a long chronology most pairs never meet, and cost nothing here.
    """
    if seen.shape[1] < 2:
        return
    columns = np.argsort(seen.argmax(axis=0))
    starts, ends = seen[:, columns].argmax(axis=0), len(seen) - seen[::-1, columns].argmax(axis=0)
    reaches = np.searchsorted(starts, ends - overlap, "right")
    later = [np.arange(i + 1, reach) for i, reach in enumerate(reaches)]
    one, other = np.repeat(np.arange(len(columns)), list(map(len, later))), np.concatenate(later)
    lengths = np.minimum(ends[one], ends[other]) - starts[other]
    waiting = np.argsort(-lengths)
    while len(waiting):
        length = int(lengths[waiting[0]])
        batch, waiting = np.split(waiting, [BATCH_VALUES // length + 1])
        yield columns[one[batch]], columns[other[batch]], starts[other[batch]], length


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def _eps(trees: float, rbar: float) -> float:
    if rbar <= 0:
        return 0.0
    return min(rbar * effective_depth(trees, min(rbar, 1)), 1.0)
