"""How numbers become colours and contours, and the bar that explains them."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.ticker import MaxNLocator

from gpupca.errors import InputError
from gpupca.plot import style
from gpupca.plot.style import FONT, literal
from gpupca.settings import real_number, whole_number

Limit = float | Sequence[float] | None
Contours = bool | int | Sequence[float]
COLOUR_MAPS = {"diverging": style.DIVERGING, "amplitude": style.SEQUENTIAL, "phase": style.CYCLIC}
USUAL_CONTOURS, MOST_CONTOURS = 10, 100


@dataclass(frozen=True)
class Colours:
    scale: str
    low: float
    high: float
    levels: np.ndarray
    """Of the contours."""

    @classmethod
    def of(cls, values: np.ndarray, scale: str, limit: Limit, contours: Contours) -> Self:
        if limit is None:
            limit = np.pi if scale == "phase" else usual_limit(values)
        low, high = _ends(limit)
        if scale == "amplitude" and low < 0 < high:
            low = 0
        return cls(scale, low, high, _levels(contours, low, high))

    @property
    def look(self) -> dict[str, Any]:
        """The arguments for matplotlib's images, meshes and dots."""
        cmap = colormaps[COLOUR_MAPS[self.scale]]
        if self.scale == "diverging":
            # Zero stays white, whatever the ends.
            shades = np.linspace(self.low, self.high, cmap.N) / max(-self.low, self.high)
            cmap = ListedColormap(cmap((1 + shades) / 2))
        cmap = cmap.with_extremes(bad=style.MISSING)
        return {"cmap": cmap, "norm": Normalize(self.low, self.high)}

    def draw_contours(self, axes: Axes, x: np.ndarray, y: np.ndarray, values: np.ndarray) -> None:
        """Dashed where negative."""
        if len(self.levels) and min(values.shape) > 1 and np.isfinite(values).any():
            dashes: Any = np.where(self.levels < 0, "dashed", "solid").tolist()
            axes.contour(x, y, values, self.levels, colors="k", linewidths=0.5, linestyles=dashes)

    def draw_bar(self, axes: Axes, drawn: Any, values: np.ndarray, label: str) -> None:
        """It ends in a point where values lie beyond it, and shows the contours' levels."""
        slack = 1e-3 * (self.high - self.low)
        under, over = (values < self.low - slack).any(), (values > self.high + slack).any()
        extend = [["neither", "max"], ["min", "both"]][int(under)][int(over)]
        bar = axes.figure.colorbar(drawn, axes.inset_axes((1.025, 0, 0.03, 1)), extend=extend)
        bar.set_label(literal(label, 30), fontsize=FONT)
        bar.locator = MaxNLocator(5, steps=[1, 2, 5, 10], symmetric=self.low == -self.high)
        bar.formatter.set_powerlimits((-3, 4))  # type: ignore[attr-defined]
        bar.ax.tick_params(labelsize=FONT, length=2, width=0.6)
        bar.ax.yaxis.get_offset_text().set(fontsize=FONT, horizontalalignment="left")
        bar.ax.spines[:].set_linewidth(0.6)
        for level in self.levels[(self.levels > self.low) & (self.levels < self.high)]:
            bar.ax.axhline(level, color="k", linewidth=0.5)


def usual_limit(values: np.ndarray) -> float:
    """The largest size, unless a few extreme cells would wash out the rest."""
    sizes = abs(values[np.isfinite(values)])
    if not sizes.any():
        return 1
    usual, largest = np.quantile(sizes, [0.995, 1]).tolist()
    return usual if 0 < usual < 0.7 * largest else largest


def _ends(limit: Any) -> tuple[float, float]:
    if np.ndim(limit) == 0:
        high = real_number("limit", limit, above=0, most=sys.float_info.max)
        return -high, high
    low, high = _rising("limit", limit, "one number, or two with the lower first", [2])
    return low, high


def _levels(contours: Any, low: float, high: float) -> np.ndarray:
    if contours is None or contours is False:
        return np.empty(0)
    if np.ndim(contours):
        wanted = f"a count, or up to {MOST_CONTOURS} rising levels"
        return _rising("contours", contours, wanted, range(1, MOST_CONTOURS + 1))
    count = USUAL_CONTOURS if contours is True else whole_number("contours", contours)
    locator = MaxNLocator(min(count, MOST_CONTOURS), steps=[1, 2, 2.5, 3, 4, 5, 10])
    levels = np.asarray(locator.tick_values(low, high))
    # The zero line would wander through every quiet region.
    return levels[abs(levels) > 1e-9 * (high - low)]


def _rising(name: str, given: Any, wanted: str, lengths: Sequence[int]) -> np.ndarray:
    values = np.asarray(given)
    listed = values.dtype.kind in "iuf" and values.ndim == 1 and len(values) in lengths
    if not (listed and np.isfinite(values).all() and (np.diff(values) > 0).all()):
        raise InputError(f"{name} must be {wanted}, not {given!r}")
    return values.astype(float)
