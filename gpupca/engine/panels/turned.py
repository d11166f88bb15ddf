"""A coarse copy that is written by samples and read by cells.

A file of whole maps can only be read by samples, and a solver's vectors then lie on the long side.
Turned, the same data needs only short vectors, can be sketched, and has panels that stay in cache.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpupca.backend import Array, Device
from gpupca.backend.cpu import Scratch
from gpupca.contracts.panel import Product, SumOf
from gpupca.engine.merge import as_slice
from gpupca.engine.panels.rounding import dither_sequence, restore_heights, rounded, ticks_sequence
from gpupca.engine.planning.plan import COARSE_RUN, turned_panels
from gpupca.field.working import DeviceConstants, WorkingPanel


class TurnedCopy:
    """Of real numbers, on the host. It is stored as panels of whole series, `width` cells each."""

    def __init__(
        self, constants: DeviceConstants, shape: tuple[int, int], width: int, per_byte: int
    ) -> None:
        self.device, self.dtype = constants.device, constants.dtype
        (self.samples, self.cells), self.width, self.per_byte = shape, width, per_byte
        panels = turned_panels(self.cells, width, per_byte)
        self._codes = np.empty((panels // per_byte, self.samples, width), np.uint8)
        levels = (2, panels, self.samples, width // COARSE_RUN)
        self._lowest, self._tick = np.empty(levels, self.dtype)
        self._has_data = np.zeros(self.samples, self.dtype)
        self._runs_of_cells = np.eye(width // COARSE_RUN, dtype=self.dtype).repeat(COARSE_RUN, 1)
        # Each sample starts one panel later in the sequence, so a panel's numbers are a run of it.
        length = (self.samples + panels) * width
        sequence = dither_sequence(constants, length)
        self._short = ticks_sequence(constants, length, per_byte).reshape(-1, width)
        windows = np.lib.stride_tricks.sliding_window_view(sequence, panels * width)
        self._dither_of_sample = windows[::width].reshape(-1, per_byte, panels * width // per_byte)

    @property
    def columns(self) -> list[slice]:
        """Of each panel."""
        starts = range(0, self.cells, self.width)
        return [slice(start, min(start + self.width, self.cells)) for start in starts]

    def write(self, panel: WorkingPanel, weights: Array | None, scratch: Scratch) -> None:
        """From a panel of samples, times any `weights` of its cells. Lanes may write at once."""
        self._has_data[panel.rows] = True if panel.observed is None else panel.observed[:, 0]
        spans = self.device.spans(len(panel.rows), panel.values[0].nbytes)
        parts = [
            self._rounded(panel.values[own], panel.rows[own], weights, scratch) for own in spans
        ]
        # All at once, since a single sample has only a few bytes in each panel of cells.
        for stored, *new in zip((self._codes, self._lowest, self._tick), *parts, strict=True):
            by_sample = np.concatenate(new).reshape(len(panel.rows), len(stored), -1)
            stored[:, as_slice(panel.rows)] = by_sample.swapaxes(0, 1)

    def read(
        self, columns: slice, scratch: Scratch, shift: Array | None, scale: Array | None
    ) -> "TurnedPanel":
        """One panel of (values + shift) x scale, with one of each for every cell."""
        number, count = columns.start // self.width, columns.stop - columns.start
        place, group = divmod(number, len(self._codes))
        heights = scratch("batch", (self.samples, self.width), self.dtype)
        short = self._short[number : number + self.samples]
        codes, tick = self._codes[group], self._tick[number]
        # The temporaries have a byte for each value.
        for own in self.device.spans(self.samples, self.width):
            restore_heights(codes[own], place, self.per_byte, short[own], tick[own], heights[own])
        by_sample, by_cell = self._lowest[number], self._runs_of_cells[:, :count]
        if shift is not None:
            # A sample without data has heights and lowest levels of 0, and must stay so.
            by_sample = np.column_stack([by_sample, self._has_data])
            by_cell = np.vstack([by_cell, shift[columns]])
        floor, cells = Product(by_sample, by_cell), np.arange(columns.start, columns.stop)
        own_scale = None if scale is None else scale[columns]
        return TurnedPanel(self.device, heights[:, :count], floor, own_scale, cells)

    def _rounded(
        self, values: Array, rows: np.ndarray, weights: Array | None, scratch: Scratch
    ) -> tuple[Array, ...]:
        """The bytes, the lowest levels and the ticks of some samples."""
        padded = scratch("span", (len(rows), len(self._lowest) * self.width), self.dtype)
        np.multiply(values, 1 if weights is None else weights, out=padded[:, : self.cells])
        padded[:, self.cells :] = padded[:, self.cells - 1, None]
        padded = padded.reshape(len(rows), self.per_byte, -1)
        codes, levels = rounded(self.device, padded, self._dither_of_sample[as_slice(rows)])
        return codes, *levels


@dataclass
class TurnedPanel:
    """Acts as a `Panel` whose values are (heights + floor) x scale.

    The floor has a low rank: each run's lowest levels, and the cells' shift. Products apply it and
    the scale to their thin factors, which saves half the decoding.
    """

    device: Device
    heights: Array
    floor: Product
    scale: Array | None
    cells: np.ndarray
    observed = None

    @property
    def samples(self) -> np.ndarray:
        return np.arange(len(self.heights))

    @cached_property
    def values(self) -> Array:
        """To save memory the heights become these, after which the floor is 0 and the scale 1."""
        self.device.add_product(self.heights, *self.floor)
        if self.scale is not None:
            self.device.by_column(np.multiply, self.heights, self.scale)
        self.floor = self.floor._replace(right=np.zeros_like(self.floor.right))
        self.scale = None
        return self.heights

    def left_product(self, rows: Array) -> Array:
        product = self.device.left_product(rows, self.heights)
        product += rows @ self.floor.left @ self.floor.right
        return product if self.scale is None else product * self.scale

    def times(self, vectors: Array) -> SumOf:
        if self.scale is not None:
            vectors = vectors * self.scale[:, None]
        of_floor = Product(self.floor.left, self.floor.right @ vectors)
        return SumOf((Product(self.heights, vectors), of_floor))
