import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca.errors import BudgetError, InputError
from tests.helpers import climate
from tests.relatives import oracles

TIME = np.arange(600)
TREND, YEAR, OTHER = (
    5 * (TIME / 600) ** 2,
    np.sin(TIME * np.pi / 6),
    0.5 * np.cos(TIME * np.pi / 2.5),
)
SERIES = 20 + TREND + YEAR + OTHER + 0.1 * np.random.default_rng(0).normal(size=600)


def check(result, values, window, tolerance=1e-5):
    centred, valid = oracles.prepared(values)
    oracles.assert_eofs(result, oracles.lagged(centred, window), valid, tolerance)


@given(st.integers(3, 50), st.integers(1, 4), st.floats(0, 1))
def test_all_components_and_the_mean_sum_to_the_series(times, count, place):
    values = np.random.default_rng(times).normal(size=(times, count)).cumsum(axis=0) + 100
    window = 2 + round(place * (times - 3))
    result = gpupca.ssa(values, window, min(window * count, times - window + 1))
    check(result, values, window, 1e-9)
    np.testing.assert_allclose(result.components.sum("mode") + result.mean, values, atol=1e-9)


@pytest.mark.parametrize(("count", "window"), [(1, 1500), (3, 500), (2, 40)])
def test_long_windows_match_the_dense_trajectory_matrix(device, count, window):
    steps = np.random.default_rng(1).normal(size=(window + 400, count))
    values = (steps.cumsum(axis=0) + 3 * steps).astype("f4")
    result = gpupca.ssa(values, window, 6)
    assert result.run.solver == ("exact" if window == 40 else "randomized")
    check(result, values, window)


@pytest.mark.parametrize("lats", [2, 12])
def test_components_of_a_field_are_diagonal_means_in_its_units(device, lats):
    field = climate(60, lats, 5 if lats == 2 else 16, "f8")
    result = gpupca.ssa(field, 12, 4, tol=1e-12)
    check(result, field, 12)
    centred, valid = oracles.prepared(field)
    scores, rows = oracles.pcs(oracles.lagged(centred, 12), 4)
    parts = np.array(
        [oracles.diagonal_means(np.outer(s, r), 12) for s, r in zip(scores.T, rows, strict=True)]
    )
    weighted = (result.components * oracles.coslat(field)).values.reshape(4, 60, -1)
    np.testing.assert_allclose(weighted[..., valid], parts, atol=1e-6)
    assert result.components.units == "K" and np.isnan(weighted[..., ~valid]).all()
    coverage = np.convolve(np.ones(12), np.ones(49))
    products = np.einsum("itc,jtc,t->ij", parts, parts, coverage)
    lengths = np.sqrt(products.diagonal())
    np.testing.assert_allclose(
        result.w_correlations, products / np.outer(lengths, lengths), atol=1e-6
    )
    np.testing.assert_allclose(result.project(field), result.pcs, atol=1e-6)
    expected = result.components.sel(mode=[1, 3]).sum("mode", skipna=False) + result.mean
    np.testing.assert_allclose(result.reconstruct([1, 3]), expected, atol=1e-9)


def test_finds_and_groups_a_trend_and_two_cycles():
    result = gpupca.ssa(SERIES, 120, 6)
    assert result.components.shape == (6, 600)
    assert result.groups() == [[1, 4], [2, 3], [5, 6]]
    np.testing.assert_allclose(result.periods[[0, 1, 2, 4, 5]], [np.inf, 12, 12, 5, 5], 0.01)
    parts = result.grouped({"trend": [1, 4], "year": [2, 3], "other": [5, 6]})
    for name, truth in (("trend", TREND - TREND.mean()), ("year", YEAR), ("other", OTHER)):
        assert (parts.sel(group=name) - truth).std() < 0.03
    assert result.grouped().group.values.tolist() == ["1+4", "2+3", "5+6"]
    with pytest.raises(InputError, match="mode 7 was asked for"):
        result.grouped([[6, 7]])


def test_a_pure_sine_has_two_modes_unless_more_are_demanded():
    assert gpupca.ssa(YEAR, 24).modes == 2
    result = gpupca.ssa(YEAR, 24, 24)
    np.testing.assert_allclose(result.components.sum("mode"), YEAR, atol=1e-9)
    assert np.isfinite(result.w_correlations).all()


def test_a_long_series_is_read_once_and_split():
    time = np.arange(100_000)
    cycle = np.sin(time * 2 * np.pi / 365)
    result = gpupca.ssa(cycle + np.random.default_rng(0).normal(size=len(time)), 3000, 2)
    assert result.run.reads <= 1 and (result.components.sum("mode") - cycle).std() < 0.04


def test_a_pandas_series_keeps_its_dates():
    series = pd.Series(SERIES, pd.date_range("1950", periods=600, freq="MS", name="time"))
    assert (gpupca.ssa(series, 24, 2).components.time == series.index).all()
    with pytest.raises(InputError, match="from 1950-05-01 to 1950-07-01"):
        gpupca.ssa(series.drop(series.index[5]), 24)


def test_components_that_exceed_the_budget_are_refused():
    result = gpupca.ssa(SERIES, 24, 2)
    with gpupca.options(memory="1MB"), pytest.raises(BudgetError, match="one at a time"):
        _ = result.components
