"""Redundancy analysis (von Storch and Zwiers 1999, section 14.4), or reduced-rank regression.

With Z the predictor's leading PCs at unit variance, and Y the target's as they are, the singular
vectors of their cross-covariance combine each. A squared singular value is the target's variance
that a mode explains.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from gpupca.analysis.relatives.bases import whitened
from gpupca.analysis.relatives.cca import CcaResult
from gpupca.analysis.relatives.combination import Combination
from gpupca.analysis.relatives.paired import MOST_DEFAULT_PCS, paired_pcs
from gpupca.errors import InputError
from gpupca.field.labels import label_modes
from gpupca.results.timed import timed

METHOD = "rda"


@dataclass(frozen=True, eq=False, repr=False)
class RdaResult(CcaResult):
    """The predictor is the left side, and the target the right. All series have unit variance.

    The left series are uncorrelated, and the right patterns are orthogonal.
    """

    kind = METHOD
    PATTERNS = "redundancy patterns in the weighted space"
    SERIES = "redundancy variates of unit variance"
    NUMBERS = ("redundancy",)

    @property
    def redundancy(self) -> xr.DataArray:
        """The share of the target's whole variance that each left series explains."""
        explained = (self.correlations.values * self.right.lengths) ** 2
        shares = explained / self.right.basis.total
        return label_modes(shares, "redundancy", long_name="explained share of the target")

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"redundancy": self.redundancy.values.tolist()}


@timed
def rda(
    predictor: Any,
    target: Any,
    modes: int | None = None,
    pca_modes: int | tuple[int, int] | None = None,
    *,
    lag: int = 0,
    tol: float | None = None,
    seed: int = 0,
) -> RdaResult:
    """The series from one field's leading PCs that explain most of another field's variance.

    Args:
        predictor, target: each a Field, or anything that `open_field` takes. They are aligned by
            time.
        modes: left out, it is 5, or as many as the PCs allow.
        pca_modes: how many PCs of each field to use, or a count for each; fewer if a field's
            rank is lower. Left out, it is 20 of the target and, as for `cca`, one of the
            predictor for every 10 samples, up to 20.
        lag: pair each of the predictor's times with the target's this many steps later.
        tol, seed: as for `eof`.

    Examples:
        >>> causes = np.random.default_rng(0).normal(size=(100, 4))
        >>> rda(causes, causes[:, :2] @ [[1, 2], [3, 4]]).redundancy.values.sum().round(6)
        np.float64(1.0)
    """
    # The target's PCs keep their variances, so its weak ones add little by chance.
    pcs = paired_pcs(predictor, target, modes, pca_modes, lag, METHOD, tol, seed, MOST_DEFAULT_PCS)
    samples = pcs.left.samples.size
    if pcs.left.modes >= samples - 1:
        raise InputError(
            f"{pcs.run.input}: {pcs.left.modes} PCs of {samples} samples explain any target "
            f"perfectly; the predictor's pca_modes must be at most {samples - 2}"
        )
    white, whitening = whitened(pcs.left.scores)
    left_turn, _, right_turn = np.linalg.svd(white.T @ pcs.right.scores)
    kept = np.arange(pcs.modes)
    left = Combination.filtered(pcs.left, whitening @ left_turn)[kept]
    right = Combination.filtered(pcs.right, right_turn.T)[kept]
    signs = left.positive_turns()
    right = right.scaled(signs * np.sqrt(right.variances))
    return RdaResult(pcs.run, left.scaled(signs), right, int(lag), pcs.shift)
