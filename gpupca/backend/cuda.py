"""An NVIDIA GPU, through CuPy. `Device` says what each method means."""

import gc
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import cupy
import cupyx
import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend import driver, kernels
from gpupca.backend.cpu import PIVOT_FLOOR, Array, Device, DeviceMemoryError, Scratch, adjoint
from gpupca.backend.cuda_memory import JobPool, PinnedBuffers, one_memory_error
from gpupca.errors import DeviceError

FULL_MATH, TF32_MATH = 0, 3
"""cuBLAS's CUBLAS_DEFAULT_MATH and CUBLAS_TF32_TENSOR_OP_MATH."""
FULL_COMPUTE_TYPE = 1
"""CuPy's COMPUTE_TYPE_DEFAULT, with which the math mode decides about TF32."""
THREADS_IN_A_BLOCK = 128
BUSY_THREADS = 2**19
"""About twice the threads that an H100 runs at once."""
FEWEST_RUNS = 32
"""A warp of threads, which reads neighbouring values of a column that is contiguous."""
SYMMETRIC_FROM = 512
"""For fewer rows, mirroring a triangle costs more than computing only one saves."""

_precision_lock = threading.Lock()
_compute_types: list[int] = []
"""One entry for each open `_full_precision` block. The first is the caller's setting."""


def device_count() -> int:
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except cupy.cuda.runtime.CUDARuntimeError:
        return 0


class CudaDevice(Device):
    name = "cuda"
    is_gpu = True
    number: int
    xp = cupy
    out_of_memory = (DeviceMemoryError,)

    panel_bytes = 2 << 30
    batch_bytes = 256 << 20
    box_bytes = 32 << 20
    span_bytes = 256 << 20

    def __init__(self, number: int | None = None) -> None:
        """Without a number, this is the thread's current GPU."""
        if number is None:
            number = cupy.cuda.runtime.getDevice()
        if number >= (count := cupy.cuda.runtime.getDeviceCount()):
            raise DeviceError(f"there is no GPU {number}: this job sees {count}")
        self.number = number
        self.description = f"cuda:{number} ({_card_name(number)})"
        self.card = _card_address(number)
        self._pool, self._pinned = JobPool(), PinnedBuffers()
        self._streams: dict[int, Any] = {}
        self._ran_out = False

    def try_a_product(self) -> None:
        """Raise unless a kernel compiles and a product runs."""
        with self.active():
            trial = cupy.ones((2, 2), np.float32)
            float((trial @ trial)[0, 0])

    def versions(self) -> dict[str, str]:
        runtime = cupy.cuda.runtime
        numbers = {"CUDA": runtime.runtimeGetVersion(), "CUDA driver": runtime.driverGetVersion()}
        dotted = {name: f"{n // 1000}.{n % 1000 // 10}" for name, n in numbers.items()}
        return {"cupy": cupy.__version__, **dotted}

    def owns(self, array: Array) -> bool:
        return isinstance(array, cupy.ndarray) and array.device.id == self.number

    def put(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        with _on_gpu(self.number):
            if self.owns(array):
                return cupy.asarray(array, dtype)
            # `cupy.asarray` would leave a copy of the array in CuPy's pinned pool.
            values = np.asarray(_on_host(array), dtype)
            values = values.astype(values.dtype.newbyteorder("="), copy=False)
            arrived = cupy.empty(values.shape, values.dtype, "F" if values.flags.fnc else "C")
            arrived.set(values)
            # Other streams may read it at once.
            self.wait()
            return arrived

    def staging(self) -> Scratch:
        return Scratch(lambda size: np.empty(size, np.uint8), box=self._pinned.allocate)

    def send(self, array: Array, staging: Scratch, scratch: Scratch) -> Array:
        if self.owns(array):
            return array
        array = _on_host(array)
        pinned = staging("box", array.shape, array.dtype)
        if pinned.ctypes.data != array.ctypes.data:
            pinned[...] = array
        arrived = scratch("sent", array.shape, array.dtype)
        arrived.set(pinned, stream=cupy.cuda.get_current_stream())
        return arrived

    def wait(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    @contextmanager
    def active(self) -> Iterator[None]:
        with (
            super().active(),
            _on_gpu(self.number),
            one_memory_error(),
            _full_precision(),
            _math_mode(FULL_MATH),
            # Otherwise a failed factorization returns garbage.
            cupyx.errstate(linalg="raise"),
        ):
            yield

    @contextmanager
    def sweeping(self) -> Iterator[None]:
        try:
            with one_memory_error(), cupy.cuda.using_allocator(self._pool.allocate):
                yield
        except DeviceMemoryError:
            self._ran_out = True
            raise

    @contextmanager
    def lane(self, number: int) -> Iterator[None]:
        with self.active(), self.sweeping():
            if number not in self._streams:
                self._streams[number] = cupy.cuda.Stream(non_blocking=True)
            with self._streams[number]:
                try:
                    yield
                finally:
                    self.wait()

    def rough_products(self) -> AbstractContextManager[None]:
        return _math_mode(TF32_MATH)

    def free_bytes(self) -> int:
        with _on_gpu(self.number):
            return self._pool.free_bytes()

    def release(self) -> None:
        with _on_gpu(self.number):
            if self._ran_out:
                # The failed pass's traceback still holds its panels, in a reference cycle.
                gc.collect()
            self._pool.release()
            self._pinned.release()

    def take_columns(self, values: Array, columns: Array, out: Array) -> Array:
        return cupy.take(values, columns, axis=1, out=out)

    def mark_missing(self, values: Array, missing: Array) -> None:
        cupy.copyto(values, values.dtype.type(np.nan), where=missing)

    def column_squares(self, values: Array) -> Array:
        if values.dtype.kind == "c":
            return super().column_squares(values)
        rows, columns = values.shape
        # Each column is summed by several threads, so that a narrow panel fills the card too.
        wanted = max(FEWEST_RUNS, BUSY_THREADS // max(1, columns))
        runs = max(1, min(rows, wanted))
        sums = cupy.empty((runs, columns), np.float64)
        steps = [stride // values.itemsize for stride in values.strides]
        _launch("column_squares", runs * columns, values, rows, columns, *steps, runs, sums)
        return cupy.ones(runs) @ sums

    def buffer(self, size: int) -> Array:
        return cupy.empty(size, np.uint8)

    def row_extremes(self, values: Array) -> tuple[Array, Array]:
        return values.min(axis=1), values.max(axis=1)

    def product(self, left: Array, right: Array) -> Array:
        return left @ right

    left_product = product

    def by_column(self, operation: Any, values: Array, operands: Array) -> None:
        operation(values, operands, out=values)

    def in_shares(self, work: Callable[[slice], Any], length: int, size: int) -> list[Any]:
        return [work(slice(0, length))]

    def add_product(self, total: Array, left: Array, right: Array) -> None:
        total += left @ right

    def gram(self, values: Array) -> Array:
        # CuPy's `syrk` gives wrong numbers for an array that is not contiguous.
        suits_syrk = values.dtype.kind != "c" and values.flags.c_contiguous
        if not suits_syrk or len(values) < SYMMETRIC_FROM:
            return values @ adjoint(values)
        from cupy import cublas

        lower = cupy.zeros((len(values), len(values)), values.dtype)
        cublas.syrk("N", values, out=lower, lower=True)
        return lower + cupy.tril(lower, -1).T

    def solve_positive(self, packed: Array, right: Array) -> Array:
        packed, right = cupy.ascontiguousarray(packed), cupy.ascontiguousarray(right)
        least = PIVOT_FLOOR * np.finfo(right.dtype).eps
        _launch("solve_positive", right.shape[1], packed, right, *right.shape, least)
        return right

    def solve_and_invert(self, packed: Array, right: Array) -> tuple[Array, Array]:
        packed = cupy.ascontiguousarray(packed)
        solution, inverse = self.solve_positive(packed, right), cupy.empty_like(packed)
        _launch("invert_factored", right.shape[1], packed, inverse, *right.shape)
        return solution, inverse


@contextmanager
def _on_gpu(number: int) -> Iterator[None]:
    """As `cupy.cuda.Device`, which on leaving would make a context on a GPU that nobody uses."""
    before = cupy.cuda.runtime.getDevice()
    cupy.cuda.runtime.setDevice(number)
    try:
        yield
    finally:
        if before != number and driver.has_context(before):
            cupy.cuda.runtime.setDevice(before)


def _on_host(array: Array) -> np.ndarray:
    """CuPy's copy between two GPUs does not wait for the first, so arrays go through the host."""
    if not isinstance(array, cupy.ndarray):
        return array
    with _on_gpu(array.device.id):
        cupy.cuda.runtime.deviceSynchronize()
        return array.get()


@contextmanager
def _full_precision() -> Iterator[None]:
    """Suspend CUPY_TF32=1. It holds for the whole process, so the last block to end restores it."""
    with _precision_lock:
        _compute_types.append(cupy._core.get_compute_type(np.float32))
        cupy._core.set_compute_type(np.float32, FULL_COMPUTE_TYPE)
    try:
        yield
    finally:
        with _precision_lock:
            cupy._core.set_compute_type(np.float32, _compute_types.pop())


@contextmanager
def _math_mode(mode: int) -> Iterator[None]:
    """Each thread has its own cuBLAS handle, and so its own mode."""
    cublas, handle = cupy.cuda.cublas, cupy.cuda.get_cublas_handle()
    before = cublas.getMathMode(handle)
    cublas.setMathMode(handle, mode)
    try:
        yield
    finally:
        cublas.setMathMode(handle, before)


@cache
def _card_name(number: int) -> str:
    return cupy.cuda.runtime.getDeviceProperties(number)["name"].decode()


@cache
def _card_address(number: int) -> str:
    """SLURM calls each job's card 0, and the instances of a partitioned card share one address."""
    properties = cupy.cuda.runtime.getDeviceProperties(number)
    address = [properties.get(f"pci{part}ID") for part in ("Domain", "Bus", "Device")]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[number:]
    instance = [name for name in visible[:1] if name.startswith("MIG")]
    return f"GPU {address + instance}"


@cache
def _module() -> Any:
    return cupy.RawModule(code=kernels.SOURCE, name_expressions=kernels.NAMES)


def _launch(name: str, threads: int, *arguments: Any) -> None:
    """Run one of `kernels`. The first argument sets its number type."""
    number_type = {"float32": "float", "float64": "double"}[arguments[0].dtype.name]
    arguments = tuple(np.int64(a) if isinstance(a, int) else a for a in arguments)
    if threads:
        blocks = -(-threads // THREADS_IN_A_BLOCK)
        kernel = _module().get_function(f"{name}<{number_type}>")
        kernel((blocks,), (THREADS_IN_A_BLOCK,), arguments)
