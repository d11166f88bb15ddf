"""A small array in memory, for a solver to sweep with no engine behind it."""

from typing import Any

import numpy as np

from gpupca.backend import CPU
from gpupca.seam import Demand, Gram, Panel, PanelFunction, Pricing, Product, Rows, Shape


class DenseMatrix:
    """One panel of samples x cells, with NaN for missing values. Implements `seam.Sweepable`."""

    device = CPU

    def __init__(
        self, values: np.ndarray, complete: bool = False, cells_are_split: bool = True
    ) -> None:
        """`complete` values are not copied. Unless `cells_are_split`, A is their transpose."""
        self.cells_are_split = cells_are_split
        values = values if cells_are_split else values.T
        self.panel = Panel(CPU, values, slice(None))
        if not complete:
            observed = ~np.isnan(values)
            self.panel = Panel(CPU, np.where(observed, values, 0), slice(None), observed)
        self.dtype, self.whole, self.rank_limit = values.dtype, len(values), min(values.shape)
        self.squared_norm = float(CPU.column_squares(self.panel.values).sum())

    def cheapest(self, price: Pricing) -> Demand | None:
        return self.adopt(price)

    def adopt(self, price: Pricing) -> Demand:
        split = self.panel.values.shape[1]
        shape = Shape(self.whole, split, self.dtype.itemsize, self.cells_are_split)
        return min(price(shape), key=lambda d: d.operations(self.panel.values.size))

    def random(self, generator: np.random.Generator, count: int) -> np.ndarray:
        return generator.standard_normal((self.whole, count))

    def sweep(self, function: PanelFunction, *arguments: Any) -> tuple[Any, ...]:
        return tuple(map(_evaluated, function(self.panel, *arguments)))


def _evaluated(output: Any) -> Any:
    if isinstance(output, Product):
        return output.left @ output.right
    if isinstance(output, Gram):
        return CPU.gram(output.values.astype(np.result_type(output.dtype, float), copy=False))
    return output.values if isinstance(output, Rows) else output
