"""Other libraries' arguments, in this engine's terms."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.analysis.request import Request
from gpupca.settings import whole_number
from gpupca.solvers.restarted import ALL_DIGITS

EXACT_SIDE = 500
"""scikit-learn and xeofs run LAPACK's SVD up to this size, and their users count on its digits."""
TEN_DIGITS = 1e-10


def seed_of(random_state: Any) -> int:
    """None is a fixed seed, so that NumPy's global generator is left alone."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    return 0 if random_state is None else whole_number("random_state", random_state, 0)


def to_all_digits(request: Request) -> Request:
    """Make the vectors too as exact as those of LAPACK or ARPACK, where the data is complete."""
    return replace(request, problem=replace(request.problem, tolerance=ALL_DIGITS))


def to_ten_digits(request: Request, dtype: np.dtype) -> Request:
    """Hold the solvers for complete data to ten digits in an eigenvalue, if the data has them."""
    if np.finfo(dtype).bits < 64:
        return request
    tolerance = min(request.problem.tolerance, TEN_DIGITS)
    return replace(request, problem=replace(request.problem, tolerance=tolerance))
