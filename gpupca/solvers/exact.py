"""Exact truncated SVD, from the Gram matrix of the whole side.

One pass sums G = A Aᴴ in double precision. Its leading eigenvectors are A's left singular vectors
(the method of snapshots: Sirovich, Quarterly of Applied Mathematics 45, 1987), and `finish` turns
them into both factors. G squares the condition number, so where the last pass finds single
precision products too coarse, they are repeated in double.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpupca.backend import Array
from gpupca.backend.cpu import widened
from gpupca.contracts.costs import on_side
from gpupca.solvers.finish import Checked, finish
from gpupca.solvers.lanczos import dense_eigenpairs, iterated_eigenpairs
from gpupca.solvers.pricing import pricing
from gpupca.solvers.problem import Factors, Gaps, Problem, Unfinished, padded
from gpupca.solvers.scaling import Scaled

RESIDUALS = {32: 1e-6, 64: 1e-10}
"""The relative residual to which G's eigenpairs are found, by the bits of the data's numbers."""
GROWTH = 2
"""How many times the fewest modes that could reach a variance fraction are tried next."""
KEPT_GRAM = 1000
"""The Gram matrix of up to this many cells, 8 MB, is handed on with the factors."""


@dataclass(frozen=True)
class WithScatter(Factors):
    scatter: Array
    """Xᵀ conj(X), cells x cells, to which further samples can be added."""


def solve(matrix: Scaled, problem: Problem) -> Factors | Gaps | Unfinished:
    """Unfinished where a variance fraction takes more modes than fit with this side split."""
    outcome = _attempt(matrix, problem, matrix.dtype)
    if not isinstance(outcome, Checked):
        return outcome
    if outcome.error <= problem.target or matrix.dtype == widened(matrix.dtype):
        return outcome.factors
    del outcome
    outcome = _attempt(matrix, problem, widened(matrix.dtype))
    return outcome.factors if isinstance(outcome, Checked) else outcome


def _attempt(matrix: Scaled, problem: Problem, dtype: np.dtype) -> Checked | Gaps | Unfinished:
    gram = matrix.gram(dtype)
    if matrix.operator.has_gaps:
        return Gaps()
    values, vectors = _enough_eigenpairs(matrix, problem, gram)
    scatter = None
    if not matrix.cells_are_split and len(gram) <= KEPT_GRAM and matrix.gain == 1:
        scatter = gram
    del gram
    modes = problem.count(values, matrix.squared_norm, matrix.operator.rank_limit)
    if (count := padded(modes)) > padded(problem.modes):
        # The plan had room for a first guess at the variance fraction's modes.
        price = on_side(pricing(replace(problem, modes=modes), "exact"), matrix.cells_are_split)
        if not matrix.operator.cheapest(price):
            return Unfinished(modes, math.inf)
        matrix.operator.adopt(price)
    beyond = float(values[count]) if count < len(values) else 0.0
    found, error = finish(matrix, problem, vectors[:, :count], beyond, "exact")
    if scatter is not None:
        found = WithScatter(found.by_sample, found.singular, found.by_cell, scatter)
    return Checked(found, error)


def _enough_eigenpairs(matrix: Scaled, problem: Problem, gram: Array) -> tuple[np.ndarray, Array]:
    """One more than the last pass takes, which tells how near the others are."""
    device, modes, total = matrix.device, problem.modes, matrix.squared_norm
    residual = RESIDUALS[np.finfo(matrix.dtype).bits]
    while found := iterated_eigenpairs(device, gram, padded(modes) + 1, residual, matrix.draw):
        values = found[0]
        modes = problem.count(values, total, matrix.operator.rank_limit)
        if padded(modes) < len(values):
            return found
        if problem.fraction and modes > len(values):
            # No later mode holds more than the last one found.
            lacking = problem.fraction * total - values.sum()
            further = lacking / max(values[-1], lacking / len(gram))
            modes = GROWTH * (len(values) + math.ceil(further))
    return dense_eigenpairs(device, gram, len(gram) if problem.fraction else padded(modes) + 1)
