"""Figures at a journal's full page width. Importing this loads matplotlib."""

from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpupca.errors import OutputError
from gpupca.output import PathLike, atomic, figure_format, save_figure
from gpupca.rings.chronologies import Settings
from gpupca.rings.comparison import LOW_WAVELENGTH, Comparison, low_pass, years_of
from gpupca.rings.detrending import METHODS, Detrended

COLOURS = dict(zip(METHODS, ["#0072B2", "#56B4E9", "#009E73", "#E69F00", "#D55E00"], strict=True))
SHORT = dict(zip(METHODS, ["PCA", "Plain", "Spline", "Neg. exp.", "RCS"], strict=True))
EPS_WINDOW = 50
ADEQUATE_EPS = 0.85
PAGE_ROWS, PAGE_COLUMNS = 8, 3
PAGE_MARGINS: dict[str, Any] = {
    "left": 0.09,
    "right": 0.97,
    "bottom": 0.04,
    "top": 0.93,
    "hspace": 0.6,
}
OVER_DATA: dict[str, Any] = {"loc": "upper right", "frameon": True, "edgecolor": "none"}
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.xmargin": 0,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "legend.handlelength": 1.5,
    "legend.columnspacing": 1.2,
    "pdf.fonttype": 42,
    "text.usetex": False,
}


def finished(figure: Figure, title: str, path: PathLike | None) -> Figure:
    if title:
        figure.suptitle(_printable(title), size=10, weight="bold", parse_math=False, usetex=False)
    if path is not None:
        with mpl.rc_context(STYLE):
            save_figure(figure, path, dpi=300)
    return figure


@mpl.rc_context(STYLE)
def detrended(result: Detrended, correlation: str, **settings: Any) -> Figure:
    chosen, chronology = Settings(**settings), result.chronology_with(**settings)
    figure = Figure((7.2, 6.4), layout="constrained")
    top, bottom = _halves(figure, 1, 1.65)
    widths, indices = top.subplots(1, 2)
    main, depth = bottom.subplots(2, sharex=True, height_ratios=[2, 1])
    colour = COLOURS[result.method]

    widths.set(title="(a) Ring widths and growth curves", ylabel="Ring width (mm)")
    by_age = _by_age(result, result.widths)
    _lines(widths, by_age, color="0.78", linewidth=0.25, rasterized=True)
    _lines(widths, _by_age(result, result.curves), color=colour, linewidth=0.4, alpha=0.55)
    if (common := result.age_curve) is not None:
        widths.plot(common.index, common["width"], "k", linewidth=1.3, label="Common curve")
        widths.legend(**OVER_DATA)
    widths.set_ylim(0, 1.5 * np.nanquantile(np.concatenate(by_age)[:, 1], 0.99) or None)

    indices.set(title=f"(b) Indices ({METHODS[result.method]})", ylabel="Index")
    by_age = _by_age(result, result.indices)
    _lines(indices, by_age, color="0.78", linewidth=0.25, rasterized=True)
    rings = np.concatenate(by_age)
    means = pd.Series(rings[:, 1]).groupby(rings[:, 0]).mean()
    indices.plot(means.index, means, color=colour, linewidth=0.7, label="Mean at each age")
    indices.axhline(1, color="k", linewidth=0.5)
    indices.set_ylim(min(0, means.min()), 1.2 * np.nanquantile(rings[:, 1], 0.998) or None)
    indices.legend(**OVER_DATA)
    known = (result.series["pith_offset"] > 1).any()
    for axes in (widths, indices):
        axes.set_xlabel("Cambial age (years)" if known else "Years from the first measured ring")
        axes.set_xlim(0, max(2, means.index.max()))

    _band(main, chronology, chosen.confidence)
    _chronology(main, chronology["index"], colour)
    kind = ["residual"] * chosen.residual + ["stabilised"] * chosen.stabilize
    main.set(title=f"(c) Chronology ({', '.join([*kind, result.mean])} mean)", ylabel="Index")
    _legend_above(main)
    _depth(depth, chronology["depth"])
    depth.set_title("(d) Sample depth and signal strength")
    windows = result.signal_strength(EPS_WINDOW, chosen.trees, correlation)
    windows.index = (windows["first"] + windows["last"]) / 2
    years = years_of(chronology)
    _strength(depth, windows.loc[years[0] : years[-1]])
    return figure


@mpl.rc_context(STYLE)
def series_pages(result: Detrended, title: str, path: PathLike | None) -> list[Figure]:
    if path is not None and figure_format(path) != "pdf":
        raise OutputError(f"cannot write {path}: pages need a name that ends in .pdf")
    widths, curves, pages = result.widths, result.curves, []
    names, on_a_page = result.series.index, PAGE_ROWS * PAGE_COLUMNS
    for start in range(0, len(names), on_a_page):
        page = Figure((7.2, 9.6))
        # Fixed margins keep all pages alike, and take a third of the time of a computed layout.
        grid = page.add_gridspec(PAGE_ROWS, PAGE_COLUMNS, **PAGE_MARGINS)
        for place, name in enumerate(names[start : start + on_a_page]):
            fit, axes = result.series.loc[name], page.add_subplot(grid[place])
            years = years_of(widths)
            own = (years >= fit["first"]) & (years <= fit["last"])
            axes.plot(years[own], widths[name][own], color="0.45", linewidth=0.5)
            axes.plot(years[own], curves[name][own], color=COLOURS[result.method], linewidth=1.3)
            axes.set_title(_printable(f"{name}: {fit['curve']}"), pad=2, parse_math=False)
            axes.set_ylim(0, None)
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
        page.supylabel("Ring width and growth curve (mm)", size=8.5)
        pages.append(finished(page, title, None))
    if path is not None:
        # It takes a fifth of a second to import, which other figures are spared.
        from matplotlib.backends.backend_pdf import PdfPages

        with atomic(path) as temporary, PdfPages(temporary) as book:
            for page in pages:
                book.savefig(page)
    return pages


@mpl.rc_context(STYLE)
def compared(comparison: Comparison) -> Figure:
    methods = list(comparison.results)
    figure = Figure((7.2, 4.3 + 0.9 * len(methods)), layout="constrained")
    top, bottom = _halves(figure, 1.4 + 0.9 * len(methods), 2.9)
    *rows, depth = top.subplots(len(methods) + 1, sharex=True)
    letters = iter("abcdefghi")
    for axes, method in zip(rows, methods, strict=True):
        _chronology(axes, comparison.chronologies[method], COLOURS[method])
        axes.set_title(f"({next(letters)}) {METHODS[method]}", pad=2)
        axes.set_ylabel("Index")
        if axes is not rows[0]:
            axes.sharey(rows[0])
    shown = comparison.chronologies[methods].stack().dropna()
    low, high = shown.quantile([0.0005, 0.9995])
    rows[0].set_ylim(min(low, 0.9) - 0.05, max(high, 1.1) + 0.05)
    _legend_above(rows[0])
    _depth(depth, comparison.chronologies["depth"])
    depth.set_title(f"({next(letters)}) Sample depth", pad=2)
    top.align_ylabels()

    spectra, matrix = bottom.subplots(1, 2, width_ratios=[1.35, 1])
    spectra.set(title=f"({next(letters)}) Power spectra", xlabel="Period (years)")
    spectra.set_ylabel("Power (index² × years)")  # noqa: RUF001
    if (comparison.spectra > 0).any(axis=None):
        power = _in_bands(comparison.spectra)
        for method in methods:
            style = {"color": COLOURS[method], "zorder": 3 if method == "pca" else 2}
            spectra.loglog(1 / power.index, power[method], lw=1, label=METHODS[method], **style)
        spectra.invert_xaxis()
        spectra.xaxis.set_major_formatter("{x:g}")
        spectra.legend(loc="best")
    _correlations(matrix, comparison)
    matrix.set_title(f"({next(letters)}) Correlations")
    return figure


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text[:100])


def _halves(figure: Figure, *heights: float) -> Any:
    return figure.subfigures(2, height_ratios=heights)


def _by_age(result: Detrended, frame: pd.DataFrame) -> list[np.ndarray]:
    years, lines = years_of(frame), []
    for name, row in result.series.iterrows():
        own = (years >= row["first"]) & (years <= row["last"])
        ages = years[own] - row["first"] + row["pith_offset"]
        lines.append(np.column_stack([ages, frame[name].to_numpy()[own]]))
    return lines


def _lines(axes: Axes, lines: list[np.ndarray], **style: Any) -> None:
    axes.add_collection(LineCollection(lines, **style))


def _legend_above(axes: Axes) -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0, borderpad=0.1)


def _chronology(axes: Axes, index: pd.Series, colour: str) -> None:
    years = years_of(index)
    axes.axhline(1, color="k", linewidth=0.5)
    axes.plot(years, index, color=colour, linewidth=0.4, alpha=0.7, label="Yearly")
    label = f"{LOW_WAVELENGTH}-year spline"
    axes.plot(years, low_pass(index), color=colour, linewidth=1.4, label=label)


def _band(axes: Axes, chronology: pd.DataFrame, confidence: float) -> None:
    axes.fill_between(
        years_of(chronology),
        chronology["lower"],
        chronology["upper"],
        color="0.8",
        # With an edge, it still shows where a pixel holds several years.
        linewidth=0.4,
        label=f"{100 * confidence:g}% band",
    )


def _depth(axes: Axes, depth: pd.Series) -> None:
    axes.fill_between(years_of(depth), depth, step="mid", color="0.85", linewidth=0)
    axes.set(xlabel="Year", ylabel="Series", ylim=(0, None))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))


def _strength(depth: Axes, table: pd.DataFrame) -> None:
    axes, middles = depth.twinx(), table.index
    axes.spines["right"].set_visible(True)
    style: dict[str, Any] = {"linewidth": 0.8, "marker": "o", "markersize": 1.5}
    axes.plot(middles, table["eps"], color="k", label="EPS", **style)
    axes.plot(middles, table["rbar"], color="#CC79A7", label="rbar", **style)
    axes.axhline(ADEQUATE_EPS, color="k", linewidth=0.5, ls=":", label=f"EPS = {ADEQUATE_EPS}")
    axes.set(ylabel=f"{EPS_WINDOW}-year windows", ylim=(min(0, table["rbar"].min()), 1.03))
    _legend_above(axes)


def _in_bands(spectra: pd.DataFrame) -> pd.DataFrame:
    """Averaged over equal steps in log frequency, so that the short periods stay legible."""
    bands = np.floor(30 * np.log10(spectra.index.to_numpy()))
    return spectra.reset_index().groupby(bands).mean().set_index("frequency")


def _correlations(axes: Axes, comparison: Comparison) -> None:
    yearly, low = comparison.correlations.to_numpy(), comparison.low_correlations.to_numpy()
    both = np.where(np.tri(len(low), dtype=bool), yearly, low)
    np.fill_diagonal(both, np.nan)
    axes.imshow(both, cmap="RdBu", vmin=-1.3, vmax=1.3, aspect="auto")
    for row, column in np.argwhere(np.isfinite(both)):
        value = both[row, column]
        ink = "w" if abs(value) > 0.75 else "k"
        axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=ink)
    names = [SHORT[method] for method in comparison.results]
    axes.set_xticks(range(len(names)), names)
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel(f"Lower left: yearly. Upper right: {LOW_WAVELENGTH}-year spline", size=7.5)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
