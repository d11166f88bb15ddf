"""The one routine that adds up a Gram matrix."""

import numpy as np

from gpupca.backend import Array, Device
from gpupca.backend.cpu import widened
from gpupca.contracts.costs import GRAM_COLUMNS

SMALL = 128
"""Up to this many rows, the result stays in cache, and any width will do."""
LONGEST_SUM = 2**17
"""A longer sum in single precision would cost the fifth digit."""


class GramSum:
    """The sum of values @ valuesᴴ in double precision, from products in `dtype`."""

    def __init__(self, device: Device, dtype: np.dtype) -> None:
        self.device, self.dtype = device, dtype
        self._total: Array | None = None
        self._waiting: Array = None
        self._filled = 0

    def add(self, values: Array) -> None:
        """Some more columns. Narrow pieces wait for others."""
        device, (rows, width) = self.device, values.shape
        ready = values.dtype == self.dtype
        if not (device.is_gpu or rows <= SMALL or (ready and width >= min(2 * rows, GRAM_COLUMNS))):
            self._gather(values)
        elif ready and width <= LONGEST_SUM and values.nbytes <= 2 * device.panel_bytes:
            self._multiply(values)
        else:
            step = max(GRAM_COLUMNS, device.span_bytes // (rows * self.dtype.itemsize))
            for start in range(0, width, step):
                self._multiply(values[:, start : start + step].astype(self.dtype, copy=False))

    def total(self) -> Array:
        if self._filled:
            self._multiply(self._waiting[:, : self._filled])
        self._waiting, self._filled = None, 0
        return self._total

    def _gather(self, values: Array) -> None:
        if self._waiting is None:
            order = "C" if values.strides[0] >= values.strides[1] else "F"
            self._waiting = self.device.xp.empty((len(values), GRAM_COLUMNS), self.dtype, order)
        while count := min(values.shape[1], GRAM_COLUMNS - self._filled):
            self._waiting[:, self._filled : self._filled + count] = values[:, :count]
            values, self._filled = values[:, count:], self._filled + count
            if self._filled == GRAM_COLUMNS:
                self._multiply(self._waiting)
                self._filled = 0

    def _multiply(self, values: Array) -> None:
        product = self.device.gram(values)
        if self._total is None:
            self._total = product.astype(widened(product.dtype), copy=False)
        else:
            self._total += product
