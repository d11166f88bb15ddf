"""The variance that a field's observations leave open, and the share of it that each mode has.

A gap's estimate lacks three things: the noise, the error of its sample's factors, and the error of
its cell's loadings. For the filled matrix X, its error E, and a mode with the singular value s, the
series u and the pattern v, the complete field's s² is expected to be larger by |E v|² + |Eᵀ u|².
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpupca.backend import CPU
from gpupca.engine.survey import Survey
from gpupca.field.operations.base import TimeMap
from gpupca.field.working import DeviceConstants, WorkingPanel
from gpupca.solvers import normal
from gpupca.solvers.als import LowRank
from gpupca.solvers.normal import Regressed

PRIOR_COUNT = 5
"""A cell's noise is taken from the other cells as far as from this many values of its own."""
MOST_INFLATION = 5
"""Of the residuals at fitted points, to estimate those elsewhere."""
DRAWS = 64
"""Of errors that are sent through steps such as seasons. They give a variance within a fifth."""


class Inflation(NamedTuple):
    """How the true variances of the errors exceed the model's own."""

    scores: float
    loadings: float
    shared: float
    """The part of the mean of the scores' variances that every sample gets."""
    eigenvalues: float
    """The part of the inflated variances that reaches the eigenvalues."""
    in_step: float
    """Where a mode has one sign in the gaps, as winter does, its loadings there are extrapolated.
    Their variance grows by this times the squared cosine of its series and the series' errors."""
    lasting: float
    """Under gaps that last, the scores are all too large or all too small, which does not average
    out of an eigenvalue. This multiplies `OpenVariance.lasting_share` to give that part."""


NO_INFLATION = Inflation(1, 1, 0, 1, 0, 0)


class OfModes(NamedTuple):
    """What is open in some modes of the filled field, in sums of squares."""

    squares: np.ndarray
    """What each mode lacks in all."""
    scores: np.ndarray
    """samples x modes: the variance of each score, for a given pattern."""
    loadings: np.ndarray
    """The variance of each pattern times its singular value, summed over the cells."""
    unmodelled: np.ndarray
    """1 for a mode that the gap model lacks, and 0 for one that it holds the most part of."""


@dataclass(frozen=True, eq=False)
class OpenVariance:
    """Its modes are the gap model's, and its samples are those before any `time_maps`."""

    series: np.ndarray
    """samples x modes."""
    loadings: np.ndarray
    ridge: np.ndarray
    """The penalties of a complete sample."""
    of_series: np.ndarray
    """The covariance that its gaps add to each sample's factors, packed."""
    of_loadings: np.ndarray
    """The same for the loadings, summed over the cells."""
    noise: np.ndarray
    """Each cell's variance about the model."""
    cell_gaps: np.ndarray
    sample_gaps: np.ndarray
    """How many values each cell lacks, and each sample."""
    cell_cover: np.ndarray
    sample_cover: np.ndarray
    """The share of its values that each has."""
    loading_shares: np.ndarray
    """How `of_loadings` falls on the cells."""
    scale: np.ndarray
    """What has multiplied each cell."""
    inflation: Inflation = NO_INFLATION
    time_maps: tuple[TimeMap, ...] = ()
    left: float = 1.0
    """The share of a series' random errors that the steps' regressions leave in it."""

    @classmethod
    def of(
        cls,
        survey: Survey,
        found: LowRank,
        regressed: Regressed,
        residuals: np.ndarray,
        unexplained: float,
    ) -> "OpenVariance":
        """`residuals` are each cell's sum of squares about the model.

        `unexplained` is by how much the observed values' squares exceed the model's there.
        """
        assert regressed.inverse is not None
        (samples, cells), counts, rank = survey.shape, survey.cell_counts, len(found.open_loadings)
        cell_gaps = (samples - counts) * survey.cells
        sample_gaps = (cells - survey.sample_counts) * survey.samples
        loadings = found.by_cell[:rank].astype(float, copy=False)
        ridge = (
            found.sample_ridge.fixed + found.sample_ridge.counted * found.doubts[survey.cells].sum()
        )
        if_complete = np.linalg.pinv(loadings @ loadings.T + np.diag(ridge), hermitian=True)
        of_series = regressed.inverse - if_complete[normal.pairs(rank)][:, None]
        of_series *= found.noise * (sample_gaps > 0)
        # Where weak modes have shrunk too far, the observed values show more than the fit's noise.
        level = max(found.noise, (unexplained + residuals.sum()) / counts.sum() - found.noise)
        # The product of both factors' errors is like more noise.
        both = float(normal.as_form(found.open_loadings) @ of_series.sum(axis=1))
        noise = _noise(survey, residuals, level + max(0, both) / max(1, cell_gaps.sum()))
        shares = _shares(noise * cell_gaps * found.doubts)
        factors = regressed.weights[:, :rank], loadings, ridge
        gaps = cell_gaps, sample_gaps, counts / samples, survey.sample_counts / cells
        return cls(
            *factors,
            of_series,
            found.open_loadings,
            noise,
            *gaps,
            shares,
            survey.scale,
        )

    @cached_property
    def by_cell(self) -> np.ndarray:
        """What each cell's sum of squares lacks."""
        of_series = normal.unpacked(self.of_series.sum(axis=1, keepdims=True))[0]
        reach = np.empty(self.loadings.shape[1])
        for cells in CPU.spans(len(reach), self.loadings[:, 0].nbytes):
            own = self.loadings[:, cells]
            reach[cells] = np.einsum("kc,kc->c", of_series @ own, own).clip(0)
        series = self.series.astype(float)
        from_loadings = max(0.0, float(((series @ self.of_loadings) * series).sum()))
        return (
            reach.sum() * _shares(reach * self.cell_gaps)
            + from_loadings * self.loading_shares
            + self.noise * self.cell_gaps
        )

    def total(self) -> float:
        """What the whole sum of squares lacks after the steps."""
        kept = self.variances_after_maps(_shares(self.sample_gaps)[:, None]).sum()
        return float(self.left * kept * self.by_cell.sum())

    def lasting_share(self) -> float:
        """How much of the samples' counts of gaps comes in spells: 0 if even, or if at random."""
        swings = self.sample_gaps - self.sample_gaps.mean()
        return float(max(0, swings[1:] @ swings[:-1]) / (self.sample_gaps @ self.sample_gaps or 1))

    def per_sample(self, present: np.ndarray) -> np.ndarray:
        """Each cell's open variance, averaged over the samples as the time maps will use them."""
        profiles = np.column_stack([_shares(self.sample_gaps), _shares(present)])
        of_gaps, of_all = self.variances_after_maps(profiles).sum(axis=0)
        return self.left * self.by_cell / present.sum() * of_gaps / of_all

    def with_scale(self, new: np.ndarray) -> "OpenVariance":
        """For the matrix of the same field whose cells have this scale."""
        if new is self.scale:
            return self
        change = np.nan_to_num(
            np.divide(new, self.scale, np.zeros(len(new)), where=self.scale != 0)
        )
        growth = float(self.loading_shares @ change**2)
        return replace(
            self,
            loadings=self.loadings * change,
            ridge=self.ridge * growth,
            of_loadings=self.of_loadings * growth,
            noise=self.noise * change**2,
            loading_shares=_shares(self.loading_shares * change**2),
            scale=new,
        )

    def of_modes(self, series: np.ndarray, patterns: np.ndarray, wide: bool) -> OfModes:
        """Both sides are orthonormal rows. `wide` means no fewer cells than samples."""
        overlaps = patterns @ self.loadings.T
        outside = (1 - ((overlaps @ self._gram_inverse) * overlaps).sum(axis=1)).clip(0)
        forms = normal.as_form(overlaps[:, :, None] * overlaps[:, None, :])
        from_series = self.variances_after_maps((forms @ self.of_series).T.clip(0))
        in_time = series @ _mapped(self.series.astype(float), self.time_maps)
        from_loadings = ((in_time @ self.of_loadings) * in_time).sum(axis=1).clip(0)

        times = self.variances_after_maps(_shares(self.sample_gaps)[:, None])
        noise = self.noise * self.cell_gaps
        noise_in_scores = times * (over_patterns(patterns, noise) * outside)
        if not wide:
            from_noise = noise_in_scores.sum(axis=0)
        else:
            # A wide field has a mode for each sample, and these share all the noise.
            from_noise = (series**2 @ times)[:, 0] * noise.sum() * outside / self.left
        squares = self.left * (from_series.sum(axis=0) + from_noise) + from_loadings
        return OfModes(
            squares, from_series + noise_in_scores, from_loadings, (2 * outside - 1).clip(0)
        )

    def cover(self, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share of each cell that was observed, and of each `present` sample after the maps."""
        lacking, whole = self.variances_after_maps(
            np.column_stack([1 - self.sample_cover, self.sample_cover > 0])
        ).T
        return self.cell_cover, np.where(present, 1 - lacking / np.where(whole, whole, 1), 0).clip(
            0
        )

    def variances_after_maps(self, variances: np.ndarray) -> np.ndarray:
        """Of errors that are independent from sample to sample, for each column."""
        if not self.time_maps:
            return variances
        draws = np.random.default_rng(0).choice([-1.0, 1.0], (len(variances), DRAWS))
        mapped = (_mapped(draws * np.sqrt(own)[:, None], self.time_maps) for own in variances.T)
        return np.column_stack([(own**2).mean(axis=1) for own in mapped])

    @cached_property
    def _gram(self) -> np.ndarray:
        return self.loadings @ self.loadings.T

    @cached_property
    def _gram_inverse(self) -> np.ndarray:
        return np.linalg.pinv(self._gram + np.diag(self.ridge), hermitian=True)


def over_patterns(patterns: np.ndarray, by_cell: np.ndarray) -> np.ndarray:
    """patterns**2 @ by_cell, without a temporary of the patterns' size."""
    return np.array([(own * by_cell) @ own for own in patterns])


def _noise(survey: Survey, residuals: np.ndarray, mean: float) -> np.ndarray:
    counts = survey.cell_counts
    # Residuals at fitted points understate those elsewhere, by the same factor as the fit's noise.
    inflation = np.clip(mean * counts.sum() / max(residuals.sum(), 1e-300), 1, MOST_INFLATION)
    # The cells' own variances set the scale, since weights and units differ.
    variances = np.nan_to_num(survey.cell_variances)
    variances[counts == 1] = np.median(variances[survey.cells])
    typical = variances * residuals.sum() / max(variances @ counts, 1e-300)
    return inflation * (residuals + PRIOR_COUNT * typical) / (counts + PRIOR_COUNT)


def _shares(amounts: np.ndarray) -> np.ndarray:
    return amounts / (amounts.sum() or 1)


def _mapped(series: np.ndarray, time_maps: tuple[TimeMap, ...]) -> np.ndarray:
    rows, columns = map(np.arange, series.shape)
    panel = WorkingPanel(DeviceConstants(CPU, series.dtype), series, rows, columns, borrowed=True)
    for time_map in time_maps:
        time_map.apply(panel)
    return panel.values
