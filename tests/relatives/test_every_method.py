"""What all seven methods have in common: files, commands, figures, budgets and refusals."""

import doctest
import importlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import gpupca
from gpupca.errors import BudgetError, InputError
from tests.helpers import climate, planning_with, write_netcdf

METHODS = {
    "extended_eof": {"lags": 3, "step": 2, "modes": 3},
    "ssa": {"window": 6, "modes": 3},
    "hilbert_eof": {"modes": 3},
    "mca": {"modes": 3, "lag": 1},
    "cca": {"modes": 3, "pca_modes": 4, "lag": 1},
    "pop": {"pca_modes": 4},
    "ica": {"modes": 3},
}
PAIRED, EVEN = ("mca", "cca"), ("extended_eof", "ssa", "hilbert_eof", "pop")
each_method = pytest.mark.parametrize("method", METHODS)


def fit(method, field, other=None, **more):
    fields = [field, field if other is None else other][: 1 + (method in PAIRED)]
    return getattr(gpupca, method)(*fields, **METHODS[method] | more)


def labelled(result):
    """Every labelled array that a result offers."""
    names = (name for name in dir(result) if not name.startswith("_"))
    found = {name: getattr(result, name) for name in names}
    return {k: v for k, v in found.items() if isinstance(v, xr.DataArray | xr.Dataset)}


def assert_alike(ours, theirs, tolerance):
    for name, values in labelled(ours).items():
        if "phase" not in name and name != "w_correlations":
            size = float(abs(values).where(np.isfinite(values)).max())
            np.testing.assert_allclose(
                values, getattr(theirs, name), 0, tolerance * size, err_msg=name
            )


@each_method
@pytest.mark.parametrize("variables", [1, 2])
def test_saves_and_loads(method, variables, tmp_path):
    first, other = climate(40, 5, 6), climate(40, 3, 7, seed=1).rename("rain")
    data = [first, other] if variables == 2 else first
    result = fit(method, gpupca.open_field(data).anomalies(), other)
    results = [result, gpupca.rotate(result, 2)] if method in ("mca", "hilbert_eof") else [result]
    for result in results:
        result.save(tmp_path / "result.nc")
        loaded = gpupca.load(tmp_path / "result.nc")
        assert type(loaded) is type(result) and repr(loaded) == repr(result)
        for name, values in labelled(result).items():
            xr.testing.assert_identical(getattr(loaded, name), values)
        xr.testing.assert_allclose(loaded.project(data), result.project(data))
        xr.testing.assert_identical(loaded.reconstruct(2), result.reconstruct(2))
        with xr.open_dataset(tmp_path / "result.nc") as file:
            assert file.sizes["mode"] == result.modes


@each_method
def test_results_cannot_be_changed_through_their_arrays(method):
    result = fit(method, climate(30, 3, 4))
    for name, values in labelled(result).items():
        before = values.copy()
        if values.values.flags.writeable:
            values.values[...] = 7
        xr.testing.assert_identical(getattr(result, name), before)


@each_method
def test_commands(method, tmp_path, cli):
    field = climate(40, 5, 6)
    source, saved = write_netcdf(tmp_path / "in.nc", field), tmp_path / "out.nc"
    words = [w for k, v in METHODS[method].items() for w in (f"--{k.replace('_', '-')}", v)]
    inputs = [source] * (1 + (method in PAIRED))
    status, out, _ = cli(method, *inputs, *words, "--detrend", "-o", saved, "--json")
    summary = json.loads(out, parse_constant=pytest.fail)
    assert status == 0 and summary["modes"] >= 3
    assert_alike(gpupca.load(saved), fit(method, gpupca.open_field(field).detrend()), 1e-5)
    assert cli("project", saved, source, "-o", tmp_path / "pcs.nc")[0] == 0
    assert cli("reconstruct", saved, "-o", tmp_path / "back.nc")[0] == 0
    with xr.open_dataarray(tmp_path / "back.nc") as back:
        np.testing.assert_allclose(back, gpupca.load(saved).reconstruct())
    status, _, error = cli(method, *inputs, *words, "-o", source)
    assert status == 1 and "overwrite the input" in error


def test_the_right_field_has_options_of_its_own(tmp_path, cli):
    both = xr.Dataset({"sst": climate(48), "rain": climate(48, seed=1)})
    both.to_netcdf(path := tmp_path / "both.nc")
    words = "--var sst --right-var rain --season MAM --right-season JJA --right-select lat=0:80"
    status, out, _ = cli("mca", path, path, *words.split(), "-o", tmp_path / "out.nc")
    assert status == 0 and "1980-04-01 with 1980-07-01" in out
    result = gpupca.load(tmp_path / "out.nc")
    assert (result.left_patterns.lat.size, result.right_patterns.lat.size) == (12, 6)
    assert (
        cli("reconstruct", tmp_path / "out.nc", "--side", "right", "-o", tmp_path / "r.nc")[0] == 0
    )
    with xr.open_dataset(tmp_path / "r.nc") as back:
        np.testing.assert_allclose(back.rain, result.reconstruct(side="right"))


@each_method
def test_sheet(method):
    from gpupca.plot import sheet

    field = climate(40, 5, 6)[:, 0, 0] if method == "ssa" else climate(40, 5, 6)
    figure = sheet(fit(method, field.rename("$x^$")))
    figure.draw_without_rendering()
    titles = [axes.get_title("left") for axes in figure.axes]
    assert any(title.startswith("Mode") for title in titles) and len(titles) >= 3


@each_method
def test_a_sheet_of_chosen_modes_and_levels(method):
    from gpupca.plot import sheet

    field = climate(40, 9, 12, land=False).expand_dims(level=[850, 500], axis=1)
    result = fit(method, field[:, 0, 0, 0] if method == "ssa" else field)
    figure = sheet(result, [2], at=None if method == "ssa" else {"level": 500})
    titles = [axes.get_title("left") for axes in figure.axes]
    assert [title[:7] for title in titles if title.startswith("Mode")] == ["Mode 2:"]
    assert figure.get_suptitle().endswith("sst") and "DataArray" not in figure.get_suptitle()
    assert method == "ssa" or "level 500" in titles[0]
    for choices in ({"modes": 9}, {"at": {"depth": 1}}, {"maps": "eofs"}):
        with pytest.raises(InputError):
            sheet(result, **choices)


@pytest.mark.parametrize("method", EVEN)
def test_a_time_axis_of_zeros_counts_as_none(method):
    field = climate(40, 5, 6)
    assert_alike(fit(method, field.assign_coords(time=np.zeros(40))), fit(method, field), 1e-5)


def test_ssa_of_an_index_in_a_table(cli, tmp_path):
    series = climate(60, dtype="f8")[:, 0, 0].to_series().rename("nino")
    series.to_frame().assign(other=1).to_csv(table := tmp_path / "i.csv")
    expected = gpupca.ssa(series.to_numpy(), 6, 2).eigenvalues
    np.testing.assert_allclose(gpupca.ssa(series, 6, 2).eigenvalues, expected)
    assert cli("ssa", table, "--var", "nino", "--window", 6, "-o", tmp_path / "s.nc")[0] == 0
    np.testing.assert_allclose(gpupca.load(tmp_path / "s.nc").eigenvalues[:2], expected)


@pytest.fixture(scope="module", params=[(1, 16, 80), (400, 4, 20)], ids=["maps", "series"])
def large(request, tmp_path_factory):
    """4 MB, in compressed chunks that favour panels of rows or of whole series."""
    generator = np.random.default_rng(0)
    series = generator.laplace(size=(400, 6)) * [32, 16, 8, 4, 2, 1]
    values = series @ generator.normal(size=(6, 1280)) + generator.normal(size=(400, 1280)) / 9
    field = climate(3, 16, 80).isel(time=0, drop=True).expand_dims(time=np.arange(400.0))
    field = field + values.reshape(400, 16, 80)
    path = tmp_path_factory.mktemp("large") / "in.nc"
    return field, write_netcdf(path, field, chunksizes=request.param, zlib=True, complevel=1)


@each_method
def test_streams_within_a_small_budget(method, large, small_panels):
    field, path = large
    with gpupca.options(memory="100kB"), pytest.raises(BudgetError):
        fit(method, path)
    with gpupca.options(device="cpu", memory="7MB" if method == "mca" else "3.5MB", threads=1):
        streamed = fit(method, path)
    assert streamed.run.reads > 1.5
    assert_alike(streamed, fit(method, field, tol=1e-9), 5e-3)


@each_method
def test_either_side_may_be_split(method, device, small_panels):
    field, other = climate(70, 6, 20), climate(70, 9, 10, seed=1)
    results = []
    for side in (True, False):
        with planning_with(prefers_cells_split=side):
            results.append(fit(method, field, other, tol=1e-9))
    assert_alike(*results, 1e-3)


@pytest.mark.parametrize("method", EVEN)
def test_uneven_times_are_refused_with_the_place(method):
    field = climate(72, 3, 4)
    with pytest.raises(InputError, match=r"from 1980-10-01 to 1980-12-01, which is 1.97 of"):
        fit(method, field.drop_isel(time=10))
    with pytest.raises(InputError, match=r"from 1980-02-01 to 1980-12-01.*5 more places"):
        fit(method, field[field.time.dt.month.isin([12, 1, 2])])
    with pytest.raises(InputError, match="every value is missing at 1981-01-01"):
        fit(method, field.where(field.time != field.time[12]))
    with pytest.raises(InputError, match="does not advance from 1985-12-01"):
        fit(method, field[::-1])
    with pytest.raises(InputError, match="the step changes near 35"):
        fit(method, field.assign_coords(time=np.r_[0:36, 35 + 1.2 * np.arange(1, 37)]))


@pytest.mark.parametrize("method", EVEN)
def test_seasonal_means_and_pentads_are_even(method):
    winters = gpupca.open_field(climate(240, 3, 4)).season("DJF")
    days = climate(4 * 365 + 1, 3, 4, freq="D")
    pentads = days[(days.time.dt.dayofyear % 5 == 1) & (days.time.dt.dayofyear < 366)]
    assert fit(method, winters).samples.size == 19 and fit(method, pentads).samples.size == 292


@each_method
@pytest.mark.parametrize("lons", [6, 60])
def test_gaps_are_handled_or_refused(method, lons):
    field = climate(40, 5, lons, land=False)
    gappy = field.copy()
    gappy[3, 2, 2] = np.nan
    if method in ("cca", "pop", "ica"):
        assert "als" in fit(method, gappy, field).run.solver
        return
    for pair in ((gappy, field), (field, gappy))[: 1 + (method in PAIRED)]:
        with pytest.raises(InputError, match=f"has gaps, which {method} cannot handle"):
            fit(method, *pair)


@each_method
def test_bad_input_gets_a_message(method):
    values = np.random.default_rng(0).normal(size=(30, 5))
    cases = {"is complex": values + 1j, "no variance": values * 0, "no valid": values * np.nan}
    for message, data in cases.items():
        with pytest.raises(InputError, match=message):
            fit(method, data)
    for rows in (1, 2):
        with pytest.raises(InputError):
            fit(method, values[:rows])
    for name in {"seed", "tol", *METHODS[method]}:
        for bad in (-1.5, "3", True):
            with pytest.raises(InputError, match=name):
                fit(method, values, **{name: bad})


@pytest.mark.parametrize("method", PAIRED)
class TestAlignment:
    left, right = climate(60, 3, 4, "f8"), climate(60, 3, 3, "f8", 1)

    @pytest.mark.parametrize("lag", [0, 3, -2])
    def test_by_date_whatever_the_stamp_calendar_and_holes(self, method, lag):
        right = self.right.assign_coords(time=self.right.time + np.timedelta64(14, "D"))
        right = right.convert_calendar("noleap")[10:].drop_isel(time=[5, 6])
        result = fit(method, self.left[:50], right, lag=lag)
        kept = np.array([t for t in range(50) if t + lag >= 10 and t + lag not in (15, 16)])
        plain = fit(
            method,
            self.left[kept].drop_vars("time"),
            self.right[kept + lag].drop_vars("time"),
            lag=0,
        )
        np.testing.assert_allclose(result.correlations, plain.correlations, 1e-7)
        assert (result.left_series.time == self.left.time[kept]).all()
        assert result.summary()["left_unpaired_times"] == 50 - len(kept)

    @pytest.mark.parametrize("direction", [1, -1])
    def test_steps_see_the_whole_record(self, method, direction):
        left = gpupca.open_field(self.left[::direction]).anomalies()
        by_hand = self.left.groupby("time.month") - self.left.groupby("time.month").mean()
        ours, plain = (fit(method, own, self.right[20:]) for own in (left, by_hand))
        np.testing.assert_allclose(ours.left_series, plain.left_series, atol=1e-5)
        assert (ours.left_series.time == plain.left_series.time).all()

    def test_times_that_are_empty_in_either_are_left_out(self, method):
        left, right = self.left.copy(), self.right.copy()
        left[4], right[9] = np.nan, np.nan
        result = fit(method, left, right, lag=0)
        assert_alike(result, fit(method, left.drop_isel(time=[4, 9]), right, lag=0), 1e-9)
        assert result.left_series.sizes["time"] == 58

    def test_refusals(self, method):
        with pytest.raises(InputError, match=r"1980-01-01 to 1981-08-01.*share no time"):
            fit(method, self.left[:20], self.right[30:])
        with pytest.raises(InputError, match="same step"):
            fit(method, self.left, climate(60, freq="D"))
        with pytest.raises(InputError, match="60 times and the second 50"):
            fit(method, self.left.values, self.right.values[:50])


@pytest.mark.parametrize("module", ["extended", "ssa", "hilbert", "mca", "cca", "pop", "ica"])
def test_docstring_examples(module):
    outcome = doctest.testmod(importlib.import_module(f"gpupca.analysis.relatives.{module}"))
    assert outcome.attempted and not outcome.failed


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    settings = {"threads_per_worker": 1, "memory_limit": "2GB", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=2, host="127.0.0.1", **settings) as running:
        yield running


@each_method
@pytest.mark.parametrize("large", [(1, 16, 80)], ids=["maps"], indirect=True)
def test_worker_processes_give_the_same_result(method, cluster, large):
    alone = fit(method, large[1])
    with cluster.get_client():
        shared = fit(method, large[1])
    assert "2 workers" in shared.run.device
    assert_alike(shared, alone, 1e-3)


@each_method
def test_a_second_run_resumes_from_the_checkpoint(method, tmp_path):
    paths = [write_netcdf(tmp_path / f"{seed}.nc", climate(40, 8, 8, seed=seed)) for seed in (0, 1)]
    with gpupca.options(checkpoint=tmp_path / "passes"):
        first, second = fit(method, *paths), fit(method, *paths)
    assert first.run.reads > 0 and second.run.reads == 0
    assert_alike(second, first, 1e-12)


def test_winter_sst_and_height_pair_by_year_and_find_el_nino(real_data):
    sst, height = real_data / "grid/sst_ndjfm_anom.nc", real_data / "grid/hgt_djf.nc"
    result = gpupca.mca(sst, height, 3)
    assert result.summary()["right_unpaired_times"] == 15
    enso = gpupca.eof(sst, 1).pcs[:, 0]
    assert abs(np.corrcoef(result.left_series[:, 0], enso)[0, 1]) > 0.9


def test_the_manual_runs(tmp_path, monkeypatch, cli):
    text = (Path(__file__).parents[2] / "docs/relatives.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {})
    commands = re.findall(r"^gpupca (.*)$", text, re.M)
    assert len(commands) >= 7 and [cli(*line.split())[0] for line in commands] == [0] * len(
        commands
    )


@each_method
@pytest.mark.parametrize("lons", [2, 40])
def test_a_pole_is_reconstructed_like_its_neighbour(method, lons, small_panels):
    """Its weight is near 1e-8, so a small error in the weighted space is huge in kelvin."""
    field = climate(500, 5, lons, land=False).assign_coords(lat=[-90.0, -45, 0, 45, 90])
    field[:, 0], field[:, -1] = field[:, 1].values, field[:, -2].values
    long_window = {"window": 200} if method == "ssa" and lons == 2 else {}
    back = fit(method, field, **long_window).reconstruct()
    np.testing.assert_allclose(back[:, [0, -1]], back[:, [1, -2]], atol=0.02)
