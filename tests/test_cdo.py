"""CDO reads the result files."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import xarray as xr

import gpupca
from tests.helpers import climate
from tests.results.grids import GRIDS

FLAT = climate(48, 3, 4, land=False)
needs_cdo = pytest.mark.skipif(not shutil.which("cdo"), reason="CDO is not installed")


def on_levels(count):
    levels = xr.Variable("plev", 500.0 + np.arange(count), {"units": "hPa", "axis": "Z"})
    maps = [climate(48, 3, 4, seed=seed, land=False) for seed in range(count)]
    return xr.concat(maps, "plev").assign_coords(plev=levels).transpose("time", ...)


def cdo(*words):
    done = subprocess.run(["cdo", "-s", *words], capture_output=True, text=True, check=True)
    # CDO 2.1 remarks on standard output that modes are not counted in a unit of time.
    return re.sub(r"(?m)^set_base_time.*$", "", done.stdout)


def values_in(path, name, *operators):
    return np.array(cdo("outputf,%.9g", *operators, f"-selname,{name}", path).split(), float)


FIELDS = {
    "flat": FLAT,
    "one level": on_levels(1),
    "levels": on_levels(2),
    "section": on_levels(2).isel(lon=0, drop=True),
}
METHODS = {
    "rotate": lambda field: gpupca.rotate(gpupca.eof(field, 3)),
    "extended_eof": lambda field: gpupca.extended_eof(field, 2, modes=2),
    "ssa": lambda field: gpupca.ssa(field, 4, 2),
    "hilbert_eof": lambda field: gpupca.hilbert_eof(field, 2),
    "cca": lambda field: gpupca.cca(field, FLAT, 2, 3),
}


@pytest.mark.parametrize("name", FIELDS)
def test_modes_are_the_record_dimension_only_beside_levels(name, tmp_path):
    result = gpupca.eof(FIELDS[name], 3)
    result.save(tmp_path / "x.nc")
    stored = xr.load_dataset(tmp_path / "x.nc")
    assert bool(stored.encoding.get("unlimited_dims")) == (name != "flat")
    assert stored.eofs.dims == result.eofs.dims and stored.pcs.dims == ("time", "mode")
    xr.testing.assert_identical(gpupca.load(tmp_path / "x.nc").eofs, result.eofs)


@needs_cdo
@pytest.mark.parametrize("name", FIELDS)
def test_cdo_reads_patterns_and_pcs(name, cli, tmp_path):
    result = gpupca.eof(gpupca.open_field(FIELDS[name]).anomalies().detrend(), 3)
    path, maps = tmp_path / "x.nc", tmp_path / "maps.nc"
    result.save(path)
    assert cli("maps", path, "-o", maps)[0] == 0
    second, pcs = ("-sellevel,2", "pcs") if name == "flat" else ("-seltimestep,2", "pcs_by_mode")
    for file in (path, maps):
        cdo("infon", file)
        np.testing.assert_allclose(values_in(file, "eofs", second), result.patterns[1], atol=1e-6)
        np.testing.assert_allclose(values_in(file, pcs, second), result.scores[:, 1], atol=1e-4)


@needs_cdo
@pytest.mark.parametrize("name", GRIDS)
def test_cdo_regrids_a_result(name, tmp_path):
    """Bilinear interpolation keeps a mean that is linear in latitude."""
    field = GRIDS[name]
    gpupca.eof(field, 3).save(tmp_path / "x.nc")
    cdo("remapbil,lon=12/lat=48", tmp_path / "x.nc", tmp_path / "point.nc")
    np.testing.assert_allclose(values_in(tmp_path / "point.nc", "mean"), 48, atol=0.05)
    eofs = values_in(tmp_path / "point.nc", "eofs")
    assert eofs.size == 3 * field.sizes.get("plev", 1) and (abs(eofs) < 1).all()


@needs_cdo
@pytest.mark.parametrize("name", ["flat", "levels"])
@pytest.mark.parametrize("method", METHODS)
def test_cdo_aborts_on_no_result(method, name, tmp_path):
    METHODS[method](FIELDS[name]).save(tmp_path / "x.nc")
    assert cdo("infon", tmp_path / "x.nc")
    cdo("remapbil,r6x3", tmp_path / "x.nc", tmp_path / "regridded.nc")
