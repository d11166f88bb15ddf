"""The results of the relatives of PCA, each on one page."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpupca.analysis.relatives.combination import CombinedResult
from gpupca.analysis.relatives.lagged import LaggedResult
from gpupca.analysis.relatives.paired import PairedResult
from gpupca.analysis.relatives.ssa import FEW_SERIES
from gpupca.errors import InputError
from gpupca.field.labels import Samples, Space
from gpupca.plot.patterns import check_slice, draw_pattern, page_ratio, slice_for
from gpupca.plot.series import draw_series
from gpupca.plot.style import BLUE, FONT, INK, MOST_ROWS, RED, dress, heading, new_figure
from gpupca.registry import ANALYSES
from gpupca.results.modes import Modes, some_modes

MOST_MODES, MOST_LAGS, MOST_GROUPS, MOST_CORRELATED = 4, 4, 5, 30
COLUMN_INCHES = 3.6
CAPTIONS = {
    "correlations": "r = {:.2f}",
    "variance_fraction": "{:.1%} of the variance",
    "squared_covariance_fraction": "{:.1%} of squared covariance",
    "kurtosis": "excess kurtosis {:.2f}",
    "periods": "period {:.3g}",
    "damping_times": "damping time {:.3g}",
    "ratios": "low-frequency ratio {:.2f}",
    "decorrelation_times": "decorrelation time {:.3g}",
    "redundancy": "explains {:.1%} of the target",
}
"""How a mode's caption words these numbers, where a result has them."""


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
    """Some modes of any result that has patterns and series, of one field or of two."""
    row_of = _layout(result)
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
        return _page([row_of(result, mode) for mode in chosen], at, title)
    if result.kind == "pop":
        chosen = chosen[result.factors.imag >= 0]
    rows = [row_of(result, mode) for mode in chosen[:MOST_MODES]]
    return _page(rows[: max(1, 2 * MOST_MODES // rows[0].depth)], at, title)


def _title(result: Any) -> str:
    paired = isinstance(result, PairedResult)
    spaces = [result.left.basis.space, result.right.basis.space] if paired else [result.space]
    remarks = [*result.run.steps, *filter(None, [getattr(result, "rotation", None)])]
    names = [*map(heading, spaces[:-1]), heading(spaces[-1], *remarks)]
    method = result.kind
    if method in ANALYSES:
        method = ANALYSES[method].purpose.partition(",")[0]
    return f"{method[0].upper()}{method[1:]}: {' with '.join(names)}"


def _layout(result: Any) -> Callable[[Any, int], Row]:
    if isinstance(result, PairedResult):
        return _pair
    if isinstance(result, LaggedResult):
        return _film
    if not isinstance(result, CombinedResult):
        raise InputError(f"a result of {result.kind} has no patterns and series to draw")
    return _wave if np.iscomplexobj(result.combination.patterns) else _pattern


def _caption(result: Any, mode: int) -> str:
    wordings = {name: wording for name, wording in CAPTIONS.items() if hasattr(result, name)}
    for name in result.NUMBERS:
        wordings.setdefault(name, name.replace("_", " ") + " {:.3g}")
    numbers = {wording: getattr(result, name).values[mode] for name, wording in wordings.items()}
    notes = [wording.format(number) for wording, number in numbers.items() if np.isfinite(number)]
    return f"Mode {mode + 1}: {', '.join(notes)}".removesuffix(": ")


def _film(result: Any, mode: int) -> Row:
    film = result.patterns[mode]
    limit = float(np.nanquantile(abs(film), 0.995)) or None
    lags = np.unique(np.linspace(0, result.lags - 1, MOST_LAGS).round().astype(int))
    maps = [Map(result.space, film[n], f"lag {n * result.step}", {"limit": limit}) for n in lags]
    title = f"Mode {mode + 1}: {float(result.variance_fraction[mode]):.1%} of the variance"
    return Row(maps, title, result.window_starts, {"PC": result.scores[:, mode]})


def _wave(result: Any, mode: int) -> Row:
    pattern, series = result.combination.patterns[mode], result.combination.series[:, mode]
    maps = [
        Map(result.space, abs(pattern), "amplitude", {"scale": "amplitude"}),
        Map(result.space, np.angle(pattern), "phase (radians)", {"scale": "phase"}),
    ]
    lines = {"real part": series.real, "amplitude": abs(series)}
    return Row(maps, _caption(result, mode), result.samples, lines)


def _pair(result: Any, mode: int) -> Row:
    maps, lines = [], {}
    for name, side in (("left", result.left), ("right", result.right)):
        maps.append(Map(side.basis.space, side.patterns[mode], f"{name} pattern"))
        lines[name] = side.series[:, mode] / (np.sqrt(side.variances[mode]) or 1)
    return Row(maps, _caption(result, mode), result.left.basis.samples, lines)


def _pattern(result: Any, mode: int) -> Row:
    maps = [Map(result.space, result.combination.patterns[mode], "pattern")]
    lines = {"series": result.combination.series[:, mode]}
    return Row(maps, _caption(result, mode), result.samples, lines)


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
            variables = zip(own.space.grids, own.space.slices, strict=True)
            for line, (grid, cells) in enumerate(variables):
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
