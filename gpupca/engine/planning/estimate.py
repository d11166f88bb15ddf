"""The memory and the time that one way to cut the matrix would take."""

import math
from dataclasses import dataclass

from gpupca.contracts.costs import Demand
from gpupca.engine.planning.capacity import Capacity
from gpupca.engine.planning.keeping import Copied, Keeping
from gpupca.engine.planning.plan import Plan
from gpupca.engine.planning.workload import Workload

# Rough rates. Only their ratios matter, and only to choose between plans.
THREAD_FLOPS = 1.3e11
GPU_FLOPS = 3e13
GPU_SMALL_FLOPS = GPU_FLOPS / 20
"""Of the small problems between the passes."""
HALF_SPEED_PANEL = 12
"""A panel this narrow is multiplied at half the rate."""
STORAGE_RATE = 5e8
"""Bytes a second. Data that does not fit in a job's memory is seldom in the system's cache."""
DECODING_SECONDS = 2e-10
"""For each byte that a coarse copy stands for, on a CPU."""
READS_AFTER_COPY = {1: 1, 2: 1, 3: 1.7, 4: 2}
"""How many it usually takes, by the values in a byte."""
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
SMALLEST_BOX, BOXES_IN_A_BUDGET = 2 << 20, 128
"""Each lane's reads are smaller where memory is short, down to a size that is still fast."""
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
        spare = self.capacity.budget - self.capacity.fixed_bytes
        affordable = max(SMALLEST_BOX, spare // (BOXES_IN_A_BUDGET * self.lanes))
        self.usual_box = min(self.capacity.box_bytes, affordable)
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
        keeping = Keeping(self.work, capacity, self.prepared_bytes, batches, self.passes)
        copy: Copied | None = Copied()
        freed = self._freed_for_the_copy()
        if self.demand.turned:
            # Its panels are restored in the buffers that the batches were loaded into.
            loading = max(loading, self.lanes * keeping.turned_panel_bytes)
            copy = keeping.turned_copy(spare + freed - loading)
        elif self.demand.coarse:
            copy = keeping.copy(spare + freed - loading)
        if copy is None:
            return None
        for_the_copy = max(0, copy.size - freed)
        cache = keeping.whole_panels(spare - loading - for_the_copy, capacity.budget - host, copy)
        on_device = loading + for_the_copy + cache.on_device
        peak = host + (cache.on_host if capacity.on_gpu else on_device)
        return Plan(
            demand=self.demand,
            cells_are_split=self.cells_are_split,
            panel_length=min(self.panel, batch),
            batch_length=batch,
            box_values=max(1, int(self.usual_box / self.work.dtype.itemsize / self.work.spread)),
            cut_chunks=batch < self.chunk,
            lanes=self.lanes,
            together=self.together,
            borrow=self.borrow,
            cache_bytes=cache.room,
            host_cache_bytes=cache.host_room,
            cached=cache.share,
            per_byte=copy.per_byte,
            copy_bytes=copy.size,
            turned_width=keeping.turned_width if self.demand.turned else 0,
            passes=self.passes,
            reads=self._reads(batch, cache.share, copy),
            peak_bytes=peak,
            seconds=self._seconds(batch, box, cache.share, copy),
            seconds_on_copy_alone=self._seconds(batch, box, 0, copy) if copy.per_byte else math.inf,
        )

    def _seconds(self, batch: int, box: int, cached: float, copy: Copied) -> float:
        reads = self._reads(batch, cached, copy)
        seconds = reads * self._reading_seconds(batch, box)
        seconds += self._computing_seconds(min(self.panel, batch))
        seconds += self._rereading_seconds(reads, cached, copy)
        return seconds * TOGETHER_SLOWDOWN if self.together else seconds

    def _best_batch(self) -> int:
        """Its length where memory is no object: whole chunks, and enough batches for all lanes."""
        least, share, chunk = max(self.panel, self.fewest), self.share, self.chunk
        wanted = self.capacity.batch_bytes // self.line_bytes
        if self.demand.coarse and not self.cells_are_split:
            # A run of maps is read as fast in short batches, and the copy needs the room.
            wanted = 0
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
        if self.borrow or (loads_into_cache and not self.demand.coarse):
            return batch, 0
        line = self.line_bytes if self.together else self.lanes * self.line_bytes
        if batch * line > spare:
            batch = spare // line
            batch = batch // self.chunk * self.chunk or batch
            if batch < max(self.fewest, self.panel // 2):
                return 0, 0
        return batch, batch * line

    def _reads(self, batch: int, cached: float, copy: Copied) -> float:
        work = self.work
        waits_for_fit = not self.cells_are_split and not work.fixed
        full_reads, later = 1, self.passes - 1.0
        if copy.per_byte:
            on_data = work.extra_passes(self.cells_are_split) + READS_AFTER_COPY[copy.per_byte]
            on_data -= waits_for_fit and work.copies_before_the_fit
            later = on_data + max(0, later - on_data) * (1 - copy.share)
        elif waits_for_fit and work.pipeline.resamples:
            # Panels that wait for their fit are not yet small enough for the cache.
            full_reads, later = 2, max(0, later - 1)
        reads = full_reads + later * (1 - cached)
        if self.capacity.has_scratch:
            reads = 1
        return reads if work.seekable else reads * math.ceil(self.chunk / batch)

    def _rereading_seconds(self, reads: float, cached: float, copy: Copied) -> float:
        """What it costs beyond the rest that the data does not stay in memory."""
        size = self.share * self.line_bytes
        seconds = 0 if self.work.in_memory else (reads - 1) * size / STORAGE_RATE
        if self.capacity.has_scratch:
            seconds += self.passes * (1 - cached) * size * PREPARING_SECONDS
        if not self.capacity.on_gpu:
            seconds += self.passes * copy.share * size * DECODING_SECONDS / self.lanes
        return seconds

    def _box_bytes(self, batch: int) -> int:
        work = self.work
        least = min(self.chunk, batch) * (work.members if work.seekable else self.chunk_across)
        needed = int(least * work.dtype.itemsize * work.spread)
        return min(work.data_bytes, max(self.usual_box, needed))

    def _host_and_spare_bytes(self, box: int) -> tuple[int, int]:
        """What the host holds apart from batches, and what the device has left for them."""
        work, capacity, lanes = self.work, self.capacity, self.lanes
        statistics = (BYTES_FOR_A_LINE + BYTES_FOR_A_TERM * work.pipeline.terms) * work.all_cells
        statistics += BYTES_FOR_A_LINE * work.rows
        host = capacity.fixed_bytes + statistics + lanes * capacity.thread_bytes
        computing = max(self._solving_and_fitting_bytes())
        if not self.borrow:
            host += lanes * (box + int(CHUNK_COPIES * work.chunk_bytes))
            computing += lanes * BOX_COPIES * box
        if self.together and (self.demand.coarse or capacity.has_scratch):
            # Each lane brings back a panel of its own.
            computing += lanes * self.panel * self.line_bytes
        if capacity.gpu_bytes is None:
            return host + computing, capacity.budget - host - computing
        # Each lane's second pinned buffer, and the factors as they come back.
        host += lanes * box + self.demand.shared_bytes // 2
        return host, capacity.gpu_bytes - computing - statistics

    def _freed_for_the_copy(self) -> int:
        """What fitting takes beyond solving, where it is over before the copy is begun."""
        if not self.demand.coarse or self.work.copies_before_the_fit:
            return 0
        solving, fitting = self._solving_and_fitting_bytes()
        return max(0, fitting - solving)

    def _solving_and_fitting_bytes(self) -> tuple[int, int]:
        work, demand, panel_bytes = self.work, self.demand, self.panel * self.line_bytes
        busy = min(self.lanes, GPU_BUSY_LANES) if self.capacity.on_gpu else self.lanes
        most_bytes, copies = demand.most_bytes(busy), demand.panel_copies * panel_bytes
        if self.borrow and self.capacity.on_gpu:
            return int(most_bytes + busy * copies), 0
        # A mask is a quarter of a panel. Preparing takes three, and one stays for the function.
        mask_bytes, terms = panel_bytes / 4, work.pipeline.terms
        preparing = 3 * mask_bytes
        if work.pipeline.resamples or terms > MANY_TERMS or work.fills:
            preparing += panel_bytes
        if work.precise:
            preparing = 2 * (preparing + panel_bytes)
        fitting = (
            2 * BYTES_FOR_A_TERM * terms * (self.panel if self.cells_are_split else work.cells)
        )
        # Panels of samples are fitted in passes of their own, before the solver holds anything.
        loading = demand.shared_bytes + busy * (preparing + fitting * self.cells_are_split)
        solving = max(most_bytes + busy * copies, loading) + busy * mask_bytes
        return int(solving), int(busy * (preparing + fitting))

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
