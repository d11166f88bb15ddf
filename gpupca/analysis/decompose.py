"""From a matrix to its leading modes, by the conventions that every analysis shares."""

from dataclasses import replace

import numpy as np

from gpupca.analysis.gappy import GapFit, fit_gaps
from gpupca.analysis.request import Request
from gpupca.contracts.operator import Operator
from gpupca.engine.matrix import Matrix
from gpupca.engine.operators.panels import PanelOperator
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.solvers import als, auto
from gpupca.solvers.conventions import conventional
from gpupca.solvers.linalg import without_round_off
from gpupca.solvers.problem import Factors, Gaps


def complete_modes(matrix: Matrix, request: Request) -> Factors | Gaps:
    """The modes of a matrix that was opened to allow gaps, unless ALS must find them."""
    if request.solver == "als":
        return Gaps()
    operator = PanelOperator(matrix)
    found = auto.solve(operator, request.problem, request.solver)
    if isinstance(found, Factors):
        return _as_requested(found, operator, request, matrix.field)
    if request.solver != "auto":
        raise InputError(
            f"{matrix.field.label} has gaps, which the solver {request.solver!r} cannot "
            "handle; use 'auto' or 'als'"
        )
    return found


def modes_with_gaps(
    matrix: Matrix, request: Request, given: GapFit | None = None
) -> tuple[Factors, GapFit]:
    """ALS fills the gaps, and the modes are those of the filled matrix, free of its penalty.

    `given` is a model of the gaps that is fitted already.
    """
    problem, tolerance = request.problem, request.tol or als.DEFAULT_TOLERANCE
    while True:
        gaps = given or fit_gaps(matrix, problem.modes, tolerance, request.penalty, problem.seed)
        operator, wanted = PanelOperator(gaps.filled), problem
        if problem.fraction and gaps.squared_norm:
            # The filled values lack the variance that the model cannot predict.
            share = gaps.filled.squared_norm() / gaps.squared_norm
            wanted = replace(problem, fraction=min(problem.fraction / share, 1))
        found = auto.solve_complete(operator, wanted)
        if given or len(found.singular) <= problem.modes:
            found = replace(found, solver="als")
            return _as_requested(found, operator, request, matrix.field), gaps
        problem = replace(problem, modes=min(len(found.singular), 2 * problem.modes))


def derived_modes(operator: Operator, request: Request, field: Field) -> Factors:
    """The modes of a matrix that is made from a complete field, such as its lags."""
    what = "the data and these settings"
    request.check_rank(field, operator.rank_limit, what)
    found = auto.solve_complete(operator, request.problem, request.solver)
    request.check_rank(field, operator.rank_limit, what)
    return _as_requested(found, operator, request, field)


def _as_requested(found: Factors, operator: Operator, request: Request, field: Field) -> Factors:
    """In the data's precision, and with null modes only if their count was asked for."""
    samples, cells = present = operator.present()
    what = f"the {samples.sum()} samples and {cells.sum()} cells that hold data"
    request.check_rank(field, operator.rank_limit, what)
    dtype, count = field.dtype, len(found.singular)
    if operator.dtype.kind == "c":
        dtype = np.result_type(dtype, np.complex64)
    if not request.insists:
        count = max(1, int(np.count_nonzero(without_round_off(found.singular, dtype))))
    return conventional(operator.device, found, count, dtype, present)
