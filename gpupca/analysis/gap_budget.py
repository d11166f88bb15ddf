"""The memory that a field's gaps would cost, known before any of it is read."""

from gpupca.engine.matrix import Matrix
from gpupca.results.footprint import EOFS, Footprint
from gpupca.solvers.pricing import als_iterations, pricing
from gpupca.solvers.problem import Problem

GAP_MODEL = Footprint(series=6, patterns=6)
"""Its factors and their uncertainties, on the host and as the panels use them."""


def budget_with_gaps(matrix: Matrix, rank: int, later_bytes: int = 0) -> int:
    """For a model of that rank, the modes of the filled field, and `later_bytes` beside both."""
    rank = max(1, min(rank, matrix.rank_limit))
    model = GAP_MODEL.bytes(matrix, rank)
    return max(
        matrix.least_budget(als_iterations(rank)),
        matrix.least_budget(pricing(Problem(rank), "auto"), held=model),
        matrix.budget_for(model + EOFS.bytes(matrix, rank) + later_bytes),
    )
