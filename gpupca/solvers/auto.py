"""Runs the solver that was asked for, or the fastest, and changes method where that falls short."""

from dataclasses import replace
from functools import partial

from gpupca.errors import ConvergenceError
from gpupca.seam import Demand, Pricing, Shape, Sweepable
from gpupca.solvers import exact, randomized
from gpupca.solvers.problem import Factors, Problem


def pricing(problem: Problem, solver: str) -> Pricing:
    def price(shape: Shape) -> list[Demand]:
        iterative = [] if solver == "exact" else randomized.demands(problem, shape)
        return iterative + ([] if solver == "randomized" else exact.demands(problem, shape))

    return price


def solve(matrix: Sweepable, problem: Problem, solver: str) -> Factors:
    while True:
        demand = matrix.adopt(pricing(problem, solver))
        if demand.solver == "exact":
            return exact.solve(matrix, problem)
        worthwhile = partial(_worthwhile, matrix, problem, solver, demand)
        outcome = randomized.solve(matrix, problem, demand, worthwhile)
        if isinstance(outcome, Factors):
            return outcome
        if outcome.modes > problem.modes:
            problem = replace(problem, modes=outcome.modes)
        elif matrix.cheapest(pricing(problem, "exact")):
            solver = "exact"
        else:
            raise ConvergenceError(
                f"the randomized solver stopped at a relative error near {outcome.error:.1e}, and "
                "the exact one does not fit in memory; allow more memory, ask for fewer modes, "
                "or raise tol"
            )


def _worthwhile(
    matrix: Sweepable, problem: Problem, solver: str, current: Demand, remaining: int
) -> bool:
    if solver != "auto":
        return True
    going_on = replace(current, passes=remaining + 1, flops=4 * current.block * (remaining + 1))

    def price(shape: Shape) -> list[Demand]:
        same_side = shape.cells_are_split == matrix.cells_are_split
        return [going_on] * same_side + exact.demands(problem, shape)

    best = matrix.cheapest(price)
    return best is None or best.solver == current.solver
