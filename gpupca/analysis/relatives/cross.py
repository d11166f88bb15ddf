"""The cross-product Xᵀ Y of two fields, as a filter in time on Y. Only a small one is formed."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from gpupca.analysis.eof import require_variance
from gpupca.analysis.relatives.paired import require_filled
from gpupca.backend import Array
from gpupca.contracts.costs import Pricing
from gpupca.contracts.operator import Normal
from gpupca.engine import products
from gpupca.engine.derived.filtered import Filter, Filtered
from gpupca.engine.matrix import Matrix
from gpupca.engine.planning.pricing import sample_gram, sample_normals
from gpupca.solvers.pricing import pricing
from gpupca.solvers.problem import Problem, padded

JITTER = 1e-13
"""The share of its trace that makes a singular Gram matrix positive definite."""
SINGLE_JITTER = 1e-6
"""The same for products in single precision, as a share of the mean eigenvalue."""
SANDWICH_STRIPS = 8
"""In so many strips, T G Tᵀ takes 1.6 n³ operations and not 4 n³. More would gain little."""
USUAL_PASSES = 12
"""Over X, while the iteration runs: two for each of its steps."""
BUDGET_PARTS = 16
"""The cross-product is formed if it fits in one such part of the budget."""


def cross_filter(other: Matrix, matrix: Matrix, problem: Problem) -> "Cross":
    """Plan and survey `other`, the X, and return the fastest way to apply it to `matrix`.

    All plans of the job are tried first, so that it is refused before its first pass or never.
    """
    samples, cells = other.field.shape
    problem = replace(problem, modes=min(problem.modes, samples, cells))
    ways: list[Cross] = [Streamed(other, problem)]
    if samples <= cells:
        ways.insert(0, Root(other, problem))
    elif (formed := Formed(other, problem, matrix)).fits(matrix):
        ways.insert(0, formed)
    # Ways that fit have the least budget 0, and the first of them is the fastest.
    budgets = [way.least_budget(matrix) for way in ways]
    cross = ways[budgets.index(min(budgets))]
    other.foresee(budget=min(budgets))
    cross.prepare(matrix)
    return cross


def check_side(matrix: Matrix) -> None:
    require_filled(matrix.surveyed().samples)
    require_variance(matrix.field, matrix.squared_norm())


class Cross(Filter):
    """T with Tᵀ T = X Xᵀ / |X|², so that T Y has the right singular vectors of Xᵀ Y."""

    solver: str
    jitter = 0.0
    """What Tᵀ T has beyond that on its diagonal."""

    def __init__(self, other: Matrix, problem: Problem) -> None:
        self.other, self.problem = other, problem

    def least_budget(self, matrix: Matrix) -> int:
        """For preparing the filter, and for the modes of `matrix` seen through it."""
        raise NotImplementedError

    def prepare(self, matrix: Matrix) -> None:
        """Make the passes that must come before the first product."""
        raise NotImplementedError

    def operator(self, matrix: Matrix) -> Filtered:
        """T Y."""
        return Filtered(matrix, self, partial(check_side, matrix))

    def sharpened(self, matrix: Matrix, seen: np.ndarray, true: np.ndarray, total: float) -> bool:
        """Whether the filter proved too coarse, and is finer now.

        `seen` are the singular values of T Y, and `true` what the data itself gives for their
        patterns, over |X|. `total` is |T Y|².
        """
        return False

    def _solving_budget(self, matrix: Matrix, held: int = 0) -> int:
        return self.operator(matrix).least_budget(pricing(self.problem, self.solver), held)

    @cached_property
    def norm(self) -> float:
        """|X|."""
        return self.other.squared_norm() ** 0.5

    def most_modes(self, matrix: Matrix) -> int:
        return min(matrix.rank_limit, self.other.rank_limit)


class Root(Cross):
    """The Cholesky factor of X Xᵀ, for a record that is short beside the grid.

    Products in single precision take half the time. The jitter outweighs their round-off, so the
    singular values that the filter shows lie above the true ones, and those that the data gives
    for the same patterns lie below. Unless the two agree, the products are repeated in double.
    """

    solver = "exact"

    def __init__(self, other: Matrix, problem: Problem) -> None:
        super().__init__(other, problem)
        self.rows = other.field.shape[0]
        self.serial_flops = 2.0 * self.rows**3
        columns = 2 * problem.modes
        self._price = sample_gram(columns, passes=4, copies=3, serial_flops=self.serial_flops)

    def least_budget(self, matrix: Matrix) -> int:
        return max(self.other.least_budget(self._price), self._solving_budget(matrix))

    def prepare(self, matrix: Matrix) -> None:
        if not (self.other.dtype == matrix.dtype == np.float32 and self._factored(single=True)):
            self._factored(single=False)

    def sharpened(self, matrix: Matrix, seen: np.ndarray, true: np.ndarray, total: float) -> bool:
        if self.needs_double or self.other.dtype == matrix.dtype == np.float64:
            return False
        target = self.problem.target
        agree = len(seen) == len(true) and (abs(seen**2 - true**2) <= target * true**2).all()
        # The total feels the round-off of both Gram matrices, which is as large as such a jitter.
        total_is_sound = SINGLE_JITTER / self.rows * matrix.squared_norm() <= target * total
        if total_is_sound and (agree or self.jitter == JITTER):
            return False
        self.needs_double = True
        if self.jitter != JITTER:
            del self.factor
            self._factored(single=False)
        return True

    def _factored(self, single: bool) -> bool:
        self.other.adopt(self._price)
        xp = self.other.device.xp
        gram = products.sample_gram(self.other, np.dtype(np.float32 if single else float))
        check_side(self.other)
        gram /= gram.trace()
        self.jitter = SINGLE_JITTER / self.rows if single else JITTER
        gram[xp.arange(self.rows), xp.arange(self.rows)] += self.jitter
        try:
            self.factor = xp.linalg.cholesky(gram)
        except np.linalg.LinAlgError:
            if single:
                return False
            raise
        # CuPy's fails without a word.
        return bool((self.factor.diagonal() > 0).all())

    def spread(self, block: Array, group: range) -> Array:
        return self.factor @ block

    def gather(self, values: Array, group: range) -> Array:
        return self.factor.T @ values

    def sandwich(self, gram: Array) -> Array:
        """The factor is triangular and the result symmetric, which spares most of the work."""
        result, width = self.other.device.xp.empty_like(gram), -(-self.rows // SANDWICH_STRIPS)
        for start in range(0, self.rows, width):
            rest, strip = slice(start, None), slice(start, start + width)
            lower = self.factor[rest, rest].T @ (gram[rest, rest] @ self.factor[rest, strip])
            result[strip, rest], result[rest, strip] = lower.T, lower
        return result


class Streamed(Cross):
    """Xᵀ itself, at the cost of a pass over X for each product."""

    has_sandwich = False
    solver = "auto"

    def __init__(self, other: Matrix, problem: Problem) -> None:
        super().__init__(other, problem)
        self.rows = other.field.shape[1]
        self._price = products.thin_products(2 * padded(problem.modes), USUAL_PASSES)

    def least_budget(self, matrix: Matrix, held: int = 0) -> int:
        measuring = self._measuring(widest=min(self.other.field.shape))
        budgets = [own.least_budget(measuring, held) for own in (matrix, self.other)]
        budgets.append(self.other.least_budget(self._price, held))
        return max(*budgets, self._solving_budget(matrix, held))

    def prepare(self, matrix: Matrix) -> None:
        self._measure(matrix)
        self.other.adopt(self._price)

    def spread(self, block: Array, group: range) -> Array:
        return self._over_norm(products.times, block)

    def gather(self, values: Array, group: range) -> Array:
        return self._over_norm(products.transposed_times, values)

    def squared_norm(self, matrix: Matrix) -> float:
        return self._total

    def _measuring(self, widest: int) -> Pricing:
        samples, cells = self.other.field.shape
        return sample_normals(samples, min(samples, cells), widest)

    def _block_width(self, matrix: Matrix) -> int:
        """Plan and survey both fields for products with as many columns as fit."""
        width = min(self.other.field.shape)
        for own in (self.other, matrix):
            width = own.adopt(self._measuring(width)).block
        check_side(self.other)
        check_side(matrix)
        return width

    def _measure(self, matrix: Matrix) -> None:
        """trace(X Xᵀ Y Yᵀ) / |X|², by blocks of columns: of X, or of X Xᵀ if that has fewer."""
        other, (samples, cells) = self.other, self.other.field.shape
        width = self._block_width(matrix)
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


class Formed(Streamed):
    """Xᵀ, for an X of few cells. The total takes all of Xᵀ Y, so the iteration uses it too."""

    def __init__(self, other: Matrix, problem: Problem, matrix: Matrix) -> None:
        super().__init__(other, problem)
        self.bytes = 2 * 8 * self.rows * matrix.field.shape[1]
        """Of the product in double precision, and of its pieces on their way."""
        self._product: Array = None

    def fits(self, matrix: Matrix) -> bool:
        is_small = self.bytes <= matrix.budget // BUDGET_PARTS
        return is_small and not self.least_budget(matrix, self.bytes)

    def prepare(self, matrix: Matrix) -> None:
        other, device = self.other, matrix.device
        for own in (other, matrix):
            own.hold(self.bytes)
        width, present = self._block_width(matrix), np.flatnonzero(other.surveyed().cells)
        self._product = device.xp.zeros((self.rows, matrix.field.shape[1]))
        for number, series in enumerate(products.series_of(other, width)):
            rows = device.put(present[number * width : (number + 1) * width])
            self._product[rows] = products.transposed_times(matrix, series / self.norm).T
        self._total = float(device.column_squares(self._product).sum())

    def operator(self, matrix: Matrix) -> Filtered:
        """It takes over the product."""
        product, self._product = self._product, None
        return _FormedProduct(matrix, self, product)


class _FormedProduct(Filtered):
    def __init__(self, matrix: Matrix, filter: Filter, product: Array) -> None:
        super().__init__(matrix, filter, lambda: None)
        self._product = product

    def normal(self, block: Array, keep: bool = False, rough: bool = False) -> Normal:
        halfway = (block.T @ self._product).T
        return Normal(self._product @ halfway, halfway.astype(self.dtype) if keep else None)


def _unit_normal(matrix: Matrix, block: Array) -> Array:
    """X Xᵀ block / |X|², with no square of X's size on the way."""
    norm = matrix.squared_norm() ** 0.5
    return products.sample_normal(matrix, block / norm).image.astype(float) / norm
