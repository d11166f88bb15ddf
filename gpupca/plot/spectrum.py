"""The scree plot, and the biplot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpupca.analysis.interpretation.retention import Retention, decide
from gpupca.errors import InputError
from gpupca.field.labels import Space
from gpupca.plot.style import BLUE, DOTS, FONT, RED, dress, literal, new_figure
from gpupca.results.cells import degrees, has_places
from gpupca.results.maps import ModeMaps
from gpupca.results.modes import mode_positions
from gpupca.results.times import clock_of
from gpupca.settings import whole_number

MOST_IN_SCREE = 20


def draw_scree(
    axes: Axes, result: Any, rules: Sequence[Retention] = (), title: str = "Spectrum"
) -> None:
    """Variance fractions with North's error bars, and the thresholds of some rules."""
    count, percent = min(result.modes, MOST_IN_SCREE), 100 / result.total
    numbers, shares = np.arange(1, count + 1), result.variances[:count] * percent
    errors = decide(result, "north").errors.values[:count] * percent
    bars: dict[str, Any] = {"ecolor": BLUE, "capsize": 2, "elinewidth": 1}
    axes.errorbar(numbers, shares, errors, fmt="o-", label="North's error", **bars, **DOTS)
    if (unknown := result.undetermined.values[:count]).any():
        hollow: dict[str, Any] = {**DOTS, "markerfacecolor": "white", "zorder": 3}
        axes.plot(numbers[unknown], shares[unknown], "o", label="undetermined by gaps", **hollow)
    for rule in rules:
        axes.plot(numbers, rule.limits[:count] * percent, "--", linewidth=0.9, label=rule.rule)
    _dress_spectrum(axes, title, count)


def draw_rotated_variance(axes: Axes, result: Any, title: str) -> None:
    numbers, percent = np.arange(1, result.modes + 1), 100 / result.total
    axes.bar(numbers, result.variances * percent, 0.6, color=BLUE, label="rotated")
    before = result.unrotated.variances * percent
    axes.plot(numbers, before, "o-", label="unrotated", **DOTS)
    _dress_spectrum(axes, title, result.modes)


def _dress_spectrum(axes: Axes, title: str, count: int) -> None:
    axes.legend(fontsize=FONT, frameon=False)
    axes.set(xlim=(0.5, count + 0.5), ylim=(0, min(axes.get_ylim()[1], 103)))
    axes.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    dress(axes, title, "mode", "variance (%)")


def scree(result: Any, rules: Sequence[Retention] = ()) -> Figure:
    """The scree plot with North's bars, and the thresholds of some results of `retain`."""
    figure = new_figure(3.6, 2.7)
    draw_scree(figure.subplots(), result, rules, title="")
    return figure


def biplot(result: Any, modes: Sequence[int] = (1, 2), vectors: int = 12) -> Figure:
    """The samples on two PCs, with the projections of the cells' basis vectors as arrows.

    Of more than `vectors` cells, long arrows in different directions are shown.
    """
    if not isinstance(result, ModeMaps) or result.patterns.dtype.kind == "c":
        raise InputError("a biplot needs a real result of eof or rotate")
    chosen = mode_positions(modes, len(result.variances))
    if len(chosen) != 2:
        raise InputError(f"a biplot needs two modes, as in modes=(1, 2), not {modes!r}")
    scores, samples = result.scores[:, chosen], result.samples
    figure = new_figure(5.4, 4.6)
    axes, clock = figure.subplots(), clock_of(samples)
    times = 1970 + clock.years_since(1970) if clock.calendar else clock.values
    size, dates = float(np.clip(3000 / len(scores), 1, 16)), times.repeat(samples.members)
    look: dict[str, Any] = {"cmap": "cividis", "linewidths": 0, "rasterized": len(scores) > 5000}
    dots = axes.scatter(scores[:, 0], scores[:, 1], size, dates, **look)
    bar = figure.colorbar(dots, shrink=0.6, aspect=25)
    bar.formatter.set_useOffset(False)  # type: ignore[attr-defined]
    dress(bar.ax, y="year" if clock.calendar else samples.dims[0], boxed=True)

    tips = np.nan_to_num(result.patterns[chosen]).T
    shown, reach = _spread_out(tips, whole_number("vectors", vectors, 0)), np.nanmax(abs(scores))
    stretch = 0.65 * reach / np.hypot(*tips.T).max()
    for cell in shown:
        _draw_arrow(axes, tips[cell] * stretch, _cell_name(result.space, cell))
    axes.set(xlim=(-1.15 * reach, 1.15 * reach), ylim=(-1.15 * reach, 1.15 * reach), aspect=1)
    for line in (axes.axhline, axes.axvline):
        line(0, color="0.7", linewidth=0.4, zorder=0)
    shares = result.variance_fraction.values
    x_name, y_name = [f"PC {mode + 1} ({shares[mode]:.1%})" for mode in chosen]
    title = f"Samples, and basis vectors stretched {stretch:.3g} times"
    dress(axes, title, x_name, y_name, boxed=True)
    return figure


def _draw_arrow(axes: Axes, tip: np.ndarray, name: str) -> None:
    """From the origin, with its name beyond the tip and never upside down."""
    x, y = tip
    arrow = {"arrowstyle": "->", "color": RED, "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", (x, y), (0, 0), arrowprops=arrow)
    angle, side = np.degrees(np.arctan2(y, x)), "left"
    if x < 0:
        angle, side = angle + 180, "right"
    text = axes.text(x, y, f" {literal(name, 24)} ", color=RED, fontsize=FONT - 1, clip_on=True)
    text.set(rotation=angle, rotation_mode="anchor", ha=side, va="center")


def _spread_out(tips: np.ndarray, count: int) -> np.ndarray:
    """All arrows if they are few; or else the longest in each of `count` sectors."""
    lengths = np.hypot(*tips.T)
    if np.count_nonzero(lengths) <= count or not count:
        return np.flatnonzero(lengths)[:count]
    turns = np.arctan2(*tips.T) / (2 * np.pi) * count
    # Only the middle of each sector, so that neighbours' names do not collide.
    candidates = np.flatnonzero((abs(turns - turns.round()) < 0.3) | (lengths == lengths.max()))
    candidates = candidates[np.argsort(-lengths[candidates], kind="stable")]
    best = candidates[np.unique(turns[candidates].round() % count, return_index=True)[1]]
    return best[lengths[best] > 0.3 * lengths.max()]


def _cell_name(space: Space, cell: int) -> str:
    own = next(i for i, cells in enumerate(space.slices) if cell < cells.stop)
    grid, words = space.grids[own], [space.grids[own].name] * (len(space.grids) > 1)
    position = np.unravel_index(cell - space.slices[own].start, grid.shape)
    index = dict(zip(grid.dims, position, strict=True))
    named = any(d in grid.coords and grid.coords[d].dtype.kind in "OSU" for d in grid.dims)
    if has_places(grid) and not named:
        places = [degrees(grid, name) for name in (grid.lat, grid.lon)]
        lat, lon = (float(place.isel(index, missing_dims="ignore")) for place in places)
        lon = (lon + 180) % 360 - 180
        words.append(f"{abs(lat):.3g}°{'NS'[lat < 0]} {abs(lon):.4g}°{'EW'[lon < 0]}")
        index = {d: i for d, i in index.items() if d not in (*places[0].dims, *places[1].dims)}
    for dim, along in index.items():
        value = grid.coords[dim].values[along] if dim in grid.coords else along
        words.append(f"{value:g}" if isinstance(value, np.number) else str(value))
    return " ".join(words) or grid.name
