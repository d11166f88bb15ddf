"""What is particular to the CUDA path. Without `--device cuda` these run on the stand-in."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca import backend
from gpupca.backend import CPU, kernels, select_device
from gpupca.engine.panels import runner
from gpupca.errors import DeviceError
from tests import cuda_stand_in
from tests.helpers import assert_contract, climate, coslat, matrix_with, planning_with, write_netcdf


def test_cuda_without_a_gpu_says_what_to_install(monkeypatch):
    monkeypatch.setattr(backend, "_cuda_problem", lambda: "no NVIDIA driver was found")
    with gpupca.options(device="cuda"), pytest.raises(DeviceError, match=r"driver.*pip install"):
        gpupca.eof(np.eye(4))
    with gpupca.options(device="auto"):
        assert gpupca.eof(np.eye(4)).run.device == "cpu"


def test_auto_takes_a_working_gpu_and_says_so(cupy, capsys):
    with gpupca.options(device="auto", progress=True):
        assert gpupca.eof(climate()).run.device.startswith("cuda:0")
    assert "on cuda:0" in capsys.readouterr().err
    with gpupca.options(device="cuda:99"), pytest.raises(DeviceError, match="no GPU 99"):
        gpupca.eof(climate())


def test_the_kernels_compile_for_an_h100():
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(kernels.SOURCE.encode(), b"kernels.cu", 0, [], [])
    for name in kernels.NAMES:
        nvrtc.nvrtcAddNameExpression(program, name.encode())
    assert nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90"])[0] == 0
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 1000


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 5000), (5000, 3), (700, 600)])
def test_device_methods_agree_with_numpy(cupy, shape, dtype):
    device = select_device("cuda")
    values = matrix_with([1e3], *shape, dtype) + np.dtype(dtype).type(1)
    for view in (lambda a: a, lambda a: a.T, lambda a: a[:, ::2]):
        host, there = view(values).astype(complex), view(device.put(values))
        with device.active():
            squares = device.get(device.column_squares(there))
            np.testing.assert_allclose(squares, (abs(host) ** 2).sum(axis=0), rtol=1e-5)
            if len(host) < 1000:
                found, gram = device.get(device.gram(there)), host @ host.conj().T
                np.testing.assert_allclose(found, gram, atol=1e-5 * abs(gram).max())


@given(
    shape=st.tuples(st.integers(0, 70), st.integers(0, 300)),
    steps=st.tuples(*[st.sampled_from([1, 3, -1, -2])] * 2),
    order=st.sampled_from("CF"),
    scale=st.sampled_from([1e-30, 1, 1e30]),
)
def test_the_squares_kernel_takes_any_strides_and_range(cupy, shape, steps, order, scale):
    device, index = select_device("cuda"), np.s_[:: steps[0], :: steps[1]]
    values = np.asarray(np.random.default_rng(0).normal(size=shape) * scale, "f4", order)
    with device.active():
        squares = device.get(device.column_squares(device.put(values)[index]))
    np.testing.assert_allclose(squares, (values[index].astype(float) ** 2).sum(axis=0), rtol=1e-12)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_batched_solves(device, dtype):
    chosen, generator = select_device(device), np.random.default_rng(0)
    factors, right = generator.normal(size=(300, 7, 20)), generator.normal(size=(300, 7))
    systems = factors @ factors.transpose(0, 2, 1)
    expected = np.linalg.solve(systems, right[..., None])[..., 0]
    systems[0], expected[0] = 0, 0
    packed = systems[:, *np.triu_indices(7)].T
    with chosen.active():
        solved = chosen.solve_positive(
            chosen.put(packed.copy(), dtype), chosen.put(right.T.copy(), dtype)
        )
    np.testing.assert_allclose(CPU.get(solved).T, expected, atol=1e-4 if dtype == "f4" else 1e-12)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(400, 900), (900, 400)])
def test_cupy_in_gives_cupy_out_and_is_not_modified(cupy, shape, order):
    values = np.asarray(matrix_with(np.arange(1, 50) ** -1.0, *shape, "f4"), order=order)
    there = cupy.asarray(values)
    u, s, vh = gpupca.svd(there, 4)
    assert all(isinstance(factor, cupy.ndarray) for factor in (u, s, vh))
    np.testing.assert_allclose(s.get(), np.arange(1, 5) ** -1.0, rtol=1e-5)
    np.testing.assert_allclose(values @ vh.get().T, (u * s).get(), atol=1e-6)
    assert_contract(gpupca.eof(there, 4), values)
    with gpupca.options(device="cpu"):
        assert isinstance(gpupca.svd(there, 4)[0], cupy.ndarray)
    np.testing.assert_array_equal(there.get(), values)


def test_labelled_and_dask_arrays_on_the_gpu(cupy):
    if isinstance(cupy, cuda_stand_in.Mirror):
        pytest.skip("xarray and Dask need the real CuPy")
    field = climate()
    there = cupy.asarray(field.values)
    for data in (there, da.from_array(there, chunks=(20, 5, 8), asarray=False)):
        assert_contract(gpupca.eof(xr.DataArray(data, field.coords), 3), field * coslat(field))


@pytest.mark.parametrize("host_bytes", [0, 1 << 30])
def test_panels_stay_on_the_card_then_on_the_host_then_stream(
    cupy, small_panels, tmp_path, host_bytes
):
    field = climate(100, 60, 80)
    path = write_netcdf(tmp_path / "x.nc", field, chunksizes=(100, 4, 4), zlib=True)
    assert gpupca.eof(path, 3).run.reads == 1
    with (
        gpupca.options(memory="1GB"),
        planning_with(gpu_bytes=1_600_000, host_cache_limit=host_bytes),
    ):
        result = gpupca.eof(path, 3, solver="randomized")
    assert_contract(result, field * coslat(field))
    assert (result.run.reads == 1) if host_bytes else (1 < result.run.reads <= result.run.passes)


def test_memory_that_runs_out_shrinks_the_cache_and_goes_on(cupy, small_panels, monkeypatch):
    field, visit, visits = climate(100, 30, 40), runner._Pass._visit, []

    def failing(*arguments):
        visits.append(1)
        if len(visits) == 15:
            raise cupy.cuda.memory.OutOfMemoryError(1, 1, 1)
        visit(*arguments)

    monkeypatch.setattr(runner._Pass, "_visit", failing)
    result = gpupca.eof(field, 3, solver="randomized")
    assert_contract(result, field * coslat(field))
    assert result.run.reads > 1


def test_a_pass_over_resident_panels_never_waits_for_the_device(cupy, small_panels, monkeypatch):
    if not isinstance(cupy, cuda_stand_in.Mirror):
        pytest.skip("the stand-in counts the waits")
    run, waits = runner.Runner.run, []

    def counting(self, *arguments):
        before = cuda_stand_in.state.synchronisations
        outputs = run(self, *arguments)
        waits.append(cuda_stand_in.state.synchronisations - before)
        assert sum(map(len, self.cache.batches.values())) > 5
        return outputs

    monkeypatch.setattr(runner.Runner, "run", counting)
    gpupca.eof(climate(100, 30, 40), 3, solver="randomized")
    assert len(waits) > 2 and max(waits[1:]) == 0
