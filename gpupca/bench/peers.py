"""The contenders: from a saved task's files to its modes. Each reports its eigenvalues.

A peer has the settings with which it is fastest at about five digits, or its own defaults where it
has no such settings. Each finds the patterns and the series too.
"""

import threading
from contextlib import nullcontext
from importlib import import_module
from typing import Any

import numpy as np

from gpupca.bench import loader
from gpupca.bench.task import Task
from gpupca.bench.timing import Row, Work
from gpupca.settings import options

TORCH_ITERATIONS, TORCH_LEAST_WIDTH = 6, 16
"""With a block of twice the modes, these reach 1e-5 on climate fields."""
ARPACK_TOLERANCE = 1e-3
"""SciPy squares it, which gives eigenvalues to 1e-6."""
DASK_ITERATIONS = 4
"""Its default is none, which leaves errors of tens of percent."""
DASK_BLOCK_VALUES = {"cpu": 2**24, "cuda": 2**28}
"""Large enough to hide the cost of a task."""


def found(singular: Any, samples: int, **more: Any) -> Row:
    eigenvalues = np.sort(np.asarray(singular, float))[::-1] ** 2 / (samples - 1)
    return {"_eigenvalues": eigenvalues.tolist(), **more}


def ours(
    path: str,
    modes: int,
    solver: str = "auto",
    memory: str | int | None = None,
    threads: int | None = None,
    with_gaps: bool = False,
) -> Work:
    """Each call opens the files afresh."""
    # As the peers do, it imports its libraries before the clock starts.
    import dask.local  # noqa: F401
    import h5py  # noqa: F401

    from gpupca.analysis.eof import eof

    task = Task.load(path)

    def work() -> Row:
        with options(memory=memory, threads=threads):
            result = eof(task.opening.field() if with_gaps else task.field(), modes, solver=solver)
        run = result.run
        costs: Row = {"passes": run.passes} | ({"reads": run.reads} if memory else {})
        costs |= {"note": run.solver, "phases": run.phases}
        return {"_eigenvalues": result.variances.tolist(), **costs}

    return work


def torch_lowrank(path: str, modes: int, iterations: int = TORCH_ITERATIONS) -> Work:
    import torch

    task = loader.prepared(path)

    def work() -> Row:
        singular = torch_modes(torch.from_numpy(loader.load(task)), modes, iterations)
        return found(singular, task.shape[0], passes=2 * iterations + 2)

    return work


def torch_modes(values: Any, modes: int, iterations: int = TORCH_ITERATIONS) -> np.ndarray:
    """The singular values, once all three factors are on the host."""
    import torch

    torch.manual_seed(0)
    width = min(max(2 * modes, TORCH_LEAST_WIDTH), *values.shape)
    factors = torch.svd_lowrank(values, q=width, niter=iterations)
    _, singular, _ = (factor[..., :modes].cpu() for factor in factors)
    return singular.numpy()


def scipy_svds(path: str, modes: int, tolerance: float = ARPACK_TOLERANCE) -> Work:
    import_module("scipy.sparse.linalg")
    task = loader.prepared(path)

    def work() -> Row:
        return found(scipy_modes(loader.load(task), modes, tolerance), task.shape[0])

    return work


def scipy_modes(values: Any, modes: int, tolerance: float) -> np.ndarray:
    from scipy.sparse.linalg import svds

    return svds(values, modes, tol=tolerance, random_state=0)[1]


def scikit_learn(path: str, modes: int) -> Work:
    from sklearn.decomposition import PCA

    task = loader.prepared(path)

    def work() -> Row:
        model = PCA(modes, copy=False, random_state=0)
        model.fit_transform(loader.load(task))
        return found(model.singular_values_, task.shape[0])

    return work


def numpy_gram(path: str, modes: int) -> Work:
    """The short side's Gram matrix, as a few lines of one's own would do it."""
    from scipy.linalg import eigh

    task = loader.prepared(path)

    def work() -> Row:
        values = loader.load(task)
        short = values if len(values) <= values.shape[1] else values.T
        leading = len(short) - modes, len(short) - 1
        squares, vectors = eigh(short @ short.T, subset_by_index=leading)
        singular = np.sqrt(abs(squares))
        _ = (vectors / singular).T @ short
        return found(singular, len(values), passes=2)

    return work


def dask_compressed(path: str, modes: int, device: str = "cpu", keep: bool = True) -> Work:
    """With `keep`, the prepared blocks stay in memory between passes."""
    import dask
    import dask.array as da

    xp = import_module("cupy") if device == "cuda" else np
    task = loader.prepared(path)
    block_values = DASK_BLOCK_VALUES[device] // (1 if keep else 2)
    # The netCDF library is not safe in threads.
    uses_netcdf = any(part.library == "netCDF4" for part in task.parts)
    lock = threading.Lock() if uses_netcdf else nullcontext()

    def work() -> Row:
        columns, factors = xp.asarray(task.columns), xp.asarray(loader.factors(task))
        slabs = loader.slabs(task, block_values)

        def read(number: int) -> Any:
            with lock:
                ((slab, stored),) = loader.read_all(task, [slabs[number]])
            maps = loader.as_maps(task, slab, xp.asarray(stored))
            block = maps.take(columns, axis=1).astype(task.dtype, copy=False)
            loader.repack(task, slab, block)
            block *= factors
            return block

        with dask.config.set({"array.backend": xp.__name__}):
            meta, blocks = xp.empty((0, 0), task.dtype), []
            for number, slab in enumerate(slabs):
                shape = slab.rows.stop - slab.rows.start, len(columns)
                blocks.append(da.from_delayed(dask.delayed(read)(number), shape, meta=meta))
            values = da.concatenate(blocks)
            values = values.persist() if keep else values
            values = values - values.mean(axis=0).compute()
            values = values.persist() if keep else values
            settings = {"iterator": "QR", "n_power_iter": DASK_ITERATIONS, "n_oversamples": modes}
            lazy = da.linalg.svd_compressed(values, modes, seed=0, compute=True, **settings)
            singular = dask.compute(*lazy)[1]
        return found(singular.get() if device == "cuda" else singular, len(values))

    return work


def xeofs_eof(path: str, modes: int) -> Work:
    """It gets the prepared matrix, and so is spared its own centring and search for land."""
    import xarray as xr
    import xeofs

    task = loader.prepared(path)

    def work() -> Row:
        coords = {"time": np.arange(task.shape[0]), "cell": np.arange(task.shape[1])}
        model = xeofs.single.EOF(modes, center=False, check_nans=False, random_state=0)
        model.fit(xr.DataArray(loader.load(task), coords), "time")
        model.components().load()
        return {"_eigenvalues": model.explained_variance().values.tolist()}

    return work


def eofs_eof(path: str, modes: int) -> Work:
    from eofs.standard import Eof

    task = loader.prepared(path)

    def work() -> Row:
        solver = Eof(loader.load(task), center=False)
        _ = solver.eofs(neofs=modes), solver.pcs(npcs=modes)
        return {"_eigenvalues": solver.eigenvalues(modes).tolist()}

    return work
