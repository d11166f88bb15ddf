"""Whose memory a job takes, and what it does when there is none."""

import gc
import importlib
import sys

import numpy as np
import pytest

import gpupca
from gpupca.backend import select_device
from gpupca.errors import BudgetError
from tests import cuda_rules
from tests.helpers import assert_contract, climate, coslat, matrix_with, write_netcdf

FIELD = climate(200, 30, 40)
WEIGHTED = FIELD * coslat(FIELD)


@pytest.fixture
def path(tmp_path):
    return write_netcdf(tmp_path / "x.nc", FIELD, chunksizes=(10, 10, 40), zlib=True)


def test_pinned_buffers_have_their_own_size_and_are_reused_and_freed(machine):
    device = select_device("cuda")
    for size in (1025, 3000, 2000):
        first, second = (device.staging()("box", (size,), np.uint8) for _ in range(2))
        assert not np.shares_memory(first, second)
        del first, second
    assert machine.most_pinned == cuda_rules.pinned_bytes() == 2 * 3000
    device.release()
    assert cuda_rules.pinned_bytes() == 0


def test_a_job_leaves_nothing_pinned(machine, small_panels, path):
    assert_contract(gpupca.eof(path, 3), WEIGHTED)
    assert machine.most_pinned and not cuda_rules.pinned_bytes()


def test_cupys_pinned_pool_is_left_as_it_was(cupy, path):
    pool = cupy.get_default_pinned_memory_pool()
    pool.free_all_blocks()
    device = select_device("cuda")
    with device.lane(0):
        sent = device.send(FIELD.values, device.staging(), device.scratch())
    for there in (sent, device.put(FIELD.values)):
        np.testing.assert_array_equal(there.get(), FIELD)
    assert pool.n_free_blocks() == 0


@pytest.mark.parametrize("shape", [(300, 20_000), (20_000, 300)])
@pytest.mark.parametrize("kind", ["on the host", "on the GPU", "borrowed and rescaled"])
def test_no_panel_comes_from_the_callers_pool(cupy, monkeypatch, shape, kind):
    # With many boxes to read, the lanes fill each panel together.
    monkeypatch.setattr(type(select_device("cuda")), "box_bytes", 1 << 20)
    scale = 1e-25 if kind == "borrowed and rescaled" else 1
    values = matrix_with(np.array([4, 3, 2, 1]) * scale, *shape, "f4")
    data = values if kind == "on the host" else cupy.asarray(values)
    callers = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(callers.malloc), gpupca.options(threads=4):
        result = gpupca.eof(data, 2, center=scale == 1, solver="randomized")
    assert result.variances[0] / scale**2 == pytest.approx(16 / len(values), rel=0.02)
    assert callers.total_bytes() < values.nbytes


def test_the_card_is_as_free_after_a_job_as_before(machine, split, path):
    gpupca.eof(path, 3)
    gc.collect()
    machine.default_pool.free_all_blocks()
    assert machine.cards[0].free == machine.cards[0].total


def test_what_a_sweep_made_outlives_its_job(cupy):
    device = select_device("cuda")
    with device.lane(0):
        kept = cupy.full(1 << 20, 7.0)
    device.release()
    del device
    gc.collect()
    cupy.zeros(1 << 20)
    assert float(kept.min()) == 7


class Arena(cuda_rules.MemoryPool):
    """Like RMM's pool, it takes the card in advance and fails with a plain MemoryError."""

    def __init__(self, size):
        super().__init__()
        self.malloc(size)

    def allocator(self):
        def allocate(size):
            try:
                return self.malloc(size)
            except MemoryError:
                raise MemoryError("std::bad_alloc: out_of_memory: RMM failure") from None

        return allocate


def test_a_foreign_pool_that_has_taken_the_card_serves_the_job(machine, cupy, path):
    card = machine.cards[0]
    arena = Arena(card.total - 1000)
    cupy.cuda.set_allocator(arena.allocator())
    callers = arena.malloc(3 << 30)
    assert select_device("cuda").free_bytes() == pytest.approx(5 << 30, rel=0.02)
    result = gpupca.eof(path, 3, solver="randomized")
    assert_contract(result, WEIGHTED)
    gc.collect()
    assert (result.run.reads, card.free, arena.used_bytes()) == (1, 1000, callers.size)


def test_a_job_runs_on_any_allocator(cupy, path):
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(lambda size: pool.malloc(size)):
        assert_contract(gpupca.eof(path, 3), WEIGHTED)
    assert pool.total_bytes() > FIELD.nbytes / 2


def library_error(module, kind, status):
    """The library's own error, which can be made without the library."""
    return getattr(importlib.import_module(f"cupy_backends.cuda.{module}"), kind)(status)


LACK_OF_MEMORY = {
    "CuPy": lambda: sys.modules["cupy"].cuda.memory.OutOfMemoryError(1, 1, 1),
    "cuBLAS": lambda: library_error("libs.cublas", "CUBLASError", 3),
    "cuSOLVER": lambda: library_error("libs.cusolver", "CUSOLVERError", 2),
    "runtime": lambda: library_error("api.runtime", "CUDARuntimeError", 2),
    "cuFFT": lambda: RuntimeError("CUFFT_ALLOC_FAILED"),
    "driver": lambda: RuntimeError("CUDA_ERROR_OUT_OF_MEMORY: out of memory"),
    "RMM": lambda: MemoryError("std::bad_alloc: out_of_memory: RMM failure"),
}


@pytest.mark.parametrize("library", LACK_OF_MEMORY)
def test_any_librarys_lack_of_memory_in_a_pass_shrinks_the_job(cupy, monkeypatch, capsys, library):
    kind = type(select_device("cuda"))
    squares, errors = kind.column_squares, [LACK_OF_MEMORY[library]()]

    def failing_once(device, values):
        if errors:
            raise errors.pop()
        return squares(device, values)

    monkeypatch.setattr(kind, "column_squares", failing_once)
    with gpupca.options(progress=True):
        assert_contract(gpupca.eof(FIELD, 3), WEIGHTED)
    assert not errors and "memory ran out" in capsys.readouterr().err


@pytest.mark.parametrize("library", LACK_OF_MEMORY)
def test_a_lack_of_memory_outside_a_pass_is_a_budget_error(cupy, library):
    with pytest.raises(BudgetError, match="GPU's memory ran out"), select_device("cuda").active():
        raise LACK_OF_MEMORY[library]()


def test_a_library_that_cannot_start_lacks_memory_only_on_a_full_card(machine):
    device, error = select_device("cuda"), library_error("libs.cublas", "CUBLASError", 1)
    with pytest.raises(type(error), match="NOT_INITIALIZED"), device.active():
        raise error
    machine.cards[0].free = 1 << 20
    with pytest.raises(BudgetError), device.active():
        raise error


@pytest.mark.parametrize("error", [MemoryError("on the host"), RuntimeError("EXECUTION_FAILED")])
def test_other_errors_stay_as_they_are(cupy, error):
    with pytest.raises(type(error)) as caught, select_device("cuda").active():
        raise error
    assert caught.value is error


def test_a_failed_pass_gives_its_panels_back_at_once(machine, cupy):
    def failing_pass():
        failures = []
        try:
            with device.lane(0):
                panels = [cupy.empty(100)]
                panels.append(cupy.empty(100))
        except BudgetError as failure:
            failures.append(failure)
        return len(failures)

    device = select_device("cuda")
    machine.cards[0].free = 1000
    gc.disable()
    try:
        assert failing_pass() == 1
        device.release()
    finally:
        gc.enable()
    assert machine.cards[0].free == 1000


def test_a_card_that_fills_up_after_planning_still_gives_the_answer(
    machine, small_panels, monkeypatch, path, capsys
):
    kind, card = type(select_device("cuda")), machine.cards[0]
    release = kind.release

    def release_as_the_neighbour_leaves(device):
        release(device)
        card.give_back(1 << 30)

    monkeypatch.setattr(kind, "free_bytes", lambda device: 1 << 30)
    monkeypatch.setattr(kind, "release", release_as_the_neighbour_leaves)
    card.free = FIELD.nbytes // 2
    with gpupca.options(progress=True):
        assert_contract(gpupca.eof(path, 3, solver="randomized"), WEIGHTED)
    assert capsys.readouterr().err.count("memory ran out") == 1
