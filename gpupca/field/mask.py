"""What the steps ask of a panel's mask again and again, found once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpupca.backend import Array, Device

FEW_GAPS = 0.01
"""Below this share, going to the gaps one by one is faster than going through all values."""
WORD = 8
ALL_OBSERVED = np.ones(WORD, bool).view(np.uint64)[0]


@dataclass(frozen=True, eq=False)
class Mask:
    device: Device
    observed: Array
    """Booleans, rows x cells or rows x 1."""

    @cached_property
    def gaps(self) -> tuple[Array, Array] | None:
        """Their rows and columns, if they are few."""
        count = self.observed.size - int(self.device.xp.count_nonzero(self.observed))
        few = are_few(count, self.observed.shape)
        return places_of_gaps(self.device, self.observed) if few else None

    @cached_property
    def column_counts(self) -> Array:
        return self._counts(axis=0)

    @cached_property
    def row_counts(self) -> Array:
        return self._counts(axis=1)

    def first_rows(self) -> Array:
        """For each column, the first row in which it is observed, or 0."""
        xp = self.device.xp
        rows, late = xp.zeros(self.observed.shape[1], np.intp), xp.flatnonzero(~self.observed[0])
        rows[late] = self.observed[:, late].argmax(axis=0)
        return rows

    def zero_gaps(self, values: Array) -> None:
        if self.gaps is None:
            values *= self.observed
        else:
            values[self.gaps] = 0

    def _counts(self, axis: int) -> Array:
        length, lines = self.observed.shape[axis], self.observed.shape[1 - axis]
        if self.gaps is not None and len(self.gaps[0]):
            return length - self.device.xp.bincount(self.gaps[1 - axis], minlength=lines)
        # Narrow sums are several times as fast.
        dtype = np.uint16 if length < 2**16 else np.int64
        return self.observed.view(np.uint8).sum(axis=axis, dtype=dtype)


def are_few(gaps: int, shape: tuple[int, ...]) -> bool:
    """A mask of a single column stands for whole rows."""
    return shape[1] > 1 and gaps < FEW_GAPS * shape[0] * shape[1]


def places_of_gaps(device: Device, observed: Array) -> tuple[Array, Array]:
    """Their rows, in order, and their columns."""
    xp, flat = device.xp, device.xp.ascontiguousarray(observed).reshape(-1)
    # Eight at a time, since nearly all such words are without a gap.
    whole = len(flat) // WORD * WORD
    words = xp.flatnonzero(flat[:whole].view(np.uint64) != ALL_OBSERVED)
    within = xp.flatnonzero(~flat[:whole].reshape(-1, WORD).take(words, axis=0))
    places = words[within // WORD] * WORD + within % WORD, whole + xp.flatnonzero(~flat[whole:])
    return xp.divmod(xp.concatenate(places), observed.shape[1])
