"""What one process has to work with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from gpupca.backend import Device, resources

UNLIMITED = 1 << 60
GPU_SHARE = 0.9
"""Of the card's free memory. The rest is for CUDA's libraries and the pool's rounding."""
GPU_LIBRARY_BYTES = 512 << 20
"""Host memory that CUDA's libraries take as they load their kernels."""
THREADS_FOR_USUAL_PIECES, MOST_GROWTH = 8, 8
"""Beyond that many threads, panels and boxes grow with their number, up to that factor."""
PANELS_FOR_A_THREAD = 4
"""With fewer, the threads would not finish at about the same time."""


@dataclass(frozen=True)
class Capacity:
    description: str
    threads: int
    budget: int
    """The largest resident size that the process may reach."""
    resident: int
    """Its size before the job."""
    gpu_bytes: int | None
    """None on a CPU."""
    panel_bytes: int
    batch_bytes: int
    box_bytes: int
    library_bytes: int
    thread_bytes: int = 8 << 20
    """A thread's stack, BLAS buffers and malloc arena."""
    bytes_for_a_lane: int = 2 << 20
    """With less data than this for each, more lanes cost more than they save."""
    small_values: int = 100_000
    """Up to this size double precision costs nothing, and round-off has little to average over."""
    workers: int = 1
    """How many such processes share the job."""
    on_cluster: bool = False
    may_borrow: bool = True
    has_scratch: bool = False
    cache_limit: int = UNLIMITED
    host_cache_limit: int = UNLIMITED
    prefers_cells_split: bool | None = None
    """A side to take wherever it is possible, even if the other is faster."""

    @property
    def on_gpu(self) -> bool:
        return self.gpu_bytes is not None

    @property
    def fixed_bytes(self) -> int:
        """Host memory that no plan can do without."""
        return self.resident + self.library_bytes

    @classmethod
    def here(cls, device: Device, memory: int | None, threads: int | None) -> "Capacity":
        return cls(
            device.description,
            threads or resources.thread_count(),
            memory or resources.default_budget(),
            resources.resident_bytes(),
            int(GPU_SHARE * device.free_bytes()) if device.is_gpu else None,
            device.panel_bytes,
            device.batch_bytes,
            device.box_bytes,
            resources.LIBRARY_BYTES + GPU_LIBRARY_BYTES * device.is_gpu,
        )

    def with_pieces_for(self, data_bytes: int) -> "Capacity":
        """On a large node, with larger pieces, since the Python around each holds the GIL.

        They no longer stay in cache, but neither would the usual ones of so many threads.
        """
        if self.on_gpu:
            return self
        for_a_thread = data_bytes // (self.workers * self.threads)
        wanted = min(self.threads // THREADS_FOR_USUAL_PIECES, MOST_GROWTH)
        possible = for_a_thread // (PANELS_FOR_A_THREAD * self.panel_bytes)
        return self.with_pieces_times(max(1, min(wanted, possible)))

    def with_pieces_times(self, factor: int) -> "Capacity":
        return replace(
            self,
            panel_bytes=factor * self.panel_bytes,
            batch_bytes=factor * self.batch_bytes,
            box_bytes=factor * self.box_bytes,
        )

    def part(self, share: float) -> "Capacity":
        """With only that share of the free memory, for one of several open matrices."""
        if share == 1:
            return self
        budget = self.fixed_bytes + int((self.budget - self.fixed_bytes) * share)
        gpu_bytes = self.gpu_bytes and int(self.gpu_bytes * share)
        return replace(self, budget=min(self.budget, budget), gpu_bytes=gpu_bytes)


Adjustment = Callable[[Capacity], Capacity]
_ADJUSTMENTS: ContextVar[tuple[Adjustment, ...]] = ContextVar("gpupca_capacity", default=())


@contextmanager
def adjusting(adjustment: Adjustment) -> Iterator[None]:
    """Plan the jobs inside the block for another machine: a small input then acts like a large."""
    token = _ADJUSTMENTS.set((*_ADJUSTMENTS.get(), adjustment))
    try:
        yield
    finally:
        _ADJUSTMENTS.reset(token)


def adjusted(capacity: Capacity) -> Capacity:
    for adjustment in _ADJUSTMENTS.get():
        capacity = adjustment(capacity)
    return capacity
