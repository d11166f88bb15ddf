"""From a matrix to its leading modes, by the conventions that every analysis shares."""

from dataclasses import replace

import numpy as np

from gpupca.analysis.gap_errors import with_open_variance
from gpupca.analysis.gappy import GapFit, fit_gaps
from gpupca.analysis.open_variance import OpenVariance
from gpupca.analysis.request import Request
from gpupca.backend.budget import advised
from gpupca.contracts.operator import Operator
from gpupca.engine.matrix import Matrix
from gpupca.engine.operators.panels import PanelOperator
from gpupca.engine.planning.capacity import UNLIMITED
from gpupca.errors import BudgetError, InputError
from gpupca.field.field import Field
from gpupca.results.footprint import EOFS
from gpupca.results.gap_errors import GapErrors
from gpupca.solvers import als, auto
from gpupca.solvers.conventions import conventional
from gpupca.solvers.linalg import without_round_off
from gpupca.solvers.pricing import pricing
from gpupca.solvers.problem import Factors, Gaps

NEIGHBOURS = 2
FRACTION_GROWTH = 3
"""While a filled matrix's modes fall short of a variance fraction, their count grows so fast."""


def complete_modes(
    matrix: Matrix, request: Request, operator: Operator | None = None
) -> Factors | Gaps:
    """The modes of a matrix that was opened to allow gaps, unless ALS must find them."""
    if request.solver == "als":
        return Gaps()
    operator = operator or PanelOperator(matrix)
    try:
        found = auto.solve(operator, request.problem, request.solver)
    except BudgetError as refusal:
        if request.problem.fraction is None:
            raise
        raise BudgetError(f"{refusal}{_enough_for_the_fraction(matrix, request)}") from None
    if isinstance(found, Factors):
        return as_requested(found, operator, request, matrix.field)
    if request.solver != "auto":
        raise InputError(
            f"{matrix.field.label} has gaps, which the solver {request.solver!r} cannot "
            "handle; use 'auto' or 'als'"
        )
    return found


def _enough_for_the_fraction(matrix: Matrix, request: Request) -> str:
    """Only passes tell how many modes it takes, so a refusal also names a budget for the most."""
    most = request.problem.most_modes(matrix.rank_limit)
    problem = replace(request.problem, modes=max(most, request.problem.modes))
    for_the_result = matrix.budget_for(EOFS.bytes(matrix, problem.modes))
    enough = max(matrix.least_budget(pricing(problem, request.solver)), for_the_result)
    if not matrix.budget < enough < UNLIMITED:
        return ""
    return (
        f"; {problem.fraction:g} of the variance may take up to {most} modes, "
        f"for which {advised(enough)} is enough without gaps"
    )


def modes_with_gaps(matrix: Matrix, request: Request) -> tuple[Factors, GapFit]:
    """ALS fills the gaps, and the modes are those of the filled matrix, free of its penalty."""
    problem, tolerance = request.problem, request.tol or als.DEFAULT_TOLERANCE
    gaps = fit_gaps(matrix, problem.modes, tolerance, request.penalty, problem.seed)
    return filled_modes(gaps.filled, request, gaps.open_variance, gaps.squared_norm)[0], gaps


def filled_modes(
    filled: Matrix, request: Request, open_variance: OpenVariance | None, total: float | None = None
) -> tuple[Factors, GapErrors | None]:
    """The modes of a filled matrix, with the variance that its estimates lack, and their errors.

    The singular values hold that variance, so each row of `by_sample` is shorter than 1 by as much.
    `total` is the sum of squares with it, if the matrix's own is without.
    """
    operator, problem = PanelOperator(filled), request.problem
    if open_variance is None:
        found = replace(auto.solve_complete(operator, problem), solver="als")
        return as_requested(found, operator, request, filled.field), None
    count = problem.modes
    while True:
        # A mode's error and its place in the order depend on those next to it.
        wanted = replace(problem, modes=count + NEIGHBOURS, fraction=None)
        found = replace(auto.solve_complete(operator, wanted), solver="als")
        found = as_requested(found, operator, request, filled.field)
        whole = total or filled.squared_norm()
        last = len(found.singular) < wanted.modes or len(found.singular) == operator.rank_limit
        found, errors = with_open_variance(filled, found, open_variance, whole, last)
        needed = problem.count(found.singular**2, whole, operator.rank_limit)
        if needed <= count or last:
            break
        count *= FRACTION_GROWTH
    return leading(found, slice(needed)), errors.of_modes(slice(needed))


def leading(found: Factors, kept: slice) -> Factors:
    return Factors(found.by_sample[kept], found.singular[kept], found.by_cell[kept], solver="als")


def derived_modes(operator: Operator, request: Request, field: Field) -> Factors:
    """The modes of a matrix that is made from a complete field, such as its lags."""
    what = "the data and these settings"
    request.check_rank(field, operator.rank_limit, what)
    found = auto.solve_complete(operator, request.problem, request.solver)
    request.check_rank(field, operator.rank_limit, what)
    return as_requested(found, operator, request, field)


def as_requested(found: Factors, operator: Operator, request: Request, field: Field) -> Factors:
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
