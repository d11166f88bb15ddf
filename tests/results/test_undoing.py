"""A reconstruction of full rank is the input, or its name says why not."""

import numpy as np
import pytest
import xarray as xr

import gpupca


def record(seed=0, times=60):
    """Members and levels, a seasonal cycle, land, and latitudes from north to south."""
    axes = {
        "member": [1, 2],
        "time": xr.date_range("2001", periods=times, freq="MS", calendar="360_day"),
        "level": [850.0, 500.0],
        "lat": [60.0, 20.0, -20.0],
        "lon": [0.0, 90.0, 180.0, 270.0],
    }
    values = 280 + np.random.default_rng(seed).normal(size=(2, times, 2, 3, 4))
    values += 5 * np.cos(np.arange(times) * np.pi / 6)[:, None, None, None]
    values[..., 0, 0] = np.nan
    return xr.DataArray(values, axes, name="ta", attrs={"units": "K", "long_name": "temperature"})


def all_modes(field):
    return gpupca.eof(field, 1 - 1e-12, tol=1e-9)


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected.transpose(*found.dims), atol=1e-7)


@pytest.mark.parametrize("over", ["space", "lon", "level"])
def test_a_mean_over_cells_is_saved_and_put_back(over, split, tmp_path):
    data = record()
    for year in range(5):
        data[:, 12 * year : 12 * year + 12].to_netcdf(tmp_path / f"ta_{year}.nc")
    field = gpupca.open_field(str(tmp_path / "ta_*.nc")).anomalies().remove_mean(over).detrend()
    all_modes(field.select(lat=(0, 90), time=(2002, 2004))).save(tmp_path / "fit.nc")
    fit = gpupca.load(tmp_path / "fit.nc")
    assert_same(fit.reconstruct(), data[:, 12:48, :, :2])
    assert_same(fit.reconstruct(pcs=fit.pcs.isel(time=[7, 3])), data[:, [19, 15], :, :2])
    assert_same(fit.reconstruct(pcs=fit.pcs.isel(time=7, member=1)), data[1, 19, :, :2])
    assert fit.reconstruct().long_name == "temperature"


def test_standardizing_before_the_mean_is_undone_too(tmp_path):
    data = record() * xr.DataArray([1, 2, 3, 4], dims="lon")
    data.attrs["units"] = "K"
    field = gpupca.open_field(data.rename("ta")).anomalies().standardize().remove_mean()
    all_modes(field.select(lon=(180, 0), level=500)).save(tmp_path / "fit.nc")
    found = gpupca.load(tmp_path / "fit.nc").reconstruct()
    assert_same(found, data.sel(lon=[180, 270, 0], level=500))
    assert found.units == "K"


def test_some_of_the_members_and_dates_in_another_calendar_get_their_own_mean():
    data = record()
    fit = all_modes(gpupca.open_field(data).anomalies().remove_mean())
    pcs = fit.pcs.assign_coords(time=xr.date_range("2001", periods=60, freq="MS"))
    for members in (2, [2, 1]):
        assert_same(fit.reconstruct(pcs=pcs.sel(member=members)), data.sel(member=members))


def test_each_variable_gets_its_own_mean_through_later_means_in_time():
    first, second = record(), (3 * record(1)).isel(level=0, drop=True).rename("ps")
    field = gpupca.open_field([first, second]).remove_mean("space").resample("year")
    found = all_modes(field).reconstruct()
    for data in (first, second):
        assert_same(found[data.name], data.resample(time="YS").mean())


def test_other_scores_get_only_the_climatology_of_the_mean():
    data = record()
    fit = all_modes(gpupca.open_field(data).anomalies().remove_mean("space"))
    found = fit.reconstruct(pcs=0 * fit.pcs)
    climatology = data.groupby("time.month").mean(["time", "member"])
    assert_same(found.isel(member=0), climatology.sel(month=data.time.dt.month))
    assert found.long_name == "temperature (anomaly of the mean over lat and lon removed)"


def test_observed_values_come_back_beside_gaps_that_move():
    data = record().isel(member=0, level=0, drop=True)
    data[5, 1, 1] = data[40, 2, 3] = data[20] = np.nan
    found = gpupca.eof(gpupca.open_field(data).anomalies().remove_mean("space"), 10).reconstruct()
    assert abs(found - data).max() < 0.5


@pytest.mark.parametrize(
    ("steps", "note"),
    [
        (lambda f: f.remove_mean("member"), "mean over member removed"),
        (lambda f: f.anomalies().remove_mean(last=6), "mean of the last 6 removed"),
        (lambda f: f.remove_mean().mean("lon"), "mean over lat and lon removed; mean over lon"),
    ],
)
def test_the_name_lists_what_cannot_be_undone(steps, note, tmp_path):
    fit = gpupca.eof(steps(gpupca.open_field(record())), 2)
    fit.reconstruction().save(tmp_path / "maps.nc", "")
    for found in (fit.reconstruct(), xr.load_dataset(tmp_path / "maps.nc").ta):
        assert found.long_name == f"temperature ({note})"


def test_a_mean_that_only_workers_found_comes_back():
    distributed, data = pytest.importorskip("distributed"), record()
    from tests.engine.test_cluster import PRIVATE

    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **PRIVATE) as workers,
        distributed.Client(workers),
    ):
        fit = all_modes(gpupca.open_field(data.chunk(time=12)).anomalies().remove_mean("space"))
    assert_same(fit.reconstruct(), data)


def test_relatives_put_the_mean_back_too():
    field = gpupca.open_field(record().isel(member=0)).anomalies().remove_mean("space")
    assert abs(gpupca.lfca(field, 6, pca_modes=3).reconstruct().mean() - 280) < 1
