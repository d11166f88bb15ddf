"""Normal equations of many small least-squares problems over observed values.

Factors are rows (terms x length). The symmetric matrices are packed: one row for each pair of
terms in the upper triangle, one column for each problem.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from gpupca.backend import Array, Device
from gpupca.seam import Panel, Product, Rows


@dataclass(frozen=True)
class Ridge:
    """For each mode, the penalty on a row or column with n observations is fixed + n x counted."""

    fixed: np.ndarray
    counted: np.ndarray

    def diagonal(self, device: Device, counts: Array) -> Array:
        fixed, counted = (device.put(p[:, None], counts.dtype) for p in (self.fixed, self.counted))
        return fixed + counted * counts


def pair_count(terms: int) -> int:
    return terms * (terms + 1) // 2


@cache
def pairs(terms: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(terms)
    return first, second


def pair_products(device: Device, factors: Array) -> Array:
    """Each column's outer product, packed, and a last row of ones that counts observations."""
    terms, start = len(factors), 0
    products = device.xp.empty((pair_count(terms) + 1, factors.shape[1]), factors.dtype)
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
    """Equations 20 and 21 for every column: (normal + penalty) x = right.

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


def sums_for_split(panel: Panel, factors: Array, products: Array) -> tuple[Any, ...]:
    """The normal equations of the panel's own columns, given the whole side's factors."""
    return Rows((products @ observed_mask(panel)).T), Rows((factors @ panel.values).T)


def sums_for_whole(panel: Panel, factors: Array, mask: Array | None = None) -> tuple[Any, ...]:
    """The panel's part of the whole side's normal equations, given its own columns' factors."""
    mask = observed_mask(panel) if mask is None else mask
    return Product(pair_products(panel.device, factors), mask.T), Product(factors, panel.values.T)
