"""Any storage gives the same answer as the plain array."""

import os

import cftime
import dask.array as da
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca import GpupcaError
from gpupca.backend import CPU
from gpupca.engine.rows import read_times
from gpupca.sources.formats import hdf5_chunks, hdf5_readers
from gpupca.sources.units import same_units
from tests.helpers import assert_contract, climate, coslat, write_hdf5, write_netcdf

FIELD = climate(40, 24, 30)
WEIGHTED = FIELD * coslat(FIELD)


def values_of(source, variable=None, **how):
    field = gpupca.open_field(source, variable, **how)
    return read_times(field.sources, np.arange(len(field.samples.clock)), np.dtype(float))


def raw_netcdf(path, values, format="NETCDF4", fill=None, **attrs):
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.createDimension("time", None), file.createDimension("x", values.shape[1])
        variable = file.createVariable("v", values.dtype, ("time", "x"), fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attrs)
        variable[:] = values
    return path


@given(
    data=st.data(), dtype=st.sampled_from(["<f4", ">f4", ">f8", "<i2", ">i4", "u1", "<f2", "<c8"])
)
def test_any_box_of_any_chunking_reads_as_h5py_does(data, dtype, tmp_path_factory):
    shape = data.draw(st.lists(st.integers(1, 12), min_size=2, max_size=4))
    storage = {}
    if data.draw(st.booleans()):
        storage = {"chunks": tuple(data.draw(st.integers(1, n)) for n in shape)}
        storage |= data.draw(
            st.sampled_from([{}, {"compression": 1}, {"compression": 1, "shuffle": True}])
        )
    values = np.random.default_rng(0).integers(0, 250, shape).astype(dtype)
    path = write_hdf5(tmp_path_factory.mktemp("box") / "x.h5", values, **storage)
    starts = [data.draw(st.integers(0, n - 1)) for n in shape]
    box = tuple(
        slice(a, data.draw(st.integers(a + 1, n))) for a, n in zip(starts, shape, strict=True)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hdf5_chunks, "SMALL_CHUNK_BYTES", 0)
        patch.setattr(hdf5_chunks, "UNSHUFFLED_BYTES", data.draw(st.sampled_from([24, 1 << 20])))
        reader = gpupca.open_field(path).sources[0].parts[0].reader
        np.testing.assert_array_equal(reader.read(box, CPU.scratch()), values[box])
    assert "h5py" not in reader.storage


@pytest.mark.parametrize(
    "storage",
    [
        {"compression": "lzf"},
        {"compression": 4, "fletcher32": True},
        {"shuffle": True},
        {"chunks": (1, 2, 3), "compression": 1},
        {"dtype": np.longdouble},
        "zstd",
    ],
    ids=str,
)
def test_other_filters_go_through_h5py(tmp_path, storage, small_panels):
    storage = dict(pytest.importorskip("hdf5plugin").Zstd()) if storage == "zstd" else storage
    assert_contract(gpupca.eof(write_hdf5(tmp_path / "x.h5", FIELD.values, **storage), 3), FIELD)


def test_deflate_is_decoded_without_h5py(tmp_path, monkeypatch, small_panels):
    path = write_netcdf(tmp_path / "x.nc", FIELD, zlib=True, shuffle=True, chunksizes=(7, 13, 17))
    monkeypatch.setattr(hdf5_readers.LibraryReader, "read", None)
    assert_contract(gpupca.eof(path, 3), WEIGHTED)


def test_unwritten_chunks_virtual_datasets_and_user_blocks(tmp_path):
    expected = FIELD.values.copy()
    expected[30:] = np.nan
    with h5py.File(tmp_path / "x.h5", "w", userblock_size=512) as file:
        file.create_dataset("data", data=expected, chunks=(5, 24, 30), compression=1)
    with h5py.File(tmp_path / "partial.h5", "w") as file:
        file.create_dataset("data", FIELD.shape, "f4", chunks=(5, 24, 30), fillvalue=np.nan)[
            :30
        ] = expected[:30]
    layout = h5py.VirtualLayout(FIELD.shape, "f4")
    layout[:] = h5py.VirtualSource(tmp_path / "partial.h5", "data", FIELD.shape)
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    for name in ("x.h5", "partial.h5", "virtual.h5"):
        assert_contract(gpupca.eof(tmp_path / name, 3), expected)
    (tmp_path / "partial.h5").unlink()
    with pytest.raises(GpupcaError, match=r"lost file .*partial\.h5"):
        gpupca.eof(tmp_path / "virtual.h5")


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_plain_hdf5_in_nested_groups(tmp_path, mode):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["run 1/fields/sst"], file["run 1/grid/phi"] = FIELD.values, FIELD.lat.values
    assert gpupca.eof(tmp_path / "x.h5", 3).run.weights == "none"
    assert_contract(gpupca.eof(gpupca.open_field(tmp_path / "x.h5", "sst", lat="phi"), 3), WEIGHTED)
    with h5py.File(tmp_path / "x.h5", "r+") as file:
        file.move("run 1/grid/phi", "run 1/grid/lat")
    with h5py.File(tmp_path / "x.h5", mode) as file:
        dataset = file["run 1/fields/sst"]
        assert_contract(gpupca.eof(dataset, 3), WEIGHTED)
        assert_contract(gpupca.eof(tmp_path / "x.h5", 3), WEIGHTED)
    with pytest.raises(GpupcaError, match="closed"):
        gpupca.eof(dataset)


@pytest.mark.parametrize(
    "convert",
    [
        lambda v: v,
        lambda v: np.asfortranarray(v),
        lambda v: v.astype(">f4"),
        lambda v: np.ma.masked_array(np.nan_to_num(v, nan=1e9), np.isnan(v)),
        lambda v: da.from_array(v, chunks=((3, 30, 7), 7, 11)),
        lambda v: da.ma.masked_invalid(da.from_array(v, chunks=9)),
        lambda v: (x := da.from_array(v.astype(float), chunks=(2, 24, 30))) - x.mean(axis=0),
        lambda v: v.tolist(),
        lambda v: pd.DataFrame(v.reshape(len(v), -1)),
    ],
)
def test_arrays(convert, device, small_panels):
    values = FIELD.values.copy()
    assert_contract(gpupca.eof(convert(values), 3), FIELD)
    np.testing.assert_array_equal(values, FIELD)


@pytest.mark.parametrize("order", [("lat", "time", "lon"), ("lon", "lat", "time")])
@pytest.mark.parametrize(
    "format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4", "zarr", "lazy", "dask", "memory"]
)
def test_formats_in_any_dimension_order(tmp_path, format, order, small_panels):
    field, path = FIELD.transpose(*order), tmp_path / "x.nc"
    if format == "zarr":
        pytest.importorskip("zarr")
        field.to_zarr(
            path := tmp_path / "x.zarr", encoding={"sst": {"chunks": (9, 9, 9)}}, consolidated=False
        )
    else:
        field.to_netcdf(path, engine="netcdf4", format=format if format.isupper() else None)
    source = {"memory": field}.get(format, path)
    if format in ("lazy", "dask"):
        source = xr.open_dataset(path, chunks={"time": 7} if format == "dask" else None)
    result = gpupca.eof(source, 3)
    assert_contract(
        result, WEIGHTED.transpose("time", ...).transpose("time", *result.eofs.dims[1:])
    )
    np.testing.assert_array_equal(result.pcs.time, FIELD.time)


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize(
    ("stored", "attrs", "expected"),
    [
        (
            np.float32([1, np.nan, -9, 1e20]),
            {"fill": -9, "missing_value": 1e20},
            [1, None, None, None],
        ),
        (np.float32([1, 2, 3, -99]), {"missing_value": np.float32([2, -99])}, [1, None, 3, None]),
        (np.float32([1, -999.9]), {"missing_value": "-999.9"}, [1, None]),
        (np.float32([1, 9.96921e36]), {}, [1, None]),
        (np.int16([4, -32767]), {"scale_factor": 0.5, "add_offset": 10.0}, [12, None]),
        (np.int8([-56, 3, -1]), {"_Unsigned": "true", "fill": -1}, [200, 3, None]),
        (
            np.int8([-56, 3, -2]),
            {"_Unsigned": "true", "valid_range": np.int8([4, -6])},
            [200, None, None],
        ),
        (np.float32([-1, 0, 5, 6]), {"valid_range": [0.0, 5.0]}, [None, 0, 5, None]),
        (np.float32([-1, 7]), {"valid_min": 0}, [None, 7]),
        (np.int16([5, 500]), {"scale_factor": 2.0, "valid_range": np.int16([0, 100])}, [10, None]),
        (
            np.int16([-20000, 0, 1000]),
            {"scale_factor": 0.01, "add_offset": 345.0, "valid_range": np.float32([150, 350])},
            [None, 345, None],
        ),
        (
            np.int16([-5, 5, 31000]),
            {"scale_factor": 30.0, "add_offset": 1e6, "valid_range": np.float32([-30000, 30000])},
            [999850, 1000150, None],
        ),
    ],
)
def test_cf_packing(tmp_path, format, stored, attrs, expected):
    path = raw_netcdf(tmp_path / "x.nc", np.tile(stored, (2, 1)), format, **attrs)
    np.testing.assert_allclose(values_of(path)[1], np.array(expected, float))


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_unwritten_records_get_nan_pcs(tmp_path, format):
    values = FIELD.values.reshape(40, -1)
    path = raw_netcdf(tmp_path / "x.nc", values, format)
    with netCDF4.Dataset(path, "a") as file:
        file.createVariable("time", "f8", "time")[:43] = np.arange(43)
    result = gpupca.eof(path, 3)
    assert_contract(result, values)
    assert result.pcs.isnull().all("mode").values.tolist() == [False] * 40 + [True] * 3


@pytest.mark.parametrize("memory", [None, 500_000])
def test_many_files_in_any_order_each_with_its_own_packing(tmp_path, memory, device, small_panels):
    paths = []
    for number, start in enumerate((25, 0, 12)):
        part = FIELD.isel(time=slice(start, {25: 40, 0: 12, 12: 25}[start]))
        packing = {
            "scale_factor": 1e-3 * (1 + number),
            "add_offset": 287.0 + number,
            "_FillValue": -32768,
        }
        format = "NETCDF3_CLASSIC" if number == 1 else "NETCDF4"
        paths.append(write_netcdf(tmp_path / f"{number}.nc", part, format, dtype="i2", **packing))
    whole = xr.concat([xr.load_dataarray(path) for path in paths], "time").sortby("time")
    with gpupca.options(memory=memory):
        for source in (paths, tmp_path, tmp_path / "*.nc"):
            result = gpupca.eof(source, 3)
            assert_contract(result, whole * coslat(whole))
            np.testing.assert_array_equal(result.pcs.time, FIELD.time)


def test_files_of_one_map_each_are_not_held_open(tmp_path):
    for step in range(40):
        write_netcdf(tmp_path / f"{step}.nc", FIELD.isel(time=step))
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    field = gpupca.open_field(tmp_path)
    assert_contract(gpupca.eof(field, 3), WEIGHTED)
    assert len(os.listdir("/proc/self/fd")) <= before + 3  # noqa: PTH208


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f[18:].assign_coords(time=f.time[18:] + np.timedelta64(14, "D")), "1981-07-15"),
        (lambda f: f.isel(time=slice(20, None), lon=slice(5)), "grids differ"),
        (lambda f: f.isel(time=slice(20, None), lat=slice(None, None, -1)), "grids differ in lat"),
        (lambda f: f.isel(time=slice(20, None)).assign_attrs(units="degC"), "K and degC"),
        (lambda f: f.isel(time=slice(20, None)).convert_calendar("noleap"), "calendars differ"),
    ],
)
def test_files_that_do_not_belong_together_are_named(tmp_path, change, message):
    write_netcdf(tmp_path / "a.nc", FIELD.isel(time=slice(20)))
    write_netcdf(tmp_path / "b.nc", change(FIELD))
    with pytest.raises(GpupcaError, match=rf"a\.nc and .*b\.nc.*{message}"):
        gpupca.open_field(tmp_path)


@pytest.mark.parametrize(
    ("units", "calendar", "step", "second"),
    [
        ("days since 0001-01-01", "360_day", 30, "0001-02-01"),
        ("hours since 1-1-1 00:00:0.0", "gregorian", 24, "0001-01-02"),
        ("days since 1900-02-28", "julian", 1, "1900-02-29"),
        ("days since 2001-02-28", "all_leap", 1, "2001-02-29"),
        ("months since 1958-1-15", None, 1, "1958-02-15"),
        ("months since 1960-01", "360", 1, "1960-02-01"),
        ("Years Since 3000-06-01", "noleap", 1, "3001-06-01"),
        ("mon", None, 1, None),
        ("days since the flood", None, 1, None),
    ],
)
def test_time_axes(tmp_path, units, calendar, step, second):
    attrs = {"units": units} | ({"calendar": calendar} if calendar else {})
    field = FIELD.assign_coords(time=("time", np.arange(40.0) * step, attrs))
    opened = gpupca.open_field(write_netcdf(tmp_path / "x.nc", field))
    gpupca.eof(opened.detrend(), 2).save(tmp_path / "out.nc")
    xr.load_dataset(tmp_path / "out.nc")
    time = gpupca.load(tmp_path / "out.nc").pcs.time
    if second:
        assert str(time.values[1])[:10] == opened.samples.clock.describe(1) == second
    else:
        assert time.attrs["units"] == units and (time == field.time).all()
        with pytest.raises(GpupcaError, match="needs dates"):
            opened.anomalies()


@pytest.mark.parametrize("calendar", ["noleap", "all_leap", "360_day", "julian"])
@given(
    hours=st.lists(st.integers(-2_000_000, 9_000_000), min_size=1, max_size=30, unique=True),
    ordered=st.booleans(),
)
def test_the_clock_agrees_with_cftime(calendar, hours, ordered):
    hours, units = sorted(hours) if ordered else hours, "hours since 0400-03-01"
    time = ("time", hours, {"units": units, "calendar": calendar})
    samples = gpupca.open_field(
        xr.DataArray(np.ones((len(hours), 2)), dims=("time", "x")).assign_coords(time=time)
    ).samples
    dates = cftime.num2date(hours, units, calendar)
    assert samples.clock.fields.T.tolist() == [
        [d.year, d.month, d.day, 3600 * d.hour] for d in dates
    ]
    assert samples.coords["time"].values.tolist() == dates.tolist()


def test_a_models_dates_are_made_once_and_only_if_used(tmp_path, monkeypatch):
    made, num2date = [], cftime.num2date
    monkeypatch.setattr(
        cftime, "num2date", lambda n, *a, **k: made.append(np.size(n)) or num2date(n, *a, **k)
    )
    time = ("time", np.arange(40) * 30, {"units": "days since 1850-01-01", "calendar": "360_day"})
    path = write_netcdf(tmp_path / "x.nc", FIELD.assign_coords(time=time))
    result = gpupca.eof(gpupca.open_field(path).anomalies(), 2)
    assert sum(made) < 10
    assert result.pcs.time.dt.month.values.tolist() == [1 + month % 12 for month in range(40)]
    result.save(tmp_path / "out.nc")
    assert sum(made) < 55


@pytest.mark.parametrize("dtype", [int, float])
def test_dates_do_not_follow_later_changes_to_the_input(dtype):
    days = (
        "time",
        np.arange(40, dtype=dtype),
        {"units": "days since 2000-01-01", "calendar": "noleap"},
    )
    data = FIELD.assign_coords(start=days)
    field = gpupca.open_field(data)
    data.start.values[:] += 1000
    assert gpupca.eof(field, 2).pcs.start.values[0] == cftime.DatetimeNoLeap(2000, 1, 1)


def test_means_stamped_at_the_end_of_their_month(tmp_path):
    edges = (
        pd.date_range("1980-01", periods=41, freq="MS") - pd.Timestamp("1980")
    ).days.values * 1.0
    attrs = {"units": "days since 1980-01-01", "bounds": "time_bnds"}
    dataset = FIELD.assign_coords(time=("time", edges[1:], attrs)).to_dataset()
    dataset["time_bnds"] = ("time", "nv"), np.stack([edges[:-1], edges[1:]], axis=1)
    dataset.to_netcdf(tmp_path / "x.nc")
    expected = gpupca.eof(gpupca.open_field(FIELD).season("JJA"), 1).variances
    for source in (tmp_path / "x.nc", xr.load_dataset(tmp_path / "x.nc")):
        found = gpupca.eof(gpupca.open_field(source).season("JJA"), 1).variances
        np.testing.assert_allclose(found, expected)
        assert gpupca.eof(source, 1).reconstruct().time.dt.month[0] == 1


def test_members_are_further_samples_and_levels_further_cells():
    field = climate(24, 6, 8).expand_dims(level=[500.0], member=3)
    field = field + np.random.default_rng(0).normal(size=field.shape)
    result = gpupca.eof(field, 3)
    assert result.pcs.dims == ("time", "member", "mode")
    assert result.eofs.dims == ("mode", "level", "lat", "lon")
    assert_contract(result, (field * coslat(field)).stack(n=["time", "member"]).transpose("n", ...))
    assert "member" in gpupca.eof(gpupca.open_field(field, sample_dim="time"), 3).eofs.dims


def test_ambiguity_lists_the_choices(tmp_path):
    xr.Dataset({"u": FIELD, "v": FIELD, "mask": FIELD[0].drop_vars("time")}).to_netcdf(
        tmp_path / "x.nc"
    )
    with pytest.raises(GpupcaError, match=r"x\.nc.*several fields.*u \(40 x 24 x 30\), v \([^,]*$"):
        gpupca.eof(tmp_path / "x.nc")
    with pytest.raises(GpupcaError, match=r"x\.nc: no variable 'w'.*u \(.*v \("):
        gpupca.open_field(tmp_path / "x.nc", "w")
    with pytest.raises(GpupcaError, match=r"several time axes \(date, time\)"):
        gpupca.open_field(FIELD.expand_dims(date=2))
    with pytest.raises(GpupcaError, match="time, lat, lon"):
        gpupca.open_field(FIELD, sample_dim="year")


@pytest.mark.parametrize(
    ("ours", "theirs", "same"),
    [
        ("K", "kelvin", True),
        ("degC", "degree Celsius", True),
        ("m/s", "m s**-1", True),
        ("kg m-2 s-1", "kg/m^2/s", True),
        ("mb", "hPa", True),
        ("Pa", "hPa", False),
        ("K", "degC", False),
        ("m", "m2 s-2", False),
        ("1e-3", "1", False),
        ("mm/day", "mm/s", False),
    ],
)
def test_units(ours, theirs, same):
    assert same_units(ours, theirs) is same


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("mm/day", "mm d-1"), ("kg/(m2 s)", "kg m-2 s-1"), ("0.001", "1e-3"), ("(0 - 1)", "kg kg-1")],
)
def test_other_spellings_of_a_unit(ours, theirs):
    assert same_units(ours, theirs)


@pytest.mark.parametrize(("name", "attrs"), [("time", {"units": "day as %Y%m%d.%f"}), ("date", {})])
def test_dates_written_as_numbers(name, attrs):
    numbers = FIELD.time.dt.strftime("%Y%m%d").values.astype(int)
    field = FIELD.assign_coords(time=("time", numbers, attrs)).rename(time=name)
    ours, theirs = (
        gpupca.eof(gpupca.open_field(f).anomalies().detrend(), 3) for f in (field, FIELD)
    )
    np.testing.assert_allclose(ours.variances, theirs.variances)
    np.testing.assert_array_equal(ours.pcs[name], numbers)


def test_wrf_repeats_its_grid_at_every_time(tmp_path):
    lon, lat = np.meshgrid(np.linspace(0, 20, 30), np.linspace(30, 60, 24))
    plane, dims = {"XLAT": lat + lon / 9, "XLONG": lon}, ("Time", "south_north", "west_east")
    still = xr.DataArray(FIELD.values, {k: (dims[1:], v) for k, v in plane.items()}, dims, "T2")
    still.assign_coords({k: (dims, np.tile(v, (40, 1, 1))) for k, v in plane.items()}).to_netcdf(
        tmp_path / "x.nc"
    )
    ours, theirs = (
        gpupca.eof(gpupca.open_field(f).select(lat=(35, 50))) for f in (tmp_path / "x.nc", still)
    )
    assert ours.run.weights == "area"
    np.testing.assert_allclose(ours.variances, theirs.variances)


def test_era5_split_between_two_versions():
    recent = FIELD.time > FIELD.time[35]
    both = xr.concat([FIELD.where(~recent), FIELD.where(recent)], pd.Index([1, 5], name="expver"))
    assert_contract(gpupca.eof(both, 3), WEIGHTED)


def test_another_level_is_refused_as_a_scalar_too(tmp_path):
    high, low = (FIELD.assign_coords(pressure_level=level) for level in (500, 850))
    with pytest.raises(GpupcaError, match="pressure_level"):
        gpupca.eof(high, 2).project(low)
    write_netcdf(tmp_path / "a.nc", high[:20]), write_netcdf(tmp_path / "b.nc", low[20:])
    with pytest.raises(GpupcaError, match="differ in pressure_level"):
        gpupca.open_field(tmp_path)


def test_matlab_vectors(tmp_path):
    with h5py.File(tmp_path / "x.mat", "w", userblock_size=512) as file:
        file["sst"], file["lat"] = FIELD.values.T, FIELD.lat.values[None]
        file["time"] = np.arange(40.0)[:, None]
        for dataset in file.values():
            dataset.attrs["MATLAB_class"] = np.bytes_("double")
    assert_contract(gpupca.eof(tmp_path / "x.mat", 3), WEIGHTED.transpose("time", "lon", "lat"))


def test_float32_decimal_years_keep_their_months():
    years = np.float32(1999 + np.arange(40) / 12)
    field = gpupca.open_field(
        FIELD.assign_coords(time=("time", years, {"units": "years since 1-1-1"}))
    )
    np.testing.assert_array_equal(field.samples.clock.fields[1], np.arange(40) % 12 + 1)


def test_the_summary_names_a_valid_range_that_drops_values(tmp_path):
    path = write_netcdf(tmp_path / "x.nc", FIELD.assign_attrs(valid_max=291.0))
    assert "valid range" in repr(gpupca.eof(path, 2))
