"""Batches that stay in memory between passes: on the device first, then on the host."""

import threading
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from gpupca.backend import Array
from gpupca.engine.merge import Place
from gpupca.engine.panels.lanes import Lane
from gpupca.field.working import WorkingPanel


class State(IntEnum):
    """How far a panel has been prepared. Only `prepare.Preparer` moves it on."""

    LOADED = 0
    IN_STEPS = 1
    UNSCALED = 2
    READY = 3


@dataclass
class CachedPanel:
    panel: WorkingPanel
    state: State = State.LOADED
    place: Place | None = None
    """Known once the steps are done."""
    packed_mask: Array | None = None
    """`panel.observed` between passes, at an eighth of the size."""
    on_host: bool = False

    def pack_mask(self) -> None:
        """Keep only what the next pass needs."""
        panel = self.panel
        panel.forget_sums()
        if panel.observed is not None and panel.observed.shape[1] > 1:
            if self.packed_mask is None:
                self.packed_mask = panel.device.xp.packbits(panel.observed.reshape(-1))
            panel.observed = None

    def on_device(self, lane: Lane) -> "CachedPanel":
        """Itself with its mask unpacked, or such a copy if it is kept on the host."""
        cached, device = self, self.panel.device
        if self.on_host:
            stored = self.panel.values
            values = lane.scratch("batch", stored.shape, stored.dtype)
            step = max(1, device.box_bytes // stored[:1].nbytes)
            for start in range(0, len(stored), step):
                device.wait()
                rows = slice(start, start + step)
                values[rows] = device.send(stored[rows], lane.staging, lane.scratch)
            mask = None if self.packed_mask is None else device.put(self.packed_mask)
            panel = replace(self.panel, values=values)
            cached = replace(self, panel=panel, packed_mask=mask, on_host=False)
        if cached.packed_mask is not None:
            values = cached.panel.values
            unpacked = device.xp.unpackbits(cached.packed_mask)[: values.size]
            cached.panel.observed = unpacked.view(np.bool_).reshape(values.shape)
        return cached

    def to_host(self) -> "CachedPanel":
        get = self.panel.device.get
        panel = replace(self.panel, values=get(self.panel.values))
        mask = None if self.packed_mask is None else get(self.packed_mask)
        return replace(self, panel=panel, packed_mask=mask, on_host=True)


class Cache:
    """Every pass visits every batch, so whatever came first stays."""

    def __init__(self, host_bytes: int) -> None:
        self.device_bytes, self.host_bytes = 0, host_bytes
        self.batches: dict[int, list[CachedPanel]] = {}
        self._reserved: dict[int, tuple[bool, int]] = {}
        self._used = {False: 0, True: 0}
        self._lock = threading.Lock()

    def reserve(self, batch: int, size: int, on_host: bool = False) -> bool:
        """Whether there is room for the batch, which it then has."""
        with self._lock:
            self._release(batch)
            if self._used[on_host] + size > (self.host_bytes if on_host else self.device_bytes):
                return False
            self._reserved[batch] = on_host, size
            self._used[on_host] += size
            return True

    def drop(self, batch: int) -> None:
        with self._lock:
            self._release(batch)
            self.batches.pop(batch, None)

    def clear(self) -> None:
        for batch in {*self._reserved, *self.batches}:
            self.drop(batch)

    def _release(self, batch: int) -> None:
        on_host, size = self._reserved.pop(batch, (False, 0))
        self._used[on_host] -= size
