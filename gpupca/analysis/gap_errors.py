"""The modes of a filled field with their open variance, and the errors that the gaps cause.

In the basis of the modes, the complete field's covariance is the filled one's plus a random matrix.
To first order its diagonal moves the eigenvalues, and its entry (k, l) turns mode k towards mode l
by that entry over the distance of their eigenvalues, as in North et al. (1982).

The model's own covariances take the residuals as independent, and each side's factors as known when
the other's are solved. On real fields they are far too small, so they are inflated.
"""

import numpy as np

from gpupca.analysis.open_variance import (
    NO_INFLATION,
    Inflation,
    OfModes,
    OpenVariance,
    over_patterns,
)
from gpupca.engine.matrix import Matrix
from gpupca.results.gap_errors import GapErrors
from gpupca.solvers.als import Als, Model
from gpupca.solvers.problem import Factors

SCORES_INFLATION, SCORES_POWER, LOADINGS_INFLATION = 0.39, 2.5, 1.7
"""Each multiplies the residuals that count as one, the first also that power of ALS's slowness."""
SHARED_ERROR, EIGENVALUE_SHARE, IN_STEP, LASTING = 0.025, 0.55, 400, 1.45
"""See `Inflation`. All seven put the 95% quantile right for each kind of gap, on the tuning fields
of the suite `gap_kinds` in benchmarks/, whose other fields check them."""
SLOW_ITERATIONS, MOST_SLOWNESS = 10, 6
"""The more information is missing, the slower ALS converges (Meng and Rubin, JASA 86, 1991)."""
LEAST_COVER = 0.01
FULL_TAIL = 4
"""Modes beyond the model's that exceed the noise by this multiple of it get the full inflation."""


def inflation_of(solver: Als, model: Model) -> Inflation:
    as_one = solver.coherence(model) * solver.memory(model)
    return inflation_for(solver.tail(model), as_one, model.iterations)


def inflation_for(tail: float, as_one: float, iterations: int) -> Inflation:
    """None where the model leaves only independent noise. See `Als.tail` and `Als.coherence`."""
    share = min(1, (tail - 1) / FULL_TAIL)
    slowness = min(1 + iterations / SLOW_ITERATIONS, MOST_SLOWNESS)
    scores = max(1, SCORES_INFLATION * as_one * slowness**SCORES_POWER)
    # No error is smaller than the model's own.
    eigenvalues = max(EIGENVALUE_SHARE, 1 / scores)
    full = scores, LOADINGS_INFLATION * as_one, SHARED_ERROR, eigenvalues, IN_STEP, LASTING
    return Inflation(
        *(own + share * (most - own) for own, most in zip(NO_INFLATION, full, strict=True))
    )


def with_open_variance(
    filled: Matrix, found: Factors, left_open: OpenVariance, total: float, all_modes: bool
) -> tuple[Factors, GapErrors]:
    """`total` is the sum of squares with the open variance, which `all_modes` add up to."""
    device, survey = filled.device, filled.surveyed()
    series, patterns = (device.get(own).astype(float) for own in (found.by_sample, found.by_cell))
    left_open = left_open.with_scale(survey.scale)
    samples, cells = survey.shape
    lacking = left_open.of_modes(series, patterns, wide=cells >= samples)

    own = found.singular**2
    of_scores = lacking.squares - lacking.loadings
    # The product of both errors, which makes this exact for a single mode.
    both = lacking.loadings * np.divide(
        of_scores, own + of_scores, np.zeros(len(own)), where=own > 0
    )
    more, room = (lacking.squares + both) * (own > 0), max(0.0, total - own.sum())
    if more.any() and (all_modes or more.sum() > room):
        more *= room / more.sum()
    squares = own + more
    scores = series.T * found.singular
    errors = _errors(scores, patterns, squares, lacking, left_open, survey.samples, total)

    order = np.argsort(-squares, kind="stable")
    shrinking = np.sqrt(np.divide(own, squares, np.ones(len(own)), where=own > 0))
    by_sample = found.by_sample * device.put(shrinking[:, None], found.by_sample.dtype)
    by_sample, by_cell = (side[device.put(order)] for side in (by_sample, found.by_cell))
    found = Factors(by_sample, np.sqrt(squares[order]), by_cell, solver=found.solver)
    return found, errors.of_modes(order)


def _errors(
    scores: np.ndarray,
    patterns: np.ndarray,
    squares: np.ndarray,
    lacking: OfModes,
    left_open: OpenVariance,
    present: np.ndarray,
    total: float,
) -> GapErrors:
    unit, inflation = squares.max() or 1.0, left_open.inflation
    scores, squares = scores / unit**0.5, squares / unit
    direct = inflation.scores * lacking.scores / unit
    # The errors of the mean and the climatology reach complete samples too.
    shared = inflation.shared + 1 - left_open.left + 1 / present.sum()
    direct += shared * direct.mean(axis=0) * present[:, None]
    sizes = np.sqrt(lacking.scores / unit)
    extrapolation = 1 + inflation.in_step * _squared_cosines(scores, sizes)
    of_loadings = inflation.loadings * extrapolation * squares * lacking.loadings / unit
    across = (scores**2 + direct / 2).T @ direct
    across += np.outer(of_loadings, over_patterns(patterns, left_open.loading_shares))
    entries = across + across.T
    distances = squares - squares[:, None]
    mixing = entries / (distances**2 + 2 * entries + np.finfo(float).tiny)
    np.fill_diagonal(mixing, 0)
    pcs = np.sqrt(unit * (direct + scores**2 @ mixing))
    pcs[~present] = np.nan
    # A mode that the model could not tell from noise is filled with zeros. If it is real, it has
    # only the square of its observed share of its variance, which is then two errors away.
    cover = over_patterns(patterns, left_open.cell_cover).clip(LEAST_COVER)
    unseen = lacking.unmodelled * (scores**2).sum(axis=0) * (cover**-2 - 1) / 2
    moved = 2 * inflation.eigenvalues * entries.diagonal()
    moved += inflation.lasting * left_open.lasting_share() * (abs(scores) * sizes).sum(axis=0) ** 2
    eigenvalues = unit * np.sqrt(moved + unseen**2) / max(1, present.sum() - 1)
    outside = lacking.loadings / unit / np.maximum(squares, np.finfo(float).tiny)
    turned = np.sqrt((mixing.sum(axis=0) + outside).clip(0, 1))
    return GapErrors(
        eigenvalues, pcs, turned, *left_open.cover(present), np.array(left_open.total() / total)
    )


def _squared_cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    lengths = (first**2).sum(axis=0) * (second**2).sum(axis=0)
    return (first * second).sum(axis=0) ** 2 / np.maximum(lengths, np.finfo(float).tiny)
