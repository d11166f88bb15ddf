"""The true areas of cells on a map projection."""

from typing import Any

import numpy as np
import xarray as xr

from gpupca.errors import InputError, require
from gpupca.field.areas import axes, sphere
from gpupca.sources.units import conversion

FALSE_ORIGIN = {"false_northing": 0, "false_easting": 1}
"""CF gives these in the units of y and of x, and pyproj takes them for metres."""


def projected_areas(
    y: xr.Variable, x: xr.Variable, mapping: dict[str, Any], label: str
) -> np.ndarray:
    """y x x, on the unit sphere. NaN where a corner is off the Earth, as a satellite sees it."""
    pyproj = require("pyproj", f"{label}: weighting a projected grid without latitudes")
    mapping = dict(mapping)
    for name, axis in FALSE_ORIGIN.items():
        if name in mapping:
            mapping[name] = mapping[name] * (_metres((y, x)[axis], mapping) or 1)
    try:
        crs = pyproj.CRS.from_cf(mapping)
        to_globe = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True)
    except (pyproj.exceptions.ProjError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{label}: its grid mapping is not usable ({error})") from error
    y_edges, x_edges = (_edges(axis, crs, label) for axis in (y, x))
    # A geodetic system may count in grads.
    to_degrees = np.degrees(crs.geodetic_crs.axis_info[0].unit_conversion_factor)
    squared_eccentricity = (
        1 - (crs.ellipsoid.semi_minor_metre / crs.ellipsoid.semi_major_metre) ** 2
    )
    columns, (west, east) = _distinct(x_edges)

    def compute(block: slice) -> np.ndarray:
        rows, (south, north) = _distinct(y_edges[:, block])
        lon, lat = np.nan_to_num(to_globe.transform(*np.meshgrid(columns, rows)), posinf=np.nan)
        points = sphere.unit_vectors(lat * to_degrees, lon * to_degrees)
        around = ((south, west), (south, east), (north, east), (north, west))
        corners = np.stack([points[row][:, column] for row, column in around], axis=-2)
        sines = corners[..., 2].mean(axis=-1)
        # On the ellipsoid, a square degree grows towards the poles by this much more.
        flattening = (1 - squared_eccentricity) / (1 - squared_eccentricity * sines**2) ** 2
        return sphere.solid_angles(corners).sum(axis=-1) * flattening

    return sphere.by_rows(compute, (y.size, x.size))


def _distinct(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Neighbours share an edge, which needs to be unprojected only once."""
    _, first, places = np.unique(edges.round(3), return_index=True, return_inverse=True)
    return edges.reshape(-1)[first], places.reshape(edges.shape)


def _edges(axis: xr.Variable, crs: Any, label: str) -> np.ndarray:
    """2 x cells, in the unit of `crs`, which is also that of an axis without units."""
    edges = np.array(axes.edges(axis.values.astype(float)))
    if not axis.attrs.get("units"):
        return edges
    metres = _metres(axis, crs.to_cf())
    if metres is None:
        raise InputError(
            f"{label}: its projected axis {axis.dims[0]} is in {axis.attrs['units']!r}, which is "
            "no length; correct the units, or choose the weights 'none'"
        )
    return edges * metres / crs.axis_info[0].unit_conversion_factor


def _metres(axis: xr.Variable, mapping: dict[str, Any]) -> float | None:
    """In one unit of the axis. A scanning angle is multiplied by the satellite's height."""
    units = str(axis.attrs.get("units", ""))
    if length := conversion(units, "m"):
        return length[0]
    if "perspective_point_height" in mapping and (angle := conversion(units, "radian")):
        return angle[0] * float(mapping["perspective_point_height"])
    return None
