"""Ensembles with a file, a folder or an array for each member."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca.engine.rows import read_times
from gpupca.errors import InputError, OutputError
from tests.helpers import assert_contract, climate, coslat, write_netcdf

MEMBERS = [
    climate(36, land=False, seed=1),
    climate(24, land=False, seed=2, start="1981-07"),
    climate(30, land=False, seed=3, start="1979-10"),
]


def stacked(members):
    both = xr.concat(members, "member", join="outer")
    return both.transpose("time", "member", ...)


def as_samples(field):
    return (field * coslat(field)).values.reshape(-1, field[0, 0].size)


def values_of(field):
    times = np.arange(len(field.samples.clock))
    return read_times(field.sources, times, np.dtype(float)).reshape(*field.samples.shape, -1)


@pytest.fixture
def folders(tmp_path):
    """A folder of two files for each member, each stored in another way."""
    packed = {"dtype": "i2", "scale_factor": 0.001, "add_offset": 288, "_FillValue": -32768}
    layouts = [packed | {"zlib": True, "chunksizes": (5, 6, 8)}, {}, {"format": "NETCDF3_64BIT"}]
    for name, member, layout in zip(("r1", "r2", "r10"), MEMBERS, layouts, strict=True):
        (tmp_path / "runs" / name).mkdir(parents=True)
        for half, times in enumerate((slice(10), slice(10, None))):
            write_netcdf(tmp_path / "runs" / name / f"{half}.nc", member[times], **layout)
    return tmp_path / "runs"


def read_back(folders):
    files = [sorted((folders / name).iterdir()) for name in ("r1", "r2", "r10")]
    return stacked([xr.concat(map(xr.load_dataarray, own), "time") for own in files])


def test_members_of_other_lengths_and_packings_are_streamed(folders, split, device):
    result = gpupca.eof(gpupca.open_field(folders, concat="member").anomalies("month"), 4)
    field = read_back(folders)
    climatology = field.groupby("time.month").mean(("time", "member"))
    assert_contract(result, as_samples(field.groupby("time.month") - climatology))
    np.testing.assert_array_equal(result.pcs.time, field.time)
    missing = field.isnull().all(("lat", "lon"))
    np.testing.assert_array_equal(result.pcs.sel(mode=1).isnull(), missing)


def test_each_way_to_name_the_members(folders):
    expected = read_back(folders).values.reshape(-1, 3, 12 * 16)
    listed = [folders / "r1", f"{folders}/r2/*.nc", sorted((folders / "r10").iterdir())]
    for source in (folders, f"{folders}/r*", listed, [listed[0], *MEMBERS[1:]]):
        field = gpupca.open_field(source, concat="run")
        assert field.samples.dims == ("time", "run")
        np.testing.assert_allclose(values_of(field), expected, rtol=1e-6)
    assert gpupca.open_field(folders / "r2", concat="member").samples.sizes["member"] == 2
    last = gpupca.open_field(folders, concat="member").select(member=[0, 2], lat=(0, 80))
    np.testing.assert_allclose(values_of(last), expected[:, ::2, 6 * 16 :], rtol=1e-6)


@given(st.lists(st.sets(st.integers(0, 11), min_size=1), min_size=1, max_size=4), st.booleans())
def test_any_dates_land_where_xarray_puts_them(times, time_last):
    members = [MEMBERS[0][sorted(own), :2, :3] + i for i, own in enumerate(times)]
    expected = stacked(members)
    if time_last:
        members = [member.transpose(..., "time") for member in members]
    try:
        field = gpupca.open_field(members, concat="member")
    except InputError as error:
        assert "time steps differ" in str(error)
        return
    np.testing.assert_array_equal(values_of(field), expected.values.reshape(-1, len(times), 6))
    np.testing.assert_array_equal(field.samples.coords["time"], expected.time)


def test_bare_arrays_of_other_lengths():
    arrays = [member.values.reshape(len(member), -1) for member in MEMBERS]
    result = gpupca.eof(gpupca.open_field(arrays, concat="member"), 3)
    assert_contract(result, np.concatenate(arrays))
    assert result.pcs.shape == (36, 3, 3)


def test_whole_members_can_be_the_samples():
    members = [climate(6, seed=seed, land=False) for seed in range(5)]
    result = gpupca.eof(gpupca.open_field(members, concat="member", sample_dim="member"), 2)
    assert_contract(result, [member * coslat(member) for member in members])
    assert result.eofs.dims == ("mode", "time", "lat", "lon")


def test_forecasts_with_other_starts_keep_their_starts():
    leads = pd.to_timedelta([1, 2], "D").rename("step")
    members = [xr.concat([own, 2 * own], leads).transpose("time", ...) for own in MEMBERS]
    field, expected = gpupca.open_field(members, concat="member"), stacked(members)
    expected = expected.transpose("time", "step", ...)
    np.testing.assert_array_equal(field.samples.coords["time"], expected.time)
    np.testing.assert_array_equal(values_of(field), expected.values.reshape(-1, 2, 3, 12 * 16))


def test_months_pair_whatever_their_stamps_and_calendars():
    mid_month = MEMBERS[1].assign_coords(time=MEMBERS[1].time + pd.Timedelta(days=15))
    dates = xr.date_range("1979-10", periods=30, freq="MS", calendar="360_day", use_cftime=True)
    members = [MEMBERS[0], mid_month, MEMBERS[2].assign_coords(time=dates)]
    field, expected = gpupca.open_field(members, concat="member"), stacked(MEMBERS)
    np.testing.assert_array_equal(values_of(field), expected.values.reshape(-1, 3, 12 * 16))
    np.testing.assert_array_equal(field.samples.clock.fields[1], expected.time.dt.month)


def test_members_keep_their_own_labels():
    one = MEMBERS[0].assign_coords(member=7)
    two = xr.concat([MEMBERS[1], MEMBERS[1] * 2], xr.DataArray([3, 5], dims="member"))
    two = two.assign_coords(member=[3, 5]).transpose("time", "member", ...)
    field = gpupca.open_field([one, two], concat="member")
    assert field.samples.coords["member"].values.tolist() == [7, 3, 5]
    expected = stacked([MEMBERS[0], MEMBERS[1], MEMBERS[1] * 2])
    np.testing.assert_array_equal(values_of(field), expected.values.reshape(-1, 3, 12 * 16))


def test_a_files_own_member_axis_of_length_one_names_it():
    names = ["r1i1p1f1", "r2i1p1f1", "r3i1p1f1"]
    members = [own.expand_dims(member_id=[name]) for own, name in zip(MEMBERS, names, strict=True)]
    members[1] = members[1].rename(time="valid_time")
    field = gpupca.open_field(members, concat="member")
    assert field.samples.coords["member"].values.tolist() == names
    np.testing.assert_array_equal(values_of(field), stacked(MEMBERS).values.reshape(-1, 3, 12 * 16))


def test_a_repeated_time_within_a_member_counts_once_or_is_an_error(tmp_path):
    halves = [write_netcdf(tmp_path / f"{i}.nc", MEMBERS[0][12 * i : 24 + 12 * i]) for i in (0, 1)]
    field = gpupca.open_field([halves, MEMBERS[1]], concat="member")
    expected = stacked(MEMBERS[:2]).values.reshape(-1, 2, 12 * 16)
    np.testing.assert_array_equal(values_of(field), expected)
    write_netcdf(halves[1], MEMBERS[0][12:] + 1)
    with pytest.raises(InputError, match="different maps"):
        gpupca.eof(gpupca.open_field([halves, MEMBERS[1]], concat="member"), 2)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (MEMBERS[1][:, 1:], "grids differ"),
        (MEMBERS[1].assign_coords(lon=MEMBERS[1].lon + 1), "grids differ in lon"),
        (MEMBERS[1].assign_attrs(units="degC"), "units"),
        ([], "empty"),
        (climate(40, freq="D"), "time steps differ"),
        (MEMBERS[1].drop_vars("time"), "has dates"),
    ],
)
def test_what_is_no_member_is_refused(other, cause):
    with pytest.raises(InputError, match=cause):
        gpupca.open_field([MEMBERS[0], other], concat="member")


def test_the_command_fits_resumes_and_projects(folders, cli, tmp_path):
    fit = ["eof", folders, "--concat", "member", "--modes", 3, "-o", tmp_path / "eof.nc"]
    for resumed in (False, True):
        status, out, err = cli(*fit, "--checkpoint", tmp_path / "passes", "--json")
        assert status == 0 and ("resumed_passes" in out) == resumed, err
    result = gpupca.load(tmp_path / "eof.nc")
    assert_contract(result, as_samples(read_back(folders)))
    inputs = [folders / name for name in ("r1", "r2", "r10")]
    assert result.pcs.member_input.values.tolist() == list(map(str, inputs))
    project = ["project", tmp_path / "eof.nc", *inputs, "--concat", "member"]
    assert cli(*project, "-o", tmp_path / "pcs.nc")[0] == 0
    projected = xr.load_dataset(tmp_path / "pcs.nc").pcs.transpose(*result.pcs.dims)
    np.testing.assert_allclose(projected, result.pcs, atol=1e-3)
    assert "time 45 x member 3" in cli("info", folders, "--concat", "member")[1]
    assert "overwrite" in cli(*fit, "-o", folders / "r2/1.nc")[2]


def test_a_worker_is_sent_the_reader_and_not_the_data(folders):
    field = gpupca.open_field(folders, concat="member")
    assert field.sources[0].parts[0].reader.portable
    sent = pickle.dumps(field)
    assert len(sent) < MEMBERS[1].nbytes
    np.testing.assert_array_equal(values_of(pickle.loads(sent)), values_of(field))


def test_an_area_file_among_the_inputs_is_no_member_and_weights_all(folders):
    areas = (1 + np.random.default_rng(0).random((12, 16))) * xr.ones_like(MEMBERS[0][0], float)
    areas = areas.drop_vars("time").rename("areacella")
    areas.attrs = {"standard_name": "cell_area", "units": "m2"}
    areas.to_netcdf(folders / "areacella_fx.nc")
    for source, concat, field in (
        (f"{folders}/*", "member", read_back(folders)),
        (folders, "member", read_back(folders)),
        ([folders / "areacella_fx.nc", folders / "r2"], None, stacked(MEMBERS[1:2])),
    ):
        result = gpupca.eof(gpupca.open_field(source, concat=concat).weighted("area"), 3)
        expected = gpupca.eof((field * np.sqrt(areas)).values.reshape(-1, 12 * 16), 3)
        np.testing.assert_allclose(
            result.variances / result.total, expected.variances / expected.total, rtol=1e-4
        )
        with pytest.raises(OutputError, match="overwrite"):
            result.save(folders / "areacella_fx.nc")


def test_a_members_conflicting_time_matters_only_if_it_is_selected():
    first, second = MEMBERS[0], MEMBERS[1]
    restarted = xr.concat([second[:6], second[5:6].where(second.lat < 0, 0.0), second[6:]], "time")
    field = gpupca.open_field([first, restarted], concat="member")
    clean = gpupca.open_field([first, second], concat="member")
    with pytest.raises(InputError, match="two different maps for 1981-12"):
        gpupca.eof(field, 2)
    for without in ({"time": ("1982", None)}, {"member": [0]}, {"lat": (-90, -1)}):
        ours, expected = (gpupca.eof(own.select(**without), 2) for own in (field, clean))
        np.testing.assert_allclose(ours.variances, expected.variances, rtol=1e-5)
