"""Whether gaps come in patches or at scattered cells, judged by the normal matrices."""

import numpy as np

from gpupca.backend import Array, Device
from gpupca.solvers import normal


def scatter_of(device: Device, sums: Array) -> Array:
    """Over some normal matrices, each entry's sum of squares and its sum weighted by the counts."""
    return device.xp.stack([device.column_squares(sums.T), (sums @ sums[-1]).astype(np.float64)])


def patchiness_of(scatter: np.ndarray, rank: int, values: float, cells: int) -> float:
    """How much more the samples' gaps mix the modes than gaps at random cells would.

    A sample's normal matrix differs from its share of the complete one, off the diagonal, by a
    variance of n (1 - n / cells) if n cells are drawn at random and the loadings have unit size.
    """
    squares, weighted = scatter
    places, (first, second) = normal.places(normal.terms_of(squares[:-1])), np.triu_indices(rank, 1)
    per_cell = weighted / squares[-1]
    sizes = per_cell[places.diagonal()]
    spread = (squares - weighted * per_cell)[places[first, second]]
    at_random = (values - squares[-1] / cells) * sizes[first] * sizes[second]
    usable = at_random > 0
    return float(np.mean(spread[usable] / at_random[usable])) if usable.any() else 1.0
