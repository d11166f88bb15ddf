"""The memory that drawing a result's sheet takes, known before anything is drawn."""

from typing import Any

import numpy as np

from gpupca.analysis.relatives.combination import WaveResult
from gpupca.analysis.relatives.lagged import LaggedResult
from gpupca.analysis.relatives.paired import PairedResult
from gpupca.plot.geography import MOST_LINES
from gpupca.plot.relatives import MOST_LAGS
from gpupca.plot.style import MOST_ROWS
from gpupca.results.footprint import MAPS, WAVES
from gpupca.results.maps import ModeMaps
from gpupca.results.modes import Modes

USUAL_ROWS = 4
BYTES_FOR_A_CELL, BYTES_FOR_A_SHOWN_CELL = 24, 100
"""In each panel: the map and its masked copies; and matplotlib's corners and colours."""
BYTES_FOR_A_POINT = 200
"""Of a line, while it is turned into pixels."""
SQUARE_INCHES_FOR_A_PANEL = 22
"""A map with its share of the chart."""
BYTES_FOR_A_PIXEL, CANVAS_COPIES = 4, 2.5
"""The canvas, and what is made of it as it is written."""
VECTOR_FORMATS = ("pdf", "svg", "eps")
"""In these each map is drawn on a canvas of its own, as large as the page."""
DRAWING_BYTES = 80 << 20
"""Fonts, coastlines, and the search for each pixel's cell."""


def sheet_bytes(result: Any, modes: Modes, dpi: float = 0, file_format: str = "") -> int:
    """Without `dpi`, for a figure that is not saved."""
    sides = [result] if hasattr(result, "space") else []
    if isinstance(result, PairedResult):
        sides = [result.left.basis, result.right.basis]
    rows = USUAL_ROWS
    if modes is not None:
        rows = 1 + min(modes if isinstance(modes, int) else np.size(modes), MOST_ROWS)
    maps = rows * _maps_of_a_mode(result)
    cells = [grid.size for side in sides for grid in side.space.grids]
    shown = sum(min(count, MOST_LINES**2) for count in cells)
    map_bytes = maps * (BYTES_FOR_A_CELL * sum(cells) + BYTES_FOR_A_SHOWN_CELL * shown)
    points = maps * sum(side.samples.size for side in sides if hasattr(side, "samples"))
    panels, canvases = maps * len(cells), CANVAS_COPIES
    if file_format in VECTOR_FORMATS:
        canvases += panels + rows
    pixels = canvases * panels * SQUARE_INCHES_FOR_A_PANEL * dpi**2
    drawn = map_bytes + BYTES_FOR_A_POINT * points + BYTES_FOR_A_PIXEL * pixels
    return DRAWING_BYTES + int(drawn) + _derived_bytes(result, sides, rows)


def _maps_of_a_mode(result: Any) -> int:
    if isinstance(result, LaggedResult):
        return MOST_LAGS
    return 2 if isinstance(result, WaveResult) else 1


def _derived_bytes(result: Any, sides: list[Any], rows: int) -> int:
    """Of the maps and series that the result works out when it is asked for them."""
    if isinstance(result, ModeMaps):
        # Each rotated map is made of all the modes.
        return MAPS.beside(result, result.modes if result.kind == "rotated" else rows)
    if hasattr(result, "combination"):
        sides = [result.combination.basis]
    return sum(WAVES.beside(side, side.modes) for side in sides if isinstance(side, ModeMaps))
