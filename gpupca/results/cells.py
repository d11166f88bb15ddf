"""Finds cells by their coordinates: the one at a point, or those that two grids share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from gpupca.engine.rows import read_times
from gpupca.errors import InputError
from gpupca.field.labels import Grid, Space
from gpupca.field.opening import open_field
from gpupca.sources.positions import degrees as in_degrees
from gpupca.sources.roles import role_of

NOWHERE = 10.0
"""Each coordinate of a cell without a position: far from every point on the unit sphere."""
NEIGHBOURS = 6
"""A point is on the grid if it is no farther from a cell than that many other cells are."""
POLAR_LATITUDE = 80
"""Beyond it a cell's neighbours crowd along its parallel, and say nothing of the grid's spacing."""
HALF_A_STEP = 0.501
"""With some slack, for a value that lies on a cell's edge."""
SINGLE_ROUND_OFF = 1e-6
"""Of a coordinate that was stored in single precision."""
SAME_PLACE = 1e-7
"""In radians, which is under a metre."""
REACH = 0.75
"""Of the distance to its nearest neighbour: a square cell's corner is 0.71 of that away."""
PROBED_PLACES = 2000
"""So many tell a grid's widest spacing."""
MOST_STATIONS, SAME_STATION = 2000, 1e-3
"""A shorter list of places is taken for stations, which match within 6 km."""


def has_places(grid: Grid) -> bool:
    """Whether the cells are spread out in both latitude and longitude."""
    return all(name in grid.coords and grid.coords[name].size > 1 for name in (grid.lat, grid.lon))


def degrees(grid: Grid, name: str | None) -> xr.Variable:
    return in_degrees(grid.coords[str(name)])


def on_sphere(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Unit vectors, along a new last axis."""
    lon, lat = np.radians(lon), np.radians(lat)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def distinct_places(points: np.ndarray) -> np.ndarray:
    """One of each set of cells that share a place, as at a pole; they make a search tree slow."""
    return np.unique(points.round(9) @ np.exp([0, 1, 2]), return_index=True)[1]


def cells_at(space: Space, point: Mapping[str, Any]) -> np.ndarray:
    """The cells nearest to a point: several if it leaves a dimension, such as the level, open."""
    point, names = dict(point), [grid.name for grid in space.grids]
    variable = point.pop("variable", names[0])
    if variable not in names:
        raise InputError(f"the result has no variable {variable!r}, only {', '.join(names)}")
    grid, start = space.grids[names.index(variable)], space.slices[names.index(variable)].start
    wanted = {_coordinate_name(grid, key): value for key, value in point.items()}
    inside = xr.Variable(grid.dims, np.ones(grid.shape, bool))
    if has_places(grid) and {grid.lat, grid.lon} <= wanted.keys():
        inside &= _nearest_place(grid, wanted.pop(str(grid.lon)), wanted.pop(str(grid.lat)))
    for name, value in wanted.items():
        inside &= _nearest_value(grid, name, value)
    return start + np.flatnonzero(inside.values)


def matching_cells(ours: Space, theirs: Space) -> np.ndarray:
    """For each of our cells, the nearest of theirs; -1 where their domain does not reach."""
    by_name = {grid.name: i for i, grid in enumerate(theirs.grids)}
    if not by_name.keys() & {grid.name for grid in ours.grids}:
        by_name = {grid.name: i for i, grid in enumerate(ours.grids[: len(theirs.grids)])}
    found = np.full(ours.size, -1)
    for grid, cells in zip(ours.grids, ours.slices, strict=True):
        if (i := by_name.get(grid.name)) is not None:
            own = _matching(grid, theirs.grids[i])
            found[cells] = np.where(own < 0, -1, own + theirs.slices[i].start)
    if (found < 0).all():
        raise InputError("the two sets of patterns have no cell in common")
    return found


def patterns_on(space: Space, given: Any) -> np.ndarray:
    """One map, or one for each mode, on `space`: maps x cells, NaN where they do not reach."""
    if isinstance(given, xr.DataArray | xr.Dataset):
        given = given.drop_vars("mode", errors="ignore")
        given = given.rename(mode="maps") if "mode" in given.dims else given.expand_dims("maps")
        names = list(map(str, given.data_vars)) if isinstance(given, xr.Dataset) else None
        field = open_field(given, names, sample_dim="maps")
        values = read_times(field.sources, np.arange(given.sizes["maps"]), field.dtype)
        return moved(values, matching_cells(space, field.space))
    values, shape = np.ma.asarray(given), space.grids[0].shape
    fits = shape in (values.shape, values.shape[1:]) and len(space.grids) == 1
    if values.dtype.kind not in "iufc" or not (fits or values.shape[-1:] == (space.size,)):
        raise InputError(f"a pattern must be a DataArray, or numbers in the shape {shape}")
    return (values * 1.0).filled(np.nan).reshape(-1, space.size)


def moved(maps: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """maps x their cells, taken to ours by `matching_cells`."""
    return np.where(matches < 0, np.nan, maps[:, matches])


def _coordinate_name(grid: Grid, key: str) -> str:
    roles = {role_of(name, c.attrs): name for name, c in grid.coords.items() if c.dims}
    roles |= {role: name for role in ("lat", "lon") if (name := getattr(grid, role))}
    known = {*grid.dims, *(name for name, c in grid.coords.items() if c.dims)}
    name = key if key in known else roles.get(key)
    if name is None:
        raise InputError(f"{grid.name} has no coordinate {key!r}, only {', '.join(sorted(known))}")
    return name


def _number(name: Any, value: Any) -> float:
    try:
        if np.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be a number, not {value!r}")


def _places(grid: Grid) -> tuple[dict[str, int], np.ndarray]:
    """The horizontal dimensions, and a unit vector for each of their cells."""
    lon, lat = degrees(grid, grid.lon), degrees(grid, grid.lat)
    sizes = {dim: size for dim, size in grid.sizes.items() if dim in (*lat.dims, *lon.dims)}
    points = on_sphere(*(c.set_dims(sizes).values.ravel() for c in (lon, lat)))
    return sizes, np.nan_to_num(points, nan=NOWHERE)


def _nearest_place(grid: Grid, lon: Any, lat: Any) -> xr.Variable:
    lon, lat = _number("lon", lon), _number("lat", lat)
    sizes, points = _places(grid)
    distances = np.linalg.norm(points - on_sphere(np.array(lon), np.array(lat)), axis=1)
    nearest = distances.argmin()
    apart = np.sort(np.linalg.norm(points - points[nearest], axis=1))
    reach = apart[min(NEIGHBOURS, len(apart) - 1)]
    if abs(lat) > POLAR_LATITUDE:
        reach = max(reach, np.pi / len(apart) ** 0.5)
    if abs(lat) > 90 or distances[nearest] > reach:
        raise InputError(f"lat={lat:g}, lon={lon:g} lies outside the grid of {grid.name}")
    return xr.Variable(list(sizes), (np.arange(len(points)) == nearest).reshape(*sizes.values()))


def _nearest_value(grid: Grid, name: str, value: Any) -> xr.Variable:
    labels = (
        grid.coords[name] if name in grid.coords else xr.Variable(name, range(grid.sizes[name]))
    )
    values = labels.values
    if values.dtype.kind in "iuf":
        wanted, distinct = np.array([_number(name, value)]), np.unique(values)
        position = _nearest_along(wanted, distinct, name == grid.lon)[0]
        found = (values == distinct[position]) & (position >= 0)
    else:
        found = values.astype(str) == str(value)
    if not found.any():
        raise InputError(f"{grid.name} has no cell at {name}={value}")
    return xr.Variable(labels.dims, found)


def _nearest_along(ours: np.ndarray, theirs: np.ndarray, circular: bool = False) -> np.ndarray:
    """Positions in `theirs`; -1 for a value more than half a step beyond its ends."""
    kinds = {ours.dtype.kind, theirs.dtype.kind}
    are_measures = "f" in kinds and kinds <= set("iuf")
    if not are_measures:
        places = {label: i for i, label in enumerate(theirs.astype(str))}
        return np.array([places.get(label, -1) for label in ours.astype(str)])
    ours, theirs = (side.astype(float) % 360 if circular else side for side in (ours, theirs))
    order = np.argsort(theirs)
    line = theirs[order].astype(float)
    if circular:
        line, order = np.concatenate([line - 360, line, line + 360]), np.tile(order, 3)
    steps = np.diff(line)
    nearest = np.searchsorted(line[:-1] + steps / 2, ours)
    beside = np.minimum(np.append(steps, np.inf), np.insert(steps, 0, np.inf))[nearest]
    reach = np.where(np.isfinite(beside), HALF_A_STEP * beside, 0) + SINGLE_ROUND_OFF * abs(ours)
    between = (ours > line[0]) & (ours < line[-1]) & (not circular)
    return np.where(between | (abs(line[nearest] - ours) <= reach), order[nearest], -1)


def _matching(ours: Grid, theirs: Grid) -> np.ndarray:
    if _same_cells(ours, theirs):
        return np.arange(ours.size)
    positions: dict[str, xr.Variable] = {}
    if has_places(ours) and has_places(theirs):
        positions = _matching_places(ours, theirs)
    for mine, other in _other_dims(ours, theirs, positions):
        positions[other] = xr.Variable(mine, _matching_along(ours, mine, theirs, other))
    zero = xr.Variable((), 0)
    indices = np.array([positions.get(d, zero).set_dims(ours.sizes).values for d in theirs.dims])
    flat = np.ravel_multi_index(tuple(indices.clip(0)), theirs.shape)
    return np.where((indices < 0).any(axis=0), -1, flat).ravel()


def _labels(grid: Grid) -> dict[str, xr.Variable]:
    return {name: coordinate for name, coordinate in grid.coords.items() if coordinate.dims}


def _same_cells(ours: Grid, theirs: Grid) -> bool:
    """Cells without coordinates can only be matched by position."""
    if ours.shape != theirs.shape:
        return False
    mine, other = _labels(ours), _labels(theirs)
    if not mine or not other:
        return True
    alike = all(name in other and labels.equals(other[name]) for name, labels in mine.items())
    return alike and ours.dims == theirs.dims


def _other_dims(
    ours: Grid, theirs: Grid, placed: Mapping[str, xr.Variable]
) -> list[tuple[str, str]]:
    """Pairs of the dimensions that are not `placed` yet: by name if possible, or else in order."""
    used = {dim for position in placed.values() for dim in position.dims}
    left = [dim for dim, size in ours.sizes.items() if dim not in used and size > 1]
    right = [dim for dim, size in theirs.sizes.items() if dim not in placed and size > 1]
    if len(left) != len(right) or not _labels(ours) or not _labels(theirs):
        raise InputError(f"patterns on {ours.sizes} and on {theirs.sizes} cannot be compared")
    if set(left) == set(right):
        right = left
    return list(zip(left, right, strict=True))


def _matching_along(ours: Grid, mine: str, theirs: Grid, other: str) -> np.ndarray:
    if mine in ours.coords and other in theirs.coords:
        circular = mine == ours.lon
        return _nearest_along(ours.coords[mine].values, theirs.coords[other].values, circular)
    if ours.sizes[mine] != theirs.sizes[other]:
        raise InputError(f"{mine} has no coordinates by which to match its cells")
    return np.arange(ours.sizes[mine])


def _matching_places(ours: Grid, theirs: Grid) -> dict[str, xr.Variable]:
    """For each of their horizontal dimensions, the position along it of each of our places."""
    from scipy.spatial import KDTree

    lon, lat = degrees(theirs, theirs.lon), degrees(theirs, theirs.lat)
    if lon.ndim == lat.ndim == 1 and lon.dims != lat.dims:
        found = {}
        for mine, other in ((degrees(ours, ours.lon), lon), (degrees(ours, ours.lat), lat)):
            positions = _nearest_along(mine.values.ravel(), other.values, other is lon)
            found[str(other.dims[0])] = xr.Variable(mine.dims, positions.reshape(mine.shape))
        return found
    (own_sizes, points), (sizes, others) = _places(ours), _places(theirs)
    kept = distinct_places(others)
    others = others[kept]
    tree = KDTree(others, balanced_tree=False)
    # Without a bound, a search from outside their domain visits most of the tree.
    spacing = tree.query(others[:: 1 + len(others) // PROBED_PLACES], [2])[0].max()
    distances, nearest = tree.query(points, distance_upper_bound=2 * spacing + SINGLE_ROUND_OFF)
    nearest = nearest.clip(max=len(others) - 1)
    reach = REACH * tree.query(others[nearest], [2])[0][:, 0]
    if len(sizes) == 1 and len(others) < MOST_STATIONS:
        # A station stands for no area around it.
        reach = np.minimum(reach, SAME_STATION)
    in_reach = distances <= reach + SAME_PLACE
    indices = np.where(in_reach, np.unravel_index(kept[nearest], [*sizes.values()]), -1)
    return {
        dim: xr.Variable(list(own_sizes), index.reshape(*own_sizes.values()))
        for dim, index in zip(sizes, indices, strict=True)
    }
