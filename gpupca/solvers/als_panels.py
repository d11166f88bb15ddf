"""What the passes of ALS do on each panel, and with the normal equations that they add up."""

from typing import Any

import numpy as np

from gpupca.backend import Array, Device
from gpupca.contracts.panel import AlongSplit, Panel, Product
from gpupca.solvers import normal
from gpupca.solvers.normal import Ridge, observed_mask, pair_products, solve_ridge
from gpupca.solvers.patchiness import scatter_of


def iteration(
    panel: Panel,
    whole: Array,
    products: Array,
    ridge: Ridge,
    known: Array | None,
    gain: float,
    noise: float,
) -> tuple[Any, ...]:
    """Solve the panel's own columns, and add what the other half-step needs from them."""
    device, mask = panel.device, observed_mask(panel)
    sums, known = products @ mask, None if known is None else known.T
    split, covariance = solve_ridge(device, sums, whole @ panel.values, ridge, known, noise > 0)
    spread = []
    if covariance is not None:
        covariance *= noise
        spread.append(spread_of(device, covariance, sums[-1]))
    own_products = pair_products(device, split, covariance)
    right = Product(gain * split, panel.values.T)
    return (
        Product(own_products, mask.T),
        right,
        AlongSplit(split.T),
        AlongSplit(sums[-1]),
        scatter_of(device, sums),
        own_products @ sums[-1].clip(0, 1),
        *spread,
    )


def own_columns(panel: Panel, whole: Array, products: Array, ridge: Ridge) -> tuple[Any, ...]:
    """Solve the panel's cells alone, and take their loadings as certain."""
    sums, right = products @ observed_mask(panel), panel.left_product(whole)
    split = solve_ridge(panel.device, sums, right, ridge, known=None, invert=False).factors
    return AlongSplit(split.T), AlongSplit(sums[-1])


def spread_of(device: Device, covariance: Array, counts: Array) -> Array:
    """The sum of the covariances of the columns that hold data, plain and weighted."""
    return covariance @ device.xp.stack([counts.clip(0, 1), counts], axis=1)


def residual_normal(panel: Panel, rows: Array, *fit: Array) -> tuple[Any, ...]:
    """R Rᵀ rowsᵀ, for the residuals R of the observed values from the product of two factors."""
    values = panel.values
    if fit:
        values = (values - fit[0].T @ fit[1].T) * observed_mask(panel)
    return (Product(values, (rows @ values).T),)


def explained(
    device: Device, sums: Array, right: Array, factors: Array, covariance: Array | None
) -> float:
    """By how much `factors` lower the expected sum of squares, from their normal equations."""
    twice = device.put(normal.as_form(np.ones((len(factors), len(factors)))))
    total = 2 * (factors * right).sum(dtype=np.float64)
    for columns in device.spans(factors.shape[1], len(twice) * 8):
        spread = None if covariance is None else covariance[:, columns]
        products = pair_products(device, factors[:, columns].astype(np.float64), spread)
        products *= sums[:, columns]
        total -= (twice @ products[:-1]).sum()
    return float(total)
