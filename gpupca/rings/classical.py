"""The usual growth curves: smoothing spline, negative exponential and regional curve."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d

from gpupca.rings.means import group_means
from gpupca.rings.mixed_model import SlowError
from gpupca.rings.spline import smooth, stiffness_at
from gpupca.rings.stand import Stand

DECAYS = np.geomspace(0.01, 3000, 40)
"""Trial rates of the exponential, in e-foldings over the series' length."""
NEARBY_RINGS = 11
"""Their mean is the level of growth around a ring."""


@dataclass(frozen=True)
class Growth:
    curve: np.ndarray
    """The expected width of each ring."""
    fits: dict[str, Any]
    """Columns with an entry for each series. "curve" names the kind that was fitted."""
    common: np.ndarray | None = None
    """The curve that all series share, at each of the stand's age classes."""
    indices: np.ndarray | None = None
    """Where they are not the ratio of width to curve."""
    facts: dict[str, Any] = field(default_factory=dict)
    error: SlowError | None = None
    """What the curves' uncertainty does to the chronology, where the method knows."""


def spline(stand: Stand, wavelength: float = 0.67) -> Growth:
    lengths = stand.year[stand.ends] - stand.year[stand.starts] + 1
    wavelengths = _in_years(wavelength, lengths)
    stiffness = stiffness_at(wavelengths)
    curve = smooth(stand.year, stand.width, stand.spread(stiffness), stand.ends)
    kinds = np.full(len(lengths), "spline", object)
    lowest = np.minimum.reduceat(curve, stand.starts)
    for i in np.flatnonzero(lowest < 0.1 * stand.means(stand.width)):
        own = slice(stand.starts[i], stand.ends[i] + 1)
        if _collapses(curve[own], stand.width[own]):
            curve[own] = _log_spline(stand.year[own], stand.width[own], stiffness[i])
            kinds[i] = "log spline"
    return Growth(curve, {"curve": kinds, "wavelength": wavelengths})


def regional(stand: Stand, mean: str, wavelength: float = 0.1) -> Growth:
    ages, position = stand.age_classes
    typical = group_means(stand.width, position, len(ages), mean)
    if not typical.any():
        typical = group_means(stand.width, position, len(ages), "arithmetic")
    years = _in_years(wavelength, np.array(len(ages)))
    common, kind = smooth(ages, typical, stiffness_at(years)), "regional"
    if _collapses(common, typical):
        common, kind = _log_spline(ages, typical, stiffness_at(years)), "log regional"
    return Growth(common[position], {"curve": kind}, common, facts={"wavelength": float(years)})


def negative_exponential(stand: Stand) -> Growth:
    """a exp(b t) + k with a > 0 > b; failing that a falling line, and failing that the mean.

    That is dplR's order, but a series that falls too steeply for both does not get the mean.
    """
    curve = np.empty_like(stand.width)
    columns: dict[str, list[Any]] = {key: [] for key in ("curve", "a", "b", "k", "slope")}
    for start, end in zip(stand.starts, stand.ends + 1, strict=True):
        t = stand.year[start:end] - stand.year[start] + 1.0
        y = stand.width[start:end]
        falling = _exponential(t, y) or _line(t, y) or _exponential_to_a_floor(t, y)
        curve[start:end], fit = falling or _level(y)
        for key, column in columns.items():
            column.append(fit.get(key, np.nan))
    return Growth(curve, columns)


Fit = tuple[np.ndarray, dict[str, Any]]


def _exponential(t: np.ndarray, y: np.ndarray) -> Fit | None:
    """Least squares. For a given b the rest is linear, so only b is searched for."""
    from scipy.optimize import brentq

    if len(t) < 5:
        return None
    since, mean = t - 1, y.mean()
    ones, anomaly = np.ones(len(t)), y - mean
    # A faster fall than this would fit the first ring alone.
    rates = DECAYS[since[-1] >= DECAYS] / -since[-1]
    shapes = np.exp(np.maximum(np.outer(rates, since), -40))
    spreads = np.einsum("ij,ij->i", shapes, shapes) - (shapes @ ones) ** 2 / len(t)
    scores = shapes @ anomaly / np.sqrt(spreads)
    # The slowest fall is a straight line and the fastest a spike, so only a peak between counts.
    peaks = 1 + np.flatnonzero((scores[1:-1] > scores[:-2]) & (scores[1:-1] >= scores[2:]))
    if not len(peaks):
        return None
    best = peaks[np.argmax(scores[peaks])]
    if scores[best] <= max(1e-9 * mean, scores[0]):
        return None
    weights = np.array([ones, anomaly, since, since * anomaly])

    def gradient(rate: float) -> float:
        shape = np.exp(rate * since)
        total, along, d_total, d_along = (weights @ shape).tolist()
        square, _, d_square, _ = (weights @ (shape * shape)).tolist()
        spread, d_spread = square - total**2 / len(t), d_square - total * d_total / len(t)
        return d_along / along - d_spread / spread

    try:
        b = brentq(gradient, rates[best + 1], rates[best - 1], rtol=1e-8)
    except ValueError:
        b = rates[best]
    shape = np.exp(b * since)
    centred = shape - (level := shape.mean())
    a = centred @ anomaly / (centred @ centred)
    curve = mean + a * centred
    if _collapses(curve, y):
        return None
    return curve, {"curve": "exponential", "a": a * np.exp(-b), "b": b, "k": mean - a * level}


def _line(t: np.ndarray, y: np.ndarray) -> Fit | None:
    if len(t) < 3:
        return None
    centred = t - t.mean()
    slope = centred @ y / (centred @ centred)
    curve = y.mean() + slope * centred
    if slope >= 0 or _collapses(curve, y):
        return None
    return curve, {"curve": "line", "k": curve[0] - slope, "slope": slope}


def _exponential_to_a_floor(t: np.ndarray, y: np.ndarray) -> Fit | None:
    """Least squares with k held at the width of the narrowest years, so that it cannot dive."""
    from scipy.optimize import minimize_scalar

    if len(t) < 3 or (t - t.mean()) @ (y - y.mean()) >= 0:
        return None
    k = max(uniform_filter1d(y, NEARBY_RINGS, mode="reflect").min(), 0.01 * y.mean())

    def above_floor(log_rate: float) -> np.ndarray:
        shape = np.exp(-np.exp(log_rate) * (t - 1))
        return shape * (shape @ (y - k)) / (shape @ shape)

    bounds = np.log(DECAYS[0] / t[-1]), 0
    log_rate = minimize_scalar(lambda r: ((k + above_floor(r) - y) ** 2).sum(), bounds=bounds).x
    decay, b = above_floor(log_rate), -np.exp(log_rate)
    if decay[0] <= 0:
        return None
    return k + decay, {"curve": "floored exponential", "a": decay[0] * np.exp(-b), "b": b, "k": k}


def _level(y: np.ndarray) -> Fit:
    return np.full(len(y), y.mean()), {"curve": "mean", "k": y.mean()}


def _in_years(wavelength: float, lengths: np.ndarray) -> np.ndarray:
    years = np.floor(wavelength * lengths) if wavelength <= 1 else wavelength + 0.0 * lengths
    return np.maximum(years, 2)


def _collapses(curve: np.ndarray, widths: np.ndarray) -> bool:
    """Whether the curve dives towards 0 where the rings do not, which would inflate indices."""
    mean = widths.mean()
    if (lowest := curve.min()) >= 0.1 * mean:
        return False
    nearby = uniform_filter1d(widths, NEARBY_RINGS, mode="reflect")
    return bool(lowest <= 1e-3 * mean or ((curve < 0.1 * mean) & (curve < nearby / 3)).any())


def _log_spline(x: np.ndarray, y: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
    """Positive whatever the data, and scaled to give indices of mean 1."""
    curve = np.exp(smooth(x, np.log(np.maximum(y, 0.02 * y.mean())), stiffness))
    return curve * (y / curve).mean()
