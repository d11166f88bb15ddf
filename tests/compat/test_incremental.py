"""Batches give what all samples at once give, however the first was fitted."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca.errors import InputError
from tests.helpers import oracle

decomposition = pytest.importorskip("sklearn.decomposition")

from sklearn.utils.estimator_checks import check_estimator  # noqa: E402


def flat(samples, features):
    """Where the left-out directions matter most. The mean drifts from batch to batch."""
    values = np.random.default_rng(0).normal(size=(samples, features))
    return values * np.linspace(1, 3, features) + np.linspace(100, 100.3, samples)[:, None]


def error_of(model, values):
    return abs(model.explained_variance_ / oracle(values)[0][: model.n_components_] - 1).max()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_is_scikit_learns():
    assert gpupca.IncrementalPCA().get_params() == decomposition.IncrementalPCA().get_params()
    outcomes = check_estimator(gpupca.IncrementalPCA())
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 40


@given(cuts=st.sets(st.integers(4, 99), max_size=5), fit_first=st.booleans())
def test_any_batches(cuts, fit_first):
    values, model = flat(100, 30), gpupca.IncrementalPCA(4)
    first, *others = np.split(values, sorted(cuts))
    model = model.fit(first) if fit_first else model.partial_fit(first)
    for batch in others:
        model = pickle.loads(pickle.dumps(model)).partial_fit(batch)
    assert error_of(model, values) < 1e-10 and model.n_samples_seen_ == 100
    np.testing.assert_allclose([model.mean_, model.var_], [values.mean(0), values.var(0)])


@pytest.mark.parametrize("shape", [(900, 300), (120, 700)])
@pytest.mark.parametrize("batch_size", [None, 10])
def test_fit_is_exact_for_many_features(shape, batch_size):
    values = flat(*shape)
    model = gpupca.IncrementalPCA(4, batch_size=batch_size).fit(values)
    assert error_of(model, values) < 1e-5
    np.testing.assert_allclose(model.var_, values.var(axis=0))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["PCA", "IncrementalPCA"])
@pytest.mark.parametrize(
    ("shape", "form"),
    [
        ((800, 320), np.float32),
        ((60, 200), np.asarray),
        ((160, 900), np.asarray),
        ((900, 60), da.from_array),
        ((900, 60), scipy.sparse.csr_array),
    ],
)
def test_fit_then_partial_fit_is_as_exact_as_two_partial_fits(shape, form, name):
    values, make = flat(*shape), getattr(gpupca, name)
    first, second = np.split(values, 2)
    after_fit = make(3).fit(form(first)).partial_fit(second)
    twice = make(3).partial_fit(first).partial_fit(second)
    assert error_of(after_fit, values) < error_of(twice, values) + 1e-5


def test_a_model_from_public_attributes_goes_on_and_says_what_it_lacks():
    values = flat(200, 12)
    fitted, rebuilt = gpupca.PCA(3, whiten=True).fit(values), gpupca.PCA(3, whiten=True)
    vars(rebuilt).update({name: value for name, value in vars(fitted).items() if name[-1] == "_"})
    scores = rebuilt.transform(values)
    np.testing.assert_allclose(scores, fitted.transform(values))
    np.testing.assert_allclose(rebuilt.inverse_transform(scores), fitted.inverse_transform(scores))
    assert rebuilt.score(values) == pytest.approx(fitted.score(values))
    with pytest.warns(UserWarning, match="only its components"):
        assert rebuilt.partial_fit(values).n_samples_seen_ == 400


def test_a_saved_fit_holds_no_samples_and_goes_on_alike():
    first, second = np.split(flat(160, 900), 2)
    saved = pickle.dumps(gpupca.PCA(3).fit(first))
    assert first[7].tobytes() not in saved and len(saved) < first.nbytes / 2
    models = pickle.loads(saved), gpupca.PCA(3).fit(first)
    np.testing.assert_allclose(*(model.partial_fit(second).components_ for model in models))


def test_a_changed_mean_counts():
    values = flat(50, 6)
    model = gpupca.PCA(2).fit(values)
    model.mean_ = np.zeros(6)
    np.testing.assert_allclose(model.transform(values), values @ model.components_.T)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 7}, "n_features=6"),
        ({"n_components": 0.5}, "whole"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_bad_parameters(settings, message):
    with pytest.raises(InputError, match=message):
        gpupca.IncrementalPCA(**settings).fit(flat(20, 6))
