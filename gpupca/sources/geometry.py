"""What a file says of its grid besides coordinates: areas, the grid mapping and gathering."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.sources.coordinates import (
    find_coordinate,
    is_position_at_each_time,
    mapping_name,
    measure_name,
    read_coordinate,
)
from gpupca.sources.reader import Catalog, Stored
from gpupca.sources.roles import role_of
from gpupca.sources.source import Source
from gpupca.sources.variables import is_area, is_volume, neighbour

PLANE_NAMES = (("rlat", "rlon"), ("y", "x"), ("yc", "xc"), ("northing", "easting"))
PLANE_STANDARD_NAMES = (
    ("grid_latitude", "grid_longitude"),
    ("projection_y_coordinate", "projection_x_coordinate"),
    ("projection_y_angular_coordinate", "projection_x_angular_coordinate"),
)
GEOGRAPHIC_WKT = re.compile(r"\s*GEO(GCS|GCRS|DCRS)\b(?!.*(CONVERSION|ob_tran))", re.S)
"""A system in degrees that is not derived from another, as a rotated one is."""
WRF_DOMAIN = ("GRID_ID", "DX", "MAP_PROJ", "STAND_LON", "MOAD_CEN_LAT")
"""The global attributes that a nest keeps as it moves."""
MARKS = {
    "lat": {"standard_name": "latitude", "units": "degrees_north"},
    "lon": {"standard_name": "longitude", "units": "degrees_east"},
}


def with_geometry(source: Source, catalog: Catalog, variable: Stored) -> Source:
    """The source with all that the areas of its cells can be found from."""
    source = _with_mapping(source, catalog, variable)
    source = _with_gathered_axes(source, catalog, variable)
    source = _with_unlisted_areas(source, catalog, variable)
    source = _with_volumes(source, catalog, variable)
    return _with_radians_marked(_with_nest(source, catalog, variable))


def plane_axes(coords: Mapping[str, xr.Variable]) -> tuple[str, str] | None:
    """The names of the y and x axes, by their standard names, `axis` attributes or own names."""
    axes = {
        name: c.attrs
        for name, c in coords.items()
        if c.ndim == 1 and c.dtype.kind in "iuf" and role_of(name, c.attrs) in (None, "plane")
    }
    clues = [
        ({str(a.get("standard_name")): name for name, a in axes.items()}, PLANE_STANDARD_NAMES),
        ({name.lower(): name for name in coords if coords[name].ndim == 1}, PLANE_NAMES[:1]),
        ({str(a.get("axis")): name for name, a in axes.items()}, (("Y", "X"),)),
        ({name.lower(): name for name in axes}, PLANE_NAMES[1:]),
    ]
    for names, pairs in clues:
        for y, x in pairs:
            if y in names and x in names and coords[names[y]].dims != coords[names[x]].dims:
                return names[y], names[x]
    return None


def ungathered_sizes(extras: Mapping[str, xr.Variable], name: str) -> dict[str, int]:
    """The grid that the list `name` picks its points from, in the order that it counts them."""
    sizes = {dim: size for extra in extras.values() for dim, size in extra.sizes.items()}
    return {dim: sizes.get(dim, 0) for dim in str(extras[name].attrs["compress"]).split()}


def gather(values: xr.Variable, extras: Mapping[str, xr.Variable], name: str) -> xr.Variable:
    """From the whole grid to the points in the list `name`."""
    points, sizes = extras[name], ungathered_sizes(extras, name)
    positions = np.unravel_index(points.values.astype(int), tuple(sizes.values()))
    picks = {dim: xr.Variable(points.dims, own) for dim, own in zip(sizes, positions, strict=True)}
    return values.to_base_variable().isel(picks, missing_dims="ignore")


def _with_mapping(source: Source, catalog: Catalog, variable: Stored) -> Source:
    """Name the one mapping that counts. If it is in degrees, y and x are latitude and longitude."""
    name = mapping_name(catalog, variable)
    if not name:
        return source
    source = replace(source, attrs=source.attrs | {"grid_mapping": name})
    mapping = source.stored_extras.get(name)
    if mapping is None or source.lat or source.lon or not _is_geographic(mapping.attrs):
        return source
    names = plane_axes(source.stored_coords)
    if names is None:
        return source
    coords = dict(source.stored_coords)
    for axis, marks in zip(names, MARKS.values(), strict=True):
        coords[axis] = _with_attrs(coords[axis], marks)
    return _with_positions(source, coords)


def _is_geographic(mapping: dict[Hashable, Any]) -> bool:
    if "grid_mapping_name" in mapping:
        return bool(mapping["grid_mapping_name"] == "latitude_longitude")
    return bool(GEOGRAPHIC_WKT.match(str(mapping.get("crs_wkt") or mapping.get("spatial_ref"))))


def _with_gathered_axes(source: Source, catalog: Catalog, variable: Stored) -> Source:
    """CF's compression by gathering: a list of the points of a grid that hold data.

    The list and the whole grid's coordinates become extras, and each point gets its own.
    """
    coords = dict(source.stored_coords)
    name = next((d for d in source.space_dims if d in coords and "compress" in coords[d].attrs), "")
    if not name:
        return source
    dims = str(coords[name].attrs["compress"]).split()
    whole = _coordinates_on(dims, catalog, variable)
    extras = source.stored_extras | whole | {name: coords[name]}
    for coordinate in whole.values():
        if bounds := neighbour(catalog, variable, str(coordinate.attrs.get("bounds"))):
            extras[bounds.short_name] = _read(bounds)
    count = np.prod(list(ungathered_sizes(extras, name).values()))
    if not count:
        return source  # The grid is not described, as in a DataArray that has left its Dataset.
    if coords[name].values.min() < 0 or coords[name].values.max() >= count:
        raise InputError(
            f"{source.label}: {name} lists points outside the {count} of {' x '.join(dims)}, "
            "which CF counts from 0"
        )
    for own, coordinate in whole.items():
        coords[own] = gather(coordinate, extras, name)
        coords[own].attrs = {
            k: v for k, v in coordinate.attrs.items() if k not in ("bounds", "axis")
        }
    # Results do not hold the grid that the attribute refers to.
    coords[name] = coords[name].copy(deep=False)
    del coords[name].attrs["compress"]
    return _with_positions(replace(source, stored_extras=extras), coords)


def _coordinates_on(
    dims: Sequence[str], catalog: Catalog, variable: Stored
) -> dict[str, xr.Variable]:
    return {
        stored.short_name: _read(stored)
        for stored in _beside(catalog, variable, dims)
        if stored.short_name in dims or role_of(stored.short_name, stored.attrs) in MARKS
    }


def _with_unlisted_areas(source: Source, catalog: Catalog, variable: Stored) -> Source:
    """MPAS, ICON and CAM hold their cells' areas without naming them in `cell_measures`."""
    if measure_name(source.attrs) in source.stored_extras:
        return source
    found = [
        stored
        for stored in _beside(catalog, variable, source.space_dims)
        if is_area(stored.short_name, stored.attrs, stored.dims)
    ]
    if len(found) != 1 or found[0].short_name in source.stored_coords:
        return source
    return replace(
        source, stored_extras=source.stored_extras | {found[0].short_name: _read(found[0])}
    )


def _with_volumes(source: Source, catalog: Catalog, variable: Stored) -> Source:
    """Only fixed ones: volumes that change with time are as large as the field itself."""
    named = measure_name(source.attrs, "volume")
    for stored in _beside(catalog, variable, source.space_dims):
        name = stored.short_name
        if (name == named or is_volume(name, stored.attrs)) and name not in source.stored_coords:
            return replace(source, stored_extras=source.stored_extras | {name: _read(stored)})
    return source


def _with_nest(source: Source, catalog: Catalog, variable: Stored) -> Source:
    names = [n for n, c in source.stored_coords.items() if c.ndim > 1]
    stored = filter(None, (neighbour(catalog, variable, name) for name in names))
    if not any(map(is_position_at_each_time, stored)):
        return source
    return replace(source, nest=tuple(map(catalog.text, WRF_DOMAIN)))


def _with_radians_marked(source: Source) -> Source:
    """MPAS writes its positions in radians, and often does not say so."""
    coords = dict(source.stored_coords)
    if not re.fullmatch("lat(Cell|Vertex|Edge)", source.lat or ""):
        return source
    lat = coords[str(source.lat)]
    if "units" in lat.attrs or (abs(lat.values) > np.pi / 2 + 1e-6).any():
        return source
    for name in filter(None, (source.lat, source.lon)):
        coords[name] = _with_attrs(coords[name], {"units": "radian"})
    return replace(source, stored_coords=coords)


def _beside(catalog: Catalog, variable: Stored, dims: Sequence[str]) -> list[Stored]:
    """The other numeric variables that lie on some of `dims`."""
    return [
        stored
        for stored in catalog.variables.values()
        if stored is not variable
        and stored.dims
        and set(stored.dims) <= set(dims)
        and stored.dtype.kind in "iuf"
        and neighbour(catalog, variable, stored.short_name) is stored
    ]


def _read(stored: Stored) -> xr.Variable:
    return read_coordinate(stored, [str(dim) for dim in stored.dims])


def _with_attrs(coordinate: xr.Variable, attrs: dict[str, str]) -> xr.Variable:
    return xr.Variable(coordinate.dims, coordinate.data, coordinate.attrs | attrs)


def _with_positions(source: Source, coords: dict[str, xr.Variable]) -> Source:
    lat = source.lat or find_coordinate(coords, "lat", source.space_dims)
    lon = source.lon or find_coordinate(coords, "lon", source.space_dims)
    return replace(source, stored_coords=coords, lat=lat, lon=lon)
