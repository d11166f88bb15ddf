"""Cell areas, from the best description of the grid that a file has."""

import numpy as np
import xarray as xr

from gpupca.errors import InputError, require
from gpupca.sources.coordinates import area_name
from gpupca.sources.source import Source


def degrees(coordinate: xr.Variable, like: xr.Variable | None = None) -> xr.Variable:
    """In float64 degrees. Bounds take their units from the coordinate, `like`."""
    units = str((coordinate if like is None else like).attrs.get("units", ""))
    values = coordinate.values.astype(float)
    return xr.Variable(coordinate.dims, np.degrees(values) if "rad" in units.lower() else values)


def plane_axes(source: Source) -> tuple[str, str] | None:
    """The y and x coordinates of a rotated or projected grid."""
    by_standard_name = {
        str(coordinate.attrs.get("standard_name")): name
        for name, coordinate in source.stored_coords.items()
        if coordinate.ndim == 1
    }
    for y, x in (
        ("grid_latitude", "grid_longitude"),
        ("projection_y_coordinate", "projection_x_coordinate"),
    ):
        if y in by_standard_name and x in by_standard_name:
            return by_standard_name[y], by_standard_name[x]
    return ("rlat", "rlon") if {"rlat", "rlon"} <= source.stored_coords.keys() else None


def has_mesh_areas(source: Source) -> bool:
    return area_name(source.attrs) in source.stored_extras or _vertices(source) is not None


def cell_areas(source: Source) -> xr.Variable:
    """In any unit, on the stored grid."""
    coords, plane = source.stored_coords, plane_axes(source)
    if area_name(source.attrs) in source.stored_extras:
        return source.stored_extras[area_name(source.attrs)].astype(float)
    if (vertices := _vertices(source)) is not None:
        return _polygon_areas(*vertices)
    if source.lat and source.lon and coords[source.lat].ndim == coords[source.lon].ndim == 2:
        lat = degrees(coords[source.lat])
        return _areas_around_centres(lat, degrees(coords[source.lon]).transpose(*lat.dims))
    if plane and not str(coords[plane[0]].attrs.get("standard_name")).startswith("projection"):
        return _rectangle_areas(source, *plane)
    if plane and source.attrs.get("grid_mapping") in source.stored_extras:
        return _areas_around_centres(*_unproject(source, *plane))
    scattered = source.lat and source.lon and coords[source.lon].dims == coords[source.lat].dims
    if source.lat and coords[source.lat].ndim == 1 and not scattered:
        return _rectangle_areas(source, source.lat, source.lon)
    raise InputError(
        f"{source.label}: cell areas need cell_measures, cell bounds, a grid of latitudes and "
        "longitudes or a grid mapping; give your own weights, or 'none'"
    )


def _bounds(source: Source, name: str | None) -> xr.Variable | None:
    coordinate = source.stored_coords.get(name or "")
    if coordinate is None or coordinate.attrs.get("bounds") not in source.stored_extras:
        return None
    bounds = source.stored_extras[coordinate.attrs["bounds"]]
    return degrees(bounds, coordinate).transpose(*coordinate.dims, ...)


def _vertices(source: Source) -> tuple[xr.Variable, xr.Variable] | None:
    lat, lon = _bounds(source, source.lat), _bounds(source, source.lon)
    if lat is None or lon is None or lat.dims != lon.dims or lat.shape[-1] < 3:
        return None
    return lat, lon


def _unit_vectors(lat: xr.Variable, lon: xr.Variable) -> np.ndarray:
    phi, lam = np.radians(lat.values), np.radians(lon.values)
    return np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], axis=-1)


def _polygon_areas(lat: xr.Variable, lon: xr.Variable) -> xr.Variable:
    """The solid angles of a fan of triangles from each cell's first corner."""
    corners = _unit_vectors(lat, lon)
    a, b, c = corners[..., :1, :], corners[..., 1:-1, :], corners[..., 2:, :]
    volume = np.vecdot(a, np.cross(b - a, c - a))
    angles = 2 * np.arctan2(volume, 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a))
    return xr.Variable(lat.dims[:-1], np.nansum(abs(angles), axis=-1))


def _areas_around_centres(lat: xr.Variable, lon: xr.Variable) -> xr.Variable:
    """Working with points in space avoids trouble at the date line and the poles."""
    if min(lat.shape) < 2:
        return xr.Variable(lat.dims, np.cos(np.radians(lat.values)))
    points = _unit_vectors(lat, lon)
    along = np.gradient(points, axis=(0, 1), edge_order=2 if min(lat.shape) > 2 else 1)
    return xr.Variable(lat.dims, np.linalg.norm(np.cross(*along), axis=-1))


def _rectangle_areas(source: Source, lat: str, lon: str | None) -> xr.Variable:
    def edges(name: str) -> np.ndarray:
        if (bounds := _bounds(source, name)) is not None:
            return bounds.values
        centres = np.unwrap(degrees(source.stored_coords[name]).values, period=360)
        if len(centres) == 1:
            return centres[:, None] + [-0.5, 0.5]
        padded = np.pad(centres, 1, "reflect", reflect_type="odd")
        middles = (padded[1:] + padded[:-1]) / 2
        return np.stack([middles[:-1], middles[1:]], axis=1)

    heights = abs(np.diff(np.sin(np.radians(edges(lat).clip(-90, 90))))[:, 0])
    areas = xr.Variable(source.stored_coords[lat].dims, heights)
    if lon is None:
        return areas
    widths = abs(np.diff(edges(lon))[:, 0])
    widths = np.where((widths > 180) & (widths < 360), 360 - widths, widths)
    return areas * xr.Variable(source.stored_coords[lon].dims, widths)


def _unproject(source: Source, y: str, x: str) -> tuple[xr.Variable, xr.Variable]:
    pyproj = require("pyproj", f"{source.label}: weighting a projected grid without latitudes")
    try:
        crs = pyproj.CRS.from_cf(source.stored_extras[source.attrs["grid_mapping"]].attrs)
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise InputError(f"{source.label}: its grid mapping is not usable ({error})") from error
    axes = [source.stored_coords[name] for name in (x, y)]
    metres = [a.values * (1000.0 if str(a.attrs.get("units")).startswith("k") else 1) for a in axes]
    to_globe = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True)
    lon, lat = to_globe.transform(*np.meshgrid(*metres))
    dims = (*axes[1].dims, *axes[0].dims)
    return xr.Variable(dims, lat), xr.Variable(dims, lon)
