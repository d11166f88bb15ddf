import numpy as np
import pytest
import xarray as xr

import gpupca
from gpupca import GpupcaError, plot
from gpupca.analysis.interpretation.retention import decide
from tests.helpers import climate

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}


@pytest.fixture(scope="module")
def fit():
    return gpupca.eof(climate(72), 4)


def test_a_series_is_shaded_up_to_where_it_crosses_zero():
    samples = gpupca.open_field(np.zeros((5, 2))).samples
    axes = plot.new_figure(4, 3).subplots()
    plot.draw_series(axes, samples, np.array([1, -3, np.nan, 2, 2]))

    def area(shading):
        corners = (path.vertices.T for path in shading.get_paths())
        return sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in corners)

    assert [area(own) for own in axes.collections] == pytest.approx([1 / 8 + 2, 9 / 8])


def drawn(template):
    """The axes on which a map is drawn."""
    grid = gpupca.open_field(template.expand_dims(time=2)).space.grids[0]
    axes = plot.new_figure(4, 3).subplots()
    plot.draw_pattern(axes, grid, template.values.ravel())
    return axes


def value_at(axes, x, y):
    (image,) = axes.images
    (west, east, south, north), values = image.get_extent(), image.get_array()
    row = int((y - south) / (north - south) * values.shape[0])
    column = int((x - west) / (east - west) * values.shape[1])
    return values[row, column] if image.get_alpha()[row, column] else None


def test_the_sheet_shows_the_results_numbers(fit):
    figure = plot.sheet(fit, [2, 4])
    pattern, series, *_, spectrum = figure.axes
    mesh = pattern.collections[0]
    np.testing.assert_allclose(mesh.get_array().filled(np.nan), fit.regression_maps()[1], 1e-5)
    assert mesh.norm.vmin == -mesh.norm.vmax
    assert f"EOF 2: {float(fit.variance_fraction[1]):.1%}" in pattern.get_title("left")
    years, values = series.lines[0].get_data()
    np.testing.assert_allclose(values, fit.pcs[:, 1] / fit.pcs[:, 1].std(ddof=1), atol=1e-5)
    np.testing.assert_allclose(years, 1980 + np.arange(72) / 12, atol=0.01)
    bars = np.array(spectrum.containers[0][2][0].get_segments())[:, :, 1]
    errors = decide(fit, "north").errors
    np.testing.assert_allclose(np.ptp(bars, axis=1), 200 * errors / fit.total)


def test_a_region_across_the_seam_is_in_one_piece():
    lon = np.array([0.0, 10, 20, 340, 350])
    coords = {"lat": ("lat", [60.0, 50], NORTH), "lon": ("lon", lon, EAST)}
    axes = drawn(xr.DataArray(np.tile(lon, (2, 1)), coords, ["lat", "lon"]))
    assert axes.get_xlim() == (-25, 25)
    assert axes.collections[0].get_array()[0].tolist() == [340, 350, 0, 10, 20]


@pytest.mark.parametrize("unstructured", [False, True])
def test_curved_cells_are_drawn_where_they_are(unstructured):
    j, i = np.mgrid[:50, :60]
    lon, lat = 150 + i + 0.4 * j, j - 0.3 * i
    coords = {"lat": (("j", "i"), lat, NORTH), "lon": (("j", "i"), (lon + 180) % 360 - 180, EAST)}
    field = xr.DataArray(lon + 2 * lat, coords, ["j", "i"])
    axes = drawn(field.stack(cell=["j", "i"], create_index=False) if unstructured else field)
    assert value_at(axes, 190, 15) == pytest.approx(220, abs=2)
    assert value_at(axes, 152, 45) is None


@pytest.mark.parametrize("pole", [1, -1])
def test_a_polar_cap_is_seen_from_above(pole):
    lat, lon = pole * np.arange(30.0, 91, 2), np.arange(0.0, 360, 4)
    coords = {"lat": ("lat", lat, NORTH), "lon": ("lon", lon, EAST)}
    axes = drawn(xr.DataArray(lon + 0 * lat[:, None], coords, ["lat", "lon"]))
    assert value_at(axes, 0.3, 0) == pytest.approx(90, abs=3)
    assert value_at(axes, 0, 0.3 * pole) == pytest.approx(180, abs=3)


def test_stations_sections_and_tables():
    coords = {"lat": ("s", [10.0, 20, 30], NORTH), "lon": ("s", [5.0, 7, 2], EAST)}
    marks = drawn(xr.DataArray([1.0, -2, 3], coords, "s")).collections[0]
    assert marks.get_offsets().tolist() == [[5, 10], [7, 20], [2, 30]]
    coords = {"lat": ("lat", [0.0, 30], NORTH), "p": ("p", [850, 500, 200], {"units": "hPa"})}
    coords["p"][2]["positive"] = "down"
    section = drawn(xr.DataArray(np.ones((2, 3)), coords, ["lat", "p"]))
    assert section.yaxis_inverted() and section.get_ylabel() == "p (hPa)"
    table = drawn(xr.DataArray([2.0, -1], {"v": ["height", "weight"]}, "v"))
    assert [bar.get_height() for bar in table.patches] == [2, -1]
    assert [label.get_text() for label in table.get_xticklabels()] == ["height", "weight"]


def test_levels_and_several_variables():
    levels = xr.concat([climate(30) * size for size in (1, 3, 2)], "level")
    levels = levels.assign_coords(level=("level", [850, 500, 200], {"units": "hPa"}))
    result = gpupca.eof(gpupca.open_field([levels.rename("z"), climate(30)]), 2)
    assert "z (level 500 hPa)" in plot.sheet(result, 1).axes[0].get_title("left")
    assert "level 200" in plot.sheet(result, 1, at={"level": 210}).axes[0].get_title("left")
    with pytest.raises(GpupcaError, match="no dimension 'depth'"):
        plot.sheet(result, at={"depth": 5})


@pytest.mark.parametrize(
    ("start", "step", "tick"),
    [
        ("0001-01-01", "YS", "10"),
        ("2000-01-01", "10D", "2000-07"),
        ("2000-02-29", "h", "2000-02-30"),
    ],
)
def test_a_360_day_calendar(start, step, tick):
    time = xr.date_range(start, periods=36, freq=step, calendar="360_day", use_cftime=True)
    samples = gpupca.open_field(climate(36).assign_coords(time=time)).samples
    axes = plot.new_figure(4, 2).subplots()
    plot.draw_series(axes, samples, np.arange(36.0))
    axes.figure.draw_without_rendering()
    assert tick in [label.get_text() for label in axes.get_xticklabels()]


def test_biplot_and_text_that_looks_like_a_formula(tmp_path):
    names = ["$\\frac$", "b", "c$"]
    values = np.random.default_rng(0).normal(size=(30, 3))
    table = xr.DataArray(values, {"v": names}, ["s", "v"], "$x^$", {"units": "$_$"})
    result = gpupca.eof(table, 2)
    axes = plot.biplot(result).axes[0]
    np.testing.assert_allclose(axes.collections[0].get_offsets(), result.scores)
    tips = np.array([text.xy for text in axes.texts if hasattr(text, "xy")])
    np.testing.assert_allclose(tips / np.linalg.norm(tips) * 2**0.5, result.patterns.T)
    axes.figure.draw_without_rendering()
    plot.save_sheet(result, tmp_path / "a.svg", modes=1, title="$\\bad$")
    assert "frac" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize("kind", ["rotated", "bootstrap", "index", "field"])
def test_plot_command(cli, fit, tmp_path, kind):
    field = climate(72)
    result = {
        "rotated": lambda: gpupca.rotate(fit, 2),
        "bootstrap": lambda: gpupca.bootstrap(fit, 1, draws=30),
        "index": lambda: gpupca.pc_regression(field, fit.pcs[:, 0], 2),
        "field": lambda: gpupca.pc_regression(field, field, 2, lead=1),
    }[kind]()
    result.save(tmp_path / "r.nc")
    assert cli("plot", tmp_path / "r.nc", "-o", tmp_path / "a.png", "--dpi", 40)[0] == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    for words, message in ((["a.doc"], "ends in .png"), (["b.png", "--modes", 9], "modes")):
        status, _, error = cli("plot", tmp_path / "r.nc", "-o", tmp_path / words[0], *words[1:])
        assert status == 1 and message in error
    assert {path.name for path in tmp_path.iterdir()} == {"r.nc", "a.png"}
