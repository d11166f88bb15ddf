"""Scalings, maps, anchors, compression, and trend and index maps."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import gpupca
from gpupca import GpupcaError
from tests.helpers import climate, matrix_with


@pytest.fixture(scope="module")
def field():
    return climate(96, dtype="f8", land=False).where(lambda f: (f.lat < 50) | (f.lon > 60))


@pytest.fixture(scope="module")
def fit(field):
    return gpupca.eof(field, 5)


def close(ours, theirs, tolerance=1e-6):
    if isinstance(theirs, xr.DataArray):
        theirs = theirs.transpose(*ours.dims)
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("standardized", [False, True])
@pytest.mark.parametrize(
    ("scaling", "length", "variance", "correlation"),
    [("unit", 0, 1, 0.5), ("sqrt", 0.5, 2, 0), ("inverse", -0.5, 0, 1)],
)
def test_the_table_of_variances_and_correlations(
    scaling, length, variance, correlation, standardized
):
    data = matrix_with([30, 20, 9, 5, 2], 40, 5) + 7
    field = gpupca.open_field(data)
    result = gpupca.eof(field.standardize() if standardized else field, 4)
    eofs, pcs = (part.values for part in result.scaled(scaling))
    values = result.variances
    data = (data - data.mean(axis=0)) / (data.std(axis=0, ddof=1) if standardized else 1)
    close(np.linalg.norm(eofs, axis=1), values**length)
    close(pcs, data @ eofs.T)
    close(pcs.mean(axis=0), 0)
    close(pcs.var(axis=0, ddof=1), values**variance)
    expected = eofs * values[:, None] ** correlation / data.std(axis=0, ddof=1)
    close(np.corrcoef(pcs.T, data.T)[:4, 4:], expected)
    close(result.correlation_maps(), expected)


@pytest.mark.parametrize("scaling", ["unit", "sqrt", "inverse", "max"])
def test_amplitudes_give_the_data_back(fit, scaling):
    eofs, pcs = fit.scaled(scaling, [2, 4], pcs="amplitudes")
    close(xr.dot(pcs, eofs), xr.dot(fit.pcs, fit.eofs.sel(mode=[2, 4])))
    assert list(eofs.mode) == list(pcs.mode) == [2, 4]
    close(fit.scaled("max").eofs.max(["lat", "lon"]), 1)


@pytest.mark.parametrize("method", [None, "varimax", "promax"])
@pytest.mark.parametrize("standardize", [False, True])
def test_maps_are_statistics_of_the_data(field, method, standardize):
    opened = gpupca.open_field(field).anomalies()
    result = gpupca.eof(opened.standardize() if standardize else opened, 4)
    result = gpupca.rotate(result, 4, method) if method else result
    data = field.groupby("time.month") - field.groupby("time.month").mean()
    close(result.correlation_maps(), xr.corr(data, result.pcs, "time"))
    regression = xr.cov(data, result.pcs, "time") / result.pcs.std("time", ddof=1)
    close(result.regression_maps(), regression)
    assert result.regression_maps().units == "K"
    values, pcs = data.fillna(0).values.reshape(96, -1), result.scores[:, [0, 2]]
    explained = (pcs @ np.linalg.lstsq(pcs, values)[0]).var(axis=0).reshape(data.shape[1:])
    close(result.local_variance([1, 3]), explained / data.var("time"))


def test_maps_match_published_ones(real_data):
    folder = real_data / "ref" / "eofs"
    data = np.load(folder / "sst.npy")
    result = gpupca.eof(np.where(abs(data) > 1e10, np.nan, data), 3)
    for ours, name in ((result.correlation_maps(), "cor"), (result.regression_maps(), "cov")):
        theirs = np.load(folder / f"eofs{name}.equal.npy")[:3]
        close(abs(ours).values, np.where(ours.isnull(), np.nan, abs(theirs)), 1e-4)


def test_cells_without_weight_or_variance():
    data = matrix_with([5, 3, 1], 20, 6)
    data[:, 1] = 4
    result = gpupca.eof(gpupca.open_field(data).weighted(np.array([0, 1, 1, 1, 1, 1.0])), 2)
    assert result.regression_maps()[:, 0].isnull().all()
    assert (result.regression_maps()[:, 1] == 0).all()
    assert result.correlation_maps().isnull().all("mode").values.tolist() == [1, 1, 0, 0, 0, 0]


def test_complex_maps():
    data = matrix_with([9, 5, 2, 1], 30, 8, complex)
    result = gpupca.rotate(gpupca.eof(data, 3), 3, "promax").anchored(dim_1=2)
    pcs = result.scores / result.scores.std(axis=0, ddof=1)
    close(result.regression_maps(), pcs.conj().T @ data / 29)
    close(np.angle(result.patterns[:, 2]), 0)
    fitted = pcs @ np.linalg.lstsq(pcs, data)[0]
    close(result.local_variance(), fitted.var(axis=0) / data.var(axis=0))


@given(st.floats(-85, 40), st.floats(-360, 360), st.sampled_from([1, -1]))
def test_anchor_to_a_point(fit, lat, lon, sign):
    anchored = fit.anchored(lat=lat, lon=lon, sign=sign)
    y, x = np.radians(fit.eofs.lat), np.radians(fit.eofs.lon - lon)
    nearness = np.sin(y) * np.sin(np.radians(lat)) + np.cos(y) * np.cos(np.radians(lat)) * np.cos(x)
    nearest = anchored.eofs.where(nearness > nearness.max() - 1e-12)
    assert (sign * nearest > 0).all("mode").any()
    close(anchored.scores @ anchored.patterns, fit.scores @ fit.patterns)


def test_anchor_survives_saving_and_projection(field, fit, tmp_path):
    fit.anchored(lat=-36, lon=90, modes=[2], sign=-1).save(tmp_path / "a.nc")
    loaded = gpupca.load(tmp_path / "a.nc")
    assert loaded.eofs.sel(mode=2).sel(lat=-36, lon=90, method="nearest") < 0
    close(loaded.eofs[0], fit.eofs[0])
    close(loaded.project(field), loaded.pcs)


def test_anchor_to_a_reference_on_another_grid(fit):
    signs = xr.DataArray([-1, 1, -1, -1, 1], dims="mode")
    reference = (fit.eofs * signs).sel(lat=slice(-60, 60)).isel(lat=slice(None, None, -1))
    reference = reference.assign_coords(lon=(reference.lon + 180) % 360 - 180).sortby("lon")
    close(fit.anchored(reference).eofs, fit.eofs * signs)
    close(fit.anchored(fit.turned(signs.values)).eofs, fit.eofs * signs)
    close(fit.anchored(-fit.eofs[0].values, modes=1).eofs[0], -fit.eofs[0])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda r: r.anchored(lat=80, lon=20), "masked"),
        (lambda r: r.anchored(lat="north", lon=20), "must be a number"),
        (lambda r: r.anchored(depth=5), "no coordinate 'depth'"),
        (lambda r: r.anchored(), "either"),
        (lambda r: r.anchored(np.ones(3)), "shape"),
        (lambda r: r.scaled("half"), "one of"),
        (lambda r: r.regression_maps(6), "fit again with more modes"),
        (lambda r: r.local_variance(0), "at least one"),
        (lambda r: r.correlation_with(np.arange(50.0)), "same length"),
        (lambda r: r.correlation_with(np.ones(96)), "constant"),
        (lambda r: r.correlation_with(r.pcs), "an index has one"),
        (lambda r: r.correlation_with(r.pcs[::12, 0]), "same step"),
        (lambda r: r.trend_map(draws=10**9), "at most"),
    ],
)
def test_mistakes(fit, call, words):
    with pytest.raises(GpupcaError, match=words):
        call(fit)


def test_a_point_outside_the_domain_is_refused(field):
    result = gpupca.eof(field.sel(lat=slice(-40, 40), lon=slice(100, 200)), 2)
    with pytest.raises(GpupcaError, match="outside"):
        result.anchored(lat=0, lon=-30)


def test_a_mode_without_variance_is_not_divided_by():
    with pytest.raises(GpupcaError, match="first 2 modes"):
        gpupca.eof(matrix_with([3, 1], 20, 6), 4).scaled("inverse")


def test_compression():
    result = gpupca.eof(np.random.default_rng(0).normal(size=(100, 50, 30)), 10)
    assert result.compression == (150_000, 16_010)
    assert result.summary()["compression_ratio"] == pytest.approx(150_000 / 16_010)
    assert result.truncated(5).compression.stored == 8005


def test_trend_and_index_maps_are_those_of_the_reconstruction(field, fit, device):
    filtered = fit.reconstruct(4)
    years = (field.time - field.time[0]) / np.timedelta64(1, "D") / 365.2425
    trend = fit.trend_map(4)
    close(trend.values, xr.cov(filtered, years, "time") / years.var(ddof=1))
    assert trend.values.units == "K year-1"
    index = field[10:80, 3, 3].drop_vars(["lat", "lon"]).where(lambda i: i.time.dt.month != 5)
    stamped = index.assign_coords(time=index.time + np.timedelta64(14, "D"))
    found = fit.correlation_with(stamped, 4, filtered=True)
    close(found.values, xr.corr(filtered, index, "time"))
    close(fit.regression_on(index, 4).values, xr.cov(filtered, index, "time") / index.std(ddof=1))
    assert found.field_p_value < 0.05 and found.p_value.isnull().equals(found.values.isnull())
    clear = abs(abs(found.values) / found.limit - 1) > 0.15
    assert ((abs(found.values) > found.limit) == (found.p_value < 0.05)).where(clear, True).all()


def test_a_monthly_index_follows_the_results_season(field):
    result = gpupca.eof(gpupca.open_field(climate(180)).season("DJF"), 3)
    monthly = pd.Series(np.random.default_rng(0).normal(size=180), climate(180).time.values)
    winters = monthly.rolling(3, center=True).mean()[result.pcs.time.values]
    close(result.correlation_with(monthly).values, result.correlation_with(winters.values).values)
    by_year = winters.set_axis(winters.index.year)
    close(result.correlation_with(monthly).values, result.correlation_with(by_year).values)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y-%m", "%Y%m", "%Y%m%d"])
def test_an_index_in_a_spreadsheet_export(fit, tmp_path, form):
    series = fit.pcs[:, 1].to_series()
    series.set_axis(series.index.strftime(form))[::-1].to_csv(
        tmp_path / "i.csv", encoding="utf-8-sig", lineterminator="\r\n"
    )
    close(fit.correlation_with(tmp_path / "i.csv").values, fit.correlation_with(series).values)


def test_an_index_by_year_and_month_with_missing_values(fit, tmp_path):
    series, path = fit.pcs[:, 1].to_series().copy(), tmp_path / "i.csv"
    series.iloc[5] = np.nan
    table = pd.DataFrame({"Year": series.index.year, "Month": series.index.month, "PDO": series})
    table.to_csv(path, index=False)
    close(fit.correlation_with(path).values, fit.correlation_with(series).values)
    table.to_csv(path, index=False, na_rep="-99.99")
    with pytest.raises(GpupcaError, match="code for a missing"):
        fit.correlation_with(path)


def test_red_noise_is_not_significant_and_a_trend_is():
    generator, shares = np.random.default_rng(0), []
    for seed in range(60):
        series = lfilter([1], [1, -0.7], generator.normal(size=(150, 5)), axis=0)[30:]
        result = gpupca.eof(series[:, :4] @ generator.normal(size=(4, 12)), 4)
        maps = result.trend_map(draws=200), result.correlation_with(series[:, 4], seed=seed)
        shares.append([(own.p_value < 0.05).mean() for own in maps])
    assert (abs(np.mean(shares, axis=0) - 0.05) < 0.035).all()
    series[:, 0] += 0.08 * np.arange(120)
    assert gpupca.eof(series, 5).trend_map().p_value[0] < 0.01
    with pytest.raises(GpupcaError, match="detrended"):
        gpupca.eof(gpupca.open_field(series).detrend(), 2).trend_map()


def test_maps_command(cli, field, tmp_path):
    both = xr.Dataset({"sst": field, "wind": (field[:, :6] ** 2).rename(lat="y")})
    both["wind"].attrs["units"] = "m s-1"
    result = gpupca.eof(gpupca.open_field(both, ["sst", "wind"]), 3)
    result.save(tmp_path / "r.nc")
    index = result.pcs[:, 0].drop_vars("mode").rename("nino")
    index.to_netcdf(tmp_path / "i.nc")
    words = ["--modes", "1,3", "--scaling", "sqrt", "--trend", "--index", tmp_path / "i.nc"]
    anchor = ["--anchor", "lat=-36,lon=90", "--negative"]
    assert cli("maps", tmp_path / "r.nc", "-o", tmp_path / "m.nc", *words, *anchor)[0] == 0
    maps, result = xr.load_dataset(tmp_path / "m.nc"), result.anchored(lat=-36, lon=90, sign=-1)
    assert list(maps.mode) == [1, 3] and maps.trend_wind.units == "m s-1 year-1"
    close(maps.regression_wind, result.regression_maps([1, 3]).wind)
    close(maps.pcs, result.scaled("sqrt", [1, 3]).pcs)
    close(maps.index_correlation_sst, result.correlation_with(index, [1, 3]).values.sst)
    status, _, error = cli("maps", tmp_path / "r.nc", "-o", tmp_path / "i.nc", *words)
    assert status == 1 and "overwrite the input" in error
    for words, message in [
        (["--anchor", "sign=1"], "no coordinate 'sign'"),
        (["--anchor", "lat=0", "--anchor-to", tmp_path / "r.nc"], "not allowed with"),
        (["--index-season", "DJF"], "--index, which was not given"),
    ]:
        status, _, error = cli("maps", tmp_path / "r.nc", "-o", tmp_path / "m.nc", *words)
        assert status and message in error
