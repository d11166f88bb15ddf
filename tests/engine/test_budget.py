"""Streaming under a memory budget, and what the job really has."""

import gc
import json
import re
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import dask
import h5py
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import gpupca
from gpupca.backend import CPU, budget, resources
from gpupca.engine import matrix
from gpupca.engine.panels.lanes import Lanes
from gpupca.engine.planning.job import GuessFailed
from gpupca.errors import BudgetError, InputError
from tests.helpers import assert_contract, climate, coslat, matrix_with, write_hdf5, write_netcdf

FIELD = climate(400, 40, 60)
MEASURED = """
import sys, gpupca.cli
from gpupca.backend.resources import resident_bytes

gpupca.open_field(next(word for word in sys.argv if word.endswith("x.nc")))
budget = resident_bytes() + 200_000_000
gpupca.cli.main([*sys.argv[1:], "--memory", str(budget)])
print("budget:", budget, open("/proc/self/status").read(), file=sys.stderr)
"""
STORAGES = {
    "contiguous": {},
    "maps": {"chunksizes": (1, 40, 60)},
    "compressed maps": {"chunksizes": (1, 40, 60), "zlib": True},
    "compressed series": {"chunksizes": (400, 2, 6), "zlib": True},
    "tiles": {"chunksizes": (30, 7, 9), "zlib": True},
}


@pytest.mark.parametrize("storage", STORAGES)
def test_what_fits_is_read_once_and_what_does_not_gives_the_same_answer(
    storage, device, small_panels, tmp_path
):
    path = write_netcdf(tmp_path / "x.nc", FIELD, **STORAGES[storage])
    cached = gpupca.eof(path, 4)
    assert cached.run.reads == 1 and cached.run.passes <= 6
    with gpupca.options(memory=2_500_000):
        streamed = gpupca.eof(path, 4)
        misses = streamed.project(path) - streamed.pcs
    assert (misses.std("time") < 2e-3 * streamed.pcs.std("time")).all()
    assert streamed.run.reads < 4.1 and (device == "cuda" or streamed.run.reads > 1.5)
    for result in (cached, streamed):
        assert_contract(result, FIELD * coslat(FIELD))


def test_exact_takes_two_passes_and_one_more_if_the_samples_are_split():
    values = matrix_with(np.arange(1, 40) ** -1.0, 40, 300)
    assert [gpupca.eof(v, 3, solver="exact").run.passes for v in (values, values.T)] == [2, 3]


def test_a_cell_that_is_empty_at_first_is_not_dropped(split, device):
    field = climate(200, 12, 16)
    field[:150, 5:7] = np.nan
    result = gpupca.eof(field, 2)
    assert (result.eofs[0].notnull() == field.notnull().any("time")).all()


def test_a_job_that_cannot_fit_is_refused_unread_with_a_budget_that_would_do(
    small_panels, tmp_path, monkeypatch
):
    path = write_netcdf(tmp_path / "x.nc", FIELD, **STORAGES["compressed maps"])
    with monkeypatch.context() as patch, gpupca.options(device="cpu", memory="100kB"):
        patch.setattr("deflate.zlib_decompress", None)
        with pytest.raises(BudgetError, match="at least") as refusal:
            gpupca.eof(path, 4)
    with gpupca.options(device="cpu", memory=re.search(r"at least (\d+MB)", str(refusal.value))[1]):
        assert gpupca.eof(path, 4).modes == 4


@pytest.mark.parametrize(
    "words",
    [
        ["eof"],
        ["eof", "--solver", "exact", "--anomalies", "month", "--standardize"],
        ["fill", "--modes", "3"],
    ],
    ids=" ".join,
)
def test_the_budget_bounds_the_whole_process(tmp_path, words):
    path, field = tmp_path / "x.nc", climate(6, 250, 400)
    generator = np.random.default_rng(0)
    times = np.datetime64("1950-01") + np.arange(600)
    big = field.reindex(time=times.astype("M8[ns]")).copy(data=np.empty((600, 250, 400), "f4"))
    np.matmul(
        generator.normal(size=(600, 6)).astype("f4"),
        (field.values - 288).reshape(6, -1),
        out=big.values.reshape(600, -1),
    )
    write_netcdf(path, big, chunksizes=(1, 250, 400))
    options = ["-o", tmp_path / "out.nc", "--device", "cpu", "--json"]
    options += ["--modes", "3"] * (words[0] == "eof")
    command = [sys.executable, "-c", MEASURED, *words, path, *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout, done.stderr
    assert json.loads(done.stdout)["reads"] > 1
    budget, peak = (int(re.search(rf"{n}:\s*(\d+)", done.stderr)[1]) for n in ("budget", "VmHWM"))
    assert peak * 1024 <= budget


def test_the_defaults_follow_cgroups_and_slurm(tmp_path, monkeypatch):
    (step := tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "membership").write_text("0::/job/step\n")
    (step / "memory.max").write_text("max\n")
    (tmp_path / "job/memory.max").write_text("3000000000\n")
    (tmp_path / "job/memory.stat").write_text("anon 1000000000\nfile 1900000000\nshmem 0\n")
    (tmp_path / "job/cpu.max").write_text("100000 100000\n")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    for cached in ("_cgroup_memory_limits", "_cgroup_cpu_quotas"):
        monkeypatch.setattr(resources, cached, getattr(resources, cached).__wrapped__)
    monkeypatch.setattr(resources, "resident_bytes", lambda: 0)
    assert resources.default_budget() == pytest.approx(0.85 * 2e9) and resources.thread_count() == 1
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    assert resources.default_budget() == pytest.approx(0.85 * 1000 * 2**20)
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    assert resources.default_budget() == pytest.approx(0.85 * 400 * 2**20)


@pytest.mark.parametrize("storage", [{}, {"compression": 1}, {"compression": "lzf"}], ids=str)
def test_a_file_that_changes_mid_run_is_an_error(tmp_path, storage, monkeypatch, small_panels):
    path, sweep = write_hdf5(tmp_path / "x.h5", FIELD.values, **storage), matrix.Matrix.sweep

    def overwriting(self, *arguments, **keywords):
        outputs = sweep(self, *arguments, **keywords)
        with h5py.File(path, "r+") as file:
            file["data"][0] = 0
        return outputs

    monkeypatch.setattr(matrix.Matrix, "sweep", overwriting)
    with (
        gpupca.options(device="cpu", memory=2_500_000),
        pytest.raises(InputError, match=r"x\.h5.*changed"),
    ):
        gpupca.eof(path, 4)


def test_threads_and_dask_tasks_are_safe_and_leave_no_trace(small_panels, tmp_path):
    path = write_netcdf(tmp_path / "x.nc", FIELD[:60], zlib=True)
    expected, before = gpupca.eof(path, 3).variances, threadpool_info()

    def job(number):
        gpupca.eof(path, 3).save(tmp_path / f"{number}.out")
        return gpupca.load(tmp_path / f"{number}.out").variances

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(job, range(4)))
    results += dask.compute(*(dask.delayed(job)(number) for number in range(4, 7)))
    np.testing.assert_allclose(results, [expected] * 7, rtol=1e-5)
    assert threadpool_info()[: len(before)] == before


def test_a_batch_that_is_loaded_anew_is_freed_at_once():
    """Commands seldom collect cycles, so a failed guess of the land must leave none."""
    lanes = Lanes(2, CPU, 2, threading.Event())

    def failed_load():
        batch = np.zeros(3)

        def deal(item, lane):
            batch[item] = 1
            raise GuessFailed

        with suppress(GuessFailed):
            lanes.each([0], deal)
        return weakref.ref(batch)

    gc.disable()
    try:
        assert failed_load()() is None
    finally:
        gc.enable()


def test_a_refusal_of_unread_data_also_names_the_budget_for_gaps(small_panels, tmp_path):
    gappy = FIELD[:12].where(np.random.default_rng(0).random((12, 40, 60)) > 0.02)
    path = write_netcdf(tmp_path / "x.nc", gappy, **STORAGES["compressed maps"])
    with gpupca.options(device="cpu", memory="100kB"), pytest.raises(BudgetError) as refusal:
        gpupca.eof(path, 6)
    figures = re.search(r"at least (\d+)MB \((\d+)MB if it has no gaps", str(refusal.value))
    assert int(figures[1]) > int(figures[2])
    with gpupca.options(device="cpu", memory=f"{figures[1]}MB"):
        assert gpupca.eof(path, 6).run.solver == "als"


@pytest.mark.parametrize("solver", ["auto", "exact", "randomized"])
def test_every_refusal_of_a_variance_fraction_names_a_budget_for_its_most_modes(
    solver, small_panels, tmp_path, monkeypatch
):
    monkeypatch.setattr(budget, "SLACK_MB", 0)
    noise = np.random.default_rng(0).standard_normal((100, 8000), "f4")
    path = write_hdf5(tmp_path / "x.h5", noise)
    shares = np.linalg.svd(noise - noise.mean(axis=0, dtype=float), compute_uv=False) ** 2
    expected = np.searchsorted(shares.cumsum() / shares.sum(), 0.9) + 1

    def refused(memory):
        with gpupca.options(device="cpu", memory=memory), pytest.raises(BudgetError) as refusal:
            gpupca.eof(path, 0.9, solver=solver)
        return str(refusal.value)

    unread = refused("100kB")
    # That is for a first guess of ten modes, whose plan has no room for the true count.
    later = refused(re.findall(r"(\d+MB)(?: and| if)", unread)[0])
    (enough,) = {re.search(r"up to 90 modes, for which (\d+MB)", m)[1] for m in (unread, later)}
    with gpupca.options(device="cpu", memory=enough):
        assert gpupca.eof(path, 0.9, solver=solver).modes == expected


@pytest.mark.parametrize(
    "work",
    [
        gpupca.rotate,
        gpupca.bootstrap,
        lambda result: gpupca.congruence(result, result),
        lambda result: result.regression_maps(),
        lambda result: result.trend_map(),
        lambda result: result.reconstruct(),
        lambda result: gpupca.plot.sheet(result),
    ],
)
def test_work_on_a_result_is_refused_with_a_budget_that_would_do(work, monkeypatch):
    result = gpupca.eof(FIELD[:30, :8, :8], 3)
    monkeypatch.setattr(resources, "resident_bytes", lambda: 100_000_000)
    with gpupca.options(memory="100MB"), pytest.raises(BudgetError) as refusal:
        work(result)
    with gpupca.options(memory=re.search(r"at least (\d+MB)", str(refusal.value))[1]):
        work(result)
