"""What each cell is multiplied by, so that equal areas count equally."""

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.field.areas import cell_areas, degrees, has_mesh_areas, plane_axes
from gpupca.sources.source import Source

NAMED = ("auto", "coslat", "area", "none")
Weighting = str | xr.Variable
"""One of NAMED, or the user's own weights on the stored grid."""


def weighting_name(source: Source, how: Weighting) -> str:
    """What "auto" comes to on this grid."""
    if not isinstance(how, str):
        return "custom"
    if how != "auto":
        return how
    if plane_axes(source):
        return "area"
    if source.lat is None:
        return "coslat" if source.lat_doubt else "area" if has_mesh_areas(source) else "none"
    lat = source.stored_coords[source.lat]
    lon = source.stored_coords.get(source.lon or "")
    if lat.ndim == 1:
        scattered = lon is not None and lon.dims == lat.dims
        return "coslat" if not scattered else "area" if has_mesh_areas(source) else "none"
    if lon is None or lon.ndim == 1:
        return "area" if has_mesh_areas(source) else "coslat"
    along = _varying_dims(lat), _varying_dims(lon)
    return "coslat" if max(map(len, along)) <= 1 and along[0] != along[1] else "area"


def cell_weights(source: Source, how: Weighting) -> np.ndarray | None:
    """A weight for each selected cell; None for no weights."""
    name = weighting_name(source, how)
    if not isinstance(how, str):
        return np.nan_to_num(source.flat(source.selected(how)))
    if name == "none":
        return None
    if name == "coslat":
        cosines = np.cos(np.radians(_latitudes(source).values)).clip(0)
        return source.flat(xr.Variable(source.coords[str(source.lat)].dims, np.sqrt(cosines)))
    areas = source.selected(cell_areas(source))
    known = np.isfinite(areas.values) & (areas.values > 0)
    if not known.any():
        raise InputError(f"{source.label}: no selected cell has a positive area")
    flat = source.flat(areas.copy(data=_from_nearest(areas.values, known)))
    counted = source.flat(areas.copy(data=known))
    counted = counted if source.mask is None else counted & source.mask
    return np.sqrt(flat / flat[counted if counted.any() else ...].mean())


def _latitudes(source: Source) -> xr.Variable:
    if source.lat is None:
        raise InputError(
            f"{source.label}: {source.lat_doubt or 'it has no latitudes'}, so cos(lat) weights "
            "cannot be made; give lat= (--lat) with an axis for each space dimension, as in "
            "lat[:, None], or choose the weights 'none'"
        )
    lat = degrees(source.coords[source.lat])
    known = np.isfinite(lat.values)
    if not known.any() or abs(lat.values[known]).max() > 90.01:
        raise InputError(
            f"{source.label}: {source.lat} is not between -90 and 90 degrees; give the true "
            "latitudes with lat= (--lat), or choose the weights 'none'"
        )
    return lat.copy(data=_from_nearest(lat.values, known))


def _from_nearest(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Ocean grids leave out their geometry over land, though a few such cells may hold data."""
    if known.all():
        return values
    from scipy.ndimage import distance_transform_edt

    return values[
        tuple(distance_transform_edt(~known, return_distances=False, return_indices=True))
    ]


def _varying_dims(coordinate: xr.Variable) -> set[object]:
    steps = (abs(np.diff(coordinate.values, axis=axis)) for axis in range(coordinate.ndim))
    return {dim for dim, step in zip(coordinate.dims, steps, strict=True) if (step > 1e-5).any()}
