"""Finds, joins or starts a Dask cluster."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpupca.backend import gpu_count, resources, select_device
from gpupca.engine.executors.executor import Executor, Threads
from gpupca.errors import DeviceError, in_use
from gpupca.field.field import Field
from gpupca.settings import Settings
from gpupca.stopping import tidying

CONNECT_SECONDS, CLOSE_SECONDS = 60, 3

_CLIENT_OF_A_TASK: ContextVar[Any] = ContextVar("gpupca_client", default=None)


def executor_for(field: Field, settings: Settings, stack: ExitStack) -> Executor:
    """A cluster if there is one and its workers can open the input; otherwise this process."""
    readers = [part.reader for source in field.sources for part in source.parts]
    if all(reader.portable for reader in readers):
        client = active_client()
        if client is None and settings.device == "cuda:all" and (count := gpu_count()) > 1:
            client = stack.enter_context(worker_for_each_gpu(count, settings))
            settings = replace(settings, threads=None)
        if client is not None and _graphs_can_be_sent(field):
            from gpupca.engine.executors.cluster import Cluster

            cluster = Cluster(client, settings, field.sources)
            # The workers would otherwise finish their pass for a job that was stopped.
            stack.enter_context(tidying(cluster.end))
            return cluster
    input_gpu = next((reader.gpu for reader in readers if reader.gpu is not None), None)
    device = select_device(settings.device, input_gpu)
    executor = Threads(device, settings)
    if any(reader.gpu not in (None, device.number) for reader in readers):
        # An array on another GPU must be copied: a kernel would take its address unchecked.
        executor.capacity = replace(executor.capacity, may_borrow=False)
    return executor


def can_be_sent(dask_array: Any) -> bool:
    from gpupca.sources.dask_graphs import graph_bytes

    return graph_bytes(dask_array) is not None


def _graphs_can_be_sent(field: Field) -> bool:
    from gpupca.engine.executors.chunks import dask_chunks

    return all(can_be_sent(reader.array) for reader in dask_chunks(field.sources))


def active_client() -> Any:
    """None inside a task, which would otherwise wait for the worker that it occupies."""
    if _is_in_a_task():
        return _CLIENT_OF_A_TASK.get()
    if distributed := in_use("distributed"):
        with suppress(ValueError):
            return distributed.Client.current()
    return None


@contextmanager
def as_a_client() -> Iterator[None]:
    """Inside a task, give up the worker's thread and run jobs on the whole cluster."""
    with ExitStack() as stack:
        if _is_in_a_task():
            from distributed import worker_client

            token = _CLIENT_OF_A_TASK.set(stack.enter_context(worker_client()))
            stack.callback(_CLIENT_OF_A_TASK.reset, token)
        yield


def _is_in_a_task() -> bool:
    with suppress(ValueError):
        return bool((distributed := in_use("distributed")) and distributed.get_worker())
    return False


@contextmanager
def connect(scheduler: str) -> Iterator[Any]:
    """A client of the scheduler at an address or in a scheduler file."""
    from distributed import Client

    where: dict[str, Any] = {"address": scheduler}
    if Path(scheduler).exists() or ":" not in scheduler:
        # A batch script starts the scheduler moments before, so its file may not be there yet.
        deadline = time.monotonic() + CONNECT_SECONDS
        while not Path(scheduler).is_file():
            if time.monotonic() > deadline:
                raise DeviceError(f"the scheduler file {scheduler} did not appear")
            time.sleep(0.1)
        where = {"scheduler_file": scheduler}
    try:
        client = Client(timeout=CONNECT_SECONDS, **where)
    except (OSError, ValueError) as error:
        raise DeviceError(f"no Dask scheduler answers at {scheduler}: {error}") from error
    # Dask would log a lost scheduler with tracebacks, for as long as it tries to connect again.
    logging.disable(logging.ERROR)
    try:
        yield client
    finally:
        is_lost = client.status != "running"
        with suppress(OSError):
            client.close(CLOSE_SECONDS)
        if not is_lost:
            logging.disable(logging.NOTSET)


@contextmanager
def worker_for_each_gpu(count: int, settings: Settings) -> Iterator[Any]:
    """A cluster on loopback, without a dashboard, whose workers share the job's CPUs and memory."""
    from distributed import Client, Nanny, Scheduler, SpecCluster

    from gpupca.engine.executors.workers import WORKER_MEMORY_SHARE

    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    names = visible[:count] if visible[0] else map(str, range(count))
    private = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    # This process keeps one share too, for the solver's own arrays.
    room = resources.free_bytes(settings.memory) // (count + 1)
    each = {
        "nthreads": max(1, (settings.threads or resources.thread_count()) // count),
        "memory_limit": max(1 << 28, int(room / WORKER_MEMORY_SHARE)),
        **private,
    }
    workers = {
        f"gpu-{number}": {"cls": Nanny, "options": each | {"env": {"CUDA_VISIBLE_DEVICES": name}}}
        for number, name in enumerate(names)
    }
    scheduler = {"cls": Scheduler, "options": private | {"port": 0}}
    with (
        SpecCluster(workers, scheduler, silence_logs=40) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.wait_for_workers(count)
        yield client
