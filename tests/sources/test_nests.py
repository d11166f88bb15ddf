"""WRF's moving nests, over several files."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gpupca
from gpupca.errors import InputError

DIMS = ("Time", "south_north", "west_east")


def nest(track, **attrs):
    """On Mercator's projection, `track` steps to the north at each time."""
    northing = 0.2 + 0.02 * np.arange(16)[:, None] + 0.05 * np.array(track)[:, None, None]
    lat, lon = np.degrees(np.broadcast_arrays(np.arctan(np.sinh(northing)), 0.02 * np.arange(7)))
    values = np.random.default_rng(0).normal(size=lat.shape)
    times = pd.date_range("2005-08-28", periods=len(track), freq="3h")
    variables = {"T2": (DIMS, values), "XLAT": (DIMS, lat), "XLONG": (DIMS, lon)}
    return xr.Dataset(variables, {"XTIME": ("Time", times)}, {"GRID_ID": 2} | attrs)


@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.parametrize("track", [(0, 0, 1, 2, 3, 3), (0, 1, 2, 2, 0, 0), (0, 0, 0, 0, 0, 0)])
def test_a_nest_in_many_files_is_the_nest_in_one(tmp_path, track, frames):
    whole = nest(track)
    for first in range(0, len(track), frames):
        # The names are not in the order of time.
        whole.isel(Time=slice(first, first + frames)).to_netcdf(tmp_path / f"wrfout_{9 - first}")
    areas = (np.cos(np.radians(whole.XLAT)) ** 2).mean("Time").values.reshape(-1)
    weights = gpupca.open_field(tmp_path).weights
    np.testing.assert_allclose(weights**2 / np.mean(weights**2), areas / areas.mean(), rtol=1e-2)
    result = gpupca.eof(tmp_path, 2)
    np.testing.assert_allclose(result.pcs, gpupca.eof(whole, 2).pcs, atol=1e-8)
    np.testing.assert_allclose(result.project(tmp_path), result.pcs, atol=1e-8)


def test_another_domain_or_member_elsewhere_is_refused(tmp_path):
    nest([0, 0]).to_netcdf(tmp_path / "a.nc")
    nest([1] * 4, GRID_ID=3).isel(Time=[2, 3]).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(InputError, match="grids differ in XLAT"):
        gpupca.open_field(tmp_path)
    with pytest.raises(InputError, match="grids differ in XLAT"):
        gpupca.open_field([nest([0, 0]), nest([1, 1])], concat="member")
