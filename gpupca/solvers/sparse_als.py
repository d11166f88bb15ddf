"""An iteration of ALS on the host, in time that grows with the gaps and not with the matrix.

A row's or column's normal matrix is the complete one less the outer products at its gaps. The start
is the SVD U S Vᵀ of the matrix with zeros in its gaps, which also gives the cells' right sides S V.
"""

from typing import NamedTuple

import numpy as np

from gpupca.backend import CPU
from gpupca.solvers.normal import Ridge, pair_products, solve_ridge, unpacked
from gpupca.solvers.patchiness import patchiness_of, scatter_of

LIGHT_LEVERAGE = 0.05
"""Filling a cell's gaps and projecting it again shrinks its loadings' error by the leverage of the
gaps. Cells with more than this get their normal matrices."""


class Places(NamedTuple):
    """Of the gaps, in the order of their cells."""

    samples: np.ndarray
    cells: np.ndarray

    def estimates(self, by_sample: np.ndarray, by_cell: np.ndarray) -> np.ndarray:
        """by_sampleᵀ @ by_cell there."""
        total = np.zeros(len(self.cells))
        for series, pattern in zip(by_sample, by_cell, strict=True):
            total += series.take(self.samples) * pattern.take(self.cells)
        return total

    def projected(self, by_sample: np.ndarray, values: np.ndarray, cells: int) -> np.ndarray:
        """by_sample @ the matrix that has `values` there, and zeros elsewhere."""
        total = np.empty((len(by_sample), cells))
        for series, own in zip(by_sample, total, strict=True):
            own[:] = np.bincount(self.cells, series.take(self.samples) * values, cells)
        return total


class Loadings(NamedTuple):
    values: np.ndarray
    """terms x cells: the filled matrix, projected on the series."""
    doubt: np.ndarray
    """The covariance that the gaps add, summed over the cells, for a noise of 1."""
    persistence: float


def loadings_of(
    gaps: Places, series: np.ndarray, right: np.ndarray, penalties: np.ndarray
) -> Loadings:
    """`series` are orthonormal rows, and `right` is the observed values' projection on them."""
    cells, present = right.shape[1], series.any(axis=0)
    leverage = np.bincount(gaps.cells, (series**2).sum(axis=0)[gaps.samples], cells)
    heavy = np.flatnonzero(leverage > LIGHT_LEVERAGE)
    in_heavy = leverage[gaps.cells] > LIGHT_LEVERAGE
    doubt = (series * np.bincount(gaps.samples, ~in_heavy, series.shape[1])) @ series.T
    found, persistence = right, 1.0
    if len(heavy):
        owners = np.searchsorted(heavy, gaps.cells[in_heavy])
        complete = pair_products(CPU, series) @ present
        sums = complete[:, None] - sums_at(series, gaps.samples[in_heavy], owners, len(heavy))
        ridge = Ridge(penalties, np.zeros(len(penalties)))
        found = right.copy()
        found[:, heavy], inverse = solve_ridge(CPU, sums, right[:, heavy], ridge, None, True)
        assert inverse is not None
        if_complete = np.diag(1 / (1 + np.pad(penalties, (0, len(series) - len(penalties)))))
        doubt += unpacked(inverse.sum(axis=1, keepdims=True))[0] - len(heavy) * if_complete
        among_heavy = patchiness_of(scatter_of(CPU, sums), complete, len(penalties), sums[-1].sum())
        persistence += in_heavy.mean() * (among_heavy - 1)
    found = gaps.projected(series, gaps.estimates(series, found), cells)
    found += right
    return Loadings(found, doubt, persistence)


def sums_at(factors: np.ndarray, columns: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` owners, the sum of the `pair_products` of its `columns` of the factors.

    `owners` has one for each of those columns, in rising order.
    """
    pairs = len(factors) * (len(factors) + 1) // 2 + 1
    sums = np.zeros((pairs, count))
    for run in CPU.spans(len(columns), pairs * factors.itemsize):
        starts = np.flatnonzero(np.diff(owners[run], prepend=-1))
        products = pair_products(CPU, factors.take(columns[run], axis=1))
        sums[:, owners[run][starts]] += np.add.reduceat(products, starts, axis=1)
    return sums
