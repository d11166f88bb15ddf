"""What kind of grid a source has."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.field.areas import axes
from gpupca.field.areas.meshes import Mesh
from gpupca.field.areas.rings import Rings, lattice_steps
from gpupca.field.areas.sphere import lost_positions
from gpupca.sources import geometry
from gpupca.sources.coordinates import measure_name
from gpupca.sources.positions import degrees, is_counter
from gpupca.sources.roles import role_of
from gpupca.sources.source import Source
from gpupca.sources.units import conversion
from gpupca.sources.variables import is_area

STILL = 1e-5
"""Degrees by which a coordinate may vary along a dimension that it does not depend on."""
RING_GRIDS = ("reduced_gg", "reduced_ll", "gaussian_reduced", "healpix")
"""As cfgrib and CDO call them."""
STATIONS = re.compile(r"n?_?(station|site|stn)s?(_?id)?", re.IGNORECASE)
"""The names of dimensions whose points are no grid, however regularly they lie."""
SNAPSHOTS = 24
"""Times over which the areas of a moving nest are averaged. Their ratios change slowly."""
Pair = tuple[xr.Variable, xr.Variable]


def check_latitudes(lat: np.ndarray, source: Source) -> None:
    known = lat[np.isfinite(lat)]
    if not known.size or abs(known).max() > 90.01:
        raise InputError(
            f"{source.label}: {source.lat} is not between -90 and 90 degrees; give the true "
            "latitudes with lat= (--lat), or choose the weights 'none'"
        )


@dataclass(frozen=True, eq=False)
class Geometry:
    """The stored grid, before any selection. A gathered one is seen as it was before gathering."""

    source: Source

    @cached_property
    def coords(self) -> dict[str, xr.Variable]:
        """The numbers that may place the cells. If they are gathered, the extras have them."""
        source = self.source
        found = {n: v for n, v in source.stored_extras.items() if set(v.dims) <= self._space}
        if not self._gathered:
            found |= source.stored_coords
        return {name: c for name, c in found.items() if c.dims and c.dtype.kind in "iuf"}

    @cached_property
    def mapping(self) -> dict[str, Any] | None:
        found = self.source.stored_extras.get(self.source.attrs.get("grid_mapping", ""))
        return None if found is None else found.attrs

    @cached_property
    def measure(self) -> xr.Variable | None:
        """The areas that the file states, or a file beside it."""
        source = self.source
        variables = source.stored_extras | source.stored_coords
        names = [name for name, v in variables.items() if is_area(name, v.attrs, v.dims)]
        for name in (measure_name(source.attrs), *names):
            found = variables.get(name)
            if (
                found is not None
                and found.dims
                and set(found.dims) <= self._space | {*source.space_dims}
            ):
                return found
        return None

    @cached_property
    def lat(self) -> xr.Variable | None:
        """As stored. Nominal axes, as beside a tripolar grid, give way to the true positions."""
        return self._position("lat", self.source.lat)

    @cached_property
    def lon(self) -> xr.Variable | None:
        return self._position("lon", self.source.lon)

    @cached_property
    def positions(self) -> Pair | None:
        """Latitudes and longitudes in degrees on the same dimensions, NaN where they are lost.

        None on a grid with an axis for each.
        """
        if self.lat is None or self.lon is None or not set(self.lat.dims) & set(self.lon.dims):
            return None
        sizes = dict(self.lat.sizes) | dict(self.lon.sizes)
        lat, lon = (degrees(self._some_times(c.set_dims(sizes))) for c in (self.lat, self.lon))
        for dim in lat.dims:
            # Files may repeat their positions on every level.
            if lat.ndim > 1 and dim != self.source.time_dim and _repeats_along(dim, lat, lon):
                lat, lon = lat.isel({dim: 0}), lon.isel({dim: 0})
        if lat.ndim > 1 and (lost := lost_positions(lat.values, lon.values)).any():
            # Rare fillers are lost positions. If they are the rule, these are no degrees at all.
            if (abs(lat.values) > 90.01).mean() > 0.5:
                check_latitudes(lat.values, self.source)
            lat.values[lost] = lon.values[lost] = np.nan
        return lat, lon

    @cached_property
    def lat_lon_axes(self) -> tuple[xr.Variable, xr.Variable | None] | None:
        """In degrees, if latitude varies along one dimension and longitude along another."""
        if self.lat is None or self.moves:
            return None
        if self.lon is None:
            if STATIONS.fullmatch(str(self.lat.dims[-1])):
                return None
            lat = _as_axis(degrees(self.lat))
            # Latitudes in no order are those of a list of cells.
            ordered = lat is not None and abs(np.sign(np.diff(lat.values)).sum()) == lat.size - 1
            return (lat, None) if lat is not None and ordered else None
        lat, lon = map(_as_axis, self.positions or (degrees(self.lat), degrees(self.lon)))
        if lat is None or lon is None or lat.dims == lon.dims:
            return None
        numbers_columns = is_counter(self.lon) and self.lon.size != 361
        return lat, (None if numbers_columns else lon)

    @cached_property
    def plane(self) -> Pair | None:
        """The y and x axes of a rotated or projected grid."""
        names = geometry.plane_axes(
            {n: c for n, c in self.coords.items() if c.dims[0] in self._space}
        )
        if names is None:
            return None
        y, x = (self.coords[name] for name in names)
        if role_of(names[0], y.attrs) == "plane" or names[0] == "rlat":
            return y, x
        # Axes that are only called y and x may be anything.
        lengths = all(conversion(str(axis.attrs.get("units") or "1"), "m") for axis in (y, x))
        return (y, x) if self.lat is None and (self.mapping or lengths) else None

    @property
    def is_rotated(self) -> bool:
        if self.plane is None:
            return False
        if self.mapping and self.mapping.get("grid_mapping_name") == "rotated_latitude_longitude":
            return True
        y = self.plane[0]
        return y.attrs.get("standard_name") == "grid_latitude" or y is self.coords.get("rlat")

    @property
    def is_even(self) -> bool:
        """Whether cos(latitude) is in proportion to the areas, or all that is known of them."""
        if self.plane or self.lat is None:
            return False
        if self.lat_lon_axes is None:
            return self.lon is None and self.measure is None
        lat, lon = self.lat_lon_axes
        even_columns = lon is None or axes.is_even(axes.meridians(lon.values))
        return even_columns and axes.is_even(lat.values)

    @property
    def is_curvilinear(self) -> bool:
        """Idealised runs give all their cells one position, which says nothing of their areas."""
        if self.lat is None or self.lon is None or self.positions is None:
            return False
        spread = any(np.ptp(own.values) != 0 for own in (self.lat, self.lon))
        return spread and self.positions[0].ndim > 1

    @property
    def moves(self) -> bool:
        """Whether the positions change with time, as in a nest that follows a storm."""
        return self.lat is not None and self.source.time_dim in self.lat.dims

    @cached_property
    def corners(self) -> Pair | None:
        lat, lon = self.bounds(self.lat), self.bounds(self.lon)
        if lat is None or lon is None or lat.dims != lon.dims or lat.shape[-1] < 3:
            return None
        return lat, lon

    @cached_property
    def rings(self) -> Rings | None:
        if self._points is None:
            return None
        rings = Rings.of(*self._points)
        declared = any(
            self.source.attrs.get(key) in RING_GRIDS for key in ("GRIB_gridType", "CDI_grid_type")
        )
        return rings if rings and (declared or rings.are_complete) else None

    @cached_property
    def lattice_steps(self) -> tuple[float, float] | None:
        """In degrees, if the cells are a list of an even grid's points, such as those at sea."""
        return None if self._points is None else lattice_steps(*self._points)

    @cached_property
    def mesh(self) -> Mesh | None:
        """The cells as an unstructured mesh, if their centres lie as those of one do."""
        return None if self._points is None else Mesh.of(*self._points)

    @property
    def is_healpix(self) -> bool:
        named = (
            (self.mapping or {}).get("grid_mapping_name"),
            self.source.attrs.get("GRIB_gridType"),
        )
        return "healpix" in named

    def bounds(self, coordinate: xr.Variable | None) -> xr.Variable | None:
        """In degrees, with the corners last."""
        if coordinate is None:
            return None
        bounds = self.source.stored_extras.get(coordinate.attrs.get("bounds", ""))
        if bounds is None or not set(coordinate.dims) < set(bounds.dims):
            return None
        return degrees(bounds, coordinate).transpose(*coordinate.dims, ...)

    def on_cells(self, values: xr.Variable) -> xr.Variable:
        """Something on this grid, on the source's own dimensions."""
        if not self._gathered:
            return values
        return geometry.gather(values, self.source.stored_extras, self._gathered)

    @property
    def _points(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The latitudes and longitudes of a list of cells that may be a grid's."""
        if self.positions is None or self.positions[0].ndim != 1 or self.moves:
            return None
        lat, lon = self.positions
        return None if STATIONS.fullmatch(str(lat.dims[0])) else (lat.values, lon.values)

    @cached_property
    def _gathered(self) -> str | None:
        extras = self.source.stored_extras
        return next((name for name, v in extras.items() if "compress" in v.attrs), None)

    @cached_property
    def _space(self) -> set[Hashable]:
        """The grid's dimensions."""
        dims: set[Hashable] = {*self.source.space_dims}
        if self._gathered:
            dims |= {*geometry.ungathered_sizes(self.source.stored_extras, self._gathered)}
            dims.remove(self._gathered)
        return dims

    def _position(self, role: str, chosen: str | None) -> xr.Variable | None:
        if chosen in self.coords and self.coords[chosen].dims != (chosen,):
            return self.coords[chosen]

        def fits(name: str, coordinate: xr.Variable) -> bool:
            on_grid = set(coordinate.dims) & self._space
            others = set(coordinate.dims) - on_grid
            in_nest = len(on_grid) == 2 and others == {self.source.time_dim}
            return role_of(name, coordinate.attrs) == role and (in_nest or not others)

        fitting = [name for name, coordinate in self.coords.items() if fits(name, coordinate)]
        best = max(fitting, key=lambda name: (self.coords[name].ndim, name == chosen), default=None)
        return None if best is None else self.coords[best]

    def _some_times(self, position: xr.Variable) -> xr.Variable:
        time = self.source.time_dim
        if time not in position.dims:
            return position
        selected = self.source.index[time]
        spread = np.unique(np.linspace(0, len(selected) - 1, SNAPSHOTS).round().astype(int))
        return position.isel({time: selected[spread]}).transpose(time, ...)


def _repeats_along(dim: Hashable, *positions: xr.Variable) -> bool:
    return all(
        own.sizes[dim] > 1 and not np.diff(own.values, axis=own.get_axis_num(dim)).any()
        for own in positions
    )


def _as_axis(coordinate: xr.Variable) -> xr.Variable | None:
    """The coordinate along the only dimension that it varies on, if there is one."""
    if coordinate.ndim == 1:
        return coordinate
    values = coordinate.values
    for axis in np.argsort(coordinate.shape)[::-1]:
        others = tuple(other for other in range(values.ndim) if other != axis)
        highest = np.fmax.reduce(values, axis=others)
        if not (highest - np.fmin.reduce(values, axis=others) > STILL).any():
            return xr.Variable(coordinate.dims[axis], highest)
    return None
