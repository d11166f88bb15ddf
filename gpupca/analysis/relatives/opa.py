"""Optimal persistence analysis (DelSole 2001, J. Atmos. Sci. 58, 1341).

With C(τ) the lagged covariance of the leading PCs at unit variance, the eigenvectors of the
symmetric part of ∫ C(τ) dτ combine the PCs. The eigenvalues are the decorrelation times.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from gpupca.analysis.relatives.bases import member_records, pcs_in_time
from gpupca.analysis.relatives.checks import real_field
from gpupca.analysis.relatives.combination import RankedResult
from gpupca.errors import InputError
from gpupca.field.labels import label_modes
from gpupca.results.timed import timed
from gpupca.settings import whole_number

METHOD = "opa"
FEWEST_PAIRS = 2
"""A covariance needs two pairs of times."""


@dataclass(frozen=True, eq=False, repr=False)
class OpaResult(RankedResult):
    """The leading PCs' part of the data = pcs @ eofs, the most persistent mode first."""

    kind = METHOD
    PATTERNS = "patterns", "optimally persistent patterns in the weighted space"
    SERIES = "series", "optimally persistent series of unit variance"
    SETTINGS = ("max_lag",)
    NUMBERS = "decorrelation_times", "variance_fraction"

    max_lag: int

    @property
    def decorrelation_times(self) -> xr.DataArray:
        """Each series' autocorrelation, integrated over the lags from 0 to `max_lag`."""
        records = member_records(self.combination.series, self.samples.members)
        times = _integrated_covariance(records, self.max_lag).diagonal()
        return label_modes(times, "decorrelation_times", long_name="decorrelation time in steps")


@timed
def opa(
    data: Any, max_lag: int, pca_modes: int = 20, *, tol: float | None = None, seed: int = 0
) -> OpaResult:
    """The combinations of the leading PCs whose decorrelation time is longest.

    Args:
        data: a Field, or anything that `open_field` takes, evenly spaced.
        max_lag: the lag up to which the autocorrelation is integrated, in time steps.
        pca_modes: how many PCs to combine, and so how many modes there are; fewer if the data's
            rank is lower.
        tol, seed: as for `eof`.

    Examples:
        >>> waves = np.cos(2 * np.pi * np.arange(2000)[:, None] / [1000, 4])
        >>> abs(opa(waves @ [[1, 1], [3, -2]], max_lag=4).decorrelation_times.values).round()
        array([4., 0.])
    """
    field, max_lag = real_field(data, METHOD), whole_number("max_lag", max_lag)
    pcs = pcs_in_time(field, pca_modes, METHOD, tol, seed)
    records = member_records(pcs.series, field.samples.members)
    times = max(map(len, records))
    if max_lag > times - FEWEST_PAIRS:
        raise InputError(f"{field.label} has {times} times, too few for a max_lag of {max_lag}")
    persistence = _integrated_covariance(records, max_lag)
    return OpaResult(pcs.basis.run, pcs.ranked_by(persistence), max_lag)


def _integrated_covariance(records: list[np.ndarray], max_lag: int) -> np.ndarray:
    """Its symmetric part, by the trapezoidal rule."""
    covariances = [_lagged_covariance(records, lag) for lag in range(max_lag + 1)]
    integral = np.trapezoid(covariances, axis=0)
    return (integral + integral.T) / 2


def _lagged_covariance(records: list[np.ndarray], lag: int) -> np.ndarray:
    """Pooled over the members. No pair of times reaches from one member into another."""
    long_enough = [own for own in records if len(own) > lag]
    products = sum(own[: len(own) - lag].T @ own[lag:] for own in long_enough)
    pairs = sum(len(own) - lag for own in long_enough)
    return np.divide(products, pairs - 1)
