import tracemalloc

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca.errors import InputError
from tests.helpers import climate, matrix_with
from tests.relatives import oracles


def check(result, field, lags, step=1, tolerance=1e-5):
    values, valid = oracles.prepared(field)
    matrix = oracles.lagged(values, lags, step)
    oracles.assert_eofs(result, matrix - matrix.mean(axis=0), valid, tolerance)


@pytest.mark.parametrize("solver", ["exact", "randomized"])
def test_matches_the_svd_of_the_lagged_matrix(device, small_panels, solver):
    field = climate(90)
    result = gpupca.extended_eof(field, 4, 3, modes=6, solver=solver)
    assert result.eofs.dims == ("mode", "lag", "lat", "lon")
    assert result.eofs.lag.values.tolist() == [0, 3, 6, 9]
    assert (result.pcs.time == field.time[:81]).all() and result.run.solver == solver
    check(result, field, 4, 3)


@given(st.integers(8, 40), st.integers(1, 9), st.integers(1, 4), st.integers(1, 2))
def test_any_small_shape(times, cells, lags, step):
    values = np.random.default_rng(times).normal(size=(times, cells)).cumsum(axis=0)
    check(gpupca.extended_eof(values, lags, step), values, lags, step, 1e-9)


@pytest.mark.parametrize("solver", ["exact", "randomized"])
@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
def test_steep_spectrum_in_float32(small_panels, solver, size):
    values = (size * matrix_with(np.geomspace(1, 1e-4, 8), 120, 300)).astype("f4")
    check(gpupca.extended_eof(values, 2, modes=12, solver=solver), values, 2)


def test_a_travelling_wave_is_one_pair_that_moves_with_the_lag():
    result = gpupca.extended_eof(oracles.wave(), lags=6, modes=3)
    assert result.variance_fraction[:2].sum() > 0.97 and result.variance_fraction[2] < 0.005
    film = result.eofs[0].values
    assert oracles.likeness(film[1:], np.roll(film[:-1], 2, axis=1)).min() > 0.99


def test_one_lag_is_eof():
    field = climate()
    ours, plain = gpupca.extended_eof(field, 1, modes=0.9), gpupca.eof(field, 0.9)
    np.testing.assert_allclose(ours.eofs[:, 0], plain.eofs, atol=1e-5)


def test_project_and_reconstruct(device):
    field = climate(40, 4, 5, "f8")
    result = gpupca.extended_eof(gpupca.open_field(field).detrend(), 3, 2, modes=35)
    np.testing.assert_allclose(result.project(field), result.pcs, atol=1e-9)
    np.testing.assert_allclose(result.reconstruct(), field, atol=1e-8)
    holed = field[10:].where(field.time[10:] != field.time[20])
    expected = result.pcs[10:].values.copy()
    expected[[6, 8, 10]] = np.nan
    np.testing.assert_allclose(result.project(holed), expected, atol=1e-9)
    with pytest.raises(InputError, match="has 4 times, and one window spans 5"):
        result.project(field[:4])


def test_windows_stay_within_each_member():
    members = [climate(30, 3, 4, "f8", seed, land=False) for seed in (1, 2)]
    field = xr.concat(members, "member").assign_coords(member=[1, 2])
    result = gpupca.extended_eof(gpupca.open_field(field).weighted("none"), 3, modes=4)
    stacked = np.stack([oracles.lagged(m.values.reshape(30, -1), 3) for m in members], axis=1)
    matrix = stacked.reshape(56, -1)
    oracles.assert_eofs(result, matrix - matrix.mean(axis=0), None)
    np.testing.assert_allclose(result.project(field), result.pcs, atol=1e-9)


def test_memory_does_not_grow_with_lags_times_data(small_panels):
    values = np.random.default_rng(0).normal(size=(400, 1500)).astype("f4")
    values += 5 * oracles.wave(400, 1500, noise=0)
    peaks = []
    for lags in (2, 2, 20):
        tracemalloc.start()
        with gpupca.options(device="cpu", threads=1):
            gpupca.extended_eof(values, lags, modes=2, solver="randomized")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.1 * 18 * values.nbytes


def test_agrees_with_xeofs():
    xeofs = pytest.importorskip("xeofs")
    field = climate(80, dtype="f8")
    peer = xeofs.single.ExtendedEOF(4, tau=2, embedding=5, use_coslat=True, solver="full")
    peer.fit(field, "time")
    result = gpupca.extended_eof(field, 5, 2, modes=4)
    np.testing.assert_allclose(result.eigenvalues, peer.explained_variance(), 1e-9)
    np.testing.assert_allclose(result.variance_fraction, peer.explained_variance_ratio(), 1e-9)
    theirs = peer.components().transpose("mode", "embedding", "lat", "lon")
    np.testing.assert_allclose(abs(result.eofs.values), abs(theirs.values), atol=1e-8)


def test_refusals():
    with pytest.raises(InputError, match="has 60 times, and needs more than the 61 of one window"):
        gpupca.extended_eof(climate(), 21, 3)
    with pytest.raises(InputError, match="has its own 'lag'"):
        gpupca.extended_eof(climate().rename(lon="lag"), 3)
    with pytest.raises(InputError, match="59 modes were asked for"):
        gpupca.extended_eof(climate(), 3, modes=59)
