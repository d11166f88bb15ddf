"""The recipes of docs/indices.md as they are written there, against xarray and NumPy in float64."""

from contextlib import chdir
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gpupca
from gpupca.cli import main
from tests.helpers import coslat, oracle
from tests.results.test_projection import anomalies
from tests.test_docs import run_page

pytest.importorskip("sklearn")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The names that the page's Python leaves, and the folder with the files of its commands."""
    folder, names = tmp_path_factory.mktemp("recipes"), {}
    with chdir(folder):
        run_page("docs/indices.md", lambda *words: (main(words), "", ""), names)
    return SimpleNamespace(**names, folder=folder)


def leading(values, modes):
    """The variance fractions, patterns and standardized PCs of samples x anything."""
    values = np.asarray(values).reshape(len(values), -1)
    variances, patterns, total = oracle(values)
    patterns = np.nan_to_num(patterns[:modes])
    scores = np.nan_to_num(values - values.mean(axis=0)) @ patterns.T
    return variances[:modes] / total, patterns, scores / np.sqrt(variances[:modes])


def same_but_for_sign(found, expected):
    found = np.reshape(np.asarray(found), np.shape(expected))
    np.testing.assert_allclose(found * np.sign((found * expected).sum(axis=0)), expected, atol=2e-3)


def without_fit(field, terms):
    values = field.values.reshape(len(field), -1).astype(float)
    return field.copy(data=(values - terms @ (np.linalg.pinv(terms) @ values)).reshape(field.shape))


def without_harmonics(field):
    years = (field.time.dt.dayofyear - 1) / field.time.dt.days_in_year
    angles = 2 * np.pi * np.outer(years, [1, 2, 3])
    return without_fit(field, np.column_stack([years * 0 + 1, np.cos(angles), np.sin(angles)]))


def detrended(field):
    years = field.time.dt.decimal_year.values
    return without_fit(field, np.vander(years - years.mean(), 2))


def table(page, name):
    return pd.read_csv(page.folder / name, index_col=0)


def test_the_pdo(page):
    field = anomalies(page.sst)
    field = (field - field.weighted(coslat(field) ** 2).mean(["lat", "lon"])).sel(
        lat=slice(20, 70), lon=slice(110, 260)
    )
    fractions, _, index = leading(field * coslat(field), 1)
    np.testing.assert_allclose(page.pdo.variance_fraction, fractions, 1e-4)
    same_but_for_sign(page.index, index)
    np.testing.assert_allclose(table(page, "pdo.csv"), page.index, atol=1e-4)


def test_the_pdo_of_cobe(real_data):
    field = gpupca.open_field(real_data / "grid/cobe2_global_5deg.nc").anomalies()
    pdo = gpupca.eof(field.remove_mean("space").select(lat=(20, 70), lon=(110, 260)), 1)
    index = pdo.anchored(lat=40, lon=180, sign=-1).index()[:, 0]
    published = pd.read_csv(real_data / "ref/indices/pdo.csv").set_index(["Year", "Month"]).PDO
    ours = pd.Series(index.values, [index.time.dt.year.values, index.time.dt.month.values])
    assert float(pdo.variance_fraction[0]) == pytest.approx(0.271, abs=1e-3)
    assert ours.rename_axis(published.index.names).corr(published) == pytest.approx(0.93, abs=5e-3)


def atlantic(page):
    height = page.daily.z500.assign_coords(lon=(page.daily.lon + 180) % 360 - 180).sortby("lon")
    return height.sel(lat=slice(20, 80), lon=slice(-90, 40))


def test_the_daily_nao(page):
    height = atlantic(page)
    monthly = anomalies(height.resample(time="MS").mean()) * coslat(height)
    pattern = leading(monthly, 1)[1].T
    days = (without_harmonics(height) * coslat(height)).values.reshape(len(height), -1) @ pattern
    deviation = (monthly.values.reshape(len(monthly), -1) @ pattern).std(ddof=1)
    written = table(page, "nao.csv")
    assert abs(abs(written.values) - abs(days / deviation)).max() < 0.02
    assert written.index[-1] == "1998-12-31"
    np.testing.assert_allclose(page.nao.index(page.days), written, atol=1e-4)


def test_model_evaluation(page):
    model = xr.load_dataarray(page.folder / "model_a.nc")
    # Each of the model's cells covers two of the observed ones.
    model = model.isel(lat=np.arange(page.sst.lat.size) // 2).assign_coords(lat=page.sst.lat)
    observed = detrended(anomalies(page.sst))
    model = detrended(anomalies(model)).where(observed[0].drop_vars("time").notnull())
    areas = coslat(model) ** 2
    pattern = (
        observed[0]
        .drop_vars("time")
        .copy(data=leading(observed * areas**0.5, 1)[1].reshape(model.shape[1:]))
    )
    projection = (model * areas**0.5 * pattern).sum(["lat", "lon"])
    fraction = projection.var() / (model.var("time") * areas).sum()
    correlation = xr.corr(xr.cov(model, projection, "time"), pattern / areas**0.5, weights=areas)
    written = table(page, "model_a.csv")
    for found in (page.found, written):
        assert np.asarray(found.variance_fraction)[0] == pytest.approx(float(fraction), 1e-3)
        assert np.asarray(found.pattern_correlation)[0] == pytest.approx(float(correlation), 1e-3)


def test_common_eofs(page):
    models = [anomalies(xr.load_dataarray(page.folder / f"model_{m}.nc")) for m in "ab"]
    fractions = leading(np.vstack([model * coslat(model) for model in models]), 2)[0]
    for found in (page.common, gpupca.load(page.folder / "common.nc")):
        np.testing.assert_allclose(found.variance_fraction, fractions, 1e-4)


def test_the_mjo(page):
    bands = []
    for name in ("olr", "u850", "u200"):
        field = without_harmonics(page.daily[name].sel(lat=slice(-15, 15)))
        field = (field - field.rolling(time=120).mean().shift(time=1))[120:]
        band = field.weighted(coslat(field) ** 2).mean("lat")
        bands.append(band / band.var("time").sum() ** 0.5)
    fractions, _, rmm = leading(np.hstack(bands), 2)
    np.testing.assert_allclose(page.mjo.variance_fraction, fractions, 1e-3)
    assert (abs((table(page, "rmm.csv").values * rmm).mean(axis=0)) > 0.998).all()
    np.testing.assert_allclose(page.latest, page.rmm[-245:], atol=1e-4)


def test_weather_regimes(page):
    days = without_harmonics(atlantic(page))
    days = days[days.time.dt.season == "DJF"]
    weights = coslat(days).broadcast_like(days[0]).values.ravel()
    patterns = leading(days * coslat(days), 14)[1]
    values = (days - days.mean("time")).values.reshape(len(days), -1)
    composites = np.array([values[page.regime_of_day == k].mean(axis=0) for k in range(4)])
    expected = (composites * weights) @ patterns.T @ patterns / weights
    np.testing.assert_allclose(page.regimes.values.reshape(4, -1), expected, atol=0.02)


def test_a_global_regression(page):
    field = anomalies(page.sst)
    pc = page.enso.pcs[:, 0].astype(float)
    expected = xr.cov(field, pc, "time") / pc.std(ddof=1)
    written = xr.load_dataset(page.folder / "teleconnections.nc")
    for found in (page.tested.values, written.regression):
        np.testing.assert_allclose(found[0], expected, atol=1e-4)
    np.testing.assert_allclose(written.regression_p_value, page.tested.p_value, atol=2e-3)
    correlation = abs(xr.corr(field, pc, "time")).values
    significant = page.significant[0].notnull().values
    assert significant[correlation > 0.5].all() and not significant[correlation < 0.05].any()


def test_a_large_ensemble(page):
    members = xr.concat(map(xr.load_dataarray, sorted(page.folder.glob("member_*.nc"))), "member")
    internal = members.astype(float) - members.astype(float).mean("member")
    expected = gpupca.lfca(internal.transpose("time", ...), cutoff=120, pca_modes=10)
    for found in (page.slow, gpupca.load(page.folder / "slow.nc")):
        np.testing.assert_allclose(found.ratios, expected.ratios, atol=1e-3)


def test_a_hindcast(page):
    hindcast = page.hindcast.astype(float).sel(lat=page.enso.eofs.lat, lon=page.enso.eofs.lon)
    weighted = (hindcast - hindcast.mean("init")) * coslat(hindcast)
    projection = (weighted * page.enso.eofs[0]).sum(["lat", "lon"])
    np.testing.assert_allclose(
        page.forecasts[..., 0], projection / page.enso.pcs.std(ddof=1), atol=1e-3
    )
    # The stand-in is the truth with a drift.
    assert page.skill.sizes["lead"] == 6 and (page.skill > 0.999).all()
