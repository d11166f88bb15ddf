"""Other data on a fit's cells: in its units, on its grid, and through its maps of the cells."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.field.align import aligned, in_units_of
from gpupca.field.cells.maps import CellMap
from gpupca.field.cells.sources import maps_of, regridded, repeated
from gpupca.field.field import Field
from gpupca.field.labels import Grid, Space
from gpupca.field.steps import Step
from gpupca.sources.source import Source


@dataclass(frozen=True)
class Placing:
    steps: str = "fitted"
    """As in `project`, for the fit's maps of the cells."""
    regrid: bool = False
    differences: bool = False
    """Whether the values are anomalies, whose units convert without an offset."""


def only_picks(step: Step) -> bool:
    return not step.mixes_times and not step.scales_cells


def brings_steps(field: Field) -> bool:
    """Whether it has steps that take the place of a fit's. Selecting and regridding do not."""
    return not all(map(only_picks, field.steps)) or any(map(_is_prepared, field.sources))


def on_cells(
    field: Field, space: Space, cell_maps: Sequence[Sequence[CellMap]], placing: Placing
) -> Field:
    """Without weights. `cell_maps` are those that led each of the fit's variables to its grid."""
    if len(field.sources) != len(space.grids):
        names = ", ".join(grid.name for grid in space.grids)
        raise InputError(f"{field.label}: the modes were fitted on the variables {names}")
    _check_standardizing(field, cell_maps)
    sources, by_name = field.sources, {source.name: source for source in field.sources}
    if all(grid.name in by_name for grid in space.grids):
        sources = tuple(by_name[grid.name] for grid in space.grids)
    placed = tuple(
        _on_grid(source, grid, maps, placing)
        for source, grid, maps in zip(
            sources, space.grids, cell_maps or [()] * len(sources), strict=True
        )
    )
    return replace(field, sources=placed, weightings=("none",) * len(placed), balance=False)


def weighted_by(field: Field, space: Space, weights: np.ndarray) -> Field:
    """A field from `on_cells`, with a weight for each cell. NaN masks it."""
    by_name = {}
    for source, cells in zip(field.sources, space.slices, strict=True):
        dims = source.space_dims
        by_name[source.name] = xr.Variable(dims, weights[cells].reshape(source.shape(dims)))
    return field.weighted(by_name)


def _check_standardizing(field: Field, cell_maps: Sequence[Sequence[CellMap]]) -> None:
    """A map that is added here would run before the field's own standardizing, and not after it."""
    after = [how for maps in cell_maps for how in maps if how.standardizes]
    if after and not any(field.cell_maps) and any(step.scales_cells for step in field.steps):
        raise InputError(
            f"{field.label}: the fit was standardized before its step '{after[0]}', so a field "
            "that is standardized needs that step too"
        )


def _is_prepared(source: Source) -> bool:
    return any(how.kind != "regridded" or how.standardizes for how in maps_of(source))


def _on_grid(source: Source, grid: Grid, fitted: Sequence[CellMap], placing: Placing) -> Source:
    maps = _maps_to_repeat(source, fitted, placing.steps)
    first = maps[0].grid if maps else grid
    if not any(how.standardizes for how in maps_of(source)):
        lost_its_mean = any(how.kind == "remove_mean" for how in maps_of(source))
        source = in_units_of(source, first, placing.differences or lost_its_mean)
    if placing.regrid and not (maps and maps[0].kind == "regridded"):
        source = _regridded(source, first)
    return aligned(repeated(source, maps, grid), grid)


def _maps_to_repeat(source: Source, maps: Sequence[CellMap], steps: str) -> list[CellMap]:
    if steps == "fitted" and not _is_prepared(source):
        return [how.on_covered_cells() for how in maps]
    if steps == "own" and not _is_prepared(source):
        return [replace(how, standardizing=None) for how in maps]
    # Data that are prepared already only need the maps that bring them to the fit's cells.
    needed = []
    for how in maps:
        if how.kind == "remove_mean" or (how.kind == "mean" and _is_averaged(source, how)):
            continue
        # They have lost their level, and keep the fit's scale.
        scale = None if how.standardizing is None else how.standardizing * [[0], [1]]
        needed.append(replace(how, standardizing=scale))
    return needed


def _is_averaged(source: Source, how: CellMap) -> bool:
    """Whether it has fewer dimensions than the grid that the mean was taken on."""
    if any(own.kind == "mean" for own in maps_of(source)):
        return True
    long = sum(size > 1 for size in source.shape(source.space_dims))
    return long < sum(size > 1 for size in how.grid.shape)


def _regridded(source: Source, grid: Grid) -> Source:
    try:
        return regridded(source, grid)
    except InputError:
        # A grid that nothing can be regridded to is no obstacle to data that are on it.
        with suppress(InputError):
            return aligned(source, grid)
        raise
