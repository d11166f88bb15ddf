"""What all figures share: sizes, colours and literal text."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from gpupca.field.labels import Grid, Space

FONT = 8
MOST_ROWS = 20
INK, RED, BLUE, MISSING = "0.15", "#c0453e", "#3679b5", "0.8"
DIVERGING, CYCLIC, SEQUENTIAL = "RdBu_r", "twilight", "YlOrBr"
"""Zero is pale in the first and last, so that coastlines show."""
DOTS: dict[str, Any] = {"color": INK, "markersize": 3, "linewidth": 0.6}
"""The look of a curve with a point for each mode."""


def new_figure(width: float, height: float, title: str = "") -> Figure:
    """Sizes are in inches. The figure belongs to no window, so it needs no display."""
    figure = Figure((width, height), layout=ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.05))
    if title:
        set_title(figure, title)
    return figure


def set_title(figure: Figure, title: str) -> None:
    figure.suptitle(literal(title, int(13 * figure.get_figwidth())), fontsize=FONT + 2)


def name_of(grid: Grid) -> str:
    name = grid.attrs.get("long_name", grid.name)
    return name if len(name) <= 45 else grid.name


def heading(space: Space, *remarks: str) -> str:
    names = [grid.name for grid in space.grids] if space.grids[1:] else [name_of(space.grids[0])]
    return ", ".join(names) + (f" ({'; '.join(remarks)})" if remarks else "")


def literal(text: Any, most: int = 70) -> str:
    """Text that matplotlib shows as it is, and not as a formula; cut to `most` characters."""
    shown = "".join(c if c.isprintable() else " " for c in str(text))
    return (shown if len(shown) <= most else shown[: most - 1] + "…").replace("$", r"\$")


def dress(axes: Axes, title: str = "", x: str = "", y: str = "", boxed: bool = False) -> None:
    """Give axes their title, labels and the common look."""
    axes.set_title(literal(title), loc="left", fontsize=FONT + 1)
    axes.set_xlabel(literal(x, 50), fontsize=FONT)
    axes.set_ylabel(literal(y, 36), fontsize=FONT)
    axes.tick_params(labelsize=FONT, length=2.5, width=0.6)
    axes.tick_params(which="minor", labelsize=FONT, length=1.5, width=0.4)
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_offset_text().set_fontsize(FONT)
    axes.spines[:].set_linewidth(0.6)
    axes.spines[["top", "right"]].set_visible(boxed)
