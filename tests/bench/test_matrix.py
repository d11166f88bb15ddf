"""The peers and the reference get the matrix that gpupca solves, however it is stored."""

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import gpupca
from gpupca.bench import loader, reference, survey
from gpupca.bench.comparison import PEERS
from gpupca.bench.task import Opening

MODES = 4


def made(times=24, lats=5, lons=6, levels=2):
    generator = np.random.default_rng(0)
    values = 280 + generator.normal(size=(times, levels, lats, lons))
    values += generator.normal(size=(times, 1, 1, 1)) * np.linspace(-3, 3, lons)
    values[:, :, 1, 2] = values[:, -1, 3] = np.nan
    coords = {"time": xr.date_range("2000", periods=times, freq="MS"), "level": range(levels)}
    coords |= {"lat": np.linspace(-70, 50, lats), "lon": np.arange(lons) * 360 / lons}
    return xr.DataArray(values.astype("f4"), coords, name="theta")


def oracle(data, weighted=True):
    """Of the cells without gaps."""
    data = data.astype(float)
    data = data * np.sqrt(np.cos(np.radians(data.lat))) if weighted else data
    samples = [dim for dim in ("time", "member") if dim in data.dims]
    data = data.transpose(*samples, ...)
    matrix = data.values.reshape(np.prod(data.shape[: len(samples)]), -1)
    matrix = matrix[~np.isnan(matrix).all(axis=1)]
    matrix = matrix[:, ~np.isnan(matrix).any(axis=0)]
    singular = np.linalg.svd(matrix - matrix.mean(axis=0), compute_uv=False)
    return singular[:MODES] ** 2 / (len(matrix) - 1)


def saved_task(folder, source, selections=(), **options):
    task = survey.task_of(Opening(str(source), options, list(selections)), threads=2)
    task.save(folder / "task")
    return loader.prepared(folder / "task")


def check(task, expected, library):
    assert task.parts[0].library == library
    singular = np.linalg.svd(loader.load(task).astype(float), compute_uv=False)[:MODES]
    np.testing.assert_allclose(singular**2 / (task.shape[0] - 1), expected, 1e-5)
    np.testing.assert_allclose(reference.eigenvalues(task, MODES, 10**9), expected, 1e-9)
    np.testing.assert_allclose(gpupca.eof(task.field(), MODES).variances, expected, 1e-5)


def packed(scale, offset=280.0):
    return {"dtype": "i2", "scale_factor": scale, "add_offset": offset, "_FillValue": -32767}


@pytest.fixture(autouse=True)
def small_reads(monkeypatch):
    monkeypatch.setattr(loader, "SLAB_VALUES", 300)
    monkeypatch.setattr(survey, "PIECE_VALUES", 500)
    monkeypatch.setattr(reference, "PANEL_VALUES", 200)


@pytest.mark.parametrize(
    ("encoding", "file_format", "library"),
    [
        ({}, "NETCDF4", "h5py"),
        ({"zlib": True, "chunksizes": (24, 1, 2, 2)}, "NETCDF4", "h5py"),
        ({"_FillValue": 1e20, "dtype": "f8"}, "NETCDF4", "h5py"),
        (packed(0.001), "NETCDF4", "h5py"),
        (packed(-0.001), "NETCDF3_64BIT", "netCDF4"),
        (
            packed(0.0005, 260.0) | {"_Unsigned": "true", "_FillValue": -1},
            "NETCDF3_64BIT",
            "netCDF4",
        ),
    ],
)
def test_each_storage(encoding, file_format, library, tmp_path):
    made().to_netcdf(path := tmp_path / "a.nc", format=file_format, encoding={"theta": encoding})
    check(saved_task(tmp_path, path), oracle(xr.load_dataarray(path)), library)


def test_files_that_are_packed_differently(tmp_path):
    for start in (0, 8, 16):
        encoding = {"theta": packed(0.001 * (start + 1), 270.0 + start)}
        made()[start : start + 8].to_netcdf(tmp_path / f"{99 - start}.nc", encoding=encoding)
    stored = xr.concat(list(map(xr.load_dataarray, tmp_path.glob("*.nc"))), "time")
    check(saved_task(tmp_path, tmp_path / "*.nc"), oracle(stored), "h5py")


def test_a_file_for_each_map(tmp_path):
    for number, one in enumerate(data := made(times=6)):
        one.to_netcdf(tmp_path / f"{number}.nc")
    check(saved_task(tmp_path, tmp_path / "*.nc"), oracle(data), "h5py")


def test_zarr(tmp_path):
    made().to_dataset().to_zarr(path := tmp_path / "a.zarr", zarr_format=2)
    check(saved_task(tmp_path, path), oracle(made()), "zarr")


def test_bare_arrays(tmp_path):
    np.save(tmp_path / "a.npy", made().values.astype(">f4"))
    check(saved_task(tmp_path, tmp_path / "a.npy"), oracle(made(), False), "NumPy")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["theta/inner/theta"] = made().values.astype(">f4")
    check(saved_task(tmp_path, tmp_path / "a.h5"), oracle(made(), False), "h5py")


def test_members_of_unequal_lengths_are_read_through_gpupca(tmp_path):
    members = [made(), made()[:20] ** 2 / 280]
    for number, member in enumerate(members):
        member.to_netcdf(tmp_path / f"{number}.nc")
    task = saved_task(tmp_path, tmp_path / "*.nc", concat="member")
    check(task, oracle(xr.concat(members, "member", join="outer")), "gpupca")


def test_gaps_and_empty_samples_are_left_out(tmp_path):
    data = made()
    data[0] = data[7] = data[3, 0, 0, :4] = np.nan
    data.to_netcdf(tmp_path / "a.nc")
    task = saved_task(tmp_path, tmp_path / "a.nc")
    assert (task.shape, task.cells_with_gaps) == ((22, 48), 4)
    check(task, oracle(data), "h5py")


@settings(max_examples=8)
@given(
    order=st.permutations(["time", "member", "lat", "lon"]),
    lons=st.sampled_from([(0, 300), (60, 180), (240, 60)]),
    months=st.sampled_from([[1, 2, 12], [5, 6, 7, 9]]),
)
def test_any_order_of_axes_with_selections(order, lons, months, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("order"), made().rename(level="member")
    data[:, 0, 3] = np.nan
    data.transpose(*order).to_netcdf(folder / "a.nc")
    task = saved_task(folder, folder / "a.nc", [("lon", lons, True), ("month", months, False)])
    inside = (data.lon - lons[0]) % 360 <= (lons[1] - lons[0]) % 360
    check(task, oracle(data.sel(lon=inside, time=data.time.dt.month.isin(months))), "h5py")


@pytest.mark.parametrize("times", [60, 300], ids=["wide", "tall"])
@pytest.mark.parametrize("largest_gram", [0, 3000], ids=["iterating", "gram"])
def test_the_reference_streams_what_has_no_room(times, largest_gram, tmp_path, monkeypatch):
    (data := made(times, 9, 8)).to_netcdf(tmp_path / "a.nc")
    task, sizes = saved_task(tmp_path, tmp_path / "a.nc"), []

    def counted(piece):
        sizes.append((values := survey.values_of(piece)).nbytes)
        return values

    monkeypatch.setattr(reference, "values_of", counted)
    monkeypatch.setattr(reference, "LARGEST_GRAM", largest_gram)
    np.testing.assert_allclose(reference.eigenvalues(task, MODES, data.nbytes), oracle(data), 1e-9)
    assert max(sizes) <= data.nbytes / 4


def test_the_error_is_of_the_worst_eigenvalue_that_is_known():
    assert reference.largest_error([4.4, 1.0, 7.0], [4.0, 2.0, 1e-14]) == 0.5
    assert reference.largest_error([4.0], [4.0, 2.0]) == 1


@pytest.mark.parametrize("name", [name for name, peer in PEERS.items() if not peer.needs_gpu])
def test_each_peer_finds_the_eigenvalues(name, tmp_path):
    pytest.importorskip({"gram": "scipy"}.get(name, name))
    made(times=9).to_netcdf(path := tmp_path / "a.nc", encoding={"theta": packed(0.001)})
    saved_task(tmp_path, path)
    found = PEERS[name].contender(tmp_path / "task", MODES)()["_eigenvalues"]
    np.testing.assert_allclose(found, oracle(xr.load_dataarray(path)), 1e-3)


@pytest.mark.parametrize(
    ("name", "variable", "library"),
    [
        ("cobe2_global_5deg.nc", None, "h5py"),
        ("split_ssr", None, "netCDF4"),
        ("Tstorm.cdf", None, "netCDF4"),
        ("era5_cancities.nc", "tas", "h5py"),
    ],
)
def test_real_files(name, variable, library, real_data, tmp_path, monkeypatch):
    monkeypatch.undo()
    task = saved_task(tmp_path, real_data / "grid" / name, variable=variable)
    check(task, reference.eigenvalues(task, MODES, 10**9), library)


def test_no_other_array_of_a_zarr_store_is_decoded(tmp_path):
    made().to_dataset().to_zarr(path := tmp_path / "a.zarr", zarr_format=2, consolidated=False)
    opened, decode = [], zarr.Array.__getitem__
    task = saved_task(tmp_path, path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zarr.Array, "__getitem__", lambda *a: opened.append(a[0]) or decode(*a))
        loader.load(task)
    assert {array.shape for array in opened} == {made().shape}


def test_a_task_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "task.npz", facts=np.array([{}], object))
    with pytest.raises(ValueError, match="allow_pickle"):
        loader.prepared(tmp_path / "task.npz")
