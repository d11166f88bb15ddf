"""Removing from each series what its earlier years predict."""

import numpy as np
import pandas as pd

from gpupca.rings.stand import checked


def prewhiten(indices: pd.DataFrame) -> pd.DataFrame:
    """Each series' residuals from its own autoregression, plus its mean.

    The model is that of dplR: Yule and Walker's, with the order of least AIC up to 10 log10(n).
    A series loses as many first years as its order, and a gap is closed up.
    """
    frame, _ = checked(indices)
    values = frame.to_numpy(copy=True)
    for column in values.T:
        known = np.isfinite(column)
        if known.sum() > 3:
            column[known] = _residuals(column[known])
    return pd.DataFrame(values, frame.index, frame.columns)


def _residuals(series: np.ndarray) -> np.ndarray:
    anomalies = series - series.mean()
    if np.ptp(series) <= 1e-12 * abs(series.mean()):
        return series
    coefficients = _autoregression(anomalies)
    residuals = np.convolve(anomalies, np.append(1, -coefficients))[: len(series)]
    residuals[: len(coefficients)] = np.nan
    return residuals + series.mean()


def _autoregression(anomalies: np.ndarray) -> np.ndarray:
    """Levinson's recursion gives the model of each order from the one before."""
    n = len(anomalies)
    highest = min(n - 1, int(10 * np.log10(n)))
    covariances = np.array([anomalies[: n - lag] @ anomalies[lag:] for lag in range(highest + 1)])
    model, variance = np.empty(0), covariances[0]
    best, least_aic = model, n * np.log(variance)
    for order in range(1, highest + 1):
        partial = (covariances[order] - model @ covariances[order - 1 : 0 : -1]) / variance
        model = np.append(model - partial * model[::-1], partial)
        variance *= 1 - partial**2
        if (aic := n * np.log(variance) + 2 * order) < least_aic:
            best, least_aic = model, aic
    return best
