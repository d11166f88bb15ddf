import pickle

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca.errors import InputError
from tests.helpers import matrix_with, write_hdf5

decomposition = pytest.importorskip("sklearn.decomposition")

from sklearn.base import clone  # noqa: E402
from sklearn.datasets import load_digits  # noqa: E402
from sklearn.linear_model import RidgeClassifier  # noqa: E402
from sklearn.model_selection import GridSearchCV  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.utils.estimator_checks import check_estimator  # noqa: E402

SHARED = ["components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"]
OF_PCA = [*SHARED, "mean_", "noise_variance_", "n_components_", "n_samples_", "n_features_in_"]


def data(samples=80, features=12, dtype=float):
    spectrum = 30 * np.arange(1.0, min(samples, features) + 1) ** -1.5
    return (matrix_with(spectrum, samples, features) + np.arange(features)).astype(dtype)


def assert_same(ours, theirs, names, margin=1e-8):
    for name in names:
        mine, other = getattr(ours, name), getattr(theirs, name)
        assert np.shape(mine) == np.shape(other), name
        np.testing.assert_allclose(mine, other, rtol=margin, atol=margin, err_msg=name)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    ("name", "settings"),
    [("PCA", {}), ("PCA", {"n_components": 2, "whiten": True}), ("TruncatedSVD", {})],
)
def test_check_estimator(name, settings):
    outcomes = check_estimator(getattr(gpupca, name)(**settings))
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 40


@pytest.mark.parametrize("name", ["PCA", "TruncatedSVD"])
def test_same_parameters_and_no_kinship(name):
    ours, theirs = getattr(gpupca, name), getattr(decomposition, name)
    assert ours().get_params() == theirs().get_params() and not issubclass(ours, theirs)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("count", [1, 5, 0.95])
@pytest.mark.parametrize("shape", [(80, 12), (400, 12), (30, 70)])
def test_pca_matches(shape, count, whiten, device):
    X = data(*shape)
    ours = gpupca.PCA(count, whiten=whiten)
    theirs = decomposition.PCA(count, whiten=whiten, svd_solver="full")
    np.testing.assert_allclose(ours.fit_transform(X), theirs.fit_transform(X), atol=1e-5)
    assert_same(ours, theirs, OF_PCA, 1e-6)
    scores = theirs.transform(2 * X[:9])
    np.testing.assert_allclose(ours.transform(2 * X[:9]), scores, atol=1e-4)
    np.testing.assert_allclose(
        ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-4
    )
    # Whitening does not change the model, though scikit-learn's likelihood has it do so.
    theirs.whiten = False
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X), rtol=1e-5)
    np.testing.assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-6)
    np.testing.assert_allclose(ours.get_precision(), theirs.get_precision(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("count", [None, 0, 12])
def test_all_components_and_none(count):
    X = data()
    ours, theirs = gpupca.PCA(count).fit(X), decomposition.PCA(count).fit(X)
    assert_same(ours, theirs, OF_PCA)
    assert ours.score(X) == pytest.approx(theirs.score(X))
    assert ours.transform(X).shape == ours.fit_transform(X).shape == theirs.transform(X).shape


@given(rank=st.integers(1, 8), noise=st.floats(0.05, 1), seed=st.integers(0, 99))
def test_mle_matches(rank, noise, seed):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(60, rank)) @ generator.normal(size=(rank, 10))
    X += noise * generator.normal(size=X.shape)
    assert_same(gpupca.PCA("mle").fit(X), decomposition.PCA("mle").fit(X), OF_PCA)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(1000, 10), (10, 1000)])
def test_whitening_beyond_the_rank(shape, dtype, device):
    X = matrix_with([3.0, 1], *shape, dtype)
    pca = gpupca.PCA(whiten=True)
    for scores in (pca.fit_transform(X), pca.transform(X)):
        assert scores.dtype == dtype
        np.testing.assert_allclose(scores.var(axis=0, ddof=1), [1, 1] + [0] * 8, atol=1e-4)
    np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(10), atol=1e-5)
    assert pca.score(X) == -np.inf


def test_all_components_of_a_wide_array_on_the_gpu(cupy):
    X, pca = data(10, 40), gpupca.PCA()
    restored = pca.inverse_transform(pca.fit_transform(cupy.asarray(X)))
    np.testing.assert_allclose(restored.get(), X, atol=1e-9)
    np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(10), atol=1e-9)


def test_constant_data():
    assert not gpupca.TruncatedSVD().fit(np.full((30, 3), 0.1)).explained_variance_ratio_.any()
    pca = gpupca.PCA(2, whiten=True)
    assert not pca.fit_transform(np.full((30, 3), 0.1)).any()
    assert not pca.explained_variance_ratio_.any()


def test_float32_with_a_large_mean():
    X = (data(5000, 20) * 30 + 101_300).astype("f4")
    ours, theirs = gpupca.PCA(5).fit(X), decomposition.PCA(5, svd_solver="full").fit(X.astype("f8"))
    assert_same(ours, theirs, OF_PCA, 1e-6)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X.astype("f8")), atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.coo_array])
@pytest.mark.parametrize("name", ["PCA", "TruncatedSVD"])
def test_dense_and_sparse_match(name, form):
    X = data(60, 40) * (np.random.default_rng(0).random((60, 40)) < 0.3)
    exact = {"svd_solver": "full"} if name == "PCA" else {"algorithm": "arpack"}
    ours, theirs = getattr(gpupca, name)(4, tol=1e-13), getattr(decomposition, name)(4, **exact)
    np.testing.assert_allclose(ours.fit_transform(form(X)), theirs.fit_transform(X), atol=1e-4)
    np.testing.assert_allclose(ours.transform(form(X)), theirs.transform(X), atol=1e-4)
    assert_same(ours, theirs, SHARED, 1e-5)


@pytest.mark.parametrize("name", ["PCA", "TruncatedSVD"])
@pytest.mark.parametrize("kind", ["dask", "h5py", "cupy"])
def test_other_arrays(kind, name, request, tmp_path):
    X = data(90, 30)
    expected = getattr(gpupca, name)(4, tol=1e-12).fit(X)
    scores = expected.transform(X)
    with h5py.File(write_hdf5(tmp_path / "x.h5", X, chunks=(20, 7))) as file:
        other = {
            "dask": lambda: da.from_array(X, (20, 7)),
            "h5py": lambda: file["data"],
            "cupy": lambda: request.getfixturevalue("cupy").asarray(X),
        }[kind]()
        ours = getattr(gpupca, name)(4, tol=1e-12)
        outputs = [ours.fit_transform(other), ours.transform(other)]
        restored = ours.inverse_transform(outputs[0])
        if name == "PCA":
            assert ours.score(other) == pytest.approx(expected.score(X))
    if kind == "cupy":
        outputs, restored = [output.get() for output in outputs], restored.get()
    np.testing.assert_allclose(outputs, [scores, scores], atol=1e-5)
    np.testing.assert_allclose(restored, expected.inverse_transform(scores), atol=1e-5)
    assert_same(ours, expected, SHARED, 1e-6)


def gappy():
    generator = np.random.default_rng(0)
    truth = matrix_with([90.0, 60, 30], 120, 40) + 5
    X = truth + generator.normal(0, 0.01, truth.shape)
    X[generator.random(X.shape) < 0.25] = np.nan
    return truth, X


@pytest.mark.parametrize("masked", [False, True])
def test_gaps(masked, device):
    truth, X = gappy()
    X[7], X[:, 3] = np.nan, np.nan
    if masked:
        X = np.ma.masked_array(np.nan_to_num(X, nan=1e20), np.isnan(X))
    pca = gpupca.PCA(3)
    scores = pca.fit_transform(X)
    assert pca.n_samples_ == 119 and not pca.components_[:, 3].any()
    np.testing.assert_allclose(pickle.loads(pickle.dumps(pca)).transform(X), scores, atol=1e-3)
    truth[7], truth[:, 3] = np.nan, np.nan
    np.testing.assert_allclose(pca.inverse_transform(scores), truth, atol=0.05)


def test_gaps_without_centring():
    truth, X = gappy()
    model = gpupca.TruncatedSVD(4)
    np.testing.assert_allclose(model.inverse_transform(model.fit_transform(X)), truth, atol=0.08)
    assert model.explained_variance_ratio_.sum() == pytest.approx(1, abs=0.05)


def test_gaps_in_new_data_only():
    truth, X = gappy()
    pca = gpupca.PCA(3).fit(truth)
    np.testing.assert_allclose(pca.transform(X), pca.transform(truth), atol=0.1)


@pytest.mark.parametrize("count", [3, 12])
def test_likelihood_with_gaps_is_the_marginal(count):
    X = data()
    pca, seen = gpupca.PCA(count).fit(X), np.arange(12) % 3 > 0
    gaussian = scipy.stats.multivariate_normal(pca.mean_[seen], pca.get_covariance()[seen][:, seen])
    ours = pca.score_samples(np.where(seen, X, np.nan))
    np.testing.assert_allclose(ours, gaussian.logpdf(X[:, seen]))


@given(cuts=st.sets(st.integers(4, 79), max_size=6), count=st.sampled_from([3, 0.9, None]))
def test_partial_fit_is_exact_for_few_features(cuts, count):
    X, pca = data(), gpupca.PCA(count)
    for batch in np.split(X, sorted(cuts)):
        pca.partial_fit(batch)
    assert_same(pca, decomposition.PCA(count).fit(X), OF_PCA)


def test_partial_fit_of_many_features_beats_incremental_pca():
    X = data(300, 400)
    ours, theirs = gpupca.PCA(4), decomposition.IncrementalPCA(4)
    for batch in np.split(X, 10):
        ours.partial_fit(batch), theirs.partial_fit(batch)
    truth = np.linalg.svd(X - X.mean(axis=0))[1][:4]
    errors = [abs(model.singular_values_ / truth - 1).max() for model in (ours, theirs)]
    assert errors[0] < min(1e-5, errors[1] / 100) and ours.n_samples_seen_ == 300


def test_partial_fit_goes_on_from_fit_and_fit_starts_afresh():
    X, pca = data(), gpupca.PCA()
    assert_same(pca.fit(X[:30]).partial_fit(X[30:]), decomposition.PCA().fit(X), OF_PCA)
    assert_same(pca.fit(X[:30]), decomposition.PCA().fit(X[:30]), OF_PCA)


def test_search_over_a_pipeline():
    X, y = load_digits(return_X_y=True)
    grid = {"pca__n_components": [2, 20, 0.8], "pca__whiten": [False, True]}
    ours, theirs = (
        GridSearchCV(make_pipeline(pca, RidgeClassifier()), grid, cv=2).fit(X[:600], y[:600])
        for pca in (gpupca.PCA(), decomposition.PCA())
    )
    np.testing.assert_allclose(*(s.cv_results_["mean_test_score"] for s in (ours, theirs)))


@pytest.mark.parametrize("name", ["PCA", "TruncatedSVD"])
def test_pandas_in_and_out(name):
    frame = pd.DataFrame(data(), index=np.arange(80) + 100).add_prefix("x")
    model = clone(getattr(gpupca, name)(2).set_output(transform="pandas"))
    for scores in (model.fit_transform(frame), model.transform(frame)):
        assert list(scores) == [f"{name.lower()}{i}" for i in (0, 1)]
        assert scores.index.equals(frame.index)
    with pytest.raises(InputError, match="feature names"):
        model.transform(frame.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 13}, "between 0 and"),
        ({"n_components": 1.5}, "n_components"),
        ({"n_components": "many"}, "n_components"),
        ({"svd_solver": "magic"}, "svd_solver"),
        ({"tol": -1}, "tol"),
        ({"whiten": "no"}, "whiten"),
        ({"random_state": "seed"}, "random_state"),
    ],
)
def test_bad_parameters(settings, message):
    with pytest.raises(InputError, match=message):
        gpupca.PCA(**settings).fit(data())


def test_bad_data():
    X, pca = data(), gpupca.PCA(2).fit(data())
    infinite = np.where(X.max() == X, np.inf, X)
    for method in (clone(pca).fit, pca.transform, pca.score, pca.partial_fit):
        with pytest.raises(InputError, match="infinit"):
            method(infinite)
    for bad in (X[:1], da.from_array(X[:1]), da.ones((4, 3, 2)), X[0], X + 1j):
        with pytest.raises(InputError):
            clone(pca).fit(bad)
    with pytest.raises(InputError, match="12 features"):
        pca.transform(da.from_array(X[:, :5]))
    with pytest.raises(InputError, match="2 components"):
        pca.inverse_transform(X)
