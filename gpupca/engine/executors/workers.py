"""The workers of a cluster, as they come and go, and what each of them has to work with."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import dask
import distributed
from dask.utils import parse_timedelta

from gpupca.backend import resources, select_device
from gpupca.engine.executors.chunks import serve_pieces
from gpupca.engine.planning.capacity import UNLIMITED, Capacity
from gpupca.engine.planning.plan import Plan
from gpupca.engine.progress import say
from gpupca.errors import DeviceError, GpupcaError
from gpupca.settings import Settings

WORKER_MEMORY_SHARE = 0.7
"""Of a worker's limit: Dask pauses it at 80%."""
SPILLED_SHARE = 0.1
"""Of the limit. A worker that is full of Dask's own data makes that much room by spilling."""
ROOM_OF_A_LATECOMER = 0.9
"""Of what the plan needs. Workers that were started alike differ a little in size."""
POLL_SECONDS = 0.25
QUEUE_SECONDS, RESTART_SECONDS = 3600, 60
"""How long to wait for a worker that may be in a batch queue, and for one that Dask restarts."""
PATIENCE_SETTING = "distributed.scheduler.no-workers-timeout"
TASKS_FOR_A_THREAD, MOST_TASKS = 10, 5000
"""An adaptive cluster wants a thread for each 5 s of waiting work, and takes a task for 0.5 s."""
NO_WORKER_HAS = {"gpupca-placeholder": 1}


class Offer(NamedTuple):
    """What a worker would have if it had no neighbours."""

    capacity: Capacity
    """Its budget is only what the user and Dask allow."""
    rooms: dict[str, int]
    """The free bytes under each limit of the machine, by a name that its sharers have in common."""
    card: str | None
    cpus: tuple[str, int]
    """Such a name for its CPUs, and their count."""

    @property
    def shared(self) -> set[str | None]:
        return {*self.rooms, self.card, self.cpus[0]}


class Workers:
    def __init__(self, client: distributed.Client, settings: Settings) -> None:
        self.client, self.settings = client, settings
        self.device = "cuda" if settings.device == "cuda:all" else settings.device
        self.plan: Plan | None = None
        """Workers that come after it was made must have room for it."""
        self._offers: dict[str, Offer | None] = {}
        self._placeholders: list[distributed.Future] = []
        # Nothing tells whether a cluster that was joined by its address adapts.
        self._may_adapt = not client.cluster or bool(getattr(client.cluster, "_adaptive", None))
        self._planned: Capacity | None = None
        capacities = self.wait()
        if len({capacity.on_gpu for capacity in capacities.values()}) > 1:
            self.device, self._offers = "cpu", {}
            capacities = self.wait()
        self.capacity = self._planned = _tightest(list(capacities.values()))

    def present(self) -> dict[str, Capacity]:
        """Those that can take part now, in a fixed order."""
        alive = sorted(self.client.nthreads())
        if new := [worker for worker in alive if worker not in self._offers]:
            self._ask(new)
        offers = {worker: offer for worker in alive if (offer := self._offers.get(worker))}
        capacities = shared_out(offers, self.settings)
        if self._planned and new:
            for worker in offers.keys() & new:
                if not self._suits(capacities[worker], self._planned):
                    say(self.settings.progress, f"the worker {worker} is too small for this job")
                    self._offers[worker] = None
                    del capacities[worker]
        return capacities

    def wait(self) -> dict[str, Capacity]:
        """`present`, once there is one."""
        if present := self.present():
            return present
        state = "has lost all its workers" if self._planned else "has no workers"
        patience, start = self._patience(), time.monotonic()
        # A job that stands still must say why, whether or not it shows its progress.
        say(True, f"the cluster {state}; waiting up to {patience:g} s for one")
        asked_for = len(self._placeholders)
        self._leave_waiting(1)
        while not (present := self.present()):
            if time.monotonic() - start > patience:
                self._leave_waiting(0)
                raise DeviceError(
                    f"the cluster {state}, and none came in {patience:g} s "
                    f"(Dask's setting {PATIENCE_SETTING} gives another time)"
                )
            time.sleep(POLL_SECONDS)
        self._leave_waiting(max(asked_for, self._may_adapt))
        return present

    def ask_for(self, count: int) -> None:
        """Have an adaptive cluster start that many, and keep them while they wait for a pass."""
        if self._may_adapt:
            threads = max(self.client.nthreads().values(), default=1)
            self._leave_waiting(min(MOST_TASKS, TASKS_FOR_A_THREAD * threads * (count - 1) + 1))

    def dismiss(self) -> None:
        self._placeholders = []

    def _leave_waiting(self, count: int) -> None:
        """Tasks that no worker can run. They go with the client, however the job ends."""
        del self._placeholders[count:]
        if more := range(len(self._placeholders), count):
            self._placeholders += self.client.map(
                _workers_wanted, more, pure=False, resources=NO_WORKER_HAS
            )

    def _patience(self) -> float:
        if (given := dask.config.get(PATIENCE_SETTING, None)) is not None:
            return parse_timedelta(given)
        adapts = bool(self.client.cluster) and self._may_adapt
        return QUEUE_SECONDS if adapts or not self._planned else RESTART_SECONDS

    def _ask(self, workers: list[str]) -> None:
        how: dict[str, Any] = {"workers": workers, "on_error": "return"}
        for worker, answer in self.client.run(_offer, self.device, self.settings, **how).items():
            self._offers[worker] = answer if isinstance(answer, Offer) else None
            # A worker may die as it is asked, and a late one that is unfit is only left out.
            if self._planned or isinstance(answer, Offer | OSError):
                continue
            if isinstance(answer, ImportError):
                raise DeviceError(f"the cluster's workers need the same packages: {answer}")
            raise answer

    def _suits(self, late: Capacity, planned: Capacity) -> bool:
        peak = self.plan.peak_bytes if self.plan else planned.budget
        has_room = late.budget - late.resident >= ROOM_OF_A_LATECOMER * (peak - planned.resident)
        has_card = (late.gpu_bytes or 0) >= ROOM_OF_A_LATECOMER * (planned.gpu_bytes or 0)
        return has_room and has_card and late.on_gpu == planned.on_gpu


def shared_out(offers: dict[str, Offer], settings: Settings) -> dict[str, Capacity]:
    """Each limit is divided by the workers of one host that lie under it, and by no others."""
    hosts = {worker: distributed.comm.get_address_host(worker) for worker in offers}
    sharers = Counter((hosts[w], name) for w, offer in offers.items() for name in offer.shared)
    capacities = {}
    for worker, (own, rooms, card, (cpus, cpu_count)) in offers.items():
        host = hosts[worker]
        room = min(size // sharers[host, name] for name, size in rooms.items())
        budget = own.resident + int(resources.SAFE_SHARE * max(0, room))
        own = replace(own, budget=min(own.budget, budget))
        if own.gpu_bytes is not None:
            # GPU workers are given one thread, which cannot read fast enough for the card.
            threads = settings.threads or max(own.threads, cpu_count // sharers[host, cpus])
            own = replace(own, threads=threads, gpu_bytes=own.gpu_bytes // sharers[host, card])
        capacities[worker] = own
    return capacities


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
            raise DeviceError("the connection to the Dask scheduler was lost") from None
        if isinstance(error, CancelledError):
            raise DeviceError(f"the cluster has dropped the job's tasks or data: {error}") from None
        raise


def _tightest(capacities: list[Capacity]) -> Capacity:
    tightest = min(capacities, key=lambda capacity: capacity.budget - capacity.resident)
    return replace(
        tightest,
        threads=min(capacity.threads for capacity in capacities),
        gpu_bytes=tightest.gpu_bytes and min(c.gpu_bytes or 0 for c in capacities),
        workers=len(capacities),
    )


def _offer(device: str, settings: Settings, dask_worker: Any) -> Offer:
    serve_pieces(dask_worker)
    chosen, budget = select_device(device), UNLIMITED
    if limit := dask_worker.memory_manager.memory_limit:
        budget = int(WORKER_MEMORY_SHARE * limit)
        if dask_worker.state.nbytes > SPILLED_SHARE * limit:
            budget = max(budget, resources.resident_bytes() + int(SPILLED_SHARE * limit))
    budget = min(budget, settings.memory or UNLIMITED)
    capacity = Capacity.here(chosen, budget, settings.threads or dask_worker.state.nthreads)
    affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    cpus = f"CPUs {sorted(affinity)} of {resources.slurm_task()}", resources.thread_count()
    return Offer(capacity, resources.rooms(), chosen.card, cpus)


def _workers_wanted(number: int) -> None:
    """Never runs. Its name says why it waits on Dask's dashboard."""
