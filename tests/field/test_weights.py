"""Repeated cells, volumes, and weights given in several calls."""

import numpy as np
import pytest
import xarray as xr

import gpupca
from gpupca import GpupcaError
from tests.field import grids
from tests.helpers import assert_contract, climate, coslat

FIELD = climate(24, 6, 8, land=False).astype(float).assign_coords(lon=np.arange(0, 360, 45.0))


def with_columns(lon):
    return FIELD.sel(lon=np.array(lon) % 360).assign_coords(lon=np.array(lon, float))


@pytest.mark.parametrize("how", ["auto", "area"])
@pytest.mark.parametrize(
    "lon", [range(0, 361, 45), range(-180, 181, 45), range(-45, 406, 45), range(360, -1, -45)]
)
def test_repeated_meridians_count_once(lon, how):
    cyclic = with_columns(lon)
    ours, clean = (gpupca.eof(gpupca.open_field(d).weighted(how), 23) for d in (cyclic, FIELD))
    np.testing.assert_allclose(ours.eigenvalues, clean.eigenvalues, rtol=1e-6)
    np.testing.assert_allclose(ours.reconstruct(), cyclic, rtol=1e-6)
    for result in (ours, clean):
        for data in (cyclic, FIELD):
            np.testing.assert_allclose(result.project(data), result.pcs, atol=1e-6)


@pytest.mark.parametrize("without", ["range", "list", "mask", "missing", "zeros"])
def test_a_copy_that_is_left_out_leaves_the_whole_area_to_the_other(without):
    cyclic = with_columns(range(0, 361, 45))
    field = {
        "range": gpupca.open_field(cyclic).select(lon=(0, 360)),
        "list": gpupca.open_field(cyclic[..., 1:]),
        "mask": gpupca.open_field(cyclic).masked(cyclic.lon < 360),
        "missing": gpupca.open_field(cyclic.where(cyclic.lon > 0)),
        "zeros": gpupca.open_field(cyclic.where(cyclic.lon < 360, 0)),
    }[without]
    np.testing.assert_allclose(gpupca.eof(field, 3).eigenvalues, gpupca.eof(FIELD, 3).eigenvalues)


@pytest.mark.parametrize("halo", ["copied", "missing"])
def test_an_ocean_models_halo_and_fold_count_once(halo):
    def waves(lat, lon):
        mixture = np.random.default_rng(0).normal(size=(8, 3))
        return np.moveaxis(np.sin(3 * grids.vectors(lat, lon)) @ mixture.T, -1, 0)

    data = grids.ocean(waves)
    data["areacello"] = ("y", "x"), np.exp(np.sin(np.radians(data.lat.values)))
    data.v.attrs["cell_measures"] = "area: areacello"
    inner = data.isel(y=slice(-1), x=slice(1, -1))
    if halo == "missing":
        data.v[:, -1] = data.v[:, :, 0] = data.v[:, :, -1] = np.nan
    ours, theirs = (gpupca.eof(own, 3).eigenvalues for own in (data, inner))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def layered(name, levels, attrs):
    layers = [climate(24, 6, 8, land=False, seed=k).values for k in range(len(levels))]
    data = FIELD.expand_dims({name: levels}, 1).copy(data=np.stack(layers, 1).astype(float))
    data[name].attrs = attrs
    return data


@pytest.mark.parametrize(
    ("name", "levels", "attrs", "thickness"),
    [
        ("depth", [5, 15, 45, 105], {"units": "m"}, [10, 20, 45, 60]),
        ("st_ocean", [0, 10, 30], {"units": "meters", "positive": "down"}, [5, 15, 20]),
        ("z", [-30, -10, 0], {}, [20, 15, 5]),
        ("height", [0.5, 1.5, 4.5], {"units": "km"}, [1, 2, 3]),
        ("p", [850, 700, 500, 100], {"units": "hPa"}, [150, 175, 300, 300]),
    ],
)
def test_volumes(name, levels, attrs, thickness):
    data = layered(name, levels, attrs)
    volumes = xr.DataArray(thickness, dims=name) * coslat(data) ** 2
    field = gpupca.open_field(data)
    assert "levels count equally" in field.level_note and field.level_note in repr(field)
    field = field.weighted("volume")
    assert not field.level_note
    result = gpupca.eof(field, 3)
    assert result.run.weights == "volume"
    assert_contract(result, data * np.sqrt(volumes / volumes.mean()))


def test_thicknesses_come_from_bounds_and_outlast_a_selection():
    data = layered("lev", [5.0, 20, 100], {"units": "m", "bounds": "edges"}).to_dataset()
    data["edges"] = ("lev", "nv"), [[0, 10], [10, 30], [30, 170]]
    field = gpupca.open_field(data).weighted("volume")
    squares = (field.select(lev=[5, 100]).weights ** 2).reshape(2, -1)
    np.testing.assert_allclose(squares[1] / squares[0], 14)
    assert not gpupca.open_field(data).select(lev=20).level_note
    profile = gpupca.open_field(data.isel(lat=0, lon=0)).weighted("volume")
    np.testing.assert_allclose(profile.weights**2, np.array([10, 20, 140]) * 3 / 170)


@pytest.mark.parametrize("where", ["named", "unnamed", "coordinate", "files"])
@pytest.mark.parametrize("levels", [[5.0, 20, 100], [1, 2, 3]], ids=["depths", "numbers"])
def test_stated_volumes_count_partial_cells(where, levels, tmp_path):
    data = layered("lev", levels, {}).rename("thetao")
    one_map = data.isel(time=0, drop=True)
    volumes = one_map.copy(data=np.random.default_rng(0).uniform(1, 9, one_map.shape))
    areas = volumes.isel(lev=0, drop=True) ** 2
    if where != "unnamed":
        data.attrs["cell_measures"] = "area: areacello volume: volcello"
    source = data.to_dataset().assign(volcello=volumes)
    if where == "coordinate":
        source = source.set_coords("volcello").thetao
    if where == "files":
        source = [tmp_path / f"{name}.nc" for name in ("volcello", "thetao", "areacello")]
        for own, path in zip((volumes, data, areas), source, strict=True):
            own.rename(path.stem).to_netcdf(path)
        np.testing.assert_allclose(
            gpupca.open_field(source).select(lev=levels[0]).weights ** 2,
            np.ravel(areas / areas.mean()),
        )
    deep = {"lev": levels[1:]}
    result = gpupca.eof(gpupca.open_field(source).weighted("volume").select(**deep), 3)
    assert_contract(result, data.sel(deep) * np.sqrt(volumes.sel(deep) / volumes.sel(deep).mean()))


def test_volumes_that_change_are_a_field(tmp_path):
    data = abs(layered("lev", [5.0, 20, 100], {"units": "m"})).rename("volcello")
    data[:12].to_netcdf(tmp_path / "first.nc")
    data[12:].to_netcdf(tmp_path / "second.nc")
    assert gpupca.open_field(tmp_path).shape == (24, data[0].size)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FIELD, "has no levels"),
        (layered("lev", [1, 2, 3], {}), "no depth, height or pressure"),
        (layered("lev", [300, 320], {"units": "K"}), "no depth, height or pressure"),
    ],
)
def test_volumes_need_levels_with_a_thickness(data, message):
    with pytest.raises(GpupcaError, match=message):
        gpupca.open_field(data).weighted("volume")


def test_explicit_weights_multiply_and_none_starts_afresh():
    field, own = gpupca.open_field(FIELD), xr.DataArray(np.arange(1.0, 9), {"lon": FIELD.lon})
    for weighted, name, expected in (
        (field.weighted(own), "custom", own),
        (field.weighted(own).weighted("auto"), "custom x coslat", own * coslat(FIELD)),
        (field.weighted(own).weighted(own), "custom x custom", own**2),
        (field.weighted(own).weighted("none"), "none", 1),
        (field.weighted(own).weighted("none").weighted("coslat"), "coslat", coslat(FIELD)),
    ):
        result = gpupca.eof(weighted, 2)
        assert result.run.weights == name
        assert_contract(result, FIELD * expected)
