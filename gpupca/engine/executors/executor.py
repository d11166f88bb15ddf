"""Where a sweep's tasks run."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from gpupca.backend import Device
from gpupca.engine import rows
from gpupca.engine.merge import Outputs
from gpupca.engine.panels.runner import Runner
from gpupca.engine.planning.capacity import Capacity
from gpupca.engine.planning.job import CellStatistics, Job, Task
from gpupca.settings import Settings
from gpupca.sources.source import Source

Tick = Callable[[float], None]


class Executor(Protocol):
    device: Device
    """Where outputs arrive."""
    capacity: Capacity
    values_read: int
    thread_seconds: np.ndarray
    """What the last pass spent in each phase, over all threads and workers."""

    def open(self, job: Job) -> None:
        """Forget any panels, and take up this way to cut the data."""

    def run(self, task: Task, known: CellStatistics, tick: Tick) -> Outputs: ...

    def read_maps(
        self, sources: Sequence[Source], times: np.ndarray, dtype: np.dtype
    ) -> np.ndarray:
        """A few maps, as `rows.read_first_members` gives them, from where the data is."""

    def close(self) -> None: ...


class Threads:
    """This process."""

    def __init__(self, device: Device, settings: Settings) -> None:
        self.device = device
        self.capacity = Capacity.here(device, settings.memory, settings.threads)
        self.values_read, self.thread_seconds = 0, np.zeros(0)
        self._runner: Runner | None = None

    def open(self, job: Job) -> None:
        self.close()
        self._runner = Runner(job, self.device, self.capacity.threads)

    def run(self, task: Task, known: CellStatistics, tick: Tick) -> Outputs:
        runner = self._runner
        assert runner is not None
        runner.tick = tick
        try:
            return runner.run(task, known, range(len(runner.job.batches)))[0]
        finally:
            self.values_read += runner.values_read
            self.thread_seconds = runner.spent.totals

    def read_maps(
        self, sources: Sequence[Source], times: np.ndarray, dtype: np.dtype
    ) -> np.ndarray:
        return rows.read_first_members(sources, times, dtype)

    def close(self) -> None:
        if self._runner:
            self._runner.close()
        self._runner = None
