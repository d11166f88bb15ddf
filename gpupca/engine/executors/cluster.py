"""The same sweeps on the workers of a Dask cluster: one task for each worker in each pass."""

import math
import uuid
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import distributed
import numpy as np
from dask.utils import funcname

from gpupca.backend import CPU
from gpupca.engine import phases
from gpupca.engine.executors import sweeps
from gpupca.engine.executors.chunks import ChunkLost, HeldChunks
from gpupca.engine.executors.executor import Tick
from gpupca.engine.executors.shares import Shares
from gpupca.engine.executors.watch import cluster_errors
from gpupca.engine.executors.workers import Workers
from gpupca.engine.merge import Outputs, WorkerOutputs
from gpupca.engine.planning import layout
from gpupca.engine.planning.job import CellStatistics, Job, Task
from gpupca.errors import DeviceError
from gpupca.settings import Settings
from gpupca.sources.source import Source

FAN_IN = 4
BATCHES_FOR_A_WORKER, FEWEST_LINES = 4, 256
"""So that there is something to share with late workers, in batches that are not too narrow."""
BYTES_FOR_A_WORKER = 2 << 30
"""An adaptive cluster is asked for a worker for so much data, or for as much as one can keep."""
MOST_LOSSES = 5
"""Of held chunks in one pass."""


class Cluster:
    """Workers read or hold the data themselves and keep their panels. Only thin factors travel."""

    device = CPU

    def __init__(
        self, client: distributed.Client, settings: Settings, sources: Sequence[Source]
    ) -> None:
        self.client, self.values_read, self.thread_seconds = client, 0, np.zeros(0)
        with cluster_errors(client):
            self._workers = Workers(client, settings)
            capacity = self._workers.capacity
            self._held = HeldChunks(client, sources, capacity)
            size = sum(s.sample_count * s.cell_count * s.dtype.itemsize for s in sources)
            room = max(capacity.batch_bytes, (capacity.budget - capacity.fixed_bytes) // 2)
            self._wanted = math.ceil(size / min(room, BYTES_FOR_A_WORKER))
            self._workers.ask_for(max(self._wanted, capacity.workers))
        self.capacity = replace(
            self._held.leaving_room(capacity),
            description=f"{capacity.description} x {capacity.workers} workers",
            on_cluster=True,
            prefers_cells_split=self._held.cells_should_split(capacity.workers),
        )
        self._token = ""
        self._tick: Tick = lambda amount: None
        self._sent: dict[str, tuple[Any, distributed.Future]] = {}
        self._handles: dict[str, distributed.Future] = {}
        self._shares = Shares([], [])

    def open(self, job: Job) -> None:
        self.close()
        with cluster_errors(self.client):
            self._hold_chunks()
            self._token, self._workers.plan = uuid.uuid4().hex, job.plan
            job = self._held.cut_along(_in_enough_batches(job, self.capacity.workers))
            self._send("job", self._held.packed(job))
            homes = [self._held.home_of(job, batch) for batch in job.batches]
            self._shares = Shares(homes, list(self._workers.wait()))

    def run(self, task: Task, known: CellStatistics, tick: Tick) -> Outputs:
        self._tick = tick
        with cluster_errors(self.client):
            parts, left = [], np.ones(self._shares.count, bool)
            while left.any():
                parts.append(self._despite_losses(partial(self._sweep, task, known, left)))
                left &= parts[-1].sums.pop(sweeps.BATCHES_LEFT) > 0
                parts = [WorkerOutputs.merged(*parts)] if parts[1:] else parts
        outputs = parts.pop().outputs()
        self.values_read += int(outputs.pop(sweeps.VALUES_READ))
        self.thread_seconds = outputs.pop(sweeps.THREAD_SECONDS)
        return outputs

    def read_maps(
        self, sources: Sequence[Source], times: np.ndarray, dtype: np.dtype
    ) -> np.ndarray:
        def read() -> np.ndarray:
            packed = Constant(self._held.packed(sources))
            future = self._submit(sweeps.read_maps, self._submit(packed), times, dtype)
            return np.require(self._result(future), requirements="W")

        with cluster_errors(self.client):
            self._hold_chunks()
            return self._despite_losses(read)

    def close(self) -> None:
        if self._token and self.client.status == "running":
            with suppress(OSError):
                self.client.run(sweeps.forget, self._token, on_error="ignore")
        for future in [*self._handles.values(), *(future for _, future in self._sent.values())]:
            future.release()
        self._token, self._sent, self._handles = "", {}, {}

    def end(self) -> None:
        """Also free the chunks, and let an adaptive cluster shrink."""
        self.close()
        self._held.release()
        self._workers.dismiss()

    def _sweep(self, task: Task, known: CellStatistics, left: np.ndarray) -> WorkerOutputs:
        """The batches that are `left`, or some of them if new workers come meanwhile."""
        present = list(self._workers.wait())
        if self._shares.follow(present):
            self._workers.ask_for(max(self._wanted, len(self._shares.busy)))
        inputs = self._send("task", task), self._send("known", known)
        self._handles = {worker: self._handle(worker) for worker in self._shares.busy}
        futures = []
        for worker, handle in self._handles.items():
            own = np.array(self._shares.batches[worker])
            if left[own].any():
                batches = own[left[own]], self._shares.take_given_away(worker)
                futures.append(self._on(worker, sweeps.sweep, handle, *inputs, *batches))
        shares = futures
        while len(futures) > 1:
            groups = (futures[i : i + FAN_IN] for i in range(0, len(futures), FAN_IN))
            futures = [self._submit(WorkerOutputs.merged, *group) for group in groups]
        return self._result(futures[0], present, shares)

    def _hold_chunks(self) -> None:
        present = list(self._workers.wait())
        phases.begin(phases.READING)
        self._held.compute(present)
        self._workers.finish(self._held.futures)
        self._held.locate()

    def _despite_losses(self, attempt: Callable[[], Any]) -> Any:
        for _ in range(MOST_LOSSES):
            with suppress(ChunkLost):
                return attempt()
            self._hold_chunks()
        raise DeviceError("the workers keep losing the Dask array's chunks, or cannot reach them")

    def _handle(self, worker: str) -> distributed.Future:
        how = self._token, self._workers.device, self.capacity.threads
        job = self._sent["job"][1]
        return self._handles.get(worker) or self._on(worker, sweeps.RunnerHandle, job, *how)

    def _on(self, worker: str, function: Any, *arguments: Any) -> distributed.Future:
        """If the worker dies, the scheduler runs the task on another."""
        return self._submit(function, *arguments, workers=[worker], allow_other_workers=True)

    def _submit(self, function: Any, *arguments: Any, **place: Any) -> distributed.Future:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # The key names the task on Dask's dashboard.
            key = f"{funcname(function)}-{uuid.uuid4()}"
            return self.client.submit(sweeps.run_quietly, function, *arguments, key=key, **place)

    def _send(self, name: str, value: Any) -> distributed.Future:
        """As a task, which the scheduler can restore; scattered data dies with its workers."""
        if name not in self._sent or self._sent[name][0] is not value:
            self._sent[name] = value, self._submit(Constant(value))
        return self._sent[name][1]

    def _result(
        self,
        future: distributed.Future,
        sweeping: Collection[str] = (),
        shares: Collection[distributed.Future] = (),
    ) -> Any:
        """Recalls the `sweeping` workers if others come. `shares` are their own tasks."""

        def meanwhile(present: Collection[str]) -> None:
            if sweeping:
                self._tick(0)  # So that a log shows the job to be alive.
            for share in shares:
                # The others need not finish a pass that will start again.
                if share.type in sweeps.INTERRUPTIONS:
                    raise share.result()
            if sweeping and set(present) - set(sweeping):
                self.client.run(sweeps.recall, self._token, on_error="ignore")

        self._workers.finish([future], meanwhile)
        if isinstance(outcome := future.result(), sweeps.INTERRUPTIONS):
            raise outcome
        return outcome


class Constant:
    """Keeps Dask from searching a value for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self) -> Any:
        return self.value


def _in_enough_batches(job: Job, workers: int) -> Job:
    """Shorter ones than planned where they are few, unless that would cut compressed chunks."""
    plan, source = job.plan, job.sources[0]
    chunks = layout.chunk_lengths(source)
    length, chunk = job.pipeline.input_rows, job.members * chunks[source.time_dim]
    if plan.cells_are_split:
        length, chunk = job.cell_count, math.prod(chunks[dim] for dim in source.space_dims)
    short = max(length // (BATCHES_FOR_A_WORKER * workers), FEWEST_LINES)
    if not source.parts[0].reader.seekable:
        short = max(short, chunk)
    if short >= plan.batch_length:
        return job
    return replace(job, plan=replace(plan, batch_length=short, cut_chunks=short < chunk))
