"""One pattern, on any kind of grid."""

from collections.abc import Iterable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from gpupca.errors import InputError
from gpupca.field.labels import Grid, Space
from gpupca.plot import geography, style
from gpupca.plot.style import FONT, literal
from gpupca.results.cells import degrees, has_places
from gpupca.sources.roles import role_of

RATIOS = (0.25, 2.0)
"""A map that is flatter or taller than this is stretched."""
MOST_BARS, MOST_NAMES = 40, 12
MOST_LINES = 1000
"""Rows and columns beyond this are finer than the page, and are skipped."""
_rasters: WeakKeyDictionary[Grid, geography.Raster] = WeakKeyDictionary()


def draw_pattern(
    axes: Axes,
    grid: Grid,
    values: np.ndarray,
    *,
    title: str = "",
    label: str = "",
    scale: str = "diverging",
    limit: float | None = None,
    at: Mapping[str, Any] | None = None,
) -> None:
    """Draw one real number for each of a grid's cells, with a colour bar where one is needed.

    Args:
        values: flat, in the grid's order; for a whole Space, `pattern[space.slices[i]]`.
        label: what the numbers are.
        scale: "diverging" (-limit to limit), "amplitude" (0 to limit) or "phase" (±limit, which
            is π by default, on cyclic colours).
        limit: by default, just below the largest absolute value.
        at: coordinate values of the dimensions that do not fit on the page, such as
            {"level": 500}. By default the slice where the pattern is strongest is shown.
    """
    whole = xr.DataArray(np.asarray(values).reshape(grid.shape), grid.coords, grid.dims)
    shown, where = _slice(whole, _page_dims(grid, at or {}), at or {})
    title = f"{title} ({where})" if title and where else title or where
    if shown.ndim < 2 and not (has_places(grid) and shown.ndim):
        _draw_profile(axes, grid, shown, title, label)
        return
    colours, extend = _colours(shown.values, scale, limit)
    if has_places(grid):
        drawn = _draw_map(axes, grid, shown, title, colours)
    else:
        drawn = _draw_section(axes, shown, title, colours)
    bar = axes.figure.colorbar(drawn, axes.inset_axes((1.025, 0, 0.03, 1)), extend=extend)
    bar.set_label(literal(label, 30), fontsize=FONT)
    bar.locator = MaxNLocator(5, steps=[1, 2, 5, 10], symmetric=scale != "amplitude")
    bar.formatter.set_powerlimits((-3, 4))  # type: ignore[attr-defined]
    bar.ax.tick_params(labelsize=FONT, length=2, width=0.6)
    bar.ax.yaxis.get_offset_text().set(fontsize=FONT, horizontalalignment="left")
    bar.ax.spines[:].set_linewidth(0.6)


def page_ratio(grid: Grid) -> float:
    """The height over the width at which `draw_pattern` shows this grid."""
    if not has_places(grid):
        return 0.6
    lon, lat = _lon_lat(grid)
    if _pole(grid):
        return 1
    height, width = (np.nanmax(a) - np.nanmin(a) + 1e-6 for a in (lat, lon))
    return float(np.clip(height * geography.map_aspect(lat) / width, *RATIOS))


def check_slice(spaces: Iterable[Space], at: Mapping[str, Any]) -> None:
    dims = {dim for space in spaces for grid in space.grids for dim in grid.dims}
    if unknown := at.keys() - dims:
        raise InputError(f"there is no dimension {unknown.pop()!r}, only {sorted(dims)}")


def slice_for(grid: Grid, at: Mapping[str, Any]) -> dict[str, Any]:
    """A page's variables need not all have the dimensions that it slices."""
    return {dim: value for dim, value in at.items() if dim in grid.dims}


def _lon_lat(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    return geography.unwrapped(degrees(grid, grid.lon).values), degrees(grid, grid.lat).values


def _is_stations(grid: Grid) -> bool:
    north, east = grid.coords[str(grid.lat)], grid.coords[str(grid.lon)]
    return north.ndim == 1 and north.dims == east.dims and north.size <= geography.MOST_STATIONS


def _pole(grid: Grid) -> int:
    return 0 if _is_stations(grid) else geography.pole_of(*_lon_lat(grid))


def _page_dims(grid: Grid, at: Mapping[str, Any]) -> list[str]:
    if has_places(grid):
        placed = {*grid.coords[str(grid.lat)].dims, *grid.coords[str(grid.lon)].dims}
        return [dim for dim in grid.dims if dim in placed]
    return [dim for dim, size in grid.sizes.items() if size > 1 and dim not in at][-2:]


def _slice(whole: xr.DataArray, page: list[str], at: Mapping[str, Any]) -> tuple[xr.DataArray, str]:
    """The part that fits on the page, and the words that say which it is."""
    others, words = [str(dim) for dim in whole.dims if dim not in page], []
    if unknown := [name for name in at if name not in others]:
        known = f"choose among {', '.join(others)}" if others else "the whole grid is shown"
        raise InputError(f"cannot take a slice at {unknown[0]!r}: {known}")
    for dim in sorted(others, key=lambda dim: dim not in at):
        labels, several = whole[dim], whole.sizes[dim] > 1
        if dim in at:
            position = _position(labels, at[dim])
        else:
            strength = (whole.astype(float) ** 2).sum([d for d in whole.dims if d != dim])
            position = int(strength.values.argmax())
        whole, value = whole.isel({dim: position}), labels.values[position]
        if several:
            text = f"{value:g}" if labels.dtype.kind in "iuf" else value
            words.append(f"{dim} {text} {labels.attrs.get('units', '')}".strip())
    return whole, ", ".join(words)


def _position(labels: xr.DataArray, wanted: Any) -> int:
    try:
        if labels.dtype.kind in "iuf":
            return int(abs(labels.values - float(wanted)).argmin())
        return [str(label) for label in labels.values].index(str(wanted))
    except (TypeError, ValueError):
        raise InputError(f"{labels.name} has no value {wanted!r}") from None


def _colours(values: np.ndarray, scale: str, limit: float | None) -> tuple[dict[str, Any], Any]:
    sizes = abs(values[np.isfinite(values)])
    largest = float(sizes.max(initial=0))
    if limit is None and scale == "phase":
        limit = np.pi
    elif limit is None:
        # A few extreme cells must not wash out the rest.
        usual = float(np.quantile(sizes, 0.995)) if largest else 0
        limit = usual if 0 < usual < 0.7 * largest else largest or 1
    names = {"diverging": style.DIVERGING, "amplitude": style.SEQUENTIAL, "phase": style.CYCLIC}
    cmap = colormaps[names[scale]].with_extremes(bad=style.MISSING)
    beyond = "max" if scale == "amplitude" else "both"
    norm = Normalize(0 if scale == "amplitude" else -limit, limit)
    return {"cmap": cmap, "norm": norm}, beyond if largest > 1.001 * limit else "neither"


def _draw_map(
    axes: Axes, grid: Grid, shown: xr.DataArray, title: str, colours: dict[str, Any]
) -> Any:
    north, east = grid.coords[str(grid.lat)], grid.coords[str(grid.lon)]
    (lon, lat), pole = _lon_lat(grid), _pole(grid)
    if _is_stations(grid):
        drawn = geography.draw_stations(axes, lon, lat, shown.values, **colours)
        names = shown[shown.dims[0]].values
        if names.dtype.kind in "OSU" and len(names) <= MOST_NAMES:
            look: dict[str, Any] = {"textcoords": "offset points", "fontsize": FONT - 2}
            for name, x, y in zip(names.astype(str), lon, lat, strict=True):
                side = "right" if x > np.mean(axes.get_xlim()) else "left"
                axes.annotate(literal(name, 16), (x, y), (0, 5), ha=side, **look)
    elif north.ndim == east.ndim == 1 and north.dims != east.dims and not pole:
        drawn = _mesh(axes, lon, lat, shown.transpose(*north.dims, *east.dims).values, colours)
    else:
        if grid not in _rasters:
            places = (xr.Variable(east.dims, lon), xr.Variable(north.dims, lat))
            lons, lats = (place.set_dims(shown.sizes).values for place in places)
            _rasters[grid] = geography.Raster(lons, lats, pole)
        drawn = _rasters[grid].draw(axes, shown.values, **colours)
    style.dress(axes, title, boxed=True)
    if pole:
        geography.finish_polar_map(axes, pole)
    else:
        shape = abs(np.diff(axes.get_ylim()) / np.diff(axes.get_xlim())).item()
        aspect = np.clip(shape * geography.map_aspect(lat), *RATIOS) / shape
        geography.finish_map(axes, aspect)
    return drawn


def _mesh(
    axes: Axes, x: np.ndarray, y: np.ndarray, values: np.ndarray, colours: dict[str, Any]
) -> Any:
    columns, rows = (np.argsort(a)[:: -(-len(a) // MOST_LINES)] for a in (x, y))
    values = values[np.ix_(rows, columns)]
    return axes.pcolormesh(
        x[columns], y[rows], values, shading="nearest", rasterized=True, **colours
    )


def _draw_section(axes: Axes, shown: xr.DataArray, title: str, colours: dict[str, Any]) -> Any:
    """Two dimensions that are not a map, such as latitude and pressure."""
    shown = shown.T if _role(shown[shown.dims[1]]) == "level" else shown
    down, across = (shown[dim] for dim in shown.dims)
    drawn = _mesh(axes, _places(across), _places(down), shown.values, colours)
    style.dress(axes, title, _mark(axes.xaxis, across), _mark(axes.yaxis, down), boxed=True)
    if down.name not in shown.coords:
        axes.invert_yaxis()
    return drawn


def _draw_profile(axes: Axes, grid: Grid, shown: xr.DataArray, title: str, label: str) -> None:
    """One dimension: bars for a table's columns, and otherwise a line."""
    shown = shown if shown.ndim else shown.expand_dims({" ": [grid.name]})
    along, values = shown[shown.dims[0]], shown.values
    places, role = _places(along), _role(along)
    order = np.argsort(places)
    if role == "level":
        axes.plot(values[order], places[order], color=style.INK, linewidth=1, marker=".")
        axes.axvline(0, color=style.INK, linewidth=0.4)
        style.dress(axes, title, label, _mark(axes.yaxis, along))
        return
    if len(places) <= MOST_BARS and (np.diff(places) == 1).all() and not role:
        axes.bar(places, values, color=[style.RED if v > 0 else style.BLUE for v in values])
    else:
        axes.plot(places[order], values[order], color=style.INK, linewidth=0.8, rasterized=True)
        axes.margins(x=0)
    axes.axhline(0, color=style.INK, linewidth=0.4)
    style.dress(axes, title, _mark(axes.xaxis, along), label)


def _role(coordinate: xr.DataArray) -> str | None:
    return role_of(str(coordinate.name), coordinate.attrs)


def _is_numeric(coordinate: xr.DataArray) -> bool:
    return coordinate.dtype.kind in "iuf" and bool(np.isfinite(coordinate.values).all())


def _places(coordinate: xr.DataArray) -> np.ndarray:
    if not _is_numeric(coordinate):
        return np.arange(coordinate.size, dtype=float)
    values = coordinate.values.astype(float)
    return geography.unwrapped(values) if _role(coordinate) == "lon" else values


def _mark(axis: Any, coordinate: xr.DataArray) -> str:
    """Set the ticks and direction of an axis that shows a coordinate, and return its label."""
    role, units = _role(coordinate), str(coordinate.attrs.get("units", ""))
    if not _is_numeric(coordinate):
        ticks = range(0, coordinate.size, -(-coordinate.size // 20))
        names = [literal(coordinate.values[tick], 16) for tick in ticks]
        slanted = axis.axis_name == "x" and sum(map(len, names)) > 36
        axis.set_ticks(ticks, names, **{"rotation": 45, "ha": "right"} if slanted else {})
    elif role in ("lat", "lon"):
        if role == "lat":
            axis.set_view_interval(*np.clip(axis.get_view_interval(), -90, 90), ignore=True)
        geography.degree_ticks(axis, role)
        return ""
    elif coordinate.dtype.kind in "iu":
        axis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    pressure = units.lower() in ("pa", "hpa", "mb", "mbar", "millibar", "millibars")
    if axis.axis_name == "y" and (pressure or coordinate.attrs.get("positive") == "down"):
        low, high = coordinate.values.min(), coordinate.values.max()
        if pressure and 0 < 20 * low < high:
            axis.axes.set(yscale="log", ylim=(low, high))
        axis.set_inverted(True)
    return f"{coordinate.name} ({units})" if units else str(coordinate.name)
