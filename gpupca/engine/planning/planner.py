"""Chooses the solver, the side to split and the sizes: the fastest way that fits in memory."""

import math
from collections.abc import Iterator
from dataclasses import replace

from gpupca.backend import budget
from gpupca.contracts.costs import Demand, Pricing, Shape
from gpupca.engine.planning.capacity import UNLIMITED, Capacity
from gpupca.engine.planning.estimate import Cut
from gpupca.engine.planning.plan import CONFLICTING_CELLS, Plan
from gpupca.engine.planning.workload import Workload
from gpupca.errors import BudgetError

FEWEST_LINES, FEWEST_LONG_LINES = 128, 64
"""A narrower panel spends its time on the factor that it is multiplied with."""
LONGEST_PANEL = 1 << 22
"""Counts along a panel stay exact in float32."""
VECTOR_CELLS = 64
GPU_PANELS = 16
"""A panel takes at most one part in this many of a card."""


def best_plan(work: Workload, price: Pricing, capacity: Capacity) -> Plan | None:
    """None if no way fits."""
    first = capacity.prefers_cells_split
    if first is None:
        first = work.pipeline.rows <= work.cells
    plans, ideal = _plans_for_side(work, price, capacity, first)
    settled = ideal and not work.fixed
    if not plans or not (settled or capacity.prefers_cells_split is not None):
        plans += _plans_for_side(work, price, capacity, not first)[0]
    return _fastest(plans)


def least_budget(work: Workload, price: Pricing, capacity: Capacity, share: float) -> int:
    """The smallest that has a plan: 0 if the present one has, and UNLIMITED if none has."""

    def fits(size: int) -> bool:
        return bool(best_plan(work, price, replace(capacity, budget=size).part(share)))

    low, high = capacity.budget, UNLIMITED
    if fits(low):
        return 0
    while high > 1.01 * low:
        middle = math.isqrt(low * high) + 1
        if fits(middle):
            high = middle
        else:
            low = middle
    return high


def refusal(work: Workload, needed: int, capacity: Capacity, with_gaps: int) -> BudgetError:
    """The error for a job that needs a larger budget than it has."""
    from dask.utils import format_bytes

    if needed >= UNLIMITED:
        return BudgetError(
            f"{work.label}: the job does not fit in the {format_bytes(capacity.gpu_bytes or 0)} "
            "free on the GPU; free some, ask for fewer modes, or use the device 'cpu'"
        )
    who = "each worker" if capacity.workers > 1 else "the process"
    if with_gaps >= UNLIMITED:
        with_gaps = 0
    what = f"{work.label}: the job"
    return budget.refusal(what, needed, capacity.budget, capacity.resident, who, with_gaps)


def _fastest(plans: list[Plan]) -> Plan | None:
    """What could stay beside a coarse copy decides whether to make one, but not which.

    It pays only on slow storage, so it must not take the memory of a sketch or of longer panels.
    """
    rivals = [plan for plan in plans if not plan.per_byte]
    if with_copy := [plan for plan in plans if plan.per_byte]:
        rivals.append(min(with_copy, key=lambda plan: plan.seconds_on_copy_alone))
    return min(rivals, key=lambda plan: plan.seconds, default=None)


def _plans_for_side(
    work: Workload, price: Pricing, capacity: Capacity, cells_are_split: bool
) -> tuple[list[Plan], bool]:
    """The plans that fit, and whether the first way to do the job keeps all its data in memory."""
    small = work.data_bytes < capacity.bytes_for_a_lane
    shape = _shape(work, capacity, cells_are_split)
    demands = price(shape)
    if not cells_are_split:
        if work.pipeline.needs_whole_series:
            return [], False
        work = work.without_empty_cells()
        demands = [demand for demand in demands if not demand.whole_series]
    if small:
        # Planning would take longer than the job, so the cheapest way that fits is taken.
        demands.sort(key=lambda demand: demand.operations(shape.whole * shape.split))
    plans: list[Plan] = []
    for demand in demands:
        plans += _plans(work, demand, cells_are_split, capacity)
        if small and plans and plans[0].cached == 1:
            break
    return plans, bool(plans) and plans[0].cached == 1 and plans[0].demand is demands[0]


def _shape(work: Workload, capacity: Capacity, cells_are_split: bool) -> Shape:
    whole, split = work.pipeline.rows, work.cells
    if not cells_are_split:
        whole, split = work.without_empty_cells().cells, work.pipeline.rows
    panels = 1
    if not capacity.on_gpu:
        panels += min(work.data_bytes // capacity.panel_bytes, split // FEWEST_LINES)
    room = capacity.gpu_bytes or capacity.budget - capacity.fixed_bytes
    fits_easily = 2 * work.data_bytes / capacity.workers < min(room, capacity.cache_limit)
    at_hand = work.in_memory and work.on_gpu == capacity.on_gpu
    may_copy = not (fits_easily or at_hand or capacity.has_scratch)
    item, lanes = work.dtype.itemsize, capacity.threads * capacity.workers
    # No worker of a cluster has whole series. A GPU is fast enough with long vectors.
    alone_on_a_cpu = not (capacity.on_cluster or capacity.on_gpu)
    may_turn = may_copy and alone_on_a_cpu and not cells_are_split and work.dtype.kind == "f"
    may_preview = may_turn and work.copies_before_the_fit and not work.pipeline.standardizes
    sides = whole, split, item, cells_are_split
    return Shape(*sides, panels, capacity.on_gpu, may_copy, lanes, may_turn, may_preview)


def _plans(
    work: Workload, demand: Demand, cells_are_split: bool, capacity: Capacity
) -> Iterator[Plan]:
    """With fewer and fewer lanes and shorter panels, until all the data stays in memory."""
    borrow = capacity.may_borrow and work.on_gpu == capacity.on_gpu and work.is_ready_in_memory
    panels = _panel_lengths(work, demand, cells_are_split, capacity, borrow)
    useful = 1 if work.on_gpu else max(1, work.data_bytes // capacity.bytes_for_a_lane)
    for lanes in _halvings(min(capacity.threads, useful)):
        for panel in panels:
            found = []
            for together in (False, True) if lanes > 1 else (False,):
                cut = Cut(work, capacity, demand, cells_are_split, lanes, panel, together, borrow)
                if plan := cut.plan():
                    found.append(plan)
            yield from sorted(found, key=lambda plan: plan.seconds)
            if any(plan.cached == 1 for plan in found):
                return


def _panel_lengths(
    work: Workload, demand: Demand, cells_are_split: bool, capacity: Capacity, borrow: bool
) -> list[int]:
    length, line_bytes = work.along(cells_are_split)
    panel_bytes = min(capacity.panel_bytes, (capacity.gpu_bytes or UNLIMITED) // GPU_PANELS)
    fewest = FEWEST_LINES
    if length * work.dtype.itemsize < line_bytes:
        fewest = max(FEWEST_LONG_LINES, demand.block)
    longest = min(length, LONGEST_PANEL, max(panel_bytes // line_bytes, fewest))
    if borrow and capacity.on_gpu and not demand.panel_copies:
        # A GPU would copy a slice of columns for each product.
        longest = length
    # Where there are many lengths to try, every second one is enough.
    lengths = _halvings(longest)[::2] if longest > 2 * FEWEST_LINES else _halvings(longest)
    if cells_are_split and not capacity.on_gpu:
        return [own if own == length else _aligned(own) for own in lengths]
    return lengths


def _aligned(width: int) -> int:
    """One a little narrower, whose rows are whole vectors and do not compete for a cache's sets."""
    width = width // VECTOR_CELLS * VECTOR_CELLS or width
    return width - VECTOR_CELLS if width % CONFLICTING_CELLS == 0 else width


def _halvings(count: int) -> list[int]:
    return [count >> shift for shift in range(count.bit_length())]
