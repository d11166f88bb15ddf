"""Independent component analysis of the leading PCs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from gpupca.analysis.relatives.bases import leading_pcs, whitened
from gpupca.analysis.relatives.checks import real_field
from gpupca.analysis.relatives.combination import Combination, CombinedResult
from gpupca.analysis.request import DEFAULT_MODES
from gpupca.errors import ConvergenceError, InputError
from gpupca.field.labels import label_modes
from gpupca.results.footprint import Footprint
from gpupca.results.timed import timed

METHOD = "ica"
GAUSSIAN_CONTRAST = 0.374567207491438
"""The mean of log cosh over a standard normal variable."""
FIXED_POINT_STEPS = 40
MOST_ROUNDS = 200
TOLERANCE = 1e-7
FOOTPRINT = Footprint(series=16, patterns=6)
"""The ascent holds the sources and several functions of them, in double precision."""


@dataclass(frozen=True, eq=False, repr=False)
class IcaResult(CombinedResult):
    """The leading PCs' part of the data = sources @ patterns. Modes are ordered by variance."""

    kind = METHOD
    PATTERNS = "patterns", "mixing patterns in the weighted space"
    SERIES = "sources", "independent components of unit variance"
    NUMBERS = "variance_fraction", "kurtosis"

    @property
    def sources(self) -> xr.DataArray:
        """Another name for the independent `series`."""
        return self.series

    @property
    def variance_fraction(self) -> xr.DataArray:
        """Each mode's share of the whole field's variance."""
        shares = self.combination.lengths**2 / self.combination.basis.total
        return label_modes(shares, "variance_fraction", long_name="share of the total variance")

    @property
    def kurtosis(self) -> xr.DataArray:
        """Sources whose excess kurtosis is near 0 may be Gaussian, and such do not separate."""
        squares = self.combination.series.astype(float) ** 2
        excess = np.nanmean(squares**2, axis=0) / np.nanmean(squares, axis=0) ** 2 - 3
        return label_modes(excess, "kurtosis", long_name="excess kurtosis of each source")


@timed
def ica(
    data: Any, modes: int | None = None, *, tol: float | None = None, seed: int = 0
) -> IcaResult:
    """Turn the leading PCs into the series that are as far from Gaussian as possible.

    Args:
        data: a Field, or anything that `open_field` takes.
        modes: how many PCs to unmix. Left out, it is 10, or as many as the data allow.
        tol: as for `eof`.
        seed: of the random start.

    Examples:
        >>> mixed = np.random.default_rng(0).laplace(size=(500, 2)) @ [[1, 2, 0], [1, 0, 1]]
        >>> ica(mixed).sources.shape
        (500, 2)
    """
    field = real_field(data, METHOD)
    count = DEFAULT_MODES if modes is None else modes
    basis = leading_pcs(field, count, "modes", tol, seed, sharp=False, footprint=FOOTPRINT)
    if modes is not None and basis.modes < modes:
        raise InputError(
            f"{field.label}: {modes} modes were asked for, and the data's rank is {basis.modes}"
        )
    white, whitening = whitened(basis.scores[~np.isnan(basis.scores[:, 0])])
    sources = Combination.filtered(basis, whitening @ _unmixing(white, seed))
    sources = sources.scaled(sources.positive_turns())
    return IcaResult(basis.run, sources[np.argsort(-sources.lengths, kind="stable")])


def _unmixing(white: np.ndarray, seed: int) -> np.ndarray:
    """The rotation of white series at which FastICA, with the contrast log cosh, is at rest."""
    count = white.shape[1]
    white = white * np.sqrt(len(white) / (len(white) - 1))
    turn = _orthogonal(np.random.default_rng(seed).standard_normal((count, count)))
    for _ in range(FIXED_POINT_STEPS):
        slopes = np.tanh(white @ turn)
        curvatures = 1 - np.einsum("tm,tm->m", slopes, slopes) / len(white)
        turn, last = _orthogonal(white.T @ slopes / len(white) - turn * curvatures), turn
        if abs(abs(last.T @ turn) - np.eye(count)).max() < TOLERANCE:
            return turn
    return _climbed(white, turn)


def _climbed(white: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """FastICA can wander for ever among nearly Gaussian sources. An ascent cannot."""
    from scipy.optimize import minimize

    identity, upper = np.eye(len(turn)), np.triu_indices(len(turn), 1)

    def resolvent(angles: np.ndarray) -> np.ndarray:
        """R such that 2R - I is a rotation: Cayley's transform."""
        skew = np.zeros_like(identity)
        skew[upper] = angles
        return np.linalg.inv(identity - skew + skew.T)

    def loss(angles: np.ndarray, series: np.ndarray) -> tuple[float, np.ndarray]:
        inverse = resolvent(angles)
        sources = series @ (2 * inverse - identity)
        contrasts = np.logaddexp(sources, -sources).mean(axis=0) - np.log(2) - GAUSSIAN_CONTRAST
        slope = series.T @ np.tanh(sources) * np.sign(contrasts) / len(series)
        slope = 2 * inverse.T @ slope @ inverse.T
        return -abs(contrasts).sum(), (slope.T - slope)[upper]

    options = {"maxiter": 100, "gtol": TOLERANCE / 10, "ftol": 0, "maxcor": 30}
    for _ in range(MOST_ROUNDS):
        start = np.zeros(len(upper[0]))
        found = minimize(loss, start, (white @ turn,), "L-BFGS-B", jac=True, options=options)
        turn = turn @ (2 * resolvent(found.x) - identity)
        if abs(found.jac).max() < TOLERANCE:
            return turn
    raise ConvergenceError("ICA did not settle: the sources are too near Gaussian; ask for fewer")


def _orthogonal(matrix: np.ndarray) -> np.ndarray:
    return np.matmul(*np.linalg.svd(matrix)[::2])
