"""One process's share of a sweep: load or find each panel, prepare it, and run the function."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from gpupca.backend import Array, Device
from gpupca.contracts.panel import AlongSplit, Panel
from gpupca.engine.merge import Outputs, Place, Placed, total_of
from gpupca.engine.panels.cache import Cache, CachedPanel, CoarsePanel, State, StoredPanel
from gpupca.engine.panels.coarse import CoarseValues
from gpupca.engine.panels.lanes import Lane, Lanes
from gpupca.engine.panels.load import Each, Loader
from gpupca.engine.panels.prepare import Preparer
from gpupca.engine.panels.scratch_file import ScratchFile
from gpupca.engine.panels.turned import TurnedCopy, TurnedPanel
from gpupca.engine.phases import PREPARING, READING, SOLVING, ThreadSeconds, now
from gpupca.engine.planning.estimate import GPU_BUSY_LANES, with_mask
from gpupca.engine.planning.job import CellStatistics, Job, Task
from gpupca.engine.planning.plan import coarse_bytes
from gpupca.field.operations.fitted import VARIANCE
from gpupca.field.working import DeviceConstants

SQUARED_NORM = "squared norm"
LOADING_SHARE = 0.8
"""Of a pass's time, for its progress bar."""


class Runner:
    """Keeps a job's panels between its passes."""

    def __init__(self, job: Job, device: Device, threads: int) -> None:
        self.job, self.device, self.threads = job, device, threads
        self.cache = Cache(job.plan)
        self.values_read, self.spent = 0, ThreadSeconds()
        self.tick: Callable[[float], None] = lambda values: None
        self.busy, self.stop = threading.Lock(), threading.Event()
        self._last_pass: dict[int, int] = {}
        self._counting = threading.Lock()
        self._start_afresh()
        self.file = ScratchFile(job.scratch) if job.scratch else None

    def run(
        self, task: Task, known: CellStatistics, batches: Sequence[int]
    ) -> tuple[Outputs, Placed]:
        """The merged outputs of the function and of the survey."""
        self.values_read, self.spent = 0, ThreadSeconds()
        self.cache.shrink_to(task.cache_bytes, self.file)
        for batch in batches:
            if task.surveying and self._last_pass.get(batch) == task.number:
                # A cluster is repeating this pass, and a prepared panel has nothing to report.
                self.cache.drop(batch)
            self._last_pass[batch] = task.number
        try:
            with self.device.sweeping():
                return _Pass(self, task, known, batches).run()
        except BaseException:
            self.cache.clear()
            raise

    def close(self) -> None:
        self.cache.clear()
        self._start_afresh()
        self.device.release()
        if self.file:
            self.file.close()

    def _start_afresh(self) -> None:
        self.constants = DeviceConstants(self.device, self.job.dtype)
        self.loader = Loader(self.job, self.constants, self._count_read)

    def _count_read(self, values: float) -> None:
        with self._counting:
            self.values_read += int(values)
        self.tick(LOADING_SHARE * values)


class _Pass:
    def __init__(
        self, runner: Runner, task: Task, known: CellStatistics, batches: Sequence[int]
    ) -> None:
        self.runner, self.task, self.known, self.batches = runner, task, known, batches
        self.job, self.device, self.cache = runner.job, runner.device, runner.cache
        self.preparer = Preparer(self.job, runner.constants, task, known)
        self.arguments = [self._on_device(argument) for argument in task.arguments]
        unmeasured = known.typical is not None and VARIANCE not in known.fitted
        self.survey_waits = unmeasured and not task.surveying
        """If so, whole batches are left alone: once prepared, they could not report to it."""
        self.kept: dict[int, list[Any]] = {} if self.survey_waits else self.cache.batches
        """What this pass visits in place of loading: whole batches, or their copies."""
        if task.coarse and not task.surveying:
            self.kept = self.kept | self.cache.copies
        self.turned = task.coarse and bool(self.job.plan.turned_width)
        """Whether the function runs on the turned copy, once all batches are in it."""
        if self.turned and not task.surveying:
            self.batches = batches = [batch for batch in batches if batch not in self.cache.copies]
        self.cached = [panel for batch in batches for panel in self.kept.get(batch, ())]
        self.absent = [batch for batch in batches if batch not in self.kept]
        # Panels that are all on a GPU are queued by this thread alone, which then never waits.
        moves_data = bool(self.absent) and not self.job.plan.borrow
        moves_data |= any(isinstance(panel, StoredPanel) for panel in self.cached)
        inline = self.device.is_gpu and not moves_data
        count = 1 if inline else task.lanes
        self.lanes = Lanes(count, self.device, runner.threads, runner.stop, inline)
        self.computing: Any = nullcontext()
        if self.device.is_gpu:
            self.computing = threading.Semaphore(GPU_BUSY_LANES)

    def run(self) -> tuple[Outputs, Placed]:
        plan, lanes = self.job.plan, self.lanes
        if not plan.cells_are_split and not plan.borrow:
            # Once, before the lanes ask for it.
            self.runner.loader.row_layout(self.known)
        if self.absent and not plan.together:
            lanes.each(self.batches, partial(self._alone, self._followers(len(lanes.all))))
        else:
            lanes.each(self.cached, partial(self._visit, 1))
            for batch in filter(self.kept.__contains__, self.batches):
                self._copy(batch, self.kept[batch], lanes.each)
            followers = self._followers(1)
            for batch in self.absent:
                self._load(batch, followers.get(batch), lanes.each, lanes.all[0])
        if self.turned:
            assert self.cache.turned is not None
            lanes.each(self.cache.turned.columns, partial(self._visit_turned, self.cache.turned))
        if any(lane.sums.grams for lane in lanes.all):
            lanes.each(lanes.all, lambda lane, _: lane.sums.finish())
        return total_of([lane.sums for lane in lanes.all]), lanes.placed

    def _followers(self, ahead: int) -> dict[int, int]:
        """For each batch, the one to have the system fetch meanwhile."""
        if self.job.plan.cached == 1 and not self.job.plan.together:
            return {}
        return dict(zip(self.absent, self.absent[ahead:], strict=False))

    def _alone(self, followers: dict[int, int], batch: int, lane: Lane) -> None:
        """A whole batch in one lane."""

        def each(items: Sequence[Any], work: Callable[[Any, Lane], None]) -> None:
            for item in items:
                work(item, lane)

        if batch in self.kept:
            each(self.kept[batch], partial(self._visit, 1))
            self._copy(batch, self.kept[batch], each)
        else:
            self._load(batch, followers.get(batch), each, lane)

    def _load(self, batch: int, follower: int | None, each: Each, lane: Lane) -> None:
        """Read a batch, visit its panels, and keep them if there is room."""
        job, cache, loader = self.job, self.cache, self.runner.loader
        stays = job.plan.borrow
        may_stay = not (job.pipeline.resamples or self.survey_waits)

        def allocate(count: int) -> Array:
            nonlocal stays
            size = with_mask(count * job.dtype.itemsize)
            stays = may_stay and cache.on_device.reserve(batch, size)
            if stays:
                return self.device.buffer(count * job.dtype.itemsize).view(job.dtype)
            return lane.scratch("batch", (count,), job.dtype)

        read = self._timed(READING, each)
        panels = list(map(CachedPanel, loader.load(job.batches[batch], self.known, allocate, read)))
        if follower is not None:
            loader.prefetch(job.batches[follower])
        each(panels, partial(self._visit, 1 - LOADING_SHARE))
        panels = [cached for cached in panels if cached.panel.values.size]
        self._copy(batch, panels, each)
        if stays:
            cache.batches[batch] = panels
        elif not job.plan.per_byte:
            self._keep(batch, panels)

    def _timed(self, phase: int, each: Each) -> Each:
        return lambda items, work: each(items, partial(self.runner.spent.call, phase, work))

    def _keep(self, batch: int, panels: list[CachedPanel]) -> None:
        """Find room for panels that were loaded into a lane's own buffer."""
        cache, file = self.cache, self.runner.file
        size = with_mask(sum(cached.panel.values.nbytes for cached in panels))
        finished = all(cached.state > State.IN_STEPS for cached in panels)
        # Resampling leaves that buffer for new, smaller arrays.
        if finished and self.job.pipeline.resamples and cache.on_device.reserve(batch, size):
            cache.batches[batch] = panels
        elif cache.on_host.size and cache.on_host.reserve(batch, size):
            cache.batches[batch] = [StoredPanel(cached, None) for cached in panels]
        elif file and self.job.plan.passes > 1:
            cache.spill(batch, panels, file)

    def _copy(self, batch: int, panels: list[CachedPanel], each: Each) -> None:
        """Make a batch's coarse copy, if the plan wants one, it has none, and it is far enough."""
        constants, plan, cache = self.runner.constants, self.job.plan, self.cache
        if not plan.per_byte or batch in cache.copies:
            return
        if not all(map(self.preparer.can_copy, panels)):
            return
        size = sum(cached.panel.values.nbytes for cached in panels)
        size = coarse_bytes(size, constants.real.itemsize, plan.per_byte)
        if not plan.turned_width and not cache.for_copies.reserve(batch, size):
            return
        copies: dict[int, CoarsePanel] = {}

        def copy(number: int, lane: Lane) -> None:
            cached, values = panels[number], None
            panel, seed = cached.panel, int(cached.panel.rows[0] + cached.panel.cells[0])
            weights = self.preparer.weights_for_copy(cached)
            if plan.turned_width:
                shape = self.job.pipeline.rows, len(panel.cells)
                make = partial(TurnedCopy, constants, shape, plan.turned_width, plan.per_byte)
                cache.turned_copy(make).write(panel, weights, lane.scratch)
            else:
                how = plan.per_byte, seed, lane.scratch
                values = CoarseValues(constants, panel.values, weights, *how)
            # Any mask is of the land, since a solver that meets gaps goes no further.
            rest = replace(cached, panel=replace(panel, values=None), packed_mask=None)
            copies[number] = CoarsePanel(values, rest)

        self._timed(PREPARING, each)(range(len(panels)), copy)
        cache.copies[batch] = [copies[number] for number in sorted(copies)]

    def _visit(self, share_of_work: float, kept: Any, lane: Lane) -> None:
        lane.check()
        spent, since = self.runner.spent, now()
        if isinstance(kept, CoarsePanel):
            cached = self.preparer.from_copy(kept, lane.scratch)
        else:
            cached = kept.on_device(lane)
        panel, size = cached.panel, cached.panel.values.size
        spent.add(READING, since)
        with self.computing:
            since = now()
            if cached.state != State.READY:
                report = self.preparer.prepare(cached)
                lane.sums.add(report.outputs(), cached.place)
                since = spent.add(PREPARING, since)
            if cached.place and not self.turned:
                shown = Panel(self.device, panel.values, panel.observed, panel.rows, panel.cells)
                self._run_function(shown, cached.place, lane)
            cached.pack_mask()
            if len(self.lanes.all) > 1:
                self.device.wait()
            spent.add(SOLVING if self.task.function else PREPARING, since)
        self.runner.tick(share_of_work * size)

    def _visit_turned(self, copy: TurnedCopy, columns: slice, lane: Lane) -> None:
        """Its cells are numbered by their place in a panel of samples."""
        spent, since = self.runner.spent, now()
        # All panels were copied in the same state.
        first = next(panel for panels in self.cache.copies.values() for panel in panels)
        panel = copy.read(columns, lane.scratch, *self.preparer.left_to_do(first.rest))
        since = spent.add(READING, since)
        self._run_function(panel, Place(True, copy.cells, columns), lane)
        spent.add(SOLVING, since)
        if not self.absent:
            self.runner.tick(panel.heights.size)

    def _run_function(self, panel: Panel | TurnedPanel, place: Place, lane: Lane) -> None:
        if self.task.function:
            arguments = (_own_part(argument, place) for argument in self.arguments)
            lane.sums.add(enumerate(self.task.function(panel, *arguments)), place)
        if self.task.measures_norm:
            lane.sums.add([(SQUARED_NORM, self.device.column_squares(panel.values).sum())], None)

    def _on_device(self, argument: Any) -> Any:
        if isinstance(argument, AlongSplit):
            return AlongSplit(self.device.put(argument.values))
        return self.device.put(argument) if getattr(argument, "ndim", 0) else argument


def _own_part(argument: Any, place: Place) -> Any:
    return argument.values[place.index] if isinstance(argument, AlongSplit) else argument
