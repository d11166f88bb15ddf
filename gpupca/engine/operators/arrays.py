"""Dense and sparse arrays on the host, for a solver. They need no plan, and read no file."""

from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from gpupca.backend import CPU
from gpupca.backend.cpu import adjoint, widened
from gpupca.backend.parallel import shares, side_by_side
from gpupca.contracts.costs import Demand, Pricing, Shape
from gpupca.contracts.operator import Normal
from gpupca.contracts.panel import AlongSplit, Panel, PanelFunction
from gpupca.engine.gram import GramSum
from gpupca.engine.merge import Place, Placed, Sums, total_of
from gpupca.errors import BudgetError

SPARSE_PRODUCT_COST, SPARSE_GRAM_COST = 10, 300
"""How many operations of dense algebra one on a stored value is worth, in each kind of product."""


class _ArrayOperator:
    """What both kinds share of `contracts.Operator`. The shorter side is the whole one."""

    device = CPU
    has_gaps = False

    def __init__(self, values: Any, squares: float, centred: bool, room: float) -> None:
        """`room` is the bytes that a solver may take."""
        self.shape, self.dtype = values.shape, values.dtype
        self.cells_are_split = self.shape[0] <= self.shape[1]
        self.size, self.split_length = sorted(self.shape)
        self.rank_limit = min(self.shape[0] - centred, self.shape[1])
        self._squares, self._room = squares, room

    def cheapest(self, price: Pricing) -> Demand | None:
        shape = Shape(self.size, self.split_length, self.dtype.itemsize, self.cells_are_split)
        fitting = [demand for demand in price(shape) if demand.shared_bytes <= self._room]
        return min(fitting, key=self._operations, default=None)

    def adopt(self, price: Pricing) -> Demand:
        if demand := self.cheapest(price):
            return demand
        raise BudgetError(
            f"this solver's work on the matrix does not fit in {self._room / 1e6:.0f}MB; "
            "allow more memory, ask for fewer modes, or use the solver 'auto'"
        )

    def squared_norm(self) -> float:
        return self._squares

    def random(self, generator: np.random.Generator, count: int) -> np.ndarray:
        return generator.standard_normal((self.size, count))

    def sides(self, whole: np.ndarray, split: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (whole, split) if self.cells_are_split else (split, whole)

    def present(self) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(self.shape[0], bool), np.ones(self.shape[1], bool)

    def _operations(self, demand: Demand) -> float:
        return demand.operations(self.size * self.split_length)


class DenseOperator(_ArrayOperator):
    """A small array of samples x cells, which is not copied."""

    def __init__(self, values: np.ndarray, centred: bool = False) -> None:
        super().__init__(values, float(CPU.column_squares(values).sum()), centred, np.inf)
        self.values = values if self.cells_are_split else values.T

    def normal(self, block: np.ndarray, keep: bool = False, rough: bool = False) -> Normal:
        rows = adjoint(block).astype(self.dtype, "C" if self.cells_are_split else "K", copy=False)
        halfway = adjoint(CPU.left_product(rows, self.values))
        return Normal(self.values @ halfway, halfway)

    def gram(self, dtype: np.dtype) -> np.ndarray:
        gram = GramSum(CPU, widened(dtype))
        gram.add(self.values)
        return gram.total()


class GappyOperator(DenseOperator):
    """A small array with NaN in its gaps, as one panel. Implements `contracts.SweptOperator`."""

    def __init__(self, values: np.ndarray) -> None:
        self.observed = ~np.isnan(values)
        zeroed = np.where(self.observed, values, 0)
        super().__init__(zeroed)
        # Whatever the shape, so that the caller knows which side ALS solves first.
        self.cells_are_split, self.values = True, zeroed
        self.size, self.split_length = values.shape
        self.has_gaps = not self.observed.all()

    def sweep(self, function: PanelFunction, *arguments: Any) -> tuple[Any, ...]:
        panel = Panel(CPU, self.values, self.observed, *map(np.arange, self.shape))
        own = (each.values if isinstance(each, AlongSplit) else each for each in arguments)
        sums = Sums(Placed(CPU, shared=False))
        sums.add(enumerate(function(panel, *own)), Place(True, self.split_length, slice(None)))
        sums.finish()
        totals = total_of([sums])
        return tuple(totals[str(position)] for position in range(len(totals)))

    def coarse(self) -> "GappyOperator":
        return self

    def on_whole_side(self, by_cell: np.ndarray) -> np.ndarray:
        return by_cell

    def present(self) -> tuple[np.ndarray, np.ndarray]:
        return self.observed.any(axis=1), self.observed.any(axis=0)


class SparseOperator(_ArrayOperator):
    """A SciPy sparse matrix less each cell's mean: A = stored - outer(by_row, by_column).

    Only its products are formed, so it stays sparse. Threads share the split side.
    """

    def __init__(self, values: Any, mean: np.ndarray | None, squares: float, room: int) -> None:
        """`squares` is the sum of squares about `mean`."""
        super().__init__(values, squares, mean is not None, room)
        stored = (values if self.cells_are_split else values.T).tocsc()
        self._stored_values = stored.nnz
        self._pairs = float(np.square(np.diff(stored.indptr), dtype=float).sum())
        self._shift = None
        if mean is not None:
            self._shift = self.sides(np.ones(self.shape[0]), mean)
        runs = shares(self.split_length, SPARSE_PRODUCT_COST * stored.data.nbytes)
        self._parts = [(stored[:, run], run) for run in runs]

    def normal(self, block: np.ndarray, keep: bool = False, rough: bool = False) -> Normal:
        def of_part(part: tuple[Any, slice]) -> tuple[np.ndarray, np.ndarray]:
            stored, run = part
            halfway = (stored.T @ block.conj()).conj()
            if self._shift is None:
                return stored @ halfway, halfway
            by_row, by_column = self._shift[0], self._shift[1][run]
            halfway -= np.outer(by_column.conj(), by_row.conj() @ block)
            return stored @ halfway - np.outer(by_row, by_column @ halfway), halfway

        images, halfways = zip(*side_by_side(of_part, self._parts), strict=True)
        return Normal(sum(images), np.concatenate(halfways) if keep else None)

    def gram(self, dtype: np.dtype) -> np.ndarray:
        def of_part(part: tuple[Any, slice]) -> np.ndarray:
            stored, run = part
            gram = (stored @ adjoint(stored)).toarray()
            if self._shift is not None:
                by_row, by_column = self._shift[0], self._shift[1][run]
                overlaps = stored @ by_column.conj()
                gram -= np.outer(overlaps - by_row * np.vdot(by_column, by_column), by_row.conj())
                gram -= np.outer(by_row, overlaps.conj())
            return gram

        return reduce(iadd, side_by_side(of_part, self._parts))

    def _operations(self, demand: Demand) -> float:
        worth = self._stored_values * SPARSE_PRODUCT_COST
        if demand.solver == "exact":
            return 4 * demand.block * worth + self._pairs * SPARSE_GRAM_COST + demand.serial_flops
        return demand.operations(worth)
