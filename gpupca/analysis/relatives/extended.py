"""Extended EOFs: those of a field together with its later states."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from gpupca.analysis.decompose import derived_modes
from gpupca.analysis.relatives.checks import real_field, request_for, require_unbroken
from gpupca.analysis.relatives.delays import Delays, check_record
from gpupca.analysis.relatives.lagged import LaggedResult
from gpupca.engine.derived.filtered import Filtered
from gpupca.engine.matrix import open_matrix
from gpupca.results.footprint import Footprint
from gpupca.results.timed import timed
from gpupca.settings import whole_number

METHOD = "extended_eof"


@dataclass(frozen=True, eq=False, repr=False)
class ExtendedEofResult(LaggedResult):
    """Each mode is a short film: `eofs` has the dimensions mode, lag and those of the grid."""

    kind = METHOD


@timed
def extended_eof(
    data: Any,
    lags: int,
    step: int = 1,
    modes: int | float | None = None,
    *,
    solver: str = "auto",
    tol: float | None = None,
    seed: int = 0,
) -> ExtendedEofResult:
    """The EOFs of [x(t), x(t + step), ..., x(t + (lags - 1) step)], a matrix that is never built.

    Args:
        data: a Field, or anything that `open_field` takes, evenly spaced and without gaps.
        lags: how many maps a pattern has.
        step: time steps from one map to the next.
        modes, solver, tol, seed: as for `eof`.

    Examples:
        >>> import numpy as np
        >>> wave = np.cos(np.arange(60)[:, None] / 2 - np.arange(8))
        >>> extended_eof(wave, lags=4, modes=2).eofs.shape
        (2, 4, 8)
    """
    field, request = real_field(data, METHOD), request_for(modes, solver, tol, seed)
    lags, step = whole_number("lags", lags), whole_number("step", step)
    check_record(field, (lags - 1) * step + 1, METHOD)
    with open_matrix(field, dtype=request.dtype, complete_for=METHOD) as matrix:
        matrix.foresee(
            Footprint(series=5, patterns=3, lags=lags).bytes(matrix, request.problem.modes)
        )
        delays = Delays(matrix, lags, step, centred=True)
        lagged = Filtered(matrix, delays, partial(require_unbroken, matrix, METHOD))
        found = derived_modes(lagged, request, field)
        return ExtendedEofResult.of(
            matrix, found, request.problem.seed, lagged.squared_norm(), step, delays.window_means
        )
