"""The scores of a prepared field on fitted patterns, in one pass if it has no gaps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.backend import Array
from gpupca.contracts.costs import Pricing
from gpupca.contracts.panel import ByCell, BySample, Panel, Product
from gpupca.engine import products
from gpupca.engine.matrix import Matrix
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.results.gap_model import GapModel, gappy_scores

LEAST_COVERAGE = 0.25
"""A cell with fewer of the samples, as after a filter over gaps, tells little of its variance."""
UNSEEN = 1e-6
"""A combination of patterns with less than this share on the observed cells gets no score."""


@dataclass(frozen=True, eq=False)
class Scores:
    field: Field
    values: np.ndarray
    """samples x modes; NaN for samples without data."""
    means: np.ndarray
    mean_squares: np.ndarray
    """Both for each cell, in the weighted space; NaN where it was never observed."""
    coverage: float
    """The share of the samples that a cell with any data has, on average; 1 unless gaps move."""
    slopes: np.ndarray | None = None
    """modes x cells, if asked for: each cell's regression on each mode's series."""
    lacking: float = 0
    """Of the area behind a mean over cells in the fit, the share that this field lacks."""

    @property
    def filled(self) -> np.ndarray:
        return ~np.isnan(self.values[:, 0])

    def shares(self, series: np.ndarray, cells: np.ndarray, centred: bool) -> np.ndarray:
        """Of the field's variance on `cells`, for series that multiply patterns of unit length."""
        if self.coverage < LEAST_COVERAGE:
            return np.full(series.shape[1], np.nan)
        series, squares = (
            series[self.filled].astype(np.result_type(series, float)),
            self.mean_squares,
        )
        if centred and len(series) > 1:
            series, squares = series - series.mean(axis=0), squares - abs(self.means) ** 2
        # Cells that are not observed are taken to vary like those that are.
        total = np.nanmean(squares) * cells.sum()
        return (abs(series) ** 2).mean(axis=0) / (total if total > 0 else np.inf)


def scores_of(
    matrix: Matrix, patterns: np.ndarray, cells: np.ndarray, gap_model: GapModel | None
) -> Scores:
    """On orthonormal patterns, which were fitted on `cells`.

    Complete maps are projected. Others are filled by `gap_model` first or, without one, fitted by
    least squares on their observed cells.
    """
    field, patterns = matrix.field, np.nan_to_num(patterns)
    dtype = np.result_type(patterns.dtype, field.dtype)
    outputs = matrix.sweep(_first_look, ByCell(patterns.conj().T))
    scores, rows, counts, sums, squares = map(matrix.device.get, outputs)
    if not rows.any():
        cause = f"{field.label} has no data in the cells that the modes were fitted on"
        if matrix.pipeline.resamples:
            cause += ", or its gaps leave none after the steps: fill those first"
        raise InputError(cause)
    gappy = (rows > 0) & (rows < cells.sum())
    same_cells = np.isin(rows, (0, (counts > 0).sum())).all()
    if gappy.any() and same_cells and not gap_model:
        seen = patterns[:, counts > 0].astype(np.result_type(dtype, float))
        scores = scores @ np.linalg.pinv(seen @ seen.conj().T, rcond=UNSEEN, hermitian=True)
    elif gappy.any():
        scores = gappy_scores(matrix, patterns, gap_model)
    scores = np.where(rows[:, None] > 0, scores, np.nan).astype(dtype)
    per_value = 1 / np.where(counts > 0, counts, np.nan)
    coverage = float(counts[counts > 0].mean(dtype=float) / (rows > 0).sum())
    return Scores(field, scores, sums * per_value, squares * per_value, coverage)


def price_of_scores(modes: int, passes: int = 1) -> Pricing:
    # The cells' counts and sums are as large as two more patterns.
    return products.thin_products(modes + 2, passes)


def _first_look(panel: Panel, patterns: Array) -> tuple[Any, ...]:
    """By sample, the scores and the observed counts; by cell, the counts, sums and squares."""
    xp, values = panel.device.xp, panel.values
    samples, cells = values.shape
    observed = xp.ones((1, 1), bool) if panel.observed is None else panel.observed
    by_sample = observed.sum(axis=1) * (cells // observed.shape[1])
    by_cell = observed.sum(axis=0) * (samples // observed.shape[0])
    return (
        BySample(Product(values, patterns)),
        BySample(xp.broadcast_to(by_sample, (samples,))),
        ByCell(xp.broadcast_to(by_cell, (cells,))),
        ByCell(xp.ones(samples, values.dtype) @ values),
        ByCell(panel.device.column_squares(values)),
    )
