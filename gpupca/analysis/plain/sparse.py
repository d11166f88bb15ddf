"""The modes, scores and variance of a sparse matrix, which is never made dense or copied whole."""

import numpy as np

from gpupca import settings
from gpupca.analysis.plain.modes import Modes
from gpupca.analysis.request import Request
from gpupca.backend import CPU, resources, select_device
from gpupca.backend.cpu import widened
from gpupca.contracts.operator import in_range
from gpupca.engine.operators.sparse import Blocks, SparseOperator
from gpupca.errors import InputError
from gpupca.solvers import restarted
from gpupca.sources.packing import float_type
from gpupca.sources.sparse import SparseRows

WORTH_A_GPU = 1e7
"""Stored values whose products outweigh starting a GPU."""
SINGLE_RANGE = 1e-4
"""Single precision finds the eigenvalues down to this share of the first and the mean's."""
NARROW_IN_DOUBLE = 8
"""From this many vectors on, SciPy's products in double precision cost the same for each."""
LONGEST_SINGLE_ROW = 1 << 14
"""A sum of more stored values in single precision would cost the fifth digit."""


def sparse_modes(rows: SparseRows, request: Request, center: bool) -> Modes:
    """In single precision if the data is, and that turns out to be enough."""
    dtype = float_type(rows.dtype)
    short_rows = rows.stored_values <= LONGEST_SINGLE_ROW * rows.runs[-1].stop
    if not short_rows or (request.tol and request.dtype is np.float64):
        dtype = widened(dtype)
    blocks = _blocks(rows, dtype)
    mean, squares = _moments(blocks, center)
    if not squares:
        return Modes.of_zeros(rows.shape, mean)
    if dtype == widened(dtype):
        return _solved(blocks, request, mean, squares)
    # The mean is taken off after each product, so its round-off stays.
    of_mean = rows.shape[0] * float(np.vdot(mean, mean).real)
    if in_range(squares, dtype) and squares > SINGLE_RANGE * of_mean:
        modes = _solved(blocks, request, mean, squares)
        if modes.singular[-1] ** 2 > SINGLE_RANGE * (modes.singular[0] ** 2 + of_mean):
            return modes
    del blocks
    return _solved(_blocks(rows, widened(dtype)), request, mean, squares)


def sparse_scores(rows: SparseRows, mean: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """(matrix - mean) @ patternsᴴ."""
    blocks = _blocks(rows, np.result_type(rows.dtype, patterns.dtype), once=True)
    with blocks.device.active():
        scores = SparseOperator(blocks, mean if mean.any() else None, np.nan).scores(patterns)
    if not np.isfinite(scores).all():
        raise InputError("the sparse matrix holds NaN or infinity")
    return scores


def sparse_variance(rows: SparseRows) -> float:
    return _moments(_blocks(rows, float_type(rows.dtype), once=True), True)[1] / rows.shape[0]


def _moments(blocks: Blocks, center: bool) -> tuple[np.ndarray, float]:
    with CPU.active():
        mean, squares = blocks.moments(center)
    if not np.isfinite(squares):
        raise InputError("the sparse matrix holds NaN, infinity or values too large to be squared")
    return mean, squares


def _blocks(rows: SparseRows, dtype: np.dtype, once: bool = False) -> Blocks:
    """Blocks that are swept `once` are not kept."""
    options, device, client = settings.current(), CPU, None
    if rows.in_dask:
        from gpupca.engine.executors.clients import active_client

        client = active_client()
    if not client and (options.device != "auto" or rows.stored_values > WORTH_A_GPU):
        device = select_device(options.device)
    room = device.free_bytes() if device.is_gpu else resources.free_bytes(options.memory)
    return Blocks(rows, dtype, device, 0 if once else room, client)


def _solved(blocks: Blocks, request: Request, mean: np.ndarray, squares: float) -> Modes:
    is_double = blocks.dtype.itemsize > 4 and not blocks.device.is_gpu
    narrow = NARROW_IN_DOUBLE if is_double else restarted.NARROW
    with blocks.device.active():
        operator = SparseOperator(blocks, mean if mean.any() else None, squares)
        found = restarted.solve(
            operator, request.problem, request.solver, narrow, threaded=blocks.lanes > 1
        )
        return Modes.on_host(found, mean, squares)
