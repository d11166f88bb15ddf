"""A field's regression on some series, and its correlation with them, from the data itself.

Each cell uses the samples at which it and the series both have a value.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpupca.backend import Array
from gpupca.contracts.costs import Demand, Pricing, Shape
from gpupca.contracts.panel import ByCell, BySample, Panel, Product
from gpupca.engine.matrix import Matrix

BYTES_PER_MAP_VALUE = 80
"""Measured: ten arrays in double precision."""
LEAST_PAIRS = 3
"""Any two points lie on a line."""
ROUND_OFF = 1e-6
"""A variance under this share of the mean square is what single precision left of none."""


@dataclass(frozen=True, eq=False)
class Moments:
    """About each cell's own means. NaN where it has too few values."""

    covariances: np.ndarray
    series_variances: np.ndarray
    """Both series x cells."""
    cell_variances: np.ndarray
    pairs: np.ndarray

    @property
    def slopes(self) -> np.ndarray:
        return self.covariances / self.series_variances

    @property
    def correlations(self) -> np.ndarray:
        """NaN for constant cells."""
        varying = np.where(self.cell_variances > 0, self.cell_variances, np.nan)
        return (self.covariances / np.sqrt(self.series_variances * varying)).clip(-1, 1)


def moments_of(matrix: Matrix, series: np.ndarray) -> Moments:
    """In one pass. `series` is samples x series, with NaN in the rows to leave out."""
    used, count = ~np.isnan(series[:, :1]), series.shape[1]
    series = np.nan_to_num(series - np.nanmean(series, axis=0, dtype=float))
    # Series of any size must be squared in the matrix's precision.
    sizes = abs(series).max(axis=0).clip(np.finfo(float).tiny)
    terms = np.hstack([used, series / sizes, (series / sizes) ** 2])
    outputs = matrix.sweep(_sums, BySample(terms), count)
    of_terms, of_values, squares = (np.asarray(matrix.device.get(own).T, float) for own in outputs)
    pairs = np.where(of_terms[0] >= LEAST_PAIRS, of_terms[0], np.nan)
    # In place, since each array is as large as several maps.
    for sums in (of_terms, of_values, squares):
        sums /= pairs
    (series_means, series_variances), means = np.split(of_terms[1:], 2), of_values[0]
    least = ROUND_OFF * series_variances
    series_variances -= series_means**2
    series_variances[~(series_variances > least)] = np.nan
    cell_variances = squares - means**2
    cell_variances[cell_variances <= ROUND_OFF * squares] = 0
    covariances = (of_values[1:] - means * series_means) * sizes[:, None]
    return Moments(covariances, series_variances * sizes[:, None] ** 2, cell_variances, pairs)


def with_room_for_maps(price: Pricing, maps: int) -> Pricing:
    """With memory for the sums of `moments_of`, and for what is made of them."""

    def dearer(shape: Shape) -> list[Demand]:
        room = BYTES_PER_MAP_VALUE * maps * shape.cells
        return [replace(own, shared_bytes=own.shared_bytes + room) for own in price(shape)]

    return dearer


def _sums(panel: Panel, terms: Array, count: int) -> tuple[Any, ...]:
    """By cell: of the terms where it is observed, of its values times them, and of its squares."""
    xp, values = panel.device.xp, panel.values
    if panel.observed is None:
        of_terms = terms.sum(axis=0, keepdims=True)
    else:
        of_terms = panel.observed.T.astype(terms.dtype) @ terms
    return (
        ByCell(xp.broadcast_to(of_terms, (values.shape[1], terms.shape[1]))),
        ByCell(Product(values.T, terms[:, : 1 + count])),
        ByCell(terms[:, 0] @ (values * values)),
    )
