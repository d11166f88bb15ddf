"""The count of modes, and the shrinking of their loadings, that best predict held-out values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpupca.analysis import gappy
from gpupca.analysis.filling.holdout import Points
from gpupca.engine.matrix import Matrix
from gpupca.solvers.als import DEFAULT_TOLERANCE, Als, Model
from gpupca.solvers.thinned import Thinned, continued, loss_in_the_gaps, thinned_solver
from gpupca.solvers.variational import VariationalAls

RANKS = (6, 14, 28, 56)
"""Each fit is cut short to test the ranks below it."""
CAUTIONS = (1.25, 1.6, 2.0)
"""Residuals that are alike hold less than independent ones, as if the noise were so much larger."""
WORTHWHILE = 0.005
"""The least relative fall in the held-out error that justifies more iterations."""
CLEARLY_BETTER = 0.02
"""Two ranks' errors under a few clouds differ by up to this share by chance."""
AS_GOOD = 0.001
"""Modes that lower the error by less than this share add nothing."""
FEW_VALUES = 10
"""With fewer in a typical cell, a mode is kept only if the held-out values show its worth."""
COLD_ITERATIONS, WARM_ITERATIONS = 4, 2
"""The fewest after which a fit's error says how good it will be: from a rough SVD, or a fit."""
HARDLY_WORSE = 0.005
"""So small a rise in the variance of the gaps' errors is not worth iterations on all cells."""
STEADY = 0.001
"""A refit ends once its noise falls by less than this share."""


class FillingAls(VariationalAls):
    """Weak modes matter to a filled value, so this waits for them."""

    settled = 0.01

    def pardoned(self, explained: np.ndarray, short_cost: np.ndarray) -> np.ndarray:
        return 0.25 * explained

    def caution(self, model: Model) -> float:
        return model.caution


class Choice(NamedTuple):
    model: Model
    curve: np.ndarray
    """The least error that was reached with 1, 2, ... modes."""
    error: float


@dataclass(frozen=True)
class HeldOut:
    """Some points, and a solver that does not see them."""

    solver: Als
    points: Points
    units: np.ndarray

    @classmethod
    def of(cls, matrix: Matrix, solver: Als, points: Points) -> "HeldOut":
        """Errors are in the data's units, unless there are several kinds of them."""
        scale = np.ones(1) if matrix.field.sources[1:] else matrix.surveyed().scale[points.cells]
        return cls(solver, points, np.divide(1, scale, np.zeros(len(scale)), where=scale > 0))

    def gathered(self) -> "HeldOut":
        """The same in one array, for a matrix of just as many cells as a `Thinned` has."""
        solver = thinned_solver(self.solver)
        assert isinstance(solver.operator, Thinned)
        cells = np.searchsorted(solver.operator.columns, self.points.cells)
        return HeldOut(solver, replace(self.points, cells=cells), self.units)

    def errors(self, model: Model) -> np.ndarray:
        """The root mean square error with 1, 2, ... of the model's modes."""
        found, points = self.solver.factors(model), self.points
        rank, by_sample, by_cell = len(model.amplitudes), found.by_sample, found.by_cell
        known = by_sample[rank:, points.rows] * by_cell[rank:, points.cells]
        misses, curve = points.values - known.sum(axis=0), []
        for series, pattern in zip(by_sample[:rank], by_cell[:rank], strict=True):
            misses = misses - series[points.rows] * pattern[points.cells]
            curve.append(np.sqrt(np.mean((misses * self.units) ** 2)))
        return np.array(curve)

    def fitted(self, start: Model, fewest_iterations: int) -> Model:
        """Iterate until the error is level."""
        return self.solver.fit(start, DEFAULT_TOLERANCE, self._level(fewest_iterations))

    def _level(self, fewest_iterations: int) -> Callable[[Model], bool]:
        history: list[float] = []

        def level(model: Model) -> bool:
            history.append(self.errors(model).min())
            if len(history) < fewest_iterations:
                return False
            return history[-1] > (1 - WORTHWHILE) * history[-2]

        return level


def best_model(matrix: Matrix, held_out: HeldOut, rank: int | None) -> Choice:
    """Of that `rank`, or else of the best one."""
    solver = held_out.solver
    curve, sources = _climbed(matrix, held_out, rank)
    chosen = rank or _best_count(solver, curve, sources)
    model = sources[chosen - 1]
    if len(model.amplitudes) > chosen:
        model = held_out.fitted(solver.resized(model, chosen), WARM_ITERATIONS)
    error = held_out.errors(model)[-1]
    for caution in CAUTIONS if isinstance(solver, FillingAls) else ():
        shrunk = held_out.fitted(replace(model, caution=caution, ridges=()), WARM_ITERATIONS)
        before, lower = error, held_out.errors(shrunk)[-1]
        if lower < (1 - AS_GOOD) * before:
            model, error = shrunk, lower
        if lower >= (1 - WORTHWHILE) * before:
            break
    curve[(rank or len(model.amplitudes)) - 1] = error
    return Choice(model, curve, float(error))


def refitted(solver: Als, tested: Model, least_fall: float = STEADY) -> Model:
    """With the hidden values too, and no further than the noise falls.

    Where cells have few values, caution raises the noise and that raises the shrinking. Left to
    converge, such a fit would lose the modes that were tested.
    """
    if not isinstance(solver, FillingAls):
        return solver.fit(tested, DEFAULT_TOLERANCE)
    noises = [tested.noise]

    def steady(model: Model) -> bool:
        noises.append(model.noise)
        return len(noises) > WARM_ITERATIONS and noises[-1] > (1 - least_fall) * noises[-2]

    return solver.fit(tested, 0, steady)


def on_all_cells(solver: Als, of_some: Model, rank: int) -> Model:
    """Where cells have few values, the errors of the samples' factors reach their loadings."""
    if isinstance(solver, FillingAls) and rank <= len(of_some.amplitudes):
        shorter = solver.cut(of_some, rank)
        if loss_in_the_gaps(solver, shorter) > HARDLY_WORSE:
            return refitted(solver, shorter)
    return continued(solver, of_some, rank, DEFAULT_TOLERANCE)


def _climbed(matrix: Matrix, held_out: HeldOut, rank: int | None) -> tuple[np.ndarray, list[Model]]:
    """For each count of modes, the least error and the model whose leading modes reached it."""
    solver = held_out.solver
    ladder = [rank] if rank else sorted({gappy.possible_rank(matrix, solver, own) for own in RANKS})
    curve, sources, model = np.zeros(0), [], None
    for own in ladder:
        if not gappy.affordable(matrix, solver, own) and model:
            break
        start = solver.start(own)
        if model:
            # A rough SVD overstates the noise, under which weak modes would fade for good.
            start = replace(start, noise=min(start.noise, model.noise))
        model = held_out.fitted(start, COLD_ITERATIONS)
        before = np.pad(curve, (0, own - len(curve)), constant_values=np.inf)
        latest = np.pad(held_out.errors(model), (0, own - len(model.amplitudes)), mode="edge")
        sources += [model] * (own - len(curve))
        sources = [
            model if new < old else m for new, old, m in zip(latest, before, sources, strict=True)
        ]
        curve = np.minimum(before, latest)
        # A fit with far too few modes is so distorted that its best cut may be a low one.
        roomy = own > RANKS[0] and _fewest(curve) <= 0.75 * own
        if roomy or curve.min() > (1 - CLEARLY_BETTER) * before.min():
            break
    return curve, sources


def _fewest(curve: np.ndarray) -> int:
    return int(np.argmax(curve <= (1 + AS_GOOD) * curve.min())) + 1


def _best_count(solver: Als, curve: np.ndarray, sources: list[Model]) -> int:
    """A variational fit drops the modes of noise itself, and shrinks the weak ones that it keeps.

    A few clouds cannot tell whether such a mode helps. It nearly always does, if the cells have
    enough values for it.
    """
    coverage = solver.coverage
    cells = (coverage.whole, coverage.split)[solver.cell_side]
    if not isinstance(solver, FillingAls) or coverage.values < FEW_VALUES * cells:
        return _fewest(curve)
    most = int(np.flatnonzero(curve <= (1 + CLEARLY_BETTER) * curve.min())[-1]) + 1
    return min(most, len(sources[most - 1].amplitudes))
