"""The same sweeps on the workers of a Dask cluster: one task for each worker in each pass."""

import threading
import uuid
import warnings
import weakref
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import distributed
import numpy as np

from gpupca.backend import CPU, resources, select_device
from gpupca.engine.executors.executor import Tick
from gpupca.engine.merge import Outputs, WorkerOutputs
from gpupca.engine.panels.runner import Runner
from gpupca.engine.planning.capacity import Capacity
from gpupca.engine.planning.job import CellStatistics, Job, Task
from gpupca.engine.progress import say
from gpupca.errors import DeviceError
from gpupca.settings import Settings

FAN_IN = 4
WORKER_MEMORY_SHARE = 0.7
"""Of a worker's limit: Dask pauses it at 80%."""
VALUES_READ = "values read"


class Cluster:
    """Workers open the files themselves and keep their panels. Only thin factors travel."""

    device = CPU

    def __init__(self, client: distributed.Client, settings: Settings) -> None:
        self.client, self.values_read = client, 0
        if not client.nthreads():
            say(settings.progress, "waiting for the cluster's first worker")
            client.wait_for_workers(1)
        hosts = Counter(map(_host, client.nthreads()))
        self._device = "cuda" if settings.device == "cuda:all" else settings.device
        capacities = self._ask_capacities(settings, hosts)
        if len({capacity.gpu_bytes is None for capacity in capacities}) > 1:
            self._device = "cpu"
            capacities = self._ask_capacities(settings, hosts)
        tightest = min(capacities, key=lambda capacity: capacity.budget - capacity.resident)
        self.capacity = replace(
            tightest,
            description=f"{tightest.description} x {len(capacities)} workers",
            threads=min(capacity.threads for capacity in capacities),
            gpu_bytes=tightest.gpu_bytes and min(c.gpu_bytes or 0 for c in capacities),
            workers=len(capacities),
        )
        self._token = ""
        self._sent: dict[str, tuple[Any, distributed.Future]] = {}
        self._handles: dict[str, distributed.Future] = {}
        self._batches: dict[str, list[int]] = {}

    def open(self, job: Job) -> None:
        self.close()
        self._token = uuid.uuid4().hex
        self._send("job", job)
        self._batches = {"": list(range(len(job.batches)))}

    def run(self, task: Task, known: CellStatistics, tick: Tick) -> Outputs:
        self._share_out()
        inputs = self._send("task", task), self._send("known", known)
        shares = [
            self._on(worker, _sweep, self._handles[worker], *inputs, np.array(batches))
            for worker, batches in self._batches.items()
        ]
        while len(shares) > 1:
            groups = (shares[i : i + FAN_IN] for i in range(0, len(shares), FAN_IN))
            shares = [
                self.client.submit(WorkerOutputs.merged, *group, pure=False) for group in groups
            ]
        outputs = self._result(shares[0]).outputs()
        self.values_read += int(outputs.pop(VALUES_READ))
        return outputs

    def close(self) -> None:
        if self._token and self.client.status == "running":
            with suppress(OSError):
                self.client.run(_forget, self._token, on_error="ignore")
        self._token, self._sent, self._handles, self._batches = "", {}, {}, {}

    def _ask_capacities(self, settings: Settings, hosts: Counter[str]) -> list[Capacity]:
        try:
            return list(self.client.run(_capacity, self._device, settings, hosts).values())
        except ModuleNotFoundError as error:
            raise DeviceError(f"the cluster's workers need the same packages: {error}") from error

    def _share_out(self) -> None:
        """Give the batches of workers that are gone to new ones, or else to all that are left."""
        self.client.wait_for_workers(1)
        alive = sorted(self.client.nthreads())
        gone = [worker for worker in self._batches if worker not in alive]
        orphans = [batch for worker in gone for batch in self._batches.pop(worker)]
        heirs = [worker for worker in alive if worker not in self._batches] or alive
        for worker, batches in zip(heirs, np.array_split(orphans, len(heirs)), strict=True):
            if len(batches):
                self._batches.setdefault(worker, []).extend(batches.tolist())
        job, threads = self._sent["job"][1], self.capacity.threads
        self._handles = {
            worker: self._handles.get(worker)
            or self._on(worker, RunnerHandle, job, self._token, self._device, threads)
            for worker in self._batches
        }

    def _on(self, worker: str, function: Any, *arguments: Any) -> distributed.Future:
        """If the worker dies, the scheduler runs the task on another."""
        place: dict[str, Any] = {"workers": [worker], "allow_other_workers": True}
        return self.client.submit(function, *arguments, pure=False, **place)

    def _send(self, name: str, value: Any) -> distributed.Future:
        """As a task, which the scheduler can restore; scattered data dies with its workers."""
        if name not in self._sent or self._sent[name][0] is not value:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self._sent[name] = value, self.client.submit(Constant(value), pure=False)
        return self._sent[name][1]

    def _result(self, future: distributed.Future) -> Any:
        try:
            return future.result()
        except distributed.KilledWorker as error:
            raise DeviceError(
                "the same task killed several workers; if they ran out of memory, lower memory="
            ) from error
        except distributed.client.FutureCancelledError as error:
            raise DeviceError(f"the cluster was lost ({error.reason})") from error


class Constant:
    """Keeps Dask from searching a value for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self) -> Any:
        return self.value


@dataclass
class RunnerHandle:
    """A task's result that keeps a worker's runner alive, so that it is freed with the client."""

    job: Job
    token: str
    device: str
    threads: int
    _runner: Runner | None = None

    def runner(self) -> Runner:
        key = self.token, distributed.get_worker().address
        with _registering:
            # A worker that inherits another's batches still has one runner, within one budget.
            self._runner = _runners.get(key) or Runner(
                self.job, select_device(self.device), self.threads
            )
            _runners[key] = self._runner
        return self._runner

    def __reduce__(self) -> tuple[Any, ...]:
        return RunnerHandle, (self.job, self.token, self.device, self.threads)


_runners: "weakref.WeakValueDictionary[tuple[str, str], Runner]" = weakref.WeakValueDictionary()
_registering = threading.Lock()


def _sweep(
    handle: RunnerHandle, task: Task, known: CellStatistics, batches: np.ndarray
) -> WorkerOutputs:
    runner = handle.runner()
    with runner.busy, runner.device.active():
        share = WorkerOutputs.of(*runner.run(task, known, batches.tolist()))
        share.sums[VALUES_READ] = np.array(runner.values_read)
    return share


def _forget(token: str, dask_worker: Any) -> None:
    if runner := _runners.pop((token, dask_worker.address), None):
        runner.stop.set()
        if runner.busy.acquire(blocking=False):
            runner.close()
            runner.busy.release()


def _capacity(device: str, settings: Settings, hosts: Counter[str], dask_worker: Any) -> Capacity:
    chosen, neighbours = select_device(device), hosts[_host(dask_worker.address)] or 1
    threads = dask_worker.state.nthreads
    if chosen.is_gpu:
        # GPU workers are given one thread, which cannot read fast enough for the card.
        threads = max(threads, resources.thread_count() // neighbours)
    resident, limit = resources.resident_bytes(), dask_worker.memory_manager.memory_limit
    budgets = [resident + (resources.default_budget() - resident) // neighbours]
    budgets += [int(WORKER_MEMORY_SHARE * limit)] if limit else []
    return Capacity.here(
        chosen, min(settings.memory or 1 << 60, *budgets), settings.threads or threads
    )


def _host(address: str) -> str:
    return distributed.comm.get_address_host(address)
