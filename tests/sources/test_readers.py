"""Files that a fast reader could get wrong."""

import ctypes
import errno
import io
import os
import subprocess
import sys
import zlib

import h5py
import netCDF4
import numpy as np
import pytest

import gpupca
from gpupca import GpupcaError
from tests.test_sources import raw_netcdf, values_of

VALUES = np.random.default_rng(0).normal(280, 1, (10, 1500)).astype("f4")
WRITER = """
import sys, h5py, numpy as np
with h5py.File(sys.argv[1], "w", libver="latest") as file:
    values = np.load(sys.argv[2])
    dataset = file.create_dataset("v", data=values, chunks=(3, 1500), maxshape=(None, 1500))
    if sys.argv[3] == "swmr":
        file.swmr_mode = True
    while True:
        file.flush()
        print(flush=True)
        if not sys.stdin.readline():
            break
        dataset.resize(len(dataset) + len(values), 0)
        dataset[-len(values):] = values
"""


def start_writer(folder, mode):
    np.save(folder / "values.npy", VALUES)
    command = [sys.executable, "-c", WRITER, folder / "x.h5", folder / "values.npy", mode]
    writer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    writer.stdout.readline()
    return writer


def test_a_live_file_gives_the_records_that_it_had_when_opened(tmp_path):
    path = tmp_path / "x.h5"
    with start_writer(tmp_path, "swmr") as writer:
        field = gpupca.open_field(path)
        writer.stdin.write(b"\n")
        writer.stdout.readline()
        expected = np.linalg.svd(VALUES - VALUES.mean(0, dtype=float), compute_uv=False) ** 2 / 9
        np.testing.assert_allclose(gpupca.eof(field, 2).variances, expected[:2], rtol=1e-4)
        with h5py.File(path, swmr=True) as file:
            for source in (path, file["v"]):
                np.testing.assert_array_equal(values_of(source), np.tile(VALUES, (2, 1)))


def test_a_file_that_is_being_written_is_not_called_corrupt(tmp_path):
    with start_writer(tmp_path, "plain"), pytest.raises(GpupcaError, match="open for writing;"):
        gpupca.open_field(tmp_path / "x.h5")


def test_edge_chunks_without_filters(tmp_path):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((4, 700))
    # h5py has no call for H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS.
    assert not ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(properties.id), 2)
    properties.set_shuffle(), properties.set_deflate(1)
    with h5py.File(tmp_path / "x.h5", "w", libver="latest") as file:
        space = h5py.h5s.create_simple(VALUES.shape)
        h5py.h5d.create(file.id, b"v", h5py.h5t.IEEE_F32LE, space, properties)
        file["v"][...] = VALUES
    with h5py.File(tmp_path / "x.h5") as file:
        assert file["v"].id.get_chunk_info_by_coord((8, 0)).size == 4 * 700 * 4
    np.testing.assert_array_equal(values_of(tmp_path / "x.h5"), VALUES)


def test_a_chunk_that_skipped_its_filter_or_has_bytes_to_spare(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        dataset = file.create_dataset("v", data=VALUES, chunks=(1, 1500), compression=1)
        dataset.id.write_direct_chunk((2, 0), VALUES[2].tobytes(), filter_mask=1)
        dataset.id.write_direct_chunk((3, 0), zlib.compress(VALUES[3].tobytes()) + bytes(9))
    np.testing.assert_array_equal(values_of(tmp_path / "x.h5"), VALUES)


def test_damage_is_reported_in_the_librarys_words(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        dataset = file.create_dataset("v", data=VALUES, chunks=(1, 1500), compression=1)
        dataset.id.write_direct_chunk((4, 0), zlib.compress(VALUES[4].tobytes())[:-4] + bytes(4))
    with pytest.raises(GpupcaError, match=r"corrupt: .* checksum \(.*read data"):
        values_of(tmp_path / "x.h5")


def test_a_failing_disk_is_not_called_corrupt(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    field = gpupca.open_field(raw_netcdf(tmp_path / "x.nc", VALUES, "NETCDF3_CLASSIC"))
    monkeypatch.setattr(os, "preadv", fail)
    with pytest.raises(GpupcaError, match=r"x\.nc: Input/output error$"):
        gpupca.eof(field, 2)


@pytest.mark.parametrize(
    ("dtype", "fill"), [("f4", None), ("i2", None), ("f8", -9), ("f4", np.nan)]
)
def test_chunks_that_were_never_written_or_filled_are_missing(tmp_path, dtype, fill):
    expected = VALUES.astype(dtype).astype(float)
    with netCDF4.Dataset(tmp_path / "x.nc", "w") as file:
        file.set_fill_off()
        file.createDimension("time", 10), file.createDimension("x", 1500)
        variable = file.createVariable("v", dtype, ("time", "x"), chunksizes=(2, 1500))
        variable[:4], variable[6:] = expected[:4], expected[6:]
    if fill is not None:
        with h5py.File(tmp_path / "x.nc", "r+") as file:
            file["v"].attrs["_FillValue"] = np.array(fill, dtype)
    expected[4:6] = np.nan
    np.testing.assert_array_equal(values_of(tmp_path / "x.nc"), expected)


def test_records_that_only_the_time_scale_has_are_missing(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["time"] = np.arange(11.0)
        file["time"].make_scale()
        dataset = file.create_dataset("v", data=VALUES.astype("u2"), maxshape=(None, 1500))
        dataset.dims[0].attach_scale(file["time"])
    values = values_of(tmp_path / "x.h5")
    assert np.isnan(values[10]).all() and (values[:10] == VALUES.astype("u2")).all()


def test_an_open_dataset_outlives_its_name(tmp_path):
    for name, values in (("x.h5", VALUES), ("new.h5", -VALUES)):
        with h5py.File(tmp_path / name, "w") as file:
            file["v"] = values
    with h5py.File(tmp_path / "x.h5") as file:
        assert gpupca.open_field(file["v"]).sources[0].parts[0].reader.storage == "contiguous"
        (tmp_path / "new.h5").replace(tmp_path / "x.h5")
        np.testing.assert_array_equal(values_of(file["v"]), VALUES)
        (tmp_path / "x.h5").unlink()
        np.testing.assert_array_equal(values_of(file["v"]), VALUES)


def test_a_file_without_a_path_is_read_through_h5py():
    stream = io.BytesIO()
    with h5py.File(stream, "w") as file:
        file.create_dataset("v", data=VALUES, chunks=(2, 1500), compression=1)
    with h5py.File(stream) as file:
        np.testing.assert_array_equal(values_of(file["v"]), VALUES)


def test_types_that_numpy_lacks_do_not_hide_the_field(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["v"] = VALUES
        space = h5py.h5s.create_simple((2,))
        h5py.h5d.create(file.id, b"stamps", h5py.h5t.UNIX_D32LE, space)
        h5py.h5a.create(file["v"].id, b"made", h5py.h5t.UNIX_D32LE, space)
    np.testing.assert_array_equal(values_of(tmp_path / "x.h5"), VALUES)


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({"scale_factor": 0.1, "valid_range": np.int32([0, 3000])}, [np.nan, 20, np.nan]),
        ({"scale_factor": 4.0, "valid_max": np.int32(500)}, [-20, 800, np.nan]),
        ({"valid_range": np.int32([0, 70000])}, [np.nan, 200, 9000]),
        (
            {"scale_factor": 0.02, "add_offset": 250.0, "valid_range": np.int32([150, 350])},
            [249.9, 254, np.nan],
        ),
    ],
)
def test_a_range_of_wider_integers(tmp_path, attrs, expected):
    path = raw_netcdf(tmp_path / "x.nc", np.int16([[-5, 200, 9000]] * 2), **attrs)
    np.testing.assert_allclose(values_of(path)[0], expected, rtol=1e-6)


def test_netcdf3_that_was_written_to_a_pipe(tmp_path):
    path = raw_netcdf(tmp_path / "x.nc", VALUES, "NETCDF3_CLASSIC")
    whole = path.read_bytes()
    path.write_bytes(whole[:4] + b"\xff" * 4 + whole[8:])
    np.testing.assert_array_equal(values_of(path), VALUES)


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("length", [6, 50, 3000, -1])
def test_truncated_netcdf3(tmp_path, format, length):
    path = raw_netcdf(tmp_path / "x.nc", VALUES, format)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(GpupcaError, match="truncated"):
        gpupca.open_field(path)


def test_the_library_judges_a_netcdf3_header_that_is_not_understood(tmp_path):
    path = raw_netcdf(tmp_path / "x.nc", VALUES, "NETCDF3_CLASSIC")
    whole = path.read_bytes()
    path.write_bytes(whole[:11] + b"\x63" + whole[12:])
    with pytest.raises(GpupcaError, match=r"corrupt .*(NetCDF|Invalid)"):
        gpupca.open_field(path)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
def test_many_small_compressed_maps_are_decoded_together(dtype, shuffle, tmp_path):
    values = np.random.default_rng(0).integers(-3000, 3000, (301, 2100)).astype(dtype)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        data = file.create_dataset(
            "x", values.shape, dtype, chunks=(2, 2100), compression=1, shuffle=shuffle
        )
        # So that the chunks do not lie in the order of their times.
        data[100:], data[:100] = values[100:], values[:100]
    read = gpupca.open_field(tmp_path / "x.h5").to_xarray()
    np.testing.assert_array_equal(read, values)
