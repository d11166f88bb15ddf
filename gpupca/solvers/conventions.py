"""What the factors leave open, settled in one way for every analysis: signs and null modes."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from gpupca.backend import Array, Device
from gpupca.solvers.linalg import orthonormalize, without_round_off
from gpupca.solvers.problem import Factors

Found = TypeVar("Found", bound=Factors)


def conventional(
    device: Device,
    factors: Found,
    count: int,
    dtype: np.dtype,
    present: tuple[np.ndarray | None, np.ndarray | None] = (None, None),
) -> Found:
    """`count` modes in the data's `dtype`, of which each has its largest loading positive.

    Modes beyond the rank have the singular value 0, and directions among the `present` samples and
    cells. The factors are consumed, and a `by_sample` of None stays None.
    """
    found = min(count, len(factors.singular))
    singular = np.zeros(count)
    singular[:found] = without_round_off(factors.singular[:found], dtype)

    def completed(rows: Array, among: np.ndarray | None) -> Array:
        rows = rows[:count]
        if found < count:
            spare = device.xp.zeros((count - found, rows.shape[1]), rows.dtype)
            rows = device.xp.concatenate([rows, spare])
        return with_null_modes(device, rows, singular, among).astype(dtype, copy=False)

    by_sample, by_cell = factors.by_sample, completed(factors.by_cell, present[1])
    turns = positive_turns(device, by_cell)[:, None]
    by_cell *= turns
    if by_sample is not None:
        by_sample = completed(by_sample, present[0])
        by_sample *= turns.conj()
    return replace(factors, by_sample=by_sample, singular=singular, by_cell=by_cell)


def positive_turns(device: Device, patterns: Array) -> Array:
    """For each row, the sign or phase that makes its largest entry positive."""
    xp = device.xp

    def share(run: slice) -> Array:
        own = patterns[run]
        spans = device.spans(len(own), own[:1].nbytes)
        return xp.concatenate([abs(own[rows]).argmax(axis=1) for rows in spans])

    places = xp.concatenate(device.in_shares(share, len(patterns), patterns.nbytes))
    largest = patterns[xp.arange(len(patterns)), places]
    return largest.conj() / abs(largest)


def with_null_modes(
    device: Device, rows: Array, singular: np.ndarray, present: np.ndarray | None
) -> Array:
    """Give the rows whose singular value is 0 directions that are orthonormal to the others."""
    rank = int(np.count_nonzero(singular))
    if rank == len(rows):
        return rows
    generator = np.random.default_rng(0)

    def draw(count: int) -> np.ndarray:
        vectors = generator.standard_normal((rows.shape[1], count))
        return vectors if present is None else vectors * present[:, None]

    spare = device.put(draw(len(rows) - rank), rows.dtype)
    basis = [rows[:rank].T] if rank else []
    rows[rank:] = orthonormalize(device, spare, basis, draw).T
    return rows
