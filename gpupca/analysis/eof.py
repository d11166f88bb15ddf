"""EOF analysis."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.analysis.decompose import filled_modes
from gpupca.analysis.few_gaps import corrected, modes_with_zeros
from gpupca.analysis.gap_budget import budget_with_gaps
from gpupca.analysis.gappy import HIGHEST_RANK, SPARE_MODES, GapFit, fit_gaps, preparation_of
from gpupca.analysis.request import Request
from gpupca.backend import resources
from gpupca.engine import phases
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.known_terms import MOST_TERMS, independent_terms
from gpupca.field.opening import open_field
from gpupca.field.pipeline import Pipeline
from gpupca.results.base import Run
from gpupca.results.eof import EofResult
from gpupca.results.footprint import EOFS
from gpupca.results.timed import timed
from gpupca.solvers import als
from gpupca.solvers.problem import Factors


@timed
def eof(
    data: Any,
    modes: int | float | None = None,
    *,
    center: bool = True,
    solver: str = "auto",
    tol: float | None = None,
    seed: int = 0,
    penalty: float | None = None,
) -> EofResult:
    """The leading EOFs and principal components of a field.

    Args:
        data: a Field, or anything that `open_field` takes.
        modes: a count, or the fraction of the variance to reach. Left out, it is 10, or as many
            as the data allow.
        center: remove each cell's mean.
        solver: "auto", "exact", "randomized" or "als". "auto" goes to ALS if there are gaps.
        tol: the relative error allowed in an eigenvalue, 1e-5 by default.
        seed: of the random start.
        penalty: λ of the ALS objective, in the weighted data's units; by default from the data.

    Examples:
        >>> result = eof(np.random.default_rng(0).normal(size=(50, 6, 8)), modes=3)
        >>> result.eofs.shape, result.pcs.shape
        ((3, 6, 8), (50, 3))
    """
    field, request = open_field(data), Request.of(modes, solver, tol, seed, penalty)
    request.check_shape(field, center)
    return _eof(field, request, bool(center))


def _eof(field: Field, request: Request, center: bool) -> EofResult:
    with open_matrix(field, center=center, dtype=request.dtype, complete_for=None) as matrix:
        return eof_of(matrix, request)


def eof_of(matrix: Matrix, request: Request) -> EofResult:
    """Of a matrix that was opened to allow gaps."""
    field, seed = matrix.field, request.problem.seed
    matrix.foresee(EOFS.bytes(matrix, request.problem.modes))
    if request.solver == "auto":
        matrix.foresee_gaps(lambda: budget_for_gaps(matrix, request.problem.modes))
    found = modes_with_zeros(matrix, request)
    if isinstance(found, Factors) and not matrix.has_gaps:
        return result_of(matrix, found, seed)
    if isinstance(found, Factors) and (few := corrected(matrix, request, found)):
        return replace(result_of(matrix, few.factors, seed, few.gaps), gap_errors=few.errors)
    del found
    if field.mixes_times:
        matrix.release()
        return _filled_before_steps(matrix.field, request, matrix.center)
    tolerance = request.tol or als.DEFAULT_TOLERANCE
    gaps = fit_gaps(matrix, request.problem.modes, tolerance, request.penalty, seed)
    return result_with_gaps(matrix, request, gaps)


def budget_for_gaps(matrix: Matrix, modes: int) -> int:
    """What `eof_of` needs if the matrix has gaps."""
    rank = min(modes + SPARE_MODES, HIGHEST_RANK)
    if not matrix.field.mixes_times:
        return budget_with_gaps(matrix, rank)
    # The steps are terms of the model, whose matrix is opened once the libraries have loaded.
    terms = rank + min(matrix.pipeline.terms, MOST_TERMS)
    return budget_with_gaps(matrix, terms) + resources.LIBRARY_BYTES


def result_with_gaps(matrix: Matrix, request: Request, gaps: GapFit) -> EofResult:
    found, errors = filled_modes(gaps.filled, request, gaps.open_variance, gaps.squared_norm)
    return replace(result_of(matrix, found, request.problem.seed, gaps), gap_errors=errors)


def _filled_before_steps(field: Field, request: Request, center: bool) -> EofResult:
    """ALS models the record with what the steps will remove, and they run on the filled record."""
    problem, tolerance = request.problem, request.tol or als.DEFAULT_TOLERANCE
    with open_matrix(field.before_mixing(), dtype=request.dtype, complete_for=None) as matrix:
        gaps = fit_gaps(matrix, problem.modes, tolerance, request.penalty, problem.seed, field)
        require_variance(field, gaps.squared_norm)
        raw, samples = preparation_of(matrix, gaps), matrix.surveyed().samples
        first = Run.of(matrix, "als", problem.seed, **gaps.counts(problem.modes))
    assert gaps.open_variance is not None
    time_maps = Pipeline.of(field.steps, field.record(), center).time_maps
    # The steps take their share of the open variance too.
    left = 1 - (len(independent_terms(field, samples)) - 1) / samples.sum()
    open_variance = replace(gaps.open_variance, time_maps=tuple(time_maps), left=left)
    lacking = open_variance.per_sample(samples)
    allowance = np.nan_to_num(raw.in_data_units(raw.in_data_units(lacking)))
    model = replace(gaps.model, before_steps=raw)
    field = replace(field, infill=model.infill(gaps.weights, samples, allowance))
    with open_matrix(field, center=center, dtype=request.dtype) as matrix:
        found, errors = filled_modes(matrix, request, open_variance)
        result = result_of(matrix, found, request.problem.seed)
    run = replace(
        result.run,
        counts=first.counts | result.run.counts,
        passes=first.passes + result.run.passes,
        reads=first.reads + result.run.reads,
    )
    return replace(result, gap_model=model, gap_errors=errors, run=run)


def require_variance(field: Field, squared_norm: float) -> None:
    if not squared_norm:
        after = f" after its steps ({'; '.join(map(str, field.steps))})" if field.steps else ""
        raise InputError(
            f"{field.label} has no variance{after}: every cell is constant, or weighted by 0"
        )


def result_of(matrix: Matrix, found: Factors, seed: int, gaps: GapFit | None = None) -> EofResult:
    """It takes over the factors."""
    survey, field, device = matrix.surveyed(), matrix.field, matrix.device
    phases.begin(phases.FINISHING)
    degrees = max(1, survey.shape[0] - 1)
    squares = gaps.squared_norm if gaps else survey.squared_norm
    require_variance(field, squares)
    if survey.shape[1] < len(survey.cells):
        device.mark_missing(found.by_cell, device.put(~survey.cells))
    patterns = np.ascontiguousarray(device.get(found.by_cell))
    scores = device.get(found.by_sample).T * found.singular.astype(patterns.real.dtype)
    scores[~survey.samples] = np.nan
    counts = gaps.counts(len(patterns)) if gaps else {}
    # It may read a map, which the run must count.
    preparation = preparation_of(matrix, gaps)
    return EofResult(
        run=Run.of(matrix, found.solver, seed, **counts),
        space=field.space,
        samples=field.samples,
        preparation=preparation,
        patterns=patterns,
        scores=scores,
        variances=found.singular**2 / degrees,
        total=squares / degrees,
        gap_model=gaps.model if gaps else None,
    )
