"""Small singular values are right or 0, and "arpack" and "full" give all digits."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.linalg import aslinearoperator

import gpupca
from tests.helpers import matrix_with

FORMS = {
    "array": np.asarray,
    "dask": lambda values: da.from_array(values, (200, 100)),
    "csr": scipy.sparse.csr_array,
    "operator": aslinearoperator,
}


def assert_triplets(values, triplets, expected):
    u, s, vh = triplets
    # Storing the matrix has moved each singular value by some 1e-16 of the first.
    np.testing.assert_allclose(s, expected, rtol=1e-5, atol=2e-15 * expected[0])
    for factor in (u.T, vh):
        np.testing.assert_allclose(factor @ factor.conj().T, np.eye(len(s)), atol=1e-6)
    np.testing.assert_allclose((u.conj() * (values @ vh.conj().T)).sum(0), s, 1e-5, 1e-14 * s[0])


@settings(max_examples=25)
@given(
    decades=st.floats(3, 11.5),
    count=st.integers(2, 24),
    shape=st.sampled_from([(500, 130), (130, 500), (400, 25)]),
    form=st.sampled_from(list(FORMS)),
    solver=st.sampled_from(["auto", "exact", "randomized"]),
    dtype=st.sampled_from(["f8", "c16"]),
    scale=st.sampled_from([1, 1e-90, 1e70]),
)
def test_steep_spectra(decades, count, shape, form, solver, dtype, scale):
    spectrum = scale * 10 ** (-decades / (count - 1) * np.arange(min(shape)))
    values = matrix_with(spectrum, *shape, dtype)
    assert_triplets(values, gpupca.svd(FORMS[form](values), count, solver=solver), spectrum[:count])


@pytest.mark.parametrize("floor", [1e-4, 1e-8, 1e-11, 0])
@pytest.mark.parametrize("form", FORMS)
def test_a_signal_above_flat_noise(floor, form):
    spectrum = np.append([1, 0.5, 0.01], floor * np.linspace(1, 0.5, 147))
    values = matrix_with(spectrum, 400, 150)
    triplets = gpupca.svd(FORMS[form](values), 8)
    assert_triplets(values, triplets, spectrum[:8])
    assert triplets[1][3:].any() == bool(floor)


def test_on_either_device_and_side_with_empty_columns(device, split):
    spectrum = 0.1 ** np.arange(40.0)
    values = np.insert(matrix_with(spectrum, 70, 60), 4, np.nan, axis=1)
    with gpupca.options(memory="1GB"):
        u, s, vh = gpupca.svd(values, 12)
    assert np.isnan(vh[:, 4]).all()
    assert_triplets(np.delete(values, 4, 1), (u, s, np.delete(vh, 4, 1)), spectrum[:12])


@pytest.mark.parametrize("form", ["array", "csr", "operator"])
def test_centred_data_of_low_rank(form):
    values = matrix_with([50.0, 20, 1e-5], 300, 200) + np.arange(200) / 100
    expected = np.linalg.svd(values - values.mean(axis=0), compute_uv=False)[:3]
    singular = gpupca.svd(FORMS[form](values), 6, center=True)[1]
    np.testing.assert_allclose(singular, [*expected, 0, 0, 0], 1e-6)


@pytest.mark.parametrize("solver", ["arpack", "full"])
@pytest.mark.parametrize(("dtype", "margin"), [("f8", 1e-11), ("f4", 3e-5)])
@pytest.mark.parametrize(
    ("form", "shape"),
    [("csr", (1500, 700)), ("csr", (300, 900)), ("array", (300, 900)), ("dask", (600, 200))],
)
def test_loadings_have_all_digits(form, shape, dtype, margin, solver):
    pytest.importorskip("sklearn")
    values = scipy.sparse.random(*shape, 0.02, random_state=3, dtype=dtype).toarray()
    expected = np.linalg.svd(values - values.mean(axis=0, dtype=float), full_matrices=False)[2][:8]
    found = gpupca.PCA(8, svd_solver=solver).fit(FORMS[form](values)).components_
    expected *= np.sign((found * expected).sum(axis=1, keepdims=True))
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, rtol=0, atol=margin)


def test_a_value_that_is_repeated_more_often_than_a_block_is_wide():
    diagonal = np.concatenate([np.full(25, 9.0), 8 * 0.97 ** np.arange(5000)])
    singular = gpupca.svd(scipy.sparse.diags_array(diagonal), 30)[1]
    np.testing.assert_allclose(singular, diagonal[:30], 1e-5)
