"""EOF analysis."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.analysis.decompose import complete_modes, modes_with_gaps
from gpupca.analysis.gappy import GapFit, fit_gaps
from gpupca.analysis.request import Request
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.opening import open_field
from gpupca.field.operations.fitted import VARIANCE
from gpupca.field.preparation import Preparation
from gpupca.results.base import Run
from gpupca.results.eof import EofResult
from gpupca.results.footprint import EOFS
from gpupca.solvers import als
from gpupca.solvers.problem import Factors

CYCLE_MODES = 6
"""Room in a model of the raw record for its seasonal cycle and trend."""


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

    Example:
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
    found = complete_modes(matrix, request)
    if isinstance(found, Factors):
        return result_of(matrix, found, seed)
    if field.mixes_times and not field.infill:
        matrix.release()
        return _filled_before_steps(field, request, matrix.center)
    found, gaps = modes_with_gaps(matrix, request)
    return result_of(matrix, found, seed, gaps)


def _filled_before_steps(field: Field, request: Request, center: bool) -> EofResult:
    """ALS models the record as it is, and the steps then run on the filled record."""
    problem, tolerance = request.problem, request.tol or als.DEFAULT_TOLERANCE
    with open_matrix(field.before_mixing(), dtype=request.dtype, complete_for=None) as matrix:
        rank = problem.modes + CYCLE_MODES
        gaps = fit_gaps(matrix, rank, tolerance, request.penalty, problem.seed)
        require_variance(field, gaps.squared_norm)
        preparation, samples = preparation_of(matrix, gaps), matrix.surveyed().samples
        first = Run.of(matrix, "als", problem.seed, **gaps.counts(problem.modes))
    hidden = preparation.in_data_units(preparation.in_data_units(gaps.hidden))
    model = replace(gaps.model, before_steps=preparation)
    infill = model.infill(gaps.weights, samples, np.nan_to_num(hidden) / samples.sum())
    result = _eof(replace(field, infill=infill), replace(request, solver="auto"), center)
    run = replace(
        result.run,
        solver="als",
        counts=first.counts | result.run.counts,
        passes=first.passes + result.run.passes,
        reads=first.reads + result.run.reads,
        seconds=first.seconds + result.run.seconds,
    )
    return replace(result, gap_model=model, run=run)


def require_variance(field: Field, squared_norm: float) -> None:
    if not squared_norm:
        after = f" after its steps ({'; '.join(map(str, field.steps))})" if field.steps else ""
        raise InputError(
            f"{field.label} has no variance{after}: every cell is constant, or weighted by 0"
        )


def result_of(matrix: Matrix, found: Factors, seed: int, gaps: GapFit | None = None) -> EofResult:
    """It takes over the factors."""
    survey, field, device = matrix.surveyed(), matrix.field, matrix.device
    degrees = max(1, survey.shape[0] - 1)
    squares = gaps.squared_norm if gaps else survey.squared_norm
    require_variance(field, squares)
    if survey.shape[1] < len(survey.cells):
        device.mark_missing(found.by_cell, device.put(~survey.cells))
    patterns = np.ascontiguousarray(device.get(found.by_cell))
    scores = device.get(found.by_sample).T * found.singular.astype(patterns.real.dtype)
    scores[~survey.samples] = np.nan
    counts = gaps.counts(len(patterns)) if gaps else {}
    return EofResult(
        run=Run.of(matrix, found.solver, seed, **counts),
        space=field.space,
        samples=field.samples,
        preparation=preparation_of(matrix, gaps),
        patterns=patterns,
        scores=scores,
        variances=found.singular**2 / degrees,
        total=squares / degrees,
        gap_model=gaps.model if gaps else None,
    )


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
