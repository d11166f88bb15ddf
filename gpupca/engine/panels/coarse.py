"""A coarse copy of one panel."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gpupca.backend import Array
from gpupca.backend.cpu import Scratch
from gpupca.engine.panels.rounding import dither_sequence, restore_heights, rounded, ticks_sequence
from gpupca.engine.planning.plan import COARSE_RUN
from gpupca.field.working import DeviceConstants

DITHER_OFFSETS, SCRAMBLER = 65_521, 40_507
"""Two primes, by which spans take their random numbers from different places in one sequence."""
MOST_SPAN_BYTES = 32 << 20
"""Each lane takes a few times this for temporaries and the dither, which no plan counts."""


class CoarseValues:
    def __init__(
        self,
        constants: DeviceConstants,
        values: Array,
        weights: Array | None,
        per_byte: int,
        seed: int,
        scratch: Scratch,
    ) -> None:
        """Of the values times any `weights`, which have one entry for each column."""
        self.device, self._constants, self._seed = constants.device, constants, seed
        self.shape, self.dtype, self.real = values.shape, values.dtype, constants.real
        self.per_byte, xp = per_byte, self.device.xp
        self._width = values.shape[1] * self.dtype.itemsize // self.real.itemsize
        total = sum(runs.stop - runs.start for _, runs in self._spans())
        self._codes = xp.empty((total // per_byte, COARSE_RUN), np.uint8)
        self._lowest, self._tick = xp.empty((2, total), self.real)
        for rows, runs in self._spans():
            dither = self._part(partial(dither_sequence, constants), runs)
            span = scratch("span", (dither.size,), self.real)
            own, size = values[rows], len(values[rows]) * self._width
            weighted = span[:size].view(self.dtype).reshape(own.shape)
            xp.multiply(own, 1 if weights is None else weights, out=weighted)
            span[size:] = span[size - 1]
            codes, levels = rounded(self.device, span.reshape(1, per_byte, -1), dither)
            self._codes_of(runs)[...] = codes[0]
            self._lowest[runs], self._tick[runs] = levels

    def decoded(self, scratch: Scratch, shift: Array | None, scale: Array | None) -> Array:
        """(values + shift) x scale, with one of each for every column."""
        xp, per_byte = self.device.xp, self.per_byte
        size = self.shape[0] * self._width
        # A span's padding spills into the next, which is written after it.
        flat = scratch("batch", (size + COARSE_RUN * per_byte,), self.real)
        values = flat[:size].view(self.dtype).reshape(self.shape)
        sequence = partial(ticks_sequence, self._constants, per_byte=per_byte)
        for rows, runs in self._spans():
            codes, short = self._codes_of(runs), self._part(sequence, runs)
            span = flat[rows.start * self._width :][: short.size].reshape(short.shape)
            for place, tick in enumerate(self._tick[runs].reshape(per_byte, -1)):
                restore_heights(codes, place, per_byte, short[place], tick, span[place])
            by_run = span.reshape(-1, COARSE_RUN)
            by_run += self._lowest[runs, None]
            if shift is not None:
                self.device.by_column(xp.add, values[rows], shift)
            if scale is not None:
                self.device.by_column(xp.multiply, values[rows], scale)
        return values

    def _spans(self) -> Iterator[tuple[slice, slice]]:
        """Some rows that stay in cache, and the runs that they fill."""
        span_bytes = min(self.device.span_bytes // 2, MOST_SPAN_BYTES)
        step, first = max(1, span_bytes // (self._width * self.real.itemsize)), 0
        for start in range(0, self.shape[0], step):
            size = min(step, self.shape[0] - start) * self._width
            runs = math.ceil(size / COARSE_RUN / self.per_byte) * self.per_byte
            yield slice(start, start + step), slice(first, first + runs)
            first += runs

    def _part(self, sequence: Callable[[int], Array], runs: slice) -> Array:
        """What some runs take of the dither, or of its ticks."""
        size = (runs.stop - runs.start) * COARSE_RUN
        numbers = sequence(DITHER_OFFSETS + (1 << size.bit_length()))
        offset = (self._seed * SCRAMBLER + runs.start) * SCRAMBLER % DITHER_OFFSETS
        return numbers[offset : offset + size].reshape(self.per_byte, -1)

    def _codes_of(self, runs: slice) -> Array:
        return self._codes[runs.start // self.per_byte : runs.stop // self.per_byte].reshape(-1)
