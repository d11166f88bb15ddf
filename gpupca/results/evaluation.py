"""How well a model has the observed modes: the common basis functions of Lee et al. (2019).

The model's anomalies are projected on each observed pattern, and regressed on that projection.
No mode of the model has to be matched with an observed one, and no sign has to be chosen.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from gpupca.field.labels import Axes, Labelled, Space
from gpupca.output import PathLike, writes_csv
from gpupca.results.tables import save_netcdf, write_csv
from gpupca.results.text import as_text
from gpupca.version import __version__


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Each number is given for each mode."""

    input: str
    pcs: xr.DataArray
    """The model's projections on the observed patterns."""
    regression_maps: Labelled
    """The model's anomaly for one standard deviation of its projection, on the observed grid."""
    numbers: xr.Dataset
    paths: tuple[str, ...]
    """The model's files, which `save` will not overwrite."""

    @property
    def variance_fraction(self) -> xr.DataArray:
        """The share of the model's variance that lies along the observed pattern."""
        return self.numbers["variance_fraction"]

    @property
    def pattern_correlation(self) -> xr.DataArray:
        """Between the model's and the observed regression map: weighted, and about their means."""
        return self.numbers["pattern_correlation"]

    @property
    def amplitude_ratio(self) -> xr.DataArray:
        """The projection's standard deviation over the observed PC's."""
        return self.numbers["amplitude_ratio"]

    def summary(self) -> dict[str, Any]:
        numbers = {str(name): own.values.tolist() for name, own in self.numbers.items()}
        return {"input": self.input, "modes": self.numbers["mode"].values.tolist(), **numbers}

    def save(self, path: PathLike) -> None:
        """As CSV, the numbers; as NetCDF, the projections and maps too."""
        if writes_csv(path):
            modes = Axes(
                ("mode",), self.numbers["mode"].shape, {"mode": self.numbers["mode"].variable}
            )
            table = self.numbers.to_dataarray().values.T
            write_csv(path, modes, list(map(str, self.numbers)), [table], self.paths)
            return
        maps = self.regression_maps
        if isinstance(maps, xr.Dataset):
            maps = maps.rename({name: f"regression_{name}" for name in maps})
        dataset = xr.merge(
            [self.pcs, maps, self.numbers], compat="override", combine_attrs="drop_conflicts"
        )
        save_netcdf(path, dataset, f"gpupca {__version__}, projected", self.pcs.dims[0], self.paths)

    def __repr__(self) -> str:
        return f"<gpupca evaluation>\n{as_text(self.summary())}"


def pattern_correlations(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray, space: Space
) -> np.ndarray:
    """Of modes x cells in the weighted space, on the cells that both have.

    Each variable loses its own mean over the area.
    """
    shared = ~np.isnan(first + second)
    weights = np.where(shared, weights, 0)
    first, second = (np.where(shared, maps, 0).astype(float) for maps in (first, second))
    for cells in space.slices:
        own = weights[:, cells]
        area = (own**2).sum(axis=1, keepdims=True).clip(np.finfo(float).tiny)
        for maps in (first, second):
            maps[:, cells] -= own * (own * maps[:, cells]).sum(axis=1, keepdims=True) / area
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return (first * second).sum(axis=1) / np.where(lengths > 0, lengths, np.nan)
