"""The CPU, whose methods are all that the rest of the package asks of a device."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend import thin
from gpupca.backend.parallel import BYTES_FOR_A_THREAD, shares, side_by_side
from gpupca.errors import BudgetError

Array = Any
"""A NumPy or a CuPy array."""
Allocate = Callable[[int], Array]
"""Makes a buffer of at least so many bytes."""
CACHE_LINE = 64
LARGEST_GRAM = 8192
"""With several threads, OpenBLAS crashes on symmetric products of some 20,000 rows."""
PIVOT_FLOOR = 30
"""A pivot within this many rounding errors of zero is taken for zero."""
ROWS_IN_A_RUN = 128
"""float32 sums of this many squares stay accurate, at several times the speed of float64."""
LEAST_FLOAT32_SUM = 1e-25
"""In a smaller sum, float32 may have rounded squares that matter to zero."""


class DeviceMemoryError(BudgetError):
    """A GPU's memory ran out, whichever library found that."""


class Scratch:
    """Named buffers that one thread reuses, since fresh pages cost as much as a copy."""

    def __init__(self, allocate: Allocate, **by_name: Allocate) -> None:
        """`by_name` gives some of the buffers another kind of memory."""
        self._allocate, self._by_name = allocate, by_name
        self._buffers: dict[str, Array] = {}

    def __call__(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers.pop(name, None)
            allocate = self._by_name.get(name, self._allocate)
            self._buffers[name] = allocate(max(size, 1))
        return self._buffers[name][:size].view(dtype).reshape(shape)


class Device:
    name = "cpu"
    description = "cpu"
    is_gpu = False
    card: str | None = None
    """A name for the GPU that all processes on a host agree on."""
    number: int | None = None
    """Which GPU it is."""
    xp: Any = np
    """NumPy or CuPy."""
    out_of_memory: tuple[type[BaseException], ...] = ()
    """What leaves `active`, `sweeping` and `lane` when the device's own memory has run out."""

    panel_bytes = 8 << 20
    """A panel this large stays in the last cache between its two products. With smaller ones,
    the Python around the products takes longer than that saves."""
    batch_bytes = 16 << 20
    """How much a lane loads before it works on the panels in it."""
    box_bytes = 4 << 20
    """The size of one read."""
    span_bytes = 2 << 20
    """The size of the temporaries of an operation that works through an array in `spans`."""

    def versions(self) -> dict[str, str]:
        """Of the software that only this device needs."""
        return {}

    def owns(self, array: Array) -> bool:
        """Whether the array is in this device's memory, and so can be used where it lies."""
        return isinstance(array, np.ndarray)

    def put(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        """The array on this device, copied only if it must be."""
        return np.asarray(self.get(array), dtype)

    def get(self, array: Array) -> Any:
        """The array on the host."""
        if hasattr(array, "__cuda_array_interface__"):
            return array.get()
        return np.asarray(array)

    def scratch(self) -> Scratch:
        """Buffers on the device."""
        return Scratch(self.buffer)

    def buffer(self, size: int) -> Array:
        """That many bytes on the device. They start a cache line, so that no load spans two."""
        padded = np.empty(size + CACHE_LINE, np.uint8)
        return padded[-padded.ctypes.data % CACHE_LINE :][:size]

    def staging(self) -> Scratch:
        """Buffers on the host. `send` is fastest from the one that is named "box"."""
        return self.scratch()

    def send(self, array: Array, staging: Scratch, scratch: Scratch) -> Array:
        """Start to copy a box to the device. Call `wait` before using `staging` again."""
        return self.get(array)

    def wait(self) -> None:
        """Return once the work that this thread has queued is done."""

    def active(self) -> AbstractContextManager[Any]:
        """The context in which a job's own thread computes."""
        # Missing and extreme values are found by looking at results, so their warnings are noise.
        return np.errstate(all="ignore")

    def sweeping(self) -> AbstractContextManager[Any]:
        """Inside `active`, the context in which panels are made: `release` frees their memory."""
        return nullcontext()

    def lane(self, number: int) -> AbstractContextManager[Any]:
        """The context of one of the threads that work side by side."""
        return self.active()

    def rough_products(self) -> AbstractContextManager[Any]:
        """Lets this thread's float32 products trade all but three digits for speed."""
        return nullcontext()

    def free_bytes(self) -> int:
        """Memory of the device's own, apart from the host's."""
        return 0

    def release(self) -> None:
        """Give back the memory that the job no longer uses."""

    def spans(self, length: int, line_bytes: int) -> Iterator[slice]:
        """Cut `length` lines into runs of at most `span_bytes`."""
        step = max(1, self.span_bytes // max(1, line_bytes))
        return (slice(start, start + step) for start in range(0, length, step))

    def in_shares(self, work: Callable[[slice], Any], length: int, size: int) -> list[Any]:
        """What `work` returns for runs of `length` lines that hold `size` bytes, side by side."""
        # No plan counts these threads' buffers, so beyond two each needs four times the work.
        for_two_threads = min(size, 2 * BYTES_FOR_A_THREAD)
        counted = max(for_two_threads, size // 4)
        return side_by_side(work, shares(length, counted))

    def take_columns(self, values: Array, columns: Array, out: Array) -> Array:
        # The default mode checks each index and copies the output twice.
        return np.take(values, columns, axis=1, out=out, mode="wrap")

    def mark_missing(self, values: Array, missing: Array) -> None:
        if missing.any():
            np.copyto(values, np.nan, where=missing)

    def column_squares(self, values: Array) -> Array:
        """The sum of |value|² down each column, in float64."""
        if values.dtype.kind == "c":
            return self.column_squares(values.real) + self.column_squares(values.imag)
        if values.dtype == np.float64:
            return np.einsum("ij,ij->j", values, values)
        count = len(values) // ROWS_IN_A_RUN
        runs = values[: count * ROWS_IN_A_RUN].reshape(count, ROWS_IN_A_RUN, values.shape[1])
        rest = values[count * ROWS_IN_A_RUN :]
        total = np.einsum("rij,rij->rj", runs, runs).sum(axis=0, dtype=np.float64)
        total += np.einsum("ij,ij->j", rest, rest)
        extreme = np.flatnonzero((total < LEAST_FLOAT32_SUM) | (total == np.inf))
        if extreme.size and (columns := values[:, extreme]).any():
            total[extreme] = self.column_squares(columns.astype(np.float64))
        return total

    def row_extremes(self, values: Array) -> tuple[Array, Array]:
        """The least and the greatest of each row of a contiguous matrix."""
        # On short rows, NumPy finds their places four times as fast as `min` and `max` find them.
        flat, starts = values.reshape(-1), np.arange(0, values.size, values.shape[1])
        return flat[starts + values.argmin(axis=1)], flat[starts + values.argmax(axis=1)]

    def product(self, left: Array, right: Array) -> Array:
        """left @ right, for a `right` of few columns."""
        return thin.product(left, right)

    def left_product(self, left: Array, right: Array) -> Array:
        """left @ right, for a `left` of few rows."""
        return thin.left_product(left, right)

    def by_column(self, operation: Any, values: Array, operands: Array) -> None:
        """Apply one of `xp`'s ufuncs in place, with one operand for each column."""
        thin.by_column(operation, values, operands)

    def add_product(self, total: Array, left: Array, right: Array) -> None:
        """total += left @ right, with no large temporary."""
        for rows in self.spans(len(total), total[0].nbytes):
            total[rows] += thin.product(left[rows], right)

    def gram(self, values: Array) -> Array:
        """values @ valuesᴴ."""
        if len(values) <= LARGEST_GRAM:
            return values @ adjoint(values)
        half = len(values) // 2
        gram = np.empty((len(values), len(values)), values.dtype)
        gram[:half, :half] = self.gram(values[:half])
        gram[half:, half:] = self.gram(values[half:])
        np.matmul(values[:half], adjoint(values[half:]), out=gram[:half, half:])
        gram[half:, :half] = adjoint(gram[:half, half:])
        return gram

    def solve_positive(self, packed: Array, right: Array) -> Array:
        """Solve many positive definite systems, one in each column. Overwrites both arguments.

        `packed` holds the upper triangles, row by row. A direction that a system does not
        determine gets 0. Eliminating in all systems at once is far faster than a call for each.
        """
        size = len(right)
        for systems in self.spans(right.shape[1], size * size * right.itemsize):
            _solve_by_cholesky(packed[:, systems], right[:, systems])
        return right

    def solve_and_invert(self, packed: Array, right: Array) -> tuple[Array, Array]:
        """As `solve_positive`, and also the matrices' inverses, packed in the same way."""
        size = len(right)
        for systems in self.spans(right.shape[1], size * size * right.itemsize):
            factor = _solve_by_cholesky(packed[:, systems], right[:, systems])
            _invert_factored(*factor, out=packed[:, systems])
        return right, packed


def _solve_by_cholesky(packed: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Overwrite b in `right` with the x of A x = b: factor A = UᵀU, solve Uᵀy = b, then U x = y.

    Returns U and the reciprocals of its diagonal.
    """
    size, count = right.shape
    least_pivot = PIVOT_FLOOR * np.finfo(right.dtype).eps
    # As a further column of U, b turns into y while A is factored.
    upper = np.empty((size, size + 1, count), right.dtype)
    upper[:, size] = right
    inverse_diagonal = np.empty_like(right)
    start = 0
    for i in range(size):
        row = upper[i, i:]
        row[:-1] = packed[start : start + size - i]
        row -= np.einsum("pb,pjb->jb", upper[:i, i], upper[:i, i:])
        determined = row[0] > least_pivot * packed[start]
        inverse_diagonal[i] = np.where(determined, row[0], np.inf) ** -0.5
        row *= inverse_diagonal[i]
        start += size - i
    for i in reversed(range(size)):
        later = np.einsum("jb,jb->b", upper[i, i + 1 : size], right[i + 1 :])
        right[i] = (upper[i, size] - later) * inverse_diagonal[i]
    return upper[:, :size], inverse_diagonal


def _invert_factored(upper: np.ndarray, inverse_diagonal: np.ndarray, out: np.ndarray) -> None:
    """Pack the inverse S of UᵀU into `out`. U S is lower triangular, which gives S row by row.

    From the last row up, S takes the place of U.
    """
    size, end = len(upper), len(out)
    for i in reversed(range(size)):
        slopes = upper[i, i + 1 :] * -inverse_diagonal[i]
        row = out[end - (size - i) : end]
        np.einsum("pb,pjb->jb", slopes, upper[i + 1 :, i + 1 :], out=row[1:])
        row[0] = inverse_diagonal[i] ** 2 + np.einsum("jb,jb->b", slopes, row[1:])
        upper[i, i:] = upper[i:, i] = row
        end -= size - i


def adjoint(matrix: Array) -> Array:
    """The conjugate transpose; a view if the matrix is real."""
    return matrix.conj().T if matrix.dtype.kind == "c" else matrix.T


def widened(dtype: DTypeLike) -> np.dtype:
    """float64 or complex128."""
    return np.result_type(dtype, np.float64)


CPU = Device()
