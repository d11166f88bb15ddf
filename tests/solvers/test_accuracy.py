"""Every solver, device, number type, orientation and chunking against a float64 SVD."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca.errors import ConvergenceError
from gpupca.solvers import pricing, randomized
from tests.helpers import assert_contract, matrix_with, oracle, write_hdf5

SHAPES = {"wide": (70, 900), "tall": (900, 70)}
CHUNKINGS = {
    "contiguous": lambda rows, columns: {},
    "rows": lambda rows, columns: {
        "chunks": (max(1, 1100 // columns + 1), columns),
        "compression": 1,
    },
    "columns": lambda rows, columns: {
        "chunks": (rows, 1100 // rows + 1),
        "compression": 1,
        "shuffle": True,
    },
    "tiles": lambda rows, columns: {"chunks": (33, 35)},
}
SPECTRA = {
    "falling": np.arange(1, 201) ** -0.6,
    "steep": 10.0 ** (-np.arange(200) / 3.2),
    "one giant": np.r_[900, np.linspace(1.5, 1, 199)],
    "flat": np.linspace(1, 0.9, 200),
    "repeated": np.repeat(np.arange(1, 41) ** -1.0, 5),
    "cliff": np.r_[np.ones(4), 2e-3 * np.arange(1, 197) ** -0.1],
}


@pytest.mark.parametrize("chunking", CHUNKINGS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("solver", ["exact", "randomized", "auto"])
def test_table(solver, device, dtype, shape, chunking, tmp_path, small_panels):
    values = matrix_with(np.arange(1, 71) ** -0.9, *SHAPES[shape], dtype) + np.dtype(dtype).type(3)
    values[:, ::9] = np.nan
    path = write_hdf5(tmp_path / "x.h5", values, **CHUNKINGS[chunking](*values.shape))
    result = gpupca.eof(path, 6, solver=solver)
    precise = solver == "exact" and dtype in ("f8", "c16")
    assert_contract(result, values, tolerance=1e-10 if precise else 1e-5)
    assert result.run.device.startswith(device) and result.patterns.dtype == dtype
    assert solver in ("auto", result.run.solver)
    anomalies = np.nan_to_num(values - values.mean(axis=0, dtype=complex))
    projected = anomalies @ np.nan_to_num(result.patterns).conj().T
    np.testing.assert_allclose(result.scores, projected, atol=2e-6)


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("shape", [(200, 1500), (1500, 200), (500, 500)])
@pytest.mark.parametrize("solver", ["exact", "randomized", "auto"])
def test_hard_spectra_in_float32(solver, shape, spectrum):
    values = matrix_with(SPECTRA[spectrum], *shape, "f4")
    assert_contract(gpupca.eof(values, 10, solver=solver), values)


@pytest.mark.parametrize("seed", range(8))
def test_round_off_in_an_exhausted_space_is_noticed(seed):
    values = matrix_with(SPECTRA["one giant"], 1500, 200, "f4")
    assert_contract(gpupca.eof(values, 10, solver="randomized", seed=seed), values)


@pytest.mark.parametrize("modes", [1, 2, 5])
@pytest.mark.parametrize("size", [4, 7, 12, 19, 27])
@pytest.mark.parametrize("tall", [False, True])
def test_close_neighbours_of_the_last_mode_do_not_hide_its_error(modes, size, tall):
    """Groups of almost equal eigenvalues, which the last pass and the block cut through."""
    for seed in range(10):
        generator = np.random.default_rng(seed)
        spectrum = np.ceil(np.arange(1, 120) / size) ** -generator.uniform(0.8, 1.6)
        spectrum *= 1 + 10 ** -generator.uniform(1, 4.5) * generator.random(119)
        values = matrix_with(spectrum, *(120, 900)[:: -1 if tall else 1], "f4", seed)
        result = gpupca.eof(values, modes, solver="randomized", center=False, seed=seed)
        np.testing.assert_allclose(
            result.variances * (len(values) - 1), np.sort(spectrum)[::-1][:modes] ** 2, 1e-5
        )


@pytest.mark.parametrize("shape", [(600, 900), (900, 600)])
def test_exact_float64_keeps_ten_digits_down_a_steep_spectrum(shape):
    values = matrix_with(SPECTRA["steep"], *shape)
    assert_contract(gpupca.eof(values, 10, solver="exact"), values, tolerance=1e-10)


@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_pure_noise_converges_or_changes_solver(solver):
    values = np.random.default_rng(0).normal(size=(1000, 1000)).astype("f4")
    assert_contract(gpupca.eof(values, 5, solver=solver), values)


def test_a_tighter_tolerance_is_met():
    values = matrix_with(SPECTRA["falling"], 400, 900, "f4")
    assert_contract(gpupca.eof(values, 8, solver="randomized", tol=1e-9), values, tolerance=1e-9)


def test_no_unconverged_answer_is_returned(monkeypatch):
    values = np.random.default_rng(0).normal(size=(400, 500))
    monkeypatch.setattr(randomized, "MOST_PASSES", 2)
    changed = gpupca.eof(values, 5, solver="randomized")
    assert changed.run.solver == "exact"
    assert_contract(changed, values)
    monkeypatch.setattr(pricing, "exact_demands", lambda problem, shape: [])
    with pytest.raises(ConvergenceError, match="allow more memory"):
        gpupca.eof(values, 5, solver="randomized")


@pytest.mark.parametrize("fraction", [0.2, 0.7, 0.95, 0.9999])
@pytest.mark.parametrize("solver", ["exact", "randomized", "auto"])
def test_a_variance_fraction_gives_the_fewest_modes_that_reach_it(solver, fraction):
    values = matrix_with(SPECTRA["falling"], 300, 700, "f4")
    eigenvalues, _, total = oracle(values)
    result = gpupca.eof(values, fraction, solver=solver)
    assert result.modes == np.searchsorted(np.cumsum(eigenvalues), fraction * total) + 1
    assert_contract(result, values)


def test_a_fraction_of_a_large_gram_matrix_needs_only_its_leading_eigenpairs(monkeypatch):
    values = matrix_with(0.9 ** np.arange(200), 900, 1000, "f4")
    eigenvalues, _, total = oracle(values)
    monkeypatch.delattr("gpupca.solvers.exact.dense_eigenpairs")
    result = gpupca.eof(values, 0.998, solver="exact")
    assert result.modes == np.searchsorted(np.cumsum(eigenvalues), 0.998 * total) + 1 > 25
    assert_contract(result, values)


@pytest.mark.parametrize("factor", [1e-30, 1e-15, 1e15, 1e30])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", ["exact", "randomized"])
def test_squares_neither_overflow_nor_vanish(solver, shape, factor, device, small_panels):
    values = (matrix_with(np.arange(1, 71) ** -0.9, *SHAPES[shape]) * factor).astype("f4")
    assert_contract(gpupca.eof(values, 4, solver=solver), values)


@given(
    rows=st.integers(2, 60),
    columns=st.integers(1, 60),
    decay=st.floats(0, 3),
    modes=st.integers(1, 60),
    dtype=st.sampled_from(["f4", "f8", "c16"]),
    solver=st.sampled_from(["exact", "randomized"]),
    center=st.booleans(),
)
def test_any_small_matrix(rows, columns, decay, modes, dtype, solver, center):
    values = matrix_with(np.arange(1, min(rows, columns) + 1) ** -decay, rows, columns, dtype)
    result = gpupca.eof(values, min(modes, rows - center, columns), solver=solver, center=center)
    assert_contract(result, values, center)


@pytest.mark.parametrize("order", ["C", "F", "strided"])
@pytest.mark.parametrize("dtype", ["f4", "c16"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", ["exact", "randomized"])
def test_svd(solver, shape, dtype, order, device, small_panels):
    values = matrix_with(np.arange(1, 71) ** -0.9, *SHAPES[shape], dtype)
    values = (
        np.repeat(values, 2, 1)[:, ::2] if order == "strided" else np.asarray(values, order=order)
    )
    values.flags.writeable = False
    # A budget sends even a small array through the engine.
    with gpupca.options(memory="1GB" if order != "C" else None):
        u, s, vh = gpupca.svd(values, 5, solver=solver)
    left, singular, right = np.linalg.svd(values.astype(complex), full_matrices=False)
    np.testing.assert_allclose(s, singular[:5], rtol=1e-5)
    np.testing.assert_allclose(u * s @ vh, left[:, :5] * singular[:5] @ right[:5], atol=2e-5)
    assert u.dtype == vh.dtype == dtype and s.dtype == np.finfo(dtype).dtype


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(1000, 10), (10, 1000), (300, 400)])
@pytest.mark.parametrize("solver", ["exact", "randomized"])
def test_the_rank_is_detected(solver, shape, dtype, device):
    values = matrix_with([3.0, 1.0], *shape, dtype)
    assert gpupca.eof(values, solver=solver).modes == 2
    u, s, vh = gpupca.svd(values, 6, solver=solver)
    np.testing.assert_allclose(s, [3, 1, 0, 0, 0, 0], rtol=1e-5)
    np.testing.assert_allclose(u.T @ u, np.eye(6), atol=1e-5)
    np.testing.assert_allclose(vh @ vh.T, np.eye(6), atol=1e-5)


def test_svd_of_zeros():
    u, s, vh = gpupca.svd(np.zeros((5, 4)), 2)
    assert not s.any()
    np.testing.assert_allclose([u.T @ u, vh @ vh.T], [np.eye(2)] * 2, atol=1e-12)


def test_the_same_seed_gives_the_same_bits(small_panels):
    values = matrix_with(SPECTRA["falling"], 200, 900, "f4")
    first, second = (gpupca.eof(values, 5, solver="randomized", seed=3) for _ in range(2))
    np.testing.assert_array_equal(first.patterns, second.patterns)


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("tall", [False, True])
def test_a_sketched_start_misses_no_mode(spectrum, tall, small_panels, monkeypatch):
    """Two modes live in one column each, with time series that nothing else has."""
    values = matrix_with(SPECTRA[spectrum], 200, 4000)
    values = np.pad(values, ((0, 20), (0, 2)))
    values[200:210, -1], values[210:, -2] = SPECTRA[spectrum][[2, 6]] * 0.33
    values, sketched = (values.T if tall else values).astype("f4"), []
    start = randomized.sketched
    monkeypatch.setattr(randomized, "sketched", lambda *a: sketched.append(1) or start(*a))
    with gpupca.options(device="cpu"):
        assert_contract(gpupca.eof(values, 10, solver="randomized", center=False), values, False)
    assert sketched
