"""The chunks of Dask input, which a cluster's workers compute once and then hold.

Chunks that are only slices of files are not held: each worker reads its own, as from a path. Nor
are chunks for which the cluster has no room, if each can be computed alone.
"""

import io
import itertools
import math
import pickle
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import cloudpickle
import distributed
import numpy as np
from distributed.protocol import to_serialize
from distributed.utils import sync

from gpupca.backend import CPU
from gpupca.engine.planning import layout
from gpupca.engine.planning.capacity import Capacity
from gpupca.engine.planning.job import Batch, Job
from gpupca.sources.dask_arrays import ChunkReader, DaskReader, dense, part_of
from gpupca.sources.dask_graphs import Position, Window, graph_bytes, needed_for
from gpupca.sources.reader import Box, Reader
from gpupca.sources.source import Source

HELD_PARTS = 3
"""Computed chunks may take one such part of the memory: their prepared panels take another."""
DATA_IN_A_GRAPH = 0.25
"""A graph that is this large beside its array holds the values, so it is not sent to everyone."""
LINES_WORTH_THE_FACTORS = 500
"""With fewer for a worker, moving the data once is less traffic than the long side's factors."""
FEWEST_LINES = 32
"""Shorter chunks are too short to be a batch each."""
MOST_CHUNKS_OF_A_BATCH = 64
"""A batch that crosses more is not at home on any worker."""
HANDLER = "gpupca_piece"


class ChunkLost(Exception):
    """The worker that held it is gone. The scheduler computes it again."""


def dask_chunks(sources: Sequence[Source]) -> dict[DaskReader, list[Position]]:
    """Those within the bounds of what is selected."""
    found: dict[DaskReader, dict[Position, None]] = {}
    for source in sources:
        for reader, position in _chunks_in(_boxes(source, slice(0, len(source.clock)))):
            found.setdefault(reader, {})[position] = None
    return {reader: list(positions) for reader, positions in found.items()}


class HeldChunks:
    """On the client: futures, and where they are."""

    def __init__(
        self, client: distributed.Client, sources: Sequence[Source], capacity: Capacity
    ) -> None:
        self.client, self._sources = client, sources
        needed, room = dask_chunks(sources), capacity.budget - capacity.fixed_bytes
        fits = HELD_PARTS * _bytes_of(needed) <= room * capacity.workers
        self._needed = {r: own for r, own in needed.items() if _is_held(r, fits)}
        self._windows: dict[DaskReader, dict[Position, Window]] = {}
        self._holders: dict[Any, Sequence[str]] = {}

    @property
    def futures(self) -> list[distributed.Future]:
        return [window.store for own in self._windows.values() for window in own.values()]

    def leaving_room(self, capacity: Capacity) -> Capacity:
        """For the chunks that are yet to be computed. Dask spills those that take too much."""
        coming = {r: own for r, own in self._needed.items() if not _is_persisted(r)}
        share = _bytes_of(coming) // capacity.workers
        if capacity.gpu_bytes and any(reader.gpu is not None for reader in coming):
            return replace(capacity, gpu_bytes=max(1, capacity.gpu_bytes - share))
        half = max(0, capacity.budget - capacity.fixed_bytes) // 2
        return replace(capacity, resident=capacity.resident + min(share, half))

    def cells_should_split(self, workers: int) -> bool | None:
        """Whether panels of cells lie within chunks, or those of samples; None leaves it open."""
        source = self._sources[0]
        whole = len(set(self._held_in(_boxes(source, slice(0, len(source.clock))))))
        across_space = len(set(self._held_in(_boxes(source, slice(0, 1)))))
        if whole < 2:
            return None
        by_cells = across_space**2 > whole
        split, other = source.sample_count, source.cell_count
        if by_cells:
            split, other = other, split
        return by_cells if split >= min(other, LINES_WORTH_THE_FACTORS * workers) else None

    def compute(self, workers: list[str]) -> None:
        """Only starts to. Each worker gets a run of chunks, unless their graph decides that."""
        for reader, positions in self._needed.items():
            if reader in self._windows:
                continue
            if _is_persisted(reader):
                self._windows[reader] = {own: reader.windows[own] for own in positions}
                continue
            keys = [(reader.array.name, *position) for position in positions]
            if reader.futures or reader.is_entangled:
                futures = self._submit(reader, keys)
            else:
                futures, cuts = [], np.linspace(0, len(keys), len(workers) + 1).round().astype(int)
                for worker, run in zip(workers, itertools.pairwise(cuts), strict=True):
                    place = {"workers": [worker], "allow_other_workers": True}
                    futures += self._submit(reader, keys[slice(*run)], **place)
            self._windows[reader] = dict(zip(positions, map(Window, futures), strict=True))

    def locate(self) -> None:
        """Once they are computed."""
        if futures := self.futures:
            self._holders = self.client.who_has(futures)

    def cut_along(self, job: Job) -> Job:
        """With batches that end where chunks do, since neighbours may lie on different workers."""
        source = job.sources[0]
        reader = source.parts[0].reader
        if reader not in self._needed or len(source.parts) > 1:
            return job
        lengths = dict(zip(source.dims, reader.array.chunksize, strict=True))
        if job.plan.cells_are_split:
            cells = max(FEWEST_LINES, math.prod(lengths[dim] for dim in source.space_dims))
            shorter = replace(job.plan, batch_length=min(job.plan.batch_length, cells))
            return replace(job, plan=shorter)
        if lengths[source.time_dim] * job.members < FEWEST_LINES:
            return job
        edges = reader.grid.edges[source.dims.index(source.time_dim)]
        numbers = edges.searchsorted(source.index[source.time_dim], "right")
        return replace(job, breaks=np.diff(numbers, prepend=0) != 0)

    def home_of(self, job: Job, batch: Batch) -> str | None:
        """The worker that holds most of the batch's chunks, if one does."""
        if not self._windows:
            return None
        boxes = (
            (source.parts[times.part].reader, layout.box_of(source, times, box))
            for box in batch.boxes
            for source in [job.sources[box.variable]]
            for times in job.time_boxes(box, batch.times)
        )
        holders: Counter[str] = Counter()
        seen = set()
        for reader, position in self._held_in(boxes):
            if (reader, position) not in seen:
                seen.add((reader, position))
                holders.update(self._holders.get(self._windows[reader][position].store.key, ()))
            if len(seen) > MOST_CHUNKS_OF_A_BATCH:
                return None
        homes = sorted(worker for worker, count in holders.items() if count > 0.75 * len(seen))
        # Of several that have copies, any will do.
        return homes[0] if len(homes) == 1 else None

    def packed(self, value: Any) -> bytes:
        """For `unpacked`, with the keys of the held chunks in place of their arrays' graphs."""
        stream, stand_ins = io.BytesIO(), {}
        for reader, windows in self._windows.items():
            keys = {place: replace(own, store=own.store.key) for place, own in windows.items()}
            stand_ins[id(reader)] = HeldReader(reader, keys)
        pickler = cloudpickle.Pickler(stream, 5)
        pickler.persistent_id = lambda member: stand_ins.get(id(member))
        pickler.dump(value)
        return stream.getvalue()

    def release(self) -> None:
        """At once, where the garbage collector might take its time. The user's futures stay."""
        while self._windows:
            reader, windows = self._windows.popitem()
            for window in () if _is_persisted(reader) else windows.values():
                window.store.release()

    def _held_in(
        self, boxes: Iterator[tuple[Reader, Box]]
    ) -> Iterator[tuple[DaskReader, Position]]:
        return (chunk for chunk in _chunks_in(boxes) if chunk[0] in self._needed)

    def _submit(self, reader: DaskReader, keys: list[Any], **place: Any) -> list[Any]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            graph = needed_for(reader.tasks, keys)
            return list(self.client.get(graph, keys, sync=False, **place)) if keys else []


def unpacked(packed: bytes, worker: Any) -> Any:
    """What this job's own client has `packed`."""

    def on_this_worker(reader: HeldReader) -> HeldReader:
        reader.worker = worker
        return reader

    unpickler: Any = pickle.Unpickler(io.BytesIO(packed))
    unpickler.persistent_load = on_this_worker
    return unpickler.load()


class HeldReader(ChunkReader):
    """On a worker: views of its own chunks, and of another's only the piece that is needed."""

    worker: Any

    def __init__(self, like: Any, windows: dict[Position, Window]) -> None:
        self.shape, self.chunks, self.grid = like.shape, like.chunks, like.grid
        self.dtype, self.gpu, self.windows = like.dtype, like.gpu, windows
        self.store_like(like)

    def piece(self, position: Position, inside: Box) -> Any:
        window = self.windows[position]
        key, index = window.store, window.index_of(inside)
        if (chunk := self.worker.data.get(key)) is not None:
            return part_of(chunk, index)
        return sync(self.worker.loop, self._fetch, key, index)

    async def _fetch(self, key: Any, index: tuple[Any, ...]) -> np.ndarray:
        request = pickle.dumps((key, index, self.dtype))
        for holder in (await self.worker.scheduler.who_has(keys=[key])).get(key, ()):
            try:
                answer = await getattr(self.worker.rpc(holder), HANDLER)(request=request)
            except OSError:
                continue
            if answer is not None:
                return answer["piece"]
        raise ChunkLost


def serve_pieces(worker: Any) -> None:
    """Answer other workers without a task, since all threads may be in a sweep."""

    def answer(request: bytes) -> dict[str, Any] | None:
        key, index, dtype = pickle.loads(request)
        if (chunk := worker.data.get(key)) is None:
            return None
        piece = np.ascontiguousarray(CPU.get(dense(part_of(chunk, index), dtype)))
        return {"piece": to_serialize(piece)}

    worker.handlers[HANDLER] = answer


def _is_persisted(reader: DaskReader) -> bool:
    return bool(reader.futures) and reader.is_sliced


def _is_held(reader: DaskReader, fits: bool) -> bool:
    if reader.futures or reader.is_entangled or (fits and not reader.is_sliced):
        return True
    return (graph_bytes(reader.array) or 0) > DATA_IN_A_GRAPH * reader.array.nbytes


def _bytes_of(chunks: dict[DaskReader, list[Position]]) -> int:
    return sum(r.array.nbytes * len(own) // r.array.npartitions for r, own in chunks.items())


def _boxes(source: Source, times: slice) -> Iterator[tuple[Reader, Box]]:
    """In each part, the bounds of the selected cells at some of the selected times."""
    sides = {dim: slice(int(own.min()), int(own.max()) + 1) for dim, own in source.index.items()}
    stored = source.index[source.time_dim][times]
    numbers = source.part_numbers(stored)
    for number in np.unique(numbers):
        own = stored[numbers == number] - source.part_starts[number]
        sides[source.time_dim] = slice(int(own.min()), int(own.max()) + 1)
        yield source.parts[number].reader, tuple(sides[dim] for dim in source.dims)


def _chunks_in(boxes: Iterator[tuple[Reader, Box]]) -> Iterator[tuple[DaskReader, Position]]:
    for outer, outer_box in boxes:
        for reader, box in outer.beneath(outer_box):
            if isinstance(reader, DaskReader):
                yield from ((reader, position) for position, _, _ in reader.grid.pieces(box))
