"""Finds the modes of a plain matrix by the route with the least overhead.

Planning, labels and starting a GPU take a few milliseconds, which is more than all the work on a
small array. Whatever a short route cannot settle, gaps above all, goes to the engine.
"""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from gpupca import settings
from gpupca.analysis.decompose import complete_modes, modes_with_gaps
from gpupca.analysis.eof import preparation_of
from gpupca.analysis.plain.blocks import centred
from gpupca.analysis.plain.modes import Modes
from gpupca.analysis.plain.one_pass import from_gram, from_lapack
from gpupca.analysis.plain.sparse import canonical, sparse_moments
from gpupca.analysis.request import Request
from gpupca.backend import CPU, Device, gpu_count, gpu_holding, resources, select_device
from gpupca.backend.cpu import widened
from gpupca.backend.parallel import BYTES_FOR_A_THREAD
from gpupca.backend.threads import blas_threads
from gpupca.contracts.operator import Operator, in_range
from gpupca.engine.matrix import open_matrix
from gpupca.engine.operators.arrays import DenseOperator, SparseOperator
from gpupca.engine.planning.capacity import Capacity
from gpupca.errors import InputError, in_use
from gpupca.field.field import Field
from gpupca.field.opening import open_field
from gpupca.solvers import auto
from gpupca.solvers.conventions import conventional
from gpupca.solvers.problem import DEFAULT_TOLERANCE, Gaps
from gpupca.sources.packing import float_type

ONE_PANEL_VALUES = 1 << 21
NARROW = 1000
"""Up to this many cells, one pass for the Gram matrix of a tall array beats iterating."""
NARROW_WITH_SCORES = 32
"""The same where the scores take a second pass."""
WORTH_A_GPU = 2e10
"""Operations that outweigh sending the array there."""


def is_sparse(matrix: Any) -> bool:
    return bool((sparse := in_use("scipy.sparse")) and sparse.issparse(matrix))


def is_on_host(matrix: Any) -> bool:
    """Whether this is a plain 2-D array of numbers, and no option asks for the engine."""
    options = settings.current()
    return (
        type(matrix) is np.ndarray
        and matrix.ndim == 2
        and matrix.size > 0
        and matrix.dtype.kind in "biufc"
        and options.device in ("auto", "cpu")
        and not (options.memory or options.checkpoint or options.progress)
    )


def home_of(array: Any) -> Device:
    """The GPU that a CuPy array is on, and the CPU for anything else."""
    input_gpu = gpu_holding(array)
    return CPU if input_gpu is None else select_device("cuda", input_gpu)


def matrix_field(matrix: Any) -> Field:
    field = open_field(matrix)
    source = field.sources[0]
    if len(source.dims) - len(source.dropped_dims) != 2 or field.sources[1:]:
        raise InputError(f"{field.label}: one 2-D matrix is needed, not {source.stored_sizes}")
    return field.as_stored_matrix()


def leading_modes(matrix: Any, request: Request, center: bool, scores: bool = True) -> Modes:
    """As many modes as asked for, up to the shorter side: those beyond the rank have no variance.

    Args:
        matrix: a SciPy sparse matrix, or a 2-D source of the engine's.
        scores: whether `by_sample` is needed.
    """
    if not (is_sparse(matrix) or is_on_host(matrix)):
        return _by_engine(matrix, request, center)
    problem, threads = request.problem, settings.current().threads
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(f"one 2-D matrix is needed, not an array of shape {matrix.shape}")
    if request.insists and problem.modes > min(matrix.shape):
        raise InputError(
            f"{problem.modes} modes were asked for, and a matrix of shape {matrix.shape} "
            f"allows {min(matrix.shape)}"
        )
    dtype = float_type(matrix.dtype)
    if (
        matrix.shape[1] <= min(NARROW, matrix.shape[0] // 50)
        and matrix.size * dtype.itemsize > 2 * BYTES_FOR_A_THREAD
    ):
        # BLAS threads spin after a small product, and would take the cores from this job's own.
        threads = 1
    with CPU.active(), blas_threads(threads) if threads else nullcontext():
        if is_sparse(matrix):
            modes: Modes | None = _of_sparse(matrix, request, center)
        else:
            modes = _of_array(matrix, dtype, request, center, scores)
        if modes is not None:
            count = problem.count(modes.singular**2, modes.squares, min(matrix.shape))
            return conventional(CPU, modes, count, dtype)
    return _by_engine(matrix, request, center)


def _of_array(
    values: np.ndarray, dtype: np.dtype, request: Request, center: bool, scores: bool
) -> Modes | None:
    (samples, cells), problem = values.shape, request.problem
    small = values.size <= ONE_PANEL_VALUES
    narrow = cells <= (NARROW_WITH_SCORES if scores else NARROW) and samples >= 10 * cells
    most = problem.fraction is None and 4 * problem.modes >= min(values.shape)
    if request.solver == "als" or samples == center or not (small or narrow or most):
        return None
    if _is_worth_a_gpu(values):
        return None
    values, modes = values.astype(dtype, copy=False), None
    if request.solver != "randomized" and (narrow or most):
        modes = _in_one_pass(values, request, center, scores, narrow, most)
    return modes or (_of_small_array(values, request, center) if small else None)


def _is_worth_a_gpu(values: np.ndarray) -> bool:
    heavy = values.size * min(values.shape) > WORTH_A_GPU
    return heavy and settings.current().device == "auto" and gpu_count() > 0


def _in_one_pass(
    values: np.ndarray, request: Request, center: bool, scores: bool, narrow: bool, most: bool
) -> Modes | None:
    problem, small = request.problem, values.size <= ONE_PANEL_VALUES
    if values.dtype == widened(values.dtype):
        promised = 1e-10 if request.solver == "exact" else DEFAULT_TOLERANCE
        problem = replace(problem, tolerance=min(promised, request.tol or 1))
    # The factors of most modes are as large as the array, and so are their temporaries.
    if most and not small and 12 * values.nbytes >= _free_bytes():
        return None
    modes = from_gram(values, problem, center, scores)
    if modes is None and most and (small or not narrow):
        return from_lapack(values, center)
    return modes


def _of_small_array(values: np.ndarray, request: Request, center: bool) -> Modes | None:
    least = float if values.size <= Capacity.small_values else request.dtype
    dtype, mean = np.result_type(values.dtype, least), np.zeros(values.shape[1])
    if center:
        values, mean = centred(values, dtype)
    operator = DenseOperator(values.astype(dtype, copy=False), center)
    return _solved(operator, request, mean) if in_range(operator.squared_norm(), dtype) else None


def _of_sparse(values: Any, request: Request, center: bool) -> Modes:
    if request.solver == "als":
        raise InputError("a sparse matrix has zeros, not gaps, so the solver 'als' does not apply")
    values = canonical(values)
    mean, squares = sparse_moments(values, center)
    if not np.isfinite(squares):
        raise InputError("the sparse matrix holds NaN, infinity or values too large to be squared")
    if not squares:
        samples, cells = values.shape
        return Modes(np.zeros((1, samples)), np.zeros(1), np.zeros((1, cells)), mean, 0.0)
    return _solved(
        SparseOperator(values, mean if center else None, squares, _free_bytes()), request, mean
    )


def _free_bytes() -> int:
    return resources.free_bytes(settings.current().memory)


def _solved(operator: Operator, request: Request, mean: np.ndarray) -> Modes:
    found = auto.solve_complete(operator, request.problem, request.solver)
    return Modes(found.by_sample, found.singular, found.by_cell, mean, operator.squared_norm())


def _by_engine(data: Any, request: Request, center: bool) -> Modes:
    field, problem = matrix_field(data), request.problem
    request.check_shape(field, center=False)
    with open_matrix(field, center=center, dtype=request.dtype, complete_for=None) as matrix:
        lenient, gaps = replace(request, insists=False), None
        if isinstance(found := complete_modes(matrix, lenient), Gaps):
            found, gaps = modes_with_gaps(matrix, lenient)
        survey = matrix.surveyed()
        what = "the {} samples and {} cells that hold data".format(*survey.shape)
        request.check_rank(field, min(survey.shape), what)
        mean = np.where(survey.cells, 0, np.nan).astype(widened(field.dtype))
        if center:
            mean += np.ravel(preparation_of(matrix, gaps).removed(slice(0, 1)))
        by_sample, by_cell = found.by_sample, found.by_cell
        if gpu_holding(data) is None:
            by_sample, by_cell = matrix.device.get(by_sample), matrix.device.get(by_cell)
    cells = None if survey.cells.all() else survey.cells
    squares, model = (gaps.squared_norm, gaps.model) if gaps else (survey.squared_norm, None)
    count = len(found.singular) if problem.fraction else min(problem.modes, *survey.shape)
    with (home := home_of(data)).active():
        factors = home.put(by_sample), found.singular, home.put(by_cell)
        modes = Modes(*factors, mean, squares, survey.samples, cells, model)
        if count == len(found.singular):
            return modes
        return conventional(home, modes, count, field.dtype, (survey.samples, cells))
