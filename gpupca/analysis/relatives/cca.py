"""Canonical correlation analysis of two fields' leading PCs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.analysis.relatives.bases import whitened
from gpupca.analysis.relatives.combination import Combination
from gpupca.analysis.relatives.paired import PairedResult, paired_pcs
from gpupca.errors import InputError
from gpupca.field.labels import Labelled
from gpupca.results.modes import Modes, mode_positions
from gpupca.results.projection import How
from gpupca.results.rendering import Layer, Rendering
from gpupca.results.timed import timed

METHOD = "cca"


@dataclass(frozen=True, eq=False, repr=False)
class CcaResult(PairedResult):
    """The series have unit variance, and the patterns are the fields' covariances with them."""

    kind = METHOD
    PATTERNS = "canonical patterns in the weighted space"
    SERIES = "canonical variates of unit variance"

    def predict(self, data: Any, modes: Modes = None, **as_in_project: Any) -> Labelled:
        """The right field that goes with left data, labelled with the times `lag` steps later.

        It is in the right field's units, with its mean. A climatology or trend that was removed
        from the right field stays out.
        """
        return self.prediction(data, modes, **as_in_project).labelled()

    def prediction(self, data: Any, modes: Modes = None, **as_in_project: Any) -> Rendering:
        """What `predict` computes; its `save` streams to a file."""
        chosen, target = mode_positions(modes, self.modes), self.right.basis
        samples, series = self.left.series_of(data, How(**as_in_project))
        series = series[:, chosen] * self.correlations.values[chosen]
        maps = target.preparation.in_data_units(self.right.patterns[chosen])
        mean = target.preparation.mean()

        def compute(rows: slice, layers: Sequence[int]) -> list[np.ndarray]:
            return [series[rows] @ maps + mean]

        if bool(samples.clock.calendar) == bool(self.left.basis.samples.clock.calendar):
            samples = self.shift.of_samples(samples)
        return Rendering(samples, target.space, [Layer("", target.patterns.dtype)], compute)

    def summary(self) -> dict[str, Any]:
        return self._summary(
            pca_modes=[self.left.basis.modes, self.right.basis.modes],
            correlations=self.correlations.values,
            left_variance_fraction=self.left.lengths**2 / self.left.basis.total,
            right_variance_fraction=self.right.lengths**2 / self.right.basis.total,
        )


@timed
def cca(
    left: Any,
    right: Any,
    modes: int | None = None,
    pca_modes: int | tuple[int, int] | None = None,
    *,
    lag: int = 0,
    tol: float | None = None,
    seed: int = 0,
) -> CcaResult:
    """The pairs of series, one from each field's leading PCs, that correlate best.

    Args:
        left, right: each a Field, or anything that `open_field` takes. They are aligned by time.
        modes: left out, it is 5, or as many as the PCs allow.
        pca_modes: how many PCs of each field to use, or a count for each; fewer if a field's
            rank is lower. Left out, it is one for every 10 samples, up to 20, or `modes` if that
            is more.
        lag: pair each left time with the right one this many steps later.
        tol, seed: as for `eof`.

    Examples:
        >>> left = np.random.default_rng(0).normal(size=(100, 4))
        >>> cca(left, left[:, :2] @ [[1, 2], [3, 4]]).correlations.values.round(6)
        array([1., 1.])
    """
    pcs = paired_pcs(left, right, modes, pca_modes, lag, METHOD, tol, seed)
    first, second, samples = pcs.left, pcs.right, pcs.left.samples.size
    if first.modes + second.modes >= samples:
        raise InputError(
            f"{pcs.run.input}: {first.modes} and {second.modes} PCs of {samples} samples correlate "
            f"perfectly whatever the data; pca_modes must be at most {(samples - 1) // 2}"
        )
    (white, whitening), (other, its_whitening) = whitened(first.scores), whitened(second.scores)
    turn, _, its_turn = np.linalg.svd(white.T @ other)
    left_modes = Combination.filtered(first, whitening @ turn)[np.arange(pcs.modes)]
    right_modes = Combination.filtered(second, its_whitening @ its_turn.T)[np.arange(pcs.modes)]
    signs = left_modes.positive_turns()
    sides = left_modes.scaled(signs), right_modes.scaled(signs)
    return CcaResult(pcs.run, *sides, int(lag), pcs.shift)
