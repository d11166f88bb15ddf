"""A field seen through filters in time, such as its lags: a matrix that is never formed."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from gpupca.backend import Array
from gpupca.backend.cpu import widened
from gpupca.contracts.costs import Demand, Pricing, Shape
from gpupca.contracts.operator import Normal
from gpupca.engine import products
from gpupca.engine.matrix import Matrix

BUDGET_PARTS, MOST_GROUP_BYTES = 64, 1 << 28
"""A pass takes as many operators as one such part of the budget has room for."""


class Filter:
    """Linear operators T₁, T₂... along the samples. Arrays are on the device."""

    rows: int
    """Of each operator."""
    count = 1
    is_complex = False
    has_sandwich = True
    needs_double = False
    """Whether `sandwich` must have a Gram matrix from products in double precision."""
    serial_flops = 0.0
    """Of `sandwich`."""
    norm_bytes = 0
    """The memory that `squared_norm` takes beyond that of a product."""

    def spread(self, block: Array, group: range) -> Array:
        """Tᴴ block for some of the operators, side by side."""
        raise NotImplementedError

    def gather(self, values: Array, group: range) -> Array:
        """The adjoint of `spread`."""
        raise NotImplementedError

    def sandwich(self, gram: Array) -> Array:
        """The sum of T gram Tᴴ."""
        raise NotImplementedError

    def squared_norm(self, matrix: Matrix) -> float:
        """The sum of |T X|², where there is no Gram matrix to take it from."""
        raise NotImplementedError

    def most_modes(self, matrix: Matrix) -> int:
        return matrix.rank_limit

    def groups(self, matrix: Matrix, line_bytes: int) -> list[range]:
        size = max(1, min(matrix.budget // BUDGET_PARTS, MOST_GROUP_BYTES) // line_bytes)
        return [range(i, min(i + size, self.count)) for i in range(0, self.count, size)]


class Filtered:
    """A = [T₁ X, T₂ X, ...] for a real, complete X. Its columns run through the T within each cell.

    Implements `contracts.Operator`.
    """

    cells_are_split = True
    has_gaps = False

    def __init__(self, matrix: Matrix, filter: Filter, check: Callable[[], None]) -> None:
        """`check` may refuse what the first pass reveals of the field."""
        self.matrix, self.device = matrix, matrix.device
        self.filter, self.size = filter, filter.rows
        self.dtype = np.result_type(matrix.dtype, np.complex64 if filter.is_complex else np.float32)
        self._check = cache(check)
        self._squares: float | None = None

    @property
    def rank_limit(self) -> int:
        return self.filter.most_modes(self.matrix)

    def cheapest(self, price: Pricing) -> Demand | None:
        return self.matrix.cheapest(self._for_field(price))

    def adopt(self, price: Pricing) -> Demand:
        return self.matrix.adopt(self._for_field(price))

    def least_budget(self, price: Pricing, held: int = 0) -> int:
        return self.matrix.least_budget(self._for_field(price), held)

    def squared_norm(self) -> float:
        if self._squares is None:
            self._squares = self.filter.squared_norm(self.matrix)
        return self._squares

    def random(self, generator: np.random.Generator, count: int) -> np.ndarray:
        return generator.standard_normal((self.size, count), np.float32)

    def sides(self, whole: Array, split: Array) -> tuple[Array, Array]:
        return whole, split

    def present(self) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(self.size, bool), self.matrix.surveyed().cells.repeat(self.filter.count)

    def gram(self, dtype: np.dtype) -> Array:
        dtype = widened(dtype) if self.filter.needs_double else dtype
        gram = products.sample_gram(self.matrix, np.finfo(dtype).dtype)
        self._check()
        gram = self.filter.sandwich(gram)
        self._squares = float(gram.trace().real)
        return gram

    def normal(self, block: Array, keep: bool = False, rough: bool = False) -> Normal:
        xp, matrix, width = self.device.xp, self.matrix, block.shape[1]
        block, image, kept = block.astype(widened(self.dtype)), 0, None

        def as_own(product: Array) -> Array:
            """X is real, so complex columns pass through it as pairs of real ones."""
            return xp.ascontiguousarray(product, matrix.dtype).view(self.dtype)

        for group in self._groups(width, matrix.passes.plan.cells_are_split):
            spread = self.filter.spread(block, group).astype(self.dtype, "C", copy=False)
            back, halfway = products.sample_normal(matrix, spread.view(matrix.dtype), keep)
            self._check()
            image = image + self.filter.gather(as_own(back), group)
            if keep and len(group) == self.filter.count:
                kept = as_own(halfway)
            elif keep:
                if kept is None:
                    kept = xp.empty((matrix.field.shape[1], self.filter.count * width), self.dtype)
                kept[:, group.start * width : group.stop * width] = as_own(halfway)
        return Normal(image, None if kept is None else kept.reshape(-1, width))

    def _for_field(self, price: Pricing) -> Pricing:
        """What the solvers' demands on A come to for the field."""
        samples, cells = self.matrix.field.shape
        own = Shape(self.size, cells * self.filter.count, self.dtype.itemsize, True)

        def for_field(shape: Shape) -> list[Demand]:
            return [
                self._converted(demand, shape, (samples / self.size) ** 2)
                for demand in price(own)
                if self.filter.has_sandwich or demand.solver != "exact"
            ]

        return for_field

    def _converted(self, demand: Demand, shape: Shape, gram_growth: float) -> Demand:
        groups = self._groups(demand.block, shape.cells_are_split)
        real = 1 + self.filter.is_complex
        columns = len(groups[0]) * demand.block * real
        thin = len(groups) * (1 if shape.cells_are_split else 2)
        along = self.matrix.field.shape[0] * 2 * 8 + (not shape.cells_are_split) * shape.whole * 8
        converted = replace(
            demand,
            passes=(demand.passes + 1) * thin,
            flops=demand.flops * self.filter.count * real,
            shared_bytes=demand.shared_bytes + 2 * columns * along,
            lane_bytes=2 * columns * shape.whole * shape.itemsize,
            panel_copies=columns / shape.whole,
        )
        if demand.solver != "exact":
            return replace(
                converted, shared_bytes=max(converted.shared_bytes, self.filter.norm_bytes)
            )
        return replace(
            converted,
            passes=1 + thin,
            whole_series=True,
            flops=demand.flops + 4 * demand.block * (self.filter.count * real - 1),
            shared_bytes=converted.shared_bytes + int(16 * self.size**2 * (gram_growth - 1)),
            lane_bytes=max(converted.lane_bytes, int(demand.lane_bytes * gram_growth)),
            serial_flops=demand.serial_flops * real**2 + self.filter.serial_flops,
        )

    def _groups(self, width: int, cells_are_split: bool) -> list[range]:
        samples, cells = self.matrix.field.shape
        length = samples + cells * (not cells_are_split)
        return self.filter.groups(self.matrix, length * width * self.dtype.itemsize)
