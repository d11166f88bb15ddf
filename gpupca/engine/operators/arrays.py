"""Matrices that need no plan, for a solver: arrays on the host, and SciPy's linear operators."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, reduce
from operator import iadd
from typing import Any

import numpy as np

from gpupca.backend import CPU, Array, Device
from gpupca.backend.cpu import adjoint, widened
from gpupca.backend.parallel import shares, side_by_side
from gpupca.contracts.costs import Demand, Pricing, Shape
from gpupca.contracts.operator import Normal
from gpupca.contracts.panel import AlongSplit, Panel, PanelFunction
from gpupca.engine.gram import GramSum
from gpupca.engine.merge import Place, Placed, Sums, total_of
from gpupca.errors import BudgetError, InputError

UNIT_VECTORS = 64
"""How many are multiplied at once, where products are all that shows a matrix's values."""
OPERATOR_COST = 1000
"""A guess at the operations of a linear operator's product, for each entry of the two vectors."""


class UnplannedOperator:
    """What these kinds share of `contracts.Operator`. The shorter side is the whole one."""

    device: Device = CPU
    has_gaps = False
    _squares: float

    def __init__(self, shape: tuple[int, int], dtype: np.dtype, centred: bool, room: float) -> None:
        """`room` is the bytes that a solver may take."""
        self.shape, self.dtype, self._room = shape, dtype, room
        self.cells_are_split = shape[0] < shape[1]
        self.size, self.split_length = sorted(shape)
        self.rank_limit = min(shape[0] - centred, shape[1])

    def normal(self, block: Array, keep: bool = False, rough: bool = False) -> Normal:
        raise NotImplementedError

    def gram(self, dtype: np.dtype) -> Array:
        gram = self.device.xp.empty((self.size, self.size), widened(self.dtype))
        for columns, units in self._unit_vectors():
            gram[:, columns] = self.normal(units).image
        return gram

    def cheapest(self, price: Pricing) -> Demand | None:
        shape = Shape(self.size, self.split_length, self.dtype.itemsize, self.cells_are_split)
        fitting = [demand for demand in price(shape) if self._bytes(demand) <= self._room]
        return min(fitting, key=self._operations, default=None)

    def adopt(self, price: Pricing) -> Demand:
        if demand := self.cheapest(price):
            return demand
        raise BudgetError(
            f"this solver's work on the matrix does not fit in {max(0, self._room) / 1e6:.0f}MB; "
            "allow more memory, ask for fewer modes, or use the solver 'auto'"
        )

    def squared_norm(self) -> float:
        return self._squares

    def random(self, generator: np.random.Generator, count: int) -> np.ndarray:
        return generator.standard_normal((self.size, count))

    def sides(self, whole: np.ndarray, split: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (whole, split) if self.cells_are_split else (split, whole)

    def on_whole_side(self, by_cell: np.ndarray) -> np.ndarray:
        return by_cell

    def present(self) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(self.shape[0], bool), np.ones(self.shape[1], bool)

    def _bytes(self, demand: Demand) -> float:
        return demand.shared_bytes

    def _operations(self, demand: Demand) -> float:
        return demand.operations(self.size * self.split_length)

    def _unit_vectors(self) -> Iterator[tuple[slice, Array]]:
        for start in range(0, self.size, UNIT_VECTORS):
            count = min(UNIT_VECTORS, self.size - start)
            units = np.eye(self.size, count, -start, self.dtype)
            yield slice(start, start + count), self.device.put(units)


class DenseOperator(UnplannedOperator):
    """An array of samples x cells, which is not copied."""

    def __init__(self, values: np.ndarray, centred: bool = False, threaded: bool = False) -> None:
        """If it is `threaded`, the products are shared out among the package's own threads."""
        super().__init__(values.shape, values.dtype, centred, np.inf)
        self._squares = float(CPU.column_squares(values).sum())
        self.values = values if self.cells_are_split else values.T
        self._shares = shares(self.split_length, values.nbytes * threaded)

    def normal(self, block: np.ndarray, keep: bool = False, rough: bool = False) -> Normal:
        rows = adjoint(block).astype(self.dtype, "C" if self.cells_are_split else "K", copy=False)

        def products(share: slice) -> Normal:
            values = self.values[:, share]
            halfway = adjoint(CPU.left_product(rows, values))
            return Normal(values @ halfway, halfway)

        images, halves = zip(*side_by_side(products, self._shares), strict=True)
        return Normal(reduce(iadd, images), np.concatenate(halves) if keep else None)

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
        self._shares = [slice(None)]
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

    def release(self) -> None:
        """The array is the caller's."""

    def take_preview(self) -> None:
        return None

    def present(self) -> tuple[np.ndarray, np.ndarray]:
        return self.observed.any(axis=1), self.observed.any(axis=0)


class ProductOperator(UnplannedOperator):
    """A SciPy `LinearOperator`, with each column's mean taken off its products if `centred`."""

    def __init__(self, linear: Any, centred: bool, room: int, exact_norm: bool) -> None:
        """Without `exact_norm`, which takes a product for each vector, the norm is estimated."""
        super().__init__(linear.shape, widened(linear.dtype), centred, room)
        self._linear, self._centred, self._exact_norm = linear, centred, exact_norm

    def normal(self, block: np.ndarray, keep: bool = False, rough: bool = False) -> Normal:
        halfway = self._halfway(block)
        if self.cells_are_split:
            return Normal(self._times(halfway), halfway)
        return Normal(self._adjoint_times(halfway.conj()).conj(), halfway)

    def squared_norm(self) -> float:
        return self._measured_squares

    @cached_property
    def _measured_squares(self) -> float:
        blocks: Iterable[np.ndarray] = (units for _, units in self._unit_vectors())
        if not self._exact_norm and self.size > UNIT_VECTORS:
            blocks = [self.random(np.random.default_rng(0), 1)]
        return sum(float(CPU.column_squares(self._halfway(block)).sum()) for block in blocks)

    def _halfway(self, block: np.ndarray) -> np.ndarray:
        if self.cells_are_split:
            return self._adjoint_times(block)
        return self._times(block.conj()).conj()

    def _times(self, by_cell: np.ndarray) -> np.ndarray:
        return self._less_mean(self._product(self._linear.matmat, by_cell))

    def _adjoint_times(self, by_sample: np.ndarray) -> np.ndarray:
        return self._product(self._linear.rmatmat, self._less_mean(by_sample))

    def _less_mean(self, by_sample: np.ndarray) -> np.ndarray:
        return by_sample - by_sample.mean(axis=0) if self._centred else by_sample

    def _product(self, multiply: Any, block: np.ndarray) -> np.ndarray:
        # Copies, since the user's function may work in place, or return its own buffer.
        product = np.array(multiply(block.astype(self.dtype)))
        if not np.can_cast(product.dtype, self.dtype, "same_kind"):
            raise InputError(f"the LinearOperator is {self._linear.dtype} and gave {product.dtype}")
        if not np.isfinite(product).all():
            raise InputError("a product with the LinearOperator holds NaN or infinity")
        return product.astype(self.dtype, copy=False)

    def _operations(self, demand: Demand) -> float:
        if demand.solver == "exact":
            demand = replace(demand, flops=4 * (self.size + demand.block))
        return demand.operations(OPERATOR_COST * (self.size + self.split_length))
