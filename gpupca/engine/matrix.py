"""A prepared field as a matrix that can be swept."""

import math
import time
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpupca import settings
from gpupca.backend import Array, select_device
from gpupca.backend.threads import blas_threads
from gpupca.engine import progress
from gpupca.engine.executor import Executor, Threads
from gpupca.engine.job import GuessFailed, Job, Knowledge, Task
from gpupca.engine.plan import Plan, Planner
from gpupca.engine.survey import Survey, learn_from_rows
from gpupca.errors import BudgetError, InputError
from gpupca.field.field import Field
from gpupca.field.pipeline import STANDARDIZING, VARIANCE, Pipeline
from gpupca.field.preparation import Preparation
from gpupca.seam import Demand, GapsFound, PanelFunction, Pricing

SMALL_VALUES = 100_000
"""Up to this size double precision costs nothing, and round-off has too little to average over."""


@contextmanager
def open_matrix(
    field: Field,
    *,
    center: bool = True,
    dtype: DTypeLike = np.float32,
    preparation: Preparation | None = None,
    share: float = 1.0,
) -> Iterator["Matrix"]:
    """The field's matrix, under the current options. Call `adopt` before the first sweep.

    Args:
        dtype: compute in this type at least, whatever the data's own.
        preparation: apply these fitted steps and scales, and fit nothing.
        share: the part of the free memory to plan with, where several matrices are open at once.
    """
    options = settings.current()
    field.check_same_samples()
    holders = (source.parts[0].reader.gpu for source in field.sources)
    holder = next((number for number in holders if number is not None), None)
    with ExitStack() as stack:
        executor: Executor = Threads(select_device(options.device, holder), options)
        executor.capacity = replace(executor.capacity, share=share)
        stack.callback(executor.close)
        stack.enter_context(executor.device.active())
        try:
            yield Matrix(field, executor, stack, options, center, dtype, preparation)
        except executor.device.out_of_memory as error:
            raise BudgetError(f"{field.label}: the GPU's memory ran out ({error})") from error


class Matrix:
    """Implements `seam.Sweepable`. The first sweep also surveys the field."""

    def __init__(
        self,
        field: Field,
        executor: Executor,
        stack: ExitStack,
        options: settings.Settings,
        center: bool,
        dtype: DTypeLike,
        preparation: Preparation | None,
    ) -> None:
        self.field, self.center, self.device = field, center, executor.device
        self._executor, self._options = executor, options
        self._threads = stack.enter_context(ExitStack())
        self._started = time.perf_counter()
        samples = field.input_samples
        training = preparation.clock if preparation else None
        self.pipeline = Pipeline.of(field.steps, samples.clock, samples.members, center, training)
        small = samples.size * field.shape[1] <= SMALL_VALUES
        self.dtype = np.result_type(field.dtype, dtype, np.float64 if small else np.float32)
        self.planner = Planner(field.sources, self.pipeline, self.dtype, preparation is not None)
        self.passes = 0
        self.allow_gaps = preparation is not None
        self.survey: Survey | None = None
        self.gain = 1.0
        """A power of two on all panels, which keeps squares within the number type's range."""
        self._balance = np.ones(len(field.sources))
        self._fixed = preparation is not None
        self._wanted = preparation.cells if preparation else None
        self._knowledge = Knowledge(scale=field.weights)
        if preparation:
            self._knowledge = Knowledge(preparation.fitted, scale=preparation.scale)
        self._job: Job | None = None
        self.plan: Plan

    @property
    def cells_are_split(self) -> bool:
        return self.plan.cells_are_split

    @property
    def whole(self) -> int:
        return self.pipeline.rows if self.cells_are_split else len(self._whole_cells())

    @property
    def rank_limit(self) -> int:
        rows, cells = self.field.shape
        if self.survey:
            rows, cells = int(self.survey.rows.sum()), int(self.survey.cells.sum())
        return min(rows - bool(self.pipeline.regressions and self.center), cells)

    @property
    def squared_norm(self) -> float:
        survey = self.surveyed()
        degrees = survey.cell_counts - (survey.cell_counts > 1)
        return float(np.nansum(self.cell_variances() * degrees)) * self.gain**2

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def reads(self) -> float:
        """How often the input has been read."""
        return self._executor.values_read / (self.planner.rows * self.planner.cells)

    @property
    def location(self) -> str:
        return self._executor.capacity.description

    @property
    def budget(self) -> int:
        return self._executor.capacity.budget

    def cheapest(self, price: Pricing) -> Demand | None:
        plan = self.planner.best(price, self._executor.capacity)
        return plan.demand if plan else None

    def adopt(self, price: Pricing, cells_are_split: bool | None = None) -> Demand:
        capacity = self._executor.capacity
        plan = self.planner.best(price, capacity, cells_are_split)
        if plan is None:
            raise self.planner.refusal(price, capacity, self.field.label)
        old = self._job.plan if self._job else None
        self.plan = plan
        stays = (
            old and old.cells_are_split == plan.cells_are_split and old.cached == plan.cached == 1
        )
        if not stays or (old and old.panel_length > 2 * plan.panel_length):
            self._job = None
        # Idle BLAS threads spin, and would take the cores from the lanes.
        brief = plan.lanes > 1 and plan.demand.serial_flops < 2e10
        self._threads.close()
        self._threads.enter_context(blas_threads(1 if brief else capacity.threads))
        progress.say(self._options.progress, f"{plan.demand.solver} on {self.location}")
        return plan.demand

    def random(self, generator: np.random.Generator, count: int) -> np.ndarray:
        real = np.finfo(self.dtype).dtype
        vectors = generator.random((self.whole, count), real)
        vectors -= 0.5
        if not self.cells_are_split and self.field.weights is not None:
            # A pole's weight is near 1e-8, and dividing by it must not magnify what started here.
            weights = self.field.weights[self._whole_cells()]
            vectors *= (weights / (weights.max() or 1)).clip(1e-12)[:, None].astype(real)
        return vectors

    def sweep(self, function: PanelFunction, *arguments: Any) -> tuple[Any, ...]:
        self._fit_rows()
        if self.field.balance and len(self._balance) > 1 and not self._fixed:
            self.surveyed()
        if self.survey is not None:
            self._check_gaps()
        gain = self.gain
        found = self._pass(function, arguments)
        self._check_gaps()
        if self.gain != gain:
            found = self._pass(function, arguments)
        return tuple(found[key] for key in sorted(k for k in found if isinstance(k, int)))

    def surveyed(self) -> Survey:
        """The survey, at the cost of a pass if there has been none."""
        while self.survey is None:
            self._pass(None, ())
        return self.survey

    def scale(self) -> np.ndarray:
        """All that multiplies each cell, `gain` aside: weights, standardizing and balance."""
        sizes = [source.cell_count for source in self.field.sources]
        return self._unbalanced_scale(self.surveyed().fitted) * np.repeat(self._balance, sizes)

    def cell_variances(self) -> np.ndarray:
        """After scaling; NaN for masked cells."""
        return self.surveyed().fitted[VARIANCE][0] * self.scale() ** 2

    def preparation(self) -> Preparation:
        samples, survey = self.field.input_samples, self.surveyed()
        scale = np.where(survey.cells, self.scale(), np.nan)
        how = (self.field.steps, self.center, samples.clock, samples.members)
        return Preparation(*how, survey.fitted, scale)

    def to_whole(self, by_sample: Array | None, by_cell: Array | None) -> tuple[Array, Array]:
        """Two arrays with a row for each sample and each cell, as (whole side, split side)."""
        if self.cells_are_split:
            return by_sample, by_cell
        cells = self._whole_cells()
        if by_cell is None:
            return None, by_sample
        return by_cell[
            cells if isinstance(by_cell, np.ndarray) else self.device.put(cells)
        ], by_sample

    def from_whole(self, whole: Array | None, split: Array | None) -> tuple[Array, Array]:
        """The inverse of `to_whole`, on the device. Masked cells get zeros."""
        if self.cells_are_split or whole is None:
            return (whole, split) if self.cells_are_split else (split, None)
        shape = (self.field.shape[1], *whole.shape[1:])
        by_cell = self.device.xp.zeros(shape, whole.dtype, "F" if whole.flags.f_contiguous else "C")
        by_cell[self.device.put(self._whole_cells())] = whole
        return split, by_cell

    def _open_job(self) -> Job:
        if self._job is None:
            sources = self.field.sources
            self._job = Job(sources, self.pipeline, self.dtype, self.plan, self._wanted)
            if not self._job.strips or not self._job.strips[0].boxes:
                raise InputError(f"{self.field.label}: the mask leaves no cell")
            self._executor.open(self._job)
        return self._job

    def _whole_cells(self) -> np.ndarray:
        self._fit_rows()
        return self._row_cells()

    def _row_cells(self) -> np.ndarray:
        """The cells of a panel of rows, in its order."""
        cells = np.concatenate([box.cells for box in self._open_job().strips[0].boxes])
        present = None if self.plan.borrow else self._knowledge.present
        return cells if present is None else cells[present[cells]]

    def _fit_rows(self) -> None:
        """Panels of rows cannot fit the steps by themselves, so that takes passes of its own."""
        if self.cells_are_split:
            return
        needed = {op.name for op in self.pipeline.fitted_operations} - {VARIANCE}
        while not needed <= self._knowledge.fitted.keys():
            self._pass(None, ())

    def _pass(
        self, function: PanelFunction | None, arguments: tuple[Any, ...]
    ) -> dict[Hashable, Array]:
        self.passes += 1
        surveying = self.survey is None and not self._fixed
        while True:
            job = self._open_job()
            unfitted = self.pipeline.regressions and self._knowledge.present is None
            if surveying and unfitted and not self.cells_are_split and len(job.strips) > 3:
                guess = self._executor.guess_present()
                self._knowledge = replace(self._knowledge, present=guess, guessed=guess is not None)
            gains = tuple((self._balance * self.gain).tolist())
            plan = self.plan
            task = Task(
                self.passes, function, arguments, gains, surveying, plan.lanes, plan.cache_bytes
            )
            try:
                found = self._run(task)
                break
            except GuessFailed:
                everywhere = np.ones(self.field.shape[1], bool)
                self._knowledge = replace(self._knowledge, present=everywhere, guessed=False)
                continue
            except self.device.out_of_memory:
                pass
            self._shrink()
        if surveying:
            self._learn({k: self.device.get(v) for k, v in found.items() if isinstance(k, tuple)})
        return found

    def _run(self, task: Task) -> dict[Hashable, Array]:
        knowledge = self._knowledge
        if self.cells_are_split and not self._fixed:
            knowledge = self._for_columns(knowledge)
        total = self.planner.rows * self.planner.cells
        with progress.reporting(self._options.progress, f"pass {task.number}", total) as tick:
            return self._executor.run(task, knowledge, tick)

    def _for_columns(self, knowledge: Knowledge) -> Knowledge:
        """Panels of whole series fit themselves, so they need only the weights and the mask."""
        if knowledge.fitted or knowledge.guessed:
            present = self.survey.cells if self.survey else None
            return Knowledge(present=present, scale=self.field.weights)
        return knowledge

    def _shrink(self) -> None:
        """The GPU's memory ran out: go on with half of it."""
        capacity, demand = self._executor.capacity, self.plan.demand
        self._executor.close()
        self._job = None
        smaller = min((capacity.gpu_bytes or 0) // 2, int(0.9 * self.device.free_bytes()))
        self._executor.capacity = replace(capacity, gpu_bytes=smaller, may_borrow=False)
        progress.say(self._options.progress, "the GPU's memory ran out; shrinking the cache")
        self.adopt(lambda shape: [demand], self.cells_are_split)

    def _learn(self, found: dict[Hashable, np.ndarray]) -> None:
        job = self._open_job()
        if self.cells_are_split:
            survey = Survey.of_columns(found, job)
            self._knowledge = replace(self._knowledge, fitted=survey.fitted, present=survey.cells)
        else:
            cells = self._row_cells()
            self._knowledge = learn_from_rows(found, job, self._knowledge, cells)
            if self._knowledge.present is not None and not self._knowledge.present.any():
                raise self._no_data()
            survey = None
            if VARIANCE in self._knowledge.fitted:
                survey = Survey.of_rows(found, job, self._knowledge, cells)
        if STANDARDIZING in self._knowledge.fitted:
            scale = self._unbalanced_scale(self._knowledge.fitted)
            self._knowledge = replace(self._knowledge, scale=scale)
        if survey:
            self._conclude(survey)

    def _conclude(self, survey: Survey) -> None:
        if not survey.cells.any():
            raise self._no_data()
        if self.center and survey.rows.sum() < 2:
            raise InputError(f"{self.field.label}: only one sample holds data; variance needs two")
        self.survey = survey
        variances = np.where(survey.cells, self.cell_variances(), 0)
        totals = np.array([variances[cells].sum() for cells in self.field.space.slices])
        if not np.isfinite(totals).all():
            raise InputError(f"{self.field.label}: its values are too large to be squared")
        if self.field.balance and len(totals) > 1:
            if not totals.all():
                flat = self.field.sources[int(totals.argmin())]
                raise InputError(
                    f"{flat.label} has no variance, so it cannot be scaled to the others"
                )
            self._balance = totals**-0.5
        limit = 1e18 if np.finfo(self.dtype).bits == 32 else 1e60
        if (total := self.squared_norm) and not 1 / limit < total < limit:
            self.gain = 2.0 ** -round(math.log2(total) / 2)

    def _no_data(self) -> InputError:
        return InputError(f"{self.field.label} has no valid cell: every value is missing")

    def _unbalanced_scale(self, fitted: dict[str, np.ndarray]) -> np.ndarray:
        weights, standardizing = self.field.weights, self.pipeline.scale(fitted, self.dtype)
        scale = np.ones(self.field.shape[1]) if weights is None else weights
        return scale if standardizing is None else scale * standardizing

    def _check_gaps(self) -> None:
        if self.survey and self.survey.missing_fraction and not self.allow_gaps:
            raise GapsFound
