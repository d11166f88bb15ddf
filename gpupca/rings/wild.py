"""Rings so much wider than the rest of their series that they must be slips of the keyboard."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpupca.rings.stand import Stand

NEIGHBOURS = 10
"""A ring is compared with this many on either side."""
FEWEST_NEIGHBOURS = 5
TIMES_THE_NEIGHBOURS = 7
"""Over their upper quartile. An extra digit multiplies by 10, and a good year by less than 5."""
TIMES_THE_SERIES = 3
"""Over its mean, so that one ordinary ring in a long suppression is not wild."""


class WildRing(NamedTuple):
    position: int
    """Among the stand's rings."""
    usual: float
    """The median width of its neighbours."""
    description: str


def wild_rings(stand: Stand) -> list[WildRing]:
    found = []
    wide = stand.width > stand.spread(TIMES_THE_SERIES * stand.means(stand.width))
    suspects = np.flatnonzero(wide)
    owners = np.searchsorted(stand.ends, suspects)
    around = suspects[:, None] + np.r_[-NEIGHBOURS:0, 1 : NEIGHBOURS + 1]
    inside = (around >= stand.starts[owners, None]) & (around <= stand.ends[owners, None])
    # Absent rings say nothing about the size of the others.
    neighbours = stand.width.take(around, mode="clip") * inside
    counts = (neighbours > 0).sum(axis=1)
    far_below = (neighbours > 0) & (TIMES_THE_NEIGHBOURS * neighbours < stand.width[suspects, None])
    wild = (counts >= FEWEST_NEIGHBOURS) & (far_below.sum(axis=1) > 0.75 * counts)
    for position, owner, near in zip(suspects[wild], owners[wild], neighbours[wild], strict=True):
        usual = float(np.median(near[near > 0]))
        description = (
            f"{stand.names[owner]} has a ring of {stand.width[position]:g} mm in "
            f"{stand.year[position]}, among rings of {usual:.3g} mm"
        )
        found.append(WildRing(position, usual, description))
    return found


def tamed(stand: Stand) -> tuple[Stand, list[str]]:
    """The stand with its neighbours' width in place of each wild ring, and a note for each."""
    if not (found := wild_rings(stand)):
        return stand, []
    width = stand.width.copy()
    for ring in found:
        width[ring.position] = ring.usual
    notes = [f"{ring.description}, and is counted as one of those" for ring in found]
    return replace(stand, width=width), notes
