"""EOF analysis."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.analysis.decompose import Decomposition, Request, decompose
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.errors import InputError
from gpupca.field.field import open_field
from gpupca.field.pipeline import VARIANCE
from gpupca.field.preparation import Preparation
from gpupca.results.base import Run
from gpupca.results.eof import EofResult
from gpupca.results.projection import GapModel
from gpupca.solvers.normal import Ridge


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
    with open_matrix(field, center=bool(center), dtype=request.dtype) as matrix:
        return result_of(matrix, decompose(matrix, request), request.problem.seed)


def result_of(matrix: Matrix, found: Decomposition, seed: int) -> EofResult:
    survey, field, get = matrix.surveyed(), matrix.field, matrix.device.get
    degrees = max(1, int(survey.rows.sum()) - 1)
    squares = found.gaps.squared_norm if found.gaps else matrix.squared_norm
    if not squares:
        raise InputError(f"{field.label} has no variance: every cell is constant, or weighted by 0")
    if survey.shape[1] < len(survey.cells):
        matrix.device.mark_missing(found.by_cell, matrix.device.put(~survey.cells))
    patterns = np.ascontiguousarray(get(found.by_cell))
    scores = get(found.by_sample).T * found.singular.astype(patterns.real.dtype)
    scores[~survey.rows] = np.nan
    preparation, gap_model = _preparation(matrix, found, degrees)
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


def _preparation(
    matrix: Matrix, found: Decomposition, degrees: int
) -> tuple[Preparation, GapModel | None]:
    """With gaps, the mean and the variances are the model's, not those of the observed values."""
    preparation, gaps = matrix.preparation(), found.gaps
    if gaps is None:
        return preparation, None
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
