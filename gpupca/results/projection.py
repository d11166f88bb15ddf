"""Scores of other data on fitted patterns."""

from typing import Any

import numpy as np

from gpupca.backend import Array
from gpupca.contracts.panel import ByCell, BySample, Panel, Product
from gpupca.engine import products
from gpupca.engine.matrix import open_matrix
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.preparation import Preparation
from gpupca.results.gap_model import GapModel, filled_before_steps, gappy_scores


def project(
    field: Field, preparation: Preparation, patterns: np.ndarray, gap_model: GapModel | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Scores (samples x modes) on orthonormal patterns, and the share of variance that each has.

    `field` comes from `Preparation.field_for`. Complete maps are projected. Others are filled by
    `gap_model` first or, without one, fitted by least squares on their observed cells.
    """
    patterns = np.nan_to_num(patterns)
    dtype = np.result_type(patterns.dtype, field.dtype)
    field, gap_model = filled_before_steps(field, gap_model)
    settings: Any = {"center": preparation.center, "dtype": dtype, "preparation": preparation}
    with open_matrix(field, complete_for=None, **settings) as matrix:
        matrix.adopt(products.thin_products(len(patterns) + 2, 1))
        outputs = matrix.sweep(_first_look, ByCell(patterns.conj().T))
        scores, rows, counts, sums, squares = map(matrix.device.get, outputs)
        if not rows.any():
            raise InputError(
                f"{field.label} has no data in the cells that the modes were fitted on"
            )
        gappy = (rows > 0) & (rows < preparation.cells.sum())
        same_cells = np.isin(rows, (0, (counts > 0).sum())).all()
        if gappy.any() and same_cells and not gap_model:
            seen = patterns[:, counts > 0].astype(np.result_type(dtype, float))
            scores = scores @ np.linalg.pinv(seen @ seen.conj().T, rcond=1e-6, hermitian=True)
        elif gappy.any():
            scores = gappy_scores(matrix, patterns, gap_model)
    scores = np.where(rows[:, None] > 0, scores, np.nan).astype(dtype)
    present, seen = scores[rows > 0].astype(np.result_type(dtype, float)), counts > 0
    about_mean = preparation.center and len(present) > 1
    if about_mean:
        present, squares = present - present.mean(axis=0), squares - abs(sums) ** 2 / counts.clip(1)
    # Cells that are not observed are taken to vary like those that are.
    total = (squares[seen] / counts[seen]).sum() * preparation.cells.sum() / seen.sum()
    return scores, (abs(present) ** 2).mean(axis=0) / (total if total > 0 else np.inf)


def _first_look(panel: Panel, patterns: Array) -> tuple[Any, ...]:
    """By sample, the scores and the observed counts; by cell, the counts, sums and squares."""
    xp, values = panel.device.xp, panel.values
    samples, cells = values.shape
    observed = xp.ones((1, 1), bool) if panel.observed is None else panel.observed
    by_sample = observed.sum(axis=1) * (cells // observed.shape[1])
    by_cell = observed.sum(axis=0) * (samples // observed.shape[0])
    return (
        BySample(Product(values, patterns)),
        BySample(xp.broadcast_to(by_sample, (samples,))),
        ByCell(xp.broadcast_to(by_cell, (cells,))),
        ByCell(xp.ones(samples, values.dtype) @ values),
        ByCell(panel.device.column_squares(values)),
    )
