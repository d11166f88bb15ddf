"""The mean and the sum of squares of a SciPy sparse matrix."""

from typing import Any

import numpy as np

from gpupca.backend.cpu import widened


def canonical(values: Any) -> Any:
    """A sparse matrix in compressed form and double precision, with each entry stored once."""
    values = values if values.format == "csc" else values.tocsr()
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    return values.astype(widened(values.dtype), copy=False)


def sparse_moments(values: Any, center: bool) -> tuple[np.ndarray, float]:
    """The mean of a `canonical` matrix, or zeros, and the sum of squares about it."""
    samples, cells = values.shape
    if not center:
        return np.zeros(cells), float(np.vdot(values.data, values.data).real)
    columns = values.indices if values.format == "csr" else values.tocoo().col
    mean = values.T @ np.ones(samples) / samples
    stored, zeros = values.data - mean[columns], samples - np.bincount(columns, minlength=cells)
    return mean, float(np.vdot(stored, stored).real + zeros @ abs(mean) ** 2)
