"""The backends load nothing unasked, change no global state and are safe side by side."""

import importlib
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import numpy as np
import pytest
import scipy.sparse
from threadpoolctl import threadpool_info, threadpool_limits

import gpupca
from gpupca.backend import parallel
from gpupca.errors import MissingPackageError, in_use
from tests.helpers import matrix_with

SPECTRUM = np.arange(1.0, 21) ** -1


def test_nothing_optional_is_loaded_until_it_is_used():
    script = """
import sys, gpupca
optional = {"sklearn", "eofs", "xeofs", "pydmd", "torch", "jax", "cupy", "matplotlib"}
gpupca.compat
assert not optional & set(sys.modules), optional & set(sys.modules)
with gpupca.options(device="cpu"):
    gpupca.compat.eofs.Eof([[1, 2], [4, 3], [0, 9]]).pcs()
assert not (optional - {"cupy"}) & set(sys.modules), optional & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("module", "package"), [("sklearn", "scikit-learn"), ("xeofs", "'xeofs")])
def test_a_missing_library_gives_the_install_command(module, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"gpupca.compat.{module}", raising=False)
    with pytest.raises(MissingPackageError, match=f"pip install {package}"):
        importlib.import_module(f"gpupca.compat.{module}")


def test_types_are_shipped():
    assert Path(gpupca.__file__).with_name("py.typed").is_file()


def singular_values(number):
    """By each route in turn."""
    values = matrix_with(SPECTRUM, *[(2000, 20), (60, 90)][number % 2], seed=number)
    if number % 3 == 0:
        return gpupca.svd(scipy.sparse.csr_array(values), 3)[1]
    if number % 3 == 1:
        return gpupca.TruncatedSVD(3).fit(values).singular_values_
    return gpupca.svd(dask.array.from_array(values, 500), 3)[1]


def test_threads_leave_no_trace(monkeypatch):
    pytest.importorskip("sklearn")
    pytest.importorskip("dask.array")
    monkeypatch.setattr(parallel, "BYTES_FOR_A_THREAD", 256)
    singular_values(1)

    def state():
        seeds = np.random.get_state()  # noqa: NPY002
        threads = [library["num_threads"] for library in threadpool_info()]
        return threads, seeds[1].tolist(), seeds[2], random.getstate(), np.geterr()

    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        before = state()
        found = list(pool.map(singular_values, range(12)))
        assert state() == before
    np.testing.assert_allclose(found, [SPECTRUM[:3]] * 12, rtol=1e-5)


def test_a_module_that_another_thread_is_importing_is_waited_for(tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text("import time\ntime.sleep(0.2)\nfinished = True\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert in_use("slow_module") is None
    with ThreadPoolExecutor(1) as pool:
        pool.submit(__import__, "slow_module")
        while not (module := in_use("slow_module")):
            pass
        assert module.finished
    del sys.modules["slow_module"]


def test_one_solver_serves_many_threads(monkeypatch):
    monkeypatch.setattr("gpupca.compat.eofs.solution.ALL_AT_ONCE", 0)
    solver = gpupca.compat.eofs.Eof(matrix_with(SPECTRUM, 60, 90))
    with ThreadPoolExecutor(4) as pool:
        firsts = list(pool.map(lambda count: solver.pcs(npcs=count)[:, 0], range(1, 19)))
    np.testing.assert_allclose(firsts, [firsts[0]] * 18, atol=1e-8)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_inside_dask_tasks(on_cluster):
    pytest.importorskip("sklearn")
    pytest.importorskip("dask.array")
    if on_cluster:
        from distributed import Client

        # One thread: a task that waited for the cluster would wait for itself.
        local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
        local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        with Client(n_workers=1, threads_per_worker=1, **local) as client:
            found = [task.result(timeout=60) for task in client.map(singular_values, range(6))]
    else:
        found = dask.compute(*map(dask.delayed(singular_values), range(6)))
    np.testing.assert_allclose(found, [SPECTRUM[:3]] * 6, rtol=1e-5)


def test_the_gpu_memory_pool_is_left_as_it_was(cupy):
    values, pool = cupy.asarray(matrix_with(SPECTRUM, 300, 900)), cupy.get_default_memory_pool()
    gpupca.svd(values, 3)
    before = pool.used_bytes(), pool.get_limit()
    assert gpupca.svd(values, 3)[1].get() == pytest.approx(SPECTRUM[:3], rel=1e-5)
    assert (pool.used_bytes(), pool.get_limit()) == before


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::PendingDeprecationWarning")
def test_the_manual_runs(tmp_path, monkeypatch):
    xarray = pytest.importorskip("xarray")
    page = (Path(__file__).parents[2] / "docs" / "backend.md").read_text()
    snippets, names = re.findall(r"```python\n(.*?)```", page, re.DOTALL), {}
    monkeypatch.chdir(tmp_path)
    with xarray.set_options(keep_attrs=xarray.get_options()["keep_attrs"]):
        for library in ("sklearn", "xeofs", "pydmd"):
            pytest.importorskip(library)
        for snippet in snippets:
            exec(snippet, names)
    assert np.sort(names["dmd"].eigs.imag).round(3).tolist() == [-5, -2, 2, 5]
