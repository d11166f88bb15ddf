"""How a job tells the planner what it would need, for each way to cut the matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gpupca.contracts.panel import PanelFunction

COARSE_LEVELS = {1: 256, 2: 16, 3: 6, 4: 4}
"""For each count of values in a byte of a coarse copy, the levels that each can take."""
GRAM_COLUMNS = 4096
"""How many wait to be multiplied. A narrower Gram product mostly adds up its result."""


class Shape(NamedTuple):
    """A way to cut the matrix: one side is whole in every panel, and the other is split."""

    whole: int
    split: int
    itemsize: int
    cells_are_split: bool
    panels: int = 1
    """About how many there would be, if they are small enough to stay in a CPU's cache."""
    on_gpu: bool = False
    may_copy: bool = False
    """Whether the data does not fit, so that a coarse copy of it may be worth keeping."""
    lanes: int = 1
    """At most, on all workers together."""
    may_turn: bool = False
    """Whether such a copy could be swept with the other side split."""
    may_preview: bool = False
    """Whether the pass that makes such a copy could also run a demand's `preview`."""

    @property
    def samples(self) -> int:
        return self.whole if self.cells_are_split else self.split

    @property
    def cells(self) -> int:
        return self.split if self.cells_are_split else self.whole


@dataclass(frozen=True)
class Demand:
    """What one way to do a job asks of the engine."""

    solver: str
    passes: int
    flops: float
    """Operations on each value of the matrix, in all passes together."""
    shared_bytes: int = 0
    lane_bytes: int = 0
    """Memory that each lane needs besides its panel."""
    panel_copies: float = 0
    """Temporaries of each lane, in units of a panel."""
    serial_flops: float = 0
    """Operations between the passes."""
    block: int = 1
    """How many vectors a pass multiplies."""
    whole_series: bool = False
    """Whether each panel must hold all samples of its cells."""
    depth: int = 0
    """How many blocks of vectors the memory holds."""
    sketch: int = 0
    """The width of a random sketch that stands in for the matrix between passes, if any."""
    rough: bool = False
    """Whether the passes before the last use `Device.rough_products`."""
    coarse: bool = False
    """Whether they run on a coarse copy of the matrix."""
    turned: bool = False
    """Whether that copy has the other side split."""
    turned_bytes: tuple[int, int] = (0, 0)
    """What its passes add to `shared_bytes` and to `lane_bytes`. Either may be negative."""
    preview: PanelFunction | None = None
    """Run on the panels of samples while their mean is being fitted, if nothing prevents that.

    They have lost only a guess at it, and are not yet weighted: the argument is their cells' scale.
    """

    def operations(self, values: int) -> float:
        return self.flops * values + self.serial_flops

    def most_bytes(self, lanes: int) -> int:
        """At any time, without the panels and their copies."""
        shared, of_a_lane = self.turned_bytes
        return self.shared_bytes + lanes * self.lane_bytes + max(0, shared + lanes * of_a_lane)


Pricing = Callable[[Shape], list[Demand]]


def gram_lane_bytes(shape: Shape) -> int:
    """A lane's total, one product, and the columns that wait, all in double precision."""
    return 8 * shape.whole * (2 * shape.whole + min(GRAM_COLUMNS, shape.split))


def on_side(price: Pricing, cells_are_split: bool) -> Pricing:
    """Only the ways that split that side."""

    def restricted(shape: Shape) -> list[Demand]:
        return price(shape) if shape.cells_are_split == cells_are_split else []

    return restricted
