"""The cross-product Xᵀ Y of two fields, as a filter in time on Y. It is never formed."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpupca.analysis.eof import require_variance
from gpupca.analysis.relatives.paired import require_filled
from gpupca.backend import Array
from gpupca.engine import products
from gpupca.engine.derived.filtered import Filter, Filtered
from gpupca.engine.matrix import Matrix
from gpupca.engine.planning.pricing import sample_gram, sample_normals
from gpupca.solvers.pricing import pricing
from gpupca.solvers.problem import Problem, padded

JITTER = 1e-13
"""The share of its trace that makes a singular Gram matrix positive definite."""


def cross_filter(other: Matrix, matrix: Matrix, problem: Problem) -> "Cross":
    """Plan and survey `other`, the X, and return the fastest way to apply it to `matrix`."""
    samples, cells = other.field.shape
    columns = 2 * min(problem.modes, samples, cells)
    root = Root(other)
    for_root = sample_gram(columns, passes=4, copies=3, serial_flops=root.serial_flops)
    if (
        samples <= cells
        and other.cheapest(for_root)
        and Filtered(matrix, root, lambda: None).cheapest(pricing(problem, "exact"))
    ):
        other.adopt(for_root)
        root.factorize()
        return root
    streamed = Streamed(other)
    streamed.measure(matrix)
    other.adopt(products.thin_products(max(columns, 2 * padded(columns // 2)), 12))
    return streamed


def check_side(matrix: Matrix) -> None:
    require_filled(matrix.surveyed().samples)
    require_variance(matrix.field, matrix.squared_norm())


class Cross(Filter):
    """T with Tᵀ T = X Xᵀ / |X|², so that T Y has the right singular vectors of Xᵀ Y."""

    def __init__(self, other: Matrix) -> None:
        self.other = other

    @cached_property
    def norm(self) -> float:
        """|X|."""
        return self.other.squared_norm() ** 0.5

    def most_modes(self, matrix: Matrix) -> int:
        return min(matrix.rank_limit, self.other.rank_limit)


class Root(Cross):
    """The Cholesky factor of X Xᵀ, for a record that is short beside the grid."""

    def __init__(self, other: Matrix) -> None:
        super().__init__(other)
        self.rows = other.field.shape[0]
        self.serial_flops = 4.0 * self.rows**3

    def factorize(self) -> None:
        xp = self.other.device.xp
        gram = products.sample_gram(self.other, np.dtype(float))
        check_side(self.other)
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

    def __init__(self, other: Matrix) -> None:
        super().__init__(other)
        self.rows = other.field.shape[1]

    def spread(self, block: Array, group: range) -> Array:
        return self._over_norm(products.times, block)

    def gather(self, values: Array, group: range) -> Array:
        return self._over_norm(products.transposed_times, values)

    def squared_norm(self, matrix: Matrix) -> float:
        return self._total

    def measure(self, matrix: Matrix) -> None:
        """trace(X Xᵀ Y Yᵀ) / |X|², by blocks of columns: of X, or of X Xᵀ if that has fewer."""
        other, (samples, cells) = self.other, self.other.field.shape
        count = width = min(samples, cells)
        for own in (matrix, other):
            width = own.adopt(sample_normals(samples, count, width)).block
        check_side(other)
        check_side(matrix)
        if cells <= samples:
            columns = (series / self.norm for series in products.series_of(other, width))
            pairs = ((block, block) for block in columns)
        else:
            picks = products.identity_columns(samples, np.arange(samples), width)
            pairs = ((_unit_normal(other, block), block) for block in picks)
        total = sum(float((_unit_normal(matrix, right) * left).sum()) for left, right in pairs)
        self._total = total * matrix.squared_norm()

    def _over_norm(self, product: Callable[[Matrix, Array], Array], factor: Array) -> Array:
        """The factor goes in at size 1, since its size times X's may be beyond float32."""
        size = float(abs(factor).max()) or 1.0
        return product(self.other, factor / size).astype(float) * (size / self.norm)


def _unit_normal(matrix: Matrix, block: Array) -> Array:
    """X Xᵀ block / |X|², with no square of X's size on the way."""
    norm = matrix.squared_norm() ** 0.5
    return products.sample_normal(matrix, block / norm).image.astype(float) / norm
