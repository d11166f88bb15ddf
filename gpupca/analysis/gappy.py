"""A low-rank model of a field with gaps, and the field as that model completes it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.backend import Array
from gpupca.contracts.panel import ByCell, BySample, Panel
from gpupca.engine.filled import filled
from gpupca.engine.matrix import Matrix
from gpupca.engine.operators.panels import PanelOperator
from gpupca.results.gap_model import GapModel, require_real, sample_factors
from gpupca.solvers import als
from gpupca.solvers.normal import Ridge
from gpupca.solvers.pricing import als_iterations

HIGHEST_RANK = 100
"""Each iteration's cost grows with the square of the rank."""
FEWEST_SPARE_MODES, MOST_SPARE_MODES = 5, 20
"""The model has that many more modes than are wanted: without gaps, and with half missing."""
MOST_INFLATION = 5
"""Of the residuals at fitted points, to estimate those elsewhere."""


@dataclass(frozen=True, eq=False)
class GapFit:
    """All of the weighted field."""

    filled: Matrix
    model: GapModel
    weights: np.ndarray
    """samples x terms: each sample's factors for the model's loadings."""
    means: np.ndarray
    """What the fit adds to each cell's mean of observed values."""
    normal: np.ndarray
    """Each sample's packed normal matrix, ending in its count."""
    squares: np.ndarray
    """Each cell's sum of squares, `hidden` included."""
    hidden: np.ndarray
    """What the filled values lack of it."""
    residual_variances: np.ndarray
    iterations: int

    @property
    def squared_norm(self) -> float:
        return float(self.squares.sum())

    def counts(self, modes: int) -> dict[str, Any]:
        def sparse(counts: np.ndarray) -> int:
            return int(np.count_nonzero((counts > 0) & (counts < modes)))

        survey = self.filled.surveyed()
        return {
            "iterations": self.iterations,
            "sparse_cells": sparse(survey.cell_counts),
            "sparse_samples": sparse(survey.sample_counts),
        }


def model_rank(modes: int, missing: float = 0.5) -> int:
    """Modes left out of the model leak into the wanted ones, the more the larger the gaps."""
    more = (MOST_SPARE_MODES - FEWEST_SPARE_MODES) * min(2 * missing, 1)
    return modes + FEWEST_SPARE_MODES + round(more)


def fit_gaps(
    matrix: Matrix, modes: int, tolerance: float, penalty: float | None, seed: int
) -> GapFit:
    rank = planned_rank(matrix, model_rank(modes, 0))
    if not matrix.squared_norm():
        return _of_zeros(matrix)
    missing = matrix.surveyed().missing_fraction
    wanted = min(model_rank(modes, missing), HIGHEST_RANK, matrix.rank_limit)
    if wanted > rank and affordable(matrix, wanted):
        rank = wanted
    solver = solver_for(matrix, penalty, seed)
    # Few gaps need only a rough model.
    needed = tolerance / float(np.clip(2 * missing, 1e-6, 1))
    return completed(matrix, solver, solver.fit(solver.start(rank), needed))


def planned_rank(matrix: Matrix, rank: int) -> int:
    """Plan for a model of up to `rank` modes, survey the matrix, and return the possible rank."""
    require_real(matrix)
    matrix.adopt(als_iterations(max(1, min(rank, HIGHEST_RANK, matrix.rank_limit))))
    matrix.surveyed()
    return max(1, min(rank, HIGHEST_RANK, matrix.rank_limit))


def solver_for(matrix: Matrix, penalty: float | None, seed: int) -> als.Als:
    observed = float(matrix.surveyed().sample_counts.sum())
    return als.Als(PanelOperator(matrix), observed, matrix.center, penalty, seed)


def affordable(matrix: Matrix, rank: int) -> bool:
    """Plan for a higher rank that suits the models so far, if it fits in memory."""
    price = matrix.keeping_the_cut(als_iterations(rank))
    return bool(matrix.cheapest(price) and matrix.adopt(price))


def completed(matrix: Matrix, solver: als.Als, model: als.Model) -> GapFit:
    survey, found = matrix.surveyed(), solver.factors(model)
    gap_model, means = GapModel(found.by_cell, found.sample_ridge), found.means
    if matrix.center:
        means = means + found.by_sample[:, survey.samples].mean(axis=1) @ found.by_cell
    # The same regression as `project` runs, so that it gives these samples the same scores.
    weights, normal = sample_factors(matrix, gap_model, means)
    weights[~survey.samples] = 0
    sums = matrix.sweep(_squares, BySample(weights), ByCell(found.by_cell.T), ByCell(means))
    squares, residuals, modelled = map(matrix.device.get, sums)
    counts = survey.cell_counts.clip(1)
    # Residuals at fitted points understate those elsewhere, by the same factor as the fit's noise.
    inflation = found.noise * survey.sample_counts.sum() / max(residuals.sum(), 1e-300)
    variances = residuals * np.clip(inflation, 1, MOST_INFLATION) / counts
    # The gaps are taken to exceed the model by as much as the observed values do.
    excess = np.maximum(squares - modelled, residuals) / counts
    hidden = excess * (survey.shape[0] - survey.cell_counts)
    complete = filled(matrix, weights, found.by_cell.T, means, float(squares.sum()))
    by_cell = squares + hidden, hidden, variances
    return GapFit(complete, gap_model, weights, means, normal, *by_cell, model.iterations)


def _of_zeros(matrix: Matrix) -> GapFit:
    """For a field that has no variance to model."""
    samples, cells = matrix.field.shape
    weights, zeros = np.zeros((samples, 1)), np.zeros(cells)
    model = GapModel(zeros[None], Ridge(np.ones(1), np.ones(1)))
    complete = filled(matrix, weights, zeros[:, None], None, 0.0)
    return GapFit(complete, model, weights, zeros, weights.T, zeros, zeros, zeros, 0)


def _squares(panel: Panel, by_sample: Array, by_cell: Array, means: Array) -> tuple[Any, ...]:
    """By cell, the sums of squares of the filled values, of the residuals and of the model."""
    squares, model = panel.device.column_squares, by_sample @ by_cell.T
    residuals = panel.values - means
    residuals -= model
    if panel.observed is not None:
        residuals *= panel.observed
    of_model = squares(model)
    model += residuals
    return ByCell(squares(model)), ByCell(squares(residuals)), ByCell(of_model)
