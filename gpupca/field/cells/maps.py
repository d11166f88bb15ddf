"""What a result keeps of a map of the cells, so that it can be repeated on other data."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpupca.field.labels import Grid
from gpupca.field.steps import Step


@dataclass(frozen=True, eq=False)
class CellMap:
    kind: Literal["mean", "remove_mean", "regridded"]
    grid: Grid
    """The cells before it."""
    over: tuple[str, ...]
    """The dimensions of `grid` along which it combines cells."""
    weights: np.ndarray
    """What each cell counts with, and 0 if it is masked. It broadcasts to the grid's shape."""
    earlier: tuple[Step, ...] = ()
    """The steps that were called before it."""
    standardizing: np.ndarray | None = None
    """2 x cells: the level to subtract first, and then the factor, once they are fitted."""
    means: np.ndarray | None = None
    """input samples x series: what `remove_mean` took from the fitted data, if that is kept."""
    cells: np.ndarray | None = None
    """To undo `standardizing`: the numbers in `grid` of the cells that were selected afterwards."""

    def __str__(self) -> str:
        mean = f"mean over {' and '.join(self.over)}"
        return {"mean": mean, "remove_mean": f"{mean} removed"}.get(self.kind, self.kind)

    @property
    def standardizes(self) -> bool:
        return any(step.scales_cells for step in self.earlier)

    def series_of_cells(self, grid: Grid) -> np.ndarray:
        """For each cell of the fit's `grid`, its column in `means`."""
        shape = [1 if dim in self.over else size for dim, size in grid.sizes.items()]
        return np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), grid.shape).reshape(-1)


def compact(values: np.ndarray) -> np.ndarray:
    """With a single entry along each axis on which the values do not change."""
    for axis in range(values.ndim):
        first = values.take([0], axis)
        if (values == first).all():
            values = first
    return values
