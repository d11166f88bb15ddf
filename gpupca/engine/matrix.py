"""A prepared field as a matrix of samples x cells, in true units, that can be swept."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend import Array
from gpupca.contracts.costs import Demand, Pricing, Shape, on_side
from gpupca.contracts.panel import AlongSplit, ByCell, BySample, Panel, PanelFunction
from gpupca.engine.merge import IN_PANEL_ORDER, compact
from gpupca.engine.passes import Passes
from gpupca.engine.survey import Survey
from gpupca.errors import InputError
from gpupca.field.cells.fitting import maps_with_means
from gpupca.field.field import Field
from gpupca.field.preparation import Preparation
from gpupca.sources.source import Source


@contextmanager
def open_matrix(
    field: Field,
    *,
    center: bool = True,
    dtype: DTypeLike = np.float32,
    preparation: Preparation | None = None,
    share: float = 1.0,
    complete_for: str | None = "this analysis",
    as_observed: bool = False,
) -> Iterator["Matrix"]:
    """The field's matrix, under the current options. Nothing is read until it is swept.

    The exception is a `standardize` before a map of the cells, which is fitted here.

    Args:
        dtype: compute in this type at least, whatever the data's own.
        preparation: apply these fitted steps and scales, and fit nothing.
        share: the part of the free memory to plan with, where several matrices are open at once.
        complete_for: the method to name in the error if the field has gaps. With None they are
            allowed, and each panel says where they are.
        as_observed: take means of cells without a model of their gaps.
    """
    field.check_same_samples()
    with ExitStack() as stack:
        passes = Passes(field, stack, center, dtype, preparation, share, as_observed)
        yield Matrix(passes, complete_for)


class Usage(NamedTuple):
    """What a matrix has cost so far."""

    location: str
    passes: int
    resumed_passes: int
    reads: float


class Outlook(NamedTuple):
    """What some passes would cost, in the words and numbers that a user is shown."""

    solver: str
    panels: str
    threads: int
    passes: int
    reads: float
    cached_fraction: float
    peak_bytes: int


@dataclass(frozen=True)
class Edit:
    """A change to every panel, made as it is swept."""

    function: Callable[..., Panel]
    """(panel, *arguments) -> another panel. Its arguments are passed like a sweep's."""
    arguments: tuple[Any, ...]
    squared_norm: float
    """Of the changed matrix."""
    fills_gaps: bool = False
    cost: Callable[[Demand, Shape], Demand] = lambda demand, shape: demand


class Matrix:
    """Only methods make passes, and they may be called in any order."""

    def __init__(
        self, passes: Passes, complete_for: str | None, edits: tuple[Edit, ...] = ()
    ) -> None:
        self.passes, self.complete_for, self.edits = passes, complete_for, edits
        self.center = passes.center
        self.device, self.dtype, self.pipeline = passes.device, passes.dtype, passes.pipeline

    @property
    def field(self) -> Field:
        return self.passes.field

    @property
    def has_gaps(self) -> bool:
        """As far as the passes so far have shown."""
        return self.passes.surveyor.has_gaps and not any(edit.fills_gaps for edit in self.edits)

    @property
    def shape(self) -> tuple[int, int]:
        """The samples and cells that may hold data, as far as the passes so far have shown."""
        survey = self.survey_so_far
        return survey.shape if survey else self.field.shape

    @property
    def rank_limit(self) -> int:
        return min(self.shape[0] - self.center, self.shape[1])

    @property
    def budget(self) -> int:
        return self.passes.capacity.budget

    @property
    def peak_bytes(self) -> int:
        """How much of the budget the present plan takes."""
        return self.passes.plan.peak_bytes

    @property
    def lanes(self) -> int:
        """How many panels the present plan works on at once."""
        return self.passes.plan.lanes

    @property
    def is_resident(self) -> bool:
        """Whether the present plan keeps all panels in memory, with all their digits."""
        return self.passes.plan.cached == 1

    @property
    def survey_so_far(self) -> Survey | None:
        """What `surveyed` gives, if that takes no further pass."""
        return self.passes.surveyor.survey

    @property
    def data_bytes(self) -> int:
        return self.passes.work.data_bytes

    @property
    def usage(self) -> Usage:
        passes, work = self.passes, self.passes.work
        reads = passes.executor.values_read / (work.rows * work.cells)
        return Usage(passes.capacity.description, passes.count, passes.resumed, reads)

    def cheapest(self, price: Pricing) -> Demand | None:
        """The fastest of some ways to go on; None if none fits in memory."""
        plan = self.passes.best_plan(self._with_edits(price))
        return plan.demand if plan else None

    def outlook(self, price: Pricing) -> Outlook:
        """What `adopt` would start with, or the error with which it would refuse. Reads nothing."""
        plan = self.passes.planned(self._with_edits(price))
        return Outlook(
            solver=plan.demand.solver,
            panels=self.passes.work.describe_panels(plan),
            threads=plan.lanes,
            passes=plan.passes,
            reads=plan.reads,
            cached_fraction=plan.cached,
            peak_bytes=plan.peak_bytes,
        )

    def adopt(self, price: Pricing) -> Demand:
        """Plan the coming passes for the fastest of some ways, or refuse them if none fits.

        Without this, the matrix is planned for products with one vector.
        """
        demand = self.passes.adopt(self._with_edits(price)).demand
        self.passes.fit_steps(until_gaps=True)
        self._refuse_gaps()
        return demand

    def least_budget(self, price: Pricing, held: int = 0) -> int:
        """What `adopt` would need, with `held` more bytes in use; 0 if `budget` will do."""
        return self.passes.least_budget(self._with_edits(price), held)

    def foresee(self, later_bytes: int = 0, budget: int = 0) -> None:
        """Have the next plan refused unless the whole job fits, and the refusal name enough.

        Args:
            later_bytes: what the job takes once the matrix is closed.
            budget: what its other plans need, from `least_budget`.
        """
        passes = self.passes
        passes.foreseen_budget = max(passes.foreseen_budget, budget, self.budget_for(later_bytes))

    def hold(self, size: int) -> None:
        """Have all later plans leave that many bytes to the caller, for its work between passes."""
        self.passes.held_bytes = size

    def foresee_gaps(self, budget: Callable[[], int]) -> None:
        """Have a refusal before the first pass also name what the job would need with gaps."""
        self.passes.budget_with_gaps = budget

    def budget_for(self, later_bytes: int) -> int:
        """On a cluster the budget is each worker's, and none of them holds the result."""
        capacity = self.passes.capacity
        return capacity.fixed_bytes + later_bytes if capacity.workers == 1 else 0

    def keeping_the_cut(self, price: Pricing) -> Pricing:
        """Only the ways whose panels are cut like the present ones."""
        return on_side(price, self.passes.plan.cells_are_split)

    def release(self) -> None:
        """Free the panels. A later sweep would read them again."""
        self.passes.release()

    def sweep(
        self, function: PanelFunction, *arguments: Any, coarse: bool = False
    ) -> tuple[Any, ...]:
        """Run function(panel, *arguments) on every panel, and merge its outputs in a fixed order.

        Arrays reach the function on the panel's device, and the outputs arrive on `device`. See
        `contracts.panel` for arguments and outputs that follow the samples or the cells. Solvers
        may ask for the `coarse` copy that their plan keeps.
        """
        self.passes.fit_steps(until_gaps=bool(self.complete_for))
        self._refuse_gaps()
        for edit in reversed(self.edits):
            arguments = (edit.function, len(edit.arguments), function, *edit.arguments, *arguments)
            function = _on_edited
        outputs = self.passes.run(function, tuple(map(self._for_panels, arguments)), coarse)
        self._refuse_gaps()
        totals = {}
        while outputs:
            name, total = outputs.popitem()
            if name.endswith(IN_PANEL_ORDER):
                total = self.for_all_cells(total)
            totals[int(name.removesuffix(IN_PANEL_ORDER))] = total
        return tuple(totals[position] for position in range(len(totals)))

    def surveyed(self) -> Survey:
        """The survey, which comes with the first sweep, or else takes a pass now."""
        if self.passes.given:
            raise ValueError("a matrix with a given preparation is not surveyed")
        while (survey := self.survey_so_far) is None:
            self.passes.run(None, ())
            self._refuse_gaps()
        return survey

    def squared_norm(self) -> float:
        return self.edits[-1].squared_norm if self.edits else self.surveyed().squared_norm

    def preparation(self) -> Preparation:
        survey = self.surveyed()
        scale = np.where(survey.cells, survey.scale, np.nan)
        preparation = Preparation.of(self.field, self.center, survey.fitted, scale)
        maps = tuple(maps_with_means(source, self.first_map) for source in self.field.sources)
        return replace(preparation, cell_maps=maps)

    def first_map(self, source: Source) -> np.ndarray:
        """Of a source beneath the field, with NaN where it is missing or masked."""
        executor = self.passes.executor
        (values,) = executor.read_maps([source], np.arange(1), source.dtype)
        # Reads are counted in the field's values, of which one map stands for this one.
        executor.values_read += self.passes.work.cells
        return values

    def edited(self, edit: Edit) -> "Matrix":
        """Another matrix, which shares this one's panels, plan and count of passes."""
        return Matrix(self.passes, None, (*self.edits, edit))

    def for_all_cells(self, rows: Array) -> Array:
        """From a row for each cell of a panel of samples, to one for each cell of the field."""
        shape = (self.field.shape[1], *rows.shape[1:])
        by_cell = self.device.xp.zeros(shape, rows.dtype, "F" if rows.flags.f_contiguous else "C")
        by_cell[compact(self.device, self.passes.panel_cells())] = rows
        return by_cell

    def _for_panels(self, argument: Any) -> Any:
        """Take the whole side's rows once, and leave the split side's for each panel to take."""
        if not isinstance(argument, AlongSplit | BySample | ByCell):
            return argument
        values = argument.values
        dtype = self.dtype if values.dtype.kind == "f" else values.dtype
        if values.dtype.kind == "c":
            dtype = np.result_type(self.dtype, np.complex64)
        values = self.device.put(values, dtype)
        whole_side = BySample if self.passes.plan.cells_are_split else ByCell
        if not isinstance(argument, whole_side):
            return AlongSplit(values)
        if whole_side is BySample:
            return values
        return values[compact(self.device, self.passes.panel_cells())]

    def _with_edits(self, price: Pricing) -> Pricing:
        def dearer(shape: Shape) -> list[Demand]:
            # A coarse copy has no mask for an edit to use.
            demands = price(shape._replace(may_copy=False) if self.edits else shape)
            for edit in self.edits:
                demands = [edit.cost(demand, shape) for demand in demands]
            return demands

        return dearer

    def _refuse_gaps(self) -> None:
        if self.complete_for and self.has_gaps:
            raise InputError(
                f"{self.field.label} has gaps, which {self.complete_for} cannot handle; "
                "fill them first with gpupca's fill"
            )


def _on_edited(
    panel: Panel, edit: Callable[..., Panel], count: int, function: PanelFunction, *arguments: Any
) -> tuple[Any, ...]:
    return function(edit(panel, *arguments[:count]), *arguments[count:])
