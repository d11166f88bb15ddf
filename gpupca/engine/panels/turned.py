"""A coarse copy that is written by samples and read by cells.

A file of whole maps can only be read by samples, and a solver's vectors then lie on the long side.
Turned, the same data needs only short vectors, can be sketched, and has panels that stay in cache.
"""

import numpy as np

from gpupca.backend import Array
from gpupca.backend.cpu import Scratch
from gpupca.engine.merge import as_slice
from gpupca.engine.panels.rounding import Levels, dither_sequence, restore, rounded, ticks_sequence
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
        self._has_data = np.zeros(self.samples, bool)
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

    def write(self, panel: WorkingPanel, scratch: Scratch) -> None:
        """From a panel of samples. Lanes may write theirs at the same time."""
        self._has_data[panel.rows] = True if panel.observed is None else panel.observed[:, 0]
        spans = self.device.spans(len(panel.rows), 2 * panel.values[0].nbytes)
        parts = [self._rounded(panel.values[own], panel.rows[own], scratch) for own in spans]
        # All at once, since a single sample has only a few bytes in each panel of cells.
        for stored, *new in zip((self._codes, self._lowest, self._tick), *parts, strict=True):
            by_sample = np.concatenate(new).reshape(len(panel.rows), len(stored), -1)
            stored[:, as_slice(panel.rows)] = by_sample.swapaxes(0, 1)

    def read(
        self, columns: slice, scratch: Scratch, shift: Array | None, scale: Array | None
    ) -> Array:
        """One panel of (values + shift) x scale, with one of each for every cell."""
        number = columns.start // self.width
        place, group = divmod(number, len(self._codes))
        padded = scratch("batch", (self.samples, self.width), self.dtype)
        short = self._short[number : number + self.samples]
        values = padded[:, : columns.stop - columns.start]
        for rows in self.device.spans(self.samples, padded[0].nbytes):
            levels = Levels(self._lowest[number, rows], self._tick[number, rows])
            codes = self._codes[group, rows]
            restore(codes, place, self.per_byte, short[rows], levels, padded[rows])
            if shift is not None:
                self.device.by_column(np.add, values[rows], shift[columns])
            if scale is not None:
                self.device.by_column(np.multiply, values[rows], scale[columns])
        values[~self._has_data] = 0
        return values

    def _rounded(self, values: Array, rows: np.ndarray, scratch: Scratch) -> tuple[Array, ...]:
        """The bytes, the lowest levels and the ticks of some samples."""
        padded = scratch("span", (len(rows), len(self._lowest) * self.width), self.dtype)
        padded[:, : self.cells], padded[:, self.cells :] = values, values[:, -1:]
        padded = padded.reshape(len(rows), self.per_byte, -1)
        codes, levels = rounded(self.device, padded, self._dither_of_sample[as_slice(rows)])
        return codes, *levels
