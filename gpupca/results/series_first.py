"""Scores of data with gaps that move, where a step combines samples.

A window or a season loses a cell for one missing value, so a filter may leave almost nothing to
project. But steps along time commute with projection. So each map is projected on its observed
cells before those steps, which then run on the scores.
"""

from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from gpupca.engine.matrix import open_matrix
from gpupca.field.field import Field
from gpupca.field.operations.base import Fitted
from gpupca.field.pipeline import Pipeline
from gpupca.field.placing import weighted_by
from gpupca.field.preparation import Preparation
from gpupca.field.steps import Step
from gpupca.results.scores import Scores, price_of_scores, scores_of


def serves(found: Scores, fitted: bool) -> bool:
    """Whether projecting first would improve on what was `found` after all steps."""
    field = found.field
    early, late = _split(field.steps)
    if found.coverage == 1 or not late:
        return False
    if not fitted and any(step.scales_cells for step in late):
        return False  # The scale of each cell can only be measured after those steps.
    # Without a climatology the seasonal cycle leaks into the scores, which only a window outweighs.
    has_window = Pipeline.of(field.steps, field.record(), False).needs_whole_series
    return has_window or any(step.only_subtracts for step in early)


def scores_before_steps(
    field: Field, given: Preparation | None, patterns: np.ndarray, cells: np.ndarray
) -> np.ndarray:
    """With the `given` coefficients and scale, or else the field's own steps and weights."""
    early, late = _split(field.steps)
    record, center = field.record(given.clock if given else None), bool(given and given.center)
    pipeline = Pipeline.of(field.steps, record, center)
    for step in early:
        record = step.record_after(record)
    stage = len(pipeline.operations) - len(Pipeline.of(late, record, center).operations)
    patterns, before = np.nan_to_num(patterns), replace(field, steps=early)
    if any(operation.regression for operation in pipeline.operations[:stage]):
        leading = given and replace(given, steps=early, center=False)
        series, _ = _projected(before, patterns, cells, center=False, preparation=leading)
    else:
        series = _with_level(before, given, patterns, cells)
    if given is None:
        return pipeline.on_series(series, None, stage)[0]
    to_scores = np.nan_to_num(given.scale)[:, None] * patterns.conj().T
    known = {name: np.nan_to_num(values) @ to_scores for name, values in given.fitted.items()}
    return pipeline.on_series(series, known, stage)[0]


def _split(steps: tuple[Step, ...]) -> tuple[tuple[Step, ...], tuple[Step, ...]]:
    """Before the first that combines samples."""
    early = tuple(takewhile(lambda step: step.only_subtracts or not step.mixes_times, steps))
    return early, steps[len(early) :]


def _with_level(
    field: Field, given: Preparation | None, patterns: np.ndarray, cells: np.ndarray
) -> np.ndarray:
    """Of raw values. Their mean is projected apart, or it would leak in as cells come and go."""
    if given:
        field = weighted_by(field, field.space, given.scale)
    series, fitted = _projected(field, patterns, cells, center=True)
    level = fitted["mean"][0]
    if given:
        level = np.where(np.isnan(level), given.mean(), level)
    weights = 1 if field.weights is None else field.weights
    return series + np.nan_to_num(level * weights) @ patterns.conj().T


def _projected(
    field: Field, patterns: np.ndarray, cells: np.ndarray, center: bool, **settings: Any
) -> tuple[np.ndarray, Fitted]:
    """The scores and, if it was centred, what was fitted."""
    dtype = np.result_type(patterns.dtype, field.dtype)
    with open_matrix(field, center=center, dtype=dtype, complete_for=None, **settings) as matrix:
        matrix.adopt(price_of_scores(len(patterns)))
        series = scores_of(matrix, patterns, cells, None).values
        return series, matrix.surveyed().fitted if center else {}
