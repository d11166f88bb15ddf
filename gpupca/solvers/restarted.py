"""Restarted block Lanczos that runs until its residuals are small, however many passes that takes.

`randomized` is made for few passes. This solver is for the two cases where that is not the aim.

- Products whose cost grows with the number of vectors, as those of a sparse matrix or of
  an array in the CPU's cache do. A narrow block and a deep basis need about half as many vectors
  as a wide block.
- More digits than A Aᴴ shows at once: vectors to round-off, or singular values far below the
  first. The modes are found in stages of three decades. Each stage works on P A Aᴴ P, where P
  projects out the modes of the stages before (deflation: Saad, Numerical Methods for Large
  Eigenvalue Problems, 2011, section 4.2). The round-off of that product is ε s₁ s, where s is the
  stage's first singular value, in place of ε s₁².
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from gpupca.backend import Array
from gpupca.backend.cpu import adjoint
from gpupca.backend.threads import blas_threads
from gpupca.contracts.costs import Demand, Shape, on_side
from gpupca.contracts.operator import Operator, SweptOperator
from gpupca.errors import ConvergenceError
from gpupca.solvers import accuracy, auto
from gpupca.solvers.finish import finish
from gpupca.solvers.lanczos import Lanczos
from gpupca.solvers.linalg import NOISE, orthonormalize, project_out
from gpupca.solvers.pricing import PRODUCT_FLOPS, exact_demands, pricing
from gpupca.solvers.problem import DEFAULT_TOLERANCE, Factors, Problem, padded, rounded_up
from gpupca.solvers.randomized import TELLING_STEPS
from gpupca.solvers.scaling import Scaled

ALL_DIGITS = 1e-13
"""The tolerance that asks for the vectors, too, to be as exact as round-off allows."""
NARROW = 16
"""In single precision, a product with this many vectors is almost as fast as one with four."""
VECTORS_FOR_A_MODE, FURTHER_STEPS = 5, 8
"""What convergence usually takes, where the last modes lie in the noise."""
TELLING_VECTORS = 2
"""With no more for each mode, the last Ritz values are far lower than their residuals show."""
SPARE_BLOCKS = 2
"""A restart keeps this many blocks besides the modes."""
STAGE = 1e-6
"""One stage settles the eigenvalues down to this share of its first."""
ROUND_OFF = 4
"""A residual is not expected to fall below this many rounding errors of a product."""
MARGIN = 1e4
"""An eigenvalue that is not this far above the round-off is left to the next stage."""
VISIBLE = 10
"""If it is this far above, its Ritz vector is a better start for that stage than a random one."""
LEAST_STAGE = 1e-2
"""Even so a stage settles those down to this share, so that the stages come to an end."""
DOMINANT = 0.8
"""An eigenvalue with this share of the total is at least four times the next."""
FAR = 3000
"""A squared relative residual of this many times the target takes at least two more steps."""
REPEATED = 0.999
"""Eigenvalues within this ratio may be one that is repeated."""
PATIENCE, MOST_STEPS = 30, 1000
"""Residuals that do not halve in the first number of steps have reached the round-off."""


def solve(
    operator: Operator,
    problem: Problem,
    solver: str = "auto",
    narrow: int = NARROW,
    peel: bool = False,
    threaded: bool = False,
) -> Factors:
    """The leading factors of an operator without gaps, where "auto" may take a `narrow` block.

    `peel` looks first for one mode that dwarfs the others, as the mean does in uncentred data.
    That takes a few products with one vector, and saves the first stage.

    A `threaded` operator's products have threads of their own. BLAS then gets one for the thin
    algebra between them, since its others would spin on the cores that the products need.
    """
    problem = replace(problem, modes=max(1, min(problem.modes, operator.rank_limit)))
    if solver == "auto" and problem.fraction is None:
        demand = operator.adopt(partial(_demands, problem, narrow))
        if demand.solver != "exact":
            with blas_threads(1) if threaded else nullcontext():
                return _in_stages(Scaled(operator, problem.seed), problem, demand, peel=peel)
        solver = "exact"
    return refined(
        operator, problem, auto.solve_complete(operator, before_refining(problem), solver)
    )


def before_refining(problem: Problem) -> Problem:
    """What to ask of the other solvers, whose checks do not reach all digits."""
    if problem.tolerance <= ALL_DIGITS:
        return replace(problem, tolerance=DEFAULT_TOLERANCE)
    return problem


def refined(operator: Operator, problem: Problem, found: Factors) -> Factors:
    """`found`, or better factors if all digits are wanted or the spectrum is steep."""
    count = len(found.singular) if problem.fraction else min(problem.modes, operator.rank_limit)
    steep = len(found.singular) < count or found.singular[-1] < STAGE**0.5 * found.singular[0]
    # In single precision, what lies below the first stage is hardly more than round-off.
    deeper = steep and np.finfo(found.by_cell.dtype).bits == 64
    # A Gram matrix in double precision has all the digits of single-precision data.
    exact = found.solver == "exact" and found.by_cell.dtype != operator.dtype
    sharper = problem.tolerance <= ALL_DIGITS and not exact
    if not found.singular[0] or not (deeper or sharper):
        return found
    problem = replace(problem, modes=count, fraction=None)
    demand = operator.adopt(on_side(pricing(problem, "randomized"), operator.cells_are_split))
    start = found.by_sample.T
    if not operator.cells_are_split:
        start = cast(SweptOperator, operator).on_whole_side(found.by_cell.T)
    better = _in_stages(Scaled(operator, problem.seed), problem, demand, start)
    return replace(
        found, by_sample=better.by_sample, singular=better.singular, by_cell=better.by_cell
    )


def _demands(problem: Problem, narrow: int, shape: Shape) -> list[Demand]:
    narrow = max(narrow, rounded_up(problem.modes / 4))
    widths = sorted({narrow, max(narrow, padded(problem.modes) + NARROW)})
    # The Gram matrix's eigenpairs are found in double precision, at half the speed of single.
    slower = 2 if shape.itemsize == 4 else 1
    exact = exact_demands(problem, shape)
    exact = [replace(each, serial_flops=slower * each.serial_flops) for each in exact]
    return [*exact, *(_demand(problem, shape, w) for w in widths)]


def _demand(problem: Problem, shape: Shape, width: int) -> Demand:
    modes, width = problem.modes, min(width, shape.whole)
    vectors: float = min(shape.whole, VECTORS_FOR_A_MODE * modes + FURTHER_STEPS * width)
    # Each further digit takes about as many steps.
    vectors *= max(1, math.log(problem.tolerance) / math.log(DEFAULT_TOLERANCE))
    depth = 2 * (math.ceil(padded(modes) / width) + SPARE_BLOCKS)
    basis = min(depth * width, shape.whole)
    return Demand(
        "lanczos",
        passes=math.ceil(vectors / width) + 1,
        flops=PRODUCT_FLOPS * (vectors + modes),
        shared_bytes=(basis * shape.whole + 3 * max(modes, width) * shape.split) * shape.itemsize,
        lane_bytes=2 * max(modes, width) * shape.whole * shape.itemsize,
        # Each block is made orthogonal to the basis three times.
        serial_flops=3 * PRODUCT_FLOPS * vectors * basis * shape.whole,
        block=width,
        depth=depth,
    )


def _in_stages(
    matrix: Scaled, problem: Problem, demand: Demand, start: Array | None = None, peel: bool = False
) -> Factors:
    """`start` holds vectors that are near the leading ones."""
    settled, first = _dominant(matrix) if peel else ([], 0.0)
    left = problem.modes - len(settled)
    while left:
        stage = _Stage(matrix, replace(problem, modes=left), settled, first)
        vectors = stage.vectors(demand.block, demand.depth, start)
        if vectors is None:
            break
        settled.append(orthonormalize(matrix.device, vectors, settled, matrix.draw))
        first, left, start = stage.first, left - vectors.shape[1], stage.following
    if len(settled) == 1:
        # `finish` measures the residuals too, which are known here.
        return finish(matrix, problem, settled[0], 0.0, "lanczos").factors
    return _graded_factors(matrix, matrix.device.xp.concatenate(settled, axis=1))


def _dominant(matrix: Scaled) -> tuple[list[Array], float]:
    """By power iteration, the first eigenvector and its value; nothing unless it is dominant."""
    xp, eps = matrix.device.xp, float(np.finfo(matrix.dtype).eps)
    start = matrix.device.put(matrix.draw(1) / math.sqrt(matrix.size), matrix.dtype)
    image = matrix.normal(start).image
    for _ in range(math.ceil(math.log(eps) / math.log(1 / DOMINANT - 1))):
        vector = image / xp.linalg.norm(image)
        image = matrix.normal(vector).image
        value = float(xp.vdot(vector, image).real)
        if not value > DOMINANT * matrix.squared_norm:
            return [], 0.0
        if xp.linalg.norm(image / value - vector) <= ROUND_OFF * eps:
            break
    return [image / xp.linalg.norm(image)], value


class _Stage:
    """The iteration on what is left of the matrix without the `settled` vectors."""

    def __init__(
        self, matrix: Scaled, problem: Problem, settled: Sequence[Array], first: float
    ) -> None:
        """`first` is the matrix's largest eigenvalue, or 0 if this stage is to find it."""
        self.matrix, self.problem, self.settled, self.first = matrix, problem, settled, first
        self.following: Array | None = None
        """A start for the next stage, if this one has seen all the modes that are left."""

    def vectors(self, width: int, depth: int, start: Array | None) -> Array | None:
        """The leading eigenvectors, of any length. None if all that is left is round-off."""
        matrix = self.matrix
        block = matrix.device.put(matrix.draw(min(width, matrix.size)), matrix.dtype)
        if start is not None:
            block[:, : start.shape[1]] = start
        project_out(matrix.device, block, self.settled)
        lanczos = Lanczos(self._normal, matrix.device, block, matrix.draw, depth)
        count = self._converged(lanczos)
        if not count:
            return None
        if _may_hide_repeats(lanczos.values[:count], lanczos.width):
            return self.vectors(padded(count), 2 * (1 + SPARE_BLOCKS), None)
        if count == self.problem.modes:
            return lanczos.vectors(count)
        self.following = self._seen_beyond(lanczos, count)
        # Each Ritz vector has the round-off of the stage's first. What that leaves of its mode
        # would pass for a small one in a later stage, and a product of its own clears it.
        return self._normal(lanczos.vectors(count))

    def _seen_beyond(self, lanczos: Lanczos, count: int) -> Array | None:
        """A block of the Ritz vectors after the first `count`, if they are not round-off."""
        modes, values = self.problem.modes, lanczos.values
        fits = padded(modes - count) <= lanczos.width <= len(values) - count
        if not fits or values[modes - 1] < VISIBLE * self._round_off(values):
            return None
        return lanczos.vectors(count + lanczos.width)[:, count:]

    def _round_off(self, values: np.ndarray) -> float:
        """Of a residual."""
        eps = float(np.finfo(self.matrix.dtype).eps)
        return ROUND_OFF * eps * math.sqrt(self.first * values[0])

    def _normal(self, block: Array) -> Array:
        if self.settled:
            block = block.copy()
            project_out(self.matrix.device, block, self.settled)
        image = self.matrix.normal(block).image.astype(block.dtype, copy=False)
        project_out(self.matrix.device, image, self.settled)
        return image

    def _converged(self, lanczos: Lanczos) -> int:
        """Iterate, and return how many Ritz pairs are right."""
        while lanczos.steps * lanczos.width < self.problem.modes - lanczos.width:
            lanczos.extend()
        least, stalled = math.inf, 0
        for _ in range(MOST_STEPS):
            lanczos.extend()
            lanczos.solve()
            count, excess = self._excess(lanczos)
            stalled += 1
            if (largest := excess[:count].max(initial=0)) < least / 2:
                least, stalled = largest, 0
            if not largest or self._is_enough(lanczos, excess, count, stalled > PATIENCE):
                return count
            if self.settled and stalled > PATIENCE:
                return 0
            if self._is_far(lanczos, excess, count):
                # The Ritz pairs of a deep basis can cost more than a product.
                lanczos.extend()
        raise ConvergenceError(
            f"the iteration did not converge in {MOST_STEPS} steps; raise tol, "
            "or use the solver 'exact'"
        )

    def _excess(self, lanczos: Lanczos) -> tuple[int, np.ndarray]:
        """How many Ritz pairs belong to this stage, and how far residuals exceed the round-off."""
        values, residuals, number = lanczos.values, lanczos.residuals, np.finfo(self.matrix.dtype)
        if not self.settled:
            self.first = values[0]
        elif lanczos.steps > 1 and values[0] + residuals[0] < NOISE[number.bits] ** 2 * self.first:
            return 0, residuals
        floor = self._round_off(values)
        lowest = max(STAGE * values[0], min(MARGIN * floor, LEAST_STAGE * values[0]))
        count = int(np.count_nonzero(values[: self.problem.modes] >= lowest))
        return count, (residuals - floor).clip(0)

    def _is_far(self, lanczos: Lanczos, excess: np.ndarray, count: int) -> bool:
        """Whether one more step cannot be the last."""
        if lanczos.steps < TELLING_STEPS or len(lanczos.values) + lanczos.width >= lanczos.size:
            return False
        target = max(self.problem.target, DEFAULT_TOLERANCE / 2)
        return bool((excess[count - 1] / lanczos.values[count - 1]) ** 2 > FAR * target)

    def _is_enough(self, lanczos: Lanczos, excess: np.ndarray, count: int, stalled: bool) -> bool:
        """Whether residuals that are above the round-off meet the tolerance."""
        target = self.problem.target
        if stalled:
            target = max(target, DEFAULT_TOLERANCE / 2)
        elif self.problem.tolerance <= ALL_DIGITS:
            return False
        elif lanczos.steps <= max(TELLING_STEPS, TELLING_VECTORS * count / lanczos.width):
            target = min(target, DEFAULT_TOLERANCE / 2)
        last = min(padded(count), len(excess) - 1)
        values, excess = lanczos.values[: last + 1], excess[: last + 1]
        # Of a cluster, a block first sees only as many as it has vectors. So a pair's residual may
        # belong to a hidden eigenvalue that is as near as the last of a block that starts with it.
        ends = np.minimum(np.arange(last + 1) + lanczos.width - 1, len(lanczos.values) - 1)
        beyond = np.maximum(values[last] + excess[last], lanczos.values[ends])
        errors = accuracy.estimated_errors(values, excess, beyond, count)
        # The Ritz vectors get a power step for free, which is two products with A.
        errors *= accuracy.half_step_factor(values, beyond)[:count] ** 2
        return bool(errors.max() <= target)


def _may_hide_repeats(values: np.ndarray, width: int) -> bool:
    """A block finds a repeated eigenvalue no more often than it has vectors."""
    if len(values) <= width:
        return False
    firsts, lasts = values[:-width], values[width - 1 : -1]
    return bool(((lasts > REPEATED * firsts) & (values[-1] < REPEATED * firsts)).any())


def _graded_factors(matrix: Scaled, vectors: Array) -> Factors:
    """The SVD within the span of `vectors`, without the squares that `finish` works on."""
    device = matrix.device
    halfway = matrix.normal(vectors, keep=True).halfway
    split, singular, rotation = device.xp.linalg.svd(halfway, full_matrices=False)
    by_sample, by_cell = matrix.operator.sides(vectors @ adjoint(rotation), split.conj())
    return Factors(by_sample.T, device.get(singular) / matrix.gain, by_cell.T, solver="lanczos")
