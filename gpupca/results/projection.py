"""Scores of other data on fitted patterns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpupca.backend import Array
from gpupca.contracts.panel import ByCell, BySample, Panel, Product
from gpupca.engine import products
from gpupca.engine.filled import filled
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.engine.operators.panels import PanelOperator
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.infill import Infill
from gpupca.field.labels import Space
from gpupca.field.preparation import Preparation
from gpupca.results.archive import Reader, Writer
from gpupca.solvers.normal import Ridge, regress_samples
from gpupca.solvers.pricing import sample_regression


@dataclass(frozen=True, eq=False)
class GapModel:
    """How an ALS fit fills a map: a ridge regression of its observed cells on these loadings."""

    loadings: np.ndarray
    """terms x cells, in the weighted space; 0 at masked cells."""
    ridge: Ridge
    before_steps: Preparation | None = None
    """Given if the model is of the record before the steps, in this weighted space of its own."""

    def infill(
        self, weights: np.ndarray, rows: np.ndarray, allowance: np.ndarray | None = None
    ) -> Infill:
        raw = self.before_steps
        assert raw is not None
        loadings = np.nan_to_num(raw.in_data_units(self.loadings)).astype(self.loadings.dtype)
        mean = np.where(raw.cells, np.ravel(raw.removed(slice(1))), np.nan)
        return Infill(weights, loadings, mean, rows, allowance)

    def write(self, writer: Writer, space: Space) -> None:
        writer.array("gap_loadings", self.loadings, ["gap_term", space])
        writer.value("gap_ridge", [self.ridge.fixed.tolist(), self.ridge.counted.tolist()])
        if self.before_steps:
            writer.nested("gap_").preparation(self.before_steps, space)

    @classmethod
    def read(cls, reader: Reader, space: Space) -> "GapModel | None":
        if not reader.has("gap_ridge"):
            return None
        ridge, raw = Ridge(*map(np.array, reader.value("gap_ridge"))), reader.nested("gap_")
        loadings = reader.array("gap_loadings", ["gap_term", space])
        return cls(loadings, ridge, raw.preparation(space) if raw.has("preparation") else None)


def project(
    field: Field, preparation: Preparation, patterns: np.ndarray, gap_model: GapModel | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Scores (samples x modes) on orthonormal patterns, and the share of variance that each has.

    `field` comes from `Preparation.field_for`. Complete maps are projected. Others are filled by
    `gap_model` first or, without one, fitted by least squares on their observed cells.
    """
    patterns = np.nan_to_num(patterns)
    dtype = np.result_type(patterns.dtype, field.dtype)
    if gap_model and gap_model.before_steps:
        field, gap_model = _filled(field, gap_model), None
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
        if gappy.any() and gap_model:
            weights = sample_factors(matrix, gap_model)[0]
            complete = filled(matrix, weights, gap_model.loadings.T)
            scores = matrix.device.get(products.times(complete, patterns.T))
        elif gappy.any() and np.isin(rows, (0, (counts > 0).sum())).all():
            seen = patterns[:, counts > 0].astype(np.result_type(dtype, float))
            scores = scores @ np.linalg.pinv(seen @ seen.conj().T, rcond=1e-6, hermitian=True)
        elif gappy.any():
            nothing = np.zeros(len(patterns))
            scores = sample_factors(matrix, GapModel(patterns, Ridge(nothing, nothing)))[0]
    scores = np.where(rows[:, None] > 0, scores, np.nan).astype(dtype)
    present, seen = scores[rows > 0].astype(np.result_type(dtype, float)), counts > 0
    about_mean = preparation.center and len(present) > 1
    if about_mean:
        present, squares = present - present.mean(axis=0), squares - abs(sums) ** 2 / counts.clip(1)
    # Cells that are not observed are taken to vary like those that are.
    total = (squares[seen] / counts[seen]).sum() * preparation.cells.sum() / seen.sum()
    return scores, (abs(present) ** 2).mean(axis=0) / (total if total > 0 else np.inf)


def _filled(field: Field, model: GapModel) -> Field:
    raw = field.before_mixing()
    with open_matrix(raw, preparation=model.before_steps, complete_for=None) as matrix:
        matrix.adopt(sample_regression(len(model.loadings)))
        weights, sums = sample_factors(matrix, model)
    return replace(field, infill=model.infill(weights, sums[-1] > 0))


def sample_factors(
    matrix: Matrix, model: GapModel, means: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's regression on the loadings (samples x terms), and its packed normal matrix."""
    require_real(matrix)
    return regress_samples(PanelOperator(matrix), model.loadings, model.ridge, means)


def require_real(matrix: Matrix) -> None:
    if matrix.dtype.kind == "c":
        raise InputError(f"{matrix.field.label}: complex data with gaps that move is not supported")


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
