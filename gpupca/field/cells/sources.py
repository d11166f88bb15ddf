"""Sources whose cells are made from those of another."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.field.align import aligned
from gpupca.field.cells.averaging import Averaging
from gpupca.field.cells.maps import CellMap, compact
from gpupca.field.cells.overlaps import Target, overlaps
from gpupca.field.cells.readers import AveragingReader, LessTheMean, OnNewCells
from gpupca.field.labels import Grid
from gpupca.field.select import coordinate_for, dims_of
from gpupca.field.steps import Step, without_selections
from gpupca.sources.packing import Packing
from gpupca.sources.source import Part, Source

SPACE = "space"
"""Stands for the dimensions of a map."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MappedSource(Source):
    """Along the dimensions that the map leaves alone, it is stored like the source beneath."""

    cell_map: CellMap
    averaging: Averaging
    new: dict[str, int] | None
    """The dimensions that replace those averaged over; None if the mean is only subtracted."""

    def reading(self, averaging: Averaging) -> "MappedSource":
        """Its parts keep their packing, which may convert the units."""
        pairs = zip(self.parts, _parts(averaging, self.new), strict=True)
        parts = tuple(replace(part, reader=new.reader) for part, new in pairs)
        return replace(self, averaging=averaging, parts=parts)


def maps_of(source: Source) -> tuple[CellMap, ...]:
    """Those that made its cells, in the order in which they run."""
    if not isinstance(source, MappedSource):
        return ()
    return (*maps_of(source.averaging.source), source.cell_map)


def plain(source: Source) -> Source:
    """The same values, as if they were stored so."""
    return Source(**{own.name: getattr(source, own.name) for own in fields(Source)})


def dimensions_named(source: Source, names: Sequence[str]) -> tuple[str, ...]:
    """The dimensions of the cells that the user means."""
    dims = {dim for name in names for dim in _named(source, name)} - source.dropped_dims
    if not dims:
        raise InputError(f"{source.label} has a single point along {' and '.join(names)}")
    return tuple(dim for dim in source.space_dims if dim in dims)


def _named(source: Source, name: str) -> Sequence[str]:
    own = coordinate_for(source, name)
    if own is None and name == SPACE:
        places = {dim for axis in (source.lat, source.lon) if axis for dim in dims_of(source, axis)}
        return [dim for dim in source.space_dims if dim in places] or source.space_dims
    along = dims_of(source, own or name)
    if len(along) != 1 or along[0] not in source.space_dims:
        raise InputError(
            f"{source.label} has no axis {name!r} to take a mean over: choose 'space', or "
            f"from {', '.join(dim for dim in source.dims if dim not in source.dropped_dims)}"
        )
    return along


def cell_map(
    kind: Any,
    source: Source,
    over: tuple[str, ...],
    weights: np.ndarray | None,
    earlier: tuple[Step, ...],
) -> CellMap:
    """`weights` are those that multiply the data, so a cell counts with the square of its own."""
    grid = Grid.of(source)
    counts = np.ones(source.cell_count) if weights is None else weights**2
    if source.mask is not None:
        counts = counts * source.mask
    if not counts.any():
        raise InputError(f"{source.label}: the mask and the weights leave no cell")
    return CellMap(kind, grid, over, compact(counts.reshape(grid.shape)), earlier)


def mapped(source: Source, how: CellMap, target: Grid | None = None) -> MappedSource:
    """`source` has the cells of `how.grid`, under any names. Regridding needs a `target`."""
    from scipy import sparse

    own = _own_names(source, how.grid)
    lengths = {own[dim]: n for dim, n in zip(how.grid.dims, how.weights.shape, strict=True)}
    weights = how.weights.reshape([lengths.get(dim, 1) for dim in source.space_dims])
    over = tuple(own[dim] for dim in how.over if own[dim])
    coords: dict[str, xr.Variable] = {}
    extras: dict[str, xr.Variable] = {}
    if target is None:
        shares = sparse.csr_array(np.ones((1, int(np.prod(source.shape(over))))))
    else:
        axes = Target.of(target)
        over, shares = overlaps(source, axes)
        coords, extras = axes.labels()
    averaging = Averaging(source, over, shares, weights, how.standardizing)
    new = {str(axis.dims[0]): axis.size for axis in coords.values()}
    if how.kind == "remove_mean":
        described, parts = source, _parts(averaging, None)
    else:
        described, parts = _on_new_cells(averaging, new, coords, extras), _parts(averaging, new)
    attrs = described.attrs | ({"units": "1"} if how.standardizes else {})
    stored = {own.name: getattr(described, own.name) for own in fields(Source)}
    stored |= {"parts": parts, "attrs": attrs}
    subtracts = how.kind == "remove_mean"
    return MappedSource(**stored, cell_map=how, averaging=averaging, new=None if subtracts else new)


def regridded(source: Source, target: Grid, earlier: tuple[Step, ...] = ()) -> MappedSource:
    return mapped(source, cell_map("regridded", source, (), None, earlier), target)


def repeated(source: Source, maps: Sequence[CellMap], grid: Grid) -> Source:
    """Other data, through the maps that led a fit to `grid`."""
    targets = [*(how.grid for how in maps[1:]), grid]
    for fitted, target in zip(maps, targets, strict=False):
        how = replace(fitted, earlier=without_selections(fitted.earlier), means=None, cells=None)
        if how.kind != "regridded":
            source = mapped(aligned(source, how.grid), how)
            continue
        # Data on the grid that the fit came from gets its selection and its mask too.
        with suppress(InputError):
            source = mapped(aligned(source, how.grid), how, target)
            continue
        source = regridded(source, target, how.earlier)
    return source


def _own_names(source: Source, grid: Grid) -> dict[str, str]:
    """Aligned dimensions have the same order. One of a single point may be absent."""
    long = iter(dim for dim in source.space_dims if len(source.index[dim]) > 1)
    single = {dim: dim for dim in source.space_dims}
    return {dim: next(long) if n > 1 else single.get(dim, "") for dim, n in grid.sizes.items()}


def _parts(averaging: Averaging, new: dict[str, int] | None) -> tuple[Part, ...]:
    parts = []
    for number, part in enumerate(averaging.source.parts):
        reader: AveragingReader
        if new is None:
            reader = LessTheMean(averaging, number)
        else:
            reader = OnNewCells(averaging, number, new)
        parts.append(Part(reader, Packing(reader.dtype), part.origin))
    return tuple(parts)


def _on_new_cells(
    averaging: Averaging,
    new: dict[str, int],
    coords: dict[str, xr.Variable],
    extras: dict[str, xr.Variable],
) -> Source:
    """The source's labels, without all that described the old cells."""
    source, over = averaging.source, set(averaging.over)
    if clashes := new.keys() & set(averaging.others):
        raise InputError(f"{source.label} cannot be regridded along its {clashes.pop()}")

    def unaffected(variables: dict[str, xr.Variable]) -> dict[str, xr.Variable]:
        return {name: own for name, own in variables.items() if not over & set(own.dims)}

    kept = unaffected(source.stored_coords)
    lat, lon = list(coords) or (name if name in kept else None for name in (source.lat, source.lon))
    attrs = dict(source.attrs)
    if coords or (lat, lon) != (source.lat, source.lon):
        for name in ("grid_mapping", "cell_measures", "GRIB_gridType", "CDI_grid_type"):
            attrs.pop(name, None)
    index = {dim: source.index[dim] for dim in averaging.others}
    mask = source.stored_mask
    return replace(
        source,
        dims=(*averaging.others, *new),
        space_dims=(*(dim for dim in source.space_dims if dim not in over), *new),
        index=index | {dim: np.arange(size) for dim, size in new.items()},
        attrs=attrs,
        stored_coords=kept | coords,
        stored_extras=unaffected(source.stored_extras) | extras,
        lat=lat,
        lon=lon,
        dropped_dims=source.dropped_dims - over,
        stored_mask=None if mask is None or over & set(mask.dims) else mask,
    )
