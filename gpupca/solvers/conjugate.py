"""Many cells' loadings by conjugate gradients, at a cost that grows with the rank, not its square.

A cell that is observed at n samples has about the normal matrix n G + P, where G is the mean outer
product of the samples' factors and P the penalty. One change of terms makes that diagonal for every
n. With it as the preconditioner, scattered gaps leave two or three steps to take.
"""

from typing import Any, NamedTuple

import numpy as np

from gpupca.backend import Array, Device
from gpupca.contracts.panel import AlongSplit, Panel
from gpupca.solvers.als import Model
from gpupca.solvers.normal import Ridge, observed_mask, solve_ridge

FEWEST_TERMS = 24
"""With fewer, the normal matrices cost no more than the steps."""
MOST_STEPS, STRAGGLERS = 4, 0.05
"""After so many steps, or once so few cells are left, those get their normal matrices."""
ALLOWED_EXCESS = 0.03
"""The squared error that the steps may leave, as a share of that which the noise causes."""


class Preconditioned(NamedTuple):
    """The cells' equations in terms that make G the identity and P diagonal."""

    terms: Array
    """Its columns are the new terms, in the old ones."""
    whole: Array
    penalties: Array
    doubt: Array
    """What the covariance of the samples' factors adds to G."""

    @classmethod
    def of(cls, device: Device, model: Model) -> "Preconditioned":
        """For a variational model whose cells are split."""
        whole, counts = (device.get(own).astype(float) for own in (model.whole, model.counts[0]))
        doubt = model.spreads[0][1] / counts.sum()
        mean = (whole * counts) @ whole.T / counts.sum() + doubt
        sizes = np.sqrt(mean.diagonal())[:, None]
        values, vectors = np.linalg.eigh(mean / sizes / sizes.T)
        whitening = vectors / sizes / np.sqrt(values.clip(np.finfo(model.whole.dtype).eps))
        penalty = model.ridges[1].joint
        assert penalty is not None
        penalties, turn = np.linalg.eigh(whitening.T @ penalty @ whitening)
        terms = whitening @ turn
        parts = terms, terms.T @ whole, penalties.clip(0)[:, None], terms.T @ doubt @ terms
        return cls(*(device.put(np.ascontiguousarray(own), model.whole.dtype) for own in parts))


def own_columns(
    panel: Panel,
    whole: Array,
    products: Array,
    ridge: Ridge,
    gain: float,
    noise: float,
    *equations: Array,
) -> tuple[Any, ...]:
    """As `als_panels.own_columns`. The last arguments are a `Preconditioned`."""
    device, xp, own = panel.device, panel.device.xp, Preconditioned(*equations)
    mask = observed_mask(panel)
    counts = xp.ones(len(mask), mask.dtype) @ mask
    diagonal, half = counts.clip(1) + own.penalties, (len(mask) + 1) // 2

    def normal_times(loadings: Array) -> Array:
        image = counts * (own.doubt @ loadings) + own.penalties * loadings
        # The plan has room for the mask and half a panel.
        for rows in (slice(half), slice(half, None)):
            modelled = own.whole[:, rows].T @ loadings
            modelled *= mask[rows]
            image += own.whole[:, rows] @ modelled
            del modelled
        return image

    residual = (gain * own.whole) @ panel.values
    found, direction = xp.zeros_like(residual), residual / diagonal
    # About how much further the cell's sum of squares can fall.
    excess, tiny = (residual * direction).sum(axis=0), np.finfo(mask.dtype).tiny
    allowed = ALLOWED_EXCESS * noise * len(found)
    for _ in range(MOST_STEPS):
        image = normal_times(direction)
        length = excess / (direction * image).sum(axis=0).clip(tiny)
        found += length * direction
        residual -= length * image
        before, descent = excess, residual / diagonal
        excess = (residual * descent).sum(axis=0)
        direction = descent + excess / before.clip(tiny) * direction
        left = xp.flatnonzero(excess > allowed)
        if len(left) <= STRAGGLERS * len(counts):
            break
    # A last step of the usual length costs no product.
    found = own.terms @ (found + descent)
    for run in device.spans(len(left), len(mask) * mask.itemsize):
        cells = left[run]
        sums, right = products @ mask[:, cells], whole @ panel.values[:, cells]
        found[:, cells] = solve_ridge(device, sums, right, ridge, known=None, invert=False).factors
    return AlongSplit(found.T), AlongSplit(counts)
