import json

import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

import gpupca
from gpupca import GpupcaError
from tests.helpers import climate, oracle


def persistent(memory, times=300, cells=40):
    generator = np.random.default_rng(0)
    series = lfilter([1], [1, -memory], generator.normal(size=(times, cells)), axis=0)
    return series / np.arange(1, cells + 1) @ np.linalg.qr(generator.normal(size=(cells, cells)))[0]


@pytest.mark.parametrize("fitted", [6, 40])
def test_intervals_match_refits_of_resampled_data(fitted, device):
    data, generator = persistent(0.5), np.random.default_rng(1)
    found = gpupca.bootstrap(gpupca.eof(data, fitted), 3, block=10, draws=400)
    values, patterns = [], []
    for starts in generator.integers(300, size=(400, 30, 1)):
        own = oracle(data[(starts + np.arange(10)).ravel() % 300])
        values.append(own[0][:3])
        patterns.append(own[1][:3] * np.sign((own[1][:3] * found.patterns).sum(axis=1))[:, None])
    np.testing.assert_allclose(found.replicates.std(axis=0), np.std(values, axis=0), rtol=0.15)
    errors = np.sqrt(((patterns - found.patterns) ** 2).mean(axis=0))
    assert abs(np.median(found.errors / errors, axis=1) - 1).max() < 0.15
    assert np.quantile(abs(found.errors / errors - 1), 0.9) < 0.25


def test_memory_widens_the_intervals():
    fit = gpupca.eof(persistent(0.8, 2000), 4)
    blocks, single = gpupca.bootstrap(fit, draws=200), gpupca.bootstrap(fit, draws=200, block=1)
    theory = fit.variances * np.sqrt(2 / 2000 * 1.64 / 0.36)
    np.testing.assert_allclose(blocks.replicates.std(axis=0), theory, rtol=0.3)
    assert (single.replicates.std(axis=0) < 0.65 * theory).all()


def test_bootstrap_command(cli, tmp_path):
    field = climate(60)
    field[7] = np.nan
    fit = gpupca.eof(field, 4)
    fit.save(tmp_path / "r.nc")
    assert cli("bootstrap", tmp_path / "r.nc", "-o", tmp_path / "b.nc", "--draws", 50)[0] == 0
    loaded, expected = gpupca.load(tmp_path / "b.nc"), gpupca.bootstrap(fit, draws=50)
    xr.testing.assert_allclose(loaded.eof_interval, expected.eof_interval)
    untimed = {"seconds": None, "phases": None}
    assert loaded.summary() | untimed == expected.summary() | untimed
    assert loaded.eof_error.isnull().equals(fit.eofs.isnull())
    lower, upper = loaded.eigenvalue_interval
    assert ((lower < fit.eigenvalues) & (fit.eigenvalues < upper)).all()
    for words, message in ((["--modes", 5], "fit again"), (["--block", 50], "at most 29")):
        status, _, error = cli("bootstrap", tmp_path / "r.nc", *words)
        assert status == 1 and message in error


def test_congruence_on_the_cells_that_two_domains_share():
    field = climate(80, dtype="f8")
    part = (
        field[:40].sel(lat=slice(-40, 60)).isel(lat=slice(None, None, -1), lon=[13, 14, 15, 0, 1])
    )
    whole, other = gpupca.eof(field, 4), gpupca.eof(part, 3)
    ours = whole.eofs.sel(lat=part.lat, lon=part.lon).fillna(0).values.reshape(4, -1)
    theirs = np.nan_to_num(other.patterns)
    expected = ours @ theirs.T / np.linalg.norm(ours, axis=1, keepdims=True)
    found = gpupca.congruence(whole, other)
    np.testing.assert_allclose(found.matrix, expected, atol=1e-10)
    assert found.cells == part[0].notnull().sum() and sorted(found.matches) == [0, 1, 2, 3]
    np.testing.assert_allclose(gpupca.congruence(other, whole).matrix, expected.T, atol=1e-10)


def test_swapped_modes_are_matched_across_kinds_of_grid():
    field = climate(50, dtype="f8", land=False)
    fit = gpupca.eof(field, 3)
    cells = field.stack(cell=["lon", "lat"]).reset_index("cell")[:, ::-1]
    stations = gpupca.eof(
        gpupca.open_field(cells).weighted(np.cos(np.radians(cells.lat)) ** 0.5), 3
    )
    for pair in ((fit, stations), (stations, fit)):
        np.testing.assert_allclose(gpupca.congruence(*pair).coefficients, 1)
    swapped = gpupca.congruence(fit, -fit.regression_maps([3, 1, 2]))
    assert list(swapped.matches) == [2, 3, 1] and swapped.subspace == pytest.approx(1)
    assert gpupca.congruence(fit, gpupca.rotate(fit)).subspace == pytest.approx(1)


def test_buell_patterns_follow_the_domain_and_real_ones_do_not():
    generator, x = np.random.default_rng(0), np.arange(60.0)
    smooth = (
        generator.normal(size=(2000, 60)) @ np.linalg.cholesky(np.exp(-abs(x - x[:, None]) / 30)).T
    )
    fixed = generator.normal(size=(2000, 2)) * [3, 1] @ np.sin(np.outer([2, 4], x) * np.pi / 10)
    found = []
    for values in (smooth, fixed):
        field = xr.DataArray(values, {"x": x}, ["time", "x"])
        halves = gpupca.eof(field[:, :30], 2), gpupca.eof(field, 2)
        found.append(gpupca.congruence(*halves).coefficients[1])
    assert found[0] < 0.6 and found[1] > 0.99


def test_congruence_command(cli, tmp_path):
    field = climate(50, land=False)
    for name, part in {"a": field[:, :5], "b": field[:, 7:], "c": field[20:]}.items():
        gpupca.eof(part, 2).save(tmp_path / f"{name}.nc")
    assert (
        json.loads(cli("congruence", tmp_path / "a.nc", tmp_path / "c.nc", "--json")[1])[
            "common_cells"
        ]
        == 80
    )
    status, _, error = cli("congruence", tmp_path / "a.nc", tmp_path / "b.nc")
    assert status == 1 and "no cell in common" in error
    with pytest.raises(GpupcaError, match="cannot be compared"):
        gpupca.congruence(gpupca.eof(field.values, 2), gpupca.eof(field.values[:, :5], 2))
