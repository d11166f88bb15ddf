"""One process's share of a sweep: load or find each panel, prepare it, and run the function."""

import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from gpupca.backend import Array, Device
from gpupca.engine.panels.cache import Cache, Held
from gpupca.engine.panels.lanes import Lane, Lanes
from gpupca.engine.panels.load import Each, Loader
from gpupca.engine.panels.merge import Placed, compact, total_of
from gpupca.engine.planning.job import DeviceFull, Job, Knowledge, Task
from gpupca.field.block import Block, Workbench
from gpupca.field.pipeline import VARIANCE
from gpupca.seam import Into, Panel, Rows


class Store:
    def __init__(self, job: Job, device: Device, threads: int) -> None:
        self.job, self.device, self.threads = job, device, threads
        self.bench = Workbench(device, job.dtype)
        self.loader = Loader(job, self.bench, self._loaded)
        self.cache = Cache(device, job.plan.host_cache_bytes)
        self.values_read = 0
        self.tick: Callable[[float], None] = lambda values: None
        self._ends = np.cumsum([source.cell_count for source in job.sources])
        self._fits_itself = job.plan.cells_are_split and job.wanted_cells is None
        self._visited: dict[int, int] = {}
        self._lock, self.busy, self.stop = threading.Lock(), threading.Lock(), threading.Event()
        # Lanes on a GPU overlap loading with computing; more at once would only take memory.
        self._computing: Any = threading.Semaphore(2) if device.is_gpu else nullcontext()

    def run(
        self, task: Task, knowledge: Knowledge, strips: Sequence[int]
    ) -> tuple[dict[Hashable, Array], Placed]:
        """The merged outputs, by position for the function's and by name for the survey's."""
        self.cache.device_bytes = task.cache_bytes
        for strip in strips:
            if task.surveying and self._visited.get(strip) == task.number:
                # A cluster is repeating this pass, and a prepared panel has nothing to report.
                self.cache.drop(strip)
            self._visited[strip] = task.number
        cached = [held for strip in strips for held in self.cache.strips.get(strip, ())]
        absent = [strip for strip in strips if strip not in self.cache.strips]
        resident = not any(held.on_host for held in cached) and (not absent or self.job.plan.borrow)
        inline = self.device.is_gpu and resident
        count = 1 if inline else task.lanes
        lanes = Lanes(count, self.device, self.threads, self.stop, inline, self.job.plan.data_bytes)
        if not self.job.plan.cells_are_split and not self.job.plan.borrow:
            self.loader.row_layout(knowledge)
        arguments = [
            self.device.put(a) if hasattr(a, "ndim") and a.ndim else a for a in task.arguments
        ]
        visit = partial(self._visit, task, knowledge, arguments, len(lanes.all) > 1)

        def whole_strip(strip: int, lane: Lane) -> None:
            def alone(items: Sequence[Any], work: Callable[[Any, Lane], None]) -> None:
                for item in items:
                    work(item, lane)

            following = upcoming.get(strip)
            self._strip(strip, following, knowledge, visit, alone, lane)

        try:
            with self.device.sweeping():
                if not absent or self.job.plan.together:
                    lanes.each(
                        cached, partial(visit, 1.0), 2 if self.device.is_gpu and resident else 0
                    )
                    for strip, following in zip(absent, [*absent[1:], None], strict=False):
                        self._strip(strip, following, knowledge, visit, lanes.each, lanes.all[0])
                else:
                    streamed = self.job.plan.cached < 1
                    upcoming = (
                        dict(zip(absent, absent[len(lanes.all) :], strict=False))
                        if streamed
                        else {}
                    )
                    lanes.each(strips, whole_strip)
                lanes.each(
                    lanes.all if any(lane.sums.waiting for lane in lanes.all) else (), _flush
                )
                return total_of([lane.sums for lane in lanes.all]), lanes.placed
        except BaseException as error:
            self.cache.clear()
            if isinstance(error, self.device.out_of_memory):
                raise DeviceFull from None
            raise

    def guess_present(self) -> np.ndarray:
        found: list[np.ndarray] = []
        lanes = Lanes(1, self.device, self.threads, self.stop)
        lanes.each([None], lambda _, lane: found.append(self.loader.guess_present(lane)))
        return found[0]

    def close(self) -> None:
        self.cache.clear()
        self.bench = Workbench(self.device, self.job.dtype)
        self.loader = Loader(self.job, self.bench, lambda values: None)
        self.device.release()

    def _loaded(self, values: float) -> None:
        with self._lock:
            self.values_read += int(values)
        self.tick(0.8 * values)

    def _strip(
        self,
        strip: int,
        following: int | None,
        knowledge: Knowledge,
        visit: Callable[..., None],
        each: Each,
        lane: Lane,
    ) -> None:
        if strip in self.cache.strips:
            return each(self.cache.strips[strip], partial(visit, 1.0))
        job, pipeline = self.job, self.job.pipeline
        stays = job.plan.borrow

        def allocate(count: int) -> Array:
            nonlocal stays
            size = count * job.dtype.itemsize * 33 // 32
            stays = not pipeline.resamples and self.cache.reserve(strip, size)
            if stays:
                return self.device.xp.empty(count, job.dtype)
            return lane.scratch("strip", (count,), job.dtype)

        helds = [
            Held(block) for block in self.loader.load(job.strips[strip], knowledge, allocate, each)
        ]
        if following is not None:
            self.loader.prefetch(job.strips[following])
        each(helds, partial(visit, 0.2))
        helds = [held for held in helds if held.block.values.size]
        finished = all(held.index is not None for held in helds)
        size = sum(held.block.values.nbytes for held in helds) * 33 // 32
        # Resampling leaves the scratch memory for new, smaller arrays.
        if stays or (finished and pipeline.resamples and self.cache.reserve(strip, size)):
            self.cache.strips[strip] = helds
        elif finished and self.cache.host_bytes and self.cache.reserve(strip, size, on_host=True):
            self.cache.strips[strip] = [held.to_host() for held in helds]
        return None

    def _visit(
        self,
        task: Task,
        knowledge: Knowledge,
        arguments: list[Any],
        shared: bool,
        progress: float,
        resting: Held,
        lane: Lane,
    ) -> None:
        lane.check()
        held = resting.awake(lane)
        block, values = held.block, held.block.values.size
        with self._computing:
            if held.index is None:
                self._prepare(held, task, knowledge, lane)
            if task.function and held.index is not None:
                self._scale(held, task, knowledge)
                by_cells, observed = self.job.plan.cells_are_split, block.observed
                length = self.job.cell_count if by_cells else self.job.pipeline.rows
                panel = Panel(
                    self.device,
                    block.values if by_cells else block.values.T,
                    held.index,
                    observed if by_cells or observed is None else observed.T,
                    (int((block.cells if by_cells else block.rows)[0]), length),
                )
                for position, output in enumerate(task.function(panel, *arguments)):
                    if isinstance(output, Rows):
                        lane.sums.placed.put(position, length, held.index, output.values)
                    else:
                        lane.sums.add(position, output)
            held.rest()
            if shared:
                self.device.wait()
        self.tick(progress * values)

    def _prepare(self, held: Held, task: Task, knowledge: Knowledge, lane: Lane) -> None:
        block, job, add = held.block, self.job, lane.sums.add
        pipeline, by_cells = job.pipeline, job.plan.cells_are_split
        if not block.started:
            self.loader.find_missing(block)
            if job.infill:
                job.infill.apply(block)
            if task.surveying and not pipeline.changes_nothing and not knowledge.fitted:
                add(("census", 0), Into(pipeline.input_rows, block.rows, block.row_counts()))
                counts = (
                    self.device.xp.full(1, len(block.cells)) if by_cells else block.column_counts()
                )
                add(("census", 1, len(counts)), counts)
        elif len(cells := self.loader.row_layout(knowledge)[1]) < len(block.cells):
            block.keep_columns(np.flatnonzero(np.isin(block.cells, cells)))
        known = partial(self._of_cells, knowledge, block)
        fitted, moments = pipeline.advance(block, known, self._fits_itself)
        held.bits = None
        if block.values.size and block.stage == len(pipeline.operations):
            held.index = compact(self.device, block.cells if by_cells else block.rows)
            if self._fits_itself:
                self._scale(held, task, knowledge, pipeline.scale(fitted, job.dtype))
        if not task.surveying:
            return
        terms = {op.name: op.terms for op in pipeline.fitted_operations}
        for name, (used, sums, counts) in moments.items():
            add((name, "sums"), Into(terms[name], used, sums))
            add((name, "counts", counts.shape[1]), Into(terms[name], used, counts))
        for name, values in fitted.items():
            lane.sums.placed.put((name, "fitted"), job.cell_count, held.index, values.T)
        if VARIANCE in fitted:
            counts = self.device.xp.broadcast_to(block.column_counts(), block.cells.shape)
            lane.sums.placed.put((VARIANCE, "observed"), job.cell_count, held.index, counts)
        if VARIANCE in fitted or VARIANCE in moments:
            add(("rows",), Into(pipeline.rows, block.rows, block.row_counts()))
            add(("lost",), block.lost)

    def _of_cells(self, knowledge: Knowledge, block: Block, name: str) -> Array | None:
        """What is known of the block's cells, on the device."""
        everywhere = knowledge.scale if name == "scale" else knowledge.fitted.get(name)
        if everywhere is None or (self._fits_itself and name != "scale"):
            return None
        key = None if self.job.plan.cells_are_split else ("known", name)
        return self.bench.shared(key, lambda: self.device.put(everywhere[..., block.cells]))

    def _scale(
        self, held: Held, task: Task, knowledge: Knowledge, own: Array | None = None
    ) -> None:
        block, factors = held.block, [own]
        if held.gains is None:
            factors.append(self._of_cells(knowledge, block, "scale"))
        if task.gains != (before := held.gains or (1.0,) * len(task.gains)):
            variables = np.searchsorted(self._ends, block.cells, side="right")
            factors.append(self.device.put(np.divide(task.gains, before)[variables]))
        held.gains = task.gains
        if factors := [factor for factor in factors if factor is not None]:
            product = factors[0]
            for factor in factors[1:]:
                product = product * factor
            product = product.astype(self.bench.real)
            self.device.by_column(self.device.xp.multiply, block.writable(), product)


def _flush(lane: Lane, _: Lane) -> None:
    lane.sums.flush()
