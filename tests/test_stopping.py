"""Signals in every phase of a job. A moment is a count of calls, so speed does not move it."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest

import gpupca
from tests.helpers import climate, write_netcdf

# Runs each job in a forked child, which signals itself at the given call within the given modules.
SERVER = """
import json, os, signal, sys
import netCDF4, dask.local, matplotlib.backends.backend_agg
import gpupca.__main__, gpupca.analysis.eof, gpupca.plot

def run(modules, moment, stop, program):
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += frame.f_globals.get("__name__", "").startswith(modules)
        if calls == moment:
            sys.settrace(None)
            os.kill(os.getpid(), stop)

    sys.stdout = open(os.devnull, "w")
    signal.alarm(60)
    try:
        sys.settrace(count)
        exec(program)
    except SystemExit as end:
        return end.code
    finally:
        os.write(1, b"%d " % calls)
    return 0

def command(words):
    sys.argv[1:] = words.split()
    gpupca.__main__.run()

gpupca.open_field("in.nc")
for number in gpupca.stopping.STOP_SIGNALS:
    signal.signal(number, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)
for line in sys.stdin:
    if not (child := os.fork()):
        os._exit(run(*json.loads(line)))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
FIT = "eof in.nc -o out.nc --solver randomized --device cpu"
SIGNALS = signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    path = write_netcdf(folder / "in.nc", climate(120, 20, 30), zlib=True)
    gpupca.eof(path, 2).save(folder / "modes.nc")
    return folder


@pytest.fixture(scope="module")
def job(folder):
    """Returns (calls, status), or only the status if the process ended from a signal."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    pipes["text"] = True
    root = str(gpupca.__path__[0]).removesuffix("gpupca")
    program = f"import sys; sys.path.insert(0, {root!r})\n{SERVER}"
    with subprocess.Popen([sys.executable, "-c", program], cwd=folder, **pipes) as server:

        def run(program, modules, moment=-1, stop=0):
            print(json.dumps([modules, moment, stop, program]), file=server.stdin, flush=True)
            return [int(word) for word in server.stdout.readline().split()]

        yield run
        server.stdin.close()


def moments(calls, count):
    return np.random.default_rng(0).integers(1, 1 + 0.95 * calls, count).tolist()


@pytest.mark.parametrize(
    ("words", "modules"),
    [
        (FIT, "gpupca.sources"),
        (FIT, "gpupca.engine.panels"),
        (FIT, "gpupca.solvers.conventions"),
        (FIT, "xarray.backends.locks"),
        ("reconstruct modes.nc -o out.nc", "gpupca.results.rendering"),
        ("plot modes.nc -o out.png --dpi 30", "matplotlib.backends.backend_agg"),
    ],
    ids=["opening", "passes", "finishing", "writing", "streaming", "drawing"],
)
def test_a_command_ends_and_leaves_the_folder_as_it_was(words, modules, job, folder):
    calls, status = job(f"command({words!r})", modules)
    assert status == 0
    before = {file: file.stat().st_mtime_ns for file in folder.iterdir()}
    count = 2 if words.startswith("plot") else len(SIGNALS)
    for moment, stop in zip(moments(calls, count), SIGNALS, strict=False):
        assert job(f"command({words!r})", modules, moment, stop) == [128 + stop]
        assert {file: file.stat().st_mtime_ns for file in folder.iterdir()} == before


def test_a_script_that_is_terminated_leaves_no_hidden_file(job, folder):
    program, modules = "gpupca.load('modes.nc').save('copy.nc')", "gpupca.results.checksum"
    calls, _ = job(program, modules)
    assert job(program, modules, calls, signal.SIGTERM) == [143]
    assert not list(folder.glob(".*"))


def test_files_can_be_used_again_after_ctrl_c_in_a_notebook(job, folder):
    program = """
try:
    gpupca.load('modes.nc').save('copy.nc')
except KeyboardInterrupt:
    gpupca.load('modes.nc').save('copy.nc')
    sys.exit(7)
"""
    calls, _ = job(program, "xarray.backends.locks")
    for moment in moments(calls, 6):
        assert job(program, "xarray.backends.locks", moment, signal.SIGINT)[-1] == 7
        assert not list(folder.glob(".*"))


def test_an_ignored_signal_stays_ignored(job):
    program = f"signal.signal(signal.SIGHUP, signal.SIG_IGN); command({FIT!r})"
    assert job(program, "gpupca.solvers", 5, signal.SIGHUP)[-1] == 0


def test_kills_at_random_moments_lose_nothing(job, folder):
    calls, _ = job(f"command('{FIT} --checkpoint whole')", "gpupca.")
    expected = gpupca.load(folder / "out.nc").patterns
    for trial, moment in enumerate(moments(calls, 9)):
        program = f"command('{FIT} --checkpoint {trial}')"
        stop = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)[trial % 3]
        assert job(program, "gpupca.", moment, stop)[-1] in (-signal.SIGKILL, 128 + stop)
        np.testing.assert_allclose(gpupca.load(folder / "out.nc").patterns, expected, atol=1e-7)
        assert job(program, "gpupca.")[-1] == 0
        np.testing.assert_allclose(gpupca.load(folder / "out.nc").patterns, expected, atol=1e-7)
