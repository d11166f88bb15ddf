"""Finds the modes of a plain matrix by the route with the least overhead.

Planning, labels and starting a GPU take a few milliseconds, which is more than all the work on a
small array. Whatever a short route cannot settle, gaps above all, goes to the engine.
"""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from gpupca import settings
from gpupca.analysis.decompose import Request, decompose
from gpupca.analysis.eof import result_of
from gpupca.analysis.plain.blocks import centred
from gpupca.analysis.plain.modes import Modes, conventional
from gpupca.analysis.plain.one_pass import from_gram, from_lapack
from gpupca.analysis.plain.sparse import SparseMatrix, canonical, sparse_moments
from gpupca.backend import CPU, Device, gpu_count, gpu_holding, resources, select_device
from gpupca.backend.cpu import widened
from gpupca.backend.parallel import BYTES_FOR_A_THREAD
from gpupca.backend.threads import blas_threads
from gpupca.engine.matrix import SMALL_VALUES, open_matrix
from gpupca.errors import InputError, in_use
from gpupca.field.field import Field
from gpupca.field.opening import open_field
from gpupca.seam import Sweepable, in_range, range_gain
from gpupca.solvers import auto
from gpupca.solvers.dense import DenseMatrix
from gpupca.solvers.problem import DEFAULT_TOLERANCE
from gpupca.sources.packing import float_type

ONE_PANEL_VALUES = 1 << 21
NARROW = 1000
"""Up to this many cells, one pass for the Gram matrix of a tall array beats iterating."""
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
    holder = gpu_holding(array)
    return CPU if holder is None else select_device("cuda", holder)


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
            limit = min(matrix.shape)
            return conventional(
                modes, problem.count(modes.singular**2, modes.squares, limit), dtype
            )
    return _by_engine(matrix, request, center)


def _of_array(
    values: np.ndarray, dtype: np.dtype, request: Request, center: bool, scores: bool
) -> Modes | None:
    (samples, cells), problem = values.shape, request.problem
    small, short = values.size <= ONE_PANEL_VALUES, min(values.shape)
    narrow = cells <= (32 if scores else NARROW) and samples >= 10 * cells
    most = problem.fraction is None and 4 * problem.modes >= short
    if request.solver == "als" or not (small or narrow or most) or samples == center:
        return None
    may_use_gpu = settings.current().device == "auto" and values.size * short > WORTH_A_GPU
    if may_use_gpu and gpu_count():
        return None
    values = values.astype(dtype, copy=False)
    if request.solver != "randomized" and (narrow or most):
        if dtype == widened(dtype):
            promised = 1e-10 if request.solver == "exact" else DEFAULT_TOLERANCE
            problem = replace(problem, tolerance=min(promised, request.tol or 1))
        # The factors of most modes are as large as the array, and so are their temporaries.
        roomy = small or 12 * values.nbytes < _free_bytes()
        modes = from_gram(values, problem, center, scores) if roomy or not most else None
        if modes is None and most and roomy and (small or not narrow):
            modes = from_lapack(values, center)
        if modes is not None:
            return modes
    if not small:
        return None
    working = np.result_type(dtype, float if values.size <= SMALL_VALUES else request.dtype)
    prepared, mean = centred(values, working) if center else (values, np.zeros(cells))
    matrix = DenseMatrix(prepared.astype(working, copy=False), True, samples <= cells)
    matrix.rank_limit = min(samples - center, cells)
    return _solved(matrix, request, mean) if in_range(matrix.squared_norm, working) else None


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
    gain = range_gain(squares, values.dtype)
    scaled = values if gain == 1 else values * gain
    shift = mean * gain if center else None
    matrix = SparseMatrix(scaled, shift, squares * gain * gain, _free_bytes())
    modes = _solved(matrix, request, mean)
    return replace(modes, singular=modes.singular / gain, squares=squares)


def _free_bytes() -> int:
    return resources.free_bytes(settings.current().memory)


def _solved(matrix: Sweepable, request: Request, mean: np.ndarray) -> Modes:
    problem = replace(request.problem, modes=min(request.problem.modes, matrix.rank_limit))
    factors = auto.solve(matrix, problem, request.solver)
    by_sample, by_cell = (factors.whole, factors.split)[:: 1 if matrix.cells_are_split else -1]
    return Modes(by_sample, factors.singular, by_cell, mean, matrix.squared_norm)


def _by_engine(data: Any, request: Request, center: bool) -> Modes:
    field = matrix_field(data)
    request.check_shape(field, center=False)
    with open_matrix(field, center=center, dtype=request.dtype) as matrix:
        found, survey = decompose(matrix, replace(request, insists=False)), matrix.surveyed()
        rows, cells = int(survey.rows.sum()), int(survey.cells.sum())
        what = f"the {rows} samples and {cells} cells that hold data"
        request.check_rank(field, min(rows, cells), what)
        squares, gap_model = matrix.squared_norm / matrix.gain**2, None
        preparation = matrix.preparation() if center else None
        if found.gaps:
            # A result takes over the patterns that it is given.
            spare = replace(found, by_cell=found.by_cell.copy())
            result = result_of(matrix, spare, request.problem.seed)
            preparation, gap_model = result.preparation, result.gap_model
            squares = result.total * max(1, rows - 1)
        factors = found.by_sample, found.by_cell
        if gpu_holding(data) is None:
            factors = matrix.device.get(factors[0]), matrix.device.get(factors[1])
    mean = np.zeros(len(survey.cells), widened(field.dtype))
    if center and preparation:
        mean[:] = np.ravel(preparation.removed(slice(0, 1)))
    present = None if cells == len(mean) else survey.cells
    if present is not None:
        mean[~present] = np.nan
    problem = request.problem
    count = len(found.singular) if problem.fraction else min(problem.modes, rows, cells)
    with (home := home_of(data)).active():
        by_sample, by_cell = map(home.put, factors)
        modes = Modes(
            by_sample, found.singular, by_cell, mean, squares, survey.rows, present, gap_model
        )
        complete = count == len(found.singular)
        return modes if complete else conventional(modes, count, field.dtype, home)
