"""Cells on a map: as a mesh, as an image or as stations."""

import math
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from gpupca.field.labels import Grid
from gpupca.plot import graticule
from gpupca.plot.colours import Colours
from gpupca.plot.projections import Projection, projection_of, unwrapped
from gpupca.plot.style import FONT, INK, literal
from gpupca.results.cells import degrees, distinct_places, on_sphere

MOST_STATIONS, MOST_NAMES = 2000, 12
STATION_MARGIN = 0.06
MOST_LINES = 1000
"""Rows and columns beyond this are finer than the page, and are skipped."""
PIXELS = 250_000


class Map:
    """A grid's places in one projection. Arrays of values have the dimensions `dims`."""

    def __init__(self, grid: Grid, projection: str) -> None:
        lon, lat = degrees(grid, grid.lon), degrees(grid, grid.lat)
        if lon.dims == lat.dims:
            # Some models give the cells that they leave out a fill value for a place.
            lon, lat = (place.where(abs(lat) <= 90) for place in (lon, lat))
        lon = lon.copy(data=unwrapped(lon.values))
        self.dims = tuple(dict.fromkeys([*lat.dims, *lon.dims]))
        self.is_mesh = lon.ndim == lat.ndim == 1 and len(self.dims) == 2
        self.is_stations = len(self.dims) == 1 and lat.size <= MOST_STATIONS
        margin = STATION_MARGIN * self.is_stations
        if self.is_stations and projection == "auto":
            projection = "latlon"
        self.projection = projection_of(projection, lon.values, lat.values, margin)
        if not self.projection.is_flat:
            lon = lon.copy(data=self.projection.region.wrapped(lon.values))
        sizes = {dim: grid.sizes[str(dim)] for dim in self.dims}
        self.lon, self.lat = (place.set_dims(sizes).values for place in (lon, lat))

    def visible(self, shown: xr.DataArray) -> np.ndarray:
        """The values of the cells within the frame."""
        return shown.transpose(*self.dims).values[self.projection.region.holds(self.lon, self.lat)]

    def draw(self, axes: Axes, shown: xr.DataArray, colours: Colours) -> Any:
        values = shown.transpose(*self.dims).values
        if self.is_stations:
            drawn = self._draw_stations(axes, values, shown[self.dims[0]].values, colours)
        elif self.is_mesh and self.projection.is_flat:
            drawn = draw_mesh(axes, self.lon[0], self.lat[:, 0], values, colours)
        else:
            drawn = self._raster.draw(axes, values, colours)
        if self.projection.is_flat:
            graticule.finish_flat_map(axes)
        else:
            graticule.finish_projected_map(axes, self.projection)
        return drawn

    @cached_property
    def _raster(self) -> "Raster":
        return Raster(self.lon, self.lat, self.projection)

    def _draw_stations(
        self, axes: Axes, values: np.ndarray, names: np.ndarray, colours: Colours
    ) -> Any:
        x, y = self.projection.forward(self.lon, self.lat)
        size = float(np.clip(3000 / len(values), 5, 60))
        weakest_first = np.argsort(abs(values))
        look = {"edgecolors": INK, "linewidths": 0.3, "zorder": 3, **colours.look}
        dots = axes.scatter(x[weakest_first], y[weakest_first], size, values[weakest_first], **look)
        left, right, bottom, top = _extent(self.projection)
        axes.set(xlim=(left, right), ylim=(bottom, top))
        if names.dtype.kind in "OSU" and len(names) <= MOST_NAMES:
            look = {"textcoords": "offset points", "fontsize": FONT - 2}
            for name, *place in zip(names.astype(str), x, y, strict=True):
                side = "right" if place[0] > (left + right) / 2 else "left"
                axes.annotate(literal(name, 16), tuple(place), (0, 5), ha=side, **look)
        return dots


_maps: WeakKeyDictionary[Grid, dict[str, Map]] = WeakKeyDictionary()


def map_of(grid: Grid, projection: str) -> Map:
    """Kept while the grid lives, since all panels of a sheet need the same search for cells."""
    known = _maps.setdefault(grid, {})
    if projection not in known:
        known[projection] = Map(grid, projection)
    return known[projection]


def draw_mesh(
    axes: Axes, x: np.ndarray, y: np.ndarray, values: np.ndarray, colours: Colours
) -> Any:
    """`values` has a row for each y."""
    columns, rows = (np.argsort(a)[:: _step(len(a))] for a in (x, y))
    x, y, values = x[columns], y[rows], values[np.ix_(rows, columns)]
    mesh = axes.pcolormesh(x, y, values, shading="nearest", rasterized=True, **colours.look)
    limits = {"xlim": axes.get_xlim(), "ylim": axes.get_ylim()}
    colours.draw_contours(axes, x, y, values)
    axes.set(**limits)
    return mesh


class Raster:
    """Shows any cells as an image, each pixel by its nearest cell.

    Unlike a mesh, this has no trouble with seams, poles and folds, and costs little to draw.
    """

    def __init__(self, lon: np.ndarray, lat: np.ndarray, projection: Projection) -> None:
        self.extent = left, right, bottom, top = _extent(projection)
        ratio = np.clip((right - left) / (top - bottom), 0.1, 10)
        width, height = int((PIXELS * ratio) ** 0.5), int((PIXELS / ratio) ** 0.5)
        self.x = left + (np.arange(width) + 0.5) / width * (right - left)
        self.y = bottom + (np.arange(height) + 0.5) / height * (top - bottom)
        pixels = on_sphere(*projection.inverse(*np.meshgrid(self.x, self.y)))
        self.kept = tuple(slice(None, None, _step(size)) for size in lon.shape if lon.ndim > 1)
        lon, lat = lon[self.kept], lat[self.kept]
        placed = np.flatnonzero(np.isfinite(lon) & (abs(lat) <= 90))
        points = on_sphere(lon.ravel()[placed], lat.ravel()[placed])
        distinct = distinct_places(points)
        # A pixel that is off the globe goes to its centre, which is far from every cell.
        nearest, self.outside = _nearest(points[distinct], np.nan_to_num(pixels))
        self.cells = placed[distinct][nearest]

    def draw(self, axes: Axes, values: np.ndarray, colours: Colours) -> Any:
        picture = values[self.kept].ravel()[self.cells]
        if len(colours.levels):
            colours.draw_contours(axes, self.x, self.y, self._smoothed(picture))
        look: dict[str, Any] = {"origin": "lower", "interpolation": "nearest", **colours.look}
        return axes.imshow(picture, alpha=1.0 * ~self.outside, extent=self.extent, **look)

    def _smoothed(self, picture: np.ndarray) -> np.ndarray:
        """Over about one cell, or else contours would follow the cells' edges."""
        from scipy.ndimage import gaussian_filter

        cells = self.cells[~self.outside]
        # That of the median pixel, so that the crowd of small cells at a pole does not decide.
        cell_width = np.median(np.bincount(cells)[cells]) ** 0.5
        known = np.isfinite(picture) & ~self.outside
        sums, weights = (
            gaussian_filter(np.where(known, own, 0.0), 0.45 * cell_width) for own in (picture, 1)
        )
        return sums / np.where(known, weights, np.nan)


def _step(lines: int) -> int:
    return math.ceil(lines / MOST_LINES)


def _extent(projection: Projection) -> tuple[float, float, float, float]:
    x, y = projection.outline.T
    return x.min(), x.max(), y.min(), y.max()


def _nearest(points: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's nearest point, and whether it is too far from that to lie in its cell."""
    from scipy.spatial import KDTree

    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    neighbours = [min(7, len(points))]
    spacing = tree.query(points[:: 1 + len(points) // 2000], neighbours)[0]
    usual, most = np.quantile(spacing, [0.5, 0.99])
    distance, nearest = tree.query(pixels, distance_upper_bound=2 * most)
    nearest = nearest.clip(max=len(points) - 1)
    used, places = np.unique(nearest, return_inverse=True)
    reach = tree.query(points[used], neighbours)[0][:, 0].clip(usual)
    return nearest, distance > 0.7 * reach[places]
