"""EOF analysis."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.analysis.decompose import Decomposition, Request, decompose
from gpupca.analysis.gappy import GapFit, fit_gaps
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.opening import open_field
from gpupca.field.pipeline import VARIANCE
from gpupca.field.preparation import Preparation
from gpupca.results.base import Run
from gpupca.results.eof import EofResult
from gpupca.results.projection import GapModel
from gpupca.seam import GapsFound
from gpupca.solvers import als
from gpupca.solvers.normal import Ridge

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
    if request.solver != "als" or not field.mixes_times:
        with suppress(GapsFound):
            return _solved(field, request, bool(center))
    return _filled_before_steps(field, request, bool(center))


def _solved(field: Field, request: Request, center: bool) -> EofResult:
    with open_matrix(field, center=center, dtype=request.dtype) as matrix:
        return result_of(matrix, decompose(matrix, request), request.problem.seed)


def _filled_before_steps(field: Field, request: Request, center: bool) -> EofResult:
    """ALS models the record as it is, and the steps then run on the filled record."""
    problem = request.problem
    with open_matrix(field.before_mixing(), dtype=request.dtype) as matrix:
        tolerance = request.tol or als.DEFAULT_TOLERANCE
        gaps = fit_gaps(
            matrix, problem.modes + CYCLE_MODES, tolerance, request.penalty, problem.seed
        )
        if gaps is None:
            raise _no_variance(field)
        preparation, model = _modelled(matrix, gaps)
        first = Run.of(matrix, "als", problem.seed, **gaps.counts(problem.modes))
        weights, rows = gaps.filled.by_sample / matrix.gain**0.5, matrix.surveyed().rows
        units = preparation.in_data_units(np.array(1 / matrix.gain))
        allowance = np.nan_to_num(gaps.hidden * units**2) / rows.sum()
    model = replace(model, before_steps=preparation)
    filled = replace(field, infill=model.infill(weights, rows, allowance))
    result = _solved(filled, replace(request, solver="auto"), center)
    costs = {
        name: getattr(first, name) + getattr(result.run, name)
        for name in ("passes", "reads", "seconds")
    }
    counts = first.counts | result.run.counts
    return replace(
        result, gap_model=model, run=replace(result.run, solver="als", counts=counts, **costs)
    )


def _no_variance(field: Field) -> InputError:
    return InputError(f"{field.label} has no variance: every cell is constant, or weighted by 0")


def result_of(matrix: Matrix, found: Decomposition, seed: int) -> EofResult:
    survey, field, get = matrix.surveyed(), matrix.field, matrix.device.get
    degrees = max(1, int(survey.rows.sum()) - 1)
    squares = found.gaps.squared_norm if found.gaps else matrix.squared_norm
    if not squares:
        raise _no_variance(field)
    if survey.shape[1] < len(survey.cells):
        matrix.device.mark_missing(found.by_cell, matrix.device.put(~survey.cells))
    patterns = np.ascontiguousarray(get(found.by_cell))
    scores = get(found.by_sample).T * found.singular.astype(patterns.real.dtype)
    scores[~survey.rows] = np.nan
    preparation, gap_model = (
        _modelled(matrix, found.gaps) if found.gaps else (matrix.preparation(), None)
    )
    return EofResult(
        run=Run.of(matrix, found.solver, seed, **found.counts),
        space=field.space,
        samples=field.samples,
        preparation=preparation,
        patterns=patterns,
        scores=scores,
        variances=found.singular**2 / degrees,
        total=squares / matrix.gain**2 / degrees,
        gap_model=gap_model,
    )


def _modelled(matrix: Matrix, gaps: GapFit) -> tuple[Preparation, GapModel]:
    """With gaps, the mean and the variances are the model's, not those of the observed values."""
    preparation, degrees = matrix.preparation(), max(1, matrix.surveyed().shape[0] - 1)
    fitted, to_data = (
        dict(preparation.fitted),
        preparation.in_data_units(np.array(1 / matrix.gain)),
    )
    if matrix.center:
        last = matrix.pipeline.regressions[-1].name
        fitted[last] = fitted[last] + gaps.means * to_data
    fitted[VARIANCE] = (gaps.squares * to_data**2 / degrees)[None]
    # Loadings and scores each carry the root of the gain.
    ridge = Ridge(gaps.model.ridge.fixed / matrix.gain, gaps.model.ridge.counted / matrix.gain)
    return replace(preparation, fitted=fitted), GapModel(
        gaps.model.loadings / matrix.gain**0.5, ridge
    )
