"""Correlations of many pairs of series at once, each over the years that both have.

Spearman's ranks differ from pair to pair, since the shared years do. Each series is sorted once,
into levels. Counting the levels in a pair's years then gives its ranks without another sort.
"""

import numpy as np

MISSING = 0
"""The level of a year without a value."""
LEAST_SPREAD = 1e-12
"""A series whose sum of squares is smaller is constant."""


def levels(rows: np.ndarray) -> np.ndarray:
    """1 for the least value of each row, 2 for the next larger one, and so on."""
    order = rows.argsort(axis=-1)
    ordered = np.take_along_axis(rows, order, axis=-1)
    rises = np.ones(rows.shape, bool)
    rises[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    found = np.empty(rows.shape, np.intp)
    np.put_along_axis(found, order, rises.cumsum(axis=-1), axis=-1)
    found[~np.isfinite(rows)] = MISSING
    return found


def spearman(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each row of `levels` in `a` with that in `b`; and how many years each pair shares."""
    both = (a != MISSING) & (b != MISSING)
    years = np.count_nonzero(both, axis=-1)
    return _cosines(_centred_ranks(a * both, years), _centred_ranks(b * both, years)), years


def pearson(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same of the values themselves, which are NaN where missing."""
    both = np.isfinite(a) & np.isfinite(b)
    years = np.count_nonzero(both, axis=-1)

    def centred(rows: np.ndarray) -> np.ndarray:
        rows = np.where(both, rows, 0)
        rows -= (rows.sum(axis=-1) / np.maximum(years, 1))[..., None]
        rows *= both
        return rows

    return _cosines(centred(a), centred(b)), years


def _centred_ranks(rows: np.ndarray, years: np.ndarray) -> np.ndarray:
    """Twice each rank's distance from the mean rank, and 0 where missing. Overwrites `rows`."""
    width = int(rows.max(initial=MISSING)) + 1
    # Each row counts in a range of its own.
    rows += width * np.arange(years.size).reshape(*years.shape, 1)
    counts = np.bincount(rows.reshape(-1), minlength=years.size * width).reshape(-1, width)
    counts[:, MISSING] = 0
    # Tied values share the mean of their ranks: halfway between those below and those above.
    ranks = counts.cumsum(axis=1)
    ranks *= 2
    ranks -= counts
    ranks = np.subtract(ranks, years.reshape(-1, 1), dtype=float)
    ranks[:, MISSING] = 0
    return ranks.take(rows)


def _cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NaN if either row is constant."""
    spread_a, spread_b = np.vecdot(a, a), np.vecdot(b, b)
    varies = np.minimum(spread_a, spread_b) > LEAST_SPREAD
    return np.vecdot(a, b) / np.where(varies, np.sqrt(spread_a * spread_b), np.nan)
