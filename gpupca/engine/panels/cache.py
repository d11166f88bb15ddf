"""What is kept of each batch between passes.

Its panels stay on the device, or else on the host behind a GPU, or else in the scratch file. Under
a plan for coarse copies, those stay on the device, and the panels only in the room that is left.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from gpupca.backend import Array
from gpupca.engine.merge import Place
from gpupca.engine.panels.coarse import CoarseValues
from gpupca.engine.panels.lanes import Lane
from gpupca.engine.panels.scratch_file import OnDisk, ScratchFile
from gpupca.engine.panels.turned import TurnedCopy
from gpupca.engine.planning.plan import Plan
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

    def pack_mask(self) -> None:
        """Keep only what the next pass needs."""
        panel = self.panel
        panel.forget_sums()
        panel.forget_mask()
        if panel.observed is not None and panel.observed.shape[1] > 1:
            if self.packed_mask is None:
                self.packed_mask = panel.device.xp.packbits(panel.observed.reshape(-1))
            panel.observed = None

    def on_device(self, lane: Lane) -> "CachedPanel":
        """Ready to be worked on."""
        if self.packed_mask is not None:
            values = self.panel.values
            unpacked = self.panel.device.xp.unpackbits(self.packed_mask)[: values.size]
            self.panel.observed = unpacked.view(np.bool_).reshape(values.shape)
        return self


class StoredPanel:
    """A panel whose large arrays are on the host or on disk. Each pass works on a copy of it."""

    def __init__(self, cached: CachedPanel, file: ScratchFile | None) -> None:
        panel, self._file = cached.panel, file
        self._arrays = [
            self._store(a, cached) for a in (panel.values, panel.offset, cached.packed_mask)
        ]
        self._rest = replace(
            cached, panel=replace(panel, values=None, offset=None), packed_mask=None
        )

    def on_device(self, lane: Lane) -> CachedPanel:
        device, (stored, offset, mask) = self._rest.panel.device, self._arrays
        values = lane.scratch("batch", stored.shape, stored.dtype)
        if self._file and not device.is_gpu:
            self._file.read(stored, values)
        else:
            self._send(stored, values, lane)
        panel = replace(self._rest.panel, values=values, offset=self._small(offset))
        return replace(self._rest, panel=panel, packed_mask=self._small(mask)).on_device(lane)

    def _store(self, array: Array | None, cached: CachedPanel) -> Any:
        if array is None:
            return None
        on_host = cached.panel.device.get(array)
        return self._file.write(on_host) if self._file else on_host

    def _send(self, stored: Any, values: Array, lane: Lane) -> None:
        """A box at a time, through the lane's pinned buffer."""
        device = self._rest.panel.device
        step = max(1, device.box_bytes // values[:1].nbytes)
        for start in range(0, len(values), step):
            device.wait()
            rows = values[start : start + step]
            if self._file:
                box = self._file.read(stored, lane.staging("box", rows.shape, rows.dtype), start)
            else:
                box = stored[start : start + step]
            rows[...] = device.send(box, lane.staging, lane.scratch)

    def _small(self, stored: OnDisk | np.ndarray | None) -> Array | None:
        if self._file and isinstance(stored, OnDisk):
            stored = self._file.read(stored, np.empty(stored.shape, stored.dtype))
        return None if stored is None else self._rest.panel.device.put(stored)


@dataclass
class CoarsePanel:
    values: CoarseValues | None
    """None where they are in the turned copy."""
    rest: CachedPanel
    """All but the values. It is READY, or it lacks only its mean and its scale."""


class Room:
    """Bytes for batches. None is evicted for another, since every pass visits them all."""

    def __init__(self, size: int) -> None:
        self.size, self.used = size, 0
        self.taken: dict[int, int] = {}
        self._lock = threading.RLock()

    def reserve(self, batch: int, size: int) -> bool:
        """Whether there is room for the batch, which it then has."""
        with self._lock:
            self.release(batch)
            if self.used + size > self.size:
                return False
            self.taken[batch] = size
            self.used += size
            return True

    def release(self, batch: int) -> None:
        with self._lock:
            self.used -= self.taken.pop(batch, 0)


class Cache:
    def __init__(self, plan: Plan) -> None:
        self.on_device, self.on_host = Room(plan.cache_bytes), Room(plan.host_cache_bytes)
        self.for_copies = Room(plan.copy_bytes)
        self.batches: dict[int, list[Any]] = {}
        """Of CachedPanel, or of StoredPanel."""
        self.copies: dict[int, list[CoarsePanel]] = {}
        self.turned: TurnedCopy | None = None
        self._lock = threading.Lock()

    def shrink_to(self, size: int, file: ScratchFile | None) -> None:
        """Move the last batches on the device to the file, where a new plan leaves less room."""
        self.on_device.size = size
        for batch in sorted(self.batches, reverse=True):
            if not file or self.on_device.used <= size:
                break
            if batch in self.on_device.taken:
                panels = self.batches[batch]
                self.drop(batch)
                self.spill(batch, panels, file)

    def spill(self, batch: int, panels: list[CachedPanel], file: ScratchFile) -> None:
        """A full disk only costs reads."""
        if not file.is_full:
            with suppress(OSError):
                self.batches[batch] = [StoredPanel(cached, file) for cached in panels]

    def drop(self, batch: int) -> None:
        for room in self._rooms:
            room.release(batch)
        self.batches.pop(batch, None)
        self.copies.pop(batch, None)

    def clear(self) -> None:
        reserved = (batch for room in self._rooms for batch in room.taken)
        for batch in {*reserved, *self.batches, *self.copies}:
            self.drop(batch)
        self.turned = None

    def turned_copy(self, make: Callable[[], TurnedCopy]) -> TurnedCopy:
        """The one that all lanes write to. The plan has made sure of its room."""
        with self._lock:
            self.turned = self.turned or make()
            return self.turned

    @property
    def _rooms(self) -> tuple[Room, ...]:
        return self.on_device, self.on_host, self.for_copies
