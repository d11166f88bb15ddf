"""What the planner decides."""

import math
from dataclasses import dataclass

from gpupca.contracts.costs import Demand

COARSE_RUN = 128
"""How many neighbouring values share their least level and their step."""
CONFLICTING_CELLS = 512
"""Rows of a multiple of this many cells compete for a few sets of the CPU's cache."""


def coarse_bytes(size: int, itemsize: int, per_byte: int) -> int:
    """Of the copy of `size` bytes of real numbers."""
    return size // itemsize // per_byte + 2 * size // COARSE_RUN


def turned_panels(cells: int, width: int, per_byte: int) -> int:
    """How many panels of that width a turned copy stores: `per_byte` of them share their bytes."""
    return math.ceil(cells / width / per_byte) * per_byte


@dataclass(frozen=True)
class Plan:
    demand: Demand
    cells_are_split: bool
    panel_length: int
    batch_length: int
    """Both along the split side, in cells or input samples."""
    box_values: int
    cut_chunks: bool
    lanes: int
    together: bool
    """Whether all lanes load one batch at a time, as they must when batches are few."""
    borrow: bool
    """Whether panels may be views of the caller's array."""
    cache_bytes: int
    host_cache_bytes: int
    """A second cache, behind a GPU's."""
    cached: float
    """The share of the data that stays in memory between passes, with all its digits."""
    per_byte: int
    """If not 0, the cache also holds coarse copies, with that many values in a byte."""
    copy_bytes: int
    """The room for those."""
    turned_width: int
    """If not 0, they are one turned copy, whose panels have that many cells."""
    passes: int
    reads: float
    """How often the input is read."""
    peak_bytes: int
    seconds: float
    seconds_on_copy_alone: float
    """If nothing stayed beside the coarse copy; infinite without one."""

    def can_keep_panels_of(self, earlier: "Plan", has_scratch: bool) -> bool:
        same_cut = earlier.cells_are_split == self.cells_are_split
        # Much longer panels would need larger temporaries than this plan allows for.
        short_enough = earlier.panel_length <= 2 * self.panel_length
        # A plan for one pass keeps nothing.
        on_disk = has_scratch and earlier.passes > 1
        return same_cut and short_enough and (on_disk or earlier.cached == self.cached == 1)
