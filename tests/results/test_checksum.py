import shutil

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import gpupca
from gpupca import GpupcaError
from tests.helpers import climate

FIT = gpupca.eof(climate(30, 5, 6), 3)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("checksum") / "result.nc"
    FIT.save(path)
    return path


@settings(max_examples=300, derandomize=True, deadline=None)
@given(data=st.data(), junk=st.one_of(st.binary(min_size=1), st.integers(1, 5000).map(bytes)))
def test_damage_anywhere_is_refused(saved, data, junk):
    whole = saved.read_bytes()
    start = data.draw(st.integers(0, len(whole) - 1))
    start = data.draw(st.sampled_from([start, len(whole) - 1 - start]))
    damaged = (whole[:start] + junk + whole[start + len(junk) :])[: len(whole)]
    if damaged != whole:
        saved.with_name("damaged.nc").write_bytes(damaged)
        with pytest.raises(GpupcaError, match=r"damaged\.nc: the result is damaged.*checksum"):
            gpupca.load(saved.with_name("damaged.nc"))


def test_other_programs_notice_damaged_values(saved, tmp_path):
    with h5py.File(saved) as file:
        start = file["eofs"].id.get_chunk_info(0).byte_offset
    damaged = bytearray(saved.read_bytes())
    damaged[start + 41] ^= 4
    (tmp_path / "x.nc").write_bytes(damaged)
    with pytest.raises(RuntimeError, match="HDF error"):
        xr.load_dataset(tmp_path / "x.nc")


@pytest.mark.parametrize("tool", ["netCDF4", "h5py", "xarray"])
def test_a_result_that_another_tool_annotated_still_loads(saved, tool, tmp_path):
    path = shutil.copy(saved, tmp_path / "x.nc")
    if tool == "netCDF4":
        with netCDF4.Dataset(path, "a") as file:
            file.institution = "Ours"
    elif tool == "h5py":
        with h5py.File(path, "r+") as file:
            file.attrs.modify("seed", 7)
    else:
        xr.load_dataset(saved).assign_attrs(institution="Ours").to_netcdf(path)
    np.testing.assert_array_equal(gpupca.load(path).patterns, FIT.patterns)
    xr.testing.assert_identical(gpupca.load(path).pcs, FIT.pcs)
