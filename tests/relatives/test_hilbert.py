import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca.analysis.relatives.hilbert import DEFAULT_PADDING
from gpupca.errors import InputError
from tests.helpers import climate, matrix_with
from tests.relatives import oracles


def check(result, field, padding=DEFAULT_PADDING, tolerance=1e-5):
    values, valid = oracles.prepared(field)
    oracles.assert_eofs(result, oracles.analytic(values, padding), valid, tolerance)


@pytest.mark.parametrize("solver", ["exact", "randomized"])
@pytest.mark.parametrize("lons", [6, 30])
def test_matches_the_svd_of_the_analytic_signal(device, small_panels, solver, lons):
    field = climate(150, 12, lons)
    result = gpupca.hilbert_eof(field, 5, solver=solver)
    assert result.eofs.dtype == np.complex64 and result.run.solver == solver
    check(result, field)


@given(st.integers(3, 40), st.integers(1, 9), st.sampled_from([None, 0.5, 7.0]))
def test_any_small_shape(times, cells, padding):
    values = np.random.default_rng(times).normal(size=(times, cells)).cumsum(axis=0)
    check(gpupca.hilbert_eof(values, padding=padding), values, padding, 1e-9)


@pytest.mark.parametrize("solver", ["exact", "randomized"])
@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
def test_steep_spectrum_in_float32(small_panels, solver, size):
    values = (size * matrix_with(np.geomspace(1, 1e-4, 12), 120, 300)).astype("f4")
    check(gpupca.hilbert_eof(values, 10, solver=solver), values)


def test_total_variance_of_a_long_record_without_a_gram_matrix():
    values = matrix_with(np.geomspace(1, 0.01, 5), 2500, 200).cumsum(axis=0)
    result = gpupca.hilbert_eof(values, 1, solver="randomized")
    signal = oracles.analytic(values - values.mean(axis=0), DEFAULT_PADDING)
    np.testing.assert_allclose(result.total_variance, (abs(signal) ** 2).sum() / 2499, 1e-9)


def test_a_travelling_wave_is_one_mode_with_even_amplitude_and_steady_phase():
    result = gpupca.hilbert_eof(oracles.wave(250), 2)
    assert result.variance_fraction[0] > 0.97
    np.testing.assert_allclose(result.spatial_amplitude[0], 24**-0.5, 0.05)
    in_space = np.diff(np.unwrap(result.spatial_phase[0]))
    in_time = np.diff(np.unwrap(result.temporal_phase[:, 0]))
    np.testing.assert_allclose(in_space, -2 * np.pi / 24, atol=0.04)
    np.testing.assert_allclose(np.median(in_time), 2 * np.pi / 12, 0.02)
    np.testing.assert_allclose(result.temporal_amplitude[10:-10, 0], 24**0.5, 0.1)


def test_padding_keeps_the_two_ends_from_disturbing_each_other():
    time = np.arange(200)[:, None]
    truth = np.exp(time / 60) * np.exp(1j * (time * 2 * np.pi / 13 - np.arange(10)))

    def error_at_the_start(padding):
        result = gpupca.hilbert_eof(truth.real, 2, padding=padding)
        signal = result.pcs.values @ result.eofs.values
        return abs(signal - truth)[:5].mean()

    assert error_at_the_start(DEFAULT_PADDING) < 0.5 * error_at_the_start(None)


def test_project_and_reconstruct(device):
    field = climate(40, 3, 4, "f8")
    result = gpupca.hilbert_eof(gpupca.open_field(field).anomalies(), 0.99999999)
    np.testing.assert_allclose(result.project(field), result.pcs, atol=1e-9)
    np.testing.assert_allclose(result.reconstruct(), field, atol=1e-8)
    with pytest.raises(InputError, match="missing at 1980-04-01"):
        result.project(field.where(field.time != field.time[3]))


@pytest.mark.parametrize("solver", ["exact", "randomized"])
def test_members_are_transformed_one_by_one(solver):
    members = [climate(30, 14, 15, "f8", seed, land=False) for seed in (1, 2)]
    field = xr.concat(members, "member").assign_coords(member=[1, 2])
    result = gpupca.hilbert_eof(gpupca.open_field(field).weighted("none"), 3, solver=solver)
    values = (field - field.mean(["time", "member"])).values.reshape(2, 30, -1)
    signals = [own + 1j * oracles.analytic(own, DEFAULT_PADDING).imag for own in values]
    oracles.assert_eofs(result, np.stack(signals, axis=1).reshape(60, -1), None)


@pytest.mark.parametrize("method", ["varimax", "promax"])
def test_rotation_separates_two_regional_waves(device, method):
    values = np.zeros((300, 40))
    values[:, :20], values[:, 20:] = oracles.wave(300, 20, 12), oracles.wave(300, 20, 12.3, seed=1)
    result = gpupca.hilbert_eof(values, 3)
    rotated = gpupca.rotate(result, 2, method)

    def local(found):
        return (found.spatial_amplitude.values[:2] ** 2).reshape(2, 2, 20).sum(axis=2).max(axis=1)

    assert (local(result) < 0.8).all() and (local(rotated) > 0.93).all()
    assert type(rotated) is type(result) and rotated.eigenvalues[0] >= rotated.eigenvalues[1]
    np.testing.assert_allclose(rotated.reconstruct(), result.reconstruct(2), atol=1e-9)
    np.testing.assert_allclose(rotated.project(values), rotated.pcs, atol=1e-9)
    with pytest.raises(InputError, match="mode 4 was asked for"):
        gpupca.rotate(result, 4)
    with pytest.raises(InputError, match="rotated already"):
        gpupca.rotate(rotated)


def test_agrees_with_xeofs():
    xeofs = pytest.importorskip("xeofs")
    field = climate(80, dtype="f8")
    peer = xeofs.single.HilbertEOF(4, use_coslat=True, solver="full").fit(field, "time")
    result = gpupca.hilbert_eof(field, 4, padding=0.2 * 80, solver="exact")
    np.testing.assert_allclose(result.eigenvalues, peer.explained_variance(), 1e-9)
    np.testing.assert_allclose(result.variance_fraction, peer.explained_variance_ratio(), 1e-9)
    np.testing.assert_allclose(result.spatial_amplitude, peer.components_amplitude(), atol=1e-8)
    turned = xeofs.single.HilbertEOFRotator(4, rtol=1e-13, max_iter=9999).fit(peer)
    np.testing.assert_allclose(gpupca.rotate(result).eigenvalues, turned.explained_variance(), 1e-3)
