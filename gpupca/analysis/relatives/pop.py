"""Principal oscillation patterns: the normal modes of a first-order model of the leading PCs."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from gpupca.analysis.relatives.bases import leading_pcs
from gpupca.analysis.relatives.checks import real_field, require_even_steps, require_no_holes
from gpupca.analysis.relatives.combination import Combination, WaveResult
from gpupca.errors import InputError
from gpupca.field.labels import label_modes
from gpupca.results.archive import Reader, Writer
from gpupca.results.base import Run
from gpupca.results.footprint import WAVES
from gpupca.results.modes import Modes, mode_positions
from gpupca.results.rendering import Rendering
from gpupca.results.reports import write_numbers
from gpupca.results.timed import timed

METHOD = "pop"
WORST_CONDITION = 1e10
"""Of the patterns. Beyond it, their adjoints keep too few digits."""


@dataclass(frozen=True, eq=False, repr=False)
class PopResult(WaveResult):
    """The leading PCs' part of the data = coefficients @ patterns.

    Modes are ordered by variance. The two of a conjugate pair are neighbours, and the one whose
    phase rises with time comes first.
    """

    kind = METHOD
    PATTERNS = "patterns", "oscillation patterns of unit length in the weighted space"
    SERIES = "coefficients", "coefficients of the oscillation patterns"

    factors: np.ndarray
    """What one time step multiplies each coefficient by."""

    @property
    def coefficients(self) -> xr.DataArray:
        """Another name for `series`."""
        return self.series

    @property
    def eigenvalues(self) -> xr.DataArray:
        """The eigenvalues of the propagator over one time step."""
        return label_modes(self.factors, "eigenvalues", long_name="eigenvalues of the propagator")

    @property
    def periods(self) -> xr.DataArray:
        """In time steps, the same for both of a pair; infinite for a mode that only decays."""
        with np.errstate(divide="ignore"):
            periods = 2 * np.pi / abs(np.angle(self.factors))
        return label_modes(periods, "periods", long_name="period in time steps")

    @property
    def damping_times(self) -> xr.DataArray:
        """The e-folding time in steps; negative for a mode that grows."""
        with np.errstate(divide="ignore"):
            times = 1 / np.log(1 / abs(self.factors))
        return label_modes(times, "damping_times", long_name="e-folding time in time steps")

    @property
    def partners(self) -> xr.DataArray:
        """The number of each mode's conjugate, which for a real mode is its own."""
        numbers = np.arange(1, self.modes + 1) + np.sign(self.factors.imag).astype(int)
        return label_modes(numbers, "partners", long_name="number of the conjugate mode")

    def reconstruction(
        self, modes: Modes = None, *, pcs: Any = None, anomalies: bool = False
    ) -> Rendering:
        """As for other results. Naming one mode of a conjugate pair brings in both."""
        if modes is not None:
            chosen = mode_positions(modes, self.modes)
            modes = np.union1d(chosen + 1, self.partners.values[chosen]).tolist() or 0
        return self.combination.rendering(modes, pcs, anomalies)

    def summary(self) -> dict[str, Any]:
        return self._summary(
            periods=self.periods.values,
            damping_times=self.damping_times.values,
            standard_deviations=np.sqrt(self.combination.variances),
        )

    def write(self, writer: Writer) -> None:
        super().write(writer)
        write_numbers(writer, self.eigenvalues, self.periods, self.damping_times, self.partners)

    @classmethod
    def read(cls, reader: Reader) -> Self:
        factors = reader.array("eigenvalues", ["mode"])
        return cls(Run.read(reader), Combination.read(reader), factors)


@timed
def pop(data: Any, pca_modes: int = 10, *, tol: float | None = None, seed: int = 0) -> PopResult:
    """Fit x(t + 1) = x(t) A + noise to the leading PCs, and return the eigenmodes of A.

    Args:
        data: a Field, or anything that `open_field` takes, evenly spaced.
        pca_modes: how many PCs to model, and so how many modes there are; fewer if the data's
            rank is lower.
        tol, seed: as for `eof`.

    Examples:
        >>> wave = np.cos(np.arange(240)[:, None] * np.pi / 6 - np.arange(8))
        >>> pop(wave, pca_modes=2).periods.values.round(3)
        array([12., 12.])
    """
    field = real_field(data, METHOD)
    require_even_steps(field, METHOD)
    basis = leading_pcs(field, pca_modes, "pca_modes", tol, seed, footprint=WAVES)
    require_no_holes(field, ~np.isnan(basis.scores[:, 0]), METHOD)
    deviations, members = np.sqrt(basis.variances), field.samples.members
    scores = basis.scores / deviations
    if (pairs := len(scores) - members) <= basis.modes:
        raise InputError(
            f"{field.label}: a model of {basis.modes} PCs fits any {pairs} time steps exactly; "
            f"pca_modes must be under {pairs}"
        )
    propagator = np.linalg.lstsq(scores[:-members], scores[members:], rcond=None)[0]
    factors, vectors = (part.astype(complex) for part in np.linalg.eig(propagator.T))
    if np.linalg.cond(vectors) > WORST_CONDITION:
        raise InputError(f"{field.label}: two oscillation patterns coincide; change pca_modes")
    modes = Combination(
        basis, np.linalg.inv(vectors.T) / deviations[:, None], vectors.T * deviations
    )
    modes = modes.scaled(modes.positive_turns() / modes.lengths)
    # LAPACK lists each pair together, the positive frequency first.
    leaders = np.arange(len(factors)) - (factors.imag < 0)
    variances = (modes.variances * np.where(factors.imag, 2, 1))[leaders]
    order = np.argsort(-variances, kind="stable")
    return PopResult(basis.run, modes[order], factors[order])
