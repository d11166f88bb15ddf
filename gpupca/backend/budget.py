"""Keeping the memory budget outside the passes, whose own needs the planner knows."""

import math

from gpupca import settings
from gpupca.backend import resources
from gpupca.errors import BudgetError

SLACK_MB = 10
"""In a budget that is advised, for the next process being a little larger than this one."""


def require_memory(size: float, what: str, whole_job: float = 0) -> None:
    """Refuse to go on unless `size` more bytes fit in the budget.

    `what` begins the message. If more is to follow, `whole_job` is a generous guess at all of it,
    so that the budget which the message names is not refused in turn.
    """
    budget = settings.current().memory or resources.default_budget()
    resident = resources.resident_bytes()
    fixed = resident + resources.LIBRARY_BYTES
    if fixed + size > budget:
        raise refusal(what, fixed + max(size, whole_job), budget, resident)


def refusal(
    what: str, needed: float, budget: int, resident: int, who: str = "the process"
) -> BudgetError:
    return BudgetError(
        f"{what} needs a memory budget of at least {math.ceil(needed / 1e6) + SLACK_MB}MB and "
        f"{who} has {budget / 1e6:.0f}MB, of which {resident / 1e6:.0f}MB are in use"
    )
