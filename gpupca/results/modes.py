"""How a user names modes."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
import xarray as xr

from gpupca.errors import InputError

Modes = int | Sequence[int] | None
"""That many leading modes, a list of mode numbers, or None for all."""


def mode_positions(modes: Modes, available: int) -> np.ndarray:
    """Zero-based positions of the modes that a user names."""
    if modes is None:
        return np.arange(available)
    counted = isinstance(modes, Integral) and not isinstance(modes, bool)
    numbers = np.atleast_1d(np.asarray(modes))
    if (
        numbers.dtype.kind not in "iu"
        or (numbers < (not counted)).any()
        or len(set(numbers)) < len(numbers)
    ):
        raise InputError(f"modes must be a count or a list of mode numbers from 1, not {modes!r}")
    if (numbers > available).any():
        raise InputError(
            f"mode {numbers.max()} was asked for, and the result has {available}; "
            "fit again with more modes"
        )
    return np.arange(numbers[0]) if counted else numbers - 1


def some_modes(modes: Modes, available: int) -> np.ndarray:
    """`mode_positions`, for work that needs at least one."""
    chosen = mode_positions(modes, available)
    if not len(chosen):
        raise InputError("no mode was asked for: name at least one")
    return chosen


def numbered(chosen: np.ndarray) -> dict[str, xr.Variable]:
    """The coordinate of modes that are given by position."""
    return {"mode": xr.Variable("mode", np.int32(chosen + 1), {"long_name": "mode number"})}
