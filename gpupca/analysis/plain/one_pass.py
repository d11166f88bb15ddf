"""The exact solver's first pass alone, where its round-off is known in advance to be harmless.

The pass that verifies and refines costs more than the first when the array is tall and narrow, or
when most of its modes are wanted.
"""

from dataclasses import replace

import numpy as np

from gpupca.analysis.plain.blocks import centred, gram_of_columns, projected
from gpupca.analysis.plain.modes import Modes
from gpupca.backend import CPU
from gpupca.backend.cpu import widened
from gpupca.contracts.operator import in_range
from gpupca.solvers.accuracy import NEGLIGIBLE
from gpupca.solvers.lanczos import gaussian, leading_eigenpairs
from gpupca.solvers.linalg import reciprocal
from gpupca.solvers.problem import Problem

SINGLE_ROUND_OFF = 8e-6
"""The relative error of a float32 Gram entry. Two-valued data, whose errors all lean the same way,
reach 6e-6."""
DOUBLE_ROUND_OFF = 1e-15
"""The error of an eigenvalue from float64 products, as a share of the first."""
STEEPEST = 1e-9
"""Down to this share of the first eigenvalue, the long side's factor is orthonormal to 1e-6."""


def from_gram(values: np.ndarray, problem: Problem, center: bool, scores: bool) -> Modes | None:
    """None if the result would not be good enough."""
    samples, cells = values.shape
    wide = widened(values.dtype)
    single = values.dtype != wide and problem.tolerance >= SINGLE_ROUND_OFF and samples >= cells
    if single and cells <= 128:
        # Some of the rows tell at little cost whether single precision will do.
        rows = values[:: max(1, samples // 2000)]
        single = samples > 20_000 and bool(_attempt(rows, problem, center, False, values.dtype))
    elif single:
        single = problem.fraction is None and cells > 8 * problem.modes
    if single and (modes := _attempt(values, problem, center, scores, values.dtype)):
        return modes
    return _attempt(values, problem, center, scores, wide)


def from_lapack(values: np.ndarray, center: bool) -> Modes | None:
    """All modes of a spectrum that is too steep for a Gram matrix."""
    wide = widened(values.dtype)
    prepared, mean = centred(values, wide) if center else (values, np.zeros(values.shape[1]))
    prepared = prepared.astype(wide, copy=False)
    squares = float(CPU.column_squares(prepared).sum())
    if not in_range(squares, wide):
        return None
    left, singular, right = np.linalg.svd(prepared, full_matrices=False)
    return Modes(left.T, singular, right, mean, squares)


def _attempt(
    values: np.ndarray, problem: Problem, center: bool, scores: bool, dtype: np.dtype
) -> Modes | None:
    samples, cells = values.shape
    tall, limit, given = samples >= cells, min(samples - center, cells), values.dtype
    if tall:
        gram, mean = gram_of_columns(values, center, dtype)
    else:
        values, mean = centred(values, dtype) if center else (values, np.zeros(cells))
        gram, _ = gram_of_columns(values.T, False, dtype)
    diagonal = gram.diagonal().real
    squares = float(diagonal.sum())
    if not in_range(squares, dtype):
        return None
    wanted = limit if problem.fraction else min(limit, problem.modes)
    accuracy = min(problem.tolerance / 10, 1e-10 if given == widened(given) else 1)
    found, vectors = leading_eigenpairs(
        CPU, gram, wanted, accuracy, gaussian(len(gram), problem.seed)
    )
    count = min(len(found), problem.count(found, squares, limit))
    found, short = found[:count], np.ascontiguousarray(vectors[:, :count].T)

    error = np.full(count, DOUBLE_ROUND_OFF * found[0])
    if dtype != widened(dtype):
        error = SINGLE_ROUND_OFF * abs(short) ** 2 @ diagonal
    if (error > problem.tolerance * found.clip(NEGLIGIBLE * found[0])).any():
        return None
    singular = np.sqrt(np.where(found > error, found, 0))
    modes = Modes(None, singular, short, mean, squares)
    if samples >= 10 * cells and not scores:
        return modes
    # A Gram matrix can tell which modes are the round-off of float32 data, but not of float64.
    real = found if given == widened(given) else found[reciprocal(singular, given) > 0]
    if real[-1] < STEEPEST * found[0]:
        return None
    if tall and not scores:
        return modes
    return _with_long_side(modes, values, center, given, dtype)


def _with_long_side(
    modes: Modes, values: np.ndarray, center: bool, given: np.dtype, dtype: np.dtype
) -> Modes:
    """From `modes.by_cell`, which lies on the short side. Wide `values` are centred already."""
    short, singular = modes.by_cell, modes.singular
    scaled = short * reciprocal(singular, given)[:, None]
    # Single precision is enough to draw out a mode that is not far below the first.
    product = given if singular[-1] > 1e-2 * singular[0] and values.dtype == given else dtype
    if len(values) >= values.shape[1]:
        long = projected(values, modes.mean if center else None, scaled, product)
        return replace(modes, by_sample=long.T)
    return replace(modes, by_sample=short, by_cell=projected(values.T, None, scaled, product).T)
