"""Checking the dates: each series against the mean of the others, segment by segment."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betainc

from gpupca.errors import InputError
from gpupca.rings.means import group_means
from gpupca.rings.prewhitening import prewhiten
from gpupca.rings.stand import Stand
from gpupca.rings.strength import correlations

SEGMENT = 50
SHORTEST_SEGMENT = 10
SIGNIFICANCE = 0.05
LONGEST_LAG = 10
LAGS = np.array(sorted(range(-LONGEST_LAG, LONGEST_LAG + 1), key=abs))
"""0 is first, so that it wins a tie."""
LEAST_SHARE = 0.75
"""Of a segment's years, that must meet the other series at a lag for it to be tried."""
SEGMENT_COLUMNS = ["series", "first", "last", "correlation", "p", "best_lag", "best_correlation"]


@dataclass(frozen=True, eq=False, repr=False)
class Crossdating:
    series: pd.DataFrame
    """Each series' `correlation` with the others, its `p`, its `segments`, and the `doubtful`."""
    segments: pd.DataFrame
    """A row for each segment. Adding `best_lag` to its years gives the best match."""

    def summary(self) -> dict[str, Any]:
        doubtful = self.series.index[self.series["doubtful"] > 0]
        return {
            "intercorrelation": float(self.series["correlation"].mean()),
            "segments": len(self.segments),
            "doubtful_segments": int(self.segments["doubtful"].sum()),
            "doubtful_series": [str(name) for name in doubtful],
        }

    def __repr__(self) -> str:
        doubtful = self.segments[self.segments["doubtful"]].drop(columns="doubtful")
        title = f"{len(doubtful)} of {len(self.segments)} segments are doubtful"
        if doubtful.empty:
            return title
        return f"{title}\n{doubtful.to_string(index=False, float_format='{:.3f}'.format)}"


def crossdate(widths: pd.DataFrame, segment: int = SEGMENT) -> Crossdating:
    """Spearman's correlation of each prewhitened series with the biweight mean of the others.

    That is dplR's `corr.rwl.seg`. A segment is doubtful if its correlation is not significant at
    5%, or if it matches better when it is moved by up to 10 years.
    """
    if not (isinstance(segment, Integral) and segment >= SHORTEST_SEGMENT):
        raise InputError(
            f"a segment is a whole number of years, at least {SHORTEST_SEGMENT}, not {segment!r}"
        )
    stand = Stand.of(widths)
    if len(stand.counts) < 2:
        raise InputError("crossdating needs at least 2 series")
    frame = stand.template[stand.names].set_axis(stand.years)
    years = np.arange(stand.years[0] - LONGEST_LAG, stand.years[-1] + LONGEST_LAG + 1)
    values = prewhiten(frame / frame.mean()).reindex(years).to_numpy()
    whole, rows = [], []
    for column, name in enumerate(stand.names):
        own, master = values[:, column], _master(values, column)
        shared = np.flatnonzero(np.isfinite(own + master))
        r = correlations(own[shared], master[shared], "spearman")
        whole.append((float(r), _p_value(r, len(shared))))
        for span in _segments(years, shared, segment):
            rows.append((name, years[span[0]], years[span[-1]], *_match(own, master, span)))
    segments = pd.DataFrame(rows, columns=SEGMENT_COLUMNS)
    segments["doubtful"] = ~(segments["p"] < SIGNIFICANCE) | (segments["best_lag"] != 0)
    series = pd.DataFrame(whole, stand.names.rename("series"), ["correlation", "p"])
    counts = segments.groupby("series", sort=False)["doubtful"].agg(segments="size", doubtful="sum")
    return Crossdating(series.join(counts.reindex(series.index, fill_value=0)), segments)


def _master(values: np.ndarray, column: int) -> np.ndarray:
    """The mean of the other series, in the years that this one could be moved to."""
    master = np.full(len(values), np.nan)
    if not len(own := np.flatnonzero(np.isfinite(values[:, column]))):
        return master
    near = slice(own[0] - LONGEST_LAG, own[-1] + LONGEST_LAG + 1)
    others = np.delete(values[near], column, axis=1)
    rows, columns = np.nonzero(np.isfinite(others))
    if len(rows):
        master[near] = group_means(others[rows, columns], rows, len(others), "biweight")
    return master


def _segments(years: np.ndarray, shared: np.ndarray, length: int) -> Iterator[np.ndarray]:
    """They start in round years and overlap by half. Two more cover the ends, as in COFECHA."""
    if not len(shared):
        return
    length = min(length, shared[-1] - shared[0] + 1)
    first, last = shared[0], shared[-1] - length + 1
    inner = np.arange(first, last)
    for start in sorted({first, last, *inner[years[inner] % max(length // 2, 1) == 0]}):
        span = np.arange(start, start + length)
        if np.isin(span, shared).sum() >= max(SHORTEST_SEGMENT, length / 2):
            yield span


def _match(own: np.ndarray, master: np.ndarray, span: np.ndarray) -> tuple[Any, ...]:
    moved = master[span + LAGS[:, None]]
    counts = np.isfinite(own[span] + moved).sum(axis=1)
    r = correlations(own[span], moved, "spearman")
    best = np.argmax(np.where(np.isfinite(r) & (counts >= LEAST_SHARE * counts[0]), r, -np.inf))
    return r[0], _p_value(r[0], counts[0]), LAGS[best], r[best]


def _p_value(r: Any, years: int) -> float:
    """The chance of so high a correlation between unrelated series, by Student's t."""
    if years < 3:
        return np.nan
    return float(betainc(years / 2 - 1, years / 2 - 1, np.clip((1 - r) / 2, 0, 1)))
