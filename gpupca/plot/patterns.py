"""One pattern, on any kind of grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gpupca.errors import InputError
from gpupca.field.labels import Grid
from gpupca.plot import style
from gpupca.plot.colours import Colours, Contours, Limit
from gpupca.plot.geography import draw_mesh, map_of
from gpupca.plot.graticule import degree_ticks
from gpupca.plot.projections import unwrapped
from gpupca.plot.style import literal
from gpupca.results.cells import has_places
from gpupca.sources.roles import role_of

MOST_BARS = 40
CHART_RATIO = 0.6
"""The height over the width of what is not a map."""


def draw_pattern(
    axes: Axes,
    grid: Grid,
    values: np.ndarray,
    *,
    title: str = "",
    label: str = "",
    scale: str = "diverging",
    limit: Limit = None,
    at: Mapping[str, Any] | None = None,
    projection: str = "auto",
    contours: Contours = False,
) -> None:
    """Draw one real number for each of a grid's cells, with a colour bar where one is needed.

    Args:
        values: flat, in the grid's order; for a whole Space, `pattern[space.slices[i]]`.
        label: what the numbers are.
        scale: "diverging" (-limit to limit), "amplitude" (0 to limit) or "phase" (±limit, which
            is π by default, on cyclic colours).
        limit: one number, or both ends. By default, just below the largest absolute value.
        at: coordinate values of the dimensions that do not fit on the page, such as
            {"level": 500}. By default the slice where the pattern is strongest is shown.
        projection, contours: as for `sheet`.
    """
    shown, where = _slice(_labelled(grid, values), shown_at(grid, values, at or {}))
    title = f"{title} ({where})" if title and where else title or where
    if has_places(grid):
        view = map_of(grid, projection)
        visible = view.visible(shown)
        colours = Colours.of(visible, scale, limit, contours)
        style.dress(axes, title, boxed=True)
        colours.draw_bar(axes, view.draw(axes, shown, colours), visible, label)
    elif shown.ndim == 2:
        colours = Colours.of(shown.values, scale, limit, contours)
        colours.draw_bar(axes, _draw_section(axes, shown, title, colours), shown.values, label)
    else:
        _draw_profile(axes, grid, shown, title, label)


def page_ratio(grid: Grid, projection: str = "auto") -> float:
    """The height over the width at which `draw_pattern` shows this grid."""
    return map_of(grid, projection).projection.ratio if has_places(grid) else CHART_RATIO


def shown_at(
    grid: Grid,
    values: np.ndarray,
    at: Mapping[str, Any],
    preferred: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """A coordinate value for each dimension that does not fit on the page.

    It is the one in `at`, or else a `preferred` one that exists, or else the strongest.
    """
    whole, page = _labelled(grid, values), _page_dims(grid, at)
    others = [dim for dim in grid.dims if dim not in page]
    if unknown := [name for name in at if name not in others]:
        known = f"choose among {', '.join(others)}" if others else "the whole grid is shown"
        raise InputError(f"cannot take a slice at {unknown[0]!r}: {known}")
    chosen = {
        dim: value
        for dim, value in (preferred or {}).items()
        if dim in others and str(value) in map(str, whole[dim].values)
    }
    chosen |= at
    for dim in others:
        if dim not in chosen:
            squares = _slice(whole, chosen)[0].astype(float) ** 2
            strength = squares.sum([own for own in squares.dims if own != dim])
            chosen[dim] = whole[dim].values[strength.values.argmax()]
    return chosen


def _labelled(grid: Grid, values: np.ndarray) -> xr.DataArray:
    return xr.DataArray(np.asarray(values).reshape(grid.shape), grid.coords, grid.dims)


def _page_dims(grid: Grid, at: Mapping[str, Any]) -> list[str]:
    if has_places(grid):
        placed = {*grid.coords[str(grid.lat)].dims, *grid.coords[str(grid.lon)].dims}
        return [dim for dim in grid.dims if dim in placed]
    return [dim for dim, size in grid.sizes.items() if size > 1 and dim not in at][-2:]


def _slice(whole: xr.DataArray, at: Mapping[str, Any]) -> tuple[xr.DataArray, str]:
    """The part at these coordinate values, and the words that say which it is."""
    words = []
    for dim, wanted in at.items():
        labels = whole[dim]
        position = _position(labels, wanted)
        whole, value = whole.isel({dim: position}), labels.values[position]
        if labels.size > 1:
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


def _draw_section(axes: Axes, shown: xr.DataArray, title: str, colours: Colours) -> Any:
    """Two dimensions that are not a map, such as latitude and pressure."""
    shown = shown.T if _role(shown[shown.dims[1]]) == "level" else shown
    down, across = (shown[dim] for dim in shown.dims)
    drawn = draw_mesh(axes, _places(across), _places(down), shown.values, colours)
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
    return unwrapped(values) if _role(coordinate) == "lon" else values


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
        degree_ticks(axis, role)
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
