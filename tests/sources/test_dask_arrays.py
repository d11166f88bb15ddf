"""Dask arrays read in the calling process."""

import re

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca.backend import CPU
from gpupca.errors import BudgetError
from gpupca.sources.dask_arrays import DaskReader
from tests.helpers import assert_contract, climate, coslat, write_netcdf

VALUES = np.random.default_rng(0).normal(size=(24, 3, 10))
SLICED = {
    "whole": lambda x: x,
    "runs": lambda x: x[3:20][2:, :, 1::2],
    "a level": lambda x: x[1:, 1],
    "joined": lambda x: np.concatenate([x[:7], x[11:]])[2:],
}
COMPUTED = {
    "reversed": lambda x: x[::-1],
    "picked": lambda x: x[[5, 1, 9, 20]],
    "turned": lambda x: x.T,
    "scaled": lambda x: 2 * x[4:],
    "anomalies": lambda x: x - x.mean(axis=0),
}


@given(st.sampled_from([*SLICED, *COMPUTED]), st.tuples(*[st.integers(2, 12)] * 3), st.data())
def test_any_box_is_that_of_the_computed_array(name, chunks, data):
    change = (SLICED | COMPUTED)[name]
    reader, expected = DaskReader(change(da.from_array(VALUES, chunks))), change(VALUES)
    starts = [data.draw(st.integers(0, size - 1)) for size in expected.shape]
    sides = zip(starts, expected.shape, strict=True)
    box = tuple(slice(start, data.draw(st.integers(start + 1, size))) for start, size in sides)
    np.testing.assert_allclose(reader.read(box, CPU.scratch()), expected[box], atol=1e-14)
    assert reader.is_sliced or name in COMPUTED


@pytest.mark.parametrize("form", [scipy.sparse.csr_matrix, scipy.sparse.coo_array])
def test_sparse_chunks(form):
    values = VALUES.reshape(24, -1).clip(0)
    chunks = da.from_array(values, (7, 11)).map_blocks(form, meta=form((0, 0)))
    assert_contract(gpupca.eof(chunks, 3), values)


def test_masked_integers_and_empty_chunks():
    values = np.ma.masked_array((100 * VALUES).astype("i2"))
    values[:, 0, :4] = np.ma.masked
    chunks = da.from_array(values, ((10, 0, 14, 0), 2, 5), asarray=False)
    assert_contract(gpupca.eof(chunks, 3), values.astype(float).filled(np.nan))


def least_budget(data):
    with gpupca.options(memory=1), pytest.raises(BudgetError) as refusal:
        gpupca.eof(data, 3)
    return int(re.search(r"(\d+)MB", str(refusal.value))[1])


@pytest.mark.parametrize("storage", [{}, {"zlib": True}, {"format": "NETCDF3_64BIT"}], ids=str)
def test_files_opened_by_xarray_need_no_more_memory_than_their_paths(
    tmp_path, small_panels, storage
):
    field = climate(24, 30, 40)
    field = xr.concat([field] * 100, "time").assign_coords(time=np.arange(2400))
    chunks = {"chunksizes": (1, 30, 40), "complevel": 1} if "zlib" in storage else {}
    for number, part in enumerate((field[:1200], field[1200:])):
        write_netcdf(tmp_path / f"{number}.nc", part, **storage, **chunks)
    with xr.open_mfdataset(str(tmp_path / "*.nc"), chunks={"time": -1}) as opened:
        assert least_budget(opened.sst[10:]) <= 2 * least_budget(tmp_path)
        some = slice(1190, 1210)
        assert_contract(gpupca.eof(opened.sst[some], 3), (field * coslat(field))[some])
