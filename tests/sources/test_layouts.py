"""Random layouts of HDF5, NetCDF-4 and NetCDF-3 give the values that their libraries give."""

import h5py
import netCDF4
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupca.backend import CPU
from gpupca.sources.formats import hdf5_chunks
from gpupca.sources.formats.hdf5 import hdf5_catalog
from gpupca.sources.formats.netcdf3 import netcdf3_catalog
from gpupca.sources.packing import Packing
from gpupca.sources.reader import whole_box

layouts = settings(max_examples=120, derandomize=True, deadline=None)
shapes = st.lists(st.integers(1, 7), min_size=1, max_size=4).map(tuple)
CLASSIC_TYPES = ["i1", "i2", "i4", "f4", "f8"]
WIDER_TYPES = [*CLASSIC_TYPES, "u1", "u2", "u4", "i8"]
HDF5_FILTERS = [
    {},
    {"compression": 1},
    {"compression": 1, "shuffle": True},
    {"compression": "lzf"},
    {"compression": 1, "fletcher32": True},
    {"shuffle": True},
]


@pytest.fixture(autouse=True, scope="module")
def small_chunks_take_the_fast_reader():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hdf5_chunks, "SMALL_CHUNK_BYTES", 0)
        yield


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return str(tmp_path_factory.mktemp("layouts") / "x")


def box_in(draw, shape):
    starts = [draw(st.integers(0, size - 1)) for size in shape]
    return tuple(slice(a, draw(st.integers(a + 1, n))) for a, n in zip(starts, shape, strict=True))


def numbers(shape, dtype):
    return np.random.default_rng(0).integers(1, 100, shape).astype(dtype)


def read(reader, box):
    """From a buffer that holds an earlier read's values, as it does in a job."""
    scratch = CPU.scratch()
    scratch("box", reader.shape, reader.dtype)[...] = 111
    return reader.read(box, scratch)


def assert_reads_as_netcdf4(draw, catalog, path):
    with netCDF4.Dataset(path) as file:
        assert catalog.variables.keys() == file.variables.keys()
        for name, variable in file.variables.items():
            stored = catalog.variables[name]
            assert (stored.shape, stored.dims) == (variable.shape, variable.dimensions)
            if not variable.size:
                continue
            reader = stored.open()
            packing = Packing.of(reader.dtype, stored.attrs, catalog.netcdf)
            expected = np.ma.filled(variable[...].astype(float), np.nan)
            for box in (whole_box(stored.shape), box_in(draw, stored.shape)):
                raw = read(reader, box).view(packing.dtype)
                values = packing.unpack(CPU, raw, np.empty(raw.shape))
                np.testing.assert_allclose(values, expected[box], rtol=1e-6)


def add_packing(draw, variable):
    variable.set_auto_maskandscale(False)
    if draw(st.booleans()):
        variable.scale_factor = draw(st.sampled_from([0.5, np.float32(2), -3.0]))
        variable.add_offset = draw(st.sampled_from([0.0, 273.15]))
    if draw(st.booleans()):
        variable.valid_range = np.array([10, 90], draw(st.sampled_from([variable.dtype, "i4"])))
    if draw(st.booleans()):
        variable.missing_value = variable.dtype.type(50)


@layouts
@given(data=st.data(), shape=shapes)
def test_hdf5(data, shape, path):
    draw = data.draw
    dtype = draw(st.sampled_from(["<f4", ">f4", ">f8", "<i2", ">i4", "u1", "<f2", "<c8", "<i8"]))
    storage = {"fill_time": draw(st.sampled_from(["never", "ifset", "alloc"]))}
    if dtype != "<c8":
        storage["fillvalue"] = draw(st.sampled_from([None, 7]))
    if draw(st.integers(0, 3)):
        storage["chunks"] = tuple(draw(st.integers(1, size)) for size in shape)
        storage["maxshape"] = tuple(draw(st.sampled_from([n, n + 5, None])) for n in shape)
        storage |= draw(st.sampled_from(HDF5_FILTERS))
    version = draw(st.sampled_from(["earliest", "latest"]))
    user_block = draw(st.sampled_from([0, 0, 0, 512]))
    with h5py.File(path, "w", libver=version, userblock_size=user_block) as file:
        dataset = file.create_dataset("group/v", shape, dtype, **storage)
        for box in draw(st.sampled_from([[whole_box(shape)], [box_in(draw, shape)], []])):
            dataset[box] = numbers(shape, dtype)[box]
    with h5py.File(path) as file:
        expected = file["group/v"][...]
    with hdf5_catalog(path) as catalog:
        reader = catalog.variables["group/v"].open()
        np.testing.assert_array_equal(catalog.variables["group/v"].load(), expected)
    for box in (whole_box(shape), box_in(draw, shape)):
        np.testing.assert_array_equal(read(reader, box), expected[box])


@layouts
@given(data=st.data(), shape=shapes)
def test_netcdf4(data, shape, path):
    draw, dims = data.draw, "abcd"[: len(shape)]
    unlimited = [draw(st.booleans()) for _ in shape]
    # netCDF4 itself misreads a short variable unless only its first dimension is unlimited.
    may_be_short = unlimited[0] and not any(unlimited[1:])
    with netCDF4.Dataset(path, "w") as file:
        if unfilled := draw(st.booleans()):
            file.set_fill_off()
        for dim, size, grows in zip(dims, shape, unlimited, strict=True):
            file.createDimension(dim, None if grows else size)
        for name in draw(st.sampled_from([["v"], ["v", "w"], ["v", "a"]])):
            own = shape[:1] if name == "a" else shape
            dtype = np.dtype(draw(st.sampled_from(WIDER_TYPES)))
            storage = {"zlib": draw(st.booleans()), "shuffle": draw(st.booleans())}
            if draw(st.booleans()):
                storage["chunksizes"] = [draw(st.integers(1, size)) for size in own]
            if dtype.itemsize == 1 or draw(st.booleans()):
                storage["fill_value"] = 42
            variable = file.createVariable(name, dtype, tuple(dims[: len(own)]), **storage)
            add_packing(draw, variable)
            records = draw(st.integers(1, own[0])) if may_be_short else own[0]
            if unfilled and "fill_value" in storage:
                # netCDF4 would pad it with the default fill, and not mask that.
                records = own[0]
            written = (records, *own[1:])
            variable[whole_box(written)] = numbers(written, dtype)
    with hdf5_catalog(path) as catalog:
        assert_reads_as_netcdf4(draw, catalog, path)


@layouts
@given(data=st.data(), format=st.sampled_from(["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"]))
def test_netcdf3(data, format, path):
    draw = data.draw
    sizes = {"time": draw(st.integers(0, 5)), "y": draw(st.integers(1, 5)), "längd": 3}
    with netCDF4.Dataset(path, "w", format=f"NETCDF3_{format}") as file:
        file.title = draw(st.text("abc é", max_size=6))
        for dim, size in sizes.items():
            file.createDimension(dim, None if dim == "time" else size)
        for number in range(draw(st.integers(1, 4))):
            dims = [dim for dim in sizes if draw(st.integers(0, 2))] or ["y"]
            dtype = draw(st.sampled_from(WIDER_TYPES if "DATA" in format else CLASSIC_TYPES))
            variable = file.createVariable(f"v{number}", dtype, dims, fill_value=42)
            add_packing(draw, variable)
            # Some readers keep attributes beside their own fields of these names.
            variable.setncattr(draw(st.sampled_from(["data", "dimensions", "note"])), "text")
            shape = tuple(sizes[dim] for dim in dims)
            written = (draw(st.integers(0, shape[0])), *shape[1:])
            if written[0]:
                variable[whole_box(written)] = numbers(written, dtype)
    catalog = netcdf3_catalog(path)
    assert {stored.open().storage for stored in catalog.variables.values()} == {"contiguous"}
    assert_reads_as_netcdf4(draw, catalog, path)
