"""Numbers rounded to a few bits each, for the coarse copies on which a solver can iterate.

Each run of neighbouring values is rounded to a few even levels between its least and its greatest.
A random number is added before the rounding and taken off after it (subtractive dither: Schuchman,
IEEE Transactions on Communication Technology 12, 1964). The errors are then independent of the data
and of each other, so they average out in products: the more, the larger the field.

A byte holds `per_byte` values, as digits whose base is the count of levels.
"""

from typing import NamedTuple

import numpy as np

from gpupca.backend import Array, Device
from gpupca.engine.planning.plan import COARSE_LEVELS, COARSE_RUN
from gpupca.field.working import DeviceConstants

MOST_DITHER = 0.999
"""Round-off must not lift the greatest value beyond the last level."""


class Levels(NamedTuple):
    """Of each run: what the digit 0 stands for, and the distance to the next."""

    lowest: Array
    step: Array


def dither_sequence(constants: DeviceConstants, length: int) -> Array:
    """At least that many numbers from 0 up to 1, which are the same whenever they are asked for."""

    def make() -> Array:
        numbers = np.random.default_rng(0).random(length, np.float32)
        numbers *= MOST_DITHER
        return constants.device.put(numbers)

    return constants.shared(("dither", length), make)


def rounded(device: Device, values: Array, dither: Array) -> tuple[Array, Levels]:
    """The bytes and the levels for `values`, which it consumes.

    `values` and `dither` are lines x per_byte x length, and the bytes are lines x length.
    """
    count = COARSE_LEVELS[values.shape[1]]
    runs = values.reshape(-1, COARSE_RUN)
    least, greatest = device.row_extremes(runs)
    step = (greatest - least) / (count - 1)
    runs -= least[:, None]
    runs *= 1 / step[:, None].clip(np.finfo(values.dtype).tiny, None)
    values += dither
    digits = values.astype(np.uint8)
    codes = digits[:, 0]
    for place in range(1, values.shape[1]):
        codes = codes * np.uint8(count) + digits[:, place]
    # The cast rounds down, by half a step on average.
    return codes, Levels(least + step / 2, step)


def restore(
    codes: Array, place: int, per_byte: int, dither: Array, levels: Levels, out: Array
) -> None:
    """Write to `out` the values that the digit at `place` in each byte stands for."""
    count = COARSE_LEVELS[per_byte]
    digits = codes
    if later := per_byte - 1 - place:
        digits = digits // np.uint8(count**later)
    if place:
        # NumPy's remainder is not vectorised.
        digits = digits - digits // np.uint8(count) * np.uint8(count)
    out[...] = digits
    out -= dither
    runs = out.reshape(-1, COARSE_RUN)
    runs *= levels.step.reshape(-1, 1)
    runs += levels.lowest.reshape(-1, 1)
