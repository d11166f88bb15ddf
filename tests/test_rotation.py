import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca import GpupcaError
from gpupca.backend import CPU, select_device
from gpupca.solvers import rotation
from tests.helpers import climate, matrix_with


@pytest.fixture(scope="module")
def field():
    return climate(80, dtype="f8")


@pytest.fixture(scope="module")
def fit(field):
    return gpupca.eof(field, 6)


def criterion(loadings, centring):
    squares = abs(loadings) ** 2 / (abs(loadings) ** 2).sum(axis=1, keepdims=True)
    return ((squares - centring * squares.mean(axis=0)) ** 2).sum()


@pytest.mark.parametrize(("method", "power"), [("varimax", 1), ("promax", 4)])
def test_agrees_with_xeofs(field, method, power, device):
    xeofs = pytest.importorskip("xeofs")
    model = xeofs.single.EOF(6, use_coslat=True, solver="full").fit(field, "time")
    theirs = xeofs.single.EOFRotator(5, power=power, rtol=1e-14).fit(model)
    ours = gpupca.rotate(gpupca.eof(field, 6), 5, method)
    signs = np.sign((ours.eofs * theirs.components()).sum(["lat", "lon"]))
    np.testing.assert_allclose(ours.variance_fraction, theirs.explained_variance_ratio(), 1e-5)
    np.testing.assert_allclose(ours.eofs, theirs.components() * signs, atol=1e-5)
    np.testing.assert_allclose(ours.pcs, (theirs.scores() * signs).T, atol=1e-3)


@pytest.mark.parametrize("method", ["varimax", "quartimax"])
def test_agrees_with_statsmodels_without_normalisation(fit, method):
    factor_rotation = pytest.importorskip("statsmodels.multivariate.factor_rotation")
    loadings = fit.patterns[:3, fit.preparation.cells].T * fit.variances[:3] ** 0.5
    theirs = factor_rotation.rotate_factors(loadings, method, tol=1e-5)[0]
    ours = gpupca.rotate(fit, 3, method, normalize=False)
    np.testing.assert_allclose(ours.variances, np.sort((theirs**2).sum(axis=0))[::-1], 1e-4)


@given(
    st.integers(2, 60),
    st.integers(2, 7),
    st.sampled_from([float, complex]),
    st.sampled_from(["varimax", "quartimax"]),
    st.integers(0, 99),
)
def test_no_small_turn_improves_the_criterion(cells, modes, dtype, method, seed):
    cells = max(cells, modes)
    loadings = matrix_with(0.7 ** np.arange(modes), cells, modes, dtype, seed)
    turn = rotation.rotation_matrix(CPU, loadings, method)
    np.testing.assert_allclose(turn.conj().T @ turn, np.eye(modes), atol=1e-12)
    best = criterion(loadings @ turn, method == "varimax")
    for other in range(5):
        nudge = np.eye(modes) + 1e-3 * matrix_with(np.ones(modes), modes, modes, dtype, other)
        nearby = loadings @ turn @ np.linalg.qr(nudge)[0]
        assert criterion(nearby, method == "varimax") <= best + 1e-9


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_moments_and_plain_iteration_agree(dtype, device, monkeypatch):
    loadings = matrix_with([4, 3, 2, 1], 300, 4, dtype) ** 3 * 1e-12
    loadings[::7], loadings[1] = np.nan, 0
    chosen = select_device(device)
    monkeypatch.setattr(chosen, "span_bytes", 4000)
    found = rotation.rotation_matrix(chosen, chosen.put(loadings), "promax")
    monkeypatch.setattr(rotation, "MOST_MODES_FOR_MOMENTS", 0)
    kept = loadings[abs(loadings[:, 0]) > 0] * 1e12
    np.testing.assert_allclose(found, rotation.rotation_matrix(chosen, kept, "promax"), atol=1e-5)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("summed", [True, False])
def test_turning_pairs_reaches_the_same_optimum(dtype, summed, device, monkeypatch):
    simple = np.repeat(np.eye(5), 20, axis=0) + matrix_with(np.ones(5), 100, 5, dtype)
    loadings, chosen = simple @ matrix_with(np.ones(5), 5, 5, dtype), select_device(device)
    usual = rotation.rotation_matrix(chosen, loadings)
    monkeypatch.setattr(rotation, "MOST_ITERATIONS", 0)
    monkeypatch.setattr(rotation, "MOST_MODES_FOR_MOMENTS", 48 * summed)
    overlap = abs(usual.conj().T @ rotation.rotation_matrix(chosen, loadings))
    np.testing.assert_allclose(overlap.max(axis=0), 1, atol=1e-10)


@pytest.mark.parametrize("method", ["varimax", "quartimax"])
def test_steep_spectra_and_a_dominant_mean_converge(method):
    steep = matrix_with(0.4 ** np.arange(12), 30, 200)
    for fit in (gpupca.eof(steep, 10), gpupca.eof(climate(48, 6, 8), center=False)):
        loadings = fit.patterns[:, fit.preparation.cells].T * fit.variances**0.5
        turn = gpupca.rotate(fit, method=method).rotation
        for seed in range(5):
            nudge = np.linalg.qr(np.eye(10) + 1e-2 * matrix_with(np.ones(10), 10, 10, seed=seed))[0]
            found = [criterion(loadings @ t, method == "varimax") for t in (turn, turn @ nudge)]
            assert found[0] >= found[1]


def test_exactly_symmetric_modes_are_separated():
    left, right = np.repeat([[1.0, 0], [0, 1]], 10, axis=1)
    series = np.array([[2, 1], [-2, 1], [2, -1], [-2, -1]])
    rotated = gpupca.rotate(gpupca.eof(series @ [left + right, left - right], 2))
    np.testing.assert_allclose(np.sort(rotated.patterns)[:, [0, -1]], [[0.1, 0.3]] * 2)


@pytest.mark.parametrize("method", ["varimax", "quartimax", "promax"])
def test_a_rotated_result(field, fit, method, tmp_path):
    gpupca.rotate(fit, 4, method).save(tmp_path / "r.nc")
    rotated = gpupca.load(tmp_path / "r.nc")
    assert (np.diff(rotated.variances) < 0).all()
    assert (np.nanmax(rotated.patterns, axis=1) == np.nanmax(abs(rotated.patterns), axis=1)).all()
    np.testing.assert_allclose(rotated.pcs.var("time", ddof=1), rotated.explained_variance)
    np.testing.assert_allclose(np.corrcoef(rotated.scores.T), rotated.pc_correlation, atol=1e-8)
    assert np.allclose(rotated.pc_correlation, np.eye(4)) == (method != "promax")
    xr.testing.assert_allclose(rotated.reconstruct(), fit.reconstruct(4))
    xr.testing.assert_allclose(rotated.project(field[5:9]), rotated.pcs[5:9])
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "r.nc").eofs, rotated.eofs)
    xr.testing.assert_allclose(gpupca.rotate(rotated, 3).eofs, gpupca.rotate(fit, 3).eofs)


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({"modes": 10}, "fit again with more modes"),
        ({"modes": 1}, "at least 2"),
        ({"method": "oblimin"}, "one of"),
        ({"power": 3}, "setting of promax"),
        ({"method": "promax", "power": 0}, "from 1 to 20"),
        ({"gamma": 1}, "not 'gamma'"),
    ],
)
def test_mistakes(fit, how, words):
    with pytest.raises(GpupcaError, match=words):
        gpupca.rotate(fit, **how)


def test_modes_beyond_the_rank_are_left_out_or_refused():
    fit = gpupca.eof(matrix_with([3, 2, 1], 20, 9), 5)
    assert gpupca.rotate(fit).modes == 3
    with pytest.raises(GpupcaError, match="only the first 3"):
        gpupca.rotate(fit, 4)


def test_rotate_command(cli, field, fit, tmp_path):
    fit.save(tmp_path / "r.nc")
    field.to_netcdf(tmp_path / "f.nc")
    words = ["--modes", 3, "--method", "promax", "--power", 2]
    assert cli("rotate", tmp_path / "r.nc", "-o", tmp_path / "p.nc", *words)[0] == 0
    assert cli("project", tmp_path / "p.nc", tmp_path / "f.nc", "-o", tmp_path / "i.nc")[0] == 0
    assert cli("reconstruct", tmp_path / "p.nc", "-o", tmp_path / "x.nc")[0] == 0
    expected = gpupca.rotate(fit, 3, "promax", power=2)
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "i.nc").pcs, expected.pcs, atol=1e-8)
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "x.nc").sst, fit.reconstruct(3))
