"""Whether gaps come in patches or at scattered places, judged by the normal matrices.

Those of the samples tell how the gaps cluster in space, and those of the cells how they do in time.
"""

import numpy as np

from gpupca.backend import Array, Device
from gpupca.solvers import normal


def scatter_of(device: Device, sums: Array) -> Array:
    """Over some normal matrices, each entry's sum of squares and its sum weighted by the counts."""
    return device.xp.stack([device.column_squares(sums.T), (sums @ sums[-1]).astype(np.float64)])


def patchiness_of(scatter: np.ndarray, complete: np.ndarray, rank: int, values: float) -> float:
    """How much more the gaps mix the modes than gaps at random places would.

    `complete` is the normal matrix without gaps, packed, and then its count of places N. One that
    has n of them at random differs from its share of that, off the diagonal, by a variance of
    n (1 - n / N) if the factors have unit size.
    """
    squares, weighted = scatter
    places, (first, second) = normal.places(normal.terms_of(squares[:-1])), np.triu_indices(rank, 1)
    mean = complete.astype(float) / complete[-1]
    sizes = mean[places.diagonal()]
    spread = (squares - 2 * weighted * mean + squares[-1] * mean**2)[places[first, second]]
    at_random = (values - squares[-1] / complete[-1]) * sizes[first] * sizes[second]
    usable = at_random > 0
    return float(np.mean(spread[usable] / at_random[usable])) if usable.any() else 1.0
