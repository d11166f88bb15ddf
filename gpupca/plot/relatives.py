"""The results of the relatives of PCA, each on one page."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpupca.analysis.relatives.paired import PairedResult
from gpupca.analysis.relatives.ssa import FEW_SERIES
from gpupca.errors import InputError
from gpupca.field.labels import Samples, Space
from gpupca.plot.patterns import check_slice, draw_pattern, page_ratio, slice_for
from gpupca.plot.series import draw_series
from gpupca.plot.style import BLUE, FONT, INK, MOST_ROWS, RED, dress, heading, new_figure
from gpupca.results.modes import Modes, some_modes

MOST_MODES, MOST_LAGS, MOST_GROUPS, MOST_CORRELATED = 4, 4, 5, 30
COLUMN_INCHES = 3.6
NAMES = {
    "extended_eof": "Extended EOFs",
    "ssa": "Singular spectrum analysis",
    "hilbert_eof": "Hilbert EOFs",
    "mca": "Maximum covariance analysis",
    "cca": "Canonical correlation analysis",
    "pop": "Principal oscillation patterns",
    "ica": "Independent components",
}


@dataclass(frozen=True)
class Map:
    space: Space
    values: np.ndarray
    title: str
    style: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Row:
    """One mode: some maps, and beside them one series or several with their names."""

    maps: list[Map]
    title: str
    samples: Samples
    series: dict[str, np.ndarray]

    @property
    def depth(self) -> int:
        """A field of several variables has a line of maps for each."""
        return max(len(own.space.grids) for own in self.maps)


def sheet(result: Any, modes: Modes, at: Mapping[str, Any]) -> Figure:
    """Some modes of a result of extended_eof, ssa, hilbert_eof, mca, cca, pop or ica."""
    title = _title(result)
    chosen = some_modes(modes, result.modes)
    if modes is not None and len(chosen) > MOST_ROWS:
        raise InputError(f"a sheet holds at most {MOST_ROWS} modes: name fewer")
    if result.kind == "ssa" and result.space.size <= FEW_SERIES:
        if at:
            raise InputError("the sheet of an SSA of so few series has no maps to slice")
        most = MOST_GROUPS if modes is None else None
        groups = [[mode for mode in group if mode - 1 in chosen] for group in result.groups()]
        return _components(result, [*filter(None, groups)][:most], title)
    if modes is not None:
        return _page([ROWS[result.kind](result, mode) for mode in chosen], at, title)
    if result.kind == "pop":
        chosen = chosen[result.factors.imag >= 0]
    rows = [ROWS[result.kind](result, mode) for mode in chosen[:MOST_MODES]]
    return _page(rows[: max(1, 2 * MOST_MODES // rows[0].depth)], at, title)


def _title(result: Any) -> str:
    paired = isinstance(result, PairedResult)
    spaces = [result.left.basis.space, result.right.basis.space] if paired else [result.space]
    remarks = [*result.run.steps, *filter(None, [getattr(result, "rotation", None)])]
    names = [*map(heading, spaces[:-1]), heading(spaces[-1], *remarks)]
    return f"{NAMES[result.kind]}: {' with '.join(names)}"


def _film(result: Any, mode: int) -> Row:
    film = result.patterns[mode]
    limit = float(np.nanquantile(abs(film), 0.995)) or None
    lags = np.unique(np.linspace(0, result.lags - 1, MOST_LAGS).round().astype(int))
    maps = [Map(result.space, film[n], f"lag {n * result.step}", {"limit": limit}) for n in lags]
    title = f"Mode {mode + 1}: {float(result.variance_fraction[mode]):.1%} of the variance"
    return Row(maps, title, result.window_starts, {"PC": result.scores[:, mode]})


def _wave(result: Any, mode: int) -> Row:
    pattern, series = result.combination.patterns[mode], result.combination.series[:, mode]
    if result.kind == "pop":
        period, damping = float(result.periods[mode]), float(result.damping_times[mode])
        note = f"period {period:.3g}, " * bool(np.isfinite(period)) + f"damping time {damping:.3g}"
    else:
        note = f"{float(result.variance_fraction[mode]):.1%} of the variance"
    maps = [
        Map(result.space, abs(pattern), "amplitude", {"scale": "amplitude"}),
        Map(result.space, np.angle(pattern), "phase (radians)", {"scale": "phase"}),
    ]
    lines = {"real part": series.real, "amplitude": abs(series)}
    return Row(maps, f"Mode {mode + 1}: {note}", result.samples, lines)


def _pair(result: Any, mode: int) -> Row:
    maps, lines = [], {}
    for name, side in (("left", result.left), ("right", result.right)):
        maps.append(Map(side.basis.space, side.patterns[mode], f"{name} pattern"))
        lines[name] = side.series[:, mode] / (np.sqrt(side.variances[mode]) or 1)
    title = f"Mode {mode + 1}: r = {float(result.correlations[mode]):.2f}"
    if result.kind == "mca":
        title += f", {float(result.squared_covariance_fraction[mode]):.1%} of squared covariance"
    return Row(maps, title, result.left.basis.samples, lines)


def _source(result: Any, mode: int) -> Row:
    share, kurtosis = float(result.variance_fraction[mode]), float(result.kurtosis[mode])
    title = f"Mode {mode + 1}: {share:.1%} of the variance, excess kurtosis {kurtosis:.2f}"
    maps = [Map(result.space, result.combination.patterns[mode], "pattern")]
    return Row(maps, title, result.samples, {"source": result.combination.series[:, mode]})


ROWS: dict[str, Callable[[Any, int], Row]] = {
    "extended_eof": _film,
    "ssa": _film,
    "hilbert_eof": _wave,
    "pop": _wave,
    "mca": _pair,
    "cca": _pair,
    "ica": _source,
}


def _page(rows: list[Row], at: Mapping[str, Any], title: str) -> Figure:
    spaces = [own.space for own in rows[0].maps]
    check_slice(spaces, at)
    depth, columns = rows[0].depth, len(spaces) + 1
    ratio = max(page_ratio(grid) for space in spaces for grid in space.grids)
    height = float(np.clip(0.75 * COLUMN_INCHES * ratio + 0.6, 1.6, 3))
    figure = new_figure(COLUMN_INCHES * (columns + 0.3), height * depth * len(rows) + 0.4, title)
    slots = figure.add_gridspec(depth * len(rows), columns, width_ratios=[1] * len(spaces) + [1.4])
    for number, row in enumerate(rows):
        top = depth * number
        for column, own in enumerate(row.maps):
            for line, (grid, cells) in enumerate(
                zip(own.space.grids, own.space.slices, strict=True)
            ):
                name = own.title if grid.name == "data" else f"{grid.name}, {own.title}"
                axes = figure.add_subplot(slots[top + line, column])
                how = {"title": name, "at": slice_for(grid, at), **own.style}
                draw_pattern(axes, grid, own.values[cells], **how)
        _draw_lines(figure.add_subplot(slots[top : top + depth, -1]), row)
    return figure


def _draw_lines(axes: Axes, row: Row) -> None:
    if len(row.series) == 1:
        draw_series(axes, row.samples, *row.series.values(), title=row.title)
        return
    handles = []
    for values, colour in zip(row.series.values(), (BLUE, RED), strict=True):
        draw_series(axes, row.samples, values, title=row.title, color=colour, linewidth=0.7)
        handles.append(axes.lines[-1])
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + 0.2 * (high - low))
    axes.legend(
        handles, row.series, loc="upper right", ncols=2, fontsize=FONT, frameon=False, borderpad=0
    )


def _components(result: Any, groups: list[list[int]], title: str) -> Figure:
    """Some groups of an SSA, in the series that they affect most, and what grouped them."""
    figure = new_figure(11, max(5, 1.45 * len(groups) + 0.5), title)
    left, right = figure.subfigures(1, 2, False, width_ratios=[2.3, 1])[0]
    cell = int(np.nanargmax((result.patterns**2).sum(axis=1).T @ (result.variances / result.total)))
    sums = result.group_sums([np.array(group) - 1 for group in groups])[..., cell]
    where = f" (series {cell + 1} of {result.space.size})" * (result.space.size > 1)
    shares, periods = result.variance_fraction.values, result.periods.values
    rows = left.subplots(len(groups), squeeze=False)[:, 0]
    for axes, group, values in zip(rows, groups, sums, strict=True):
        period, share = periods[group[0] - 1], shares[np.array(group) - 1].sum()
        name = "+".join(map(str, group[:6])) + "+…" * (len(group) > 6)
        note = f"period {period:.4g}" if np.isfinite(period) else "trend or slow cycle"
        text = f"Mode{'s' * (len(group) > 1)} {name}: {share:.1%}, {note}{where}"
        draw_series(axes, result.samples, values, title=text, color=INK)
    spectrum, matrix = right.subplots(2)
    numbers = np.flatnonzero(shares) + 1
    spectrum.semilogy(numbers, shares[numbers - 1], ".-", color=INK, linewidth=0.6)
    dress(spectrum, "Share of the variance", "mode")
    count = min(result.modes, MOST_CORRELATED)
    edges = np.arange(count + 1) + 0.5
    strengths = abs(result.w_correlations.values[:count, :count])
    drawn = matrix.pcolormesh(edges, edges, strengths, cmap="Greys", vmin=0, vmax=1)
    matrix.set(aspect="equal", ylim=(edges[-1], edges[0]))
    dress(matrix, "|w-correlation|", "mode", "mode", boxed=True)
    right.colorbar(drawn, matrix.inset_axes((1.04, 0, 0.05, 1))).ax.tick_params(labelsize=FONT)
    for axis in (spectrum.xaxis, matrix.xaxis, matrix.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return figure
