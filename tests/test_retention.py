import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import gpupca
from gpupca import GpupcaError
from gpupca.analysis.interpretation import rule_n
from gpupca.analysis.interpretation.retention import decide
from gpupca.backend import select_device
from gpupca.solvers.noise import leading_noise
from tests.helpers import climate, coslat, matrix_with


def with_eigenvalues(values, samples=101, cells=None, modes=None):
    generator = np.random.default_rng(0)
    series = generator.normal(size=(samples, len(values)))
    series = np.linalg.qr(series - series.mean(axis=0))[0] * np.sqrt(samples - 1)
    patterns = np.linalg.qr(generator.normal(size=(cells or len(values), len(values))))[0]
    return gpupca.eof(series * np.sqrt(values) @ patterns.T, modes or len(values), solver="exact")


def red(generator, shape, memory):
    noise = generator.normal(size=(shape[0] + 50, shape[1]))
    return lfilter([1], [1, -memory], noise, axis=0)[50:]


def leading_fractions(values, count):
    squares = np.linalg.svd(values - values.mean(axis=0), compute_uv=False) ** 2
    return squares[:count] / squares.sum()


@pytest.mark.parametrize(
    ("rule", "settings", "modes"),
    [
        ("variance", {"fraction": 0.7}, 2),
        ("variance", {"fraction": 0.75}, 2),
        ("variance", {}, 4),
        ("variance", {"fraction": 1}, 6),
        ("kaiser", {}, 2),
        ("kaiser", {"threshold": 0.7}, 3),
        ("broken-stick", {}, 2),
        ("scree", {}, 2),
        ("north", {"effective_samples": 100}, 4),
        ("north", {"effective_samples": 100, "largest_group": 2}, 6),
        ("north", {"effective_samples": 8}, 0),
    ],
)
def test_rules_on_a_known_spectrum(rule, settings, modes):
    found = gpupca.retain(with_eigenvalues([48, 27, 12, 7, 3.1, 2.9]), rule, **settings)
    assert (found.modes, found.decided) == (modes, True)


def test_thresholds():
    fit = with_eigenvalues([50, 22, 20, 8])
    stick = gpupca.retain(fit, "broken-stick").thresholds
    np.testing.assert_allclose(stick, 100 * np.array([25, 13, 7, 3]) / 48)
    np.testing.assert_allclose(gpupca.retain(fit, "kaiser").thresholds, 25)
    north = gpupca.retain(fit, "north", effective_samples=50)
    np.testing.assert_allclose(north.errors, [10, 4.4, 4, 1.6])
    assert north.groups == [[1], [2, 3], [4]] and "2+3" in repr(north)
    wide = with_eigenvalues([50, 22, 20, 8], samples=5, cells=50)
    assert [gpupca.retain(wide, "kaiser", among=a).modes for a in ("cells", "modes")] == [4, 1]


@pytest.mark.parametrize("shape", [(40, 600), (600, 40)], ids=["wide", "tall"])
def test_the_broken_stick_keeps_the_signal_and_none_of_the_noise(shape):
    generator = np.random.default_rng(0)
    noise = generator.normal(size=shape)
    signal = generator.normal(size=(shape[0], 2)) @ generator.normal(size=(2, shape[1]))
    kept = [gpupca.retain(gpupca.eof(x), "broken-stick") for x in (noise, noise + signal)]
    assert [(found.modes, found.decided) for found in kept] == [(0, True), (2, True)]


def test_north_counts_fewer_samples_where_there_is_memory():
    fit = gpupca.eof(red(np.random.default_rng(0), (4000, 3), 0.8) * [4, 2, 1], 3)
    sizes = gpupca.retain(fit, "north").settings["effective_samples"]
    np.testing.assert_allclose(sizes, 4000 * 0.36 / 1.64, rtol=0.15)


@given(st.lists(st.floats(0.2, 0.999), min_size=3, max_size=25), st.integers(1, 12))
def test_a_truncated_result_agrees_with_the_whole_or_says_that_it_cannot(ratios, modes):
    whole = with_eigenvalues(np.cumprod(ratios) + 1e-4, samples=30)
    part = whole.truncated(min(modes, whole.modes))
    for rule in ("variance", "scree", "kaiser", "broken-stick", "north"):
        full, found = decide(whole, rule), decide(part, rule)
        assert full.decided
        assert found.modes == full.modes if found.decided else found.modes <= full.modes


def test_too_few_modes_warn():
    with pytest.warns(gpupca.UndecidedWarning, match="fit again with more than 2"):
        found = gpupca.retain(with_eigenvalues([5, 4, 3, 2, 1], modes=2), "variance")
    assert (found.modes, found.decided) == (2, False)


@pytest.mark.parametrize(
    ("short", "long"),
    [
        (np.ones(40), np.ones(700)),
        (np.ones(40), np.linspace(0, 1, 700)),
        (np.linspace(1, 0.05, 40) ** 2, np.ones(41)),
        (np.linspace(1, 0.05, 260) ** 2, np.ones(261)),
        (np.linspace(1, 0.05, 260) ** 2, 1 / np.arange(4, 604)),
    ],
)
def test_drawn_eigenvalues_are_those_of_whole_matrices(short, long, device):
    generator, draws = np.random.default_rng(0), 50
    found = leading_noise(select_device(device), lambda _: short[None], long, 4, draws, generator)
    scale = np.sqrt(np.outer(short, long))
    noises = (generator.normal(size=scale.shape) * scale for _ in range(draws))
    whole = np.array([np.linalg.eigvalsh(z @ z.T)[::-1][:4] for z in noises])
    assert (abs(found.mean(axis=0) - whole.mean(axis=0)) < 0.65 * whole.std(axis=0)).all()
    np.testing.assert_allclose(found.std(axis=0), whole.std(axis=0), rtol=0.45)


@pytest.mark.parametrize("reduced", [False, True])
@pytest.mark.parametrize("shape", [(40, 600), (600, 25)])
@pytest.mark.parametrize("noise", ["white", "red", "resampled"])
def test_rule_n_against_full_size_simulation(noise, shape, reduced, monkeypatch):
    for name in ("DIRECT_WORK", "SHUFFLED_WORK"):
        monkeypatch.setattr(rule_n, name, 0 if reduced else np.inf)
    generator, memory = np.random.default_rng(1), 0.6 * (noise == "red")
    data = generator.standard_t(5, shape) if noise == "resampled" else red(generator, shape, memory)
    fit = gpupca.eof(data, 3)
    found = decide(fit, "rule-n", noise=noise, data=data, draws=100, level=0.8)
    fields = (
        generator.permuted(data, axis=0) if noise == "resampled" else red(generator, shape, memory)
        for _ in range(100)
    )
    expected = np.quantile([leading_fractions(field, 3) for field in fields], 0.8, axis=0)
    np.testing.assert_allclose(found.thresholds / fit.total, expected, rtol=0.06)
    assert found.settings.get("autocorrelation", 0) == pytest.approx(memory, abs=0.03)


def test_only_the_right_noise_finds_the_planted_modes(device, monkeypatch):
    monkeypatch.setattr(rule_n, "SHUFFLED_WORK", 0)
    generator, planted = np.random.default_rng(2), matrix_with([110, 90], 80, 900)
    noises = {"red": red(generator, (80, 900), 0.6), "resampled": red(generator, (80, 900), 0)}
    noises["resampled"][range(10), range(10)] = 55
    for noise, values in noises.items():
        data = (planted + values).astype("f4")
        fit = gpupca.eof(data, 6)
        assert decide(fit, "rule-n", draws=40).modes > 3
        assert gpupca.retain(fit, "rule-n", noise=noise, data=data, draws=40).modes in (2, 3)


def test_ranks_are_drawn_until_the_rule_decides():
    data = matrix_with(np.full(40, 200), 310, 320) + red(np.random.default_rng(0), (310, 320), 0)
    found = gpupca.retain(
        gpupca.eof(data, 200), "rule-n", noise="red", autocorrelation=0.1, draws=20
    )
    assert found.modes == 40 and found.thresholds.count() == 128
    assert "NaN" not in json.dumps(found.summary())


def test_white_noise_goes_through_the_weights_and_steps():
    field, generator = climate(36, 18, 30, land=False), np.random.default_rng(0)
    fit = gpupca.eof(gpupca.open_field(field).anomalies(), 2)
    noises = generator.normal(size=(100, 3, 12, 18, 30)) * coslat(field).values[:, None]
    noises = (noises - noises.mean(axis=1, keepdims=True)).reshape(100, 36, -1)
    expected = np.quantile([leading_fractions(noise, 2) for noise in noises], 0.95, axis=0)
    np.testing.assert_allclose(decide(fit, "rule-n").thresholds / fit.total, expected, rtol=0.03)


def test_the_fitted_part_of_the_data_is_found_again(small_panels, device):
    field = climate(90)
    chosen = gpupca.open_field(field).select(lat=(-50, 50), time=("1981", None)).anomalies()
    chosen = chosen.select(time=(None, "1986"))
    complete = gpupca.eof(chosen, 60)
    how = {"noise": "red", "draws": 20}
    expected = decide(complete, "rule-n", **how).settings["autocorrelation"]
    found = decide(complete.truncated(3), "rule-n", data=field, **how)
    assert found.settings["autocorrelation"] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(GpupcaError, match="not the data"):
        decide(complete, "rule-n", data=field.copy(data=field.values[::-1]), **how)


@pytest.mark.parametrize(
    ("rule", "settings", "words"),
    [
        ("elbow", {}, "one of"),
        ("kaiser", {"fraction": 0.5}, "takes threshold"),
        ("variance", {"fraction": 90}, "at most 1"),
        ("rule-n", {"noise": "red"}, "data="),
        ("rule-n", {"noise": "resampled"}, "data="),
        ("rule-n", {"autocorrelation": 0.5}, "red noise"),
        ("rule-n", {"level": 0.999}, "too few"),
    ],
)
def test_mistakes(rule, settings, words):
    with pytest.raises(GpupcaError, match=words):
        gpupca.retain(with_eigenvalues([5, 4, 3, 2, 1], modes=2), rule, **settings)


def test_retain_command(cli, tmp_path):
    field = climate(60, dtype="f8")
    field.to_netcdf(tmp_path / "f.nc")
    fit = gpupca.eof(field, 4)
    fit.save(tmp_path / "r.nc")
    status, out, _ = cli("retain", tmp_path / "r.nc", "--draws", 20)
    assert status == 0 and "4+" in out and "more modes are needed" in out and "--data" in out
    _, out, _ = cli(
        "retain", tmp_path / "r.nc", "--data", tmp_path / "f.nc", "--draws", 20, "--json"
    )
    rules = json.loads(out)["rules"]
    assert len(rules) == 9 and rules["north"]["groups"] == decide(fit, "north").groups
    gpupca.rotate(fit).save(tmp_path / "v.nc")
    status, _, error = cli("retain", tmp_path / "v.nc")
    assert status == 1 and "result of eof that was rotated" in error
