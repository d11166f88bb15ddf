"""Maps in longitude and latitude: meshes, stations, any other cells, and coastlines."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gpupca.plot.style import INK

MOST_STATIONS = 2000
PIXELS = 250_000


def unwrapped(lon: np.ndarray) -> np.ndarray:
    """Longitudes without a jump: the cut lies in the widest stretch that has no cells."""
    distinct = np.unique(lon[np.isfinite(lon)] % 360)
    gaps = np.diff(distinct, append=distinct[0] + 360)
    own_gap = 360 - (np.nanmax(lon) - np.nanmin(lon))
    if own_gap >= 0 and gaps.max() <= max(1.5 * own_gap, 3):
        return lon
    west = distinct[(gaps.argmax() + 1) % len(gaps)]
    return (lon % 360 - west) % 360 + west - 360 * (west > 180)


def map_aspect(lon: np.ndarray, lat: np.ndarray) -> float:
    """The length of a degree of latitude on the page over that of a degree of longitude."""
    middle = (np.nanmax(lat) + np.nanmin(lat)) / 2
    return float(1 / max(np.cos(np.radians(middle)), 0.4))


class Raster:
    """Shows any cells as an image, each pixel by its nearest cell.

    Unlike a mesh, this has no trouble with seams, poles and folds, and costs little to draw.
    """

    def __init__(self, lon: np.ndarray, lat: np.ndarray) -> None:
        from scipy.spatial import KDTree

        placed = np.flatnonzero(np.isfinite(lon) & (abs(lat) <= 90))
        lon, lat = lon.ravel()[placed], lat.ravel()[placed]
        self.extent = (lon.min(), lon.max() + 1e-6, lat.min(), lat.max() + 1e-6)
        west, east, south, north = self.extent
        ratio = np.clip((east - west) / (north - south), 0.1, 10)
        width, height = int((PIXELS * ratio) ** 0.5), int((PIXELS / ratio) ** 0.5)
        x = west + (np.arange(width) + 0.5) / width * (east - west)
        y = south + (np.arange(height) + 0.5) / height * (north - south)
        # Cells that share a place, as land does in some ocean models, would make the tree slow.
        _, distinct = np.unique(lon + 1j * lat, return_index=True)
        placed, points = placed[distinct], _on_sphere(lon[distinct], lat[distinct])
        tree = KDTree(points, balanced_tree=False, compact_nodes=False)
        neighbours = [min(7, len(points))]
        spacing = tree.query(points[:: 1 + len(points) // 2000], neighbours)[0]
        distance, nearest = tree.query(
            _on_sphere(*np.meshgrid(x, y)), distance_upper_bound=2 * np.quantile(spacing, 0.99)
        )
        nearest = nearest.clip(max=len(points) - 1)
        used, places = np.unique(nearest, return_inverse=True)
        reach = tree.query(points[used], neighbours)[0][:, 0]
        self.outside = distance > 0.75 * reach[places]
        self.cells = placed[nearest]

    def draw(self, axes: Axes, values: np.ndarray, **colours: Any) -> Any:
        image = np.where(self.outside, np.nan, values.ravel()[self.cells])
        return axes.imshow(
            image, extent=self.extent, origin="lower", interpolation="nearest", **colours
        )


def draw_stations(
    axes: Axes, lon: np.ndarray, lat: np.ndarray, values: np.ndarray, **colours: Any
) -> Any:
    size = float(np.clip(3000 / len(values), 5, 60))
    order = np.argsort(abs(values))
    marks = axes.scatter(
        lon[order], lat[order], size, values[order], edgecolors=INK, linewidths=0.3, **colours
    )
    marks.set_zorder(3)
    margin = max(0.06 * max(np.nanmax(a) - np.nanmin(a) for a in (lon, lat)), 1e-3)
    axes.set_xlim(np.nanmin(lon) - margin, np.nanmax(lon) + margin)
    axes.set_ylim(np.nanmin(lat) - margin, np.nanmax(lat) + margin)
    return marks


def finish_map(axes: Axes, aspect: float) -> None:
    """Degrees on the axes, and coastlines if there are any to be had."""
    (west, east), (south, north) = axes.get_xlim(), axes.get_ylim()
    axes.set(xlim=(west, east), ylim=(max(south, -90), min(north, 90)), aspect=aspect)
    degree_ticks(axes.xaxis, "lon")
    degree_ticks(axes.yaxis, "lat")
    if lines := coastlines("110m" if east - west > 60 else "50m"):
        turns = range(int((west + 180) // 360), int((east + 180) // 360) + 1)
        shifted = [line + np.array([360 * turn, 0]) for turn in turns for line in lines]
        axes.add_collection(LineCollection(shifted, colors=INK, linewidths=0.4), autolim=False)


def degree_ticks(axis: Any, role: str) -> None:
    def name(value: float, _: Any) -> str:
        value = round((value + 180) % 360 - 180 if role == "lon" else value, 6)
        sides = "EW" if role == "lon" else "NS"
        return f"{abs(value):.8g}°{sides[int(value < 0)] if abs(value) not in (0, 180) else ''}"

    wide = np.ptp(axis.get_view_interval()) > 100
    axis.set_major_locator(MaxNLocator(5, steps=[1, 3, 6, 9, 10] if wide else [1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(name))


def coastlines(scale: str) -> list[np.ndarray]:
    """Natural Earth's coastlines, if cartopy has them on disk. Nothing is downloaded."""
    if find_spec("cartopy") is None:
        return []
    import cartopy

    folders = [cartopy.config.get(key) for key in ("pre_existing_data_dir", "data_dir")]
    paths = (
        Path(folder, "shapefiles", "natural_earth", "physical", f"ne_{own}_coastline.shp")
        for own in (scale, "110m", "50m", "10m")
        for folder in filter(None, folders)
    )
    return next((_lines_in(path) for path in paths if path.is_file()), [])


@cache
def _lines_in(path: Path) -> list[np.ndarray]:
    import shapely
    from cartopy.io.shapereader import Reader

    return [shapely.get_coordinates(p) for p in shapely.get_parts(list(Reader(path).geometries()))]


def _on_sphere(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    lon, lat = np.radians(lon), np.radians(lat)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)
