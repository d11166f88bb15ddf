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


def test_saved_steps_are_still_repeated():
    result = gpupca.load(FOLDER / "eof-steps.nc")
    np.testing.assert_allclose(result.project(ENSEMBLE), result.pcs, atol=1e-4)


if __name__ == "__main__":
    for name, make in MAKERS.items():
        if not (path := FOLDER / f"{name}.nc").exists():
            make().save(path)
            path.with_suffix(".json").write_text(json.dumps(gpupca.load(path).summary()) + "\n")
