"""A low-rank model of a field with gaps, and the field as that model completes it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpupca.backend import Array
from gpupca.engine import products
from gpupca.engine.gaps import Filled, modelled, of_cells
from gpupca.engine.matrix import Matrix
from gpupca.errors import InputError
from gpupca.results.projection import GapModel, sample_factors
from gpupca.seam import Demand, Panel, Shape
from gpupca.solvers import als
from gpupca.solvers.normal import Ridge

HIGHEST_RANK = 100
"""Each iteration's cost grows with the square of the rank."""


@dataclass(frozen=True, eq=False)
class GapFit:
    """All in the matrix's own units: weighted, and times its gain."""

    filled: Filled
    model: GapModel
    means: np.ndarray
    """What the fit adds to each cell's mean of observed values."""
    normal: np.ndarray
    """Each sample's packed normal matrix, ending in its count."""
    squares: np.ndarray
    """Each cell's sum of squares, `hidden` included."""
    hidden: np.ndarray
    """What the filled values lack of it."""
    residual_variances: np.ndarray
    iterations: int

    @property
    def squared_norm(self) -> float:
        return float(self.squares.sum())

    def counts(self, modes: int) -> dict[str, Any]:
        survey = self.filled.matrix.surveyed()
        cells, rows = (
            int(((n > 0) & (n < modes)).sum()) for n in (survey.cell_counts, survey.row_counts)
        )
        return {"iterations": self.iterations, "sparse_cells": cells, "sparse_samples": rows}


def model_rank(modes: int, missing: float = 0.5) -> int:
    """Modes left out of the model leak into the wanted ones, the more the larger the gaps."""
    return modes + 5 + round(min(missing, 0.5) * 30)


def fit_gaps(
    matrix: Matrix, modes: int, tolerance: float, penalty: float | None, seed: int
) -> GapFit | None:
    """None if the field has no variance to model."""
    solver, rank = prepared_als(matrix, model_rank(modes, 0), penalty, seed)
    wanted = min(model_rank(modes, solver.coverage.missing), HIGHEST_RANK, matrix.rank_limit)
    rank = wanted if wanted > rank and affordable(matrix, wanted) else rank
    if not matrix.squared_norm:
        return None
    # Few gaps need only a rough model.
    needed = tolerance / min(1, max(2 * solver.coverage.missing, 1e-6))
    return completed(matrix, solver, solver.fit(solver.start(rank), needed))


def prepared_als(
    matrix: Matrix, rank: int, penalty: float | None, seed: int
) -> tuple[als.Als, int]:
    """Plan for a model of up to `rank` modes. Returns the solver, and the rank that is possible."""
    if matrix.dtype.kind == "c":
        raise InputError(f"{matrix.field.label}: complex data with gaps that move is not supported")
    matrix.allow_gaps = True
    rank = max(1, min(rank, HIGHEST_RANK, matrix.rank_limit))
    matrix.adopt(partial(als.demands, rank))
    survey = matrix.surveyed()
    sides = (int(survey.rows.sum()), int(survey.cells.sum()))[
        :: 1 if matrix.cells_are_split else -1
    ]
    coverage = als.Coverage(float(survey.row_counts.sum()), *sides)
    penalty = None if penalty is None else penalty * matrix.gain
    return als.Als(matrix, coverage, matrix.center, penalty, seed), max(
        1, min(rank, matrix.rank_limit)
    )


def affordable(matrix: Matrix, rank: int) -> bool:
    """Plan for a higher rank on the same side, if it fits in memory."""
    split = matrix.cells_are_split

    def price(shape: Shape) -> list[Demand]:
        return als.demands(rank, shape) if shape.cells_are_split == split else []

    return bool(matrix.cheapest(price) and matrix.adopt(price))


def factors_of(matrix: Matrix, model: als.Model) -> tuple[np.ndarray, np.ndarray]:
    """The model's factors on the host, as terms x samples and terms x cells."""
    assert model.split is not None
    by_sample, by_cell = matrix.from_whole(model.whole.T, model.split.T)
    return matrix.device.get(by_sample).T, matrix.device.get(by_cell).T


def sample_ridge(matrix: Matrix, model: als.Model) -> Ridge:
    assert model.ridges is not None
    return model.ridges[0 if matrix.cells_are_split else 1]


def completed(matrix: Matrix, solver: als.Als, model: als.Model) -> GapFit:
    survey, rank = matrix.surveyed(), len(model.amplitudes)
    by_sample, by_cell = factors_of(matrix, model)
    gap_model = GapModel(by_cell[:rank], sample_ridge(matrix, model))
    means = np.zeros(by_cell.shape[1], by_cell.dtype)
    if solver.mean:
        means = by_cell[rank] + by_sample[:rank, survey.rows].mean(axis=1) @ by_cell[:rank]
    # The same regression as `project` runs, so that it gives these samples the same scores.
    weights, normal = sample_factors(matrix, gap_model, means)
    weights[~survey.rows] = 0
    filled = Filled(matrix, weights, gap_model.loadings.T, means)
    whole, split = matrix.to_whole(
        *(matrix.device.put(f, matrix.dtype) for f in (weights, filled.by_cell))
    )
    offset = matrix.to_whole(None, matrix.device.put(means, matrix.dtype))[matrix.cells_are_split]
    sums = matrix.sweep(_squares, whole, split, offset, matrix.cells_are_split)
    squares, residuals, overlaps = (products.for_all_cells(matrix, by_cell) for by_cell in sums)
    filled.squared_norm = float(squares.sum())
    # Residuals at fitted points understate those elsewhere, by the same factor as the fit's noise.
    inflation = model.noise * survey.row_counts.sum() / max(residuals.sum(), 1e-300)
    variances = residuals * min(max(inflation, 1), 5) / survey.cell_counts.clip(1)
    # The gaps are taken to exceed the model by as much as the observed values do.
    excess = (residuals + 2 * overlaps.clip(0)) / survey.cell_counts.clip(1)
    hidden = excess * (survey.shape[0] - survey.cell_counts)
    return GapFit(
        filled, gap_model, means, normal, squares + hidden, hidden, variances, model.iterations
    )


def _squares(
    panel: Panel, whole: Array, split: Array, means: Array, by_cells: bool
) -> tuple[Any, ...]:
    """By cell: the filled values' squares, the residuals' squares, and residuals x model."""
    model = modelled(panel, whole, split)
    residuals = panel.values - of_cells(panel, means, by_cells)
    residuals -= model
    if panel.observed is not None:
        residuals *= panel.observed
    misfit = products.summed_by_cell(panel, residuals, by_cells, squared=True)
    model += residuals
    filled = products.summed_by_cell(panel, model, by_cells, squared=True)
    model -= residuals
    model *= residuals
    return filled, misfit, products.summed_by_cell(panel, model, by_cells)
