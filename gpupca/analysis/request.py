"""What a user asks of a decomposition. It loads no xarray, since `svd` of an array needs none."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from gpupca.errors import InputError
from gpupca.settings import whole_number
from gpupca.solvers.problem import DEFAULT_TOLERANCE, Problem

if TYPE_CHECKING:
    from gpupca.field.field import Field

SOLVERS = ("auto", "exact", "randomized", "als")
DEFAULT_MODES = 10
LEAST_TOLERANCE = 1e-13
"""What round-off allows in double precision."""
LEAST_SINGLE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Request:
    """A user's arguments, checked."""

    problem: Problem
    solver: str
    insists: bool
    """Whether the count of modes was given, and so may not be lowered."""
    tol: float | None
    penalty: float | None

    @classmethod
    def of(
        cls, modes: Any, solver: str, tol: float | None, seed: int, penalty: float | None = None
    ) -> "Request":
        if solver not in SOLVERS:
            raise InputError(f"solver must be one of {', '.join(SOLVERS)}, not {solver!r}")
        if tol is not None and not (isinstance(tol, Real) and LEAST_TOLERANCE <= tol < 1):
            raise InputError(f"tol must be a number from {LEAST_TOLERANCE} up to 1, not {tol!r}")
        if penalty is not None and not (isinstance(penalty, Real) and 0 <= penalty < np.inf):
            raise InputError(f"penalty must be a number that is not negative, not {penalty!r}")
        problem = Problem(
            DEFAULT_MODES, None, tol or DEFAULT_TOLERANCE, whole_number("seed", seed, 0)
        )
        counted = isinstance(modes, Integral) and not isinstance(modes, bool) and int(modes) > 0
        if counted:
            problem = replace(problem, modes=int(modes))
        elif isinstance(modes, Real) and 0 < float(modes) < 1:
            problem = replace(problem, fraction=float(modes))
        elif modes is not None:
            raise InputError(
                f"modes must be a count, or a variance fraction between 0 and 1, not {modes!r}"
            )
        return cls(problem, solver, counted, tol, penalty)

    @property
    def dtype(self) -> type:
        """The least precision that can meet the tolerance."""
        return np.float64 if self.problem.tolerance < LEAST_SINGLE_TOLERANCE else np.float32

    def check_shape(self, data: "Field", center: bool) -> None:
        samples, cells = data.shape
        if center and samples < 2:
            raise InputError(f"{data.label} has one sample, and variance needs at least two")
        self.check_rank(data, min(samples - center, cells), f"{samples} samples of {cells} cells")

    def check_rank(self, data: "Field", limit: int, what: str) -> None:
        if self.insists and self.problem.modes > limit:
            raise InputError(
                f"{data.label}: {self.problem.modes} modes were asked for, and {what} allow {limit}"
            )
