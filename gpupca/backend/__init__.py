"""Devices and the machine's resources. Only this package imports CuPy."""

import ctypes
from functools import cache
from typing import Any

from gpupca.backend.cpu import CPU, Array, Device
from gpupca.errors import DeviceError, in_use

__all__ = ["CPU", "Array", "Device", "gpu_count", "gpu_holding", "select_device"]


def select_device(name: str, holder: int | None = None) -> Device:
    """The device for a `device=` setting. `holder` is the GPU that the input is on, if any."""
    if name == "cpu":
        return CPU
    problem = _cuda_problem()
    if problem is None:
        from gpupca.backend.cuda import CudaDevice

        number = name.partition(":")[2]
        return CudaDevice(int(number) if number.isdigit() else holder)
    if name == "auto":
        return CPU
    raise DeviceError(
        f"device {name!r} is not usable: {problem}. It needs an NVIDIA GPU with its driver, and "
        "CuPy: pip install 'cupy-cuda13x[ctk]' (or cupy-cuda12x for CUDA 12), which gpupca's "
        "extras cuda13 and cuda12 also install"
    )


def gpu_count() -> int:
    if _cuda_problem():
        return 0
    from gpupca.backend.cuda import device_count

    return device_count()


def gpu_holding(array: Any) -> int | None:
    """The number of the GPU that a CuPy array is on; None for anything else."""
    cupy = in_use("cupy")
    return array.device.id if cupy and isinstance(array, cupy.ndarray) else None


@cache
def _cuda_problem() -> str | None:
    try:
        # Asking for the driver first spares CPU nodes the import of CuPy.
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver was found"
    try:
        from gpupca.backend.cuda import probe

        probe()
    except ImportError as error:
        return f"CuPy cannot be imported ({str(error).strip().splitlines()[0]})"
    except Exception as error:
        return f"the GPU failed a trial product ({error})"
    return None
