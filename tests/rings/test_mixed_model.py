"""The default chronology shows the slow signal that the stand determines, and says how well."""

import numpy as np
import pandas as pd
import pytest

from gpupca import rings
from gpupca.rings import mixed_model
from gpupca.rings.stand import Stand


def plantation(seed):
    """No climate, one age, and a youth that each tree leaves at its own pace."""
    random, series = np.random.default_rng(seed), {}
    for tree in range(24):
        years = np.arange(1880 + random.integers(25), 2020)
        youth = 4 * np.exp(-np.arange(len(years)) / random.uniform(8, 40))
        series[tree] = pd.Series((0.6 + youth) * random.lognormal(0, 0.2, len(years)), years)
    return pd.DataFrame(series) * random.lognormal(0, 0.25, 24)


def test_a_plantation_without_climate_has_no_trend():
    for seed in range(15):
        index = rings.detrend(plantation(seed)).chronology["index"]
        assert index.loc[1985:].mean() / index.loc[1890:1925].mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("design", ["staggered", "even-aged"])
def test_the_band_covers_the_climate_at_its_rate(design):
    stands = [rings.synthetic_stand(seed, design=design) for seed in range(100, 120)]
    results = [rings.detrend(stand.widths) for stand in stands]

    def coverage(build):
        pairs = zip(stands, results, strict=True)
        return np.mean([stand.skill(build(result))["coverage"] for stand, result in pairs])

    assert 0.92 < coverage(lambda result: result.chronology) < 0.99
    assert 0.42 < coverage(lambda result: result.chronology_with(confidence=0.5)) < 0.62
    if design == "even-aged":  # Without the curve's uncertainty, it would not.
        assert coverage(lambda result: rings.chronology(result.indices)) < 0.8


def test_a_trend_from_vigour_is_damped_and_reported():
    widths = rings.synthetic_stand(5, design="living").widths
    births = widths.apply(pd.Series.first_valid_index)
    fair, biased = (
        rings.detrend(widths * np.exp(drift * (births - 1700))).summary() for drift in (0, 0.003)
    )
    # The bias is 35% a century.
    assert 10 < biased["trend_percent_per_century"] - fair["trend_percent_per_century"] < 28
    assert biased["trend_with_free_vigour"] == pytest.approx(fair["trend_with_free_vigour"], abs=1)
    assert biased["trend_share_on_vigour"] > 0.8


def test_the_solve_is_generalised_least_squares():
    widths = rings.synthetic_stand(2, design="sparse").widths
    widths.iloc[200:215, 3] = np.nan
    design = mixed_model._Design(Stand.of(widths))
    variances = mixed_model._Variances.starting(design.own.shape[1])
    rows = np.arange(len(design.logs))
    noise = variances.noise * variances.memory ** np.abs(rows[:, None] - rows)
    noise /= np.outer(design.fullness, design.fullness)
    solution = mixed_model._Solution(design, variances)
    same = design.series[:, None] == design.series
    covariance = same * (noise + design.own @ variances.own @ design.own.T)
    shared = design.shared.toarray()
    weighted = np.linalg.solve(covariance, shared).T
    expected = np.linalg.inv(weighted @ shared + design.prior)
    np.testing.assert_allclose(solution.covariance, expected, atol=1e-9)
    np.testing.assert_allclose(solution.effects, expected @ weighted @ design.logs, atol=1e-9)
    free = design.prior.copy()
    free[-1, -1] = 0
    effects = np.linalg.solve(weighted @ shared + free, weighted @ design.logs)
    np.testing.assert_allclose(solution.effects_with_free_drift(), effects, atol=1e-7)


@pytest.mark.parametrize("method", rings.METHODS)
def test_a_wild_ring_is_named_and_does_no_harm(stand, method):
    widths = stand.widths.iloc[:, :6].copy()
    clean = rings.detrend(widths, method).chronology["index"]
    widths.loc[1460, "SYN01"] *= 100
    result = rings.detrend(widths, method)
    assert [note for note in result.notes if "SYN01" in note and "1460" in note]
    np.testing.assert_allclose(result.chronology["index"].drop(1460), clean.drop(1460), atol=0.1)
    assert result.indices.at[1460, "SYN01"] < 3
    assert rings.detrend(widths, method, keep_wild=True).widths.equals(widths)
