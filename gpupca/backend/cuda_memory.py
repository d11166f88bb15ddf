"""A job's memory on the GPU and its pinned memory on the host, kept apart from the caller's."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cupy
import numpy as np

from gpupca.backend.cpu import DeviceMemoryError

OUT_OF_MEMORY = ("ALLOC_FAILED", "cudaErrorMemoryAllocation", "OUT_OF_MEMORY", "std::bad_alloc")
"""How cuBLAS, cuSOLVER and cuFFT, the runtime, the driver and RMM report a lack of memory. Their
error classes are no guide: each serves every failure, and importing one loads its library."""
FAILED_TO_START = ("STATUS_NOT_INITIALIZED", "INTERNAL_ERROR")
"""What the libraries report, among other causes, when there is no room for a handle or a plan."""
NEARLY_FULL = 256 << 20
"""With less free memory than this, a library that fails to start is taken to lack memory."""
SEARCH_STEPS = 7
"""Halvings that find the room in a foreign pool to within 1% of the card."""


@contextmanager
def one_memory_error() -> Iterator[None]:
    """Turn every way in which a GPU runs out of memory into `DeviceMemoryError`."""
    try:
        yield
    except DeviceMemoryError:
        raise
    except (MemoryError, RuntimeError) as error:
        if _is_lack_of_memory(error):
            raise DeviceMemoryError(f"the GPU's memory ran out ({error})") from error
        raise


def _is_lack_of_memory(error: Exception) -> bool:
    if isinstance(error, cupy.cuda.memory.OutOfMemoryError):
        return True
    if any(words in str(error) for words in FAILED_TO_START):
        return cupy.cuda.runtime.memGetInfo()[0] < NEARLY_FULL
    return any(words in str(error) for words in OUT_OF_MEMORY)


class JobPool:
    """Memory on the current GPU that goes back to the driver when the job ends.

    A foreign allocator, such as RMM's, has usually taken most of the card from the driver
    already. Then the job's memory comes from it, and goes back to it.
    """

    def __init__(self) -> None:
        self._callers_allocator = cupy.cuda.get_allocator()
        self._callers_pool: Any = getattr(self._callers_allocator, "__self__", None)
        self._foreign = not isinstance(self._callers_pool, cupy.cuda.MemoryPool)
        self._pool = cupy.cuda.MemoryPool()

    def allocate(self, size: int) -> Any:
        if self._foreign:
            return self._callers_allocator(size)
        block = self._pool.malloc(size)
        # A result may outlive the job, and in some versions of CuPy a block dies with its pool.
        memory = cupy.cuda.UnownedMemory(block.ptr, size, (block, self._pool), block.device_id)
        return cupy.cuda.MemoryPointer(memory, 0)

    def free_bytes(self) -> int:
        free, total = cupy.cuda.runtime.memGetInfo()
        if self._foreign:
            return self._largest_block(free, total)
        pool = self._callers_pool
        if pool.free_bytes() > free:
            pool.free_all_blocks()
            free = cupy.cuda.runtime.memGetInfo()[0]
        if limit := pool.get_limit():
            return min(free, limit - pool.used_bytes())
        return free

    def release(self) -> None:
        self._pool.free_all_blocks()

    def _largest_block(self, fits: int, too_large: int) -> int:
        """Found by trial. Every trial exceeds what the driver has, so the pool cannot grow."""
        for _ in range(SEARCH_STEPS):
            size = (fits + too_large) // 2
            try:
                with one_memory_error():
                    self._callers_allocator(size)
                fits = size
            except MemoryError:
                too_large = size
        return fits


class PinnedBuffers:
    """Host memory that a GPU copies from while the thread goes on. Pinning is slow: it is reused.

    CuPy's own pool rounds each size up to a power of two and keeps every block for good. These
    buffers have the size that the plan counts, and are never more than were once in use together.
    """

    def __init__(self) -> None:
        self._idle: list[Any] = []

    def allocate(self, size: int) -> np.ndarray:
        memory = None
        with suppress(IndexError):
            memory = self._idle.pop()
        if memory is None or memory.size < size:
            del memory  # Frees the small one first.
            memory = cupy.cuda.PinnedMemory(size, cupy.cuda.runtime.hostAllocPortable)
        buffer = np.ndarray(memory.size, np.uint8, cupy.cuda.PinnedMemoryPointer(memory, 0))
        weakref.finalize(buffer, self._idle.append, memory)
        return buffer

    def release(self) -> None:
        self._idle.clear()
