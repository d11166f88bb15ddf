"""The results of the relatives of PCA, each on one page."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import zip_longest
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
from gpupca.plot.colours import usual_limit
from gpupca.plot.page import Look, Panel, draw_page, modes_for_page
from gpupca.plot.series import draw_series
from gpupca.plot.style import BLUE, FONT, INK, RED, dress, heading, new_figure
from gpupca.registry import ANALYSES
from gpupca.results.modes import Modes

MOST_MODES, MOST_LAGS, MOST_GROUPS, MOST_CORRELATED = 4, 4, 5, 30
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
class Mode:
    """Some maps, and beside them one series or several with their names."""

    maps: list[list[Panel]]
    """Each has a panel for every variable."""
    title: str
    samples: Samples
    series: dict[str, np.ndarray]

    @property
    def lines(self) -> list[list[Panel | None]]:
        """A field of several variables has a line of maps for each."""
        return [list(line) for line in zip_longest(*self.maps)]


def sheet(result: Any, modes: Modes, look: Look) -> Figure:
    """Some modes of any result that has patterns and series, of one field or of two."""
    mode_of, title = _layout(result), _title(result)
    chosen = np.arange(result.modes) if modes is None else modes_for_page(modes, result.modes)
    if result.kind == "ssa" and result.space.size <= FEW_SERIES:
        if look.at or look.projection != "auto":
            raise InputError("the sheet of an SSA of so few series has no maps to slice or project")
        return _components(result, _groups(result, chosen, all_of_them=modes is not None), title)
    if modes is None:
        if result.kind == "pop":
            chosen = chosen[result.factors.imag >= 0]
        fitting = 2 * MOST_MODES // len(mode_of(result, 0).lines)
        chosen = chosen[: np.clip(fitting, 1, MOST_MODES)]
    shown = [mode_of(result, mode) for mode in chosen]
    figure, charts = draw_page([mode.lines for mode in shown], title, look)
    for mode, axes in zip(shown, charts, strict=True):
        _draw_lines(axes, mode)
    return figure


def _groups(result: Any, chosen: np.ndarray, all_of_them: bool) -> list[list[int]]:
    groups = [[mode for mode in group if mode - 1 in chosen] for group in result.groups()]
    groups = [group for group in groups if group]
    return groups if all_of_them else groups[:MOST_GROUPS]


def _title(result: Any) -> str:
    paired = isinstance(result, PairedResult)
    spaces = [result.left.basis.space, result.right.basis.space] if paired else [result.space]
    remarks = [*result.run.steps, *filter(None, [getattr(result, "rotation", None)])]
    names = [*map(heading, spaces[:-1]), heading(spaces[-1], *remarks)]
    method = result.kind
    if method in ANALYSES:
        method = ANALYSES[method].purpose.partition(",")[0]
    return f"{method[0].upper()}{method[1:]}: {' with '.join(names)}"


def _layout(result: Any) -> Callable[[Any, int], Mode]:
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


def _film(result: Any, mode: int) -> Mode:
    film = result.patterns[mode]
    limit = usual_limit(film)
    lags = np.unique(np.linspace(0, result.lags - 1, MOST_LAGS).round().astype(int))
    maps = [_panels(result.space, film[n], f"lag {n * result.step}", limit=limit) for n in lags]
    title = f"Mode {mode + 1}: {float(result.variance_fraction[mode]):.1%} of the variance"
    return Mode(maps, title, result.window_starts, {"PC": result.scores[:, mode]})


def _wave(result: Any, mode: int) -> Mode:
    pattern, series = result.combination.patterns[mode], result.combination.series[:, mode]
    amplitude = _panels(result.space, abs(pattern), "amplitude", scale="amplitude")
    phase = _panels(result.space, np.angle(pattern), "phase (radians)", scale="phase")
    maps = [amplitude, [replace(panel, is_pattern=False) for panel in phase]]
    lines = {"real part": series.real, "amplitude": abs(series)}
    return Mode(maps, _caption(result, mode), result.samples, lines)


def _pair(result: Any, mode: int) -> Mode:
    maps, lines = [], {}
    for name, side in (("left", result.left), ("right", result.right)):
        maps.append(_panels(side.basis.space, side.patterns[mode], f"{name} pattern"))
        lines[name] = side.series[:, mode] / (np.sqrt(side.variances[mode]) or 1)
    return Mode(maps, _caption(result, mode), result.left.basis.samples, lines)


def _pattern(result: Any, mode: int) -> Mode:
    maps = [_panels(result.space, result.combination.patterns[mode], "pattern")]
    lines = {"series": result.combination.series[:, mode]}
    return Mode(maps, _caption(result, mode), result.samples, lines)


def _panels(space: Space, values: np.ndarray, title: str, **style: Any) -> list[Panel]:
    panels = []
    for grid, cells in zip(space.grids, space.slices, strict=True):
        name = title if grid.name == "data" else f"{grid.name}, {title}"
        panels.append(Panel(grid, values[cells], name, style))
    return panels


def _draw_lines(axes: Axes, mode: Mode) -> None:
    if len(mode.series) == 1:
        draw_series(axes, mode.samples, *mode.series.values(), title=mode.title)
        return
    handles = []
    for values, colour in zip(mode.series.values(), (BLUE, RED), strict=True):
        draw_series(axes, mode.samples, values, title=mode.title, color=colour, linewidth=0.7)
        handles.append(axes.lines[-1])
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + 0.2 * (high - low))
    axes.legend(
        handles, mode.series, loc="upper right", ncols=2, fontsize=FONT, frameon=False, borderpad=0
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
