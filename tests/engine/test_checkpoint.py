"""Jobs that are killed and run again."""

import signal
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest

import gpupca
from gpupca.engine.executors import executor
from tests.helpers import climate, write_netcdf

FIELD = climate(120, 20, 30)
GAPPY = FIELD.where(np.random.default_rng(0).random(FIELD.shape) > 0.1)


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("solver", "data"),
    [("exact", FIELD), ("randomized", FIELD), ("auto", GAPPY)],
    ids=["exact", "randomized", "als"],
)
def test_a_job_stopped_after_every_pass_gives_the_same_result(
    solver, data, split, device, tmp_path, monkeypatch
):
    field = gpupca.open_field(write_netcdf(tmp_path / "x.nc", data[:48, :10])).standardize()
    field = field.anomalies() if data is FIELD else field
    expected, run, ran = gpupca.eof(field, 2, solver=solver), executor.Threads.run, []

    def once(self, task, *arguments):
        if ran[-1] not in (None, task.number):
            raise Killed
        ran[-1] = task.number
        return run(self, task, *arguments)

    monkeypatch.setattr(executor.Threads, "run", once)
    result = None
    with gpupca.options(checkpoint=tmp_path / "saved"):
        while result is None and len(ran) < 100:
            ran.append(None)
            try:
                result = gpupca.eof(field, 2, solver=solver)
            except Killed:
                continue
    assert ran == list(range(1, result.run.passes + 1))
    assert result.run.counts["resumed_passes"] == result.run.passes - 1
    np.testing.assert_allclose(result.variances, expected.variances, rtol=1e-5)
    np.testing.assert_allclose(result.patterns, expected.patterns, atol=1e-4)


def resumed(data, folder, **settings):
    with gpupca.options(checkpoint=folder):
        result = gpupca.eof(data, **{"modes": 3, "solver": "randomized"} | settings)
    return result.run.counts.get("resumed_passes", 0), result


def test_other_input_or_settings_never_use_a_checkpoint(tmp_path):
    path, saved = write_netcdf(tmp_path / "x.nc", FIELD), tmp_path / "saved"
    field = gpupca.open_field(path)
    first = resumed(field, saved)[1]
    assert resumed(field, saved)[0] == first.run.passes
    for other in (
        field.weighted("none"),
        field.detrend(),
        field.select(lat=(0, 90)),
        FIELD,
        FIELD + FIELD[0],
    ):
        assert resumed(other, saved)[0] == 0
    assert resumed(field, saved, seed=1)[0] == resumed(field, saved, center=False)[0] == 0
    assert resumed(write_netcdf(path, 2 * FIELD), saved)[0] == 0
    with pytest.raises(gpupca.GpupcaError, match="cannot tell whether"):
        resumed(da.from_array(FIELD.values), saved)


def test_a_damaged_checkpoint_is_never_used(tmp_path):
    expected, generator = resumed(FIELD, tmp_path)[1], np.random.default_rng(0)
    files = sorted(tmp_path.iterdir())
    originals = [file.read_bytes() for file in files]
    for trial in range(30):
        content = bytearray(originals[(trial + (trial == 0)) % len(files)])
        place = int(
            generator.integers(len(content)) if trial % 2 else generator.integers(-400, 200)
        )
        content[place] ^= (trial > 0) << trial % 8
        files[trial % len(files)].write_bytes(content[:place] if trial % 5 == 4 else content)
        np.testing.assert_array_equal(resumed(FIELD, tmp_path)[1].patterns, expected.patterns)


SERVER = """
import os, signal, sys
import netCDF4, dask.array, dask.threaded
import gpupca.analysis.eof, gpupca.cli

def run(moment, stop, words):
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += frame.f_globals.get("__name__", "").startswith("gpupca.")
        if calls == moment:
            sys.setprofile(None)
            os.kill(os.getpid(), stop)

    sys.stdout = open(os.devnull, "w")
    try:
        sys.setprofile(count)
        return gpupca.cli.main(words)
    except SystemExit as exit:
        return exit.code
    finally:
        os.write(1, b"%d " % calls)

gpupca.open_field(sys.argv[1])
signal.signal(signal.SIGINT, signal.default_int_handler)
for line in sys.stdin:
    moment, stop, *words = line.split()
    if not (child := os.fork()):
        os._exit(run(int(moment), int(stop), words))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def test_twenty_kills_at_random_moments_lose_nothing(tmp_path):
    """A moment is a count of the package's calls, so the machine's speed does not move it."""
    path, output = write_netcdf(tmp_path / "x.nc", FIELD, zlib=True), tmp_path / "out.nc"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", SERVER, path], text=True, **pipes) as server:

        def job(trial, moment=-1, stop=0):
            words = f"eof {path} -o {output} --solver randomized --device cpu"
            words += f" --checkpoint {tmp_path}/{trial}"
            print(moment, int(stop), words, file=server.stdin, flush=True)
            return [int(word) for word in server.stdout.readline().split()]

        calls, status = job("whole")
        assert status == 0
        expected, stopped = gpupca.load(output), 0
        for trial, share in enumerate(np.random.default_rng(0).uniform(0.05, 0.98, 20)):
            stop = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)[trial % 3]
            status = job(trial, int(share * calls), stop)[-1]
            # Python swallows a signal's exception while it finalises an object.
            assert status in (0, -stop, 128 + stop)
            stopped += status != 0
            np.testing.assert_array_equal(gpupca.load(output).patterns, expected.patterns)
            assert job(trial)[-1] == 0
            np.testing.assert_allclose(gpupca.load(output).patterns, expected.patterns, atol=1e-7)
            expected = gpupca.load(output)
        server.stdin.close()
    assert stopped >= 15
