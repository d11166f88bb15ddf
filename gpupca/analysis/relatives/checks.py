"""What the methods ask of their input: real, complete, and evenly spaced in time."""

from typing import Any

import numpy as np

from gpupca.analysis.eof import require_variance
from gpupca.analysis.request import Request
from gpupca.engine.matrix import Matrix
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.labels import Samples
from gpupca.field.opening import open_field
from gpupca.results.times import UNEVENNESS, clock_of


def real_field(data: Any, method: str) -> Field:
    field = open_field(data)
    if field.dtype.kind == "c":
        raise InputError(f"{field.label} is complex, and {method} needs real data")
    return field


def request_for(modes: Any, solver: str, tol: float | None, seed: int) -> Request:
    if solver not in ("auto", "exact", "randomized"):
        raise InputError(f"solver must be one of auto, exact, randomized, not {solver!r}")
    return Request.of(modes, solver, tol, seed)


def require_unbroken(matrix: Matrix, method: str) -> None:
    """For an operator's `check`: a record without empty times, and with some variance."""
    require_no_holes(matrix.field, matrix.surveyed().samples, method)
    require_variance(matrix.field, matrix.squared_norm())


def require_even_steps(field: Field, method: str) -> None:
    clock = clock_of(field.samples)
    steps = np.diff(clock.values)
    if not len(steps):
        return
    usual = np.quantile(abs(steps), 0.5, method="lower")
    wanted = f"{field.label}: {method} needs evenly spaced times"
    odd = np.flatnonzero((abs(steps - usual) > UNEVENNESS * usual) | (steps <= 0))
    if odd.size:
        at = odd[0]
        others = f" (and in {odd.size - 1} more places)" if odd.size > 1 else ""
        jump = f"from {clock.describe(at)} to {clock.describe(at + 1)}"
        if steps[at] <= 0:
            raise InputError(f"{wanted}, and the record does not advance {jump}{others}")
        raise InputError(
            f"{wanted}, and the record goes {jump}, which is {steps[at] / (usual or 1):.3g} of its "
            f"usual steps{others}; select an unbroken period, or take seasonal means"
        )
    drift = abs(clock.values - np.linspace(clock.values[0], clock.values[-1], len(clock)))
    if drift.max() > usual:
        raise InputError(f"{wanted}, and the step changes near {clock.describe(drift.argmax())}")


def require_no_holes(field: Field, filled: np.ndarray, method: str) -> None:
    """`filled` says which samples hold data."""
    if (empty := empty_times(field.samples, filled)).size:
        others = f" and at {empty.size - 1} more times" if empty.size > 1 else ""
        values = "every value of a member" if field.samples.members > 1 else "every value"
        raise InputError(
            f"{field.label}: {method} needs an unbroken record, and {values} is missing at "
            f"{field.samples.clock.describe(empty[0])}{others}; select a period without holes"
        )


def empty_times(samples: Samples, filled: np.ndarray) -> np.ndarray:
    return np.flatnonzero(~filled.reshape(len(samples.clock), -1).all(axis=1))
