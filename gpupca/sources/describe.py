"""From a variable in a catalog to a Source."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import xarray as xr

from gpupca.errors import InputError
from gpupca.sources import coordinates, packing
from gpupca.sources.geometry import with_geometry
from gpupca.sources.reader import Catalog, Stored, require_room_for_labels
from gpupca.sources.samples import with_samples
from gpupca.sources.source import Part, Source
from gpupca.sources.variables import find_variable

SampleDim = str | Sequence[str] | None


def describe(catalog: Catalog, variable: Stored, sample_dim: SampleDim, lat: Any) -> Source:
    label = f"{catalog.origin}: {variable.name}"
    if not variable.shape or not all(variable.shape):
        raise InputError(f"{label} has the shape {variable.shape}, so there is nothing to analyse")
    require_room_for_labels(sum(variable.shape), f"{label}: its coordinates")
    dims, matched, lat_doubt = coordinates.name_dimensions(catalog, variable)
    coords = coordinates.gather_coordinates(catalog, variable, dims, matched)
    extras = coordinates.gather_extras(catalog, variable, coords)
    coords = {name: coordinate for name, coordinate in coords.items() if name not in extras}
    reader = variable.open()
    try:
        labelled = catalog.origin != "the array"
        default_fill = catalog.netcdf or (labelled and reader.dtype.kind == "f")
        how = packing.Packing.of(reader.dtype, variable.attrs, default_fill)
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
    part = Part(reader, how, catalog.origin)
    source = with_samples(catalog, variable, part, dims, coords, extras, sample_dim)
    samples = math.prod(variable.shape) // source.cell_count
    require_room_for_labels(samples + source.cell_count, f"{label}: its samples' and cells' labels")
    coords = dict(source.stored_coords)
    space = {dim: source.stored_sizes[dim] for dim in source.space_dims}
    lat_name = coordinates.find_coordinate(coords, "lat", list(space))
    if lat is not None:
        lat_name = _given_latitude(catalog, lat, coords, space)
    source = replace(
        source,
        attrs={k: v for k, v in variable.attrs.items() if k not in packing.ATTRIBUTES},
        stored_coords=coords,
        lat=lat_name,
        lon=coordinates.find_coordinate(coords, "lon", list(space)),
        lat_doubt=None if lat_name else lat_doubt or None,
        bare=not any(variable.dims) and not coords,
    )
    return with_geometry(source, catalog, variable)


def _given_latitude(
    catalog: Catalog, lat: Any, coords: dict[str, xr.Variable], space: dict[str, int]
) -> str:
    name = "lat"
    if isinstance(lat, str):
        stored = find_variable(catalog, lat)
        if stored is None:
            raise InputError(f"{catalog.origin}: no variable {lat!r} to take latitudes from")
        name = stored.short_name
        dims = [dim or f"unnamed_{axis}" for axis, dim in enumerate(stored.dims)]
        lat = coords[name] if name in coords else coordinates.read_coordinate(stored, dims)
    try:
        placed = coordinates.on_dimensions(lat, space, "lat")
    except InputError as error:
        raise InputError(f"{catalog.origin}: {error}") from None
    if name in space and placed.dims != (name,):
        name = "latitude"
    units = getattr(lat, "attrs", {}).get("units", "")
    attrs = {"standard_name": "latitude", "units": units if "rad" in units else "degrees_north"}
    coords[name] = xr.Variable(placed.dims, placed.values, attrs)
    return name
