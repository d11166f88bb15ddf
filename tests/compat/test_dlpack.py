import numpy as np
import pytest

import gpupca
from gpupca.backend.dlpack import borrowed
from gpupca.errors import InputError
from tests.helpers import matrix_with

SPECTRUM = np.arange(1.0, 41) ** -1
VALUES = matrix_with(SPECTRUM, 300, 700, "f4")


def assert_triplets(matrix):
    u, s, vh = gpupca.svd(matrix, 4)
    assert all(type(part) is np.ndarray for part in (u, s, vh))
    np.testing.assert_allclose(s, SPECTRUM[:4], rtol=1e-5)
    np.testing.assert_allclose(VALUES @ vh.T, u * s, atol=1e-5)


@pytest.fixture
def real_gpu(request):
    if request.config.getoption("--device") != "cuda":
        pytest.skip("needs --device cuda")
    return pytest.importorskip("cupy")


class Foreign:
    """A GPU array of some other library, which offers nothing but DLPack."""

    def __init__(self, memory):
        self.memory = memory

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **settings):
        return self.memory.__dlpack__(**settings)


def test_any_cuda_array_is_shared(cupy):
    own = cupy.asarray(VALUES)
    foreign = Foreign(getattr(own, "_values", own))
    assert_triplets(foreign)
    view = borrowed(foreign)
    own[0, 0] = 7
    assert isinstance(view, cupy.ndarray) and float(view[0, 0]) == 7


def test_a_refusal_to_share_is_explained(cupy):
    class Refusing(Foreign):
        def __dlpack__(self, **settings):
            raise BufferError("it is sharded")

    with pytest.raises(InputError, match="cannot be shared: it is sharded"):
        gpupca.svd(Refusing(None), 1)


def test_torch_on_the_host():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(VALUES, requires_grad=True)
    assert borrowed(tensor).ctypes.data == tensor.data_ptr()
    assert_triplets(tensor)
    with pytest.raises(InputError, match="cannot be shared"):
        gpupca.svd(tensor.bfloat16(), 1)


@pytest.mark.parametrize("library", ["torch", "torch transposed", "jax"])
def test_real_cuda_arrays_are_not_copied(library, real_gpu, monkeypatch):
    if library == "jax":
        monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        jax = pytest.importorskip("jax")
        if jax.default_backend() != "gpu":
            pytest.skip("this JAX has no CUDA")
        array = jax.numpy.asarray(VALUES)
        address = array.unsafe_buffer_pointer()
    else:
        torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")
        array = torch.tensor(VALUES, device="cuda", requires_grad=True)
        array = array if library == "torch" else array.T.contiguous().T
        address = array.data_ptr()
    assert borrowed(array).data.ptr == address
    assert_triplets(array)


def test_the_solver_reads_the_shared_memory_itself(cupy, monkeypatch):
    from gpupca.engine.operators import panels

    own, seen, product = cupy.asarray(VALUES), [], panels._normal

    def watching(panel, *arguments):
        seen.append(bool(cupy.may_share_memory(panel.values, own)))
        return product(panel, *arguments)

    monkeypatch.setattr(panels, "_normal", watching)
    assert_triplets(Foreign(getattr(own, "_values", own)))
    assert seen and all(seen)


def test_pydmd_fits_from_the_triplets():
    pydmd = pytest.importorskip("pydmd")
    time, place = np.linspace(0, 6, 120), np.linspace(0, 1, 500)[:, None]
    snapshots = np.cos(9 * place - 2 * time) * np.exp(-0.1 * time) + np.cos(20 * place - 5 * time)
    u, s, vh = gpupca.svd(snapshots, 4)
    dmd = pydmd.BOPDMD(svd_rank=4, proj_basis=u, use_proj=True).fit_econ(s, vh, time)
    found = dmd.eigs[np.argsort(dmd.eigs.imag)]
    np.testing.assert_allclose(found, [-5j, -0.1 - 2j, -0.1 + 2j, 5j], atol=1e-4)
    np.testing.assert_allclose(dmd.forecast(time).real, snapshots, atol=1e-3)
