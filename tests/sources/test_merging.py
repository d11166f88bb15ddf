"""Merged readers give the same matrix however the engine cuts it."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gpupca

VALUES = np.random.default_rng(0).normal(size=(12, 3, 40))
STARTS = pd.date_range("2010-01-01", periods=12)


def assert_has_the_maps(source, rows):
    singular = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False)
    np.testing.assert_allclose(
        gpupca.eof(source, 3).eigenvalues, singular[:3] ** 2 / (len(rows) - 1), 1e-4
    )


@pytest.mark.parametrize("hours", [8, 24])
def test_a_file_for_each_lead(hours, split, device, tmp_path):
    for lead in range(3):
        coords = {"init": STARTS, "lead": ((), lead * hours, {"units": "hours"})}
        # The last lead lacks the last start.
        data = xr.DataArray(VALUES[:, lead], coords, ("init", "x"), "v")[: 12 - lead // 2]
        data.T.to_netcdf(tmp_path / f"{lead}.nc")
    assert_has_the_maps(tmp_path, VALUES.reshape(36, -1)[:-1])


def test_versions(split, device):
    both = np.stack([VALUES[:, 0], VALUES[:, 1]], axis=1)
    both[9:, 0] = np.nan
    data = xr.DataArray(both, {"time": STARTS, "expver": [1, 5]}, ("time", "expver", "x"))
    assert_has_the_maps(data, np.vstack([VALUES[:9, 0], VALUES[9:, 1]]))
