"""A prepared field as a matrix that can be swept."""

import itertools
import math
import time
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpupca import settings
from gpupca.backend import Array
from gpupca.backend.threads import blas_threads
from gpupca.engine import progress
from gpupca.engine.executors.checkpoint import Checkpoint
from gpupca.engine.executors.clients import executor_for
from gpupca.engine.executors.executor import Executor
from gpupca.engine.panels.merge import compact
from gpupca.engine.planning import planner
from gpupca.engine.planning.job import DeviceFull, GuessFailed, Job, Knowledge, Task
from gpupca.engine.planning.plan import Plan
from gpupca.engine.planning.workload import Workload
from gpupca.engine.rows import read_times
from gpupca.engine.survey import Survey, Surveyor
from gpupca.errors import InputError
from gpupca.field.field import Field
from gpupca.field.pipeline import Pipeline
from gpupca.field.preparation import Preparation
from gpupca.seam import Demand, GapsFound, PanelFunction, Pricing

Outputs = dict[Hashable, Array]
PRESENT = ("present",)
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
    with ExitStack() as stack:
        executor = executor_for(field, options, stack)
        executor.capacity = replace(executor.capacity, share=share)
        stack.callback(executor.close)
        stack.enter_context(executor.device.active())
        yield Matrix(field, executor, stack, options, center, dtype, preparation)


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
        self.work = Workload(
            field.sources, self.pipeline, self.dtype, preparation is not None, bool(field.infill)
        )
        self.passes = self.resumed_passes = 0
        self.allow_gaps = preparation is not None
        self._surveyor = Surveyor(field, self.pipeline, self.dtype, center)
        self._wanted, self._given = None, None
        if preparation:
            self._wanted = preparation.cells
            self._given = Knowledge(preparation.fitted, self._wanted, scale=preparation.scale)
        self._checkpoint = None
        if options.checkpoint:
            how = self.pipeline, self.dtype, self._given, field.infill
            self._checkpoint = Checkpoint(options.checkpoint, field, *how)
        self._job: Job | None = None
        self.plan: Plan

    @property
    def cells_are_split(self) -> bool:
        return self.plan.cells_are_split

    @property
    def whole(self) -> int:
        return self.pipeline.rows if self.cells_are_split else len(self._whole_cells())

    @property
    def survey(self) -> Survey | None:
        return self._surveyor.survey

    @property
    def has_gaps(self) -> bool:
        """As far as the passes so far have shown."""
        return bool(self._surveyor.input_has_gaps or (self.survey and self.survey.missing_fraction))

    @property
    def gain(self) -> float:
        """A power of two on all panels, which keeps squares within the number type's range."""
        return self._surveyor.gain

    @property
    def rank_limit(self) -> int:
        rows, cells = self.survey.shape if self.survey else self.field.shape
        return min(rows - self.center, cells)

    @property
    def squared_norm(self) -> float:
        self.surveyed()
        return self._surveyor.squared_norm

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def reads(self) -> float:
        """How often the input has been read."""
        return self._executor.values_read / (self.work.rows * self.work.cells)

    @property
    def location(self) -> str:
        return self._executor.capacity.description

    @property
    def budget(self) -> int:
        return self._executor.capacity.budget

    def cheapest(self, price: Pricing) -> Demand | None:
        plan = planner.best_plan(self.work, price, self._executor.capacity)
        return plan.demand if plan else None

    def planned(self, price: Pricing, cells_are_split: bool | None = None) -> Plan:
        """The plan that `adopt` would start with. Reads nothing."""
        # Panels that are loaded already may be too narrow to compress.
        widest = self._job.plan.panel_length if self._job else math.inf
        plan = planner.best_plan(
            self.work,
            lambda shape: [demand for demand in price(shape) if demand.group <= widest],
            self._executor.capacity,
            cells_are_split,
        )
        if plan is None:
            raise planner.refusal(self.work, price, self._executor.capacity, self.field.label)
        return plan

    def adopt(self, price: Pricing, cells_are_split: bool | None = None) -> Demand:
        self._follow(self.planned(price, cells_are_split))
        if not self.cells_are_split and self.plan.cached < 1 and not self.passes:
            # The pass that fits the steps also finds the land, which leaves more room.
            self._fit_rows()
            if (present := self._surveyor.knowledge.present) is not None:
                self.work.present_cells = int(np.count_nonzero(present))
                self._follow(self.planned(price, cells_are_split=False))
        return self.plan.demand

    def _follow(self, plan: Plan) -> None:
        old = self._job.plan if self._job else None
        self.plan = plan
        stays = (
            old and old.cells_are_split == plan.cells_are_split and old.cached == plan.cached == 1
        )
        if not stays or (old and old.panel_length > 2 * plan.panel_length):
            self._job = None
        # Idle BLAS threads spin and take the cores from the lanes. They also slow down small
        # matrices, which are all that a GPU leaves to the host.
        busy = plan.lanes > 1 or self.work.data_bytes < planner.BYTES_FOR_A_LANE
        brief = self.device.is_gpu or (busy and plan.demand.serial_flops < 2e10)
        self._threads.close()
        self._threads.enter_context(blas_threads(1 if brief else self._executor.capacity.threads))
        if not old or old.demand.solver != plan.demand.solver:
            progress.say(self._options.progress, f"{plan.demand.solver} on {self.location}")

    def random(self, generator: np.random.Generator, count: int) -> np.ndarray:
        real = np.finfo(self.dtype).dtype
        vectors = generator.random((self.whole, count), real)
        vectors -= 0.5
        if not self.cells_are_split and self.field.weights is not None:
            # A pole's weight is near 1e-8, and dividing by it must not magnify what started here.
            weights = self.field.weights[self._whole_cells()]
            vectors *= (weights / (weights.max() or 1)).clip(1e-12)[:, None].astype(real)
        few_chunks = 8 * count * self.work.chunk_rows <= self.work.rows < self.whole
        if not self.cells_are_split and self.plan.cached < 1 and few_chunks and not self._given:
            self._add_maps(vectors, generator)
        return vectors

    def _add_maps(self, vectors: np.ndarray, generator: np.random.Generator) -> None:
        """Noise on the long side holds so little of any mode that it costs half a pass."""
        times = len(self.field.input_samples.clock)
        chosen = np.sort(generator.choice(times, vectors.shape[1] + 1, replace=False))
        cells, scale = self._whole_cells(), self._surveyor.knowledge.scale
        maps = read_times(self.field.sources, chosen, self.dtype)[:: self.work.members].real
        self._executor.values_read += maps.size
        for column, (first, second) in enumerate(itertools.pairwise(maps)):
            change = np.nan_to_num((second - first)[cells] * (1 if scale is None else scale[cells]))
            if size := np.linalg.norm(change.astype(float)):
                vectors[:, column] += change * (3 * np.linalg.norm(vectors[:, column]) / size)

    def sweep(self, function: PanelFunction, *arguments: Any) -> tuple[Any, ...]:
        self._fit_rows()
        if self.field.balance and self.field.sources[1:] and not self._given:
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
        self.surveyed()
        return self._surveyor.scale()

    def cell_variances(self) -> np.ndarray:
        """After scaling; NaN for masked cells."""
        self.surveyed()
        return self._surveyor.cell_variances

    def preparation(self) -> Preparation:
        samples, survey = self.field.input_samples, self.surveyed()
        scale = np.where(survey.cells, self.scale(), np.nan)
        how = (self.field.steps, self.center, samples.clock, samples.members)
        return Preparation(*how, survey.fitted, scale)

    def to_whole(self, by_sample: Array | None, by_cell: Array | None) -> tuple[Array, Array]:
        """Two arrays with a row for each sample and each cell, as (whole side, split side)."""
        if self.cells_are_split:
            return by_sample, by_cell
        if by_cell is None:
            return None, by_sample
        cells = self._whole_cells()
        index = cells if isinstance(by_cell, np.ndarray) else compact(self.device, cells)
        return by_cell[index], by_sample

    def from_whole(self, whole: Array | None, split: Array | None) -> tuple[Array, Array]:
        """The inverse of `to_whole`, on the device. Masked cells get zeros."""
        if self.cells_are_split or whole is None:
            return (whole, split) if self.cells_are_split else (split, None)
        shape = (self.field.shape[1], *whole.shape[1:])
        by_cell = self.device.xp.zeros(shape, whole.dtype, "F" if whole.flags.f_contiguous else "C")
        by_cell[compact(self.device, self._whole_cells())] = whole
        return split, by_cell

    def _open_job(self) -> Job:
        if self._job is None:
            sources = self.field.sources
            self._job = Job(
                sources, self.pipeline, self.dtype, self.plan, self._wanted, self.field.infill
            )
            if not self._job.strips or not self._job.strips[0].boxes:
                raise InputError(f"{self.field.label}: the mask leaves no cell")
            self._executor.open(self._job)
        return self._job

    def _whole_cells(self) -> np.ndarray:
        self._fit_rows()
        return self._row_cells()

    def _row_cells(self) -> np.ndarray:
        """The cells of a panel of rows, in its order."""
        cells = self._open_job().row_cells
        present = None if self._open_job().plan.borrow else self._surveyor.knowledge.present
        return cells if present is None else cells[present[cells]]

    def _fit_rows(self) -> None:
        """Panels of rows cannot fit the steps by themselves, so that takes passes of its own."""
        while not (self.cells_are_split or self._given or self._surveyor.steps_are_fitted):
            self._pass(None, ())
            self._check_gaps()

    def _pass(self, function: PanelFunction | None, arguments: tuple[Any, ...]) -> Outputs:
        self.passes += 1
        surveyor, plan = self._surveyor, self.plan
        surveying = self.survey is None and not self._given
        gains = tuple((surveyor.balance * self.gain).tolist())
        task = Task(
            self.passes, function, arguments, gains, surveying, plan.lanes, plan.cache_bytes
        )
        found = (
            self._resumed_or_run(self._checkpoint, task) if self._checkpoint else self._run(task)
        )
        if surveying:
            reports: Outputs = {
                k: self.device.get(v) for k, v in found.items() if isinstance(k, tuple)
            }
            if self.cells_are_split:
                surveyor.learn_from_columns(reports)
            else:
                surveyor.learn_from_rows(reports, self._open_job(), self._row_cells())
        return found

    def _resumed_or_run(self, checkpoint: Checkpoint, task: Task) -> Outputs:
        surveyor = self._surveyor
        order = None if self.cells_are_split else self._row_cells()
        stage = order, task.surveying, sorted(surveyor.knowledge.fitted)
        path = checkpoint.path(stage, task.function, task.arguments, task.gains)
        if (saved := checkpoint.load(path)) is not None:
            if PRESENT in saved:
                surveyor.assume_present(saved.pop(PRESENT), guessed=False)
            self.resumed_passes += 1
            progress.say(self._options.progress, f"pass {task.number} is in the checkpoint")
            return {key: self.device.put(array) for key, array in saved.items()}
        found = self._run(task)
        present = surveyor.knowledge.present if task.surveying else None
        checkpoint.save(path, found if present is None else found | {PRESENT: present})
        return found

    def _run(self, task: Task) -> Outputs:
        surveyor, total = self._surveyor, self.work.rows * self.work.cells
        unfitted = task.surveying and self.pipeline.regressions and not surveyor.knowledge.fitted
        if unfitted and not self.cells_are_split and len(self._open_job().strips) > 3:
            surveyor.assume_present(self._executor.guess_present(), guessed=True)
        while True:
            self._open_job()
            own = surveyor.for_columns if self.cells_are_split else surveyor.knowledge
            try:
                with progress.reporting(
                    self._options.progress, f"pass {task.number}", total
                ) as tick:
                    return self._executor.run(task, self._given or own, tick)
            except GuessFailed:
                surveyor.assume_present(None, guessed=False)
                self._job = None
                continue
            except DeviceFull:
                pass
            self._shrink()
            task = replace(task, lanes=self.plan.lanes, cache_bytes=self.plan.cache_bytes)

    def _shrink(self) -> None:
        """The GPU's memory ran out: go on with half of it."""
        capacity, demand = self._executor.capacity, self.plan.demand
        self._executor.close()
        self._job, smaller = None, (capacity.gpu_bytes or 0) // 2
        self._executor.capacity = replace(capacity, gpu_bytes=smaller, may_borrow=False)
        progress.say(self._options.progress, "the GPU's memory ran out; shrinking the cache")
        self.adopt(lambda shape: [demand], self.cells_are_split)

    def _check_gaps(self) -> None:
        if self.has_gaps and not self.allow_gaps:
            raise GapsFound
