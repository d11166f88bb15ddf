"""All that a solver knows of a matrix."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from gpupca.backend import Array, Device
from gpupca.contracts.costs import Demand, Pricing
from gpupca.contracts.panel import PanelFunction


class Normal(NamedTuple):
    """The products of A with a block of vectors Q."""

    image: Array
    """A Aᴴ Q."""
    halfway: Array = None
    """Aᴴ Q; None unless it was to be kept."""


class Operator(Protocol):
    """A matrix of samples x cells in true units, turned so that its products are cheap.

    One side is *whole* in every panel and the other is *split* among them. The solver's matrix A
    is whole x split: the data if `cells_are_split`, and otherwise its plain transpose. The
    solver's vectors lie on the whole side. No attribute or property takes a pass.
    """

    @property
    def device(self) -> Device: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def cells_are_split(self) -> bool: ...

    @property
    def size(self) -> int:
        """The length of the whole side."""

    @property
    def rank_limit(self) -> int:
        """The largest rank that the shape allows. The first product may lower it."""

    @property
    def has_gaps(self) -> bool:
        """Whether the products so far have met gaps, and taken them for zeros."""

    def cheapest(self, price: Pricing) -> Demand | None:
        """The fastest of some ways to go on; None if none fits in memory."""

    def adopt(self, price: Pricing) -> Demand:
        """Get ready for the fastest of some ways to go on. This may change the split side."""

    def normal(self, block: Array, keep: bool = False, rough: bool = False) -> Normal:
        """`keep` asks for the halfway product too, and `rough` allows `Device.rough_products`."""

    def gram(self, dtype: np.dtype) -> Array:
        """A Aᴴ in double precision, from products in `dtype` or better."""

    def squared_norm(self) -> float:
        """The sum of |A|². It is cheapest after the first product."""

    def random(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Random vectors, drawn on the host so that all devices agree on a seed."""

    def sides(self, whole: Array, split: Array) -> tuple[Array, Array]:
        """Thin arrays on the two sides, as one with a row for each sample and one for each cell."""

    def present(self) -> tuple[np.ndarray, np.ndarray]:
        """Which samples and which cells hold data."""


class SweptOperator(Operator, Protocol):
    """An operator whose values exist, so that a solver can look at them."""

    @property
    def split_length(self) -> int: ...

    def on_whole_side(self, by_cell: np.ndarray) -> np.ndarray:
        """The rows of `by_cell` that the solver's vectors have, where the samples are split."""

    def coarse(self) -> "SweptOperator":
        """The coarse copy, once a demand for one is adopted. Its norm is only near the true one.

        If that demand is `turned`, this is the transpose: its split side is our whole side.
        """

    def release(self) -> None:
        """Free the panels and any copy. A later pass would read them again."""

    def take_preview(self) -> Array | None:
        """The one output of the adopted demand's `preview`, if that has run. Only once."""

    def sweep(self, function: PanelFunction, *arguments: Any) -> tuple[Any, ...]:
        """Run `function` on every panel and merge its outputs: one pass.

        The panels are turned like A, so their `samples` and `cells` are its rows and columns.
        """


def in_range(squares: float, dtype: np.dtype) -> bool:
    """Whether a matrix with this sum of squares has fourth powers that `dtype` can hold.

    False for NaN and infinity too.
    """
    limit = 1e18 if np.finfo(dtype).bits == 32 else 1e60
    return bool(1 / limit < squares < limit)


def can_square(squares: float, dtype: np.dtype) -> bool:
    """Whether A Aᴴ Q for such a matrix neither overflows in `dtype` nor loses digits."""
    number = np.finfo(dtype)
    return not squares or float(number.tiny) / float(number.eps) ** 3 < squares < number.max / 100
