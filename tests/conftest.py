import os
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import gpupca
from gpupca.backend import resources
from gpupca.engine.planning.capacity import adjusting
from tests.helpers import planning_with

settings.register_profile(
    "quick",
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"], help="run the suite there")
    parser.addoption("--budget-draws", type=int, default=3, help="jobs to hold against a budget")


def pytest_configure(config):
    # Through the environment, so that threads and subprocesses follow too.
    os.environ["GPUPCA_DEVICE"] = config.getoption("--device")
    if config.getoption("numprocesses", None):
        # The workers have the cores already, and idle BLAS threads spin.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def real_data():
    if "GPUPCA_REAL_DATA" not in os.environ:
        pytest.skip("GPUPCA_REAL_DATA is not set")
    return Path(os.environ["GPUPCA_REAL_DATA"])


@pytest.fixture
def cupy(request, monkeypatch):
    """Runs the test on CUDA: a real GPU with --device cuda, and otherwise the stand-in."""
    if request.config.getoption("--device") == "cuda":
        import cupy as module
    else:
        from tests import cuda_stand_in

        module = cuda_stand_in.install(monkeypatch)
    with gpupca.options(device="cuda"):
        yield module


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs the test once on each device."""
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    with gpupca.options(device=request.param):
        yield request.param


@pytest.fixture
def small_panels(monkeypatch):
    """Cuts test-sized data into many panels and lanes, and counts only the job's own memory.

    `options(memory=...)` of a few megabytes then forces streaming, on either device.
    """
    monkeypatch.setattr(resources, "resident_bytes", lambda: 0)
    monkeypatch.setattr(resources, "LIBRARY_BYTES", 0)
    with adjusting(small), gpupca.options(threads=3):
        yield


def small(capacity):
    budget = gpupca.settings.current().memory
    if capacity.on_gpu and budget:
        capacity = replace(capacity, gpu_bytes=int(0.9 * budget))
    sizes = {"panel_bytes": 8 << 10, "batch_bytes": 16 << 10, "box_bytes": 4 << 10}
    overheads = {"library_bytes": 0, "thread_bytes": 0, "bytes_for_a_lane": 1 << 10}
    return replace(capacity, **sizes, **overheads, small_values=0)


@pytest.fixture(params=["columns", "rows", "streamed rows"])
def split(request, small_panels):
    """Runs the test with each way to cut the matrix, whatever the planner would choose."""
    limits = {"cache_limit": 0, "host_cache_limit": 0} if request.param == "streamed rows" else {}
    with planning_with(prefers_cells_split=request.param == "columns", **limits):
        yield request.param


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns (status, standard output, standard error)."""
    from gpupca.cli import main

    def run(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
