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
    """With the means' own mean, climatology and trend added to each cell's."""
    anomalies: np.ndarray
    """The fit's samples x series."""
    series: np.ndarray
    """For each cell, its column in `anomalies`."""

    @classmethod
    def of(cls, preparation: Preparation, space: Space) -> "MapMeans | None":
        pipeline, series = preparation.pipeline, np.zeros(space.size, int)
        # The first series is zero, for variables that kept no mean.
        means = np.zeros((pipeline.input_rows, 1))
        for maps, grid, cells in zip(
            preparation.cell_maps, space.grids, space.slices, strict=False
        ):
            if maps and maps[-1].means is not None:
                series[cells] = means.shape[1] + maps[-1].series_of_cells(grid)
                means = np.hstack([means, maps[-1].means])
        if not series.any():
            return None
        anomalies, climate = pipeline.on_series(means)
        fitted = dict(preparation.fitted)
        for name in (regression.name for regression in pipeline.regressions):
            fitted[name] = fitted[name] + np.nan_to_num(climate[name])[:, series]
        return cls(replace(preparation, fitted=fitted), np.nan_to_num(anomalies), series)


def with_remaining_steps(
    space: Space, preparation: Preparation, anomalies: bool, own_scores: bool
) -> Space:
    """With each variable's `long_name` followed by the steps that a reconstruction leaves done."""
    in_time = [str(step) for step in preparation.steps if not step.can_be_undone]
    grids = []
    for grid, maps in zip(
        space.grids, preparation.cell_maps or [()] * len(space.grids), strict=True
    ):
        if remaining := in_time + _remaining_maps(maps, anomalies, own_scores):
            name = f"{grid.attrs.get('long_name', grid.name)} ({'; '.join(remaining)})"
            grid = replace(grid, attrs=grid.attrs | {"long_name": name})
        grids.append(grid)
    return Space(tuple(grids))


def _remaining_maps(maps: Sequence[CellMap], anomalies: bool, own_scores: bool) -> list[str]:
    remaining = []
    for how in maps:
        if how.means is None or anomalies:
            remaining.append(str(how))
        elif not own_scores:
            remaining.append(f"anomaly of the {how}")
    return remaining
