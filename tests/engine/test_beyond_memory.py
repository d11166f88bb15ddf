"""Data that does not fit: the coarse copy, and the scratch file."""

import errno
import os
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import idctn

import gpupca
from gpupca.backend import CPU
from gpupca.contracts.costs import COARSE_LEVELS
from gpupca.engine.panels.cache import Cache
from gpupca.engine.panels.coarse import CoarseValues
from gpupca.engine.panels.turned import TurnedCopy
from gpupca.engine.passes import Passes
from gpupca.engine.planning.plan import COARSE_RUN, coarse_bytes
from gpupca.errors import OutputError
from gpupca.field.working import DeviceConstants, WorkingPanel
from tests.helpers import (
    assert_contract,
    climate,
    coslat,
    matrix_with,
    planning_with,
    write_hdf5,
    write_netcdf,
)

TIMES, LATS, LONS = 360, 48, 90
BYTES = 4 * TIMES * LATS * LONS
STORAGES = {"maps": (1, LATS, LONS), "series": (TIMES, 4, 30)}


@cache
def textured(texture):
    """Waves that vary by themselves, with a power that falls as their number rises."""
    generator = np.random.default_rng(0)
    wavenumbers = np.hypot(2 * np.arange(LATS)[:, None], np.arange(LONS))
    amplitudes = (1 + (wavenumbers / 2) ** 2) ** (-1 if texture == "smooth" else -2 / 3)
    waves = generator.standard_normal((TIMES, LATS, LONS)) * amplitudes
    values = idctn(waves, axes=(1, 2))
    values /= values.std()
    values = np.exp(values.clip(0)) - 1 if texture == "rain" else values + 288
    field = climate(TIMES, LATS, LONS)
    return field.copy(data=values.astype("f4")).where(field.lon + field.lat < 300)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")

    def field_and_path(texture, storage="maps"):
        field, path = textured(texture), folder / f"{texture}-{storage}.nc"
        if not path.exists():
            write_netcdf(path, field, chunksizes=STORAGES[storage], zlib=True, complevel=1)
        return field, path

    return field_and_path


@pytest.fixture
def room(small_panels):
    """Leaves the cache that share of the data."""

    def limited(share, storage="maps"):
        sizes = {"panel_bytes": 1 << 19, "batch_bytes": 1 << 20, "box_bytes": 1 << 18}
        sizes["prefers_cells_split"] = storage == "series"
        return planning_with(cache_limit=int(share * BYTES), host_cache_limit=0, **sizes)

    return limited


@pytest.fixture
def adopted(monkeypatch):
    """The plans that the test's jobs follow, in order."""
    plans, adopt = [], Passes.adopt

    def recording(self, price):
        plans.append(adopt(self, price))
        return plans[-1]

    monkeypatch.setattr(Passes, "adopt", recording)
    return plans


def assert_pcs_are_projections(result, path):
    size = result.pcs.std("time")
    np.testing.assert_allclose(result.project(path) / size, result.pcs / size, atol=3e-3)


@pytest.mark.parametrize(
    ("texture", "share", "reads"),
    [("smooth", 0.085, 3), ("turbulent", 0.3, 2), ("turbulent", 0.085, 3), ("rain", 0.3, 2)],
)
def test_whole_maps_are_read_twice_or_thrice(texture, share, reads, stored, room):
    field, path = stored(texture)
    with room(share):
        result = gpupca.eof(path, 4)
    assert_contract(result, field * coslat(field))
    assert result.run.reads <= reads + 0.1 < result.run.passes
    assert_pcs_are_projections(result, path)


@pytest.mark.parametrize("storage", STORAGES)
def test_steps_cost_at_most_one_more_read(storage, stored, room, device):
    _, path = stored("turbulent", storage)
    steps = gpupca.open_field(path).anomalies().detrend()
    with room(0.3, storage):
        result = gpupca.eof(steps, 4, solver="randomized")
    expected = gpupca.eof(steps, 4, solver="exact", tol=1e-9)
    np.testing.assert_allclose(result.variances, expected.variances, 1e-5)
    assert result.total == pytest.approx(expected.total, 1e-5)
    assert result.run.reads <= (2.1 if storage == "series" else 3.1)


KEPT_JOBS = {
    "plain": (lambda field: field, 2),
    "standardized": (lambda field: field.standardize(), 3),
    "steps": (lambda field: field.anomalies().detrend(), 3),
    "all steps": (lambda field: field.anomalies().detrend().standardize(), 4),
}


@pytest.mark.parametrize("job", KEPT_JOBS)
@pytest.mark.parametrize("storage", STORAGES)
def test_what_fits_beside_the_copy_is_not_read_again(
    storage, job, stored, room, device, adopted, monkeypatch
):
    steps, reads_of_maps = KEPT_JOBS[job]
    # With more room, a job that has to fit so much would do without a copy.
    share = 0.44 if (job, storage) == ("all steps", "maps") else 0.47
    field = steps(gpupca.open_field(stored("turbulent", storage)[1]))
    expected = gpupca.eof(field, 4, solver="exact", tol=1e-9)
    with room(share, storage):
        result = gpupca.eof(field, 4, solver="randomized")
        plan = adopted[-1]
        monkeypatch.setattr(
            Cache, "shrink_to", lambda cache, *_: setattr(cache.on_device, "size", 0)
        )
        read_again = gpupca.eof(field, 4, solver="randomized")
    assert plan.per_byte and plan.cached > 0.05
    assert read_again.run.reads == pytest.approx(reads_of_maps if storage == "maps" else 2, abs=0.1)
    assert result.run.reads < read_again.run.reads - 0.05
    assert result.run.reads == pytest.approx(plan.reads, abs=0.2)
    np.testing.assert_allclose(result.variances, expected.variances, 1e-5)
    assert result.total == pytest.approx(expected.total, 1e-5)
    # Which batches stay depends on the lanes' timing, so it must not change a digit.
    np.testing.assert_array_equal(result.eofs, read_again.eofs)


@pytest.mark.parametrize("resumed", [False, True])
def test_batches_that_stay_are_surveyed_though_the_copy_is_made_late(
    resumed, stored, room, tmp_path, adopted
):
    """The first map is empty, so nothing can be guessed from it; or the first pass is skipped."""
    field = textured("turbulent").copy()
    if not resumed:
        field[:2] = np.nan
    path = write_netcdf(tmp_path / "x.nc", field, chunksizes=STORAGES["maps"], zlib=True)
    with room(0.45), gpupca.options(checkpoint=tmp_path / "passes"):
        result = gpupca.eof(path, 4, solver="randomized")
        if resumed:
            for saved in sorted((tmp_path / "passes").iterdir(), key=os.path.getmtime)[1:]:
                saved.unlink()
            result = gpupca.eof(path, 4, solver="randomized")
    assert adopted[-1].per_byte and adopted[-1].cached
    assert result.run.reads < (2.1 if resumed else 2.95)
    assert_contract(result, field * coslat(field))
    np.testing.assert_allclose(
        result.total, (field * coslat(field)).var("time", ddof=1).sum(), 1e-5
    )


@pytest.mark.parametrize("trend", [0, 1e4])
def test_steps_on_ten_times_the_room_take_four_reads(trend, room, tmp_path, adopted):
    """A vast trend proves to need double precision once the copy is made. That costs two more."""
    field = textured("turbulent") - 288
    days = (field.time - field.time[0]) / np.timedelta64(1, "D")
    field = (field + trend * days / days[-1]).astype("f4").rename("sst")
    path = write_netcdf(tmp_path / "x.nc", field, chunksizes=STORAGES["maps"], zlib=True)
    with room(0.08):
        result = gpupca.eof(gpupca.open_field(path).detrend(), 4)
    values = (field.astype(float) * coslat(field)).values.reshape(TIMES, -1)
    line = np.linalg.qr(np.vander(days, 2))[0]
    assert_contract(result, values - line @ (line.T @ values))
    assert (adopted[0].per_byte, adopted[0].demand.turned) == (4, True)
    assert result.run.reads <= (6.1 if trend else 4.1)


def test_a_turned_copy_that_is_too_coarse_makes_room_for_the_basis(small_panels, tmp_path, adopted):
    values = matrix_with(10 ** (-np.arange(60) / 2.5), 200, 6000, "f4")
    result = fitted_in_a_third(values, tmp_path, modes=9)
    assert_contract(result, values)
    assert adopted[0].demand.turned and not adopted[-1].per_byte


@pytest.mark.parametrize("size", [1e-25, 1e25])
@pytest.mark.parametrize("dtype", ["f4", "c16"])
@pytest.mark.parametrize("cells_are_split", [True, False])
@pytest.mark.parametrize("spectrum", ["falling", "steep"])
def test_a_copy_never_costs_accuracy(
    spectrum, cells_are_split, dtype, size, small_panels, tmp_path
):
    """The steep spectrum's last modes lie far under the copy's noise."""
    singular = np.arange(1, 61) ** -0.8 if spectrum == "falling" else 10 ** (-np.arange(60) / 2.5)
    values = (size * (matrix_with(singular, 150, 1200, dtype) + 0.01)).astype(dtype)
    values[7] = np.nan
    path = write_hdf5(tmp_path / "x.h5", values, chunks=(10, 100))
    limits = {"cache_limit": values.nbytes // 9, "panel_bytes": 1 << 16, "batch_bytes": 1 << 17}
    with planning_with(prefers_cells_split=cells_are_split, **limits):
        assert_contract(gpupca.eof(path, 8, solver="randomized"), values)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cells_are_split", [True, False])
def test_a_further_read_keeps_weak_modes_clear_of_a_strong_one_s_round_off(
    cells_are_split, seed, small_panels, tmp_path
):
    values = matrix_with(np.r_[1, 0.02 / np.arange(1, 50)], 150, 900, "f4", seed)
    values = values if cells_are_split else values.T
    path = write_hdf5(tmp_path / "x.h5", values, chunks=(10, 10))
    limits = {"cache_limit": values.nbytes * 3 // 10, "panel_bytes": 1 << 17, "box_bytes": 1 << 17}
    with planning_with(prefers_cells_split=cells_are_split, batch_bytes=1 << 18, **limits):
        result = gpupca.eof(path, 8, solver="randomized")
    assert_contract(result, values)
    assert 2.9 < result.run.reads < result.run.passes


def wide_maps(size=1):
    values = (size * (matrix_with(1 / np.arange(1, 61), 200, 6000, "f4") + 0.01)).astype("f4")
    values[:, 100:900] = np.nan
    return values


def fitted_in_a_third(values, folder, modes=3):
    path = write_hdf5(folder / "x.h5", values, chunks=(1, 6000), compression=1)
    limits = {"cache_limit": values.nbytes // 3, "panel_bytes": 1 << 18, "batch_bytes": 1 << 19}
    with planning_with(prefers_cells_split=False, **limits):
        return gpupca.eof(path, modes)


@pytest.mark.parametrize(("size", "empty_maps"), [(1, []), (1e-25, [7]), (1e25, [7, 199])])
def test_the_first_read_s_sketch_saves_passes_and_no_accuracy(
    size, empty_maps, small_panels, tmp_path, monkeypatch
):
    values = wide_maps(size)
    values[empty_maps] = np.nan
    result = fitted_in_a_third(values, tmp_path)
    monkeypatch.setattr(Passes, "_preview", lambda self: None)
    without = fitted_in_a_third(values, tmp_path)
    assert_contract(result, values)
    assert_contract(without, values)
    assert result.run.reads < 2.1 and result.run.passes < without.run.passes


def test_a_cell_that_starts_late_ends_the_first_read_s_sketch(small_panels, tmp_path):
    values = wide_maps()
    values[150:, 100] = 0.01
    result = fitted_in_a_third(values, tmp_path)
    assert result.run.solver == "als"
    np.testing.assert_allclose(result.variances, gpupca.eof(wide_maps(), 3).variances, 0.01)


def test_anomalies_with_land_are_copied_without_centring_too(room, tmp_path):
    field = textured("turbulent") - 288
    path = write_netcdf(tmp_path / "x.nc", field, chunksizes=STORAGES["maps"])
    with room(0.35):
        result = gpupca.eof(path, 4, center=False)
    assert_contract(result, field * coslat(field), center=False)
    assert result.run.reads <= 2.1


def test_a_variable_s_rounding_does_not_drown_a_small_one(stored, room, tmp_path):
    small = (1e-6 * textured("turbulent")).rename("humidity")
    paths = stored("smooth")[1], write_netcdf(tmp_path / "q.nc", small, chunksizes=STORAGES["maps"])
    fields = [gpupca.open_field(path) for path in paths]
    with room(0.6):
        result = gpupca.eof(fields, 4, solver="randomized")
    np.testing.assert_allclose(result.variances, gpupca.eof(fields, 4).variances, 1e-5)
    assert result.run.reads <= 4.1


def test_a_variance_fraction_and_standardizing(stored, room):
    field, path = stored("smooth")
    with room(0.3):
        result = gpupca.eof(gpupca.open_field(path).standardize(), 0.5)
    assert_contract(
        result, (field - field.mean("time")) / field.std("time", ddof=1) * coslat(field)
    )
    assert result.variance_fraction[:-1].sum() < 0.5 <= result.variance_fraction.sum()


@pytest.mark.parametrize(
    ("size", "quiet", "reads"),
    [(1, 0.5, 3), (1e-12, 1, 3), (1, 1e-4, 4), (1, 1e-30, 4), (1e-36, 1, 4), (1e30, 1, 4)],
)
def test_standardizing_does_not_magnify_the_copy_s_errors(
    size, quiet, reads, room, device, tmp_path
):
    field = textured("turbulent") - 288
    field[:, 20, 17] *= quiet
    field = (size * field).astype("f4")
    path = write_netcdf(tmp_path / "x.nc", field, chunksizes=STORAGES["maps"], zlib=True)
    with room(0.3):
        result = gpupca.eof(gpupca.open_field(path).standardize(), 4, solver="randomized")
    field = field.astype(float)
    standardized = (field - field.mean("time")) / field.std("time", ddof=1)
    assert_contract(result, standardized * coslat(field))
    assert result.run.reads <= reads + 0.1


@pytest.mark.parametrize("seed", [25, 30, 41])
def test_a_copy_s_false_modes_do_not_loosen_the_last_check(
    seed, small_panels, tmp_path, monkeypatch, adopted
):
    """Three quiet cells' magnified errors take places in the block, which then ends too low."""
    monkeypatch.setattr("gpupca.engine.passes.survives_scaling", lambda *_: True)
    values = matrix_with(np.arange(1, 61) ** -0.5, 200, 6000, "f4", seed)
    values[:, [17, 2000, 4000]] *= 3e-4
    path = write_hdf5(tmp_path / "x.h5", values, chunks=(1, 6000), compression=1)
    limits = {"cache_limit": values.nbytes // 5, "panel_bytes": 1 << 18, "batch_bytes": 1 << 19}
    with planning_with(prefers_cells_split=False, **limits):
        result = gpupca.eof(gpupca.open_field(path).standardize(), 4, solver="randomized")
    assert adopted[0].per_byte and not adopted[-1].per_byte
    assert_contract(result, values / values.std(axis=0, dtype=float, ddof=1), tolerance=5e-6)


def test_a_checkpoint_resumes_among_coarse_passes(stored, room, tmp_path):
    field, path = stored("smooth")
    with room(0.3), gpupca.options(checkpoint=tmp_path):
        gpupca.eof(path, 4)
        for saved in sorted(tmp_path.iterdir(), key=os.path.getmtime)[3:]:
            saved.unlink()
        result = gpupca.eof(path, 4)
    assert_contract(result, field * coslat(field))
    assert result.run.counts["resumed_passes"] == 3 and result.run.reads <= 2.1


@given(
    rows=st.integers(1, 40),
    columns=st.integers(1, 700),
    per_byte=st.sampled_from(sorted(COARSE_LEVELS)),
    dtype=st.sampled_from(["f4", "f8", "c8"]),
)
def test_a_copy_is_within_a_step_and_unbiased(rows, columns, per_byte, dtype):
    values = matrix_with([1.0], rows, columns, dtype)
    constants = DeviceConstants(CPU, values.dtype)
    weights, scratch = np.linspace(0.5, 1, columns, dtype=constants.real), CPU.scratch()
    copies = [CoarseValues(constants, values, weights, per_byte, n, scratch) for n in range(25)]
    errors = np.array([copy.decoded(scratch, None, None) - values * weights for copy in copies])
    step = 2 * abs(values).max() / (COARSE_LEVELS[per_byte] - 1)
    assert abs(errors.real).max() <= 1.01 * step
    assert abs(errors.mean()) <= 0.01 * step + 3 * step / errors.size**0.5
    itemsize = constants.real.itemsize
    assert copies[0]._codes.nbytes <= coarse_bytes(values.nbytes, itemsize, per_byte) + 128


TURNED_SHAPES = {
    "samples": st.integers(1, 30),
    "cells": st.integers(1, 900),
    "runs": st.integers(1, 3),
    "per_byte": st.sampled_from(sorted(COARSE_LEVELS)),
    "seed": st.integers(0, 99),
}


def turned_panels_and_truth(samples, cells, runs, per_byte, seed, is_scaled=True):
    """Of values from 0 to 1, written in any order, of which some samples are empty."""
    generator = np.random.default_rng(seed)
    has_data = generator.random((samples, 1)) < 0.9
    values = generator.random((samples, cells), np.float32) * has_data
    weights, shift, scale = generator.uniform(0.5, 1, (3, cells)).astype("f4")
    constants = DeviceConstants(CPU, values.dtype)
    copy = TurnedCopy(constants, values.shape, runs * COARSE_RUN, per_byte)
    for rows in filter(len, np.array_split(generator.permutation(samples), 3)):
        panel = WorkingPanel(constants, values[rows], rows, np.arange(cells), None, has_data[rows])
        copy.write(panel, weights, CPU.scratch())
    truth = (values * weights + shift) * has_data * (scale if is_scaled else 1)
    scale = scale if is_scaled else None
    return [copy.read(own, CPU.scratch(), shift, scale) for own in copy.columns], truth


@given(**TURNED_SHAPES)
def test_a_turned_copy_gives_by_cells_what_it_took_by_samples(samples, cells, runs, per_byte, seed):
    panels, truth = turned_panels_and_truth(samples, cells, runs, per_byte, seed)
    scale = np.concatenate([panel.scale for panel in panels])
    errors = (np.hstack([panel.values for panel in panels]) - truth) / scale
    step = 1 / (COARSE_LEVELS[per_byte] - 1)
    tick = step / (256 // COARSE_LEVELS[per_byte])
    assert abs(errors).max() <= 0.51 * (step + tick)
    assert abs(errors.mean()) <= 0.01 * step + step / errors.size**0.5


@given(**TURNED_SHAPES, is_scaled=st.booleans())
def test_a_turned_panel_s_products_are_those_of_its_values(**shape):
    def products(panel, rows, vectors):
        return panel.left_product(rows), sum(a @ b for a, b in panel.times(vectors).terms)

    generator = np.random.default_rng(0)
    for panel in turned_panels_and_truth(**shape)[0]:
        rows = generator.random((3, len(panel.samples)), np.float32)
        vectors = generator.random((len(panel.cells), 3), np.float32)
        before = products(panel, rows, vectors)
        values = panel.values.astype(float)
        for left, right in (before, products(panel, rows, vectors)):
            np.testing.assert_allclose(left, rows @ values, 1e-5, 1e-5)
            np.testing.assert_allclose(right, values @ vectors, 1e-5, 1e-5)


JOBS = {
    "plain": lambda field: gpupca.eof(field, 3),
    "steps": lambda field: gpupca.eof(field.anomalies().detrend().standardize(), 3),
    "seasons": lambda field: gpupca.eof(field.anomalies().season("DJF"), 3),
}


@pytest.mark.parametrize("job", JOBS)
def test_with_a_scratch_folder_the_input_is_read_once(job, split, device, tmp_path):
    path = write_netcdf(tmp_path / "x.nc", climate(96, 12, 16), chunksizes=(6, 4, 8), zlib=True)
    expected = JOBS[job](gpupca.open_field(path))
    with (
        planning_with(cache_limit=20_000, host_cache_limit=0),
        gpupca.options(scratch=tmp_path / "s"),
    ):
        result = JOBS[job](gpupca.open_field(path))
    np.testing.assert_allclose(result.variances, expected.variances, 1e-5)
    assert result.run.reads < 1.1 and not list((tmp_path / "s").iterdir())


def test_als_reads_its_input_once(split, tmp_path):
    field = climate(96, 12, 16)
    field = field.where(np.random.default_rng(0).random(field.shape) > 0.2)
    path = write_netcdf(tmp_path / "x.nc", field, chunksizes=(6, 4, 8), zlib=True)
    with planning_with(cache_limit=20_000), gpupca.options(scratch=tmp_path):
        result = gpupca.eof(path, 2)
    np.testing.assert_allclose(result.variances, gpupca.eof(path, 2).variances, 0.01)
    assert result.run.reads < 1.1


def test_a_full_scratch_disk_only_costs_reads(small_panels, tmp_path, monkeypatch):
    field, write = climate(96, 12, 16), os.pwrite
    path = write_netcdf(tmp_path / "x.nc", field, chunksizes=(96, 2, 4), zlib=True)

    def nearly_full(descriptor, data, position):
        status = os.fstat(descriptor)
        assert status.st_nlink == 0 and not status.st_mode & 0o077
        if position > 30_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, data, position)

    monkeypatch.setattr(os, "pwrite", nearly_full)
    with planning_with(cache_limit=0, host_cache_limit=0), gpupca.options(scratch=tmp_path):
        result = gpupca.eof(path, 3)
    assert_contract(result, field * coslat(field))
    assert 1.1 < result.run.reads < result.run.passes
    with gpupca.options(scratch=path), pytest.raises(OutputError, match="scratch folder"):
        gpupca.eof(path, 3)
