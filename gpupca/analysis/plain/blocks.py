"""Centred products with a NumPy array, a cache-sized block at a time and with no copy of it."""

from collections.abc import Iterator
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from gpupca.backend import CPU
from gpupca.backend.cpu import adjoint, widened
from gpupca.backend.parallel import shares, side_by_side

BLOCK_VALUES = 1 << 18
SMALL_MEAN = 0.1
"""A mean whose square is under this share of the variance costs no digit, and so no copy."""
PROBED_ROWS = 256
"""So many estimate the mean."""
SUMMED_ROWS = 4096
"""Sums in single precision must be short, and a Gram product must be long beside its result."""
FEW_COLUMNS, FEWEST_ROWS = 300, 1024
"""A narrower array in double precision goes in blocks that stay in cache, of at least so many."""


class Summed(NamedTuple):
    gram: np.ndarray
    mean: np.ndarray
    strongest: float
    """The largest mean square of a row in any one block."""


def centred(
    values: np.ndarray, dtype: np.dtype, out: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A copy less its mean, and that mean. A large offset costs no digits, and constants give 0."""
    first = values[0].astype(dtype)
    copy = np.subtract(values, first, out=out, dtype=dtype)
    rest = copy.mean(axis=0, dtype=widened(dtype))
    copy -= rest.astype(dtype)
    return copy, first + rest


def shifted_rows(
    values: np.ndarray, shift: np.ndarray | None, dtype: np.dtype, step: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of `step` rows, less `shift`. Each overwrites the last."""
    buffer = np.empty_like(values[:step], dtype)
    if shift is not None and values.shape[1] < 64 and len(values) > step:
        # NumPy broadcasts a short row slowly.
        buffer[...] = shift
        shift = buffer.copy("K")
    for start in range(0, len(values), step):
        rows = slice(start, start + step)
        source = values[rows]
        if shift is None and source.dtype == dtype:
            yield rows, source
            continue
        block = buffer[: len(source)]
        if source.dtype != dtype:
            block[...] = source
            source = block
        if shift is not None:
            np.subtract(source, shift[: len(block)] if shift.ndim > 1 else shift, out=block)
        yield rows, block


def gram_of_columns(values: np.ndarray, center: bool, dtype: np.dtype) -> Summed:
    """Xᵀ conj(X) of the centred values, multiplied in `dtype`, and their mean: in one pass."""
    (length, size), wide = values.shape, widened(dtype)
    shift = None
    if center:
        # An estimate of the mean is enough to keep the digits, and is put right afterwards.
        few = values
        if length > PROBED_ROWS:
            few = values[np.random.default_rng(0).integers(length, size=PROBED_ROWS)]
        rows, mean = centred(few, wide)
        if (len(rows) * abs(mean) ** 2 > SMALL_MEAN * CPU.column_squares(rows)).any():
            shift = mean.astype(dtype)

    step = SUMMED_ROWS
    if dtype == wide and size < FEW_COLUMNS:
        step = max(FEWEST_ROWS, BLOCK_VALUES // size)

    def sums(part: slice) -> tuple[np.ndarray, np.ndarray, float]:
        gram, total, strongest = np.zeros((size, size), wide), np.zeros(size, wide), 0.0
        for _, block in shifted_rows(values[part], shift, dtype, step):
            product = CPU.gram(block.T)
            gram += product
            strongest = max(strongest, float(product.trace().real) / len(block))
            if center:
                total += np.ones(len(block), dtype) @ block
        return gram, total, strongest

    # Each thread has a Gram matrix of its own, which must stay small beside the array.
    parts = shares(length, values.nbytes if length >= 8 * size else 0)
    grams, totals, powers = zip(*side_by_side(sums, parts), strict=True)
    gram, rest = reduce(iadd, grams), sum(totals) / length
    if center:
        gram -= np.outer(length * rest, rest.conj())
    return Summed(gram, rest if shift is None else shift + rest, max(powers))


def projected(
    values: np.ndarray, mean: np.ndarray | None, patterns: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    """(values - mean) @ patternsᴴ, in `dtype`."""
    factor = adjoint(patterns).astype(dtype, copy=False)
    shift = mean.astype(dtype) if mean is not None and _dwarfs(mean, values[:8]) else None
    scores = np.empty((len(values), len(patterns)), dtype)

    def fill(part: slice) -> None:
        step = max(32, min(len(patterns), 512), BLOCK_VALUES // values.shape[1])
        for rows, block in shifted_rows(values[part], shift, dtype, step):
            np.matmul(block, factor, out=scores[part][rows])

    with CPU.active():
        if shift is None and values.dtype == dtype:
            np.matmul(values, factor, out=scores)
        else:
            side_by_side(fill, shares(len(values), values.nbytes))
        if mean is not None:
            scores -= ((mean if shift is None else mean - shift) @ factor).astype(dtype)
    return scores


def _dwarfs(mean: np.ndarray, rows: np.ndarray) -> bool:
    """Whether taking the mean off after a product would cost some cell more than a digit."""
    return bool((abs(mean) > 10 * abs(rows - mean).max(axis=0)).any())


def squares_about_mean(values: np.ndarray) -> float:
    """Those within each tile, and those of the tiles' means about the whole column's."""
    length, size = values.shape
    height = min(length, max(256, BLOCK_VALUES // size))
    tops, width = range(0, length, height), BLOCK_VALUES // height
    corners = [(top, left) for top in tops for left in range(0, size, width)]
    means = np.empty((len(tops), size), widened(values.dtype))

    def within(part: slice) -> float:
        total = 0.0
        for top, left in corners[part]:
            columns = slice(left, left + width)
            tile = values[top : top + height, columns].astype(means.dtype)
            means[top // height, columns] = mean = np.ones(len(tile)) @ tile / len(tile)
            tile -= mean
            total += float(np.vdot(flat := tile.ravel("K"), flat).real)
        return total

    total = sum(side_by_side(within, shares(len(corners), values.nbytes)))
    counts = np.diff([*tops, length])
    with CPU.active():
        return total + float((counts @ abs(means - counts @ means / length) ** 2).sum())
