"""From indices to a chronology: its mean, its confidence band, and the usual adjustments."""

from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.rings import strength
from gpupca.rings.means import check_mean, group_means
from gpupca.rings.mixed_model import SlowError
from gpupca.rings.prewhitening import prewhiten
from gpupca.rings.stand import checked

CONFIDENCE = 0.95
POOLED_SERIES = 5
"""A year's scatter leans on that of all years as if on this many series, so thin years have one."""
LEAST_YEARLY_SHARE = 0.5
"""Of a year's scatter, that is taken to be new in that year and not to last for a block."""
STABILIZING_OVERLAP = 21
"""The years that a pair must share to count in the rbar that stabilises, as in ARSTAN."""


@dataclass(frozen=True)
class Settings:
    """See `chronology`."""

    residual: bool = False
    stabilize: bool = False
    min_depth: int | None = None
    min_sss: float | None = None
    trees: Any = None
    confidence: float = CONFIDENCE

    def __post_init__(self) -> None:
        if not _is_between(self.confidence, 0.01, 0.9999):
            raise InputError(f"the confidence is a fraction, such as 0.95, not {self.confidence!r}")
        if self.min_sss is not None and not _is_between(self.min_sss, 0, 1):
            raise InputError(f"the least SSS is from 0 to 1, not {self.min_sss!r}")
        if self.min_depth is not None and not _is_between(self.min_depth, 1, np.inf):
            raise InputError(f"the least depth is 1 series or more, not {self.min_depth!r}")


def chronology(indices: pd.DataFrame, mean: str = "biweight", **settings: Any) -> pd.DataFrame:
    """Each year's mean `index`, its number of series `depth`, and a band from `lower` to `upper`.

    The band is that of the mean alone: it takes the growth curves as known.

    residual: prewhiten each series first.
    stabilize: scale the departures from the mean, so that depth does not change their variance.
    min_depth, min_sss: keep only the years with this many series, or this subsample signal
        strength. The latter adds the column `sss`.
    trees: which series are cores of one tree, as in `signal_strength`. Without it, the band
        allows for the cores that the names and the rings show.
    confidence: of the band; 0.95 by default.
    """
    check_mean(mean)
    frame, _ = checked(indices)
    return adjusted(frame, mean, Settings(**settings))


def adjusted(
    indices: pd.DataFrame, mean: str, settings: Settings, error: SlowError | None = None
) -> pd.DataFrame:
    if settings.residual:
        # Prewhitening takes out most of the slow signal, and of its error.
        indices, error = prewhiten(indices), None
    values = indices.to_numpy()
    rows, columns = np.nonzero(np.isfinite(values))
    if not len(rows):
        raise InputError("there are no rings")
    # Stabilising and SSS follow dplR, for which each series is a tree unless it is told otherwise.
    for_the_band = "auto" if settings.trees is None else settings.trees
    trees = strength.tree_depth(values, strength.tree_numbers(for_the_band, indices))
    table = _yearly(
        values[rows, columns], rows, indices.index, mean, error, settings.confidence, trees
    )
    if settings.stabilize:
        table = _stabilized(table, indices, strength.tree_numbers(settings.trees, indices))
    kept = table["depth"] >= (settings.min_depth or 0)
    if settings.min_sss is not None:
        table["sss"] = strength.subsample_signal_strength(indices, settings.trees)
        kept &= table["sss"] >= settings.min_sss
    return _cut(table, kept.to_numpy())


def _yearly(
    values: np.ndarray,
    rows: np.ndarray,
    years: pd.Index,
    mean: str,
    error: SlowError | None,
    confidence: float,
    trees: np.ndarray,
) -> pd.DataFrame:
    """The chronology of indices that are each in one of the `rows`, with `trees` in each year."""
    index = group_means(values, rows, len(years), mean)
    depth = np.bincount(rows, minlength=len(years))
    scatter = _scatter(values, rows, index, depth)
    from_trees, undetermined = 0 * index, 0 * index
    if error is not None:
        from_trees, undetermined = index**2 * error.from_trees, index**2 * error.undetermined
        scatter = np.maximum(scatter - index**2 * error.block_noise, LEAST_YEARLY_SHARE * scatter)
    # Cores of one tree count as copies, which errs on the wide side.
    variance = (scatter + depth * from_trees) / np.maximum(trees, 1) + undetermined
    reach = NormalDist().inv_cdf((1 + confidence) / 2) * np.sqrt(variance)
    lower = index - reach
    if values.min() >= 0:
        lower = np.maximum(lower, 0)
    columns = {"index": index, "depth": depth, "lower": lower, "upper": index + reach}
    return pd.DataFrame(columns, years)


def _scatter(
    values: np.ndarray, rows: np.ndarray, index: np.ndarray, depth: np.ndarray
) -> np.ndarray:
    """The variance between each year's series, or NaN if no year has two."""
    departures = values - index[rows]
    squares = np.bincount(rows, departures * departures, len(depth))
    freedom = np.maximum(depth - 1, 0)
    # Indices are ratios, so they scatter more in good years.
    pooled = squares.sum() / (np.nansum(freedom * index**2) or np.nan)
    return (squares + POOLED_SERIES * pooled * index**2) / (freedom + POOLED_SERIES)


def _stabilized(table: pd.DataFrame, indices: pd.DataFrame, tree: np.ndarray) -> pd.DataFrame:
    """To the variance that endless trees would give (Osborn, Briffa and Jones, 1997)."""
    found = strength.statistics(indices.to_numpy(), tree, STABILIZING_OVERLAP, "pearson")
    rbar = strength.positive_rbar(found["rbar"], "stabilising the variance")
    trees = strength.tree_depth(indices.to_numpy(), tree)
    scale = np.sqrt(rbar * strength.effective_depth(trees, rbar))
    level = indices.mean(axis=1).mean()
    scaled = {name: level + scale * (table[name] - level) for name in ("index", "lower", "upper")}
    return table.assign(**scaled)


def _cut(table: pd.DataFrame, kept: np.ndarray) -> pd.DataFrame:
    """From the first year that is kept to the last. Weak years between them have no index."""
    if not kept.any():
        raise InputError(
            f"no year has the depth and SSS asked for; the greatest depth is {table['depth'].max()}"
        )
    table.loc[~kept, ["index", "lower", "upper"]] = np.nan
    return table.iloc[kept.argmax() : len(kept) - kept[::-1].argmax()]


def _is_between(value: Any, least: float, most: float) -> bool:
    return isinstance(value, Real) and least <= float(value) <= most
