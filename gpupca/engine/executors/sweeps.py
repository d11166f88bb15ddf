"""What a worker of a cluster does in a pass."""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import distributed
import numpy as np

from gpupca.backend import select_device
from gpupca.engine import rows
from gpupca.engine.executors.chunks import ChunkLost, unpacked
from gpupca.engine.merge import WorkerOutputs
from gpupca.engine.panels.lanes import Cancelled
from gpupca.engine.panels.runner import Runner
from gpupca.engine.planning.estimate import BATCHES_FOR_A_LANE
from gpupca.engine.planning.job import CellStatistics, GuessFailed, Task
from gpupca.field.cells.averaging import GapsMove

VALUES_READ, BATCHES_LEFT = "values read", "batches left"
THREAD_SECONDS = "thread seconds"
INTERRUPTIONS = ChunkLost, GapsMove, GuessFailed, Cancelled
"""The reasons to start a pass again, and how the other workers' tasks then end."""
MOST_STAGES = 8
"""Of a pass that reads. After each, a worker can hand the rest back for new workers to share."""


class WorkerRunner(Runner):
    recalled = False


@dataclass
class RunnerHandle:
    """A task's result that keeps a worker's runner alive, so that it is freed with the client."""

    packed_job: bytes
    token: str
    device: str
    threads: int
    _runner: WorkerRunner | None = None

    def runner(self) -> WorkerRunner:
        worker = distributed.get_worker()
        key = self.token, worker.address
        with _registering:
            # A worker that inherits another's batches still has one runner, within one budget.
            self._runner = _runners.get(key) or WorkerRunner(
                unpacked(self.packed_job, worker), select_device(self.device), self.threads
            )
            _runners[key] = self._runner
        return self._runner

    def __reduce__(self) -> tuple[Any, ...]:
        return RunnerHandle, (self.packed_job, self.token, self.device, self.threads)


_runners: "weakref.WeakValueDictionary[tuple[str, str], WorkerRunner]"
_runners = weakref.WeakValueDictionary()
_registering = threading.Lock()


def run_quietly(function: Callable[..., Any], *arguments: Any) -> Any:
    """What the function returns, or else what interrupted it, which the client raises.

    Dask logs an error for each task that raises, and an interruption is no failure. One that
    arrives among the arguments is passed on.
    """
    for argument in arguments:
        if isinstance(argument, INTERRUPTIONS):
            return argument
    try:
        return function(*arguments)
    except INTERRUPTIONS as interruption:
        # Not the same object, whose traceback would keep the panels alive.
        return type(interruption)()


def sweep(
    handle: RunnerHandle,
    task: Task,
    known: CellStatistics,
    batches: np.ndarray,
    given_away: np.ndarray,
) -> WorkerOutputs:
    """Its sums also mark the batches that it left, if it was recalled."""
    runner = handle.runner()
    left = np.zeros(len(runner.job.batches), np.int8)
    left[batches] = 1
    total = WorkerOutputs({})
    with runner.busy, runner.device.active():
        runner.recalled = False
        for batch in given_away.tolist():
            runner.cache.drop(batch)
        for stage in _stages(runner, task, batches):
            share = WorkerOutputs.of(*runner.run(task, known, stage.tolist()))
            share.sums[VALUES_READ] = np.array(runner.values_read)
            share.sums[THREAD_SECONDS] = runner.spent.totals
            total = WorkerOutputs.merged(total, share) if total.sums else share
            left[stage] = 0
            if runner.recalled:
                break
    total.sums[BATCHES_LEFT] = left
    return total


def read_maps(packed_sources: bytes, times: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return rows.read_first_members(unpacked(packed_sources, distributed.get_worker()), times, dtype)


def recall(token: str, dask_worker: Any) -> None:
    if runner := _runners.get((token, dask_worker.address)):
        runner.recalled = True


def forget(token: str, dask_worker: Any) -> None:
    if runner := _runners.pop((token, dask_worker.address), None):
        runner.stop.set()
        if runner.busy.acquire(blocking=False):
            runner.close()
            runner.busy.release()


def _stages(runner: Runner, task: Task, batches: np.ndarray) -> list[np.ndarray]:
    kept = runner.cache.copies if task.coarse else runner.cache.batches
    to_read = sum(batch not in kept for batch in batches.tolist())
    # Lanes wait for each other at the end of a stage.
    in_a_stage = 2 + BATCHES_FOR_A_LANE * (task.lanes - 1)
    return np.array_split(batches, np.clip(to_read // in_a_stage, 1, MOST_STAGES))
