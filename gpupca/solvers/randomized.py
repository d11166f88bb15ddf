"""Randomized SVD by block Krylov iteration.

From a random block Q, each pass adds a block to the space spanned by Q, (A Aᴴ) Q, (A Aᴴ)² Q, ...
and the eigenpairs of A Aᴴ are taken within all of it (Musco and Musco, NeurIPS 28, 2015). That
needs about the square root of the passes of power iteration. Once the residuals promise the
tolerance, `finish` makes the factors and checks them.

Data beyond memory is iterated on as a coarse copy, and `coarse` has the last pass for that.
`pricing` chooses the block's width, `sketch` may stand in for most passes, and `forecast` has
the guesses.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpupca.backend import Array
from gpupca.backend.cpu import widened
from gpupca.contracts.costs import Demand, on_side
from gpupca.solvers import forecast
from gpupca.solvers.coarse import Copy, finish_after_copy
from gpupca.solvers.finish import Checked, finish
from gpupca.solvers.lanczos import Lanczos
from gpupca.solvers.linalg import orthonormalize
from gpupca.solvers.pricing import without_the_copy
from gpupca.solvers.problem import Factors, Gaps, Problem, Unfinished, padded
from gpupca.solvers.scaling import Scaled
from gpupca.solvers.sketch import Sketch, sketched

MOST_PASSES = 200
"""Far more than any spectrum takes, so that a job ends whatever its round-off does."""
MOST_FAILED_CHECKS, MOST_FAILED_ROUGH_CHECKS = 3, 1
"""Of the last pass. More are blamed on the method, or on the rough products."""
WIDE_BASIS_ENTRIES = 2**21
"""A block up to this size is kept in double precision. Larger ones lie on the long side."""
TELLING_STEPS = 3
"""After this many, the Ritz values tell the spectrum's shape and the rate of convergence."""
FIRST_STEP_CAUTION = 1e-3
"""One step from a random start says little, so it must promise that much less error."""
SURPRISE = 30
"""A checked error this many times the expected one is round-off, which no further step removes."""
MOST_COARSE_STEPS = 16
"""By then, what has not converged is the copy's own noise."""
LEAST_GAIN, HOPELESS = 10, 0.1
"""Unless a read shrinks the error that much, and below this, Lanczos on the data does better."""
FEW_PASSES = 2
"""Up to this many more are never worth a change of solver."""
MOST_SKETCH_STEPS = 6
"""Of Lanczos on the sketch between two passes. Together they cost a third of a pass."""
SKETCH_STEP_SLACK = 3
"""The free power step at their end shrinks the error by much more than this."""
GROWTH = 2
"""How many times more modes to try, where those in sight fall short of a variance fraction."""


Outcome = Factors | Gaps | Unfinished


@dataclass
class Iteration:
    matrix: Scaled
    """What is iterated on: the data, or for a while its turned copy."""
    problem: Problem
    demand: Demand
    worthwhile: Callable[[int], bool]
    """Whether to go on, given how many more passes that seems to take."""
    error: float = math.inf
    """Of the Ritz pairs after the last step."""
    failed_checks: int = 0
    knows_the_spectrum: bool = False
    """Whether a sketch has chosen the start, so that one step's Ritz values can be trusted."""
    ready_modes: int = 0
    """How many a sketch has brought so far on the copy that the data itself is next."""

    def solve(self) -> Outcome:
        demand, self.data = self.demand, self.matrix
        if demand.turned:
            self.matrix = Scaled(self.data.source(coarse=True), self.problem.seed)
        matrix, width = self.matrix, min(demand.block, self.matrix.size)
        start = matrix.device.put(matrix.draw(width), _basis_type(matrix, width))
        if outcome := self._begin_with_any_sketch(start):
            return outcome
        if self.ready_modes and (factors := self._check_after_copy(self.ready_modes)):
            return factors
        if matrix.operator.has_gaps:
            return Gaps()
        # Rough passes are so fast that looking at the first ones costs more than it could save.
        while self.rough and self.lanczos.steps < TELLING_STEPS and self.lanczos.has_room:
            self.lanczos.extend()
        for _ in range(MOST_PASSES):
            self.lanczos.solve()
            if outcome := self._next():
                return outcome
        return Unfinished(self.problem.modes, self.error)

    def _begin_with_any_sketch(self, start: Array) -> Outcome | None:
        """A sharp sketch usually ends the job. Otherwise it leaves a Krylov space begun."""
        matrix, problem, demand, width = self.matrix, self.problem, self.demand, start.shape[1]
        sketch = sketched(matrix, demand, problem.seed)
        if sketch is None:
            self._begin(start, demand.rough, demand.coarse)
            return None
        if isinstance(sketch, Gaps):
            return sketch
        self.knows_the_spectrum = True
        self.lanczos = Lanczos(sketch.normal, matrix.device, start, matrix.draw, demand.depth)
        while self.lanczos.steps < TELLING_STEPS and not self.lanczos.exhausted:
            self.lanczos.extend()
        self.lanczos.solve()
        count = self._count(self.lanczos.values)
        if problem.fraction and padded(count) > width:
            return Unfinished(min(count, GROWTH * width), math.inf)
        if forecast.is_sharp(sketch, self.lanczos, count):
            return self._steer_by(sketch, count)
        needed = forecast.passes_after(sketch, self.lanczos, count, problem)
        if not problem.fraction and needed >= demand.passes and not self.worthwhile(needed):
            return Unfinished(problem.modes, math.inf)
        self._begin(self.lanczos.vectors(width), coarse=demand.coarse)
        return None

    def _steer_by(self, sketch: Sketch, count: int) -> Outcome | None:
        """Follow each pass with steps on the sketch, for as long as that gains much."""
        matrix, target, coarse = self.matrix, self.problem.target, self.demand.coarse
        full_width, width = self.lanczos.width, forecast.steered_width(self.lanczos, count)
        sketch_error = sketch.error(self.lanczos.values[:full_width], count)
        self._step_on_sketch(count, sketch_error)
        error = math.inf
        while True:
            self._begin(self.lanczos.vectors(width), coarse=coarse)
            self.lanczos.solve()
            count = self._count(self.lanczos.values)
            if padded(count) > width:
                break
            previous, error = error, forecast.error_now(self.lanczos, count)
            if not error < previous / LEAST_GAIN:
                break
            expected = error * forecast.steered_factor(sketch_error, matrix.cells_are_split)
            sketch.take_over(self.lanczos)
            self._step_on_sketch(count, max(expected, target))
            if expected <= target and coarse:
                # The last read needs the sketch's memory.
                self.ready_modes = count
                return None
            if expected <= target and (factors := self._finish(count).within(target)):
                return factors
        more = matrix.draw(full_width - width).astype(self.lanczos.basis[0].dtype)
        self._begin(np.hstack([self.lanczos.vectors(width), more]), coarse=coarse)
        return None

    def _step_on_sketch(self, count: int, error: float) -> None:
        """Until what the steps leave is small beside that error. A restart would lose the pass."""
        lanczos = self.lanczos
        while lanczos.steps < min(MOST_SKETCH_STEPS, lanczos.depth) and lanczos.has_room:
            if forecast.error_now(lanczos, count) <= SKETCH_STEP_SLACK * error:
                break
            lanczos.extend()
            lanczos.solve()

    def _begin(self, start: Array, rough: bool = False, coarse: bool = False) -> None:
        """A new Krylov space, and its first pass."""
        matrix = self.matrix

        def normal(block: Array) -> Array:
            return matrix.normal(block, rough=rough, coarse=coarse).image

        self.lanczos = Lanczos(normal, matrix.device, start, matrix.draw, self.demand.depth)
        self.rough, self.coarse, self.error = rough, coarse, math.inf
        self.lanczos.extend()

    def _next(self) -> Outcome | None:
        """Look at the Ritz pairs, and end the iteration or take it one pass further."""
        lanczos, target = self.lanczos, self.problem.target
        count = self._count(lanczos.values)
        if self.problem.fraction and padded(count) > lanczos.width < lanczos.size:
            return self._too_narrow(count)
        previous, self.error = self.error, forecast.error_now(lanczos, count)
        rate = self.error / (previous or 1)
        half_step = self.matrix.cells_are_split
        expected = self.error * forecast.finishing_factor(lanczos, count, rate, half_step)
        if lanczos.steps == 1 and not self.knows_the_spectrum:
            target *= FIRST_STEP_CAUTION
        ready = lanczos.exhausted or expected <= target
        if self.coarse and (ready or lanczos.steps >= MOST_COARSE_STEPS):
            del lanczos  # So that the check can free the basis.
            return self._check_after_copy(count)
        if ready:
            return self._check(count, expected)
        if lanczos.steps >= TELLING_STEPS and not self.coarse:
            remaining = forecast.passes_left(expected, target, rate)
            if remaining > FEW_PASSES and not self.worthwhile(remaining):
                return Unfinished(count, self.error)
        lanczos.extend()
        return None

    def _too_narrow(self, count: int) -> Unfinished | None:
        """The variance fraction seems to need more modes than the block holds."""
        if self.lanczos.steps < TELLING_STEPS and not self.lanczos.exhausted:
            self.lanczos.extend()
            return None
        if count > len(self.lanczos.values):
            count *= GROWTH
        return Unfinished(count, self.error)

    def _check(self, count: int, expected: float) -> Outcome | None:
        """Make the last pass. If it finds the error too large, get ready to try again."""
        lanczos = self.lanczos
        factors, error = self._finish(count)
        if error <= self.problem.target:
            return factors
        del factors
        self.failed_checks += 1
        if self.failed_checks > MOST_FAILED_CHECKS:
            return Unfinished(count, error)
        too_rough = self.rough and self.failed_checks > MOST_FAILED_ROUGH_CHECKS
        if too_rough or lanczos.exhausted or error > SURPRISE * expected:
            # Round-off from the random start hides a steep spectrum's tail. Ritz vectors are
            # orthogonal to the large modes, so a start from them does not suffer that.
            start = lanczos.vectors(lanczos.width)
            del lanczos
            self._begin(start)
        else:
            lanczos.extend()
        return None

    def _finish(self, count: int) -> Checked:
        vectors, beyond = self.lanczos.vectors(padded(count)), forecast.beyond(self.lanczos, count)
        return finish(self.matrix, self.problem, vectors, beyond, "randomized", self.lanczos)

    def _check_after_copy(self, count: int) -> Factors | None:
        """Read the data. If the copy proves too coarse, the iteration goes on without it."""
        beyond = forecast.beyond(self.lanczos, count)
        vectors = self.lanczos.vectors(self.lanczos.width)
        del self.lanczos
        if self.demand.turned:
            vectors = self._turn_back(vectors)
        previous, noise, gaining = math.inf, 0.0, True
        while gaining:
            refined = finish_after_copy(self.matrix, self.problem, vectors, beyond, noise)
            if refined.factors:
                return refined.factors
            gaining = refined.error < min(previous / LEAST_GAIN, HOPELESS)
            vectors, previous, noise = refined.vectors, refined.error, refined.noise
        if self.demand.turned:
            self._give_up_the_copy()
        # The weaker vectors may be the copy's noise, and then hide how near the next modes lie.
        self.knows_the_spectrum = False
        self._begin(vectors)
        return None

    def _turn_back(self, vectors: Array) -> Array:
        """Go on with the data itself, from the vectors on its whole side that match these."""
        data, copy = self.data, self.matrix
        data.gain, data.squared_norm = copy.gain, copy.squared_norm
        self.matrix = data
        vectors = Copy(data).to_whole_side(vectors)
        vectors = vectors.astype(_basis_type(data, vectors.shape[1]), copy=False)
        return orthonormalize(data.device, vectors, (), data.draw)

    def _give_up_the_copy(self) -> None:
        """A basis on the long side needs the turned copy's memory."""
        price = on_side(
            lambda shape: [without_the_copy(self.problem, shape)], cells_are_split=False
        )
        self.demand = self.matrix.operator.adopt(price)

    def _count(self, values: Array) -> int:
        # Ritz values fall short of the eigenvalues, so they overstate a fraction's count.
        most = self.problem.most_modes(self.matrix.operator.rank_limit)
        return self.problem.count(values, self.matrix.squared_norm, most)


def _basis_type(matrix: Scaled, width: int) -> np.dtype:
    return widened(matrix.dtype) if matrix.size * width <= WIDE_BASIS_ENTRIES else matrix.dtype
