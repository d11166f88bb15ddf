"""What lets a reader place a map: its frame, degrees and coastlines."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Polygon
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gpupca.plot.coastlines import coastlines
from gpupca.plot.projections import Projection, Region
from gpupca.plot.style import FONT, INK

COAST = {"colors": INK, "linewidths": 0.4, "label": "coastlines"}
GRID = {"colors": "0.35", "linewidths": 0.3, "linestyles": ":"}
LABEL: dict[str, Any] = {"fontsize": FONT - 2, "textcoords": "offset points", "va": "center"}
LABEL_ROOM = 0.07
"""Around a projected map, for its meridians' names, as a share of its width."""
LABEL_WIDTH = 0.13
"""Of a name such as 120°W, as a share of the map's width."""
LABEL_OFFSET = 5
"""From the map's edge, in points."""
NUDGE = 0.01
"""A step in degrees that is small enough to find an edge's direction."""
POLAR_MERIDIANS = np.arange(-150, 181, 30)
POLAR_LABELS_AT = 135
"""The longitude along which a polar view names its parallels, clear of the NAO and the PNA."""


def finish_flat_map(axes: Axes) -> None:
    (west, east), (south, north) = axes.get_xlim(), axes.get_ylim()
    region = Region(west, east, max(south, -90), min(north, 90))
    projection = Projection(region)
    axes.set(xlim=(west, east), ylim=(region.south, region.north))
    axes.set_aspect(projection.ratio * (east - west) / (region.north - region.south))
    degree_ticks(axes.xaxis, "lon")
    degree_ticks(axes.yaxis, "lat")
    _draw_coasts(axes, projection)


def finish_projected_map(axes: Axes, projection: Projection) -> None:
    region, outline = projection.region, projection.outline
    meridians, parallels = _ticks(region.west, region.east), _ticks(region.south, region.north)
    if projection.is_round:
        meridians = POLAR_MERIDIANS
    parallels = parallels[abs(parallels) < 90]
    across = np.linspace(region.west, region.east, 181)
    up = np.linspace(region.south, region.north, 91)
    lines = [_on_page(projection, across, np.full_like(across, lat)) for lat in parallels]
    lines += [_on_page(projection, np.full_like(up, lon), up) for lon in meridians]
    _add_lines(axes, lines, GRID)
    _draw_coasts(axes, projection)

    frame = Polygon(outline, fill=False, edgecolor=INK, linewidth=0.6, zorder=3)
    axes.add_patch(frame)
    for drawn in (*axes.images, *axes.collections):
        drawn.set_clip_path(frame)
    (left, bottom), (right, top) = outline.min(axis=0), outline.max(axis=0)
    room = LABEL_ROOM * min(right - left, top - bottom)
    axes.set(xlim=(left - room, right + room), ylim=(bottom - room, top + room), aspect=1)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
    _name_meridians(axes, projection, meridians, LABEL_WIDTH * (right - left))
    if projection.is_round:
        _name_polar_parallels(axes, projection, parallels)
    else:
        _name_parallels(axes, projection, parallels)


def degree_ticks(axis: Any, role: str) -> None:
    axis.set_major_locator(_locator(np.ptp(axis.get_view_interval())))
    axis.set_major_formatter(FuncFormatter(lambda value, _: degree_name(value, role)))


def degree_name(value: float, role: str) -> str:
    if role == "lon":
        value = (value + 180) % 360 - 180
    value = round(value, 6)
    if abs(value) in (0, 180):
        return f"{abs(value):g}°"
    sides = {"lon": "EW", "lat": "NS"}[role]
    return f"{abs(value):.8g}°{sides[int(value < 0)]}"


def _locator(span: float) -> MaxNLocator:
    """Wide maps are marked in fractions of 90°."""
    return MaxNLocator(5, steps=[1, 3, 6, 9, 10] if span > 100 else [1, 2, 5, 10])


def _ticks(low: float, high: float) -> np.ndarray:
    ticks = np.asarray(_locator(high - low).tick_values(low, high))
    return ticks[(ticks >= low) & (ticks <= high)]


def _draw_coasts(axes: Axes, projection: Projection) -> None:
    region = projection.region
    width = max(region.east - region.west, region.north - region.south)
    if projection.is_round:
        width = 2 * (region.north - region.south)
    lon, lat = coastlines(width).T
    if not lon.size:
        return
    lon = region.wrapped(lon)
    # Some way beyond the edge, so that the lines reach it.
    shown = region.holds(lon, lat, room=0.1 * width)
    shown[1:] &= ~(abs(np.diff(lon)) > 180)
    # One NaN after each stretch breaks the line there.
    kept = shown | np.roll(shown, 1)
    lon, lat = np.where(shown, [lon, lat], np.nan)[:, kept]
    _add_lines(axes, [_on_page(projection, lon, lat)], COAST)


def _add_lines(axes: Axes, lines: list[np.ndarray], look: dict[str, Any]) -> None:
    axes.add_collection(LineCollection(lines, **look), autolim=False)


def _name_meridians(axes: Axes, projection: Projection, lons: np.ndarray, width: float) -> None:
    """Along the longer of the northern and southern edges, about `width` apart or more."""
    region = projection.region
    edge = np.full(len(lons), min(region.south, region.north, key=abs))
    places = _on_page(projection, lons, edge)
    closest = np.linalg.norm(np.diff(places, axis=0), axis=1).min(initial=np.inf)
    if closest < width / 2:
        return  # They meet in a point, as on Mollweide's map.
    along = _on_page(projection, lons + NUDGE, edge) - places
    inward = _on_page(projection, lons, edge + NUDGE * np.sign(region.middle[1] - edge)) - places
    offsets = LABEL_OFFSET * _outward(along, inward)
    upright = (np.degrees(np.arctan2(along[:, 1], along[:, 0])) + 90) % 180 - 90
    for i in range(0, len(lons), 2 if closest < width else 1):
        name = degree_name(lons[i], "lon")
        axes.annotate(name, places[i], offsets[i], rotation=upright[i], ha="center", **LABEL)


def _name_parallels(axes: Axes, projection: Projection, lats: np.ndarray) -> None:
    """Beside the western edge."""
    edge = np.full(len(lats), projection.region.west)
    places = _on_page(projection, edge, lats)
    along = _on_page(projection, edge, lats + NUDGE) - places
    inward = _on_page(projection, edge + NUDGE, lats) - places
    for lat, place, outward in zip(lats, places, _outward(along, inward), strict=True):
        axes.annotate(degree_name(lat, "lat"), place, LABEL_OFFSET * outward, ha="right", **LABEL)


def _name_polar_parallels(axes: Axes, projection: Projection, lats: np.ndarray) -> None:
    """Within the map, except at the rim, where the meridians' names are."""
    rim = min(abs(projection.region.south), abs(projection.region.north))
    lats = lats[abs(lats) > rim + 0.05 * (90 - rim)]
    places = _on_page(projection, np.full(len(lats), POLAR_LABELS_AT), lats)
    look = {"path_effects": [withStroke(linewidth=1.5, foreground="white")], "zorder": 4, **LABEL}
    for lat, place in zip(lats, places, strict=True):
        axes.annotate(degree_name(lat, "lat"), place, (0, 0), ha="center", **look)


def _on_page(projection: Projection, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Points x (x, y)."""
    return np.column_stack(projection.forward(lon, lat))


def _outward(along: np.ndarray, inward: np.ndarray) -> np.ndarray:
    """Unit vectors at right angles to an edge, on the side away from the map."""
    normals = along[:, ::-1] * [1, -1] / np.linalg.norm(along, axis=1, keepdims=True)
    return -normals * np.sign((normals * inward).sum(axis=1, keepdims=True))
