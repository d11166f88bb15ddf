"""Ring widths to indices, growth curves and a chronology."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.output import PathLike
from gpupca.results.text import as_text
from gpupca.rings import chronologies, classical, pca, wild
from gpupca.rings.means import check_mean
from gpupca.rings.stand import MOST_YEARS, Stand
from gpupca.rings.strength import signal_strength, tree_numbers

METHODS = {
    "pca": "PCA",
    "pca-plain": "PCA, plain",
    "spline": "Spline",
    "negexp": "Negative exponential",
    "rcs": "Regional curve",
}
"""Each method's name, and its title in figures."""
FALLBACKS = {
    "log spline": "the spline dived towards 0, so it was fitted to logarithms",
    "log regional": "the regional curve dived towards 0, so it was fitted to logarithms",
    "line": "no negative exponential fits, so a falling line was used",
    "floored exponential": "the free exponential dived towards 0, so its floor was fixed",
    "mean": "neither a negative exponential nor a falling line fits, so the mean was used",
}


@dataclass(frozen=True, eq=False, repr=False)
class Detrended:
    """The tables other than `indices` are laid out when they are first used."""

    method: str
    mean: str
    indices: pd.DataFrame
    _stand: Stand
    _growth: classical.Growth
    _wild_notes: list[str]

    @property
    def widths(self) -> pd.DataFrame:
        """The measured widths, with a column for each series."""
        return self._stand.frame(self._stand.width)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The fitted growth curves, with a column for each series."""
        return self._stand.frame(self._growth.curve)

    @cached_property
    def chronology(self) -> pd.DataFrame:
        """Columns `index` and `depth`, and the 95% confidence band from `lower` to `upper`."""
        return self.chronology_with()

    def chronology_with(self, **settings: Any) -> pd.DataFrame:
        """Prewhitened, stabilised, cut or with another band: see `gpupca.rings.chronology`."""
        chosen = chronologies.Settings(**settings)
        return chronologies.adjusted(self.indices, self.mean, chosen, self._growth.error)

    @cached_property
    def series(self) -> pd.DataFrame:
        """A row for each series: its years, its pith offset, and the curve that it was given."""
        stand = self._stand
        columns = {
            "first": stand.year[stand.starts],
            "last": stand.year[stand.ends],
            "rings": stand.counts,
            "absent": np.add.reduceat(stand.width == 0, stand.starts, dtype=int),
            "mean_width": stand.means(stand.width),
            "pith_offset": stand.offsets,
        }
        return pd.DataFrame(columns | self._growth.fits, stand.names.rename("series"))

    @cached_property
    def age_curve(self) -> pd.DataFrame | None:
        """Columns `width` and `depth` by cambial age, where the method has one curve for all."""
        if self._growth.common is None:
            return None
        ages, position = self._stand.age_classes
        columns = {"width": self._growth.common, "depth": np.bincount(position)}
        return pd.DataFrame(columns, pd.Index(ages, name="age"))

    def signal_strength(
        self, window: int | None = None, trees: Any = None, correlation: str = "spearman"
    ) -> pd.DataFrame:
        """rbar and EPS of the indices: see `gpupca.rings.signal_strength`."""
        # The caller may have edited the indices since.
        inputs = self.indices.to_numpy(), tree_numbers(trees, self.indices)
        key = hash((repr(window), repr(correlation), *(own.tobytes() for own in inputs)))
        if key not in self._strengths:
            self._strengths[key] = signal_strength(self.indices, window, trees, correlation)
        return self._strengths[key].copy()

    @cached_property
    def _strengths(self) -> dict[int, pd.DataFrame]:
        """Those found so far. The summary, the tables and the figure all ask for the same."""
        return {}

    @property
    def notes(self) -> list[str]:
        """What the reader and the method had to decide."""
        counts = self.series["curve"].value_counts()
        own = [f"{counts[k]} series: {text}" for k, text in FALLBACKS.items() if k in counts]
        # A note on a wild ring goes on from the reader's, and takes its place.
        read = self._stand.template.attrs.get("notes", ())
        read = [note for note in read if not any(w.startswith(note) for w in self._wild_notes)]
        return [*read, *self._wild_notes, *own]

    def summary(self, trees: Any = None, correlation: str = "spearman") -> dict[str, Any]:
        whole = self.signal_strength(None, trees, correlation).iloc[0]
        shown = ["rbar", "eps", "eps_at_depth"]
        if trees is not None:
            shown += ["rbar_within", "rbar_between"]
        figures = {key: whole[key] for key in shown}
        count = len(set(tree_numbers("auto" if trees is None else trees, self.indices)))
        if trees is None and count < len(self.series):
            # `eps` is dplR's figure, which takes each core for a tree, and so flatters the site.
            figures["eps_by_tree"] = self.signal_strength(None, "auto", correlation)["eps"][0]
        return {
            "method": self.method,
            "series": len(self.series),
            "trees": count,
            "rings": int(self.series["rings"].sum()),
            "absent_rings": int(self.series["absent"].sum()),
            "first_year": int(self.series["first"].min()),
            "last_year": int(self.series["last"].max()),
            "mean": self.mean,
            **self._growth.facts,
            **{key: None if np.isnan(value) else float(value) for key, value in figures.items()},
            **({"notes": self.notes} if self.notes else {}),
        }

    def plot(
        self,
        path: PathLike | None = None,
        title: str = "",
        trees: Any = None,
        correlation: str = "spearman",
        **settings: Any,
    ) -> Any:
        """The matplotlib figure, which is also saved if a path is given.

        The settings are those of `chronology_with`.
        """
        from gpupca.rings import figures

        figure = figures.detrended(self, correlation, trees=trees, **settings)
        return figures.finished(figure, title, path)

    def plot_series(self, path: PathLike | None = None, title: str = "") -> list[Any]:
        """Each series with its curve, as a list of pages. A path gets them as one PDF file."""
        from gpupca.rings import figures

        return figures.series_pages(self, title, path)

    def __repr__(self) -> str:
        return as_text(self.summary())


def detrend(
    widths: pd.DataFrame,
    method: str = "pca",
    *,
    pith_offsets: Any = None,
    mean: str = "biweight",
    wavelength: float | None = None,
    penalty: float | None = None,
    keep_wild: bool = False,
) -> Detrended:
    """Remove the growth trend from ring widths: years down, series across, NaN where unmeasured.

    method: "pca", "pca-plain", "spline", "negexp" or "rcs".
    pith_offsets: the cambial age of each series' first ring, by name; 1 means the pith is there.
    mean: "biweight" or "arithmetic", for the chronology and the regional curve.
    wavelength: where the spline of "spline" or "rcs" halves a wave. In years, or up to 1 as a
        fraction of the length: by default 0.67 of each series, and 0.1 of the regional curve.
    penalty: the λ of ALS in "pca-plain"; by default it is taken from the data.
    keep_wild: take a ring far wider than its neighbours as it is, and not as one of their width.
    """
    _check_settings(method, mean, wavelength, penalty)
    stand = Stand.of(widths, pith_offsets)
    wild_notes: list[str] = []
    if not keep_wild:
        stand, wild_notes = wild.tamed(stand)
    means = stand.means(stand.width)
    if not means.all():
        raise InputError(f"series {stand.names[means == 0][0]!r} has only absent rings; drop it")
    chosen = {} if wavelength is None else {"wavelength": float(wavelength)}
    if method == "pca":
        growth = pca.signal_free(stand)
    elif method == "pca-plain":
        growth = pca.plain(stand, penalty)
    elif method == "spline":
        growth = classical.spline(stand, **chosen)
    elif method == "rcs":
        growth = classical.regional(stand, mean, **chosen)
    else:
        growth = classical.negative_exponential(stand)
    indices = stand.width / growth.curve if growth.indices is None else growth.indices
    return Detrended(method, mean, stand.frame(indices), stand, growth, wild_notes)


def _check_settings(method: str, mean: str, wavelength: Any, penalty: Any) -> None:
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(f"the method is one of {', '.join(METHODS)}, not {method!r}")
    check_mean(mean)
    if wavelength is not None:
        if method not in ("spline", "rcs"):
            raise InputError(f"a wavelength is for the methods spline and rcs, not for {method}")
        years = float(wavelength) if isinstance(wavelength, Real) else np.nan
        if not (0 < years <= 1 or 2 <= years <= MOST_YEARS):
            raise InputError(
                f"the wavelength is a fraction up to 1, or 2 to {MOST_YEARS:,} years, "
                f"not {wavelength!r}"
            )
    if penalty is not None:
        if method != "pca-plain":
            raise InputError(f"a penalty is for the method pca-plain, not for {method}")
        if not (isinstance(penalty, Real) and 0 <= float(penalty) < np.inf):
            raise InputError(f"the penalty is a number, 0 or more, not {penalty!r}")
