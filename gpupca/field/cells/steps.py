"""A Field after a map of its cells."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from gpupca.errors import InputError
from gpupca.field import weights
from gpupca.field.cells import sources
from gpupca.field.core import FieldCore
from gpupca.field.labels import Grid, Space
from gpupca.sources.formats.catalogs import Access
from gpupca.sources.opening import open_sources
from gpupca.sources.source import Source

F = TypeVar("F", bound=FieldCore)


def mean(field: F, over: Sequence[str]) -> F:
    new = []
    for source, weighting in zip(field.sources, field.weightings, strict=True):
        dims = sources.dimensions_named(source, over)
        own = weights.cell_weights(source, weighting)
        new.append(sources.mapped(source, sources.cell_map("mean", source, dims, own, field.steps)))
    return _on_new_cells(field, new)


def without_mean(field: F, over: Sequence[str]) -> F:
    new = []
    for source in field.sources:
        dims, areas = sources.dimensions_named(source, over), weights.cell_weights(source, "auto")
        how = sources.cell_map("remove_mean", source, dims, areas, field.steps)
        new.append(sources.mapped(source, how))
    return _with_sources(field, new)


def regridded(field: F, like: Any) -> F:
    new = []
    for source, weighting, grid in zip(
        field.sources, field.weightings, _grids(field, like), strict=True
    ):
        new.append(sources.regridded(source, grid, field.steps))
        factors = () if isinstance(weighting, str) else weighting
        dims = {dim for own in factors if not isinstance(own, str) for dim in own.dims}
        if dims & set(new[-1].averaging.over):
            raise InputError(f"{field.label}: give your own weights after regridding")
    return _on_new_cells(field, new)


def _with_sources(field: F, new: Sequence[Source]) -> F:
    steps = tuple(step.before_cell_map() for step in field.steps)
    return replace(field, sources=tuple(new), steps=steps)


def _on_new_cells(field: F, new: Sequence[Source]) -> F:
    weightings = map(weights.on_new_cells, field.sources, new, field.weightings)
    return replace(_with_sources(field, new), weightings=tuple(weightings))


def _grids(field: FieldCore, like: Any) -> list[Grid]:
    """One for each variable: that of the same name, or else the one in the same place."""
    space = like if isinstance(like, Space) else getattr(like, "space", None)
    if isinstance(space, Space):
        grids = space.grids
    else:
        grids = tuple(map(Grid.of, open_sources(like, None, None, None, None, Access({}, {}))))
    by_name = {grid.name: grid for grid in grids}
    in_place = grids if len(grids) == len(field.sources) else grids[:1] * len(field.sources)
    return [by_name.get(own.name, grid) for own, grid in zip(field.sources, in_place, strict=True)]
