"""What each worker of a cluster has to work with, and whether that will do for a job."""

import os
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import distributed

from gpupca.backend import resources, select_device
from gpupca.engine.executors.chunks import serve_pieces
from gpupca.engine.executors.watch import Watch
from gpupca.engine.planning.capacity import UNLIMITED, Capacity
from gpupca.engine.planning.plan import Plan
from gpupca.engine.progress import say
from gpupca.errors import DeviceError
from gpupca.settings import Settings

WORKER_MEMORY_SHARE = 0.7
"""Of a worker's limit: Dask pauses it at 80%."""
SPILLED_SHARE = 0.1
"""Of the limit. A worker that is full of Dask's own data makes that much room by spilling."""
ROOM_OF_A_LATECOMER = 0.9
"""Of what the plan needs. Workers that were started alike differ a little in size."""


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


class Workers(Watch):
    def __init__(self, client: distributed.Client, settings: Settings) -> None:
        super().__init__(client)
        self.settings = settings
        self.device = "cuda" if settings.device == "cuda:all" else settings.device
        self.plan: Plan | None = None
        """Workers that come after it was made must have room for it."""
        self._offers: dict[str, Offer | None] = {}
        self._planned: Capacity | None = None
        capacities = self.wait()
        if len({capacity.on_gpu for capacity in capacities.values()}) > 1:
            self.device, self._offers = "cpu", {}
            capacities = self.wait()
        self.capacity = self._planned = _tightest(list(capacities.values()))

    def present(self) -> dict[str, Capacity]:
        """Those that can take part now, in a fixed order."""
        alive = super().present()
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
