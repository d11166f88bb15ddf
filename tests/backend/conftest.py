import pytest

from tests import cuda_rules


@pytest.fixture
def machine(request):
    """The state of the stand-in, for tests that look inside it or break one of its rules."""
    if request.config.getoption("--device") == "cuda":
        pytest.skip("this needs the stand-in")
    request.getfixturevalue("cupy")
    return cuda_rules.state


@pytest.fixture
def two_gpus(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("this needs two GPUs")
