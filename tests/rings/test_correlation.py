"""The shortcuts that spare a sort for each pair of series, and a mean for each series."""

import numpy as np
import pytest
from scipy import stats

import gpupca
from gpupca.rings.correlation import levels, pearson, spearman
from gpupca.rings.means import biweights_of_others


def with_ties_and_gaps(shape, missing):
    generator = np.random.default_rng(0)
    values = generator.lognormal(size=shape).round(1)
    return np.where(generator.random(shape) < missing, np.nan, values)


def test_correlations_are_those_of_the_shared_years():
    a, b = with_ties_and_gaps((2, 20, 40), missing=0.3)
    ranked, years = spearman(levels(a), levels(b))
    plain, _ = pearson(a, b)
    for row, both in enumerate(np.isfinite(a + b)):
        pair = a[row, both], b[row, both]
        assert years[row] == both.sum()
        assert ranked[row] == pytest.approx(stats.spearmanr(*pair).statistic)
        assert plain[row] == pytest.approx(stats.pearsonr(*pair).statistic)


def test_the_mean_of_the_others_is_the_biweight_without_each():
    values = with_ties_and_gaps((60, 8), missing=np.linspace(0, 1, 60)[:, None])
    expected = np.full(values.shape, np.nan)
    for year, series in np.ndindex(values.shape):
        others = np.delete(values[year], series)
        if len(others := others[np.isfinite(others)]):
            away = abs(others - np.median(others))
            weights = (1 - (away / (9 * np.median(away) + 1e-6)) ** 2).clip(0) ** 2
            expected[year, series] = np.average(others, weights=weights)
    np.testing.assert_allclose(biweights_of_others(values), expected, atol=1e-5)


def test_signal_strength_follows_indices_that_were_edited():
    result = gpupca.rings.detrend(gpupca.rings.synthetic_stand().widths.iloc[:, :30], "spline")
    before = result.signal_strength()
    result.indices.iloc[:, :10] = np.nan
    assert result.signal_strength()["trees"][0] < before["trees"][0]
