"""Forecasts are dated by start plus lead."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gpupca
from gpupca import GpupcaError, open_field

DATES = pd.date_range("2001-01", periods=96, freq="MS")
CYCLE = 9 * np.cos(np.arange(96) * np.pi / 6)[:, None] + 0.1 * np.arange(96)[:, None]
TRUTH = np.random.default_rng(3).normal(size=(96, 7)) + CYCLE * np.linspace(1, 2, 7)
TARGETS = np.arange(0, 90, 3)[:, None] + np.arange(5)
"""Quarterly starts by five monthly leads."""


def hindcasts(lead="lead", values=range(5), units="months", start="init"):
    coords = {start: DATES[TARGETS[:, 0]], lead: (lead, list(values), {"units": units})}
    return xr.DataArray(TRUTH[TARGETS], coords, (start, lead, "station"), "v")


def prepared_spectrum(rows):
    """Of anomalies, then detrended, for these rows of the truth."""
    frame, days = pd.DataFrame(TRUTH[rows]), (DATES[rows] - DATES[0]).days
    anomalies = (frame - frame.groupby(rows % 12).transform("mean")).to_numpy()
    line = np.vander(days, 2)
    left = anomalies - line @ np.linalg.lstsq(line, anomalies)[0]
    return np.linalg.svd(left, compute_uv=False)[:3] ** 2 / (len(rows) - 1)


@pytest.mark.parametrize(
    "data",
    [
        hindcasts(),
        hindcasts().transpose("station", "lead", "init"),
        hindcasts("forecastMonth", range(1, 6), "1", "forecast_reference_time"),
        hindcasts(units="").assign_coords(time=(("init", "lead"), DATES.values[TARGETS])),
    ],
)
def test_steps_use_the_valid_dates(data):
    result = gpupca.eof(open_field(data).anomalies().detrend(), 3)
    np.testing.assert_allclose(result.eigenvalues, prepared_spectrum(TARGETS.ravel()))


def test_members_and_selected_leads_keep_their_dates():
    field = open_field(hindcasts().expand_dims(member=2))
    assert field.samples.dims == ("init", "lead", "member")
    assert (field.samples.dates.months - 12 * 2001 == TARGETS.repeat(2)).all()
    one = gpupca.eof(open_field(hindcasts()).select(lead=2).anomalies().detrend(), 3)
    np.testing.assert_allclose(one.eigenvalues, prepared_spectrum(TARGETS[:, 2]))


def test_starts_in_whole_years_and_leads_in_half_months():
    decadal = hindcasts(values=range(1, 6), units="years").assign_coords(init=range(1960, 1990))
    assert open_field(decadal).samples.dates.describe(6) == "1963-01-01"
    halves = hindcasts(values=np.arange(5) + 0.5)
    assert open_field(halves).samples.dates.describe(1) == "2001-02-15"


def test_a_saved_result_keeps_the_dates(tmp_path):
    data = hindcasts()
    field = open_field(data).anomalies(base=(2001, 2003)).detrend().select(time=(2005, None))
    result = gpupca.eof(field, 7)
    result.save(tmp_path / "out.nc")
    loaded = gpupca.load(tmp_path / "out.nc")
    np.testing.assert_allclose(loaded.reconstruct(), data[16:], atol=1e-8)
    assert (loaded.pcs.valid_time == DATES.values[TARGETS[16:]]).all()
    observed = loaded.project(xr.DataArray(TRUTH, {"time": DATES}, ("time", "station")))
    np.testing.assert_allclose(observed.values[TARGETS[16:]], result.pcs, atol=1e-8)


def test_a_season_is_of_one_lead_s_valid_dates():
    coords = {"init": DATES[:-2], "lead": ("lead", [1, 2], {"units": "months"})}
    values = np.stack([TRUTH[1:-1], TRUTH[2:]], axis=1)
    field = open_field(xr.DataArray(values, coords, ("init", "lead", "station")))
    with pytest.raises(GpupcaError, match="select one lead"):
        field.season("JJA")
    summers = gpupca.eof(field.select(lead=2).season("JJA"), 7).reconstruct()
    np.testing.assert_allclose(summers, TRUTH.reshape(8, 12, 7)[:, 5:8].mean(axis=1))


def test_leads_without_a_unit_are_samples_without_dates():
    field = open_field(hindcasts(units=""))
    assert gpupca.eof(field, 2).pcs.shape == (30, 5, 2)
    with pytest.raises(GpupcaError, match="leads units"):
        field.anomalies()


def daily(starts, steps):
    """In cfgrib's layout."""
    start = pd.Timestamp("2020-02-27") + pd.to_timedelta(starts, "D")
    coords = {
        "time": ("time", start, {"standard_name": "forecast_reference_time"}),
        "step": ("step", pd.to_timedelta(steps, "h"), {"standard_name": "forecast_period"}),
        "lat": [10.0, 20.0],
        "lon": [0.0, 5.0, 10.0],
    }
    values = np.random.default_rng(0).normal(size=(len(starts), len(steps), 2, 3))
    data = xr.DataArray(values, coords, tuple(coords), "v")
    return data.assign_coords(valid_time=data.time + data.step)


@pytest.mark.parametrize("steps", [[0, 6, 12, 18], [0, 24, 48, 72]])
@pytest.mark.parametrize("by", [["time"], ["step"], ["time", "step"]])
@pytest.mark.parametrize("valid_times", [True, False])
def test_files_for_each_start_or_step(steps, by, valid_times, tmp_path):
    data = daily([0, 1, 2], steps)
    data = data if valid_times else data.drop_vars("valid_time")
    for place in np.ndindex(*(data.sizes[dim] for dim in by)):
        piece = data.isel(dict(zip(by, place, strict=True)))
        hours = {"step": {"units": "hours"}}
        piece.to_netcdf(tmp_path / f"{place[::-1]}.nc", encoding=hours)
    ours, whole = (gpupca.eof(open_field(source).detrend(), 3) for source in (tmp_path, data))
    assert ours.pcs.shape == ((3, 4, 3) if steps[1] == 24 else (12, 3))
    np.testing.assert_allclose(ours.pcs.values.ravel(), whole.pcs.values.ravel(), atol=1e-9)
    assert (ours.pcs.valid_time.values.ravel() == whole.pcs.valid_time.values.ravel()).all()


def write_message(eccodes, stream, date, step):
    message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
    eccodes.codes_set_key_vals(message, {"dataDate": date, "dataTime": 0, "step": step})
    size = eccodes.codes_get_size(message, "values")
    eccodes.codes_set_values(message, np.random.default_rng(date + step).normal(size=size))
    eccodes.codes_write(message, stream)
    eccodes.codes_release(message)


def test_one_grib_file_for_each_step(tmp_path):
    pytest.importorskip("cfgrib")
    eccodes = pytest.importorskip("eccodes")
    for step in range(0, 72, 12):
        with (tmp_path / f"{100 - step}.grib").open("wb") as stream:
            write_message(eccodes, stream, 20200228, step)
    pcs = gpupca.eof(str(tmp_path / "*.grib"), 2).pcs
    assert (pcs.valid_time == pd.date_range("2020-02-28", periods=6, freq="12h")).all()


def test_the_trend_of_forecasts_is_the_truth_s():
    trend = gpupca.eof(hindcasts(), 7).trend_map(draws=100).values
    np.testing.assert_allclose(trend, 1.2 * np.linspace(1, 2, 7), atol=0.2)


def test_grib_files_of_several_starts_become_a_table(tmp_path):
    pytest.importorskip("cfgrib")
    eccodes = pytest.importorskip("eccodes")
    for date in (20200228, 20200229):
        with (tmp_path / f"{date}.grib").open("wb") as stream:
            for step in (0, 24, 48):
                write_message(eccodes, stream, date, step)
    pcs = gpupca.eof(tmp_path, 2).pcs
    assert pcs.dims == ("time", "step", "mode")
    assert pcs.valid_time.dt.day.values.tolist() == [[28, 29, 1], [29, 1, 2]]
