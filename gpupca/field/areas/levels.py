"""The thickness of levels in depth, height or pressure, and the volumes that a file states."""

import xarray as xr

from gpupca.errors import InputError
from gpupca.field.areas import axes
from gpupca.sources.coordinates import measure_name
from gpupca.sources.positions import is_counter
from gpupca.sources.roles import named_role, role_of
from gpupca.sources.source import Source
from gpupca.sources.units import conversion
from gpupca.sources.variables import is_volume

VERTICAL = ("depth", "height", "altitude", "air_pressure", "sea_water_pressure")
FRACTIONS_OF_PRESSURE = (
    "atmosphere_sigma_coordinate",
    "atmosphere_hybrid_sigma_pressure_coordinate",
)


def level_name(source: Source) -> str | None:
    """The coordinate of the levels among the cells, or their dimension if they have none."""
    names = [
        name
        for name, coordinate in source.stored_coords.items()
        if coordinate.ndim == 1
        and coordinate.dims[0] in source.space_dims
        and _is_vertical(name, coordinate, source)
    ]
    names.sort(key=lambda name: not _measures_thickness(source.stored_coords[name]))
    names += [dim for dim in source.space_dims if named_role(dim) == "level"]
    return next(iter(names), None)


def level_count(source: Source) -> int:
    """Of the selected levels; 0 if the cells have no vertical axis."""
    name = level_name(source)
    if name is None:
        return 0
    if name in source.coords:
        return source.coords[name].size
    return len(source.index[name])


def stated_volumes(source: Source) -> xr.Variable | None:
    """Of the stored cells. Unlike thicknesses, they know of partial cells at the sea's floor."""
    variables = source.stored_extras | source.stored_coords
    names = [name for name, own in variables.items() if is_volume(name, own.attrs)]
    for name in (measure_name(source.attrs, "volume"), *names):
        found = variables.get(name)
        if found is not None and found.dims and set(found.dims) <= set(source.space_dims):
            return xr.Variable(found.dims, found.values.astype(float))
    return None


def thicknesses(source: Source) -> xr.Variable:
    """Of the stored levels: between their bounds, or else halfway to the next on either side."""
    name = level_name(source)
    if name is None:
        raise InputError(
            f"{source.label} has no levels in depth, height or pressure, so it has no volumes; "
            "choose the weights 'area'"
        )
    levels = source.stored_coords.get(name)
    if levels is None or not _measures_thickness(levels):
        raise InputError(
            f"{source.label}: {name} is no depth, height or pressure, so its levels' thicknesses "
            "are unknown; give it units, or multiply by weights of your own"
        )
    bounds = source.stored_extras.get(levels.attrs.get("bounds", ""))
    if bounds is not None and bounds.size == 2 * levels.size:
        lower, upper = bounds.transpose(..., *levels.dims).values.astype(float)
        return xr.Variable(levels.dims, abs(upper - lower))
    centres = levels.values.astype(float)
    lower, upper = axes.edges(centres, with_gaps=False)
    # No layer reaches through the sea's surface, the ground or the top of the atmosphere.
    if centres.min() >= 0:
        lower = lower.clip(min=0)
    elif centres.max() <= 0:
        upper = upper.clip(max=0)
    return xr.Variable(levels.dims, upper - lower)


def _is_vertical(name: str, coordinate: xr.Variable, source: Source) -> bool:
    """The altitudes of stations are no axis."""
    places = [source.stored_coords[own] for own in (source.lat, source.lon) if own]
    if any(coordinate.dims[0] in place.dims for place in places):
        return False
    # CF takes units of pressure as a mark too.
    marked = str(coordinate.attrs.get("units", "")) in ("Pa", "hPa", "mbar", "millibar", "dbar")
    marked |= coordinate.attrs.get("standard_name") in VERTICAL
    return marked or role_of(name, coordinate.attrs) == "level"


def _measures_thickness(levels: xr.Variable) -> bool:
    if levels.dtype.kind not in "iuf":
        return False
    if levels.attrs.get("standard_name") in FRACTIONS_OF_PRESSURE:
        return not is_counter(xr.Variable(levels.dims, levels.values))
    units = str(levels.attrs.get("units", ""))
    if not units:
        return not is_counter(levels) and "formula_terms" not in levels.attrs
    return any(conversion(units, kind) for kind in ("m", "Pa"))
