"""Truncated SVD of a plain matrix."""

from typing import Any

import numpy as np

from gpupca.analysis.plain.inputs import home_of, opened
from gpupca.analysis.plain.routes import leading_modes
from gpupca.analysis.request import Request
from gpupca.backend import Array
from gpupca.errors import InputError


def svd(
    matrix: Any,
    k: int,
    *,
    center: bool = False,
    solver: str = "auto",
    tol: float | None = None,
    seed: int = 0,
) -> tuple[Array, Array, Array]:
    """The `k` leading singular triplets `U, s, Vh` of a real or complex 2-D source.

    It may also be a sparse matrix, a SciPy `LinearOperator`, the path of an .h5ad file, or an array
    of PyTorch or JAX, which is not copied. CuPy in gives CuPy out, and anything else gives NumPy.
    Rows and columns without any value are NaN in U and Vh.

    In double precision, singular values down to 1e-12 of the first are right, and the others are 0.

    Args:
        center: take each column's mean off. A sparse matrix stays sparse.
        tol: the relative error allowed in a squared singular value. The least, 1e-13, also makes
            the vectors as exact as round-off allows.

    Examples:
        >>> U, s, Vh = svd(np.diag([3.0, 2.0, 1.0]), 2)
        >>> s.round(6).tolist()
        [3.0, 2.0]
    """
    request = Request.of(k, solver, tol, seed)
    if not isinstance(center, bool | np.bool_):
        raise InputError(f"center must be True or False, not {center!r}")
    modes = leading_modes(opened(matrix), request, bool(center))
    with (home := home_of(matrix)).active():
        by_sample, by_cell = home.put(modes.by_sample), home.put(modes.by_cell)
        for factor, present in ((by_sample, modes.rows), (by_cell, modes.cells)):
            if present is not None and not present.all():
                factor[:, home.put(np.flatnonzero(~present))] = np.nan
        return by_sample.T, home.put(modes.singular, np.finfo(by_cell.dtype).dtype), by_cell
