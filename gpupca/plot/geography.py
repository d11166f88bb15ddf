"""Maps in longitude and latitude: meshes, stations, any other cells, and coastlines."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Circle
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gpupca.plot.style import FONT, INK
from gpupca.results.cells import distinct_places, on_sphere

MOST_STATIONS = 2000
PIXELS = 250_000
COAST = {"colors": INK, "linewidths": 0.4}


def unwrapped(lon: np.ndarray) -> np.ndarray:
    """Longitudes without a jump: the cut lies in the widest stretch that has no cells."""
    distinct = np.unique(lon[np.isfinite(lon)] % 360)
    gaps = np.diff(distinct, append=distinct[0] + 360)
    own_gap = 360 - (np.nanmax(lon) - np.nanmin(lon))
    if own_gap >= 0 and gaps.max() <= max(1.5 * own_gap, 3):
        return lon
    west = distinct[(gaps.argmax() + 1) % len(gaps)]
    return (lon % 360 - west) % 360 + west - 360 * (west > 180)


def map_aspect(lat: np.ndarray) -> float:
    """The length of a degree of latitude on the page over that of a degree of longitude."""
    middle = (np.nanmax(lat) + np.nanmin(lat)) / 2
    return float(1 / max(np.cos(np.radians(middle)), 0.4))


def pole_of(lon: np.ndarray, lat: np.ndarray) -> int:
    """1 or -1 if the cells surround the north or the south pole, away from the tropics; or 0."""
    side = int(np.nanmin(lat) >= 15) - int(np.nanmax(lat) <= -15)
    sectors = np.unique(lon[np.isfinite(lon)] % 360 // 30)
    return side if len(sectors) == 12 and np.nanmax(abs(lat)) > 75 else 0


def from_above(lon: np.ndarray, lat: np.ndarray, pole: int) -> tuple[np.ndarray, np.ndarray]:
    """The polar stereographic projection."""
    radius = np.tan(np.radians(90 - pole * lat) / 2)
    return radius * np.sin(np.radians(lon)), -pole * radius * np.cos(np.radians(lon))


class Raster:
    """Shows any cells as an image, each pixel by its nearest cell.

    Unlike a mesh, this has no trouble with seams, poles and folds, and costs little to draw.
    """

    def __init__(self, lon: np.ndarray, lat: np.ndarray, pole: int) -> None:
        from scipy.spatial import KDTree

        placed = np.flatnonzero(np.isfinite(lon) & (abs(lat) <= 90))
        lon, lat = lon.ravel()[placed], lat.ravel()[placed]
        x, y = from_above(lon, lat, pole) if pole else (lon, lat)
        radius = np.hypot(x, y).max()
        bounds = (x.min(), x.max() + 1e-6, y.min(), y.max() + 1e-6)
        self.extent = west, east, south, north = (-radius, radius) * 2 if pole else bounds
        ratio = np.clip((east - west) / (north - south), 0.1, 10)
        width, height = int((PIXELS * ratio) ** 0.5), int((PIXELS / ratio) ** 0.5)
        x, y = np.meshgrid(
            west + (np.arange(width) + 0.5) / width * (east - west),
            south + (np.arange(height) + 0.5) / height * (north - south),
        )
        if pole:
            angles = np.arctan2(x, -pole * y), pole * (np.pi / 2 - 2 * np.arctan(np.hypot(x, y)))
            x, y = np.degrees(angles)
        points = on_sphere(lon, lat)
        distinct = distinct_places(points)
        placed, points = placed[distinct], points[distinct]
        tree = KDTree(points, balanced_tree=False, compact_nodes=False)
        neighbours = [min(7, len(points))]
        spacing = tree.query(points[:: 1 + len(points) // 2000], neighbours)[0]
        usual, most = np.quantile(spacing, [0.5, 0.99])
        distance, nearest = tree.query(on_sphere(x, y), distance_upper_bound=2 * most)
        nearest = nearest.clip(max=len(points) - 1)
        used, places = np.unique(nearest, return_inverse=True)
        reach = tree.query(points[used], neighbours)[0][:, 0].clip(usual)
        self.outside = distance > 0.7 * reach[places]
        self.cells = placed[nearest]

    def draw(self, axes: Axes, values: np.ndarray, **look: Any) -> Any:
        look |= {"extent": self.extent, "origin": "lower", "interpolation": "nearest"}
        return axes.imshow(values.ravel()[self.cells], alpha=1.0 * ~self.outside, **look)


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
        _add_lines(axes, shifted, **COAST)


def finish_polar_map(axes: Axes, pole: int) -> None:
    """A round frame, parallels and meridians, and coastlines if there are any to be had."""
    radius = axes.get_xlim()[1]
    frame = Circle((0, 0), radius, fill=False, edgecolor=INK, linewidth=0.6, clip_on=False)
    axes.add_patch(frame)
    around, edge = np.arange(361.0), 90 - 2 * np.degrees(np.arctan(radius))
    parallels = [lat for lat in range(80, 0, -10 if edge > 45 else -20) if lat > edge + 2]
    grid = [from_above(around, np.full(361, pole * lat), pole) for lat in parallels]
    grid += [from_above(np.full(2, lon), pole * np.array([edge, 80]), pole) for lon in around[::45]]
    coasts = [line for line in coastlines("110m") if (pole * line[:, 1] > -60).all()]
    _add_lines(axes, map(np.column_stack, grid), colors="0.35", linewidths=0.3, linestyles=":")
    coasts = [np.column_stack(from_above(line[:, 0], line[:, 1], pole)) for line in coasts]
    _add_lines(axes, coasts, **COAST)
    for drawn in (*axes.images, *axes.collections):
        drawn.set_clip_path(frame)
    rim = f"{edge:.0f}°{'N' if pole > 0 else 'S'}"
    axes.text(-0.72 * radius, -0.72 * radius, rim, fontsize=FONT, ha="right", va="top")
    axes.set_xticks([0], ["0°" if pole > 0 else "180°"])
    axes.set_yticks([0], ["90°W"])
    axes.spines[:].set_visible(False)


def _add_lines(axes: Axes, lines: Any, **look: Any) -> None:
    axes.add_collection(LineCollection(list(lines), **look), autolim=False)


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
