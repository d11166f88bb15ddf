import json
import subprocess
import sys
import tempfile

import numpy as np
import pytest

import gpupca
from gpupca.bench import comparison, processes, timing
from gpupca.errors import InputError
from tests.bench.test_matrix import made
from tests.test_docs import run_page


@pytest.fixture
def in_this_process(monkeypatch):
    """Spares each contender the seconds of its imports."""

    def measure(contender, arguments, calls, limits):
        arguments = list(map(processes.sendable, arguments))
        order = {"module": contender.__module__, "function": contender.__name__, "started": 0}
        return list(timing.timed_calls(order | {"arguments": arguments, "calls": calls}))[-1]

    monkeypatch.setattr(comparison, "measure", measure)


@pytest.fixture
def path(tmp_path):
    made().to_netcdf(tmp_path / "a.nc")
    return tmp_path / "a.nc"


def test_the_command_with_real_processes(cli, path, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    words = ["--modes", 3, "--peers", "gram", "--select", "lat=-50:90", "--repeats", 1]
    status, out, _ = cli("bench", path, *words, "-o", tmp_path / "out.json")
    report = json.loads((tmp_path / "out.json").read_text())
    assert status == 0
    assert (report["samples"], report["cells"], report["weights"]) == (24, 40, "coslat")
    ours, theirs = report["rows"]
    assert ours["error"] < 1e-5 and theirs["error"] < 1e-4
    assert theirs["ratio"] == theirs["seconds"] / ours["seconds"]
    assert set(ours["phases"]) == {"reading", "preparing", "solving", "finishing"}
    assert "| NumPy Gram script |" in out and "whole process" in out
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.nc", "out.json"]


def test_a_peer_pays_for_none_of_our_imports():
    script = "import sys, gpupca.bench.gpu_peers; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "gpupca.bench.loader" in loaded
    assert not {"xarray", "dask", "scipy", "h5py", "gpupca.backend"} & set(loaded.split())


def test_the_page_runs(in_this_process, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page("docs/bench.md", cli, {})


def test_a_missing_peer_is_named(in_this_process, cli, path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert (
        "torch.svd_lowrank: not installed (needs torch)" in cli("bench", path, "--peers=torch")[1]
    )
    rows = json.loads(cli("bench", path, "--peers=torch", "--json")[1])["rows"]
    assert [row["status"] for row in rows] == ["ok", "not installed"]


def test_gaps_are_left_out_for_all_and_timed_apart(in_this_process, tmp_path):
    data = made()
    data[3, 0, 0, :4] = np.nan
    data.to_netcdf(tmp_path / "a.nc")
    found = gpupca.bench.compare(tmp_path / "a.nc", modes=2, peers=["scipy"], repeats=1)
    ours, theirs, modelled = found.rows
    assert ours["error"] < 1e-5 and theirs["error"] < 1e-5
    assert modelled["note"] == "als" and not {"error", "ratio"} & set(modelled)
    assert "Of 52 cells with values, 4 have gaps." in str(found)


def test_no_peer_runs_if_every_cell_has_gaps(in_this_process, tmp_path):
    data = made()
    data[3, 0] = data[4, 1] = np.nan
    data.to_netcdf(tmp_path / "a.nc")
    found = gpupca.bench.compare(tmp_path / "a.nc", modes=2, repeats=1)
    assert [(row["contender"], row["status"]) for row in found.rows] == [
        (comparison.WITH_GAPS, "ok")
    ]
    assert "too few cells are left for 2 modes" in str(found)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--peers", "spark"], "there is no peer 'spark'"),
        (["--peers", "cuml", "--device", "cpu"], "needs a GPU"),
        (["--modes", "24"], "has at most 23 modes"),
        (["--modes", "0"], "modes must be a whole number"),
        (["--timeout", "0"], "timeout must be a number above 0"),
        (["--then", "detrend"], "takes no steps"),
        (["--select", "lat"], "--select takes"),
        (["--select", "time=2000-01"], "2 samples"),
        (["--var", "salt"], "salt"),
        (["-o", "{path}"], "would overwrite the input"),
    ],
)
def test_bad_arguments(words, message, cli, path):
    status, out, err = cli("bench", path, "-q", *(word.format(path=path) for word in words))
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_what_the_peers_cannot_take(tmp_path):
    with pytest.raises(InputError, match="paths or URLs"):
        gpupca.bench.compare(made())
    made().to_dataset().assign(salt=made()).to_netcdf(tmp_path / "two.nc")
    with pytest.raises(InputError, match="one variable"):
        gpupca.bench.compare(tmp_path / "two.nc", ["theta", "salt"])
    for factor, message in ((1j, "complex"), (np.inf, "infinite")):
        np.save(tmp_path / "a.npy", made().values * factor)
        with pytest.raises(InputError, match=message):
            gpupca.bench.compare(tmp_path / "a.npy")
