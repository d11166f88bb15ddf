"""Threads that work side by side, as Dask tasks."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from gpupca.backend import Device
from gpupca.backend.parallel import side_by_side
from gpupca.engine.merge import Placed, Sums


class Cancelled(Exception):
    """Another lane failed, or the job was interrupted."""


class Lane:
    """One thread's buffers and partial sums during one pass."""

    def __init__(self, number: int, device: Device, sums: Sums, stop: threading.Event) -> None:
        self.number, self.sums, self._stop = number, sums, stop
        self.staging, self.other_staging = device.staging(), device.staging()
        self.scratch = device.scratch()

    def check(self) -> None:
        if self._stop.is_set():
            raise Cancelled


class Lanes:
    def __init__(
        self,
        count: int,
        device: Device,
        threads: int,
        stop: threading.Event,
        inline: bool = False,
    ) -> None:
        """A failure or the caller sets `stop`. With `inline`, the one lane is this thread."""
        self.device, self.threads, self.inline = device, threads, inline
        self.stop, self.placed = stop, Placed(device, count > 1)
        self.all = [Lane(number, device, Sums(self.placed), stop) for number in range(count)]

    def each(self, items: Sequence[Any], work: Callable[[Any, Lane], None], most: int = 0) -> None:
        """Deal out the items in turn, so that every run sums in the same order."""
        count = min(len(items), len(self.all), most or len(self.all))
        failures: list[BaseException] = []

        def run(lane: Lane) -> None:
            try:
                with self.device.active() if self.inline else self.device.lane(lane.number):
                    for item in items[lane.number :: count]:
                        lane.check()
                        work(item, lane)
            except BaseException as failure:
                failures.append(failure)
                self.stop.set()

        if not self.inline:
            self.device.wait()
        try:
            side_by_side(run, self.all[:count], blas=max(1, self.threads // max(1, count)))
        except BaseException:
            self.stop.set()
            raise
        if failures:
            self.stop.clear()
            try:
                raise next((f for f in failures if not isinstance(f, Cancelled)), failures[0])
            finally:
                # Or else a cycle through their tracebacks would keep a batch that is loaded anew.
                failures.clear()
