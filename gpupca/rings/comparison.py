"""Every method on one site, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.output import PathLike
from gpupca.rings.detrending import METHODS, Detrended, detrend
from gpupca.rings.spline import smooth, stiffness_at

LOW_WAVELENGTH = 100
SHORTEST_SPECTRUM = 16
TAPERS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    results: dict[str, Detrended]
    chronologies: pd.DataFrame
    """A column for each method, and `depth`."""
    low: pd.DataFrame
    """The chronologies under a 100-year spline."""
    correlations: pd.DataFrame
    low_correlations: pd.DataFrame
    spectra: pd.DataFrame
    """Multitaper power of each chronology, by frequency in cycles a year."""

    def statistics(self, trees: Any = None, correlation: str = "spearman") -> pd.DataFrame:
        """For each method: rbar, EPS, and the standard deviation at all and at low frequencies."""
        rows = {
            name: r.signal_strength(None, trees, correlation).iloc[0]
            for name, r in self.results.items()
        }
        table = pd.DataFrame(rows).T[["rbar", "eps"]].rename_axis("method")
        return table.assign(sd=self.chronologies.std(), low_sd=self.low.std())

    def plot(self, path: PathLike | None = None, title: str = "") -> Any:
        """The matplotlib figure, which is also saved if a path is given."""
        from gpupca.rings import figures

        return figures.finished(figures.compared(self), title, path)

    def __repr__(self) -> str:
        return self.text()

    def text(self, trees: Any = None, correlation: str = "spearman") -> str:
        tables = {
            "statistics": self.statistics(trees, correlation),
            "correlations": self.correlations,
            f"correlations under a {LOW_WAVELENGTH}-year spline": self.low_correlations,
        }
        return "\n\n".join(
            f"{title}\n{table.rename_axis(None).to_string(float_format='{:.3f}'.format)}"
            for title, table in tables.items()
        )


def compare(
    widths: pd.DataFrame,
    methods: Sequence[str] = tuple(METHODS),
    *,
    pith_offsets: Any = None,
    mean: str = "biweight",
    keep_wild: bool = False,
) -> Comparison:
    """The chronologies of several methods at their defaults, with correlations and spectra."""
    names = [methods] if isinstance(methods, str) else list(methods)
    if not names:
        raise InputError("there are no methods to compare")
    results = {
        m: detrend(widths, m, pith_offsets=pith_offsets, mean=mean, keep_wild=keep_wild)
        for m in names
    }
    chronologies = pd.DataFrame({m: result.chronology["index"] for m, result in results.items()})
    low = chronologies.apply(low_pass)
    return Comparison(
        results,
        chronologies.assign(depth=results[names[0]].chronology["depth"]),
        low,
        chronologies.corr().rename_axis("method"),
        low.corr().rename_axis("method"),
        _spectra(chronologies),
    )


def low_pass(series: pd.Series) -> pd.Series:
    known = series.dropna()
    values = smooth(years_of(known), known.to_numpy(), stiffness_at(LOW_WAVELENGTH))
    return pd.Series(values, known.index).reindex(series.index)


def years_of(labelled: pd.Series | pd.DataFrame) -> np.ndarray:
    return np.asarray(getattr(labelled.index, "year", labelled.index), float)


def _spectra(chronologies: pd.DataFrame) -> pd.DataFrame:
    """Over the longest stretch without a gap, with sine tapers. Power integrates to variance."""
    known = chronologies.dropna()
    stretches = np.split(known.to_numpy(), np.flatnonzero(np.diff(years_of(known)) > 1) + 1)
    values = max(stretches, key=len)
    if (length := len(values)) < SHORTEST_SPECTRUM:
        return pd.DataFrame(
            index=pd.Index([], name="frequency"), columns=known.columns, dtype=float
        )
    phases = np.outer(np.arange(1, TAPERS + 1), np.arange(1, length + 1)) * np.pi / (length + 1)
    tapered = np.sin(phases)[:, :, None] * (values - values.mean(axis=0))
    power = 4 / (length + 1) * (np.abs(np.fft.rfft(tapered, axis=1)) ** 2).mean(axis=0)
    frequencies = pd.Index(np.fft.rfftfreq(length)[1:], name="frequency")
    return pd.DataFrame(power[1:], frequencies, known.columns)
