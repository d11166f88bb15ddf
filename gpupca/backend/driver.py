"""NVIDIA's driver, for the two questions that CuPy cannot answer."""

import ctypes


def library() -> ctypes.CDLL:
    """Raises OSError where no driver is installed."""
    return ctypes.CDLL("libcuda.so.1")


def has_context(number: int) -> bool:
    """Whether this process has used that GPU. Its context there locks an exclusive card."""
    flags, active = ctypes.c_uint(), ctypes.c_int()
    library().cuDevicePrimaryCtxGetState(number, ctypes.byref(flags), ctypes.byref(active))
    return bool(active.value)
