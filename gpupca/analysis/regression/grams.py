"""The samples' Gram matrix, which one pass finds, and all folds and the final fit then share."""

from dataclasses import replace

import numpy as np

from gpupca.analysis.decompose import derived_modes
from gpupca.analysis.eof import eof_of, result_of
from gpupca.analysis.request import Request
from gpupca.backend import Array
from gpupca.contracts.costs import Demand, Pricing, Shape
from gpupca.engine import products
from gpupca.engine.matrix import Matrix
from gpupca.engine.operators.panels import PanelOperator
from gpupca.engine.planning import pricing as sweeps
from gpupca.results.eof import EofResult
from gpupca.solvers.pricing import pricing


def sample_gram(matrix: Matrix, copies: int, beside: Pricing | None) -> Array | None:
    """None if the field has gaps, or there is no room for its `copies` and the sweeps `beside`."""

    def price(shape: Shape) -> list[Demand]:
        (demand,) = sweeps.sample_gram(columns=1, passes=3, copies=copies)(shape)
        if beside is None:
            return [demand]
        (other,) = beside(shape)
        shared_bytes = demand.shared_bytes + other.shared_bytes
        lane_bytes = max(demand.lane_bytes, other.lane_bytes)
        return [
            replace(other, passes=demand.passes, shared_bytes=shared_bytes, lane_bytes=lane_bytes)
        ]

    if matrix.cheapest(price) is None:
        return None
    matrix.adopt(price)
    gram = products.sample_gram(matrix, matrix.dtype)
    return None if matrix.has_gaps else gram


def eofs_from(matrix: Matrix, gram: Array | None, modes: int) -> EofResult:
    """With the Gram matrix, which is consumed, only the solver's last pass is left to make."""
    request = Request.of(modes, "exact", None, 0)
    if gram is None or not matrix.cheapest(pricing(request.problem, "exact")):
        return eof_of(matrix, replace(request, solver="auto"))
    found = derived_modes(_WithGram(matrix, gram), request, matrix.field)
    return result_of(matrix, found, request.problem.seed)


class _WithGram(PanelOperator):
    def __init__(self, matrix: Matrix, gram: Array) -> None:
        super().__init__(matrix)
        self._unused = [gram]

    def gram(self, dtype: np.dtype) -> Array:
        if self._unused and self.cells_are_split and dtype == self.dtype:
            return self._unused.pop()
        return super().gram(dtype)
