"""The memory that drawing a result's sheet takes, known before anything is drawn."""

from typing import Any

import numpy as np

from gpupca.analysis.relatives.paired import PairedResult
from gpupca.plot.geography import MOST_LINES
from gpupca.plot.style import MOST_ROWS
from gpupca.results.footprint import MAPS, WAVES
from gpupca.results.maps import ModeMaps
from gpupca.results.modes import Modes

USUAL_ROWS, MOST_PANELS_IN_A_ROW = 4, 4
BYTES_FOR_A_CELL, BYTES_FOR_A_SHOWN_CELL = 24, 100
"""In each panel: the map and its masked copies; and matplotlib's corners and colours."""
BYTES_FOR_A_POINT = 200
"""Of a line, while it is turned into pixels."""
SQUARE_INCHES_FOR_A_PANEL, BYTES_FOR_A_PIXEL = 22, 10
"""A map with its share of the chart; and the canvas, with the copy that is written."""
DRAWING_BYTES = 80 << 20
"""Fonts, coastlines, and the search for each pixel's cell."""


def sheet_bytes(result: Any, modes: Modes, dpi: float) -> int:
    if not hasattr(result, "space") and not isinstance(result, PairedResult):
        return 0
    rows = USUAL_ROWS
    if modes is not None:
        rows = 1 + min(modes if isinstance(modes, int) else np.size(modes), MOST_ROWS)
    sides = (
        [result.left.basis, result.right.basis] if isinstance(result, PairedResult) else [result]
    )
    in_a_row = 1 if isinstance(result, ModeMaps) else MOST_PANELS_IN_A_ROW // len(sides)
    row_bytes = 0.0
    for side in sides:
        for grid in side.space.grids:
            cells = BYTES_FOR_A_CELL * grid.size + BYTES_FOR_A_SHOWN_CELL * min(
                grid.size, MOST_LINES**2
            )
            row_bytes += in_a_row * (cells + BYTES_FOR_A_PIXEL * SQUARE_INCHES_FOR_A_PANEL * dpi**2)
        if hasattr(side, "samples"):
            row_bytes += min(in_a_row, 2) * BYTES_FOR_A_POINT * side.samples.size
    return DRAWING_BYTES + int(rows * row_bytes) + _derived_bytes(result, sides, rows)


def _derived_bytes(result: Any, sides: list[Any], rows: int) -> int:
    """Of the maps and series that the result works out when it is asked for them."""
    if isinstance(result, ModeMaps):
        # Each rotated map is made of all the modes.
        return MAPS.beside(result, result.modes if result.kind == "rotated" else rows)
    if hasattr(result, "combination"):
        sides = [result.combination.basis]
    return sum(WAVES.beside(side, side.modes) for side in sides if isinstance(side, ModeMaps))
