"""The memory and the time that one way to cut the matrix would take."""

import math
from dataclasses import dataclass

from gpupca.contracts.costs import Demand
from gpupca.engine.planning.capacity import Capacity
from gpupca.engine.planning.plan import Plan
from gpupca.engine.planning.workload import Workload

# Rough rates. Only their ratios matter, and only to choose between plans.
THREAD_FLOPS = 1.3e11
GPU_FLOPS = 3e13
GPU_SMALL_FLOPS = GPU_FLOPS / 20
"""Of the small problems between the passes."""
HALF_SPEED_PANEL = 12
"""A panel this narrow is multiplied at half the rate."""
SEEK_SECONDS = 5e-5
PREPARING_SECONDS = 3e-10
"""For each byte, on a CPU."""
TOGETHER_SLOWDOWN = 1.05
"""Lanes that share a batch wait for each other."""

MOST_BATCHES = 20_000
"""More would spend their time in Python."""
BATCHES_FOR_A_LANE = 8
"""With this many each, lanes finish at about the same time."""
FEW_BATCHES_FOR_A_LANE = 4
"""From this many on, sharing a batch among the lanes gains nothing."""
CHUNK_COPIES = 2.5
"""The stored chunk, the inflated one and the unshuffled one."""
BOX_COPIES = 3
"""The box as read, its wanted cells, and those unpacked."""
BYTES_FOR_A_LINE, BYTES_FOR_A_TERM = 64, 16
"""Labels, weights and counts of each cell and sample; and each number fitted for a cell."""
MANY_TERMS = 20
"""From this many on, the steps gather a copy of the panel."""
GPU_BUSY_LANES = 2
"""On a GPU the lanes wait for the same device, so only two hold a panel's temporaries."""


def with_mask(size: int) -> int:
    """A cached panel may keep a bit for each value of four bytes."""
    return size * 33 // 32


@dataclass
class Cut:
    """A candidate for the plan. Its fields mean what `Plan`'s do."""

    work: Workload
    capacity: Capacity
    demand: Demand
    cells_are_split: bool
    lanes: int
    panel: int
    together: bool
    borrow: bool

    def __post_init__(self) -> None:
        work = self.work
        self.length, self.line_bytes = work.along(self.cells_are_split)
        self.share = math.ceil(self.length / self.capacity.workers)
        along, self.chunk_across, self.fewest = work.chunk_rows, work.chunk_cells, work.fewest_rows
        if self.cells_are_split:
            along, self.chunk_across, self.fewest = work.chunk_cells, work.chunk_rows, 1
        self.chunk = min(self.length, along)
        self.passes = self.demand.passes + work.extra_passes(self.cells_are_split)
        prepared = self.share * self.line_bytes * work.pipeline.rows // work.rows
        self.prepared_bytes = 0 if self.borrow else with_mask(prepared)

    def plan(self) -> Plan | None:
        """None if it does not fit."""
        capacity, batch = self.capacity, self._best_batch()
        box = self._box_bytes(batch)
        host, spare = self._host_and_spare_bytes(box)
        if spare < 0 or host > capacity.budget:
            return None
        # What is spare holds the batches being loaded, and the cache.
        batch, loading = self._fitting_batch(batch, spare)
        if not batch:
            return None
        batches = math.ceil(self.share / batch)
        if self.together and batches >= FEW_BATCHES_FOR_A_LANE * self.lanes:
            return None
        cache = min(spare - loading, capacity.cache_limit) if self.passes > 1 else 0
        on_device, host_cache = min(self.prepared_bytes, cache), 0
        peak = host + loading + on_device
        if capacity.on_gpu:
            if cache < self.prepared_bytes and not self.work.in_memory:
                host_cache = min(capacity.budget - host, capacity.host_cache_limit)
            peak = host + min(host_cache, self.prepared_bytes - on_device)
        cached = self._cached_share(cache + host_cache, batches)
        panel, reads = min(self.panel, batch), self._reads(batch, cached)
        seconds = reads * self._reading_seconds(batch, box) + self._computing_seconds(panel)
        return Plan(
            demand=self.demand,
            cells_are_split=self.cells_are_split,
            panel_length=panel,
            batch_length=batch,
            box_values=max(
                1, int(capacity.box_bytes / self.work.dtype.itemsize / self.work.spread)
            ),
            cut_chunks=batch < self.chunk,
            lanes=self.lanes,
            together=self.together,
            borrow=self.borrow,
            cache_bytes=cache,
            host_cache_bytes=host_cache,
            cached=cached,
            passes=self.passes,
            reads=reads,
            peak_bytes=peak,
            seconds=seconds * TOGETHER_SLOWDOWN if self.together else seconds,
        )

    def _best_batch(self) -> int:
        """Its length where memory is no object: whole chunks, and enough batches for all lanes."""
        least, share, chunk = max(self.panel, self.fewest), self.share, self.chunk
        wanted = self.capacity.batch_bytes // self.line_bytes
        wanted = max(wanted, self.length // MOST_BATCHES, least)
        if self.lanes > 1 and not self.together and not self.capacity.on_gpu:
            wanted = max(min(wanted, share // (BATCHES_FOR_A_LANE * self.lanes)), least)
        if wanted >= share:
            return share
        return min(share, max(chunk, wanted // chunk * chunk))

    def _fitting_batch(self, batch: int, spare: int) -> tuple[int, int]:
        """The batch's length, or 0 if none fits, and the bytes that loading takes meanwhile."""
        fits = self.prepared_bytes <= min(spare, self.capacity.cache_limit)
        loads_into_cache = fits and self.passes > 1 and not self.work.pipeline.resamples
        if self.borrow or loads_into_cache:
            return batch, 0
        line = self.line_bytes if self.together else self.lanes * self.line_bytes
        if batch * line > spare:
            batch = spare // line
            batch = batch // self.chunk * self.chunk or batch
            if batch < max(self.fewest, self.panel // 2):
                return 0, 0
        return batch, batch * line

    def _cached_share(self, room: int, batches: int) -> float:
        if room >= self.prepared_bytes:
            return 1.0
        whole_batches = room // max(1, self.prepared_bytes // batches)
        return min(whole_batches / batches, 0.99)

    def _reads(self, batch: int, cached: float) -> float:
        work, first_reads = self.work, 1
        if work.pipeline.resamples and not self.cells_are_split and not work.fixed:
            # Panels that wait for their fit are not yet small enough for the cache.
            first_reads = 2
        reads = first_reads + (self.passes - first_reads) * (1 - cached)
        return reads if work.seekable else reads * math.ceil(self.chunk / batch)

    def _box_bytes(self, batch: int) -> int:
        work = self.work
        least = min(self.chunk, batch) * (work.members if work.seekable else self.chunk_across)
        needed = int(least * work.dtype.itemsize * work.spread)
        return min(work.data_bytes, max(self.capacity.box_bytes, needed))

    def _host_and_spare_bytes(self, box: int) -> tuple[int, int]:
        """What the host holds apart from batches, and what the device has left for them."""
        work, capacity, lanes = self.work, self.capacity, self.lanes
        statistics = (BYTES_FOR_A_LINE + BYTES_FOR_A_TERM * work.pipeline.terms) * work.all_cells
        statistics += BYTES_FOR_A_LINE * work.rows
        host = capacity.fixed_bytes + statistics + lanes * capacity.thread_bytes
        computing = self._solving_bytes()
        if not self.borrow:
            host += lanes * (box + int(CHUNK_COPIES * work.chunk_bytes))
            computing += lanes * BOX_COPIES * box
        if capacity.gpu_bytes is None:
            return host + computing, capacity.budget - host - computing
        # Each lane's second pinned buffer, and the factors as they come back.
        host += lanes * box + self.demand.shared_bytes // 2
        return host, capacity.gpu_bytes - computing - statistics

    def _solving_bytes(self) -> int:
        work, demand, panel_bytes = self.work, self.demand, self.panel * self.line_bytes
        busy = min(self.lanes, GPU_BUSY_LANES) if self.capacity.on_gpu else self.lanes
        working = demand.lane_bytes + demand.panel_copies * panel_bytes
        if self.borrow and self.capacity.on_gpu:
            return int(demand.shared_bytes + busy * working)
        # A mask is a quarter of a panel. Preparing takes three, and one stays for the function.
        mask_bytes, terms = panel_bytes / 4, work.pipeline.terms
        preparing = 3 * mask_bytes
        if work.pipeline.resamples or terms > MANY_TERMS or work.fills:
            preparing += panel_bytes
        fitting = (
            2 * BYTES_FOR_A_TERM * terms * (self.panel if self.cells_are_split else work.cells)
        )
        # Panels of samples are fitted in passes of their own, before the solver holds anything.
        working = max(working, preparing + fitting * self.cells_are_split) + mask_bytes
        return int(max(demand.shared_bytes + busy * working, busy * (preparing + fitting)))

    def _reading_seconds(self, batch: int, box: int) -> float:
        work, share, batches = self.work, self.share, math.ceil(self.share / batch)
        if self.together:
            parallel: float = min(self.lanes, max(1, batch * self.line_bytes // box))
        else:
            parallel = share / min(share, math.ceil(batches / self.lanes) * batch)
        for_a_byte = 1 / work.read_rate + PREPARING_SECONDS * (not self.capacity.on_gpu)
        seconds = share * self.line_bytes * for_a_byte / parallel
        if batch < self.chunk and work.seekable and not work.in_memory:
            seeks = batches * (self.line_bytes // work.dtype.itemsize) / self.chunk_across
            seconds += seeks * SEEK_SECONDS
        return seconds

    def _computing_seconds(self, panel: int) -> float:
        work, item = self.work, self.work.dtype.itemsize
        rate, small_rate = GPU_FLOPS, GPU_SMALL_FLOPS
        if not self.capacity.on_gpu:
            # Threads within BLAS gain less than lanes do.
            threads = (self.capacity.threads * self.lanes) ** 0.5
            rate, small_rate = THREAD_FLOPS * threads * 4 / item, THREAD_FLOPS
        rate *= panel / (panel + HALF_SPEED_PANEL)
        values = self.share * self.line_bytes / item * work.pipeline.rows / work.rows
        return self.demand.flops * values / rate + self.demand.serial_flops / small_rate
