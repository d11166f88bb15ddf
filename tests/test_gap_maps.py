"""Means of cells whose gaps move, against xarray's means of the complete field."""

import numpy as np
import pytest

import gpupca
from tests.test_gap_kinds import COLUMN, ROW, TIME, anomalies, observed, spectrum, weather

FIELD = weather() + 15 * np.cos(ROW[0] / 3).astype("f4")
"""Its rows differ in their means and in their seasonal cycles."""
FIELD = FIELD.rename(y="lat", x="lon").assign_coords(lat=ROW.ravel() - 4.5, lon=COLUMN.ravel())
SWATHS = observed(FIELD, (ROW + 3 * TIME + COLUMN // 3) % 7 < 4)
COARSE = FIELD.coarsen(lat=2, lon=2).mean()
MAPS = {
    "less the mean": (lambda f: f.remove_mean(), FIELD - FIELD.mean(["lat", "lon"])),
    "less the meridional mean": (lambda f: f.remove_mean("lat"), FIELD - FIELD.mean("lat")),
    "meridional mean": (lambda f: f.mean("lat"), FIELD.mean("lat")),
    "regridded": (lambda f: f.regridded(COARSE), COARSE),
}


@pytest.mark.parametrize("order", ["alone", "before anomalies", "after anomalies"])
@pytest.mark.parametrize("name", MAPS)
def test_a_mean_does_not_jump_with_the_cells_that_are_seen(name, order):
    mapped, complete = MAPS[name]
    field = gpupca.open_field(SWATHS)
    field = mapped(field.anomalies() if order == "after anomalies" else field)
    result = gpupca.eof(field.anomalies() if order == "before anomalies" else field, 2)
    expected = spectrum(complete if order == "alone" else anomalies(complete))
    np.testing.assert_allclose(result.variances, expected[:2], rtol=0.03)
    assert result.total == pytest.approx(expected.sum(), rel=0.03)


def test_the_fitted_data_projects_to_its_pcs():
    result = gpupca.eof(gpupca.open_field(SWATHS).remove_mean().anomalies(), 2)
    np.testing.assert_allclose(result.project(SWATHS), result.pcs, atol=1e-2)
