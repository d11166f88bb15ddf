import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca.errors import InputError
from tests.helpers import climate
from tests.relatives import oracles


def oscillator(times=20_000, cells=15):
    """A forced oscillation of period 20 and damping time 30, and a decay of 5 steps."""
    generator = np.random.default_rng(0)
    forcing, maps = generator.normal(size=(3, times)), generator.normal(size=(3, cells))
    factor = np.exp(-1 / 30 + 2j * np.pi / 20)
    turning = scipy.signal.lfilter([1], [1, -factor], forcing[0] + 1j * forcing[1])
    decaying = scipy.signal.lfilter([1], [1, -np.exp(-1 / 5)], forcing[2])
    pattern = maps[0] + 1j * maps[1]
    return np.outer(turning, pattern).real + np.outer(decaying, maps[2]), pattern


def test_pop_recovers_a_damped_oscillator(device):
    values, pattern = oscillator()
    result = gpupca.pop(values)
    np.testing.assert_allclose(result.periods, [20, 20, np.inf], 0.02)
    np.testing.assert_allclose(result.damping_times, [30, 30, 5], 0.1)
    assert result.partners.values.tolist() == [2, 1, 3]
    assert oracles.likeness(result.patterns.values[:1], pattern[None]) > 0.999
    np.testing.assert_allclose(result.patterns[0], result.patterns[1].conj(), atol=1e-12)
    np.testing.assert_allclose(result.reconstruct(), values, atol=1e-9)
    np.testing.assert_allclose(result.reconstruct([2]), result.reconstruct(2), atol=1e-12)
    np.testing.assert_allclose(result.project(values[:50]), result.coefficients[:50], atol=1e-9)


@given(st.integers(1, 8), st.integers(0, 99))
def test_pop_diagonalises_the_least_squares_propagator(count, seed):
    field = climate(50, 4, 5, "f8", seed)
    result = gpupca.pop(field, count)
    scores = oracles.pcs(oracles.prepared(field)[0], count)[0]
    expected = np.linalg.eigvals(np.linalg.pinv(scores[:-1]) @ scores[1:])
    np.testing.assert_allclose(np.sort(result.eigenvalues), np.sort(expected + 0j), atol=1e-7)
    series = result.coefficients.values
    own = np.linalg.lstsq(series[:-1], series[1:])[0]
    np.testing.assert_allclose(own, np.diag(result.eigenvalues), atol=1e-7)
    partners = result.eigenvalues.values[result.partners.values - 1]
    np.testing.assert_array_equal(partners, result.eigenvalues.conj())


def test_pop_refuses_a_model_that_fits_anything():
    with pytest.raises(InputError, match="pca_modes must be under 9"):
        gpupca.pop(climate(10))


def test_pop_agrees_with_xeofs():
    xeofs = pytest.importorskip("xeofs")
    field = climate(80, 3, 3, "f8", land=False)
    peer = xeofs.single.POP(use_pca=False, use_coslat=True).fit(field, "time")
    result = gpupca.pop(field, 9)
    np.testing.assert_allclose(np.sort(result.periods), np.sort(abs(peer.periods())), 1e-8)
    np.testing.assert_allclose(np.sort(result.damping_times), np.sort(peer.damping_times()), 1e-8)


def mixture(times=4000, cells=40):
    generator, time = np.random.default_rng(0), np.arange(times)
    sources = [
        np.sign(np.sin(time / 7)),
        time % 37 / 37,
        generator.laplace(size=times),
        np.sin(time / 3),
    ]
    sources = np.array([(s - s.mean()) / s.std() for s in sources]).T
    mixing = generator.normal(size=(4, cells)) * np.array([[4], [3], [2], [1]])
    return sources @ mixing + 0.01 * generator.normal(size=(times, cells)), sources, mixing


def test_ica_unmixes_sources_in_order_of_variance(device):
    values, sources, mixing = mixture()
    result = gpupca.ica(values, 4)
    assert result.sources.dims[1] == "mode" and (np.diff(result.variance_fraction) < 0).all()
    assert (oracles.likeness(result.sources.values.T, sources.T) > 0.995).all()
    assert (oracles.likeness(result.patterns.values, mixing) > 0.99).all()
    np.testing.assert_allclose(np.cov(result.sources.T), np.eye(4), atol=1e-9)
    np.testing.assert_allclose(result.kurtosis, [-2, -1.2, 3, -1.5], atol=0.7)
    np.testing.assert_allclose(result.reconstruct(), values, atol=0.06)
    np.testing.assert_allclose(result.project(values[:9]), result.sources[:9], atol=1e-6)


def test_ica_has_one_order_and_sign_whatever_the_seed():
    values = mixture()[0]
    first, *others = (gpupca.ica(values, 4, seed=seed) for seed in range(4))
    for other in others:
        np.testing.assert_allclose(other.sources, first.sources, atol=1e-4)
    assert (first.patterns.max(first.patterns.dims[1]) > -first.patterns.values.min(axis=1)).all()


@given(st.integers(1, 7), st.integers(0, 99))
def test_ica_comes_to_rest_even_on_gaussian_data(count, seed):
    values = np.random.default_rng(seed).normal(size=(150, count))
    sources = gpupca.ica(values, seed=seed).sources.values * np.sqrt(150 / 149)
    # At a stationary point, E[g(s) sᵀ] is symmetric but for the signs of its rows.
    moments = np.tanh(sources).T @ sources / 150
    np.testing.assert_allclose(abs(moments), abs(moments.T), atol=1e-6)
    np.testing.assert_array_equal(
        sources, gpupca.ica(values, seed=seed).sources * np.sqrt(150 / 149)
    )


def test_ica_skips_empty_times_and_refuses_more_modes_than_the_rank():
    values = mixture(500)[1] @ np.random.default_rng(0).normal(size=(4, 9))
    values[7] = np.nan
    result = gpupca.ica(values)
    assert np.isnan(result.sources).sum(axis=0).values.tolist() == [1] * 4
    with pytest.raises(InputError, match="5 modes were asked for, and the data's rank is 4"):
        gpupca.ica(values, 5)


def test_ica_agrees_with_scikit_learn():
    decomposition = pytest.importorskip("sklearn.decomposition")
    values = mixture()[0]
    theirs = decomposition.FastICA(4, tol=1e-12, random_state=0).fit_transform(values)
    matches = abs(np.corrcoef(gpupca.ica(values, 4).sources.T, theirs.T)[:4, 4:])
    np.testing.assert_allclose(matches.max(axis=1), 1, 1e-7)
