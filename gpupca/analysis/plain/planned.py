"""The modes, scores and variance of a plain matrix by the engine, which plans and reads panels.

This loads xarray and pandas, so the short routes import it only when they need it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.analysis.decompose import complete_modes, modes_with_gaps
from gpupca.analysis.gappy import preparation_of
from gpupca.analysis.plain.inputs import home_of
from gpupca.analysis.plain.modes import Modes, scatter_of
from gpupca.analysis.request import Request
from gpupca.backend.cpu import widened
from gpupca.engine.matrix import open_matrix
from gpupca.engine.operators.panels import PanelOperator
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.opening import open_field
from gpupca.field.preparation import Preparation
from gpupca.results.gap_model import GapModel
from gpupca.results.projection import fitted_scores
from gpupca.solvers.conventions import conventional
from gpupca.solvers.problem import Gaps
from gpupca.solvers.restarted import before_refining, refined


def matrix_field(matrix: Any) -> Field:
    field = open_field(matrix)
    source = field.sources[0]
    if len(source.dims) - len(source.dropped_dims) != 2 or field.sources[1:]:
        raise InputError(f"{field.label}: one 2-D matrix is needed, not {source.stored_sizes}")
    return field.as_stored_matrix()


def planned_modes(data: Any, request: Request, center: bool) -> Modes:
    field, problem, home = matrix_field(data), request.problem, home_of(data)
    request.check_shape(field, center=False)
    with open_matrix(field, center=center, dtype=request.dtype, complete_for=None) as matrix:
        lenient, gaps = replace(request, problem=before_refining(problem), insists=False), None
        if isinstance(found := complete_modes(matrix, lenient), Gaps):
            found, gaps = modes_with_gaps(matrix, lenient)
        else:
            found = refined(PanelOperator(matrix), problem, found)
        survey = matrix.surveyed()
        what = "the {} samples and {} cells that hold data".format(*survey.shape)
        request.check_rank(field, min(survey.shape), what)
        mean = np.where(survey.cells, 0, np.nan).astype(widened(field.dtype))
        if center:
            mean += np.ravel(preparation_of(matrix, gaps).removed(slice(0, 1)))
        by_sample, by_cell, scatter = found.by_sample, found.by_cell, scatter_of(found)
        if not home.is_gpu:
            by_sample, by_cell = matrix.device.get(by_sample), matrix.device.get(by_cell)
    cells = None if survey.cells.all() else survey.cells
    squares, model = (gaps.squared_norm, gaps.model) if gaps else (survey.squared_norm, None)
    count = len(found.singular) if problem.fraction else min(problem.modes, *survey.shape)
    with home.active():
        factors = home.put(by_sample), found.singular, home.put(by_cell)
        modes = Modes(*factors, mean, squares, survey.samples, cells, model, scatter)
        return conventional(home, modes, count, field.dtype, (survey.samples, cells))


def planned_scores(
    matrix: Any, mean: np.ndarray, patterns: np.ndarray, gap_model: GapModel | None
) -> np.ndarray:
    field, center = matrix_field(matrix), bool(np.nan_to_num(mean).any())
    preparation = Preparation.of(field, center, {}, np.where(np.isnan(mean), np.nan, 1.0))
    means = {regression.name: mean[None] for regression in preparation.pipeline.regressions}
    return fitted_scores(field, replace(preparation, fitted=means), patterns, gap_model).values


def planned_variance(matrix: Any) -> float:
    with open_matrix(matrix_field(matrix), complete_for=None) as opened:
        survey = opened.surveyed()
    return float(np.nansum(survey.cell_variances * (1 - 1 / survey.cell_counts.clip(1))))
