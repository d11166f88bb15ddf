"""Truncated SVD of a plain matrix."""

from typing import Any

import numpy as np

from gpupca.analysis.plain.routes import home_of, leading_modes
from gpupca.analysis.request import Request
from gpupca.backend import Array
from gpupca.backend.dlpack import borrowed


def svd(
    matrix: Any, k: int, *, solver: str = "auto", tol: float | None = None, seed: int = 0
) -> tuple[Array, Array, Array]:
    """The `k` leading singular triplets `U, s, Vh` of a real or complex 2-D source.

    It may also be a SciPy sparse matrix, or an array of PyTorch or JAX, which is not copied.
    Nothing is centred or weighted. CuPy in gives CuPy out, and anything else gives NumPy. Rows and
    columns without any value are NaN in U and Vh.

    Example:
        >>> U, s, Vh = svd(np.diag([3.0, 2.0, 1.0]), 2)
        >>> s.round(6).tolist()
        [3.0, 2.0]
    """
    request = Request.of(k, solver, tol, seed)
    modes = leading_modes(borrowed(matrix), request, center=False)
    with (home := home_of(matrix)).active():
        by_sample, by_cell = home.put(modes.by_sample), home.put(modes.by_cell)
        for factor, present in ((by_sample, modes.rows), (by_cell, modes.cells)):
            if present is not None and not present.all():
                factor[:, home.put(np.flatnonzero(~present))] = np.nan
        return by_sample.T, home.put(modes.singular, np.finfo(by_cell.dtype).dtype), by_cell
