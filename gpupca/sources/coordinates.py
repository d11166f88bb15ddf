"""The coordinates around a variable."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from gpupca.backend import CPU
from gpupca.errors import InputError
from gpupca.sources import packing
from gpupca.sources.reader import Catalog, Stored, whole_box
from gpupca.sources.roles import marked_role, named_role, role_of
from gpupca.sources.variables import neighbour

RESERVED = ("mode",)
"""Results have a dimension of this name, so an input's gets a prefix."""


def read_coordinate(stored: Stored, dims: Sequence[str]) -> xr.Variable:
    """Unpacked, but with times still as numbers."""
    values = stored.load()
    attrs = {key: v for key, v in stored.attrs.items() if key not in packing.ATTRIBUTES}
    attrs.pop("coordinates", None)
    if values.dtype.kind in "iuf":
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        marks = {key: v for key, v in stored.attrs.items() if not key.startswith("valid_")}
        how = packing.Packing.of(values.dtype, marks, default_fill=values.dtype.kind == "f")
        missing = how.missing(values.view(how.dtype))
        if how.scale != 1 or how.offset or (missing is not None and missing.any()):
            values = how.unpack(CPU, values.view(how.dtype), np.empty(values.shape))
    elif values.dtype == "S1" and values.ndim == len(dims) + 1:
        joined = np.ascontiguousarray(values).view(f"S{values.shape[-1]}")[..., 0]
        values = np.strings.decode(joined, errors="replace")
    encoding: dict[str, Any] = {
        key: stored.encoding[key] for key in ("units", "calendar") if key in stored.encoding
    }
    if encoding:
        encoding["dtype"] = np.dtype(float)
    return xr.Variable(dims, values, attrs, encoding, fastpath=True)


def name_dimensions(catalog: Catalog, variable: Stored) -> tuple[list[str], dict[str, Stored], str]:
    """Names for all dimensions, coordinates matched to nameless ones, and any doubt about latitude.

    Plain HDF5 names nothing, so datasets called time, lat or lon are matched by their length.
    """
    dims = list(variable.dims)
    matched: dict[str, Stored] = {}
    doubt = ""
    for role in ("time", "lat", "lon") if None in dims else ():
        axis = _nearest(catalog, variable, role)
        if axis is None:
            continue
        free = [i for i, size in enumerate(variable.shape) if not dims[i] and (size,) == axis.shape]
        if role != "time" and not any(named_role(dim or "") == "time" for dim in dims):
            free = [i for i in free if i] or free
        if len(free) == 1 or (role == "time" and free[:1] == [0]):
            dims[free[0]] = axis.short_name
        elif len(free) > 1 and role == "lat":
            doubt = f"{axis.name} fits more than one axis of the shape {variable.shape}"
        matched[axis.short_name] = axis
    timed = any(named_role(dim or "") == "time" for dim in dims)
    names = [dim or (f"dim_{i}" if i or timed else "sample") for i, dim in enumerate(dims)]
    names = [f"input_{name}" if name in RESERVED else name for name in names]
    return [f"{n}_{i}" if n in names[:i] else n for i, n in enumerate(names)], matched, doubt


def gather_coordinates(
    catalog: Catalog, variable: Stored, dims: list[str], matched: dict[str, Stored]
) -> dict[str, xr.Variable]:
    names = [*filter(None, variable.dims), *variable.text("coordinates").split()]
    found = [neighbour(catalog, variable, name) for name in [*names, *sorted(catalog.coordinates)]]
    related = {stored.short_name: stored for stored in found if stored}
    # Many files hold lat, lon or a scalar time without listing them as coordinates.
    for role in {"lat", "lon", "time"} - {role_of(n, s.attrs) for n, s in related.items()}:
        stored = _nearest(catalog, variable, role)
        if stored and (role != "time" or len(stored.shape) <= 1):
            related[stored.short_name] = stored
    sizes = dict(zip(dims, variable.shape, strict=True))
    coords = {}
    for name, stored in (related | matched).items():
        name = f"input_{name}" if name in RESERVED else name
        if len(stored.shape) == 3 and role_of(name, stored.attrs) in ("lat", "lon"):
            stored = _if_still(stored) if named_role(stored.dims[0] or "") == "time" else stored
        own = _dimensions_of(name, stored, sizes)
        if own is not None and stored is not variable:
            coordinate = read_coordinate(stored, own)
            stacked = coordinate.dtype == object and isinstance(coordinate.values.flat[0], tuple)
            if coordinate.shape == tuple(sizes[dim] for dim in own) and not stacked:
                coords[name] = coordinate
    return coords


def gather_extras(
    catalog: Catalog, variable: Stored, coords: dict[str, xr.Variable]
) -> dict[str, xr.Variable]:
    """Bounds, cell areas and the grid mapping, under the names that attributes call them."""
    names = [str(coordinate.attrs.get("bounds", "")) for coordinate in coords.values()]
    names += [area_name(variable.attrs), variable.text("grid_mapping").partition(":")[0]]
    extras = {}
    for name in filter(None, names):
        stored = neighbour(catalog, variable, name)
        if stored and all(stored.dims):
            extras[name] = read_coordinate(stored, [str(dim) for dim in stored.dims])
    return extras


def area_name(attrs: dict[str, Any]) -> str:
    match = re.search(r"area:\s*(\S+)", str(attrs.get("cell_measures", "")))
    return match[1] if match else ""


def find_coordinate(coords: dict[str, xr.Variable], role: str, space: Sequence[str]) -> str | None:
    """The latitude or longitude that varies over space alone, the best marked first."""
    fitting = [
        name
        for name, coordinate in coords.items()
        if role_of(name, coordinate.attrs) == role
        and coordinate.dtype.kind in "iuf"
        and coordinate.dims
        and set(coordinate.dims) <= set(space)
    ]
    return max(fitting, key=lambda name: marked_role(coords[name].attrs) == role, default=None)


def on_dimensions(values: Any, sizes: dict[str, int], what: str) -> xr.Variable:
    """Put an array that the user gave on the space dimensions, refusing to guess."""
    if isinstance(values, xr.DataArray | xr.Variable) and set(values.dims) <= set(sizes):
        if any(sizes[str(dim)] != size for dim, size in values.sizes.items()):
            raise InputError(f"{what} has the shape {dict(values.sizes)}, and the grid {sizes}")
        if values.dtype.kind in "biuf":
            return xr.Variable(values.dims, values.to_numpy())
    try:
        host = values if isinstance(values, np.ndarray) else CPU.get(values)
        array: np.ndarray = np.ma.asarray(host, float).filled(np.nan)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be an array of numbers, not {values!r}") from None
    long = [size for size in array.shape if size != 1]
    names = list(sizes)
    fits = [names[i : i + array.ndim] for i in range(len(names) - array.ndim + 1)]
    fits = [f for f in fits if all(n in (1, sizes[d]) for d, n in zip(f, array.shape, strict=True))]
    placements = {tuple(d for d, n in zip(f, array.shape, strict=True) if n != 1) for f in fits}
    if len(placements) != 1:
        problem = "fits more than one axis of" if placements else "does not fit"
        raise InputError(
            f"{what}, of shape {array.shape}, {problem} the grid {sizes}: give a DataArray with "
            "named dimensions, or an array with an axis for each dimension, as in values[:, None]"
        )
    return xr.Variable(placements.pop(), array.reshape(long))


def _if_still(stored: Stored) -> Stored:
    """WRF repeats its latitudes and longitudes at every time. One copy does, unless they move."""
    reader, plane = stored.open(), whole_box(stored.shape[1:])
    first, last = (
        CPU.get(reader.read((slice(time, time + 1), *plane), CPU.scratch()))[0]
        for time in (0, stored.shape[0] - 1)
    )
    if not np.array_equal(first, last, equal_nan=True):
        return stored
    return replace(stored, dims=stored.dims[1:], shape=stored.shape[1:], load=lambda: first)


def _dimensions_of(name: str, stored: Stored, sizes: dict[str, int]) -> list[str] | None:
    """The variable's dimensions that a coordinate lies on; None if it does not belong."""
    text = stored.dtype == "S1" and stored.dims and stored.dims[-1] not in sizes
    dims = [f"input_{d}" if d in RESERVED else d for d in stored.dims[: -1 if text else None]]
    if None not in dims:
        return [str(dim) for dim in dims] if set(dims) <= set(sizes) else None
    if len(dims) == 1 and name in sizes:
        return [name]
    names, shape = list(sizes), tuple(sizes.values())
    starts = [i for i in range(1, len(shape)) if shape[i : i + len(dims)] == stored.shape]
    return names[starts[0] : starts[0] + len(dims)] if len(starts) == 1 else None


def _nearest(catalog: Catalog, variable: Stored, role: str) -> Stored | None:
    """The one variable with that role that shares the most of its path with `variable`."""

    def closeness(other: Stored) -> tuple[int, bool, bool]:
        groups = zip(variable.name.split("/")[:-1], other.name.split("/")[:-1], strict=False)
        shared = next((i for i, (a, b) in enumerate([*groups, (0, 1)]) if a != b), 0)
        fits = all(dim is None or dim in variable.dims for dim in other.dims)
        return shared, fits, other.short_name.lower() in (role, "latitude", "longitude")

    fitting = [
        other
        for other in catalog.variables.values()
        if other is not variable
        and (len(other.shape) <= min(2, len(variable.shape) - 1) or other.name in ("XLAT", "XLONG"))
        and other.dtype.kind in "iufM"
        and role_of(other.short_name, other.attrs) == role
    ]
    ranked = sorted(fitting, key=closeness, reverse=True)
    tied = len(ranked) > 1 and closeness(ranked[0]) == closeness(ranked[1])
    return ranked[0] if ranked and not tied else None
