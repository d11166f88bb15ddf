"""Devices and the machine's resources. Only this package imports CuPy."""

from functools import cache
from importlib import import_module
from typing import Any

from gpupca.backend import driver
from gpupca.backend.cpu import CPU, Array, Device
from gpupca.errors import DeviceError, in_use

__all__ = ["CPU", "Array", "Device", "gpu_count", "gpu_holding", "select_device"]


def select_device(name: str, input_gpu: int | None = None) -> Device:
    """The device for a `device=` setting. `input_gpu` is the GPU that the input is on, if any."""
    if name == "cpu":
        return CPU
    try:
        return _working_gpu(name, input_gpu)
    except DeviceError:
        if name == "auto":
            return CPU
        raise


def gpu_count() -> int:
    """How many GPUs this process sees. Asking leaves no context on any of them."""
    if _cuda_problem():
        return 0
    from gpupca.backend.cuda import device_count

    return device_count()


def gpu_holding(array: Any) -> int | None:
    """The number of the GPU that a CuPy array is on; None for anything else."""
    cupy = in_use("cupy")
    return array.device.id if cupy and isinstance(array, cupy.ndarray) else None


def _working_gpu(name: str, number: int | None) -> Device:
    if problem := _cuda_problem():
        raise DeviceError(
            f"device {name!r} is not usable: {problem}. It needs an NVIDIA GPU with its driver, "
            "and CuPy: pip install 'cupy-cuda13x[ctk]' (or cupy-cuda12x for CUDA 12), which "
            "gpupca's extras cuda13 and cuda12 also install"
        )
    from gpupca.backend.cuda import CudaDevice

    if (named := name.partition(":")[2]).isdigit():
        number = int(named)
    # Each job tries its own GPU afresh: a card can be busy, full or lost at one time only.
    try:
        device = CudaDevice(number)
        device.try_a_product()
    except Exception as error:
        raise DeviceError(f"device {name!r} is not usable: {error}") from error
    return device


@cache
def _cuda_problem() -> str | None:
    """What the installation lacks, if anything. No GPU is touched."""
    try:
        # Asking for the driver first spares CPU nodes the import of CuPy.
        driver.library()
    except OSError:
        return "no NVIDIA driver was found"
    try:
        import_module("gpupca.backend.cuda")
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        return f"CuPy cannot be imported ({first_line})"
    return None
