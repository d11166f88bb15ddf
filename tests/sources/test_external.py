"""Cell areas from a file of their own."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import gpupca
from gpupca import GpupcaError
from gpupca.sources.arrays import xarray_catalog
from gpupca.sources.external import holds_only_areas, with_external_areas
from tests.field import grids
from tests.helpers import climate

FIELD = climate(6, 6, 8, land=False).assign_attrs(cell_measures="area: areacella")
AREAS = FIELD[0].drop_vars("time").copy(data=np.arange(1.0, 49).reshape(6, 8)).rename("areacella")
AREAS.attrs = {"standard_name": "cell_area"}


def with_areas(data, *files):
    field = gpupca.open_field(data)
    (source,) = field.sources
    for file in files:
        source = with_external_areas(source, xarray_catalog(file))
    return replace(field, sources=(source,))


def assert_areas(field, areas):
    assert field.weighting == "area"
    np.testing.assert_allclose(field.weights**2, np.ravel(areas / areas.mean()))


def test_which_files_hold_only_areas():
    areas = AREAS.to_dataset().assign(lat_bnds=(("lat", "nv"), np.ones((6, 2))))
    tables = {"cell_area": ("cell", [1.0, 2]), "vertex_of_cell": (("nv", "cell"), np.ones((3, 2)))}
    for data in (areas, areas.expand_dims(time=[0]), xr.Dataset(tables)):
        assert holds_only_areas(xarray_catalog(data))
    for data in (FIELD, areas.assign(sst=FIELD), areas.assign(sst=FIELD[0])):
        assert not holds_only_areas(xarray_catalog(data))


def test_areas_are_aligned_by_their_coordinates():
    turned = AREAS.assign_coords(lon=(AREAS.lon + 180) % 360 - 180).sortby("lon")[::-1].T
    for areas in (AREAS, turned.rename(lat="latitude"), AREAS.expand_dims(time=[0])):
        assert_areas(with_areas(FIELD[:, 1:4, 2:], areas.to_dataset()), AREAS[1:4, 2:])


def test_without_the_file_the_geometry_serves():
    assert gpupca.open_field(FIELD).weighting == "coslat"


def test_each_variable_takes_the_areas_that_it_names():
    others = (AREAS**2).to_dataset(name="areacello")
    for files in ((AREAS.to_dataset(), others), (others, AREAS.to_dataset())):
        assert_areas(with_areas(FIELD, *files), AREAS)


def test_a_mesh_file_may_name_its_dimension_otherwise():
    data, areas = xr.DataArray(np.ones((3, 5)), dims=("time", "ncells")), np.arange(1.0, 6)
    assert_areas(with_areas(data, xr.Dataset({"cell_area": ("cell", areas)})), areas)


def test_the_areas_of_another_grid_are_refused():
    with pytest.raises(GpupcaError, match=r"not those of .* lack lat"):
        with_areas(FIELD, AREAS.assign_coords(lat=AREAS.lat + 1).to_dataset())
    lat, lon = grids.tilted(np.arange(6.0)[:, None], np.arange(8.0))
    data = grids.on_points(lambda *_: FIELD.values, lat, lon, ("j", "i"))
    areas = data.v[0].to_dataset(name="areacello").assign_coords(lat=data.lat + 5)
    with pytest.raises(GpupcaError, match="their lat differs"):
        with_areas(data, areas)
