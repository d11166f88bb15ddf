"""Files of format 1, one of each kind, which every release must go on opening whole.

`python -m tests.test_saved` writes those that are not there. Never replace one that is.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import gpupca
from gpupca.registry import saved_kinds
from tests.helpers import climate

FOLDER = Path(__file__).parent / "saved"
FIELD = climate(48, 3, 4)
OTHER = climate(48, 2, 3, seed=1)
GAPPY = FIELD.where(np.random.default_rng(0).random(FIELD.shape) > 0.1)
ENSEMBLE = xr.concat([FIELD, FIELD[::-1].assign_coords(time=FIELD.time) + 1], "member")
FORECASTS = xr.concat(
    [ENSEMBLE, ENSEMBLE.roll(time=5)], xr.DataArray([1, 2], dims="lead", attrs={"units": "months"})
)
HOURS = xr.date_range("2000-02-28", periods=48, freq="6h", calendar="360_day", use_cftime=True)
TWO_VARIABLES = [FIELD.assign_coords(time=HOURS), OTHER.assign_coords(time=HOURS).rename("wind")]


def forecasts_per_lead():
    field = gpupca.open_field(FORECASTS).anomalies(per="lead").detrend(per="member")
    return field.select(time=(1981, 1983))


def part_without_the_mean():
    return gpupca.open_field(FIELD).standardize().remove_mean().select(lon=FIELD.lon.values[1:])


def with_every_kind_of_step(field):
    field = field.anomalies("month", harmonics=2, per="member").detrend(2).standardize()
    field = field.remove_mean().regridded(OTHER).mean("lat").regress_out(np.cos(np.arange(48)))
    field = field.resample("month").filter((3, None), 5).remove_mean(last=4)
    return field.select(month="NDJFM").remove_mean("member").select(member=[1]).mean("member")


MAKERS = {
    "eof": lambda: gpupca.eof(gpupca.open_field(FIELD).anomalies().detrend().standardize(), 3),
    "eof-gaps": lambda: gpupca.eof(gpupca.open_field(GAPPY).season("JJA"), 2),
    "eof-gap-errors": lambda: gpupca.eof(gpupca.open_field(GAPPY).anomalies().detrend(), 2),
    "eof-steps": lambda: gpupca.eof(with_every_kind_of_step(gpupca.open_field(ENSEMBLE)), 2),
    "eof-forecasts": lambda: gpupca.eof(forecasts_per_lead(), 2),
    "eof-removed-mean": lambda: gpupca.eof(part_without_the_mean(), 9),
    "eof-two-variables": lambda: gpupca.eof(gpupca.open_field(TWO_VARIABLES).anomalies("hour"), 2),
    "rotated": lambda: gpupca.rotate(gpupca.eof(FIELD, 3)),
    "pc_regression": lambda: gpupca.pc_regression(FIELD, FIELD.mean(["lat", "lon"]), 2),
    "bootstrap": lambda: gpupca.bootstrap(gpupca.eof(FIELD, 6), 2),
    "extended_eof": lambda: gpupca.extended_eof(FIELD, 2, modes=2),
    "ssa": lambda: gpupca.ssa(FIELD.mean(["lat", "lon"]), 6, 2),
    "hilbert_eof": lambda: gpupca.hilbert_eof(FIELD, 2),
    "mca": lambda: gpupca.mca(FIELD, OTHER, 2),
    "cca": lambda: gpupca.cca(FIELD, OTHER, 2, 3),
    "pop": lambda: gpupca.pop(FIELD, 3),
    "ica": lambda: gpupca.ica(FIELD, 2),
    "lfca": lambda: gpupca.lfca(FIELD, 24, 3),
    "opa": lambda: gpupca.opa(FIELD, 6, 3),
    "rda": lambda: gpupca.rda(FIELD, OTHER, 2, 3),
}


def test_each_kind_has_a_file():
    assert set(saved_kinds()) <= set(MAKERS)


@pytest.mark.parametrize("name", MAKERS)
def test_format_1_opens_whole(name, tmp_path):
    result = gpupca.load(FOLDER / f"{name}.nc")
    result.save(tmp_path / "again.nc")
    for key, value in json.loads((FOLDER / f"{name}.json").read_text()).items():
        for summary in (result.summary(), gpupca.load(tmp_path / "again.nc").summary()):
            numbers = np.asarray(value).dtype.kind == "f"
            assert summary[key] == (pytest.approx(value, 1e-5, nan_ok=True) if numbers else value)


def test_a_saved_fit_still_projects_to_its_pcs():
    result = gpupca.load(FOLDER / "eof.nc")
    # Taken from the file, so that this does not depend on NumPy's random numbers.
    np.testing.assert_allclose(result.project(result.reconstruct()), result.pcs, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("eof-steps", ENSEMBLE),
        ("eof-forecasts", FORECASTS.sel(time=slice("1981", "1983"))),
        ("eof-two-variables", TWO_VARIABLES),
    ],
)
def test_saved_steps_are_still_repeated(name, data):
    result = gpupca.load(FOLDER / f"{name}.nc")
    np.testing.assert_allclose(result.project(data), result.pcs, atol=1e-4)


def test_a_saved_mean_is_still_put_back():
    result = gpupca.load(FOLDER / "eof-removed-mean.nc")
    np.testing.assert_allclose(result.reconstruct(), FIELD[:, :, 1:], atol=1e-3)


if __name__ == "__main__":
    for name, make in MAKERS.items():
        if not (path := FOLDER / f"{name}.nc").exists():
            make().save(path)
            path.with_suffix(".json").write_text(json.dumps(gpupca.load(path).summary()) + "\n")
