import doctest
import importlib

import numpy as np
import pytest
import scipy.linalg
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import gpupca
from gpupca.errors import InputError
from tests.helpers import climate, coslat, write_netcdf

OPTIONS = {"lfca": {"cutoff": 12}, "opa": {"max_lag": 4}, "rda": {"modes": 2, "lag": 1}}


def red_field(times, cells, seed=0):
    """Mixed sources of different memory, with a trend."""
    generator = np.random.default_rng(seed)
    memories = np.linspace(0.95, 0, cells)
    sources = [lfilter([1], [1, -memory], generator.normal(size=times)) for memory in memories]
    sources[0] += np.linspace(0, 6, times)
    return np.transpose(sources) @ generator.normal(size=(cells, cells))


def leading(records, count):
    """Each member's scores on the pooled EOFs."""
    mean = np.vstack(records).mean(axis=0)
    eofs = np.linalg.svd(np.vstack(records) - mean, full_matrices=False)[2][:count]
    return [(own - mean) @ eofs.T for own in records]


def published_low_pass(series, cutoff, reach):
    """Three copies end to end, the outer ones reversed, filtered in the frequency domain."""
    time = np.arange(len(series))
    trend = np.polyval(np.polyfit(time, series, 1), time)
    tripled = np.r_[(series - trend)[::-1], series - trend, (series - trend)[::-1]]
    k = np.arange(1, reach + 1)
    weights = np.sin(2 * np.pi * k / cutoff) * np.sin(np.pi * k / reach) * reach / (np.pi * k) ** 2
    waves = np.cos(2 * np.pi * np.outer(np.fft.rfftfreq(len(tripled)), k))
    response = 2 / cutoff + 2 * waves @ weights
    return trend + np.fft.irfft(np.fft.rfft(tripled) * response, len(tripled))[time + len(time)]


def lfca_oracle(records, cutoff, count, reach=100):
    pcs = leading(records, count)
    slow = [np.apply_along_axis(published_low_pass, 0, own, cutoff, reach) for own in pcs]
    ratios, vectors = scipy.linalg.eigh(np.cov(np.vstack(slow).T), np.cov(np.vstack(pcs).T))
    return ratios[::-1], np.vstack(pcs) @ vectors[:, ::-1]


def assert_same_up_to_sign(ours, theirs, tolerance=1e-6):
    ours, theirs = (np.asarray(own) / np.linalg.norm(own, axis=0) for own in (ours, theirs))
    np.testing.assert_allclose(abs((ours * theirs).sum(axis=0)), 1, atol=tolerance)


def ensemble(records):
    """Members that may differ in length."""
    members = [xr.DataArray(own, {"time": np.arange(len(own))}, ["time", "x"]) for own in records]
    return xr.concat(members, "member", join="outer")


def fit(method, field, **more):
    fields = [field] * (1 + (method == "rda"))
    return getattr(gpupca, method)(*fields, **OPTIONS[method] | {"pca_modes": 4} | more)


@pytest.mark.parametrize(("cutoff", "reach"), [(30.5, 100), (120, 100), (240, 200)])
def test_lfca_is_the_published_method(cutoff, reach):
    values = red_field(500, 12)
    result = gpupca.lfca(values, cutoff, 6)
    ratios, series = lfca_oracle([values], cutoff, 6, reach)
    np.testing.assert_allclose(result.ratios, ratios, 1e-6)
    assert_same_up_to_sign(result.pcs, series)
    np.testing.assert_allclose(np.cov(result.pcs.T), np.eye(6), atol=1e-9)
    covariances = result.pcs.values.T @ (values - values.mean(axis=0)) / 499
    np.testing.assert_allclose(result.eofs, covariances, atol=1e-4)
    shares = (covariances**2).sum(axis=1) / values.var(axis=0, ddof=1).sum()
    np.testing.assert_allclose(result.variance_fraction, shares, 1e-5)


def test_lfca_of_a_weighted_float32_field_with_land(split, device):
    field = climate(150, 5, 6)
    values = (field.astype(float) * coslat(field)).values.reshape(150, -1)
    ratios, _ = lfca_oracle([values[:, ~np.isnan(values[0])]], 24, 4)
    np.testing.assert_allclose(gpupca.lfca(field, 24, 4).ratios, ratios, atol=1e-4)


@pytest.mark.parametrize("lengths", [(150, 150, 150), (150, 110, 130)])
def test_members_are_pooled_and_never_joined(lengths):
    records = [red_field(times, 6, seed) + seed for seed, times in enumerate(lengths)]
    slow = gpupca.lfca(ensemble(records), 20, 4)
    np.testing.assert_allclose(slow.ratios, lfca_oracle(records, 20, 4)[0].clip(max=1), 1e-6)
    assert slow.pcs.dims == ("time", "member", "mode")

    pcs, lagged = leading(records, 4), []
    for lag in range(6):
        pairs = [(own[t], own[t + lag]) for own in pcs for t in range(len(own) - lag)]
        lagged.append(sum(np.outer(*pair) for pair in pairs) / (len(pairs) - 1))
    total = sum(lagged) - (lagged[0] + lagged[-1]) / 2
    times = scipy.linalg.eigvalsh((total + total.T) / 2, lagged[0])[::-1]
    np.testing.assert_allclose(gpupca.opa(ensemble(records), 5, 4).decorrelation_times, times, 1e-6)


def test_opa_agrees_with_xeofs():
    xeofs = pytest.importorskip("xeofs")
    field = xr.DataArray(red_field(400, 12), {"time": range(400), "x": range(12)})
    peer = xeofs.single.OPA(n_modes=4, tau_max=8, n_pca_modes=6, solver="full").fit(field, "time")
    result = gpupca.opa(field, 8, 6)
    np.testing.assert_allclose(result.decorrelation_times[:4], peer.decorrelation_time(), 1e-6)
    assert_same_up_to_sign(result.pcs[:, :4], peer.scores().transpose("time", "mode"))
    assert_same_up_to_sign(result.eofs[:4].T, peer.components().transpose("x", "mode"))


def test_rda_agrees_with_xeofs():
    xeofs = pytest.importorskip("xeofs")
    values = red_field(200, 20)
    left, right = (
        xr.DataArray(own, {"time": range(200), "x": range(10)}) for own in np.hsplit(values, 2)
    )
    peer = xeofs.cross.RDA(3, n_pca_modes=[5, 8], pca_init_rank_reduction=1, solver="full")
    peer.fit(left, right, "time")
    result = gpupca.rda(left, right, 3, (5, 8))
    ours = result.left_series, result.right_series, result.left_patterns.T, result.right_patterns.T
    for own, theirs in zip(ours, (*peer.scores(), *peer.components()), strict=True):
        assert_same_up_to_sign(own, theirs.transpose(..., "mode"))
    np.testing.assert_allclose(result.correlations, peer.cross_correlation_coefficients(), 1e-2)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(1, 5), st.integers(1, 5), st.integers(1, 3), st.integers(0, 2))
def test_rda_is_reduced_rank_regression(causes, effects, members, lag):
    values = red_field(40 * members, causes + effects).reshape(40, members, -1)
    field = xr.DataArray(values, {"time": range(40)}, ["time", "member", "x"])
    modes = min(causes, effects, 2)
    result = gpupca.rda(field[..., :causes], field[..., causes:], modes, 20, lag=lag)
    x, y = values[: 40 - lag, :, :causes].reshape(-1, causes), values[lag:, :, causes:]
    x, mean = x - x.mean(axis=0), y.mean(axis=(0, 1))
    y = y.reshape(-1, effects) - mean
    u, s, vt = np.linalg.svd(x @ np.linalg.lstsq(x, y)[0], full_matrices=False)
    np.testing.assert_allclose(result.redundancy, s[:modes] ** 2 / (y**2).sum(), 1e-6)
    predicted = result.predict(field[: 40 - lag, :, :causes]).values.reshape(-1, effects)
    np.testing.assert_allclose(predicted, (u * s)[:, :modes] @ vt[:modes] + mean, atol=1e-6)


@pytest.mark.parametrize("method", OPTIONS)
def test_commands_files_and_figures(method, tmp_path, cli):
    field = xr.concat([climate(40, 4, 5, land=False, seed=seed) for seed in (0, 1)], "member")
    source, saved = write_netcdf(tmp_path / "in.nc", field), tmp_path / "out.nc"
    words = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS[method].items()]
    inputs = [source] * (1 + (method == "rda"))
    assert cli(method, *inputs, *words, "--pca-modes", 4, "-o", saved)[0] == 0
    loaded, result = gpupca.load(saved), fit(method, field)
    number = result.NUMBERS[0]
    file, side = xr.load_dataset(saved), "left_" * (method == "rda")
    assert type(loaded) is type(result) and number in file
    assert (file[f"{side}patterns"].units, file[f"{side}series"].units) == ("K", "1")
    np.testing.assert_allclose(loaded.summary()[number], getattr(result, number), 1e-4)
    series = result.left_series if method == "rda" else result.pcs
    np.testing.assert_allclose(loaded.project(field)[: len(series)], series, atol=1e-3)
    if method != "rda":
        xr.testing.assert_allclose(loaded.reconstruct(), gpupca.eof(field, 4).reconstruct())
    assert cli("reconstruct", saved, "-o", tmp_path / "back.nc")[0] == 0
    assert cli("plot", saved, "--modes", 1, "--dpi", 30, "-o", tmp_path / "a.png")[0] == 0


@pytest.mark.parametrize("method", ["lfca", "opa"])
def test_broken_records_are_refused(method):
    field = climate(60, 3, 4)
    with pytest.raises(InputError, match="evenly spaced"):
        fit(method, field.drop_isel(time=10))
    with pytest.raises(InputError, match="every value is missing at 1981-01-01"):
        fit(method, field.where(field.time != field.time[12]))
    with pytest.raises(InputError, match="5 times, too few"):
        fit(method, field[:5])
    assert fit(method, field, pca_modes=1).modes == 1


@pytest.mark.parametrize("method", OPTIONS)
def test_bad_options_are_named(method):
    for name in (*OPTIONS[method], "pca_modes"):
        for bad in (-1.5, "3", True):
            with pytest.raises(InputError, match=name):
                fit(method, climate(30, 3, 4), **{name: bad})


def test_rda_refuses_a_fit_that_any_target_would_give():
    with pytest.raises(InputError, match="pca_modes must be at most 10"):
        gpupca.rda(climate(12), climate(12, seed=1), 2, 20)


@pytest.mark.parametrize("method", OPTIONS)
def test_docstring_examples(method):
    outcome = doctest.testmod(importlib.import_module(f"gpupca.analysis.relatives.{method}"))
    assert outcome.attempted and not outcome.failed
