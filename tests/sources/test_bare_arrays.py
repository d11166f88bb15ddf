"""Arrays that are stored alone: .npy files, and Zarr arrays outside any group."""

import numpy as np
import pytest

import gpupca
from gpupca.errors import InputError
from tests.helpers import assert_contract, matrix_with

VALUES = 1000 * matrix_with(np.arange(1.0, 31) ** -1, 40, 300)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f8", "i2", "c8", "f2", "?", "g"])
def test_npy(dtype, order, split, tmp_path):
    values = (VALUES > 0 if dtype == "?" else VALUES).astype(dtype).reshape(40, 15, 20)
    np.save(tmp_path / "x.npy", np.asarray(values, order=order))
    assert_contract(gpupca.eof(tmp_path / "x.npy", 3), values.astype(complex))


def test_npy_of_objects_is_not_unpickled(tmp_path):
    np.save(tmp_path / "x.npy", np.array([[{}, 1]], object))
    with pytest.raises(InputError, match="numbers"):
        gpupca.open_field(tmp_path / "x.npy")


def test_truncated_npy(tmp_path):
    np.save(path := tmp_path / "x.npy", VALUES)
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match="truncated"):
        gpupca.open_field(path)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("by_path", [False, True])
def test_zarr_array_whose_zeros_are_values(version, by_path, small_panels, tmp_path):
    zarr = pytest.importorskip("zarr")
    values, path = VALUES.clip(0), tmp_path / "x"
    array = zarr.create_array(path, data=values, chunks=(10, 100), zarr_format=version)
    with gpupca.options(checkpoint=tmp_path / "passes"):
        assert_contract(gpupca.eof(path if by_path else array, 3), values)
