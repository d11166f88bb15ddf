"""Keeping the memory budget outside the passes, whose own needs the planner knows.

A refusal comes before the memory is taken. It names a budget that is enough for the whole job,
since each further refusal would cost another wait in the queue.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gpupca import settings
from gpupca.backend import resources
from gpupca.errors import BudgetError

SLACK_MB = 10
"""In a budget that is advised, for the next process being a little larger than this one."""
SMALL_BYTES = 48 << 20
"""So little is loaded whatever the budget: a refusal can then name the job's exact needs."""

_reserved: ContextVar[bool] = ContextVar("gpupca_reserved", default=False)


def require_memory(size: float, what: str) -> None:
    """Refuse to go on unless `size` more bytes fit in the budget. `what` begins the message."""
    if _reserved.get():
        return
    budget, resident = _budget(), resources.resident_bytes()
    if (needed := resident + resources.LIBRARY_BYTES + size) > budget:
        raise refusal(what, needed, budget, resident)


@contextmanager
def reserving(size: float, what: str) -> Iterator[None]:
    """`require_memory` for all that the block does, whose parts then do not ask again."""
    require_memory(size, what)
    token = _reserved.set(True)
    try:
        yield
    finally:
        _reserved.reset(token)


def has_room(size: float) -> bool:
    """For something that is loaded before a job is planned."""
    if size <= SMALL_BYTES:
        return True
    return resources.resident_bytes() + resources.LIBRARY_BYTES + size <= _budget()


def require_room_to_load(size: float, what: str, ample: float) -> None:
    """The job is not yet known, so the refusal names `ample` more bytes, a generous guess."""
    if has_room(size):
        return
    resident, size = resources.resident_bytes(), size + resources.LIBRARY_BYTES
    enough = advised(resident + size + ample)
    raise BudgetError(
        f"{what} would take {size / 1e6:.0f}MB, and the process {_has(_budget(), resident)}; "
        f"a memory budget of at least {enough} is ample for the usual analyses"
    )


def refusal(
    what: str,
    needed: float,
    budget: int,
    resident: int,
    who: str = "the process",
    with_gaps: int = 0,
) -> BudgetError:
    """`with_gaps` is what the job would need if its data, still unread, turned out to have any."""
    size = advised(needed)
    if with_gaps > needed and advised(with_gaps) != size:
        size = f"{advised(with_gaps)} ({size} if it has no gaps)"
    return BudgetError(
        f"{what} needs a memory budget of at least {size} and {who} {_has(budget, resident)}"
    )


def advised(size: float) -> str:
    """A budget as a refusal names it."""
    return f"{math.ceil(size / 1e6) + SLACK_MB}MB"


def _budget() -> int:
    return settings.current().memory or resources.default_budget()


def _has(budget: int, resident: int) -> str:
    return f"has {budget / 1e6:.0f}MB, of which {resident / 1e6:.0f}MB are in use"
