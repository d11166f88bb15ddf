"""Time axes with missing values."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

import gpupca
from gpupca.errors import InputError
from tests.helpers import climate

# Unevenly spaced, so that a trend in the positions is not one in time.
FIELD = climate(60, 4, 5).isel(time=np.r_[:30, 48:60])
DAYS = (FIELD.time.values - np.datetime64("1980-01-01")) // np.timedelta64(1, "D")


def write(path, times, maps, dtype="f8", fill=None):
    """Only the first `times` dates and the first `maps` maps reach the file."""
    with netCDF4.Dataset(path, "w") as file:
        for dim, size in FIELD.sizes.items():
            file.createDimension(dim, size)
        time = file.createVariable("time", dtype, "time", fill_value=fill)
        time.units = "days since 1980-01-01"
        time[:times] = DAYS[:times]
        file.createVariable("sst", "f4", FIELD.dims)[:maps] = FIELD.values[:maps]
    return path


def assert_like_its_first(data, times):
    found, expected = (
        gpupca.eof(gpupca.open_field(own).weighted("none").anomalies().detrend(), 2)
        for own in (data, FIELD[:times])
    )
    np.testing.assert_array_equal(found.pcs.time, expected.pcs.time)
    np.testing.assert_allclose(found.variances, expected.variances, 1e-5)


@pytest.mark.parametrize(("dtype", "fill"), [("f8", None), ("i4", None), ("i4", -999)])
@pytest.mark.parametrize(("times", "maps"), [(41, 42), (38, 38)])
def test_an_interrupted_run_keeps_its_dates(times, maps, dtype, fill, tmp_path):
    assert_like_its_first(write(tmp_path / "x.nc", times, maps, dtype, fill), times)


def without_date(field, position):
    return field.assign_coords(time=field.time.where(np.arange(len(field)) != position).values)


def test_in_memory_on_dask_and_among_several_files(tmp_path):
    broken = without_date(FIELD, 41)
    assert_like_its_first(broken, 41)
    assert_like_its_first(broken.chunk(time=(30, 11, 1)), 41)
    without_date(FIELD[:21], 20).to_netcdf(tmp_path / "a.nc")
    FIELD[20:].to_netcdf(tmp_path / "b.nc")
    assert_like_its_first(str(tmp_path / "*.nc"), 42)


def test_the_bounds_still_date_a_mean(tmp_path):
    starts = FIELD.time.values
    ends = (starts.astype("M8[M]") + 1).astype(starts.dtype)
    data = without_date(FIELD.assign_coords(time=ends), 41).to_dataset()
    data["time_bnds"] = xr.Variable(("time", "bnds"), np.stack([starts, ends], axis=1))
    months = gpupca.eof(data, 1).pcs.time.dt.month
    np.testing.assert_array_equal(months, FIELD.time.dt.month[:41])


def test_data_that_has_no_place_in_time_is_refused(tmp_path):
    with pytest.raises(InputError, match="time axis time has no value at index 7"):
        gpupca.open_field(without_date(FIELD, 7))
    with pytest.raises(InputError, match=r"index 30 \(12 of 42"):
        gpupca.open_field(write(tmp_path / "x.nc", 30, 42))
