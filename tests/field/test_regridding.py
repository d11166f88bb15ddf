import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca.engine.rows import read_times
from gpupca.errors import InputError
from tests.helpers import assert_contract, climate, coslat, write_netcdf


def globe(lats, lons, west=0.0, times=3, seed=0):
    lat = -90 + (np.arange(lats) + 0.5) * 180 / lats
    lon = west + (np.arange(lons) + 0.5) * 360 / lons
    return climate(times, lats, lons, "f8", seed, land=False).assign_coords(lat=lat, lon=lon)


def areas(field):
    return np.cos(np.radians(field.lat))


def values_of(field):
    values = read_times(field.sources, np.arange(field.shape[0]), np.dtype(float))
    return field.space.label(values, None, field.samples.dims, field.samples.coords)


def coarsened(field):
    weights = areas(field) * field.notnull()
    blocks = {"lat": 2, "lon": 3}
    return (field * weights).coarsen(blocks).sum() / weights.coarsen(blocks).sum()


@given(
    st.integers(2, 17),
    st.integers(2, 19),
    st.integers(2, 17),
    st.integers(2, 19),
    st.floats(-360, 360),
)
def test_the_global_mean_is_kept(lats, lons, new_lats, new_lons, west):
    old, like = globe(lats, lons), globe(new_lats, new_lons, west)[:, ::-1]
    new = values_of(gpupca.open_field(old).regridded(like))
    means = [own.weighted(areas(own)).mean(["lat", "lon"]) for own in (old, new)]
    np.testing.assert_allclose(*means, atol=1e-3)
    np.testing.assert_array_equal(new.lat, like.lat)


@pytest.mark.parametrize("chunks", [(1, 12, 18), (40, 5, 4)], ids=["maps", "series"])
def test_files_with_land_are_streamed(chunks, tmp_path, split, device):
    old = globe(12, 18, times=40).astype("f4")
    old = old.where(np.random.default_rng(0).random((12, 18)) > 0.3)
    old[:, :2, :3] = np.nan
    path = write_netcdf(tmp_path / "old.nc", old, zlib=True, chunksizes=chunks)
    result = gpupca.eof(gpupca.open_field(path).regridded(globe(6, 6)), 3)
    expected = coarsened(old.astype(float))
    assert_contract(result, expected * coslat(expected))


def test_masked_and_unselected_cells_do_not_count():
    old = globe(12, 18)
    keep = xr.DataArray(np.random.default_rng(1).random((12, 18)) > 0.4, dims=["lat", "lon"])
    field = gpupca.open_field(old).masked(keep).select(lat=(-40, 90)).regridded(globe(6, 6))
    np.testing.assert_allclose(values_of(field), coarsened(old.where(keep & (old.lat > -40))))


@pytest.mark.parametrize("lons", [(0, 360), (300, 40)])
@pytest.mark.parametrize("order", [("time", "lat", "lon"), ("lon", "lat", "time")])
def test_a_mean_of_float32_has_double_precision_and_changes_no_input(lons, order):
    field = climate(5).transpose(*order).copy(deep=True)
    before, opened = field.copy(deep=True), gpupca.open_field(field).select(lon=lons)
    inside = field.where((field.lon - lons[0]) % 360 <= ((lons[1] - lons[0]) % 360 or 360))
    expected = inside.astype(float).weighted(coslat(field) ** 2).mean(["lat", "lon"])
    found = opened.weighted("coslat").mean("space").to_xarray()
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    xr.testing.assert_identical(field, before)


def test_a_repeated_meridian_counts_once():
    old = globe(12, 18)
    wrapped = xr.concat([old, old[..., :1].assign_coords(lon=old.lon[:1] + 360)], "lon")
    field = gpupca.open_field(wrapped).regridded(globe(6, 6))
    np.testing.assert_allclose(values_of(field), coarsened(old))


def test_levels_stay():
    old = xr.concat([globe(12, 18, seed=seed) for seed in (0, 1, 2)], "level")
    old = old.assign_coords(level=[850, 500, 200]).transpose("time", "lat", "level", "lon")
    field = gpupca.open_field(old).select(level=[850, 200]).regridded(globe(6, 6))
    expected = coarsened(old.sel(level=[850, 200])).transpose("time", "level", ...)
    np.testing.assert_allclose(values_of(field), expected)


def test_a_curvilinear_grid():
    y, x = np.meshgrid(np.linspace(10, 60, 51), np.linspace(0, 80, 81), indexing="ij")
    lat, lon = y + 0.1 * x, x - 0.2 * y

    def wave(lat, lon):
        return np.sin(np.radians(2 * lat)) * np.cos(np.radians(3 * lon))

    coords = {"lat": (("y", "x"), lat), "lon": (("y", "x"), lon)}
    old = xr.DataArray([wave(lat, lon)] * 2, coords, ["time", "y", "x"])
    new = values_of(gpupca.open_field(old).regridded(globe(60, 120)))[0]
    inner = new.sel(lat=slice(25, 50), lon=slice(5, 60))
    np.testing.assert_allclose(inner, wave(inner.lat, inner.lon), atol=5e-3)
    assert new.sel(lat=slice(-90, 0)).isnull().all()


def test_what_has_no_grid_is_refused():
    bare = np.zeros((4, 5, 6))
    with pytest.raises(InputError, match="cannot be regridded"):
        gpupca.open_field(bare).regridded(globe(6, 6))
    with pytest.raises(InputError, match="needs a grid with an axis of latitudes"):
        gpupca.open_field(globe(6, 6)).regridded(bare)
