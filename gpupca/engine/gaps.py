"""A matrix whose gaps are filled from a low-rank model, panel by panel."""

from dataclasses import dataclass, replace
from typing import Any

from gpupca.backend import Array
from gpupca.engine.matrix import Matrix
from gpupca.seam import Demand, Panel, PanelFunction, Pricing, Shape


@dataclass
class Filled:
    """Stands in for `matrix`: observed values as they are, and by_sample @ by_cellᵀ in the gaps."""

    matrix: Matrix
    by_sample: Array
    """samples x terms; zeros for samples that are left out."""
    by_cell: Array
    """cells x terms. The factors carry the matrix's gain."""
    offset: Array | None = None
    """For each cell, a mean to take from the observed values."""
    squared_norm: float = 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.matrix, name)

    def cheapest(self, price: Pricing) -> Demand | None:
        return self.matrix.cheapest(self._dearer(price))

    def adopt(self, price: Pricing) -> Demand:
        return self.matrix.adopt(self._dearer(price))

    def sweep(self, function: PanelFunction, *arguments: Any) -> tuple[Any, ...]:
        matrix = self.matrix
        factors = (matrix.device.put(f, matrix.dtype) for f in (self.by_sample, self.by_cell))
        whole, split = matrix.to_whole(*factors)
        offset = None
        if self.offset is not None:
            offset = matrix.to_whole(None, matrix.device.put(self.offset, matrix.dtype))
            offset = offset[matrix.cells_are_split]
        return matrix.sweep(
            _on_filled, function, whole, split, offset, matrix.cells_are_split, *arguments
        )

    def _dearer(self, price: Pricing) -> Pricing:
        terms = self.by_cell.shape[1]

        def with_filling(shape: Shape) -> list[Demand]:
            held = 3 * (terms + 1) * (shape.whole + shape.split) * shape.itemsize
            demands = []
            for own in price(shape):
                flops, shared = own.flops + own.passes * (2 * terms + 40), own.shared_bytes + held
                demands.append(
                    replace(
                        own, flops=flops, shared_bytes=shared, panel_copies=own.panel_copies + 1.5
                    )
                )
            return demands

        return with_filling


def modelled(panel: Panel, whole: Array, split: Array) -> Array:
    """The model's values on the panel, in the panel's memory order."""
    if panel.values.strides[0] >= panel.values.strides[1]:
        return whole @ split[panel.index].T
    return (split[panel.index] @ whole.T).T


def of_cells(panel: Panel, by_cell: Array, cells_are_split: bool) -> Array:
    """A value for each cell, shaped to broadcast against the panel."""
    return by_cell[panel.index][None, :] if cells_are_split else by_cell[:, None]


def _on_filled(
    panel: Panel,
    function: PanelFunction,
    whole: Array,
    split: Array,
    offset: Array | None,
    cells_are_split: bool,
    *arguments: Any,
) -> tuple[Any, ...]:
    values = (
        panel.values if offset is None else panel.values - of_cells(panel, offset, cells_are_split)
    )
    if panel.observed is not None:
        values = panel.device.xp.where(panel.observed, values, modelled(panel, whole, split))
    return function(replace(panel, values=values), *arguments)
