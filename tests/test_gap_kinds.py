"""Structured gaps against the complete field, and the errors that a fit with gaps states."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import gpupca
from gpupca.analysis import gappy
from gpupca.analysis.filling import fill
from gpupca.backend import CPU, select_device
from gpupca.solvers import conjugate, normal, pricing, thinned
from tests.helpers import climate
from tests.test_saved import FOLDER, GAPPY

TIME, ROW, COLUMN = np.ogrid[:120, :10, :16]
CHANCE = np.random.default_rng(3).random((120, 10, 16))


def weather(modes=8, noise=0.2, cycle=10.0, trend=0.0, times=120, freq="MS"):
    generator, dates = np.random.default_rng(2), pd.date_range("1990", periods=times, freq=freq)
    maps = gaussian_filter(generator.normal(size=(modes, 10, 16)), (0, 1.5, 1.5), mode="wrap")
    series = generator.normal(size=(times, modes)) * np.arange(1, modes + 1) ** -0.8
    values = np.tensordot(series, maps / maps.std(), 1)
    values += noise * generator.normal(size=values.shape)
    season = np.cos(2 * np.pi * dates.day_of_year.values / 365)[:, None, None]
    values += cycle * season * np.linspace(-1, 1, 10)[:, None]
    values += trend * np.linspace(-1, 1, times)[:, None, None] * COLUMN / 16
    return xr.DataArray((280 + values).astype("f4"), {"time": dates}, ("time", "y", "x"), "t")


def observed(field, seen):
    return field.where(np.broadcast_to(seen, field.shape))


def spectrum(values):
    values = np.asarray(values, float).reshape(len(values), -1)
    return np.linalg.svd(values - values.mean(axis=0), compute_uv=False) ** 2 / (len(values) - 1)


def anomalies(field, by="time.month"):
    return field.groupby(by) - field.groupby(by).mean()


@pytest.mark.parametrize(
    ("seen", "rtol"),
    [
        ((TIME != 42) | ((ROW == 5) & (COLUMN < 2)), 0.04),
        ((ROW > 2) | (TIME % 12 < 7), 0.04),
        ((COLUMN < 8) | (TIME < 60), 0.08),
        ((CHANCE[0] < 0.06) | (TIME > 70), 0.1),
    ],
    ids=["empty month", "ice", "early end", "network"],
)
def test_anomalies_have_no_false_mode(seen, rtol):
    field = weather()
    result = gpupca.eof(gpupca.open_field(observed(field, seen)).anomalies(), 3)
    expected = spectrum(anomalies(field))
    np.testing.assert_allclose(result.variances, expected[:3], rtol=rtol)
    assert result.total == pytest.approx(expected.sum(), rel=rtol)
    assert (abs(result.variances - expected[:3]) < 4 * result.eigenvalue_errors).all()


def test_a_trend_is_fitted_with_the_modes_where_records_start_late():
    field = weather(cycle=0, trend=5)
    late = gpupca.open_field(observed(field, 100 * CHANCE[0] - 30 < TIME)).detrend()
    values = field.values.reshape(120, -1).astype(float)
    line = np.vander(np.arange(120), 2)
    expected = spectrum(values - line @ np.linalg.lstsq(line, values)[0])
    np.testing.assert_allclose(gpupca.eof(late, 3).variances, expected[:3], rtol=0.04)


@pytest.mark.skipif("GPUPCA_REAL_DATA" not in os.environ, reason="needs the real data")
def test_slow_modes_of_a_late_hemisphere_stay_within_their_errors():
    """They were once up to 85% too large, with stated errors of 2%."""
    path = Path(os.environ["GPUPCA_REAL_DATA"], "grid", "cobe2_global_5deg.nc")
    sst = xr.load_dataset(path).sst[:240, :, ::3]
    sst = sst.where(sst.notnull().all("time"))
    late = sst.where((sst.lat > 0) | (sst.time >= sst.time[144]))
    result = gpupca.eof(gpupca.open_field(late).weighted("none").anomalies().detrend(), 5)
    values = anomalies(sst).fillna(0).values.reshape(240, -1)
    line = np.vander(np.arange(240), 2)
    expected = spectrum(values - line @ np.linalg.lstsq(line, values)[0])[:5]
    assert abs(result.variances / expected - 1).mean() < 0.2
    assert (abs(result.variances - expected) < 2 * result.eigenvalue_errors).all()


def test_fills_errors_hold_in_cells_with_few_values():
    field = weather(1, noise=0.5, cycle=0, times=10).isel(x=np.tile(np.arange(16), 10))
    generator = np.random.default_rng(0)
    field = field + 0.5 * generator.normal(size=field.shape)
    cloudy = field.where(generator.random(field.shape) > 0.55)
    found = gpupca.fill(cloudy)
    scored = (cloudy.isnull() & (cloudy.count("time") == 2)).values
    assert (abs(found.filled - field) < 2 * found.errors).values[scored].mean() > 0.9


def test_daily_anomalies_of_three_cloudy_years():
    field = weather(3, times=1095, freq="D")[:, ::2, ::2]
    cloudy = field.where(np.random.default_rng(0).random(field.shape) > 0.5)
    result = gpupca.eof(gpupca.open_field(cloudy).anomalies("dayofyear"), 2)
    expected = gpupca.eof(gpupca.open_field(field).anomalies("dayofyear"), 2)
    np.testing.assert_allclose(result.variances, expected.variances, rtol=0.03)
    assert result.total == pytest.approx(expected.total, rel=0.03)


def test_fill_knows_the_calendar():
    field = weather()
    gappy_field = observed(field, ((TIME != 48) | ((ROW == 5) & (COLUMN < 2))) & (CHANCE > 0.1))
    filled = gpupca.fill(gpupca.open_field(gappy_field).anomalies()).filled
    assert (filled - field)[48].std() < 1.5 * anomalies(field).std()


def test_modes_do_not_depend_on_their_count_and_reach_a_fraction():
    cloudy = observed(weather(cycle=0, noise=0.5), CHANCE > 0.5)
    one, most = gpupca.eof(cloudy, 1), gpupca.eof(cloudy, 0.99)
    assert one.variances[0] == pytest.approx(most.variances[0], rel=1e-3)
    assert most.variance_fraction[:-1].sum() < 0.99 <= most.variance_fraction.sum() <= 1


def test_few_cells_project_to_their_pcs_and_keep_their_variance():
    generator = np.random.default_rng(5)
    complete = generator.normal(size=(400, 6)) * [1, 0.8, 0.5, 0.5, 0.3, 0.2] + 7
    values = np.where(np.arange(400)[:, None] < [150, 0, 0, 90, 0, 0], np.nan, complete)
    result = gpupca.eof(values)
    np.testing.assert_allclose(result.project(values), result.pcs, atol=1e-6)
    np.testing.assert_allclose(result.variances, spectrum(complete), rtol=0.2)
    assert result.variances.sum() == pytest.approx(result.total)


def test_errors_cover_the_complete_fields_pcs(tmp_path):
    field = weather(3, noise=0.4, cycle=0)
    gpupca.eof(observed(field, CHANCE > 0.6), 3).save(tmp_path / "x.nc")
    result, complete = gpupca.load(tmp_path / "x.nc"), gpupca.eof(field, 3)
    signs = np.sign((result.patterns * complete.patterns).sum(axis=1))
    covered = abs(result.pcs * signs - complete.pcs) < 1.96 * result.pc_errors
    assert 0.9 < covered.mean() < 0.98 and not result.undetermined.any()
    np.testing.assert_array_equal(result.truncated([2]).pc_errors[:, 0], result.pc_errors[:, 1])
    assert not complete.pc_errors.any() and not complete.eigenvalue_errors.any()


def test_undetermined_modes_are_marked_and_allowed_for():
    field = weather(60, cycle=0)
    result = gpupca.eof(observed(field, (COLUMN < 4) | (TIME < 20)), 6)
    complete, marked = gpupca.eof(field, 6), result.summary()["undetermined_modes"]
    assert marked == list(np.flatnonzero(result.undetermined) + 1) and "undetermined" in repr(
        result
    )
    north = gpupca.retain(result, "north")
    assert north.modes < marked[0] and (north.errors > result.eigenvalue_errors).all()
    low, high = gpupca.bootstrap(result, 2, draws=100).eigenvalue_interval
    assert (high - low > 3.5 * result.eigenvalue_errors[:2]).all()
    assert ((low < complete.eigenvalues[:2]) & (complete.eigenvalues[:2] < high)).all()

    text = pytest.importorskip("matplotlib.text")
    shown = [own.get_text() for own in gpupca.plot.sheet(result, marked[:1]).findobj(text.Text)]
    assert sum("undetermined" in own for own in shown) == 2


@pytest.mark.filterwarnings("ignore::gpupca.errors.UndecidedWarning")
@pytest.mark.parametrize("seen", [CHANCE > 0.7, 200 * CHANCE[0] - 100 < TIME])
def test_rule_n_tells_a_mode_from_gappy_noise(seen):
    def kept(values):
        result = gpupca.eof(np.where(seen, values, np.nan)[:60, :, :8], 3)
        return gpupca.retain(result, "rule-n", draws=60).modes

    noises = np.random.default_rng(1).normal(size=(5, *CHANCE.shape))
    assert sum(kept(noise) > 0 for noise in noises) <= 1
    assert kept(noises[0] + weather(1, 0, 0).values) == 1


def in_swaths(samples, cells):
    return (np.arange(cells) + 5 * np.arange(samples)[:, None]) % 18 < 4


def at_random(samples, cells):
    return np.random.default_rng(0).random((samples, cells)) < 0.5


def ever_cloudier(samples, cells):
    chance = np.random.default_rng(0).random((samples, cells))
    return chance < np.geomspace(0.95, 0.2, samples)[:, None]


@pytest.mark.filterwarnings("ignore::gpupca.errors.UndecidedWarning")
@pytest.mark.parametrize(
    ("gaps", "shape"),
    [
        (in_swaths, (120, 540)),
        (at_random, (12, 3000)),
        (at_random, (3000, 12)),
        (ever_cloudier, (10, 4000)),
    ],
)
def test_rule_n_keeps_its_level_under_swaths_and_with_a_short_side(gaps, shape):
    def kept(values):
        result = gpupca.eof(np.where(gaps(*shape), values, np.nan), 3)
        return gpupca.retain(result, "rule-n", draws=100).modes

    generator = np.random.default_rng(1)
    noises = generator.normal(size=(10, *shape))
    assert sum(kept(noise) > 0 for noise in noises) <= 1
    mode = np.outer(*(generator.normal(size=side) for side in shape))
    assert kept(noises[0] + mode) == 1


def test_the_model_of_wide_noise_has_no_mode(monkeypatch):
    """Its gaps then get the cells' means, so the first PC is that of the field filled with them."""
    monkeypatch.setattr(gappy, "USUAL_RANK", 6)
    for noise in np.random.default_rng(2).normal(size=(6, 40, 8000)):
        values = np.where(at_random(*noise.shape), noise, np.nan)
        with_means = np.nan_to_num(values - np.nanmean(values, axis=0))
        length = np.linalg.norm(gpupca.eof(values, 1).pcs)
        assert length == pytest.approx(np.linalg.norm(with_means, 2), 0.01)


def test_the_largest_mode_of_cloudy_noise_does_not_grow():
    """The model once kept it in half of these, and it then filled the gaps with itself."""
    generator, shape = np.random.default_rng(0), (100, 12, 20)
    seen = gaussian_filter(generator.normal(size=shape), (0, 1.5, 1.5), mode="wrap") > 0
    for noise in generator.normal(size=(8, *shape)):
        result = gpupca.eof(np.where(seen, noise, np.nan), 1)
        assert result.variances[0] < spectrum(noise)[0]


def test_a_long_matrix_starts_on_a_part(split, device, monkeypatch):
    for module in (pricing, thinned, fill):
        monkeypatch.setattr(module, "THINNED_COLUMNS", 50)
    monkeypatch.setattr(gappy, "can_be_thinned", lambda whole, split: True)
    field = weather(3)
    cloudy = observed(field, CHANCE > 0.3)
    result = gpupca.eof(gpupca.open_field(cloudy).anomalies(), 2)
    np.testing.assert_allclose(result.variances, spectrum(anomalies(field))[:2], rtol=0.02)
    if device == "cpu":
        misses = (gpupca.fill(cloudy).filled - field).where(cloudy.isnull())
        assert misses.std() < 0.25


@pytest.mark.parametrize(("missing", "rtol"), [(0.001, 2e-4), (0.3, 0.02)])
def test_a_part_that_determines_the_samples_leaves_half_an_iteration(
    missing, rtol, device, monkeypatch
):
    monkeypatch.setattr(thinned, "THINNED_COLUMNS", 100)
    monkeypatch.setattr(gappy, "can_be_thinned", lambda whole, split: True)
    monkeypatch.setattr(thinned, "_near", lambda *_: pytest.fail("it went on iterating"))
    field = weather(3, noise=0.1, cycle=0)[:60]
    result = gpupca.eof(observed(field, CHANCE[:60] > missing), 3)
    np.testing.assert_allclose(result.variances, spectrum(field)[:3], rtol=rtol)
    assert result.total == pytest.approx(spectrum(field).sum(), rel=rtol)


@pytest.mark.parametrize("missing", [0.3, 0.8])
def test_conjugate_gradients_give_the_loadings_of_the_normal_equations(
    missing, device, monkeypatch
):
    monkeypatch.setattr(thinned, "THINNED_COLUMNS", 100)
    monkeypatch.setattr(gappy, "can_be_thinned", lambda whole, split: True)
    monkeypatch.setattr(thinned, "_samples_are_known", lambda *_: True)
    cloudy = observed(weather(3, noise=0.1, cycle=0)[:60], CHANCE[:60] > missing)
    direct = gpupca.eof(cloudy, 3).gap_model.loadings
    monkeypatch.setattr(conjugate, "FEWEST_TERMS", 1)
    iterated = gpupca.eof(cloudy, 3).gap_model.loadings
    assert 0 < np.linalg.norm(iterated - direct) < 0.005 * np.linalg.norm(direct)


def test_batched_inverses(device):
    chosen, generator = select_device(device), np.random.default_rng(0)
    factors, right = generator.normal(size=(50, 6, 15)), generator.normal(size=(6, 50))
    systems = factors @ factors.transpose(0, 2, 1)
    packed = systems[:, *np.triu_indices(6)].T.copy()
    with chosen.active():
        solved, inverse = map(
            CPU.get, chosen.solve_and_invert(*map(chosen.put, (packed, right.copy())))
        )
    np.testing.assert_allclose(normal.unpacked(inverse), np.linalg.inv(systems), atol=1e-12)
    np.testing.assert_allclose(np.einsum("ijk,ki->ji", systems, solved), right, atol=1e-12)


def test_a_fit_of_version_0_2_projects_as_it_did():
    field, result = climate(48, 3, 4), gpupca.load(FOLDER / "eof-gaps.nc")
    gappy_field = field.where(np.arange(field.size).reshape(field.shape) % 7 != 0)
    then = [[-2.0973, 0.23637], [-0.23511, -0.96886], [1.11722, 1.24619], [1.62621, -0.9952]]
    np.testing.assert_allclose(result.project(gappy_field), then, atol=1e-4)
    assert result.eigenvalue_errors.isnull().all()


def test_a_saved_fit_with_known_terms_projects_to_its_pcs():
    result = gpupca.load(FOLDER / "eof-gap-errors.nc")
    np.testing.assert_allclose(result.project(GAPPY), result.pcs, atol=1e-4)
