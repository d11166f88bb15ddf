"""Put other data on a grid by its coordinates, whatever its order and conventions."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.field.areas.sphere import lost_positions
from gpupca.field.labels import Grid
from gpupca.field.select import coordinate_for
from gpupca.sources.coordinates import on_dimensions
from gpupca.sources.joining.series import same_values
from gpupca.sources.positions import degrees, match
from gpupca.sources.reader import WithLeadingAxis
from gpupca.sources.roles import role_of
from gpupca.sources.source import Source
from gpupca.sources.units import UNCHANGED, conversion

REGRID = "regrid it to their grid, as project does with regrid=True (--regrid)"


def in_units_of(source: Source, grid: Grid, differences: bool = False) -> Source:
    """Converted as it is unpacked. `differences`, such as anomalies, take no offset."""
    theirs, ours = str(source.attrs.get("units", "")), str(grid.attrs.get("units", ""))
    found = conversion(theirs, ours)
    if found is None:
        raise InputError(
            f"{source.label} is in {theirs}, but the modes were fitted on data in {ours}, "
            "and the one cannot be converted to the other"
        )
    if found == UNCHANGED:
        return source
    factor, offset = found
    if differences:
        offset = 0.0
    parts = []
    for part in source.parts:
        old = part.packing
        new = replace(old, scale=factor * old.scale, offset=factor * old.offset + offset)
        parts.append(replace(part, packing=new))
    return replace(source, parts=tuple(parts), attrs=source.attrs | {"units": ours})


def aligned(source: Source, grid: Grid) -> Source:
    """`source` with exactly the cells of `grid`, in its order. Other dimensions become samples."""
    if source.bare or grid.bare:
        return _by_position(source, grid)
    source, ours = _along_dimensions(source, grid)
    for name, scalar in grid.coords.items():
        if not scalar.dims and role_of(name, scalar.attrs, scalar.dtype) != "time":
            source, ours = _at_value(source, ours, name, scalar)
    source = _with_cells_on(source, ours)
    _check_places(source, grid)
    return source


def on_grid(values: Any, source: Source, what: str) -> xr.Variable:
    """The user's weights or mask on the selected cells, aligned by coordinates if it has any."""
    sizes = dict(zip(source.space_dims, source.shape(source.space_dims), strict=True))
    if not isinstance(values, xr.DataArray):
        return on_dimensions(values, sizes, what)
    values = values.squeeze([dim for dim, size in values.sizes.items() if size == 1], drop=True)
    placed = values.variable
    for axis, dim in enumerate(map(str, values.dims)):
        own = dim if dim in sizes else coordinate_for(source, dim)
        if own not in sizes:
            raise InputError(f"{what} has the dimension {dim}, and the grid only {list(sizes)}")
        if dim in values.coords and own in source.coords:
            wanted = source.coords[own].values
            found = match(wanted, values[dim].values, own == source.lon)
            if (found < 0).any():
                raise InputError(f"{what} has no value at {own} = {wanted[found < 0][0]}")
            placed = placed.isel({dim: found})
        elif values.sizes[dim] == source.stored_sizes[own]:
            placed = placed.isel({dim: source.index[own]})
        placed = xr.Variable([*placed.dims[:axis], own, *placed.dims[axis + 1 :]], placed.data)
    return on_dimensions(placed, sizes, what)


def _along_dimensions(source: Source, grid: Grid) -> tuple[Source, list[str]]:
    """The source at the grid's points, and its own names for the grid's dimensions."""
    ours: list[str] = []
    for dim, size in grid.sizes.items():
        own = _counterpart(source, grid, dim)
        if own is None and size == 1:
            continue
        if own is None or own in ours or own == source.time_dim:
            raise InputError(
                f"{source.label} has the dimensions {', '.join(source.dims)}, and none of them "
                f"is the {dim} that the modes were fitted on"
            )
        source = source.take(own, _positions(source, own, grid, dim))
        ours.append(own)
    return source, ours


def _at_value(
    source: Source, ours: list[str], name: str, scalar: xr.Variable
) -> tuple[Source, list[str]]:
    """Where the fit selected a single value, such as a level, select it here too."""
    own, wanted = coordinate_for(source, name), scalar.values[None]
    if own is None or own not in source.coords:
        return source, ours
    available = source.coords[own].values.reshape(-1)
    if own in source.space_dims and own not in ours:
        found = _all_found(source, name, wanted, match(wanted, available, own == source.lon))
        return source.take(own, found), [*ours, own]
    if role_of(name, scalar.attrs) == "level":
        _all_found(source, name, wanted, match(wanted, available))
    return source, ours


def _with_cells_on(source: Source, dims: list[str]) -> Source:
    """All other dimensions become samples, unless they have a single point."""
    spare = [dim for dim in source.space_dims if dim not in dims]
    single = [dim for dim in spare if len(source.index[dim]) == 1]
    samples = [dim for dim in (*source.sample_dims, *spare) if dim not in (*dims, *single)]
    return replace(source, sample_dims=tuple(samples), space_dims=(*dims, *single))


def _counterpart(source: Source, grid: Grid, dim: str) -> str | None:
    if dim in source.dims:
        return dim
    role = role_of(dim, grid.coords[dim].attrs if dim in grid.coords else {})
    name = coordinate_for(source, role) if role else None
    if name in source.stored_coords and source.stored_coords[name].ndim == 1:
        return str(source.stored_coords[name].dims[0])
    # Index dimensions go by many names, but latitude lies on them in the same order.
    if grid.lat and source.lat and dim in (theirs := grid.coords[grid.lat].dims):
        ours = source.coords[source.lat].dims
        return str(ours[theirs.index(dim)]) if len(ours) == len(theirs) else None
    return name


def _positions(source: Source, own: str, grid: Grid, dim: str) -> np.ndarray:
    length, size = len(source.index[own]), grid.sizes[dim]
    pairs = [(grid.lat, source.lat), (grid.lon, source.lon)]
    places = [
        (degrees(grid.coords[theirs]).values, degrees(source.coords[ours]).values, ours)
        for theirs, ours in pairs
        if theirs
        and ours
        and grid.coords[theirs].dims == (dim,)
        and source.coords[ours].dims == (own,)
    ]
    if len(places) == 1:
        wanted, available, name = places[0]
        return _all_found(source, name, wanted, match(wanted, available, name == source.lon))
    if places and not _identifies(source, own, grid, dim, places):
        return _all_found(source, "latitude", places[0][0], _match_points(places))
    if dim in grid.coords and (own in source.coords or length != size or places):
        available = source.coords[own].values if own in source.coords else source.index[own]
        wanted = grid.coords[dim].values
        return _all_found(source, dim, wanted, match(wanted, available))
    if length != size:
        raise InputError(f"{source.label} has {length} points along {own}, and the modes {size}")
    return np.arange(size)


def _identifies(source: Source, own: str, grid: Grid, dim: str, places: list[Any]) -> bool:
    """Whether the dimension's labels name stations. Numbers may only count them."""
    if dim not in grid.coords:
        return False
    available = source.coords[own].values if own in source.coords else source.index[own]
    if grid.coords[dim].dtype.kind not in "iu":
        return own in source.coords
    found = match(grid.coords[dim].values, available)
    return bool((found >= 0).all()) and all(same_values(w, a[found]).all() for w, a, _ in places)


def _match_points(places: list[tuple[np.ndarray, np.ndarray, str]]) -> np.ndarray:
    from scipy.spatial import KDTree

    if all(same_values(wanted, available).all() for wanted, available, _ in places):
        return np.arange(len(places[0][0]))
    wanted, available = (
        (np.stack([places[0][side], places[1][side]], axis=1) + 360) % 360 for side in (0, 1)
    )
    if not np.isfinite([*wanted.flat, *available.flat]).all():
        raise InputError("stations without a position need names to be matched by")
    distance, found = KDTree(available, boxsize=360).query(wanted)
    if len(np.unique(found[distance < 1e-3])) < (distance < 1e-3).sum():
        raise InputError("stations that share a position need names to be matched by")
    return np.where(distance < 1e-3, found, -1)


def _all_found(source: Source, name: str, wanted: np.ndarray, found: np.ndarray) -> np.ndarray:
    if (found < 0).any():
        raise InputError(
            f"{source.label} lacks {(found < 0).sum()} of the {len(found)} values of {name} that "
            f"the modes were fitted on, such as {wanted[found < 0][0]}; {REGRID}"
        )
    return found


def _check_places(source: Source, grid: Grid) -> None:
    """Index dimensions of equal length need not be the same curvilinear grid."""
    if not any(name and grid.coords[name].ndim > 1 for name in (grid.lat, grid.lon)):
        return
    theirs, ours = _known_places(grid), _known_places(source)
    for name, expected, found in zip((source.lat, source.lon), theirs, ours, strict=True):
        if expected is None or found is None:
            continue
        gap = source.flat(found) - expected.set_dims(grid.sizes).values.reshape(-1)
        gap = abs((gap + 180) % 360 - 180)
        if (gap > 1e-2).any():
            raise InputError(
                f"{source.label}: its {name} differs from that of the modes by up to "
                f"{np.nanmax(gap):.3g} degrees; {REGRID}"
            )


def _known_places(cells: Source | Grid) -> list[xr.Variable | None]:
    """Latitudes and longitudes. Which land has none depends on how a model's run was split up."""
    lat, lon = (degrees(cells.coords[name]) if name else None for name in (cells.lat, cells.lon))
    if lat is not None and lon is not None and lat.dims == lon.dims:
        lost = lost_positions(lat.values, lon.values)
        lat.values[lost] = lon.values[lost] = np.nan
    return [lat, lon]


def _by_position(source: Source, grid: Grid) -> Source:
    """Without names on one side, the shapes must agree."""

    def long(shape: tuple[int, ...]) -> list[int]:
        return [size for size in shape if size != 1]

    shape = source.shape(source.dims)
    if source.bare and len(source.parts) == 1 and long(shape) == long(grid.shape) and shape[0] > 1:
        part = replace(source.parts[0], reader=WithLeadingAxis(source.parts[0].reader))
        return replace(
            source,
            parts=(part,),
            dims=("map", *source.dims),
            sample_dims=("map",),
            space_dims=source.dims,
            index=source.index | {"map": np.zeros(1, int)},
            stored_clock=source.stored_clock[:1],
            dropped_dims=frozenset({"map"}),
        )
    for spare in range(len(source.space_dims) + 1):
        if long(source.shape(source.space_dims[spare:])) == long(grid.shape):
            samples = (*source.sample_dims, *source.space_dims[:spare])
            return replace(source, sample_dims=samples, space_dims=source.space_dims[spare:])
    raise InputError(f"{source.label} has the shape {shape}, and the modes' grid {grid.shape}")
