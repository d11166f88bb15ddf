"""Normal equations of many small least-squares problems over observed values.

Factors are rows (terms x length). The symmetric matrices are packed: one row for each pair of
terms in the upper triangle, one column for each problem.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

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

    def diagonal(self, device: Device, counts: Array) -> Array:
        fixed, counted = (device.put(p[:, None], counts.dtype) for p in (self.fixed, self.counted))
        return fixed + counted * counts

    def times(self, factor: float) -> "Ridge":
        return Ridge(self.fixed * factor, self.counted * factor)


@cache
def pairs(terms: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(terms)
    return first, second


def pair_products(device: Device, factors: Array) -> Array:
    """Each column's outer product, packed, and a last row of ones that counts observations."""
    terms, start = len(factors), 0
    products = device.xp.empty((len(pairs(terms)[0]) + 1, factors.shape[1]), factors.dtype)
    for i in range(terms):
        device.xp.multiply(factors[i], factors[i:], out=products[start : start + terms - i])
        start += terms - i
    products[-1] = 1
    return products


def unpacked(packed: np.ndarray, terms: int) -> np.ndarray:
    """problems x terms x terms, on the host."""
    first, second = pairs(terms)
    full = np.empty((packed.shape[1], terms, terms), packed.dtype)
    full[:, first, second] = full[:, second, first] = packed[: len(first)].T
    return full


def observed_mask(panel: Panel) -> Array:
    """1 where a value is observed and 0 elsewhere, in the panel's shape, order and type."""
    mask = panel.device.xp.empty_like(panel.values)
    mask[...] = 1 if panel.observed is None else panel.observed
    return mask


def solve_ridge(
    device: Device, normal: Array, right: Array, ridge: Ridge, last_is_one: bool
) -> Array:
    """Solve (normal + penalty) x = right for every column.

    Terms beyond the ridge's length carry the mean: free and unpenalised, or with `last_is_one`
    held at 1. `normal` ends in the row of counts. The arguments are left as they were.
    """
    terms, modes, xp = len(right), len(ridge.fixed), device.xp
    free = terms - last_is_one
    first, second = pairs(terms)
    if last_is_one:
        right = right[:free] - normal[device.put(np.flatnonzero(second == free)[:free])]
    else:
        right = right.copy()
    system = normal[device.put(np.flatnonzero(second < free))]
    first, second = pairs(free)
    diagonal = device.put(np.flatnonzero(first == second)[:modes])
    system[diagonal] += ridge.diagonal(device, normal[-1])
    solution = device.solve_positive(system, right)
    return xp.concatenate([solution, xp.ones_like(solution[:1])]) if last_is_one else solution


def sums_for_whole(panel: Panel, factors: Array, mask: Array, gain: float) -> tuple[Any, ...]:
    """The panel's part of the whole side's normal equations, given its own columns' factors."""
    products = pair_products(panel.device, factors)
    return Product(products, mask.T), Product(gain * factors, panel.values.T)


def regress_samples(
    operator: SweptOperator, loadings: np.ndarray, ridge: Ridge, means: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's ridge regression on `loadings` (terms x cells), over its observed cells.

    Returns the weights (samples x terms) and the packed normal matrices, which end in the counts.
    """
    device, terms = operator.device, len(loadings)
    operator.adopt(on_side(sample_regression(terms), operator.cells_are_split))
    # Loadings and weights each have about the root of the data's size.
    root = gain_for(float(CPU.column_squares(loadings).sum()) ** 2, operator.dtype) ** 0.5
    gain = root**2
    factors = loadings * root if means is None else np.vstack([loadings * root, means * gain])
    if operator.cells_are_split:
        sums, right = operator.sweep(_sums_over_panels, AlongSplit(factors.T), gain)
    else:
        rows = np.ascontiguousarray(operator.on_whole_side(factors.T).T)
        rows = device.put(rows, operator.dtype)
        outputs = operator.sweep(_sums_within_panel, gain * rows, pair_products(device, rows))
        sums, right = (output.T for output in outputs)
    weights = solve_ridge(device, sums, right, ridge.times(gain), means is not None)
    sums = device.get(sums)
    if gain != 1:
        sums = np.vstack([sums[:-1].astype(float) / gain, sums[-1]])
    return device.get(weights[:terms].T) / root, sums


def _sums_over_panels(panel: Panel, loadings: Array, gain: float) -> tuple[Any, ...]:
    factors = panel.device.xp.ascontiguousarray(loadings.T)
    return sums_for_whole(panel, factors, observed_mask(panel), gain)


def _sums_within_panel(panel: Panel, factors: Array, products: Array) -> tuple[Any, ...]:
    return AlongSplit((products @ observed_mask(panel)).T), AlongSplit((factors @ panel.values).T)
