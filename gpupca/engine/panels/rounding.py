"""Numbers rounded to a few bits each, for the coarse copies on which a solver can iterate.

Each run of neighbouring values is rounded to a few even levels between its least and its greatest.
A random number is added before the rounding and taken off after it (subtractive dither: Schuchman,
IEEE Transactions on Communication Technology 12, 1964). The errors are then independent of the data
and of each other, so they average out in products: the more, the larger the field.

A byte holds `per_byte` values, as digits whose base is the count of levels. The random number is
taken off in whole *ticks*, 256 of which span all levels, since sums of bytes are the fastest.
What that leaves of it is small, and has no bias either.
"""

from typing import NamedTuple

import numpy as np

from gpupca.backend import Array, Device
from gpupca.contracts.costs import COARSE_LEVELS
from gpupca.engine.planning.plan import COARSE_RUN
from gpupca.field.working import DeviceConstants

MOST_DITHER = 0.999
"""Round-off must not lift the greatest value beyond the last level."""
FEWEST_USEFUL_LEVELS, LEAST_MAGNIFICATION = 4, 3
"""Errors may be magnified until they are those of that many levels, and always by that much."""


class Levels(NamedTuple):
    """Of each run: what no ticks stand for, and the size of one."""

    lowest: Array
    tick: Array


def dither_sequence(constants: DeviceConstants, length: int) -> Array:
    """At least that many numbers from 0 up to 1, which are the same whenever they are asked for."""

    def make() -> Array:
        numbers = np.random.default_rng(0).random(length, np.float32)
        numbers *= MOST_DITHER
        return constants.device.put(numbers)

    return constants.shared(("dither", length), make)


def ticks_sequence(constants: DeviceConstants, length: int, per_byte: int) -> Array:
    """For each number of the dither, the ticks by which it falls short of the next level."""

    def make() -> Array:
        ticks = _ticks_in_a_step(per_byte)
        return ticks - 1 - (dither_sequence(constants, length) * ticks).astype(np.uint8)

    return constants.shared(("ticks", length, per_byte), make)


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
    tick = step / _ticks_in_a_step(values.shape[1])
    # `restore_heights` adds ticks, which are this much on average.
    return codes, Levels(least - (step - tick) / 2, tick)


def restore_heights(
    codes: Array, place: int, per_byte: int, short: Array, tick: Array, out: Array
) -> None:
    """Write to `out` how far above its run's lowest level each byte's digit at `place` lies.

    `short` is their part of the `ticks_sequence`.
    """
    count = COARSE_LEVELS[per_byte]
    digits = codes
    if later := per_byte - 1 - place:
        digits = digits // np.uint8(count**later)
    # The product drops the earlier digits by itself if the count of levels divides 256.
    if place and 256 % count:
        # NumPy's remainder is not vectorised.
        digits = digits - digits // np.uint8(count) * np.uint8(count)
    ticks = digits * np.uint8(_ticks_in_a_step(per_byte))
    ticks += short
    out[...] = ticks
    runs = out.reshape(-1, COARSE_RUN)
    runs *= tick.reshape(-1, 1)


def survives_scaling(deviations: np.ndarray, scale: np.ndarray, per_byte: int) -> bool:
    """Whether a copy of cells with these standard deviations is still of use once they are scaled.

    A cell's rounding errors follow the widest cell of its run, so standardizing a quiet cell
    magnifies them. Fourth powers let a single such cell count, which could pass for a mode.
    """
    starts = np.arange(0, len(deviations), COARSE_RUN)
    widest = np.maximum.reduceat(deviations, starts).repeat(COARSE_RUN)[: len(deviations)]
    errors, signal = (np.sum((own * scale) ** 4) ** 0.25 for own in (widest, deviations))
    allowed = max(LEAST_MAGNIFICATION, COARSE_LEVELS[per_byte] / FEWEST_USEFUL_LEVELS)
    return bool(errors <= allowed * signal)


def _ticks_in_a_step(per_byte: int) -> int:
    return 256 // COARSE_LEVELS[per_byte]
