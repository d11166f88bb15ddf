"""A matrix that is already on the GPU."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import machine
from benchmarks.fields import Spec
from gpupca.bench.timing import Row, Work


def on_card(shape: list[int], modes: int) -> Work:
    """gpupca.svd and torch.svd_lowrank on one matrix, in one process.

    torch gets the fastest block width and count of iterations that reach an error of 1e-5.
    """
    import cupy
    import torch

    import gpupca

    spec = Spec(*shape)
    values, row = cupy.empty((spec.times, spec.lats * spec.lons), np.float32), 0
    vars(spec)["land"] = np.zeros(spec.land.shape, bool)
    for block in spec.blocks(range(spec.times), cupy):
        values[row : row + len(block)] = block - 288
        row += len(block)
    exact, tensor = _exact_squares(values, modes), torch.from_dlpack(values)
    cupy.get_default_memory_pool().free_all_blocks()

    def timed(solve: Callable[[], Any]) -> Row:
        def run() -> None:
            singular[:] = solve()[1][:modes].tolist()
            cupy.cuda.Device().synchronize()

        singular: list[float] = []
        seconds = machine.best(run, 4)
        return {"seconds": seconds, "error": float(abs(np.square(singular) / exact - 1).max())}

    def lowrank(width: int, iterations: int) -> Any:
        torch.manual_seed(0)
        return torch.svd_lowrank(tensor, q=width, niter=iterations)

    def work() -> Row:
        rows = []
        for width in (32, 48, 64, 128):
            for iterations in itertools.count(2):
                singular = lowrank(width, iterations)[1][:modes].double().cpu().numpy()
                if abs(singular**2 / exact - 1).max() <= 1e-5 or iterations == 14:
                    break
            note = {"note": f"q={width}, niter={iterations}", "passes": 2 * iterations + 2}
            rows.append(timed(lambda w=width, i=iterations: lowrank(w, i)) | note)
        best = min(rows, key=lambda row: (row["error"] > 1e-5, row["seconds"]))
        ours = timed(lambda: gpupca.svd(values, modes))
        return {"_rows": {"gpupca.svd": ours, "torch.svd_lowrank": best}, "_all": rows}

    return work


def _exact_squares(values: Any, modes: int) -> np.ndarray:
    import cupy

    short = values if len(values) <= values.shape[1] else values.T
    gram = cupy.zeros((len(short), len(short)))
    for start in range(0, short.shape[1], 16384):
        slab = short[:, start : start + 16384].astype(float)
        gram += slab @ slab.T
    return cupy.linalg.eigvalsh(gram).get()[::-1][:modes]
