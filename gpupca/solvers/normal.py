"""Normal equations of many small least-squares problems over observed values.

Factors are rows (terms x length). The symmetric matrices are packed: one row for each pair of
terms in the upper triangle, one column for each problem.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpupca.backend import CPU, Array, Device
from gpupca.contracts.costs import on_side
from gpupca.contracts.operator import SweptOperator
from gpupca.contracts.panel import AlongSplit, Panel, Product
from gpupca.solvers.pricing import sample_regression
from gpupca.solvers.scaling import gain_for


@dataclass(frozen=True)
class Ridge:
    """For each mode, the penalty on a row or column with n observations is fixed + n x counted."""

    fixed: np.ndarray
    counted: np.ndarray
    joint: np.ndarray | None = None
    """A further penalty on all terms together, as a matrix."""

    def diagonal(self, device: Device, counts: Array) -> Array:
        fixed, counted = (device.put(p[:, None], counts.dtype) for p in (self.fixed, self.counted))
        return fixed + counted * counts

    def times(self, factor: float) -> "Ridge":
        return Ridge(self.fixed * factor, self.counted * factor)


class Solution(NamedTuple):
    factors: Array
    """terms x problems, the known terms included."""
    inverse: Array | None
    """Of each penalised normal matrix of the free terms, packed."""


class Regressed(NamedTuple):
    """Each sample's regression on some loadings, on the host. The matrices are of the modes."""

    weights: np.ndarray
    """samples x terms; 0 for a sample without data."""
    present: np.ndarray
    normal: np.ndarray
    inverse: np.ndarray | None


@cache
def pairs(terms: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(terms)
    return first, second


@cache
def places(terms: int) -> np.ndarray:
    """terms x terms: the row that each entry has when it is packed."""
    first, second = pairs(terms)
    rows = np.empty((terms, terms), np.intp)
    rows[first, second] = rows[second, first] = np.arange(len(first))
    return rows


def terms_of(packed: Array) -> int:
    return math.isqrt(2 * len(packed))


def unpacked(packed: np.ndarray) -> np.ndarray:
    """problems x terms x terms, on the host."""
    return np.moveaxis(packed[places(terms_of(packed))], -1, 0)


def as_form(matrix: np.ndarray) -> np.ndarray:
    """What multiplies a packed S to give the trace of S @ `matrix`, which is symmetric."""
    first, second = pairs(matrix.shape[-1])
    return matrix[..., first, second] * np.where(first == second, 1, 2)


def pair_products(device: Device, factors: Array, covariance: Array | None = None) -> Array:
    """Each column's expected outer product, packed, and a last row of ones to count observations.

    `covariance` is that of the leading terms.
    """
    terms, start = len(factors), 0
    uncertain, taken = 0 if covariance is None else terms_of(covariance), 0
    products = device.xp.empty((len(pairs(terms)[0]) + 1, factors.shape[1]), factors.dtype)
    for i in range(terms):
        device.xp.multiply(factors[i], factors[i:], out=products[start : start + terms - i])
        if covariance is not None and i < uncertain:
            products[start : start + uncertain - i] += covariance[taken : taken + uncertain - i]
            taken += uncertain - i
        start += terms - i
    products[-1] = 1
    return products


def turned(device: Device, packed: Array, turn: np.ndarray) -> Array:
    """turn @ S @ turnᵀ for each packed S."""
    new, old = turn.shape
    on_device = device.put(turn, packed.dtype)
    full, upper = device.put(places(old)), device.put(np.ravel_multi_index(pairs(new), (new, new)))
    result = device.xp.empty((len(upper), packed.shape[1]), packed.dtype)
    for columns in device.spans(packed.shape[1], old * old * packed.itemsize):
        matrices = packed[:, columns][full]
        halfway = (on_device @ matrices.reshape(old, -1)).reshape(new, old, -1)
        result[:, columns] = (on_device @ halfway).reshape(new * new, -1)[upper]
    return result


def observed_mask(panel: Panel) -> Array:
    """1 where a value is observed and 0 elsewhere, in the panel's shape, order and type."""
    mask = panel.device.xp.empty_like(panel.values)
    mask[...] = 1 if panel.observed is None else panel.observed
    return mask


def solve_ridge(
    device: Device, normal: Array, right: Array, ridge: Ridge, known: Array | None, invert: bool
) -> Solution:
    """Solve (normal + penalty) x = right for every column, whose last terms may be `known`.

    `normal` ends in the row of counts. The arguments are left as they were.
    """
    rows, modes, put = places(len(right)), len(ridge.fixed), device.put
    free = len(right) - (0 if known is None else len(known))
    if not free:
        return Solution(known, None)
    right = right[:free].copy()
    for term, values in enumerate(() if known is None else known, start=free):
        right -= normal[put(rows[:free, term])] * values
    system = normal[put(rows[pairs(free)])]
    if ridge.joint is not None:
        system += put(ridge.joint[pairs(free)][:, None], system.dtype)
    if modes:
        system[put(places(free).diagonal()[:modes].copy())] += ridge.diagonal(device, normal[-1])
    if invert:
        solution, inverse = device.solve_and_invert(system, right)
    else:
        solution, inverse = device.solve_positive(system, right), None
    if known is not None:
        solution = device.xp.concatenate([solution, known])
    return Solution(solution, inverse)


def regress_samples(
    operator: SweptOperator,
    loadings: np.ndarray,
    ridge: Ridge,
    known: np.ndarray,
    doubts: np.ndarray,
    invert: bool = False,
) -> Regressed:
    """Each sample's ridge regression on `loadings` (terms x cells), over its observed cells.

    The weights of the last terms are `known` (terms x samples). In the ridge's count of
    observations, each cell counts as much as its entry in `doubts`.
    """
    device, modes = operator.device, len(ridge.fixed)
    price = sample_regression(len(loadings), after_als=invert)
    operator.adopt(on_side(price, operator.cells_are_split))
    # Loadings and weights each have about the root of the data's size.
    root = gain_for(float(CPU.column_squares(loadings[:modes]).sum()) ** 2, operator.dtype) ** 0.5
    gain = root**2
    by_cell = np.vstack(
        [loadings[:modes] * root, loadings[modes:] * gain, doubts], dtype=operator.dtype
    )
    if operator.cells_are_split:
        sums, right = operator.sweep(_sums_over_panels, AlongSplit(by_cell.T), gain)
    else:
        rows = device.put(np.ascontiguousarray(operator.on_whole_side(by_cell.T).T))
        outputs = operator.sweep(_sums_within_panel, gain * rows[:-1], _with_doubts(device, rows))
        sums, right = (output.T for output in outputs)
    given = device.put(known, sums.dtype)
    factors, inverse = solve_ridge(device, sums, right, ridge.times(gain), given, invert)
    weights, sums = device.get(factors).T, device.get(sums)
    present = sums[-1] > 0
    weights[:, :modes] /= root
    weights[~present] = 0
    normal = sums[places(len(loadings))[pairs(modes)]]
    if inverse is not None:
        inverse = device.get(inverse)
    if gain != 1 and inverse is not None:
        normal, inverse = normal.astype(float) / gain, inverse.astype(float) * gain
    return Regressed(weights, present, normal, inverse)


def _with_doubts(device: Device, by_cell: Array) -> Array:
    """The pair products of all rows but the last, which takes the place of the ones."""
    products = pair_products(device, by_cell[:-1])
    products[-1] = by_cell[-1]
    return products


def _sums_over_panels(panel: Panel, by_cell: Array, gain: float) -> tuple[Any, ...]:
    rows = panel.device.xp.ascontiguousarray(by_cell.T)
    products = _with_doubts(panel.device, rows)
    return Product(products, observed_mask(panel).T), Product(gain * rows[:-1], panel.values.T)


def _sums_within_panel(panel: Panel, factors: Array, products: Array) -> tuple[Any, ...]:
    return AlongSplit((products @ observed_mask(panel)).T), AlongSplit((factors @ panel.values).T)
