"""The passes over one field: under which plan they run, and what they have found out so far."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpupca import settings
from gpupca.backend import resources
from gpupca.backend.threads import blas_threads
from gpupca.contracts.costs import Pricing, on_side
from gpupca.contracts.operator import can_square
from gpupca.contracts.panel import PanelFunction
from gpupca.engine import phases, progress
from gpupca.engine.executors.checkpoint import Checkpoint
from gpupca.engine.executors.clients import executor_for
from gpupca.engine.guess import guess_from_maps
from gpupca.engine.merge import Outputs
from gpupca.engine.panels.report import Report
from gpupca.engine.panels.rounding import survives_scaling
from gpupca.engine.panels.runner import SQUARED_NORM
from gpupca.engine.planning import planner
from gpupca.engine.planning.capacity import Capacity, adjusted
from gpupca.engine.planning.job import CellStatistics, GuessFailed, Job, Task
from gpupca.engine.planning.plan import Plan
from gpupca.engine.planning.pricing import thin_products
from gpupca.engine.planning.workload import Workload
from gpupca.engine.survey import Survey, Surveyor
from gpupca.errors import InputError, naming
from gpupca.field.cells.averaging import GapsMove
from gpupca.field.cells.fitting import Fit, watching_gaps, with_fitted_maps
from gpupca.field.field import Field
from gpupca.field.infill import Infill
from gpupca.field.operations.base import Fitted
from gpupca.field.operations.fitted import STANDARDIZING
from gpupca.field.pipeline import Pipeline
from gpupca.field.preparation import Preparation

BRIEF_FLOPS = 2e10
"""Work between the passes that is too little to wake BLAS's threads for."""
FEW_BATCHES = 3
"""With no more than this, guessing the land from a few maps would cost much of a read."""


class Passes:
    def __init__(
        self,
        field: Field,
        stack: ExitStack,
        center: bool,
        dtype: DTypeLike,
        preparation: Preparation | None,
        share: float,
        as_observed: bool = False,
    ) -> None:
        """`stack` ends the job. The other arguments are those of `open_matrix`."""
        phases.begin(phases.PREPARING)
        self._fit = partial(_fit_alone, dtype=dtype, share=share)
        self._model = None if as_observed else partial(_model_alone, dtype=dtype, share=share)
        field = with_fitted_maps(field, self._fit)
        self.field, self.center, self.options = field, center, settings.current()
        self._gaps_move = False
        self.executor = executor_for(field, self.options, stack)
        self.device = self.executor.device
        capacity = replace(self.executor.capacity, has_scratch=bool(self.options.scratch))
        capacity = capacity.with_pieces_for(math.prod(field.shape) * field.dtype.itemsize)
        self.capacity, self._share = adjusted(capacity), share
        self._plan: Plan | None = None
        stack.callback(self.release)
        stack.enter_context(self.device.active())
        self._blas_threads = stack.enter_context(ExitStack())

        with naming(field.label):
            record = field.record(preparation.clock if preparation else None)
            self.pipeline = Pipeline.of(field.steps, record, center)
        small = self.pipeline.input_rows * field.shape[1] <= self.capacity.small_values
        self.dtype = np.result_type(field.dtype, dtype, np.float64 if small else np.float32)
        self.work = Workload(field, self.pipeline, self.dtype, fixed=preparation is not None)
        self.surveyor = Surveyor(field, self.work, center)
        self.given = None
        if preparation:
            scale = preparation.scale
            self.given = CellStatistics(preparation.fitted, preparation.cells, scale=scale)
            self.work.precise = self._needs_precision(preparation.fitted, scale)
        self.count = self.resumed = self.foreseen_budget = self.held_bytes = 0
        self.budget_with_gaps: Callable[[], int] = lambda: 0
        self._checkpoint = None
        if self.options.checkpoint:
            how = self.pipeline, self.dtype, self.given, field.infill, field.balance
            self._checkpoint = Checkpoint(self.options.checkpoint, field, *how)
        self.coarse_squared_norm: float | None = None
        """Of the coarse copy, where that is swept before the survey is complete."""
        self.previewed: Outputs | None = None
        """What is left of a preview's outputs, if one has run. Its owner needs no other norm."""
        self._price = thin_products(columns=1, passes=1)
        self._expected_passes = 0
        self._job: Job | None = None
        self._box_cells = 0
        """Set once for all plans, since a solver's vectors follow the order of a panel's cells."""

    @property
    def plan(self) -> Plan:
        """The one that was adopted last, or else one for products with a single vector."""
        if self._plan is None:
            return self._follow(self.planned(self._price))
        return self._plan

    def best_plan(self, price: Pricing) -> Plan | None:
        capacity = self._holding(self.held_bytes).part(self._share)
        if self._job and self.count and capacity.has_scratch:
            # The other side would have to read the input again.
            capacity = replace(capacity, prefers_cells_split=self._job.plan.cells_are_split)
        return planner.best_plan(self.work, price, capacity)

    def planned(self, price: Pricing) -> Plan:
        """The plan that `adopt` would start with. Reads nothing."""
        plan = self.best_plan(price)
        if plan and self.foreseen_budget <= self.capacity.budget:
            return plan
        needed = max(self.least_budget(price, self.held_bytes), self.foreseen_budget)
        with_gaps = 0 if self.count else self.budget_with_gaps()
        raise planner.refusal(self.work, needed, self.capacity, with_gaps)

    def least_budget(self, price: Pricing, held: int = 0) -> int:
        """With `held` more bytes in use by then. 0 if the present budget will do."""
        return planner.least_budget(self.work, price, self._holding(held), self._share)

    def adopt(self, price: Pricing) -> Plan:
        plan, self._price = self._follow(self.planned(price)), price
        if not plan.cells_are_split and not self.count:
            self._guess()
            if plan.cached < 1:
                # Without the land there is more room. The pass that fits the steps makes sure.
                self._plan_for_present_cells()
                self._preview()
                self.fit_steps(until_gaps=True)
                if not self.capacity.has_scratch:
                    self._plan_for_present_cells()
        return self.plan

    def fit_steps(self, until_gaps: bool = False) -> None:
        """Make the passes that must come before the first product."""
        while not (self.given or (surveyor := self.surveyor).survey):
            if until_gaps and surveyor.has_gaps:
                break
            fitted = self.plan.cells_are_split or surveyor.steps_are_fitted
            if fitted and not self.work.balances:
                break
            self.run(None, ())

    def panel_cells(self) -> np.ndarray:
        """The cells that a panel of samples has, in its order. Final once the steps are fitted."""
        job = self._open_job()
        present = None if job.plan.borrow else self.surveyor.for_samples.present
        return job.row_cells if present is None else job.row_cells[present[job.row_cells]]

    def run(
        self, function: PanelFunction | None, arguments: tuple[Any, ...], coarse: bool = False
    ) -> Outputs:
        """One pass, which also carries on the survey until that is complete."""
        self.count += 1
        plan, surveying = self.plan, not (self.surveyor.survey or self.given)
        task = Task(
            self.count, function, arguments, surveying, plan.lanes, plan.cache_bytes, coarse
        )
        if coarse and surveying and self._copies_early:
            # The copy was made while the mean was fitted. Variances wait for the data itself.
            unmeasured = self.coarse_squared_norm is None and self.previewed is None
            task, surveying = replace(task, surveying=False, measures_norm=unmeasured), False
        outputs = self._run(task)
        if task.measures_norm:
            self.coarse_squared_norm = float(outputs.pop(SQUARED_NORM))
        if surveying and plan.cells_are_split:
            self.surveyor.learn_from_cells(Report.take_from(outputs))
        elif surveying:
            self.surveyor.learn_from_samples(Report.take_from(outputs), self.panel_cells())
        survey, spread = self.surveyor.survey, self.surveyor.input_variance
        if surveying and survey and self._needs_precision(survey.fitted, survey.scale, spread):
            del outputs
            self._start_again_precisely()
            return self.run(function, arguments, coarse)
        if surveying and survey and self._copies_early and self._scale_spoils_the_copy(survey):
            # The next pass makes another, from scaled panels.
            self.release()
        return outputs

    def release(self) -> None:
        """Free the panels. A later pass would read them again."""
        self.executor.close()
        self._job, self.previewed = None, None
        self._give_back_memory()

    @property
    def _copies_early(self) -> bool:
        """Whether the coarse copy is made in the pass that fits the mean."""
        has_guess = self.surveyor.for_samples.typical is not None
        return has_guess and bool(self.plan.per_byte) and not self.plan.cells_are_split

    def _scale_spoils_the_copy(self, survey: Survey) -> bool:
        """Only standardizing scales a copy after it is rounded."""
        if not self.pipeline.standardizes:
            return False
        cells = self.panel_cells()
        deviations, scale = survey.fitted[STANDARDIZING][0][cells] ** 0.5, survey.scale[cells]
        # The scale goes on a solver's vectors, which it must leave within their type's range.
        in_range = can_square(scale.max() ** 2, self.dtype)
        return not (in_range and survives_scaling(deviations, scale, self.plan.per_byte))

    def _needs_precision(self, fitted: Fitted, scale: np.ndarray, spread: float = 0) -> bool:
        is_single = np.finfo(self.dtype).bits == 32 and not self.work.precise
        return (
            is_single
            and not self.work.only_centres
            and self.pipeline.dwarfs_the_rest(fitted, scale, spread)
        )

    def _start_again_precisely(self) -> None:
        """The panels keep their cut and their type, so a solver that has begun can go on."""
        present = self.surveyor.for_samples.present
        self.release()
        self.work.precise = True
        self.surveyor = Surveyor(self.field, self.work, self.center)
        if not self.plan.cells_are_split:
            self.surveyor.assume_present(present, guessed=False)
        self._plan_the_same_again()
        self.fit_steps()

    def _guess(self) -> None:
        """Where panels of samples wait for a fit, they need not hold the land meanwhile."""
        many_batches = self.work.rows > FEW_BATCHES * self.plan.batch_length
        if self.pipeline.regressions and many_batches and not self.given:
            phases.begin(phases.READING)
            present, typical, values_read = guess_from_maps(self.work, self.executor.read_maps)
            phases.begin(phases.PREPARING)
            self.executor.values_read += values_read
            typical = typical if self.work.copies_before_the_fit else None
            self.surveyor.assume_present(present, present is not None, typical)

    def _preview(self) -> None:
        """Fit the mean, in a pass that also does what the plan's demand would like done early."""
        function, known = self.plan.demand.preview, self.surveyor.for_samples
        if function and known.typical is not None:
            cells = self.panel_cells()
            scale = np.ones(len(cells)) if known.scale is None else known.scale[cells]
            self.previewed = self.run(function, (scale.astype(self.dtype),))

    def _plan_for_present_cells(self) -> None:
        present = self.surveyor.for_samples.present
        count = None if present is None else int(np.count_nonzero(present))
        if count != self.work.present_cells:
            self.work.present_cells = count
            self.release()
            self._follow(self.planned(on_side(self._price, cells_are_split=False)))

    def _follow(self, plan: Plan) -> Plan:
        earlier, self._plan = self._plan, plan
        if self._job and not plan.can_keep_panels_of(self._job.plan, self.capacity.has_scratch):
            self.release()
        # Idle BLAS threads spin and take the cores from the lanes. They also slow down small
        # matrices, which are all that a GPU leaves to the host.
        busy = plan.lanes > 1 or self.work.data_bytes < self.capacity.bytes_for_a_lane
        brief = self.device.is_gpu or (busy and plan.demand.serial_flops < BRIEF_FLOPS)
        self._blas_threads.close()
        self._blas_threads.enter_context(blas_threads(1 if brief else self.capacity.threads))
        if not earlier or earlier.demand.solver != plan.demand.solver:
            self._expected_passes = self.count + plan.passes
        return plan

    def _open_job(self) -> Job:
        if self._job is None:
            field, plan = self.field, self.plan
            wanted = self.given.present if self.given else None
            if not (self._box_cells or plan.cells_are_split):
                fitting = max(1, plan.box_values // self.work.chunk_rows)
                self._box_cells = field.shape[1] if plan.borrow else fitting
            if not self._gaps_move:
                watching = partial(watching_gaps, as_observed=self._model is None)
                field = replace(field, sources=tuple(map(watching, field.sources)))
            cut = field.sources, self.pipeline, self.dtype, plan, self._box_cells, wanted
            job = Job(*cut, field.infill, self.options.scratch, self.work.precise)
            if not job.batches or not job.batches[0].boxes:
                raise InputError(f"{field.label}: the mask leaves no cell")
            self.executor.open(job)
            self._job = job
        return self._job

    def _run(self, task: Task) -> Outputs:
        """Start the pass again whenever it shows that an assumption was wrong."""
        while True:
            try:
                return self._resumed_or_made(task)
            except GapsMove:
                self.release()
                self.field = with_fitted_maps(self.field, self._fit, self._model, gaps_move=True)
                self._gaps_move = True
            except GuessFailed:
                self.surveyor.assume_present(None, guessed=False)
                self.release()
                self._plan_for_present_cells()
            except self.device.out_of_memory as error:
                # Its traceback holds on to the memory.
                error.__traceback__ = error.__cause__ = error.__context__ = None
                self._halve_gpu_memory()
            task = replace(task, lanes=self.plan.lanes, cache_bytes=self.plan.cache_bytes)

    def _resumed_or_made(self, task: Task) -> Outputs:
        checkpoint = self._checkpoint
        if checkpoint is None:
            return self._made(task)
        order = None if self.plan.cells_are_split else self.panel_cells()
        fitted = sorted(self.surveyor.for_samples.fitted)
        copy = task.coarse, task.coarse and self.plan.demand.turned, task.measures_norm
        stage = order, fitted, self.work.precise, task.surveying, *copy
        if (path := checkpoint.path(stage, task.function, task.arguments)) is None:
            return self._made(task)
        if (saved := checkpoint.load(path)) is not None:
            self.resumed += 1
            if self.resumed == 1:
                self._say(f"pass {task.number} is in the checkpoint, so the job resumes")
            return {name: self.device.put(array) for name, array in saved.items()}
        outputs = self._made(task)
        checkpoint.save(path, outputs)
        return outputs

    def _made(self, task: Task) -> Outputs:
        self._open_job()
        surveyor, by_cells = self.surveyor, self.plan.cells_are_split
        known = self.given or (surveyor.for_cells if by_cells else surveyor.for_samples)
        title, total = f"pass {task.number}", self.work.rows * self.work.cells
        if task.number <= self._expected_passes:
            title += f" of about {self._expected_passes}"
        how = f"{self.plan.demand.solver} on {self.capacity.description}"
        phase = phases.SOLVING if task.function else phases.PREPARING
        phases.begin(phase)
        with progress.reporting(self.options, title, how, total) as tick:
            outputs = self.executor.run(task, known, tick)
        phases.begin(phase, self.executor.thread_seconds)
        return outputs

    def _halve_gpu_memory(self) -> None:
        self.release()
        smaller = (self.capacity.gpu_bytes or 0) // 2
        self.capacity = replace(self.capacity, gpu_bytes=smaller, may_borrow=False)
        self._say("the GPU's memory ran out; shrinking the cache")
        self._plan_the_same_again()

    def _plan_the_same_again(self) -> None:
        """With the demand and the side that a running solver counts on."""
        plan = self.plan
        self._follow(self.planned(on_side(lambda shape: [plan.demand], plan.cells_are_split)))

    def _holding(self, size: int) -> Capacity:
        """On a cluster it is the client that holds it, and the budget is each worker's."""
        if not size or self.capacity.workers > 1:
            return self.capacity
        return replace(self.capacity, resident=self.capacity.resident + size)

    def _give_back_memory(self) -> None:
        """What follows has counted on having the panels' memory."""
        if self._plan and 2 * self._plan.peak_bytes > self.capacity.budget:
            resources.give_back_freed_memory()

    def _say(self, text: str) -> None:
        progress.say(self.options.progress, text)


def _fit_alone(field: Field, dtype: DTypeLike, share: float) -> Fit:
    """Fit the steps that come before a map of the cells, in passes of their own."""
    with ExitStack() as stack:
        passes = Passes(field, stack, True, dtype, None, share, as_observed=True)
        while (survey := passes.surveyor.survey) is None:
            passes.run(None, ())
        return Fit(passes.pipeline, survey.fitted, survey.scale)


def _model_alone(field: Field, dtype: DTypeLike, share: float) -> Infill | None:
    """The gaps beneath a map of the cells need an analysis of their own, on another matrix."""
    from gpupca.analysis.gappy import model_beneath_a_map

    return model_beneath_a_map(field, dtype, share)
