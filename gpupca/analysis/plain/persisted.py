"""The modes of a persisted Dask array, from products with its chunks where they lie.

The engine would first make a centred copy of them. Here the mean is taken off the products. A mean
that would cost digits that way is first taken off each piece, on its way into the cache.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import starmap
from typing import Any, NamedTuple

import distributed
import numpy as np
from dask import delayed
from dask.core import flatten

from gpupca import settings
from gpupca.analysis.plain.modes import Modes
from gpupca.analysis.request import Request
from gpupca.backend import CPU, gpu_count, resources, thin
from gpupca.backend.cpu import Scratch, widened
from gpupca.backend.threads import blas_threads
from gpupca.contracts.operator import Normal, in_range
from gpupca.engine.executors.clients import active_client
from gpupca.engine.executors.watch import Watch, cluster_errors
from gpupca.engine.operators.arrays import UnplannedOperator
from gpupca.engine.operators.sparse import Output, merged_on_cluster
from gpupca.errors import BudgetError
from gpupca.solvers import restarted
from gpupca.sources.packing import float_type

PIECE_BYTES = 1 << 20
"""A piece this large stays in the cache between its two products."""
FEWEST_LINES, MOST_LINES = 128, 4096
"""A piece of fewer would mostly add up its result, and one of more would cost float32 digits."""
HARMLESS_MEAN = 16
"""A mean whose squares are this many times the variance costs a product only two bits."""
TASK_BYTES = 256 << 20
"""A task takes no more chunks than this, since its worker cannot spill them while it runs."""


class NeedsEngine(Exception):
    """Gaps and extreme values are left to it, and so is a Gram matrix, whose memory it plans."""


def persisted_modes(array: Any, request: Request, center: bool) -> Modes | None:
    """None where the engine is needed, as it is for GPUs and for chunks that are not held."""
    short = int(array.shape[0] >= array.shape[1])
    held = {future.key: future for future in distributed.futures_of(array)}
    chunks = [held.get(key) for key in flatten(array.__dask_keys__())]
    if array.numblocks[short] > 1 or not all(chunks) or request.solver == "als":
        return None
    if _would_use_gpus():
        return None
    operator = ChunkOperator(array, chunks, center, request.dtype)
    try:
        found = restarted.solve(operator, request.problem, request.solver, threaded=True)
    except (NeedsEngine, BudgetError):
        return None
    return Modes.on_host(found, operator.moments.mean, operator.moments.squares)


def _would_use_gpus() -> bool:
    if settings.current().device == "cpu":
        return False
    with cluster_errors(client := active_client()):
        # The engine has the words for a worker that cannot answer.
        return any(client.run(gpu_count, on_error="return").values())


class Moments(NamedTuple):
    samples: int
    mean: np.ndarray
    squares: float
    """About that mean."""


@dataclass(frozen=True)
class Lines:
    """How a worker sees a chunk: as rows on the split side, each as long as the whole side."""

    are_cells: bool
    dtype: np.dtype
    center: bool
    """Whether each piece is centred."""

    def pieces(
        self, chunk: np.ndarray, scratch: Scratch
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some samples x cells at a time, and a buffer of that shape and order."""
        if np.ma.is_masked(chunk):
            chunk = np.ma.filled(chunk.astype(self.dtype), np.nan)
        lines = self.turned(np.asarray(chunk))
        step = PIECE_BYTES // (lines.shape[1] * self.dtype.itemsize)
        step = min(max(step, FEWEST_LINES), MOST_LINES)
        for start in range(0, len(lines), step):
            piece = self.turned(lines[start : start + step])
            if piece.strides[0] >= piece.strides[1]:
                yield piece, scratch("piece", piece.shape, self.dtype)
            else:
                yield piece, scratch("piece", piece.shape[::-1], self.dtype).T

    def turned(self, values: np.ndarray) -> np.ndarray:
        return values.T if self.are_cells else values

    def rough_mean(self, piece: np.ndarray) -> np.ndarray:
        """Near enough that what is left of the mean costs no digits."""
        return np.ones(len(piece), self.dtype) @ piece / len(piece)

    def joined(self, parts: list[Moments]) -> Moments:
        if not self.are_cells:
            return reduce(_of_both, parts)
        mean = np.concatenate([part.mean for part in parts])
        return Moments(parts[0].samples, mean, sum(part.squares for part in parts))


class ChunkOperator(UnplannedOperator):
    """Implements `contracts.Operator`. Only the longer side is in chunks."""

    def __init__(self, array: Any, chunks: list[Any], center: bool, least_type: type) -> None:
        dtype = np.result_type(float_type(array.dtype), least_type)
        super().__init__(array.shape, dtype, center, resources.free_bytes(None))
        self._client, self._lines = active_client(), Lines(self.cells_are_split, dtype, center)
        lengths = array.chunks[self.cells_are_split]
        self._chunks = [chunk for chunk, length in zip(chunks, lengths, strict=True) if length]
        self._most_in_a_task = max(1, TASK_BYTES // (max(lengths) * self.size * array.itemsize))

    @cached_property
    def moments(self) -> Moments:
        """They take a pass. The mean is 0 unless it is taken off."""
        found = self._lines.joined(self._sweep(_moments, self._lines)[1])
        if not in_range(found.squares, self.dtype):
            raise NeedsEngine
        return found

    def squared_norm(self) -> float:
        return self.moments.squares

    def normal(self, block: np.ndarray, keep: bool = False, rough: bool = False) -> Normal:
        samples, mean, squares = self.moments
        dwarfs = samples * np.vdot(mean, mean).real > HARMLESS_MEAN * squares
        lines, vectors = replace(self._lines, center=dwarfs), block.conj()
        centres_series = self._lines.center and self.cells_are_split
        shift, rest = None, np.zeros(self.size)
        if centres_series:
            # With centred vectors and images, no mean needs to travel.
            vectors = vectors - vectors.mean(axis=0, dtype=widened(self.dtype))
        elif self._lines.center:
            shift = mean.astype(self.dtype) * dwarfs
            rest = mean - shift
        vectors, offsets = vectors.astype(self.dtype), (rest @ vectors).astype(self.dtype)
        (image, weights), halves = self._sweep(_products, lines, vectors, shift, offsets, keep)
        image -= image.mean(axis=0) if centres_series else np.outer(rest, weights)
        return Normal(image, np.concatenate(halves) if keep else None)

    def gram(self, dtype: np.dtype) -> np.ndarray:
        raise NeedsEngine

    @cached_property
    def _groups(self) -> list[list[int]]:
        """The chunks' numbers, in groups that lie on one worker and keep all its threads busy."""
        with cluster_errors(self._client):
            watch = Watch(self._client)
            watch.finish(self._chunks)
            threads, holders = watch.wait(), self._client.who_has(self._chunks)
        homes: dict[str, list[int]] = {}
        for number, chunk in enumerate(self._chunks):
            homes.setdefault(min(holders.get(chunk.key, ()), default=""), []).append(number)
        groups = []
        for worker, own in homes.items():
            rounds = math.ceil(len(own) / self._most_in_a_task / threads.get(worker, 1))
            count = min(len(own), rounds * threads.get(worker, 1))
            groups += [own[first::count] for first in range(count)]
        return groups

    def _sweep(self, function: Callable[..., Output], *arguments: Any) -> tuple[Any, list[Any]]:
        """The sums of function(chunks, *arguments), and its row for each chunk, in their order."""
        shared = delayed(arguments, traverse=False)
        groups = ([self._chunks[number] for number in group] for group in self._groups)
        outputs = [delayed(_on_worker)(function, chunks, shared) for chunks in groups]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            sums, rows = merged_on_cluster(self._client, outputs)
        places = np.argsort(np.concatenate(self._groups))
        return sums, [rows[place] for place in places] if rows else []


def _on_worker(function: Callable[..., Output], chunks: list[Any], arguments: Any) -> Output:
    # The worker's other threads have chunks of their own.
    with settings.options(threads=1), blas_threads(1), CPU.active():
        return function(chunks, *arguments)


def _moments(chunks: list[np.ndarray], lines: Lines) -> Output:
    def of_piece(piece: np.ndarray, buffer: np.ndarray) -> Moments:
        shift = lines.rough_mean(piece) * lines.center
        np.subtract(piece, shift, out=buffer)
        rest = (lines.rough_mean(buffer) * lines.center).astype(widened(lines.dtype))
        squares = CPU.column_squares(buffer).sum() - len(piece) * np.vdot(rest, rest).real
        return Moments(len(piece), shift + rest, float(squares))

    scratch = CPU.scratch()
    parts = (list(starmap(of_piece, lines.pieces(chunk, scratch))) for chunk in chunks)
    return Output(rows=tuple(map(lines.joined, parts)))


def _of_both(one: Moments, other: Moments) -> Moments:
    """Chan, Golub and LeVeque, The American Statistician 37, 1983: no digits are lost."""
    samples, step = one.samples + other.samples, other.mean - one.mean
    between = float(np.vdot(step, step).real) * one.samples * other.samples / samples
    mean = one.mean + step * (other.samples / samples)
    return Moments(samples, mean, one.squares + other.squares + between)


def _products(
    chunks: list[np.ndarray],
    lines: Lines,
    vectors: np.ndarray,
    shift: np.ndarray | None,
    offsets: np.ndarray,
    keep: bool,
) -> Output:
    """`offsets` is the product of `vectors` with what `shift` leaves of the mean."""
    scratch, wide, kept = CPU.scratch(), widened(lines.dtype), []
    image, weights = np.zeros(vectors.shape, wide), np.zeros(vectors.shape[1], wide)
    of_chunk, of_piece = np.empty_like(vectors, order="C"), np.empty_like(vectors, order="C")
    for chunk in chunks:
        of_chunk[...], halves = 0, []
        for piece, buffer in lines.pieces(chunk, scratch):
            if lines.center:
                own = lines.rough_mean(piece) if shift is None else shift
                piece = np.subtract(piece, own, out=buffer)
            values = lines.turned(piece.astype(lines.dtype, copy=False))
            halves.append((CPU.product(values, vectors) - offsets).conj())
            of_chunk += thin.product(values.T, halves[-1], of_piece)
        halfway = np.concatenate(halves)
        image += of_chunk
        weights += halfway.sum(axis=0, dtype=wide)
        if keep:
            kept.append(halfway)
    return Output((image, weights), tuple(kept))
