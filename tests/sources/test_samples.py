"""Which maps are samples, and their dates."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import gpupca
from gpupca import GpupcaError, open_field
from gpupca.sources.clock import decode_time

MONTHS = np.arange(30)
FIRSTS = pd.date_range("1991-01", periods=30, freq="MS")
NOLEAP_EDGES = np.cumsum([0] + [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] * 3)[:31] * 1.0


def maps(count=30, seed=0):
    values = np.random.default_rng(seed).normal(size=(count, 3, 4))
    times = pd.date_range("1991-01", periods=count, freq="MS")
    return xr.DataArray(values, {"time": times}, ("time", "y", "x"), "v")


def months_of(data):
    return (open_field(data).samples.dates.months - 12 * 1991).tolist()


def assert_is_matrix(data, expected, rtol=1e-8):
    """The field has these rows, in this order."""
    expected = np.asarray(expected).reshape(len(expected), -1)
    u, s, _ = np.linalg.svd(expected - expected.mean(axis=0), full_matrices=False)
    scores = gpupca.eof(data, 2).pcs.values.reshape(-1, 2)
    np.testing.assert_allclose(abs(scores), abs(u * s)[:, :2], atol=rtol * s[0])


@pytest.mark.parametrize(
    ("values", "attrs"),
    [
        (MONTHS * 30 + 15, {"units": "d since 1991/1/1", "calendar": "360d"}),
        (MONTHS * 720 + 9, {"units": "HRS after 1991-1", "calendar_type": "THIRTY_DAY_MONTHS"}),
        (NOLEAP_EDGES[:-1], {"units": "days since 01-JAN-1991 00:00", "calendar": "NO_LEAP"}),
        (NOLEAP_EDGES[:-1] + 1991 * 365, {"units": "day since 0-0-0", "calendar": "365"}),
        (NOLEAP_EDGES[1:] / 365 - 0.04, {"units": "common_years since 1991", "calendar": "noleap"}),
        ((FIRSTS - FIRSTS[0]).days * 1440, {"units": "min since 19910101", "calendar": "TAI"}),
        ((FIRSTS - FIRSTS[0]).days * 24, {"units": "h since 1991-01-01_00:00:00"}),
        (MONTHS + 0.5, {"units": "mon since 1991-01-01T00:00:00Z"}),
        (FIRSTS.strftime("%Y%m%d06").astype(int), {"units": "YYYYMMDDHH"}),
        (FIRSTS.strftime("%Y%m").astype(int), {}),
        (np.round(1991 + MONTHS / 12, 2), {"units": "decimal year"}),
        (np.float32(1991 + (MONTHS + 0.5) / 12), {"units": "year A.D."}),
        (list(FIRSTS.strftime("%Y-%m")), {}),
        (list(FIRSTS.strftime("%d %b %Y")), {}),
        (np.array(list(FIRSTS.strftime("%Y%m%dT%H%M%SZ")), "S16"), {}),
    ],
)
def test_spellings_of_dates(values, attrs, tmp_path):
    maps().assign_coords(time=("time", np.asarray(values), attrs)).to_netcdf(tmp_path / "in.nc")
    assert months_of(tmp_path / "in.nc") == list(MONTHS)
    gpupca.eof(open_field(tmp_path / "in.nc").anomalies(), 2).save(tmp_path / "out.nc")
    assert gpupca.load(tmp_path / "out.nc").project(tmp_path / "in.nc").shape == (30, 2)


def test_written_numbers_select_as_they_did_undecoded():
    field = open_field(maps().assign_coords(time=FIRSTS.strftime("%Y%m").astype(int)))
    assert field.select(time=(199103, 199202)).shape[0] == 12
    assert field.select(time=(1991.5, 1992.25)).shape[0] == 10


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_text_dates_that_are_no_coordinate_order_the_files(form, tmp_path):
    stamps = np.array(list(FIRSTS.strftime("%Y-%m-%d_%H:%M:%S")), "S19")
    data = maps().drop_vars("time").rename(time="Time").to_dataset().assign(Times=("Time", stamps))
    data.isel(Time=slice(9, None)).to_netcdf(tmp_path / "a.nc", format=form)
    data.isel(Time=slice(9)).to_netcdf(tmp_path / "b.nc", format=form)
    assert months_of(tmp_path) == list(MONTHS)
    assert_is_matrix(tmp_path, maps())


@pytest.mark.parametrize("counter", [np.zeros(30), MONTHS + 1])
def test_real_dates_win_over_a_counter(counter):
    data = maps().assign_coords(time=counter, time_instant=("time", FIRSTS))
    assert months_of(data) == list(MONTHS)
    assert months_of(data.to_dataset().reset_coords("time_instant")) == list(MONTHS)


@pytest.mark.parametrize("attrs", [{}, {"units": "days since 2000-01-01"}])
def test_steps_refuse_an_axis_that_does_not_advance(attrs):
    field = open_field(maps().assign_coords(time=("time", np.zeros(30), attrs)))
    assert_is_matrix(field, maps())
    with pytest.raises(GpupcaError, match="detrend needs a time axis that advances"):
        gpupca.eof(field.detrend(), 2)
    with pytest.raises(GpupcaError, match="anomalies needs"):
        field.anomalies()


@pytest.mark.parametrize("pointer", [{}, {"bounds": "time_bounds"}])
def test_bounds_are_found_under_another_name(pointer, tmp_path):
    attrs = {"units": "days since 1991-01-01", "calendar": "noleap"} | pointer
    data = maps().assign_coords(time=("time", NOLEAP_EDGES[1:], attrs)).to_dataset()
    data["time_bnds"] = ("time", "two"), np.c_[NOLEAP_EDGES[:-1], NOLEAP_EDGES[1:]]
    data.to_netcdf(tmp_path / "in.nc")
    assert months_of(tmp_path / "in.nc") == list(MONTHS)
    assert months_of(xr.load_dataset(tmp_path / "in.nc")) == list(MONTHS)


def test_maps_dated_by_their_coverage(tmp_path):
    grid = {"lat": ("y", [0.0, 1, 2]), "lon": ("x", [0.0, 1, 2, 3])}
    data = maps(6).assign_coords(grid)
    for month in range(6):
        # The first orbit of a month begins on the evening before.
        start, end = FIRSTS[month] - pd.Timedelta("3h"), FIRSTS[month + 1]
        attrs = {"time_coverage_start": f"{start:%Y-%m-%dT%H:%M:%S.000Z}"}
        attrs["time_coverage_end"] = f"{end:%Y%m%dT%H%M%SZ}"
        one = data.isel(time=month, drop=True).to_dataset().assign_attrs(attrs)
        one.to_netcdf(tmp_path / f"{9 - month}.nc")
    field = open_field(tmp_path).weighted("none")
    assert_is_matrix(field, data)
    assert (gpupca.eof(field, 2).pcs.time.values == FIRSTS[:6]).all()


@pytest.mark.parametrize("name", ["model", "source_id", "run"])
def test_models_are_samples(name):
    both = xr.concat([maps(), maps(seed=1)], pd.Index(["a", "b"], name=name))
    assert_is_matrix(both, both.transpose("time", ...).values.reshape(60, -1))
    as_cells = gpupca.eof(open_field(both, sample_dim="time"), 2)
    np.testing.assert_allclose(as_cells.project(both), as_cells.pcs, atol=1e-9)


def test_versions_are_merged_and_the_final_one_wins(tmp_path):
    data = maps()
    final, latest = data.where(data.time < FIRSTS[26]), data.where(data.time > FIRSTS[24]).copy()
    latest[25] = 3
    both = xr.concat([latest, final], pd.Index([5, 1], name="expver")).transpose("time", ...)
    packing = {"dtype": "i2", "scale_factor": 1e-3, "_FillValue": -32767}
    both[10:].to_netcdf(tmp_path / "b.nc", encoding={"v": packing})
    data[:10].rename(time="valid_time").to_netcdf(tmp_path / "a.nc")
    assert_is_matrix(both, data)
    assert_is_matrix(tmp_path, data, 1e-3)
    assert open_field(both, sample_dim=["time", "expver"]).shape[0] == 60


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 29), max_size=20))
def test_equal_maps_count_once(again):
    assert_is_matrix(maps()[[*range(30), *again]], maps())


def test_overlapping_files_may_differ_in_packing_and_units(tmp_path):
    packing = {"dtype": "i2", "scale_factor": 1e-3, "_FillValue": -32767}
    maps()[:20].to_netcdf(tmp_path / "a.nc", encoding={"v": packing})
    maps()[5:9].to_netcdf(tmp_path / "b.nc")
    maps()[12:].to_netcdf(tmp_path / "c.nc", encoding={"time": {"units": "hours since 1900-01-01"}})
    assert_is_matrix(tmp_path, maps(), 1e-3)


def test_different_maps_for_a_time_are_refused_unless_left_out(tmp_path):
    later = maps()[15:]
    later[2, 0, 0] += 0.01
    maps()[:20].to_netcdf(tmp_path / "a.nc")
    later.to_netcdf(tmp_path / "b.nc")
    field = open_field(tmp_path)
    with pytest.raises(GpupcaError, match=r"a\.nc and .*b\.nc: v .* maps for 1992-06-01"):
        gpupca.eof(field, 2)
    assert_is_matrix(field.select(time=("1992-07", None)), maps()[18:])
    assert_is_matrix(field.select(y=(1, 2)), maps()[:, 1:])


def test_stacked_members_are_not_repeats():
    both = xr.concat([maps(), maps(seed=1)], "time")
    assert_is_matrix(both.assign_coords(member=("time", [0] * 30 + [1] * 30)), both)


def test_durations_among_the_cells_match_xarray_s(tmp_path):
    data = maps().assign_coords(y=pd.to_timedelta([1, 2, 3], "D"))
    data.to_netcdf(tmp_path / "in.nc")
    result = gpupca.eof(tmp_path / "in.nc", 2)
    np.testing.assert_allclose(result.project(data), result.pcs, atol=1e-9)


@pytest.mark.parametrize(
    "index", [FIRSTS.tz_localize("Asia/Tokyo"), FIRSTS.to_period(), FIRSTS.date]
)
def test_the_other_dates_of_pandas(index, tmp_path):
    table = pd.DataFrame(maps().values.reshape(30, -1), index)
    assert months_of(table) == list(MONTHS)
    gpupca.eof(table, 2).save(tmp_path / "modes.nc")
    np.testing.assert_array_equal(gpupca.load(tmp_path / "modes.nc").pcs["sample"], FIRSTS)


def test_the_hour_that_summer_time_repeats_is_another_sample():
    hours = pd.date_range("2020-10-24 12:00", periods=30, freq="h", tz="Europe/Paris")
    clock = open_field(pd.DataFrame(maps().values[:, 0], hours)).samples.clock
    assert np.diff(clock.values).tolist() == [3600] * 29


@pytest.mark.parametrize(("step", "later"), [("MS", "14D"), ("D", "12h")])
def test_a_period_that_two_files_stamp_differently_does_not_count_twice(step, later, tmp_path):
    data = maps().assign_coords(time=pd.date_range("1991-01", periods=30, freq=step))
    restamped = data.assign_coords(time=data.time + pd.Timedelta(later))
    restamped[:12].to_netcdf(tmp_path / "a.nc")
    data[12:].to_netcdf(tmp_path / "b.nc")
    assert_is_matrix(tmp_path, data)
    data[:13].to_netcdf(tmp_path / "a.nc")
    restamped[12:].to_netcdf(tmp_path / "b.nc")
    with pytest.raises(GpupcaError, match="overlap in time"):
        open_field(tmp_path)


def test_files_that_all_have_one_time_are_refused_for_that(tmp_path):
    for i in range(3):
        maps(1, seed=i).assign_coords(time=[0]).to_netcdf(tmp_path / f"{i}.nc")
    with pytest.raises(GpupcaError, match="two different maps for 0"):
        gpupca.eof(tmp_path, 1)


@pytest.mark.parametrize(
    ("meridian", "north", "cause"), [(15.0, 0, "longitude_of_central_meridian"), (9.0, 2, "in y")]
)
def test_files_in_another_zone_or_a_cell_apart_are_not_joined(meridian, north, cause, tmp_path):
    for i, (own, shift) in enumerate([(9.0, 0), (meridian, north)]):
        data = maps()[15 * i : 15 * i + 15].assign_coords(y=5e6 + shift + 2 * np.arange(3))
        data = data.assign_coords(crs=((), 0, {"longitude_of_central_meridian": own}))
        data.assign_attrs(grid_mapping="crs").to_netcdf(tmp_path / f"{i}.nc")
    with pytest.raises(GpupcaError, match=cause):
        open_field(tmp_path)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    unit=st.sampled_from(["seconds", "hours", "days"]),
    origin=st.sampled_from(["1800-01-01", "1950-03-31 00:00:00", "2199-12-01", "1979-01-01 06:00"]),
    numbers=st.lists(st.integers(-40_000, 40_000), min_size=1, max_size=5),
    divisor=st.sampled_from([1, 2, 64]),
)
def test_usual_times_decode_as_in_xarray(unit, origin, numbers, divisor):
    attrs = {"units": f"{unit} since {origin}", "calendar": "standard", "axis": "T"}
    stored = xr.Variable("time", np.array(numbers) / divisor, attrs)
    ours, theirs = decode_time(stored), xr.coders.CFDatetimeCoder().decode(stored)
    assert ours.identical(theirs) and ours.encoding.items() >= theirs.encoding.items()
