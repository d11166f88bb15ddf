"""Arrays of other libraries, such as PyTorch and JAX, seen through DLPack."""

from typing import Any

import numpy as np

from gpupca.backend import gpu_holding, select_device
from gpupca.errors import InputError

CUDA, CUDA_MANAGED = 2, 13
"""Device types of the DLPack standard."""


def borrowed(array: Any) -> Any:
    """A NumPy or CuPy view of the same memory. What does not speak DLPack is left as it is."""
    native = isinstance(array, np.ndarray) or gpu_holding(array) is not None
    if native or not hasattr(type(array), "__dlpack_device__"):
        return array
    if getattr(array, "requires_grad", False):
        array = array.detach()
    try:
        kind, number = array.__dlpack_device__()
        if kind not in (CUDA, CUDA_MANAGED):
            return np.asarray(array)
        device = select_device("cuda", number)
        with device.active():
            return device.xp.from_dlpack(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"the {type(array).__name__} cannot be shared: {error}") from error
