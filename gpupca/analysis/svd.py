"""Truncated SVD of a plain matrix."""

from typing import Any

import numpy as np

from gpupca.analysis.decompose import Request, decompose
from gpupca.backend import Array, gpu_holding, select_device
from gpupca.engine.matrix import open_matrix
from gpupca.errors import InputError
from gpupca.field.field import open_field


def svd(
    matrix: Any, k: int, *, solver: str = "auto", tol: float | None = None, seed: int = 0
) -> tuple[Array, Array, Array]:
    """The `k` leading singular triplets `U, s, Vh` of a real or complex 2-D source.

    Nothing is centred or weighted. CuPy in gives CuPy out, and anything else gives NumPy. Rows and
    columns without any value are NaN in U and Vh.

    Example:
        >>> U, s, Vh = svd(np.diag([3.0, 2.0, 1.0]), 2)
        >>> s.round(6).tolist()
        [3.0, 2.0]
    """
    field, request = open_field(matrix), Request.of(k, solver, tol, seed)
    source = field.sources[0]
    if len(source.dims) - len(source.dropped_dims) != 2 or field.sources[1:]:
        raise InputError(f"{field.label}: svd needs one 2-D matrix, not {source.stored_sizes}")
    field = field.as_stored_matrix()
    request.check_shape(field, center=False)
    with open_matrix(field, center=False, dtype=request.dtype) as opened:
        found, survey, device = decompose(opened, request), opened.surveyed(), opened.device
        for factor, present in ((found.by_sample, survey.rows), (found.by_cell, survey.cells)):
            if not present.all():
                factor[:, device.put(np.flatnonzero(~present))] = np.nan
        triplets = (
            found.by_sample.T,
            found.singular.astype(np.finfo(field.dtype).dtype),
            found.by_cell,
        )
        holder = gpu_holding(matrix)
        if holder is None:
            u, s, vh = map(device.get, triplets)
            return u, s, vh
    with (home := select_device("cuda", holder)).active():
        u, s, vh = map(home.put, triplets)
    return u, s, vh
