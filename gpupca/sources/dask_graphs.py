"""What the graph of a Dask array tells of where its chunks come from."""

import operator
import pickle
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np
from dask._task_spec import Alias, DataNode, Task, TaskRef, convert_legacy_graph
from dask.array.optimization import GETTERS, fuse_slice

from gpupca.sources.reader import Box

Graph = dict[Any, Any]
Position = tuple[int, ...]
"""Of a chunk among its array's chunks."""


@dataclass(frozen=True)
class Window:
    """A chunk that is only a slice of something, so that any part of it can be had alone.

    Dask itself reads the whole chunk for each slice of a concatenated array.
    """

    store: Any
    """An array in memory or in a file, or the future of one on a cluster."""
    index: tuple[Any, ...] = ()
    getter: Any = operator.getitem
    options: tuple[Any, ...] = ()
    """The getter's further arguments, such as a lock."""

    def index_of(self, piece: Box) -> tuple[Any, ...]:
        return fuse_slice(self.index, piece) if self.index else piece

    def read(self, piece: Box) -> Any:
        return self.getter(self.store, self.index_of(piece), *self.options)


def tasks_of(array: Any) -> Graph:
    graph = array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__())
    return convert_legacy_graph(dict(graph))


def graph_bytes(array: Any) -> int | None:
    """What it takes to send; None if it cannot be sent, as with an open h5py file."""
    buffers: list[pickle.PickleBuffer] = []
    try:
        text = cloudpickle.dumps(array, 5, buffers.append)
    except Exception:
        return None
    return len(text) + sum(memoryview(buffer).nbytes for buffer in buffers)


def needed_for(graph: Graph, keys: list[Any]) -> Graph:
    """The tasks that lead to `keys`. Its time does not grow with the rest of the graph."""
    needed, waiting = {}, list(keys)
    while waiting:
        if (key := waiting.pop()) not in needed and key in graph:
            needed[key] = graph[key]
            waiting.extend(getattr(graph[key], "dependencies", ()))
    return needed


def is_entangled(array: Any, graph: Graph) -> bool:
    """Whether one chunk needs much of the graph, as in `x - x.mean(axis=0)`."""
    first = needed_for(graph, [(array.name, *[0] * array.ndim)])
    return len(first) > 4 * len(graph) / array.npartitions + 4


def windows_of(array: Any) -> dict[Position, Window] | None:
    """None if any chunk is computed."""
    graph, windows = dict(array.__dask_graph__()), {}
    for position in np.ndindex(array.numblocks):
        if (window := _window(graph, (array.name, *position))) is None:
            return None
        windows[position] = window
    return windows


def stores_of(graph: Graph) -> Iterator[Any]:
    """The values that tasks start from. Fused tasks hold theirs in a graph of their own."""
    for node in graph.values():
        if isinstance(node, DataNode):
            yield node.value
        elif isinstance(node, Task):
            yield from stores_of(dict(enumerate(node.args)))
        elif isinstance(node, dict):
            yield from stores_of(node)
        else:
            yield node


def storage_chunks(window: Window) -> tuple[int, ...] | None:
    """Along the window's axes: () if the store has no chunks, and None if that is unknown."""
    store = window.store
    if isinstance(store, np.ndarray | TaskRef):
        return ()
    if (backend := _xarray_backend(store)) is not None:
        with _lock_of(backend):
            chunks = _chunks_of(_variable_of(backend))
        if backend.shape != store.shape:
            return None
    elif hasattr(store, "chunks"):
        chunks = _chunks_of(store)
    else:
        return None
    if not isinstance(chunks, list | tuple):
        return ()
    dropped = [axis for axis, side in enumerate(window.index) if not isinstance(side, slice)]
    return tuple(length for axis, length in enumerate(chunks) if axis not in dropped)


def empty_chunk_cache(store: Any) -> None:
    """netCDF keeps 64 MB of each open file's chunks, and xarray keeps 128 files open."""
    backend = _xarray_backend(store)
    if type(backend).__name__ == "NetCDF4ArrayWrapper":
        with _lock_of(backend):
            stored = _variable_of(backend)
            if isinstance(stored.chunking(), list):
                stored.set_var_chunk_cache(*stored.get_var_chunk_cache())


def _lock_of(backend: Any) -> Any:
    return backend.datastore.lock if hasattr(backend, "datastore") else nullcontext()


def _variable_of(backend: Any) -> Any:
    """The storage library's own array."""
    if not hasattr(backend, "datastore"):
        return backend.get_array()
    getter = getattr(backend, "get_array", None) or backend.get_variable
    return getter(needs_lock=False)


def _chunks_of(stored: Any) -> Any:
    if hasattr(stored, "chunking"):
        return stored.chunking()
    return getattr(stored, "chunks", None)


def _xarray_backend(store: Any) -> Any:
    """What lies beneath xarray's lazy indexing and decoding, for NetCDF and Zarr."""
    while type(store).__module__.startswith("xarray."):
        if hasattr(store, "get_array") or hasattr(store, "get_variable"):
            return store
        store = getattr(store, "array", None)
    return None


def _window(graph: Graph, key: Any) -> Window | None:
    node = graph.get(key)
    if isinstance(node, TaskRef):
        return Window(node) if node.key == key else _window(graph, node.key)
    if isinstance(node, tuple) and node and not callable(node[0]):
        return _window(graph, node)
    if isinstance(node, Alias):
        return _window(graph, node.target)
    if isinstance(node, Task):
        return _sliced(graph, node)
    value = _value(node)
    return Window(value) if hasattr(value, "shape") else None


def _sliced(graph: Graph, task: Task) -> Window | None:
    if task.func not in GETTERS or task.kwargs:
        return None
    whole, index, *options = map(_value, task.args)
    if not (isinstance(index, tuple) and all(map(_is_plain, index))):
        return None
    inner = _window(graph, whole.key) if isinstance(whole, TaskRef) else Window(whole)
    if inner is None or not (isinstance(inner.store, TaskRef) or hasattr(inner.store, "shape")):
        return None
    if inner.index:
        return replace(inner, index=inner.index_of(index))
    return Window(inner.store, index, task.func, tuple(options))


def _is_plain(side: Any) -> bool:
    """A position, or a run of them forwards."""
    if isinstance(side, slice):
        return min(side.start or 0, side.stop or 0, side.step or 0) >= 0
    return isinstance(side, int | np.integer) and bool(side >= 0)


def _value(node: Any) -> Any:
    return node.value if isinstance(node, DataNode) else node
