"""The one routine that decides a grid's cell areas, and its method for each kind of grid."""

from collections.abc import Callable, Iterator

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.field.areas import axes, sphere
from gpupca.field.areas.geometry import Geometry, check_latitudes
from gpupca.field.areas.projected import projected_areas
from gpupca.sources.positions import degrees

Method = Callable[[Geometry], xr.Variable]


def has_areas(grid: Geometry) -> bool:
    return any(_methods(grid))


def cell_areas(grid: Geometry) -> xr.Variable:
    """On the stored cells; 0 or NaN where the file leaves a cell's geometry out.

    Areas that a file states, and those of a plane, keep their unit. All others are in steradians.
    Each copy of a repeated cell has the whole area: see `repeats`.
    """
    label = grid.source.label
    if not has_areas(grid):
        raise InputError(
            f"{label}: cell areas need cell_measures, cell bounds, a grid of latitudes and "
            "longitudes or a grid mapping; give your own weights, or 'none'"
        )
    for method in _methods(grid):
        areas = method(grid)
        if (areas.values > 0).any():
            return grid.on_cells(areas)
    raise InputError(f"{label}: no cell has a positive area; give your own weights, or 'none'")


def _methods(grid: Geometry) -> Iterator[Method]:
    """Those that apply, the most exact first."""
    if grid.measure is not None:
        yield _stated
    if grid.is_healpix:
        yield _equal
    if grid.is_rotated:
        yield _rotated_rectangles
    if grid.corners:
        yield _polygons
    if grid.lat_lon_axes:
        yield _rectangles
    if grid.is_curvilinear:
        yield _around_centres
    if grid.plane and not grid.is_rotated:
        yield _on_plane
    if grid.rings:
        yield _on_rings
    if grid.lattice_steps:
        yield _on_lattice
    if grid.mesh:
        yield _on_mesh


def _stated(grid: Geometry) -> xr.Variable:
    assert grid.measure is not None
    return xr.Variable(grid.measure.dims, grid.measure.values.astype(float))


def _equal(grid: Geometry) -> xr.Variable:
    sizes = grid.source.stored_sizes
    dim = max(grid.source.space_dims, key=sizes.__getitem__)
    return xr.Variable(dim, np.full(sizes[dim], 4 * np.pi / sizes[dim]))


def _polygons(grid: Geometry) -> xr.Variable:
    assert grid.corners
    lat, lon = grid.corners
    return xr.Variable(lat.dims[:-1], sphere.polygon_areas(lat.values, lon.values))


def _rectangles(grid: Geometry) -> xr.Variable:
    assert grid.lat_lon_axes
    lat, lon = grid.lat_lon_axes
    check_latitudes(lat.values, grid.source)
    return _between_parallels(lat, lon, _two_bounds(grid, grid.lat), _two_bounds(grid, grid.lon))


def _rotated_rectangles(grid: Geometry) -> xr.Variable:
    assert grid.plane
    y, x = grid.plane
    return _between_parallels(degrees(y), degrees(x), _two_bounds(grid, y), _two_bounds(grid, x))


def _between_parallels(
    lat: xr.Variable,
    lon: xr.Variable | None,
    lat_bounds: np.ndarray | None,
    lon_bounds: np.ndarray | None,
) -> xr.Variable:
    heights = xr.Variable(lat.dims, axes.band_heights(lat.values, lat_bounds))
    if lon is None:
        return heights * (2 * np.pi)
    return heights * xr.Variable(lon.dims, axes.column_widths(lon.values, lon_bounds))


def _two_bounds(grid: Geometry, axis: xr.Variable | None) -> np.ndarray | None:
    bounds = grid.bounds(axis)
    if bounds is None or bounds.shape[1:] != (2,):
        return None
    return bounds.values


def _around_centres(grid: Geometry) -> xr.Variable:
    """Tile by tile, as on a cubed sphere. A moving nest gets the mean over its positions."""
    assert grid.positions
    tile_dims = _tile_dims(grid)
    lat, lon = (position.transpose(*tile_dims, ...) for position in grid.positions)
    areas = xr.Variable(lat.dims, np.empty(lat.shape))
    for tile in np.ndindex(lat.shape[:-2]):
        areas.values[tile] = sphere.areas_around_centres(lat.values[tile], lon.values[tile])
    return areas.mean(grid.source.time_dim) if grid.moves else areas


def _tile_dims(grid: Geometry) -> list[str]:
    """All but the two dimensions along which neighbours are nearest."""
    assert grid.positions
    lat, lon = grid.positions
    if grid.moves:
        return [grid.source.time_dim]
    if lat.ndim == 2:
        return []
    points = sphere.unit_vectors(lat.values, lon.values)

    def spacing(dim: str) -> float:
        if lat.sizes[dim] == 1:
            return np.inf
        steps = np.diff(points, axis=lat.dims.index(dim))
        return float(np.nanmean(np.vecdot(steps, steps)))

    return sorted(map(str, lat.dims), key=spacing)[2:]


def _on_plane(grid: Geometry) -> xr.Variable:
    assert grid.plane
    y, x = grid.plane
    source, dims = grid.source, (*y.dims, *x.dims)
    if grid.mapping:
        return xr.Variable(dims, projected_areas(y, x, grid.mapping, source.label))
    if name := source.attrs.get("grid_mapping"):
        raise InputError(
            f"{source.label}: its cell areas need the grid mapping {name!r}, which is not there; "
            "give the file or the whole Dataset, or choose the weights 'none'"
        )
    heights, widths = (np.diff(axes.edges(axis.values.astype(float)), axis=0) for axis in (y, x))
    return xr.Variable(dims, np.outer(heights, widths))


def _on_lattice(grid: Geometry) -> xr.Variable:
    assert grid.lattice_steps and grid.positions
    (height, width), lat = grid.lattice_steps, grid.positions[0]
    check_latitudes(lat.values, grid.source)
    bounds = lat.values[:, None] + [-height / 2, height / 2]
    return xr.Variable(lat.dims, axes.band_heights(lat.values, bounds) * np.radians(width))


def _on_rings(grid: Geometry) -> xr.Variable:
    assert grid.rings and grid.positions
    return xr.Variable(grid.positions[0].dims, grid.rings.areas())


def _on_mesh(grid: Geometry) -> xr.Variable:
    assert grid.mesh and grid.positions
    return xr.Variable(grid.positions[0].dims, grid.mesh.areas())
