"""A whole result on one page."""

from importlib import import_module
from typing import Any

from matplotlib.figure import Figure

from gpupca.output import PathLike
from gpupca.plot.patterns import draw_pattern
from gpupca.plot.series import draw_series
from gpupca.plot.style import new_figure, save_figure


def sheet(result: Any) -> Figure:
    """The leading patterns beside their PCs."""
    if result.kind not in ("eof", "rotated"):
        return import_module("gpupca.plot.relatives").sheet(result)
    figure, space = new_figure(9, 7), result.space
    for mode, (left, right) in enumerate(figure.subplots(min(3, result.modes), 2, squeeze=False)):
        draw_pattern(left, space.grids[0], result.patterns[mode, space.slices[0]])
        draw_series(right, result.samples, result.scores[:, mode])
    return figure


def save_sheet(result: Any, path: PathLike) -> None:
    save_figure(sheet(result), path)
