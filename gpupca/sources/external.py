"""Cell areas or volumes from a file of their own, as CMIP's areacello and volcello, or a mesh."""

from dataclasses import replace

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.sources import coordinates
from gpupca.sources.positions import degrees, is_counter, match
from gpupca.sources.reader import Catalog, Stored
from gpupca.sources.roles import role_of
from gpupca.sources.source import Source
from gpupca.sources.variables import dimension_role, fields_in, is_area, is_volume

ORIGIN = "external_file"
"""The attribute that says which file the areas came from."""
SAME_POSITION = 1e-3
"""Degrees by which two files may round one coordinate differently."""


def holds_only_areas(catalog: Catalog) -> bool:
    """Whether the file has cell areas or volumes, and no field that it could be given for."""
    areas = _areas_in(catalog) + _volumes_in(catalog)
    if not areas:
        return False
    variables = catalog.variables.values()
    if not any(role_of(v.short_name, v.attrs, v.dtype) == "time" for v in variables):
        # A mesh file holds many tables beside its areas, but nothing that has a time.
        timed = any(role_of(dim or "", {}) == "time" for v in variables for dim in v.dims)
        if not timed and len(areas[0].shape) == 1 and _describes_mesh(catalog):
            return True
    fields = fields_in(catalog, least_dims=1)
    on_grid = [field for field in fields if set(field.dims) & set(areas[0].dims)]
    return all(field in areas for field in on_grid)


def with_external_areas(source: Source, catalog: Catalog) -> Source:
    """`source` with the file's areas and volumes. Those of another variable's grid are left."""
    source = _with_measure(source, catalog, "area", _areas_in(catalog))
    return _with_measure(source, catalog, "volume", _volumes_in(catalog))


def _with_measure(source: Source, catalog: Catalog, measure: str, offered: list[Stored]) -> Source:
    wanted = coordinates.measure_name(source.attrs, measure)
    stored = next((own for own in offered if own.short_name == wanted), None)
    named = stored is not None
    if stored is None:
        if not offered or _has_external(source, wanted):
            return source
        stored = max(offered, key=lambda own: _dims_on(source, own) is not None)
    dims = _dims_on(source, stored)
    try:
        if dims is None:
            raise InputError(f"they lie on {dict(zip(stored.dims, stored.shape, strict=True))}")
        placed = _placed(source, catalog, stored, dims)
    except InputError as error:
        if not named and (wanted or dims is None):
            return source
        raise InputError(
            f"{catalog.origin}: its {measure}s are not those of {source.label}: {error}"
        ) from None
    name = wanted or stored.short_name
    placed.attrs[ORIGIN] = catalog.origin
    listed = source.attrs.get("cell_measures", "")
    measures = listed if wanted else f"{listed} {measure}: {name}".strip()
    return replace(
        source,
        attrs=source.attrs | {"cell_measures": measures},
        stored_extras=source.stored_extras | {name: placed},
    )


def is_external(areas: xr.Variable) -> bool:
    return ORIGIN in areas.attrs


def _areas_in(catalog: Catalog) -> list[Stored]:
    return [v for v in catalog.variables.values() if is_area(v.short_name, v.attrs, v.dims)]


def _volumes_in(catalog: Catalog) -> list[Stored]:
    """Only fixed ones. Those that have times are a field like any other."""
    return [
        v
        for v in catalog.variables.values()
        if is_volume(v.short_name, v.attrs)
        and v.dims
        and not any(dimension_role(catalog, v, dim) == "time" for dim in v.dims)
    ]


def _describes_mesh(catalog: Catalog) -> bool:
    """By the tables that tie cells to their corners, in ICON's, MPAS's and SCRIP's names."""
    return bool({"vertex_of_cell", "verticesOnCell", "grid_corner_lat"} & catalog.variables.keys())


def _has_external(source: Source, name: str) -> bool:
    return name in source.stored_extras and is_external(source.stored_extras[name])


def _dims_on(source: Source, areas: Stored) -> list[str | None] | None:
    """The source's name for each dimension of the areas, with None for a spare one of length 1."""
    sizes = {dim: source.stored_sizes[dim] for dim in source.space_dims}
    positions = {"lat": source.lat, "lon": source.lon}
    dims: list[str | None] = []
    for dim, size in zip(areas.dims, areas.shape, strict=True):
        by_role = positions.get(role_of(dim or "", {}) or "")
        by_size = [own for own in sizes if sizes[own] == size and own not in dims]
        if dim in sizes:
            dims.append(dim)
        elif by_role in sizes:
            dims.append(by_role)
        elif size == 1:
            dims.append(None)
        elif by_size:
            dims.append(by_size[0])
        else:
            return None
    return dims


def _placed(
    source: Source, catalog: Catalog, stored: Stored, dims: list[str | None]
) -> xr.Variable:
    """The areas of the source's stored cells, which may be a part of the file's, in any order."""
    own_dims = [str(dim) for dim in stored.dims]
    coords = coordinates.gather_coordinates(catalog, stored, own_dims, {})
    picks = {}
    for theirs, size, ours in zip(own_dims, stored.shape, dims, strict=True):
        if ours is None:
            picks[theirs] = xr.Variable((), 0)
        else:
            picks[theirs] = xr.Variable(ours, _positions(source, ours, coords.get(theirs), size))
    for role, name in (("lat", source.lat), ("lon", source.lon)):
        other = coordinates.find_coordinate(coords, role, own_dims)
        if name and other:
            theirs_there = coords[other].to_base_variable().isel(picks, missing_dims="ignore")
            _check_positions(name, source.stored_coords[name], theirs_there)
    areas = coordinates.read_coordinate(stored, own_dims).isel(picks)
    return xr.Variable(areas.dims, areas.values)


def _positions(source: Source, dim: str, theirs: xr.Variable | None, size: int) -> np.ndarray:
    ours = source.stored_coords.get(dim)
    same_size = size == source.stored_sizes[dim]
    if ours is not None and theirs is not None and not (same_size and is_counter(ours)):
        found = match(ours.values, theirs.values, circular=dim == source.lon)
        if (found < 0).any():
            raise InputError(f"they lack {dim} = {ours.values[found < 0][0]}")
        return found
    if not same_size:
        raise InputError(f"they have {size} points along {dim}, not {source.stored_sizes[dim]}")
    return np.arange(size)


def _check_positions(name: str, ours: xr.Variable, theirs: xr.Variable) -> None:
    if set(ours.dims) != set(theirs.dims):
        return
    gaps = degrees(ours) - degrees(theirs)
    differing = abs((gaps.values + 180) % 360 - 180) > SAME_POSITION
    # One of the files may have fillers for its positions over land.
    if differing.mean() > 0.5:
        raise InputError(f"their {name} differs")
