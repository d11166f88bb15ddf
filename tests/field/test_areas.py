"""Cell areas on every kind of grid, against the sphere, formulas and pyproj's geodesics."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import gpupca
from gpupca import GpupcaError
from gpupca.field.areas import Geometry, cell_areas, sphere
from gpupca.field.areas.repeats import find_repeats
from tests.field import grids
from tests.field.grids import EAST, NORTH, RADIUS

GLOBAL = pytest.mark.parametrize("make", grids.EVEN + grids.UNEVEN, ids=lambda make: make.__name__)


def noise(lat, lon):
    return np.random.default_rng(0).normal(size=(6, *lat.shape))


def built(make, function):
    if make is grids.projected:
        pytest.importorskip("pyproj")
    return make(function)


def assert_areas(data, areas, rtol=1e-6, name="area"):
    """The default weights are those of `areas`."""
    field = data if isinstance(data, gpupca.Field) else gpupca.open_field(data)
    assert field.weighting == name
    ours, areas = field.weights**2, np.broadcast_to(areas, field.space.grids[0].shape).ravel()
    np.testing.assert_allclose(ours / ours.mean(), areas / areas.mean(), rtol=rtol)


@GLOBAL
def test_the_areas_sum_to_the_spheres(make):
    field = gpupca.open_field(built(make, noise))
    assert field.weighting == ("coslat" if make in grids.EVEN else "area")
    grid = Geometry(field.sources[0])
    areas, repeats = cell_areas(grid), find_repeats(grid)
    total = float((areas * (repeats.shares if repeats else 1)).sum())
    from_centres = make.__name__.startswith(("cubed", "ocean"))
    assert total == pytest.approx(4 * np.pi, rel=5e-3 if from_centres else 1e-6)


@GLOBAL
@settings(max_examples=3, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**16))
def test_a_smooth_field_has_the_same_variance_fractions_on_every_grid(make, seed):
    rng = np.random.default_rng(seed)
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    series = rng.normal(size=(12, 5)) * [3, 2, 1.5, 1, 0.5]

    def smooth(lat, lon):
        """Spherical harmonics are orthonormal, so the true spectrum is that of the series."""
        x, y, z = np.moveaxis(grids.vectors(lat, lon) @ turn, -1, 0)
        harmonics = [3**0.5 * x, 5**0.5 / 2 * (3 * z**2 - 1), 3**0.5 * z, 15**0.5 * x * y, x**0]
        return np.tensordot(series, harmonics, 1)

    power = np.linalg.svd(series - series.mean(axis=0), compute_uv=False) ** 2
    fractions = gpupca.eof(built(make, smooth), 5).variance_fraction
    np.testing.assert_allclose(fractions, power / power.sum(), rtol=5e-3)


@GLOBAL
def test_a_file_gives_the_weights_of_its_dataset_and_projects(make, tmp_path):
    data = built(make, noise)
    data.to_netcdf(tmp_path / "in.nc")
    field = gpupca.open_field(tmp_path / "in.nc")
    np.testing.assert_allclose(field.weights, gpupca.open_field(data).weights)
    gpupca.eof(field, 2).save(tmp_path / "out.nc")
    result = gpupca.load(tmp_path / "out.nc")
    if make not in (grids.cyclic, grids.rotated):  # Copies of a meridian must hold the same noise.
        np.testing.assert_allclose(result.project(data), result.pcs, atol=1e-8)


def test_gaussian_rings_get_their_quadrature_weights():
    data, (_, bands) = grids.octahedral(noise), np.polynomial.legendre.leggauss(48)
    _, ring, counts = np.unique(data.lat, return_inverse=True, return_counts=True)
    areas = (bands / counts)[ring]
    assert_areas(data, areas)
    region = ((data.lat > 20) & (data.lon < 100)).values
    # Without its attributes, a part of the grid is known only as a mesh.
    ratios = gpupca.open_field(data.isel(values=region)).weights ** 2 / areas[region]
    assert abs(ratios / np.median(ratios) - 1).mean() < 0.02
    data.v.attrs["GRIB_gridType"] = "reduced_gg"
    assert_areas(data.isel(values=region), areas[region], rtol=0.06)


def test_healpix_cells_are_equal():
    assert_areas(grids.healpix(noise), 1.0)
    crs = xr.DataArray(0, attrs={"grid_mapping_name": "healpix"})
    assert_areas(xr.DataArray(np.ones((3, 48)), {"crs": crs}, ("time", "cell")), 1.0)


@pytest.mark.parametrize(
    ("lat", "lon"),
    [
        (np.r_[-70:-29:5, 30:71:5], np.r_[0:360:30]),
        (np.r_[0:50:10], np.r_[0:41:10, 320:360:10]),
        (np.r_[0:50:10], np.r_[160:180:5, -180:-170:5]),
        (np.r_[0:50:10], np.r_[0:50:10, 150:200:10]),
        (np.arange(30, 35, 1 / 12).round(2), np.arange(0, 2, 1 / 12).round(2)),
        (np.float32(np.arange(30, 31, 0.01)), np.float32(np.arange(359, 359.5, 0.01))),
        (np.r_[45.0], np.r_[10:50:10]),
    ],
)
def test_cutting_and_rounding_leave_a_grid_even(lat, lon):
    data = grids.on_axes(noise, lat, lon)
    assert_areas(data, np.cos(np.radians(lat))[:, None], name="coslat")
    if len(lat) < 20:
        assert_areas(gpupca.open_field(data).weighted("area"), np.cos(np.radians(lat))[:, None])


@pytest.mark.parametrize("layout", ["axes", "meshgrid", "bounds"])
def test_uneven_longitudes(layout):
    lat, edges = np.arange(10, 50, 5.0), 170 + np.cumsum(1.3 ** np.arange(11))
    lon = (edges[1:] + edges[:-1]) / 2
    data, widths = grids.on_axes(noise, lat, (lon + 180) % 360 - 180), np.gradient(lon)
    if layout == "meshgrid":
        data = grids.on_points(noise, *np.meshgrid(lat, data.lon, indexing="ij"), ("j", "i"))
    if layout == "bounds":
        data["edges"] = ("lon", "nv"), (np.c_[edges[:-1], edges[1:]] + 180) % 360 - 180
        data.lon.attrs["bounds"], widths = "edges", np.diff(edges)
    assert_areas(data, np.cos(np.radians(lat))[:, None] * widths)


def test_zonal_means_on_uneven_latitudes_and_cells_with_latitudes_alone():
    lat = np.degrees(np.arcsin(np.linspace(-0.7, 0.7, 40)))
    assert_areas(xr.DataArray(np.ones((3, 40)), {"lat": lat}, ("time", "lat")), 1.0, rtol=0.03)
    cells = np.repeat(lat, 2)
    assert_areas(
        gpupca.open_field(np.ones((3, 80)), lat=cells), np.cos(np.radians(cells)), name="coslat"
    )


def curvilinear():
    rows, columns = np.linspace(20, 70, 41), np.linspace(0, 30, 31)
    return *grids.tilted(rows[:, None], columns), np.cos(np.radians(rows))[:, None]


@pytest.mark.parametrize(
    "names",
    [("lat_rho", "lon_rho"), ("LAT2D", "LON2D"), ("geolat_t", "geolon_t"), ("gphit", "glamt")],
)
def test_unlisted_positions_beside_dimensions_that_only_count(names):
    lat, lon, areas = curvilinear()
    dims, counters = ("lat", "lon"), {"lat": np.arange(1, 42), "lon": np.arange(1.0, 32)}
    others = {names[0]: (dims, lat), names[1]: (dims, lon)}
    data = grids.dataset(noise, lat, lon, dims, counters, **others)
    assert_areas(data, areas, rtol=1e-3)
    (source,) = gpupca.open_field(data).select(lat=(70, 90)).sources
    assert source.mask.sum() == (lat >= 70).sum()


def test_nominal_axes_give_way_to_true_positions():
    lat, lon, areas = curvilinear()
    data = grids.on_points(noise, lat, lon, ("yh", "xh"))
    data = data.assign_coords(yh=("yh", np.arange(41.0), NORTH), xh=("xh", np.arange(31.0), EAST))
    assert_areas(data, areas, rtol=1e-3)


@pytest.mark.parametrize("filler", [-1, 0, np.nan, -999, 1e20])
def test_fillers_for_positions_over_land(filler):
    lat, lon, areas = curvilinear()
    clean = grids.on_points(noise, lat.copy(), lon.copy(), ("y", "x"))
    sea = np.ones(lat.shape, bool)
    sea[5:15, :8] = sea[20:30, 20:29] = False
    lat[~sea] = lon[~sea] = filler
    data = grids.on_points(noise, lat, lon, ("y", "x")).where(sea)
    ratios = (gpupca.open_field(data).weights.reshape(lat.shape) ** 2 / areas)[sea]
    np.testing.assert_allclose(ratios, ratios.mean(), rtol=1e-3)
    result = gpupca.eof(data, 2)
    np.testing.assert_allclose(result.project(clean), result.pcs, atol=1e-8)


def test_working_in_blocks_changes_nothing(monkeypatch):
    lat, lon, _ = curvilinear()
    whole = sphere.areas_around_centres(lat, lon)
    monkeypatch.setattr(sphere, "BLOCK_CELLS", 70)
    np.testing.assert_array_equal(sphere.areas_around_centres(lat, lon), whole)


def test_a_moving_nest_has_its_mean_areas(tmp_path):
    # Mercator's cells shrink with the squared cosine of the latitude.
    northing = 0.2 + 0.02 * np.arange(20)[:, None] + 0.1 * np.arange(6)[:, None, None]
    lat, lon = np.degrees(np.broadcast_arrays(np.arctan(np.sinh(northing)), 0.02 * np.arange(15)))
    dims = ("Time", "south_north", "west_east")
    variables = {"T2": noise(lat[0], lon[0]), "XLAT": lat, "XLONG": lon}
    xr.Dataset({name: (dims, v) for name, v in variables.items()}).to_netcdf(tmp_path / "d02.nc")
    assert_areas(tmp_path / "d02.nc", (np.cos(np.radians(lat)) ** 2).mean(axis=0), rtol=1e-3)
    result = gpupca.eof(tmp_path / "d02.nc", 2)
    np.testing.assert_allclose(result.project(tmp_path / "d02.nc"), result.pcs, atol=1e-8)


def test_a_nest_that_stops_in_a_later_file_is_still_weighted(tmp_path):
    lat, lon, areas = curvilinear()
    for name, shifts in (("a.nc", [0, 1, 2]), ("b.nc", [3, 3, 3])):
        maps = [grids.on_points(noise, lat, lon + s, ("y", "x")).isel(time=0) for s in shifts]
        xr.concat(maps, "time", coords="all").to_netcdf(tmp_path / name)
    assert_areas(tmp_path, areas, rtol=1e-3)


def test_positions_that_say_nothing_of_areas_give_no_weights():
    idealised = grids.on_points(noise, np.zeros((3, 4)), np.zeros((3, 4)), ("y", "x"))
    assert gpupca.open_field(idealised).weights is None
    assert gpupca.open_field(grids.rotated(noise), sample_dim="rlat").weights is None


def test_gathered_land_points_are_weighted_and_selected_as_on_their_grid():
    whole = grids.on_axes(noise, np.arange(-80, 81, 20.0), np.arange(0, 360, 45.0))
    land = np.flatnonzero(np.arange(72) % 5 < 3)
    points = {"land": ("land", land, {"compress": "lat lon"})}
    data = xr.Dataset({"v": (("time", "land"), whole.v.values.reshape(6, -1)[:, land])}, points)
    data = data.assign_coords(whole.coords)
    masked = whole.where(np.isin(np.arange(72), land).reshape(9, 8))
    ours, theirs = (gpupca.eof(gpupca.open_field(d).select(lat=(0, 90)), 3) for d in (data, masked))
    np.testing.assert_allclose(ours.eigenvalues, theirs.eigenvalues)
    with pytest.raises(GpupcaError, match="counts from 0"):
        gpupca.open_field(data.assign_coords(land=data.land.copy(data=land + 1)))


def test_only_a_mesh_takes_a_variable_called_area_for_its_cells():
    areas = np.arange(1.0, 6)
    for dim, expected in (("ncol", "area"), ("station", "none")):
        data = grids.on_points(noise, areas * 7, areas * 9, (dim,), area=(dim, areas))
        assert gpupca.open_field(data).weighting == expected


def on_plane(y, x, units, mapping, attribute="crs"):
    coords = {
        name: (name, values, {"standard_name": f"projection_{name}_coordinate", "units": units})
        for name, values in (("y", y), ("x", x))
    }
    attrs = {"grid_mapping": attribute}
    return grids.dataset(noise, y[:, None], x, ("y", "x"), coords, attrs, crs=((), 0, mapping))


def geodesic_areas(crs, y, x):
    """Of evenly spaced cells, from pyproj's own polygons."""
    import pyproj

    to_globe = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True)
    dx, dy = (x[1] - x[0]) / 2 * np.r_[-1, 1, 1, -1], (y[1] - y[0]) / 2 * np.r_[-1, -1, 1, 1]
    area = crs.get_geod().polygon_area_perimeter
    return abs(np.array([[area(*to_globe.transform(i + dx, j + dy))[0] for i in x] for j in y]))


@pytest.mark.parametrize(
    ("units", "metres"),
    [("m", 1), ("kilometers", 1e3), ("100 km", 1e5), ("US_survey_foot", 1200 / 3937), ("cm", 0.01)],
)
@pytest.mark.parametrize("attribute", ["crs", "crs: x y", "wgs: lat lon crs: x y"])
def test_projected_axes_in_any_unit_of_length(units, metres, attribute):
    pyproj = pytest.importorskip("pyproj")
    y, x = np.arange(8) * 4e5, np.arange(9) * 4e5
    mapping = {"grid_mapping_name": "polar_stereographic", "standard_parallel": 70.0}
    mapping |= {"straight_vertical_longitude_from_pole": 0.0, "latitude_of_projection_origin": 90.0}
    crs = pyproj.CRS.from_cf(mapping | {"false_easting": 2e6})
    mapping["false_easting"] = 2e6 / metres
    data = on_plane(y / metres, x / metres, units, mapping, attribute)
    assert_areas(data, geodesic_areas(crs, y, x), rtol=1e-4)
    assert gpupca.open_field(data).space.grids[0].attrs["grid_mapping"] == "crs"


@pytest.mark.parametrize(("units", "radians"), [("rad", 1), ("microradian", 1e-6)])
def test_geostationary_axes_are_angles(units, radians):
    pyproj = pytest.importorskip("pyproj")
    height, angles = 35786023.0, np.linspace(-0.15, 0.15, 21)
    mapping = {"grid_mapping_name": "geostationary", "perspective_point_height": height}
    mapping |= {"longitude_of_projection_origin": -75.0, "sweep_angle_axis": "x"}
    mapping |= {"latitude_of_projection_origin": 0.0, "semi_major_axis": 6378137.0}
    mapping |= {"semi_minor_axis": 6356752.31414}
    areas = geodesic_areas(pyproj.CRS.from_cf(mapping), -angles * height, angles * height)
    weights = gpupca.open_field(
        on_plane(-angles / radians, angles / radians, units, mapping)
    ).weights
    on_disk = np.isfinite(areas)
    ratios = (weights.reshape(21, 21) ** 2 / areas)[on_disk]
    assert np.isfinite(weights).all() and areas[on_disk].max() > 3 * areas[on_disk].min()
    np.testing.assert_allclose(ratios, ratios.mean(), rtol=2e-4)


@pytest.mark.parametrize("version", ["WKT1_GDAL", "WKT2_2019"])
@pytest.mark.parametrize(("code", "step"), [(4326, 8.0), (3857, 9e5), (2263, 9e5)])
def test_rasters_with_only_wkt(code, step, version):
    crs = pytest.importorskip("pyproj").CRS.from_epsg(code)
    y, x = np.arange(9, 0, -1) * step, np.arange(7) * step
    coords = {"y": y, "x": x, "spatial_ref": ((), 0, {"spatial_ref": crs.to_wkt(version)})}
    raster = grids.dataset(noise, y[:, None], x, ("y", "x"), coords).v
    if crs.is_geographic:
        assert_areas(raster, np.cos(np.radians(y))[:, None], name="coslat")
        assert gpupca.open_field(raster).select(lat=(0, 30)).shape == (6, 21)
    else:
        assert_areas(raster, geodesic_areas(crs, y, x), rtol=1e-4)


def test_a_stretched_plane_without_a_mapping():
    y, x = np.cumsum(1.2 ** np.arange(7)), np.arange(5.0)
    coords = {"y": ("y", y, {"units": "km"}), "x": ("x", x, {"units": "m"})}
    assert_areas(grids.dataset(noise, y[:, None], x, ("y", "x"), coords), np.gradient(y)[:, None])
    unmarked = grids.dataset(noise, y[:, None], x, ("y", "x"), {"y": y, "x": x})
    assert gpupca.open_field(unmarked).weighting == "none"


def test_projections_that_cannot_be_used_say_why():
    pytest.importorskip("pyproj")
    axis = np.arange(4.0)
    mercator = {"grid_mapping_name": "mercator", "earth_radius": RADIUS, "standard_parallel": 0.0}
    for data, message in (
        (on_plane(axis, axis, "rad", mercator), "no length"),
        (on_plane(axis, axis, "m", {"grid_mapping_name": "home_made"}), "not usable"),
        (on_plane(axis, axis, "m", mercator).v, "'crs', which is not there"),
    ):
        with pytest.raises(GpupcaError, match=message):
            gpupca.eof(data, 1)


def even_grid(lon):
    lat = np.arange(-75, 76, 15.0)
    values = np.random.default_rng(0).normal(size=(20, len(lat), len(lon)))
    return xr.DataArray(values, {"lat": lat, "lon": lon}, ("time", "lat", "lon"))


@pytest.mark.parametrize("east", [np.arange(0, 360, 20.0), np.r_[0:30:5, 340:360:5]])
def test_the_sea_points_of_a_stacked_grid_keep_their_areas(east):
    whole = even_grid(east)
    sea = whole.where(np.random.default_rng(1).random(whole.shape[1:]) < 0.6)
    points = sea.stack(point=("lat", "lon")).dropna("point")
    assert_areas(points, np.cos(np.radians(points.lat.values)))


@pytest.mark.parametrize("decimals", [0, 2])
def test_stations_get_no_weights_though_rounded_or_repeated_on_levels(decimals):
    lat, lon = np.random.default_rng(0).uniform(0, 60, (2, 200)).round(decimals)
    values = xr.DataArray(noise(np.ones((3, 200)), None), dims=("time", "depth", "station"))
    on_levels = {"lat": np.tile(lat, (3, 1)), "lon": np.tile(lon, (3, 1))}
    repeated = {name: (("depth", "station"), own) for name, own in on_levels.items()}
    for coords in ({"lat": ("station", lat), "lon": ("station", lon)}, repeated):
        assert gpupca.open_field(values.assign_coords(coords)).weights is None


def test_the_order_of_stations_without_longitudes_changes_nothing():
    lat = ("station", [10.0, 11, 30, 31, 60])
    data = xr.DataArray(noise(np.ones(5), None), {"lat": lat}, ("time", "station"))
    order = [3, 0, 4, 1, 2]
    weights = [gpupca.open_field(own).weights for own in (data, data[:, order])]
    np.testing.assert_allclose(weights[0][order], weights[1])


@pytest.mark.parametrize("start", [np.nan, 0])
def test_an_empty_copy_of_a_meridian_is_found_after_blank_maps(start):
    data = even_grid(np.arange(0, 361, 45.0))
    data[:3], data[..., -1] = start, np.nan
    ours, clean = (gpupca.eof(own, 2).variances for own in (data, data[..., :-1]))
    np.testing.assert_allclose(ours, clean)


def test_levels_that_only_their_standard_name_marks_have_volumes():
    data = even_grid(np.arange(0, 360, 90.0)).expand_dims(olevel=[5.0, 15, 45], axis=1)
    data.olevel.attrs.update(standard_name="depth", units="m")
    volumes = gpupca.open_field(data).weighted("volume").weights.reshape(3, -1)[:, 0] ** 2
    np.testing.assert_allclose(volumes / volumes[0], [1, 2, 3])
