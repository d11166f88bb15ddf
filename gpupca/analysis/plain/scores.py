"""Scores of a plain matrix on fitted patterns, and its variance."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.analysis.plain.blocks import projected, squares_about_mean
from gpupca.analysis.plain.routes import is_on_host, is_sparse, matrix_field
from gpupca.analysis.plain.sparse import canonical, sparse_moments
from gpupca.engine.matrix import open_matrix
from gpupca.errors import InputError
from gpupca.field.preparation import Preparation
from gpupca.results.gap_model import GapModel
from gpupca.results.projection import project


def scores_of(
    matrix: Any, mean: np.ndarray, patterns: np.ndarray, gap_model: GapModel | None
) -> np.ndarray:
    """(matrix - mean) @ patternsᴴ on the host, for the `mean` and `gap_model` of some `Modes`.

    A sample with gaps is scored from its observed cells, and one without values gets NaN.
    """
    cells, shift = ~np.isnan(mean), np.nan_to_num(mean)
    center = bool(shift.any())
    if is_sparse(matrix):
        scores = matrix @ patterns.conj().T
        if not np.isfinite(scores).all():
            raise InputError("the sparse matrix holds NaN or infinity")
        return scores - (patterns.conj() @ shift).astype(scores.dtype) if center else scores
    if is_on_host(matrix):
        dtype = np.result_type(matrix.dtype, patterns.dtype)
        scores = projected(matrix, shift if center else None, patterns, dtype)
        if np.isfinite(scores).all():
            return scores
    field = matrix_field(matrix)
    preparation = Preparation.of(field, center, {}, np.where(cells, 1.0, np.nan))
    means = {regression.name: mean[None] for regression in preparation.pipeline.regressions}
    return project(field, replace(preparation, fitted=means), patterns, gap_model)[0]


def total_variance(matrix: Any) -> float:
    """The sum of the cells' variances, each divided by its count of values."""
    if is_sparse(matrix):
        return sparse_moments(canonical(matrix), center=True)[1] / matrix.shape[0]
    if is_on_host(matrix) and np.isfinite(squares := squares_about_mean(matrix)):
        return squares / len(matrix)
    if matrix.shape[0] == 1:
        return 0.0
    with open_matrix(matrix_field(matrix), complete_for=None) as opened:
        survey = opened.surveyed()
    return float(np.nansum(survey.cell_variances * (1 - 1 / survey.cell_counts.clip(1))))
