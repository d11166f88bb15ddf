"""project, index, evaluate, reconstruct and maps, and the formats that they write."""

import csv

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gpupca
from gpupca.errors import GpupcaError, OutputError
from tests.results.test_projection import MODEL, OBSERVED, anomalies, close


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODEL.convert_calendar("360_day", align_on="date").to_netcdf("model.nc")
    OBSERVED.to_netcdf("observed.nc")
    result = gpupca.eof(gpupca.open_field(OBSERVED).anomalies(), 3)
    result.save("fit.nc")
    return result


@pytest.fixture
def succeeds(cli):
    def run(line):
        status, _, err = cli(*line.split())
        assert status == 0, err

    return run


@pytest.mark.parametrize("how", ["--steps own", "--anomalies month", "--then anomalies"])
def test_project_to_csv(fit, succeeds, how):
    succeeds(f"project fit.nc model.nc {how} --modes 1,3 -o pcs.CSV")
    table = pd.read_csv("pcs.CSV", index_col="time")
    assert list(table) == ["pc1", "pc3"] and table.index[1] == "2031-02-01"
    close(table, fit.project(MODEL, steps="own").sel(mode=[1, 3]))


def test_an_index_can_be_read_back_as_one(fit, succeeds):
    succeeds("index fit.nc --modes 2 --index-base 1981:1985 -o index.csv")
    succeeds("index fit.nc observed.nc --modes 2 --index-base 1981:1985 -o index.nc")
    close(xr.load_dataset("index.nc")["index"], fit.index(modes=2, base=(1981, 1985)))
    succeeds("maps fit.nc --index index.csv:index2 --data observed.nc --draws 20 -o maps.nc")
    exact = xr.corr(anomalies(OBSERVED), fit.pcs[:, 1], "time")
    close(xr.load_dataset("maps.nc").index_correlation, exact)


def test_evaluate_to_netcdf(fit, succeeds):
    succeeds("evaluate fit.nc model.nc --modes 2 -o skill.nc")
    written, found = xr.load_dataset("skill.nc"), fit.evaluate(MODEL, 2)
    close(written.pattern_correlation, found.pattern_correlation)
    close(written.regression, found.regression_maps)


@pytest.mark.parametrize("scores", ["pcs.nc", "pcs.csv"])
def test_reconstruct_what_project_wrote(fit, succeeds, scores):
    succeeds(f"project fit.nc observed.nc --select time=1982:1983 -o {scores}")
    succeeds(f"reconstruct fit.nc --pcs {scores} -o back.nc")
    close(xr.load_dataarray("back.nc"), fit.reconstruct()[24:48])


def test_reconstruct_cluster_centres(fit, succeeds, tmp_path):
    (tmp_path / "centres.csv").write_text("regime,pc1,pc3\nblocked,1,0\nzonal,0,2\n")
    succeeds("reconstruct fit.nc --pcs centres.csv --anomalies -o maps.nc")
    expected = fit.reconstruct([3], pcs=[2], anomalies=True)
    close(xr.load_dataarray("maps.nc").sel(regime="zonal"), expected)


def test_labels_stay_text(succeeds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1", "@a,b", '-"c"\r\n+2']
    values = np.random.default_rng(0).normal(size=(4, 3, 3))
    coords = {"time": [-2.5, -1, 0, 1], "member": names, "station": names}
    data = xr.DataArray(values, coords, name="x")
    gpupca.eof(data, 3).save("fit.nc")
    succeeds("reconstruct fit.nc -o back.csv")
    with (tmp_path / "back.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header[2:] == [row[1] for row in rows[:3]] == [f"'{name}" for name in names]
    assert rows[0][0] == "-2.5"
    close(np.array([row[2:] for row in rows], float), values.reshape(12, 3))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("project fit.nc observed.nc -o pcs.xlsx", "and not .xlsx"),
        ("reconstruct fit.nc -o field.zarr", "and not .zarr"),
        ("reconstruct fit.nc -o field.csv", "no table"),
        ("maps fit.nc -o maps.csv", "no table"),
        ("eof observed.nc --modes 999 -o fit.csv", "no table"),
        ("project fit.nc observed.nc --weights none -o pcs.nc", "weights that were fitted"),
        ("project fit.nc observed.nc --steps none -o pcs.nc", "--steps"),
        ("index fit.nc --detrend -o index.nc", "--detrend is for INPUT"),
        ("maps fit.nc --significance -o maps.nc", "--data"),
        ("reconstruct fit.nc --pcs observed.nc -o field.nc", "no variable pcs"),
    ],
)
def test_refusals(fit, cli, line, message, tmp_path):
    status, _, err = cli(*line.split())
    assert status == 1 and message in err and not (tmp_path / line.split()[-1]).exists()


def test_a_result_is_not_saved_under_another_formats_name(fit):
    with pytest.raises(OutputError, match=r"not \.npz"):
        fit.save("fit.npz")
    fit.save("fit.v2")
    assert gpupca.load("fit.v2").modes == 3


def test_a_url_is_refused_without_its_password(fit):
    for read, name in ((gpupca.load, "fit.nc?token=secret"), (fit.correlation_with, "index.csv")):
        with pytest.raises(GpupcaError, match="download it first") as caught:
            read(f"memory://ann:secret@folder/{name}")
        assert "secret" not in str(caught.value)
