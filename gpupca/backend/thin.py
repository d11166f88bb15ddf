"""NumPy operations on thin matrices, arranged so that they reach the CPU's speed.

With AVX-512, OpenBLAS multiplies a small matrix where it lies, and first copies a larger one. With
a thin factor that copy is a third of the work, so there the products are batches of small ones.
"""

import numpy as np

from gpupca.backend.threads import has_small_products

SMALL_PRODUCT = 1_000_000
"""OpenBLAS takes a product of up to this many multiplications for small."""
KERNEL_ROWS, KERNEL_DEPTH = 6, 8
"""Batches are cut to multiples of these, so that its kernels have no remainder to finish."""
STREAMS = 48
"""How many runs of memory the CPU can fetch ahead of their use."""
TILE = 128, 64
"""The piece of a wide matrix that stays in the nearest cache."""
FLAT_ROWS, FLAT_COLUMNS = 64, 256
"""A matrix of so few rows, such as some whole maps, is cut only along them, into such pieces."""
LONG_ROW = 12_288
"""NumPy copies the operands of shorter rows to a buffer."""
FEWEST_LONG_ROWS = 8
"""For fewer, repeating the operands along a long row costs more than it saves."""


def product(left: np.ndarray, right: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """left @ right, for a `right` of few columns."""
    if right.ndim == 1 or not right.size:
        return np.matmul(left, right, out=out)
    if out is None and _by_columns(left):
        return left_product(right.T, left.T).T
    step = SMALL_PRODUCT // right.size // KERNEL_ROWS * KERNEL_ROWS
    if out is None and not step and len(left) <= FLAT_ROWS and not _by_columns(right):
        # Here `right` is the long one.
        return left_product(left, right)
    if not 2 * KERNEL_ROWS <= step < len(left) or not _in_place(left):
        return np.matmul(left, right, out=out)
    if out is None:
        out = np.empty((len(left), right.shape[1]), np.result_type(left, right))
    # Long rows are taken from far apart, so that each batch goes on where the last one stopped.
    apart = step < 4 * STREAMS
    if apart:
        step = min(step, STREAMS)
    even = len(left) // step * step
    runs, places = _batches(left[:even], step, apart), _batches(out[:even], step, apart)
    right = np.ascontiguousarray(right)
    np.matmul(runs, right, out=places)
    np.matmul(left[even:], right, out=out[even:])
    return out


def left_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right, for a `left` of few rows."""
    if _by_columns(right):
        return product(right.T, left.T).T
    rows, columns = right.shape
    thickness = max(1, len(left))
    is_flat = rows <= FLAT_ROWS and thickness * rows * FLAT_COLUMNS <= SMALL_PRODUCT
    if is_flat and thickness * right.size > SMALL_PRODUCT and _in_place(right):
        return _flat_product(left, right)
    # `right` is cut into tiles of `step` rows and `width` columns: whole rows, if enough fit.
    step = SMALL_PRODUCT // (thickness * max(1, columns)) // KERNEL_DEPTH * KERNEL_DEPTH
    width = columns
    tile_rows, tile_columns = TILE
    if step < tile_rows * 3 // 4 and columns > tile_columns:
        step = min(tile_rows, SMALL_PRODUCT // (thickness * tile_columns))
        width = tile_columns
    if not 2 * thickness <= step < rows or not columns or not _in_place(right):
        return left @ right
    count = rows // step
    even, wide = count * step, columns // width * width
    runs = left[:, :even].reshape(len(left), count, 1, step).transpose(1, 2, 0, 3)
    tiles = right[:even, :wide].reshape(count, step, -1, width).swapaxes(1, 2)
    total = left[:, even:] @ right[even:]
    total[:, :wide] += (runs @ tiles).sum(axis=0).swapaxes(0, 1).reshape(len(left), wide)
    if wide < columns:
        total[:, wide:] += left_product(left[:, :even], right[:even, wide:])
    return total


def by_column(operation: np.ufunc, values: np.ndarray, operands: np.ndarray) -> None:
    """Apply `operation` in place, with one operand for each column."""
    fold = LONG_ROW // max(1, values.shape[1])
    if fold > 1 and len(values) >= FEWEST_LONG_ROWS * fold and values.flags.c_contiguous:
        even = len(values) // fold * fold
        long_rows = values[:even].reshape(even // fold, -1)
        operation(long_rows, np.tile(operands.reshape(-1), fold), out=long_rows)
        values = values[even:]
    operation(values, operands, out=values)


def _flat_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    out = np.empty((len(left), right.shape[1]), np.result_type(left, right))
    even = right.shape[1] // FLAT_COLUMNS * FLAT_COLUMNS

    def pieces(matrix: np.ndarray) -> np.ndarray:
        return matrix[:, :even].reshape(len(matrix), -1, FLAT_COLUMNS).swapaxes(0, 1)

    left = np.ascontiguousarray(left)
    np.matmul(left, pieces(right), out=pieces(out))
    np.matmul(left, right[:, even:], out=out[:, even:])
    return out


def _batches(matrix: np.ndarray, rows: int, apart: bool) -> np.ndarray:
    """A view as matrices of `rows` rows, which are neighbours or else evenly far `apart`."""
    count = len(matrix) // rows
    if apart:
        return matrix.reshape(rows, count, -1).swapaxes(0, 1)
    return matrix.reshape(count, rows, -1)


def _by_columns(matrix: np.ndarray) -> bool:
    return matrix.strides[0] == matrix.itemsize != matrix.strides[1]


def _in_place(matrix: np.ndarray) -> bool:
    """Whether BLAS can multiply small pieces of the matrix where they lie."""
    return matrix.strides[1] == matrix.itemsize and has_small_products()
