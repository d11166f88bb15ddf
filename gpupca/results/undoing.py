"""Each map's mean, for a reconstruction to put back, and the steps that it cannot undo."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpupca.field.cells.maps import CellMap
from gpupca.field.labels import Space
from gpupca.field.preparation import Preparation


class MapMeans(NamedTuple):
    """The removed means, split by the fit's steps into a climate and departures from it.

    The steps are linear, so the climate can be added to the cells' own. It holds at any date.
    """

    preparation: Preparation
    """With the means' own mean, climatology and trend in each cell's, in the data's units."""
    anomalies: np.ndarray
    """The fit's samples x series."""
    series: np.ndarray
    deviations: np.ndarray
    """For each cell, its column in `anomalies`, and what it was divided by before the mean."""

    @classmethod
    def of(cls, preparation: Preparation, space: Space) -> "MapMeans | None":
        pipeline, series = preparation.pipeline, np.zeros(space.size, int)
        levels, factors = standardizing = np.array([[0.0], [1.0]]).repeat(space.size, axis=1)
        # The first series shows what the steps make of a level.
        means = np.ones((pipeline.input_rows, 1))
        for maps, grid, cells in zip(
            _maps_of(preparation, space), space.grids, space.slices, strict=True
        ):
            if not maps or (last := maps[-1]).means is None:
                continue
            series[cells] = means.shape[1] + last.series_of_cells(grid)
            means = np.hstack([means, last.means])
            if last.standardizing is not None:
                standardizing[:, cells] = last.standardizing[:, last.cells]
        if not series.any():
            return None
        anomalies, climate = pipeline.on_series(means)
        deviations, fitted = 1 / np.where(factors == 0, np.inf, factors), dict(preparation.fitted)
        for name in (regression.name for regression in pipeline.regressions):
            own = np.nan_to_num(climate[name])
            of_mean = own[:, series] * (series > 0)
            fitted[name] = (fitted[name] + of_mean) * deviations + own[:, :1] * levels
        preparation = replace(preparation, fitted=fitted, scale=preparation.scale * factors)
        return cls(preparation, np.nan_to_num(anomalies), series, deviations * (series > 0))

    def anomalies_at(self, rows: np.ndarray) -> np.ndarray:
        """rows x cells."""
        return self.anomalies[rows][:, self.series] * self.deviations


def with_remaining_steps(
    space: Space, preparation: Preparation, anomalies: bool, own_scores: bool
) -> Space:
    """With each variable's `long_name` followed by the steps that a reconstruction leaves done."""
    in_time = [str(step) for step in preparation.steps if not step.can_be_undone]
    grids = []
    for grid, maps in zip(space.grids, _maps_of(preparation, space), strict=True):
        attrs = dict(maps[-1].grid.attrs if maps and maps[-1].means is not None else grid.attrs)
        if remaining := in_time + _remaining_maps(maps, anomalies, own_scores):
            attrs["long_name"] = f"{attrs.get('long_name', grid.name)} ({'; '.join(remaining)})"
        grids.append(replace(grid, attrs=attrs))
    return replace(space, grids=tuple(grids))


def _maps_of(preparation: Preparation, space: Space) -> Sequence[Sequence[CellMap]]:
    return preparation.cell_maps or [()] * len(space.grids)


def _remaining_maps(maps: Sequence[CellMap], anomalies: bool, own_scores: bool) -> list[str]:
    remaining = []
    for how in maps:
        if how.means is None:
            remaining.append(f"standardized; {how}" if how.standardizes else str(how))
        elif anomalies:
            remaining.append(str(how))
        elif not own_scores:
            remaining.append(f"anomaly of the {how}")
    return remaining
