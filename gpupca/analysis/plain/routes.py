"""Finds the modes of a plain matrix by the route with the least overhead.

Planning, labels and starting a GPU take a few milliseconds, which is more than all the work on a
small array. Whatever a short route cannot settle, gaps above all, goes to the engine.
"""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from gpupca import settings
from gpupca.analysis.plain.blocks import centred
from gpupca.analysis.plain.chunked import is_on_cluster
from gpupca.analysis.plain.inputs import is_linear_operator, is_on_disk, is_on_host
from gpupca.analysis.plain.modes import TALL, Modes
from gpupca.analysis.plain.one_pass import from_gram, from_lapack
from gpupca.analysis.plain.sparse import sparse_modes
from gpupca.analysis.request import Request
from gpupca.backend import CPU, gpu_count, resources
from gpupca.backend.cpu import widened
from gpupca.backend.parallel import BYTES_FOR_A_THREAD
from gpupca.backend.threads import blas_threads
from gpupca.contracts.operator import in_range
from gpupca.engine.operators.arrays import DenseOperator, ProductOperator
from gpupca.errors import InputError
from gpupca.solvers import restarted
from gpupca.solvers.conventions import conventional
from gpupca.solvers.problem import DEFAULT_TOLERANCE, Problem
from gpupca.sources.packing import float_type
from gpupca.sources.sparse import sparse_rows

ONE_PANEL_VALUES = 1 << 21
MANY_MODES, MIDDLING_VALUES = 25, 1 << 25
"""From so many modes, narrow blocks beat the engine; beyond so many values, its lanes win again."""
DOUBLE_VALUES = 100_000
"""Up to this size double precision costs nothing, and round-off has little to average over."""
NARROW = 1000
"""Up to this many cells, one pass for the Gram matrix of a tall array beats iterating."""
NARROW_WITH_SCORES = 32
"""The same where the scores take a second pass."""
SMALL_SIDE = 500
"""Up to this many samples and cells, a Gram matrix beats iterating to all digits."""
WORTH_A_GPU = 2e10
"""Operations that outweigh sending the array there."""
VERY_TALL = 50
EXACT_TOLERANCE = 1e-10
"""What the solver "exact" promises of float64 data."""


def leading_modes(matrix: Any, request: Request, center: bool, scores: bool = True) -> Modes:
    """As many modes as asked for, up to the shorter side: those beyond the rank have no variance.

    Args:
        matrix: a sparse matrix, a `LinearOperator`, or a 2-D source of the engine's.
        scores: whether `by_sample` is needed.
    """
    if type(matrix) is np.memmap:
        matrix = np.asarray(matrix)
    modes = None
    if is_on_host(matrix):
        modes = _without_a_plan(_of_array, matrix, request, center, scores)
    elif rows := sparse_rows(matrix):
        modes = _without_a_plan(sparse_modes, rows, _for_complete(request), center)
    elif is_linear_operator(matrix):
        modes = _without_a_plan(_of_linear_operator, matrix, _for_complete(request), center)
    elif is_on_cluster(matrix):
        modes = _without_a_plan(_of_chunks, matrix, request, center, scores)
    if modes is not None:
        return modes
    from gpupca.analysis.plain.planned import planned_modes

    return planned_modes(matrix, request, center)


def _for_complete(request: Request) -> Request:
    if request.solver == "als":
        raise InputError(
            "the solver 'als' is for gaps, which neither a sparse matrix nor an operator has"
        )
    return request


def _without_a_plan(route: Any, matrix: Any, request: Request, *arguments: Any) -> Modes | None:
    problem, (samples, cells), dtype = request.problem, matrix.shape, float_type(matrix.dtype)
    if not samples or not cells:
        raise InputError(f"one 2-D matrix is needed, not an array of shape {matrix.shape}")
    if request.insists and problem.modes > min(samples, cells):
        raise InputError(
            f"{problem.modes} modes were asked for, and a matrix of shape {matrix.shape} "
            f"allows {min(samples, cells)}"
        )
    threads = settings.current().threads
    is_large = samples * cells * dtype.itemsize > 2 * BYTES_FOR_A_THREAD
    if route is _of_array and is_large and cells <= min(NARROW, samples // VERY_TALL):
        # BLAS threads spin after a small product, and would take the cores from this job's own.
        threads = 1
    with CPU.active(), blas_threads(threads) if threads else nullcontext():
        if (modes := route(matrix, request, *arguments)) is None:
            return None
        count = problem.count(modes.singular**2, modes.squares, min(samples, cells))
        return conventional(CPU, modes, count, dtype)


def _of_array(values: np.ndarray, request: Request, center: bool, scores: bool) -> Modes | None:
    (samples, cells), problem = values.shape, request.problem
    if request.solver == "als" or samples == center or _is_worth_a_gpu(values):
        return None
    narrow = cells <= min(samples // TALL, NARROW_WITH_SCORES if scores else NARROW)
    most = problem.fraction is None and 4 * problem.modes >= min(samples, cells)
    # A Gram matrix in double precision has all the digits of single-precision data at once.
    is_single = np.finfo(float_type(values.dtype)).bits == 32
    all_digits = problem.tolerance <= restarted.ALL_DIGITS
    sharp = is_single and all_digits and max(samples, cells) <= SMALL_SIDE
    modes = None
    if request.solver != "randomized" and (narrow or most or sharp):
        modes = _in_one_pass(values, request, center, scores, most)
    is_small = values.size <= ONE_PANEL_VALUES
    if modes is None and (is_small or _suits_a_narrow_block(values, request)):
        return _of_small_array(values, request, center)
    return modes


def _suits_a_narrow_block(values: np.ndarray, request: Request) -> bool:
    """For many modes of a squarish array, the engine's wide blocks or its `eigh` cost far more."""
    short, long = sorted(values.shape)
    if request.solver != "auto" or request.problem.modes < MANY_MODES or long > TALL * short:
        return False
    if values.size > MIDDLING_VALUES or is_on_disk(values):
        return False
    on_cpu = settings.current().device == "cpu" or not gpu_count()
    return on_cpu and 4 * values.size * float_type(values.dtype).itemsize < _free_bytes()


def _of_chunks(values: Any, request: Request, center: bool, scores: bool) -> Modes | None:
    from gpupca.analysis.plain.persisted import persisted_modes

    samples, cells = values.shape
    narrow = cells <= min(samples // TALL, NARROW) and values.numblocks[1] == 1
    if narrow and not scores and request.solver in ("auto", "exact"):
        return _in_one_pass(values, request, center, scores=False, most=False)
    return persisted_modes(values, request, center) if samples > center else None


def _is_worth_a_gpu(values: np.ndarray) -> bool:
    heavy = values.size * min(values.shape) > WORTH_A_GPU
    return heavy and settings.current().device == "auto" and gpu_count() > 0


def _in_one_pass(
    values: np.ndarray, request: Request, center: bool, scores: bool, most: bool
) -> Modes | None:
    problem, dtype = request.problem, float_type(values.dtype)
    if dtype != widened(dtype):
        # Products in double precision give all the digits that the data has.
        problem = replace(problem, tolerance=max(problem.tolerance, np.finfo(dtype).eps))
    elif problem.tolerance > restarted.ALL_DIGITS:
        promised = EXACT_TOLERANCE if request.solver == "exact" else DEFAULT_TOLERANCE
        problem = replace(problem, tolerance=min(promised, request.tol or 1))
    # The factors of most modes are as large as the array, and so are their temporaries.
    may_copy = values.size <= ONE_PANEL_VALUES or 12 * values.size * dtype.itemsize < _free_bytes()
    tall = len(values) >= TALL * values.shape[1]
    if most and not may_copy and (scores or not tall):
        return None
    modes = None
    if tall or not _is_beyond_a_gram(values, problem):
        modes = from_gram(values, problem, center, scores)
    if modes is None and most and may_copy:
        return from_lapack(values, center)
    return modes


def _is_beyond_a_gram(values: np.ndarray, problem: Problem) -> bool:
    """It seldom has all digits of many modes, or any of a square matrix's last, which is tiny."""
    double = np.finfo(float_type(values.dtype)).bits == 64
    return double and (
        problem.tolerance <= restarted.ALL_DIGITS or problem.modes == max(values.shape)
    )


def _of_small_array(values: np.ndarray, request: Request, center: bool) -> Modes | None:
    least = float if values.size <= DOUBLE_VALUES else request.dtype
    dtype, mean = np.result_type(float_type(values.dtype), least), np.zeros(values.shape[1])
    if center:
        values, mean = centred(values, dtype)
    threaded = values.size > ONE_PANEL_VALUES
    operator = DenseOperator(values.astype(dtype, copy=False), center, threaded)
    if not operator.squared_norm() and not values.any():
        return Modes.of_zeros(values.shape, mean)
    if not in_range(operator.squared_norm(), dtype):
        return None
    # In double precision, one stage reaches far enough below the mean.
    peel = not center and dtype != widened(dtype)
    found = restarted.solve(operator, request.problem, request.solver, peel=peel, threaded=threaded)
    return Modes.on_host(found, mean, operator.squared_norm())


def _of_linear_operator(linear: Any, request: Request, center: bool) -> Modes:
    """Its mean stays unknown, and so does its norm unless a variance fraction needs that."""
    (samples, cells), problem = linear.shape, request.problem
    try:
        linear.rmatvec(np.zeros(samples, linear.dtype))
    except NotImplementedError:
        raise InputError("the LinearOperator needs rmatvec, its adjoint's product") from None
    operator = ProductOperator(linear, center, _free_bytes(), exact_norm=bool(problem.fraction))
    mean, squares = np.full(cells, np.nan), operator.squared_norm()
    if not squares:
        return Modes.of_zeros(linear.shape, mean)
    return Modes.on_host(restarted.solve(operator, problem, request.solver), mean, squares)


def _free_bytes() -> int:
    return resources.free_bytes(settings.current().memory)
