"""The sketch that stands in for most passes over fields of many panels, on a CPU."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.fft import idct

import gpupca
from gpupca.engine.planning.capacity import adjusting
from gpupca.solvers import pricing, randomized
from tests.helpers import assert_contract, matrix_with, oracle, write_hdf5

TIMES, CELLS = 220, 6000
SPECTRA = {
    "falling": np.arange(1, 101) ** -0.6,
    "steep": 10.0 ** (-np.arange(100) / 3.2),
    "one giant": np.r_[900, np.linspace(1.5, 1, 99)],
    "flat": np.linspace(1, 0.9, 100),
    "repeated": np.repeat(np.arange(1, 21) ** -1.0, 5),
    "rank 12": np.linspace(2, 1, 12),
}


def smooth(spectrum="falling", dtype="f4", noise=0.0, seed=0):
    """These singular values, with patterns made of the 200 longest waves."""
    values = idct(matrix_with(SPECTRA[spectrum], TIMES, 200, dtype, seed), n=CELLS, norm="ortho")
    values += noise * values.std() * np.random.default_rng(seed).normal(size=values.shape)
    return values


@pytest.fixture
def sketches(monkeypatch, small_panels):
    calls, sketched = [], randomized.sketched
    monkeypatch.setattr(randomized, "sketched", lambda *a: calls.append(1) or sketched(*a))
    with gpupca.options(device="cpu"):
        yield calls


@pytest.fixture
def wide_panels(sketches):
    """Of some 300 columns, so that the sketch sums several of them into each of its own."""
    with adjusting(lambda capacity: replace(capacity, panel_bytes=1 << 18, batch_bytes=1 << 19)):
        yield sketches


def fit(values, modes=10, **settings):
    return gpupca.eof(values, modes, solver="randomized", **settings)


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
@pytest.mark.parametrize("noise", [0, 0.2])
def test_smooth_fields_meet_the_contract(spectrum, dtype, noise, wide_panels):
    values = smooth(spectrum, dtype, noise)
    assert_contract(fit(values), values)
    assert wide_panels


def test_a_field_with_land_and_an_empty_sample(sketches, tmp_path):
    values = smooth(noise=0.1) * 1000 + 288
    values[:, 1000:1700], values[:, ::97], values[5] = np.nan, np.nan, np.nan
    result = fit(write_hdf5(tmp_path / "x.h5", values, chunks=(TIMES, 700)))
    assert_contract(result, values)
    assert sketches and result.run.passes <= 5
    anomalies = np.nan_to_num(values - np.nanmean(values[:, 1:], dtype=float))
    anomalies = np.delete(anomalies, 5, axis=0)
    projected = (anomalies - anomalies.mean(axis=0)) @ np.nan_to_num(result.patterns).T
    np.testing.assert_allclose(np.delete(result.scores, 5, axis=0), projected, atol=2e-3)


def test_modes_that_are_not_smooth_are_not_missed(sketches):
    """A checkerboard, and an equal pair in two cells, with times that nothing else has."""
    values = np.pad(smooth(), ((0, 30), (0, 0)))
    values[-30:-20] = 0.35 * (-1.0) ** np.arange(CELLS) / (10 * CELLS) ** 0.5
    values[-20:-10, 3000], values[-10:, 3001] = 0.1, 0.1
    assert_contract(fit(values, center=False), values, center=False)
    assert sketches


@pytest.mark.parametrize("fraction", [0.3, 0.7, 0.9])
def test_a_variance_fraction(fraction, sketches):
    values = smooth(noise=0.1)
    (eigenvalues, _, total), result = oracle(values), fit(values, fraction)
    assert result.modes == np.searchsorted(np.cumsum(eigenvalues), fraction * total) + 1
    assert_contract(result, values)
    assert sketches


def test_constant_regions_add_nothing(sketches):
    values = smooth()
    values[:, 2000:4000] = 1
    assert_contract(fit(values), values)
    assert sketches


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_extreme_units(factor, sketches):
    values = smooth() * np.float32(factor)
    assert_contract(fit(values), values)
    assert sketches


def test_a_tight_tolerance_goes_on_from_the_sketch(sketches):
    values = smooth(dtype="f8", noise=0.3)
    assert_contract(fit(values, tol=1e-11), values, tolerance=1e-11)
    assert sketches


def test_modes_in_the_noise_go_to_the_exact_solver_after_the_sketch(sketches, monkeypatch):
    demands = pricing.randomized_demands

    def free(problem, shape):
        return [replace(demand, flops=0, serial_flops=0) for demand in demands(problem, shape)]

    monkeypatch.setattr(pricing, "randomized_demands", free)
    values = smooth("steep", noise=0.3)
    result = gpupca.eof(values, 10)
    assert_contract(result, values)
    assert (result.run.solver, result.run.passes) == ("exact", 3)


@pytest.mark.parametrize("tall", [False, True])
def test_a_falling_spectrum_takes_one_pass_between_the_sketch_and_the_check(tall, wide_panels):
    values = matrix_with(np.arange(1, 41) ** -1.0, TIMES, 20_000, "f4")
    values = np.ascontiguousarray(values.T) if tall else values
    result = fit(values, 5, center=False)
    assert_contract(result, values, center=False)
    assert result.run.passes == 3


@settings(max_examples=6)
@given(st.floats(0, 1.5), st.integers(1, 20), st.integers(1, 900), st.integers(0, 99))
def test_modes_of_small_regions_apart_from_all_others_are_found(
    wide_panels, decay, modes, cells, seed
):
    """Each is just stronger than a wanted mode, and no residual of the others shows it."""
    spectrum, generator = np.arange(1, 101) ** -decay, np.random.default_rng(seed)
    values = np.pad(matrix_with(spectrum, TIMES, 8000, "f4", seed), ((0, 3), (0, 3000)))
    for number in range(3):
        pattern = generator.normal(size=cells)
        pattern *= (1.02 + number / 50) * spectrum[modes - 1] / np.linalg.norm(pattern)
        values[TIMES + number, 8000 + 1000 * number :][:cells] = pattern
    assert_contract(fit(values, modes, center=False, seed=seed), values, center=False)
