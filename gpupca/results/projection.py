"""Scores of other data on fitted patterns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpupca.backend import Array
from gpupca.engine import products
from gpupca.engine.gaps import Filled
from gpupca.engine.matrix import Matrix, open_matrix
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.infill import Infill
from gpupca.field.labels import Space
from gpupca.field.preparation import Preparation
from gpupca.results.archive import Reader, Writer
from gpupca.seam import Panel, Product, Rows
from gpupca.solvers import als, normal
from gpupca.solvers.normal import Ridge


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
    with open_matrix(
        field, center=preparation.center, dtype=dtype, preparation=preparation
    ) as matrix:
        matrix.adopt(products.thin_products(len(patterns) + 2, 1))
        get, split = matrix.device.get, matrix.cells_are_split
        factor = matrix.to_whole(None, matrix.device.put(patterns.conj().T, matrix.dtype))[split]
        scores, rows, *by_cell = matrix.sweep(_first_look, factor, split)
        scores, rows = get(scores), get(rows)
        counts, sums, squares = (products.for_all_cells(matrix, sums) for sums in by_cell)
        if not rows.any():
            raise InputError(
                f"{field.label} has no data in the cells that the modes were fitted on"
            )
        gappy = (rows > 0) & (rows < preparation.cells.sum())
        if gappy.any() and gap_model:
            weights = sample_factors(matrix, gap_model)[0]
            filled: Any = Filled(matrix, weights, gap_model.loadings.T)
            scores = get(products.times(filled, patterns.T))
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
    with open_matrix(field.before_mixing(), preparation=model.before_steps) as matrix:
        matrix.adopt(lambda shape: als.sample_demands(len(model.loadings), shape))
        weights, sums = sample_factors(matrix, model)
    return replace(field, infill=model.infill(weights, sums[-1] > 0))


def sample_factors(
    matrix: Matrix, model: GapModel, means: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's regression on the loadings (samples x terms), and its packed normal matrix."""
    if matrix.dtype.kind == "c":
        raise InputError(f"{matrix.field.label}: complex data with gaps that move is not supported")
    device, terms = matrix.device, len(model.loadings)
    matrix.adopt(lambda shape: als.sample_demands(terms, shape), matrix.cells_are_split)
    loadings = model.loadings if means is None else np.vstack([model.loadings, means])
    whole, split = matrix.to_whole(None, device.put(loadings.T, matrix.dtype))
    if matrix.cells_are_split:
        sums, right = matrix.sweep(_sums_from_cells, split)
    else:
        rows = device.xp.ascontiguousarray(whole.T)
        outputs = matrix.sweep(normal.sums_for_split, rows, normal.pair_products(device, rows))
        sums, right = (output.T for output in outputs)
    factors = normal.solve_ridge(device, sums, right, model.ridge, means is not None)
    return device.get(factors[:terms].T), device.get(sums)


def _sums_from_cells(panel: Panel, loadings: Array) -> tuple[Any, ...]:
    return normal.sums_for_whole(panel, panel.device.xp.ascontiguousarray(loadings[panel.index].T))


def _first_look(panel: Panel, factor: Array, cells_are_split: bool) -> tuple[Any, ...]:
    """Scores; observed counts by sample; and counts, sums and squares by cell."""
    xp, values = panel.device.xp, panel.values
    observed = xp.ones((1, 1), bool) if panel.observed is None else panel.observed
    whole, split = (
        xp.broadcast_to(observed.sum(axis) * (values.shape[axis] // observed.shape[axis]), length)
        for axis, length in ((1, values.shape[:1]), (0, values.shape[1:]))
    )
    moments = [
        products.summed_by_cell(panel, values, cells_are_split, squared)
        for squared in (False, True)
    ]
    if cells_are_split:
        return Product(values, factor[panel.index]), whole, Rows(split), *moments
    return Rows(values.T @ factor), Rows(split), whole, *moments
