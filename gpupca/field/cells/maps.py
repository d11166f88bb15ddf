"""What a result keeps of a map of the cells, so that it can be repeated on other data."""

import math
from dataclasses import dataclass, replace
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
    covered: np.ndarray | None = None
    """Which cells of `grid` held data in the fit. A mean of other cells has another climate."""

    def __str__(self) -> str:
        mean = f"mean over {' and '.join(self.over)}"
        return {"mean": mean, "remove_mean": f"{mean} removed"}.get(self.kind, self.kind)

    @property
    def standardizes(self) -> bool:
        return any(step.scales_cells for step in self.earlier)

    def on_covered_cells(self) -> "CellMap":
        """For other data, whose mean must not count cells that the fit lacked."""
        if self.covered is None:
            return self
        return replace(self, weights=compact(self.weights * self.covered.reshape(self.grid.shape)))

    def lacking(self, covered: np.ndarray) -> float:
        """The largest share of a mean's weight that lies in the fit's cells and not in those."""
        if self.covered is None:
            return 0.0
        axes = tuple(self.grid.dims.index(dim) for dim in self.over)
        ours, theirs = (cells.reshape(self.grid.shape) for cells in (self.covered, covered))
        whole = (self.weights * ours).sum(axis=axes)
        kept = (self.weights * (ours & theirs)).sum(axis=axes)
        # Where nothing is kept there is no mean, and so no wrong one.
        return float(np.max(1 - kept[kept > 0] / whole[kept > 0], initial=0))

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
