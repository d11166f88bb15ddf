"""A summary leads with the result, and says what was assumed and left out."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gpupca
from gpupca.results import wording
from tests.helpers import climate, oracle, write_netcdf
from tests.test_saved import FOLDER, MAKERS

FIELD = climate(48, 3, 4)
VALUES = np.random.default_rng(0).normal(size=(12, 3, 5))
LAT, LON = [0.0, 10, 20], [0.0, 10, 20, 30, 40]
MONTHS = pd.date_range("2000-01-01", periods=12, freq="MS")


def small(time=MONTHS, lat=LAT, lon=LON):
    return xr.DataArray(VALUES, {"time": time, "lat": lat, "lon": lon}, ("time", "lat", "lon"), "x")


def summary(data):
    return gpupca.eof(data, 2).summary()


def test_the_result_comes_first(cli, tmp_path):
    np.save(path := tmp_path / "x.npy", VALUES)
    lines = cli("eof", path, "--modes", 2, "-o", tmp_path / "eof.nc")[1].splitlines()
    variances, _, total = oracle(VALUES)
    assert lines[0] == f"2 modes explain {variances[:2].sum() / total:.1%} of the variance."
    assert lines[2].startswith("mode") and lines[-1].startswith("output")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (small(), "coslat: the square root of cos(latitude), since the grid is evenly spaced"),
        (small(lat=[0.0, 10, 13]), "area: the square root of each cell's area, since the grid is"),
        (VALUES, "none: all cells count equally, since the input gives no grid or areas"),
        (gpupca.open_field(small()).weighted("none"), "none: all cells count equally, as asked"),
        (gpupca.open_field(small()).weighted("coslat").weighted(VALUES[0] ** 2), "times the given"),
        ([small(), small().rename("y")], "each variable is then scaled to a total variance of 1"),
    ],
)
def test_which_weights_and_why(data, words):
    assert words in summary(data)["weighting"]


@pytest.mark.parametrize(
    ("numbers", "attrs", "dates", "sampling"),
    [
        (
            30 * np.arange(12),
            {"units": "days since 1850-01-01 00:00:00", "calendar": "360_day"},
            "from time, in days since 1850-01-01, on the 360_day calendar",
            "12, from 1850-01-01 to 1850-12-01, 1 month apart",
        ),
        (
            [0, *range(2, 13)],
            {"units": "months since 1958-01-01"},
            "from time, in calendar months since 1958-01-01, on the standard calendar",
            "12, from 1958-01-01 to 1959-01-01, mostly 1 month apart",
        ),
        (
            19900601 + np.arange(12),
            {},
            "from time, in digits such as YYYYMMDD, on the standard calendar",
            "12, from 1990-06-01 to 1990-06-12, 1 day apart",
        ),
        (np.arange(12), {"units": "mon"}, "none; time is taken for plain numbers in mon", "12"),
    ],
)
def test_how_dates_were_read(numbers, attrs, dates, sampling):
    found = summary(small(xr.Variable("time", numbers, attrs)))
    assert (found["dates"], found["sampling"]) == (dates, sampling)


def test_dates_that_were_moved_or_missing(tmp_path):
    ends = 30.0 * np.arange(1, 13)
    attrs = {"units": "days since 2000-01-01", "calendar": "360_day", "bounds": "time_bnds"}
    bounds = ("time", "two"), np.column_stack([ends - 30, ends])
    ends[-1] = np.nan
    data = small(xr.Variable("time", ends, attrs)).to_dataset().assign(time_bnds=bounds)
    data.isel(time=slice(6)).to_netcdf(tmp_path / "1.nc")
    data.isel(time=slice(6, None)).to_netcdf(tmp_path / "2.nc")
    found = summary(tmp_path)
    assert "moved from the end of its period" in found["dates"] and found["undated_records"] == 1
    assert found["sampling"] == "11, from 2000-01-16 to 2000-11-16, 1 month apart"


def test_what_was_left_out_is_counted_and_saved(tmp_path):
    field = FIELD.assign_coords(lon=[0.0, 120, 240, 360]).isel(time=[*range(48), 46, 47])
    field = gpupca.open_field(field).filter((3, None), 5).season("DJF")
    (result := gpupca.eof(field, 2)).save(tmp_path / "eof.nc")
    # The filter leaves March 1980 to October 1983, which has three winters and no part of another.
    counts = {"repeated_times": 2, "uncovered_times": 4, "repeated_cells": 3, "masked_cells": 1}
    assert result.run.counts == counts
    assert "2 maps that repeat an earlier time" in repr(result)
    assert repr(gpupca.load(tmp_path / "eof.nc")) == repr(result)
    assert summary(gpupca.open_field(FIELD).season("DJF"))["incomplete_periods"] == 2


def test_only_selected_repeats_count():
    repeated = FIELD.isel(time=[*range(48), 47])
    ensemble = gpupca.open_field([FIELD, repeated, repeated], concat="member")
    assert summary(ensemble)["repeated_times"] == 2
    assert summary(ensemble.select(member=[0, 1]))["repeated_times"] == 1
    assert "repeated_times" not in summary(ensemble.select(time=(1980, 1982)))


def test_what_no_step_removed():
    assert "but no seasonal cycle or trend" in repr(gpupca.eof(FIELD, 2))
    assert "keeps its mean" in repr(gpupca.eof(FIELD, 2, center=False))
    gappy = gpupca.open_field(FIELD.where(np.random.default_rng(0).random(FIELD.shape) > 0.1))
    for text in map(repr, (gpupca.eof(gappy.anomalies(), 2), gpupca.fill(gappy.anomalies(), 2))):
        assert "anomalies by month" in text and "no seasonal cycle" not in text


@pytest.mark.parametrize("name", MAKERS)
def test_old_and_new_results_are_put_in_words(name):
    new, old = repr(MAKERS[name]()), repr(gpupca.load(FOLDER / f"{name}.nc"))
    assert all(f"\n{title} " in new for title in ("dates", "weights", "solver", "time"))
    assert all(text.split("\n\n")[0].endswith(".") for text in (old, new)), "no sentence leads"
    assert "\nweights " in old and "masked cells" not in old + new


@pytest.mark.parametrize("command", ["project", "evaluate"])
def test_chosen_modes_keep_their_numbers(command, cli, tmp_path):
    data = write_netcdf(tmp_path / "sst.nc", climate(96, 3, 4))
    gpupca.eof(gpupca.open_field(data).season("JJA"), 3).save(fit := tmp_path / "eof.nc")
    words = command, fit, data, "--modes", "1,3", "-o", tmp_path / "out.nc"
    lines = cli(*words)[1].splitlines()
    table = lines[next(row for row, line in enumerate(lines) if line.startswith("mode")) :]
    assert [line.split()[0] for line in table[:3]] == ["mode", "1", "3"]
    assert json.loads(cli(*words, "--json")[1])["sampling"].startswith("8, made from 96, from 1980")


def test_a_share_is_never_rounded_to_all_or_nothing():
    shown = [wording.percent(share) for share in (0.0002, 0.5, 0.9998, 1.0)]
    assert shown == ["under 0.1%", "50.0%", "over 99.9%", "100.0%"]


@pytest.mark.parametrize(
    "method", [gpupca.ica, gpupca.pop, lambda data, count: gpupca.lfca(data, 4, count)]
)
def test_combinations_of_pcs_explain_what_those_do(method):
    values = np.random.default_rng(0).laplace(size=(60, 8))
    variances, _, total = oracle(values)
    assert f"3 modes explain {variances[:3].sum() / total:.1%} of" in repr(method(values, 3))


def test_rotated_waves_explain_what_the_chosen_ones_did():
    waves = gpupca.hilbert_eof(FIELD, 4)
    joint = gpupca.rotate(waves, [1, 3]).summary()["joint_variance_fraction"]
    assert joint == pytest.approx(float(waves.variance_fraction.sel(mode=[1, 3]).sum()))


def test_a_regression_without_modes_says_why():
    predictor, target = np.split(np.random.default_rng(0).normal(size=(100, 6)), [5], axis=1)
    chosen, given = (gpupca.pc_regression(predictor, target[:, 0], own) for own in ("auto", 0))
    assert chosen.modes == 0 and "No count of modes" in " ".join(repr(chosen).split())
    assert "No count of modes" not in " ".join(repr(given).split())


def test_the_map_that_shows_the_cells_behind_a_mean_counts_as_read():
    result = gpupca.eof(gpupca.open_field(FIELD).mean("lon"), 2)
    assert result.run.reads == pytest.approx(1 + 1 / len(FIELD), abs=1e-3)
