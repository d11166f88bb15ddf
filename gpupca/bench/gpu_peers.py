"""The peers on a GPU. They share a loader that needs only torch."""

import math
from typing import Any

import numpy as np

from gpupca.bench import loader, peers
from gpupca.bench.task import Task
from gpupca.bench.timing import Row, Work

SLAB_VALUES = 2**24
"""64 MB of float32, at which a copy to the card runs at the link's full rate."""


def load_on_card(task: Task) -> Any:
    """Reads into pinned memory, with copies that overlap the next read; the rest on the card."""
    import torch

    slabs = loader.slabs(task, SLAB_VALUES)
    size, dtype = loader.largest_bytes(slabs), getattr(torch, task.dtype)
    buffers = [torch.empty(size, dtype=torch.uint8, pin_memory=True) for _ in range(2)]
    sent = [torch.cuda.Event() for _ in buffers]
    columns = torch.from_numpy(task.columns).cuda()
    values = columns.new_empty(task.shape, dtype=dtype)

    def free_buffer(slab: loader.Slab) -> np.ndarray:
        buffers.reverse()
        sent.reverse()
        sent[0].synchronize()
        return buffers[0].numpy()

    for slab, stored in loader.read_all(task, slabs, free_buffer):
        pinned = np.ndarray(slab.shape, stored.dtype, buffers[0].numpy())
        if not np.may_share_memory(pinned, stored):
            pinned[...] = stored
        on_card = buffers[0][: pinned.nbytes].cuda(non_blocking=True)
        sent[0].record()
        on_card = on_card.view(getattr(torch, slab.part.dtype)).reshape(slab.shape).to(dtype)
        samples = math.prod(slab.shape[axis] for axis in task.order[: task.sample_axes])
        maps = on_card.permute(task.order).reshape(samples, -1)
        maps = maps if slab.picks is None else maps[slab.picks]
        torch.index_select(maps, 1, columns, out=values[slab.rows])
        loader.repack(task, slab, values[slab.rows])
    values -= values.mean(dim=0)
    return values.mul_(torch.from_numpy(loader.factors(task)).cuda())


def torch_lowrank(path: str, modes: int) -> Work:
    import torch  # noqa: F401

    task = loader.prepared(path)

    def work() -> Row:
        singular = peers.torch_modes(load_on_card(task), modes)
        return peers.found(singular, task.shape[0], passes=2 * peers.TORCH_ITERATIONS + 2)

    return work


def dask_compressed(path: str, modes: int) -> Work:
    return peers.dask_compressed(path, modes, "cuda")


def cuml_truncated(path: str, modes: int) -> Work:
    import cupy
    import torch  # noqa: F401
    from cuml.decomposition import TruncatedSVD

    task = loader.prepared(path)

    def work() -> Row:
        values, model = cupy.from_dlpack(load_on_card(task)), TruncatedSVD(n_components=modes)
        # It forms the Gram matrix of the columns.
        model.fit_transform(values.T if len(values) < values.shape[1] else values)
        return peers.found(cupy.asnumpy(model.singular_values_), len(values))

    return work
