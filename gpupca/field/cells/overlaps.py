"""How much of each cell of a grid lies in each cell of a latitude-longitude grid."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from gpupca.errors import InputError
from gpupca.field.areas import Geometry, axes, cell_areas, has_areas, sphere
from gpupca.field.labels import Grid
from gpupca.sources.positions import degrees
from gpupca.sources.source import Source

Sparse = Any
"""A SciPy sparse array."""
SLIVER = 1e-4
"""An overlap of less than this share of the narrower cell comes from rounded coordinates."""
POINTS_ACROSS_A_CELL = 4
"""Of a curvilinear grid, whose overlaps are found by counting points."""
NEIGHBOURS = 6
REACH = 0.6
"""Of the distance to its farthest neighbour, which is a diagonal one: how far a cell reaches."""


@dataclass(frozen=True)
class Target:
    """The axes of a latitude-longitude grid, and both edges of each row and column."""

    coords: dict[str, xr.Variable]
    lat_edges: np.ndarray
    lon_edges: np.ndarray

    @classmethod
    def of(cls, grid: Grid) -> "Target":
        coords = {name: grid.coords[name] for name in (grid.lat, grid.lon) if name}
        if len({axis.dims for axis in coords.values() if axis.ndim == 1}) < 2:
            raise InputError(
                f"regridding needs a grid with an axis of latitudes and one of longitudes, and "
                f"that of {grid.name} has the dimensions {', '.join(grid.dims) or 'none'}"
            )
        lat, lon = coords.values()
        lat_bounds, lon_bounds = (_bounds(axis, grid.extras) for axis in (lat, lon))
        rows = _row_edges(degrees(lat).values, lat_bounds)
        return cls(coords, rows, _column_edges(degrees(lon).values, lon_bounds))

    def labels(self) -> tuple[dict[str, xr.Variable], dict[str, xr.Variable]]:
        """Coordinates, and bounds, which keep a cell's size known when it is selected alone."""
        coords, extras = {}, {}
        marks = ({"units": "degrees_north"}, {"units": "degrees_east"})
        edges = (self.lat_edges, self.lon_edges)
        for (name, axis), mark, own in zip(self.coords.items(), marks, edges, strict=True):
            centres = axis.values if np.array_equal(axis, degrees(axis)) else degrees(axis).values
            attrs = axis.attrs | mark | {"bounds": f"{name}_bnds"}
            coords[name] = xr.Variable(axis.dims, centres, attrs)
            extras[f"{name}_bnds"] = xr.Variable((*axis.dims, "bnds"), own)
        return coords, extras


def overlaps(source: Source, target: Target) -> tuple[tuple[str, ...], Sparse]:
    """The source's horizontal dimensions, and the areas: target's cells x its selected cells."""
    from scipy import sparse

    grid = Geometry(source)
    if (on_axes := _axes(grid)) is not None:
        dims, areas = _between_edges(grid, *on_axes, target)
    elif grid.positions and has_areas(grid) and not grid.moves:
        dims, areas = _counted(grid, target)
    else:
        raise InputError(
            f"{source.label} cannot be regridded: its cells need fixed latitudes and longitudes, "
            "and areas"
        )
    areas = sparse.csr_array(areas)
    areas.eliminate_zeros()
    if not areas.nnz:
        raise InputError(f"{source.label} has no cell within the grid that it is regridded to")
    return dims, areas


def _axes(grid: Geometry) -> tuple[xr.Variable, xr.Variable] | None:
    """Whole degrees from 0 without units could number the columns, but here must be longitudes."""
    if grid.lat_lon_axes is None or grid.lon is None:
        return None
    lat, lon = grid.lat_lon_axes
    if lat.dims[0] not in grid.source.space_dims:
        return None
    return lat, degrees(grid.lon) if lon is None else lon


def _between_edges(
    grid: Geometry, lat: xr.Variable, lon: xr.Variable, target: Target
) -> tuple[tuple[str, ...], Sparse]:
    from scipy import sparse

    source, dims = grid.source, (str(lat.dims[0]), str(lon.dims[0]))
    rows, columns = (source.index[dim] for dim in dims)
    lat_bounds, lon_bounds = (_bounds(own, source.stored_extras) for own in (grid.lat, grid.lon))
    parallels = target.lat_edges, _row_edges(lat.values, lat_bounds)[rows]
    heights = _shared(*(np.sin(np.radians(edges)) for edges in parallels))
    widths = _shared_on_circle(target.lon_edges, _column_edges(lon.values, lon_bounds)[columns])
    # The copies of a repeated meridian share its area.
    _, places, copies = np.unique(axes.meridians(lon.values)[columns], False, True, True)
    return dims, sparse.kron(sparse.csr_array(heights), sparse.csr_array(widths / copies[places]))


def _bounds(axis: Any, extras: dict[str, xr.Variable]) -> np.ndarray | None:
    bounds = extras.get(axis.attrs.get("bounds", ""))
    if bounds is None or axis.ndim != 1 or bounds.size != 2 * axis.size:
        return None
    return np.sort(degrees(bounds, axis).transpose(*axis.dims, ...).values)


def _row_edges(lat: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    if bounds is None:
        south, north = axes.edges(lat)
        reach = axes.POLAR_REACH * (north - south)
        north[(lat == lat.max()) & (90 - lat < reach)] = 90
        south[(lat == lat.min()) & (90 + lat < reach)] = -90
        bounds = np.column_stack([south, north])
    return bounds.clip(-90, 90)


def _column_edges(lon: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    if bounds is None:
        east = axes.meridians(lon)
        return np.column_stack(axes.edges(east)) + (lon - east)[:, None]
    # Bounds such as 359 and 1 are of the cell between them, and not of the rest of the circle.
    return lon[:, None] + np.sort((bounds - lon[:, None] + 180) % 360 - 180)


def _shared(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """new x old: the length that each pair of intervals has in common."""
    lengths = np.minimum(new[:, 1:], old[:, 1]) - np.maximum(new[:, :1], old[:, 0])
    narrower = np.minimum(np.diff(new), np.diff(old).T)
    return lengths * (lengths > SLIVER * narrower)


def _shared_on_circle(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    new, old = (edges - 360 * (edges[:, :1] // 360) for edges in (new, old))
    return _shared(new, old - 360) + _shared(new, old) + _shared(new, old + 360)


def _counted(grid: Geometry, target: Target) -> tuple[tuple[str, ...], Sparse]:
    """Fill each new cell with points of equal area, and give each point to the nearest old cell."""
    from scipy import sparse
    from scipy.spatial import KDTree

    source, sizes = grid.source, cell_areas(grid).sizes
    assert grid.positions
    dims = tuple(dim for dim in source.space_dims if dim in sizes)
    lat, lon = (source.selected(grid.on_cells(own)).transpose(*dims) for own in grid.positions)
    centres = sphere.unit_vectors(lat.values.reshape(-1), lon.values.reshape(-1))
    known = np.flatnonzero(np.isfinite(centres).all(axis=1))
    tree = KDTree(centres[known])
    spacing = tree.query(tree.data, [min(NEIGHBOURS + 1, len(known))])[0][:, 0]
    typical = np.degrees(np.median(spacing)) / np.sqrt(2)

    def spread(edges: np.ndarray, widths: np.ndarray) -> np.ndarray:
        count = int(np.ceil(POINTS_ACROSS_A_CELL * np.median(widths) / typical))
        return edges[:, :1] + np.diff(edges) * (np.arange(count) + 0.5) / count

    sines = spread(np.sin(np.radians(target.lat_edges)), np.diff(target.lat_edges))
    lons = spread(target.lon_edges, np.diff(target.lon_edges))
    columns, rows = np.arange(len(lons)).repeat(lons.shape[1]), []
    for row in np.degrees(np.arcsin(sines)):
        points = sphere.unit_vectors(*np.broadcast_arrays(row[:, None], lons.reshape(-1)))
        distance, nearest = tree.query(points, distance_upper_bound=REACH * spacing.max())
        inside = distance <= REACH * np.append(spacing, 0)[nearest]
        places = np.broadcast_to(columns, inside.shape)[inside], known[nearest[inside]]
        rows.append(sparse.csr_array((np.ones(inside.sum()), places), (len(lons), len(centres))))
    return dims, sparse.vstack(rows)
