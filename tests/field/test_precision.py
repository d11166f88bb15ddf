"""What the steps remove may be far larger than what they leave, and the record very long."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gpupca
from tests.field import oracles as x
from tests.helpers import assert_contract, climate, coslat

REST = xr.concat([climate(96, 6, 10, "f8", seed, land=False) for seed in (0, 1)], "member")
REST = REST.transpose("time", ...).where(REST.lon != REST.lon[3])
PATTERN = 1 + np.cos(np.radians(REST.lon + REST.lat)) / 2
YEARS = REST.time.copy(data=x.years(REST) + 16)
CYCLE = np.sin(REST.time.dt.month)
CASES = {
    "trend": (YEARS, lambda f: f.detrend(), x.detrended),
    "parabola": (YEARS**2 / 4, lambda f: f.detrend(2), lambda d: x.detrended(d, 2)),
    "cycle": (
        CYCLE,
        lambda f: f.anomalies().standardize(),
        lambda d: x.standardized(x.anomalies(d)),
    ),
    "both": (
        CYCLE + (YEARS - YEARS.groupby("time.month").mean()[REST.time.dt.month - 1].values) / 1e3,
        lambda f: f.anomalies().detrend(),
        lambda d: x.detrended(x.anomalies(d)),
    ),
    "forced response": (YEARS, lambda f: f.remove_mean("member"), lambda d: d - d.mean("member")),
    "slow change": (
        YEARS,
        lambda f: f.filter((None, 6), 9),
        lambda d: d[4:-4] - x.convolved(d, x.lanczos(9, 6)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_five_digits_are_kept_of_what_is_dwarfed(name, split, device):
    series, steps, oracle = CASES[name]
    data = (REST + 3e4 * series * PATTERN).astype("f4")
    result, expected = gpupca.eof(steps(gpupca.open_field(data)), 4), oracle(data.astype(float))
    weighted = (expected * coslat(data)).stack(sample=["time", "member"]).transpose("sample", ...)
    assert_contract(result, weighted)
    assert result.patterns.dtype == np.float32


def test_ordinary_steps_take_no_further_read(small_panels):
    field = gpupca.open_field(climate(96)).anomalies().detrend().filter((None, 12), 13)
    assert gpupca.eof(field, 2).run.reads < 1.1


def test_a_climatology_takes_no_memory_for_each_day_of_each_sample():
    times = pd.date_range("1950", periods=200_000, freq="h")
    values = np.random.default_rng(0).normal(size=(len(times), 3)).astype("f4") * [3, 2, 1]
    field = gpupca.open_field(xr.DataArray(values, {"time": times}, ["time", "station"]))
    tracemalloc.start()
    result = gpupca.eof(field.anomalies("dayofyear").detrend(), 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * len(times)
    np.testing.assert_allclose(result.variances, [9, 4, 1], 0.02)
