"""An NVIDIA GPU, through CuPy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import cupyx
import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend import kernels
from gpupca.backend.cpu import PIVOT_FLOOR, Array, Device, Scratch, adjoint
from gpupca.errors import DeviceError

TF32_MATH = 3
"""cuBLAS's CUBLAS_TF32_TENSOR_OP_MATH, for which CuPy has no name."""


def probe() -> None:
    """Raise unless a kernel compiles and a product runs."""
    trial = cupy.ones((2, 2), np.float32)
    float((trial @ trial)[0, 0])


def device_count() -> int:
    return int(cupy.cuda.runtime.getDeviceCount())


@cache
def _module() -> Any:
    return cupy.RawModule(code=kernels.SOURCE, name_expressions=kernels.NAMES)


def _launch(name: str, threads: int, *arguments: Any) -> None:
    """The first argument sets the kernel's number type."""
    number = "float" if arguments[0].dtype == np.float32 else "double"
    arguments = tuple(np.int64(a) if isinstance(a, int) else a for a in arguments)
    if threads:
        _module().get_function(f"{name}<{number}>")((-(-threads // 128),), (128,), arguments)


@cache
def _describe(number: int) -> str:
    return cupy.cuda.runtime.getDeviceProperties(number)["name"].decode()


class CudaDevice(Device):
    name = "cuda"
    is_gpu = True
    xp = cupy
    out_of_memory = (cupy.cuda.memory.OutOfMemoryError,)

    panel_bytes = 2 << 30
    strip_bytes = 256 << 20
    tile_bytes = 32 << 20
    span_bytes = 256 << 20

    def __init__(self, number: int | None = None) -> None:
        self.number = cupy.cuda.runtime.getDevice() if number is None else number
        if self.number >= device_count():
            raise DeviceError(f"there is no GPU {number}: this job sees {device_count()}")
        self.description = f"cuda:{self.number} ({_describe(self.number)})"
        # Panels come from a pool of the job's own, which leaves the caller's as it was.
        self._pool = cupy.cuda.MemoryPool()
        self._streams: dict[int, Any] = {}

    def put(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        if isinstance(array, cupy.ndarray):
            return cupy.asarray(array, dtype)
        # Blocking, because other streams may read it at once.
        return cupy.asarray(np.asarray(array, dtype), blocking=True)

    def staging(self) -> Scratch:
        return Scratch(lambda size: cupyx.empty_pinned(size, np.uint8))

    def send(self, array: Array, staging: Scratch, scratch: Scratch) -> Array:
        if isinstance(array, cupy.ndarray):
            return cupy.asarray(array)
        pinned = staging("tile", array.shape, array.dtype)
        if pinned.ctypes.data != array.ctypes.data:
            pinned[...] = array
        arrived = scratch("sent", array.shape, array.dtype)
        arrived.set(pinned, stream=cupy.cuda.get_current_stream())
        return arrived

    def wait(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    @contextmanager
    def active(self) -> Iterator[None]:
        with super().active(), cupy.cuda.Device(self.number), cupyx.errstate(linalg="raise"):
            yield

    @contextmanager
    def lane(self, number: int) -> Iterator[None]:
        with self.active(), cupy.cuda.using_allocator(self._pool.malloc):
            if number not in self._streams:
                self._streams[number] = cupy.cuda.Stream(non_blocking=True)
            with self._streams[number]:
                try:
                    yield
                finally:
                    self.wait()

    @contextmanager
    def rough_products(self) -> Iterator[None]:
        cublas, handle = cupy.cuda.cublas, cupy.cuda.get_cublas_handle()
        before = cublas.getMathMode(handle)
        cublas.setMathMode(handle, TF32_MATH)
        try:
            yield
        finally:
            cublas.setMathMode(handle, before)

    def free_bytes(self) -> int:
        with cupy.cuda.Device(self.number):
            shared = cupy.get_default_memory_pool()
            if shared.free_bytes() > cupy.cuda.runtime.memGetInfo()[0]:
                shared.free_all_blocks()
            free = cupy.cuda.runtime.memGetInfo()[0]
            limit = shared.get_limit()
            return min(free, limit - shared.used_bytes()) if limit else free

    def release(self) -> None:
        with cupy.cuda.Device(self.number):
            self._pool.free_all_blocks()

    def take_columns(self, values: Array, columns: Array, out: Array) -> Array:
        return cupy.take(values, columns, axis=1, out=out)

    def mark_missing(self, values: Array, missing: Array) -> None:
        cupy.copyto(values, values.dtype.type(np.nan), where=missing)

    def column_squares(self, values: Array) -> Array:
        if values.dtype.kind == "c":
            return super().column_squares(values)
        rows, columns = values.shape
        runs = max(1, min(rows, max(32, 2**19 // max(1, columns))))
        sums = cupy.empty((runs, columns), np.float64)
        steps = [stride // values.itemsize for stride in values.strides]
        _launch("column_squares", runs * columns, values, rows, columns, *steps, runs, sums)
        return cupy.ones(runs) @ sums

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
        if values.dtype.kind == "c" or len(values) < 512 or not values.flags.c_contiguous:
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
