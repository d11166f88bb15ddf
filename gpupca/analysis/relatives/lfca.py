"""Low-frequency component analysis (Wills et al. 2018, Geophys. Res. Lett. 45, 2487).

With Z the leading PCs at unit variance, and L a low-pass filter, the eigenvectors of the covariance
of L Z combine the PCs. The eigenvalues are the ratios of low-frequency to total variance.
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
from gpupca.results.footprint import Footprint
from gpupca.results.timed import timed
from gpupca.settings import real_number

METHOD = "lfca"
FOOTPRINT = Footprint(series=26, patterns=6)
"""The filter pads the PCs and transforms them, in double precision."""
SHORTEST_PERIOD = 2
"""In samples: that of the Nyquist frequency."""
PUBLISHED_REACH, PUBLISHED_CUTOFF = 100, 120
"""The authors' filter reaches 100 samples to each side, for a cutoff of 120. It could not resolve
a longer cutoff, so there it grows in proportion."""


@dataclass(frozen=True, eq=False, repr=False)
class LfcaResult(RankedResult):
    """The leading PCs' part of the data = pcs @ eofs, the slowest mode first."""

    kind = METHOD
    PATTERNS = "patterns", "low-frequency patterns in the weighted space"
    SERIES = "series", "low-frequency components of unit variance"
    SETTINGS = ("cutoff",)
    NUMBERS = "ratios", "variance_fraction"

    cutoff: float

    @property
    def ratios(self) -> xr.DataArray:
        """The share of each component's variance that lies at periods above the cutoff."""
        slow = _slow_covariance(self.combination.series, self.samples.members, self.cutoff)
        # The filter's ripple can lift the ratio of a wholly slow component just above 1.
        ratios = slow.diagonal().clip(max=1)
        return label_modes(ratios, "ratios", long_name="low-frequency over total variance")


@timed
def lfca(
    data: Any, cutoff: float, pca_modes: int = 30, *, tol: float | None = None, seed: int = 0
) -> LfcaResult:
    """The combinations of the leading PCs with the largest share of low-frequency variance.

    Args:
        data: a Field, or anything that `open_field` takes, evenly spaced.
        cutoff: the shortest period that counts as slow, in time steps.
        pca_modes: how many PCs to combine, and so how many modes there are; fewer if the data's
            rank is lower.
        tol, seed: as for `eof`.

    Examples:
        >>> waves = np.cos(2 * np.pi * (np.arange(600)[:, None] + 0.5) / [200, 10])
        >>> lfca(waves @ [[1, 1], [3, -2]], cutoff=50).ratios.values.round(1)
        array([1., 0.])
    """
    field = real_field(data, METHOD)
    cutoff = real_number("cutoff", cutoff, above=SHORTEST_PERIOD)
    times = len(field.samples.clock)
    if cutoff > times:
        raise InputError(
            f"{field.label} has {times} times, too few for a cutoff of {cutoff:g} time steps"
        )
    pcs = pcs_in_time(field, pca_modes, METHOD, tol, seed, FOOTPRINT)
    slowness = _slow_covariance(pcs.series, field.samples.members, cutoff)
    return LfcaResult(pcs.basis.run, pcs.ranked_by(slowness), cutoff)


def _slow_covariance(series: np.ndarray, members: int, cutoff: float) -> np.ndarray:
    slow = np.vstack([_low_pass(own, cutoff) for own in member_records(series, members)])
    return np.atleast_2d(np.cov(slow, rowvar=False))


def _low_pass(record: np.ndarray, cutoff: float) -> np.ndarray:
    """As published: the linear trend passes whole, and the rest is mirrored at both ends."""
    reach = round(PUBLISHED_REACH * max(1, cutoff / PUBLISHED_CUTOFF))
    lags = np.arange(-reach, reach + 1)
    lanczos = 2 / cutoff * np.sinc(2 * lags / cutoff) * np.sinc(lags / reach)
    line = np.linalg.qr(np.vander(np.linspace(-1, 1, len(record)), 2))[0]
    trend = line @ (line.T @ record)
    mirrored = np.pad(record - trend, [(reach, reach), (0, 0)], "symmetric")
    # The convolution wraps around only within the mirrored ends, which are cut off.
    length = len(mirrored)
    spectra = np.fft.rfft(mirrored, axis=0) * np.fft.rfft(lanczos, length)[:, None]
    return trend + np.fft.irfft(spectra, length, axis=0)[2 * reach :]
