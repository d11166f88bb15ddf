"""The coordinates around a variable."""

import math
import re
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from gpupca.backend import CPU
from gpupca.errors import InputError
from gpupca.sources import packing
from gpupca.sources.positions import is_counter
from gpupca.sources.reader import Catalog, Stored, require_room_for_labels, whole_box
from gpupca.sources.roles import marked_role, named_role, role_of
from gpupca.sources.variables import neighbour

RESERVED = ("mode",)
"""Results have a dimension of this name, so an input's gets a prefix."""
MAPPING_MARKS = {"grid_mapping_name", "crs_wkt", "spatial_ref"}


def read_coordinate(stored: Stored, dims: Sequence[str]) -> xr.Variable:
    """Unpacked, but with times still as numbers."""
    require_room_for_labels(math.prod(stored.shape), f"the values of {stored.name}")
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
        free = _free_axes(dims, variable.shape, axis, role)
        if len(free) == 1 or (role == "time" and free[:1] == [0]):
            dims[free[0]] = axis.short_name
        elif len(free) > 1 and role == "lat":
            doubt = f"{axis.name} fits more than one axis of the shape {variable.shape}"
        matched[axis.short_name] = axis
    return _distinct_names(dims), matched, doubt


def gather_coordinates(
    catalog: Catalog, variable: Stored, dims: list[str], matched: dict[str, Stored]
) -> dict[str, xr.Variable]:
    sizes = dict(zip(dims, variable.shape, strict=True))
    coords = {}
    for name, stored in (_related(catalog, variable) | matched).items():
        name = f"input_{name}" if name in RESERVED else name
        if is_position_at_each_time(stored):
            stored = _if_still(stored)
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
    names += [measure_name(variable.attrs), mapping_name(catalog, variable)]
    extras = {}
    for name in filter(None, names):
        stored = neighbour(catalog, variable, name)
        if stored and all(stored.dims):
            extras[name] = read_coordinate(stored, [str(dim) for dim in stored.dims])
    return extras


def measure_name(attrs: dict[str, Any], measure: str = "area") -> str:
    """The variable that `cell_measures` names for the cells' "area" or "volume"."""
    match = re.search(rf"{measure}:\s*(\S+)", str(attrs.get("cell_measures", "")))
    return match[1] if match else ""


def mapping_name(catalog: Catalog, variable: Stored) -> str:
    """The grid mapping of the variable's own axes; empty if it has none."""
    text = variable.text("grid_mapping")
    if not text:
        # xarray's arithmetic drops the attribute, and keeps the mapping as a coordinate.
        mappings = [
            name
            for name in sorted(catalog.coordinates | {*variable.text("coordinates").split()})
            if (stored := neighbour(catalog, variable, name))
            and MAPPING_MARKS & stored.attrs.keys()
        ]
        return mappings[0] if len(mappings) == 1 else ""
    # CF's extended form lists each mapping with its coordinates: "crs: x y wgs84: lat lon".
    _, *words = re.split(r"(\S+)\s*:", text)
    listed = dict(zip(words[::2], words[1::2], strict=True))
    on_axes = (name for name in listed if set(listed[name].split()) & set(variable.dims))
    return next(on_axes, next(iter(listed), text))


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

    def rank(name: str) -> tuple[bool, bool]:
        return not is_counter(coords[name]), marked_role(coords[name].attrs) == role

    return max(fitting, key=rank, default=None)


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
    placements = _placements(array.shape, sizes)
    if len(placements) != 1:
        problem = "fits more than one axis of" if placements else "does not fit"
        raise InputError(
            f"{what}, of shape {array.shape}, {problem} the grid {sizes}: give a DataArray with "
            "named dimensions, or an array with an axis for each dimension, as in values[:, None]"
        )
    return xr.Variable(placements.pop(), array.reshape(long))


def _has_time(dims: list[str | None]) -> bool:
    return any(named_role(dim or "") == "time" for dim in dims)


def _free_axes(
    dims: list[str | None], shape: tuple[int, ...], axis: Stored, role: str
) -> list[int]:
    """The nameless axes that are as long as `axis`. The first is left for the samples if it can."""
    free = [i for i, size in enumerate(shape) if not dims[i] and (size,) == axis.shape]
    if role != "time" and not _has_time(dims) and len(free) > 1:
        return [i for i in free if i]
    return free


def _distinct_names(dims: list[str | None]) -> list[str]:
    names: list[str] = []
    for i, dim in enumerate(dims):
        name = dim or f"dim_{i}"
        if not dim and i == 0 and not _has_time(dims):
            name = "sample"
        if name in RESERVED:
            name = f"input_{name}"
        names.append(f"{name}_{i}" if name in names else name)
    return names


def _placements(shape: tuple[int, ...], sizes: dict[str, int]) -> set[tuple[str, ...]]:
    """For each run of dimensions that `shape` broadcasts to, those that it varies along."""
    names, found = list(sizes), set()
    for first in range(len(names) - len(shape) + 1):
        long = {dim: size for dim, size in zip(names[first:], shape, strict=False) if size != 1}
        if long.items() <= sizes.items():
            found.add(tuple(long))
    return found


def _related(catalog: Catalog, variable: Stored) -> dict[str, Stored]:
    """The variables that may be its coordinates."""
    names = [*filter(None, variable.dims), *variable.text("coordinates").split()]
    found = [neighbour(catalog, variable, name) for name in [*names, *sorted(catalog.coordinates)]]
    related = {stored.short_name: stored for stored in found if stored}
    counters = {name for name, stored in related.items() if _numbers_rows_or_columns(stored)}
    roles = {
        role_of(name, stored.attrs) for name, stored in related.items() if name not in counters
    }
    # Many files hold lat, lon or a scalar time without listing them as coordinates.
    for role in sorted({"lat", "lon", "time"} - roles):
        stored = _nearest(catalog, variable, role, counters)
        if stored and (role != "time" or len(stored.shape) <= 1):
            related[stored.short_name] = stored
    return related


def _numbers_rows_or_columns(stored: Stored) -> bool:
    """Whether a dimension that is called lat or lon holds only 0, 1, 2 and so on."""
    name = stored.short_name
    if (
        stored.dims != (name,)
        or named_role(name) not in ("lat", "lon")
        or marked_role(stored.attrs)
    ):
        return False
    return is_counter(read_coordinate(stored, [name]))


def is_position_at_each_time(stored: Stored) -> bool:
    timed = len(stored.dims) == 3 and named_role(stored.dims[0] or "") == "time"
    return timed and role_of(stored.short_name, stored.attrs) in ("lat", "lon")


def _if_still(stored: Stored) -> Stored:
    """WRF repeats its latitudes and longitudes at every time. One copy does, unless they move."""
    reader, plane = stored.open(), whole_box(stored.shape[1:])
    first, *later = (
        CPU.get(reader.read((slice(time, time + 1), *plane), CPU.scratch()))[0]
        for time in sorted({0, stored.shape[0] // 2, stored.shape[0] - 1})
    )
    if not all(np.array_equal(first, other, equal_nan=True) for other in later):
        return stored
    return replace(stored, dims=stored.dims[1:], shape=stored.shape[1:], load=lambda: first)


def _dimensions_of(name: str, stored: Stored, sizes: dict[str, int]) -> list[str] | None:
    """The variable's dimensions that a coordinate lies on; None if it does not belong."""
    text = stored.dtype == "S1" and stored.dims and stored.dims[-1] not in sizes
    without_letters = stored.dims[:-1] if text else stored.dims
    dims = [f"input_{d}" if d in RESERVED else d for d in without_letters]
    if None not in dims:
        return [str(dim) for dim in dims] if set(dims) <= set(sizes) else None
    if len(dims) == 1 and name in sizes:
        return [name]
    names, shape = list(sizes), tuple(sizes.values())
    starts = [i for i in range(1, len(shape)) if shape[i : i + len(dims)] == stored.shape]
    return names[starts[0] : starts[0] + len(dims)] if len(starts) == 1 else None


def _nearest(
    catalog: Catalog, variable: Stored, role: str, besides: Container[str] = ()
) -> Stored | None:
    """The one variable with that role that shares the most of its path with `variable`."""

    def closeness(other: Stored) -> tuple[int, bool, bool]:
        groups = zip(variable.name.split("/")[:-1], other.name.split("/")[:-1], strict=False)
        shared = next((i for i, (a, b) in enumerate([*groups, (0, 1)]) if a != b), 0)
        fits = all(dim is None or dim in variable.dims for dim in other.dims)
        return shared, fits, other.short_name.lower() in (role, "latitude", "longitude")

    def is_small(other: Stored) -> bool:
        # The tiles of a cubed sphere make a third dimension, and so do WRF's times.
        tiled = len(other.dims) == 3 and None not in other.dims and role != "time"
        if tiled and other.short_name.startswith(("XLAT", "XLONG")):
            return True
        return len(other.dims) < len(variable.dims) and (len(other.dims) <= 2 or tiled)

    fitting = [
        other
        for other in catalog.variables.values()
        if other is not variable
        and other.short_name not in besides
        and is_small(other)
        and other.dtype.kind in "iufM"
        and role_of(other.short_name, other.attrs) == role
    ]
    ranked = sorted(fitting, key=closeness, reverse=True)
    tied = len(ranked) > 1 and closeness(ranked[0]) == closeness(ranked[1])
    return ranked[0] if ranked and not tied else None
