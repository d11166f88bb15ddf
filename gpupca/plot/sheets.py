"""A whole result on one page."""

from collections.abc import Iterator, Mapping
from itertools import count, product
from string import ascii_lowercase
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpupca.errors import InputError
from gpupca.field.labels import Space
from gpupca.output import PathLike, check_output, figure_format, save_figure
from gpupca.plot import relatives, spectrum, style
from gpupca.plot.patterns import check_slice, draw_pattern, page_ratio, slice_for
from gpupca.plot.series import draw_series
from gpupca.plot.style import BLUE, DOTS, FONT, INK, MOST_ROWS, RED, dress, heading, name_of
from gpupca.results.base import Result
from gpupca.results.maps import ModeMaps
from gpupca.results.modes import Modes, some_modes

MAPS = ("regression", "correlation", "eofs")
DEFAULT_ROWS, MOST_VARIABLES = 3, 6


def sheet(
    result: Any,
    modes: Modes = None,
    *,
    maps: str | None = None,
    at: Mapping[str, Any] | None = None,
    title: str | None = None,
) -> Figure:
    """Any result on one page. For EOFs: patterns, PCs, the variance explained and the spectrum.

    Args:
        modes: a count, or a list of mode numbers; by default the first few.
        maps: "regression" (the default: in the data's units), "correlation" or "eofs".
        at: the slice to show of a grid with levels, as in {"level": 500}. By default each
            pattern is shown where it is strongest.
    """
    if not isinstance(result, Result):
        raise InputError(f"sheet draws a result of gpupca, not {type(result).__name__}")
    if isinstance(result, ModeMaps):
        figure = _modes(result, modes, maps or "regression", at or {})
    elif maps is not None:
        raise InputError(f"maps is a choice for results of eof and rotate, not of {result.kind}")
    else:
        own = {"bootstrap": _bootstrap, "pc_regression": _regression}
        figure = own.get(result.kind, relatives.sheet)(result, modes, at or {})
    if title is not None:
        style.set_title(figure, title)
    return figure


def save_sheet(result: Any, path: PathLike, *, dpi: float = 200, **choices: Any) -> None:
    """Write `sheet(result, **choices)` in the format that the name ends in, such as png or pdf."""
    figure_format(path)
    check_output(path, result.run.paths if isinstance(result, Result) else ())
    save_figure(sheet(result, **choices), path, dpi)


class Page:
    """Rows of lettered panels: one for each variable's grid, and then a chart."""

    def __init__(self, rows: int, spaces: list[Space], at: Mapping[str, Any], title: str) -> None:
        grids = max((space.grids for space in spaces), key=len)
        if len(grids) > MOST_VARIABLES or rows > MOST_ROWS + 1:
            raise InputError(
                f"a sheet holds at most {MOST_ROWS} modes of {MOST_VARIABLES} variables: "
                "name fewer modes, or draw single patterns with gpupca.plot.draw_pattern"
            )
        check_slice(spaces, at)
        ratios = [page_ratio(grid) for grid in grids]
        height = float(np.clip(2.9 * max(ratios), 1.1, 1.9))
        widths = [*(np.clip(height / ratio, 1.6, 3.4) for ratio in ratios), 3.0]
        self.figure = style.new_figure(
            sum(widths) + 1.15 * len(grids) + 0.6, rows * (height + 0.55) + 0.5, title
        )
        self.rows = self.figure.subplots(rows, len(widths), squeeze=False, width_ratios=widths)
        self._at, self._letters = at, _letters()

    def titled(self, text: str) -> str:
        return f"({next(self._letters)}) {text}"

    def draw_maps(
        self, row: int, space: Space, values: np.ndarray, title: str, label: str | None, **how: Any
    ) -> Axes:
        """With no `label`, the values are in the data's units. Returns the axes for the chart."""
        for axes in self.rows[row, len(space.grids) : -1]:
            axes.remove()
        for axes, grid, cells in zip(self.rows[row], space.grids, space.slices, strict=False):
            draw_pattern(
                axes,
                grid,
                values[cells].real,
                title=self.titled(f"{title}, {grid.name}" if space.grids[1:] else title),
                label=grid.attrs.get("units", "") if label is None else label,
                at=slice_for(grid, self._at),
                **how,
            )
        return self.rows[row, -1]


def _modes(result: Any, modes: Modes, maps: str, at: Mapping[str, Any]) -> Figure:
    if maps not in MAPS:
        raise InputError(f"maps must be one of {', '.join(MAPS)}, not {maps!r}")
    chosen, rotated = _chosen(modes, result.modes), result.kind == "rotated"
    title = heading(result.space, *result.run.steps, *([result.method] if rotated else []))
    page, space = Page(len(chosen) + 1, [result.space], at, title), result.space
    prefix, part = "R" * rotated, ", real part" * (result.patterns.dtype.kind == "c")
    label: str | None
    if maps == "eofs":
        patterns, label = result.patterns[chosen], "loading"
    else:
        patterns = getattr(result, f"{maps}_values")(chosen)
        label = "correlation" if maps == "correlation" else None
    for row, mode in enumerate(chosen):
        variance, limit = result.variances[mode], 1 if maps == "correlation" else None
        name = f"{prefix}EOF {mode + 1}{part}: {variance / result.total:.1%}"
        axes = page.draw_maps(row, space, patterns[row], name, label, limit=limit)
        series = result.scores[:, mode].real / (variance**0.5 or 1)
        name = page.titled(f"{prefix}PC {mode + 1}{part}")
        draw_series(axes, result.samples, series, title=name, label="standard deviations")
    explained = 100 * np.nan_to_num(result.local_variance_values(chosen))
    explained[~result.preparation.cells] = np.nan
    axes = page.draw_maps(
        -1, space, explained, "Variance explained", "%", scale="amplitude", limit=100
    )
    if rotated:
        spectrum.draw_rotated_variance(axes, result, page.titled("Variance"))
    else:
        spectrum.draw_scree(axes, result, title=page.titled("Spectrum"))
    return page.figure


def _bootstrap(result: Any, modes: Modes, at: Mapping[str, Any]) -> Figure:
    chosen, bounds = _chosen(modes, len(result.variances)), result.eigenvalue_interval.values
    title = heading(result.space, f"loadings whose {result.level:.0%} interval excludes 0")
    page = Page(len(chosen), [result.space], at, title)
    for row, mode in enumerate(chosen):
        pattern = result.patterns[mode]
        sure = pattern * (abs(pattern) > result.width * result.errors[mode])
        axes = page.draw_maps(row, result.space, sure, f"EOF {mode + 1}", "loading")
        axes.hist(result.replicates[:, mode], 25, color=BLUE)
        axes.axvspan(*bounds[:, mode], color="0.9", zorder=0)
        axes.axvline(result.variances[mode], color=INK, linewidth=0.8)
        dress(axes, page.titled(f"Eigenvalue {mode + 1} and its interval"), y="resamples")
    return page.figure


def _regression(result: Any, modes: Modes, at: Mapping[str, Any]) -> Figure:
    if modes is not None:
        raise InputError("the sheet of a regression has no modes to choose")
    names = [" and ".join(map(name_of, own.grids)) for own in (result.target, result.space)]
    title = f"{names[0]} from {names[1]}, at a lead of {result.facts['lead']}"
    index = result.target.size == 1
    page = Page(1 + index, [result.space if index else result.target], at, title)
    if index:
        axes = page.draw_maps(0, result.space, result.coefficient_values(), "Coefficients", "")
    else:
        axes = page.draw_maps(0, result.target, result.maps[1], "Skill out of sample", "", limit=1)
    axes.plot(result.curve, "o-", **DOTS)
    axes.plot(result.modes, result.curve[result.modes], "o", color=RED, label="chosen")
    axes.axhline(0, color=INK, linewidth=0.4)
    axes.locator_params(axis="x", integer=True)
    axes.legend(fontsize=FONT, frameon=False)
    dress(axes, page.titled("Cross-validation"), "modes", "skill")
    if index:
        for axes in page.rows[1]:
            axes.remove()
        axes = page.figure.add_subplot(page.rows[0, 0].get_gridspec()[1, :])
        name = page.titled(f"Out of sample: skill {result.skill:.2f}, r = {result.maps[2, 0]:.2f}")
        for values, colour in zip(result.held_out, (INK, RED), strict=True):
            draw_series(axes, result.verified, values, title=name, color=colour, linewidth=0.8)
        handles = [axes.lines[len(axes.lines) // 2 - 1], axes.lines[-1]]
        above: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 0.98), "ncols": 2}
        names = ["observed", "predicted"]
        axes.legend(handles, names, fontsize=FONT, frameon=False, borderpad=0, **above)
    return page.figure


def _chosen(modes: Modes, available: int) -> np.ndarray:
    return some_modes(min(DEFAULT_ROWS, available) if modes is None else modes, available)


def _letters() -> Iterator[str]:
    return ("".join(word) for n in count(1) for word in product(ascii_lowercase, repeat=n))
