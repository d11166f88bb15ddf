"""The folds' PCs of a long record of few cells, from the cells' sums of products.

The record is cut wherever a fold's training times start or end. Each stretch has its own sums, and
those of any fold, or pair of folds, are the total of some stretches.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.analysis.regression.folds import (
    FOLD_COPIES,
    HeldOutPcs,
    at_once,
    in_groups,
    leading_vectors,
    steps_are_linear,
)
from gpupca.backend import Array
from gpupca.backend.cpu import widened
from gpupca.contracts.costs import Demand, Pricing, Shape, gram_lane_bytes
from gpupca.contracts.operator import can_square
from gpupca.contracts.panel import BySample, Gram, Panel
from gpupca.engine import products
from gpupca.engine.matrix import Matrix
from gpupca.field.steps import removed_terms

MOST_CELLS = 5000
"""With more, the folds' eigenproblems cost about as much as fitting each fold anew."""
LEAST_INDEPENDENCE = 1e-10
"""A term of the baseline counts if the training times hold more than this share of its squares."""


def from_scatters(matrix: Matrix, folds: Sequence[np.ndarray], modes: int) -> HeldOutPcs | None:
    """For the training rows of `folds`, and any that several of them have in common.

    None where that is not exact, does not fit in memory, or is the slower way.
    """
    field, device, (samples, cells) = matrix.field, matrix.device, matrix.shape
    if matrix.has_gaps or not steps_are_linear(field) or cells > min(samples, MOST_CELLS):
        return None
    stretches = _stretches(field.shape[0], folds)
    # Orthonormal terms keep their digits in sums of products.
    terms, sizes, _ = np.linalg.svd(removed_terms(field.steps, field.samples), full_matrices=False)
    terms = terms[:, sizes > LEAST_INDEPENDENCE * sizes[0]]
    step = at_once(matrix, cells)
    price = _price(cells, stretches.max() + 1, step, step * modes + terms.shape[1])
    if matrix.cheapest(price) is None:
        return None
    matrix.adopt(price)
    total = matrix.squared_norm() or 1
    dtype = matrix.dtype if can_square(total, matrix.dtype) else widened(matrix.dtype)
    sums = [
        matrix.sweep(_sums, BySample(stretches == number), BySample(terms), dtype)
        for number in range(stretches.max() + 1)
    ]

    def patterns(training: np.ndarray, modes: int) -> tuple[np.ndarray, np.ndarray]:
        """On all cells; and the coefficients of their series' baseline."""
        own = [sums[number] for number in np.unique(stretches[training])]
        scatter: Array = sum(squares for squares, _ in own)
        overlaps: Array = sum(with_terms for _, with_terms in own)
        basis = terms[training]
        inverse = np.linalg.pinv(basis.T @ basis, LEAST_INDEPENDENCE, hermitian=True)
        fit = device.put(inverse) @ overlaps
        device.add_product(scatter, -overlaps.T, fit)
        scatter /= total
        vectors = leading_vectors(matrix, scatter, modes)
        return device.get(matrix.for_all_cells(vectors)), device.get(fit @ vectors)

    def pcs(trainings: Sequence[np.ndarray], modes: int) -> Iterator[np.ndarray]:
        for group in in_groups(matrix, cells, lambda rows: patterns(rows, modes), trainings):
            stacked = np.hstack([vectors for vectors, _ in group])
            series = device.get(products.times(matrix, stacked))
            for _, fit in group:
                own, series = np.hsplit(series, [fit.shape[1]])
                yield (own - terms @ fit) / total**0.5

    return pcs


def _stretches(samples: int, folds: Sequence[np.ndarray]) -> np.ndarray:
    """For each sample, a number that it shares with those that the same folds train on, or -1."""
    numbers, used = np.zeros(samples, int), np.zeros(samples, bool)
    for training in folds:
        numbers[training] += numbers.max() + 1
        numbers = np.unique(numbers, return_inverse=True)[1]
        used[training] = True
    # Those that no fold trains on have kept the number 0.
    return numbers if used.all() else numbers - 1


def _price(cells: int, stretches: int, eigenproblems: int, columns: int) -> Pricing:
    def price(shape: Shape) -> list[Demand]:
        if shape.cells_are_split:
            return []
        (thin,) = products.thin_products(columns, passes=stretches)(shape)
        held = 8 * cells * (cells + columns) * (stretches + FOLD_COPIES * eigenproblems)
        lane_bytes = gram_lane_bytes(shape._replace(whole=cells)) + thin.lane_bytes
        shared_bytes = thin.shared_bytes + held
        return [replace(thin, shared_bytes=shared_bytes, lane_bytes=lane_bytes, panel_copies=1)]

    return price


def _sums(panel: Panel, chosen: Array, terms: Array, dtype: np.dtype) -> tuple[Any, ...]:
    """Xᵀ X and termsᵀ X, over the chosen samples."""
    if not bool(chosen.any()):
        return ()
    values = panel.values if bool(chosen.all()) else panel.values[chosen]
    return Gram(values.T, dtype), terms[chosen].T @ values
