"""The last pass, for vectors that were found on a coarse copy à = A + E.

Such vectors Q carry the noise of E. Most of it lies where A is small or 0, so it inflates their
residuals and hardly touches the factors that one pass over A makes from them: the orthonormal S
that spans Aᴴ Q, and W Σ = A S. What counts is the residual of those, (I - S Sᴴ) Aᴴ W. Since Aᴴ Q
lies within S, that equals (I - S Sᴴ) Aᴴ D for the small D = W - Q Qᴴ W, and the copy gives it
without another read. It adds Eᴴ D, which is independent of the true residual and so lengthens it.
The size that this has by chance is added once more, so that the estimate stays an upper bound.

No residual shows the round-off of A S. That is harmless only while the columns of Q keep the strong
modes apart from the weak ones, so the check adds whatever their mixing has magnified it by.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpupca.backend import Array
from gpupca.backend.cpu import adjoint
from gpupca.contracts.panel import AlongSplit, Panel
from gpupca.solvers import accuracy
from gpupca.solvers.linalg import (
    combinations,
    inner_products,
    orthonormalize,
    project_out,
    reciprocal,
    singular_pairs,
    transform,
    without_round_off,
)
from gpupca.solvers.problem import Factors, Problem
from gpupca.solvers.scaling import Scaled

HARMLESS_MIXING = 1.5
"""Round-off that is magnified no more than this is like that of any other last pass."""


class Refined(NamedTuple):
    factors: Factors | None
    """None if they are not accurate enough."""
    vectors: Array
    """Better ones, by two more products with A Aᴴ."""
    error: float
    noise: float
    """The size of E times a unit vector."""


class Copy:
    """Single products with the coarse copy of a matrix, whichever way the copy is turned."""

    def __init__(self, matrix: Scaled) -> None:
        self._matrix, self._operator = matrix, matrix.source(coarse=True)
        self._is_turned = self._operator.cells_are_split != matrix.cells_are_split

    def to_split_side(self, vectors: Array) -> Array:
        """Ãᴴ times vectors of the matrix's whole side."""
        return self._product(vectors, of_split_side=self._is_turned)

    def to_whole_side(self, vectors: Array) -> Array:
        """Ã times vectors of its split side."""
        return self._product(vectors, of_split_side=not self._is_turned)

    def _product(self, vectors: Array, of_split_side: bool) -> Array:
        """Only a real matrix is turned, so its transpose is its adjoint."""
        gain, dtype = self._matrix.gain, self._matrix.dtype
        vectors = (vectors if gain == 1 else vectors * gain).astype(dtype, copy=False)
        if of_split_side:
            return self._operator.sweep(_times, AlongSplit(vectors))[0]
        return self._operator.sweep(_adjoint_times, adjoint(vectors))[0]


def _times(panel: Panel, vectors: Array) -> tuple[Any, ...]:
    return (panel.times(vectors),)


def _adjoint_times(panel: Panel, rows: Array) -> tuple[Any, ...]:
    return (AlongSplit(adjoint(panel.left_product(rows))),)


def finish_after_copy(
    matrix: Scaled, problem: Problem, vectors: Array, beyond: float, noise: float
) -> Refined:
    """Consumes the orthonormal `vectors`. `noise` is what an earlier try has found, or 0."""
    device, dtype, copy = matrix.device, matrix.dtype, Copy(matrix)
    image, split = matrix.normal(vectors, keep=True)
    matrix.measure_again()
    overlaps = inner_products(device, split)
    singular, rotation = singular_pairs(overlaps)
    to_split = rotation * reciprocal(singular, dtype)
    whole = image.astype(vectors.dtype, copy=False)
    del image
    transform(device, whole, to_split)
    singular, turn = singular_pairs(inner_products(device, whole))
    inverse = reciprocal(singular, dtype)
    transform(device, whole, turn * inverse)
    to_split = to_split @ turn
    transform(device, split, to_split)
    mixing = np.sqrt(overlaps.diagonal().real @ abs(to_split) ** 2)

    # In place, Q becomes D.
    transform(device, vectors, -device.get(adjoint(vectors) @ whole))
    vectors += whole
    defects = np.sqrt(device.get(device.column_squares(vectors)))
    residual = copy.to_split_side(vectors)
    del vectors
    project_out(device, residual, [split])

    def refined(error: float, noise: float) -> Refined:
        # Aᴴ W is S Σ and the residual, so this is A Aᴴ W.
        image = copy.to_whole_side(residual).astype(whole.dtype, copy=False)
        device.add_product(image, whole, device.put(np.diag(singular**2), whole.dtype))
        return Refined(None, _graded(matrix, image), error, noise)

    count = problem.count(singular**2, matrix.squared_norm, matrix.operator.rank_limit)
    if count > len(singular):
        # The copy's noise made a variance fraction seem to need fewer modes.
        return refined(math.inf, noise)
    # Σ |D| is about |E s| for a unit s. On the split side that is longer by the root of its length.
    noise = noise or float(np.median((defects * singular)[:count]))
    doubt = noise * (len(split) / len(whole)) ** 0.5 * defects
    lengths = np.sqrt(device.get(device.column_squares(residual))) + doubt
    errors = accuracy.estimated_errors(singular**2, singular * lengths, beyond, count)
    errors += _added_round_off(singular, mixing, dtype)[:count]
    if (error := float(errors.max())) > problem.target:
        return refined(error, noise)
    # The factors need its memory.
    matrix.source(coarse=True).release()
    if not matrix.cells_are_split:
        # The PCs are Aᴴ W, of which S Σ lacks the residual.
        residual *= device.put(inverse, residual.real.dtype)
        split += residual
    leading = np.eye(count, len(singular))
    whole, split = combinations(device, leading, whole), combinations(device, leading, split)
    by_sample, by_cell = matrix.operator.sides(whole.astype(dtype, copy=False).T, split.conj().T)
    singular = without_round_off(singular, dtype)[:count] / matrix.gain
    return Refined(
        Factors(by_sample.T, singular, by_cell.T, solver="randomized"), None, error, noise
    )


def _added_round_off(singular: np.ndarray, mixing: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """In each eigenvalue, relative to it. `mixing` is 1 where no columns of Aᴴ Q cancel in S."""
    rounding = float(np.finfo(dtype).eps) * singular[0] * (mixing - HARMLESS_MIXING).clip(0)
    return rounding * singular / accuracy.sizes(singular**2)


def _graded(matrix: Scaled, block: Array) -> Array:
    """Its left singular vectors, in place. Any other basis would mix strong modes with weak."""
    _, rotation = singular_pairs(inner_products(matrix.device, block))
    transform(matrix.device, block, rotation)
    return orthonormalize(matrix.device, block, (), matrix.draw)
