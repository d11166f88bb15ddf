"""The one runner of threads."""

import multiprocessing
import re
import threading
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gpupca
from gpupca.backend.parallel import run_graph, side_by_side
from gpupca.backend.threads import blas_threads
from tests.helpers import climate, matrix_with, oracle

PATIENCE = 30
"""Seconds after which a thread or a child is taken to hang."""
forks = pytest.mark.filterwarnings("ignore:.*fork")


def in_a_forked_child(function):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function).get(PATIENCE)


def test_parts_run_at_once_with_the_callers_options_and_come_back_in_order():
    together = threading.Barrier(4, timeout=PATIENCE)

    def work(part):
        together.wait()
        return part, gpupca.settings.current().memory

    # Parts that look like Dask's keys and tasks are data all the same.
    parts = ["part-1", (abs, -1), [2], None]
    with gpupca.options(memory=123), dask.config.set(scheduler="processes", chunksize=4):
        assert side_by_side(work, parts) == [(part, 123) for part in parts]
    assert side_by_side(work, []) == []


def test_a_part_may_start_parts():
    totals = side_by_side(lambda n: sum(side_by_side(abs, range(-n, 0))), [2, 3, 4])
    assert totals == [3, 6, 10]


def test_a_failure_is_raised_once_every_part_has_ended():
    failing, ended = threading.Event(), []

    def work(part):
        if not part:
            failing.set()
            raise KeyError("first")
        failing.wait(PATIENCE)
        ended.append(np.linalg.svd(np.ones((200, 200))))

    with pytest.raises(KeyError, match="first"):
        side_by_side(work, range(3))
    assert len(ended) == 2


def test_nothing_else_in_the_package_starts_threads():
    starts = re.compile(r"ThreadPool(Executor)?\(|dask\.threaded|\bThread\(")
    package = Path(gpupca.__file__).parent
    found = [path.name for path in package.rglob("*.py") if starts.search(path.read_text())]
    # These only wait: for the network, and for the end of the process that times a contender.
    assert set(found) - {"fetching.py", "timing.py"} == {"parallel.py"}


FIELD = climate(80, 20, 30, land=False).values
TALL = matrix_with([3, 2, 1], 150_000, 10)


def three_kinds_of_job():
    with gpupca.options(device="cpu"):
        return [
            gpupca.eof(FIELD, 2).variances[0],
            gpupca.svd(TALL, 2)[1][0],
            da.arange(10, chunks=2).sum().compute(scheduler=run_graph),
        ]


@forks
def test_jobs_run_in_a_child_forked_after_jobs(small_panels):
    expected = [oracle(FIELD)[0][0], 3, 45]
    np.testing.assert_allclose(three_kinds_of_job(), expected, rtol=1e-5)
    np.testing.assert_allclose(in_a_forked_child(three_kinds_of_job), expected, rtol=1e-5)


def first_variance_of_lazy_anomalies():
    lazy = da.from_array(FIELD, chunks=(5, 20, 30))
    with gpupca.options(device="cpu"):
        return gpupca.eof(lazy - lazy.mean(axis=0), 2).variances[0]


@forks
def test_a_dask_array_whose_chunks_share_work_is_read_in_a_forked_child():
    expected = pytest.approx(oracle(FIELD)[0][0], rel=1e-5)
    assert first_variance_of_lazy_anomalies() == expected
    assert in_a_forked_child(first_variance_of_lazy_anomalies) == expected


def blas_counts_after_a_job():
    side_by_side(abs, [1, 2])
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


@forks
def test_a_child_is_free_of_the_blas_limit_of_another_threads_job():
    inside, done = threading.Event(), threading.Event()

    def job():
        with blas_threads(1):
            inside.set()
            done.wait(PATIENCE)

    with threadpool_limits(2, "blas"):
        before, other = blas_counts_after_a_job(), threading.Thread(target=job)
        other.start()
        inside.wait(PATIENCE)
        try:
            assert in_a_forked_child(blas_counts_after_a_job) == before
        finally:
            done.set()
            other.join()
