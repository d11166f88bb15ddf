"""A task's matrix for the peers, read as an expert's script would read it.

Each format has its quickest library. Whole chunks go through one small buffer into the matrix, of
which there is no copy. The land and the weights are known beforehand, and no date is decoded.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from gpupca.bench.task import StoredPart, Task

Box = tuple[slice, ...]
Read = Callable[[Box, np.ndarray], np.ndarray]
"""(box, a buffer of its shape) -> the stored numbers, in that buffer if the library can."""
SLAB_VALUES = 2**20
"""A buffer of this many values stays in the processor's cache."""
MODULES = {"NumPy": "numpy", "gpupca": "gpupca.bench.survey"}


@dataclass(frozen=True, eq=False)
class Slab:
    """One read: some times of one file."""

    part: StoredPart
    box: Box
    picks: np.ndarray | None
    """Which of its samples are rows of the matrix; None if all are."""
    rows: slice
    """Their place in the matrix."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(side.stop - side.start for side in self.box)


def prepared(path: str | Path) -> Task:
    """Also imports the libraries that read it, so that this is not timed as part of a call."""
    task = Task.load(path)
    for library in {part.library for part in task.parts}:
        import_module(MODULES.get(library, library))
    if task.parts[0].library == "h5py":
        _import_filters(task.parts[0])
    return task


def load(task: Task) -> np.ndarray:
    """The centred and weighted matrix."""
    values = np.empty(task.shape, task.dtype)
    for slab, stored in read_all(task, slabs(task, SLAB_VALUES)):
        maps, place = as_maps(task, slab, stored), values[slab.rows]
        if maps.dtype == values.dtype:
            # With "wrap", NumPy writes straight to `place`.
            np.take(maps, task.columns, 1, place, "wrap")
        else:
            place[...] = maps.take(task.columns, 1, mode="wrap")
        repack(task, slab, place)
    values -= np.full(len(values), 1 / len(values), values.dtype) @ values
    values *= factors(task)
    return values


def slabs(task: Task, most_values: int) -> list[Slab]:
    """Of whole chunks along time, and of no more values than that unless one chunk has more."""
    time_axis, box = task.order[0], [slice(*side) for side in task.box]
    one_time = math.prod(box[axis].stop - box[axis].start for axis in task.order[1:])
    found, row, first_time = [], 0, 0
    for part in task.parts:
        step = max(1, most_values // one_time // part.depth) * part.depth
        own = task.rows[first_time : first_time + part.times]
        first_time += part.times
        for start in range(0, part.times, step):
            used = start + np.flatnonzero(own[start : start + step].any(axis=1))
            if not len(used):
                continue
            box[time_axis] = slice(int(used[0]), int(used[-1]) + 1)
            wanted = own[box[time_axis]].reshape(-1)
            picks = None if wanted.all() else np.flatnonzero(wanted)
            count = int(wanted.sum())
            found.append(Slab(part, tuple(box), picks, slice(row, row + count)))
            row += count
    return found


def read_all(
    task: Task,
    wanted: list[Slab],
    buffer_for: Callable[[Slab], np.ndarray] | None = None,
) -> Iterator[tuple[Slab, np.ndarray]]:
    """Each slab's stored numbers, which the next may overwrite. One file is open at a time."""
    space = np.empty(largest_bytes(wanted), np.uint8)
    for part, own in itertools.groupby(wanted, lambda slab: slab.part):
        with _opened(task, part) as read:
            for slab in own:
                raw = space if buffer_for is None else buffer_for(slab)
                buffer = np.ndarray(slab.shape, part.dtype, raw)
                stored = read(slab.box, buffer).reshape(slab.shape)
                yield (
                    slab,
                    stored.astype(stored.dtype.newbyteorder("="), copy=False).view(part.dtype),
                )


def largest_bytes(wanted: list[Slab]) -> int:
    return max(math.prod(slab.shape) * np.dtype(slab.part.dtype).itemsize for slab in wanted)


def as_maps(task: Task, slab: Slab, stored: Any) -> Any:
    """The slab's rows, each a flattened map. `stored` is a NumPy or CuPy array."""
    samples = math.prod(slab.shape[axis] for axis in task.order[: task.sample_axes])
    maps = stored.transpose(task.order).reshape(samples, -1)
    return maps if slab.picks is None else maps[slab.picks]


def repack(task: Task, slab: Slab, values: Any) -> None:
    """Put stored numbers in the first file's units. Centring and `factors` then unpack them."""
    first, part = task.parts[0], slab.part
    if (part.scale, part.offset) != (first.scale, first.offset):
        values *= part.scale / first.scale
        values += (part.offset - first.offset) / first.scale


def factors(task: Task) -> np.ndarray:
    """What each column is multiplied by."""
    return (task.weights * task.parts[0].scale).astype(task.dtype)


def _opened(task: Task, part: StoredPart) -> AbstractContextManager[Read]:
    openers = {"h5py": _hdf5, "netCDF4": _netcdf3, "zarr": _zarr, "NumPy": _npy, "gpupca": _other}
    return contextmanager(openers[part.library])(task, part)


def _on_stored_axes(box: Box, data: Any) -> Box:
    """A file of one map may have no axis for time."""
    return box[len(box) - len(data.shape) :]


def _hdf5(task: Task, part: StoredPart) -> Iterator[Read]:
    import h5py

    def read(box: Box, buffer: np.ndarray) -> np.ndarray:
        box = _on_stored_axes(box, data)
        buffer = buffer.view(data.dtype.newbyteorder("=")).reshape(buffer.shape[-len(box) :])
        data.read_direct(buffer, box)
        return buffer

    with h5py.File(part.path, "r", locking=False) as file:
        data = file[part.variable]
        yield read


def _import_filters(part: StoredPart) -> None:
    """h5py knows filters such as zstd only once hdf5plugin is imported."""
    import h5py

    with h5py.File(part.path, "r", locking=False) as file:
        if not file[part.variable].id.get_create_plist().all_filters_avail():
            import_module("hdf5plugin")


def _netcdf3(task: Task, part: StoredPart) -> Iterator[Read]:
    import netCDF4

    with netCDF4.Dataset(part.path) as file:
        file.set_auto_maskandscale(False)
        data = file[part.variable]
        yield lambda box, buffer: data[_on_stored_axes(box, data)]


def _zarr(task: Task, part: StoredPart) -> Iterator[Read]:
    import zarr

    # The array alone, which gpupca has accepted: another in the store might be a pickle.
    inner = Path(part.path, part.variable)
    data = zarr.open_array(inner if inner.is_dir() else part.path, mode="r")
    yield lambda box, buffer: np.asarray(data[_on_stored_axes(box, data)])


def _npy(task: Task, part: StoredPart) -> Iterator[Read]:
    def read(box: Box, buffer: np.ndarray) -> np.ndarray:
        # A lasting map would count the whole file as the peer's memory.
        return np.asarray(np.load(part.path, "r", allow_pickle=False)[box])

    yield read


def _other(task: Task, part: StoredPart) -> Iterator[Read]:
    from gpupca.engine.rows import read_times

    sources, dtype = task.opening.field().sources, np.dtype(part.dtype)
    yield lambda box, buffer: read_times(sources, np.arange(box[0].start, box[0].stop), dtype)
