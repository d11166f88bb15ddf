"""The modes of a long matrix with hardly any gaps: an ordinary SVD, and a sparse correction.

The solver goes on with zeros in the gaps. One pass then finds the gaps, and another multiplies by
the corrected loadings. The modes are the filled matrix's best within the span of those.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gpupca.analysis.decompose import NEIGHBOURS, as_requested, complete_modes, leading
from gpupca.analysis.gap_budget import model_bytes
from gpupca.analysis.gap_errors import inflation_for, with_open_variance
from gpupca.analysis.gappy import HARDLY_ANY_GAPS, HIGHEST_RANK, GapFit, patchiness_in
from gpupca.analysis.open_variance import OpenVariance
from gpupca.analysis.request import Request
from gpupca.backend import CPU
from gpupca.contracts.operator import in_range
from gpupca.contracts.panel import Into, Panel
from gpupca.engine import products
from gpupca.engine.filled import filled
from gpupca.engine.matrix import Matrix
from gpupca.engine.operators.panels import PanelOperator
from gpupca.field.mask import places_of_gaps
from gpupca.results.gap_errors import GapErrors
from gpupca.results.gap_model import GapModel
from gpupca.solvers.als import TAIL_PLACE, LowRank
from gpupca.solvers.normal import Regressed, Ridge, pairs, places, solve_ridge, unpacked
from gpupca.solvers.pricing import can_be_thinned
from gpupca.solvers.problem import Factors, Gaps, Problem
from gpupca.solvers.sparse_als import Places, loadings_of, sums_at

HARDLY_MOVED = 0.003
"""If filling the gaps changes a pattern by more than this share of its squares, the zeros may have
made that mode, and ALS starts afresh. Below it, the errors are about those of ALS."""
ROUND_OFF = 10
"""The noise is at least this many rounding errors of the variance."""
BYTES_FOR_A_GAP, MODEL_COPIES = 100, 3
"""The correction's memory, whose factors are in double precision."""


class Corrected(NamedTuple):
    factors: Factors
    errors: GapErrors
    gaps: GapFit


def modes_with_zeros(matrix: Matrix, request: Request) -> Factors | Gaps:
    """As `complete_modes`. If the matrix proves to have gaps, factors need to be `corrected`."""
    by_default = request.solver == "auto" and request.tol is None and request.penalty is None
    problem = request.problem
    if not by_default or problem.fraction or problem.modes + NEIGHBOURS > HIGHEST_RANK:
        return complete_modes(matrix, request)
    problem = _WithNeighbours(**vars(problem), matrix=matrix)
    operator = _WithZeros(matrix, problem.modes + NEIGHBOURS)
    return complete_modes(matrix, replace(request, problem=problem), operator)


def corrected(matrix: Matrix, request: Request, start: Factors) -> Corrected | None:
    """None if one iteration from the modes with zeros is not enough."""
    modes, rank = request.problem.modes, len(start.singular)
    is_full = rank > modes and start.singular.all() and rank < matrix.rank_limit
    if not (is_full and _can_be_corrected(matrix, rank)):
        return None
    gaps = _places(matrix)
    cell_side = _CellSide.of(matrix, gaps, start)
    if (steady := cell_side.steady_modes(cell_side.change)) < modes:
        return None
    if steady < rank:
        cell_side = _CellSide.of(matrix, gaps, leading(start, slice(steady)))
    loadings = cell_side.loadings
    regressed, scores = _regressed(matrix, gaps, loadings, cell_side.ridge)
    # A sample that lacks most of its values has only now got its true size.
    estimates = gaps.estimates(regressed.weights.T, loadings)
    change = gaps.projected(cell_side.series[:-1], estimates, loadings.shape[1])
    if cell_side.steady_modes(CPU.column_squares(change.T)) < steady:
        return None
    fit = _completed(matrix, cell_side, regressed, gaps.cells, estimates)
    assert fit.open_variance is not None
    found = _best_within(matrix, loadings[:-1], scores)
    found = as_requested(found, PanelOperator(fit.filled), request, matrix.field)
    found, errors = with_open_variance(
        fit.filled, found, fit.open_variance, fit.squared_norm, False
    )
    return Corrected(leading(found, slice(modes)), errors.of_modes(slice(modes)), fit)


@dataclass(frozen=True)
class _CellSide:
    """The model after the cells' half of the iteration. Its last term is the mean."""

    singular: np.ndarray
    series: np.ndarray
    loadings: np.ndarray
    """Like those of ALS, they have the root of a mode's size, and the mean's series is 1."""
    change: np.ndarray
    """The sum of the squares that the gaps' estimates add to each mode."""
    open_loadings: np.ndarray
    noise: float
    ridge: Ridge
    persistence: float

    @classmethod
    def of(cls, matrix: Matrix, gaps: Places, start: Factors) -> "_CellSide":
        survey, singular, get = matrix.surveyed(), start.singular, matrix.device.get
        (samples, cells), rank, total = survey.shape, len(singular), survey.squared_norm
        left = max(total - singular @ singular, ROUND_OFF * np.finfo(matrix.dtype).eps * total)
        noise = float(left / survey.sample_counts.sum())
        series = np.vstack([get(start.by_sample), survey.samples / samples**0.5])
        right = np.zeros((rank + 1, len(survey.cells)))
        np.multiply(get(start.by_cell), singular[:, None], out=right[:rank])
        loadings, doubt, persistence = loadings_of(gaps, series, right, noise * cells / singular**2)
        right -= loadings
        change, sizes = CPU.column_squares(right[:rank].T), np.append(singular, samples) ** 0.5
        loadings /= sizes[:, None]
        open_loadings = (noise * doubt / np.outer(sizes, sizes))[:rank, :rank]
        ridge = Ridge(noise * samples / singular, np.zeros(rank))
        return cls(singular, series, loadings, change, open_loadings, noise, ridge, persistence)

    def steady_modes(self, change: np.ndarray) -> int:
        """How many come before the first that has changed too much."""
        return int(np.cumprod(change <= HARDLY_MOVED * self.singular**2).sum())


def _completed(
    matrix: Matrix, side: _CellSide, regressed: Regressed, cells: np.ndarray, estimates: np.ndarray
) -> GapFit:
    """As `gappy.completed`, from the `estimates` at gaps in those `cells`, and without a pass."""
    survey, weights, singular = matrix.surveyed(), regressed.weights, side.singular
    samples, doubts = survey.shape[0], np.ones(len(survey.cells))
    means = np.bincount(cells, estimates, len(doubts)) / samples
    squares = np.nan_to_num(survey.cell_variances) * (survey.cell_counts - 1).clip(0)
    squares = (squares + np.bincount(cells, estimates**2, len(means)) - samples * means**2).clip(0)
    residuals = (squares - singular @ side.loadings[:-1] ** 2).clip(0)
    model = GapModel(side.loadings.astype(matrix.dtype), side.ridge, doubts)
    model.loadings[-1] -= means
    found = LowRank(weights.T, side.loadings, side.ridge, doubts, side.noise, side.open_loadings)
    left_open = OpenVariance.of(survey, found, regressed, residuals, float(residuals.sum()))
    tail = max(1, singular[int(TAIL_PLACE * len(singular))] ** 2 / (samples * side.noise))
    clustering = patchiness_in(survey, regressed, left_open.loadings), side.persistence
    inflation = inflation_for(tail, np.clip(clustering, 1, tail).prod(), iterations=1)
    left_open = replace(left_open, inflation=inflation)
    complete = filled(matrix, weights, model.loadings.T, means, float(squares.sum()))
    squares += left_open.by_cell
    return GapFit(complete, model, weights, means, squares, left_open, iterations=1)


class _WithZeros(PanelOperator):
    """Hides from the solver the gaps that can be corrected for."""

    def __init__(self, matrix: Matrix, rank: int) -> None:
        super().__init__(matrix)
        self.rank = rank

    @property
    def has_gaps(self) -> bool:
        return self.matrix.has_gaps and not _can_be_corrected(self.matrix, self.rank)


@dataclass(frozen=True)
class _WithNeighbours(Problem):
    """With gaps, a mode's error and its place in the order depend on those next to it."""

    matrix: Matrix = field(kw_only=True)

    @property
    def unchecked(self) -> int:
        return NEIGHBOURS if self.matrix.has_gaps else 0


def _can_be_corrected(matrix: Matrix, rank: int) -> bool:
    survey = matrix.survey_so_far
    if survey is None or matrix.field.mixes_times or not matrix.center or matrix.dtype.kind == "c":
        return False
    few = survey.missing_fraction < HARDLY_ANY_GAPS and can_be_thinned(*survey.shape)
    # A coarse copy has no mask, and beyond memory it is the passes that count.
    resident = matrix.is_resident and PanelOperator(matrix).cells_are_split
    gaps = survey.missing_fraction * survey.shape[0] * survey.shape[1]
    size = gaps * (BYTES_FOR_A_GAP + 8 * matrix.lanes) + MODEL_COPIES * model_bytes(matrix, rank)
    fits = matrix.peak_bytes + size <= matrix.budget
    return few and resident and fits and in_range(survey.squared_norm, matrix.dtype)


def _places(matrix: Matrix) -> Places:
    """One pass. Empty samples and cells have no gaps."""
    survey = matrix.surveyed()
    counts = ((survey.shape[0] - survey.cell_counts) * survey.cells).astype(np.intp)
    # In a tuple, so that they stay on the host.
    (numbers,) = matrix.sweep(_numbers_of_gaps, (counts, counts.cumsum(), survey.samples))
    cells, samples = np.divmod(np.sort(matrix.device.get(numbers)), len(survey.samples))
    return Places(samples, cells)


def _numbers_of_gaps(panel: Panel, known: tuple[np.ndarray, ...]) -> tuple[Any, ...]:
    """Their positions in the field, cell by cell. Each cell has its own run of the output."""
    all_counts, ends, present = known
    counts, numbers = all_counts[panel.cells], np.zeros(0, np.intp)
    if counts.any():
        observed = panel.device.xp.broadcast_to(panel.observed, panel.values.shape)
        rows, columns = map(panel.device.get, places_of_gaps(panel.device, observed))
        rows = panel.samples[rows]
        numbers = (panel.cells[columns] * len(present) + rows)[present[rows]]
    own = np.repeat(ends[panel.cells] - counts.cumsum(), counts) + np.arange(len(numbers))
    return (Into(int(ends[-1]), own, panel.device.put(numbers)),)


def _regressed(
    matrix: Matrix, gaps: Places, loadings: np.ndarray, ridge: Ridge
) -> tuple[Regressed, np.ndarray]:
    """One pass gives what `project` would, and the centred, filled matrix @ the modes' loadings."""
    survey, rank = matrix.surveyed(), len(loadings) - 1
    right = products.times(matrix, loadings[:rank].T.astype(matrix.dtype, "C"))
    right = matrix.device.get(right).T.astype(float)
    order = np.argsort(gaps.samples)
    in_gaps = sums_at(loadings, gaps.cells[order], gaps.samples[order], len(survey.samples))
    complete = np.append((loadings @ loadings.T)[pairs(rank + 1)], survey.shape[1])
    sums, rows = (complete[:, None] - in_gaps) * survey.samples, places(rank + 1)
    right -= sums[rows[:rank, -1]]
    of_modes = np.vstack([sums[rows[pairs(rank)]], sums[-1]])
    weights, inverse = solve_ridge(CPU, of_modes, right, ridge, known=None, invert=True)
    scores = right.T + np.einsum("tkl,lt->tk", unpacked(in_gaps[rows[pairs(rank)]]), weights)
    scores[survey.samples] -= scores[survey.samples].mean(axis=0)
    weights = np.vstack([weights, survey.samples]).T
    return Regressed(weights, survey.samples, of_modes[:-1], inverse), scores


def _best_within(matrix: Matrix, loadings: np.ndarray, scores: np.ndarray) -> Factors:
    whitening = np.linalg.inv(np.linalg.cholesky(loadings @ loadings.T))
    series, singular, turn = np.linalg.svd(scores @ whitening.T, full_matrices=False)
    sides = np.ascontiguousarray(series.T), turn @ whitening @ loadings
    by_sample, by_cell = (matrix.device.put(side, matrix.dtype) for side in sides)
    return Factors(by_sample, singular, by_cell, solver="als")
