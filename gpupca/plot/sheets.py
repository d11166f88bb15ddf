"""A whole result on one page."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpupca.backend.budget import reserving
from gpupca.errors import InputError
from gpupca.field.labels import Space
from gpupca.output import MOST_DPI, PathLike, check_output, figure_format, save_figure
from gpupca.plot import relatives, spectrum, style
from gpupca.plot.colours import Contours, Limit
from gpupca.plot.memory import sheet_bytes
from gpupca.plot.page import Look, Panel, Row, draw_page, letter_panels, modes_for_page
from gpupca.plot.series import draw_series
from gpupca.plot.style import BLUE, DOTS, FONT, INK, RED, dress, heading, name_of
from gpupca.results.base import Result
from gpupca.results.maps import ModeMaps
from gpupca.results.modes import Modes

MAPS = ("regression", "correlation", "eofs")
DEFAULT_ROWS, MOST_VARIABLES = 3, 6


def sheet(
    result: Any,
    modes: Modes = None,
    *,
    maps: str | None = None,
    at: Mapping[str, Any] | None = None,
    title: str | None = None,
    projection: str = "auto",
    contours: Contours = False,
    limit: Limit = None,
) -> Figure:
    """Any result on one page. For EOFs: patterns, PCs, the variance explained and the spectrum.

    Args:
        modes: a count, or a list of mode numbers; by default the first few.
        maps: "regression" (the default: in the data's units), "correlation" or "eofs".
        at: the slice to show of a grid with levels, as in {"level": 500}. By default all
            panels show the one where the first pattern is strongest.
        projection: "latlon", "north-polar", "south-polar", "lambert", "robinson" or "mollweide".
            "auto" shows a polar cap from above, and all else in latitude and longitude.
        contours: True, the most intervals between the colour limits, or a list of levels.
        limit: of the patterns' colours: one number for both signs, or the two ends.
    """
    if not isinstance(result, Result):
        raise InputError(f"sheet draws a result of gpupca, not {type(result).__name__}")
    look = Look(at or {}, projection, contours, limit)
    if maps is not None and not isinstance(result, ModeMaps):
        raise InputError(f"maps is a choice for results of eof and rotate, not of {result.kind}")
    with reserving(sheet_bytes(result, modes), "the figure"):
        if isinstance(result, ModeMaps):
            figure = _modes(result, modes, maps or "regression", look)
        else:
            own = {"bootstrap": _bootstrap, "pc_regression": _regression}
            figure = own.get(result.kind, relatives.sheet)(result, modes, look)
    if title is not None:
        style.set_title(figure, title)
    return figure


def save_sheet(result: Any, path: PathLike, *, dpi: float = 200, **choices: Any) -> None:
    """Write `sheet(result, **choices)` in the format that the name ends in, such as png or pdf."""
    file_format = figure_format(path)
    check_output(path, result.run.paths if isinstance(result, Result) else ())
    size = sheet_bytes(result, choices.get("modes"), min(dpi, MOST_DPI), file_format)
    with reserving(size, "the figure"):
        save_figure(sheet(result, **choices), path, dpi)


def _modes(result: Any, modes: Modes, maps: str, look: Look) -> Figure:
    chosen, rotated = _chosen(modes, result.modes), result.kind == "rotated"
    prefix, part = "R" * rotated, ", real part" * (result.patterns.dtype.kind == "c")
    patterns, how = _patterns(result, chosen, maps)
    rows = []
    for mode, pattern in zip(chosen, patterns, strict=True):
        name = f"{prefix}EOF {mode + 1}{part}: {result.variances[mode] / result.total:.1%}"
        if not rotated and result.undetermined[mode]:
            name += ", undetermined by gaps"
        rows.append(_row(result.space, pattern, name, **how))
    title = heading(result.space, *result.run.steps, *([result.method] if rotated else []))
    figure, charts = draw_page([*rows, _variance_explained(result, chosen)], title, look)

    for mode, axes in zip(chosen, charts[:-1], strict=True):
        series = result.scores[:, mode].real / (result.variances[mode] ** 0.5 or 1)
        name = f"{prefix}PC {mode + 1}{part}"
        draw_series(axes, result.samples, series, title=name, label="standard deviations")
    if rotated:
        spectrum.draw_rotated_variance(charts[-1], result, "Variance")
    else:
        spectrum.draw_scree(charts[-1], result)
    letter_panels(figure)
    return figure


def _patterns(result: Any, chosen: np.ndarray, maps: str) -> tuple[np.ndarray, dict[str, Any]]:
    """The maps of some modes, and how to draw them."""
    if maps == "regression":
        return result.regression_values(chosen), {}
    if maps == "correlation":
        return result.correlation_values(chosen), {"label": "correlation", "limit": 1}
    if maps == "eofs":
        return result.patterns[chosen], {"label": "loading"}
    raise InputError(f"maps must be one of {', '.join(MAPS)}, not {maps!r}")


def _variance_explained(result: Any, chosen: np.ndarray) -> Row:
    percent = 100 * np.nan_to_num(result.local_variance_values(chosen))
    percent[~result.preparation.cells] = np.nan
    how = {"label": "%", "scale": "amplitude", "limit": 100}
    (line,) = _row(result.space, percent, "Variance explained", **how)
    return [[replace(panel, is_pattern=False) for panel in line if panel]]


def _bootstrap(result: Any, modes: Modes, look: Look) -> Figure:
    chosen, bounds = _chosen(modes, len(result.variances)), result.eigenvalue_interval.values
    rows = []
    for mode in chosen:
        pattern = result.patterns[mode]
        sure = pattern * (abs(pattern) > result.width * result.errors[mode])
        rows.append(_row(result.space, sure, f"EOF {mode + 1}", label="loading"))
    title = heading(result.space, f"loadings whose {result.level:.0%} interval excludes 0")
    figure, charts = draw_page(rows, title, look)
    for mode, axes in zip(chosen, charts, strict=True):
        axes.hist(result.replicates[:, mode], 25, color=BLUE)
        axes.axvspan(*bounds[:, mode], color="0.9", zorder=0)
        axes.axvline(result.variances[mode], color=INK, linewidth=0.8)
        dress(axes, f"Eigenvalue {mode + 1} and its interval", y="resamples")
    letter_panels(figure)
    return figure


def _regression(result: Any, modes: Modes, look: Look) -> Figure:
    if modes is not None:
        raise InputError("the sheet of a regression has no modes to choose")
    names = [" and ".join(map(name_of, own.grids)) for own in (result.target, result.space)]
    title = f"{names[0]} from {names[1]}, at a lead of {result.facts['lead']}"
    if result.target.size == 1:
        row = _row(result.space, result.coefficient_values(), "Coefficients", label="")
        figure, (axes, below) = draw_page([row, [[]]], title, look)
        _draw_hindcast(below, result)
    else:
        row = _row(result.target, result.maps[1], "Skill out of sample", label="", limit=1)
        figure, (axes,) = draw_page([row], title, look)
    axes.plot(result.curve, "o-", **DOTS)
    axes.plot(result.modes, result.curve[result.modes], "o", color=RED, label="chosen")
    axes.axhline(0, color=INK, linewidth=0.4)
    axes.locator_params(axis="x", integer=True)
    axes.legend(fontsize=FONT, frameon=False)
    dress(axes, "Cross-validation", "modes", "skill")
    letter_panels(figure)
    return figure


def _draw_hindcast(axes: Axes, result: Any) -> None:
    title = f"Out of sample: skill {result.skill:.2f}, r = {result.maps[2, 0]:.2f}"
    handles = []
    for values, colour in zip(result.held_out, (INK, RED), strict=True):
        draw_series(axes, result.verified, values, title=title, color=colour, linewidth=0.8)
        handles.append(axes.lines[-1])
    above: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 0.98), "ncols": 2}
    names = ["observed", "predicted"]
    axes.legend(handles, names, fontsize=FONT, frameon=False, borderpad=0, **above)


def _row(space: Space, values: np.ndarray, title: str, **how: Any) -> Row:
    """The variables side by side. Without a `label`, the values are in the data's units."""
    if len(space.grids) > MOST_VARIABLES:
        raise InputError(
            f"a sheet holds at most {MOST_VARIABLES} variables: "
            "draw single patterns with gpupca.plot.draw_pattern"
        )
    panels: list[Panel | None] = []
    for grid, cells in zip(space.grids, space.slices, strict=True):
        name = f"{title}, {grid.name}" if len(space.grids) > 1 else title
        style = {"label": grid.attrs.get("units", "")} | how
        panels.append(Panel(grid, values[cells].real, name, style))
    return [panels]


def _chosen(modes: Modes, available: int) -> np.ndarray:
    return modes_for_page(min(DEFAULT_ROWS, available) if modes is None else modes, available)
