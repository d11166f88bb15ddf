"""The commands, and what they say about bad input."""

import json
import os
import pty
import re
import subprocess
import sys

import h5py
import numpy as np
import pytest
import xarray as xr

import gpupca
from tests.helpers import climate, write_hdf5, write_netcdf

FIELD = climate(72, 30, 40)


@pytest.fixture
def data(tmp_path):
    return write_netcdf(tmp_path / "in.nc", FIELD, zlib=True, chunksizes=(2, 30, 40))


def test_demo(cli, tmp_path):
    status, out, _ = cli("demo", tmp_path / "new")
    assert status == 0 and "variance fraction" in out
    assert (tmp_path / "new/demo_eofs.png").read_bytes().startswith(b"\x89PNG")
    assert gpupca.load(tmp_path / "new/demo_eofs.nc").variance_fraction[0] > 0.2


def test_eof_prints_results_and_progress_apart(cli, data, tmp_path):
    status, out, err = cli("eof", data, "-o", tmp_path / "x.nc", "--modes", 0.5, "--json")
    summary = json.loads(out)
    assert status == 0 and summary["cumulative_fraction"][-1] >= 0.5
    assert {"modes", "solver", "device", "weights", "passes", "seconds"} <= set(summary)
    assert err.startswith("gpupca: starting pass 1 of about") and "\r" not in err
    assert not cli("eof", data, "-o", tmp_path / "x.nc", "--quiet")[2]


def test_a_terminal_gets_a_bar(data, tmp_path):
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command = [sys.executable, "-m", "gpupca", "eof", data, "-o", tmp_path / "x.nc"]
    subprocess.run(command, stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    assert re.search(rb"pass 1 of about \d+ +0%\|", os.read(ours, 10_000))


def test_a_recipe_then_project_and_reconstruct(cli, tmp_path):
    (folder := tmp_path / "raw").mkdir()
    for year, part in FIELD.groupby("time.year"):
        write_netcdf(folder / f"{year}.nc", part)
    recipe = [
        "--select",
        "lat=20:80",
        "--select",
        "lon=-80:40",
        "--anomalies",
        "month",
        "--base",
        "1980:1983",
    ]
    assert (
        cli("eof", folder, "-o", tmp_path / "nao.nc", *recipe, "--detrend", "--season", "DJF")[0]
        == 0
    )
    field = gpupca.open_field(FIELD).select(lat=(20, 80), lon=(-80, 40))
    expected = gpupca.eof(field.anomalies(base=(1980, 1983)).detrend().season("DJF"))
    assert cli("project", tmp_path / "nao.nc", folder, "-o", tmp_path / "index.nc")[0] == 0
    index = xr.load_dataset(tmp_path / "index.nc")
    np.testing.assert_allclose(index.pcs, expected.pcs, atol=1e-4)
    np.testing.assert_allclose(index.variance_fraction, expected.variance_fraction, rtol=1e-4)
    assert (
        cli("reconstruct", tmp_path / "nao.nc", "--modes", "1,3", "-o", tmp_path / "field.nc")[0]
        == 0
    )
    xr.testing.assert_allclose(
        xr.load_dataarray(tmp_path / "field.nc"), expected.reconstruct([1, 3])
    )


def test_weights_and_masks_from_files(cli, data, tmp_path):
    maps = xr.Dataset(
        {
            "w": 2 + 0 * FIELD[0].fillna(0) + FIELD.lat / 90,
            "keep": (FIELD.lon < 100) & (FIELD.lat > 0),
        }
    )
    maps.drop_vars("time").to_netcdf(tmp_path / "maps.nc")
    words = ["--weights", f"{tmp_path}/maps.nc:w", "--mask", f"{tmp_path}/maps.nc:keep", "--json"]
    summary = json.loads(cli("eof", data, "-o", tmp_path / "x.nc", *words)[1])
    expected = gpupca.eof((FIELD * maps.w).where(maps.keep).values)
    np.testing.assert_allclose(summary["eigenvalues"], expected.variances, rtol=1e-4)
    assert "overwrite the input" in cli("eof", data, "-o", tmp_path / "maps.nc", *words)[2]


def test_info_shows_the_plan_and_reads_no_data(cli, data, tmp_path, monkeypatch):
    monkeypatch.setattr("deflate.zlib_decompress", None)
    summary = json.loads(cli("info", data, "--json", "--solver", "exact")[1])
    assert summary["chunks"] == ["time 2 x lat 30 x lon 40"] and summary["weights"] == "coslat"
    assert summary["passes"] == 2 and summary["reads"] == 1 and summary["peak_memory_bytes"] > 0
    assert "needs a memory budget" in cli("info", data, "--memory", "1MB")[1]


def cut(path, data, format="NETCDF4"):
    FIELD.to_netcdf(path, format=format, engine="netcdf4")
    path.write_bytes(path.read_bytes()[:-50_000])


def flipped(path, data):
    with h5py.File(data) as file:
        offset = file["sst"].id.get_chunk_info(3).byte_offset
    content = bytearray(data.read_bytes())
    content[offset + 500] ^= 1
    path.write_bytes(content)


BAD_FILES = {
    "no such file": lambda path, data: None,
    "empty": lambda path, data: path.touch(),
    "not a NetCDF": lambda path, data: path.write_text("<html>Please log in</html>"),
    "truncated": cut,
    "truncated: it has": lambda path, data: cut(path, data, "NETCDF3_CLASSIC"),
    "is truncated:": lambda path, data: cut(path, data, "NETCDF3_64BIT_DATA"),
    "or corrupt": lambda path, data: path.write_bytes(b"CDF\x01" + bytes(range(200))),
    "checksum": flipped,
    "several fields": lambda path, data: xr.Dataset({"a": FIELD, "b": FIELD}).to_netcdf(path),
    "time=3, lat=0, lon=0 is infinite": lambda path, data: FIELD.where(
        FIELD.time != FIELD.time[3], np.inf
    ).to_netcdf(path),
    "no valid cell": lambda path, data: (FIELD * np.nan).to_netcdf(path),
    "no variance": lambda path, data: (FIELD * 0 + 0.1).to_netcdf(path),
    "one sample": lambda path, data: FIELD[:1].to_netcdf(path),
    "only one sample": lambda path, data: FIELD.where(FIELD.time == FIELD.time[0]).to_netcdf(path),
    "3 modes were asked for": lambda path, data: FIELD[:3].to_netcdf(path),
    "2 cells that hold data allow 2": lambda path, data: write_hdf5(
        path, np.eye(9, 5) * [1, 1, *[np.nan] * 3]
    ),
    "no numeric variable": lambda path, data: write_hdf5(path, np.array([[b"a", b"b"]] * 3)),
    "nothing to analyse": lambda path, data: write_hdf5(path, np.zeros((0, 5))),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_input_gets_one_message_and_the_old_result_survives(cli, data, tmp_path, cause):
    BAD_FILES[cause](tmp_path / "bad.nc", data)
    (tmp_path / "out.nc").write_text("earlier")
    status, out, err = cli(
        "eof", tmp_path / "bad.nc", "-o", tmp_path / "out.nc", "--modes", 3, "-q"
    )
    assert status == 1 and not out and err.count("\n") == 1
    assert "bad.nc" in err and cause in err
    assert (tmp_path / "out.nc").read_text() == "earlier" and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("in.nc", "overwrite the input"),
        ("link.nc", "overwrite the input"),
        ("no/x.nc", "does not exist"),
        (".", "folder"),
    ],
)
def test_the_output_is_checked_before_the_work(cli, data, tmp_path, output, cause):
    (tmp_path / "link.nc").symlink_to(data)
    status, _, err = cli("eof", data, "-o", tmp_path / output)
    assert status == 1 and cause in err and "pass" not in err.replace(str(tmp_path), "")
    with pytest.raises(gpupca.GpupcaError, match=cause):
        gpupca.eof(data, 1).save(tmp_path / output)


@pytest.mark.parametrize(
    "words",
    [
        ["--modes", "0"],
        ["--modes", "1.5"],
        ["--modes", "many"],
        ["--memory", "lots"],
        ["--threads", "0"],
        ["--device", "tpu"],
        ["--select", "lat"],
        ["--select", "lat=north:south"],
        ["--select", "lat=1:2:3"],
        ["--base", "1980:1981"],
        ["--anomalies", "month", "--base", "1980"],
        ["--weights", "heavy"],
        ["--lat", "phi"],
        ["--tol", "0"],
        ["--seed", "-1"],
    ],
    ids=" ".join,
)
def test_bad_options_get_one_message(cli, data, tmp_path, words):
    status, out, err = cli("eof", data, "-o", tmp_path / "x.nc", *words)
    assert status in (1, 2) and not out and err.count("\n") == 1 and "error" in err


def test_importing_and_help_load_nothing_heavy():
    program = (
        "import sys, gpupca.cli\n"
        "try: gpupca.cli.main(['eof', '--help'])\n"
        "finally: print(*{'numpy', 'dask', 'xarray', 'cupy'} & set(sys.modules), file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "--modes" in done.stdout and done.stderr == "\n"


@pytest.mark.parametrize("modes", ["many", "²", "-1"])
def test_fill_refuses_what_is_not_a_count(cli, data, tmp_path, modes):
    status, out, err = cli("fill", data, "-o", tmp_path / "x.nc", "--modes", modes)
    assert status in (1, 2) and not out and err.count("\n") == 1 and "modes" in err


def test_a_command_does_not_load_dask_arrays(data, tmp_path):
    program = (
        "import sys, gpupca.__main__\n"
        "try: gpupca.__main__.run()\n"
        "finally: print('dask.array' in sys.modules); import dask.array"
    )
    words = [sys.executable, "-c", program, "eof", data, "-o", tmp_path / "x.nc", "--device", "cpu"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert done.stdout.endswith("False\n") and gpupca.load(tmp_path / "x.nc").modes
