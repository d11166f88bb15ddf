"""Projections, coastlines, colours, contours, and the level that a sheet shows."""

import re
import socket
import sys

import numpy as np
import pytest
import xarray as xr
from matplotlib.contour import ContourSet

import gpupca
from gpupca import GpupcaError, plot
from gpupca.plot import coastlines
from gpupca.plot.projections import projection_of
from tests.helpers import climate
from tests.test_figures import EAST, NORTH, value_at


def field(lat, lon, values=lambda lat, lon: lat + 0 * lon):
    lat, lon = np.asarray(lat, float), np.asarray(lon, float)
    coords = {"lat": ("lat", lat, NORTH), "lon": ("lon", lon, EAST)}
    return xr.DataArray(values(lat[:, None], lon), coords, ["lat", "lon"])


GLOBE = field(range(-88, 90, 4), range(0, 360, 4))
ATLANTIC = field(range(20, 81, 2), range(-80, 41, 2), lambda lat, lon: lat + lon)


def drawn(template, **how):
    grid = gpupca.open_field(template.expand_dims(time=2)).space.grids[0]
    axes = plot.new_figure(4, 3).subplots()
    plot.draw_pattern(axes, grid, template.values.ravel(), **how)
    return axes


def coasts(axes):
    found = [own for own in axes.collections if own.get_label() == "coastlines"]
    return np.vstack([path.vertices for own in found for path in own.get_paths()])


def contours(axes):
    return [own for own in axes.collections if isinstance(own, ContourSet)]


@pytest.mark.parametrize(
    ("name", "definition"),
    [
        ("north-polar", "+proj=stere +lat_0=90 +k_0=0.5"),
        ("lambert", "+proj=lcc +lat_1=50 +lat_2=50 +lat_0=90 +lon_0=-20"),
        ("robinson", "+proj=robin +lon_0=-20"),
        ("mollweide", "+proj=moll +lon_0=-20"),
    ],
)
def test_cells_lie_where_proj_puts_them(name, definition):
    peer = pytest.importorskip("pyproj").Proj(definition + " +R=1")
    lon, lat = np.array([-70.0, -20, 30]), np.array([30.0, 50, 70])
    x, y = np.array(peer(lon, lat))
    ours = projection_of(name, ATLANTIC.lon.values, ATLANTIC.lat.values).forward(lon, lat)
    scale = ours[0][0] / x[0]
    np.testing.assert_allclose(ours, scale * np.array([x, y]), atol=1e-5)
    axes = drawn(ATLANTIC, projection=name)
    shown = [value_at(axes, *place) for place in zip(scale * x, scale * y, strict=True)]
    assert shown == (lat + lon).tolist()


@pytest.mark.parametrize("pole", [1, -1])
def test_a_polar_view_names_meridians_and_parallels_where_they_are(pole):
    axes = drawn(GLOBE, projection={1: "north-polar", -1: "south-polar"}[pole])
    places = {text.get_text(): text.xy for text in axes.texts}
    rim = np.tan(np.radians(35))
    expected = {"0°": (0, -pole), "90°E": (1, 0), "180°": (0, pole), "90°W": (-1, 0)}
    for name, direction in expected.items():
        np.testing.assert_allclose(places[name], rim * np.array(direction), atol=1e-6)
    for lat in (40, 60, 80):
        place = places[f"{lat}°{'N' if pole > 0 else 'S'}"]
        assert value_at(axes, *place) == pytest.approx(pole * lat, abs=2)


def test_cells_without_a_place_do_not_widen_the_map():
    cells = ATLANTIC.stack(cell=["lat", "lon"], create_index=False).pad(cell=(0, 200))
    cells = cells.assign_coords(lat=cells.lat.fillna(-999), lon=cells.lon.fillna(-999))
    axes = drawn(cells)
    np.testing.assert_allclose([*axes.get_xlim(), *axes.get_ylim()], [-80, 40, 20, 80], atol=0.01)


def test_colours_follow_only_the_cells_in_view():
    values = GLOBE.where(GLOBE.lat > 0, 1000)
    assert drawn(values, projection="north-polar").images[0].norm.vmax == 88


@pytest.mark.parametrize("lon", [range(-20, 21), range(-180, 180, 2), range(0, 360, 2)])
def test_coastlines_are_in_place_without_the_internet(lon, monkeypatch):
    pytest.importorskip(coastlines.PACKAGE)
    monkeypatch.delattr(socket, "socket")
    points = coasts(drawn(field(range(-89, 0, 2), lon)))
    cape_agulhas = [20.0, -34.83]
    assert np.nanmin(np.linalg.norm(points - cape_agulhas, axis=1)) < 0.3
    # No line runs across the map, or along a cut to the pole.
    middles = (points[1:] + points[:-1]) / 2
    assert np.nanmax(abs(np.diff(points, axis=0))) < 30 and np.nanmin(middles[:, 1]) > -87


def test_missing_packages_are_named(cli, tmp_path, monkeypatch):
    result = gpupca.eof(climate(24), 1)
    result.save(saved := tmp_path / "r.nc")
    monkeypatch.setitem(sys.modules, coastlines.PACKAGE, None)
    with pytest.warns(UserWarning, match=r"no coastlines.*gpupca\[maps\]"):
        plot.sheet(result)
    status, _, error = cli("plot", saved, "-o", tmp_path / "a.png", "--dpi", 30)
    assert status == 0 and error.count("\n") == 1 and "no coastlines" in error
    monkeypatch.setitem(sys.modules, "pyproj", None)
    with pytest.raises(GpupcaError, match="needs pyproj"):
        plot.sheet(result, projection="robinson")


def test_uneven_limits_keep_zero_white():
    mesh = drawn(ATLANTIC, limit=(-10, 90)).collections[0]
    assert (mesh.norm.vmin, mesh.norm.vmax) == (-10, 90) and mesh.colorbar.extend == "both"
    assert min(mesh.to_rgba(0.0)) > 0.95


def test_contours_follow_their_levels():
    (lines,) = contours(drawn(ATLANTIC, contours=[-15, 35]))
    for level, path in zip([-15, 35], lines.get_paths(), strict=True):
        np.testing.assert_allclose(path.vertices.sum(axis=1), level)
    (lines,) = contours(drawn(GLOBE, projection="north-polar", contours=[45]))
    radii = np.linalg.norm(lines.get_paths()[0].vertices, axis=1)
    np.testing.assert_allclose(90 - 2 * np.degrees(np.arctan(radii)), 45, atol=1)
    (lines,) = contours(drawn(GLOBE, contours=4, limit=60))
    assert lines.levels.tolist() == [-60, -30, 30, 60]


def test_a_sheets_choices_leave_the_variance_explained_alone(cli, tmp_path, monkeypatch):
    gpupca.eof(climate(24), 2).save(saved := tmp_path / "r.nc")
    figures = []
    monkeypatch.setattr(plot.sheets, "save_figure", lambda figure, *_: figures.append(figure))
    words = ["--projection", "south-polar", "--limit=-1,2", "--contours=-0.5,0.5"]
    assert cli("plot", saved, "-o", tmp_path / "a.png", *words)[0] == 0
    first, second, explained = figures[0].axes[::2]
    for axes in (first, second):
        assert axes.images[0].get_clim() == (-1, 2)
        assert contours(axes)[0].levels.tolist() == [-0.5, 0.5]
    assert explained.images[0].get_clim() == (0, 100) and not contours(explained)


@pytest.mark.parametrize(
    ("template", "how", "message"),
    [
        (GLOBE, {"projection": "mercator"}, "one of auto, latlon"),
        (GLOBE, {"projection": "lambert"}, "outside the tropics"),
        (ATLANTIC, {"projection": "south-polar"}, "no cell lies beyond"),
        *((GLOBE, {"limit": bad}, "limit") for bad in (0, "2", np.inf, (2, 1), (1, 2, 3))),
        *((GLOBE, {"contours": bad}, "contours") for bad in (0, 2.5, [], [2, 1], ["a"])),
    ],
)
def test_bad_choices_are_named(template, how, message):
    with pytest.raises(GpupcaError, match=message):
        drawn(template, **how)


@pytest.mark.parametrize(
    "analysis",
    [
        lambda data: gpupca.eof(data, 3),
        lambda data: gpupca.hilbert_eof(data, 3),
        lambda data: gpupca.extended_eof(data, 2, modes=3),
    ],
)
def test_all_panels_show_one_level(analysis):
    # The levels are independent, so that each mode is strongest at another.
    def layers(name, sizes):
        parts = [climate(40, 3, 4, seed=seed) * size for seed, size in enumerate(sizes)]
        return xr.concat(parts, xr.DataArray([850, 500, 200], dims="level")).rename(name)

    result = analysis(gpupca.open_field([layers("t", (1, 1.1, 1)), layers("q", (9, 1, 1))]))
    titles = [axes.get_title("left") for axes in plot.sheet(result, 2).axes]
    levels = re.findall(r"level (\d+)", " ".join(titles))
    assert len(levels) >= 6 and len(set(levels)) == 1


def test_two_fields_with_different_numbers_of_variables():
    one, two = climate(30, 3, 4), climate(30, 3, 4, seed=1).rename("rain")
    figure = plot.sheet(gpupca.cca(one, gpupca.open_field([one, two]), 1, 2))
    maps = [axes for axes in figure.axes if "pattern" in axes.get_title("left")]
    slots = [axes.get_subplotspec() for axes in maps]
    assert [(own.rowspan[0], own.colspan[0]) for own in slots] == [(0, 0), (0, 1), (1, 1)]
