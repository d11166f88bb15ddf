"""What the engine and the solvers agree on: a matrix cut into panels, and sweeps over them.

One side of the matrix is *split* among the panels and the other is *whole* in each. A solver sees
the matrix as A, of shape whole x split: the field itself if its cells are split, and the field's
plain transpose if its samples are.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpupca.backend import Array, Device


@dataclass(frozen=True)
class Panel:
    """Some columns of A: decoded, prepared, weighted and on the device. Never modify them."""

    device: Device
    values: Array
    """whole x part, with zeros where a value is missing."""
    index: Array
    """Where its columns lie on the split side: a slice, or indices on the device."""
    observed: Array | None = None
    """Booleans that broadcast to `values`; None if nothing is missing."""
    place: tuple[int, int] = (0, 1)
    """Its first index on the split side, and that side's length."""


class Rows(NamedTuple):
    """Output with a row for each of the panel's columns, which the sweep puts in place."""

    values: Array


class Product(NamedTuple):
    """Output left @ right, which the sweep sums without forming it for each panel."""

    left: Array
    right: Array


class Into(NamedTuple):
    """Output to add to some rows of a sum that has `length` rows."""

    length: int
    rows: np.ndarray
    values: Array


class Stacked(NamedTuple):
    """Output whose columns are all kept. The sweep returns a list of arrays that hold them."""

    values: Array


class Gram(NamedTuple):
    """Output values @ valuesᴴ, multiplied in `dtype` and summed in double precision."""

    values: Array
    dtype: np.dtype


PanelFunction = Callable[..., tuple[Any, ...]]
"""(panel, *arguments) -> outputs. An output that is a plain array is summed in double precision."""


class GapsFound(Exception):
    """The first sweep met missing values that move, and the solver needs a complete matrix."""


def in_range(squares: float, dtype: np.dtype) -> bool:
    """Whether a matrix with this sum of squares has fourth powers that `dtype` can hold.

    False for NaN and infinity too.
    """
    limit = 1e18 if np.finfo(dtype).bits == 32 else 1e60
    return bool(1 / limit < squares < limit)


def range_gain(squares: float, dtype: np.dtype) -> float:
    """A factor that brings the matrix `in_range`. As a power of two, it changes no digit."""
    return (
        2.0 ** -round(math.log2(squares) / 2) if squares and not in_range(squares, dtype) else 1.0
    )


class Shape(NamedTuple):
    """A way to cut the matrix, which a solver is asked to price."""

    whole: int
    split: int
    itemsize: int
    cells_are_split: bool
    panels: int = 1
    """About how many there would be, if they are small enough to stay in a CPU's cache."""
    on_gpu: bool = False
    may_stack: bool = False
    """Whether `Stacked` outputs stay where they are made: not sent, and not saved."""


@dataclass(frozen=True)
class Demand:
    """What one way to solve a problem asks of the engine."""

    solver: str
    passes: int
    flops: float
    """Operations on each value of the matrix, in all passes together."""
    shared_bytes: int = 0
    lane_bytes: int = 0
    """Memory that each thread needs besides its panel."""
    panel_copies: float = 0
    """Temporaries of each thread, in units of a panel."""
    serial_flops: float = 0
    """Operations between the passes."""
    block: int = 1
    """How many vectors a pass multiplies."""
    depth: int = 0
    """How many blocks the memory holds."""
    sketch: int = 0
    """The width of a random sketch to start from, if any."""
    group: int = 0
    """How many neighbouring columns are compressed together to refine that start, if any."""
    rough: bool = False
    """Whether the iterations before the last pass use `Device.rough_products`."""

    def operations(self, values: int) -> float:
        return self.flops * values + self.serial_flops


Pricing = Callable[[Shape], list[Demand]]


class Sweepable(Protocol):
    device: Device
    """Where a sweep's outputs arrive."""
    dtype: np.dtype

    @property
    def cells_are_split(self) -> bool: ...

    @property
    def whole(self) -> int:
        """The length of the whole side."""

    @property
    def squared_norm(self) -> float:
        """The sum of |A|², known after the first sweep."""

    @property
    def rank_limit(self) -> int:
        """The largest rank that the shape allows, final after the first sweep."""

    def cheapest(self, price: Pricing) -> Demand | None:
        """The fastest of some ways to go on; None if none fits in memory."""

    def adopt(self, price: Pricing) -> Demand:
        """Plan for the fastest of some ways to go on. This may change which side is split."""

    def random(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Random vectors on the whole side, drawn on the host."""

    def sweep(self, function: PanelFunction, *arguments: Any) -> tuple[Any, ...]:
        """Run `function` on every panel and merge its outputs in a fixed order: one pass.

        Arrays among the arguments reach the function on the panel's device.
        """
