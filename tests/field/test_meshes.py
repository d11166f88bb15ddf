"""Meshes that give only their centres, against SciPy's Voronoi cells, and stations."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import ConvexHull, SphericalVoronoi

import gpupca
from tests.field import grids
from tests.helpers import assert_contract


def on_points(lat, lon, dim="node"):
    values = np.random.default_rng(0).normal(size=(6, len(lat)))
    return xr.DataArray(values, {"lat": (dim, lat), "lon": (dim, lon)}, ("time", dim))


def hexagons():
    return grids.vectors(*grids.voronoi()[:2])


def triangles():
    return hexagons()[ConvexHull(hexagons()).simplices].mean(axis=1)


def spectral_elements():
    """A cubed sphere with Gauss-Lobatto nodes in each element, as in CAM-SE."""
    nodes = np.arange(6)[:, None] + (1 + np.array([-1, -(5**-0.5), 5**-0.5])) / 2
    x, y = np.meshgrid(*[np.tan((np.append(nodes, 6) / 6 - 0.5) * np.pi / 2)] * 2)
    face = np.stack([x.ravel(), y.ravel(), np.ones(x.size)], axis=1)
    faces = [sign * np.roll(face, turn, axis=1) for sign in (1, -1) for turn in range(3)]
    return np.unique(np.concatenate(faces).round(9), axis=0)


def area_ratios(data, areas):
    squares = gpupca.open_field(data).weights ** 2
    ratios = squares / areas
    return ratios / np.median(ratios)


@pytest.mark.parametrize("make", [hexagons, triangles, spectral_elements])
def test_a_mesh_has_the_areas_of_its_voronoi_cells(make):
    points = make() / np.linalg.norm(make(), axis=1, keepdims=True)
    data, areas = on_points(*grids.angles(points)), SphericalVoronoi(points).calculate_areas()
    np.testing.assert_allclose(area_ratios(data, areas), 1, rtol=0.01)
    result = gpupca.eof(data, 3)
    assert result.run.weights == "area"
    assert_contract(result, data * gpupca.open_field(data).weights)


def test_cells_at_coasts_and_edges_do_not_spread_over_the_land():
    lat, lon, mesh = grids.voronoi()
    areas = mesh.calculate_areas()
    sea = np.sin(np.radians(3 * lon)) * np.cos(np.radians(4 * lat)) < 0.5
    region = (abs(lat - 40) < 25) & (lon < 90)
    for kept in (sea, region):
        ratios = area_ratios(on_points(lat[kept], lon[kept]), areas[kept])
        assert abs(ratios - 1).mean() < 0.03
        assert 0.9 < ratios.min() < ratios.max() < 2


def test_points_in_one_place_share_their_cell():
    lat, lon, mesh = grids.voronoi()
    order = np.r_[np.arange(len(lat)), np.arange(50)]
    shares = 1 / np.bincount(order)[order]
    ratios = area_ratios(on_points(lat[order], lon[order]), mesh.calculate_areas()[order] * shares)
    np.testing.assert_allclose(ratios, 1, rtol=0.01)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**16), count=st.integers(100, 600), decimals=st.integers(1, 5))
def test_scattered_points_are_stations(seed, count, decimals):
    lat, lon = np.random.default_rng(seed).uniform(0, 60, (2, count)).round(decimals)
    assert gpupca.open_field(on_points(lat, lon, "ncells")).weights is None


def test_a_track_and_named_stations_are_no_mesh():
    along = np.linspace(0, 40, 300)
    for data in (on_points(along, 1.3 * along), on_points(*grids.voronoi()[:2], "station")):
        assert gpupca.open_field(data).weights is None
