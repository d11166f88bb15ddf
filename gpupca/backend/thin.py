"""NumPy operations on thin matrices, arranged so that they reach the CPU's speed.

OpenBLAS multiplies a small matrix where it lies, and first copies a larger one. With a thin factor
that copy is a third of the work, so the products here are batches of small ones.
"""

import numpy as np

SMALL_PRODUCT = 1_000_000
"""Multiplications."""
LONG_ROW = 12_288
"""NumPy copies the operands of shorter rows to a buffer."""


def product(left: np.ndarray, right: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """left @ right, for a `right` of few columns."""
    if right.ndim == 1:
        return np.matmul(left, right, out=out)
    if out is None and _by_columns(left):
        return left_product(right.T, left.T).T
    step = SMALL_PRODUCT // max(1, right.size) // 8 * 8
    if not 16 <= step < len(left) or not right.size or left.strides[1] != left.itemsize:
        return np.matmul(left, right, out=out)
    if out is None:
        out = np.empty((len(left), right.shape[1]), np.result_type(left, right))
    even, right = len(left) // step * step, np.ascontiguousarray(right)
    runs, places = (array[:even].reshape(even // step, step, -1) for array in (left, out))
    np.matmul(runs, right, out=places)
    np.matmul(left[even:], right, out=out[even:])
    return out


def left_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right, for a `left` of few rows."""
    if _by_columns(right):
        return product(right.T, left.T).T
    step = SMALL_PRODUCT // max(1, len(left) * right.shape[1]) // 8 * 8
    if not 0 < 2 * len(left) <= step < len(right) or right.strides[1] != right.itemsize:
        return left @ right
    count, even = len(right) // step, len(right) // step * step
    runs = left[:, :even].reshape(len(left), count, step).transpose(1, 0, 2)
    total = (runs @ right[:even].reshape(count, step, right.shape[1])).sum(axis=0)
    total += left[:, even:] @ right[even:]
    return total


def by_column(operation: np.ufunc, values: np.ndarray, operands: np.ndarray) -> None:
    """Apply `operation` in place, with one operand for each column."""
    fold = LONG_ROW // max(1, values.shape[1])
    if fold > 1 and len(values) >= 8 * fold and values.flags.c_contiguous:
        even = len(values) // fold * fold
        long_rows = values[:even].reshape(even // fold, -1)
        operation(long_rows, np.tile(operands.reshape(-1), fold), out=long_rows)
        values = values[even:]
    operation(values, operands, out=values)


def _by_columns(matrix: np.ndarray) -> bool:
    return matrix.strides[0] == matrix.itemsize != matrix.strides[1]
