"""What all figures share: sizes, colours, literal text, and saving."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from gpupca.errors import InputError, OutputError
from gpupca.field.labels import Grid, Space
from gpupca.output import PathLike, atomic

FONT = 8
MOST_ROWS = 20
INK, RED, BLUE, MISSING = "0.15", "#c0453e", "#3679b5", "0.8"
DIVERGING, CYCLIC, SEQUENTIAL = "RdBu_r", "twilight", "viridis"
FORMATS = ("png", "pdf", "svg", "eps", "jpg", "jpeg", "tif", "tiff", "webp")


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


def format_of(path: PathLike) -> str:
    suffix = Path(path).suffix.lower().lstrip(".")
    if suffix not in FORMATS:
        raise OutputError(f"cannot write {path}: a figure's name ends in .{', .'.join(FORMATS)}")
    return suffix


def save_figure(figure: Figure, path: PathLike, dpi: float = 200) -> None:
    """Write a figure whole or not at all, in the format that its name ends in."""
    kind = format_of(path)
    if not 20 <= dpi <= 1200:
        raise InputError(f"dpi must be from 20 to 1200, not {dpi:g}")
    with atomic(path) as temporary:
        figure.savefig(temporary, format=kind, dpi=dpi)
