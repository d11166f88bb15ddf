"""What the table of recipes leaves out: other data, forecasts, refusals and the command line."""

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gpupca
from gpupca.backend import resources
from gpupca.errors import InputError
from gpupca.field.steps import removed_terms
from tests.field import oracles as x
from tests.field.test_steps import DATA, INDEX, LIKE, RECIPES, as_matrix, expected, field_of
from tests.helpers import assert_contract, climate, planning_with, write_netcdf

MONTHLY, DAILY, MEMBERS = (DATA[kind] for kind in ("monthly", "daily", "members"))


def hindcast():
    """With a drift that grows with the lead."""
    values = climate(72, 3, 4, "f8", land=False)
    data = values.values.reshape(24, 3, 3, 4) + 5 * np.arange(3)[:, None, None]
    coords = {"init": values.time.values[:24], "lead": ("lead", [0, 24, 48], {"units": "hours"})}
    return xr.DataArray(data, coords | {"lat": values.lat, "lon": values.lon}, name="t")


def test_each_lead_keeps_its_own_fit(tmp_path):
    data = hindcast()
    gpupca.eof(gpupca.open_field(data).detrend(0, per="lead"), 2).save(tmp_path / "fit.nc")
    result = gpupca.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(result.pcs.mean("init"), 0, atol=1e-9)
    others = data.isel(lead=[2, 0]).rename(lead="step")
    np.testing.assert_allclose(result.project(others), result.pcs[:, [2, 0]], atol=1e-9)
    one = gpupca.open_field(data).select(lead="1 day")
    np.testing.assert_allclose(result.project(one), result.pcs[:, 1], atol=1e-9)
    with pytest.raises(InputError, match="fitted for 0, 24, 48, and this data has lead 72"):
        result.project(data.assign_coords(lead=data.lead + 24))


@pytest.mark.parametrize("last", ["select", "mean"])
def test_leads_can_go_after_a_step(last, tmp_path):
    data = hindcast()
    field = gpupca.open_field(data).anomalies(per="lead")
    field = field.select(lead=24) if last == "select" else field.mean("lead")
    gpupca.eof(field.season("JJA"), 1).save(tmp_path / "fit.nc")
    result = gpupca.load(tmp_path / "fit.nc")
    left = data.sel(lead=24) if last == "select" else data.mean("lead")
    summers = left.sel(init=left.init.dt.month.isin([6, 7, 8])).resample(init="YS").mean()
    np.testing.assert_allclose(result.reconstruct(), summers)


def test_valid_times_select_only_where_each_start_has_one():
    field = gpupca.open_field(hindcast())
    with pytest.raises(InputError, match="select one lead first"):
        field.select(valid_time="1980-03")
    found = field.select(lead=48).select(valid_time="1980-03-03").to_xarray()
    np.testing.assert_array_equal(found.squeeze(), hindcast()[2, 2])


def test_the_leads_of_one_start_are_selected_as_leads():
    data = hindcast()[0]
    data = data.assign_coords(lead=pd.to_timedelta(data.lead.values, "h")).rename(lead="step")
    for field in (gpupca.open_field(data), gpupca.open_field(data).detrend(0)):
        assert field.select(step=(24, 48)).shape[0] == 2


def test_windows_span_no_break():
    winters = DAILY.sel(time=DAILY.time.dt.month.isin([12, 1, 2]))
    found = gpupca.open_field(DAILY).select(month="DJF").remove_mean(last=50).to_xarray()
    wanted = x.less_recent_mean(DAILY.astype(float), 50)
    assert len(found) == 2 * 40 and found.time.isin(winters.time).all()
    np.testing.assert_allclose(found, wanted.sel(time=found.time), atol=1e-5)


def test_members_of_other_lengths_count_where_they_are(split):
    runs = [MEMBERS[:, 0], MEMBERS[:, 1], MEMBERS[:20, 2]]
    field, padded = (
        gpupca.open_field(runs, concat="member"),
        xr.concat(runs, "member", join="outer"),
    )
    padded = padded.astype(float).transpose("time", ...)
    result = gpupca.eof(field.remove_mean("member").detrend(per="member"), 2)
    assert_contract(result, as_matrix(x.detrended(padded - padded.mean("member"), 1, "member")))
    assert_contract(gpupca.eof(field.mean("member"), 2), as_matrix(padded.mean("member")))


def test_an_index_is_matched_by_month_and_averaged_like_the_field():
    series = pd.Series(INDEX.values, INDEX.time.values + pd.Timedelta("14D"))[::-1]
    field, annual = gpupca.open_field(MONTHLY), MONTHLY.astype(float).resample(time="YS").mean()
    for index in (series, INDEX.values):
        np.testing.assert_allclose(
            field.regress_out(index).to_xarray(),
            x.residual(MONTHLY.astype(float), [INDEX]),
            atol=1e-5,
        )
    found = field.resample("year").regress_out(INDEX).to_xarray()
    np.testing.assert_allclose(
        found, x.residual(annual, [INDEX.resample(time="YS").mean()]), atol=1e-5
    )


def test_several_pcs_are_regressed_out_together():
    field = gpupca.open_field(MONTHLY)
    whole = gpupca.eof(field, 4)
    rest = gpupca.eof(field.regress_out(whole.pcs.sel(mode=[1, 2])), 2)
    np.testing.assert_allclose(rest.variances, whole.variances[2:], 1e-5)


def test_a_later_fit_sees_changed_data():
    data = MONTHLY.copy()
    field = gpupca.open_field(data).remove_mean()
    before = gpupca.eof(field, 2)
    data.values += np.arange(len(data), dtype="f4")[:, None, None] / 8
    np.testing.assert_allclose(gpupca.eof(field, 2).variances, before.variances, 1e-4)


def test_means_of_several_files_and_variables(tmp_path, split):
    both = xr.Dataset({"u": DAILY, "v": DAILY[:, :, ::-1].assign_coords(lon=DAILY.lon) ** 2})
    for number, part in enumerate((slice(300), slice(300, None))):
        storage = {"zlib": True, "chunksizes": (70, 3, 4)}
        both.isel(time=part).to_netcdf(tmp_path / f"{number}.nc", encoding={"u": storage})
    field = gpupca.open_field(tmp_path, ["u", "v"]).select(time=("1980-06", "1981-12"))
    found = field.detrend().remove_mean().select(lon=(100, 300)).mean("lat").to_xarray()
    for name, own in both.sel(time=slice("1980-06", "1981-12")).astype(float).items():
        wanted = x.space_mean(x.detrended(own - x.space_mean(own)).sel(lon=slice(100, 300)), "lat")
        np.testing.assert_allclose(found[name], wanted, atol=1e-6 * float(abs(wanted).max()))


def test_a_large_field_comes_back_lazily(monkeypatch):
    monkeypatch.setattr(resources, "resident_bytes", lambda: 0)
    data = climate(400, 20, 30, freq="D")
    field = gpupca.open_field(data).detrend().filter((6, None), 9)
    with (
        gpupca.options(memory=(48 << 20) + 2_000_000, threads=1),
        planning_with(library_bytes=0, thread_bytes=0),
    ):
        found = field.to_xarray()
    assert isinstance(found.data, dask.array.Array) and found.data.npartitions > 1
    wanted = x.convolved(x.detrended(data.astype(float)), x.lanczos(9, 6))
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_models_on_other_grids_are_joined():
    models = [gpupca.open_field(own).regridded(LIKE) for own in (MONTHLY, x.coarsened(MONTHLY) + 2)]
    found = gpupca.open_field(models, concat="model").anomalies(per="model").to_xarray()
    for model in (0, 1):
        wanted = x.anomalies(x.coarsened(MONTHLY.astype(float)))
        np.testing.assert_allclose(found.sel(model=model), wanted, atol=1e-4)
    with pytest.raises(InputError, match="per='model'"):
        gpupca.open_field([model.anomalies() for model in models], concat="model")


@pytest.mark.parametrize("name", ["global mean, then a region", "MJO"])
def test_on_a_cluster_with_gaps(name, tmp_path):
    distributed = pytest.importorskip("distributed")
    data = DATA[RECIPES[name][0]].copy()
    data[-5, 2, 1:4] = np.nan
    path = write_netcdf(tmp_path / "in.nc", data, zlib=True, chunksizes=(4, 2, 3))
    alone = gpupca.eof(field_of(name, path), 2)
    with distributed.Client(processes=False, n_workers=2, dashboard_address=None):
        shared = gpupca.eof(field_of(name, path), 2)
    assert "workers" in shared.summary()["device"]
    np.testing.assert_allclose(shared.variances, alone.variances, 1e-5)


REFUSED = {
    "band pass",
    "low pass",
    "high pass",
    "MJO",
    "ensemble mean removed",
    "one member's departure",
}


@pytest.mark.parametrize(
    "name", sorted(RECIPES.keys() - {"years", "anomalies of monthly means", "per member"})
)
def test_cross_validation_and_rule_n_follow_or_refuse(name):
    field = field_of(name)
    result = gpupca.eof(field, 2)
    analyses = (
        lambda: gpupca.retain(result, "rule-n"),
        lambda: gpupca.pc_regression(field, result.pcs.sel(mode=1, drop=True), 2),
    )
    if name not in REFUSED:
        analyses[0]()
        # A cubic that is carried into the first and last fold predicts nothing.
        assert analyses[1]().skill > 0.5 or name == "cubic trend"
        return
    for analysis in analyses:
        with pytest.raises(InputError, match="cannot allow for the step"):
            analysis()


@pytest.mark.parametrize(
    ("name", "count"), [("cubic trend", 4), ("by hour", 4), ("harmonics of one season", 7)]
)
def test_the_terms_that_they_count_are_gone_from_every_cell(name, count):
    field, values = field_of(name), expected(name).fillna(0).values
    terms = removed_terms(field.steps, field.samples)
    assert terms.shape[1] == count
    np.testing.assert_allclose(np.tensordot(terms, values, (0, 0)), 0, atol=1e-6)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (lambda f: f.select(month="DJ F"), "months are like"),
        (lambda f: f.select(month=13), "months are like"),
        (lambda f: f.anomalies(harmonics=-1), "harmonics"),
        (lambda f: f.anomalies(per="model"), "per must be a sample dimension"),
        (lambda f: f.detrend(per="time"), "per must be a sample dimension"),
        (lambda f: f.detrend(1.5), "order"),
        (lambda f: f.resample("week"), "'day', 'month' or 'year'"),
        (lambda f: f.resample("day"), "at least a sample a day"),
        (lambda f: f.filter((100, 20)), "shortest and the longest"),
        (lambda f: f.filter((None, None)), "shortest and the longest"),
        (lambda f: f.filter((3, 9), 10), "must be odd"),
        (lambda f: f.filter((20, 100)), "needs 201 times in a row"),
        (lambda f: f.remove_mean("space", last=3), "either"),
        (lambda f: f.mean("level"), "no axis 'level'"),
        (lambda f: f.mean("lat").select(lat=0), "no 'lat' to select by"),
        (lambda f: f.regress_out(INDEX[5:]), "nino has no value for 1980-01-01"),
        (lambda f: f.regress_out(np.ones(7)), "7 values and no times"),
        (lambda f: f.regress_out(DAILY[:, 0].mean("lon")), "resample the finer one"),
    ],
)
def test_mistakes_are_named(steps, message):
    with pytest.raises(InputError, match=message):
        steps(gpupca.open_field(MONTHLY))


COMMANDS = {
    "MJO": [
        "select lat=-30:70",
        "anomalies dayofyear harmonics=3",
        "remove_mean last=120",
        "mean lat",
    ],
    "high pass": ["filter :6 window=9"],
    "index": ["anomalies", "regress_out index.csv"],
    "regridded": ["detrend", "regridded like.nc", "standardize"],
    "months": ["select month=DJF"],
    "vertical mean": ["weighted volume", "mean over=level"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_command_line_runs_steps_in_the_order_given(name, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA[RECIPES[name][0]].to_netcdf("in.nc")
    LIKE.to_netcdf("like.nc")
    INDEX.to_pandas().to_csv("index.csv")
    words = [word for step in COMMANDS[name] for word in ("--then", step)]
    assert cli("eof", "in.nc", *words, "--modes", 2, "-o", "out.nc")[0] == 0
    assert_contract(gpupca.load("out.nc"), as_matrix(expected(name)))
    assert cli("project", "out.nc", "in.nc", "-o", "pcs.nc")[0] == 0


@pytest.mark.parametrize(
    "text", ["smooth 3", "filter", "detrend order=two", "mean 'lat", "select 5"]
)
def test_a_malformed_step_gets_one_error(text, cli, tmp_path):
    path = write_netcdf(tmp_path / "in.nc", MONTHLY)
    status, _, error = cli("eof", path, "--then", text, "-o", tmp_path / "out.nc")
    assert status and text in error and "Traceback" not in error


def test_weights_multiply_on_the_command_line(cli, tmp_path):
    path, out = write_netcdf(tmp_path / "in.nc", DATA["levels"]), tmp_path / "out.nc"
    assert cli("eof", path, "--weights", "volume", "--weights", "coslat", "-o", out)[0] == 0
    assert gpupca.load(out).run.weights == "volume x coslat"


def test_a_matrix_keeps_rows_that_repeat_a_date():
    values = np.random.default_rng(0).normal(size=(6, 3))
    values[3] = values[2]
    times = pd.to_datetime([f"2000-01-0{day}" for day in (1, 2, 3, 3, 4, 4)])
    matrix = xr.DataArray(values, {"time": times}, ["time", "cell"])
    np.testing.assert_allclose(gpupca.svd(matrix, 2)[1], np.linalg.svd(values)[1][:2])
