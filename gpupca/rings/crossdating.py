"""Checking the dates: each series against the mean of the others, segment by segment."""

from dataclasses import dataclass
from itertools import repeat
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import betainc

from gpupca.errors import InputError
from gpupca.rings.correlation import levels, spearman
from gpupca.rings.means import biweights_of_others
from gpupca.rings.prewhitening import prewhiten
from gpupca.rings.stand import Stand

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
    whole: list[tuple[float, float]] = []
    rows: list[tuple[Any, ...]] = []
    masters = biweights_of_others(values)
    for name, own, master in zip(stand.names, values.T, masters.T, strict=True):
        shared = np.flatnonzero(np.isfinite(own + master))
        r, count = spearman(levels(own[shared]), levels(master[shared]))
        whole.append((float(r), float(_p_value(r, count))))
        if len(spans := _segments(years, shared, segment)):
            ends = years[spans[:, 0]], years[spans[:, -1]]
            rows += zip(repeat(name), *ends, *_matches(own, master, spans))
    segments = pd.DataFrame(rows, columns=SEGMENT_COLUMNS)
    segments["doubtful"] = ~(segments["p"] < SIGNIFICANCE) | (segments["best_lag"] != 0)
    series = pd.DataFrame(whole, stand.names.rename("series"), ["correlation", "p"])
    counts = segments.groupby("series", sort=False)["doubtful"].agg(segments="size", doubtful="sum")
    return Crossdating(series.join(counts.reindex(series.index, fill_value=0)), segments)


def _segments(years: np.ndarray, shared: np.ndarray, length: int) -> np.ndarray:
    """segments x their rows. They start in round years and overlap by half.

    Two more cover the ends, as in COFECHA.
    """
    if not len(shared):
        return np.empty((0, length), int)
    length = min(length, shared[-1] - shared[0] + 1)
    first, last = shared[0], shared[-1] - length + 1
    inner = np.arange(first, last)
    starts = np.union1d([first, last], inner[years[inner] % max(length // 2, 1) == 0])
    counts = np.searchsorted(shared, starts + length) - np.searchsorted(shared, starts)
    return starts[counts >= max(SHORTEST_SEGMENT, length / 2), None] + np.arange(length)


def _matches(own: np.ndarray, master: np.ndarray, spans: np.ndarray) -> list[np.ndarray]:
    """For each segment: its correlation and `p` as it is dated, its best lag, and that one's."""
    length = spans.shape[1]
    reach = levels(master[spans[:, :1] + np.arange(-LONGEST_LAG, length + LONGEST_LAG)])
    moved = sliding_window_view(reach, length, axis=1)[:, LAGS + LONGEST_LAG]
    r, counts = spearman(levels(own[spans])[:, None], moved)
    tried = np.isfinite(r) & (counts >= LEAST_SHARE * counts[:, :1])
    best = np.where(tried, r, -np.inf).argmax(axis=1)
    return [r[:, 0], _p_value(r[:, 0], counts[:, 0]), LAGS[best], r[np.arange(len(r)), best]]


def _p_value(r: np.ndarray, years: np.ndarray) -> np.ndarray:
    """The chance of so high a correlation between unrelated series, by Student's t."""
    half_freedom = np.where(years < 3, np.nan, years / 2 - 1)
    return betainc(half_freedom, half_freedom, np.clip((1 - r) / 2, 0, 1))
