import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca.analysis.relatives import cross
from gpupca.errors import InputError
from tests.helpers import climate, matrix_with
from tests.relatives import oracles


def correlations(field, series):
    values, _ = oracles.prepared(field)
    return np.corrcoef(series.values.T, values.T)[: series.shape[1], series.shape[1] :]


def assert_maps(result, left, right):
    series = {"left": result.left_series, "right": result.right_series}
    for side, other, field in (("left", "right", left), ("right", "left", right)):
        valid = oracles.prepared(field)[1]
        for kind, whose in (("homogeneous", side), ("heterogeneous", other)):
            ours = oracles.flat(getattr(result, f"{side}_{kind}"), valid)
            np.testing.assert_allclose(ours, correlations(field, series[whose]), atol=2e-5)


@pytest.mark.parametrize(
    ("times", "left_lons", "right_lons"), [(60, 16, 9), (60, 9, 16), (200, 9, 5)]
)
def test_matches_the_svd_of_the_cross_covariance(
    device, small_panels, times, left_lons, right_lons
):
    left, right = climate(times, 12, left_lons), climate(times, 10, right_lons, seed=1)
    result = gpupca.mca(left, right, 6)
    assert result.run.solver == ("exact" if times == 60 else "randomized")
    oracles.assert_mca(result, left, right)
    assert_maps(result, left, right)
    patterns = np.nan_to_num(oracles.flat(result.left_patterns))
    assert (patterns.max(axis=1) > -patterns.min(axis=1)).all()


@pytest.mark.parametrize("size", [1, 1e25, 1e-25])
def test_a_cross_product_that_does_not_fit_is_streamed(device, small_panels, size, monkeypatch):
    left, right = climate(200, 12, 9) * size, climate(200, 10, 5, seed=1) * size
    formed = gpupca.mca(left, right, 6)
    monkeypatch.setattr(cross, "BUDGET_PARTS", 2**60)
    streamed = gpupca.mca(left, right, 6)
    assert formed.run.passes < streamed.run.passes
    oracles.assert_mca(formed, left, right)
    oracles.assert_mca(streamed, left, right)


@given(st.integers(3, 30), st.integers(1, 40), st.integers(1, 40))
def test_any_small_shape(times, ours, theirs):
    values = np.random.default_rng(times).normal(size=(times, ours + theirs))
    left, right = values[:, :ours], values[:, ours:]
    result = gpupca.mca(left, right)
    assert result.modes == min(10, times - 1, ours, theirs)
    oracles.assert_mca(result, left, right, 1e-7)


@pytest.mark.parametrize("times", [80, 400])
@pytest.mark.parametrize("sizes", [(1, 1), (1e25, 1e25), (1e-25, 1e-25), (1e-20, 1e20)])
@pytest.mark.parametrize("other", ["steep", "flat"])
def test_steep_spectra_in_float32(small_panels, times, sizes, other):
    steep = np.geomspace(1, 1e-4, 14)
    left = matrix_with(steep, times, 150)
    right = matrix_with(
        steep if other == "steep" else np.ones(70), times, 200, seed=other == "flat"
    )
    left, right = (sizes[0] * left).astype("f4"), (sizes[1] * right).astype("f4")
    oracles.assert_mca(gpupca.mca(left, right, 10), left, right)
    oracles.assert_mca(gpupca.mca(right[:, :100], left, 10), right[:, :100], left)


@pytest.mark.parametrize("local", [0, 30])
def test_single_precision_is_kept_only_where_it_suffices(device, small_panels, local):
    """Each field has a mode of its own, `local` times as strong as those that they share."""
    generator = np.random.default_rng(0)
    series = generator.normal(size=(60, 59))
    series = np.linalg.qr(series - series.mean(axis=0))[0]
    shared = series[:, 2:] * np.arange(1, 58) ** -0.5
    left, right = (
        np.column_stack([local * series[:, side], shared]) @ patterns.T
        for side, cells in enumerate((150, 200))
        for patterns in [np.linalg.qr(generator.normal(size=(cells, 58)))[0]]
    )
    left, right = left.astype("f4"), right.astype("f4")
    result = gpupca.mca(left, right, 4)
    assert (result.run.passes > 8) == (local > 0)
    oracles.assert_mca(result, left, right)


def test_finds_coupled_patterns_beside_stronger_local_ones():
    generator = np.random.default_rng(0)
    shared, own = generator.normal(size=(2000, 1)), generator.normal(size=(2, 2000, 1))
    maps = [np.linalg.qr(generator.normal(size=(cells, 2)))[0].T for cells in (30, 50)]
    left, right = (
        shared * m[0] + 1.5 * o * m[1] + 0.1 * generator.normal(size=(2000, m.shape[1]))
        for m, o in zip(maps, own, strict=True)
    )
    result = gpupca.mca(left, right, 3)
    assert oracles.likeness(result.left_patterns.values[:1], maps[0][:1]) > 0.99
    assert oracles.likeness(result.right_patterns.values[:1], maps[1][:1]) > 0.99
    assert result.squared_covariance_fraction[0] > 0.98 and result.correlations[0] > 0.98
    assert gpupca.mca(left, right, 0.9).modes == 1


@pytest.mark.parametrize("times", [20, 200])
def test_modes_beyond_the_rank(times):
    left, right = matrix_with([3, 1], times, 30), matrix_with([2, 1, 1], times, 40, seed=1)
    assert gpupca.mca(left, right).modes == 2
    result = gpupca.mca(left, right, 4)
    oracles.assert_mca(result, left, right)
    assert (result.singular_values[2:] == 0).all()
    with pytest.raises(InputError, match="31 modes were asked for"):
        gpupca.mca(left, right, 31)


def test_project_and_reconstruct(device):
    left, right = climate(30, 3, 4, "f8"), climate(30, 3, 4, "f8", 1).rename("rain")
    right = (right.fillna(1) + left * 0).rename("rain")
    result = gpupca.mca(left, gpupca.open_field(right).standardize(), int(left[0].count()))
    np.testing.assert_allclose(result.project(left), result.left_series, atol=1e-9)
    np.testing.assert_allclose(result.project(right), result.right_series, atol=1e-9)
    np.testing.assert_allclose(
        result.project(right.values, "right"), result.right_series, atol=1e-9
    )
    np.testing.assert_allclose(result.reconstruct(), left, atol=1e-9)
    np.testing.assert_allclose(result.reconstruct(side="right"), right, atol=1e-9)


@pytest.mark.parametrize("method", ["varimax", "promax"])
def test_rotation_keeps_the_cross_covariance_and_updates_the_maps(device, method):
    left, right = climate(50, dtype="f8"), climate(50, 6, 7, "f8", 1)
    result = gpupca.mca(left, right, 6)
    rotated = gpupca.rotate(result, 4, method)
    assert type(rotated) is type(result) and (np.diff(rotated.singular_values) < 0).all()
    covariances = (rotated.left_series * rotated.right_series).sum("time") / 49
    np.testing.assert_allclose(rotated.singular_values, covariances, 1e-7)
    assert_maps(rotated, left, right)
    for side, field in (("left", left), ("right", right)):
        np.testing.assert_allclose(rotated.reconstruct(None, side), result.reconstruct(4, side))
        series = getattr(rotated, f"{side}_series")
        np.testing.assert_allclose(rotated.project(field, side), series, atol=1e-9)


def test_agrees_with_xeofs():
    xeofs = pytest.importorskip("xeofs")
    left, right = climate(50, dtype="f8"), climate(50, 6, 7, "f8", 1)
    peer = xeofs.cross.MCA(4, use_coslat=True, use_pca=False, solver="full").fit(
        left, right, "time"
    )
    result = gpupca.mca(left, right, 4)
    np.testing.assert_allclose(result.singular_values, peer.data["singular_values"], 1e-9)
    shares = peer.squared_covariance_fraction()
    np.testing.assert_allclose(result.squared_covariance_fraction, shares, 1e-8)
    theirs = peer.heterogeneous_patterns()[0][0].transpose("mode", ...)
    np.testing.assert_allclose(abs(result.left_heterogeneous), abs(theirs), atol=1e-6)
    turned = xeofs.cross.MCARotator(4, rtol=1e-13, max_iter=9999).fit(peer)
    squares = gpupca.rotate(result).singular_values ** 2
    np.testing.assert_allclose(squares, turned.data["squared_covariance"], 1e-3)


@pytest.mark.parametrize("cells", [2, 50])
@pytest.mark.parametrize("exactly", [False, True])
def test_fields_without_covariance_are_refused(cells, exactly):
    angles = np.arange(40) * np.pi / 2
    series = (wave(angles).round(0 if exactly else 20) for wave in (np.sin, np.cos))
    with pytest.raises(InputError, match="no covariance at all"):
        gpupca.mca(*(np.outer(own, np.arange(cells) + 1) for own in series))
