"""Each of the stand-in's checks fails when its rule is broken, and passes when it is kept."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpupca.backend import kernels, select_device
from tests import cuda_rules
from tests.cuda_rules import BrokenRule

pytestmark = pytest.mark.usefixtures("machine")
FINE = 1 + 2.0**-15
"""float32 holds this number, and TF32 rounds it to 1."""


def square(cupy, dtype="f4"):
    matrix = cupy.asarray(np.eye(2, dtype=dtype) * FINE)
    return abs(complex((matrix @ matrix)[0, 0]))


def test_host_and_device_arrays_do_not_mix(cupy):
    for mistake in (np.asarray, lambda there: there + np.ones(2)):
        with pytest.raises(TypeError, match="NumPy array"):
            mistake(cupy.ones(2))


@pytest.mark.parametrize(("dtype", "rounded"), [("f4", True), ("c8", True), ("f8", False)])
def test_cupy_tf32_rounds_single_precision_whatever_the_math_mode(
    cupy, monkeypatch, dtype, rounded
):
    monkeypatch.setenv("CUPY_TF32", "1")
    cupy.cuda.cublas.setMathMode(cupy.cuda.get_cublas_handle(), 0)
    assert (square(cupy, dtype) == 1) == rounded


def test_the_math_mode_belongs_to_one_thread(cupy):
    assert square(cupy) > 1
    cupy.cuda.cublas.setMathMode(cupy.cuda.get_cublas_handle(), cuda_rules.TF32_MATH)
    assert square(cupy) == 1
    with ThreadPoolExecutor(1) as other:
        assert other.submit(square, cupy).result() > 1


USES = {
    "read": lambda values: values.sum(),
    "write": lambda values: values.fill(2),
    "add": lambda values: values.__iadd__(1),
    "gather": lambda values: values[[1, 3]],
    "scatter": lambda values: values.__setitem__([0, 3], 5),
}


@pytest.mark.parametrize("first", USES)
@pytest.mark.parametrize("second", USES)
def test_streams_race_unless_the_first_is_synchronised_or_both_only_read(cupy, first, second):
    values = cupy.asarray(np.ones(4), blocking=True)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        USES[first](values)
    if not {first, second} <= {"read", "gather"}:
        with pytest.raises(BrokenRule, match="races"):
            USES[second](values)
        stream.synchronize()
    USES[second](values)


def test_streams_may_fill_their_own_parts_of_an_array(cupy):
    values = cupy.empty((4, 4))
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]
    for stream, part in zip(streams, [[0, 2], np.s_[1::2, :2], np.s_[1::2, 2:]], strict=True):
        with stream:
            values[part] = 1
    with pytest.raises(BrokenRule, match="races"):
        values.get()
    cupy.cuda.runtime.deviceSynchronize()
    assert values.get().sum() == 16


def test_a_blocking_stream_is_in_order_with_the_null_stream(cupy):
    with cupy.cuda.Stream():
        values = cupy.ones(3)
    assert float(values.sum()) == 3


def test_pinned_memory_must_not_be_refilled_during_its_copy(cupy):
    pinned, there = sys.modules["cupyx"].empty_pinned(8), cupy.empty(8)
    for host in (np.empty(8), pinned):
        host[:] = 1
        there.set(host)
        host[:] = 2
        if host is pinned:
            with pytest.raises(BrokenRule, match="refilled"):
                there.get()
        assert there.get().sum() == 8


def test_the_pinned_pool_rounds_up_and_keeps_its_blocks(cupy):
    sys.modules["cupyx"].empty_pinned(1025, np.uint8)
    cupy.asarray(np.ones(5000, np.uint8))
    assert cuda_rules.pinned_bytes() == 2048 + 8192
    cupy.get_default_pinned_memory_pool().free_all_blocks()
    assert cuda_rules.pinned_bytes() == 0


def test_a_pool_keeps_its_blocks_and_takes_them_along_when_it_dies(cupy, machine):
    pool, card = cupy.cuda.MemoryPool(), machine.cards[0]
    card.free = 1000
    with cupy.cuda.using_allocator(pool.malloc):
        cupy.ones(100)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.ones(100)
    pool.free_all_blocks()
    with cupy.cuda.using_allocator(pool.malloc):
        orphan = cupy.ones(100)
    del pool
    gc.collect()
    assert card.free == 1000
    with pytest.raises(BrokenRule, match="freed with its pool"):
        orphan.sum()


def test_an_array_serves_only_on_its_own_gpu(cupy):
    with cupy.cuda.Device(1):
        values = cupy.ones((3, 3))
    for use in (cupy.sum, select_device("cuda:0").column_squares):
        with pytest.raises(BrokenRule, match="GPU 0 used an array on GPU 1"):
            use(values)
    with pytest.raises(BrokenRule, match="races"):
        cupy.asarray(values)
    assert values.get().sum() == 9 and cupy.asarray(values).device.id == 0


def test_leaving_a_gpu_makes_a_context_on_the_one_before(cupy, machine):
    cupy.cuda.runtime.getDeviceCount()
    with cupy.cuda.Device(1):
        assert [card.has_context for card in machine.cards] == [False, True]
    assert machine.cards[0].has_context
    machine.cards[1].busy = True
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="busy"), cupy.cuda.Device(1):
        pass


def test_a_failed_factorization_is_an_error_only_on_request(cupy):
    with pytest.raises(BrokenRule, match="garbage"):
        cupy.linalg.cholesky(-cupy.eye(2))
    with pytest.raises(np.linalg.LinAlgError), select_device("cuda").active():
        cupy.linalg.cholesky(-cupy.eye(2))


def test_a_fault_in_a_kernels_source_shows(cupy, monkeypatch):
    monkeypatch.setattr(kernels, "SOURCE", kernels.SOURCE.replace("value * value", "value"))
    squares = select_device("cuda").column_squares(cupy.full((2, 1), 3.0))
    assert squares.get().tolist() == [6]


def test_a_kernels_arguments_must_have_its_types(cupy):
    module = cupy.RawModule(code=kernels.SOURCE, name_expressions=kernels.NAMES)
    solve, one = module.get_function("solve_positive<float>"), np.int64(1)
    packed, right = cupy.full(1, 4, "f4"), cupy.full(1, 2, "f4")
    with pytest.raises(BrokenRule, match="the kernel takes"):
        solve((1,), (32,), (packed, right, one, one, np.float64(0)))
    with pytest.raises(BrokenRule, match="no GPU launches"):
        solve((0,), (32,), (packed, right, one, one, np.float32(0)))
    solve((1,), (32,), (packed, right, one, one, np.float32(0)))
    assert right.get().tolist() == [0.5]
