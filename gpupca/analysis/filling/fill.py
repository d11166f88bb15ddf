"""Gap filling, with the rank and the errors found from held-out values."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from gpupca.analysis import gappy
from gpupca.analysis.eof import eof, require_variance, result_with_gaps
from gpupca.analysis.filling.holdout import Points, withhold
from gpupca.analysis.filling.search import (
    RANKS,
    WORTHWHILE,
    FillingAls,
    HeldOut,
    best_model,
    on_all_cells,
    refitted,
)
from gpupca.analysis.gap_budget import budget_with_gaps, model_bytes
from gpupca.analysis.open_variance import PRIOR_COUNT
from gpupca.analysis.request import Request
from gpupca.backend import resources
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.engine.operators.panels import PanelOperator
from gpupca.errors import BudgetError, InputError
from gpupca.field.field import Field
from gpupca.field.opening import open_field
from gpupca.results.assumptions import about_field
from gpupca.results.filled import FillResult, Uncertainty
from gpupca.results.footprint import RENDERED
from gpupca.results.rendering import one_time_bytes
from gpupca.results.timed import timed
from gpupca.settings import whole_number
from gpupca.solvers import als, normal
from gpupca.solvers.pricing import LEAST_THINNING, THINNED_COLUMNS, thinned_bytes
from gpupca.solvers.thinned import Thinned, thinned_solver


@dataclass(frozen=True)
class Trial:
    """What the held-out values showed."""

    model: als.Model
    suits_all_cells: bool
    """Whether a fit to the whole matrix can go on from `model`."""
    curve: np.ndarray
    error: float
    inflation: tuple[float, float]
    calibration: dict[str, float]


@timed
def fill(
    data: Any, modes: int | str = "auto", *, seed: int = 0, penalty: float | None = None
) -> FillResult:
    """Fill a field's gaps from its own modes. Observed values stay exactly as they are.

    Args:
        data: a Field, or anything that `open_field` takes.
        modes: how many to use, or "auto" for the count that best predicts held-out values.
        seed: of the held-out clouds and the random start.
        penalty: λ of the ALS objective; by default from the data.
    """
    field = open_field(data)
    rank = None if isinstance(modes, str) and modes == "auto" else whole_number("modes", modes)
    request = Request.of(rank, "als", None, seed, penalty)
    request.check_shape(field, center=True)
    _require_fillable(field, rank)
    filled = _filled(field, request, rank)
    # Writing the field counts on having the memory of the fit.
    resources.give_back_freed_memory()
    if field.mixes_times:
        modes = min(filled.modes, field.shape[0] - 1)
        filled = replace(filled, result=eof(field, modes, seed=seed, penalty=penalty))
    if all(source.parts[0].reader.in_memory for source in field.sources):
        # Now, since the caller may go on to change the array.
        _ = filled.filled, filled.flags
    return filled


def _filled(field: Field, request: Request, rank: int | None) -> FillResult:
    seed, penalty = request.problem.seed, request.penalty
    # What these steps subtract is fitted with the modes, and stays in the filled field.
    kept = tuple(step for step in field.steps if not step.only_subtracts)
    with open_matrix(replace(field, steps=kept), complete_for=None) as matrix:
        matrix.foresee(budget=_least_budget(matrix, rank or RANKS[1]))
        gappy.planned_rank(matrix, rank or RANKS[1])
        request.check_rank(field, matrix.rank_limit, "the samples and cells that hold data")
        require_variance(field, matrix.squared_norm())
        steps_of = field if field.mixes_times else None
        solver, combination = gappy.solver_for(matrix, penalty, seed, steps_of, FillingAls)
        trial, fitted = _tried_and_fitted(matrix, solver, steps_of, rank, seed, penalty)
        gaps = gappy.completed(matrix, solver, fitted, combination)
        count = rank or len(fitted.amplitudes)
        request = Request.of(count, "als", None, seed, penalty)
        model = result_with_gaps(matrix, request, gaps)
        steps = tuple(field.describe_steps())
        return FillResult(
            run=replace(model.run, steps=steps, assumed=about_field(field, center=True)[0]),
            field=matrix.field,
            model=model,
            result=model,
            weights=gaps.weights,
            uncertainty=_uncertainty(gaps).scaled(trial.inflation),
            curve=trial.curve,
            validation_error=trial.error,
            calibration=trial.calibration,
        )


def _require_fillable(field: Field, rank: int | None) -> None:
    for step in field.steps:
        if step.mixes_times and not step.only_subtracts:
            raise InputError(
                f"{field.label}: fill keeps observed values, which '{step}' does not; take "
                "seasons after it, and any other such step"
            )
    if rank and rank > gappy.HIGHEST_RANK:
        raise InputError(f"fill uses at most {gappy.HIGHEST_RANK} modes, not {rank}")


def _tried_and_fitted(
    matrix: Matrix,
    solver: als.Als,
    steps_of: Field | None,
    rank: int | None,
    seed: int,
    penalty: float | None,
) -> tuple[Trial, als.Model]:
    trial = None
    if matrix.shape[1] >= LEAST_THINNING * THINNED_COLUMNS:
        # A second matrix needs room. Where panels are read again anyway, the cache can go.
        if not matrix.is_resident:
            matrix.release()
        with suppress(BudgetError):
            trial = _tried_on_some_cells(matrix, solver, steps_of, rank, seed, penalty)
    if trial is None:
        trial = _tried(matrix, solver, rank, seed)
        return trial, refitted(solver, trial.model)
    chosen = rank or len(trial.model.amplitudes)
    if not gappy.affordable(matrix, solver, chosen):
        chosen = min(chosen, rank or RANKS[1])
    if trial.suits_all_cells:
        return trial, on_all_cells(solver, trial.model, chosen)
    return trial, gappy.fitted(solver, chosen, als.DEFAULT_TOLERANCE, if_easy=chosen)


def _least_budget(matrix: Matrix, rank: int) -> int:
    """For a model of that rank, and for writing the filled field."""
    field = matrix.field
    writing = RENDERED.bytes(matrix, rank) + one_time_bytes(field.samples, field.space)
    # Writing asks for its memory anew, once the libraries are loaded.
    return budget_with_gaps(matrix, rank, writing + resources.LIBRARY_BYTES)


def _tried_on_some_cells(
    matrix: Matrix,
    solver: als.Als,
    steps_of: Field | None,
    rank: int | None,
    seed: int,
    penalty: float | None,
) -> Trial:
    """The error at held-out points hardly depends on how many cells there are, beyond thousands."""
    field, cells = matrix.field, np.flatnonzero(matrix.surveyed().cells)
    keep = np.zeros(field.shape[1], bool)
    keep[np.random.default_rng(seed).choice(cells, THINNED_COLUMNS, replace=False)] = True
    sources = tuple(
        source.masked(xr.Variable(grid.dims, keep[own].reshape(grid.shape), fastpath=True))
        for source, grid, own in zip(
            field.sources, field.space.grids, field.space.slices, strict=True
        )
    )
    with open_matrix(replace(field, sources=sources), complete_for=None) as part:
        gappy.planned_rank(part, rank or RANKS[1])
        on_part = gappy.solver_for(part, penalty, seed, steps_of, FillingAls)[0]
        trial = _tried(part, on_part, rank, seed)
        suits = solver.shares_models_with(on_part)
        if _can_be_gathered(part, on_part, rank):
            on_part = thinned_solver(on_part)
        model = refitted(on_part, trial.model, WORTHWHILE)
        trial = replace(trial, model=model, suits_all_cells=suits)
    # The samples' factors will seem surer by as much as there are more cells, and are hardly so.
    local, shared = trial.inflation
    return replace(trial, inflation=(local, shared * len(cells) / THINNED_COLUMNS))


def _tried(matrix: Matrix, full: als.Als, rank: int | None, seed: int) -> Trial:
    view, observed, points = withhold(matrix, seed)
    solver = full.on_part(PanelOperator(view), replace(full.coverage, values=observed), full.known)
    held_out = HeldOut.of(matrix, solver, points)
    if _can_be_gathered(matrix, solver, rank):
        held_out = held_out.gathered()
    model, curve, error = best_model(matrix, held_out, rank)
    if isinstance(part := held_out.solver.operator, Thinned):
        model = part.among_all(model, matrix.field.shape[1])
    gaps = gappy.completed(view, solver, model)
    predicted = np.einsum(
        "ik,ki->i", gaps.weights[points.rows], gaps.model.loadings[:, points.cells]
    )
    misses = points.values - predicted - gaps.means[points.cells]
    inflation, calibration = _calibrated(_uncertainty(gaps), points, misses)
    return Trial(model, True, curve, error, inflation, calibration)


def _can_be_gathered(matrix: Matrix, solver: als.Als, rank: int | None) -> bool:
    """Cells that were picked from a large field lie a few in each panel, which is slow."""
    if matrix.shape[1] != THINNED_COLUMNS or not solver.operator.cells_are_split:
        return False
    terms = (rank or RANKS[-1]) + len(solver.known)
    size = thinned_bytes(matrix.field.shape[0], terms, matrix.dtype.itemsize)
    # The matrix keeps its panels meanwhile.
    return matrix.peak_bytes + model_bytes(matrix, terms) + size < matrix.budget / 2


def _uncertainty(gaps: gappy.GapFit) -> Uncertainty:
    """The two parts of a filled value's variance, before calibration."""
    left_open = gaps.open_variance
    assert left_open is not None
    rank, counts = len(left_open.loadings), gaps.filled.surveyed().cell_counts
    noise = _pooled(gaps.filled.field, left_open.noise, counts)
    local = noise * (1 + (rank + 1) / (counts + rank))
    doubts = left_open.of_series[normal.places(rank).diagonal()].T.clip(0)
    return Uncertainty(local, doubts, left_open.loadings**2)


def _pooled(field: Field, noise: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A few values understate a cell's noise more often than not, so its variable's counts too."""
    weights = np.ones(len(noise)) if field.weights is None else field.weights**2
    degrees, typical = (counts - 1).clip(0), np.zeros(len(noise))
    for cells in field.space.slices:
        total = weights[cells] @ degrees[cells]
        typical[cells] = weights[cells] * (noise[cells] @ degrees[cells]) / (total or 1)
    return (degrees * noise + PRIOR_COUNT * typical) / (degrees + PRIOR_COUNT)


def _calibrated(
    uncertainty: Uncertainty, points: Points, misses: np.ndarray
) -> tuple[tuple[float, float], dict[str, float]]:
    """Factors for the two parts, and how well those fitted on half the points hold on the rest."""
    local, shared = uncertainty.at(points.rows, points.cells)
    usable = local > 0
    if not usable.any():
        return (1.0, 1.0), {}
    local, shared, squares = local[usable], shared[usable], misses[usable] ** 2 + 1e-300

    def most_likely(part: Any) -> tuple[float, float]:
        fits = []
        for ratio in np.geomspace(0.3, 3000, 9):
            variances = local[part] + ratio * shared[part]
            factor = float(np.mean(squares[part] / variances))
            fits.append((np.log(factor) + np.log(variances).mean(), factor, float(factor * ratio)))
        return min(fits)[1:]

    # Errors under one cloud are alike, so the check uses other clouds if there are enough.
    clouds = np.unique(points.rows[usable], return_inverse=True)[1]
    half = (clouds if clouds.max() >= 7 else np.arange(len(clouds))) % 2 == 0
    first, second = most_likely(half)
    check = ~half if half.size > 1 else half
    scores = squares[check] / (first * local[check] + second * shared[check])
    shares = {"within_1_error": np.mean(scores <= 1), "within_2_errors": np.mean(scores <= 4)}
    return most_likely(slice(None)), {name: float(share) for name, share in shares.items()}
