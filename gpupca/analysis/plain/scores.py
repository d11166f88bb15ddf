"""Scores of a plain matrix on fitted patterns, and its variance."""

from typing import Any

import numpy as np

from gpupca.analysis.plain.blocks import projected, squares_about_mean
from gpupca.analysis.plain.inputs import is_on_host
from gpupca.analysis.plain.sparse import sparse_scores, sparse_variance
from gpupca.sources.sparse import sparse_rows


def scores_of(matrix: Any, mean: np.ndarray, patterns: np.ndarray, gap_model: Any) -> np.ndarray:
    """(matrix - mean) @ patternsᴴ on the host, for the `mean` and `gap_model` of some `Modes`.

    A sample with gaps is scored from its observed cells, and one without values gets NaN.
    """
    shift = np.nan_to_num(mean)
    if is_on_host(matrix):
        dtype = np.result_type(matrix.dtype, patterns.dtype)
        scores = projected(matrix, shift if shift.any() else None, patterns, dtype)
        if np.isfinite(scores).all():
            return scores
    if rows := sparse_rows(matrix):
        return sparse_scores(rows, shift, patterns)
    from gpupca.analysis.plain.planned import planned_scores

    return planned_scores(matrix, mean, patterns, gap_model)


def total_variance(matrix: Any) -> float:
    """The sum of the cells' variances, each divided by its count of values."""
    if is_on_host(matrix) and np.isfinite(squares := squares_about_mean(matrix)):
        return squares / len(matrix)
    if rows := sparse_rows(matrix):
        return sparse_variance(rows)
    if matrix.shape[0] == 1:
        return 0.0
    from gpupca.analysis.plain.planned import planned_variance

    return planned_variance(matrix)
