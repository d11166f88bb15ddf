"""The memory that a field's gaps would cost, known before any of it is read."""

import numpy as np

from gpupca.engine.filled import filled
from gpupca.engine.matrix import Matrix
from gpupca.results.footprint import EOFS, Footprint
from gpupca.solvers.pricing import als_and_regression, pricing
from gpupca.solvers.problem import Problem

GAP_MODEL = Footprint(series=6, patterns=6)
"""Its factors and their uncertainties, on the host and as the panels use them."""
BYTES_FOR_A_COVARIANCE = 12
"""Each sample keeps those of its factors, and again in double precision."""


def model_bytes(matrix: Matrix, rank: int) -> int:
    rank = max(1, min(rank, matrix.rank_limit))
    covariances = matrix.field.shape[0] * rank * (rank + 1) // 2
    return GAP_MODEL.bytes(matrix, rank + 1) + BYTES_FOR_A_COVARIANCE * covariances


def budget_with_gaps(matrix: Matrix, rank: int, later_bytes: int = 0) -> int:
    """For a model of that rank, the modes of the filled field, and `later_bytes` beside both."""
    rank = max(1, min(rank, matrix.rank_limit))
    model = model_bytes(matrix, rank)
    # Only its cost is asked for, so the factors need no rows.
    complete = filled(matrix, np.empty((0, rank + 1)), np.empty((0, rank + 1)))
    return max(
        matrix.least_budget(als_and_regression(rank), held=model),
        complete.least_budget(pricing(Problem(rank), "auto"), held=model),
        matrix.budget_for(model + EOFS.bytes(matrix, rank) + later_bytes),
    )
