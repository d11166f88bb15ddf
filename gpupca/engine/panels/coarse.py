"""A coarse copy of a panel, with a few bits for each value, on which a solver can iterate.

Each run of neighbouring values is rounded to a few even levels between its least and its greatest.
A random number is added before the rounding and taken off after it (subtractive dither: Schuchman,
IEEE Transactions on Communication Technology 12, 1964). The errors are then independent of the data
and of each other, so they average out in products: the more, the larger the field.
"""

import math
from collections.abc import Iterator

import numpy as np

from gpupca.backend import Array
from gpupca.backend.cpu import Scratch
from gpupca.engine.planning.plan import COARSE_LEVELS, COARSE_RUN
from gpupca.field.working import DeviceConstants

DITHER_OFFSETS, SCRAMBLER = 65_521, 40_507
"""Two primes, by which spans take their random numbers from different places in one sequence."""
MOST_DITHER = 0.999
"""Round-off must not lift the greatest value beyond the last level."""
MOST_SPAN_BYTES = 32 << 20
"""Each lane takes a few times this for temporaries and the dither, which no plan counts."""


class CoarseValues:
    """`per_byte` values in each byte, as digits whose base is the count of levels."""

    def __init__(
        self, constants: DeviceConstants, values: Array, per_byte: int, seed: int, scratch: Scratch
    ) -> None:
        self.device, self._constants, self._seed = constants.device, constants, seed
        self.shape, self.dtype, self.real = values.shape, values.dtype, constants.real
        self.per_byte, self.levels = per_byte, COARSE_LEVELS[per_byte]
        numbers = self.device.xp.ascontiguousarray(values).view(self.real)
        self._width = numbers.shape[1]
        runs = sum(runs for _, runs in self._spans())
        self._codes = self.device.xp.empty(runs * COARSE_RUN // per_byte, np.uint8)
        self._lows, self._steps = self.device.xp.empty((2, runs, 1), self.real)
        first = 0
        for rows, runs in self._spans():
            span = scratch("span", (runs * COARSE_RUN,), self.real)
            own = numbers[rows].reshape(-1)
            span[: own.size], span[own.size :] = own, own[-1]
            self._encode(span.reshape(runs, -1), first)
            first += runs

    def decoded(self, scratch: Scratch, shift: Array | None, scale: Array | None) -> Array:
        """(values + shift) x scale, with one of each for every column."""
        xp, first = self.device.xp, 0
        size = self.shape[0] * self._width
        # A span's padding spills into the next, which is written after it.
        flat = scratch("batch", (size + COARSE_RUN * self.per_byte,), self.real)
        values = flat[:size].view(self.dtype).reshape(self.shape)
        for rows, runs in self._spans():
            span = flat[rows.start * self._width :][: runs * COARSE_RUN]
            self._decode(span.reshape(runs, -1), first)
            first += runs
            if shift is not None:
                self.device.by_column(xp.add, values[rows], shift)
            if scale is not None:
                self.device.by_column(xp.multiply, values[rows], scale)
        return values

    def _spans(self) -> Iterator[tuple[slice, int]]:
        """Some rows that stay in cache, and how many runs they fill."""
        span_bytes = min(self.device.span_bytes // 2, MOST_SPAN_BYTES)
        step = max(1, span_bytes // (self._width * self.real.itemsize))
        for start in range(0, self.shape[0], step):
            size = min(step, self.shape[0] - start) * self._width
            runs = math.ceil(size / COARSE_RUN / self.per_byte) * self.per_byte
            yield slice(start, start + step), runs

    def _encode(self, span: Array, first: int) -> None:
        lows, steps, codes = self._part(first, len(span))
        lows[...] = span.min(axis=1, keepdims=True)
        steps[...] = (span.max(axis=1, keepdims=True) - lows) / (self.levels - 1)
        span -= lows
        span *= 1 / steps.clip(np.finfo(self.real).tiny, None)
        span += self._dither(span, first)
        digits = span.astype(np.uint8).reshape(self.per_byte, -1)
        codes[...] = digits[0]
        for digit in digits[1:]:
            codes *= np.uint8(self.levels)
            codes += digit

    def _decode(self, span: Array, first: int) -> None:
        lows, steps, codes = self._part(first, len(span))
        digits = span.reshape(self.per_byte, -1)
        for place in range(self.per_byte - 1, 0, -1):
            higher = codes // np.uint8(self.levels)
            digits[place] = codes - higher * np.uint8(self.levels)
            codes = higher
        digits[0] = codes
        span -= self._dither(span, first)
        span *= steps
        span += lows + steps / 2

    def _dither(self, span: Array, first: int) -> Array:
        """Numbers from 0 up to 1, which are the same whenever this span asks."""
        length = DITHER_OFFSETS + (1 << span.size.bit_length())

        def make() -> Array:
            numbers = np.random.default_rng(0).random(length, np.float32)
            numbers *= MOST_DITHER
            return self.device.put(numbers)

        offset = (self._seed * SCRAMBLER + first) * SCRAMBLER % DITHER_OFFSETS
        numbers = self._constants.shared(("dither", length), make)
        return numbers[offset : offset + span.size].reshape(span.shape)

    def _part(self, first: int, runs: int) -> tuple[Array, Array, Array]:
        own, start = slice(first, first + runs), first * COARSE_RUN // self.per_byte
        codes = self._codes[start : start + runs * COARSE_RUN // self.per_byte]
        return self._lows[own], self._steps[own], codes
