"""Dates in a model's calendar are saved as numbers, without a Python object for each."""

import cftime
import numpy as np
import pytest
import xarray as xr

import gpupca

TIMES = 800
AXES = {
    "daily means": ("days since 1850-01-01", np.arange(TIMES) + 0.5),
    "hours in days": ("days since 1850-1-1 06:00", 60_000 + np.arange(TIMES) / 24),
    "a control run": ("hours since 0001-01-01", np.arange(TIMES) * 120),
}
ROUGH = "days since 0001-01-01", 730_000 + np.arange(TIMES) / 7
"""No whole seconds, so the dates are kept to their microsecond in another way."""


def write(path, calendar, units, numbers):
    values = np.random.default_rng(0).normal(size=(TIMES, 5))
    time = ("time", numbers, {"units": units, "calendar": calendar})
    xr.DataArray(values, {"time": time}, ["time", "cell"], "x").to_netcdf(path)
    return path


@pytest.mark.parametrize("calendar", ["noleap", "360_day", "all_leap"])
@pytest.mark.parametrize("axis", [*AXES.values(), ROUGH], ids=[*AXES, "rough"])
def test_the_saved_dates_are_those_of_the_input(axis, calendar, tmp_path):
    path = write(tmp_path / "in.nc", calendar, *axis)
    gpupca.eof(path, 2).save(tmp_path / "out.nc")
    expected = cftime.num2date(axis[1], axis[0], calendar)
    stored = xr.load_dataset(tmp_path / "out.nc", decode_times=False).time
    assert stored.standard_name == "time" and stored.units.split()[0] == axis[0].split()[0]
    assert (cftime.num2date(stored.values, stored.units, stored.calendar) == expected).all()
    assert (gpupca.load(tmp_path / "out.nc").pcs.time.values == expected).all()


@pytest.mark.parametrize("months", [None, "DJF"])
def test_saving_and_loading_make_only_the_first_and_last_dates(months, tmp_path, monkeypatch):
    field = gpupca.open_field(write(tmp_path / "in.nc", "noleap", *AXES["daily means"]))
    result = gpupca.eof(field.select(month=months) if months else field, 2)
    sizes, num2date = [], cftime.num2date

    def counting(numbers, *arguments, **options):
        sizes.append(np.size(numbers))
        return num2date(numbers, *arguments, **options)

    monkeypatch.setattr(cftime, "num2date", counting)
    result.save(tmp_path / "out.nc")
    gpupca.load(tmp_path / "out.nc").save(tmp_path / "again.nc")
    assert max(sizes) == 2
    xr.testing.assert_identical(gpupca.load(tmp_path / "again.nc").pcs, result.pcs)
