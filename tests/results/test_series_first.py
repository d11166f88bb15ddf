"""Data with gaps that move, projected through steps that combine samples."""

import numpy as np
import pytest
import xarray as xr

import gpupca
from gpupca.errors import InputError

AXES = {
    "time": xr.date_range("1990", periods=180, freq="MS"),
    "lat": np.linspace(60, -60, 12),
    "lon": np.arange(0.0, 360, 15),
}
PATTERNS = np.random.default_rng(0).normal(size=(2, 12, 24))
STEPS = {
    "filtered anomalies": lambda f: f.anomalies().filter((6, None), 13),
    "filtered": lambda f: f.filter((None, 6), 13),
    "standardized, then filtered": lambda f: f.standardize().filter((6, None), 13).detrend(),
    "less the recent mean": lambda f: f.select(time=(1990, 2004)).remove_mean(last=12),
    "winters": lambda f: f.anomalies().season("DJF"),
}


def record(seed):
    generator = np.random.default_rng(seed)
    values = np.tensordot(generator.normal(size=(180, 2)) * [3, 2], PATTERNS, 1)
    values += 280 + AXES["lat"][:, None] / 3 + generator.normal(0, 0.1, values.shape)
    return xr.DataArray(values, AXES, name="tas")


def with_gaps(data):
    return data.where(np.random.default_rng(9).random(data.shape) > 0.2)


@pytest.mark.parametrize("steps", ["fitted", "own"])
@pytest.mark.parametrize("name", STEPS)
def test_the_scores_are_those_of_the_complete_data(name, steps):
    fit = gpupca.eof(STEPS[name](gpupca.open_field(record(1))), 2)
    other = record(2) + PATTERNS[0]
    error = fit.index(with_gaps(other), steps=steps) - fit.index(other, steps=steps)
    # A climatology of its own comes from about 12 of the 15 years, which leaves some error.
    assert abs(error.values).max() < {"fitted": 0.1, "own": 0.15}[steps]


def test_what_needs_the_variance_of_the_cells_is_not_made_up():
    fit = gpupca.eof(STEPS["filtered anomalies"](gpupca.open_field(record(1))), 2)
    assert np.isnan(fit.project(with_gaps(record(2))).variance_fraction).all()
    with pytest.raises(InputError, match="fill them first"):
        fit.evaluate(with_gaps(record(2)))
