"""The exact solver's first pass alone, where its round-off is known in advance to be harmless.

The pass that verifies and refines costs more than the first when the array is tall and narrow, or
when most of its modes are wanted.
"""

from dataclasses import replace

import numpy as np

from gpupca.analysis.plain.blocks import Summed, centred, gram_of_columns, projected
from gpupca.analysis.plain.chunked import gram_of_chunks
from gpupca.analysis.plain.modes import TALL, Modes
from gpupca.backend import CPU
from gpupca.backend.cpu import widened
from gpupca.contracts.operator import in_range
from gpupca.solvers.accuracy import NEGLIGIBLE
from gpupca.solvers.exact import KEPT_GRAM
from gpupca.solvers.lanczos import gaussian, leading_eigenpairs
from gpupca.solvers.linalg import reciprocal
from gpupca.solvers.problem import Problem
from gpupca.sources.packing import float_type

SINGLE_ROUND_OFF = 8e-6
"""The relative error of a float32 Gram entry. Two-valued data, whose errors all lean the same way,
reach 6e-6."""
RANDOM_ROUND_OFF, AVERAGED_ROWS = 3e-7, 20_000
"""The same where the errors have random signs, over that many rows. Correlated cells reach 2e-7."""
PROBED_ROWS = 64
LOW_BITS = 0x3FF
"""Where these bits of the anomalies are 0, their squares are mostly rounded down."""
DOUBLE_ROUND_OFF = 1e-15
"""The error of an eigenvalue from float64 products, as a share of the first."""
STEEPEST = 1e-9
"""Down to this share of the first eigenvalue, the long side's factor is orthonormal to 1e-6."""
TRIAL_ROWS, TRIAL_SHARE = 2000, 10
"""So many rows tell whether single precision will do, if the array has that many times more."""
UNEVEN = 2
"""A block with this many times the mean power may hold outliers, which swamp the other terms."""
FEW_CELLS = 128
"""The eigenvalues of so many cost nothing, so a trial finds them."""
FEW_MODES = 8
"""With this many cells for each mode, the modes lie well above the round-off."""
COARSE_SHARE = 0.25
"""Of a cell's probed values, which may be repeated or coarse."""
SINGLE_REACH = 1e-2
"""Single precision draws out a mode whose singular value is over this share of the first."""
DOUBLE_RESIDUAL = 1e-10


def from_gram(values: np.ndarray, problem: Problem, center: bool, scores: bool) -> Modes | None:
    """None if the result would not be good enough. A tall Dask array can have no `scores`."""
    given = float_type(values.dtype)
    at_hand = isinstance(values, np.ndarray)
    single = at_hand and given != widened(given) and _single_may_do(values, problem, center)
    if single and (modes := _attempt(values, problem, center, scores, given)):
        return modes
    return _attempt(values, problem, center, scores, widened(given))


def from_lapack(values: np.ndarray, center: bool) -> Modes | None:
    """All modes of a spectrum that is too steep for a Gram matrix."""
    wide = widened(float_type(values.dtype))
    prepared, mean = centred(values, wide) if center else (values, np.zeros(values.shape[1]))
    prepared = prepared.astype(wide, copy=False)
    squares = float(CPU.column_squares(prepared).sum())
    if not in_range(squares, wide):
        return None
    left, singular, right = np.linalg.svd(prepared, full_matrices=False)
    return Modes(left.T, singular, right, mean, squares)


def _single_may_do(values: np.ndarray, problem: Problem, center: bool) -> bool:
    """A guess, which saves the time of a failed attempt."""
    samples, cells = values.shape
    if problem.tolerance < SINGLE_ROUND_OFF or samples < cells:
        return False
    few = problem.fraction is None and cells > FEW_MODES * problem.modes
    if cells > FEW_CELLS and few:
        return True
    length = TRIAL_ROWS if cells <= FEW_CELLS else 2 * cells
    if samples < TRIAL_SHARE * length:
        return False
    rows, dtype = values[:: samples // length], float_type(values.dtype)
    if cells <= FEW_CELLS:
        return bool(_attempt(rows, problem, center, False, dtype))
    # Eigenvalues would take too long. Cholesky's method tells whether all lie above a bound.
    rows = centred(rows, dtype)[0] if center else rows.astype(dtype)
    gram = CPU.gram(rows.T)
    # Few rows lower the smallest eigenvalue by this factor (Marchenko and Pastur).
    lowered = ((1 - (cells / len(rows)) ** 0.5) / (1 - (cells / samples) ** 0.5)) ** 2
    gram[np.diag_indices(cells)] *= 1 - lowered * _round_off_of(values) / problem.tolerance
    try:
        np.linalg.cholesky(gram)
    except np.linalg.LinAlgError:
        return False
    return True


def _round_off_of(values: np.ndarray) -> float:
    """Rounding errors lean one way where a cell has few values, or values on a coarse grid."""
    if len(values) < AVERAGED_ROWS or values.dtype != np.float32:
        return SINGLE_ROUND_OFF
    rows = np.sort(values[:: len(values) // PROBED_ROWS], axis=0)
    repeated = rows[1:] == rows[:-1]
    coarse = (rows[1:] - rows[0]).view(np.uint32) & LOW_BITS == 0
    if ((repeated | coarse).mean(axis=0) > COARSE_SHARE).any():
        return SINGLE_ROUND_OFF
    return RANDOM_ROUND_OFF


def _attempt(
    values: np.ndarray, problem: Problem, center: bool, scores: bool, dtype: np.dtype
) -> Modes | None:
    samples, cells = values.shape
    tall, limit, given = samples >= cells, min(samples - center, cells), float_type(values.dtype)
    if not isinstance(values, np.ndarray):
        summed = gram_of_chunks(values, center, dtype)
    elif tall:
        summed = gram_of_columns(values, center, dtype)
    else:
        values, mean = centred(values, dtype) if center else (values, np.zeros(cells))
        summed = gram_of_columns(values.T, False, dtype)._replace(mean=mean)
    squares = float(summed.gram.trace().real)
    if not in_range(squares, dtype):
        return None
    found, short = _eigenpairs(summed.gram, problem, limit, given)
    error = _errors(values, summed, found, short, dtype)
    if (error > problem.tolerance * found.clip(NEGLIGIBLE * found[0])).any():
        return None
    scatter = summed.gram if tall and cells <= KEPT_GRAM else None
    singular = np.sqrt(np.where(found > error, found, 0))
    modes = Modes(None, singular, short, summed.mean, squares, scatter=scatter)
    if samples >= TALL * cells and not scores:
        return modes
    if _is_too_steep(found, singular, given):
        return None
    if tall and not scores:
        return modes
    return _with_long_side(modes, values, center, given, dtype)


def _eigenpairs(
    gram: np.ndarray, problem: Problem, limit: int, given: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The wanted eigenvalues, and their vectors as rows."""
    wanted = limit if problem.fraction else min(limit, problem.modes)
    residual = problem.tolerance / 10
    if given == widened(given):
        residual = min(residual, DOUBLE_RESIDUAL)
    draw = gaussian(len(gram), problem.seed)
    found, vectors = leading_eigenpairs(CPU, gram, wanted, residual, draw)
    count = min(len(found), problem.count(found, gram.trace().real, limit))
    return found[:count], np.ascontiguousarray(vectors[:, :count].T)


def _errors(
    values: np.ndarray, summed: Summed, found: np.ndarray, short: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    """What the round-off of products in `dtype` may have done to each eigenvalue."""
    if dtype == widened(dtype):
        return np.full(len(found), DOUBLE_ROUND_OFF * found[0])
    diagonal = summed.gram.diagonal().real
    along = abs(short) ** 2 @ diagonal
    if summed.strongest > UNEVEN * diagonal.sum() / len(values):
        return SINGLE_ROUND_OFF * along
    errors = _round_off_of(values) * along
    # Random errors spread n equal eigenvalues √n times as far as they move one.
    equal = abs(found - found[:, None]) < errors * np.sqrt(len(diagonal))
    counts = equal.sum(axis=0)
    counts[(counts > 1) & equal[-1]] += len(diagonal) - len(found)
    return np.minimum(errors * (np.sqrt(counts) / 2).clip(1), SINGLE_ROUND_OFF * along)


def _is_too_steep(found: np.ndarray, singular: np.ndarray, given: np.dtype) -> bool:
    # A Gram matrix can tell which modes are the round-off of float32 data, but not of float64.
    real = found if given == widened(given) else found[reciprocal(singular, given) > 0]
    return bool(real[-1] < STEEPEST * found[0])


def _with_long_side(
    modes: Modes, values: np.ndarray, center: bool, given: np.dtype, dtype: np.dtype
) -> Modes:
    """From `modes.by_cell`, which lies on the short side. Wide `values` are centred already."""
    short, singular = modes.by_cell, modes.singular
    scaled = short * reciprocal(singular, given)[:, None]
    within_reach = singular[-1] > SINGLE_REACH * singular[0]
    product = given if within_reach and values.dtype == given else dtype
    if len(values) >= values.shape[1]:
        long = projected(values, modes.mean if center else None, scaled, product)
        return replace(modes, by_sample=long.T)
    return replace(modes, by_sample=short, by_cell=projected(values.T, None, scaled, product).T)
