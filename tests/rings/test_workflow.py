"""From indices to a published chronology, against definitions and against dplPy."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import solve_toeplitz
from scipy.signal import lfilter

from gpupca import GpupcaError, rings
from gpupca.rings.cores import found_trees

pytestmark = pytest.mark.filterwarnings("ignore:::dplpy")


def tree(name):
    return name[:-1]


def cores(seed=0, years=200, trees=8, staggered=True):
    """Climate, tree and core have the variances 1, 1 and 2: r is 1/2 in a tree, 1/4 between."""
    random, series = np.random.default_rng(seed), {}
    climate = random.normal(size=years)
    for number in range(trees):
        own = climate + random.normal(size=years)
        for core in "AB":
            start = staggered * random.integers(years * 3 // 4)
            shocks = own + random.normal(0, 2**0.5, years)
            series[f"T{number}{core}"] = pd.Series(1 + lfilter([0.08], [1, -0.5], shocks))[start:]
    return pd.DataFrame(series).rename(lambda row: row + 1801)


@pytest.fixture
def dplpy():
    return pytest.importorskip("dplpy")


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from(["spearman", "pearson"]))
def test_rbar_and_eps_match_their_definitions(seed, correlation):
    indices = cores(seed, trees=4).round(1)
    indices = indices.mask(np.random.default_rng(seed).random(indices.shape) < 0.1)
    whole = rings.signal_strength(indices, correlation=correlation)
    windows = rings.signal_strength(indices, 50, correlation=correlation)
    for row in pd.concat([whole, windows[-3:]]).itertuples():
        part = indices.loc[row.first : row.last]
        table = part.replace(0, np.nan).corr(correlation, min_periods=30)
        pairs = {pair: table.at[pair] for pair in combinations(table, 2)}
        pairs = {pair: r for pair, r in pairs.items() if np.isfinite(r)}
        assert (row.pairs, row.trees) == (len(pairs), len(set().union(*pairs)))
        if pairs and (rbar := np.mean(list(pairs.values()))) > 0:
            assert row.rbar == pytest.approx(rbar)
            assert row.eps == pytest.approx(rbar / (rbar + (1 - rbar) / row.trees))
            assert row.eps_at_depth == pytest.approx(rbar / (rbar + (1 - rbar) / row.depth))


def test_rbar_within_and_between_trees():
    row = rings.signal_strength(cores(years=5000, staggered=False), None, tree, "pearson").iloc[0]
    found = row[["rbar_within", "rbar_between", "rbar", "eps", "trees"]].tolist()
    assert found == pytest.approx([1 / 2, 1 / 4, 1 / 3, 0.8, 8], abs=0.02)


@pytest.mark.parametrize("by_tree", [False, True])
def test_signal_strength_matches_dplpy(dplpy, by_tree):
    indices = cores().drop(columns="T3B")
    ids = {name: tree(name) for name in indices} if by_tree else None
    np.testing.assert_allclose(
        rings.subsample_signal_strength(indices, ids), dplpy.sss(indices, ids)
    )
    indices.loc[1990] = 0
    names = {"rbar": "rbar_eff", "rbar_within": "rbar_wt", "rbar_between": "rbar_bt", "eps": "eps"}
    np.testing.assert_allclose(
        rings.signal_strength(indices, trees=ids)[list(names)],
        dplpy.rwi_stats(indices, ids, round_decimals=None)[list(names.values())],
    )


def test_prewhitening_is_yule_walker_at_the_order_of_least_aic():
    shocks = np.random.default_rng(1).normal(0, 0.1, 3000)
    series = pd.Series(1 + lfilter([1], [1, -0.6, 0.3], shocks))
    residuals = rings.prewhiten(series)[0]
    order = int(residuals.isna().sum())
    assert 2 <= order <= 4
    anomalies = (series - series.mean()).to_numpy()
    covariances = np.correlate(anomalies, anomalies, "full")[2999:][: order + 1]
    model = solve_toeplitz(covariances[:-1], covariances[1:])
    expected = series.mean() + lfilter([1, *-model], 1, anomalies)
    np.testing.assert_allclose(residuals[order:], expected[order:])
    assert residuals.corr(pd.Series(shocks)) > 0.995


def test_stabilising_takes_depth_out_of_the_variance():
    indices = cores(years=6000, staggered=False)
    indices.iloc[:3000, 2:] = np.nan
    plain, stable = (
        rings.chronology(indices, "arithmetic", stabilize=on, trees=tree)["index"].to_numpy()
        for on in (False, True)
    )
    assert plain[:3000].std() / plain[3000:].std() > 1.4
    assert stable[:3000].std() / stable[3000:].std() == pytest.approx(1, abs=0.07)


def test_residual_and_stabilised_chronologies_match_dplpy(dplpy):
    indices = cores(staggered=False)
    theirs = dplpy.chron(indices, prewhiten=True, plot=False, ar_max=23, first_aic_min=False)
    ours = rings.chronology(indices, residual=True)
    np.testing.assert_allclose(ours["index"], theirs["res"], rtol=1e-5)
    indices = cores()
    np.testing.assert_allclose(
        rings.chronology(indices, stabilize=True)["index"],
        dplpy.chron_stabilized(indices, method="briffa")["vsc"],
        rtol=1e-4,
    )


def test_cutting_by_depth_and_by_sss():
    indices = cores()
    indices.loc[1980, indices.columns[2:]] = np.nan
    whole, depth = rings.chronology(indices), indices.count(axis=1)
    deep = rings.chronology(indices, min_depth=5)
    assert deep.index[0] == (depth >= 5).idxmax()
    pd.testing.assert_series_equal(deep["index"].dropna(), whole["index"][depth >= 5])

    rbar = rings.signal_strength(indices)["rbar"][0]
    sss = depth * (1 + 15 * rbar) / (16 * (1 + (depth - 1) * rbar))
    strong = rings.chronology(indices, min_sss=0.85).dropna()
    np.testing.assert_allclose(strong["sss"], sss[sss >= 0.85])


def test_copied_cores_do_not_narrow_the_band(stand):
    def width(widths, **settings):
        band = rings.detrend(widths).chronology_with(**settings)
        return (band["upper"] - band["lower"]).mean()

    once = stand.widths.iloc[:, :30]
    twice = pd.concat([once.add_suffix("a"), once.add_suffix("b")], axis=1)
    assert width(twice, trees=str) < 0.85 * width(once)
    assert width(twice) == width(twice, trees=tree) == pytest.approx(width(once), rel=0.12)


@pytest.mark.parametrize(
    "form", ["ABC{:02}{letter}", "614{:02}{digit}", "S2T{}-{letter}w", "wh1{:02}{letter}3"]
)
def test_cores_are_found_from_their_names_and_rings(form):
    widths = cores(trees=12).drop(columns="T3B")
    truth = {
        form.format(int(name[1:-1]), letter=name[-1], digit=" AB".index(name[-1])): tree(name)
        for name in widths
    }
    result = rings.detrend(widths.set_axis(list(truth), axis=1), "spline")
    pd.testing.assert_frame_equal(result.chronology, result.chronology_with(trees=truth))
    summary = result.summary()
    assert summary["trees"] == 12
    assert summary["eps"] > summary["eps_by_tree"] == result.summary(truth)["eps"]


@given(st.integers(0, 1000), st.sampled_from([1, 3, 5]), st.sampled_from(["", "A"]))
def test_trees_that_are_only_numbered_in_turn_are_not_cores(seed, spacing, suffix):
    indices = cores(seed, trees=16).iloc[:, ::2]
    indices.columns = [f"ABC{spacing * number:03}{suffix}" for number in range(16)]
    assert len(set(found_trees(indices))) == 16


@pytest.fixture(scope="module")
def misdated():
    """T0A misses the ring of 1900, so that its earlier rings are dated a year late."""
    random = np.random.default_rng(4)
    widths = cores(staggered=False, trees=4).mul(random.lognormal(0, 0.3, 200), axis=0)
    widths.loc[:1900, "T0A"] = widths["T0A"].shift(1).loc[:1900]
    return widths


def test_crossdating_finds_a_missing_ring(misdated):
    dating = rings.crossdate(misdated)
    assert dating.summary()["doubtful_series"] == ["T0A"]
    own = dating.segments.query("series == 'T0A'")
    assert set(own.query("last <= 1900")["best_lag"]) == {-1}
    assert not own.query("first >= 1900")["doubtful"].any()

    residuals = rings.prewhiten(misdated / misdated.mean())
    master = rings.chronology(residuals.drop(columns="T0A"))["index"]
    expected = stats.spearmanr(
        residuals.loc[1825:1874, "T0A"], master.loc[1825:1874], alternative="greater"
    )
    found = own.set_index("first").loc[1825, ["correlation", "p"]]
    assert found.tolist() == pytest.approx(list(expected))


def test_crossdating_matches_dplpy(dplpy, misdated):
    misdated = misdated.loc[1802:]
    theirs = dplpy.xdate(misdated, bin_floor=25, ar_max=22, first_aic_min=False, show_flags=False)
    ours = rings.crossdate(misdated)
    np.testing.assert_allclose(ours.series["correlation"], theirs["overall"]["rho"], atol=1e-3)
    table = ours.segments.pivot(index="series", columns="first", values="correlation")
    for start in range(1825, 1951, 25):
        np.testing.assert_allclose(table[start], theirs["seg_corr"][f"{start}-{start + 49}"])
    assert list(theirs["flags"]) == ours.summary()["doubtful_series"]


@pytest.mark.filterwarnings("error")
def test_series_that_cannot_be_crossdated_are_left_blank():
    widths = cores(trees=2, staggered=False)
    lone = pd.Series(np.random.default_rng(0).random(40), range(1500, 1540), name="lone")
    dating = rings.crossdate(widths.join(lone, how="outer").assign(empty=np.nan))
    assert np.isnan(dating.series.at["lone", "correlation"])
    assert dating.series.at["lone", "segments"] == 0
    assert "0 of 0" in repr(rings.crossdate(widths[:3]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: rings.chronology(w, confidence=95), "such as 0.95"),
        (lambda w: rings.chronology(w, min_sss=85), "from 0 to 1"),
        (lambda w: rings.chronology(w, min_depth=17), "greatest depth is 16"),
        (lambda w: rings.chronology(w[["T0A"]], stabilize=True), "no two trees"),
        (lambda w: rings.subsample_signal_strength(w[["T0A"]].assign(x=2 - w.T0A)), "is -1.00"),
        (lambda w: rings.signal_strength(w, correlation="kendall"), "'spearman' or"),
        (lambda w: rings.crossdate(w, 5), "at least 10"),
        (lambda w: rings.crossdate(w[["T0A"]]), "at least 2 series"),
        (lambda w: rings.detrend(w).plot_series("fits.png"), "ends in .pdf"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(GpupcaError, match=message):
        call(cores())
