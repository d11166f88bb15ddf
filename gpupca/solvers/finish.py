"""The last pass of both solvers: from good vectors on the whole side to both factors, checked.

For orthonormal Q, one pass forms H = Aᴴ Q and A H. The SVD of the thin H = V Σ Rᴴ gives the best
factors within the span of Q (Halko, Martinsson and Tropp, SIAM Review 53, 2011, algorithm 5.1).
The part of A H outside that span is their residual, measured against the matrix itself, so a poor
start costs passes and never accuracy.
"""

from typing import NamedTuple

import numpy as np

from gpupca.backend import Array
from gpupca.backend.cpu import adjoint
from gpupca.solvers import accuracy
from gpupca.solvers.lanczos import Lanczos
from gpupca.solvers.linalg import (
    combinations,
    inner_products,
    project_out,
    reciprocal,
    singular_pairs,
    without_round_off,
)
from gpupca.solvers.problem import Factors, Problem
from gpupca.solvers.scaling import Scaled


class Checked(NamedTuple):
    factors: Factors
    error: float
    """An estimate of the eigenvalues' largest relative error."""

    def within(self, target: float) -> Factors | None:
        return self.factors if self.error <= target else None


def finish(
    matrix: Scaled,
    problem: Problem,
    vectors: Array,
    beyond: float,
    solver: str,
    origin: Lanczos | None = None,
) -> Checked:
    """`beyond` is the largest eigenvalue left out, apart from the other Ritz pairs of `origin`."""
    device, dtype = matrix.device, matrix.dtype
    image, halfway = matrix.normal(vectors, keep=True)
    image = image.astype(vectors.dtype, copy=False)
    singular, rotation = singular_pairs(inner_products(device, halfway))
    ritz_values = singular**2
    to_split = rotation * reciprocal(singular, dtype)
    source, to_whole = vectors, rotation
    if matrix.cells_are_split:
        # The PCs must be the data's projection A V, which is at hand and half a step better than Q.
        source = image @ device.put(to_split, vectors.dtype)
        singular, turn = singular_pairs(inner_products(device, source))
        to_split, to_whole = to_split @ turn, turn * reciprocal(singular, dtype)
    count = problem.count(singular**2, matrix.squared_norm, matrix.operator.rank_limit)
    count = min(count, len(singular))
    kept = count + problem.unchecked
    whole = combinations(device, to_whole[:, :kept].T, source).astype(dtype, copy=False)
    split = combinations(device, adjoint(to_split[:, :kept]), adjoint(halfway).T)
    del halfway, source

    # Twice, because the residual is tiny beside what is taken out.
    project_out(device, image, [vectors, vectors])
    errors = _errors(matrix, ritz_values, rotation, image, beyond, origin, count)
    by_sample, by_cell = matrix.operator.sides(whole.T, split.T)
    singular = without_round_off(singular, dtype)[:kept] / matrix.gain
    return Checked(Factors(by_sample.T, singular, by_cell.T, solver=solver), float(errors.max()))


def _errors(
    matrix: Scaled,
    values: np.ndarray,
    rotation: np.ndarray,
    remainder: Array,
    beyond: float | np.ndarray,
    origin: Lanczos | None,
    count: int,
) -> np.ndarray:
    """Of the Ritz pairs, whose residuals are remainder @ rotation."""
    overlaps = inner_products(matrix.device, remainder)
    squares = (rotation.conj() * (overlaps @ rotation)).sum(axis=0).real
    if origin:
        others = slice(len(values), origin.width)
        parts = abs(origin.parts(remainder)[others] @ rotation) ** 2
        at_most = origin.values[others] + origin.residuals[others]
        beyond = accuracy.effective_tail_eigenvalue(values, squares, parts, at_most, float(beyond))
    errors = accuracy.estimated_errors(values, np.sqrt(squares.clip(0)), beyond, count)
    if matrix.cells_are_split:
        errors *= accuracy.half_step_factor(values, beyond)[:count]
    return errors
