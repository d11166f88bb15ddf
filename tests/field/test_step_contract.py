"""A step that the package has never heard of works everywhere, or is refused by name."""

from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr

import gpupca
from gpupca.errors import InputError
from gpupca.field.operations.time_maps import SlidingWindow
from gpupca.field.steps import Step
from tests.helpers import assert_contract, climate, coslat


@dataclass(frozen=True)
class Smoothed(Step):
    window: int

    def __str__(self):
        return f"smoothed over {self.window}"

    def operations(self, record):
        return [SlidingWindow(np.full(self.window, 1 / self.window), record.members)]

    def kept_times(self, clock):
        return np.arange(len(clock) - self.window + 1) + self.window // 2


def smoothed(field):
    return field.astype(float).rolling(time=5, center=True).mean()[2:-2]


@pytest.mark.parametrize("shape", [(48, 12, 16), (600, 3, 4)], ids=["wide", "tall"])
def test_it_gets_whole_series_however_the_planner_would_cut(shape, split, device):
    field = climate(*shape)
    result = gpupca.eof(gpupca.open_field(field).then(Smoothed(5)), 3)
    assert_contract(result, smoothed(field) * coslat(field))
    assert result.pcs.time.equals(field.time[2:-2])


def test_it_is_saved_repeated_and_undone_among_other_steps(tmp_path, split):
    field = xr.concat([climate(72, 3, 4, "f8", seed, land=False) for seed in (0, 1)], "member")
    field = field.transpose("time", ...)
    steps = (
        gpupca.open_field(field).anomalies().then(Smoothed(5)).detrend().select(time=(1981, 1984))
    )
    gpupca.eof(steps, 12).save(tmp_path / "fit.nc")
    result = gpupca.load(tmp_path / "fit.nc")
    expected = smoothed(field).sel(time=slice("1981", "1984"))
    np.testing.assert_allclose(result.reconstruct().transpose(*field.dims), expected, atol=1e-8)
    projected = result.project(field).sel(time=result.pcs.time)
    np.testing.assert_allclose(projected, result.pcs, atol=1e-8)
    assert "smoothed over 5" in result.summary()["steps"]


def test_gaps_are_filled_before_it():
    field = climate(120, land=False)
    gappy = field.copy()
    gappy[50, 3, 3] = np.nan
    found, expected = (
        gpupca.eof(gpupca.open_field(f).then(Smoothed(5)), 2) for f in (gappy, field)
    )
    np.testing.assert_allclose(found.variances, expected.variances, 1e-3)
    assert np.isfinite(found.scores).all()


def test_what_cannot_allow_for_it_refuses_it():
    field = gpupca.open_field(climate(120)).then(Smoothed(5))
    for analysis in (
        lambda: gpupca.retain(gpupca.eof(field), "rule-n"),
        lambda: gpupca.pc_regression(field, climate(120)[:, 0, 1]),
        lambda: gpupca.fill(field),
    ):
        with pytest.raises(InputError, match="smoothed over 5"):
            analysis()


def test_a_step_that_would_leave_only_round_off_is_refused():
    with pytest.raises(InputError, match="anomalies by month leave nothing"):
        gpupca.eof(gpupca.open_field(climate(11)).anomalies())
    with pytest.raises(InputError, match="detrend leaves nothing"):
        gpupca.eof(gpupca.open_field(climate(2)).detrend())


def test_a_field_shows_only_what_users_call():
    field = gpupca.open_field(climate())
    assert dir(field) == dir(gpupca.Field) and all(hasattr(field, name) for name in dir(field))
    assert {"anomalies", "select"} <= set(dir(field)) and "input_times" not in dir(field)
