"""What the planner decides."""

from dataclasses import dataclass

from gpupca.contracts.costs import Demand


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
    """The share of the data that stays in memory between passes."""
    passes: int
    reads: float
    """How often the input is read."""
    peak_bytes: int
    seconds: float

    def can_keep_panels_of(self, earlier: "Plan") -> bool:
        same_cut = earlier.cells_are_split == self.cells_are_split
        # Much longer panels would need larger temporaries than this plan allows for.
        short_enough = earlier.panel_length <= 2 * self.panel_length
        return same_cut and short_enough and earlier.cached == self.cached == 1
