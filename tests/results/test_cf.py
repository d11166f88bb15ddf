"""Every file that gpupca writes describes itself as CF asks."""

import cf_units
import netCDF4
import numpy as np
import pytest
import xarray as xr

import gpupca
from tests.results.grids import GRIDS, regular
from tests.test_saved import FIELD, GAPPY, MAKERS, OTHER


@pytest.fixture(scope="module")
def complaints():
    """What compliance-checker holds against a file under its usual criteria."""
    suite = pytest.importorskip("compliance_checker.runner").CheckSuite()
    suite.load_all_available_checkers()

    def check(path):
        with netCDF4.Dataset(path) as file:
            groups, crashes = suite.run_all(file, ["cf:1.8"], skip_checks=[])["cf:1.8"]
        failed = [g for g in groups if g.weight >= 2 and g.value[0] != g.value[1]]
        return [(group.name, group.msgs) for group in failed] + list(crashes)

    return check


def units_in(path):
    with netCDF4.Dataset(path) as file:
        # Bounds inherit the attributes of their coordinate.
        bounds = {getattr(variable, "bounds", "") for variable in file.variables.values()}
        variables = {name: own for name, own in file.variables.items() if name not in bounds}
        assert all(variable.long_name for variable in variables.values())
        return {name: cf_units.Unit(variable.units) for name, variable in variables.items()}


@pytest.mark.parametrize("kind", MAKERS)
def test_each_kind_of_result_has_names_and_units(kind, tmp_path):
    MAKERS[kind]().save(tmp_path / "x.nc")
    assert units_in(tmp_path / "x.nc")


@pytest.mark.parametrize("kind", ["rotated", "pc_regression", "bootstrap", "extended_eof", "pop"])
def test_each_arrangement_of_dimensions(kind, complaints, tmp_path):
    MAKERS[kind]().save(tmp_path / "x.nc")
    assert not complaints(tmp_path / "x.nc")


@pytest.mark.parametrize("grid", GRIDS)
def test_each_kind_of_grid(grid, complaints, tmp_path):
    result = gpupca.eof(GRIDS[grid], 2)
    result.save(tmp_path / "x.nc")
    assert not complaints(tmp_path / "x.nc")
    xr.testing.assert_identical(gpupca.load(tmp_path / "x.nc").reconstruct(), result.reconstruct())


def test_careless_coordinates_are_mended_in_the_file_and_come_back(complaints, tmp_path):
    field = GRIDS["levels"].assign_attrs(units="psu")
    lat = {"units": "radian", "actual_range": np.float32([-2, 2]), "standard_name": "Latitude"}
    field = field.assign_coords(
        lat=("lat", np.radians(field.lat.values).astype("f4"), lat),
        lon=("lon", field.lon.values.astype("u2"), {"units": "deg", "made by": "me"}),
        lead=np.timedelta64(6, "h").astype("m8[ns]"),
    )
    result = gpupca.eof(field, 2)
    result.save(tmp_path / "x.nc")
    assert not complaints(tmp_path / "x.nc")
    stored = xr.load_dataset(tmp_path / "x.nc")
    np.testing.assert_allclose(stored.lat, regular().lat, rtol=1e-6)
    assert (stored.plev.units, stored["mean"].input_units) == ("hPa", "psu")
    loaded = gpupca.load(tmp_path / "x.nc")
    xr.testing.assert_identical(loaded.eofs, result.eofs)
    assert [c.dtype for c in (loaded.eofs.lon, loaded.eofs.plev)] == [np.uint16, np.int64]
    assert loaded.reconstruct().units == "psu"


ANALYSES = {
    "eof": lambda a, b: gpupca.eof(gpupca.open_field(a).anomalies().detrend(), 3),
    "standardized": lambda a, b: gpupca.eof(gpupca.open_field(a).standardize(), 3),
    "rotated": lambda a, b: gpupca.rotate(gpupca.eof(a, 3)),
    "bootstrap": lambda a, b: gpupca.bootstrap(gpupca.eof(a, 6), 2),
    "regression": lambda a, b: gpupca.pc_regression(a, b.mean(["lat", "lon"], keep_attrs=True), 2),
    "extended_eof": lambda a, b: gpupca.extended_eof(a, 2, modes=2),
    "ssa": lambda a, b: gpupca.ssa(a, 4, 2),
    "hilbert_eof": lambda a, b: gpupca.hilbert_eof(a, 2),
    "mca": lambda a, b: gpupca.mca(a, b, 2),
    "cca": lambda a, b: gpupca.cca(a, b, 2, 3),
    "pop": lambda a, b: gpupca.pop(a, 3),
    "ica": lambda a, b: gpupca.ica(a, 2),
}


def measured(field, units):
    """The same lengths or speeds, in other units."""
    factor = 1000 if units.startswith("mm") else 1
    return (factor * field.astype(float)).assign_attrs(units=units)


def assert_the_same_quantities(first, second):
    """Whatever the input's units, each array must convert to the same values."""
    ours, theirs = units_in(first), units_in(second)
    a, b = (xr.load_dataset(path, decode_times=False) for path in (first, second))
    for name in a.data_vars:
        converted = theirs[name].convert(b[name].values.astype(float), ours[name])
        slack = 1e-4 * np.nanmax(abs(converted)) + 1e-10
        np.testing.assert_allclose(converted, a[name], atol=slack, err_msg=name)


@pytest.mark.parametrize("name", ANALYSES)
def test_units_are_those_of_the_values(name, tmp_path):
    ANALYSES[name](measured(FIELD, "m"), measured(OTHER, "m s-1")).save(tmp_path / "m.nc")
    ANALYSES[name](measured(FIELD, "mm"), measured(OTHER, "mm/s")).save(tmp_path / "mm.nc")
    assert_the_same_quantities(tmp_path / "m.nc", tmp_path / "mm.nc")


@pytest.mark.parametrize(
    "words",
    [
        "project fit.nc in.nc",
        "reconstruct fit.nc",
        "maps fit.nc --trend --draws 100",
        "maps fit.nc --scaling sqrt",
        "maps fit.nc --scaling inverse --pcs amplitudes",
        "fill gappy.nc --modes 2",
    ],
)
def test_plain_outputs(words, cli, complaints, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for units in ("m", "mm"):
        measured(FIELD, units).to_netcdf("in.nc")
        measured(GAPPY, units).to_netcdf("gappy.nc")
        gpupca.eof("in.nc", 2).save("fit.nc")
        assert cli(*words.split(), "-o", f"{units}.nc")[0] == 0
    assert_the_same_quantities("m.nc", "mm.nc")
    assert not complaints("m.nc")
