"""Drawn commands, shapes and chunkings, each within the smallest budget that it accepts.

The suite makes a few draws. For many, run this file with `--budget-draws 200`.
"""

import re
import subprocess
import sys
from dataclasses import dataclass

import netCDF4
import numpy as np
import pytest

from gpupca.backend.budget import SLACK_MB

MEASURED = """
import atexit, sys, gpupca.__main__
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
gpupca.__main__.run()
"""
# Each job is the command that is measured, after any that make its input.
EOF = "eof in.nc --modes {modes} -o modes.nc"
JOBS = [
    ["mca in.nc in.nc --modes {modes}"],
    [EOF, "maps modes.nc"],
    ["pop in.nc --pca-modes {modes}"],
    ["eof in.nc --modes {modes}"],
    ["eof in.nc --modes {modes} --anomalies month --detrend --standardize"],
    ["eof in.nc --modes {modes} --solver randomized"],
    ["ica in.nc --modes {modes}"],
    ["cca in.nc in.nc --pca-modes {modes}"],
    ["rda in.nc in.nc --pca-modes {modes}"],
    ["lfca in.nc --cutoff 10 --pca-modes {modes}"],
    ["opa in.nc --max-lag 3 --pca-modes {modes}"],
    ["hilbert_eof in.nc --modes {modes}"],
    ["extended_eof in.nc --lags 3 --modes {modes}"],
    ["ssa in.nc --window 3 --modes {modes}"],
    ["eof gaps.nc --modes {modes}"],
    ["fill gaps.nc --modes {modes}"],
    ["pc_regression in.nc --target in.nc --modes {modes} --lead 1"],
    [EOF, "rotate modes.nc --method promax"],
    [EOF, "maps modes.nc --trend --draws 20"],
    [EOF, "bootstrap modes.nc --draws 20"],
    [EOF, "congruence modes.nc modes.nc"],
    [EOF, "project modes.nc in.nc"],
    [EOF, "reconstruct modes.nc"],
    [EOF, "plot modes.nc -o out.png"],
    ["mca in.nc in.nc --modes {modes} -o modes.nc", "rotate modes.nc"],
    ["pop in.nc --pca-modes {modes} -o modes.nc", "plot modes.nc -o out.pdf"],
    ["pop in.nc --pca-modes {modes} -o modes.nc", "reconstruct modes.nc"],
    ["eof gaps.nc --modes {modes} --anomalies month --detrend"],
]
SHAPES = {"wide": (40, 400, 600), "tall": (200_000, 4, 6), "square": (2000, 50, 60)}


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        seeds = range(metafunc.config.getoption("--budget-draws"))
        metafunc.parametrize(
            "seed", seeds, ids=lambda n: f"{n}-{JOBS[n % len(JOBS)][-1].split()[0]}"
        )


@dataclass
class Outcome:
    status: int
    peak: float
    """In MB."""
    log: str

    def number(self, pattern):
        return int(re.search(pattern, self.log)[1])


def run(words, folder, megabytes=None):
    words = words.split() + ["-o", "out.nc"] * (" -o " not in words and "congruence" not in words)
    words += ["--memory", f"{megabytes}MB"] * bool(megabytes)
    root = __file__.removesuffix("tests/engine/test_peak_memory.py")
    line = [sys.executable, "-c", f"import sys; sys.path.insert(0, {root!r}){MEASURED}", *words]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    log, _, status = done.stderr.partition("Name:")
    return Outcome(done.returncode, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1.024e-3, log)


def write(path, shape, values=None, calendar="standard", **storage):
    """Without `values` nothing is written, so the file is small whatever its shape."""
    with netCDF4.Dataset(path, "w") as file:
        units = {"time": "hours since 1900-01-01", "lat": "degrees_north", "lon": "degrees_east"}
        for (name, unit), size in zip(units.items(), shape, strict=True):
            file.createDimension(name, size)
            axis = file.createVariable(name, "f8", name, chunksizes=[min(size, 10_000)])
            axis.units = unit
        dtype = "f4" if values is None else values.dtype
        field = file.createVariable("x", dtype, tuple(units), **storage)
        if values is not None:
            file["time"].calendar = calendar
            file["time"][:] = np.arange(shape[0]) * max(1, 24_000 // shape[0])
            file["lat"][:] = np.linspace(-80, 80, shape[1])
            file["lon"][:] = np.arange(shape[2]) * 360 / shape[2]
            field[:] = values.reshape(shape)


def low_rank(shape, generator, dtype="f4", rank=20):
    series = generator.laplace(size=(shape[0], rank)) / np.arange(1, rank + 1)
    return series.astype(dtype) @ generator.standard_normal((rank, shape[1] * shape[2]), dtype)


def drawn_storage(shape, generator):
    times, lats, lons = shape
    chunkings = [
        None,
        (max(1, 500 // (lats * lons)), lats, lons),
        (times, 2, max(1, 2000 // times)),
        (max(2, times // 10), lats // 4, lons // 3),
        (10, 4, 6),
    ]
    chunks = chunkings[generator.integers(len(chunkings))]
    return {"chunksizes": chunks, "zlib": bool(chunks and generator.integers(2)), "complevel": 1}


def smallest_budget(words, folder):
    """What a refusal names, once there is room to load what the job must know to tell."""
    ample, budget = np.inf, 1
    while True:
        refused = run(words, folder, budget)
        assert refused.status == 1 and "pass 1" not in refused.log, refused.log
        assert budget == 1 or refused.peak <= budget, refused.log
        named = refused.number(r"at least (\d+)MB")
        if "ample" not in refused.log:
            if "if it has no gaps" in refused.log and "gaps.nc" not in words:
                named = refused.number(r"(\d+)MB if it has no gaps")
            assert named <= ample
            return named
        ample = min(ample, named)
        budget = refused.number(r"take (\d+)MB") + refused.number(r"which (\d+)MB") + SLACK_MB


def test_a_drawn_job_keeps_the_smallest_budget_that_it_accepts(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUPCA_DEVICE", "cpu")
    generator = np.random.default_rng(seed)
    # Each job meets each kind of shape in turn.
    usual = list(SHAPES.values())[(seed + seed // len(JOBS)) % len(SHAPES)]
    shape = tuple(int(size * generator.uniform(1, 1.3)) for size in usual)
    modes = generator.choice([3, 8, 14])
    *earlier, words = (job.format(modes=modes) for job in JOBS[seed % len(JOBS)])
    values = low_rank(shape, generator, generator.choice(["f4", "f4", "f8"]))
    if "gaps.nc" in words:
        values[generator.random(values.shape) < 0.1] = np.nan
    how = drawn_storage(shape, generator) | {"calendar": generator.choice(["standard", "noleap"])}
    write(tmp_path / ("gaps.nc" if "gaps.nc" in words else "in.nc"), shape, values, **how)
    print(words, modes, shape, values.dtype, how)
    for job in earlier:
        assert run(job, tmp_path).status == 0

    budget = smallest_budget(words, tmp_path)
    done = run(words, tmp_path, budget)
    print(f"{done.peak:.0f} of {budget} MB")
    assert done.status == 0 and done.peak <= budget, done.log


@pytest.mark.parametrize("shape", [(200_000_000, 2, 3), (3, 30_000, 40_000)], ids=str)
def test_labels_that_would_break_the_budget_are_not_loaded(shape, tmp_path):
    write(tmp_path / "in.nc", shape, chunksizes=(3, 2, 3))
    refused = run("eof in.nc", tmp_path, 300)
    assert refused.status == 1 and refused.peak < 200, refused.log
    assert refused.number(r"at least (\d+)MB") * 1e6 > 100 * max(shape[0], shape[1] * shape[2])


def test_many_small_chunks_take_no_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUPCA_DEVICE", "cpu")
    shape = 100, 40, 40
    write(
        tmp_path / "in.nc", shape, low_rank(shape, np.random.default_rng(0)), chunksizes=(1, 2, 2)
    )
    done = run("eof in.nc", tmp_path, 220)
    assert done.status == 0 and done.peak <= 220, done.log
