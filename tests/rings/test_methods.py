import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import make_smoothing_spline
from scipy.optimize import curve_fit

from gpupca import GpupcaError, rings
from gpupca.rings.spline import smooth


def medians(method, **settings):
    stands = [rings.synthetic_stand(seed, **settings) for seed in range(50)]
    return pd.DataFrame(
        s.skill(rings.detrend(s.widths, method).chronology) for s in stands
    ).median()


@pytest.mark.parametrize(
    ("shape", "design"), [("exponential", "staggered"), ("hump", "living"), ("rising", "pithless")]
)
def test_pca_keeps_the_slow_climate(shape, design):
    pca, rcs = (medians(method, shape=shape, design=design) for method in ("pca", "rcs"))
    assert pca["low_correlation"] > 0.95
    assert 0.85 < pca["low_amplitude"] < 1.15
    assert pca["low_error"] <= rcs["low_error"]


def noiseless(trend=0.0):
    """Vigours that are uncorrelated with birth, as each birth year has a weak and a strong tree."""
    years, age = np.arange(500), np.arange(1, 201)
    climate = np.exp(trend * years + 0.2 * np.sin(years / 9))
    widths = {
        f"{birth}/{vigour}": pd.Series(vigour * (0.5 + 2 * np.exp(-age / 40)), birth + age - 1)
        for birth in range(0, 301, 20)
        for vigour in (0.8, 1.25)
    }
    return pd.DataFrame(widths).mul(climate, axis=0), climate


def test_most_of_a_steady_trend_goes_to_the_chronology():
    widths, climate = noiseless(trend=0.002)
    result = rings.detrend(widths)
    found = np.log(result.chronology["index"])
    kept = np.polyfit(widths.index, found, 1)[0]
    assert 0.001 < kept < 0.002
    assert np.corrcoef(found + (0.002 - kept) * widths.index, np.log(climate))[0, 1] > 0.99
    loadings = result.series["loading"].to_numpy()
    np.testing.assert_allclose(loadings[1::2] / loadings[::2], 1.25 / 0.8, rtol=0.04)


@pytest.mark.parametrize("method", ["pca", "rcs"])
def test_pith_offsets_align_the_ages(method):
    widths, climate = noiseless()
    offsets = {name: 1 + 30 * (i % 3) for i, name in enumerate(widths)}
    widths = widths.where(widths.notna().cumsum() >= pd.Series(offsets))
    known, unknown = (
        (rings.detrend(widths, method, pith_offsets=given).chronology["index"] / climate).std()
        for given in (offsets, None)
    )
    assert known < unknown
    result = rings.detrend(widths, method, pith_offsets=offsets)
    assert result.age_curve["depth"][[1, 31, 61, 200]].tolist() == [11, 22, 32, 32]


def test_the_plain_form_is_the_svd_without_its_first_term():
    random = np.random.default_rng(0)
    by_age = 5 + np.outer(np.linspace(3, 0, 80), random.uniform(0.5, 2, 9)) + random.random((80, 9))
    widths = pd.DataFrame({i: pd.Series(by_age[:, i], np.arange(80) + 7 * i) for i in range(9)})
    u, s, vh = np.linalg.svd(by_age - by_age.mean(axis=0))
    expected = (by_age - s[0] * np.outer(u[:, 0], vh[0])) / by_age.mean(axis=0)
    indices = rings.detrend(widths, "pca-plain", penalty=0).indices
    np.testing.assert_allclose(
        np.transpose([indices[i].dropna() for i in range(9)]), expected, 1e-5
    )
    damped = rings.detrend(widths, "pca-plain", penalty=0.5)
    assert (damped.indices.std() > indices.std()).all()


@pytest.mark.parametrize("method", rings.METHODS)
def test_order_units_and_device_do_not_matter(stand, method, device):
    before = stand.widths.copy()
    result = rings.detrend(stand.widths, method)
    other = rings.detrend(stand.widths.iloc[::-1, ::-1] * 1000, method)
    tolerance = 0.01 if method == "pca-plain" else 1e-5
    pd.testing.assert_frame_equal(other.indices[before.columns], result.indices, atol=tolerance)
    pd.testing.assert_frame_equal(stand.widths, before)
    assert result.chronology["depth"].equals(before.count(axis=1))


@pytest.mark.parametrize("method", rings.METHODS)
def test_the_oldest_tree_fades_away(stand, method):
    widths = stand.widths.copy()
    widths["old"] = np.round(2 * np.exp(-np.arange(566) / 150), 2)
    widths.loc[1960:, "old"] = 0
    widths.loc[2005, "old"] = 0.05
    result = rings.detrend(widths, method)
    assert result.curves.min(axis=None) > 0
    assert result.indices.max(axis=None) < 10
    assert result.indices.min(axis=None) >= 0


@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 2, 5, 40, 300]),
    st.sampled_from([0, 0.3, 1.5]),
    st.sampled_from([0, 0.1, 0.7]),
    st.booleans(),
)
def test_any_stand_gives_positive_curves(seed, span, noise, absent, even_aged):
    random = np.random.default_rng(seed)
    widths = np.full((span, 7), np.nan)
    for column in widths.T[:6]:
        start = 0 if even_aged else random.integers(span)
        own = column[start : random.integers(start, span) + 1]
        own[:] = random.lognormal(random.normal(), noise, len(own))
        own[:-1] *= random.choice([0, np.nan, 1], len(own) - 1, p=[absent, 0.1, 0.9 - absent])
    for method in rings.METHODS:
        result = rings.detrend(pd.DataFrame(widths), method)
        assert np.array_equal(result.curves > 0, widths >= 0)
        assert np.array_equal(np.isfinite(result.indices), widths >= 0)


@pytest.mark.parametrize("wavelength", [8, 32, 200])
def test_the_spline_halves_its_wavelength(wavelength):
    wave = np.sin(2 * np.pi * np.arange(4000) / wavelength)
    curve = rings.detrend(pd.Series(2 + wave), "spline", wavelength=wavelength).curves[0]
    np.testing.assert_allclose(curve[1500:2500], 2 + wave[1500:2500] / 2, atol=1e-6)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.floats(0.1, 1e3))
def test_joint_splines_match_scipy(lengths, penalty):
    random = np.random.default_rng(0)
    xs = [np.cumsum(random.integers(1, 4, n)) for n in lengths]
    y, weights = random.random(sum(lengths)), random.uniform(1, 5, sum(lengths))
    fitted = smooth(np.concatenate(xs), y, penalty / weights, np.cumsum(lengths) - 1)
    for x, end in zip(xs, np.cumsum(lengths), strict=True):
        own = slice(end - len(x), end)
        if len(x) >= 5:
            expected = make_smoothing_spline(x, y[own], weights[own], penalty)(x)
            np.testing.assert_allclose(fitted[own], expected, atol=1e-7)
        elif len(x) < 3:
            np.testing.assert_allclose(fitted[own], y[own])


def test_the_exponential_and_its_fallbacks():
    t = np.arange(1.0, 121)
    noisy = 2 * np.exp(-t / 25) + 0.4 + 0.2 * np.random.default_rng(0).random(120)
    widths = pd.DataFrame({"falls": noisy, "bends": 3 - (t / 100) ** 2, "rises": 1 + t / 100})
    result = rings.detrend(widths, "negexp")
    expected, _ = curve_fit(lambda t, a, b, k: a * np.exp(b * t) + k, t, noisy, (2, -0.04, 0.5))
    assert result.series["curve"].tolist() == ["exponential", "line", "mean"]
    np.testing.assert_allclose(result.series.loc["falls", ["a", "b", "k"]].tolist(), expected, 1e-5)
    line = np.polyval(np.polyfit(t, widths["bends"], 1), t)
    np.testing.assert_allclose(result.curves["bends"], line)
    assert len(result.notes) == 2


def test_a_series_too_steep_for_the_free_exponential_is_still_detrended():
    t = np.arange(1.0, 101)
    widths = pd.Series(0.1 + 6 * np.exp(-((t / 35) ** 2)), name="steep")
    (_, _, floor), _ = curve_fit(lambda t, a, b, k: a * np.exp(b * t) + k, t, widths, (6, -0.03, 0))
    assert floor < -0.5
    fit = rings.detrend(widths, "negexp").series.loc["steep"]
    assert fit["k"] == pytest.approx(0.1, rel=0.05)
    expected, _ = curve_fit(lambda t, a, b: a * np.exp(b * t) + fit["k"], t, widths, (6, -0.03))
    np.testing.assert_allclose(fit[["a", "b"]].tolist(), expected, 1e-4)


@given(st.integers(0, 10**6))
def test_means_match_their_definitions(seed):
    random = np.random.default_rng(seed)
    indices = pd.DataFrame(random.lognormal(0, 1, (20, 9))).mask(random.random((20, 9)) < 0.6)

    def biweight(row):
        distance = (row - row.median()).abs()
        weights = (1 - (distance / (9 * distance.median() + 1e-6)) ** 2).clip(lower=0) ** 2
        return (weights * row).sum() / weights.sum() if row.count() else np.nan

    np.testing.assert_allclose(
        rings.chronology(indices)["index"], indices.apply(biweight, axis=1), 1e-4
    )
    np.testing.assert_allclose(
        rings.chronology(indices, "arithmetic")["index"], indices.mean(axis=1)
    )


def test_comparison(stand):
    comparison = rings.compare(
        stand.widths * (1 + 0.3 * np.sin(np.arange(566) * 2 * np.pi / 11))[:, None]
    )
    spectra, pca = comparison.spectra, comparison.chronologies["pca"]
    assert 1 / spectra["spline"].idxmax() == pytest.approx(11, abs=0.6)
    assert spectra["pca"].sum() / 566 == pytest.approx(pca.var(), rel=0.15)
    assert spectra["pca"].iloc[0] > 3 * spectra["spline"].iloc[0]
    expected = np.corrcoef(pca, comparison.chronologies["rcs"])[0, 1]
    assert comparison.correlations.at["pca", "rcs"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda w: "site.rwl", {}, "rings.read"),
        (lambda w: w.reset_index(), {}, "set_index"),
        (lambda w: w.iloc[:, :2], {}, "at least 3 series"),
        (lambda w: w.fillna(-999), {}, "use NaN"),
        (lambda w: w.assign(dead=0.0), {}, "'dead' has only absent rings"),
        (lambda w: w.assign(note="x"), {}, "must be numbers"),
        (lambda w: pd.concat([w, w]), {}, "1446 is there twice"),
        (lambda w: w, {"method": "loess"}, "one of pca"),
        (lambda w: w, {"mean": "median"}, "biweight"),
        (lambda w: w, {"wavelength": 50}, "not for pca"),
        (lambda w: w, {"method": "spline", "wavelength": np.nan}, "fraction up to 1"),
        (lambda w: w, {"method": "pca-plain", "penalty": -1}, "0 or more"),
        (lambda w: w, {"pith_offsets": {"SYN01": 3}}, "lack the series 'SYN02' and 62 more"),
        (lambda w: w[["SYN01"]], {"pith_offsets": {"SYN01": 0}}, r"1 \(pith present\)"),
    ],
)
def test_bad_input(stand, change, settings, message):
    with pytest.raises(GpupcaError, match=message):
        rings.detrend(change(stand.widths), **settings)
