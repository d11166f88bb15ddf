import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca.errors import InputError
from tests.helpers import climate
from tests.relatives import oracles


def test_matches_the_angles_between_the_pc_spaces(device, small_panels):
    left, right = climate(120), climate(120, 8, 9, seed=1)
    result = gpupca.cca(left, right, 4, (8, 6))
    (x, valid), (y, _) = oracles.prepared(left), oracles.prepared(right)
    expected = oracles.canonical_correlations(oracles.pcs(x, 8)[0], oracles.pcs(y, 6)[0])
    np.testing.assert_allclose(result.correlations, expected[:4], atol=1e-4)
    covariance = np.cov(result.left_series.T, result.right_series.T)
    coupled = np.diag(result.correlations)
    np.testing.assert_allclose(
        covariance, np.block([[np.eye(4), coupled], [coupled, np.eye(4)]]), atol=1e-5
    )
    regression = result.left_series.values.T @ x / 119
    np.testing.assert_allclose(oracles.flat(result.left_patterns, valid), regression, atol=1e-3)
    np.testing.assert_allclose(result.project(left), result.left_series, atol=1e-4)


@given(st.integers(1, 5), st.integers(1, 5), st.integers(0, 99))
def test_with_all_modes_the_prediction_is_least_squares(ours, theirs, seed):
    values = np.random.default_rng(seed).normal(size=(40, ours + theirs)).cumsum(axis=1) + 7
    left, right = values[:, :ours], values[:, ours:]
    design = np.column_stack([left, np.ones(40)])
    expected = design[30:] @ np.linalg.lstsq(design[:30], right[:30])[0]
    model = gpupca.cca(left[:30], right[:30], pca_modes=20)
    np.testing.assert_allclose(model.predict(left[30:]), expected, 1e-8)


def test_finds_a_weak_shared_signal():
    generator = np.random.default_rng(0)
    shared = generator.normal(size=(500, 1))
    left, right = (
        np.hstack([shared, 9 * generator.normal(size=(500, 3))]) @ generator.normal(size=(4, cells))
        for cells in (20, 30)
    )
    result = gpupca.cca(left, right)
    assert result.modes == 4 and result.correlations[0] > 0.9999 and result.correlations[1] < 0.2
    assert abs(np.corrcoef(result.left_series[:, 0], shared[:, 0])[0, 1]) > 0.9999


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_a_lagged_prediction_has_the_later_dates_and_the_right_units(calendar):
    left = climate(60, 3, 3, "f8", land=False)
    right = (1000 + 3 * left.shift(time=2))[2:].rename("slp").assign_attrs(units="hPa")
    left, right = (field.convert_calendar(calendar) for field in (left, right))
    result = gpupca.cca(left[:40], gpupca.open_field(right).standardize(), 9, 9, lag=2)
    predicted = result.predict(left[40:58])
    assert (predicted.time.values == right.time.values[40:]).all() and predicted.units == "hPa"
    np.testing.assert_allclose(predicted, right[40:], 1e-9)
    np.testing.assert_allclose(result.predict(left[50]), right[50], 1e-9)


def test_fields_with_gaps_are_filled():
    left, right = oracles.wave(200, 30, noise=0.01), oracles.wave(200, 20, noise=0.01, seed=1)
    left[np.random.default_rng(0).random(left.shape) < 0.2] = np.nan
    result = gpupca.cca(left, right, 2, 2)
    assert "als" in result.run.solver and (result.correlations > 0.999).all()
    assert abs(result.predict(left) - right).max() < 0.06


def test_refuses_so_many_pcs_that_anything_correlates():
    with pytest.raises(InputError, match="pca_modes must be at most 14"):
        gpupca.cca(climate(30), climate(30, seed=1), pca_modes=20)
    with pytest.raises(InputError, match="6 modes were asked for, and pca_modes allows 5"):
        gpupca.cca(climate(), climate(), 6, 5)


def test_agrees_with_xeofs():
    xeofs = pytest.importorskip("xeofs")
    left, right = climate(90, 3, 4, "f8", land=False), climate(90, 2, 5, "f8", 1, land=False)
    peer = xeofs.cross.CCA(4, use_pca=False, solver="full").fit(left, right, "time")
    result = gpupca.cca(left, right, 4, 12)
    ours, theirs = result.left_series.values.T, peer.scores()[0].transpose("mode", ...).values
    np.testing.assert_allclose(oracles.likeness(ours, theirs), 1, 1e-8)
    expected = np.corrcoef(*(s.transpose("mode", ...) for s in peer.scores())).diagonal(4)
    np.testing.assert_allclose(result.correlations, expected, 1e-8)


@pytest.mark.parametrize(("samples", "pcs"), [(12, 2), (45, 5), (100, 10), (400, 20)])
def test_the_default_pcs_of_unrelated_fields_do_not_correlate_well(samples, pcs):
    draws = np.random.default_rng(0).normal(size=(8, 2, samples, 60))
    results = [gpupca.cca(left, right) for left, right in draws]
    assert results[0].summary()["pca_modes"] == [pcs, pcs]
    assert np.mean([result.correlations[0] for result in results]) < 0.62


def test_the_default_pcs_follow_the_paired_samples_and_the_modes():
    left, right = np.random.default_rng(0).normal(size=(2, 45, 60))
    assert gpupca.cca(left, right, lag=20).summary()["pca_modes"] == [3, 3]
    assert gpupca.cca(left, right, modes=7).summary()["pca_modes"] == [7, 7]
    assert gpupca.rda(left, right).summary()["pca_modes"] == [5, 20]
