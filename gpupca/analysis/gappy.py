"""A low-rank model of a field with gaps, and the field as that model completes it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpupca.analysis.gap_budget import budget_with_gaps, model_bytes
from gpupca.analysis.gap_errors import inflation_of
from gpupca.analysis.open_variance import OpenVariance
from gpupca.backend import CPU, Array
from gpupca.contracts.panel import ByCell, BySample, Panel
from gpupca.engine.filled import filled
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.engine.operators.panels import PanelOperator
from gpupca.engine.survey import Survey
from gpupca.errors import BudgetError
from gpupca.field.field import Field
from gpupca.field.infill import Infill
from gpupca.field.known_terms import MOST_TERMS, independent_terms, known_terms
from gpupca.field.operations.fitted import VARIANCE
from gpupca.field.preparation import Preparation
from gpupca.results.gap_model import GapModel, require_real, sample_factors
from gpupca.solvers import als
from gpupca.solvers.normal import Regressed, Ridge, pairs
from gpupca.solvers.patchiness import patchiness_of, scatter_of
from gpupca.solvers.pricing import als_and_regression, can_be_thinned
from gpupca.solvers.thinned import continued, thinned_solver
from gpupca.solvers.variational import VariationalAls

HIGHEST_RANK = 100
"""Each iteration's cost grows with the square of the rank."""
USUAL_RANK = 30
"""The model starts with this many modes, however few are wanted, so that those do not depend on
their count. Modes left out of the model leak into the others, the more the larger the gaps."""
SPARE_MODES = 5
"""The model has at least that many more modes than are wanted, and no more if memory is short."""
EASY_ITERATIONS, EASY_RANK = 8, 15
"""Gaps that need no more iterations hardly mix the modes, so a long matrix gets that rank."""
HARDLY_ANY_GAPS, FEW_GAPS_RANK = 0.002, 6
"""A mode outside the model loses twice the missing share of its variance, which is then little."""


@dataclass(frozen=True, eq=False)
class GapFit:
    """All of the weighted field."""

    filled: Matrix
    model: GapModel
    weights: np.ndarray
    """samples x terms: each sample's factors for the model's loadings."""
    means: np.ndarray
    """What the fit adds to each cell's mean of observed values."""
    squares: np.ndarray
    """Each cell's sum of squares, with what the filled values lack of it."""
    open_variance: OpenVariance | None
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


def model_rank(modes: int) -> int:
    return min(max(USUAL_RANK, modes + SPARE_MODES), HIGHEST_RANK)


def fit_gaps(
    matrix: Matrix,
    modes: int,
    tolerance: float,
    penalty: float | None,
    seed: int,
    steps_of: Field | None = None,
) -> GapFit:
    """`steps_of` is the field whose steps will follow, if `matrix` is of its record before them."""
    rank = planned_rank(matrix, modes + SPARE_MODES)
    if not matrix.squared_norm():
        return _of_zeros(matrix)
    solver, combination = solver_for(matrix, penalty, seed, steps_of)
    wanted = possible_rank(matrix, solver, model_rank(modes))
    if not affordable(matrix, solver, wanted):
        wanted = possible_rank(matrix, solver, rank)
        # The first plan had no room for the terms that are known.
        affordable(matrix, solver, wanted)
    # Few gaps need only a rough model.
    needed = tolerance / float(np.clip(2 * solver.coverage.missing, 1e-6, 1))
    lower = max(EASY_RANK, modes + SPARE_MODES)
    if solver.coverage.missing < HARDLY_ANY_GAPS and is_long(solver):
        wanted = min(wanted, FEW_GAPS_RANK)
    return completed(matrix, solver, fitted(solver, wanted, needed, lower), combination)


def model_beneath_a_map(field: Field, dtype: DTypeLike, share: float) -> Infill | None:
    """For a mean over cells, which would otherwise jump with the cells that happen to be seen.

    None if the field is complete or complex, or if the budget has no room for a model.
    """
    record = open_matrix(field.before_mixing(), dtype=dtype, share=share, complete_for=None)
    with suppress(BudgetError), record as matrix:
        if matrix.dtype.kind == "c":
            return None
        planned_rank(matrix, 1 + SPARE_MODES)
        if not matrix.has_gaps:
            return None
        steps_of = field if field.steps else None
        gaps = fit_gaps(matrix, 1, als.DEFAULT_TOLERANCE, None, 0, steps_of)
        model = replace(gaps.model, before_steps=preparation_of(matrix, gaps))
        return model.infill(gaps.weights, matrix.surveyed().samples)
    return None


def is_long(solver: als.Als) -> bool:
    return can_be_thinned(solver.coverage.whole, solver.coverage.split)


def fitted(solver: als.Als, rank: int, tolerance: float, if_easy: int) -> als.Model:
    """A long matrix is fitted on a part first. If that is easy, the rank may fall to `if_easy`."""
    if not is_long(solver):
        return solver.fit(solver.start(rank), tolerance)
    on_part = thinned_solver(solver)
    model = on_part.fit(on_part.start(rank), tolerance)
    if model.iterations <= EASY_ITERATIONS:
        rank = min(rank, if_easy)
    return continued(solver, model, rank, tolerance)


def planned_rank(matrix: Matrix, rank: int) -> int:
    """Plan for a model of up to `rank` modes, survey the matrix, and return the possible rank."""
    require_real(matrix)
    matrix.foresee(budget=budget_with_gaps(matrix, min(rank, HIGHEST_RANK)))
    matrix.hold(model_bytes(matrix, min(rank, HIGHEST_RANK)))
    matrix.adopt(als_and_regression(max(1, min(rank, HIGHEST_RANK, matrix.rank_limit))))
    matrix.surveyed()
    return max(1, min(rank, HIGHEST_RANK, matrix.rank_limit))


def solver_for(
    matrix: Matrix,
    penalty: float | None,
    seed: int,
    steps_of: Field | None,
    variational: type[VariationalAls] = VariationalAls,
) -> tuple[als.Als, np.ndarray | None]:
    """The solver, and how its known terms are made from the functions of time of `steps_of`."""
    survey, combination = matrix.surveyed(), None
    known = np.ones((int(matrix.center), len(survey.samples)))
    if steps_of:
        before = steps_of.input_samples
        rows = (
            matrix.field.input_times[:, None] * before.members + np.arange(before.members)
        ).ravel()
        present = np.isin(np.arange(before.size), rows[survey.samples])
        combination = independent_terms(steps_of, present)[-MOST_TERMS:]
        known = known_terms(steps_of, before.clock, combination)[:, rows]
    operator, observed = PanelOperator(matrix), float(survey.sample_counts.sum())
    if penalty is None:
        return variational(operator, observed, known, seed=seed), combination
    return als.Als(operator, observed, known, penalty, seed), combination


def possible_rank(matrix: Matrix, solver: als.Als, rank: int) -> int:
    samples, cells = matrix.shape
    return max(1, min(rank, samples - len(solver.known), cells))


def affordable(matrix: Matrix, solver: als.Als, rank: int) -> bool:
    """Plan for a higher rank that suits the solver and its models, if it fits in memory."""
    terms = rank + max(0, len(solver.known) - 1)
    price = matrix.keeping_the_cut(als_and_regression(terms))
    if budget_with_gaps(matrix, terms) > matrix.budget:
        return False
    matrix.hold(model_bytes(matrix, terms))
    return bool(matrix.cheapest(price) and matrix.adopt(price))


def completed(
    matrix: Matrix, solver: als.Als, model: als.Model, combination: np.ndarray | None = None
) -> GapFit:
    survey, found, rank = matrix.surveyed(), solver.factors(model), len(model.amplitudes)
    loadings = found.by_cell
    gap_model = GapModel(loadings, found.sample_ridge, found.doubts, combination)
    # The same regression as `project` runs, so that it gives these samples the same scores.
    regressed = sample_factors(matrix, gap_model, found.by_sample[rank:], invert=True)
    weights = regressed.weights
    outputs = matrix.sweep(_sums, BySample(weights), ByCell(loadings.T))
    sums, squares, residuals, modelled = map(matrix.device.get, outputs)
    unexplained = float((squares - modelled).sum())
    means = np.zeros(len(sums))
    if matrix.center:
        means = sums / survey.shape[0]
        squares = (squares - sums * means).clip(0)
        loadings[-1] -= means
    open_variance = OpenVariance.of(survey, found, regressed, residuals, unexplained)
    # The model's own may be that of a few cells.
    model = replace(model, patchiness=patchiness_in(survey, regressed, open_variance.loadings))
    open_variance = replace(open_variance, inflation=inflation_of(solver, model))
    complete = filled(matrix, weights, loadings.T, means, float(squares.sum()))
    squares = squares + open_variance.by_cell
    return GapFit(complete, gap_model, weights, means, squares, open_variance, model.iterations)


def preparation_of(matrix: Matrix, gaps: GapFit | None) -> Preparation:
    """With gaps, the mean and the variances are the model's, not those of the observed values."""
    preparation, degrees = matrix.preparation(), max(1, matrix.surveyed().shape[0] - 1)
    if gaps is None:
        return preparation
    fitted, to_data = dict(preparation.fitted), preparation.in_data_units(np.ones(1))
    if matrix.center:
        mean = matrix.pipeline.regressions[-1].name
        fitted[mean] = fitted[mean] + gaps.means * to_data
    fitted[VARIANCE] = (gaps.squares * to_data**2 / degrees)[None]
    return replace(preparation, fitted=fitted)


def patchiness_in(survey: Survey, regressed: Regressed, loadings: np.ndarray) -> float:
    scatter = scatter_of(CPU, np.vstack([regressed.normal, survey.sample_counts]))
    complete = np.append((loadings @ loadings.T)[pairs(len(loadings))], survey.shape[1])
    return patchiness_of(scatter, complete, len(loadings), float(survey.sample_counts.sum()))


def _of_zeros(matrix: Matrix) -> GapFit:
    """For a field that has no variance to model."""
    samples, cells = matrix.field.shape
    weights, zeros = np.zeros((samples, 1)), np.zeros(cells)
    model = GapModel(zeros[None], Ridge(np.ones(1), np.ones(1)), np.ones(cells))
    complete = filled(matrix, weights, zeros[:, None], None, 0.0)
    return GapFit(complete, model, weights, zeros, zeros, None, 0)


def _sums(panel: Panel, by_sample: Array, by_cell: Array) -> tuple[Any, ...]:
    """By cell, the filled values' sum, and the squares of them, the residuals and the model."""
    device, model = panel.device, by_sample @ by_cell.T
    residuals = panel.values - model
    if panel.observed is not None:
        residuals *= panel.observed
    squares = device.column_squares
    of_model = squares(model)
    model += residuals
    sums = device.xp.ones(len(model), model.dtype) @ model
    return ByCell(sums), ByCell(squares(model)), ByCell(squares(residuals)), ByCell(of_model)
