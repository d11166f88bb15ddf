"""Masked ALS and gap filling."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import gpupca
from gpupca import GpupcaError
from gpupca.engine.operators.arrays import GappyOperator
from gpupca.errors import ConvergenceError
from gpupca.solvers import als
from gpupca.solvers.normal import Ridge
from tests.helpers import assert_contract, climate, coslat, write_netcdf


def ocean(times=150, rank=4, noise=0.1, seed=0):
    """A field of known rank, with and without noise."""
    generator, field = np.random.default_rng(seed), climate(times, 24, 32, land=False)
    patterns = gaussian_filter(generator.normal(size=(rank, 24, 32)), (0, 2, 2))
    series = generator.normal(size=(times, rank)) * 0.7 ** np.arange(rank)
    clean = field.copy(data=(288 + np.tensordot(series, patterns / patterns.std(), 1)).astype("f4"))
    clean[:, :3, :5] = np.nan
    return clean, clean + (noise * generator.normal(size=clean.shape)).astype("f4")


def under_clouds(field, cover, seed=0):
    height = gaussian_filter(
        np.random.default_rng(seed).normal(size=field.shape), (0, 1.5, 1.5), mode="wrap"
    )
    return field.where(height < np.quantile(height, 1 - cover))


CLEAN, NOISY = ocean()
GAPPY = under_clouds(NOISY, 0.5)


def solver_for(values, penalty, mean=False):
    return als.Als(GappyOperator(values), np.isfinite(values).sum(), mean, penalty)


def random_gappy(rows, columns, seed):
    generator = np.random.default_rng(seed)
    values = generator.normal(size=(rows, 2)) @ generator.normal(size=(2, columns))
    values += 0.3 * generator.normal(size=values.shape)
    return np.where(generator.random(values.shape) < 0.3, np.nan, values)


@given(
    st.integers(8, 30),
    st.integers(8, 30),
    st.integers(1, 4),
    st.floats(1e-3, 0.3),
    st.integers(0, 99),
)
def test_half_steps_are_equations_20_and_21(rows, columns, rank, penalty, seed):
    values = random_gappy(rows, columns, seed)
    solver = solver_for(values, penalty)
    start = replace(solver.start(rank), ridges=(Ridge(np.zeros(rank), np.full(rank, penalty)),) * 2)
    model = solver.step(start)

    def one_by_one(lines, factors):
        for line in lines:
            seen = ~np.isnan(line)
            system = factors[:, seen] @ factors[:, seen].T + penalty * seen.sum() * np.eye(rank)
            yield np.linalg.lstsq(system, factors[:, seen] @ line[seen])[0]

    np.testing.assert_allclose(model.split.T, list(one_by_one(values.T, start.whole)), atol=1e-8)
    np.testing.assert_allclose(model.whole.T, list(one_by_one(values, model.split)), atol=1e-8)
    seen = ~np.isnan(values)
    sizes = (model.whole**2).sum(0) @ seen.sum(1) + (model.split**2).sum(0) @ seen.sum(0)
    equation_19 = np.nansum((values - model.whole.T @ model.split) ** 2) + penalty * sizes
    assert model.objectives[-1] == pytest.approx(equation_19)


@given(st.sampled_from([1e-3, 0.1]), st.booleans(), st.integers(1, 5), st.integers(0, 99))
def test_the_objective_never_rises(penalty, mean, rank, seed):
    solver = solver_for(random_gappy(25, 40, seed), penalty, mean)
    objectives = np.array(solver.fit(solver.start(rank), 1e-4).objectives)
    assert len(objectives) > 1 and (np.diff(objectives) <= 1e-10 * objectives[0]).all()


def test_complete_data_gives_the_svd(split, device):
    field = climate()
    assert_contract(gpupca.eof(field, 5, solver="als"), field * coslat(field))


def test_one_missing_value_hardly_matters(split, device):
    field = climate(land=False)
    holed = field.copy()
    holed[7, 5, 5] = np.nan
    result = gpupca.eof(holed)
    assert result.run.solver == "als" and "under 0.1% of the values" in repr(result)
    np.testing.assert_allclose(result.variances, gpupca.eof(field).variances, rtol=2e-3)
    with pytest.raises(GpupcaError, match=r"has gaps.* use 'auto' or 'als'"):
        gpupca.eof(holed, solver="exact")


@pytest.mark.parametrize("factor", [1, 1e-20])
def test_half_under_clouds(factor, split, device, tmp_path):
    gappy = GAPPY * np.float32(factor)
    gpupca.eof(gappy, 4).save(tmp_path / "x.nc")
    result, complete = gpupca.load(tmp_path / "x.nc"), gpupca.eof(NOISY, 4)
    np.testing.assert_allclose(result.variances / factor**2, complete.variances, rtol=0.02)
    assert result.total / factor**2 == pytest.approx(complete.total, rel=0.01)
    patterns = np.nan_to_num(result.patterns)
    np.testing.assert_allclose(patterns @ patterns.T, np.eye(4), atol=1e-5)
    np.testing.assert_allclose(result.project(gappy) / factor, result.pcs / factor, atol=2e-3)
    np.testing.assert_allclose(result.project(NOISY * factor) / factor, complete.pcs, atol=1)
    assert float(np.sqrt(((result.reconstruct() / factor - CLEAN) ** 2).mean())) < 0.05


def test_the_mean_is_not_biased_by_gaps_that_follow_the_weather():
    warm = (CLEAN - 288 > 0.3) & (np.random.default_rng(0).random(CLEAN.shape) < 0.8)
    gappy = NOISY.where(~warm)
    fitted = gpupca.eof(gappy, 4).reconstruct(0)[0]
    assert abs((gappy.mean("time") - CLEAN.mean("time")).mean()) > 0.3
    assert abs((fitted - CLEAN.mean("time")).mean()) < 0.01


def test_hardly_observed_rows_and_columns_stay_bounded_and_are_counted():
    gappy = under_clouds(NOISY, 0.2)
    gappy[2:, 10, 10] = gappy[9, 4:] = gappy[9, :, :-1] = gappy[9, 2:] = np.nan
    gappy[0, 10, 10], gappy[9, 0, -1] = 289, 289
    result = gpupca.eof(gappy, 4)
    assert result.run.counts["sparse_cells"] == result.run.counts["sparse_samples"] == 1
    assert abs(result.reconstruct() - 288).max() < abs(NOISY - 288).max() * 1.1


def test_a_variance_fraction_and_the_users_penalty():
    assert gpupca.eof(GAPPY, 0.9).modes == gpupca.eof(NOISY, 0.9).modes
    gentle, harsh = (gpupca.eof(GAPPY, 2, penalty=penalty).variances for penalty in (1e-3, 0.3))
    assert (harsh < 0.9 * gentle).all()


def test_failure_to_converge_is_an_error_with_advice(monkeypatch):
    monkeypatch.setattr(als, "MOST_ITERATIONS", 2)
    with pytest.raises(ConvergenceError, match="fewer modes"):
        gpupca.eof(GAPPY, 4)


def test_fill_finds_the_rank_and_keeps_what_was_observed(split, device):
    found = gpupca.fill(GAPPY)
    gaps = (GAPPY.isnull() & CLEAN.notnull()).values
    assert found.modes == 4 == found.result.modes
    assert (
        found.validation_error == found.validation_curve.sel(modes=4) == pytest.approx(0.1, rel=0.2)
    )
    np.testing.assert_array_equal(found.filled.values[~gaps], GAPPY.values[~gaps])
    np.testing.assert_array_equal(found.flags, gaps)
    np.testing.assert_array_equal(found.errors.notnull(), gaps)
    assert np.sqrt(np.mean((found.filled - CLEAN).values[gaps] ** 2)) < 0.05
    scores = abs((found.filled - NOISY) / found.errors).values[gaps]
    assert np.mean(scores < 1) == pytest.approx(0.68, abs=0.05)
    assert np.mean(scores < 2) == pytest.approx(0.95, abs=0.03)
    assert found.calibration["within_2_errors"] == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize(("cover", "error"), [(0.2, 0.03), (0.7, 0.07), (0.9, 0.4)])
def test_fill_under_more_and_fewer_clouds(cover, error):
    gappy = under_clouds(NOISY, cover)
    misses = (gpupca.fill(gappy).filled - CLEAN).where(gappy.isnull())
    assert np.sqrt((misses**2).mean()) < error


def test_fill_is_seeded_and_does_not_depend_on_units():
    first, again, scaled = gpupca.fill(GAPPY), gpupca.fill(GAPPY), gpupca.fill(GAPPY * 2.0**-40)
    xr.testing.assert_identical(first.filled, again.filled)
    np.testing.assert_allclose(scaled.filled * 2.0**40, first.filled, atol=1e-3)
    np.testing.assert_allclose(scaled.errors * 2.0**40, first.errors, rtol=1e-2)


def test_fill_with_steps_a_given_rank_and_no_gaps():
    field = (
        gpupca.open_field(GAPPY).detrend().standardize().select(time=(1982, None), lon=(300, 100))
    )
    found = gpupca.fill(field, 6)
    assert found.modes == 6 and found.filled.time[0].dt.year == 1982
    truth = CLEAN.sel(time=found.filled.time, lon=found.filled.lon % 360).values
    assert np.sqrt(np.nanmean((found.filled.values - truth) ** 2)) < 0.15
    xr.testing.assert_identical(gpupca.fill(NOISY).filled, NOISY)
    with pytest.raises(GpupcaError, match="take seasons after"):
        gpupca.fill(field.season("DJF"))


def test_the_fill_command(cli, tmp_path):
    path = write_netcdf(
        tmp_path / "in.nc",
        GAPPY.assign_attrs(units="K"),
        dtype="i2",
        scale_factor=1e-3,
        add_offset=288.0,
        _FillValue=-32767,
    )
    status, out, _ = cli("fill", path, "-o", tmp_path / "out.nc")
    assert status == 0 and "validation error" in out
    given, written = xr.load_dataarray(path), xr.load_dataset(tmp_path / "out.nc")
    xr.testing.assert_equal(written.sst.where(written.sst_filled == 0), given)
    assert (written.sst.notnull() == CLEAN.notnull()).all()
    assert written.sst.units == written.sst_error.units == "K"
    assert gpupca.eof(tmp_path / "out.nc", 2).run.solver != "als"


@pytest.mark.parametrize(
    "steps",
    [
        lambda f: f.anomalies(),
        lambda f: f.season("DJF"),
        lambda f: f.anomalies().detrend().select(time=(1982, None)).season("JJA").standardize(),
    ],
)
def test_gaps_are_filled_before_the_steps(steps, split, device, tmp_path):
    cycle = (3 * np.cos(2 * np.pi * NOISY.time.dt.month / 12) * NOISY.lat / 80).astype("f4")
    gappy, complete = GAPPY + cycle, gpupca.eof(steps(gpupca.open_field(NOISY + cycle)), 2)
    gpupca.eof(steps(gpupca.open_field(gappy)), 2).save(tmp_path / "x.nc")
    result = gpupca.load(tmp_path / "x.nc")
    assert result.run.solver == "als" and result.run.counts["missing_fraction"] > 0.45
    np.testing.assert_allclose(result.variances, complete.variances, rtol=0.02)
    assert result.total == pytest.approx(complete.total, rel=0.02)
    np.testing.assert_allclose(
        result.project(gappy).sel(time=result.pcs.time), result.pcs, atol=5e-3
    )


def test_fill_leaves_no_gap_that_a_climatology_would():
    gappy = GAPPY[:36].copy()
    found = gpupca.fill(gpupca.open_field(gappy).anomalies())
    gappy[:] = 0
    assert np.sqrt(((found.filled - CLEAN[:36]) ** 2).mean()) < 0.12
    assert (found.filled.notnull() == CLEAN[:36].notnull()).all() and found.result.run.steps
