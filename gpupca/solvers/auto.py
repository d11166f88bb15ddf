"""Runs the solver that was asked for, or the fastest, and changes method where that falls short."""

from dataclasses import replace
from functools import partial

from gpupca.contracts.costs import Demand, Shape
from gpupca.contracts.operator import Operator
from gpupca.errors import ConvergenceError
from gpupca.solvers import exact
from gpupca.solvers.pricing import PRODUCT_FLOPS, exact_demands, pricing
from gpupca.solvers.problem import Factors, Gaps, Problem, Unfinished
from gpupca.solvers.randomized import Iteration
from gpupca.solvers.scaling import Scaled


def solve(operator: Operator, problem: Problem, solver: str = "auto") -> Factors | Gaps:
    """The leading factors of any operator. `solver` may also be "exact" or "randomized"."""
    problem = replace(problem, modes=max(1, min(problem.modes, operator.rank_limit)))
    while True:
        demand = operator.adopt(pricing(problem, solver))
        if operator.has_gaps:
            return Gaps()
        matrix = Scaled(operator, problem.seed)
        if demand.solver == "exact":
            if not isinstance(outcome := exact.solve(matrix, problem), Unfinished):
                return outcome
            problem = replace(problem, modes=outcome.modes)
            continue
        worthwhile = partial(_worthwhile, operator, problem, solver, demand)
        outcome = Iteration(matrix, problem, demand, worthwhile).solve()
        if not isinstance(outcome, Unfinished):
            return outcome
        if (modes := min(outcome.modes, problem.most_modes(operator.rank_limit))) > problem.modes:
            problem = replace(problem, modes=modes)
        elif operator.cheapest(pricing(problem, "exact")):
            solver = "exact"
        else:
            raise ConvergenceError(
                f"the randomized solver stopped at a relative error near {outcome.error:.1e}, and "
                "the exact one does not fit in memory; allow more memory, ask for fewer modes, "
                "or raise tol"
            )


def solve_complete(operator: Operator, problem: Problem, solver: str = "auto") -> Factors:
    """The same, for an operator that cannot have gaps."""
    factors = solve(operator, problem, solver)
    assert isinstance(factors, Factors)
    return factors


def _worthwhile(
    operator: Operator, problem: Problem, solver: str, current: Demand, remaining: int
) -> bool:
    """Whether `remaining` more steps and the last pass are faster than the exact solver."""
    if solver != "auto":
        return True
    passes = remaining + 1
    going_on = replace(current, passes=passes, flops=PRODUCT_FLOPS * current.block * passes)

    def price(shape: Shape) -> list[Demand]:
        demands = exact_demands(problem, shape)
        if shape.cells_are_split == operator.cells_are_split:
            demands.insert(0, going_on)
        return demands

    best = operator.cheapest(price)
    return best is None or best.solver == current.solver
