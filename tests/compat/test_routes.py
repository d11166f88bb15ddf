"""Every route to the modes of a plain matrix keeps the accuracy contract."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca.analysis.plain import planned, routes
from gpupca.analysis.plain.scores import scores_of, total_variance
from gpupca.analysis.request import Request
from gpupca.backend import parallel
from gpupca.engine.operators.arrays import DenseOperator
from gpupca.errors import InputError
from gpupca.solvers import restarted
from gpupca.solvers.problem import Problem
from tests.helpers import assert_contract, matrix_with


def check(matrix, count, center, scores=True, solver="auto", tolerance=1e-5):
    values = matrix.toarray() if scipy.sparse.issparse(matrix) else matrix.copy()
    modes = routes.leading_modes(matrix, Request.of(count, solver, None, 0), center, scores)
    degrees = len(values) - 1
    result = SimpleNamespace(
        modes=len(modes.singular),
        variances=modes.singular**2 / degrees,
        total=modes.squares / degrees,
        patterns=modes.by_cell,
    )
    assert result.modes == count or count < 1
    assert_contract(result, values, center, tolerance)
    wide = values.astype(np.result_type(values, float))
    expected = (wide - center * wide.mean(axis=0)) @ modes.by_cell.conj().T
    margin = 1e-5 * modes.singular[0]
    np.testing.assert_allclose(
        scores_of(matrix, modes.mean, modes.by_cell, None), expected, atol=margin
    )
    if scores:
        np.testing.assert_allclose(modes.by_sample.T * modes.singular, expected, atol=margin)
        products = modes.by_sample @ modes.by_sample.conj().T
        np.testing.assert_allclose(products, np.eye(result.modes), atol=2e-3)
    if isinstance(matrix, np.ndarray):
        np.testing.assert_array_equal(matrix, values)
    return modes


@pytest.fixture
def no_engine(monkeypatch):
    monkeypatch.delattr(planned, "open_matrix")
    with gpupca.options(device="cpu"):
        yield


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(parallel, "BYTES_FOR_A_THREAD", 256)
    with gpupca.options(threads=3):
        yield


@given(
    shape=st.sampled_from([(2, 1), (2, 9), (9, 2), (30, 30), (400, 12), (12, 400), (150, 60)]),
    decay=st.sampled_from([0, 0.1, 1, 3]),
    share=st.floats(0, 1),
    dtype=st.sampled_from(["f4", "f8", "c8", "c16"]),
    order=st.sampled_from("CF"),
    center=st.booleans(),
    scores=st.booleans(),
)
def test_any_small_array(shape, decay, share, dtype, order, center, scores):
    values = matrix_with(np.exp(-decay * np.arange(min(shape))), *shape, dtype)
    check(np.asarray(values, order=order), max(1, round(share * min(shape))), center, scores)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("shape", "count"), [((9000, 20), 4), ((2600, 140), 5), ((40, 5000), 40), ((100, 300), 3)]
)
def test_short_routes(shape, count, order, dtype, no_engine, three_threads):
    values = matrix_with(np.arange(1.0, min(shape) + 1) ** -0.8, *shape, dtype) * 1000 + 288
    check(np.asarray(values, order=order), count, True, scores=shape[1] != 140)


@pytest.mark.parametrize("dtype", ["f4", "c8", "c16"])
@pytest.mark.parametrize("shape", [(40, 12), (12, 40)])
def test_the_engine_keeps_the_mean(shape, dtype, device):
    offset = 3 + 2j if dtype[0] == "c" else 3
    values = (matrix_with([9.0, 5, 2], *shape, dtype) + offset).astype(dtype)
    with gpupca.options(memory="8GB"):
        np.testing.assert_allclose(check(values, 3, True).mean, values.mean(axis=0), 1e-5)


@pytest.mark.parametrize(("samples", "cells"), [(21_000, 20), (2000, 200)])
@pytest.mark.parametrize("kind", ["pressure", "steep", "two-valued", "sorted", "units"])
def test_hard_tall_float32(kind, samples, cells, no_engine):
    generator = np.random.default_rng(1)
    noise = generator.normal(size=(samples, cells))
    values = {
        "pressure": lambda: 101_300 + noise,
        "steep": lambda: matrix_with(np.geomspace(1, 1e-3, 10), samples, cells),
        "two-valued": lambda: (noise > 2) * generator.random(cells),
        "sorted": lambda: noise + 300 * (np.arange(samples) < 7)[:, None],
        "units": lambda: noise * 0.5 ** np.arange(cells),
    }[kind]()
    check(values.astype("f4"), 10, True, scores=False)


@pytest.mark.parametrize("kind", ["plain", "correlated", "on a grid", "outlier", "equal"])
def test_all_modes_of_tall_float32(kind, no_engine):
    generator = np.random.default_rng(2)
    noise = generator.normal(size=(20_000, 130))
    common = generator.normal(size=(20_000, 3)) @ generator.normal(size=(3, 130))
    values = {
        "plain": lambda: noise,
        "correlated": lambda: noise + 2 * common + 10,
        "on a grid": lambda: noise + 2 * common + 1e5,
        "outlier": lambda: noise + 600 * (np.arange(20_000) == 5)[:, None],
        "equal": lambda: matrix_with([45.0] + [1] * 129, *noise.shape),
    }[kind]().astype("f4")
    found = routes.leading_modes(values, Request.of(130, "auto", None, 0), True, scores=False)
    anomalies = values - values.mean(axis=0, dtype=float)
    expected = np.linalg.eigvalsh(anomalies.T @ anomalies)[::-1]
    np.testing.assert_allclose(found.singular**2, expected, 1e-5)


@pytest.mark.parametrize("shape", [(600, 10), (10, 600), (60, 60)])
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e-30), ("f4", 1e25), ("f8", 1e-120)])
def test_extreme_magnitudes(shape, dtype, scale):
    check((np.random.default_rng(0).normal(size=shape) * scale).astype(dtype), 3, True)


@pytest.mark.parametrize("shape", [(600, 12), (12, 600), (80, 80)])
def test_exact_gives_ten_digits(shape):
    values = matrix_with(np.geomspace(1, 1.1e-3, 12), *shape)
    check(values, 12, False, solver="exact", tolerance=1e-10)


@pytest.mark.parametrize("shape", [(700, 1500), (9000, 40), (1, 5)])
def test_total_variance(shape, device, three_threads):
    values = (np.random.default_rng(0).random(shape).cumsum(axis=0) + 101_300).astype("f4")
    assert total_variance(values) == pytest.approx(values.var(axis=0, dtype=float).sum(), 1e-5)


def test_a_tall_array_is_not_copied(no_engine):
    values = np.random.default_rng(0).random((100_000, 40), "f4")
    tracemalloc.start()
    with gpupca.options(threads=1):
        routes.leading_modes(values, Request.of(5, "auto", None, 0), True, scores=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 3


@pytest.mark.parametrize("solver", ["auto", "exact", "randomized"])
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(("shape", "form"), [((300, 90), "csr"), ((90, 300), "coo")])
def test_sparse(shape, form, center, solver, three_threads):
    matrix = scipy.sparse.random(*shape, 0.1, form, random_state=0)
    check(matrix, 6, center, solver=solver)
    assert total_variance(matrix) == pytest.approx(matrix.toarray().var(axis=0).sum())


@pytest.mark.parametrize("scale", [1, 1j + 1, 1e-100, 1e100])
def test_sparse_of_any_type_and_size(scale):
    check(scipy.sparse.csc_array(scipy.sparse.random(60, 40, 0.2, random_state=0) * scale), 4, True)


def test_sparse_duplicates_add_up_and_stay():
    matrix = scipy.sparse.csr_array(([1, 2, 4], [0, 0, 1], [0, 2, 3]), shape=(2, 2))
    np.testing.assert_allclose(gpupca.svd(matrix, 2)[1], [4, 3])
    assert total_variance(matrix) == 6.25 and matrix.nnz == 3


def test_sparse_is_never_made_dense():
    size = 200_000
    diagonal = np.append([9.0, 7, 5], np.random.default_rng(0).random(size - 3) / 10)
    np.testing.assert_allclose(gpupca.svd(scipy.sparse.diags_array(diagonal), 3)[1], [9, 7, 5])


def test_sparse_zeros():
    u, s, vh = gpupca.svd(scipy.sparse.csr_array((5, 4)), 2)
    assert not s.any()
    np.testing.assert_allclose([u.T @ u, vh @ vh.T], [np.eye(2)] * 2, atol=1e-12)


@pytest.mark.parametrize(
    ("matrix", "k", "message"),
    [
        (np.ones((4, 3)), 4, "4 modes"),
        (np.ones((4, 3, 2)), 1, "2-D"),
        (np.array([[1, np.inf], [2, 3]]), 1, "infinit"),
        (scipy.sparse.coo_array(np.ones(3)), 1, "2-D"),
        (scipy.sparse.eye_array(3), 4, "4 modes"),
        (scipy.sparse.eye_array(3) * np.nan, 1, "NaN"),
    ],
)
def test_svd_refuses(matrix, k, message):
    with pytest.raises(InputError, match=message):
        gpupca.svd(matrix, k)


def test_svd_by_default_and_by_fraction():
    values = matrix_with([3.0, 2, 1], 20, 8)
    assert len(gpupca.svd(values, 0.9)[1]) == 2
    assert gpupca.svd(np.arange(12).reshape(4, 3), 2)[0].dtype == float


def test_options_that_need_the_engine_get_it(capsys):
    with gpupca.options(progress=True):
        gpupca.svd(np.eye(4), 2)
    assert "exact" in capsys.readouterr().err


@pytest.mark.parametrize(("mean", "count"), [(0.2, 8), (1.3, 8), (3, 1), (3, 20), (30, 8)])
@pytest.mark.parametrize(("shape", "dtype"), [((800, 700), "f4"), ((700, 800), "c8")])
def test_uncentred_float32_with_any_mean(shape, dtype, mean, count, no_engine):
    values = 300 * matrix_with(np.arange(1.0, 61) ** -0.7, *shape, dtype) + mean
    singular = gpupca.svd(values, count)[1]
    exact = values.astype(complex if dtype == "c8" else float)
    expected = scipy.sparse.linalg.svds(exact, count, return_singular_vectors=False)
    np.testing.assert_allclose(singular**2, np.sort(expected)[::-1] ** 2, 1e-5)


def test_a_second_stage_starts_from_what_the_first_has_seen(monkeypatch):
    products, normal = [], DenseOperator.normal
    monkeypatch.setattr(DenseOperator, "normal", lambda *a: products.append(1) or normal(*a))
    gentle = np.arange(1.0, 200) ** -0.6
    counts = []
    for first in (2, 30):
        spectrum = np.append(first, gentle)
        values = matrix_with(spectrum, 700, 700, "f4")
        found = restarted.solve(DenseOperator(values), Problem(10))
        np.testing.assert_allclose(found.singular**2, spectrum[:10] ** 2, 1e-5)
        counts.append(len(products) - sum(counts))
    assert counts[1] <= counts[0] + 2


@pytest.mark.parametrize("offset", [0, 1, 1e7])
def test_sparse_variance_keeps_its_digits_under_any_mean(offset):
    values = np.random.default_rng(0).normal(size=(50, 8)) + offset
    found = total_variance(scipy.sparse.csr_array(values))
    assert found == pytest.approx(values.var(axis=0).sum(), 1e-12)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("spread", [0, 1e-4, 1e-3])
@pytest.mark.parametrize(("cluster", "count"), [(13, 9), (9, 11), (20, 16), (24, 18)])
def test_a_cluster_that_is_wider_than_the_block(cluster, count, spread, dtype):
    close, rest = 1 + spread * np.linspace(1, 0, cluster), 0.6 / np.arange(1, 1500) ** 0.8
    diagonal = np.concatenate([[2.9, 2.6, 2.3, 2], close, rest]).astype(dtype)
    singular = gpupca.svd(scipy.sparse.diags_array(diagonal), count)[1]
    np.testing.assert_allclose(singular**2, diagonal[:count] ** 2, 1e-5)


@pytest.mark.parametrize("shape", [(700, 500), (500, 700)])
def test_many_modes_of_a_squarish_array_need_no_plan(shape, no_engine, three_threads, monkeypatch):
    monkeypatch.setattr(routes, "ONE_PANEL_VALUES", 1000)
    values = matrix_with(np.arange(1.0, 201) ** -0.5, *shape, "f4") * 1000 + 288
    check(values, 30, True)


def test_many_modes_of_a_memory_map_are_left_to_the_engine(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "f4", (3000, 2000))
    assert not routes._suits_a_narrow_block(np.asarray(mapped), Request.of(30, "auto", None, 0))


@pytest.mark.parametrize("tol", [0.3, 0.05])
@pytest.mark.parametrize("count", [60, 100])
def test_a_loose_tolerance_holds_for_many_modes(count, tol):
    diagonal = np.append(np.arange(1, 301) ** -0.3, np.full(2700, 0.012)).astype("f4")
    singular = gpupca.svd(scipy.sparse.diags_array(diagonal), count, tol=tol)[1]
    np.testing.assert_allclose(singular**2, diagonal[:count] ** 2, tol)
