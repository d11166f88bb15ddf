"""A job among the caller's TF32 settings, GPUs and streams."""

import multiprocessing
import threading
from contextlib import nullcontext

import numpy as np
import pytest

import gpupca
from gpupca.backend import driver, gpu_count, select_device
from gpupca.engine.executors import clients
from gpupca.errors import DeviceError
from tests.cuda_rules import TF32_COMPUTE_TYPE, TF32_MATH, BrokenRule
from tests.helpers import assert_contract, climate, coslat, matrix_with, write_netcdf

SPECTRUM = np.arange(1, 41) ** -1.5
VALUES = matrix_with(SPECTRUM, 200, 700, "f4")


def product_error(cupy):
    """About 1e-7 in float32, and 1e-4 in TF32."""
    left, right = np.random.default_rng(0).normal(size=(2, 256, 256)).astype("f4")
    exact = left.astype(float) @ right
    found = (cupy.asarray(left) @ cupy.asarray(right)).get()
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


@pytest.fixture(params=["CUPY_TF32", "math mode"])
def callers_tf32(request, cupy):
    """CuPy reads the variable once, so this makes the setting that it leads to."""
    handle, before = cupy.cuda.get_cublas_handle(), cupy._core.get_compute_type("f")
    if request.param == "CUPY_TF32":
        cupy._core.set_compute_type("f", TF32_COMPUTE_TYPE)
    else:
        cupy.cuda.cublas.setMathMode(handle, TF32_MATH)
    try:
        if product_error(cupy) < 1e-5:
            pytest.skip("this card has no TF32")
        yield request.param
    finally:
        cupy._core.set_compute_type("f", before)
        cupy.cuda.cublas.setMathMode(handle, 0)


@pytest.mark.parametrize("solver", ["exact", "randomized"])
def test_the_callers_tf32_does_not_reach_a_job_and_is_restored(cupy, callers_tf32, solver):
    for data in (VALUES, cupy.asarray(VALUES)):
        assert_contract(gpupca.eof(data, 8, solver=solver), VALUES)
    assert product_error(cupy) > 1e-5


def test_only_rough_products_are_rounded(cupy, callers_tf32):
    device = select_device("cuda")
    with device.active():
        with device.rough_products():
            assert product_error(cupy) > 1e-5
        assert product_error(cupy) < 1e-6


def test_tf32_stays_off_until_the_last_of_two_jobs_ends(cupy, callers_tf32):
    started, may_end = threading.Event(), threading.Event()

    def earlier_job():
        with select_device("cuda").active():
            started.set()
            may_end.wait(30)

    other = threading.Thread(target=earlier_job)
    other.start()
    assert started.wait(30)
    with select_device("cuda").active():
        may_end.set()
        other.join()
        assert product_error(cupy) < 1e-6
    assert product_error(cupy) > 1e-5


ANALYSES = {
    "eof": lambda data: gpupca.eof(data, 3).eigenvalues,
    "project": lambda data: gpupca.eof(data, 3).project(data),
    "reconstruct": lambda data: gpupca.eof(data, 3).reconstruct(),
    "rotate": lambda data: gpupca.rotate(gpupca.eof(data, 3)).eofs,
    "mca": lambda data: gpupca.mca(data, data, 2).summary()["samples"],
    "hilbert": lambda data: gpupca.hilbert_eof(data, 2, solver="exact").eigenvalues,
    "PCA": lambda data: gpupca.PCA(3).fit(data).transform(data),
}


@pytest.mark.parametrize("name", ANALYSES)
def test_the_variable_rounds_no_further_product(machine, monkeypatch, name):
    ANALYSES[name](VALUES)
    rough, machine.rounded_products, machine.compute_type = machine.rounded_products, 0, None
    monkeypatch.setenv("CUPY_TF32", "1")
    ANALYSES[name](VALUES)
    assert machine.rounded_products == rough


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("device", ["cuda:0", "cuda:1", "cuda"])
def test_an_array_on_another_gpu_is_copied(cupy, two_gpus, device, step):
    with cupy.cuda.Device(1):
        there = cupy.asarray(VALUES)[:, ::step]
    values = VALUES[:, ::step]
    with gpupca.options(device=device):
        result, (u, s, vh) = gpupca.eof(there, 3, center=False), gpupca.svd(there, 3)
        scores = gpupca.PCA(3).fit(there).transform(there)
    assert_contract(result, values, center=False)
    assert result.run.device.startswith("cuda:0" if device == "cuda:0" else "cuda:1")
    assert {array.device.id for array in (u, s, vh, scores)} == {1}
    np.testing.assert_allclose(values @ vh.get().T, u.get() * s.get(), atol=1e-6)
    assert cupy.cuda.runtime.getDevice() == 0 or not driver.has_context(0)


def test_the_callers_gpu_is_current_again_after_a_job(cupy, two_gpus):
    cupy.ones(1)
    with gpupca.options(device="cuda:1"):
        gpupca.eof(VALUES, 2)
    assert cupy.ones(1).device.id == 0


def test_the_driver_knows_of_a_context(cupy):
    assert driver.has_context(cupy.ones(1).device.id)


@pytest.mark.parametrize("busy", [False, True])
def test_a_job_on_gpu_1_never_touches_gpu_0(machine, small_panels, tmp_path, busy):
    machine.cards[0].busy, field = busy, climate()
    with gpupca.options(device="cuda:1"):
        result = gpupca.eof(write_netcdf(tmp_path / "x.nc", field), 3)
        gpupca.rotate(result)
    assert_contract(result, field * coslat(field))
    assert [card.has_context for card in machine.cards] == [False, True]


@pytest.mark.parametrize(("fault", "words"), [({"busy": True}, "busy"), ({"free": 0}, "ran out")])
def test_each_job_tries_its_gpu_afresh(machine, fault, words):
    card, well = machine.cards[0], {"busy": False, "free": 1 << 30}
    for condition, expected in [(fault, "cpu"), (well, "cuda"), (fault, "cpu")]:
        machine.default_pool = type(machine.default_pool)()
        machine.allocator = machine.default_pool.malloc
        vars(card).update(condition)
        assert select_device("auto").name == expected
    with pytest.raises(DeviceError, match=f"'cuda:0' is not usable.*{words}"):
        select_device("cuda:0")


def test_cuda_all_leaves_the_gpus_to_its_workers(machine, monkeypatch, tmp_path):
    class Started(Exception):
        pass

    def start(count, settings):
        raise Started(count)

    monkeypatch.setattr(clients, "worker_for_each_gpu", start)
    with gpupca.options(device="cuda:all"), pytest.raises(Started, match="2"):
        gpupca.eof(write_netcdf(tmp_path / "x.nc", climate()), 2)
    assert gpu_count() == 2 and not any(card.has_context for card in machine.cards)


def device_of_a_job():
    with gpupca.options(device="auto"):
        return gpupca.eof(VALUES, 2).run.device


@pytest.mark.filterwarnings("ignore:.*fork")
def test_auto_takes_the_cpu_in_a_child_forked_after_a_gpu_job(cupy):
    assert device_of_a_job().startswith("cuda")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(device_of_a_job).get(30) == "cpu"


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_job_follows_the_work_on_the_callers_stream(cupy, small_panels, own_stream):
    with cupy.cuda.Stream(non_blocking=True) if own_stream else nullcontext():
        there = cupy.asarray(VALUES) * 2
        field = gpupca.open_field(there).standardize()
        result, singular = gpupca.eof(field, 3), gpupca.svd(there, 3)[1].get()
    assert_contract(result, VALUES / VALUES.std(axis=0, ddof=1, dtype=float))
    np.testing.assert_allclose(singular, 2 * SPECTRUM[:3], rtol=1e-5)


def test_an_engine_that_never_waited_would_be_caught(machine, small_panels, monkeypatch):
    monkeypatch.setattr(type(select_device("cuda")), "wait", lambda device: None)
    with pytest.raises(BrokenRule, match=r"races|refilled"):
        gpupca.eof(VALUES, 3)


@pytest.mark.parametrize(
    "values",
    [np.float32(2), np.ones((0, 3)), np.arange(6).reshape(2, 3).T, np.arange(9, dtype=">i2")[::2]],
)
def test_put_takes_any_layout(cupy, values):
    there = select_device("cuda").put(values)
    assert there.shape == values.shape and there.flags.f_contiguous
    np.testing.assert_array_equal(there.get(), values)
