"""The same sweeps on real worker processes."""

import json
import os
import signal
import threading
import time
from dataclasses import replace

import distributed
import numpy as np
import psutil
import pytest

import gpupca
from gpupca import settings
from gpupca.backend import gpu_count
from gpupca.engine import phases
from gpupca.engine.executors import clients, cluster, sweeps
from tests.helpers import assert_contract, climate, coslat, write_netcdf

FIELD = climate(240, 60, 80)
WEIGHTED = FIELD * coslat(FIELD)
PRIVATE = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "silence_logs": 50,
}
IN_THIS_PROCESS = PRIVATE | {
    "processes": False,
    "protocol": "tcp://",
    "threads_per_worker": 1,
    "memory_limit": 0,
}
"""Workers that start at once, and that a test can look into."""


@pytest.fixture(scope="module")
def workers():
    with distributed.LocalCluster(n_workers=3, threads_per_worker=1, **PRIVATE) as own:
        yield own


@pytest.fixture
def client(workers):
    with distributed.Client(workers) as own:
        own.wait_for_workers(3)
        yield own


@pytest.fixture(params=[(1, 60, 80), (240, 5, 10)], ids=["maps", "series"])
def path(request, tmp_path):
    return write_netcdf(tmp_path / "x.nc", FIELD, zlib=True, chunksizes=request.param)


@pytest.mark.parametrize("solver", ["exact", "randomized"])
def test_the_same_answer_as_locally(client, path, solver):
    result = gpupca.eof(path, 4, solver=solver)
    assert "3 workers" in result.run.device and result.run.reads <= (3 if solver == "exact" else 1)
    assert_contract(result, WEIGHTED)
    np.testing.assert_allclose(result.project(path), result.pcs, atol=1e-3)
    assert not any(client.run(lambda: len(sweeps._runners)).values())


def test_steps_and_gaps(client, tmp_path):
    gappy = FIELD[:96].where(np.random.default_rng(0).random(FIELD[:96].shape) > 0.1)
    path = write_netcdf(tmp_path / "x.nc", gappy, zlib=True, chunksizes=(1, 60, 80))
    there, here = (
        gpupca.eof(gpupca.open_field(d).anomalies().detrend().standardize(), 2)
        for d in (path, gappy)
    )
    assert "workers" in there.run.device and "workers" not in here.run.device
    np.testing.assert_allclose(there.variances, here.variances, rtol=5e-3)
    assert gpupca.fill(path, 3).filled.notnull().sum() == FIELD[:96].notnull().sum()


def test_the_graph_grows_with_the_workers_and_not_the_panels(client, workers, path):
    before = workers.scheduler.n_tasks
    passes = gpupca.eof(path, 4, solver="randomized").run.passes
    assert workers.scheduler.n_tasks - before <= 6 + 6 * passes


def test_errors_on_workers_reach_the_user(client, tmp_path):
    path = write_netcdf(tmp_path / "x.nc", FIELD.where(FIELD.time != FIELD.time[100], np.inf))
    with pytest.raises(gpupca.GpupcaError, match=r"time=100.*infinite"):
        gpupca.eof(path)


def test_inside_a_task_the_job_stays_on_its_worker(client, path):
    assert "workers" not in client.submit(lambda: gpupca.eof(path, 2).run.device).result(60)


def test_a_scheduler_by_address_or_file(workers, path, tmp_path, cli, monkeypatch):
    (tmp_path / "s.json").write_text(json.dumps({"address": workers.scheduler_address}))
    for scheduler in (workers.scheduler_address, tmp_path / "s.json"):
        out = cli("eof", path, "-o", tmp_path / "out.nc", "--scheduler", scheduler, "--json")[1]
        assert "3 workers" in json.loads(out)["device"]
    monkeypatch.setattr(clients, "CONNECT_SECONDS", 0.2)
    assert (
        "did not appear"
        in cli("eof", path, "-o", tmp_path / "out.nc", "--scheduler", tmp_path / "no")[2]
    )


@pytest.mark.parametrize("in_pass", [1, 3])
def test_a_worker_is_killed_mid_pass(client, path, tmp_path, monkeypatch, in_pass):
    (signals := tmp_path / "signals").mkdir()
    run, killed = cluster.Cluster.run, []

    def kill():
        while not (busy := [int(file.name) for file in signals.iterdir()]):
            time.sleep(0.01)
        os.kill(busy[0], signal.SIGKILL)
        killed.append(busy[0])
        (signals / "go").touch()

    def interfering(self, task, known, tick):
        if task.number >= in_pass and task.function and not killed:
            task = replace(
                task, function=held_back, arguments=(task.function, signals, *task.arguments)
            )
            threading.Thread(target=kill, daemon=True).start()
        return run(self, task, known, tick)

    monkeypatch.setattr(cluster.Cluster, "run", interfering)
    assert_contract(gpupca.eof(path, 4, solver="randomized"), WEIGHTED)
    assert killed


def held_back(panel, function, signals, *arguments):
    """Keeps the workers inside the pass until the test has killed one."""
    (signals / str(os.getpid())).touch()
    while not (signals / "go").exists():
        time.sleep(0.01)
    return function(panel, *arguments)


def test_a_worker_for_each_gpu_on_loopback_only(monkeypatch, tmp_path):
    # Dask looks up the GPUs that its workers are given, if there are any.
    names = ["0", "0"] if gpu_count() else ["3", "5"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(names))
    with clients.worker_for_each_gpu(2, settings.Settings(memory=int(8e9))) as client:
        visible = client.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"])
        assert sorted(visible.values()) == names
        processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
        listening = {
            c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"
        }
        assert listening == {"127.0.0.1"}
        with client.as_current(), gpupca.options(device="cpu"):
            assert_contract(gpupca.eof(write_netcdf(tmp_path / "x.nc", FIELD), 2), WEIGHTED)


def test_the_workers_say_where_their_time_went(client, path, monkeypatch):
    shares, begin = [], phases.begin

    def watched(phase, thread_seconds=None):
        shares.append(thread_seconds)
        begin(phase, thread_seconds)

    monkeypatch.setattr(phases, "begin", watched)
    run = gpupca.eof(path, 2).run
    passes = [own for own in shares if own is not None]
    assert len(passes) == run.passes and passes[0][phases.READING] > 0
    assert run.seconds == pytest.approx(sum(run.phases.values()))
