"""The cross-product Xᵀ Y of two fields, as a filter in time on Y. It is never formed."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from gpupca.analysis.relatives.implicit import (
    Filter,
    Filtered,
    identity_columns,
    require_variance,
    series_of,
    there_and_back,
)
from gpupca.analysis.relatives.paired import require_filled
from gpupca.backend import Array
from gpupca.engine import products
from gpupca.engine.matrix import Matrix
from gpupca.seam import Demand, Pricing, Shape
from gpupca.solvers import auto
from gpupca.solvers.exact import gram_product
from gpupca.solvers.problem import Problem, padded

JITTER = 1e-13
"""The share of its trace that makes a singular Gram matrix positive definite."""


def cross_filter(other: Matrix, matrix: Matrix, problem: Problem) -> "Cross":
    """Plan and survey `other`, the X, and return the fastest way to apply it to `matrix`."""
    samples, cells = other.field.shape
    columns = 2 * padded(min(problem.modes, samples, cells))
    root = Root(other)
    exact = auto.pricing(problem, "exact")
    if (
        samples <= cells
        and other.cheapest(root.demands(columns))
        and Filtered(matrix, root, "").cheapest(exact)
    ):
        other.adopt(root.demands(columns))
        root.factorize()
        return root
    # The total squared covariance takes a pass for each block of columns, so blocks are wide.
    line = 8 * (samples + cells + matrix.field.shape[1])
    width = max(8, min(other.budget // 64 // line, 512, samples, cells))
    other.adopt(products.thin_products(2 * max(width, 2 * columns), 12))
    streamed = Streamed(other, width)
    streamed.check_other()
    return streamed


class Cross(Filter):
    """T with Tᵀ T = X Xᵀ / |X|², so that T Y has the right singular vectors of Xᵀ Y."""

    def __init__(self, other: Matrix) -> None:
        self.other = other

    @cached_property
    def norm(self) -> float:
        """|X|, without the gain."""
        return self.other.squared_norm**0.5 / self.other.gain

    def most_modes(self, matrix: Matrix) -> int:
        return min(matrix.rank_limit, self.other.rank_limit)

    def check_samples(self, matrix: Matrix, method: str) -> None:
        require_filled(matrix.surveyed().rows)

    def check_other(self) -> None:
        require_filled(self.other.surveyed().rows)
        require_variance(self.other)


class Root(Cross):
    """The Cholesky factor of X Xᵀ, for a record that is short beside the grid."""

    def __init__(self, other: Matrix) -> None:
        super().__init__(other)
        self.rows = other.field.shape[0]
        self.serial_flops = 4.0 * self.rows**3

    def demands(self, columns: int) -> Pricing:
        """On X: its Gram matrix in double precision, and then thin products."""

        def price(shape: Shape) -> list[Demand]:
            (thin,), size = products.thin_products(columns, 4)(shape), self.rows
            demand = replace(
                thin,
                flops=thin.flops + 1.5 * size,
                shared_bytes=thin.shared_bytes + 24 * size**2,
                lane_bytes=16 * size**2 + size * min(4096, shape.split) * 8,
                serial_flops=self.serial_flops,
            )
            return [demand] * shape.cells_are_split

        return price

    def factorize(self) -> None:
        xp = self.other.device.xp
        (gram,) = self.other.sweep(gram_product, np.dtype(float))
        self.check_other()
        gram /= gram.trace()
        gram[xp.arange(self.rows), xp.arange(self.rows)] += JITTER
        self.factor = xp.linalg.cholesky(gram)

    def spread(self, block: Array, group: range) -> Array:
        return self.factor @ block

    def gather(self, values: Array, group: range) -> Array:
        return self.factor.T @ values

    def sandwich(self, gram: Array) -> Array:
        return self.factor.T @ (gram @ self.factor)


class Streamed(Cross):
    """Xᵀ itself, at the cost of a pass over X for each product."""

    has_sandwich = False

    def __init__(self, other: Matrix, width: int) -> None:
        super().__init__(other)
        self.rows, self.norm_columns = other.field.shape[1], width

    def spread(self, block: Array, group: range) -> Array:
        return products.times(self.other, block).astype(float) / self.norm

    def gather(self, values: Array, group: range) -> Array:
        # In two steps, since a product of three large numbers can overflow in float32.
        size = float(abs(values).max()) or 1.0
        image = products.transposed_times(self.other, values / size)
        return image.astype(float) * (size / self.norm)

    def squared_norm(self, matrix: Matrix) -> float:
        """A few columns at a time: of X, or of both Gram matrices if samples are fewer."""
        other, width, total = self.other, self.norm_columns, 0.0
        samples = other.field.shape[0]
        if other.surveyed().cells.sum() <= 2 * samples:
            for series in series_of(other, width):
                image = products.transposed_times(matrix, series / other.squared_norm**0.5)
                total += float(matrix.device.column_squares(image).sum())
            return total * matrix.gain**2
        for picks in identity_columns(samples, np.arange(samples), width):
            ours, theirs = (there_and_back(own, picks)[0].astype(float) for own in (other, matrix))
            total += float((ours * theirs).sum())
        return total / other.squared_norm
