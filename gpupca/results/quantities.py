"""The long name and the units of each array that results save, by its name."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gpupca.field.labels import Space
from gpupca.registry import ANALYSES
from gpupca.sources.units import product


class Quantity(NamedTuple):
    """Its units are a product of powers of the data's, the weighted data's and the target's."""

    long_name: str
    data: int = 0
    weighted: int = 0
    target: int = 0


QUANTITIES = {
    "eofs": Quantity("EOFs of unit length"),
    "pcs": Quantity("principal components", weighted=1),
    "patterns": Quantity("patterns of unit length"),
    "series": Quantity("expansion coefficients", weighted=1),
    "eigenvalues": Quantity("variance of each mode", weighted=2),
    "explained_variance": Quantity("variance of each PC", weighted=2),
    "total_variance": Quantity("total variance of the weighted field", weighted=2),
    # What the steps fitted.
    "scale": Quantity("factor on each cell before the decomposition", data=-1, weighted=1),
    "mean": Quantity("mean that was removed", data=1),
    "climatology": Quantity("climatology that was removed", data=1),
    "trend": Quantity("trend that was removed: its level, then its change in a year", data=1),
    "standardizing_variance": Quantity("variance by which each cell was standardized", data=2),
    "cell_variance": Quantity("variance after the steps, before any scaling", data=2),
    "window_means": Quantity("mean of the weighted field at each lag", weighted=1),
    "gap_loadings": Quantity("loadings of the model that fills gaps", weighted=1),
    # Rotation and the bootstrap.
    "rotation_matrix": Quantity("rotation of the loadings"),
    "eigenvalue_lower": Quantity("lower end of the eigenvalue's interval", weighted=2),
    "eigenvalue_upper": Quantity("upper end of the eigenvalue's interval", weighted=2),
    "resampled_eigenvalues": Quantity("variance of each mode in each draw", weighted=2),
    "resampled_congruence": Quantity("congruence of each draw's EOFs with the fit's"),
    # The relatives of EOFs.
    "components": Quantity("reconstructed components", data=1),
    "temporal_amplitude": Quantity("amplitude in time", weighted=1),
    "singular_values": Quantity("covariance of the two series", weighted=2),
    "total_squared_covariance": Quantity("sum of the squared covariances", weighted=4),
    # Regression.
    "slopes": Quantity("target per unit of the PC", target=1, weighted=-1),
    "intercept": Quantity("prediction when the predictor has no anomaly", target=1),
    "observed": Quantity("target as it was observed", target=1),
    "hindcast": Quantity("target as it was predicted out of sample", target=1),
}
UNIT_VARIANCE = {
    "patterns": Quantity("patterns in the weighted space", weighted=1),
    "series": Quantity("series of unit variance"),
    "basis_filters": Quantity("basis pcs to series", weighted=-1),
    "basis_loadings": Quantity("basis eofs to patterns", weighted=1),
}
"""Where the series have unit variance, the patterns carry the units."""
EXCEPTIONS = {
    ("pop", "eigenvalues"): Quantity("eigenvalues of the propagator"),
    ("pop", "coefficients"): Quantity("coefficients of the oscillation patterns", weighted=1),
    ("pc_regression", "coefficients"): Quantity(
        "target per unit of the predictor at each cell", target=1, data=-1
    ),
}
"""By kind of result, and name in the file."""


def quantity(kind: str, prefix: str, name: str, fitted: bool) -> Quantity:
    """An unlisted array is a pure number, such as a share, unless a step `fitted` it."""
    name = re.sub(r"_\d+$", "", name)  # A step that is used twice fits mean and mean_2.
    on_either_side = re.sub("^(left|right)_", "", prefix) + name
    if kind in ANALYSES and ANALYSES[kind].unit_variance and on_either_side in UNIT_VARIANCE:
        return UNIT_VARIANCE[on_either_side]
    if (kind, on_either_side) in EXCEPTIONS:
        return EXCEPTIONS[kind, on_either_side]
    return QUANTITIES.get(name) or Quantity(name.replace("_", " "), data=int(fitted))


def data_units(space: Space | None) -> str:
    """Empty unless all variables state the same."""
    stated = {grid.attrs.get("units", "") for grid in space.grids} if space else set()
    return stated.pop() if len(stated) == 1 else ""


def weighted_units(space: Space, steps: Sequence[str]) -> str:
    """Of the matrix that is decomposed, given the descriptions of the steps.

    Weights have no units. Standardizing takes them away, and so does balancing several variables.
    """
    if len(space.grids) > 1 or any(step.startswith("standardize") for step in steps):
        return "1"
    return data_units(space) or "1"


def units_of(quantity: Quantity, data: str, weighted: Sequence[str], target: str) -> str:
    """`weighted` has two entries for a pair of fields, whose covariances take a power from each."""
    powers = [(units, quantity.weighted // len(weighted)) for units in weighted]
    return product([(target, quantity.target), *powers, (data, quantity.data)])
