"""The layout of all sheets: rows of maps, each with a chart at its end."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count, product
from string import ascii_lowercase
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpupca.errors import InputError
from gpupca.field.labels import Grid
from gpupca.plot.colours import Contours, Limit
from gpupca.plot.patterns import draw_pattern, page_ratio, shown_at
from gpupca.plot.style import FONT, MOST_ROWS, new_figure
from gpupca.results.cells import has_places
from gpupca.results.modes import Modes, some_modes

# In inches.
MAP_WIDTHS, MAP_HEIGHTS = (1.6, 3.4), (1.1, 2.1)
USUAL_WIDTH, CHART_WIDTH = 2.9, 3.6
BESIDE_MAP, ABOVE_MAP = 1.15, 0.55


@dataclass(frozen=True)
class Look:
    """What the user chose for a sheet's maps, as `draw_pattern` takes it."""

    at: Mapping[str, Any]
    projection: str
    contours: Contours
    limit: Limit


@dataclass(frozen=True)
class Panel:
    """One variable's map."""

    grid: Grid
    values: np.ndarray
    title: str
    style: dict[str, Any] = field(default_factory=dict)
    """More arguments for `draw_pattern`."""
    is_pattern: bool = True
    """Otherwise it shows another quantity, to which the user's limit and contours do not apply."""


Row = list[list[Panel | None]]
"""One or more lines of maps, which share a chart. With no maps, the chart takes the whole width."""


def modes_for_page(modes: Modes, available: int) -> np.ndarray:
    chosen = some_modes(modes, available)
    if len(chosen) > MOST_ROWS:
        raise InputError(f"a sheet holds at most {MOST_ROWS} modes: name fewer")
    return chosen


def draw_page(rows: list[Row], title: str, look: Look) -> tuple[Figure, list[Axes]]:
    """The figure with its maps drawn, and the empty axes for each row's chart."""
    lines = [line for row in rows for line in row]
    panels = [panel for line in lines for panel in line if panel]
    _check_look([panel.grid for panel in panels], look)
    figure, slots = _blank_page(lines, title, look.projection)
    slices, charts, top = _slices(panels, look.at), [], 0
    for row in rows:
        for number, line in enumerate(row, top):
            for column, panel in enumerate(line):
                if panel is None:
                    continue
                how = {"title": panel.title, "at": slices[panel.grid], **_style(panel, look)}
                axes = figure.add_subplot(slots[number, column])
                draw_pattern(axes, panel.grid, panel.values, **how)
        columns = slice(-1, None) if any(row) else slice(None)
        charts.append(figure.add_subplot(slots[top : top + len(row), columns]))
        top += len(row)
    return figure, charts


def letter_panels(figure: Figure) -> None:
    """Start the titles with (a), (b) and so on."""
    letters = ("".join(word) for n in count(1) for word in product(ascii_lowercase, repeat=n))
    for axes, letter in zip(figure.axes, letters, strict=False):
        axes.set_title(f"({letter}) {axes.get_title('left')}", loc="left", fontsize=FONT + 1)


def _check_look(grids: list[Grid], look: Look) -> None:
    dims = {dim for grid in grids for dim in grid.dims}
    if unknown := look.at.keys() - dims:
        raise InputError(f"there is no dimension {unknown.pop()!r}, only {sorted(dims)}")
    if look.projection != "auto" and not any(map(has_places, grids)):
        raise InputError("a projection needs cells that spread in both latitude and longitude")


def _blank_page(lines: Row, title: str, projection: str) -> tuple[Figure, Any]:
    """The figure, and its slots as lines x columns."""
    # The first line has a map in every column.
    ratios = np.array([page_ratio(panel.grid, projection) for panel in lines[0] if panel])
    height = np.clip(USUAL_WIDTH * ratios.max(), *MAP_HEIGHTS)
    widths = [*np.clip(height / ratios, *MAP_WIDTHS), CHART_WIDTH]
    width = sum(widths) + BESIDE_MAP * len(ratios) + 0.6
    figure = new_figure(width, len(lines) * (height + ABOVE_MAP) + 0.5, title)
    return figure, figure.add_gridspec(len(lines), len(widths), width_ratios=widths)


def _slices(panels: list[Panel], at: Mapping[str, Any]) -> dict[Grid, dict[str, Any]]:
    """One slice for all panels of each grid: where the first of them is strongest.

    A variable follows the ones before it to their level, if it has that level too.
    """
    slices: dict[Grid, dict[str, Any]] = {}
    earlier: dict[str, Any] = {}
    for panel in panels:
        if panel.grid not in slices:
            asked = {dim: value for dim, value in at.items() if dim in panel.grid.dims}
            slices[panel.grid] = shown_at(panel.grid, panel.values, asked, preferred=earlier)
            earlier = slices[panel.grid] | earlier
    return slices


def _style(panel: Panel, look: Look) -> dict[str, Any]:
    style = panel.style | {"projection": look.projection}
    if panel.is_pattern:
        style["contours"] = look.contours
    if panel.is_pattern and look.limit is not None:
        style["limit"] = look.limit
    return style
