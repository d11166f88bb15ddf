"""What a plan keeps between passes: a coarse copy, whole panels, or both."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpupca.contracts.costs import COARSE_LEVELS
from gpupca.engine.planning.capacity import Capacity
from gpupca.engine.planning.plan import COARSE_RUN, CONFLICTING_CELLS, coarse_bytes, turned_panels
from gpupca.engine.planning.workload import Workload

NEARLY_ALL = 0.99
"""The largest share of the data that a plan counts as kept, if any may have to be read again."""
SHARES_OF_A_WORKER = 2
"""Its copies get room for that many, since shares are uneven and it may inherit another's."""
FEWEST_TURNED = 64
"""With this many panels, a turned copy's padding to whole ones is small."""
WIDEST_TURNED = 4096
"""Each run of a panel's cells costs its products as much as one more sample does."""


class Cached(NamedTuple):
    """The room for whole panels and what they will take, in bytes, and their share of the data."""

    room: int
    on_device: int
    share: float
    host_room: int = 0
    on_host: int = 0


class Copied(NamedTuple):
    """The coarse copy's values in a byte, its room, and its share of the data. All 0 for none."""

    per_byte: int = 0
    size: int = 0
    share: float = 0


@dataclass(frozen=True)
class Keeping:
    """Deals out the memory that a plan has to spare. The copy comes first."""

    work: Workload
    capacity: Capacity
    size: int
    """The bytes of this process's prepared panels."""
    batches: int
    passes: int

    def whole_panels(self, spare: int, host_spare: int, copy: Copied) -> Cached:
        capacity, size = self.capacity, self.size
        room = max(0, min(spare, capacity.cache_limit - copy.size)) if self.passes > 1 else 0
        if copy.per_byte:
            room = 0 if self.work.pipeline.resamples else min(room, size)
            return Cached(room, room, min(self._share(room, size), NEARLY_ALL))
        on_device, host_room = min(size, room), 0
        if capacity.on_gpu and room < size and not self.work.in_memory:
            host_room = min(host_spare, capacity.host_cache_limit)
        share = self._share(room + host_room, size)
        return Cached(room, on_device, share, host_room, min(host_room, size - on_device))

    def copy(self, spare: int) -> Copied:
        """With as many bits as there is room for."""
        room, real = min(spare, self.capacity.cache_limit), np.finfo(self.work.dtype).dtype.itemsize
        sizes = {n: coarse_bytes(self.size, real, n) for n in COARSE_LEVELS}
        per_byte = next((n for n in sizes if sizes[n] <= room), max(sizes))
        size = sizes[per_byte]
        wanted = SHARES_OF_A_WORKER * size if self.capacity.workers > 1 else size
        return Copied(per_byte, min(wanted, room), self._share(room, size))

    def turned_copy(self, spare: int) -> Copied | None:
        """None unless all of it fits, since no read can bring back a part of it."""
        work, width, item = self.work, self.turned_width, self.work.dtype.itemsize
        # The dither has the size of a panel, and its ticks a byte for each value.
        dither_bytes = self.turned_panel_bytes * (item + 1) // item
        room = min(spare - dither_bytes, self.capacity.cache_limit)
        choices = list(COARSE_LEVELS)
        if work.fewest_rows > 1 and not (work.only_centres or work.precise):
            # The steps may yet need double precision, and no shorter panel could pay for that.
            choices.pop()
        for per_byte in choices:
            cells = turned_panels(work.cells, width, per_byte) * width
            if (size := coarse_bytes(work.pipeline.rows * cells * item, item, per_byte)) <= room:
                return Copied(per_byte, size + dither_bytes, 1.0)
        return None

    @property
    def turned_width(self) -> int:
        """A panel has half the usual size, since its codes and its dither share the CPU's cache."""
        series_bytes = self.work.pipeline.rows * self.work.dtype.itemsize
        fitting = self.capacity.panel_bytes // 2 // series_bytes
        runs = max(1, min(fitting, self.work.cells // FEWEST_TURNED, WIDEST_TURNED) // COARSE_RUN)
        if runs * COARSE_RUN % CONFLICTING_CELLS == 0:
            runs -= 1
        return runs * COARSE_RUN

    @property
    def turned_panel_bytes(self) -> int:
        return self.turned_width * self.work.pipeline.rows * self.work.dtype.itemsize

    def _share(self, room: int, size: int) -> float:
        """Of `size` bytes in whole batches, the part that fits in the room."""
        if room >= size:
            return 1.0
        return min(room // max(1, size // self.batches) / self.batches, NEARLY_ALL)
