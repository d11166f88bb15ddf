"""What a few maps suggest of the whole field, before its first pass."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpupca.engine.planning.workload import Workload

MOST_MAPS = 8
"""Their mean is near enough to the record's."""
PARTS_OF_A_READ = 200
"""Further maps are read only while they cost under one such part of the whole."""


class Guess(NamedTuple):
    present: np.ndarray | None
    """The cells that hold data; None if the gaps move. The first pass checks it."""
    typical: np.ndarray | None
    """For each of those, about its mean."""
    values_read: int


def guess_from_maps(work: Workload, read_maps: Callable[..., np.ndarray]) -> Guess:
    """`read_maps` is the executor's."""
    count = int(np.clip(work.rows // (PARTS_OF_A_READ * work.chunk_rows), 1, MOST_MAPS))
    # Unevenly, so that they do not all fall in one season.
    length = work.rows // work.members
    spread = np.arange(count) ** 2 * length // count**2
    # The second map shows whether gaps move, and often shares a chunk with the first.
    times = np.union1d(spread, [min(1, length - 1)])
    maps = read_maps(work.sources, times, work.dtype)
    values_read, seen = maps.size, ~np.isnan(maps)
    maps, seen = maps[seen.any(axis=1)], seen[seen.any(axis=1)]
    if not len(maps) or (seen != seen[0]).any():
        return Guess(None, None, values_read)
    typical = maps.mean(axis=0, dtype=np.result_type(maps.dtype, float))
    return Guess(seen[0], np.where(np.isfinite(typical), typical, 0), values_read)
