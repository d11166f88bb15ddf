"""The growth trend as the first principal component of the series, aligned by cambial age."""

import numpy as np

from gpupca.engine.operators.arrays import GappyOperator
from gpupca.errors import InputError
from gpupca.rings import mixed_model
from gpupca.rings.classical import Growth
from gpupca.rings.stand import Stand
from gpupca.solvers.als import Als
from gpupca.solvers.variational import VariationalAls

FEWEST_SERIES = 3


def plain(stand: Stand, penalty: float | None = None) -> Growth:
    """The paper's form: each centred series, reconstructed without the first component."""
    _check_depth(stand)
    ages, position = stand.age_classes
    means = stand.spread(stand.means(stand.width))
    scores, loadings, iterations = np.zeros(len(ages)), np.zeros(len(stand.counts)), 0
    if np.abs(stand.width - means).max() > 1e-12 * means.max():
        table = np.full((len(loadings), len(ages)), np.nan)
        table[stand.series, position] = stand.width - means
        operator, observed = GappyOperator(table), len(stand.width)
        if penalty is None:
            als: Als = VariationalAls(operator, observed, False)
        else:
            als = Als(operator, observed, False, penalty)
        model = als.fit(als.start(1), 1e-5)
        assert model.split is not None
        loadings, scores, iterations = model.whole[0], model.split[0], model.iterations
    size = np.copysign(np.sqrt((loadings**2).mean()) or 1, loadings.sum())
    curve = np.maximum(means + stand.spread(loadings) * scores[position], 0.01 * means)
    indices = 1 + (stand.width - curve) / means
    return Growth(
        curve,
        {"curve": "component", "loading": loadings / size},
        np.maximum(stand.width.mean() + scores * size, 0.01 * stand.width.mean()),
        np.maximum(indices, 0),
        {"iterations": iterations, "indices_raised_to_0": int((indices < 0).sum())},
    )


def signal_free(stand: Stand) -> Growth:
    """Width = loading x age curve x the series' own way of ageing x chronology.

    All but the last make the growth curve. They are fitted together with the slow climate, so
    that they do not absorb it.
    """
    _check_depth(stand)
    fit = mixed_model.fit(stand)
    _, position = stand.age_classes
    curve = np.exp(fit.common[position] + fit.departures)
    loadings = np.exp(stand.means(fit.departures))
    # The scale is free: give the loadings and the indices a mean of 1.
    scale = (stand.width / curve).mean()
    return Growth(
        curve * scale,
        {"curve": "component", "loading": loadings / loadings.mean()},
        np.exp(fit.common) * scale * loadings.mean(),
        facts=_trend_facts(fit),
        error=fit.error,
    )


def _trend_facts(fit: mixed_model.Fit) -> dict[str, float]:
    """The share is what would go from the trend if vigour were free to follow birth year."""
    share = 0.0
    if abs(fit.trend) > 1e-12:
        share = float(np.clip(1 - fit.trend_with_free_drift / fit.trend, 0, 1))
    return {
        "trend_percent_per_century": _percent_per_century(fit.trend),
        "trend_with_free_vigour": _percent_per_century(fit.trend_with_free_drift),
        "trend_share_on_vigour": round(share, 2),
    }


def _percent_per_century(log_slope: float) -> float:
    return round(100 * float(np.expm1(100 * log_slope)), 1)


def _check_depth(stand: Stand) -> None:
    if len(stand.counts) < FEWEST_SERIES:
        raise InputError(
            f"a common growth trend needs at least {FEWEST_SERIES} series, and there are "
            f"{len(stand.counts)}; use the method 'spline' or 'negexp'"
        )
