"""Waiting for a cluster whose workers come and go, and whose scheduler may be lost."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import dask
import distributed
from dask.utils import parse_timedelta

from gpupca.engine.progress import say
from gpupca.errors import DeviceError, GpupcaError

LOST_SCHEDULER = "the connection to the Dask scheduler was lost"
POLL_SECONDS = 0.25
QUEUE_SECONDS, RESTART_SECONDS = 3600, 60
"""How long to wait for a worker that may be in a batch queue, and for one that Dask restarts."""
PATIENCE_SETTING = "distributed.scheduler.no-workers-timeout"
TASKS_FOR_A_THREAD, MOST_TASKS = 10, 5000
"""An adaptive cluster wants a thread for each 5 s of waiting work, and takes a task for 0.5 s."""
NO_WORKER_HAS = {"gpupca-placeholder": 1}


class Watch:
    def __init__(self, client: distributed.Client) -> None:
        self.client, self._had_workers = client, False
        self._placeholders: list[distributed.Future] = []
        # Nothing tells whether a cluster that was joined by its address adapts.
        self._may_adapt = not client.cluster or bool(getattr(client.cluster, "_adaptive", None))

    def present(self) -> dict[str, Any]:
        """The workers, in a fixed order, each with its count of threads."""
        if self.client.status != "running":
            # A call would wait while the client tries to connect again.
            raise DeviceError(LOST_SCHEDULER)
        return dict(sorted(self.client.nthreads().items()))

    def wait(self) -> dict[str, Any]:
        """`present`, once there is one."""
        present = self.present() or self._first_to_come()
        self._had_workers = True
        return present

    def finish(
        self,
        futures: list[distributed.Future],
        meanwhile: Callable[[Collection[str]], None] = lambda present: None,
    ) -> None:
        """Wait for the futures, and raise the first error among them."""
        while futures := [future for future in futures if future.status != "finished"]:
            for future in futures:
                if future.status in ("error", "cancelled"):
                    future.result()
            if not self.client.sync(_ends_soon, futures[-1]):
                meanwhile(self.wait())

    def ask_for(self, count: int) -> None:
        """Have an adaptive cluster start that many, and keep them while they wait for a pass."""
        if self._may_adapt:
            threads = max(self.client.nthreads().values(), default=1)
            self._leave_waiting(min(MOST_TASKS, TASKS_FOR_A_THREAD * threads * (count - 1) + 1))

    def dismiss(self) -> None:
        self._leave_waiting(0)

    def _first_to_come(self) -> dict[str, Any]:
        state = "has lost all its workers" if self._had_workers else "has no workers"
        patience, start = self._patience(), time.monotonic()
        # A job that stands still must say why, whether or not it shows its progress.
        say(True, f"the cluster {state}; waiting up to {patience:g} s for one")
        asked_for = len(self._placeholders)
        self._leave_waiting(1)
        while not (present := self.present()):
            if time.monotonic() - start > patience:
                self.dismiss()
                raise DeviceError(
                    f"the cluster {state}, and none came in {patience:g} s "
                    f"(Dask's setting {PATIENCE_SETTING} gives another time)"
                )
            time.sleep(POLL_SECONDS)
        self._leave_waiting(max(asked_for, self._may_adapt))
        return present

    def _leave_waiting(self, count: int) -> None:
        """Tasks that no worker can run. They go with the client, however the job ends."""
        while len(self._placeholders) > count:
            self._placeholders.pop().release()
        if more := range(len(self._placeholders), count):
            self._placeholders += self.client.map(
                _workers_wanted, more, pure=False, resources=NO_WORKER_HAS
            )

    def _patience(self) -> float:
        if (given := dask.config.get(PATIENCE_SETTING, None)) is not None:
            return parse_timedelta(given)
        adapts = bool(self.client.cluster) and self._may_adapt
        return QUEUE_SECONDS if adapts or not self._had_workers else RESTART_SECONDS


def computed(client: distributed.Client, lazy: Any) -> Any:
    """What `client.compute(lazy).result()` gives, without waiting for ever."""
    with cluster_errors(client):
        watch, future = Watch(client), client.compute(lazy)
        try:
            watch.wait()
            watch.finish([future])
            return future.result()
        finally:
            watch.dismiss()


@contextmanager
def cluster_errors(client: distributed.Client) -> Iterator[None]:
    """Dask reports a lost scheduler in many ways, by what it was doing just then."""
    try:
        yield
    except GpupcaError:
        raise
    except distributed.KilledWorker as error:
        raise DeviceError(
            "the same task killed several workers; if they ran out of memory, lower memory="
        ) from error
    except Exception as error:
        if client.status != "running" or isinstance(error, distributed.comm.CommClosedError):
            raise DeviceError(LOST_SCHEDULER) from None
        if isinstance(error, CancelledError):
            raise DeviceError(f"the cluster has dropped the job's tasks or data: {error}") from None
        raise


async def _ends_soon(future: Any) -> bool:
    """The traceback of a timeout in `distributed.wait` would keep a pass's outputs alive."""
    ending = asyncio.ensure_future(future._state.wait())
    await asyncio.wait([ending], timeout=POLL_SECONDS)
    return not ending.cancel()


def _workers_wanted(number: int) -> None:
    """Never runs. Its name says why it waits on Dask's dashboard."""
