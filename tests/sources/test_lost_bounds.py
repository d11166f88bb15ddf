"""A DataArray of means that are stamped with the end of their periods is dated like its file."""

import numpy as np
import pytest
import xarray as xr

import gpupca


def write(path, edges, stamps=None, **settings):
    values = np.random.default_rng(0).normal(size=(len(edges) - 1, 3))
    time = xr.Variable("time", edges[1:] if stamps is None else stamps, {"bounds": "time_bnds"})
    time.encoding = {"units": "hours since 2000-01-01"}
    bounds = ("time", "two"), np.c_[edges[:-1], edges[1:]]
    data = xr.Dataset({"ts": (("time", "x"), values), "time_bnds": bounds}, {"time": time})
    data.to_netcdf(path, **settings)
    return path


def dates(data):
    return gpupca.open_field(data).to_xarray().time.values.tolist()


def middles(edges):
    return (edges[:-1] + (edges[1:] - edges[:-1]) / 2).tolist()


def edges_of(step="MS", calendar="noleap"):
    return xr.date_range(
        "2000-01", periods=25, freq=step, calendar=calendar, use_cftime=True
    ).values


@pytest.mark.parametrize("step", ["MS", "YS", "6h"])
@pytest.mark.parametrize("calendar", ["noleap", "standard"])
def test_it_has_the_dates_of_its_file(tmp_path, step, calendar):
    path = write(tmp_path / "run.nc", edges_of(step, calendar))
    with xr.open_dataset(path) as whole:
        expected = gpupca.open_field(path).samples.clock.values
        for part in (whole.ts, whole[["ts"]]):
            assert np.array_equal(gpupca.open_field(part).samples.clock.values, expected)
        assert np.array_equal(
            gpupca.open_field(2 * whole.ts[5:]).samples.clock.values, expected[5:]
        )


def test_joined_files_have_the_right_winter(tmp_path):
    edges = edges_of()
    paths = [write(tmp_path / "1.nc", edges[:13]), write(tmp_path / "2.nc", edges[12:])]
    with xr.open_mfdataset(paths, data_vars="all") as joined:
        assert dates(joined.ts) == middles(edges)
        winter = gpupca.open_field(joined.ts).season("DJF").to_xarray()
        np.testing.assert_allclose(winter[0], joined.ts[11:14].mean("time"))


def test_stamps_that_the_user_has_mended_stay(tmp_path):
    edges = edges_of()
    array = xr.load_dataset(write(tmp_path / "run.nc", edges)).ts
    mended = array.assign_coords(time=array.time.copy(data=edges[:-1]))
    for data in (mended, array.resample(time="YS").mean()):
        assert dates(data) == data.time.values.tolist()


def test_stamps_at_the_start_stay(tmp_path):
    edges = edges_of()
    path = write(tmp_path / "run.nc", edges, stamps=edges[:-1])
    assert dates(xr.load_dataset(path).ts) == edges[:-1].tolist()


def test_an_array_outlives_its_file(tmp_path):
    edges, path = edges_of(), tmp_path / "run.nc"
    array = xr.load_dataset(write(path, edges, format="NETCDF3_CLASSIC")).ts
    assert dates(array) == middles(edges)
    path.write_text("something else")
    assert dates(array) == edges[1:].tolist()
    path.unlink()
    assert dates(array) == edges[1:].tolist()
