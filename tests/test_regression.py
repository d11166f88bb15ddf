import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gpupca
from gpupca import GpupcaError
from gpupca.analysis.regression import fit, folds, scatters
from gpupca.backend import budget
from gpupca.errors import BudgetError
from tests.helpers import climate, coslat, matrix_with


@pytest.fixture(scope="module")
def field():
    return climate(120, 8, 10, dtype="f8")


@pytest.fixture(scope="module")
def index(field):
    """Two months after the field."""
    signal = gpupca.eof(field, 3).pcs.dot(xr.DataArray([1, -1, 2], dims="mode"))
    values = 20 + signal + np.random.default_rng(0).normal(size=120)
    return values.assign_coords(time=field.indexes["time"].shift(2, "MS")).rename("rain")


def hindcast_by_hand(data, target, modes, gap, terms=None, standardize=False, weights=1):
    """Five blocks, each predicted by steps, an SVD and a regression of the others."""
    count, predicted = len(data), np.empty(target.shape)
    terms = np.ones((count, 1)) if terms is None else terms
    for block in range(5):
        test = np.flatnonzero(np.arange(count) * 5 // count == block)
        train = np.setdiff1d(np.arange(count), np.arange(test[0] - gap, test[-1] + gap + 1))
        own = data - terms @ np.linalg.lstsq(terms[train], data[train])[0]
        own = own / (own[train].std(axis=0) if standardize else 1) * weights
        pcs = own @ np.linalg.svd(own[train], full_matrices=False)[2][:modes].T
        design = np.column_stack([np.ones(count), pcs])
        predicted[test] = design[test] @ np.linalg.lstsq(design[train], target[train])[0]
    return predicted


@pytest.mark.parametrize("steps", ["none", "anomalies", "detrend", "standardize"])
@pytest.mark.parametrize("way", ["gram", "scatters", "refits"])
def test_every_step_is_fitted_again_in_each_fold(field, index, steps, way, device, monkeypatch):
    monkeypatch.setattr(folds, "MOST_SAMPLES_FOR_GRAM", 10_000 * (way == "gram"))
    monkeypatch.setattr(scatters, "MOST_CELLS", 10_000 * (way == "scatters"))
    opened, cells = gpupca.open_field(field), field[0].notnull().values
    terms = {
        "anomalies": np.eye(12)[field.time.dt.month - 1],
        "detrend": np.vander((field.time - field.time[0]).dt.days.values * 1.0, 2),
    }.get(steps)
    opened = opened if steps == "none" else getattr(opened, steps)()
    model = gpupca.pc_regression(opened, index, 3, lead=2, gap=4)
    weights = coslat(field).broadcast_like(field[0]).values[cells]
    expected = hindcast_by_hand(
        field.values[:, cells], index.values, 3, 4, terms, steps == "standardize", weights
    )
    np.testing.assert_allclose(model.hindcast, expected, atol=2e-3)
    plain = hindcast_by_hand(field.values[:, cells], index.values, 0, 4)
    skill = 1 - ((index - expected) ** 2).sum() / ((index - plain) ** 2).sum()
    assert model.skill == pytest.approx(float(skill), abs=1e-4) == model.skill_by_modes[3]


def test_agrees_with_scikit_learn_and_maps_back(field, index):
    pytest.importorskip("sklearn")
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline

    model = gpupca.pc_regression(field[:100], index, 4, lead=2)
    weighted = (field * coslat(field)).fillna(0).values.reshape(120, -1)
    theirs = make_pipeline(PCA(4, svd_solver="full"), LinearRegression())
    expected = theirs.fit(weighted[:100], index[:100]).predict(weighted[100:])
    predicted = model.predict(field[100:])
    np.testing.assert_allclose(predicted, expected, atol=1e-6)
    np.testing.assert_array_equal(predicted.time, index.time[100:])
    anomalies = field[100:] - field[:100].mean("time")
    by_map = model.intercept + (model.coefficients * anomalies).sum(["lat", "lon"])
    np.testing.assert_allclose(by_map, expected, atol=1e-6)


def test_the_planted_modes_and_lead_are_found(field, index):
    model = gpupca.pc_regression(field, index, lead=2)
    assert 3 <= model.modes <= 6 and model.skill > 0.95
    assert model.summary()["first_pair"] == "1980-01-01 predicts 1980-03-01"


def test_noise_gets_no_mode_and_no_skill():
    generator = np.random.default_rng(0)
    models = [
        gpupca.pc_regression(generator.normal(size=(60, 200)), 5 + generator.normal(size=60))
        for _ in range(10)
    ]
    empty = [model for model in models if model.modes == 0]
    assert len(empty) >= 8 and np.mean([model.skill for model in models]) < 0.01
    assert (empty[0].coefficients == 0).all() and repr(empty[0])
    np.testing.assert_allclose(empty[0].predict(np.ones((3, 200))), empty[0].held_out[0].mean())


def test_a_block_does_not_reach_its_own_predictions(field, index):
    """Not through the climatology, the EOFs, the count of modes or the slopes."""
    changed, other = field.copy(), index.copy()
    changed[50:60] += 30 * np.random.default_rng(1).normal(size=changed[50:60].shape)
    other[48:72] = 100 * np.random.default_rng(2).normal(size=24)
    first, second = (
        gpupca.pc_regression(gpupca.open_field(f).anomalies().detrend(), i, lead=2).hindcast
        for f, i in ((field, index), (changed, other))
    )
    np.testing.assert_allclose(first[60:72], second[60:72], atol=1e-5)
    assert not np.allclose(first[:48], second[:48], atol=0.1)


def test_a_field_as_the_target(small_panels, device, tmp_path):
    data = matrix_with(20 / np.arange(1, 11), 60, 90).astype("f4")
    target = (
        data[:, :35] * 3 + np.random.default_rng(0).normal(size=(60, 35)).astype("f4") / 4 + 280
    )
    target[:, 4] = np.nan
    weighted = gpupca.open_field(target).weighted(np.linspace(1, 2, 35))
    gpupca.pc_regression(data, weighted, 3, gap=1).save(tmp_path / "m.nc")
    model, known = gpupca.load(tmp_path / "m.nc"), np.nan_to_num(target).astype(float)
    errors = [((hindcast_by_hand(data, known, k, 1) - known) ** 2).sum(axis=0) for k in (0, 3)]
    np.testing.assert_allclose(
        model.local_skill, 1 - errors[1] / (errors[0] + 0 * target[0]), atol=1e-3
    )
    assert model.skill == pytest.approx(model.curve[3], abs=1e-4)
    design = np.column_stack([np.ones(60), model.pca.scores])
    expected = design @ np.linalg.lstsq(design, known)[0] + 0 * target
    np.testing.assert_allclose(model.predict(data), expected, atol=1e-3)
    by_map = (data - data.mean(axis=0)) @ model.coefficients_at(dim_1=7).values
    np.testing.assert_allclose(by_map + model.intercept.values[7], expected[:, 7], atol=1e-3)
    assert model.coefficients.shape == (3, 35)


def assert_skill_by_hand(model, data, target, modes, gap):
    plain, predicted = (hindcast_by_hand(data, target, count, gap) for count in (0, modes))
    observed, predicted = target - plain, predicted - plain
    squares, misses = (observed**2).sum(axis=0), ((observed - predicted) ** 2).sum(axis=0)
    correlation = (observed * predicted).sum(axis=0) / np.sqrt(squares * (predicted**2).sum(axis=0))
    np.testing.assert_allclose(model.local_skill, 1 - misses / squares, atol=1e-4)
    np.testing.assert_allclose(model.local_correlation, correlation, atol=1e-4)
    assert model.skill == pytest.approx(1 - misses.sum() / squares.sum(), abs=1e-5)
    assert model.curve[modes] == pytest.approx(model.skill, abs=1e-5)


@pytest.mark.parametrize("units", [1, 1e-20, 1e20])
def test_a_field_that_predicts_itself_is_read_once(units, small_panels, device):
    data = (matrix_with(20 / np.arange(1, 31), 60, 150).cumsum(axis=0) * units).astype("f4")
    model = gpupca.pc_regression(data, data, 3, lead=1, gap=2)
    # The Gram matrix, again in double precision if it must be, each cell's skill, and the patterns.
    assert model.run.passes == (3 if units == 1 else 4) and model.run.reads == 1
    plain = data.astype(float) / units
    assert_skill_by_hand(model, plain[:-1], plain[1:], 3, 2)
    np.testing.assert_allclose(model.pca.variances, gpupca.eof(data, 3).variances, rtol=1e-5)


@pytest.mark.parametrize("gram", [True, False])
@pytest.mark.parametrize("jump", [0, 300])
def test_the_target_counts_only_where_it_is_paired(gram, jump, small_panels, device, monkeypatch):
    """A jump after the predictor's record puts the paired values far from the target's mean."""
    monkeypatch.setattr(fit, "FLOPS_OF_A_TERM", 100 * gram)
    data = climate(60, 8, 10, land=False)
    target = climate(90, 10, 12, seed=1, land=False)
    target[:60, :8, :10] += data.values - 288
    target[60:] += jump
    model = gpupca.pc_regression(gpupca.open_field(data).weighted("none"), target, 3, gap=1)
    weighted = (target[:60].astype(float) * coslat(target)).values.reshape(60, -1)
    rows = data.values.reshape(60, -1).astype(float)
    errors = [(hindcast_by_hand(rows, weighted, k, 1) - weighted) ** 2 for k in range(4)]
    expected = [1 - own.sum() / errors[0].sum() for own in errors]
    np.testing.assert_allclose(model.curve, expected, atol=1e-5)
    local = 1 - errors[3].sum(axis=0) / errors[0].sum(axis=0)
    np.testing.assert_allclose(model.local_skill.values.reshape(-1), local, atol=1e-4)


@pytest.mark.parametrize("units", [1, 1e-20])
def test_a_long_record_needs_no_new_fit_for_a_fold(units, small_panels, device, monkeypatch):
    monkeypatch.setattr(folds, "from_refits", None)
    data = matrix_with(20 / np.arange(1, 21), 1100, 30).cumsum(axis=0).astype("f4")
    data[:, 7] = np.nan
    known = np.delete(data, 7, axis=1).astype(float)
    target = known[:, :3] + np.random.default_rng(0).normal(size=(1100, 3)) * known.std()
    data *= units
    model = gpupca.pc_regression(data, target, 3, lead=2, gap=20)
    assert_skill_by_hand(model, known[:-2], target[2:], 3, 20)


def test_both_kinds_of_sums_choose_the_same_modes(field, index, monkeypatch):
    """Pairs of folds take the stretches that both train on."""
    opened = gpupca.open_field(field).anomalies().detrend()
    expected = gpupca.pc_regression(opened, index, lead=2, gap=3)
    monkeypatch.setattr(folds, "MOST_SAMPLES_FOR_GRAM", 0)
    monkeypatch.setattr(folds, "from_refits", None)
    found = gpupca.pc_regression(opened, index, lead=2, gap=3)
    np.testing.assert_allclose(found.curve, expected.curve, atol=1e-6)
    np.testing.assert_allclose(found.hindcast, expected.hindcast, atol=1e-6)


def test_a_seasonal_cycle_is_no_skill_in_anomalies(field):
    cycle = 50 * np.cos(field.time.dt.month * np.pi / 6) + np.random.default_rng(0).normal(size=120)
    assert gpupca.pc_regression(field, cycle, 3).skill > 0.5
    model = gpupca.pc_regression(field, gpupca.open_field(cycle).anomalies(), 3)
    assert model.skill < 0.05 and abs(model.predict(field)).max() < 2


def test_seasons_gaps_and_members():
    field = climate(360, 4, 5, dtype="f8", land=False)
    winters = gpupca.open_field(field).season("DJF")
    signal = gpupca.eof(winters, 1).pcs[:, 0].to_series()
    summers = signal.set_axis(signal.index + pd.DateOffset(months=6))
    summers.iloc[3] = np.nan
    model = gpupca.pc_regression(winters.standardize(), summers, 8)
    assert model.facts["pairs"] == 28 and model.skill > 0.8
    assert set(model.predict(field).time.dt.month.values) == {7}
    noise = np.random.default_rng(0).normal(size=(3, 60, 4, 5)) / 9
    members = field[:60].expand_dims(member=3) + noise
    model = gpupca.pc_regression(members, field[:60, 1, 1], 10)
    assert model.facts["pairs"] == 180 and model.hindcast.shape == (60,) and model.skill > 0.7
    cloudy = field[:40].where(np.random.default_rng(0).random((40, 4, 5)) > 0.05)
    assert gpupca.pc_regression(cloudy, gpupca.eof(field[:40], 1).pcs, 2, folds=3).skill > 0.8


@pytest.mark.parametrize("calendar", ["360_day", "noleap", "standard"])
@pytest.mark.parametrize("step", ["D", "6h", "ME", "YS"])
def test_leads_on_any_calendar(calendar, step):
    time = xr.date_range("2000-01-20", periods=63, freq=step, calendar=calendar, use_cftime=True)
    data = xr.DataArray(matrix_with([5, 2], 60, 6), {"time": time[:60]}, ["time", "x"])
    model = gpupca.pc_regression(data, data[:, 0].assign_coords(time=time[3:]), 2, lead=3)
    assert model.skill == pytest.approx(1) and model.facts["pairs"] == 60
    form = "%Y-%m" if step == "ME" else "%Y-%m-%d %H"
    assert list(model.predict(data).indexes["time"].strftime(form)) == list(time[3:].strftime(form))


@pytest.mark.parametrize("lead", [0, 1, 24])
@pytest.mark.parametrize("stored", [np.float32, lambda years: years.round(2)])
def test_decimal_years_pair_despite_their_rounding(stored, lead):
    years = 1980 + np.arange(144) / 12
    data = xr.DataArray(matrix_with([5, 2], 120, 6), {"time": stored(years[:120])}, ["time", "x"])
    target = data[:, 0].assign_coords(time=years[lead : lead + 120])
    model = gpupca.pc_regression(data, target, 2, lead=lead, gap=0)
    assert model.facts["pairs"] == 120 and model.skill == pytest.approx(1)
    with pytest.raises(GpupcaError, match="same step"):
        gpupca.pc_regression(data, target[::12], 2)


def test_an_uneven_record_pairs_with_itself(field):
    uneven = field[[0, *range(1, 120, 12)]]
    assert gpupca.pc_regression(uneven, uneven[:, 0, 0], 1, gap=0).facts["pairs"] == 11


def test_max_modes_is_only_a_bound(field, index):
    assert gpupca.pc_regression(field[:40], index, lead=2, folds=3, max_modes=10**9).modes < 20


@pytest.mark.parametrize("text", ["", "year,a\n", "1980,1.5\n1981,2\n"])
def test_a_table_that_is_no_index(field, tmp_path, text):
    (tmp_path / "i.csv").write_text(text)
    with pytest.raises(GpupcaError, match="must have a header") as caught:
        gpupca.pc_regression(field, tmp_path / "i.csv")
    assert "corrupt" not in str(caught.value)


def test_mistakes(field, index):
    gappy = field.copy()
    gappy[3, 1:6] = np.nan
    for arguments, how, words in [
        ((gpupca.eof(field, 2), index), {}, "not its EOFs"),
        ((field, index, 200), {}, "samples allow"),
        ((field, index, "best"), {}, "'auto'"),
        ((field, index), {"lead": 500}, "share no time"),
        ((field, index), {"lead": 10**8}, "share no time"),
        ((field, index), {"lead": 10**20}, "share no time"),
        ((field, index), {"gap": 60}, "shorter gap"),
        ((field[:8], index), {}, "at least 10 times"),
        ((field, gappy), {}, "use fill"),
        ((field, np.ones(120)), {}, "constant"),
    ]:
        with pytest.raises(GpupcaError, match=words):
            gpupca.pc_regression(*arguments, **how)


def test_regression_command(cli, field, index, tmp_path):
    data, table, model, out = (tmp_path / name for name in ("f.nc", "i.csv", "m.nc", "p.nc"))
    field.to_netcdf(data)
    index.to_dataframe().assign(other=1).to_csv(table)
    status, _, error = cli("pc_regression", data, "--target", table, "-o", model)
    assert status == 1 and "rain, other" in error
    assert cli("pc_regression", data, "--target", f"{table}:rain", "--lead", 2, "-o", model)[0] == 0
    assert cli("pc_regression", data, "--model", model, "-o", out)[0] == 0
    for words in (["--lead", 0], ["--detrend"], ["--target-season", "JJA"]):
        status, _, error = cli("pc_regression", data, "--model", model, "-o", out, *words)
        assert status == 1 and f"{words[0]} is for fitting" in error
    expected = gpupca.pc_regression(field, index, lead=2).predict(field)
    xr.testing.assert_allclose(xr.load_dataset(out).rain, expected)
    status, _, error = cli("pc_regression", data, "--target", f"{table}:rain", "-o", table)
    assert status == 1 and "overwrite the input" in error


def test_gaps_are_refused_before_any_refit_with_a_budget_for_them_all(small_panels, monkeypatch):
    monkeypatch.setattr(budget, "SLACK_MB", 0)
    complete = climate(40, 40, 50, land=False)
    gappy = complete.where(np.random.default_rng(0).random(complete.shape) > 0.05)

    def regress(memory):
        with gpupca.options(device="cpu", memory=memory):
            return gpupca.pc_regression(gappy, complete[:, 0, 0], 2, folds=2)

    with monkeypatch.context() as patch:
        patch.setattr(folds, "eof", lambda *arguments: pytest.fail("a fold was fitted"))
        with pytest.raises(BudgetError) as unread:
            regress("100kB")
        figures = re.search(r"at least (\d+MB) \((\d+MB) if it has no gaps", str(unread.value))
        with pytest.raises(BudgetError, match=f"at least {figures[1]} and"):
            regress(figures[2])
    assert regress(figures[1]).pca.run.solver == "als"


@pytest.mark.parametrize(
    ("words", "shared"),
    [
        ([], True),
        (["--anomalies", "month", "--target-anomalies", "month"], True),
        (["--anomalies", "month"], False),
        (["--select", "lat=0:90"], False),
        (["--weights", "none"], False),
        (["--then", "mean lon"], False),
    ],
)
def test_the_command_reads_a_file_that_predicts_itself_once(
    words, shared, cli, tmp_path, monkeypatch
):
    fit, given = gpupca.pc_regression, []

    def recorded(predictor, target, **settings):
        given.append(predictor is target)
        return fit(predictor, target, **settings)

    monkeypatch.setattr(gpupca, "pc_regression", recorded)
    climate(72).to_netcdf(data := tmp_path / "f.nc")
    command = "pc_regression", data, "--target", data, "--lead", 1, "--modes", 2
    assert cli(*command, *words, "-o", tmp_path / "m.nc")[0] == 0
    assert given == [shared]
