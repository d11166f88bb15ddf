"""Fetches several chunks at once, so that a server's latency is paid once for many."""

import math
import os
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeVar

import numpy as np

from gpupca.backend.cpu import Scratch
from gpupca.sources.reader import Box, Reader, box_shape, pieces, relative

T = TypeVar("T")

CONNECTIONS = 16
"""Requests at once from one process. Public servers throttle clients that make many more."""
BYTES_IN_A_READ = 4 << 20
"""Chunks that one read has under way. They fit in what the planner allows a thread."""
BYTES_AHEAD = 8 << 20
"""Chunks that a process fetches before they are read. They fit in the planner's slack."""
PATIENCE_SECONDS = 60
"""After this, a chunk that was announced and never read gives up its room."""


def submit(request: Callable[..., T], *arguments: object, pool: str = "chunks") -> "Future[T]":
    """Run in a thread that is there to wait. Work that waits for other work needs another pool."""
    return _pool(pool, os.getpid()).submit(request, *arguments)


@cache
def _pool(name: str, process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(CONNECTIONS, f"gpupca-{name}")


def overlapped(starts: Iterable["Future[T]"], window: int) -> Iterator[T]:
    """The results in order. `starts` submits as it is iterated, at most `window` ahead."""
    running: deque[Future[T]] = deque()
    try:
        for future in starts:
            running.append(future)
            if len(running) >= window:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


def each_at_once(request: Callable[..., T], items: Iterable[object]) -> Iterator[T]:
    """`map`, for small requests."""
    return overlapped((submit(request, item, pool="requests") for item in items), CONNECTIONS)


class FetchingReader(Reader):
    """A subclass fetches the part of one chunk, and this asks for many such pieces at once."""

    chunks: tuple[int, ...]
    seekable = False
    portable = True
    bytes_per_second = 1e8

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, chunks: tuple[int, ...]) -> None:
        self.shape, self.dtype, self.chunks = shape, dtype, chunks
        self._chunk_bytes = math.prod(chunks) * dtype.itemsize
        self._token = uuid.uuid4().hex

    def fetch(self, piece: Box) -> np.ndarray:
        """The values in a box that lies within one chunk."""
        raise NotImplementedError

    def read(self, box: Box, scratch: Scratch) -> np.ndarray:
        out = scratch("box", box_shape(box), self.dtype)
        window = max(1, min(2 * CONNECTIONS, BYTES_IN_A_READ // self._chunk_bytes))
        fetched = overlapped(map(self._start, pieces(box, self.chunks)), window)
        for piece, values in zip(pieces(box, self.chunks), fetched, strict=True):
            out[relative(piece, box)] = values
        return out

    def prefetch(self, box: Box) -> None:
        for piece in pieces(box, self.chunks):
            AHEAD.announce(self._key(piece), partial(self.fetch, piece), self._chunk_bytes)

    def _start(self, piece: Box) -> "Future[np.ndarray]":
        return AHEAD.take(self._key(piece)) or submit(self.fetch, piece)

    def _key(self, piece: Box) -> Hashable:
        return self._token, *((side.start, side.stop) for side in piece)


@dataclass
class Announced:
    fetch: Callable[[], np.ndarray]
    size: int
    when: float
    future: "Future[np.ndarray] | None" = None


class ReadAhead:
    """Pieces that will be read soon, fetched in order as far as `BYTES_AHEAD` allows."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[Hashable, Announced] = {}
        self._started: dict[Hashable, Announced] = {}
        self._bytes = 0

    def announce(self, key: Hashable, fetch: Callable[[], np.ndarray], size: int) -> None:
        with self._lock:
            self._forget_old()
            if size <= BYTES_AHEAD and key not in self._started:
                self._waiting.setdefault(key, Announced(fetch, size, time.monotonic()))
                self._start_more()

    def take(self, key: Hashable) -> "Future[np.ndarray] | None":
        """None if the piece is not under way, and then it never will be."""
        with self._lock:
            self._waiting.pop(key, None)
            piece = self._started.pop(key, None)
            if piece is None:
                return None
            self._bytes -= piece.size
            self._start_more()
            return piece.future

    def _start_more(self) -> None:
        # Few at a time, so that a piece that is needed now does not queue behind them.
        while self._waiting and len(self._started) < 4 * CONNECTIONS:
            key, piece = next(iter(self._waiting.items()))
            if self._bytes + piece.size > BYTES_AHEAD:
                return
            piece.future = submit(piece.fetch)
            self._started[key] = self._waiting.pop(key)
            self._bytes += piece.size

    def _forget_old(self) -> None:
        limit = time.monotonic() - PATIENCE_SECONDS
        while self._waiting and next(iter(self._waiting.values())).when < limit:
            del self._waiting[next(iter(self._waiting))]
        while self._started and next(iter(self._started.values())).when < limit:
            self._bytes -= self._started.pop(next(iter(self._started))).size


AHEAD = ReadAhead()
