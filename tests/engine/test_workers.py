"""Workers that come and go, and what they share."""

import itertools
import logging
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import dask
import distributed
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca.backend import CPU, resources
from gpupca.engine.executors import cluster, watch, workers
from gpupca.engine.executors.shares import Shares
from gpupca.engine.panels.runner import Runner
from gpupca.engine.planning.capacity import UNLIMITED, Capacity
from gpupca.engine.planning.job import GuessFailed
from gpupca.errors import DeviceError
from gpupca.field.cells.averaging import GapsMove
from gpupca.settings import Settings
from tests.engine.test_beyond_memory import BYTES, textured
from tests.engine.test_cluster import IN_THIS_PROCESS
from tests.helpers import assert_contract, climate, coslat, planning_with, write_netcdf

FIELD = climate(96, 12, 16)
WEIGHTED = FIELD * coslat(FIELD)


@pytest.fixture
def path(tmp_path):
    return write_netcdf(tmp_path / "x.nc", FIELD, zlib=True, chunksizes=(1, 12, 16))


@pytest.fixture
def own(monkeypatch):
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.02)
    with distributed.LocalCluster(n_workers=0, **IN_THIS_PROCESS) as own, own.get_client():
        yield own


def scale(own, count):
    own.scale(count)
    own.wait_for_workers(count)


def before_pass(monkeypatch, number, action):
    run = cluster.Cluster.run

    def interfering(self, task, known, tick):
        if task.number == number:
            action()
        return run(self, task, known, tick)

    monkeypatch.setattr(cluster.Cluster, "run", interfering)


def test_an_adaptive_cluster_grows_to_the_job_and_shrinks_after_it(own, path, monkeypatch):
    monkeypatch.setattr(cluster, "BYTES_FOR_A_WORKER", FIELD.nbytes // 3)
    own.adapt(minimum=0, maximum=10, interval="20ms")
    before_pass(monkeypatch, 1, lambda: own.wait_for_workers(3, timeout=60))
    assert_contract(gpupca.eof(path, 3), WEIGHTED)
    deadline = time.monotonic() + 30
    while own.scheduler.workers:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_worker_that_comes_during_the_first_read_shares_it(own, path, split, monkeypatch):
    scale(own, 1)
    run, readers = Runner.run, {}

    def waiting_for_another(self, task, known, batches):
        if not readers:
            own.scale(2)
            while not self.recalled:
                time.sleep(0.01)
        if task.number == 1:
            readers.setdefault(distributed.get_worker().address, []).extend(batches)
        return run(self, task, known, batches)

    monkeypatch.setattr(Runner, "run", waiting_for_another)
    with gpupca.options(threads=1), planning_with(batch_bytes=1 << 10, panel_bytes=1 << 10):
        monkeypatch.setattr(cluster, "FEWEST_LINES", 8)
        series = write_netcdf(path.with_name("y.nc"), FIELD, chunksizes=(8, 2, 4))
        assert_contract(gpupca.eof(series, 3), WEIGHTED)
    first, second = readers.values()
    assert sorted(first + second) == list(range(len(first + second)))


@pytest.fixture
def interruptions(monkeypatch):
    """The kinds of exception that end a pass, and the errors that workers log."""
    found, run = [], cluster.Cluster.run

    def recording(self, *arguments):
        try:
            return run(self, *arguments)
        except Exception as error:
            found.append(type(error))
            raise

    monkeypatch.setattr(cluster.Cluster, "run", recording)
    monkeypatch.setattr(
        logging.getLogger("distributed.worker"), "error", lambda *a: found.append(a)
    )
    return found


@pytest.mark.parametrize("reason", [GapsMove, GuessFailed])
def test_a_pass_starts_again_without_logging_an_error(
    own, tmp_path, small_panels, interruptions, reason
):
    scale(own, 2)
    data = climate(400, 12, 16)
    data[:2, :3] = np.nan
    path = write_netcdf(tmp_path / "x.nc", data, zlib=True, chunksizes=(2, 12, 16))

    def fit(source):
        field = gpupca.open_field(source).anomalies()
        return gpupca.eof(field.mean("lat") if reason is GapsMove else field, 2)

    with planning_with(prefers_cells_split=False):
        there = fit(path)
    assert "2 workers" in there.run.device and reason in interruptions
    assert set(interruptions) <= {GapsMove, GuessFailed}
    np.testing.assert_allclose(there.variances, fit(data).variances, rtol=1e-3)


def test_the_other_workers_drop_a_pass_that_starts_again(own, path, interruptions, monkeypatch):
    scale(own, 2)
    run, arrivals, stopped = Runner.run, itertools.count(), []

    def one_fails_and_one_is_slow(self, *arguments):
        arrival = next(arrivals)
        if arrival == 0:
            stopped.append(self.stop.wait(30))
        if arrival == 1:
            raise GuessFailed
        return run(self, *arguments)

    monkeypatch.setattr(Runner, "run", one_fails_and_one_is_slow)
    monkeypatch.setattr(cluster, "FEWEST_LINES", 8)
    assert_contract(gpupca.eof(path, 2), WEIGHTED)
    assert stopped == [True] and interruptions == [GuessFailed]


def test_a_cluster_without_workers_says_so_and_gives_up(own, path, monkeypatch, capsys):
    scale(own, 1)
    before_pass(monkeypatch, 2, lambda: own.sync(own.workers[0].close))
    brief = dask.config.set({watch.PATIENCE_SETTING: "200ms"})
    with brief, pytest.raises(DeviceError, match=r"lost all its workers, and none came in 0.2 s"):
        gpupca.eof(path, 3)
    assert "lost all its workers; waiting up to 0.2 s" in capsys.readouterr().err


def test_a_lost_scheduler_is_one_line(path):
    private = ["--host", "127.0.0.1", "--port", "0", "--no-dashboard"]
    private += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", "s.json"]
    start = partial(subprocess.Popen, cwd=path.parent, stderr=subprocess.PIPE, text=True)
    command = ["eof", path, "-o", "out.nc", "--quiet", "--scheduler", "s.json"]
    with (
        start([sys.executable, "-m", "distributed.cli.dask_scheduler", *private]) as scheduler,
        start([sys.executable, "-m", "gpupca", *command]) as job,
    ):
        waiting = job.stderr.readline()
        scheduler.kill()
        assert "has no workers" in waiting
        assert job.stderr.read() == f"gpupca: error: {watch.LOST_SCHEDULER}\n"
    assert job.returncode == 1


@pytest.mark.parametrize("chunks", [(1, 48, 90), (360, 4, 30)], ids=["maps", "series"])
def test_beyond_the_workers_memory(own, tmp_path, small_panels, chunks):
    scale(own, 2)
    field = textured("smooth")
    path = write_netcdf(tmp_path / "x.nc", field, chunksizes=chunks, zlib=True, complevel=1)
    sizes = {"batch_bytes": 1 << 18, "panel_bytes": 1 << 18, "box_bytes": 1 << 18, "threads": 1}
    with planning_with(cache_limit=BYTES // 6, prefers_cells_split=chunks[0] > 1, **sizes):
        copied = gpupca.eof(path, 3, solver="randomized")
        with gpupca.options(scratch=tmp_path / "scratch"):
            spilled = gpupca.eof(path, 3, solver="randomized")
    assert round(copied.run.reads) == 2 and round(spilled.run.reads) == 1
    assert_contract(copied, field * coslat(field))
    np.testing.assert_allclose(spilled.variances, copied.variances, rtol=2e-5)


@given(st.lists(st.sampled_from(["a", "b", None]), max_size=30), st.data())
def test_every_batch_has_one_worker_whoever_comes_and_goes(homes, data):
    shares = Shares(homes, ["a", "b"])
    assert all(batch in shares.batches[home] for batch, home in enumerate(homes) if home)
    for _ in range(3):
        present = sorted(data.draw(st.sets(st.sampled_from("abcde"), min_size=1)))
        new = set(present) - shares.batches.keys()
        shares.follow(present)
        dealt = [batch for worker in present for batch in shares.batches[worker]]
        assert sorted(dealt) == list(range(len(homes)))
        if new:
            assert max(map(len, shares.batches.values())) <= -(-len(homes) // len(present))


def offer(monkeypatch, card=None, **environment):
    with monkeypatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(f"SLURM_{name}", str(value))
        rooms = resources.rooms() | {"system": 10**12}
    capacity = replace(Capacity.here(CPU, UNLIMITED, 1), gpu_bytes=card and 8 << 30)
    rooms = {name: size for name, size in rooms.items() if "cgroup" not in name}
    return workers.Offer(capacity, rooms, card, ("all", 8))


def shared_out(*offers):
    named = {f"tcp://node:{number}": own for number, own in enumerate(offers)}
    return list(workers.shared_out(named, Settings()).values())


@pytest.mark.parametrize(
    ("first", "second", "megabytes"),
    [
        ({"JOB_ID": 1, "MEM_PER_NODE": 3000}, {"JOB_ID": 2}, 3000),
        ({"JOB_ID": 1, "MEM_PER_NODE": 3000}, {"PROCID": 1}, 1500),
        ({"JOB_ID": 1, "MEM_PER_CPU": 500, "CPUS_PER_TASK": 4}, {"PROCID": 1}, 2000),
        ({"JOB_ID": 1, "MEM_PER_CPU": 500, "CPUS_PER_TASK": 4}, {}, 1000),
    ],
    ids=["two jobs", "one job", "two tasks", "one task"],
)
def test_an_allocation_is_divided_by_those_in_it(
    monkeypatch, small_panels, first, second, megabytes
):
    for capacity in shared_out(offer(monkeypatch, **first), offer(monkeypatch, **first | second)):
        assert capacity.budget == pytest.approx(0.85 * megabytes * 2**20)


def test_a_gpu_is_divided_by_those_on_it(monkeypatch):
    capacities = shared_out(*(offer(monkeypatch, card) for card in ("one", "one", "other")))
    assert [capacity.gpu_bytes >> 30 for capacity in capacities] == [4, 4, 8]
