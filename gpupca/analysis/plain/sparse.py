"""A SciPy sparse matrix, for a solver to sweep. Centring it leaves it sparse."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.backend import CPU, Device
from gpupca.backend.cpu import adjoint, widened
from gpupca.backend.parallel import shares, side_by_side
from gpupca.errors import BudgetError
from gpupca.seam import Demand, Gram, Panel, PanelFunction, Pricing, Product, Rows, Shape

PRODUCT_COST = 10
GRAM_COST = 300
"""How many operations of dense algebra one on a stored value is worth, in each kind of product."""


@dataclass(frozen=True)
class Shifted:
    """stored - outer(by_row, by_column), of which only products are ever formed."""

    stored: Any
    by_row: np.ndarray | None
    by_column: np.ndarray
    __array_ufunc__ = None

    def __matmul__(self, right: np.ndarray) -> np.ndarray:
        product = self.stored @ right
        if self.by_row is not None:
            product -= np.outer(self.by_row, self.by_column @ right)
        return product

    def __rmatmul__(self, left: np.ndarray) -> np.ndarray:
        product = self.stored.T @ left.T
        if self.by_row is not None:
            product -= np.outer(self.by_column, left @ self.by_row)
        return product.T

    def gram(self) -> np.ndarray:
        gram = (self.stored @ adjoint(self.stored)).toarray()
        if self.by_row is not None:
            shift = self.by_column.conj()
            gram -= np.outer(self @ shift[:, None], self.by_row.conj())
            gram -= np.outer(self.by_row, (self.stored @ shift).conj())
        return gram


class _ShiftedDevice(Device):
    def left_product(self, left: np.ndarray, right: Shifted) -> np.ndarray:
        return left @ right


class SparseMatrix:
    """Samples x cells with the longer side split among threads. Implements `seam.Sweepable`."""

    device = CPU

    def __init__(self, values: Any, mean: np.ndarray | None, squares: float, room: int) -> None:
        """`squares` is the sum of squares about `mean`; `room` the bytes that a solver may take."""
        samples, cells = values.shape
        self.cells_are_split = samples < cells
        stored = (values if self.cells_are_split else values.T).tocsc()
        self.whole, self._split = stored.shape
        self.dtype, self.squared_norm, self._room = stored.dtype, squares, room
        self.rank_limit = min(samples - (mean is not None), cells)
        self._stored = stored.nnz
        self._pairs = float(np.square(np.diff(stored.indptr), dtype=float).sum())
        by_row, by_column = None, np.ones(self._split)
        if mean is not None:
            by_row, by_column = (
                (np.ones(samples), mean) if self.cells_are_split else (mean, by_column)
            )
        parts = shares(self._split, PRODUCT_COST * stored.data.nbytes)
        self._panels = [
            Panel(_ShiftedDevice(), Shifted(stored[:, part], by_row, by_column[part]), part)
            for part in parts
        ]

    def cheapest(self, price: Pricing) -> Demand | None:
        def cost(demand: Demand) -> float:
            if demand.solver == "exact":
                thin = 4 * demand.block * self._stored * PRODUCT_COST
                return thin + self._pairs * GRAM_COST + demand.serial_flops
            return demand.operations(self._stored * PRODUCT_COST)

        shape = Shape(self.whole, self._split, self.dtype.itemsize, self.cells_are_split)
        fitting = [demand for demand in price(shape) if demand.shared_bytes <= self._room]
        return min(fitting, key=cost, default=None)

    def adopt(self, price: Pricing) -> Demand:
        if demand := self.cheapest(price):
            return demand
        raise BudgetError(
            f"this solver's work on the sparse matrix does not fit in {self._room / 1e6:.0f}MB; "
            "allow more memory, ask for fewer modes, or use the solver 'auto'"
        )

    def random(self, generator: np.random.Generator, count: int) -> np.ndarray:
        return generator.random((self.whole, count)) - 0.5

    def sweep(self, function: PanelFunction, *arguments: Any) -> tuple[Any, ...]:
        def run(panel: Panel) -> list[Any]:
            return [_evaluated(output) for output in function(panel, *arguments)]

        by_panel = side_by_side(run, self._panels)
        return tuple(_merged(*outputs) for outputs in zip(*by_panel, strict=True))


def canonical(values: Any) -> Any:
    """A sparse matrix in compressed form and double precision, with each entry stored once."""
    values = values if values.format == "csc" else values.tocsr()
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    return values.astype(widened(values.dtype), copy=False)


def sparse_moments(values: Any, center: bool) -> tuple[np.ndarray, float]:
    """The mean of a `canonical` matrix, or zeros, and the sum of squares about it."""
    samples, cells = values.shape
    if not center:
        return np.zeros(cells), float(np.vdot(values.data, values.data).real)
    columns = values.indices if values.format == "csr" else values.tocoo().col
    mean = values.T @ np.ones(samples) / samples
    stored, zeros = values.data - mean[columns], samples - np.bincount(columns, minlength=cells)
    return mean, float(np.vdot(stored, stored).real + zeros @ abs(mean) ** 2)


def _evaluated(output: Any) -> Any:
    if isinstance(output, Product):
        return output.left @ output.right
    return output.values.gram() if isinstance(output, Gram) else output


def _merged(first: Any, *others: Any) -> np.ndarray:
    if isinstance(first, Rows):
        return np.concatenate([rows.values for rows in (first, *others)])
    return sum(others, first)
